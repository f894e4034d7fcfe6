//! The layout of stored rows that every release has.
//!
//! A row is a header, **clusters** of cells, and the offset of each cluster. A cluster is a header, the bytes of its
//! cells, their column numbers if the cluster is sparse, their offsets, and a 4-bit mark for each of them.

use std::ops::RangeInclusive;

use super::cell::{CLUSTER_COLUMNS, Cell, HEADER_BYTES, number_at, split_off_end};

const HAS_ONE_CLUSTER: u8 = 1 << 2;
/// A key whose number of columns is in this range has the first cluster (group of cells) of a row to itself.
const KEY_CLUSTER_COLUMNS: RangeInclusive<usize> = 32..=48;

const CLUSTER_HEADER_BYTES: usize = 2;
const IS_SPARSE: u8 = 1 << 2;
const HAS_COLUMN_NUMBERS: u8 = 1 << 3;

const MARK_BYTES: u8 = 0;
const MARK_ABSENT: u8 = 2;
const MARK_NULL: u8 = 3;
const MARK_SHORT: u8 = 4;

/// Gives the width in bytes of the offsets in a row or a cluster. It is in the two lowest bits of the row's mask, or of
/// the cluster's info byte.
#[inline]
fn offset_width(bits: u8) -> usize {
    [0, 1, 2, 4][usize::from(bits & 3)]
}

#[inline]
pub fn read_clusters<'a>(row: &'a [u8], each: &mut impl FnMut(Cell<'a>)) -> Option<usize> {
    let &[_layout, _, _, key_columns, columns_low, columns_high, mask, ..] = row.first_chunk::<HEADER_BYTES>()?;
    let key_columns = usize::from(key_columns);
    let columns = usize::from(u16::from_le_bytes([columns_low, columns_high]));
    let first_cluster_columns = if mask & HAS_ONE_CLUSTER != 0 {
        columns
    } else if KEY_CLUSTER_COLUMNS.contains(&key_columns) {
        key_columns.min(columns)
    } else {
        CLUSTER_COLUMNS.min(columns)
    };
    let clusters = 1 + (columns - first_cluster_columns).div_ceil(CLUSTER_COLUMNS);
    let width = offset_width(mask);
    let (row, offsets) = split_off_end(row, clusters * width)?;

    let mut start = number_at(offsets, width, 0)?;
    if start != HEADER_BYTES {
        return None;
    }
    let mut columns_left = columns;
    for index in 0..clusters {
        let end = if index + 1 < clusters {
            number_at(offsets, width, index + 1)?
        } else {
            row.len()
        };
        let cluster_columns = if index == 0 {
            first_cluster_columns
        } else {
            CLUSTER_COLUMNS.min(columns_left)
        };
        read_cluster(row.get(start..end)?, cluster_columns, each)?;
        columns_left -= cluster_columns;
        start = end;
    }
    Some(columns)
}

#[inline]
fn read_cluster<'a>(cluster: &'a [u8], columns: usize, each: &mut impl FnMut(Cell<'a>)) -> Option<()> {
    let &[_unreliable_count, info] = cluster.first_chunk::<CLUSTER_HEADER_BYTES>()?;
    let is_sparse = info & IS_SPARSE != 0;
    let stored = if is_sparse { usize::from(info >> 4 & 3) } else { columns };
    let offset_width = offset_width(info);
    let number_width = usize::from(is_sparse && info & HAS_COLUMN_NUMBERS != 0);
    let (cluster, marks) = split_off_end(cluster, stored.div_ceil(2))?;
    let (cluster, offsets) = split_off_end(cluster, stored * offset_width)?;
    let (cluster, column_numbers) = split_off_end(cluster, stored * number_width)?;

    // This is the index of the next stored cell. In a dense cluster it equals the column.
    let mut index = 0;
    let mut start = CLUSTER_HEADER_BYTES;
    for column in 0..columns {
        let is_stored = !is_sparse || (index < stored && number_at(column_numbers, number_width, index)? == column);
        let mut cell = Cell::Absent;
        if is_stored {
            let end = if index + 1 < stored {
                number_at(offsets, offset_width, index + 1)?
            } else {
                cluster.len()
            };
            let mark = marks.get(index / 2)? >> (index % 2 * 4) & 0xF;
            cell = read_cell(mark, cluster.get(start..end)?)?;
            start = end;
            index += 1;
        }
        each(cell);
    }
    if index == stored { Some(()) } else { None }
}

#[inline]
fn read_cell(mark: u8, bytes: &[u8]) -> Option<Cell<'_>> {
    match mark {
        MARK_BYTES => Some(Cell::Bytes(bytes)),
        MARK_SHORT => Cell::short(bytes),
        MARK_ABSENT => Some(Cell::Absent),
        MARK_NULL => Some(Cell::Null),
        _ => None,
    }
}
