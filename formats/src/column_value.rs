//! `string` and `bytes`: a message that is one column's value, as it stands.

use std::sync::Arc;

use tidewire_sdk::{
    Batch, ChangeView, Column, Config, Conventions, Decoder, Encoder, Fault, Format, Message, Messages, Op, Opt,
    Origin, Part, Reject, Result, Schema, SchemaCache, SchemaPool, Spec, TaskInfo, Type, Value, async_trait,
};

use crate::changes::{Place, decode_each};
use crate::framing::{Deletes, Framing, Writer};
use crate::json::write::{Members, unquoted};
use crate::spelling::plain_row;

const COLUMN: Opt<String> = Opt::new(
    "column",
    "The column that is the message's value. By default `value`, or for a writer the only one outside the key.",
);
const KEY_COLUMN: Opt<String> =
    Opt::new("key.column", "For a reader: the column that takes the message's key. A tombstone needs it.");

pub struct RawString;

pub struct RawBytes;

impl Format for RawString {
    fn spec(&self) -> Spec {
        Spec::new("string", "One column's value as UTF-8 text.")
            .alias("org.apache.kafka.connect.storage.StringConverter")
            .alias("StringConverter")
            .option(&COLUMN)
            .option(&KEY_COLUMN)
    }

    fn encoder(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Encoder>> {
        Values::encoder(Type::Text, config, task)
    }

    fn decoder(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Decoder>> {
        Reader::decoder(Type::Text, config, task)
    }
}

impl Format for RawBytes {
    fn spec(&self) -> Spec {
        Spec::new("bytes", "One column's value as its bytes.")
            .alias("org.apache.kafka.connect.converters.ByteArrayConverter")
            .alias("ByteArrayConverter")
            .option(&COLUMN)
            .option(&KEY_COLUMN)
    }

    fn is_binary(&self) -> bool {
        true
    }

    fn encoder(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Encoder>> {
        Values::encoder(Type::Bytes, config, task)
    }

    fn decoder(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Decoder>> {
        Reader::decoder(Type::Bytes, config, task)
    }
}

struct Values {
    is_binary: bool,
    column: Option<String>,
    places: SchemaCache<usize>,
    keys: SchemaCache<Members>,
}

impl Values {
    fn encoder(ty: Type, config: &Config, task: &TaskInfo) -> Result<Box<dyn Encoder>> {
        let (places, keys) = Default::default();
        let values = Self { is_binary: ty == Type::Bytes, column: config.optional(&COLUMN)?, places, keys };
        Ok(Framing::of_bare_rows(task, Deletes::Tombstone).around(values))
    }

    fn write(&self, change: &ChangeView<'_>, place: usize, out: &mut Vec<u8>) -> Result<(), Fault> {
        let column = &change.schema.columns()[place];
        match change.keyed_row().map_or(Value::Absent, |row| row.get(place)) {
            Value::Text(text) | Value::Json(text) | Value::Enum(_, text) => out.extend_from_slice(text.as_bytes()),
            Value::Bytes(bytes) if self.is_binary => out.extend_from_slice(bytes),
            Value::Bytes(_) => {
                return Err(Fault::new(format!("column {} is binary", column.name), "Use the format bytes"));
            }
            Value::UInt(_) if matches!(column.ty, Type::Bit { .. }) => {
                return Err(Fault::new(format!("column {} is a BIT", column.name), "Use the format json"));
            }
            Value::Null | Value::Absent => {
                let cause = format!("column {} has no value, and a message with none is a delete", column.name);
                return Err(Fault::new(cause, "Make the column NOT NULL, or use the format json"));
            }
            value => unquoted(out, |out| plain_row(b'T', value, column, out))?,
        }
        Ok(())
    }
}

impl Writer for Values {
    /// Several columns make a JSON object.
    fn key(&mut self, change: &ChangeView<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let schema = change.schema;
        if let &[only] = schema.key() {
            return self.write(change, only, out);
        }
        let key = self.keys.get_or_make(schema, || Ok::<_, Fault>(Members::key(schema)))?;
        let spell = |value: Value<'_>, column: &Column, out: &mut Vec<u8>| plain_row(b'T', value, column, out);
        key.write(schema, change.keyed_row(), out, spell)
    }

    fn value(&mut self, change: &ChangeView<'_>, _: &Origin<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let place = *self.places.get_or_make(change.schema, || place_of(self.column.as_deref(), change.schema))?;
        self.write(change, place, out)
    }
}

fn place_of(name: Option<&str>, schema: &Schema) -> Result<usize, Fault> {
    let others: Vec<_> = (0..schema.columns().len()).filter(|place| !schema.key().contains(place)).collect();
    match (name, &*others) {
        (None, &[only]) => Ok(only),
        (None, []) if schema.columns().len() == 1 => Ok(0),
        (Some(name), _) => schema
            .position(name)
            .ok_or_else(|| Fault::new(format!("it has no column {name}"), "Correct value.converter.column")),
        _ => {
            Err(Fault::new("a message holds one column, and it has several", "Choose one with value.converter.column"))
        }
    }
}

struct Reader {
    is_binary: bool,
    has_key: bool,
    /// The key's, if it has one, and then the value's, unless it reads only keys.
    columns: Vec<Column>,
    schemas: SchemaPool,
}

#[async_trait]
impl Decoder for Reader {
    async fn decode(&mut self, input: &Messages, out: &mut Batch) -> Result<Vec<Reject>> {
        Ok(decode_each(input, out, |index, message, out| self.read(&message, index, out)))
    }
}

impl Reader {
    fn decoder(ty: Type, config: &Config, task: &TaskInfo) -> Result<Box<dyn Decoder>> {
        let (key, value) = (config.optional(&KEY_COLUMN)?, config.optional(&COLUMN)?.unwrap_or("value".into()));
        let names = key.iter().chain((task.part != Part::Key).then_some(&value));
        let (columns, has_key) = (names.map(|name| Column::new(name, ty.clone(), true)).collect(), key.is_some());
        Ok(Box::new(Self { is_binary: ty == Type::Bytes, has_key, columns, schemas: SchemaPool::default() }))
    }

    fn read(&mut self, message: &Message<'_>, input: usize, out: &mut Batch) -> Result<(), Fault> {
        let has_key = self.has_key;
        match (message.key, message.value) {
            (None, None) => return Ok(()),
            (_, None) if !has_key => {
                return Err(Fault::new(
                    "it is a tombstone, and no column takes its key",
                    "Set the converter's key.column",
                ));
            }
            _ => {}
        }
        let parts = [("key", message.key, Value::Null), ("value", message.value, Value::Absent)];
        for (name, bytes, missing) in parts.into_iter().skip(usize::from(!has_key)).take(self.columns.len()) {
            let not_text = |error| Fault::new(format!("its {name} is not UTF-8: {error}"), "Use the format bytes");
            out.push_value(match bytes {
                Some(bytes) if self.is_binary => Value::Bytes(bytes),
                Some(bytes) => Value::Text(std::str::from_utf8(bytes).map_err(not_text)?),
                None => missing,
            });
        }
        let ((database, table), row) = (message.table(), Some(out.finish_row()));
        let (place, schema) = (Place { input, ..Place::default() }, self.schema(database, table)?);
        match message.value {
            Some(_) => place.push(Op::Insert, &schema, None, row, out),
            None => place.push(Op::Delete, &schema, row, None, out),
        }
        Ok(())
    }

    fn schema(&mut self, database: &str, table: &str) -> Result<Arc<Schema>, Fault> {
        let mut conventions = Conventions::default();
        (conventions.text_is_bytes, conventions.inserts_are_upserts) = (true, true);
        self.schemas.get_or_make([database, table], || {
            let key = (0..usize::from(self.has_key)).collect();
            Ok(Schema::new(database, table, self.columns.clone(), key).with_conventions(conventions))
        })
    }
}
