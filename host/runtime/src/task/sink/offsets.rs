//! A sink's offsets in its consumer group.
//!
//! **No record is skipped silently.** An offset is committed for a partition as soon as it is assigned, and the
//! consumer never resets an offset. So records that are deleted before they are read always show as a gap, which stops
//! the task. Kafka expires the offsets of an idle group, so the state topic also records which partitions have had one.
//!
//! **If the sink keeps its own offsets**, those in the group are only a copy for tools that watch lag, and their
//! metadata marks them as such. An offset without that mark was set by an operator, or before the sink kept any, and it
//! takes priority. It is read after the sink has fenced earlier tasks. It is marked as a copy only once the sink has
//! stored it, and before any row is written. So an operator's move takes effect once, whichever task crashes or was
//! frozen.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tidewire_sdk::{Assignment, Json, Offsets, Partition, Result};

use super::start_offset::{OffsetHistory, StoredOffsets};
use super::writer::SinkWriter;
use crate::kafka::group_consumer::{GroupConsumer, GroupOffset, OffsetKind};
use crate::store::sink_state::{ConsumedEntry, NOTE_PREFIX};
use crate::task::context::Task;

/// How often offsets that have not moved are committed again. Kafka drops the offsets of a group with no members once
/// they are `offsets.retention.minutes` old.
const RENEW_OFFSETS_AFTER: Duration = Duration::from_secs(60);

/// Where a task begins to read a partition that has the offsets from `first` to just before `end`.
pub struct PartitionStart {
    pub partition: Partition,
    pub offset: i64,
    pub first: i64,
    pub end: i64,
    /// Whether the sink's target had another offset.
    pub was_moved: bool,
    /// Whether the target's offset is before the group's copy of it, as it is if the target was restored.
    pub has_gone_back: bool,
}

pub struct SinkOffsets<'a> {
    task: &'a Task,
    consumer: &'a GroupConsumer,
    kind: OffsetKind,
    /// The offsets that this attempt has committed to the group.
    pub committed: Offsets,
    committed_at: Instant,
    /// Whether a partition has started before the group's copy of its offset, as it does if the target was restored.
    has_gone_back: bool,
}

impl<'a> SinkOffsets<'a> {
    pub fn new(task: &'a Task, consumer: &'a GroupConsumer) -> Self {
        Self {
            task,
            consumer,
            kind: OffsetKind::Authoritative,
            committed: Offsets::new(),
            committed_at: Instant::now(),
            has_gone_back: false,
        }
    }

    /// Tells the sink about `assignment`, and returns where its partitions start. `state` is the sink's state.
    pub fn start_partitions(
        &mut self,
        assignment: &Assignment,
        state: &BTreeMap<String, Json>,
        writer: &mut SinkWriter<'_>,
    ) -> Result<Vec<PartitionStart>> {
        let mut with_notes = assignment.clone();
        with_notes.notes.extend(
            state
                .keys()
                .filter_map(|key| key.strip_prefix(NOTE_PREFIX))
                .map(str::to_owned),
        );
        let sink_offsets = writer.assign(&with_notes)?;
        let mut starts = Offsets::new();
        if assignment.partitions.is_empty() {
            return Ok(Vec::new());
        }

        let mut found = Vec::new();
        for GroupOffset {
            partition,
            offset,
            kind,
        } in self.consumer.committed(&assignment.partitions)?
        {
            let history = match ConsumedEntry::find(&partition, state) {
                None => OffsetHistory::NeverRead,
                Some(consumed) if consumed.reset => OffsetHistory::Reset,
                Some(_) => OffsetHistory::Read,
            };
            let in_sink = sink_offsets
                .as_ref()
                .and_then(|offsets| offsets.get(&partition))
                .copied();
            let stored = StoredOffsets {
                in_group: offset,
                group_kind: kind,
                sink_keeps_offsets: sink_offsets.is_some(),
                in_sink,
                history,
            };
            let Partition { topic, number } = &partition;
            if stored.is_missing_in_target() {
                tracing::warn!("{topic} partition {number} is read from its beginning, as the target lacks its offset");
            } else if sink_offsets.is_some() && stored.overrides_sink() {
                let effective = stored.effective();
                tracing::warn!(
                    "{topic} partition {number} resumes at the group's offset {effective:?}, and not the sink's \
                     {in_sink:?}"
                );
            }
            let (first, end) = self.task.worker.cluster.watermarks(topic, *number)?;
            let start = stored
                .start_offset(first, end)
                .map_err(|gap| gap.to_error(&self.task.connector.name, &partition))?;
            let has_gone_back = kind == OffsetKind::Copy && Some(start) < offset;
            found.push(PartitionStart {
                partition: partition.clone(),
                offset: start,
                first,
                end,
                was_moved: sink_offsets.is_some() && stored.overrides_sink(),
                has_gone_back,
            });
            self.has_gone_back |= has_gone_back;
            starts.insert(partition, start);
        }
        if sink_offsets.is_some() {
            self.kind = OffsetKind::Copy;
            writer.move_to(&starts)?;
        }
        writer.start_at(&starts);
        self.commit(&starts)?;
        Ok(found)
    }

    /// If the group's copies of this task's offsets were ahead of the target, sets its copies for the other `partitions`
    /// to 0 as well. Tasks wait for each other by those copies, and each task soon commits its true offsets again.
    pub fn withdraw_false_copies(&mut self, partitions: impl FnOnce() -> Vec<Partition>) -> Result<()> {
        if !std::mem::take(&mut self.has_gone_back) {
            return Ok(());
        }
        let mut withdrawn = Offsets::new();
        for found in self.consumer.committed(&partitions())? {
            if found.kind == OffsetKind::Copy && !self.committed.contains_key(&found.partition) {
                withdrawn.insert(found.partition, 0);
            }
        }
        self.task
            .commit_to_group(|| self.consumer.commit(&withdrawn, OffsetKind::Copy))
    }

    /// Commits all offsets again, unless that was done within `interval`.
    pub fn renew_if_due(&mut self, interval: Duration) -> Result<()> {
        if self.committed_at.elapsed() >= interval {
            self.commit(&Offsets::new())?;
        }
        Ok(())
    }

    /// Commits the `durable` offsets to the group if they have moved and `interval` has passed. Offsets that have not
    /// moved are committed again once a minute, so that Kafka does not expire them.
    pub fn commit_if_due(&mut self, durable: &Offsets, interval: Duration) -> Result<()> {
        let has_moved = durable
            .iter()
            .any(|(partition, offset)| self.committed.get(partition) != Some(offset));
        let interval = if has_moved { interval } else { RENEW_OFFSETS_AFTER };
        if self.committed_at.elapsed() >= interval {
            self.commit(durable)?;
        }
        Ok(())
    }

    fn commit(&mut self, offsets: &Offsets) -> Result<()> {
        self.committed.extend(offsets.clone());
        self.committed_at = Instant::now();
        self.task
            .commit_to_group(|| self.consumer.commit(&self.committed, self.kind))
    }
}
