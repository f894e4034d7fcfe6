//! A chunk is the row changes of one log entry, sorted by sequence number.
//!
//! The changes are copied out of the server's reply, so that a transaction which stays open does not keep a whole reply
//! in memory. The copy gives each change a header of fixed size, which is quicker to read than the log's own.

use std::io;

use bytes::Bytes;

use super::spill::{SpillWriter, Spilled};
use crate::error::Error;
use crate::log::mutation::{RowChange, Sequence};
use crate::row::{Operation, Row};
use crate::settings::Lsn;
use crate::wire::Input;

pub struct Chunk {
    /// The log stream and the LSN of the entry. They order the rows of different chunks that have the same sequence
    /// number.
    pub stream: i64,
    pub lsn: Lsn,
    pub first_number: u64,
    pub length: usize,
    storage: Storage,
}

enum Storage {
    Memory(Bytes),
    File(Spilled),
}

impl Chunk {
    pub fn is_in_memory(&self) -> bool {
        matches!(self.storage, Storage::Memory(_))
    }

    pub fn spill(&mut self, writer: &mut SpillWriter) -> Result<(), Error> {
        if let Storage::Memory(bytes) = &self.storage {
            self.storage = Storage::File(writer.write(bytes).map_err(Error::Spill)?);
        }
        Ok(())
    }

    /// Gives the bytes from `offset` on: at least `length` of them, or all that the chunk has left.
    pub fn read(&self, offset: usize, length: usize) -> Result<Bytes, Error> {
        match &self.storage {
            Storage::Memory(bytes) => Ok(bytes.slice(offset..)),
            Storage::File(spilled) => spilled
                .read(offset, length.min(self.length - offset))
                .map_err(Error::Spill),
        }
    }
}

/// The header that comes before the key, the new row and the old row of each change in a chunk.
pub struct RowHeader {
    pub sequence: Sequence,
    pub tablet: u64,
    schema_version: i64,
    operation: Operation,
    key_length: usize,
    new_length: usize,
    old_length: usize,
}

impl RowHeader {
    pub const BYTES: usize = 39;

    #[inline]
    fn write(change: &RowChange, out: &mut Vec<u8>) {
        let mut header = [0; Self::BYTES];
        header[0..8].copy_from_slice(&change.sequence.number.to_le_bytes());
        header[8..10].copy_from_slice(&change.sequence.branch.to_le_bytes());
        header[10..18].copy_from_slice(&change.tablet.to_le_bytes());
        header[18..26].copy_from_slice(&change.schema_version.to_le_bytes());
        header[26] = change.operation as u8;
        header[27..31].copy_from_slice(&(change.key.len() as u32).to_le_bytes());
        header[31..35].copy_from_slice(&(change.new.len() as u32).to_le_bytes());
        header[35..39].copy_from_slice(&(change.old.len() as u32).to_le_bytes());
        out.extend_from_slice(&header);
    }

    #[inline]
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let mut input = Input(bytes.first_chunk::<{ Self::BYTES }>()?);
        Some(Self {
            sequence: Sequence {
                number: input.le64()?,
                branch: input.le16()?,
            },
            tablet: input.le64()?,
            schema_version: input.le64()?.cast_signed(),
            operation: Operation::of(input.u8()?)?,
            key_length: input.le32()? as usize,
            new_length: input.le32()? as usize,
            old_length: input.le32()? as usize,
        })
    }

    /// The size of the change in its chunk, with this header.
    #[inline]
    pub fn total_length(&self) -> usize {
        Self::BYTES + self.key_length + self.new_length + self.old_length
    }

    /// Gives the change that starts at the first of `bytes`, which must be at least [`Self::total_length`] long.
    #[inline]
    pub fn row(&self, bytes: &Bytes, index: u64) -> Row {
        let new_start = Self::BYTES + self.key_length;
        let old_start = new_start + self.new_length;
        Row {
            index,
            tablet: self.tablet,
            schema_version: self.schema_version,
            operation: self.operation,
            key: bytes.slice(Self::BYTES..new_start),
            new: bytes.slice(new_start..old_start),
            old: bytes.slice(old_start..old_start + self.old_length),
        }
    }
}

/// The error for a chunk that cannot be read back, which can only mean that it was changed on the disk.
#[cold]
pub fn damaged_file() -> Error {
    Error::Spill(io::Error::new(
        io::ErrorKind::InvalidData,
        "the file has changed since it was written",
    ))
}

/// Builds one chunk after another, and reuses its memory.
#[derive(Default)]
pub struct ChunkBuilder {
    bytes: Vec<u8>,
    /// The sequence number, the start and the end of each change in `bytes`.
    changes: Vec<(u64, usize, usize)>,
}

impl ChunkBuilder {
    #[inline]
    pub fn push(&mut self, change: &RowChange) {
        let start = self.bytes.len();
        RowHeader::write(change, &mut self.bytes);
        self.bytes.extend_from_slice(change.key);
        self.bytes.extend_from_slice(change.new);
        self.bytes.extend_from_slice(change.old);
        self.changes.push((change.sequence.number, start, self.bytes.len()));
    }

    /// Gives the changes that were pushed as a sorted chunk, and empties the builder. Gives `None` if no change was
    /// pushed.
    pub fn finish(&mut self, stream: i64, lsn: Lsn) -> Option<Chunk> {
        if self.changes.is_empty() {
            return None;
        }
        let mut sorted = Vec::with_capacity(self.bytes.len());
        if self.changes.is_sorted() {
            sorted.extend_from_slice(&self.bytes);
        } else {
            // The changes' start offsets break ties, so changes with the same number stay in the order of the log.
            self.changes.sort_unstable();
            for &(_, start, end) in &self.changes {
                sorted.extend_from_slice(&self.bytes[start..end]);
            }
        }
        let (first_number, _, _) = self.changes[0];
        self.bytes.clear();
        self.changes.clear();
        Some(Chunk {
            stream,
            lsn,
            first_number,
            length: sorted.len(),
            storage: Storage::Memory(sorted.into()),
        })
    }
}
