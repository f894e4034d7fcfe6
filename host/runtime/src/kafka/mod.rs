//! Kafka clients, set up as Kafka Connect's would be rather than by librdkafka's defaults.
//! Everything here blocks, and belongs on a thread of its own.

pub mod cluster;
pub mod group_offsets;
mod members;
pub mod reader;
pub mod settings;
pub mod topics;
pub mod writer;

use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use tidewire_sdk::{Error, Result};

use crate::threads::lock;

/// How long Kafka may take over one request, or leave a queue standing, before it is taken to be down.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// A user's client settings, under librdkafka's names.
pub type Overrides = Vec<(String, String)>;

#[derive(Clone)]
pub struct Brokers {
    pub addresses: String,
    /// For every client.
    pub common: Overrides,
}

impl Brokers {
    #[must_use]
    pub fn with(&self, overrides: &[(String, String)]) -> Self {
        Self { addresses: self.addresses.clone(), common: [&self.common, overrides].concat() }
    }

    fn config(&self, role: &str) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.addresses)
            .set("client.id", format!("tidewire-{role}"))
            .set("enable.metrics.push", "false")
            .set("socket.nagle.disable", "true")
            .set("socket.keepalive.enable", "true")
            // A new client also waits half of this between its first connection and its second.
            .set("reconnect.backoff.ms", "20")
            .set("reconnect.backoff.max.ms", "1000")
            .extend(self.common.iter().cloned());
        config
    }

    /// For a consumer that is told its partitions, and commits only when told to.
    pub fn consumer_config(&self, role: &str, group: &str, memory_budget: u64) -> ClientConfig {
        // librdkafka decompresses a whole fetch before it looks at its queue's limit, and JSON can grow a hundredfold.
        let fetch_bytes = (memory_budget / 512).to_string();
        let mut config = self.config(role);
        config
            .set("group.id", group)
            .set("group.protocol", "classic")
            .set("session.timeout.ms", PATIENCE.as_millis().to_string())
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed")
            .set("check.crcs", "true")
            // It limits nothing that is read, but librdkafka refuses a fetch size below it. This is the least budget's.
            .set("message.max.bytes", "8192")
            .set("fetch.max.bytes", &fetch_bytes)
            .set("max.partition.fetch.bytes", fetch_bytes)
            .set("queued.max.messages.kbytes", (memory_budget / 16 / 1024).to_string())
            .set("queued.min.messages", (memory_budget / 4096).to_string())
            .set("fetch.queue.backoff.ms", "5")
            // A broker refuses fetches for a moment after it has created a topic.
            .set("fetch.error.backoff.ms", "50")
            .set("fetch.wait.max.ms", "100");
        config
    }

    /// A client and the [`Watch`] on it.
    pub fn client<T: FromClientConfigAndContext<Watch>>(&self, config: &ClientConfig) -> Result<T> {
        let (trouble, undelivered, assignment) = Default::default();
        let watch = Watch { brokers: self.addresses.clone(), trouble, undelivered, assignment };
        config.create_with_context(watch).map_err(|error| {
            let why = match error {
                // Its own text has the value.
                KafkaError::ClientConfig(_, why, ..) => why,
                other => other.to_string(),
            };
            Error::stop(
                format!("cannot create a Kafka client: {why}"),
                "Correct bootstrap.servers or the client's settings",
            )
        })
    }
}

/// Hears what librdkafka reports on the side, which says more than the timeouts that its calls return.
pub struct Watch {
    brokers: String,
    trouble: Mutex<Option<String>>,
    undelivered: Mutex<Option<writer::Undelivered>>,
    assignment: Mutex<Option<usize>>,
}

impl Watch {
    /// How many partitions the group gave this consumer, if it has rebalanced since the last call.
    pub fn take_assignment(&self) -> Option<usize> {
        lock(&self.assignment).take()
    }

    /// Sorts an error that came while `doing` something.
    pub fn explain(&self, doing: impl Display, error: &KafkaError) -> Error {
        use RDKafkaErrorCode::*;
        let code = match error {
            KafkaError::Transaction(error) => Some(error.code()),
            KafkaError::AdminOp(code) => Some(*code),
            other => other.rdkafka_error_code(),
        };
        let trouble = lock(&self.trouble).take().map(|trouble| format!(" ({trouble})")).unwrap_or_default();
        let cause = format!("Kafka at {} failed while {doing}: {error}{trouble}", self.brokers);
        match code {
            Some(TopicAuthorizationFailed) => {
                Error::stop(cause, "In Kafka's ACLs, grant Describe on that topic, and Read or Write as it is used")
            }
            Some(GroupAuthorizationFailed) => Error::stop(cause, "In Kafka's ACLs, grant Read on that group"),
            Some(TransactionalIdAuthorizationFailed) => {
                Error::stop(cause, "In Kafka's ACLs, grant Write on that transactional id")
            }
            Some(ClusterAuthorizationFailed) => {
                Error::stop(cause, "In Kafka's ACLs, grant Write on the topics, or IdempotentWrite on the cluster")
            }
            Some(
                InvalidTopic
                | InvalidPartitions
                | InvalidReplicationFactor
                | InvalidRecord
                | InvalidConfig
                | InvalidTransactionTimeout
                | PolicyViolation,
            ) => Error::stop(cause, "Correct the config or the topic"),
            Some(InvalidSessionTimeout) => {
                Error::stop(cause, "Keep session.timeout.ms within the brokers' group.min.session.timeout.ms and .max")
            }
            Some(InconsistentGroupProtocol) => {
                Error::stop(cause, "Stop the other members of that group, or choose another group.id")
            }
            Some(Fenced | ProducerFenced | InvalidProducerEpoch) => {
                Error::retry(cause, "The transaction timed out, or another worker is taking over")
            }
            Some(UnknownMemberId | IllegalGeneration) => {
                Error::retry(cause, "Stop the other consumers in this connector's group")
            }
            _ if trouble.contains("SASL") => {
                Error::retry(cause, "Check the login, sasl.mechanism and security.protocol")
            }
            _ if trouble.contains("SSL") => {
                Error::retry(cause, "Check security.protocol, the truststore and the keystore")
            }
            _ => Error::retry(cause, "Check bootstrap.servers, and that the brokers are running and reachable"),
        }
    }
}

impl ClientContext for Watch {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        use RDKafkaErrorCode::{AllBrokersDown, PartitionEOF};
        // The one follows a report that says why, and the other is no trouble.
        if !matches!(error.rdkafka_error_code(), Some(AllBrokersDown | PartitionEOF)) {
            tracing::debug!("librdkafka: {reason}");
            *lock(&self.trouble) = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Watch {
    fn post_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(partitions) = rebalance {
            *lock(&self.assignment) = Some(partitions.count());
        }
    }
}
