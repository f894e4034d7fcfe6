//! Writes the entries of a log stream, and the records of transactions in them.

use super::bytes::{counted, crc, envelope, i64_bytes, list, sparse_envelope, varint, varint32};
use super::release::Release;

pub const REDO: u64 = 0x1;
pub const ROLLBACK_TO: u64 = 0x2;
pub const SIDE_DATA: u64 = 0x4;
pub const DIRECT_LOAD: u64 = 0x8;
const POSITION_LIST: u64 = 0x20;
const COMMIT_INFO: u64 = 0x40;
const PREPARE: u64 = 0x80;
pub const COMMIT: u64 = 0x100;
pub const ABORT: u64 = 0x200;
const CLEAR: u64 = 0x400;
pub const SEGMENT: u64 = 0x20_0000;

pub const TRANSACTION_ENTRY: u16 = 1;
const KEEP_ALIVE_ENTRY: u16 = 6;
const LIFE_CYCLE_ENTRY: u16 = 9;

/// What comes before a prepare or a commit in its log stream.
#[derive(Clone, Copy)]
pub enum Previous {
    SameEntry,
    CommitInfo(u64),
    Prepare(u64),
    /// The transaction has come with a tablet, and has written nothing here.
    Transfer,
}

impl Previous {
    fn lsn(self) -> Vec<u8> {
        match self {
            Self::CommitInfo(lsn) | Self::Prepare(lsn) => i64_bytes(lsn),
            Self::SameEntry | Self::Transfer => Vec::new(),
        }
    }

    fn kind(self, release: Release) -> Vec<u8> {
        match self {
            _ if release == Release::V4_2 => Vec::new(),
            Self::SameEntry => vec![1],
            Self::CommitInfo(_) => vec![2],
            Self::Prepare(_) => vec![3],
            Self::Transfer => vec![10],
        }
    }
}

fn base_header(base_type: u16) -> Vec<u8> {
    [&[0, 1][..], &base_type.to_be_bytes(), &[0; 12]].concat()
}

pub fn keep_alive() -> Vec<u8> {
    base_header(KEEP_ALIVE_ENTRY)
}

/// Returns the body of a transaction's entry that is marked as compressed.
pub fn compressed() -> Vec<u8> {
    let mut body = base_header(TRANSACTION_ENTRY);
    body[4] = 0x20;
    body
}

/// Returns the body of a life cycle entry. Kind 1 only stops transfers to the stream, and kind 2 ends it.
pub fn life_cycle(kind: u8) -> Vec<u8> {
    [base_header(LIFE_CYCLE_ENTRY), vec![0, 1, 0, kind]].concat()
}

/// Returns the body of an entry with these records of a transaction.
pub fn block(release: Release, cluster_id: u64, id: u64, number: u64, records: &[u8]) -> Vec<u8> {
    let id = envelope(&[varint(id)]);
    let header = if release == Release::V4_2 {
        sparse_envelope(&[varint(cluster_id), varint(number), id])
    } else {
        sparse_envelope(&[
            varint(cluster_id),
            Vec::new(),
            id,
            Vec::new(),
            i64_bytes(number),
            varint(4 << 32),
        ])
    };
    [&base_header(TRANSACTION_ENTRY), &header, records].concat()
}

fn record(record_type: u64, fields: &[Vec<u8>]) -> Vec<u8> {
    [i64_bytes(record_type), sparse_envelope(fields)].concat()
}

pub fn redo(count: u32, mutations: &[u8]) -> Vec<u8> {
    let fields = [28, crc(0, mutations), mutations.len() as u32, count, 0]
        .map(u32::to_le_bytes)
        .concat();
    let data = [&b"muta"[..], &crc(0, &fields).to_le_bytes(), &fields, mutations].concat();
    let size = (data.len() as u32).to_be_bytes().into();
    [i64_bytes(REDO), envelope(&[sparse_envelope(&[]), size, data])].concat()
}

