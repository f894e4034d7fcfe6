//! Turns the entries of one log stream into what each transaction has committed there.
//!
//! Such a part is given out only when it is whole. Every entry from the reader's start on passes through here. The
//! entries before the start are named by the transaction's position lists, and are fetched at its commit.

use std::collections::HashMap;

use super::chunk::ChunkBuilder;
use super::committed::Contents;
use super::open::{OpenTransaction, insert_sorted};
use super::rollback::Rollback;
use crate::error::Error;
use crate::log::entry::Entry;
use crate::log::mutation::read_row_changes;
use crate::log::record::{Block, Commit, Positions, Previous, Record};
use crate::row::{Operation, read_cells};
use crate::settings::{Lsn, Scn, TypeNumbers};

const LAST_CATALOGUE_TABLET: u64 = 200_000;
/// The tablet of `__all_ddl_operation`, whose first column is the schema version.
const DDL_OPERATION_TABLET: u64 = 5;

pub struct Assembler {
    stream: i64,
    type_numbers: TypeNumbers,
    /// Transactions with a version up to this one are dropped.
    after: Scn,
    /// The LSN at which reading began.
    start: Lsn,
    open: HashMap<u64, OpenTransaction>,
    /// The most bytes of rows that open transactions may have in memory.
    pub memory_limit: usize,
    /// The bytes of rows that open transactions have in memory now.
    pub bytes_in_memory: usize,
    builder: ChunkBuilder,
}

/// What an entry has done to the transaction with this id.
#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost an allocation for each commit"
)]
pub enum Step {
    Nothing,
    Prepared(u64),
    Aborted(u64),
    /// The transaction has committed with a version that is not wanted.
    CommittedEarlier(u64),
    /// The caller must pass the transaction to [`Assembler::finish`].
    Committing(Committing),
}

/// What a committed transaction has written to one log stream.
pub struct Part {
    pub(super) contents: Contents,
    /// The log streams that prepared a two-phase commit, in order. It is empty for a commit of one phase.
    pub(super) participants: Vec<i64>,
    /// The log streams whose creation the transaction completes.
    pub new_streams: Vec<i64>,
}

impl Part {
    pub fn has_rows(&self) -> bool {
        !self.contents.chunks.is_empty()
    }
}

/// A transaction whose commit has been read. It may still lack entries from before the reader's start.
pub struct Committing {
    id: u64,
    version: Scn,
    cluster_id: u64,
    participants: Vec<i64>,
    transaction: OpenTransaction,
}

impl Committing {
    /// Gives the LSNs of the entries that must be passed to [`Assembler::read_missing`]. Reading those entries can add
    /// more LSNs to this list.
    pub fn missing(&self) -> impl ExactSizeIterator<Item = Lsn> {
        self.transaction.missing.iter().copied()
    }
}

/// The state in which an entry leaves its transaction.
enum State {
    /// The entry is not part of an open transaction.
    Unrelated,
    Open,
    Prepared,
    Committed(Commit),
    Aborted,
}

impl Assembler {
    pub fn new(stream: i64, type_numbers: TypeNumbers, after: Scn, start: Lsn, memory_limit: usize) -> Self {
        Self {
            stream,
            type_numbers,
            after,
            start,
            open: HashMap::new(),
            memory_limit,
            bytes_in_memory: 0,
            builder: ChunkBuilder::default(),
        }
    }

    /// Whether some transaction that has not ended has written rows.
    pub fn has_open_rows(&self) -> bool {
        self.open.values().any(|transaction| !transaction.chunks.is_empty())
    }

    /// Reads the next entry of the stream.
    pub fn read(&mut self, entry: &Entry) -> Result<Step, Error> {
        let Some(block) = entry.block()? else {
            return Ok(Step::Nothing);
        };
        let block = Block::read(block)?;
        let cluster_id = block.cluster_id;
        let id = block.transaction_id.unwrap_or(0);
        let known = self.open.remove(&id);
        let was_open = known.is_some();
        let mut transaction = known.unwrap_or_default();

        match self.read_block(&mut transaction, block, entry.lsn)? {
            State::Unrelated if !was_open => {}
            State::Unrelated | State::Open => {
                self.open.insert(id, transaction);
            }
            State::Prepared => {
                self.open.insert(id, transaction);
                return Ok(Step::Prepared(id));
            }
            State::Aborted => {
                self.bytes_in_memory -= transaction.bytes_in_memory;
                return Ok(Step::Aborted(id));
            }
            State::Committed(commit) => {
                let version = commit.version.unwrap_or(entry.scn);
                if version > self.after {
                    return Ok(Step::Committing(Committing {
                        id,
                        version,
                        cluster_id,
                        participants: commit.participants,
                        transaction,
                    }));
                }
                self.bytes_in_memory -= transaction.bytes_in_memory;
                return Ok(Step::CommittedEarlier(id));
            }
        }
        Ok(Step::Nothing)
    }

    /// Reads an entry that [`Committing::missing`] named.
    pub fn read_missing(&mut self, committing: &mut Committing, entry: &Entry) -> Result<(), Error> {
        let Committing { id, transaction, .. } = committing;
        transaction.missing.remove(&entry.lsn);
        transaction.fetched.insert(entry.lsn);
        if let Some(block) = entry.block()? {
            let block = Block::read(block)?;
            if block.transaction_id == Some(*id)
                && matches!(
                    self.read_block(transaction, block, entry.lsn)?,
                    State::Open | State::Prepared
                )
            {
                return Ok(());
            }
        }
        Err(Error::Corrupt(format!(
            "transaction {id} names an entry that is not one of its own"
        )))
    }

