//! What every reader does with a change once its rows are read.

use std::collections::HashMap;
use std::sync::Arc;

use tidewire_sdk::{
    Batch, Change, Event, Fault, Message, Messages, Op, Origin, Position, Reject, RowRef, Schema, Timestamp, Value,
};

pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
const TOPICS_KEPT: usize = 4096;

/// Reads each message. One that fails is a reject, and leaves no change.
pub fn decode_each<'a>(
    input: &'a Messages,
    out: &mut Batch,
    mut read: impl FnMut(usize, Message<'a>, &mut Batch) -> Result<(), Fault>,
) -> Vec<Reject> {
    let mut rejects = Vec::new();
    for (index, message) in input.iter().enumerate() {
        let len = out.len();
        let outcome = match message.value.map_or(0, <[u8]>::len).max(message.key.map_or(0, <[u8]>::len)) {
            ..=MAX_MESSAGE_BYTES => read(index, message, out),
            _ => Err(Fault::new(format!("it has more than {MAX_MESSAGE_BYTES} bytes"), "Leave its largest column out")),
        };
        if let Err(fault) = outcome {
            out.truncate(len);
            // Or a half-read row would begin the next one.
            out.finish_row();
            rejects.push(Reject { input: index, fault });
        }
    }
    rejects
}

/// What a message says of where its changes happened.
#[derive(Clone, Copy, Default)]
pub struct Place<'e> {
    pub input: usize,
    pub database: &'e str,
    pub table: &'e str,
    pub origin: Origin<'e>,
    pub position: Position,
}

impl Place<'_> {
    /// An update that changes the key becomes a delete and an insert.
    #[inline]
    pub fn push(&self, op: Op, schema: &Arc<Schema>, before: Option<RowRef>, after: Option<RowRef>, out: &mut Batch) {
        let change = Change::new(op, out.add_schema(schema), before, after);
        let change = change.at(out.add_origin(self.origin), self.position).decoded_from(self.input);
        match before.zip(after) {
            Some((old, new)) if op == Op::Update && is_moved(schema, old, new, out) => {
                for column in 0..schema.columns().len() {
                    if out.row(new).get(column) == Value::Absent {
                        out.copy_value(old, new, column);
                    }
                }
                change.split().into_iter().for_each(|half| out.push(half));
            }
            _ => out.push(change),
        }
    }

    /// It cannot fail, but stands where a row's reading can.
    pub fn push_event(&self, event: Event, out: &mut Batch) -> Result<(), Fault> {
        let schema = Arc::new(Schema::new(self.database, self.table, Vec::new(), Vec::new()));
        let change = out.add_event(&schema, event).at(out.add_origin(self.origin), self.position);
        out.push(change.decoded_from(self.input));
        Ok(())
    }
}

fn is_moved(schema: &Schema, old: RowRef, new: RowRef, batch: &Batch) -> bool {
    let pairs = || schema.key().iter().map(|&column| (batch.row(old).get(column), batch.row(new).get(column)));
    pairs().any(|(old, new)| old != new) && pairs().all(|(old, new)| old != Value::Absent && new != Value::Absent)
}

pub fn millis(count: i64) -> Timestamp {
    Timestamp(count.saturating_mul(1000))
}

pub fn header<'a>(message: &Message<'a>, name: &str) -> Option<&'a str> {
    std::str::from_utf8(message.header(name)?).ok()
}

/// The database and table of a message whose value names none: by its headers, or else by the end of its topic.
pub fn table_of<'a>(message: &Message<'a>) -> (&'a str, &'a str) {
    let mut parts = message.topic.rsplit('.');
    let (table, database) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    header(message, Message::DATABASE_HEADER).zip(header(message, Message::TABLE_HEADER)).unwrap_or((database, table))
}

/// What was last read from each topic, which is all that a bare tombstone has to go by.
#[derive(Default)]
pub struct Latest(HashMap<String, Topic>);

struct Topic {
    schema: Arc<Schema>,
    /// The key of each partition's last delete.
    deleted: HashMap<i32, Vec<u8>>,
}

impl Latest {
    /// Notes the last change in `batch`.
    #[inline]
    pub fn note(&mut self, message: &Message<'_>, batch: &Batch) {
        let Some(change) = batch.len().checked_sub(1).map(|last| batch.change(last)) else { return };
        let topic = match self.0.get_mut(message.topic) {
            Some(topic) => topic,
            None => {
                if self.0.len() == TOPICS_KEPT {
                    self.0.clear();
                }
                let topic = Topic { schema: change.schema.clone(), deleted: HashMap::new() };
                self.0.entry(message.topic.to_owned()).or_insert(topic)
            }
        };
        if !Arc::ptr_eq(&topic.schema, change.schema) {
            topic.schema = change.schema.clone();
        }
        if change.op == Op::Delete {
            message.key.unwrap_or_default().clone_into(topic.deleted.entry(message.partition).or_default());
        } else if !topic.deleted.is_empty() {
            topic.deleted.remove(&message.partition);
        }
    }

    pub fn table_of<'a>(&'a self, message: &Message<'a>) -> (&'a str, &'a str) {
        let topic = self.0.get(message.topic).filter(|_| message.header(Message::TABLE_HEADER).is_none());
        topic.map_or_else(|| table_of(message), |topic| (topic.schema.database(), topic.schema.table()))
    }

    /// Whether the delete that a tombstone follows has been read.
    pub fn has_deleted(&self, tombstone: &Message<'_>) -> bool {
        let deleted = self.0.get(tombstone.topic).and_then(|topic| topic.deleted.get(&tombstone.partition));
        deleted.map(Vec::as_slice) == tombstone.key
    }

    /// A tombstone whose key cannot be read is harmless only after its delete.
    pub fn excuse(&self, tombstone: &Message<'_>, fault: Fault) -> Result<(), Fault> {
        if self.has_deleted(tombstone) {
            return Ok(());
        }
        Err(Fault::new(fault.cause, "Set key.converter to the format of the topic's keys").at("the key of a tombstone"))
    }
}
