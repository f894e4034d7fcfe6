//! What every reader does with a change once its rows are read.

use std::cell::Cell;
use std::sync::Arc;

use tidewire_sdk::{
    Batch, Change, Event, Fault, Message, Messages, Op, Origin, OriginRef, Position, Reject, RowRef, Schema, Timestamp,
};

use crate::json::read::content;

const MAX_MESSAGE_BYTES: usize = 128 << 20;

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

/// For a JSON format that has no tombstones: a message with no value is passed over.
pub fn decode_values<'a>(
    input: &'a Messages,
    out: &mut Batch,
    mut read: impl FnMut(&'a [u8], &Message<'a>, usize, &mut Batch) -> Result<(), Fault>,
) -> Vec<Reject> {
    decode_each(input, out, |index, message, out| {
        content(&message).map_or(Ok(()), |value| read(value, &message, index, out))
    })
}

/// What a message says of where its changes happened.
#[derive(Default)]
pub struct Place<'e> {
    pub input: usize,
    pub database: &'e str,
    pub table: &'e str,
    pub origin: Origin<'e>,
    pub position: Position,
    /// Its origin, once the first of its changes has added that to the batch.
    pub added: Cell<Option<OriginRef>>,
}

impl Place<'_> {
    /// An update that changes the key becomes a delete and an insert.
    #[inline]
    pub fn push(&self, op: Op, schema: &Arc<Schema>, before: Option<RowRef>, after: Option<RowRef>, out: &mut Batch) {
        let change = Change::new(op, out.add_schema(schema), before, after);
        let origin = self.added.get().unwrap_or_else(|| out.add_origin(self.origin));
        self.added.set(Some(origin));
        out.push_split(change.at(origin, self.position).decoded_from(self.input));
    }

    /// It cannot fail, but stands where a row's reading can.
    pub fn push_event(&self, event: Event, out: &mut Batch) -> Result<(), Fault> {
        let schema = Arc::new(Schema::new(self.database, self.table, Vec::new(), Vec::new()));
        let change = out.add_event(&schema, event).at(out.add_origin(self.origin), self.position);
        out.push(change.decoded_from(self.input));
        Ok(())
    }
}

pub fn millis(count: i64) -> Timestamp {
    Timestamp(count.saturating_mul(1000))
}

/// For a tombstone whose key cannot be read.
pub fn foreign_key(fault: Fault) -> Fault {
    let remedy = "Set key.converter to the format of the topic's keys. For a bare value that is string, with \
                  key.converter.key.column";
    Fault::new(fault.cause, remedy).at("the key of a tombstone")
}
