//! From Kafka to a sink, each change at least once. Only offsets that the sink calls durable are stored.

use std::time::Duration;

use serde_json::json;
use tidewire_sdk::{
    Batch, Decoder, Fault, Flush, Messages, Offsets, Partition, Plugin, Reject, Result, SchemaPool, SchemaRef, Sink,
};

use super::Task;
use super::partitions::Partitions;
use crate::connector::SKIPPED;
use crate::events::drop_events;
use crate::transforms::Chain;

pub fn run(task: &Task, plugin: &dyn Plugin<dyn Sink>) -> Result<()> {
    let Task { host, connector, info, .. } = task;
    host.log.ensure_owner()?;
    let mut pipeline = Pipeline {
        task,
        partitions: Partitions::new(task)?,
        decoder: connector.formats.decoder(info)?,
        schemas: SchemaPool::default(),
        chain: Chain::new(&connector.steps, info)?,
        skips_truncates: connector.config.get(&SKIPPED)? == "t",
        sink: plugin.build(&connector.config, info)?,
        messages: Messages::default(),
        batch: Batch::default(),
        durable: Offsets::new(),
    };
    task.drive(Duration::ZERO, pipeline.sink.open())?;
    let outcome = pipeline.run();
    // However it ended, what is durable need not be written again. A successor's offsets are left alone.
    if host.log.superseded.is_raised() {
        return outcome;
    }
    outcome.and(pipeline.partitions.store_if_due(&pipeline.durable, Duration::ZERO))
}

struct Pipeline<'a> {
    task: &'a Task,
    partitions: Partitions<'a>,
    decoder: Box<dyn Decoder>,
    schemas: SchemaPool,
    chain: Chain<'a>,
    skips_truncates: bool,
    sink: Box<dyn Sink>,
    messages: Messages,
    batch: Batch,
    durable: Offsets,
}

impl Pipeline<'_> {
    fn run(&mut self) -> Result<()> {
        let Task { host, stop, .. } = self.task;
        // Half the grace, which leaves time to store the offsets.
        let grace = host.config.grace / 2;
        self.partitions.search()?;
        self.task.report_running();
        while !stop.is_raised() {
            self.partitions.search()?;
            self.messages.clear();
            self.partitions.read(&mut self.messages)?;
            let rejected = self.task.drive(grace, self.write())?;
            let why = if rejected.is_some() { Flush::Stop } else { Flush::Tick };
            self.durable.extend(self.task.drive(grace, self.sink.flush(why))?);
            rejected.map_or(Ok(()), Err)?;
            self.partitions.store_if_due(&self.durable, host.config.offset_flush_interval)?;
            self.task.report_progress(|shown| {
                *shown = json!({"topics": self.partitions.found_topics});
                self.chain.add_counters(shown);
            });
        }
        self.durable.extend(self.task.drive(grace, self.sink.flush(Flush::Stop))?);
        Ok(())
    }

    /// Tells each change which message it came from.
    fn note_messages(&mut self) {
        let mut last: Option<(u64, &str, SchemaRef)> = None;
        for index in 0..self.batch.len() {
            let change = self.batch.change(index);
            let (message, id) = (self.messages.get(change.input), change.schema.id());
            let schema = match last {
                Some((known, topic, schema)) if (known, topic) == (id, message.topic) => schema,
                _ => {
                    let routed = self.schemas.routed(change.schema, message.topic);
                    last.insert((id, message.topic, self.batch.add_schema(&routed))).2
                }
            };
            message.headers().for_each(|(name, value)| self.batch.add_header(name, value));
            let (headers, change) = (self.batch.finish_headers(), self.batch.change_mut(index));
            (change.schema, change.headers, change.consumed) = (schema, headers, Some(message.consumed()));
        }
    }

    /// Writes the messages up to the first that is rejected, and returns that one's fault. The offsets then stop
    /// just before it, so an operator who steps over it loses nothing else.
    async fn write(&mut self) -> Result<Option<Fault>> {
        let first = |rejects: Vec<Reject>| rejects.into_iter().min_by_key(|reject| reject.input);
        self.batch.clear();
        let mut rejects = self.decoder.decode(&self.messages, &mut self.batch).await?;
        self.note_messages();
        rejects.extend(self.chain.apply(&mut self.batch).await?);
        let remedy =
            "Do the same to the target, and move the offset past it. To pass over all such, set skipped.operations=t";
        rejects.extend(drop_events(&mut self.batch, (!self.skips_truncates).then_some(remedy)));
        let mut rejected = first(rejects);
        let mut upto = self.partitions.position.clone();
        loop {
            if let Some(Reject { input, .. }) = rejected {
                self.batch.truncate(self.batch.changes().take_while(|change| change.input < input).count());
                for message in (input..self.messages.len()).rev().map(|index| self.messages.get(index)) {
                    upto.insert(
                        Partition { topic: message.topic.to_owned(), number: message.partition },
                        message.offset,
                    );
                }
            }
            match first(self.sink.write(&self.batch, &upto).await?) {
                Some(Reject { input, fault }) => {
                    rejected = Some(Reject { input: self.batch.change(input).input, fault })
                }
                None => break,
            }
        }
        Ok(rejected.map(|Reject { input, fault }| {
            let message = self.messages.get(input);
            fault.at(format_args!(
                "the message at offset {} of {} partition {}",
                message.offset, message.topic, message.partition
            ))
        }))
    }
}
