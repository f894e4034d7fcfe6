//! Applies the events of the sources whose history this task owns, and watches other tasks apply the rest.
//!
//! The module `checkpoints` argues why an event then lands between the right rows.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tidewire_sdk::{Error, EventPlace, Flush, Json, Offsets, Partition, Result, Timestamp};

use super::checkpoints::events::SinkEvent;
use super::checkpoints::follower::Follower;
use super::checkpoints::gate::DELETED_TOPIC_TIMEOUT;
use super::expected_events::ExpectedEvents;
use super::input::SinkInput;
use super::state::load_state;
use super::writer::SinkWriter;
use crate::kafka::cluster::Boundary;
use crate::kafka::group_consumer::GroupConsumer;
use crate::pipeline::sink::SinkPipeline;
use crate::store::checkpoints::header::SourceId;
use crate::store::sink_state::ConsumedEntry;
use crate::task::context::Task;

/// How often the group's offsets are read while an event waits for another task.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// How often the state topic is read while an event waits for a partition that has not been started.
const STATE_INTERVAL: Duration = Duration::from_millis(500);
/// How often the offset from which later attempts read checkpoints is raised.
const RAISE_INTERVAL: Duration = Duration::from_secs(30);

enum Readiness {
    Wait,
    Apply,
    /// The event is about an earlier topic of the same name, or the sink began after it.
    Skip,
    /// Before it followed checkpoints, the sink wrote rows from after the event in only some of the partitions.
    TooLate,
}

/// The offsets from which later attempts read one source's checkpoints.
struct CheckpointStart {
    committed: i64,
    /// A later offset, and the ends that the sink's partitions had once the checkpoints before it had been written. It
    /// can be committed once the group's offsets have reached those ends.
    candidate: Option<(i64, Offsets)>,
    checked_at: Instant,
}

pub struct EventApplier<'a> {
    task: &'a Task,
    consumer: &'a GroupConsumer,
    polled_at: Instant,
    /// The sink's state, and when it was read.
    state: Option<(BTreeMap<String, Json>, Instant)>,
    starts: BTreeMap<SourceId, CheckpointStart>,
    expected: ExpectedEvents<'a>,
}

impl<'a> EventApplier<'a> {
    pub fn new(task: &'a Task, consumer: &'a GroupConsumer) -> Self {
        Self {
            task,
            consumer,
            polled_at: Instant::now(),
            state: None,
            starts: BTreeMap::new(),
            expected: ExpectedEvents::new(task),
        }
    }

    /// Applies the events that are ready, and lets the records after applied events pass the gate.
    pub fn advance(
        &mut self,
        input: &mut SinkInput<'_>,
        pipeline: &mut SinkPipeline<'_>,
        writer: &mut SinkWriter<'_>,
    ) -> Result<()> {
        let may_poll = self.polled_at.elapsed() >= POLL_INTERVAL;
        if may_poll {
            self.polled_at = Instant::now();
        }
        for source in Vec::from_iter(input.reader.gate.followers.keys().copied()) {
            let history = follower_of(input, source).history.partition.clone();
            if input.reader.gate.is_own(&history) {
                self.apply_ready_events(source, may_poll, input, pipeline, writer)?;
                self.raise_start_if_due(source, input)?;
                continue;
            }
            let follower = follower_of(input, source);
            if !follower.knows_applied_events || (may_poll && follower.events.first_pending().is_some()) {
                let applied = self.group_offsets([&history])?.get(&history).copied();
                follower.knows_applied_events = true;
                if follower.events.pass(applied.unwrap_or(0)) {
                    writer.forget_tables();
                }
            }
        }
        self.expected
            .update(&input.reader.gate.followers, None, pipeline, writer)
    }

