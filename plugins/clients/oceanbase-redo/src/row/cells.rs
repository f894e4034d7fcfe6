//! Splits a stored row into its cells, by the layout that its first byte names.

use super::cell::Cell;
use super::{layout_0, layout_1};
use crate::error::Error;

/// Calls `each` for every cell of a stored row, and gives their number. Empty bytes are a row with no cells.
///
/// The key columns come first, and then the others by column id. If the row is damaged, `each` may already have been
/// called for some cells.
#[inline]
pub fn read_cells<'a>(stored_row: &'a [u8], mut each: impl FnMut(Cell<'a>)) -> Result<usize, Error> {
    let count = match stored_row.first() {
        None => Some(0),
        Some(0) => layout_0::read_clusters(stored_row, &mut each),
        Some(1) => layout_1::read_clusters(stored_row, &mut each),
        Some(layout) => return Err(Error::Unsupported(format!("the unknown row layout {layout}"))),
    };
    count.ok_or_else(|| Error::malformed("a stored row"))
}
