//! Creating topics, and refusing those that could lose what the worker stores.

use std::collections::BTreeMap;

use rdkafka::admin::{AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::KafkaError;
use rdkafka::error::RDKafkaErrorCode::{TopicAlreadyExists, TopicAuthorizationFailed};
use rdkafka::metadata::Metadata;
use tidewire_sdk::{Definition, Error, Kind, OptionValue, Result};

use super::PATIENCE;
use super::cluster::Cluster;
use crate::worker_config::{InternalTopic, WorkerConfig};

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

impl Cluster {
    /// Does nothing if it exists, even for a worker that may not create topics.
    pub fn create(&self, name: &str, partitions: Count, replicas: Count, settings: &[(&str, &str)]) -> Result<()> {
        self.create_all(&[new_topic(name, partitions, replicas, settings.iter().copied())])
    }

    /// In one request, as each waits on the controller.
    fn create_all(&self, topics: &[NewTopic<'_>]) -> Result<()> {
        if topics.is_empty() {
            return Ok(());
        }
        let explain = |name: &str, error| self.explain(format_args!("creating the topic {name}"), &error);
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        let created = self.runtime.block_on(self.admin.create_topics(topics, &options));
        created.map_err(|error| explain(topics[0].name, error))?.into_iter().try_for_each(|result| match result {
            Ok(_) | Err((_, TopicAlreadyExists)) => Ok(()),
            Err((name, TopicAuthorizationFailed)) => self.ensure_exists(&name),
            Err((name, code)) => Err(explain(&name, KafkaError::AdminOp(code))),
        })
    }

    fn ensure_exists(&self, name: &str) -> Result<()> {
        match self.metadata(Some(name)) {
            Ok(metadata) if metadata.topics().iter().any(|topic| !topic.partitions().is_empty()) => Ok(()),
            Ok(_) | Err(Error::Stop(_)) => Err(Error::stop(
                format!("the topic {name} is missing or hidden, and Kafka does not let the worker create it"),
                "In Kafka's ACLs, grant Create on it unless it exists, and Read or Write as it is used",
            )),
            Err(passing) => Err(passing),
        }
    }

    /// Creates those of the worker's topics that are missing, and refuses any that could lose its records.
    pub fn prepare_internal_topics(&self, metadata: &Metadata, config: &WorkerConfig) -> Result<()> {
        self.prepare_compacted(metadata, &config.topics().map(|topic| (&*topic.name, topic)))?;
        let name = &config.configs.name;
        if self.partition_count(name)? > 1 {
            let cause = format!("the topic {name} has several partitions, so configs would have no order");
            return Err(Error::stop(cause, "Set config.storage.topic to a new topic"));
        }
        Ok(())
    }

    /// Each name comes with what it is to be like if it is missing.
    pub fn prepare_compacted(&self, metadata: &Metadata, topics: &[(&str, &InternalTopic)]) -> Result<()> {
        let mut missing = Vec::new();
        for &(name, like) in topics {
            if metadata.topics().iter().any(|existing| existing.name() == name) {
                self.ensure_compacted(name)?;
                continue;
            }
            // Small segments, because only closed ones are compacted, and a starting task reads them all.
            let mut settings = BTreeMap::from([("segment.bytes", "16777216")]);
            settings.extend(like.settings.iter().map(|(key, value)| (key.as_str(), value.trim())));
            settings.insert("cleanup.policy", "compact");
            let replicas = like.replication.unwrap_or(Count(metadata.brokers().len().clamp(1, 3) as i32));
            missing.push(new_topic(name, like.partitions, replicas, settings));
        }
        self.create_all(&missing)?;
        missing.iter().try_for_each(|topic| self.partition_count(topic.name).map(drop))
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

fn new_topic<'a>(
    name: &'a str,
    partitions: Count,
    replicas: Count,
    settings: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> NewTopic<'a> {
    let mut topic = NewTopic::new(name, partitions.0, TopicReplication::Fixed(replicas.0));
    topic.config.extend(settings);
    topic
}
