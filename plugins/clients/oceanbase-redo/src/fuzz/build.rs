//! Writes log with correct checksums, for fuzz seeds and for unit tests.

use crate::log::entry::{ENTRY_MAGIC, GROUP_MAGIC, header_hash};
use crate::log::mutation::{HEADER_BYTES, HEADER_MAGIC, MUTATION_MAGIC, Sequence};
use crate::log::record;
use crate::row::Operation;
use crate::rpc::frame::{self, Call, Header, LZ4, PREFIX_BYTES};
use crate::rpc::messages::{NO_FEEDBACK, SUCCESS};
use crate::settings::{Lsn, Scn};
use crate::wire::{Output, crc};

pub const STREAM: i64 = 1;
pub const TABLET: u64 = 200_001;
pub const SCHEMA_VERSION: u64 = 7;

fn new() -> Output {
    Output::default()
}

/// Writes a stored row with one dense cluster and 4-byte offsets.
pub fn stored_row(cells: &[&[u8]]) -> Vec<u8> {
    let one_cluster_with_short_offset = 0b101;
    let mut row = vec![0, 0, 0, 1, cells.len() as u8, 0, one_cluster_with_short_offset];
    row.resize(16, 0);
    row.extend([cells.len() as u8, 3]);
    let mut offsets = Vec::new();
    for cell in cells {
        offsets.extend((row.len() as u32 - 16).to_le_bytes());
        row.extend(*cell);
    }
    let marks = vec![0; cells.len().div_ceil(2)];
    [row, offsets, marks, vec![16]].concat()
}

pub fn lob_piece(id: u8, key: u8, data: &[u8]) -> Vec<u8> {
    stored_row(&[&[id; 16], &[key], &[], &[], &[], data])
}

pub fn out_of_row_lob(id: u8, size: u64, operation: u8) -> Vec<u8> {
    [
        &[1, 1, 0, 0][..],
        &[id; 16],
        &size.to_le_bytes(),
        &(u64::from(operation) << 1).to_le_bytes(),
    ]
    .concat()
}

pub fn sequence(number: u64, branch: u16) -> u64 {
    Sequence::HAS_BRANCH | number << Sequence::BRANCH_BITS | u64::from(branch)
}

/// Writes a change to a row with a BIGINT key. `image` is the new row, and the old one too unless it is an insert.
pub fn mutation(tablet: u64, operation: Operation, sequence: u64, image: &[u8]) -> Vec<u8> {
    let old = if operation == Operation::Insert { &[] } else { image };
    let key = new().varint(1).bytes(&[5, 5, 63, 0]).varint(1);
    let body = new()
        .varint(0)
        .bytes(&key.0)
        .varint(SCHEMA_VERSION)
        .u8(operation as u8)
        .varint(0);
    let body = body
        .counted(image)
        .counted(old)
        .bytes(&[0; 3])
        .varint(sequence)
        .varint(1)
        .0;
    new()
        .be32(MUTATION_MAGIC)
        .u8(0)
        .be64(tablet)
        .be32(body.len() as u32 + 4)
        .bytes(&body)
        .0
}

pub fn record(record_type: u64, body: Output) -> Vec<u8> {
    new().be64(record_type).envelope(body).0
}

pub fn redo(count: u32, mutations: &[u8]) -> Vec<u8> {
    redo_with(0, count, mutations, &[])
}

pub fn redo_with(flags: u8, count: u32, mutations: &[u8], trailer: &[u8]) -> Vec<u8> {
    let fields = [crc(0, mutations), mutations.len() as u32, count, 0]
        .map(u32::to_le_bytes)
        .concat();
    let header = [&[HEADER_BYTES as u8, 0, 0, flags][..], &fields].concat();
    let redo = [
        &HEADER_MAGIC[..],
        &crc(0, &header).to_le_bytes(),
        &header,
        mutations,
        trailer,
    ]
    .concat();
    record(
        record::REDO,
        new().envelope(new().u8(0)).be32(redo.len() as u32).bytes(&redo),
    )
}

pub fn rollback_to(from: u64, to: u64) -> Vec<u8> {
    record(record::ROLLBACK_TO, new().varint(0b11).varint(from).varint(to))
}

pub fn side_data(node_kind: u64) -> Vec<u8> {
    record(
        record::SIDE_DATA,
        new().varint(1).varint(1).envelope(new().varint(node_kind)),
    )
}

pub fn direct_load(tablet: u64) -> Vec<u8> {
    let start = new().envelope(new().envelope(new().be64(tablet)));
    record(record::DIRECT_LOAD, new().varint(0b11).varint(2).counted(&start.0))
}

