//! Requests that put or delete cells of the HBase model, and their results.
//!
//! A table stores a version negated. The server does that for a plain batch, and the client for a log stream's.

use crate::frame::Status;
use crate::object::Object;
use crate::wire::{Put, Reader};

const HBASE_ENTITY: u8 = 2;
const STRONG_CONSISTENCY: u8 = 0;
const DELETE: u8 = 2;
const PUT: u8 = 4;
/// As a put's version it stands for the server's clock, and negated as a delete's for all versions.
const LATEST: i64 = i64::MAX;
pub const NO_ID: i64 = -1;

/// With a value it is put. With none, all its versions are deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    pub row: &'a [u8],
    pub family: &'a str,
    /// Only a delete has none, and is then of the row's whole family.
    pub qualifier: Option<&'a [u8]>,
    /// A put's, in milliseconds, from 0. By default the server's time.
    pub version: Option<i64>,
    pub value: Option<&'a [u8]>,
}

impl Cell<'_> {
    fn operation(&self) -> u8 {
        if self.value.is_some() { PUT } else { DELETE }
    }

    fn time(&self) -> i64 {
        if self.value.is_some() { self.version.unwrap_or(LATEST) } else { -LATEST }
    }

    pub(crate) fn byte_len(&self) -> usize {
        const FRAMING: usize = 40;
        let [qualifier, value] = [self.qualifier, self.value].map(|bytes| bytes.map_or(0, <[u8]>::len));
        FRAMING + self.row.len() + self.family.len() + qualifier + value
    }
}

/// Where cells go. They are all puts, or all deletes.
pub struct Target<'a> {
    pub credential: &'a [u8],
    /// `<table>$<family>`, or with no `$` a table group.
    pub name: &'a str,
    pub table_id: i64,
}

/// To one tablet, in one transaction.
pub fn write_batch<'c>(
    target: &Target<'_>,
    tablet: i64,
    cells: impl ExactSizeIterator<Item = &'c Cell<'c>>,
    out: &mut Vec<u8>,
) {
    out.envelope(1, |out| {
        out.string(target.credential);
        out.string(target.name);
        out.v64(target.table_id);
        out.push(HBASE_ENTITY);
        out.envelope(1, |out| {
            out.v64(cells.len() as i64);
            cells.for_each(|cell| write_operation(cell, out));
            // Not read-only, of one type, and with the same properties.
            out.extend_from_slice(&[0, 1, 1]);
        });
        // No options, and a count of rows in place of the entities.
        out.extend_from_slice(&[STRONG_CONSISTENCY, 0, 0, 1]);
        out.extend_from_slice(&tablet.to_be_bytes());
        out.push(true.into());
    });
}

#[inline]
pub fn write_operation(cell: &Cell<'_>, out: &mut Vec<u8>) {
    out.envelope(1, |out| {
        out.push(cell.operation());
        out.envelope(1, |out| {
            out.v64(3);
            Object::Text(cell.row).write(out);
            cell.qualifier.map_or(Object::Null, Object::Text).write(out);
            Object::Int(cell.time()).write(out);
            out.v64(cell.value.is_some().into());
            if let Some(value) = cell.value {
                out.string("V");
                Object::Text(value).write(out);
            }
        });
    });
}