    fn apply_ready_events(
        &mut self,
        source: SourceId,
        may_poll: bool,
        input: &mut SinkInput<'_>,
        pipeline: &mut SinkPipeline<'_>,
        writer: &mut SinkWriter<'_>,
    ) -> Result<()> {
        let history = follower_of(input, source).history.partition.clone();
        if !follower_of(input, source).knows_applied_events {
            input.start_history(&history, writer)?;
            follower_of(input, source).knows_applied_events = true;
        }
        while !self.task.stop.is_cancelled() {
            let follower = follower_of(input, source);
            let durable = writer.durable[&history];
            if follower.events.pass(durable) {
                input.commit_if_due(&writer.durable, Duration::ZERO)?;
                continue;
            }
            let Some(event) = follower.events.first_pending() else {
                return writer.move_history(&history, follower.history.position, Flush::Tick);
            };
            let is_being_stored = writer.given[&history] > event.offset;
            if is_being_stored {
                // A sink that keeps no offsets need not write out its buffer until it stops.
                input.reader.gate.needs_restart = true;
                break;
            }
            let place = EventPlace {
                partition: history.clone(),
                offset: event.offset,
            };
            match self.readiness(&event, may_poll, input, writer)? {
                Readiness::Wait => return writer.move_history(&history, event.offset, Flush::Tick),
                Readiness::Skip => tracing::info!("skipping {}, from before the sink's first row", event.describe()),
                Readiness::TooLate => {
                    let error = Error::stop(
                        "the sink wrote some later rows before it followed checkpoints, so it cannot be applied",
                        "Skip it, do the same to the target unless it removes rows, and take a new snapshot of the table",
                    );
                    return Err(self.explain(error, &event, &place));
                }
                Readiness::Apply => {
                    if let Some(table_event) = &event.table_event {
                        // The offsets are committed first, so that no crash repeats an earlier row after the event.
                        input.commit_if_due(&writer.durable, Duration::ZERO)?;
                        let followers = &input.reader.gate.followers;
                        self.expected.update(followers, Some(source), pipeline, writer)?;
                        let time_to_finish = self.task.worker.config.shutdown_timeout / 2;
                        let applied = self
                            .task
                            .drive(time_to_finish, pipeline.transform_event(table_event))
                            .and_then(|event| event.map_or(Ok(()), |event| writer.apply_event(&event, &place)));
                        applied.map_err(|error| self.explain(error, &event, &place))?;
                    }
                }
            }
            writer.move_history(&history, event.offset + 1, writer.urgent_flush())?;
            self.task.stall_detector.record_progress();
        }
        Ok(())
    }

    fn explain(&self, error: Error, event: &SinkEvent, place: &EventPlace) -> Error {
        let Error::Stop(fault) = error else {
            return error.at(event.describe());
        };
        let remedy = format!(
            "{}. To skip the event, stop the connector, and PATCH /connectors/{}/offsets with kafka_topic {}, \
             kafka_partition 0 and kafka_offset {}",
            fault.remedy,
            self.task.connector.name,
            place.partition.topic,
            place.offset + 1
        );
        Error::stop(fault.cause, remedy).at(event.describe())
    }

    fn readiness(
        &mut self,
        event: &SinkEvent,
        may_poll: bool,
        input: &mut SinkInput<'_>,
        writer: &mut SinkWriter<'_>,
    ) -> Result<Readiness> {
        let mut ends = Offsets::new();
        let mut is_about_present_topic = false;
        for (topic, cut) in &event.cuts {
            let count = input.topics().get(topic).copied().unwrap_or(0);
            let id = input.reader.gate.topic_id(topic).filter(|_| count > 0);
            let is_undiscovered = match id {
                Some(id) => cut.is_in(id) && count < cut.ends.len(),
                None if !input.has_discovered_since(event.read_at) => true,
                None => {
                    let age = Timestamp::now().0.saturating_sub(event.written_at.0);
                    cut.id.is_some() && age < DELETED_TOPIC_TIMEOUT.as_micros() as i64
                }
            };
            if is_undiscovered {
                input.reader.gate.needs_discovery = true;
                return Ok(Readiness::Wait);
            }
            if cut.is_in(id.unwrap_or_default()) {
                is_about_present_topic = true;
                for number in 0..count as i32 {
                    let topic = topic.clone();
                    ends.insert(Partition { topic, number }, cut.end_of(number));
                }
            }
        }
        if !is_about_present_topic {
            return Ok(Readiness::Skip);
        }

        let has_reached = |offsets: &Offsets, partition: &Partition| offsets.get(partition) >= ends.get(partition);
        let (own, others): (Vec<_>, Vec<_>) = ends.keys().partition(|partition| input.reader.gate.is_own(partition));
        if !own.iter().all(|partition| has_reached(&writer.durable, partition)) || (!others.is_empty() && !may_poll) {
            return Ok(Readiness::Wait);
        }
        let mut reached = self.group_offsets(others)?;
        reached.extend(
            own.iter()
                .map(|&partition| (partition.clone(), writer.durable[partition])),
        );
        if !ends.keys().all(|partition| has_reached(&reached, partition)) {
            return Ok(Readiness::Wait);
        }
        if reached == ends {
            return Ok(Readiness::Apply);
        }
        let Some(entries) = self.consumed_entries(&ends)? else {
            return Ok(Readiness::Wait);
        };
        let began_after = |(partition, entry): &(Partition, ConsumedEntry)| entry.since > Some(ends[partition]);
        let began_before = |(partition, entry): &(Partition, ConsumedEntry)| entry.since < Some(ends[partition]);
        if !entries.iter().any(began_after) {
            return Ok(Readiness::Apply);
        }
        if !entries.iter().any(began_before) {
            return Ok(Readiness::Skip);
        }
        let has_written_later_rows = entries
            .iter()
            .any(|entry| began_after(entry) && entry.1.has_ignored_checkpoints);
        let is_final = event
            .table_event
            .as_ref()
            .is_some_and(|event| event.kind.forbids_replay());
        Ok(if has_written_later_rows && is_final {
            Readiness::TooLate
        } else {
            Readiness::Apply
        })
    }