fn positions(previous_list: Option<u64>, entries: &[u64]) -> [Vec<u8>; 2] {
    let lsns = list(entries.iter().copied().map(i64_bytes));
    [previous_list.map(i64_bytes).unwrap_or_default(), lsns]
}

pub fn position_list(previous_list: Option<u64>, entries: &[u64]) -> Vec<u8> {
    record(POSITION_LIST, &positions(previous_list, entries))
}

pub fn commit_info(is_xa: bool, previous_list: Option<u64>, entries: &[u64]) -> Vec<u8> {
    let mut fields = vec![Vec::new(); 10];
    fields[3] = vec![is_xa.into()];
    fields.extend(positions(previous_list, entries));
    record(COMMIT_INFO, &fields)
}

pub fn prepare(release: Release, previous: Previous) -> Vec<u8> {
    record(PREPARE, &[Vec::new(), previous.lsn(), previous.kind(release)])
}

pub fn one_phase_commit(release: Release) -> Vec<u8> {
    let mut fields = vec![Vec::new(); 9];
    fields[4] = varint32(0);
    fields[5] = envelope(&[varint(1)]);
    fields.push(Previous::SameEntry.kind(release));
    record(COMMIT, &fields)
}

/// `prepares` has each participant's log stream, and the LSN of its prepare.
pub fn two_phase_commit(release: Release, version: u64, previous: Previous, prepares: &[(i64, u64)]) -> Vec<u8> {
    let participant = |&(stream, lsn): &(i64, u64)| envelope(&[i64_bytes(stream as u64), i64_bytes(lsn)]);
    let signature = if release == Release::V4_2 {
        Vec::new()
    } else {
        counted(&[7, 7])
    };
    let fields = [
        varint(version),
        varint(77),
        Vec::new(),
        Vec::new(),
        varint32(2),
        envelope(&[varint(1)]),
        previous.lsn(),
        list(prepares.iter().map(participant)),
        signature,
        previous.kind(release),
    ];
    record(COMMIT, &fields)
}

pub fn abort() -> Vec<u8> {
    record(ABORT, &[])
}

pub fn clear() -> Vec<u8> {
    record(CLEAR, &[])
}

/// Returns the side data of a change to a log stream. Operation 0 begins its creation, 1 ends that, and 3 begins its drop.
pub fn stream_change(stream: i64, operation: i32) -> Vec<u8> {
    let status = if operation == 1 { 2 } else { operation };
    let [group, flag, create_scn] = [1001, 0, 1].map(varint);
    let change = envelope(&[
        i64_bytes(stream as u64),
        group,
        flag,
        varint32(status),
        varint32(operation),
        create_scn,
    ]);
    let node = envelope(&[varint32(2), counted(&change), vec![0], varint(1)]);
    record(SIDE_DATA, &[list([node].into_iter())])
}

/// Writes the header of a group or an entry. `fields` are those between the size and the flags.
pub fn header(release: Release, magic: u16, body_size: usize, fields: &[u64]) -> Vec<u8> {
    let version: u16 = if release == Release::V4_2 { 1 } else { 2 };
    let size = body_size as u32;
    let mut bytes = [&magic.to_be_bytes()[..], &version.to_be_bytes(), &size.to_be_bytes()].concat();
    let mut in_memory = [&magic.to_le_bytes()[..], &version.to_le_bytes(), &size.to_le_bytes()].concat();
    for field in fields {
        bytes.extend(field.to_be_bytes());
        in_memory.extend(field.to_le_bytes());
    }
    in_memory.extend([0; 8]);
    let flags = match version {
        1 => u64::from(bytes.iter().map(|byte| byte.count_ones()).sum::<u32>() % 2),
        _ => twox_hash::XxHash64::oneshot(0, &in_memory) & 0xffff,
    };
    [bytes, i64_bytes(flags)].concat()
}
