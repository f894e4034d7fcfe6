//! Reading one of the worker's own topics from its start.
//!
//! The end to reach comes from a client that sees uncommitted records. A committed reader's own idea of the end
//! stops at the first open transaction, and would hide what was committed behind it.

use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use tidewire_sdk::{Error, Result};

use super::cluster::Cluster;
use super::{PATIENCE, Watch};

/// Short, since errors queue up in an outage, and records wait behind them.
const ERROR_PAUSE: Duration = Duration::from_millis(5);

pub struct Record<'a> {
    pub topic: &'a str,
    pub offset: i64,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

pub struct Reader {
    consumer: BaseConsumer<Watch>,
}

impl Reader {
    pub fn new(cluster: &Cluster, partitions: &[(&str, i32)]) -> Result<Self> {
        let mut config = cluster.brokers.consumer_config("store", &cluster.group, 64 << 20);
        config.set("auto.offset.reset", "earliest").set("enable.partition.eof", "true").set("fetch.wait.max.ms", "500");
        let consumer: BaseConsumer<Watch> = cluster.brokers.client(&config)?;
        let mut list = TopicPartitionList::new();
        // For `Offset::Beginning`, librdkafka would first wait half a second.
        partitions
            .iter()
            .try_for_each(|&(topic, partition)| list.add_partition_offset(topic, partition, Offset::Offset(0)))
            .and_then(|()| consumer.assign(&list))
            .map_err(|error| consumer.context().explain("opening the worker's topics", &error))?;
        Ok(Self { consumer })
    }

    /// Hands over records until a partition's end, or a lull after some, since the end is reported only a fetch later. A
    /// busy source leaves neither, so it also returns after a moment.
    pub fn read(&self, mut handle: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        const LULL: Duration = Duration::from_millis(5);
        let (until, mut patience) = (Instant::now() + Duration::from_millis(200), Duration::MAX);
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            match self.consumer.poll(left.min(patience)) {
                Some(Ok(message)) => handle(Record {
                    topic: message.topic(),
                    offset: message.offset(),
                    key: message.key().unwrap_or_default(),
                    value: message.payload(),
                })?,
                Some(Err(KafkaError::PartitionEOF(_))) | None => return Ok(()),
                Some(Err(error)) => {
                    std::thread::sleep(ERROR_PAUSE);
                    return Err(self.consumer.context().explain("reading the worker's topics", &error));
                }
            }
            patience = LULL;
        }
        Ok(())
    }

    /// The offset before which everything has been handed over. It steps past transaction markers.
    pub fn position(&self, topic: &str, partition: i32) -> i64 {
        match self.consumer.position().ok().and_then(|list| Some(list.find_partition(topic, partition)?.offset())) {
            Some(Offset::Offset(position)) => position,
            _ => 0,
        }
    }
}

/// Hands over every committed record that `topics` held when it was called.
pub fn read_to_end(cluster: &Cluster, topics: &[&str], handle: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
    let ends = ends_of(cluster, &partitions_of(cluster, topics)?)?;
    if ends.is_empty() {
        return Ok(());
    }
    catch_up(&Reader::new(cluster, &ends.iter().map(|(partition, _)| *partition).collect::<Vec<_>>())?, &ends, handle)
}

pub fn partitions_of<'t>(cluster: &Cluster, topics: &[&'t str]) -> Result<Vec<(&'t str, i32)>> {
    let mut partitions = Vec::new();
    for &topic in topics {
        let metadata = cluster.metadata(Some(topic))?;
        match metadata.topics().first().map_or(0, |topic| topic.partitions().len() as i32) {
            0 => return Err(Error::retry(format!("the topic {topic} is missing"), "If it was deleted, restore it")),
            count => partitions.extend((0..count).map(|number| (topic, number))),
        }
    }
    Ok(partitions)
}

/// Of those that are not empty.
pub fn ends_of<'t>(cluster: &Cluster, partitions: &[(&'t str, i32)]) -> Result<Vec<((&'t str, i32), i64)>> {
    let mut ends = Vec::new();
    for &(topic, number) in partitions {
        let (first, end) = cluster.watermarks(topic, number)?;
        ends.extend((first < end).then_some(((topic, number), end)));
    }
    Ok(ends)
}

pub fn held_up(topic: &str) -> Error {
    Error::retry(
        format!("cannot read {topic} to its end"),
        "Kafka is slow, or a transaction is open there, which should time out. If it never does, Kafka has lost its end: \
         see \"A broker that loses a commit\" in docs/guarantees.md",
    )
}

pub fn catch_up(
    reader: &Reader,
    ends: &[((&str, i32), i64)],
    mut handle: impl FnMut(Record<'_>) -> Result<()>,
) -> Result<()> {
    let mut progressed = Instant::now();
    while let Some(((topic, _), _)) = ends.iter().find(|((topic, number), end)| reader.position(topic, *number) < *end)
    {
        if progressed.elapsed() > PATIENCE {
            return Err(held_up(topic));
        }
        reader.read(|record| {
            progressed = Instant::now();
            handle(record)
        })?;
    }
    Ok(())
}
