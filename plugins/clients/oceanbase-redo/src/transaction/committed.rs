//! A committed transaction, and the cursor over its rows.

use std::fmt;
use std::sync::Arc;

use super::chunk::{Chunk, RowHeader};
use super::merge::{self, Merge, RowPosition};
use super::rollback::Rollbacks;
use crate::error::Error;
use crate::row::Row;
use crate::settings::Scn;

/// A committed transaction that changed user tablets or the schema. A clone shares its rows.
#[derive(Clone)]
pub struct Transaction(Arc<Contents>);

pub(super) struct Contents {
    pub id: u64,
    pub version: Scn,
    pub cluster_id: u64,
    pub tablets: Vec<(u64, i64)>,
    pub ddl_versions: Vec<i64>,
    pub direct_load_tablets: Vec<u64>,
    pub chunks: Vec<Chunk>,
    /// The rollbacks of each log stream that has any. They undo only that stream's rows.
    pub rollbacks: Vec<(i64, Rollbacks)>,
}

impl Contents {
    /// Whether the transaction has changed only the catalogue, and is not DDL.
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.ddl_versions.is_empty() && self.direct_load_tablets.is_empty()
    }

    pub fn bytes_in_memory(&self) -> usize {
        let in_memory = self.chunks.iter().filter(|chunk| chunk.is_in_memory());
        in_memory.map(|chunk| chunk.length).sum()
    }

    /// Adds what the same transaction has written to another log stream.
    pub fn add(&mut self, other: Self) {
        fn unite<T: Ord>(own: &mut Vec<T>, other: Vec<T>) {
            own.extend(other);
            own.sort_unstable();
            own.dedup();
        }
        unite(&mut self.tablets, other.tablets);
        unite(&mut self.ddl_versions, other.ddl_versions);
        unite(&mut self.direct_load_tablets, other.direct_load_tablets);
        self.chunks.extend(other.chunks);
        self.rollbacks.extend(other.rollbacks);
    }
}

impl Transaction {
    pub(super) fn new(mut contents: Contents) -> Self {
        contents.chunks.sort_unstable_by_key(merge::first_key);
        Self(Arc::new(contents))
    }

    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The commit version. The changes are visible `AS OF SNAPSHOT` this SCN, and not before it.
    pub fn version(&self) -> Scn {
        self.0.version
    }

    /// The cluster's id, or the `ob_org_cluster_id` of the writing session if it set one.
    pub fn cluster_id(&self) -> u64 {
        self.0.cluster_id
    }

    /// The distinct pairs of tablet and schema version among the rows, in order. Rows that were undone count too.
    pub fn tablets(&self) -> &[(u64, i64)] {
        &self.0.tablets
    }

    /// The schema versions that the transaction added to `__all_ddl_operation`, in order. Only DDL has any.
    pub fn ddl_versions(&self) -> &[i64] {
        &self.0.ddl_versions
    }

    /// The distinct tablets that an incremental direct load wrote to. The loaded rows are not in the log.
    pub fn direct_load_tablets(&self) -> &[u64] {
        &self.0.direct_load_tablets
    }

    pub fn rows(&self) -> RowCursor {
        RowCursor {
            transaction: self.clone(),
            merge: Merge::default(),
            next_index: 0,
        }
    }

    /// The bytes of the rows, in memory and spilled.
    pub(crate) fn size(&self) -> usize {
        self.0.chunks.iter().map(|chunk| chunk.length).sum()
    }

    pub(super) fn bytes_in_memory(&self) -> usize {
        self.0.bytes_in_memory()
    }

    /// Reads a row again that [`RowCursor::next_on`] gave. Its index is not known, and is given as 0.
    pub(super) fn row_at(&self, position: RowPosition) -> Result<Row, Error> {
        let (header, bytes) = merge::read_row(&self.0.chunks[position.chunk], position.offset, RowHeader::BYTES)?;
        Ok(header.row(&bytes, 0))
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "transaction {} of version {}", self.id(), self.version())
    }
}

/// The inserts, updates and deletes on user tablets, in the order in which they were made and without those that were
/// undone. A clone goes on from the same row by itself, so it can be used to look ahead.
#[derive(Clone)]
pub struct RowCursor {
    transaction: Transaction,
    merge: Merge,
    next_index: u64,
}

impl RowCursor {
    /// Gives the next row. It reads a temporary file if the transaction was too large for memory.
    #[expect(
        clippy::should_implement_trait,
        reason = "a result around the option lets callers use `?`"
    )]
    #[inline]
    pub fn next(&mut self) -> Result<Option<Row>, Error> {
        self.find_next(|_| true, |row, _| row)
    }

    /// Gives the next row on one of the wanted tablets, and its position.
    pub(super) fn next_on(&mut self, is_wanted: impl Fn(u64) -> bool) -> Result<Option<(Row, RowPosition)>, Error> {
        self.find_next(is_wanted, |row, position| (row, position))
    }

    #[inline]
    fn find_next<T>(
        &mut self,
        is_wanted: impl Fn(u64) -> bool,
        result: impl Fn(Row, RowPosition) -> T,
    ) -> Result<Option<T>, Error> {
        let contents = &*self.transaction.0;
        self.merge.find_next(&contents.chunks, |header, bytes, position| {
            let undoes = |(stream, rollbacks): &(i64, Rollbacks)| {
                *stream == contents.chunks[position.chunk].stream && rollbacks.undoes(header.sequence)
            };
            if contents.rollbacks.iter().any(undoes) {
                return None;
            }
            let index = self.next_index;
            self.next_index += 1;
            if is_wanted(header.tablet) {
                Some(result(header.row(bytes, index), position))
            } else {
                None
            }
        })
    }
}
