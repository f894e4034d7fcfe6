//! The tests' own Kafka clients, which create, fill and read topics.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use super::*;

const KAFKA_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub enum Isolation {
    Committed,
    Uncommitted,
}

#[derive(Debug, Default)]
pub struct Record {
    pub partition: i32,
    pub key: Option<String>,
    /// The value as JSON. It is null for a tombstone, and a string if the value is not JSON.
    pub value: Value,
    pub key_bytes: Vec<u8>,
    pub value_bytes: Vec<u8>,
    /// The headers, except the checkpoint's, which differs for every record.
    pub headers: BTreeMap<String, String>,
    pub checkpoint: Option<String>,
}

pub struct Broker {
    config: ClientConfig,
    admin: AdminClient<DefaultClientContext>,
    /// One consumer for each [`Isolation`], which only asks for offsets and metadata.
    probes: [BaseConsumer; 2],
}

fn first_partition_at(topic: &str, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, 0, offset).unwrap();
    list
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn consumer_config(config: &ClientConfig, isolation: Isolation) -> ClientConfig {
    config
        .clone()
        .set(
            "isolation.level",
            ["read_committed", "read_uncommitted"][isolation as usize],
        )
        .clone()
}

impl Broker {
    pub fn new(address: &str) -> Self {
        let config = ClientConfig::new().set("bootstrap.servers", address).clone();
        let probes = [Isolation::Committed, Isolation::Uncommitted]
            .map(|level| consumer_config(&config, level).create().unwrap());
        Self {
            admin: config.create().unwrap(),
            probes,
            config,
        }
    }

    fn consumer(&self, group: &str, isolation: Isolation) -> Result<BaseConsumer> {
        let mut config = consumer_config(&self.config, isolation);
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true");
        Ok(config
            .set("fetch.wait.max.ms", "10")
            .set("fetch.queue.backoff.ms", "10")
            .create()?)
    }

    pub fn create_topic(&self, name: &str, partitions: i32) -> Result<()> {
        self.create(&NewTopic::new(name, partitions, TopicReplication::Fixed(-1)))
    }

    pub fn create_topic_with(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Result<()> {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        topic.config.extend(settings);
        self.create(&topic)
    }

    /// Creates a topic with one partition on each of `brokers`, and no other replica.
    pub fn create_topic_on(&self, name: &str, brokers: &[i32], cleanup_policy: &str) -> Result<()> {
        let replicas = Vec::from_iter(brokers.chunks(1));
        let topic = NewTopic::new(name, brokers.len() as i32, TopicReplication::Variable(&replicas));
        self.create(&topic.set("cleanup.policy", cleanup_policy))
    }

    fn create(&self, topic: &NewTopic<'_>) -> Result<()> {
        let name = topic.name;
        ensure!(
            block_on(self.admin.create_topics([topic], &AdminOptions::new()))?[0].is_ok(),
            "cannot create {name}"
        );
        wait_for("the topic", || self.end(name, Isolation::Committed).map(drop))
    }

    /// Raises the topic's number of partitions to `count`.
    pub fn add_partitions(&self, topic: &str, count: usize) -> Result<()> {
        let request = NewPartitions::new(topic, count);
        let results = block_on(self.admin.create_partitions([&request], &AdminOptions::new()))?;
        ensure!(results[0].is_ok(), "cannot add partitions to {topic}: {results:?}");
        wait_until("the partitions", || Ok(self.partition_count(topic)? == count))
    }

    /// Returns 0 for a topic that does not exist.
    pub fn partition_count(&self, topic: &str) -> Result<usize> {
        let metadata = self.probes[0].fetch_metadata(Some(topic), KAFKA_TIMEOUT)?;
        Ok(metadata.topics().iter().map(|topic| topic.partitions().len()).sum())
    }

    pub fn set_topic_setting(&self, topic: &str, key: &str, value: &str) -> Result<()> {
        let change = AlterConfig::new(ResourceSpecifier::Topic(topic)).set(key, value);
        ensure!(
            block_on(self.admin.alter_configs([&change], &AdminOptions::new()))?[0].is_ok(),
            "cannot alter {topic}"
        );
        wait_for("the setting", || {
            ensure!(self.topic_setting(topic, key)? == value, "it has not changed");
            Ok(())
        })
    }

    pub fn topic_setting(&self, topic: &str, key: &str) -> Result<String> {
        let described = block_on(
            self.admin
                .describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()),
        )?;
        Ok(described[0].as_ref().unwrap().get(key).unwrap().value.clone().unwrap())
    }

