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

use rdkafka::consumer::Consumer;
use serde_json::json;
use tidewire_sdk::{Assignment, Error, Offsets, Partition, Result};

use super::delivery::Delivery;
use super::memory::{NOTE, consumed_key, recall, remember};
use crate::kafka::group_offsets::{GroupOffsets, list};
use crate::task::Task;

/// Kafka drops the offsets of a group with no members once they are `offsets.retention.minutes` old.
const RENEW_OFFSETS_AFTER: Duration = Duration::from_secs(60);

pub struct Group<'a> {
    task: &'a Task,
    pub offsets: GroupOffsets,
    is_copy: bool,
    pub stored: Offsets,
    stored_at: Instant,
}

impl<'a> Group<'a> {
    pub fn new(task: &'a Task) -> Result<Self> {
        let offsets = GroupOffsets::new(&task.host.cluster.brokers, &task.connector)?;
        Ok(Self { task, offsets, is_copy: false, stored: Offsets::new(), stored_at: Instant::now() })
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
        for (partition, of_group, is_copy) in self.offsets.committed(&assignment.partitions)? {
            let of_sink = own.as_ref().and_then(|own| own.get(&partition)).copied();
            let mark = consumed_key(&partition);
            let is_reset = known.get(&mark).is_some_and(|mark| mark["reset"] == true);
            let stored = match (is_reset, is_copy) {
                (true, _) => of_group.filter(|_| !is_copy),
                (false, true) => of_sink.or(of_group),
                (false, false) => of_group.or(of_sink),
            };
            let Partition { topic, number } = &partition;
            if own.is_some() && !is_reset && stored != of_sink && (is_copy || of_sink.is_some()) {
                tracing::warn!(
                    "{topic} partition {number} resumes at the group's offset {stored:?}, and not the sink's {of_sink:?}"
                );
            }
            let (first, end) = self.task.host.cluster.watermarks(topic, *number)?;
            let has_had_offset = known.contains_key(&mark) && !is_reset;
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
        self.task.meter.note_durable(&starts);
        self.store(&starts)?;
        remember(self.task, marks)?;
        self.resume(&starts).map(|()| starts)
    }

    pub fn resume(&self, at: &Offsets) -> Result<()> {
        let assigned = list(at, false).and_then(|list| self.offsets.consumer.incremental_assign(&list));
        self.offsets.kafka("taking on partitions", assigned)
    }

    pub fn suspend(&self, at: &Offsets) -> Result<()> {
        let left = list(at, false).and_then(|list| self.offsets.consumer.incremental_unassign(&list));
        self.offsets.kafka("leaving a partition", left)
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
        let name = &self.task.connector.name;
        Error::stop(
            cause,
            format!(
                "Copy the rows again, or accept the loss: stop the connector, and move it by PATCH /connectors/{name}/offsets"
            ),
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
        self.task.ensure_lease()?;
        self.offsets.commit(&self.stored, self.is_copy)
    }
}