    /// Returns what the sink has stored about each of these partitions. Returns `None` if the task of some partition has
    /// not yet stored where it began to follow checkpoints.
    fn consumed_entries(&mut self, partitions: &Offsets) -> Result<Option<Vec<(Partition, ConsumedEntry)>>> {
        let look_up = |state: &BTreeMap<String, Json>| {
            let entry_of = |partition: &Partition| {
                let entry = ConsumedEntry::find(partition, state)?;
                (entry.since.is_some() && !entry.ignores_checkpoints).then(|| (partition.clone(), entry))
            };
            partitions.keys().map(entry_of).collect::<Option<Vec<_>>>()
        };
        if let Some((state, read_at)) = &self.state {
            let found = look_up(state);
            if found.is_some() || read_at.elapsed() < STATE_INTERVAL {
                return Ok(found);
            }
        }
        let (state, _) = self.state.insert((load_state(self.task)?, Instant::now()));
        Ok(look_up(state))
    }

    fn group_offsets<'p>(&self, partitions: impl IntoIterator<Item = &'p Partition>) -> Result<Offsets> {
        let found = self.consumer.committed(partitions)?.into_iter();
        Ok(found
            .filter_map(|found| Some((found.partition, found.offset?)))
            .collect())
    }

    /// Spares later attempts the checkpoints whose records are all in the target.
    fn raise_start_if_due(&mut self, source: SourceId, input: &mut SinkInput<'_>) -> Result<()> {
        let started_at = follower_of(input, source).started_at;
        let mut start = self.starts.remove(&source).unwrap_or(CheckpointStart {
            committed: started_at,
            candidate: None,
            checked_at: Instant::now(),
        });
        if start.checked_at.elapsed() >= RAISE_INTERVAL {
            start.checked_at = Instant::now();
            if let Some((offset, ends)) = &start.candidate {
                let reached = self.group_offsets(ends.keys())?;
                if ends.iter().all(|(partition, end)| reached.get(partition) >= Some(end)) {
                    start.committed = start.committed.max(*offset);
                    start.candidate = None;
                }
            }
            let partitions = input.all_partitions();
            let follower = follower_of(input, source);
            if start.candidate.is_none() {
                let ends = self.task.worker.cluster.boundaries(&partitions, Boundary::End)?;
                start.candidate = Some((follower.latest_offset + 1, ends));
            }
            self.task.commit_to_group(|| {
                self.consumer
                    .commit_checkpoints(&follower.partition, follower.position, start.committed)
            })?;
        }
        self.starts.insert(source, start);
        Ok(())
    }
}

fn follower_of<'i, 'a>(input: &'i mut SinkInput<'a>, source: SourceId) -> &'i mut Follower<'a> {
    let followers = &mut input.reader.gate.followers;
    followers.get_mut(&source).expect("the gate never forgets a source")
}