    /// Returns the end offset of partition 0. The other methods that take or return one offset also mean partition 0.
    pub fn end(&self, topic: &str, isolation: Isolation) -> Result<i64> {
        let probe = &self.probes[isolation as usize];
        // A client remembers that a topic was missing until it is made to ask again.
        let watermarks = probe.fetch_watermarks(topic, 0, Duration::from_secs(5));
        Ok(watermarks
            .inspect_err(|_| drop(probe.fetch_metadata(Some(topic), Duration::from_secs(5))))?
            .1)
    }

    /// Returns the partitions in which a transaction is open.
    pub fn open_partitions(&self, topic: &str) -> Result<Vec<i32>> {
        let mut open = Vec::new();
        self.probes[1].fetch_metadata(Some(topic), KAFKA_TIMEOUT)?;
        for partition in self.probes[0].fetch_metadata(Some(topic), KAFKA_TIMEOUT)?.topics()[0].partitions() {
            let end = |isolation: Isolation| -> Result<i64> {
                let mut list = TopicPartitionList::new();
                list.add_partition_offset(topic, partition.id(), Offset::End)?;
                let list = self.probes[isolation as usize].offsets_for_times(list, Duration::from_secs(5))?;
                let Offset::Offset(end) = list.elements()[0].offset() else {
                    anyhow::bail!("{topic} has no leader")
                };
                Ok(end)
            };
            if end(Isolation::Uncommitted)? > end(Isolation::Committed)? {
                open.push(partition.id());
            }
        }
        open.sort_unstable();
        Ok(open)
    }

    pub fn replicas(&self, topic: &str) -> Result<usize> {
        let metadata = self.probes[0].fetch_metadata(Some(topic), KAFKA_TIMEOUT)?;
        let Some(partition) = metadata.topics()[0].partitions().first() else {
            anyhow::bail!("{topic} is missing")
        };
        Ok(partition.replicas().len())
    }

    pub fn wait_for_end(&self, topic: &str, isolation: Isolation, at_least: i64) -> Result<i64> {
        wait_for(&format!("{topic} to reach offset {at_least}"), || {
            let end = self.end(topic, isolation)?;
            ensure!(end >= at_least, "it ends at {end}");
            Ok(end)
        })
    }

