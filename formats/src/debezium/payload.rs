//! The members of Debezium's envelope, or of the wrapper around it, found in one pass with its rows.

use tidewire_sdk::Fault;

use crate::json::read::{Member, Seen, member, scan};
use crate::json::scan::{Scanner, Stop};
use crate::rows::Images;

#[derive(Default)]
pub struct Payload<'a> {
    pub schema: Member<'a>,
    pub payload: Member<'a>,
    pub before: Member<'a>,
    pub after: Member<'a>,
    pub source: Option<Source<'a>>,
    pub op: Member<'a>,
}

#[derive(Default)]
pub struct Source<'a> {
    pub version: Member<'a>,
    pub connector: Member<'a>,
    pub db: Member<'a>,
    pub table: Member<'a>,
    pub ts_ms: Member<'a>,
    pub server_id: Member<'a>,
    pub gtid: Member<'a>,
    pub file: Member<'a>,
    pub pos: Member<'a>,
    pub row: Member<'a>,
}

impl<'a> Payload<'a> {
    /// The members of each image that is an object go into `images`.
    #[inline]
    pub fn read(bytes: &'a [u8], images: &mut Images<'a>) -> Result<Self, Fault> {
        let (mut own, mut seen) = (Self::default(), Seen::default());
        scan("debezium-json", bytes, |scanner, name| {
            let (place, slot, row) = match &*name {
                "schema" => (0, &mut own.schema, None),
                "payload" => (1, &mut own.payload, None),
                "op" => (2, &mut own.op, None),
                "before" => (3, &mut own.before, Some(&mut images.before)),
                "after" => (4, &mut own.after, Some(&mut images.after)),
                "source" => return seen.note(5, &name).and_then(|()| Source::read(scanner, &mut own.source)),
                _ => return scanner.value().map(drop),
            };
            seen.note(place, &name).and_then(|()| member(scanner, row)).map(|member| *slot = member)
        })?;
        Ok(own)
    }
}

impl<'a> Source<'a> {
    #[inline]
    fn read(scanner: &mut Scanner<'a>, into: &mut Option<Self>) -> Result<(), Stop> {
        let (is_there, mut own, mut seen) = (scanner.is_at_object(), Self::default(), Seen::default());
        scanner.object_or_null("source", |scanner, name| {
            let (place, slot) = match &*name {
                "version" => (0, &mut own.version),
                "connector" => (1, &mut own.connector),
                "db" => (2, &mut own.db),
                "table" => (3, &mut own.table),
                "ts_ms" => (4, &mut own.ts_ms),
                "server_id" => (5, &mut own.server_id),
                "gtid" => (6, &mut own.gtid),
                "file" => (7, &mut own.file),
                "pos" => (8, &mut own.pos),
                "row" => (9, &mut own.row),
                _ => return scanner.value().map(drop),
            };
            seen.note(place, &name).and_then(|()| member(scanner, None)).map(|member| *slot = member)
        })?;
        *into = is_there.then_some(own);
        Ok(())
    }
}
