//! Deals the engine's entries out to the simulated log streams.
//!
//! What the engine wrote at an SCN is written at that SCN, so a transaction keeps its version. Other entries take free
//! SCNs before the engine's next entry. A transaction in several streams has its latest prepare at its version, and its
//! commits come later, among other transactions' entries.

use std::collections::{BTreeMap, HashMap};

use super::bytes::{big_endian, take_envelope, take_i64, take_varint};
use super::engine_log::EngineEntry;
use super::records::{self, ABORT, COMMIT, DIRECT_LOAD, Previous, REDO, ROLLBACK_TO, SEGMENT, SIDE_DATA};
use super::release::Release;
use super::state::{LogChange, SYS_STREAM, State};
use crate::wire::{number, take};

const LAST_CATALOGUE_TABLET: u64 = 200_000;
const KEEP_ALIVE_NANOS: u64 = 100_000_000;
/// A position list is written once a transaction has this many entries that no list names.
const ENTRIES_PER_LIST: usize = 5;
/// The ids of invented transactions begin here, far above the engine's.
const FIRST_INVENTED_ID: u64 = 1 << 50;

#[derive(Default)]
struct Transaction {
    id: u64,
    cluster_id: u64,
    parts: BTreeMap<i64, Part>,
}

/// What a transaction has written to one log stream.
#[derive(Default)]
struct Part {
    next_number: u64,
    unlisted: Vec<u64>,
    last_list: Option<u64>,
    /// The records for its next entry.
    records: Vec<u8>,
}

/// An entry that is written once the engine's log has passed `after`.
struct LaterEntry {
    stream: i64,
    after: u64,
    body: Vec<u8>,
}

#[derive(Default)]
pub struct Dealer {
    open: HashMap<u64, Transaction>,
    stream_of_tablet: BTreeMap<u64, i64>,
    later: Vec<LaterEntry>,
    invented: u64,
    last_scn: u64,
}

impl Transaction {
    fn body(&mut self, stream: i64, last_records: &[u8], state: &State) -> Vec<u8> {
        let part = self.parts.entry(stream).or_default();
        let records = [&std::mem::take(&mut part.records), last_records].concat();
        part.next_number += 1;
        records::block(
            state.plan.release,
            self.cluster_id,
            self.id,
            part.next_number - 1,
            &records,
        )
    }

    /// Writes the stream's waiting records and then `last_records`, and returns the entry's LSN.
    fn write(&mut self, stream: i64, scn: u64, last_records: &[u8], state: &mut State) -> u64 {
        let body = self.body(stream, last_records, state);
        write(stream, scn, &body, state)
    }

    fn commit_info(&mut self, stream: i64, is_xa: bool) -> Vec<u8> {
        let part = self.parts.entry(stream).or_default();
        records::commit_info(is_xa, part.last_list, &part.unlisted)
    }
}

fn write(stream: i64, scn: u64, body: &[u8], state: &mut State) -> u64 {
    let release = state.plan.release;
    state
        .streams
        .get_mut(&stream)
        .expect("it exists")
        .write(release, scn, body)
}

/// Returns an SCN before `scn` at which the stream can have its next entry, if there is one.
fn free_scn(stream: i64, scn: u64, state: &mut State) -> Option<u64> {
    let first = state.streams[&stream].last_scn + 1;
    (first < scn).then(|| state.random.u64(first..scn))
}

/// Whether something rare happens, which it does once in `times` in an eventful cluster.
fn happens(times: u32, state: &mut State) -> bool {
    state.plan.is_eventful && state.random.u32(..times) == 0
}

fn user_streams(state: &State) -> Vec<i64> {
    let streams = state
        .streams
        .iter()
        .filter(|(id, stream)| **id != SYS_STREAM && !stream.is_dropping);
    streams.map(|(id, _)| *id).collect()
}

fn any_user_stream(state: &mut State) -> i64 {
    let streams = user_streams(state);
    state.random.choice(streams).unwrap_or(SYS_STREAM)
}

