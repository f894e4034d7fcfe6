//! A transaction's block and the records in it. An unknown type of record is refused, since it could hold rows.

use super::mutation::Sequence;
use crate::error::Error;
use crate::settings::{Lsn, Scn};
use crate::wire::Input;

pub const REDO: u64 = 0x1;
pub const ROLLBACK_TO: u64 = 0x2;
pub const SIDE_DATA: u64 = 0x4;
pub const DIRECT_LOAD: u64 = 0x8;
const LEADER_HANDOVER: u64 = 0x10;
pub const POSITION_LIST: u64 = 0x20;
pub const COMMIT_INFO: u64 = 0x40;
pub const PREPARE: u64 = 0x80;
pub const COMMIT: u64 = 0x100;
pub const ABORT: u64 = 0x200;
const CLEAR: u64 = 0x400;
const NEW_LEADER: u64 = 0x10_0000;
const SEGMENT: u64 = 0x20_0000;

const NODE_LOG_STREAM_CHANGE: i32 = 2;
/// The operation of a log stream change that completes the stream's creation.
const STREAM_IS_CREATED: i32 = 1;
const COMMIT_OF_ONE_STREAM: i32 = 0;
/// The kind of previous entry that says that there is none, because the transaction came with a transferred tablet.
const PREVIOUS_IS_TRANSFER: u8 = 10;
const DIRECT_LOAD_DATA: i32 = 1;
const DIRECT_LOAD_START: i32 = 2;
const DIRECT_LOAD_END: i32 = 3;

pub struct Block<'a> {
    pub cluster_id: u64,
    pub transaction_id: Option<u64>,
    /// The number of this entry in its transaction, counted from 0 within one log stream.
    pub entry_number: Option<u64>,
    records: Input<'a>,
}

pub enum Record<'a> {
    /// The mutations of a redo record, with their header.
    Redo(&'a [u8]),
    /// A rollback that undoes the rows that were written after `to`, up to and including `from`.
    RollbackTo {
        from: Sequence,
        to: Sequence,
    },
    SideData {
        new_streams: Vec<i64>,
    },
    DirectLoad {
        tablet: u64,
    },
    PositionList(Positions<'a>),
    /// The record after a transaction's last row in one log stream, with its last position list.
    CommitInfo(Positions<'a>),
    Prepare(Previous),
    Commit(Commit),
    Abort,
    /// A record that belongs to an open transaction, and holds nothing that this crate needs.
    Skipped,
    /// A record that belongs to no open transaction.
    Housekeeping,
}

/// A list of earlier entries of the transaction.
pub struct Positions<'a> {
    pub previous_list: Option<Lsn>,
    pub entries: &'a [[u8; 8]],
}

/// What comes before a prepare or a commit in its log stream.
#[derive(Clone, Copy)]
pub struct Previous {
    pub entry: Option<Lsn>,
    /// The transaction came to this log stream with a tablet, after it had written all of its rows.
    pub is_transfer: bool,
}

pub struct Commit {
    /// The commit version. With `None`, it is the SCN of the entry.
    pub version: Option<Scn>,
    /// The log streams that prepared a two-phase commit, in order. It is empty for a commit of one phase.
    pub participants: Vec<i64>,
    pub new_streams: Vec<i64>,
    pub previous: Previous,
}

impl<'a> Block<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self, Error> {
        Self::read_header(Input(bytes)).ok_or_else(|| Error::malformed("the header of a transaction block"))
    }

    fn read_header(mut input: Input<'a>) -> Option<Self> {
        let mut fields = Fields::new(input.envelope()?)?;
        let cluster_id = fields.next(Input::varint)?.unwrap_or(0);
        let old_entry_number = fields.next(Input::varint)?;
        let transaction_id = fields.next(|input| input.envelope()?.varint())?;
        let _scheduler = fields.next(Input::envelope)?;
        let entry_number = fields.next(Input::be64)?.or(old_entry_number);
        Some(Self {
            cluster_id,
            transaction_id,
            entry_number,
            records: input,
        })
    }

    pub fn next_record(&mut self) -> Result<Option<Record<'a>>, Error> {
        if self.records.is_empty() {
            return Ok(None);
        }
        let record_type = self
            .records
            .be64()
            .ok_or_else(|| Error::malformed("the type of a record"))?;
        if record_type == SEGMENT {
            // The rest of the entry is skipped. A segment is part of a side-data record (metadata, with no rows) that
            // was too large for one entry. It has its own framing, and fills the entry.
            self.records = Input(&[]);
            return Ok(Some(Record::Skipped));
        }
        let body = self.records.envelope();
        let record = match record_type {
            REDO => body.and_then(read_redo),
            ROLLBACK_TO => body.and_then(read_rollback_to),
            SIDE_DATA => body.and_then(read_side_data),
            DIRECT_LOAD => body.and_then(read_direct_load),
            POSITION_LIST => body
                .and_then(Fields::new)
                .and_then(read_positions)
                .map(Record::PositionList),
            COMMIT_INFO => body.and_then(read_commit_info),
            COMMIT => body.and_then(read_commit),
            PREPARE => body.and_then(read_prepare),
            ABORT => body.and(Some(Record::Abort)),
            LEADER_HANDOVER => body.and(Some(Record::Skipped)),
            CLEAR | NEW_LEADER => body.and(Some(Record::Housekeeping)),
            _ => return Err(Error::Unsupported(format!("the unknown record type {record_type:#x}"))),
        };
        match record {
            Some(record) => Ok(Some(record)),
            None => Err(Error::malformed(&format!("a record of type {record_type:#x}"))),
        }
    }
}

