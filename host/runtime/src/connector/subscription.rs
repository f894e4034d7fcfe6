//! The topics that a sink reads.

use std::collections::BTreeMap;

use tidewire_sdk::{Config, Pattern, Result};

use super::keys::{TOPICS, TOPICS_REGEX};
use crate::kafka::cluster::Cluster;
use crate::worker_config::WorkerConfig;

pub struct Subscription {
    pub listed: Vec<String>,
    pattern: Option<Pattern>,
}

impl Subscription {
    pub fn read(config: &Config) -> Result<Self> {
        Ok(Self { listed: config.optional(&TOPICS)?.unwrap_or_default(), pattern: config.optional(&TOPICS_REGEX)? })
    }

    pub fn has(&self, topic: &str) -> bool {
        self.listed.iter().any(|listed| listed == topic)
            || self.pattern.as_ref().is_some_and(|pattern| pattern.matches(topic))
    }

    pub fn missing(&self, found: &BTreeMap<String, usize>) -> Vec<String> {
        let listed = self.listed.iter().filter(|topic| !found.contains_key(*topic)).cloned();
        listed.chain(self.pattern.iter().filter(|_| found.is_empty()).map(Pattern::to_string)).collect()
    }

    /// Those that exist, with the number of partitions of each.
    pub fn find(&self, cluster: &Cluster, worker: &WorkerConfig) -> Result<BTreeMap<String, usize>> {
        let is_own = |topic: &str| worker.topics().iter().any(|own| own.name == topic) || topic.starts_with("__");
        let is_wanted = |topic: &str| self.has(topic) && !(self.pattern.is_some() && is_own(topic));
        let metadata = cluster.metadata(None)?;
        let topics = metadata.topics().iter().filter(|topic| is_wanted(topic.name()));
        let found: BTreeMap<_, _> = topics.map(|topic| (topic.name().to_owned(), topic.partitions().len())).collect();
        // The list leaves out what the ACLs hide. Asking by name tells that from a topic that is still to come.
        let missing = self.listed.iter().find(|topic| !found.contains_key(*topic));
        missing.map(|topic| cluster.metadata(Some(topic))).transpose().map(|_| found)
    }
}