impl Dealer {
    pub fn deal(&mut self, entry: &EngineEntry<'_>, state: &mut State) {
        let scn = entry.scn;
        self.write_later_entries(scn, state);
        self.change_streams(scn, state);
        if let Some(block) = entry.block {
            self.deal_block(block, scn, state);
        }
        self.last_scn = scn;
        self.keep_alive(KEEP_ALIVE_NANOS, state);
    }

    /// Writes a keep-alive entry in each stream whose last entry is more than `nanos` before the engine's.
    pub fn keep_alive(&self, nanos: u64, state: &mut State) {
        for stream in state.streams.values_mut() {
            if stream.ended_at.is_none() && stream.last_scn + nanos < self.last_scn {
                stream.write(state.plan.release, self.last_scn, &records::keep_alive());
            }
        }
    }

    fn write_later_entries(&mut self, scn: u64, state: &mut State) {
        self.later.retain(|entry| {
            let first = state.streams[&entry.stream].last_scn.max(entry.after) + 1;
            if first < scn {
                write(entry.stream, first, &entry.body, state);
            }
            first >= scn
        });
    }

    fn write_later(&mut self, stream: i64, scn: u64, body: Vec<u8>, state: &mut State) {
        let longest = if happens(4, state) { 200_000_000 } else { 2_000_000 };
        let after = scn + state.random.u64(..longest);
        self.later.push(LaterEntry { stream, after, body });
    }

    fn invent(&mut self) -> Transaction {
        self.invented += 1;
        Transaction {
            id: FIRST_INVENTED_ID + self.invented,
            ..Transaction::default()
        }
    }

    fn change_streams(&mut self, scn: u64, state: &mut State) {
        for (times, change) in [
            (150, LogChange::AddStream),
            (150, LogChange::DropStream),
            (40, LogChange::TransferTablets),
        ] {
            if happens(times, state) {
                state.changes.push(change);
            }
        }
        // A change waits until every stream has room for a few entries before the engine's.
        if state.streams.values().any(|stream| stream.last_scn + 4 > scn) {
            return;
        }
        let count = user_streams(state).len();
        match state.changes.pop() {
            Some(LogChange::AddStream) if count < 2 * state.plan.user_streams => {
                let stream = state.add_stream(scn - 3);
                self.announce(stream, 0, scn - 3, state);
                self.announce(stream, 1, scn - 2, state);
                state.streams.get_mut(&stream).expect("it was added").last_scn = scn - 2;
                self.transfer(Some(stream), state);
                state.count("new streams");
            }
            Some(LogChange::DropStream) if count > 2 => {
                let stream = any_user_stream(state);
                state.streams.get_mut(&stream).expect("it exists").is_dropping = true;
                self.announce(stream, 3, scn - 2, state);
            }
            Some(LogChange::TransferTablets) => self.transfer(None, state),
            Some(LogChange::CompressEntry(stream)) => drop(write(stream, scn - 3, &records::compressed(), state)),
            _ => {}
        }
        let mut ended = 0;
        for (id, stream) in &mut state.streams {
            let is_in_use = || {
                self.later.iter().any(|entry| entry.stream == *id)
                    || self.open.values().any(|open| open.parts.contains_key(id))
            };
            if stream.is_dropping && stream.ended_at.is_none() && !is_in_use() {
                stream.write(state.plan.release, scn - 2, &records::life_cycle(1));
                stream.write(state.plan.release, scn - 1, &records::life_cycle(2));
                stream.ended_at = Some(scn - 1);
                ended += 1;
            }
        }
        (0..ended).for_each(|_| state.count("ended streams"));
    }

    fn announce(&mut self, stream: i64, operation: i32, scn: u64, state: &mut State) {
        let mut transaction = self.invent();
        let records = [
            records::stream_change(stream, operation),
            transaction.commit_info(SYS_STREAM, false),
            records::one_phase_commit(state.plan.release),
        ];
        transaction.write(SYS_STREAM, scn, &records.concat(), state);
    }

    /// Moves about a third of the tablets, to this stream or else to any.
    fn transfer(&mut self, destination: Option<i64>, state: &mut State) {
        for stream in self.stream_of_tablet.values_mut() {
            if state.random.u8(..3) == 0 {
                *stream = destination.unwrap_or_else(|| any_user_stream(state));
            }
        }
        state.count("transfers");
    }