    /// Completes a transaction that lacks no entry any more.
    pub fn finish(&mut self, committing: Committing) -> Result<Part, Error> {
        let Committing {
            id,
            version,
            cluster_id,
            participants,
            mut transaction,
        } = committing;
        self.bytes_in_memory -= transaction.bytes_in_memory;
        transaction.ensure_whole(id, !participants.is_empty())?;
        Ok(Part {
            new_streams: std::mem::take(&mut transaction.new_streams),
            contents: transaction.commit(self.stream, id, version, cluster_id),
            participants,
        })
    }

    fn read_block(&mut self, transaction: &mut OpenTransaction, mut block: Block, lsn: Lsn) -> Result<State, Error> {
        let mut state = State::Unrelated;
        while let Some(record) = block.next_record()? {
            match (&state, record) {
                (_, Record::Housekeeping) => {}
                (State::Unrelated | State::Open, record) => state = self.read_record(transaction, record)?,
                (State::Prepared, Record::Skipped) => {}
                (State::Prepared, end @ (Record::Commit(_) | Record::Abort)) => {
                    state = self.read_record(transaction, end)?
                }
                _ => return Err(Error::Corrupt("a record follows the end of its transaction".into())),
            }
        }

        if matches!(state, State::Open | State::Prepared | State::Committed(_)) {
            let (Some(id), Some(number)) = (block.transaction_id, block.entry_number) else {
                return Err(Error::malformed("the header of a transaction block"));
            };
            if !transaction.entry_numbers.insert(number) {
                return Err(Error::Corrupt(format!(
                    "transaction {id} has two entries with the number {number}"
                )));
            }
        }

        if let Some(chunk) = self.builder.finish(self.stream, lsn) {
            // Only the rows of a transaction that is still open count against the memory limit. The rows in its last
            // entry are about to be queued, and the queue has its own limit.
            if matches!(state, State::Open | State::Prepared) {
                self.bytes_in_memory += chunk.length;
                transaction.bytes_in_memory += chunk.length;
                transaction.chunks.push(chunk);
                if self.bytes_in_memory > self.memory_limit {
                    self.bytes_in_memory -= transaction.spill()?;
                }
            } else {
                transaction.chunks.reserve_exact(1);
                transaction.chunks.push(chunk);
            }
        }
        Ok(state)
    }

    fn read_record(&mut self, transaction: &mut OpenTransaction, record: Record) -> Result<State, Error> {
        match record {
            Record::Redo(redo) => self.read_redo(transaction, redo)?,
            Record::RollbackTo { from, to } => transaction.rollbacks.push(Rollback::new(from, to)),
            Record::SideData { new_streams } => transaction.new_streams.extend(new_streams),
            Record::DirectLoad { tablet } => insert_sorted(&mut transaction.direct_load_tablets, tablet),
            Record::PositionList(positions) => self.require_all(transaction, &positions),
            Record::CommitInfo(positions) => {
                transaction.has_all_positions = true;
                self.require_all(transaction, &positions);
            }
            Record::Prepare(previous) => {
                self.require_previous(transaction, previous);
                return Ok(State::Prepared);
            }
            Record::Commit(mut commit) => {
                transaction.new_streams.append(&mut commit.new_streams);
                self.require_previous(transaction, commit.previous);
                return Ok(State::Committed(commit));
            }
            Record::Abort => return Ok(State::Aborted),
            Record::Skipped | Record::Housekeeping => {}
        }
        Ok(State::Open)
    }

    fn require_all(&self, transaction: &mut OpenTransaction, positions: &Positions) {
        let entries = positions.entries.iter().copied().map(Lsn::from_be_bytes);
        for lsn in entries.chain(positions.previous_list) {
            self.require(transaction, lsn);
        }
    }

    fn require_previous(&self, transaction: &mut OpenTransaction, previous: Previous) {
        transaction.has_all_positions |= previous.is_transfer;
        if let Some(lsn) = previous.entry {
            self.require(transaction, lsn);
        }
    }

    /// Adds `lsn` to the entries that must be fetched for the transaction, if it is before the reader's start and has
    /// not been fetched yet.
    fn require(&self, transaction: &mut OpenTransaction, lsn: Lsn) {
        if lsn < self.start && !transaction.fetched.contains(&lsn) {
            transaction.missing.insert(lsn);
        }
    }

    fn read_redo(&mut self, transaction: &mut OpenTransaction, redo: &[u8]) -> Result<(), Error> {
        let is_wanted = |tablet| tablet > LAST_CATALOGUE_TABLET || tablet == DDL_OPERATION_TABLET;
        read_row_changes(redo, self.type_numbers, is_wanted, |change| {
            if change.tablet != DDL_OPERATION_TABLET {
                insert_sorted(&mut transaction.tablets, (change.tablet, change.schema_version));
                self.builder.push(&change);
            } else if change.operation == Operation::Insert {
                transaction
                    .ddl_rows
                    .push((change.sequence, read_ddl_version(change.new)?));
            }
            Ok(())
        })
    }
}

fn read_ddl_version(stored_row: &[u8]) -> Result<i64, Error> {
    let mut first = None;
    read_cells(stored_row, |cell| {
        first.get_or_insert(cell);
    })?;
    let bytes = first.and_then(|cell| cell.bytes()?.try_into().ok());
    bytes
        .map(i64::from_le_bytes)
        .ok_or_else(|| Error::malformed("a row of __all_ddl_operation"))
}
