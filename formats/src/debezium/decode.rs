//! Debezium's messages to changes.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::value::RawValue;
use tidewire_sdk::{
    Batch, Conventions, Decoder, Fault, Message, Messages, Op, Reject, Result, Schema, Temporal, async_trait,
};

use super::{DATABASE_HEADER, Modes, TABLE_HEADER, schema};
use crate::json::read::{Declared, Images, Objects, RowReader, Text, unreadable};

const FORMAT: &str = "debezium-json";
const SCHEMA_TEXT_KEPT: usize = 8 << 20;

/// Either the payload, or the wrapper around it.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    payload: Option<&'a RawValue>,
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    source: Option<Source<'a>>,
    op: Option<Text<'a>>,
}

#[derive(Default, Deserialize)]
struct Source<'a> {
    #[serde(borrow)]
    db: Option<Text<'a>>,
    table: Option<Text<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrappedKey<'a> {
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    payload: &'a RawValue,
}

pub struct Reader {
    rows: RowReader,
    schemas: Schemas,
    /// By topic, for tombstones that do not name their table.
    latest: HashMap<String, Arc<Schema>>,
}

/// Schemas by their text.
#[derive(Default)]
struct Schemas {
    known: HashMap<String, Declared>,
    text_bytes: usize,
    count: u64,
}

impl Schemas {
    fn get(&mut self, raw: Option<&RawValue>, is_key: bool) -> Result<Option<&Declared>, Fault> {
        let Some(text) = raw.map(RawValue::get) else { return Ok(None) };
        if !self.known.contains_key(text) {
            let json = serde_json::from_str(text).map_err(|error| unreadable("a schema", error))?;
            let types = schema::column_types(&json, is_key)?;
            if self.text_bytes > SCHEMA_TEXT_KEPT {
                *self = Self { count: self.count, ..Self::default() };
            }
            (self.count, self.text_bytes) = (self.count + 1, self.text_bytes + text.len());
            let mut conventions = debezium_conventions();
            (conventions.unscaled_decimals, conventions.precisions_match) = (true, true);
            self.known.insert(text.to_owned(), Declared { id: self.count, types, conventions });
        }
        Ok(self.known.get(text))
    }
}

fn debezium_conventions() -> Conventions {
    let mut conventions = Conventions::default();
    (conventions.temporal, conventions.little_endian_bits) = (Temporal::Adaptive, true);
    conventions
}

#[async_trait]
impl Decoder for Reader {
    async fn decode(&mut self, input: &Messages, out: &mut Batch) -> Result<Vec<Reject>> {
        let mut objects = Objects::default();
        Ok(crate::each(input.iter(), |index, message| match (message.key, message.value) {
            (_, Some(value)) if !value.is_empty() => self.read_change(value, message.topic, index, &mut objects, out),
            (Some(key), _) => self.read_tombstone(key, message, index, &mut objects, out),
            (None, _) => Ok(()),
        }))
    }
}

impl Reader {
    pub fn new(modes: Modes, precisions_match: bool) -> Self {
        let mut conventions = debezium_conventions();
        (conventions.binary, conventions.precisions_match) = (modes.binary, precisions_match);
        (conventions.unscaled_decimals, conventions.unscaled_integers) =
            (modes.precise_decimals, modes.precise_unsigned);
        Self { rows: RowReader::new(conventions), schemas: Schemas::default(), latest: HashMap::new() }
    }

    fn read_change<'a>(
        &mut self,
        value: &'a [u8],
        topic: &str,
        index: usize,
        objects: &mut Objects<'a>,
        out: &mut Batch,
    ) -> Result<(), Fault> {
        let mut envelope: Envelope<'a> = serde_json::from_slice(value).map_err(|error| unreadable(FORMAT, error))?;
        let declared = self.schemas.get(envelope.schema, false)?;
        if let Some(payload) = envelope.payload {
            envelope = Envelope::deserialize(payload).map_err(|error| unreadable(FORMAT, error))?;
        }
        let op = match envelope.op.as_ref().map(|op| &*op.0) {
            Some("r") => Op::Read,
            Some("c") => Op::Insert,
            Some("u") => Op::Update,
            Some("d") => Op::Delete,
            Some("t") => {
                return Err(Fault::new("it truncates a table", "Truncate the target, and move the offset past it"));
            }
            _ => return Err(unreadable(FORMAT, "it has no op of r, c, u or d")),
        };
        let Source { db, table } = envelope.source.unwrap_or_default();
        let (database, table) = (&db.unwrap_or_default().0, &table.unwrap_or_default().0);
        let images = Images { op, database, table, before: envelope.before, after: envelope.after, declared };
        let schema = self.rows.push(&images, index, objects, out)?;
        match self.latest.get_mut(topic) {
            Some(latest) => *latest = schema,
            None => drop(self.latest.insert(topic.to_owned(), schema)),
        }
        Ok(())
    }

    /// Once a topic is compacted, this is all that is left of a delete.
    fn read_tombstone<'a>(
        &mut self,
        key: &'a [u8],
        message: Message<'_>,
        index: usize,
        objects: &mut Objects<'a>,
        out: &mut Batch,
    ) -> Result<(), Fault> {
        let (schema, row) = match serde_json::from_slice::<WrappedKey<'a>>(key) {
            Ok(key) if key.payload.get().starts_with('{') => (key.schema, key.payload),
            _ => (None, serde_json::from_slice(key).map_err(|error| unreadable("a tombstone with a JSON key", error))?),
        };
        let header = |name| message.header(name).and_then(|value| std::str::from_utf8(value).ok());
        let mut of_topic = message.topic.rsplit('.');
        let (table, database) = header(TABLE_HEADER)
            .zip(header(DATABASE_HEADER))
            .or_else(|| self.latest.get(message.topic).map(|schema| (schema.table(), schema.database())))
            .or_else(|| of_topic.next().zip(of_topic.next()))
            .unwrap_or_default();
        let declared = self.schemas.get(schema, true)?;
        let images = Images { op: Op::Tombstone, database, table, before: Some(row), after: None, declared };
        self.rows.push(&images, index, objects, out).map(drop)
    }
}
