//! The offsets of a sink's consumer group, `connect-<name>`.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use tidewire_sdk::{Offsets, Partition, Result};

use super::{Brokers, PATIENCE, Watch};
use crate::connector::Connector;

pub struct GroupOffsets {
    pub consumer: BaseConsumer<Watch>,
    name: String,
}

/// With the offset, as some tools keep the metadata of one that they move.
fn copy_mark(offset: i64) -> String {
    format!("tidewire copy v1 {offset}")
}

pub fn list(offsets: &Offsets, is_copy: bool) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (Partition { topic, number }, &offset) in offsets {
        let mut element = list.add_partition(topic, *number);
        element.set_offset(Offset::Offset(offset))?;
        if is_copy {
            element.set_metadata(copy_mark(offset));
        }
    }
    Ok(list)
}

impl GroupOffsets {
    pub fn new(brokers: &Brokers, connector: &Connector) -> Result<Self> {
        let name = connector.clients.group.clone().unwrap_or_else(|| format!("connect-{}", connector.name));
        let mut config = brokers.consumer_config("sink", &name, connector.task(0).memory_budget);
        // A commit has no limit but this, which is a minute by default, for each of its three tries.
        config.set("socket.timeout.ms", (PATIENCE / 2).as_millis().to_string());
        config.extend(connector.clients.consumer.iter().cloned());
        Ok(Self { consumer: brokers.client(&config)?, name })
    }

    /// After an error, no more may be read: it looks among the consumer's messages for a refusal behind a timeout.
    pub fn kafka<T>(&self, doing: &str, outcome: KafkaResult<T>) -> Result<T> {
        outcome.map_err(|error| {
            let mut reported =
                std::iter::from_fn(|| self.consumer.poll(Duration::from_millis(10))).take(100).filter_map(Result::err);
            let refusal =
                reported.find(|other| other.rdkafka_error_code() == Some(RDKafkaErrorCode::GroupAuthorizationFailed));
            self.consumer.context().explain(doing, &refusal.unwrap_or(error))
        })
    }

    /// Each one's offset if it has one, and whether that is only a copy of the sink's own.
    pub fn committed<'p>(
        &self,
        partitions: impl IntoIterator<Item = &'p Partition>,
    ) -> Result<Vec<(Partition, Option<i64>, bool)>> {
        let mut list = TopicPartitionList::new();
        for partition in partitions {
            list.add_partition(&partition.topic, partition.number);
        }
        if list.count() == 0 {
            return Ok(Vec::new());
        }
        self.read(
            &format!("reading the offsets in the group {}", self.name),
            self.consumer.committed_offsets(list, PATIENCE),
        )
    }

    /// The first offset at or after each time, in milliseconds, if there is one.
    pub fn at_times(&self, times: &Offsets) -> Result<Vec<(Partition, Option<i64>, bool)>> {
        if times.is_empty() {
            return Ok(Vec::new());
        }
        self.read(
            "looking up a time",
            list(times, false).and_then(|list| self.consumer.offsets_for_times(list, PATIENCE)),
        )
    }

    fn read(
        &self,
        doing: &str,
        answer: KafkaResult<TopicPartitionList>,
    ) -> Result<Vec<(Partition, Option<i64>, bool)>> {
        let mut found = Vec::new();
        for element in self.kafka(doing, answer)?.elements() {
            self.kafka(&format!("{doing} of {}", element.topic()), element.error())?;
            let offset = if let Offset::Offset(offset) = element.offset() { Some(offset) } else { None };
            let is_copy = offset.is_some_and(|offset| element.metadata() == copy_mark(offset));
            found.push((Partition { topic: element.topic().to_owned(), number: element.partition() }, offset, is_copy));
        }
        Ok(found)
    }

    pub fn commit(&self, offsets: &Offsets, is_copy: bool) -> Result<()> {
        let Some((first, _)) = offsets.first_key_value() else { return Ok(()) };
        let committed = list(offsets, is_copy).and_then(|list| self.consumer.commit(&list, CommitMode::Sync));
        let others = if offsets.keys().all(|other| other.topic == first.topic) { "" } else { " and other topics" };
        self.kafka(&format!("storing offsets of {}{others} in the group {}", first.topic, self.name), committed)
    }
}
