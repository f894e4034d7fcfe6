//! Merges the chunks of a transaction into one sequence of rows.
//!
//! Rows are ordered by sequence number, then by the log stream and the LSN of their entry, then by their place in the
//! entry. All of these are facts of the log, so the order is the same wherever the reader started and whatever was spilled.
//!
//! A chunk is opened only when its first row is the next one, and a spilled chunk is read a window at a time. The more
//! chunks are open, the smaller the windows are. If they still take too much memory, they are dropped and read again.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::mem;

use bytes::{Buf, Bytes};

use super::chunk::{Chunk, RowHeader, damaged_file};
use crate::error::Error;
use crate::settings::Lsn;

/// The most bytes that may be kept in memory from the spilled chunks that are open and wait for their turn.
const MAX_WAITING_BYTES: usize = 4 << 20;
const MIN_WINDOW_BYTES: usize = 512;
const MAX_WINDOW_BYTES: usize = 64 << 10;

/// A sequence number, and the log stream and the LSN of a chunk.
type SortKey = (u64, i64, Lsn);

/// Where a row is: the index of its chunk, and its offset there.
#[derive(Clone, Copy)]
pub struct RowPosition {
    pub chunk: usize,
    pub offset: usize,
}

/// The rows of one open chunk that are still to come.
#[derive(Clone)]
struct Cursor {
    /// The sort key. It is never above that of the next row, and is corrected when that row's header is read.
    key: SortKey,
    position: RowPosition,
    /// The bytes of the chunk from `position` on, as far as they have been read.
    window: Bytes,
    /// The size of the window when it was read from a file, or 0.
    loaded_bytes: usize,
}

#[derive(Clone, Default)]
pub struct Merge {
    /// The cursor with the lowest key. It is kept out of the heap, because it usually gives many consecutive rows.
    current: Option<Cursor>,
    waiting: BinaryHeap<Cursor>,
    waiting_bytes: usize,
    opened_chunks: usize,
}

impl Merge {
    /// Calls `take` with the header, the bytes and the position of each row until `take` gives a value, and gives that
    /// value, or `None` if no rows are left. `chunks` must be the same in every call, and sorted by
    /// [`first_key`].
    #[inline]
    pub fn find_next<T>(
        &mut self,
        chunks: &[Chunk],
        mut take: impl FnMut(&RowHeader, &Bytes, RowPosition) -> Option<T>,
    ) -> Result<Option<T>, Error> {
        loop {
            self.choose_current(chunks);
            let Some(cursor) = &mut self.current else {
                return Ok(None);
            };
            let chunk = &chunks[cursor.position.chunk];
            let header = match RowHeader::read(&cursor.window) {
                Some(header) if header.total_length() <= cursor.window.len() => header,
                _ => cursor.load(chunk, self.waiting.len())?,
            };
            if header.sequence.number > cursor.key.0 {
                cursor.key.0 = header.sequence.number;
                if !is_lowest(cursor.key, &self.waiting, chunks.get(self.opened_chunks)) {
                    continue;
                }
            }

            let taken = take(&header, &cursor.window, cursor.position);
            cursor.window.advance(header.total_length());
            cursor.position.offset += header.total_length();
            if cursor.position.offset == chunk.length {
                self.current = None;
            }
            if taken.is_some() {
                return Ok(taken);
            }
        }
    }

    /// Makes the cursor with the lowest key the current one. It may be that of a chunk which is not yet open.
    #[inline]
    fn choose_current(&mut self, chunks: &[Chunk]) {
        let unopened = chunks.get(self.opened_chunks);
        if self
            .current
            .as_ref()
            .is_some_and(|cursor| is_lowest(cursor.key, &self.waiting, unopened))
        {
            return;
        }
        if let Some(cursor) = self.current.take() {
            self.set_aside(cursor);
        }
        match unopened {
            Some(chunk) if is_lowest(first_key(chunk), &self.waiting, None) => {
                let position = RowPosition {
                    chunk: self.opened_chunks,
                    offset: 0,
                };
                self.current = Some(Cursor {
                    key: first_key(chunk),
                    position,
                    window: Bytes::new(),
                    loaded_bytes: 0,
                });
                self.opened_chunks += 1;
            }
            _ => {
                self.current = self.waiting.pop();
                self.waiting_bytes -= self.current.as_ref().map_or(0, |cursor| cursor.loaded_bytes);
            }
        }
    }

    fn set_aside(&mut self, cursor: Cursor) {
        self.waiting_bytes += cursor.loaded_bytes;
        self.waiting.push(cursor);
        if self.waiting_bytes > MAX_WAITING_BYTES {
            let cursors = mem::take(&mut self.waiting).into_iter();
            self.waiting = cursors
                .map(|cursor| Cursor {
                    window: Bytes::new(),
                    loaded_bytes: 0,
                    ..cursor
                })
                .collect();
            self.waiting_bytes = 0;
        }
    }
}

pub fn first_key(chunk: &Chunk) -> SortKey {
    (chunk.first_number, chunk.stream, chunk.lsn)
}

#[inline]
fn is_lowest(key: SortKey, waiting: &BinaryHeap<Cursor>, unopened: Option<&Chunk>) -> bool {
    waiting.peek().is_none_or(|cursor| key <= cursor.key) && unopened.is_none_or(|chunk| key <= first_key(chunk))
}

impl Cursor {
    /// Reads a window that holds the whole of the next row, and gives that row's header.
    fn load(&mut self, chunk: &Chunk, waiting_cursors: usize) -> Result<RowHeader, Error> {
        let share = MAX_WAITING_BYTES / 2 / (waiting_cursors + 1);
        let (header, window) = read_row(
            chunk,
            self.position.offset,
            share.clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES),
        )?;
        self.loaded_bytes = if chunk.is_in_memory() { 0 } else { window.len() };
        self.window = window;
        Ok(header)
    }
}

/// Gives the header of the row at `offset`, and bytes that begin with the whole row.
pub fn read_row(chunk: &Chunk, offset: usize, window_bytes: usize) -> Result<(RowHeader, Bytes), Error> {
    let mut window = chunk.read(offset, window_bytes)?;
    let header = RowHeader::read(&window).ok_or_else(damaged_file)?;
    if window.len() < header.total_length() {
        window = chunk.read(offset, header.total_length())?;
    }
    if window.len() < header.total_length() {
        return Err(damaged_file());
    }
    Ok((header, window))
}

/// The order is reversed, so that the heap gives the lowest key first.
impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key.cmp(&self.key)
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Cursor {}
