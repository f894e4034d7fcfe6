//! A sink's consumer, and the offsets that are committed in its consumer group.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use tidewire_sdk::{Offsets, Partition, Result};

use super::client::{Brokers, ClientSettings};
use super::limits::REQUEST_TIMEOUT;
use super::monitor::ClientMonitor;
use super::reader::ReaderLogin;

/// The commit metadata of a checkpoint topic is this text, and then the offset from which a starting task reads.
const CHECKPOINTS_MARK: &str = "tidewire from v1 ";

pub struct GroupConsumer {
    pub consumer: BaseConsumer<ClientMonitor>,
    pub login: ReaderLogin,
}

/// What Kafka answered for one partition.
pub struct GroupOffset {
    pub partition: Partition,
    pub offset: Option<i64>,
    pub kind: OffsetKind,
}

/// Whether an offset in the consumer group decides where the sink resumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetKind {
    /// The sink resumes at this offset.
    Authoritative,
    /// The sink keeps its own offsets in its target. The offset in the group is only a copy, for tools that watch lag.
    Copy,
}

/// Returns the commit metadata that marks an offset in the group as a copy of the sink's own offset. The text includes
/// the offset, so that the mark no longer matches if a tool moves the offset and keeps the metadata.
fn copy_mark(offset: i64) -> String {
    format!("tidewire copy v1 {offset}")
}

pub fn partition_list(offsets: &Offsets, kind: OffsetKind) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (Partition { topic, number }, &offset) in offsets {
        let mut element = list.add_partition(topic, *number);
        element.set_offset(Offset::Offset(offset))?;
        if kind == OffsetKind::Copy {
            element.set_metadata(copy_mark(offset));
        }
    }
    Ok(list)
}

impl GroupConsumer {
    pub fn new(brokers: &Brokers, group: String, memory_budget: u64, overrides: &ClientSettings) -> Result<Self> {
        let mut config = brokers.consumer_config("sink", &group, memory_budget);
        // The socket timeout is lowered from its default of a minute, because it is the only time limit on each of the
        // three tries of a commit.
        config.set("socket.timeout.ms", (REQUEST_TIMEOUT / 2).as_millis().to_string());
        config.extend(overrides.iter().cloned());
        Ok(Self {
            consumer: brokers.client(&config)?,
            login: ReaderLogin {
                group,
                overrides: overrides.clone(),
            },
        })
    }

    /// Starts to fetch each of these partitions at its offset.
    pub fn start_fetching(&self, offsets: &Offsets) -> Result<()> {
        let list = partition_list(offsets, OffsetKind::Authoritative);
        self.check(
            "assigning partitions",
            list.and_then(|list| self.consumer.incremental_assign(&list)),
        )
    }

    pub fn stop_fetching(&self, offsets: &Offsets) -> Result<()> {
        let list = partition_list(offsets, OffsetKind::Authoritative);
        self.check(
            "unassigning a partition",
            list.and_then(|list| self.consumer.incremental_unassign(&list)),
        )
    }

