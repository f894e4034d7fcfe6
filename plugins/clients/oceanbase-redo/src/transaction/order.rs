//! Joins the parts that transactions have in several log streams, and puts the transactions into one order.
//!
//! # The guarantee
//!
//! Every transaction with a version above the reader's start is released once, whole, and in the order of version and id.
//! The streams may be read in any order.
//!
//! # The rule
//!
//! A stream's **time** is the SCN of the last entry that was read from it. A commit of one phase takes the SCN of its
//! entry as its version. A two-phase commit takes the SCN of its latest prepare, and its commit entries come later.
//!
//! 1. Transactions are released up to the lowest time and the lowest **hold**.
//! 2. A prepare places a hold just below its SCN. An abort lifts that stream's hold.
//! 3. Otherwise a transaction's holds are lifted only when every participant's commit has been read. One commit is
//!    enough if it shows that the version is not wanted, because the others may lie before the reader's start.
//! 4. A new stream is added when the commit that creates it is read, and so before anything later is released. A stream
//!    that has ended has no time.
//!
//! So each wanted version is the SCN of an entry that the reader must pass. Until it has, that stream's time is below the
//! version. From then on the transaction is whole, or has a hold below the version.
//!
//! ```text
//!     stream 1001              stream 1002                 times     holds   released up to
//!  1  prepare of T at 10                                   10, 0     9       0
//!  2                           prepare of T at 12          10, 12    9, 11   9
//!  3                           commit of U at 13           10, 13    9, 11   9
//!  4  commit of T, version 12                              14, 13    9, 11   9
//!  5                           commit of T, version 12     14, 15            14: T, and then U
//! ```
//!
//! Without the holds, U would be released at step 4, before T. A version that breaks the rule is an error, and is never
//! released out of order.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::assembler::{Committing, Part, Step};
use super::committed::{Contents, Transaction};
use super::waiting::WaitingTransactions;
use crate::error::Error;
use crate::settings::Scn;

pub struct CommitOrder {
    times: BTreeMap<i64, Scn>,
    ended_streams: BTreeSet<i64>,
    /// The two-phase commits that have a hold, by their ids.
    undecided: BTreeMap<u64, TwoPhaseCommit>,
    whole: WaitingTransactions,
    released: Scn,
}

#[derive(Default)]
struct TwoPhaseCommit {
    /// The hold of each log stream.
    holds: Vec<(i64, Scn)>,
    /// The parts whose commits have been read, as one.
    contents: Option<Contents>,
    /// The participants whose commits are still to be read. They are not known until the first commit is.
    awaited: Vec<i64>,
}

impl CommitOrder {
    /// Makes an order whose streams start as if they had been read up to the SCN `after`.
    pub fn new(streams: impl IntoIterator<Item = i64>, after: Scn, memory_limit: usize) -> Self {
        Self {
            times: streams.into_iter().map(|stream| (stream, after)).collect(),
            ended_streams: BTreeSet::new(),
            undecided: BTreeMap::new(),
            whole: WaitingTransactions::new(memory_limit),
            released: after,
        }
    }

    /// Adds a stream whose creation has been read. Gives false if the stream was known already.
    pub fn add_stream(&mut self, stream: i64) -> bool {
        match self.times.entry(stream) {
            Entry::Vacant(vacant) if !self.ended_streams.contains(&stream) => {
                vacant.insert(self.released);
                true
            }
            _ => false,
        }
    }

    pub fn end_stream(&mut self, stream: i64) {
        self.times.remove(&stream);
        self.ended_streams.insert(stream);
    }

    /// Notes that all of the stream's entries up to `time` have been read.
    #[inline]
    pub fn advance(&mut self, stream: i64, time: Scn) {
        if let Some(own) = self.times.get_mut(&stream) {
            *own = time.max(*own);
        }
    }

    pub fn stream_count(&self) -> usize {
        self.times.len()
    }

    pub fn time_of(&self, stream: i64) -> Scn {
        self.times.get(&stream).copied().unwrap_or(self.released)
    }

    pub fn lowest_time(&self) -> Scn {
        self.times.values().copied().min().unwrap_or(self.released)
    }

    /// Whether a transaction waits for some log stream.
    pub fn is_waiting(&self) -> bool {
        !self.whole.is_empty() || !self.undecided.is_empty()
    }

