//! Asks Kafka for what the guards must know of a task's topics, and stores that in the partitions' entries.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::json;
use tidewire_sdk::{Error, Json, Offsets, Partition, Result, Timestamp};

use super::compaction::{CompactionGuard, PartitionWatch};
use super::topic_ids::ensure_same_topic;
use crate::config::connector::keys::CHECKPOINTS;
use crate::config::connector::subscription::is_history_topic;
use crate::kafka::cluster::Boundary;
use crate::kafka::describe::TopicDescription;
use crate::store::sink_state::{ConsumedEntry, consumed_key};
use crate::task::context::Task;
use crate::task::sink::offsets::PartitionStart;
use crate::task::sink::state::save_state;

/// How often the topics' ids, and the ends of compacted topics, are asked for.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How often the topics' settings are asked for.
const SETTINGS_INTERVAL: Duration = Duration::from_secs(60);
/// The stored `caught_up_at` is raised once it is behind by a tenth of the topic's retention, or by this much.
const MAX_UNSAVED_MS: i64 = 600_000;

pub struct TopicWatch<'a> {
    task: &'a Task,
    /// The task's topics, as they were when it last began to read a partition of them.
    topics: BTreeMap<String, TopicDescription>,
    /// What the state topic has for each of the task's partitions.
    entries: BTreeMap<Partition, ConsumedEntry>,
    /// The partitions in which the sink has not seen a record yet.
    empty: BTreeSet<Partition>,
    pub compaction: CompactionGuard<'a>,
    checked_at: Instant,
    settings_read_at: Instant,
}

impl<'a> TopicWatch<'a> {
    pub fn new(task: &'a Task) -> Self {
        Self {
            task,
            topics: BTreeMap::new(),
            entries: BTreeMap::new(),
            empty: BTreeSet::new(),
            compaction: CompactionGuard::new(&task.connector.name, now_ms),
            checked_at: Instant::now(),
            settings_read_at: Instant::now(),
        }
    }

    /// Fails if the sink's `state` is about an earlier topic with the name of one that the task is about to read.
    pub fn add_topic(&mut self, topic: &str, found: TopicDescription, state: &BTreeMap<String, Json>) -> Result<()> {
        ensure_same_topic(&self.task.connector.name, topic, &found.id, state)?;
        self.topics.insert(topic.to_owned(), found);
        Ok(())
    }

    /// Stores the entries of partitions that the task is about to read. Their topics must have been added.
    pub fn start(&mut self, starts: &[PartitionStart], state: &BTreeMap<String, Json>) -> Result<()> {
        let now = now_ms();
        let ignores_checkpoints = !self.task.connector.config.get(&CHECKPOINTS)?;
        let mut changed = Vec::new();
        let mut row_topics = BTreeSet::new();
        for start in starts {
            let partition = &start.partition;
            let topic = &self.topics[&partition.topic];
            let stored = ConsumedEntry::find(partition, state);
            let old = stored.clone().filter(|old| !old.is_of_other_topic(&topic.id));
            let old = old.unwrap_or_default();
            // A new or restored target can start before the offset at which an earlier one began.
            let since = old.since.filter(|&since| !start.was_moved && since <= start.offset);
            // A sink that is still where it began, at the first record, has no row that a delete could concern.
            let is_restored = start.has_gone_back && start.offset > start.first;
            let is_first_load = !is_restored && since.is_none_or(|since| since == start.offset && since == start.first);
            let caught_up_at = if is_first_load {
                now
            } else if is_restored {
                // The stored time is that of a later state than the restored target has.
                0
            } else {
                old.caught_up_at.unwrap_or(now)
            };
            let is_history = is_history_topic(&partition.topic);
            let is_from_earlier_release = stored.as_ref() == Some(&ConsumedEntry::default());
            let begins_to_follow = !ignores_checkpoints && (old.ignores_checkpoints || is_from_earlier_release);
            let entry = ConsumedEntry {
                reset: false,
                since: Some(since.filter(|_| !begins_to_follow).unwrap_or(start.offset)),
                ignores_checkpoints,
                has_ignored_checkpoints: begins_to_follow || old.has_ignored_checkpoints,
                topic_id: Some(topic.id.clone()),
                has_records: old.has_records || start.end > 0 || is_history,
                partitions: Some(old.partitions.unwrap_or(topic.partitions)),
                caught_up_at: Some(caught_up_at),
            };
            if !entry.has_records {
                self.empty.insert(partition.clone());
            }
            if !is_history {
                row_topics.insert(partition.topic.as_str());
                let watches = self.compaction.topics.entry(partition.topic.clone()).or_default();
                let watch = PartitionWatch::new(start.offset, start.end, caught_up_at, is_first_load, now);
                watches.insert(partition.number, watch);
            }
            if stored.as_ref() != Some(&entry) {
                changed.push(partition.clone());
            }
            self.entries.insert(partition.clone(), entry);
        }
        self.save(&changed)?;
        self.read_settings(Vec::from_iter(row_topics))
    }

