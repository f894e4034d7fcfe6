//! Looking at the cluster, and creating topics.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode::{LeaderNotAvailable, TopicAlreadyExists, TopicAuthorizationFailed};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::groups::GroupList;
use rdkafka::metadata::Metadata;
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};
use tidewire_sdk::{Definition, Error, Kind, Offsets, OptionValue, Partition, Result};
use tokio::runtime::Handle;

use super::{Brokers, PATIENCE, Watch, members};
use crate::threads::lock;
use crate::worker_config::{InternalTopic, WorkerConfig};

const GLANCE: Duration = Duration::from_millis(20);
/// Short, since a topic that was deleted looks the same.
const LEADER_PATIENCE: Duration = Duration::from_secs(3);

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
    /// A reader must name one that it may see, though it never joins it.
    pub group: String,
    admin: AdminClient<Watch>,
    /// It reads nothing, and sees past open transactions.
    probe: BaseConsumer<Watch>,
    /// For asking about members, until that fails.
    census: Mutex<Option<BaseConsumer<Watch>>>,
    runtime: Handle,
}

impl Cluster {
    pub fn new(brokers: Brokers, group: &str, runtime: Handle) -> Result<Self> {
        let admin = brokers.client(&brokers.config("admin"))?;
        let probe = brokers.client(brokers.config("probe").set("isolation.level", "read_uncommitted"))?;
        Ok(Self { brokers, group: group.to_owned(), admin, probe, census: Mutex::default(), runtime })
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
        let metadata =
            self.probe.fetch_metadata(topic, PATIENCE).map_err(|error| self.explain("connecting", &error))?;
        let refused =
            metadata.topics().iter().find(|topic| topic.error().map(Into::into) == Some(TopicAuthorizationFailed));
        match refused.filter(|_| topic.is_some()).map(|topic| topic.name()) {
            Some(name) => {
                Err(self.explain(format_args!("looking for {name}"), &KafkaError::AdminOp(TopicAuthorizationFailed)))
            }
            None => Ok(metadata),
        }
    }

    /// Those that this worker may see.
    pub fn groups(&self) -> Result<GroupList> {
        self.probe.fetch_group_list(None, PATIENCE / 2).map_err(|error| self.explain("listing groups", &error))
    }

    /// Their client ids.
    pub fn members(&self, group: &str) -> Result<Vec<String>> {
        let kept = lock(&self.census).take();
        let census = kept.map_or_else(|| self.brokers.client(&self.brokers.config("census")), Ok)?;
        let ids = members::client_ids(census.client(), group, PATIENCE);
        let ids = ids.map_err(|error| self.explain(format_args!("describing the group {group}"), &error))?;
        // Or its reports would pile up.
        while census.poll(Duration::ZERO).is_some() {}
        *lock(&self.census) = Some(census);
        Ok(ids)
    }

    /// Waits a moment for a topic that was just created.
    pub fn partition_count(&self, topic: &str) -> Result<i32> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            match self.metadata(Some(topic))?.topics().first().map_or(0, |topic| topic.partitions().len()) {
                0 => std::thread::sleep(GLANCE),
                count => return Ok(count as i32),
            }
        }
        Err(Error::retry(format!("the topic {topic} has no partitions"), "Create it, or let the worker create topics"))
    }

    /// The first offset, and the [end](Self::end). librdkafka's own call for both can hide that one of its two requests
    /// failed, and so make a partition look empty.
    pub fn watermarks(&self, topic: &str, partition: i32) -> Result<(i64, i64)> {
        Ok((self.ask_leader(topic, partition, Offset::Beginning)?, self.end(topic, partition)?))
    }

    /// The offset after the last, counting records that are not committed yet.
    pub fn end(&self, topic: &str, partition: i32) -> Result<i64> {
        self.ask_leader(topic, partition, Offset::End)
    }

    /// It waits, since the metadata names a leader before that broker has taken up a new topic or an elected partition.
    fn ask_leader(&self, topic: &str, partition: i32, place: Offset) -> Result<i64> {
        let ask = || {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(topic, partition, place)?;
            // A request that librdkafka has had to repeat succeeds with no offset.
            match self.probe.offsets_for_times(list, PATIENCE)?.elements().first().map(TopicPartitionListElem::offset) {
                Some(Offset::Offset(offset)) => Ok(offset),
                _ => Err(KafkaError::MetadataFetch(LeaderNotAvailable)),
            }
        };
        let started = Instant::now();
        loop {
            match ask() {
                Err(KafkaError::MetadataFetch(code))
                    if is_of_new_leader(code) && started.elapsed() < LEADER_PATIENCE =>
                {
                    std::thread::sleep(GLANCE)
                }
                found => {
                    return found.map_err(|error| self.explain(format_args!("finding the end of {topic}"), &error));
                }
            }
        }
    }

    /// The ends of many partitions in one request, less those that Kafka does not know.
    pub fn ends<'a>(&self, partitions: impl IntoIterator<Item = &'a Partition>, patience: Duration) -> Option<Offsets> {
        let mut list = TopicPartitionList::new();
        for Partition { topic, number } in partitions {
            list.add_partition_offset(topic, *number, Offset::End).ok()?;
        }
        let list = (list.count() > 0).then(|| self.probe.offsets_for_times(list, patience).ok())??;
        let end = |element: &TopicPartitionListElem<'_>| match element.offset() {
            Offset::Offset(end) => {
                Some((Partition { topic: element.topic().to_owned(), number: element.partition() }, end))
            }
            _ => None,
        };
        Some(list.elements().iter().filter_map(end).collect())
    }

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

fn is_of_new_leader(code: RDKafkaErrorCode) -> bool {
    use RDKafkaErrorCode::*;
    matches!(
        code,
        NotLeaderForPartition
            | LeaderNotAvailable
            | OffsetNotAvailable
            | UnknownTopicOrPartition
            | FencedLeaderEpoch
            | UnknownLeaderEpoch
    )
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

#[cfg(test)]
mod tests {
    use rdkafka::mocking::MockCluster;
    use rdkafka::types::RDKafkaApiKey::ListOffsets;
    use rdkafka::types::RDKafkaRespErr::*;

    use super::*;
    use crate::kafka::writer::Writer;

    /// With librdkafka's mock, since a real broker is late only by chance.
    #[test]
    fn a_leader_that_is_late_to_take_up_its_partition_is_waited_for() {
        let (mock, runtime) = (MockCluster::new(1).unwrap(), tokio::runtime::Runtime::new().unwrap());
        mock.create_topic("t", 1, 1).unwrap();
        let brokers = Brokers { addresses: mock.bootstrap_servers(), common: Vec::new() };
        let mut writer = Writer::for_entries(&brokers, None).unwrap();
        writer.send_entry("t", "key", None).and_then(|()| writer.commit()).unwrap();
        let cluster = Cluster::new(brokers, "group", runtime.handle().clone()).unwrap();
        let faults = [
            RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
            RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART,
            RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE,
            // librdkafka repeats the request after this one.
            RD_KAFKA_RESP_ERR_FENCED_LEADER_EPOCH,
        ];
        for fault in faults {
            // Each bit says whether a request fails.
            for failures in 1..16 {
                let answer = |bit| if failures >> bit & 1 == 1 { fault } else { RD_KAFKA_RESP_ERR_NO_ERROR };
                mock.clear_request_errors(ListOffsets);
                mock.request_errors(ListOffsets, &[0, 1, 2, 3].map(answer));
                assert_eq!(cluster.watermarks("t", 0).unwrap(), (0, 1), "{fault:?} at {failures:04b}");
            }
        }
    }
}