    /// Takes what the stream's entry at `scn` has done. Gives back a commit, which must be completed and then passed to
    /// [`Self::commit`].
    #[inline]
    pub fn follow(&mut self, stream: i64, scn: Scn, step: Step) -> Result<Option<Committing>, Error> {
        match step {
            Step::Nothing => {}
            Step::Prepared(id) => self.prepare(stream, id, scn),
            Step::Aborted(id) => self.withdraw(stream, id)?,
            Step::CommittedEarlier(id) => drop(self.undecided.remove(&id)),
            Step::Committing(committing) => return Ok(Some(committing)),
        }
        Ok(None)
    }

    fn prepare(&mut self, stream: i64, id: u64, scn: Scn) {
        let holds = &mut self.undecided.entry(id).or_default().holds;
        holds.push((stream, scn.saturating_sub(1)));
    }

    /// Lifts the hold of a stream that turns out to have no part in a two-phase commit.
    fn withdraw(&mut self, stream: i64, id: u64) -> Result<(), Error> {
        if let Entry::Occupied(mut undecided) = self.undecided.entry(id) {
            if undecided.get().awaited.contains(&stream) {
                return Err(Error::Corrupt(format!(
                    "log stream {stream} disagrees with the others about the commit of transaction {id}"
                )));
            }
            undecided.get_mut().holds.retain(|(own, _)| *own != stream);
            if undecided.get().holds.is_empty() {
                undecided.remove();
            }
        }
        Ok(())
    }

    pub fn commit(&mut self, stream: i64, part: Part) -> Result<(), Error> {
        let Part {
            contents, participants, ..
        } = part;
        let Contents { id, version, .. } = contents;
        let is_late = version <= self.released;
        let disagreement = || {
            let text = format!("the log streams of transaction {id} disagree about its commit");
            if is_late {
                Error::Missed(text)
            } else {
                Error::Corrupt(text)
            }
        };
        if !participants.contains(&stream) {
            // A commit of one phase lists no participants. A tablet that is transferred after the prepare brings a commit
            // with no rows to its new stream.
            if participants.is_empty() || contents.is_empty() {
                self.withdraw(stream, id)?;
                return self.add_whole(contents);
            }
            return Err(disagreement());
        }

        let undecided = self.undecided.entry(id).or_default();
        match &mut undecided.contents {
            Some(others) if others.version == version && undecided.awaited.contains(&stream) => others.add(contents),
            Some(_) => return Err(disagreement()),
            None => {
                undecided.contents = Some(contents);
                undecided.awaited = participants;
                undecided.holds.push((stream, version - 1));
            }
        }
        undecided.awaited.retain(|own| *own != stream);
        if undecided.awaited.is_empty()
            && let Some(contents) = self.undecided.remove(&id).and_then(|decided| decided.contents)
        {
            self.add_whole(contents)?;
        }
        Ok(())
    }

    fn add_whole(&mut self, contents: Contents) -> Result<(), Error> {
        let Contents { id, version, .. } = contents;
        if contents.is_empty() {
            return Ok(());
        }
        if version <= self.released {
            return Err(Error::Missed(format!(
                "transaction {id} has version {version}, but the log had already been read up to SCN {}",
                self.released
            )));
        }
        self.whole.push(contents)
    }

    /// Fails if a transaction waits for a commit that cannot come. A participant is created before the transaction's
    /// version, so it must be known by the time that all streams have been read that far.
    pub fn ensure_no_stall(&self) -> Result<(), Error> {
        let lowest_time = self.lowest_time();
        for (&transaction, undecided) in &self.undecided {
            if undecided
                .contents
                .as_ref()
                .is_some_and(|own| own.version <= lowest_time)
                && let Some(&stream) = undecided.awaited.iter().find(|own| !self.times.contains_key(own))
            {
                return Err(Error::Missed(format!(
                    "transaction {transaction} has a part in log stream {stream}, which has ended, or which neither the \
                     catalogue nor the log has named"
                )));
            }
        }
        Ok(())
    }

    /// Releases the transactions that the rule allows, and gives the SCN up to which all have now been released.
    pub fn release(&mut self) -> Scn {
        let holds = self.undecided.values().flat_map(|undecided| &undecided.holds);
        let limit = holds.map(|&(_, hold)| hold).fold(self.lowest_time(), Scn::min);
        self.released = self.released.max(limit);
        self.released
    }

    pub fn next_released(&mut self) -> Result<Option<Transaction>, Error> {
        Ok(self.whole.pop(self.released)?.map(Transaction::new))
    }
}
