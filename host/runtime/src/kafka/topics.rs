//! Creating topics, and refusing an existing topic that could lose what the worker stores in it.

use std::collections::BTreeMap;

use rdkafka::admin::{
    AdminOptions, ConfigResource, NewTopic, OwnedResourceSpecifier, ResourceSpecifier, TopicReplication, TopicResult,
};
use rdkafka::error::KafkaError;
use rdkafka::error::RDKafkaErrorCode::{
    InvalidConfig, InvalidReplicationFactor, InvalidRequest, PolicyViolation, TopicAlreadyExists,
    TopicAuthorizationFailed,
};
use rdkafka::metadata::Metadata;
use tidewire_sdk::{Definition, Error, Kind, OptionValue, Result, Settings};

use super::cluster::KafkaCluster;
use super::limits::{DEFAULT_RECORD_BYTES, REQUEST_TIMEOUT};

const DEFAULT_REPLICAS: i32 = 3;

/// A number of partitions or of replicas. -1 means the broker's default.
#[derive(Clone, Copy)]
pub struct CountOrDefault(pub i32);

/// A compacted topic in which the worker stores its own records, and how to create it if it is missing.
#[derive(Clone)]
pub struct InternalTopic {
    pub name: String,
    pub partitions: CountOrDefault,
    pub replication: Option<CountOrDefault>,
    /// Other settings of the topic, such as `min.insync.replicas`.
    pub settings: Settings,
}

impl OptionValue for CountOrDefault {
    const KIND: Kind = Kind::Number;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        let count = text
            .trim()
            .parse()
            .ok()
            .filter(|count| matches!(count, -1 | 1..=10_000));
        count
            .map(Self)
            .ok_or("expected 1 to 10000, or -1 for the broker's default".into())
    }
}

impl KafkaCluster {
    /// Creates a topic for rows, and returns whether it was missing.
    ///
    /// If the topic exists, this succeeds even for a worker that may not create topics. With no number of `replicas`,
    /// the topic gets three, or as many as there are brokers.
    pub fn create(
        &self,
        name: &str,
        partitions: CountOrDefault,
        replicas: Option<CountOrDefault>,
        settings: &[(&str, &str)],
    ) -> Result<bool> {
        const RECORD_LIMIT: &str = "max.message.bytes";
        let record_bytes = DEFAULT_RECORD_BYTES.to_string();
        let mut own_limit = Some((RECORD_LIMIT, record_bytes.as_str()));
        if settings.iter().any(|(key, _)| *key == RECORD_LIMIT) {
            own_limit = None;
        }
        loop {
            let settings = settings.iter().copied().chain(own_limit).collect();
            let topic = TopicRequest {
                name,
                partitions,
                replicas,
                settings,
            };
            let results = create_with_most_replicas(&[topic], |topics| self.request_creation(topics))?;
            let Some(result) = results.into_iter().next() else {
                return Ok(false);
            };
            match result {
                // A managed cluster may refuse so high a `max.message.bytes`. The request is then repeated without it,
                // and the topic gets the cluster's own limit.
                Err((_, PolicyViolation | InvalidConfig | InvalidRequest)) if own_limit.is_some() => own_limit = None,
                result => return self.was_created(result),
            }
        }
    }

