//! Messages, and the changes that a sink is to get for them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use tidewire_sdk::{
    Batch, DdlKind, Decoder, Event, Fault, Intake, Json, Message, Messages, Offsets, Partition, Reject, Result, Schema,
    SchemaCache, SchemaPool, SchemaRef, Spec,
};

use super::narrowing::Narrowing;
use crate::connector::keys::SKIPPED;
use crate::events::drop_events;
use crate::task::Task;
use crate::transforms::Chain;

/// Where a message was rejected.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Format,
    Transform,
    Sink,
    /// Rows after it depend on it, so it is never passed over as a bad row is.
    Ddl,
}

/// How an error names a message.
pub fn place_of(message: &Message<'_>) -> String {
    format!("the message at offset {} of {} partition {}", message.offset, message.topic, message.partition)
}

#[derive(Default)]
pub struct Load {
    pub messages: Messages,
    /// Past all of them.
    pub upto: Offsets,
    pub batch: Batch,
    /// By the index of the message.
    pub rejects: BTreeMap<usize, (Stage, Fault)>,
    /// Whether the sink follows DDL, and some row is of a shape that no earlier one had.
    pub has_new_shape: bool,
}

impl Load {
    pub fn reject(&mut self, stage: Stage, rejects: impl IntoIterator<Item = Reject>) {
        for Reject { input, fault } in rejects {
            self.rejects.entry(input).or_insert((stage, fault));
        }
    }

    /// The offsets that are past the first `count` messages, and no others.
    pub fn upto_after(&self, count: usize) -> Offsets {
        let mut upto = self.upto.clone();
        for message in (count..self.messages.len()).rev().map(|index| self.messages.get(index)) {
            upto.insert(Partition { topic: message.topic.to_owned(), number: message.partition }, message.offset);
        }
        upto
    }
}

pub struct Loader<'a> {
    task: &'a Task,
    decoder: Box<dyn Decoder>,
    schemas: SchemaPool,
    shapes: SchemaCache<()>,
    chain: Chain<'a>,
    narrowing: Narrowing,
    skips_truncates: bool,
    keeps_ddl: bool,
}

impl<'a> Loader<'a> {
    pub fn new(task: &'a Task, sink: &Spec, intake: Intake) -> Result<Self> {
        let Task { connector, info, .. } = task;
        Ok(Self {
            task,
            decoder: connector.formats.decoder(info)?,
            schemas: SchemaPool::default(),
            shapes: SchemaCache::default(),
            chain: Chain::new(&connector.steps, info)?,
            narrowing: Narrowing::new(&connector.config, sink)?,
            skips_truncates: connector.config.get(&SKIPPED)? == "t",
            keeps_ddl: intake.takes_ddl,
        })
    }

    pub fn add_counters(&self, progress: &mut Json) {
        self.chain.add_counters(progress);
    }

    /// Makes the rest of a load from its messages.
    pub fn decode(&mut self, load: &mut Load) -> Result<()> {
        let (task, grace) = (self.task, self.task.host.config.grace / 2);
        load.batch.clear();
        load.rejects.clear();
        let rejects = task.drive(grace, self.decoder.decode(&load.messages, &mut load.batch))?;
        load.reject(Stage::Format, rejects);
        load.has_new_shape = false;
        note_messages(&load.messages, &mut load.batch, &mut self.schemas, |schema| {
            let Ok(()) = self.shapes.get_or_make(schema, || {
                load.has_new_shape = self.keeps_ddl;
                Ok::<_, Infallible>(())
            });
        });
        let rejects = task.drive(grace, self.chain.apply(&mut load.batch))?;
        load.reject(Stage::Transform, rejects);
        let rejects = self.narrowing.apply(&mut load.batch);
        load.reject(Stage::Transform, rejects);
        if self.keeps_ddl {
            let is_kept = |event: &Event| matches!(event, Event::Ddl(ddl) if ddl.kind != DdlKind::Other && !(self.skips_truncates && ddl.removes_rows()));
            let kept: Vec<_> = load.batch.changes().map(|change| change.event.is_none_or(is_kept)).collect();
            load.batch.retain(|index| kept[index]);
        } else {
            let remedy = "Do the same to the target, and move the offset past it. To pass over all such, set skipped.operations=t";
            let reject = drop_events(&mut load.batch, (!self.skips_truncates).then_some(remedy));
            load.reject(Stage::Ddl, reject);
        }
        Ok(())
    }
}

/// Tells each change which message it came from. `meet` is given each schema with its topic, at least once.
pub fn note_messages(
    messages: &Messages,
    batch: &mut Batch,
    schemas: &mut SchemaPool,
    mut meet: impl FnMut(&Arc<Schema>),
) {
    let mut last: Option<(u64, &str, SchemaRef)> = None;
    for index in 0..batch.len() {
        let change = batch.change(index);
        let (message, id) = (messages.get(change.input), change.schema.id());
        let schema = match last {
            Some((known, topic, schema)) if (known, topic) == (id, message.topic) => schema,
            _ => {
                let routed = schemas.routed(change.schema, message.topic);
                meet(&routed);
                last.insert((id, message.topic, batch.add_schema(&routed))).2
            }
        };
        message.headers().for_each(|(name, value)| batch.add_header(name, value));
        let (headers, change) = (batch.finish_headers(), batch.change_mut(index));
        (change.schema, change.headers, change.consumed) = (schema, headers, Some(message.consumed()));
    }
}
