//! Looking at the cluster, and creating topics.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use tidewire_sdk::{Definition, Error, Kind, OptionValue, Result};
use tokio::runtime::Handle;

use super::{Brokers, PATIENCE, Watch};
use crate::worker_config::WorkerConfig;

/// Of partitions or replicas. -1 leaves it to the broker.
#[derive(Clone, Copy)]
pub struct Count(pub i32);

impl OptionValue for Count {
    const KIND: Kind = Kind::Number;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        let count = text.trim().parse().ok().filter(|count| matches!(count, -1 | 1..=10_000));
        count.map(Self).ok_or("expected 1 to 10000, or -1 for the broker's default".into())
    }
}

pub struct Cluster {
    pub brokers: Brokers,
    admin: AdminClient<Watch>,
    /// It reads nothing, and sees past open transactions.
    probe: BaseConsumer<Watch>,
    runtime: Handle,
}

impl Cluster {
    pub fn new(brokers: Brokers, runtime: Handle) -> Result<Self> {
        let admin = brokers.client(&brokers.config("admin"))?;
        let probe = brokers.client(brokers.config("probe").set("isolation.level", "read_uncommitted"))?;
        Ok(Self { brokers, admin, probe, runtime })
    }

    fn explain(&self, doing: impl std::fmt::Display, error: &KafkaError) -> Error {
        // The watch hears nothing unless the client is polled.
        while self.probe.poll(Duration::from_millis(100)).is_some() {}
        self.probe.context().explain(doing, error)
    }

    pub fn id(&self) -> Option<String> {
        self.probe.client().fetch_cluster_id(PATIENCE)
    }

    /// Of one topic, or of all.
    pub fn metadata(&self, topic: Option<&str>) -> Result<Metadata> {
        self.probe.fetch_metadata(topic, PATIENCE).map_err(|error| self.explain("connecting", &error))
    }

    /// Waits a moment for a topic that was just created.
    pub fn partition_count(&self, topic: &str) -> Result<i32> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            match self.metadata(Some(topic))?.topics().first().map_or(0, |topic| topic.partitions().len()) {
                0 => std::thread::sleep(Duration::from_millis(20)),
                count => return Ok(count as i32),
            }
        }
        Err(Error::retry(format!("the topic {topic} has no partitions"), "Create it, or let the worker create topics"))
    }

    /// The first offset, and the one after the last, counting records that are not committed yet.
    pub fn watermarks(&self, topic: &str, partition: i32) -> Result<(i64, i64)> {
        let watermarks = self.probe.fetch_watermarks(topic, partition, PATIENCE);
        watermarks.map_err(|error| self.explain(format_args!("finding the end of {topic}"), &error))
    }

    /// Does nothing if it exists. A worker that may not create topics goes on, in case someone else has.
    pub fn create(&self, name: &str, partitions: Count, replicas: Count, settings: &[(&str, &str)]) -> Result<()> {
        use RDKafkaErrorCode::{TopicAlreadyExists, TopicAuthorizationFailed};
        let mut topic = NewTopic::new(name, partitions.0, TopicReplication::Fixed(replicas.0));
        topic.config.extend(settings);
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        let created = self.runtime.block_on(self.admin.create_topics([&topic], &options));
        match created.map(|results| results.into_iter().find_map(Result::err)) {
            Ok(None | Some((_, TopicAlreadyExists | TopicAuthorizationFailed))) => Ok(()),
            Ok(Some((_, code))) => Err(KafkaError::AdminOp(code)),
            Err(error) => Err(error),
        }
        .map_err(|error| self.explain(format_args!("creating the topic {name}"), &error))
    }

    /// Creates those of the worker's topics that are missing, and refuses any that could lose its records.
    pub fn prepare_internal_topics(&self, config: &WorkerConfig) -> Result<()> {
        let metadata = self.metadata(None)?;
        let fitting = Count(metadata.brokers().len().clamp(1, 3) as i32);
        for topic in config.topics() {
            let Some(existing) = metadata.topics().iter().find(|existing| existing.name() == topic.name) else {
                // Small segments, because only closed ones are compacted, and a starting task reads them all.
                let settings = [("cleanup.policy", "compact"), ("segment.bytes", "16777216")];
                self.create(&topic.name, Count(1), topic.replication.unwrap_or(fitting), &settings)?;
                continue;
            };
            if topic.name == config.configs.name && existing.partitions().len() != 1 {
                let cause = format!("the topic {} has several partitions, so configs would have no order", topic.name);
                return Err(Error::stop(cause, "Set config.storage.topic to a new topic"));
            }
            self.ensure_compacted(&topic.name)?;
        }
        Ok(())
    }

    fn ensure_compacted(&self, topic: &str) -> Result<()> {
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        let described =
            self.runtime.block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options));
        let described = described.map_err(|error| self.explain(format_args!("describing {topic}"), &error))?;
        // A worker that may not see the setting has to trust it.
        match described.iter().flatten().find_map(|resource| resource.get("cleanup.policy")?.value.as_deref()) {
            None | Some("compact") => Ok(()),
            Some(policy) => Err(Error::stop(
                format!("the topic {topic} has cleanup.policy={policy}, so Kafka would delete what the worker stores"),
                "Set cleanup.policy=compact on it",
            )),
        }
    }
}