    /// Asks Kafka to create all `topics`, and returns the result for each. It makes only one request, because each
    /// request waits for the controller.
    fn request_creation(&self, topics: &[NewTopic<'_>]) -> Result<Vec<TopicResult>> {
        let Some(first) = topics.first() else {
            return Ok(Vec::new());
        };
        let options = AdminOptions::new()
            .request_timeout(Some(REQUEST_TIMEOUT))
            .operation_timeout(Some(REQUEST_TIMEOUT));
        let results = self.ask_controller(|| self.runtime.block_on(self.admin.create_topics(topics, &options)));
        results.map_err(|error| self.explain(format_args!("creating the topic {}", first.name), &error))
    }

    fn was_created(&self, result: TopicResult) -> Result<bool> {
        match result {
            Ok(_) => Ok(true),
            Err((_, TopicAlreadyExists)) => Ok(false),
            Err((name, TopicAuthorizationFailed)) => self.ensure_exists(&name).map(|()| false),
            Err((name, code)) => {
                Err(self.explain(format_args!("creating the topic {name}"), &KafkaError::AdminOp(code)))
            }
        }
    }

    fn ensure_exists(&self, name: &str) -> Result<()> {
        match self.metadata(Some(name)) {
            Ok(metadata) if metadata.topics().iter().any(|topic| !topic.partitions().is_empty()) => Ok(()),
            Ok(_) | Err(Error::Stop(_)) => Err(Error::stop(
                format!("the topic {name} is missing or hidden, and Kafka does not let the worker create it"),
                "In Kafka's ACLs, grant Create on it unless it exists, and Read or Write as it is used",
            )),
            Err(transient) => Err(transient),
        }
    }

    /// Creates the missing ones of `topics`, and refuses an existing one that is not compacted.
    pub fn prepare_compacted(&self, metadata: &Metadata, topics: &[&InternalTopic]) -> Result<()> {
        let mut missing = Vec::new();
        for topic in topics {
            let name = topic.name.as_str();
            if metadata.topics().iter().any(|existing| existing.name() == name) {
                self.ensure_compacted(name)?;
                continue;
            }
            // Segments are small, because Kafka compacts only closed segments, and a starting task reads the whole
            // topic.
            let mut settings = BTreeMap::from([("segment.bytes", "16777216")]);
            settings.extend(topic.settings.iter().map(|(key, value)| (key.as_str(), value.trim())));
            settings.insert("cleanup.policy", "compact");
            let settings = settings.into_iter().collect();
            missing.push(TopicRequest {
                name,
                partitions: topic.partitions,
                replicas: topic.replication,
                settings,
            });
        }
        for result in create_with_most_replicas(&missing, |topics| self.request_creation(topics))? {
            self.was_created(result)?;
        }
        missing
            .iter()
            .try_for_each(|topic| self.partition_count(topic.name).map(drop))
    }

    /// The configs of those `topics` for which Kafka shows one.
    fn configs_of(&self, topics: &[&str]) -> Result<Vec<ConfigResource>> {
        let Some(first) = topics.first() else {
            return Ok(Vec::new());
        };
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        let resources = Vec::from_iter(topics.iter().map(|topic| ResourceSpecifier::Topic(topic)));
        let described =
            self.ask_controller(|| self.runtime.block_on(self.admin.describe_configs(&resources, &options)));
        let described = described.map_err(|error| self.explain(format_args!("describing {first}"), &error))?;
        Ok(described.into_iter().flatten().collect())
    }

    /// The topic's `cleanup.policy`, or `None` if Kafka does not show it.
    pub fn cleanup_policy(&self, topic: &str) -> Result<Option<String>> {
        Ok(self
            .configs_of(&[topic])?
            .iter()
            .find_map(|resource| resource.get("cleanup.policy")?.value.clone()))
    }

    /// The `delete.retention.ms` of each of `topics` that Kafka shows to be compacted.
    pub fn delete_retentions(&self, topics: &[&str]) -> Result<BTreeMap<String, i64>> {
        let mut retentions = BTreeMap::new();
        for resource in self.configs_of(topics)? {
            let setting = |name| resource.get(name)?.value.as_deref();
            if let OwnedResourceSpecifier::Topic(topic) = &resource.specifier
                && setting("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
                && let Some(retention_ms) = setting("delete.retention.ms").and_then(|text| text.parse().ok())
            {
                retentions.insert(topic.clone(), retention_ms);
            }
        }
        Ok(retentions)
    }

    pub fn ensure_compacted(&self, topic: &str) -> Result<()> {
        // If the worker may not see `cleanup.policy`, it assumes that the topic is compacted.
        match self.cleanup_policy(topic)?.as_deref() {
            None | Some("compact") => Ok(()),
            Some(policy) => Err(Error::stop(
                format!("the topic {topic} has cleanup.policy={policy}, so Kafka would delete what the worker stores"),
                "Set cleanup.policy=compact on it",
            )),
        }
    }
}

/// A topic to create.
struct TopicRequest<'a> {
    name: &'a str,
    partitions: CountOrDefault,
    /// The number of replicas, or `None` for three, or as many as there are brokers.
    replicas: Option<CountOrDefault>,
    settings: Vec<(&'a str, &'a str)>,
}

/// Creates `topics` through `request`, and returns the last result for each.
///
/// A topic with no number of replicas is asked for with three, and then with one less each time that the controller
/// refuses. Only the controller knows the number of brokers, because the metadata leaves out those that are down.
fn create_with_most_replicas(
    topics: &[TopicRequest<'_>],
    mut request: impl FnMut(&[NewTopic<'_>]) -> Result<Vec<TopicResult>>,
) -> Result<Vec<TopicResult>> {
    let mut results = Vec::new();
    let mut pending: Vec<_> = topics.iter().collect();
    let mut default_replicas = DEFAULT_REPLICAS;
    while !pending.is_empty() {
        let mut new_topics = Vec::new();
        for topic in &pending {
            let replicas = TopicReplication::Fixed(topic.replicas.map_or(default_replicas, |count| count.0));
            let mut new_topic = NewTopic::new(topic.name, topic.partitions.0, replicas);
            new_topic.config.extend(&topic.settings);
            new_topics.push(new_topic);
        }
        let mut refused = Vec::new();
        for result in request(&new_topics)? {
            if let Err((name, InvalidReplicationFactor)) = &result
                && default_replicas > 1
                && let Some(&topic) = pending
                    .iter()
                    .find(|topic| topic.name == name && topic.replicas.is_none())
            {
                refused.push(topic);
            } else {
                results.push(result);
            }
        }
        pending = refused;
        default_replicas -= 1;
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_gets_three_replicas_or_one_for_each_registered_broker_unless_it_has_its_own_number() {
        let topic = |name, replicas| TopicRequest {
            name,
            partitions: CountOrDefault(1),
            replicas,
            settings: Vec::new(),
        };
        let topics = [
            topic("configs", None),
            topic("state", None),
            topic("own", Some(CountOrDefault(2))),
        ];
        for brokers in 1..=5 {
            let mut created = BTreeMap::new();
            let mut requests = 0;
            let controller = |topics: &[NewTopic<'_>]| {
                requests += 1;
                let create = |topic: &NewTopic<'_>| match topic.replication {
                    TopicReplication::Fixed(replicas) if replicas <= brokers => {
                        assert!(created.insert(topic.name.to_owned(), replicas).is_none());
                        Ok(topic.name.to_owned())
                    }
                    _ => Err((topic.name.to_owned(), InvalidReplicationFactor)),
                };
                Ok(topics.iter().map(create).collect())
            };
            let results = create_with_most_replicas(&topics, controller).unwrap();

            assert_eq!([created["configs"], created["state"]], [brokers.min(3); 2]);
            assert_eq!(created.get("own"), if brokers < 2 { None } else { Some(&2) });
            assert_eq!(results.len(), 3);
            assert_eq!(results.iter().filter(|result| result.is_ok()).count(), created.len());
            assert_eq!(requests, 4 - brokers.min(3));
        }
    }
}