/// Writes a position list, or a commit info with no other fields.
pub fn positions(record_type: u64, previous_list: Option<Lsn>, entries: &[Lsn]) -> Vec<u8> {
    let present = if record_type == record::COMMIT_INFO {
        0b11 << 10
    } else {
        0b11
    };
    let body = new()
        .varint(present)
        .be64(previous_list.unwrap_or(u64::MAX))
        .varint(entries.len() as u64);
    record(record_type, entries.iter().fold(body, |body, &lsn| body.be64(lsn)))
}

pub fn commit() -> Vec<u8> {
    record(record::COMMIT, new().varint(0))
}

pub fn prepare(previous: Option<Lsn>) -> Vec<u8> {
    record(record::PREPARE, new().varint(0b10).be64(previous.unwrap_or(u64::MAX)))
}

/// Writes the commit of a two-phase commit.
pub fn commit_of(version: Scn, participants: &[i64]) -> Vec<u8> {
    let mut body = new()
        .varint(0b1001_0001)
        .varint(version)
        .varint(2)
        .varint(participants.len() as u64);
    for &stream in participants {
        body = body.envelope(new().be64(stream as u64).be64(0));
    }
    record(record::COMMIT, body)
}

pub fn block(transaction_id: u64, entry_number: u64, records: &[Vec<u8>]) -> Vec<u8> {
    let header = new()
        .varint(0b1_0101)
        .varint(1)
        .envelope(new().varint(transaction_id))
        .be64(entry_number);
    new().envelope(header).bytes(&records.concat()).0
}

/// Writes a version 2 header. `fields` are those between the size and the flags.
fn header<const BYTES: usize>(magic: u16, body_size: usize, fields: &[u64]) -> [u8; BYTES] {
    let start = new().bytes(&magic.to_be_bytes()).bytes(&[0, 2]).be32(body_size as u32);
    let written = fields.iter().fold(start, |written, &field| written.be64(field)).0;
    let mut header = [0; BYTES];
    header[..written.len()].copy_from_slice(&written);
    let hash = header_hash(header);
    header[BYTES - 2..].copy_from_slice(&hash.to_be_bytes());
    header
}

pub fn entry(scn: Scn, block: &[u8]) -> Vec<u8> {
    let body = new().bytes(&[0, 1, 0, 1]).be32(0).be64(0).bytes(block).0;
    [
        &header::<32>(ENTRY_MAGIC, body.len(), &[scn, crc(0, &body).into()])[..],
        &body,
    ]
    .concat()
}

/// Writes a group that holds one entry, and updates the running checksum.
pub fn group(running_checksum: &mut u32, entry: &[u8]) -> Vec<u8> {
    let checksum = u64::from(crc(0, &entry[32..]));
    *running_checksum = crc(
        *running_checksum,
        &u64::from(crc(0, &checksum.to_le_bytes())).to_le_bytes(),
    );
    [
        &header::<56>(GROUP_MAGIC, entry.len(), &[1, 0, 0, (*running_checksum).into(), 0])[..],
        entry,
    ]
    .concat()
}

fn reply_body(code: i32, fields: Output) -> Vec<u8> {
    let result = new().varint(1).varint(code.cast_unsigned().into()).bytes(&fields.0);
    new().envelope(new().bytes(&[0; 3])).envelope(result).0
}

pub fn locate_reply(code: i32, lsn: Lsn) -> Vec<u8> {
    reply_body(
        SUCCESS,
        new()
            .varint(1)
            .envelope(new().varint(code.cast_unsigned().into()).be64(lsn).varint(0)),
    )
}

pub fn log_reply(code: i32, lsn: Lsn, data: &[u8]) -> Vec<u8> {
    let fields = new()
        .varint(0)
        .be64(STREAM as u64)
        .varint(NO_FEEDBACK.cast_unsigned().into())
        .envelope(new().u8(1));
    reply_body(
        code,
        fields.be64(lsn + data.len() as u64).varint(1).counted(data).varint(0),
    )
}

/// Writes the frame of a reply. If it has an `original_length`, then `body` is taken to be compressed.
pub fn frame(call: Call, channel: u32, body: &[u8], original_length: Option<u32>) -> Vec<u8> {
    let header = Header {
        call,
        channel,
        tenant_id: 1,
        trace_id: 0,
        timeout: Default::default(),
    };
    let mut frame = frame::write(&header, body);
    let header = &mut frame[PREFIX_BYTES..];
    // The time of sending is cleared, so that seeds are the same on every run.
    header[64..72].fill(0);
    if let Some(length) = original_length {
        header[120..128].copy_from_slice(&new().be32(LZ4).be32(length).0);
    }
    frame
}