    /// Stops fetching a partition for now. Its records that were fetched and not yet polled are fetched again later.
    pub fn pause(&self, topic: &str, number: i32) -> Result<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, number);
        self.check("pausing a partition", self.consumer.pause(&list))
    }

    /// Fetches a paused partition again. `position` is the offset after the last record that was polled from it.
    pub fn resume(&self, topic: &str, number: i32, position: i64) -> Result<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, number);
        // Resuming does not wake librdkafka's thread for the broker, which sleeps for up to a second. Seeking does.
        let seek = |()| {
            self.consumer
                .seek(topic, number, Offset::Offset(position), Duration::ZERO)
        };
        self.check("resuming a partition", self.consumer.resume(&list).and_then(seek))
    }

    /// Records in the group that the sink follows a checkpoint topic, and that a starting task reads it from `start`.
    /// `position` is how far it has been read, for tools that watch lag.
    pub fn commit_checkpoints(&self, partition: &Partition, position: i64, start: i64) -> Result<()> {
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(&partition.topic, partition.number);
        element.set_metadata(format!("{CHECKPOINTS_MARK}{start}"));
        let committed = element
            .set_offset(Offset::Offset(position))
            .and_then(|()| self.consumer.commit(&list, CommitMode::Sync));
        let doing = format!(
            "storing offsets of {} in the group {}",
            partition.topic, self.login.group
        );
        self.check(&doing, committed)
    }

    /// Returns those of the checkpoint `topics` that the sink follows, each with the offset from which to read it.
    pub fn checkpoint_starts(&self, topics: &[String]) -> Result<BTreeMap<String, i64>> {
        let mut starts = BTreeMap::new();
        if topics.is_empty() {
            return Ok(starts);
        }
        let mut list = TopicPartitionList::new();
        for topic in topics {
            list.add_partition(topic, 0);
        }
        let doing = format!("reading the offsets in the group {}", self.login.group);
        let answer = self.check(&doing, self.consumer.committed_offsets(list, REQUEST_TIMEOUT))?;
        for element in answer.elements() {
            if let Offset::Offset(_) = element.offset() {
                let start = element.metadata().strip_prefix(CHECKPOINTS_MARK);
                let start = start.and_then(|start| start.parse().ok()).unwrap_or(0);
                starts.insert(element.topic().to_owned(), start);
            }
        }
        Ok(starts)
    }

    /// Returns `outcome`, the result of a call on the consumer, with any error turned into an [`Error`].
    ///
    /// A timeout can hide a refusal by the ACLs, so this polls the consumer to find such a refusal. Polling discards
    /// messages, so after an error the consumer must not be read again.
    pub fn check<T>(&self, doing: &str, outcome: KafkaResult<T>) -> Result<T> {
        outcome.map_err(|error| {
            let mut reported = std::iter::from_fn(|| self.consumer.poll(Duration::from_millis(10)))
                .take(100)
                .filter_map(Result::err);
            let refusal =
                reported.find(|other| other.rdkafka_error_code() == Some(RDKafkaErrorCode::GroupAuthorizationFailed));
            self.consumer.context().explain(doing, &refusal.unwrap_or(error))
        })
    }

    /// The group's committed offset for each of `partitions`.
    pub fn committed<'p>(&self, partitions: impl IntoIterator<Item = &'p Partition>) -> Result<Vec<GroupOffset>> {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition(&partition.topic, partition.number);
        }
        if list.count() == 0 {
            return Ok(Vec::new());
        }
        self.read(
            &format!("reading the offsets in the group {}", self.login.group),
            self.consumer.committed_offsets(list, REQUEST_TIMEOUT),
        )
    }

    /// For each partition, the first offset at or after the given time, which is in milliseconds since 1970.
    pub fn at_times(&self, times: &Offsets) -> Result<Vec<GroupOffset>> {
        if times.is_empty() {
            return Ok(Vec::new());
        }
        self.read(
            "looking up a time",
            partition_list(times, OffsetKind::Authoritative)
                .and_then(|list| self.consumer.offsets_for_times(list, REQUEST_TIMEOUT)),
        )
    }

    fn read(&self, doing: &str, answer: KafkaResult<TopicPartitionList>) -> Result<Vec<GroupOffset>> {
        let mut found = Vec::new();
        for element in self.check(doing, answer)?.elements() {
            self.check(&format!("{doing} of {}", element.topic()), element.error())?;
            let offset = if let Offset::Offset(offset) = element.offset() {
                Some(offset)
            } else {
                None
            };
            let is_copy = offset.is_some_and(|offset| element.metadata() == copy_mark(offset));
            let kind = if is_copy {
                OffsetKind::Copy
            } else {
                OffsetKind::Authoritative
            };
            let partition = Partition {
                topic: element.topic().to_owned(),
                number: element.partition(),
            };
            found.push(GroupOffset {
                partition,
                offset,
                kind,
            });
        }
        Ok(found)
    }

    pub fn commit(&self, offsets: &Offsets, kind: OffsetKind) -> Result<()> {
        let Some((first, _)) = offsets.first_key_value() else {
            return Ok(());
        };
        let committed = partition_list(offsets, kind).and_then(|list| self.consumer.commit(&list, CommitMode::Sync));
        let others = if offsets.keys().all(|other| other.topic == first.topic) {
            ""
        } else {
            " and other topics"
        };
        self.check(
            &format!(
                "storing offsets of {}{others} in the group {}",
                first.topic, self.login.group
            ),
            committed,
        )
    }
}