    /// Deletes the records before `offset`, as retention does.
    pub fn delete_before(&self, topic: &str, offset: i64) -> Result<()> {
        Ok(block_on(
            self.admin
                .delete_records(&first_partition_at(topic, Offset::Offset(offset)), &AdminOptions::new()),
        )
        .map(drop)?)
    }

    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        ensure!(
            block_on(self.admin.delete_topics(&[topic], &AdminOptions::new()))?[0].is_ok(),
            "cannot delete {topic}"
        );
        wait_for("the topic to go", || {
            ensure!(
                self.probes[0]
                    .fetch_metadata(None, KAFKA_TIMEOUT)?
                    .topics()
                    .iter()
                    .all(|own| own.name() != topic),
                "it is there"
            );
            Ok(())
        })
    }

    pub fn delete_group(&self, group: &str) -> Result<()> {
        ensure!(
            block_on(self.admin.delete_groups(&[group], &AdminOptions::new()))?[0].is_ok(),
            "cannot delete {group}"
        );
        Ok(())
    }

    pub fn group_offset(&self, group: &str, topic: &str) -> Result<Option<i64>> {
        let offsets = self
            .consumer(group, Isolation::Committed)?
            .committed_offsets(first_partition_at(topic, Offset::Invalid), KAFKA_TIMEOUT)?;
        Ok(offsets.elements()[0].offset().to_raw().filter(|&offset| offset >= 0))
    }

    pub fn set_group_offset(&self, group: &str, topic: &str, offset: i64) -> Result<()> {
        Ok(self
            .consumer(group, Isolation::Committed)?
            .commit(&first_partition_at(topic, Offset::Offset(offset)), CommitMode::Sync)?)
    }

    /// Produces pairs of a key and a value. An empty key or value is sent as null.
    pub fn produce(&self, topic: &str, records: impl IntoIterator<Item = (String, String)>) -> Result<()> {
        self.produce_bytes(
            topic,
            records.into_iter().map(|(key, value)| (key.into(), value.into())),
        )
    }

    pub fn produce_bytes(&self, topic: &str, records: impl IntoIterator<Item = (Vec<u8>, Vec<u8>)>) -> Result<()> {
        self.send(topic, None, records)
    }

    pub fn produce_to(
        &self,
        topic: &str,
        partition: i32,
        records: impl IntoIterator<Item = (String, String)>,
    ) -> Result<()> {
        self.send(
            topic,
            Some(partition),
            records.into_iter().map(|(key, value)| (key.into(), value.into())),
        )
    }

    fn send(
        &self,
        topic: &str,
        partition: Option<i32>,
        records: impl IntoIterator<Item = (Vec<u8>, Vec<u8>)>,
    ) -> Result<()> {
        let mut config = self.config.clone();
        config
            .set("enable.idempotence", "true")
            .set("compression.type", "zstd")
            .set("linger.ms", "200");
        config
            .set("partitioner", "murmur2_random")
            .set("message.max.bytes", "100000000");
        let producer: BaseProducer = config.create()?;
        for (key, value) in records {
            let [key, payload] = [&key, &value].map(|bytes| Some(bytes.as_slice()).filter(|bytes| !bytes.is_empty()));
            producer
                .send(BaseRecord {
                    key,
                    payload,
                    partition,
                    ..BaseRecord::to(topic)
                })
                .map_err(|(error, _)| error)?;
        }
        Ok(producer.flush(KAFKA_TIMEOUT)?)
    }

    /// Produces one record with a header.
    pub fn produce_with_header(&self, topic: &str, (key, value): (&[u8], &[u8]), header: (&str, &str)) -> Result<()> {
        let producer: BaseProducer = self.config.create()?;
        let headers = OwnedHeaders::new().insert(Header {
            key: header.0,
            value: Some(header.1),
        });
        let record = BaseRecord::to(topic).key(key).payload(value).headers(headers);
        producer.send(record).map_err(|(error, _)| error)?;
        Ok(producer.flush(KAFKA_TIMEOUT)?)
    }

    /// Returns all that the topic holds now, partition by partition.
    pub fn read(&self, topic: &str, isolation: Isolation) -> Result<Vec<Record>> {
        let consumer = self.consumer("tests", isolation)?;
        let mut records = Vec::new();
        for partition in consumer.fetch_metadata(Some(topic), KAFKA_TIMEOUT)?.topics()[0].partitions() {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(topic, partition.id(), Offset::Beginning)?;
            consumer.assign(&list)?;
            loop {
                let message = match consumer.poll(KAFKA_TIMEOUT).expect("a record or the end") {
                    Err(KafkaError::PartitionEOF(_)) => break,
                    message => message?,
                };
                let headers = message.headers().into_iter().flat_map(Headers::iter);
                let mut headers = BTreeMap::from_iter(
                    headers.map(|header| (header.key.to_owned(), text(header.value.unwrap_or_default()))),
                );
                records.push(Record {
                    partition: partition.id(),
                    key: message.key().map(text),
                    value: message.payload().map_or(Value::Null, |bytes| {
                        serde_json::from_slice(bytes).unwrap_or_else(|_| text(bytes).into())
                    }),
                    key_bytes: message.key().unwrap_or_default().to_vec(),
                    value_bytes: message.payload().unwrap_or_default().to_vec(),
                    checkpoint: headers.remove("__tidewire.checkpoint"),
                    headers,
                });
            }
        }
        Ok(records)
    }

    /// Waits until the topic has at least `count` committed records, and returns them all.
    pub fn wait_for_records(&self, topic: &str, count: usize) -> Result<Vec<Record>> {
        wait_for(&format!("{count} records in {topic}"), || {
            let partitions = self.probes[0].fetch_metadata(Some(topic), KAFKA_TIMEOUT)?.topics()[0]
                .partitions()
                .len();
            // Reading is slow, so it is skipped while the end offset of a single partition shows that there are too few
            // records.
            ensure!(
                partitions > 1 || self.end(topic, Isolation::Committed)? >= count as i64,
                "it is too short"
            );
            let records = self.read(topic, Isolation::Committed)?;
            ensure!(records.len() >= count, "it has {}", records.len());
            Ok(records)
        })
    }
}
