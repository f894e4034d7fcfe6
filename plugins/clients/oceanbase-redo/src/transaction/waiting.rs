//! The transactions that are whole, while they wait for their turn.
//!
//! A two-phase commit that stays undecided holds up all later transactions, and its decision can be found only by reading
//! on. So there can be any number of them. When they fill their memory, they are written to a temporary file as one sorted
//! **run**, of which only the first stays in memory.

use std::collections::BTreeMap;
use std::io;

use super::chunk::Chunk;
use super::committed::Contents;
use super::rollback::Rollbacks;
use super::spill::{SpillWriter, Spilled};
use crate::error::Error;
use crate::settings::Scn;

/// The memory that a transaction takes besides its rows.
pub const TRANSACTION_BYTES: usize = 400;
/// A temporary file takes no more runs at this size, so that it can be deleted once its transactions have been read.
const FILE_BYTES: u64 = 64 << 20;
const WORD_BYTES: usize = size_of::<u64>();

pub struct WaitingTransactions {
    /// The transactions by their versions and ids.
    queue: BTreeMap<(Scn, u64), Waiting>,
    /// The memory of the transactions that are in no run.
    bytes: usize,
    memory_limit: usize,
    file: SpillWriter,
}

struct Waiting {
    contents: Contents,
    /// The rest of the transaction's run, if it is the first of one.
    run: Option<Run>,
}

/// Transactions that lie one after another in a file. Each has a number of words, those words, and then its chunks.
struct Run {
    start: Spilled,
    count: usize,
}

impl WaitingTransactions {
    pub fn new(memory_limit: usize) -> Self {
        Self {
            queue: BTreeMap::new(),
            bytes: 0,
            memory_limit,
            file: SpillWriter::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn push(&mut self, contents: Contents) -> Result<(), Error> {
        if self.bytes > self.memory_limit {
            self.write_run()?;
        }
        self.bytes += contents.bytes_in_memory() + TRANSACTION_BYTES;
        self.insert(contents, None);
        Ok(())
    }

    /// Removes the first transaction, if its version is at most `limit`.
    pub fn pop(&mut self, limit: Scn) -> Result<Option<Contents>, Error> {
        let Some(first) = self.queue.first_entry().filter(|first| first.key().0 <= limit) else {
            return Ok(None);
        };
        let Waiting { contents, run } = first.remove();
        match run {
            Some(run) => self.insert_first_of(run)?,
            None => self.bytes -= contents.bytes_in_memory() + TRANSACTION_BYTES,
        }
        Ok(Some(contents))
    }

    fn insert(&mut self, contents: Contents, run: Option<Run>) {
        self.queue
            .insert((contents.version, contents.id), Waiting { contents, run });
    }

    #[cold]
    fn write_run(&mut self) -> Result<(), Error> {
        if self.file.length() > FILE_BYTES {
            self.file = SpillWriter::default();
        }
        let mut run = Run {
            start: self.file.write(&[]).map_err(Error::Spill)?,
            count: 0,
        };
        for (_, Waiting { contents, .. }) in self.queue.extract_if(.., |_, waiting| waiting.run.is_none()) {
            let words = to_words(&contents);
            let bytes = Vec::from_iter([words.len() as u64].into_iter().chain(words).flat_map(u64::to_le_bytes));
            self.file.write(&bytes).map_err(Error::Spill)?;
            for chunk in &contents.chunks {
                self.file.write(&chunk.read(0, chunk.length)?).map_err(Error::Spill)?;
            }
            run.count += 1;
        }
        self.bytes = 0;
        self.insert_first_of(run)
    }

    fn insert_first_of(&mut self, mut run: Run) -> Result<(), Error> {
        if run.count > 0 {
            let contents = run.read().map_err(Error::Spill)?;
            self.insert(contents, Some(run));
        }
        Ok(())
    }
}

impl Run {
    fn read(&mut self) -> io::Result<Contents> {
        self.count -= 1;
        let count = self.read_words(1)?[0];
        let words = self.read_words(count as usize)?;
        from_words(&words, &mut self.start).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    fn read_words(&mut self, count: usize) -> io::Result<Vec<u64>> {
        let bytes = self.start.take(count * WORD_BYTES).read(0, count * WORD_BYTES)?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }
}

/// Gives all of a transaction but its rows. Each list is preceded by its number of words.
fn to_words(contents: &Contents) -> Vec<u64> {
    let mut words = vec![contents.id, contents.version, contents.cluster_id];
    let mut add = |list: &mut dyn Iterator<Item = u64>| {
        let start = words.len();
        words.extend([0].into_iter().chain(list));
        words[start] = (words.len() - start - 1) as u64;
    };
    let of_chunk = |chunk: &Chunk| [chunk.stream as u64, chunk.lsn, chunk.first_number, chunk.length as u64];
    add(&mut contents
        .tablets
        .iter()
        .flat_map(|&(tablet, version)| [tablet, version as u64]));
    add(&mut contents.ddl_versions.iter().map(|&version| version as u64));
    add(&mut contents.direct_load_tablets.iter().copied());
    add(&mut contents.chunks.iter().flat_map(of_chunk));
    for (stream, rollbacks) in &contents.rollbacks {
        add(&mut [*stream as u64].into_iter().chain(rollbacks.to_words()));
    }
    words
}

/// Reverses [`to_words`]. The chunks are taken from `rows`.
fn from_words(words: &[u64], rows: &mut Spilled) -> Option<Contents> {
    let (&[id, version, cluster_id], mut rest) = words.split_first_chunk()?;
    let mut next_list = || {
        let count = *rest.split_off_first()?;
        rest.split_off(..count as usize)
    };
    let tablet = |&[tablet, version]: &[u64; 2]| (tablet, version as i64);
    let chunk = |&[stream, lsn, first_number, length]: &[u64; 4]| {
        let length = length as usize;
        Chunk::in_file(stream as i64, lsn, first_number, length, rows.take(length))
    };
    let mut contents = Contents {
        id,
        version,
        cluster_id,
        tablets: next_list()?.as_chunks().0.iter().map(tablet).collect(),
        ddl_versions: next_list()?.iter().map(|&version| version as i64).collect(),
        direct_load_tablets: next_list()?.to_vec(),
        chunks: next_list()?.as_chunks().0.iter().map(chunk).collect(),
        rollbacks: Vec::new(),
    };
    while let Some([stream, rollbacks @ ..]) = next_list() {
        contents
            .rollbacks
            .push((*stream as i64, Rollbacks::from_words(rollbacks)));
    }
    Some(contents)
}
