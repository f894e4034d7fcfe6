//! The forms in which releases of OceanBase write the same log.

use super::bytes::{counted, take_counted, take_varint, varint};
use crate::wire::{number, take};

/// seekdb's numbers for some types, each with that of full OceanBase.
pub const TYPE_NUMBERS: [(u8, u8); 6] = [(36, 47), (37, 48), (39, 50), (40, 51), (41, 52), (42, 53)];
const ROW_HEADER_BYTES: usize = 16;
const CLUSTER_COLUMNS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    /// Headers have version 1, records lack their newer fields, and no open transaction moves with a tablet.
    V4_2,
    V4_3,
    /// Rows have layout 1, and a pair id.
    V4_4,
}

impl Release {
    pub fn version(self) -> &'static str {
        match self {
            Self::V4_2 => "5.7.25-OceanBase-v4.2.1.10",
            Self::V4_3 => "5.7.25-OceanBase_CE-v4.3.5.6",
            Self::V4_4 => "5.7.25-OceanBase_CE-v4.4.2.1",
        }
    }

    /// Returns the body of the engine's mutation of a row, as this release would write it.
    pub fn convert_row(self, mut body: &[u8]) -> Vec<u8> {
        let mut out = varint(take_varint(&mut body));
        let key_columns = take_varint(&mut body);
        out.extend(varint(key_columns));
        for _ in 0..key_columns {
            let start = body;
            let own = take(&mut body, 4)[0];
            skip_key_value(own, &mut body);
            let full = TYPE_NUMBERS.iter().find(|(seekdb, _)| *seekdb == own);
            out.push(full.map_or(own, |(_, full)| *full));
            out.extend(&start[1..start.len() - body.len()]);
        }
        if self != Self::V4_4 {
            out.extend(body);
            return out;
        }
        // The schema version, the operation and the count of updates come before the two images.
        for _ in 0..3 {
            out.extend(varint(take_varint(&mut body)));
        }
        for _ in 0..2 {
            out.extend(counted(&to_layout_1(take_counted(&mut body))));
        }
        let pair_id = varint(0);
        [&out, body, &pair_id].concat()
    }
}

fn skip_key_value(type_number: u8, bytes: &mut &[u8]) {
    let length = match type_number {
        0 => 0,
        1 | 6 | 21 => 1,
        15 | 16 => 4 * usize::from(take(bytes, 4)[3]),
        22..=24 | 27..=30 | 36 | 37 | 40 => take_varint(bytes) as usize + 1,
        39 => {
            let size = take_varint(bytes) as usize;
            let _scale = take_varint(bytes);
            size
        }
        _ => {
            take_varint(bytes);
            0
        }
    };
    take(bytes, length);
}

/// A cell, whose mark is that of layout 1.
#[derive(Clone, Default)]
struct Cell {
    mark: u8,
    bytes: Vec<u8>,
}

const ABSENT: u8 = 0;
const NULL: u8 = 1;
const SHORT: u8 = 2;
const BYTES: u8 = 4;

fn read_layout_0(row: &[u8]) -> Vec<Cell> {
    let width_of = |bits: u8| [0, 1, 2, 4][usize::from(bits & 3)];
    let columns = number(&row[4..6]) as usize;
    let mut counts = vec![match usize::from(row[3]) {
        _ if row[6] & 4 != 0 => columns,
        key_columns @ 32..=48 => key_columns,
        _ => columns.min(CLUSTER_COLUMNS),
    }];
    counts.extend(
        (counts[0]..columns)
            .step_by(CLUSTER_COLUMNS)
            .map(|first| (columns - first).min(CLUSTER_COLUMNS)),
    );
    let (row, starts) = row.split_at(row.len() - counts.len() * width_of(row[6]));
    let mut starts = Vec::from_iter(starts.chunks(width_of(row[6])).map(|bytes| number(bytes) as usize));
    starts.push(row.len());

    let mut cells = Vec::new();
    for (count, range) in counts.into_iter().zip(starts.windows(2)) {
        let cluster = &row[range[0]..range[1]];
        let info = cluster[1];
        let is_sparse = info & 4 != 0;
        let stored = if is_sparse { usize::from(info >> 4 & 3) } else { count };
        let width = width_of(info);
        let number_width = usize::from(is_sparse && info & 8 != 0);
        let (rest, marks) = cluster.split_at(cluster.len() - stored.div_ceil(2));
        let (rest, offsets) = rest.split_at(rest.len() - stored * width);
        let (data, numbers) = rest.split_at(rest.len() - stored * number_width);
        let first = cells.len();
        cells.resize(first + count, Cell::default());
        let mut start = 2;
        for index in 0..stored {
            let next = offsets
                .get((index + 1) * width..(index + 2) * width)
                .filter(|_| index + 1 < stored);
            let end = next.map_or(data.len(), |bytes| number(bytes) as usize);
            let mut bytes = data[start..end].to_vec();
            start = end;
            let mark = match marks[index / 2] >> (index % 2 * 4) & 15 {
                0 => BYTES,
                2 => ABSENT,
                3 => NULL,
                _ if [1, 2, 4].contains(&bytes.len()) => SHORT,
                _ => {
                    bytes.resize(8, 0);
                    BYTES
                }
            };
            let column = if is_sparse {
                numbers.get(index).map_or(0, |&own| own.into())
            } else {
                index
            };
            cells[first + column] = Cell { mark, bytes };
        }
    }
    cells
}

