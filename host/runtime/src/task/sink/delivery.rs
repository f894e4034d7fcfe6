//! Giving a load to the sink, less the messages that are rejected.
//!
//! A message is written whole or not at all. If a reject is not tolerated, all before it is written and the offsets stop
//! just short of it, so an operator who steps over it loses nothing else. If it is, Kafka has its dead letter before
//! the sink is given an offset beyond it.

use std::ops::Range;
use std::time::Instant;

use serde_json::json;
use tidewire_sdk::{Assignment, Batch, Fault, Flush, Json, Offsets, Reject, Result, Sink};

use super::dead_letters::DeadLetters;
use super::load::{Load, Stage, place_of};
use super::memory::{NOTE, remember};
use crate::task::Task;

pub struct Delivery<'a> {
    task: &'a Task,
    sink: Box<dyn Sink>,
    /// `None` unless rejects are tolerated.
    dead_letters: Option<DeadLetters<'a>>,
    part: Batch,
    pub durable: Offsets,
}

impl<'a> Delivery<'a> {
    pub fn new(task: &'a Task, sink: Box<dyn Sink>) -> Result<Self> {
        Ok(Self { task, sink, dead_letters: DeadLetters::new(task)?, part: Batch::default(), durable: Offsets::new() })
    }

    pub fn add_counters(&self, progress: &mut Json) {
        self.sink.counters().into_iter().for_each(|(name, count)| progress[name] = json!(count));
        if let Some(dead_letters) = &self.dead_letters {
            progress["rejected"] = json!(dead_letters.count);
        }
    }

    pub fn assign(&mut self, assignment: &Assignment) -> Result<Option<Offsets>> {
        drive(self.task, self.sink.assign(assignment))
    }

    /// Has a sink that keeps its own offsets take these.
    pub fn move_to(&mut self, offsets: &Offsets) -> Result<()> {
        drive(self.task, self.sink.write(&Batch::default(), offsets))?;
        self.flush(Flush::Now)
    }

    pub fn flush(&mut self, why: Flush) -> Result<()> {
        let durable = drive(self.task, self.sink.flush(why))?;
        remember(self.task, self.sink.take_notes().into_iter().map(|note| (format!("{NOTE}{note}"), json!({}))))?;
        self.task.meter.note_durable(&durable);
        self.durable.extend(durable);
        Ok(())
    }

    pub fn write(&mut self, load: &mut Load) -> Result<()> {
        let ddl = load.batch.changes().filter(|change| change.event.is_some()).map(|change| change.input);
        let mut ends: Vec<_> = ddl.flat_map(|input| [input, input + 1]).chain([load.messages.len()]).collect();
        ends.sort_unstable();
        ends.dedup();
        let (mut start, began) = (0, Instant::now());
        for end in ends {
            if let Some(fault) = self.write_part(load, std::mem::replace(&mut start, end)..end)? {
                let why = if self.sink.intake().ending.is_some() { Flush::Now } else { Flush::Stop };
                return self.flush(why).and(Err(fault.into()));
            }
        }
        self.flush(Flush::Tick).map(|()| self.task.meter.count_batch(&load.messages, began.elapsed()))
    }

    /// Returns the fault of the message that it stopped at.
    fn write_part(&mut self, load: &mut Load, mut inputs: Range<usize>) -> Result<Option<Fault>> {
        let (mut fatal, mut reported) = (None, Vec::new());
        loop {
            let is_fatal = |stage| stage == Stage::Ddl || self.dead_letters.is_none();
            if let Some((&input, (_, fault))) =
                load.rejects.range(inputs.clone()).find(|(_, reject)| is_fatal(reject.0))
            {
                (inputs.end, fatal) = (input, Some(fault.clone().at(place_of(&load.messages.get(input)))));
            }
            if let Some(dead_letters) = &mut self.dead_letters {
                let new =
                    load.rejects.range(inputs.clone()).filter(|(input, _)| reported.binary_search(*input).is_err());
                dead_letters.send(new.map(|(&input, (stage, fault))| (load.messages.get(input), *stage, fault)))?;
                reported = load.rejects.range(inputs.clone()).map(|(&input, _)| input).collect();
            }

            let is_whole = inputs.len() == load.messages.len() && load.rejects.is_empty();
            self.part.clear();
            let is_wanted = |input: &usize| !is_whole && inputs.contains(input) && !load.rejects.contains_key(input);
            for change in load.batch.changes().take_while(|_| !is_whole).filter(|change| is_wanted(&change.input)) {
                let copy = self.part.copy_change(&change, change.schema);
                self.part.push(copy);
            }
            let batch = if is_whole { &load.batch } else { &self.part };
            let rejects = drive(self.task, self.sink.write(batch, &load.upto_after(inputs.end)))?;
            if rejects.is_empty() {
                return Ok(fatal);
            }
            let stage = if batch.changes().any(|change| change.event.is_some()) { Stage::Ddl } else { Stage::Sink };
            let of_messages =
                rejects.into_iter().map(|Reject { input, fault }| Reject { input: batch.change(input).input, fault });
            load.reject(stage, Vec::from_iter(of_messages));
        }
    }
}

/// With half the grace, which leaves time to store the offsets.
fn drive<T>(task: &Task, work: impl Future<Output = Result<T>>) -> Result<T> {
    task.ensure_lease()?;
    task.pulse.wait_for("the target. Look there for locks, a full memstore or a slow network");
    let outcome = task.drive(task.host.config.grace / 2, work);
    task.pulse
        .wait_for("Kafka to give it messages, which another's open transaction can hold back, or for a transform");
    outcome
}
