//! A sink task's share of its topics, and its offsets in the group `connect-<name>`.
//!
//! The worker owns every task, so a task's share follows from its number and needs no group membership. That way
//! a restart never waits for a dead member's session to end.
//!
//! An offset is stored for a partition as soon as it is taken on, and the consumer never resets one. So records
//! that are deleted before they are read always show as a gap, and stop the task. Kafka expires the offsets of
//! a group that is idle, so the state topic also remembers which partitions have had one.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::Headers;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::json;
use tidewire_sdk::{Error, Messages, Offsets, Partition, Pattern, Polled, Result, Timestamp};

use super::Task;
use crate::connector::{TOPICS, TOPICS_REGEX};
use crate::kafka::writer::Writer;
use crate::kafka::{PATIENCE, Watch};
use crate::store::connector_store::ConnectorStore;

const BATCH_MESSAGES: usize = 2000;
/// Kafka drops the offsets of a group with no members once they are `offsets.retention.minutes` old.
const RENEW_OFFSETS_AFTER: Duration = Duration::from_secs(60);

pub struct Partitions<'a> {
    task: &'a Task,
    group: String,
    consumer: BaseConsumer<Watch>,
    listed: Vec<String>,
    pattern: Option<Pattern>,
    pub found_topics: Vec<String>,
    next_search: Instant,
    /// Past everything that has been handed out.
    pub position: Offsets,
    stored: Offsets,
    stored_at: Instant,
}

impl<'a> Partitions<'a> {
    pub fn new(task: &'a Task) -> Result<Self> {
        let (brokers, connector) = (&task.host.cluster.brokers, &task.connector);
        let group = format!("connect-{}", connector.name);
        let mut config = brokers.consumer_config("sink", &group, task.info.memory_budget);
        config.extend(connector.overrides.iter().cloned());
        Ok(Self {
            task,
            group,
            consumer: brokers.client(&config)?,
            listed: connector.config.optional(&TOPICS)?.unwrap_or_default(),
            pattern: connector.config.optional(&TOPICS_REGEX)?,
            found_topics: Vec::new(),
            next_search: Instant::now(),
            position: Offsets::new(),
            stored: Offsets::new(),
            stored_at: Instant::now(),
        })
    }

    fn kafka<T>(&self, doing: &str, outcome: KafkaResult<T>) -> Result<T> {
        outcome.map_err(|error| self.consumer.context().explain(doing, &error))
    }

    /// Takes on new partitions, if it is time to look.
    pub fn search(&mut self) -> Result<()> {
        if Instant::now() < self.next_search {
            return Ok(());
        }
        let Task { host, connector, info, .. } = self.task;
        let is_own = |topic: &str| host.config.topics().iter().any(|own| own.name == topic) || topic.starts_with("__");
        let is_wanted = |topic: &str| match &self.pattern {
            Some(pattern) => pattern.matches(topic) && !is_own(topic),
            None => self.listed.iter().any(|listed| listed == topic),
        };
        let metadata = host.cluster.metadata(None)?;
        let topics: Vec<_> = metadata.topics().iter().filter(|topic| is_wanted(topic.name())).collect();
        let mut new = TopicPartitionList::new();
        for topic in &topics {
            // So that topics of one partition spread over the tasks too.
            let first_task = topic.name().bytes().map(usize::from).sum::<usize>();
            for number in topic.partitions().iter().map(|partition| partition.id()) {
                let is_mine = (first_task + number as usize) % connector.tasks == info.index;
                if is_mine && !self.position.contains_key(&Partition { topic: topic.name().to_owned(), number }) {
                    new.add_partition(topic.name(), number);
                }
            }
        }
        self.found_topics = topics.iter().map(|topic| topic.name().to_owned()).collect();
        self.found_topics.sort();
        let is_waiting = self.found_topics.len() < self.listed.len().max(1);
        self.next_search = Instant::now() + Duration::from_millis(if is_waiting { 500 } else { 5000 });
        if new.count() > 0 {
            self.take_on(new)?;
        }
        Ok(())
    }