/// Returns the code for the smallest width that holds all `offsets`, and their bytes at that width.
fn write_offsets(offsets: &[usize]) -> (u8, Vec<u8>) {
    let code = match offsets.last() {
        Some(0x1_0000..) => 2,
        Some(0x100..) => 1,
        _ => 0,
    };
    let bytes = offsets
        .iter()
        .flat_map(|offset| offset.to_le_bytes().into_iter().take(1 << code));
    (code, bytes.collect())
}

fn write_cluster(info: u8, descriptions: Vec<u8>, stored: &[&Cell]) -> Vec<u8> {
    let mut data: Vec<u8> = Vec::new();
    let mut ends = Vec::new();
    for cell in stored {
        data.extend(&cell.bytes);
        ends.push(data.len());
    }
    ends.pop();
    let (width_code, ends) = write_offsets(&ends);
    [vec![info | width_code << 2], descriptions, data, ends].concat()
}

fn write_dense(cells: &[Cell]) -> Vec<u8> {
    let marks = cells
        .chunks(2)
        .map(|pair| pair[0].mark | pair.get(1).map_or(0, |cell| cell.mark << 4));
    write_cluster(0, marks.collect(), &Vec::from_iter(cells))
}

/// Returns the cells as a sparse cluster with tags of this width, if so few of them need to be listed.
fn write_sparse(cells: &[Cell], first_bit: u8, tag_width: usize) -> Option<Vec<u8>> {
    [ABSENT, NULL].into_iter().find_map(|unlisted| {
        let listed = Vec::from_iter(cells.iter().enumerate().filter(|(_, cell)| cell.mark != unlisted));
        if listed.len() > 8 || cells.len() < 3 * listed.len() {
            return None;
        }
        let mut tags = Vec::new();
        for (column, cell) in &listed {
            let kind = match cell.mark {
                BYTES => 0b000,
                SHORT => 0b101,
                _ => 0b100,
            };
            tags.extend(&(kind << (8 * tag_width - 3) | column).to_le_bytes()[..tag_width]);
        }
        let info = first_bit | u8::from(unlisted == NULL) << 1 | (listed.len() as u8) << 4;
        Some(write_cluster(
            info,
            tags,
            &Vec::from_iter(listed.iter().map(|(_, cell)| *cell)),
        ))
    })
}

fn to_layout_1(row: &[u8]) -> Vec<u8> {
    if row.is_empty() {
        return Vec::new();
    }
    let cells = read_layout_0(row);
    let (key, others) = cells.split_at(cells.len().min(row[3].into()));
    let mut clusters = vec![write_dense(key)];
    let has_long_tags = cells.len() > CLUSTER_COLUMNS;
    let wide =
        write_sparse(others, has_long_tags.into(), 1 + usize::from(has_long_tags)).filter(|_| !others.is_empty());
    let is_wide = wide.is_some();
    match wide {
        Some(wide) => clusters.push(wide),
        None => clusters.extend(
            others
                .chunks(CLUSTER_COLUMNS)
                .map(|cells| write_sparse(cells, 1, 1).unwrap_or_else(|| write_dense(cells))),
        ),
    }
    let mut out = row[..ROW_HEADER_BYTES].to_vec();
    let mut starts = Vec::new();
    for cluster in clusters {
        starts.push(out.len());
        out.extend(cluster);
    }
    let (width_code, starts) = write_offsets(&starts[1..]);
    out[0] = 1;
    out[3] = key.len() as u8;
    out[6] = width_code | u8::from(is_wide) << 2;
    [out, starts].concat()
}
