//! Splits MySQL's rows events as the service does, into a table map and a rows event for each row.

use crate::binlog::faults::Faults;
use crate::binlog::log::{DELETE_ROWS, Event, PARTIAL_UPDATE_ROWS, TABLE_MAP, UPDATE_ROWS};
use crate::wire::{number, take, take_packed};

pub const YEAR: u8 = 13;
const VARCHAR: u8 = 15;
const JSON: u8 = 245;
pub const ENUM: u8 = 247;
const SET: u8 = 248;
const STRING: u8 = 254;
/// The type codes of JSON, of BLOB and TEXT, and of geometry.
const LOBS: [u8; 3] = [JSON, 252, 255];
const MAX_IN_ROW_BYTES: usize = 4096;

pub struct TableMap {
    pub database: String,
    /// The event's body, without the optional metadata.
    body: Vec<u8>,
    /// Each column's type code and metadata.
    columns: Vec<(u8, Vec<u8>)>,
}

impl TableMap {
    pub fn read(event: &[u8], faults: &Faults) -> Self {
        let mut rest = &event[8..];
        let [database, table] = [(); 2].map(|()| {
            let length = take(&mut rest, 1)[0].into();
            String::from_utf8_lossy(&take(&mut rest, length + 1)[..length]).into_owned()
        });
        let width = take_packed(&mut rest);
        let types = take(&mut rest, width);
        take_packed(&mut rest);
        let mut body = event[..event.len() - rest.len()].to_vec();
        // Unlike MySQL, the service keeps a table's id across DDL.
        let id = u64::from(crc32fast::hash(format!("{database}.{table}").as_bytes()));
        body[..6].copy_from_slice(&id.to_le_bytes()[..6]);
        let mut columns = Vec::new();
        for &code in types {
            let metadata = take(
                &mut rest,
                match code {
                    4 | 5 | 17..=19 | JSON | 252 | 255 => 1,
                    VARCHAR | 16 | 246 | STRING => 2,
                    _ => 0,
                },
            );
            body.extend(if code == VARCHAR && faults.zeroes_varchar_lengths {
                &[0, 0]
            } else {
                metadata
            });
            columns.push((code, metadata.to_vec()));
        }
        body.extend(take(&mut rest, width.div_ceil(8)));
        Self {
            database,
            body,
            columns,
        }
    }

    pub fn split(&self, kind: u8, event: &[u8], faults: &Faults, out: &mut Vec<Event>) {
        let mut rest = &event[8..];
        let extra = number(take(&mut rest, 2)) as usize - 2;
        take(&mut rest, extra);
        let before_width = rest;
        let width = take_packed(&mut rest);
        let is_update = matches!(kind, UPDATE_ROWS | PARTIAL_UPDATE_ROWS);
        take(&mut rest, width.div_ceil(8) * (1 + usize::from(is_update)));
        let end_of_statement_and_no_extras = [1, 0, 2, 0];
        let head = [
            &self.body[..6],
            &end_of_statement_and_no_extras,
            &before_width[..before_width.len() - rest.len()],
        ]
        .concat();

        while !rest.is_empty() {
            let mut body = head.clone();
            let before = if is_update || kind == DELETE_ROWS {
                Some(self.take_image(&mut rest))
            } else {
                None
            };
            if let Some(before) = &before {
                self.write_image(before, Some(before), faults, &mut body);
            }
            if kind == PARTIAL_UPDATE_ROWS {
                let documents = self.columns.iter().filter(|(code, _)| *code == JSON).count();
                let length = 1 + usize::from(rest[0] & 1) * documents.div_ceil(8);
                body.extend(take(&mut rest, length));
            }
            if kind != DELETE_ROWS {
                self.write_image(&self.take_image(&mut rest), before.as_deref(), faults, &mut body);
            }
            out.extend([
                Event {
                    kind: TABLE_MAP,
                    body: self.body.clone(),
                },
                Event { kind, body },
            ]);
        }
    }

    fn take_image<'a>(&self, rest: &mut &'a [u8]) -> Vec<Option<&'a [u8]>> {
        let nulls = take(rest, self.columns.len().div_ceil(8));
        let columns = self.columns.iter().enumerate();
        columns
            .map(|(at, (code, meta))| {
                let is_null = nulls[at / 8] >> (at % 8) & 1 == 1;
                if is_null {
                    None
                } else {
                    Some(take(rest, length(*code, meta, rest)))
                }
            })
            .collect()
    }

    fn write_image(
        &self,
        image: &[Option<&[u8]>],
        before: Option<&[Option<&[u8]>]>,
        faults: &Faults,
        out: &mut Vec<u8>,
    ) {
        let nulls = out.len();
        out.resize(nulls + image.len().div_ceil(8), 0);
        for (at, (value, (code, metadata))) in image.iter().zip(&self.columns).enumerate() {
            let is_untouched_lob = LOBS.contains(code) && before.is_some_and(|before| before[at] == *value);
            match value.filter(|bytes| !(faults.loses_lobs && is_untouched_lob && bytes.len() > MAX_IN_ROW_BYTES)) {
                None => out[nulls + at / 8] |= 1 << (at % 8),
                Some(_) if faults.drops_bytes_of == Some(if *code == STRING { metadata[0] } else { *code }) => {}
                Some(bytes) => out.extend(bytes),
            }
        }
    }
}

/// Returns the length of the value at the start of `bytes`.
fn length(code: u8, metadata: &[u8], bytes: &[u8]) -> usize {
    let meta = |at: usize| usize::from(metadata[at]);
    let prefixed = |prefix: usize| prefix + number(&bytes[..prefix]) as usize;
    let digits = |count: usize| count / 9 * 4 + [0, 1, 1, 2, 2, 3, 3, 4, 4][count % 9];
    match code {
        1 | YEAR => 1,
        2 => 2,
        9 | 10 => 3,
        3 | 4 => 4,
        5 | 8 => 8,
        16 => meta(1) + meta(0).div_ceil(8),
        17 => 4 + meta(0).div_ceil(2),
        18 => 5 + meta(0).div_ceil(2),
        19 => 3 + meta(0).div_ceil(2),
        246 => digits(meta(0) - meta(1)) + digits(meta(1)),
        VARCHAR => prefixed(if number(metadata) > 255 { 2 } else { 1 }),
        STRING if matches!(metadata[0], ENUM | SET) => meta(1),
        STRING => prefixed(if metadata[0] == STRING { 1 } else { 2 }),
        _ => prefixed(meta(0)),
    }
}
