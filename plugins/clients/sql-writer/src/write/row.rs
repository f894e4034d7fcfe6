//! One write to one row of a target table.

use std::borrow::Cow;
use std::ops::Range;

use crate::target::{KeyMatch, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteKind {
    /// Inserts the row, or sets the given columns of the row that has its key.
    Upsert,
    /// Inserts the row. If the table already has exactly this row under its key, the write does nothing.
    Insert,
    /// Sets the given columns of the row that has the key, which must exist. The columns may give the row another key.
    Update,
    /// Deletes the row that has the key, if there is one.
    Delete,
    /// Sets the soft-delete column of the row that has the key, if there is one.
    SoftDelete,
    /// Updates one row of a table with no key. The write's key is the whole old row, and the table must have a row
    /// equal to it.
    UpdateOne,
    /// Deletes one row of a table with no key. The write's key is the whole old row, and the table must have a row
    /// equal to it.
    DeleteOne,
}

/// The literal of one column.
#[derive(Clone, Debug)]
pub struct Cell {
    /// The column's index in the target table.
    pub column: usize,
    /// Where the literal is in [`Write::text`].
    pub text: Range<usize>,
}

/// One write to one row. It borrows its literals from a [`WriteBuffer`](crate::WriteBuffer).
#[derive(Clone)]
pub struct Write<'a> {
    pub kind: WriteKind,
    pub target: &'a Target,
    /// The cells that identify the row. An insert may have none.
    pub key: &'a [Cell],
    /// If a row has the key but does not match it in this way, an upsert fails, and a delete leaves the row.
    pub key_match: KeyMatch,
    /// The cells to store, in the order of the target's columns.
    pub values: Cow<'a, [Cell]>,
    /// The index in the batch of the change that this write was rendered from.
    pub input: usize,
    /// The buffer that holds the literals of all cells.
    pub text: &'a [u8],
}

impl<'a> Write<'a> {
    pub fn literal(&self, cell: &Cell) -> &'a [u8] {
        &self.text[cell.text.clone()]
    }

    /// Returns the literals of `cells` with commas between them. The cells must have been rendered one after another.
    pub fn literal_list(&self, cells: &[Cell]) -> &'a [u8] {
        match (cells.first(), cells.last()) {
            (Some(first), Some(last)) => &self.text[first.text.start..last.text.end],
            _ => &[],
        }
    }

    /// Returns the indexes of the columns that the write stores, in ascending order.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.values.iter().map(|cell| cell.column)
    }

    pub(crate) fn has_column(&self, column: usize) -> bool {
        self.values.binary_search_by_key(&column, |cell| cell.column).is_ok()
    }

    /// Returns the first column that an INSERT needs and that the write has no value for.
    pub(crate) fn missing_required_column(&self) -> Option<usize> {
        self.target
            .required_columns
            .iter()
            .copied()
            .find(|&column| !self.has_column(column))
    }
}
