//! What is kept about a transaction in one log stream until it commits or aborts.

use std::collections::BTreeSet;

use super::chunk::Chunk;
use super::committed::Contents;
use super::rollback::{Rollback, Rollbacks};
use super::spill::SpillWriter;
use crate::error::Error;
use crate::log::mutation::Sequence;
use crate::settings::{Lsn, Scn};

#[derive(Default)]
pub struct OpenTransaction {
    pub chunks: Vec<Chunk>,
    /// The bytes of `chunks` that count against the memory limit.
    pub bytes_in_memory: usize,
    pub spill_file: SpillWriter,
    pub rollbacks: Vec<Rollback>,
    pub tablets: Vec<(u64, i64)>,
    pub direct_load_tablets: Vec<u64>,
    /// The schema versions that were inserted into `__all_ddl_operation`.
    pub ddl_rows: Vec<(Sequence, i64)>,
    /// The log streams whose creation the transaction completes.
    pub new_streams: Vec<i64>,
    /// The commit info has been read, or a record has said that the log stream has none.
    pub has_all_positions: bool,
    pub entry_numbers: EntryNumbers,
    /// The entries from before the reader's start that records have named, and that are still to be fetched.
    pub missing: BTreeSet<Lsn>,
    /// The entries from before the reader's start that have been fetched.
    pub fetched: BTreeSet<Lsn>,
}

impl OpenTransaction {
    /// Moves all of the transaction's rows to its temporary file, which leaves the memory to smaller transactions.
    /// Returns the bytes freed.
    pub fn spill(&mut self) -> Result<usize, Error> {
        let first_in_memory = self
            .chunks
            .iter()
            .rposition(|chunk| !chunk.is_in_memory())
            .map_or(0, |last| last + 1);
        for chunk in &mut self.chunks[first_in_memory..] {
            chunk.spill(&mut self.spill_file)?;
        }
        Ok(std::mem::take(&mut self.bytes_in_memory))
    }

    /// Fails unless all entries that the transaction wrote to this log stream have been read.
    pub fn ensure_whole(&self, id: u64, is_two_phase: bool) -> Result<(), Error> {
        // A transaction that has come with a transferred tablet may not number its entries from 0, and only a two-phase
        // commit can have done so. Its commit info names all entries with rows.
        let lacking = match self.entry_numbers.first_gap() {
            _ if is_two_phase && !self.has_all_positions => "the commit info".to_owned(),
            Some(number) if !is_two_phase => format!("entry {number}"),
            _ => return Ok(()),
        };
        Err(Error::Corrupt(format!("{lacking} of transaction {id} was not found")))
    }

    pub fn commit(self, stream: i64, id: u64, version: Scn, cluster_id: u64) -> Contents {
        let rollbacks = Rollbacks::new(self.rollbacks);
        let mut ddl_versions = Vec::new();
        for (sequence, schema_version) in self.ddl_rows {
            if !rollbacks.undoes(sequence) {
                insert_sorted(&mut ddl_versions, schema_version);
            }
        }
        Contents {
            id,
            version,
            cluster_id,
            tablets: self.tablets,
            ddl_versions,
            direct_load_tablets: self.direct_load_tablets,
            chunks: self.chunks,
            rollbacks: if rollbacks.is_empty() {
                Vec::new()
            } else {
                vec![(stream, rollbacks)]
            },
        }
    }
}

/// Adds a value to a sorted vector, unless it is there.
#[inline]
pub fn insert_sorted<T: Ord>(values: &mut Vec<T>, value: T) {
    if let Err(index) = values.binary_search(&value) {
        values.insert(index, value);
    }
}

/// The numbers of the entries that have been read. Parallel logging writes them slightly out of order.
#[derive(Default)]
pub struct EntryNumbers {
    /// Every number below this one has been read.
    next: u64,
    above_next: BTreeSet<u64>,
}

impl EntryNumbers {
    /// Records an entry's number. Gives false if the number was read before.
    pub fn insert(&mut self, number: u64) -> bool {
        if number != self.next {
            return number > self.next && self.above_next.insert(number);
        }
        self.next += 1;
        while self.above_next.remove(&self.next) {
            self.next += 1;
        }
        true
    }

    fn first_gap(&self) -> Option<u64> {
        if self.above_next.is_empty() {
            None
        } else {
            Some(self.next)
        }
    }
}