/// The body of an envelope that opens with a presence map, which has one bit for each field that is written.
struct Fields<'a> {
    present: u64,
    input: Input<'a>,
}

impl<'a> Fields<'a> {
    #[inline]
    fn new(mut input: Input<'a>) -> Option<Self> {
        Some(Self {
            present: input.varint()?,
            input,
        })
    }

    /// Reads the next field with `read`. Gives `Some(None)` if the field is not written, and `None` if it is damaged.
    #[inline]
    fn next<T>(&mut self, read: impl FnOnce(&mut Input<'a>) -> Option<T>) -> Option<Option<T>> {
        // A field also counts as absent if no bytes are left, because the presence map can have bits set beyond the
        // writer's last field.
        let is_present = self.present & 1 == 1 && !self.input.is_empty();
        self.present >>= 1;
        if is_present {
            read(&mut self.input).map(Some)
        } else {
            Some(None)
        }
    }
}

/// Gives the LSN or SCN, or `None` if it is negative. The server writes -1 for one that it does not have.
fn if_valid(number: Option<u64>) -> Option<u64> {
    number.filter(|number| number.cast_signed() >= 0)
}

fn read_redo(mut body: Input<'_>) -> Option<Record<'_>> {
    let _cluster_version = body.envelope()?;
    let size = body.be32()?;
    body.take(size as usize).map(Record::Redo)
}

fn read_rollback_to(body: Input<'_>) -> Option<Record<'_>> {
    let mut fields = Fields::new(body)?;
    let from = Sequence::new(fields.next(Input::varint)??);
    let to = Sequence::new(fields.next(Input::varint)??);
    Some(Record::RollbackTo { from, to })
}

fn read_side_data(body: Input<'_>) -> Option<Record<'_>> {
    let new_streams = Fields::new(body)?.next(read_new_streams)?.unwrap_or_default();
    Some(Record::SideData { new_streams })
}

/// Reads a list of side-data nodes (metadata that a transaction carries beside its rows), and gives the log streams whose
/// creation they complete.
fn read_new_streams(input: &mut Input) -> Option<Vec<i64>> {
    let mut streams = Vec::new();
    for _ in 0..input.varint()? {
        let mut node = input.envelope()?;
        if node.varint32()? != NODE_LOG_STREAM_CHANGE {
            continue;
        }
        let mut change = Input(node.counted()?).envelope()?;
        let stream = change.be64()?.cast_signed();
        let _group = change.varint()?;
        let _flag = change.varint()?;
        let _status = change.varint()?;
        if change.varint32()? == STREAM_IS_CREATED {
            streams.push(stream);
        }
    }
    Some(streams)
}

fn read_direct_load(body: Input<'_>) -> Option<Record<'_>> {
    let mut fields = Fields::new(body)?;
    let step = fields.next(Input::varint32)??;
    let mut data = Input(fields.next(Input::counted)??);
    let envelopes_around_tablet = match step {
        DIRECT_LOAD_START | DIRECT_LOAD_END => 2,
        DIRECT_LOAD_DATA => 3,
        _ => return None,
    };
    for _ in 0..envelopes_around_tablet {
        data = data.envelope()?;
    }
    Some(Record::DirectLoad { tablet: data.be64()? })
}

fn read_positions(mut fields: Fields<'_>) -> Option<Positions<'_>> {
    let previous_list = if_valid(fields.next(Input::be64)?);
    let entries = fields.next(Input::be64_list)?.unwrap_or_default();
    Some(Positions { previous_list, entries })
}

fn read_commit_info(body: Input<'_>) -> Option<Record<'_>> {
    let mut fields = Fields::new(body)?;
    let _scheduler = fields.next(Input::envelope)?;
    let _participants = fields.next(Input::be64_list)?;
    let _upstream = fields.next(Input::be64)?;
    let _is_xa = fields.next(Input::u8)?;
    let _has_duplicate_table = fields.next(Input::u8)?;
    let _releases_locks_early = fields.next(Input::u8)?;
    let _added_participants = fields.next(Input::be64_list)?;
    let _cluster_version = fields.next(Input::varint)?;
    let _trace_id = fields.next(Input::string)?;
    let _trace_info = fields.next(Input::string)?;
    read_positions(fields).map(Record::CommitInfo)
}

fn read_prepare(body: Input<'_>) -> Option<Record<'_>> {
    let mut fields = Fields::new(body)?;
    let _added_participants = fields.next(Input::be64_list)?;
    let entry = if_valid(fields.next(Input::be64)?);
    let is_transfer = fields.next(Input::u8)? == Some(PREVIOUS_IS_TRANSFER);
    Some(Record::Prepare(Previous { entry, is_transfer }))
}

/// Reads the list of a commit's participants and their prepares, in which a log stream can come twice.
fn read_participants(input: &mut Input) -> Option<Vec<i64>> {
    let mut streams = Vec::new();
    for _ in 0..input.varint()? {
        streams.push(input.envelope()?.be64()?.cast_signed());
    }
    streams.sort_unstable();
    streams.dedup();
    Some(streams)
}

fn read_commit(body: Input<'_>) -> Option<Record<'_>> {
    let mut fields = Fields::new(body)?;
    let version = if_valid(fields.next(Input::varint)?);
    let _memtable_checksum = fields.next(Input::varint)?;
    let _added_participants = fields.next(Input::be64_list)?;
    let new_streams = fields.next(read_new_streams)?.unwrap_or_default();
    let kind = fields.next(Input::varint32)?.unwrap_or(COMMIT_OF_ONE_STREAM);
    let _start_scn = fields.next(Input::envelope)?;
    let entry = if_valid(fields.next(Input::be64)?);
    let mut participants = Vec::new();
    let mut is_transfer = false;
    if kind != COMMIT_OF_ONE_STREAM {
        participants = fields.next(read_participants)?.unwrap_or_default();
        let _checksum_signature = fields.next(Input::counted)?;
        is_transfer = fields.next(Input::u8)? == Some(PREVIOUS_IS_TRANSFER);
        if participants.is_empty() {
            // The stream has no part in a transaction whose commit came with a transferred tablet, so for this stream the
            // transaction ends as if it had aborted.
            return if is_transfer { Some(Record::Abort) } else { None };
        }
        // Every participant must have the same version, so it cannot be the SCN of an entry.
        version?;
    }
    Some(Record::Commit(Commit {
        version,
        participants,
        new_streams,
        previous: Previous { entry, is_transfer },
    }))
}
