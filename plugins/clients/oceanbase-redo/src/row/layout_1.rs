//! The layout of stored rows in tables whose micro block format is version 2, which OceanBase has from 4.4.1.
//!
//! A row is a header, **clusters** of cells, and the offset of each cluster but the first. The key has a cluster to
//! itself. A cluster is an info byte, a description of each stored cell, the cells' bytes, and the end of each cell but
//! the last. A dense cluster stores every column, and describes it by a 4-bit mark. A sparse cluster describes each
//! stored cell by a tag with its column number. A **wide** cluster is a sparse one with all columns outside the key.

use super::cell::{CLUSTER_COLUMNS, Cell, HEADER_BYTES, number_at, split_off_end};

const HAS_WIDE_CLUSTER: u8 = 1 << 2;

// These are bits of a cluster's info byte. The first bit has another meaning in a wide cluster.
const IS_SPARSE: u8 = 1;
const HAS_TWO_BYTE_TAGS: u8 = 1;
const UNLISTED_ARE_NULL: u8 = 1 << 1;

const MARK_ABSENT: u8 = 0;
const MARK_NULL: u8 = 1;
const MARK_SHORT: u8 = 2;
const MARK_BYTES: u8 = 4;

// These are values of a tag's three highest bits.
const TAG_BYTES: usize = 0b000;
/// The cell is NULL if the cluster's unlisted columns are absent, and otherwise it is absent.
const TAG_OPPOSITE: usize = 0b100;
const TAG_SHORT: usize = 0b101;

/// Gives the width in bytes that the two lowest bits stand for.
fn offset_width(bits: u8) -> Option<usize> {
    [1, 2, 4].get(usize::from(bits & 3)).copied()
}

pub fn read_clusters<'a>(row: &'a [u8], each: &mut impl FnMut(Cell<'a>)) -> Option<usize> {
    let &[_layout, _, _, key_columns, columns_low, columns_high, mask, ..] = row.first_chunk::<HEADER_BYTES>()?;
    let key_columns = usize::from(key_columns);
    let columns = usize::from(u16::from_le_bytes([columns_low, columns_high]));
    let other_columns = columns.checked_sub(key_columns)?;
    let is_wide = mask & HAS_WIDE_CLUSTER != 0;
    let full_cluster = if is_wide { other_columns.max(1) } else { CLUSTER_COLUMNS };
    let clusters = usize::from(key_columns > 0) + other_columns.div_ceil(full_cluster);
    let width = offset_width(mask)?;
    let (row, offsets) = split_off_end(row, clusters.saturating_sub(1) * width)?;

    let mut start = HEADER_BYTES;
    let mut columns_left = other_columns;
    for index in 0..clusters {
        let end = if index + 1 < clusters {
            number_at(offsets, width, index)?
        } else {
            row.len()
        };
        let (&info, cluster) = row.get(start..end)?.split_first()?;
        start = end;
        let is_key = index == 0 && key_columns > 0;
        let mut cluster_columns = key_columns;
        if !is_key {
            cluster_columns = full_cluster.min(columns_left);
            columns_left -= cluster_columns;
        }
        if is_wide && !is_key {
            let tag_width = if info & HAS_TWO_BYTE_TAGS != 0 { 2 } else { 1 };
            read_sparse(info, tag_width, cluster, cluster_columns, each)?;
        } else if info & IS_SPARSE != 0 {
            read_sparse(info, 1, cluster, cluster_columns, each)?;
        } else {
            read_dense(info, cluster, cluster_columns, each)?;
        }
    }
    Some(columns)
}

/// The bytes of a cluster's stored cells. A NULL or absent cell that is stored has none.
struct StoredCells<'a> {
    bytes: &'a [u8],
    ends: &'a [u8],
    width: usize,
    index: usize,
    start: usize,
}

impl<'a> StoredCells<'a> {
    fn new(info: u8, bytes_and_ends: &'a [u8], count: usize) -> Option<Self> {
        let width = offset_width(info >> 2)?;
        let (bytes, ends) = split_off_end(bytes_and_ends, count.saturating_sub(1) * width)?;
        Some(Self {
            bytes,
            ends,
            width,
            index: 0,
            start: 0,
        })
    }

    fn next(&mut self) -> Option<&'a [u8]> {
        let end = number_at(self.ends, self.width, self.index).unwrap_or(self.bytes.len());
        let cell = self.bytes.get(self.start..end)?;
        self.index += 1;
        self.start = end;
        Some(cell)
    }
}

fn read_dense<'a>(info: u8, cluster: &'a [u8], columns: usize, each: &mut impl FnMut(Cell<'a>)) -> Option<()> {
    let (marks, rest) = cluster.split_at_checked(columns.div_ceil(2))?;
    let mut cells = StoredCells::new(info, rest, columns)?;
    for column in 0..columns {
        let bytes = cells.next()?;
        each(match marks[column / 2] >> (column % 2 * 4) & 0xF {
            MARK_ABSENT => Cell::Absent,
            MARK_NULL => Cell::Null,
            MARK_SHORT => Cell::short(bytes)?,
            MARK_BYTES => Cell::Bytes(bytes),
            _ => return None,
        });
    }
    Some(())
}

fn read_sparse<'a>(
    info: u8,
    tag_width: usize,
    cluster: &'a [u8],
    columns: usize,
    each: &mut impl FnMut(Cell<'a>),
) -> Option<()> {
    let listed = usize::from(info >> 4);
    let (tags, rest) = cluster.split_at_checked(listed * tag_width)?;
    let mut cells = StoredCells::new(info, rest, listed)?;
    let (unlisted, opposite) = if info & UNLISTED_ARE_NULL != 0 {
        (Cell::Null, Cell::Absent)
    } else {
        (Cell::Absent, Cell::Null)
    };
    let number_bits = 8 * tag_width - 3;
    for column in 0..columns {
        let Some(tag) = number_at(tags, tag_width, cells.index).filter(|tag| tag % (1 << number_bits) == column) else {
            each(unlisted);
            continue;
        };
        let bytes = cells.next()?;
        each(match tag >> number_bits {
            TAG_BYTES => Cell::Bytes(bytes),
            TAG_OPPOSITE => opposite,
            TAG_SHORT => Cell::short(bytes)?,
            _ => return None,
        });
    }
    if cells.index == listed { Some(()) } else { None }
}