    /// Stores which partitions have just had their first record. Call this before the sink is given that record.
    pub fn note_positions(&mut self, positions: &Offsets) -> Result<()> {
        let has_records = |partition: &Partition| positions.get(partition) > Some(&0);
        let filled = Vec::from_iter(self.empty.extract_if(.., has_records));
        if filled.is_empty() {
            return Ok(());
        }
        self.ensure_same_ids(filled.iter().map(|partition| partition.topic.as_str()))?;
        for partition in &filled {
            self.entries.entry(partition.clone()).or_default().has_records = true;
        }
        self.save(&filled)
    }

    /// Looks for topics that have been created again, and notes how far the sink has caught up in compacted ones.
    pub fn check_if_due(&mut self, durable: &Offsets) -> Result<()> {
        if self.checked_at.elapsed() < CHECK_INTERVAL {
            return Ok(());
        }
        self.checked_at = Instant::now();
        self.ensure_same_ids(self.topics.keys().map(String::as_str))?;
        if self.settings_read_at.elapsed() >= SETTINGS_INTERVAL {
            self.settings_read_at = Instant::now();
            let topics = Vec::from_iter(self.compaction.topics.keys().cloned());
            self.read_settings(topics.iter().map(String::as_str).collect())?;
        }
        self.note_catching_up(durable)
    }

    /// Returns `error`, unless a topic has been created again, which would be its true cause.
    pub fn explain(&self, error: Error) -> Error {
        if let Error::Stop(_) = error
            && let Ok(Some(topic)) = self.find_new_id(self.topics.keys().map(String::as_str))
        {
            return created_again(&topic);
        }
        error
    }

    fn ensure_same_ids<'t>(&self, topics: impl Iterator<Item = &'t str>) -> Result<()> {
        match self.find_new_id(topics)? {
            Some(topic) => Err(created_again(&topic)),
            None => Ok(()),
        }
    }

    fn find_new_id<'t>(&self, topics: impl Iterator<Item = &'t str>) -> Result<Option<String>> {
        let mut described = self.task.worker.cluster.describe(topics)?.into_iter();
        let changed = described.find(|(topic, now)| self.topics.get(topic).is_some_and(|known| known.id != now.id));
        Ok(changed.map(|(topic, _)| topic))
    }

    fn read_settings(&mut self, topics: Vec<&str>) -> Result<()> {
        let now = now_ms();
        let retentions = self.task.worker.cluster.delete_retentions(&topics)?;
        for topic in topics {
            self.compaction
                .set_retention(topic, retentions.get(topic).copied(), now);
        }
        Ok(())
    }

    fn note_catching_up(&mut self, durable: &Offsets) -> Result<()> {
        let is_compacted = |partition: &&Partition| {
            let watches = self.compaction.topics.get(&partition.topic);
            let watch = watches.and_then(|watches| watches.get(&partition.number));
            watch.is_some_and(|watch| watch.retention_ms.is_some())
        };
        let compacted = Vec::from_iter(self.entries.keys().filter(is_compacted).cloned());
        let now = now_ms();
        let mut changed = Vec::new();
        for (partition, end) in self.task.worker.cluster.boundaries(&compacted, Boundary::End)? {
            let watches = self.compaction.topics.get_mut(&partition.topic);
            let watch = watches.and_then(|watches| watches.get_mut(&partition.number));
            let Some((watch, entry)) = watch.zip(self.entries.get_mut(&partition)) else {
                continue;
            };
            watch.note_progress(durable.get(&partition).copied().unwrap_or(0), end, now);
            let unsaved_ms = watch.caught_up_at.saturating_sub(entry.caught_up_at.unwrap_or(0));
            if unsaved_ms > MAX_UNSAVED_MS.min(watch.retention_ms.unwrap_or(0) / 10) {
                entry.caught_up_at = Some(watch.caught_up_at);
                changed.push(partition);
            }
        }
        self.save(&changed)
    }

    fn save(&self, partitions: &[Partition]) -> Result<()> {
        if partitions.is_empty() {
            return Ok(());
        }
        self.task.ensure_lease()?;
        let entry = |partition| (consumed_key(partition), json!(self.entries[partition]));
        save_state(self.task, partitions.iter().map(entry))
    }
}

/// The error that ends the attempt. The next attempt decides from the stored entries whether the sink may go on.
fn created_again(topic: &str) -> Error {
    Error::retry(
        format!("the topic {topic} was deleted and created again"),
        "The task starts again, and stops if it had read the old topic",
    )
}

fn now_ms() -> i64 {
    Timestamp::now().0 / 1000
}