/// To any tablets of one log stream, in one transaction. Those of a tablet are side by side.
pub fn write_log_stream_batch(target: &Target<'_>, log_stream: i64, cells: &[(i64, &Cell<'_>)], out: &mut Vec<u8>) {
    const OF_ONE_TYPE_WITH_ALL_PROPERTIES: i64 = 1 | 2;
    let (tablets, is_group) = (|| cells.chunk_by(|a, b| a.0 == b.0), !target.name.contains('$'));
    let properties: &[&str] = if cells.iter().any(|(_, cell)| cell.value.is_some()) { &["V"] } else { &[] };
    out.envelope(1, |out| {
        out.string(target.credential);
        out.extend_from_slice(&[HBASE_ENTITY, STRONG_CONSISTENCY]);
        out.envelope(1, |out| {
            out.extend_from_slice(&log_stream.to_be_bytes());
            out.string(target.name);
            out.v64(target.table_id);
            for names in [&["K", "Q", "T"], properties] {
                out.v64(names.len() as i64);
                names.iter().for_each(|name| out.string(name));
            }
            out.v64(OF_ONE_TYPE_WITH_ALL_PROPERTIES);
            out.v64(tablets().count() as i64);
            for of_tablet in tablets() {
                out.envelope(1, |out| {
                    out.extend_from_slice(&of_tablet[0].0.to_be_bytes());
                    out.v64(OF_ONE_TYPE_WITH_ALL_PROPERTIES);
                    out.v64(of_tablet.len() as i64);
                    of_tablet.iter().for_each(|(_, cell)| write_single(cell, is_group, out));
                });
            }
        });
    });
}

#[inline]
pub fn write_single(cell: &Cell<'_>, is_group: bool, out: &mut Vec<u8>) {
    const HAS_OWN_TIME: i64 = 4;
    const NULL: u8 = 0;
    const BIGINT: u8 = 4;
    const VARCHAR: u8 = 5;
    let text = |parts: &[&[u8]], out: &mut Vec<u8>| {
        out.push(VARCHAR);
        out.v64(parts.iter().map(|part| part.len() as i64).sum());
        parts.iter().for_each(|part| out.extend_from_slice(part));
        out.push(0);
    };
    out.envelope(1, |out| {
        out.push(cell.operation());
        out.v64(if cell.time() == LATEST { 0 } else { HAS_OWN_TIME });
        out.v64(1);
        out.envelope(1, |out| {
            // A bitmap of three names, all set, and then as many values.
            out.extend_from_slice(&[3, 0b111, 3]);
            text(&[cell.row], out);
            match cell.qualifier {
                _ if is_group => text(&[cell.family.as_bytes(), b".", cell.qualifier.unwrap_or_default()], out),
                Some(qualifier) => text(&[qualifier], out),
                None => out.push(NULL),
            }
            out.push(BIGINT);
            out.v64(-cell.time());
            // No bitmap, as it has all of the batch's properties.
            out.extend_from_slice(&[0, cell.value.is_some().into()]);
            cell.value.into_iter().for_each(|value| text(&[value], out));
        });
    });
}

/// The first failure among an answer's results, and the rows that they count. One result may stand for many cells.
#[derive(Default)]
pub struct Tally {
    pub failure: Option<(i32, Vec<u8>)>,
    pub rows: u64,
}

impl Tally {
    pub fn of_batch(mut result: Reader<'_>) -> Option<Self> {
        Self::default().add(result.envelope()?)
    }

    pub fn of_log_stream_batch(mut result: Reader<'_>) -> Option<Self> {
        let mut result = result.envelope()?;
        for _property in 0..result.count()? {
            result.string()?;
        }
        let tablets = result.count().filter(|&count| count > 0)?;
        (0..tablets).try_fold(Self::default(), |tally, _| tally.add(result.envelope()?))
    }

    fn add(mut self, mut results: Reader<'_>) -> Option<Self> {
        for _ in 0..results.count().filter(|&count| count > 0)? {
            let mut result = results.envelope()?;
            let mut status = result.envelope()?;
            let (code, _state, message) = (status.v32()?, status.counted(), status.counted());
            if code != 0 && self.failure.is_none() {
                self.failure = Some((code, message.unwrap_or_default().to_vec()));
            }
            let _operation_and_entity = (result.u8()?, result.envelope()?);
            self.rows = self.rows.saturating_add(result.v64()?.max(0) as u64);
        }
        Some(self)
    }

    pub fn status(&self) -> Status<'_> {
        self.failure
            .as_ref()
            .map_or(Status { code: 0, message: &[] }, |(code, message)| Status { code: *code, message })
    }
}
