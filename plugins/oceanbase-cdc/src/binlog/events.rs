//! The frames of the events that capture reads. Row images are left as bytes.

use mysql_async::binlog::events::Event as Raw;
use tidewire_sdk::{Op, Timestamp};

use super::cursor::Cursor;
use super::gtid::Gtid;

const HEADER_BYTES: usize = 19;
const FORMAT_DESCRIPTION: u8 = 15;

pub enum Event<'a> {
    Gtid(Gtid, Timestamp),
    Query {
        database: &'a [u8],
        statement: &'a [u8],
        is_utf8: bool,
    },
    TableMap {
        table_id: u64,
        body: &'a [u8],
    },
    Rows(Rows<'a>),
    Commit,
    Rotate {
        file: &'a [u8],
    },
    /// It carries no change.
    Other,
    Unsupported(&'static str),
}

pub struct Rows<'a> {
    pub table_id: u64,
    pub op: Op,
    pub width: usize,
    /// Why its images are not whole rows, if they are not.
    pub partial: Option<&'static str>,
    pub images: &'a [u8],
}

/// `None` if it is cut short.
pub fn parse(raw: &Raw) -> Option<Event<'_>> {
    let header = raw.header();
    let mut body = Cursor(raw.data());
    Some(match header.event_type_raw() {
        kind @ (23..=25 | 30..=32 | 39) => Event::Rows(parse_rows(kind, body)?),
        19 => Event::TableMap { table_id: body.little_endian(6)?, body: body.0.get(2..)? },
        // XID, and the end of a two-phase transaction's first part.
        16 | 38 => Event::Commit,
        33 => parse_gtid(body, header.timestamp())?,
        2 => {
            body.take(8)?;
            let database_length = body.byte()?;
            body.take(2)?;
            let is_utf8 = client_collation(Cursor(body.prefixed(2)?))
                .is_none_or(|id| matches!(id, 33 | 45 | 46 | 76 | 83 | 192..=247 | 255..));
            Event::Query { database: body.take(database_length.into())?, statement: body.0.get(1..)?, is_utf8 }
        }
        4 => Event::Rotate { file: body.0.get(8..)? },
        // Stop, a statement's variables, the file's format, heartbeats, comments, earlier GTIDs, group replication,
        // and a compressed transaction, whose events the driver yields next.
        3 | 5 | 13 | 14 | FORMAT_DESCRIPTION | 27..=29 | 35..=37 | 40 | 41 => Event::Other,
        17 | 18 => Event::Unsupported("LOAD DATA as a statement (binlog_format is not ROW)"),
        26 => Event::Unsupported("an incident, which means that the server failed to log some changes"),
        34 => Event::Unsupported("a transaction with no GTID (gtid_mode is not ON)"),
        42 => Event::Unsupported("a tagged GTID"),
        _ => Event::Unsupported("an event of an unknown kind"),
    })
}

/// From a statement's status variables, of which only these few can precede it.
fn client_collation(mut variables: Cursor<'_>) -> Option<u64> {
    loop {
        match variables.byte()? {
            0 | 3 => variables.take(4)?,
            1 => variables.take(8)?,
            6 => variables.prefixed(1)?,
            4 => return variables.little_endian(2),
            _ => return None,
        };
    }
}

fn parse_gtid(mut body: Cursor<'_>, header_seconds: u32) -> Option<Event<'static>> {
    body.byte()?;
    let gtid = Gtid { server: body.take(16)?.try_into().ok()?, number: body.little_endian(8)? };
    let seconds = u64::from(header_seconds);
    let (_, last_committed, sequence) = (body.byte(), body.little_endian(8), body.little_endian(8));
    let micros = match (body.little_endian(7), sequence) {
        (Some(commit_time), _) => commit_time & !(1 << 55),
        // OceanBase has no such field, and puts the commit time where MySQL has its logical clock.
        (None, Some(micros @ ..1_000_000)) if last_committed == Some(seconds) => seconds * 1_000_000 + micros,
        _ => seconds * 1_000_000,
    };
    Some(Event::Gtid(gtid, Timestamp(micros as i64)))
}

#[inline]
fn parse_rows(kind: u8, mut body: Cursor<'_>) -> Option<Rows<'_>> {
    let op = match kind {
        23 | 30 => Op::Insert,
        25 | 32 => Op::Delete,
        _ => Op::Update,
    };
    let table_id = body.little_endian(6)?;
    body.take(2)?;
    if kind >= 30 {
        let extra = body.little_endian(2)?.checked_sub(2)?;
        body.take(extra as usize)?;
    }
    let width = body.packed()?;
    let mut partial = (kind == 39).then_some("binlog_row_value_options is PARTIAL_JSON");
    for _ in 0..if op == Op::Update { 2 } else { 1 } {
        let present = body.take(width.div_ceil(8))?;
        if !(0..width).all(|column| present[column / 8] & 1 << (column % 8) != 0) {
            partial = Some("binlog_row_image is not FULL");
        }
    }
    Some(Rows { table_id, op, width, partial, images: body.0 })
}

/// Hashes the header as it was received. The driver's own sum clears a flag that OceanBase sets and covers.
pub fn is_intact(raw: &Raw) -> bool {
    let header = raw.header();
    let has_checksum = header.event_size() as usize == HEADER_BYTES + raw.data().len() + 4;
    let Some(expected) = raw.checksum().filter(|_| has_checksum && header.event_type_raw() != FORMAT_DESCRIPTION)
    else {
        return true;
    };
    let mut received = [0; HEADER_BYTES];
    received[..4].copy_from_slice(&header.timestamp().to_le_bytes());
    received[4] = header.event_type_raw();
    received[5..9].copy_from_slice(&header.server_id().to_le_bytes());
    received[9..13].copy_from_slice(&header.event_size().to_le_bytes());
    received[13..17].copy_from_slice(&header.log_pos().to_le_bytes());
    received[17..].copy_from_slice(&header.flags_raw().to_le_bytes());
    let mut crc = crc32fast::Hasher::new();
    crc.update(&received);
    crc.update(raw.data());
    crc.finalize().to_le_bytes() == expected
}