    fn stream_of(&mut self, tablet: u64, state: &State) -> i64 {
        if tablet <= LAST_CATALOGUE_TABLET || state.only_tablets.as_ref().is_some_and(|own| !own.contains(&tablet)) {
            return SYS_STREAM;
        }
        if let Some(&stream) = self.stream_of_tablet.get(&tablet)
            && !state.streams[&stream].is_dropping
        {
            return stream;
        }
        let streams = user_streams(state);
        let stream = streams
            .get(tablet as usize % streams.len().max(1))
            .copied()
            .unwrap_or(SYS_STREAM);
        self.stream_of_tablet.insert(tablet, stream);
        stream
    }

    fn deal_block(&mut self, mut block: &[u8], scn: u64, state: &mut State) {
        let mut header = take_envelope(&mut block);
        let present = take_varint(&mut header);
        let [cluster_id, mut entry_number] = [1, 2].map(|bit| {
            if present & bit == 0 {
                0
            } else {
                take_varint(&mut header)
            }
        });
        if present & 4 == 0 {
            return;
        }
        let id = take_varint(&mut take_envelope(&mut header));
        if present & 8 != 0 {
            take_envelope(&mut header);
        }
        if present & 16 != 0 {
            entry_number = take_i64(&mut header);
        }
        let mut transaction = match self.open.remove(&id) {
            Some(open) => open,
            None if entry_number == 0 => Transaction {
                id,
                cluster_id,
                parts: BTreeMap::new(),
            },
            // The transaction began before the cluster did, or has ended.
            None => return,
        };

        while !block.is_empty() {
            let start = block;
            let record_type = take_i64(&mut block);
            if record_type == SEGMENT {
                break;
            }
            let body = take_envelope(&mut block);
            let streams = match record_type {
                REDO => {
                    self.deal_redo(body, &mut transaction, state);
                    continue;
                }
                ROLLBACK_TO => transaction.parts.keys().copied().collect(),
                SIDE_DATA => vec![SYS_STREAM],
                DIRECT_LOAD => vec![SYS_STREAM],
                COMMIT => return self.commit(transaction, scn, state),
                ABORT => return self.abort(transaction, scn, state),
                _ => continue,
            };
            for stream in streams {
                let part = transaction.parts.entry(stream).or_default();
                part.records.extend(&start[..start.len() - block.len()]);
            }
        }
        self.write_open(&mut transaction, scn, state);
        self.open.insert(id, transaction);
    }

    fn deal_redo(&mut self, mut body: &[u8], transaction: &mut Transaction, state: &mut State) {
        take_envelope(&mut body);
        let data = &body[4..4 + big_endian(&body[..4]) as usize];
        let mut mutations = &data[number(&data[8..10]) as usize..];
        let mut by_stream: BTreeMap<i64, (u32, Vec<u8>)> = BTreeMap::new();
        while !mutations.is_empty() {
            let head = take(&mut mutations, 13);
            let size = big_endian(take(&mut mutations, 4)) as usize;
            let mut body = take(&mut mutations, size - 4).to_vec();
            let is_row = head[4] == 0;
            if is_row {
                body = state.plan.release.convert_row(&body);
            }
            let (count, bytes) = by_stream
                .entry(self.stream_of(big_endian(&head[5..]), state))
                .or_default();
            *count += 1;
            bytes.extend([head, &(body.len() as u32 + 4).to_be_bytes(), &body].concat());
        }
        for (stream, (count, mutations)) in by_stream {
            let part = transaction.parts.entry(stream).or_default();
            part.records.extend(records::redo(count, &mutations));
        }
    }

    /// Writes the records of a transaction that stays open.
    fn write_open(&mut self, transaction: &mut Transaction, scn: u64, state: &mut State) {
        for stream in Vec::from_iter(transaction.parts.keys().copied()) {
            let part = transaction.parts.get_mut(&stream).expect("it is listed");
            if part.records.is_empty() {
                continue;
            }
            let has_list = part.unlisted.len() >= ENTRIES_PER_LIST;
            if has_list {
                part.records.extend(records::position_list(
                    part.last_list,
                    &std::mem::take(&mut part.unlisted),
                ));
            }
            let lsn = transaction.write(stream, scn, &[], state);
            let part = transaction.parts.get_mut(&stream).expect("it is listed");
            if has_list {
                part.last_list = Some(lsn);
            } else {
                part.unlisted.push(lsn);
            }
        }
    }

