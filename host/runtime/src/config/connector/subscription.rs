//! The topics that a sink reads.

use std::collections::BTreeMap;

use rdkafka::metadata::Metadata;
use tidewire_sdk::connector_keys::{TOPICS, TOPICS_REGEX};
use tidewire_sdk::{Config, Pattern, Result};

use crate::config::worker::WorkerConfig;
use crate::kafka::cluster::KafkaCluster;

/// The beginnings of the names of the topics in which sources keep their checkpoints and their histories.
pub const CHECKPOINT_TOPIC_PREFIX: &str = "_tidewire-checkpoints-";
pub const HISTORY_TOPIC_PREFIX: &str = "_tidewire-history-";

pub fn is_history_topic(topic: &str) -> bool {
    topic.starts_with(HISTORY_TOPIC_PREFIX)
}

pub struct Subscription {
    /// The topics that `topics` names. It is empty if the sink has `topics.regex`.
    pub listed: Vec<String>,
    pattern: Option<Pattern>,
}

impl Subscription {
    pub fn read(config: &Config) -> Result<Self> {
        Ok(Self {
            listed: config.get_optional(&TOPICS)?.unwrap_or_default(),
            pattern: config.get_optional(&TOPICS_REGEX)?,
        })
    }

    /// Whether `topic` is listed, or matches the pattern.
    pub fn has(&self, topic: &str) -> bool {
        self.listed.iter().any(|listed| listed == topic)
            || self.pattern.as_ref().is_some_and(|pattern| pattern.matches(topic))
    }

    /// The listed topics that are not among the `found` ones, and the pattern if no topic matches it.
    pub fn missing(&self, found: &BTreeMap<String, usize>) -> Vec<String> {
        let mut missing: Vec<_> = self
            .listed
            .iter()
            .filter(|topic| !found.contains_key(*topic))
            .cloned()
            .collect();
        if found.is_empty()
            && let Some(pattern) = &self.pattern
        {
            missing.push(pattern.to_string());
        }
        missing
    }

    /// The subscribed topics that exist, with the number of partitions of each.
    pub(crate) fn find(&self, cluster: &KafkaCluster, worker: &WorkerConfig) -> Result<BTreeMap<String, usize>> {
        self.find_in(&cluster.metadata(None)?, cluster, worker)
    }

    /// The subscribed topics among those in `metadata`, with the number of partitions of each.
    pub(crate) fn find_in(
        &self,
        metadata: &Metadata,
        cluster: &KafkaCluster,
        worker: &WorkerConfig,
    ) -> Result<BTreeMap<String, usize>> {
        let is_own = |topic: &str| {
            let prefixes = ["__", CHECKPOINT_TOPIC_PREFIX, HISTORY_TOPIC_PREFIX];
            worker.topics().iter().any(|own| own.name == topic) || prefixes.iter().any(|own| topic.starts_with(own))
        };
        let is_wanted = |topic: &str| self.has(topic) && !(self.pattern.is_some() && is_own(topic));
        let topics = metadata.topics().iter().filter(|topic| is_wanted(topic.name()));
        let found: BTreeMap<_, _> = topics
            .map(|topic| (topic.name().to_owned(), topic.partitions().len()))
            .collect();
        // A listed topic that was not found is asked for by name, because the list of all topics leaves out those that
        // the ACLs hide. Asking by name gives an error for a hidden topic, and no error for a topic that does not exist
        // yet.
        if let Some(missing) = self.listed.iter().find(|topic| !found.contains_key(*topic)) {
            cluster.metadata(Some(missing))?;
        }
        Ok(found)
    }
}
