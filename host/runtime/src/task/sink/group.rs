//! A sink's offsets in the consumer group `connect-<name>`.
//!
//! An offset is stored for a partition as soon as it is taken on, and the consumer never resets one. So records
//! that are deleted before they are read always show as a gap, and stop the task. Kafka expires the offsets of
//! a group that is idle, so the state topic also remembers which partitions have had one.
//!
//! If the sink keeps its own offsets, the group's are only a copy for tools that watch lag, and say so in their
//! metadata. One that does not say so was put there by an operator, or before the sink kept any, and it counts instead.
//! It is read after the sink has shut out earlier tasks, and becomes a copy only once the sink has it, and before any
//! row is written. So a move is made once, whoever crashes or thaws.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;
use tidewire_sdk::{Assignment, Error, Offsets, Partition, Result};

use super::delivery::Delivery;
use super::memory::{NOTE, recall, remember};
use crate::kafka::{PATIENCE, Watch};
use crate::task::Task;

/// Kafka drops the offsets of a group with no members once they are `offsets.retention.minutes` old.
const RENEW_OFFSETS_AFTER: Duration = Duration::from_secs(60);

pub struct Group<'a> {
    task: &'a Task,
    name: String,
    pub consumer: BaseConsumer<Watch>,
    is_copy: bool,
    pub stored: Offsets,
    stored_at: Instant,
}

/// With the offset, as some tools keep the metadata of one that they move.
fn copy_mark(offset: i64) -> String {
    format!("tidewire copy v1 {offset}")
}

impl<'a> Group<'a> {
    pub fn new(task: &'a Task) -> Result<Self> {
        let (brokers, name) = (&task.host.cluster.brokers, format!("connect-{}", task.connector.name));
        let mut config = brokers.consumer_config("sink", &name, task.info.memory_budget);
        config.extend(task.connector.overrides.iter().cloned());
        let consumer = brokers.client(&config)?;
        Ok(Self { task, name, consumer, is_copy: false, stored: Offsets::new(), stored_at: Instant::now() })
    }

    pub fn kafka<T>(&self, doing: &str, outcome: KafkaResult<T>) -> Result<T> {
        outcome.map_err(|error| self.consumer.context().explain(doing, &error))
    }

    /// Each one's offset if it has one, and whether that is a copy.
    pub fn committed<'p>(
        &self,
        partitions: impl IntoIterator<Item = &'p Partition>,
    ) -> Result<Vec<(Partition, Option<i64>, bool)>> {
        const DOING: &str = "reading the group's offsets";
        let mut list = TopicPartitionList::new();
        partitions.into_iter().for_each(|partition| drop(list.add_partition(&partition.topic, partition.number)));
        let mut committed = Vec::new();
        for element in self.kafka(DOING, self.consumer.committed_offsets(list, PATIENCE))?.elements() {
            self.kafka(DOING, element.error())?;
            let offset = if let Offset::Offset(offset) = element.offset() { Some(offset) } else { None };
            let is_copy = offset.is_some_and(|offset| element.metadata() == copy_mark(offset));
            committed.push((
                Partition { topic: element.topic().to_owned(), number: element.partition() },
                offset,
                is_copy,
            ));
        }
        Ok(committed)
    }

    /// Begins to read the assignment's partitions, and returns where.
    pub fn take_on(&mut self, assignment: &Assignment, delivery: &mut Delivery<'_>) -> Result<Offsets> {
        let known = if assignment.partitions.is_empty() { Default::default() } else { recall(self.task)? };
        let mut told = assignment.clone();
        told.notes.extend(known.keys().filter_map(|key| key.strip_prefix(NOTE)).map(str::to_owned));
        let (own, mut starts, mut marks) = (delivery.assign(&told)?, Offsets::new(), Vec::new());
        if assignment.partitions.is_empty() {
            return Ok(starts);
        }
        for (partition, of_group, is_copy) in self.committed(&assignment.partitions)? {
            let of_sink = own.as_ref().and_then(|own| own.get(&partition)).copied();
            let stored = if is_copy { of_sink.or(of_group) } else { of_group.or(of_sink) };
            let Partition { topic, number } = &partition;
            if own.is_some() && stored != of_sink && (is_copy || of_sink.is_some()) {
                tracing::warn!(
                    "{topic} partition {number} resumes at the group's offset {stored:?}, and not the sink's {of_sink:?}"
                );
            }
            let (first, end) = self.task.host.cluster.watermarks(topic, *number)?;
            let mark = format!("consumed:{topic}:{number}");
            let has_had_offset = known.contains_key(&mark);
            marks.extend((!has_had_offset).then(|| (mark, json!({}))));
            let start = match stored {
                Some(stored) if (first..=end).contains(&stored) => stored,
                None if !has_had_offset || first == 0 => first,
                _ => return Err(self.gap(&partition, stored, first, end)),
            };
            starts.insert(partition, start);
        }
        if own.is_some() {
            self.is_copy = true;
            delivery.move_to(&starts)?;
        }
        self.store(&starts)?;
        remember(self.task, marks)?;
        self.resume(&starts).map(|()| starts)
    }

    pub fn resume(&self, at: &Offsets) -> Result<()> {
        self.kafka("taking on partitions", self.list(at).and_then(|list| self.consumer.incremental_assign(&list)))
    }

    pub fn suspend(&self, at: &Offsets) -> Result<()> {
        self.kafka("leaving a partition", self.list(at).and_then(|list| self.consumer.incremental_unassign(&list)))
    }

    fn gap(&self, Partition { topic, number }: &Partition, stored: Option<i64>, first: i64, end: i64) -> Error {
        let place = format!("{topic} partition {number}");
        let cause = match stored {
            Some(stored) if stored < first => {
                format!("offsets {stored} to {} of {place} were deleted before they were written", first - 1)
            }
            Some(stored) => {
                format!("{place} ends at {end}, before the stored offset {stored}: it was cut or made anew")
            }
            None => format!("the stored offset for {place} has expired, and the records before {first} are gone too"),
        };
        let group = &self.name;
        Error::stop(
            cause,
            format!("Copy the rows again, or accept the loss: reset the offsets of the group {group}, then restart"),
        )
    }

    pub fn store_if_due(&mut self, durable: &Offsets, interval: Duration) -> Result<()> {
        let has_moved = durable.iter().any(|(partition, offset)| self.stored.get(partition) != Some(offset));
        if self.stored_at.elapsed() >= if has_moved { interval } else { RENEW_OFFSETS_AFTER } {
            self.store(durable)?;
        }
        Ok(())
    }

    fn store(&mut self, offsets: &Offsets) -> Result<()> {
        self.stored.extend(offsets.clone());
        self.stored_at = Instant::now();
        if self.stored.is_empty() {
            return Ok(());
        }
        self.kafka(
            "storing offsets",
            self.list(&self.stored).and_then(|list| self.consumer.commit(&list, CommitMode::Sync)),
        )
    }

    fn list(&self, offsets: &Offsets) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (Partition { topic, number }, &offset) in offsets {
            let mut element = list.add_partition(topic, *number);
            element.set_offset(Offset::Offset(offset))?;
            if self.is_copy {
                element.set_metadata(copy_mark(offset));
            }
        }
        Ok(list)
    }
}