    fn take_on(&mut self, new: TopicPartitionList) -> Result<()> {
        let Task { host, connector, .. } = self.task;
        let mut memory = ConnectorStore::new(&host.config, &connector.name);
        let (known, mut learnt) = (memory.load(&host.cluster)?.state, Polled::default());
        let mut starts = Offsets::new();
        for element in
            self.kafka("reading the group's offsets", self.consumer.committed_offsets(new, PATIENCE))?.elements()
        {
            self.kafka("reading the group's offsets", element.error())?;
            let partition = Partition { topic: element.topic().to_owned(), number: element.partition() };
            let (first, end) = host.cluster.watermarks(&partition.topic, partition.number)?;
            let mark = format!("consumed:{}:{}", partition.topic, partition.number);
            let has_had_offset = known.contains_key(&mark);
            learnt.state.extend((!has_had_offset).then(|| (mark, Some(json!({"version": 1})))));
            let start = match element.offset() {
                Offset::Offset(stored) if (first..=end).contains(&stored) => stored,
                Offset::Offset(stored) => return Err(self.gap(&partition, Some(stored), first, end)),
                _ if has_had_offset && first > 0 => return Err(self.gap(&partition, None, first, end)),
                _ => first,
            };
            starts.insert(partition, start);
        }
        self.store(&starts)?;
        memory.note(learnt);
        if memory.has_state() {
            memory.commit(&mut Writer::for_entries(&host.cluster.brokers, None)?)?;
        }
        self.kafka("taking on partitions", to_list(&starts).and_then(|list| self.consumer.incremental_assign(&list)))?;
        self.position.extend(starts);
        Ok(())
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
        let group = &self.group;
        Error::stop(
            cause,
            format!("Copy the rows again, or accept the loss: reset the offsets of the group {group}, then restart"),
        )
    }

    /// Waits a moment for a first message, and then takes what is at hand.
    pub fn read(&mut self, out: &mut Messages) -> Result<()> {
        let most_bytes = (self.task.info.memory_budget / 16) as usize;
        while out.len() < BATCH_MESSAGES && out.byte_len() < most_bytes {
            let message = match self.consumer.poll(Duration::from_millis(if out.is_empty() { 100 } else { 2 })) {
                None => break,
                Some(Ok(message)) => message,
                // librdkafka reconnects by itself, and the next search notices if it cannot.
                Some(Err(KafkaError::MessageConsumption(
                    RDKafkaErrorCode::BrokerTransportFailure
                    | RDKafkaErrorCode::AllBrokersDown
                    | RDKafkaErrorCode::Resolve,
                ))) => break,
                // The next attempt looks at the offsets, and names any gap.
                Some(Err(error)) => return self.kafka("reading", Err(error)),
            };
            message.key().into_iter().for_each(|key| out.write_key(|bytes| bytes.extend_from_slice(key)));
            message.payload().into_iter().for_each(|value| out.write_value(|bytes| bytes.extend_from_slice(value)));
            for header in message.headers().into_iter().flat_map(readable_headers) {
                out.add_header(header.key, header.value.unwrap_or_default());
            }
            out.set_timestamp(message.timestamp().to_millis().map(|millis| Timestamp(millis.saturating_mul(1000))));
            out.finish_consumed(message.topic(), message.partition(), message.offset());
        }
        // The consumer's position is past transaction markers too, whose deletion would otherwise look like a gap.
        for element in self.kafka("reading", self.consumer.position())?.elements() {
            if let Offset::Offset(offset) = element.offset() {
                self.position
                    .insert(Partition { topic: element.topic().to_owned(), number: element.partition() }, offset);
            }
        }
        Ok(())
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
            to_list(&self.stored).and_then(|list| self.consumer.commit(&list, CommitMode::Sync)),
        )
    }
}

/// rdkafka panics on a header whose name is not UTF-8, and has no way to ask first.
fn readable_headers(
    headers: &rdkafka::message::BorrowedHeaders,
) -> impl Iterator<Item = rdkafka::message::Header<'_, &[u8]>> {
    let get = |index| std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| headers.try_get(index))).ok().flatten();
    (0..headers.count()).filter_map(get)
}

fn to_list(offsets: &Offsets) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (Partition { topic, number }, &offset) in offsets {
        list.add_partition_offset(topic, *number, Offset::Offset(offset))?;
    }
    Ok(list)
}