    fn abort(&mut self, mut transaction: Transaction, scn: u64, state: &mut State) {
        for stream in Vec::from_iter(transaction.parts.keys().copied()) {
            transaction.write(stream, scn, &records::abort(), state);
        }
    }

    fn commit(&mut self, mut transaction: Transaction, version: u64, state: &mut State) {
        let release = state.plan.release;
        let mut streams = Vec::from_iter(transaction.parts.keys().copied());
        if happens(10, state) {
            self.invent_failures(&transaction, version, state);
        }
        // A transaction on a duplicate table has two phases even in one stream.
        if streams.len() < 2 && !happens(10, state) {
            let stream = streams.pop().unwrap_or(SYS_STREAM);
            let records = [
                transaction.commit_info(stream, false),
                records::one_phase_commit(release),
            ];
            transaction.write(stream, version, &records.concat(), state);
            return state.count("commits of one phase");
        }

        let destination = |streams: &[i64], state: &mut State| {
            let stream = any_user_stream(state);
            let is_moved = release != Release::V4_2 && happens(5, state);
            Some(stream).filter(|stream| is_moved && !streams.contains(stream))
        };
        let moved_before_prepare = destination(&streams, state);
        streams.extend(moved_before_prepare);
        let moved_after_prepare = destination(&streams, state);
        state.random.shuffle(&mut streams);
        let mut prepares = Vec::new();
        for (index, &stream) in streams.iter().enumerate() {
            let mut previous = Previous::SameEntry;
            let mut records = Vec::new();
            if Some(stream) == moved_before_prepare {
                previous = Previous::Transfer;
                state.count("prepares after a transfer");
            } else {
                records = transaction.commit_info(stream, false);
                if let Some(scn) = free_scn(stream, version, state).filter(|_| happens(3, state)) {
                    previous =
                        Previous::CommitInfo(transaction.write(stream, scn, &std::mem::take(&mut records), state));
                }
            }
            records.extend(records::prepare(release, previous));
            let scn = free_scn(stream, version, state)
                .filter(|_| index > 0)
                .unwrap_or(version);
            prepares.push((stream, transaction.write(stream, scn, &records, state)));
        }
        for &(stream, lsn) in &prepares {
            let commit = records::two_phase_commit(release, version, Previous::Prepare(lsn), &prepares);
            let body = transaction.body(stream, &commit, state);
            self.write_later(stream, version, body, state);
            let body = transaction.body(stream, &records::clear(), state);
            self.write_later(stream, version + 300_000_000, body, state);
        }
        if let Some(stream) = moved_after_prepare.filter(|_| !prepares.is_empty()) {
            let commit = records::two_phase_commit(release, version, Previous::Transfer, &prepares);
            let body = transaction.body(stream, &commit, state);
            self.write_later(stream, version, body, state);
            state.count("commits after a transfer");
        }
        state.count("commits of two phases");
    }

    /// Writes a copy of the transaction's latest rows that is prepared and then aborted, and an XA transaction that stays
    /// prepared for ever.
    fn invent_failures(&mut self, original: &Transaction, scn: u64, state: &mut State) {
        let mut copy = self.invent();
        for (&stream, part) in &original.parts {
            let Some(free) = free_scn(stream, scn, state) else {
                continue;
            };
            let prepare = records::prepare(state.plan.release, Previous::SameEntry);
            let records = [part.records.clone(), copy.commit_info(stream, false), prepare];
            copy.write(stream, free, &records.concat(), state);
            let body = copy.body(stream, &records::abort(), state);
            self.write_later(stream, scn, body, state);
            state.count("aborts after a prepare");
        }
        if let Some(free) = free_scn(SYS_STREAM, scn, state) {
            let mut xa = self.invent();
            let commit_info = xa.commit_info(SYS_STREAM, true);
            xa.write(SYS_STREAM, free, &commit_info, state);
        }
    }
}
