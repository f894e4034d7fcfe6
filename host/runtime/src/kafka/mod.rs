//! Kafka clients, set up as Kafka Connect's would be rather than by librdkafka's defaults.
//! Everything here blocks, and belongs on a thread of its own.

pub mod reader;
pub mod topics;
pub mod writer;

use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};
use tidewire_sdk::{Error, Finding, Result, Settings};

use crate::threads::lock;

/// How long Kafka may take over one request, or leave a queue standing, before it is taken to be down.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// A user's client settings, under librdkafka's names.
pub type Overrides = Vec<(String, String)>;

/// The guarantees rest on these, or the host sets them by other options.
const RESERVED: &[&str] = &[
    "acks",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "metadata.broker.list",
    "partitioner",
    "queue.buffering.max.kbytes",
    "request.required.acks",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "transactional.id",
    // It would load code from any path that a REST request names.
    "plugin.library.paths",
];

pub fn check_overrides(settings: &Settings) -> (Overrides, Vec<Finding>) {
    let (mut overrides, mut findings) = (Vec::new(), Vec::new());
    for (typed, value) in settings {
        // Java's names, and librdkafka's aliases of those that the host has defaults for.
        let key = match typed.as_str() {
            "max.request.size" => "message.max.bytes",
            "compression.type" => "compression.codec",
            "queue.buffering.max.ms" => "linger.ms",
            "fetch.message.max.bytes" => "max.partition.fetch.bytes",
            other => other,
        };
        // librdkafka also takes its topic settings with this prefix.
        let bare = key.trim_start_matches("topic.");
        if RESERVED.contains(&bare) || ["ssl.", "sasl.", "security."].iter().any(|prefix| bare.starts_with(prefix)) {
            findings.push(Finding::new(typed, "this cannot be overridden"));
            continue;
        }
        match ClientConfig::new().set(key, value.trim()).create_native_config() {
            Ok(_) => overrides.push((key.to_owned(), value.trim().to_owned())),
            Err(KafkaError::ClientConfig(_, why, ..)) => {
                findings.push(Finding::new(typed, format!("librdkafka says: {why}")))
            }
            Err(_) => findings.push(Finding::new(typed, "librdkafka cannot take it")),
        }
    }
    (overrides, findings)
}

#[derive(Clone)]
pub struct Brokers(pub String);

impl Brokers {
    fn config(&self, role: &str) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.0)
            .set("client.id", format!("tidewire-{role}"))
            .set("enable.metrics.push", "false")
            .set("socket.nagle.disable", "true")
            .set("socket.keepalive.enable", "true")
            .set("reconnect.backoff.max.ms", "1000");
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
            .set("message.max.bytes", "8192")
            .set("fetch.max.bytes", &fetch_bytes)
            .set("max.partition.fetch.bytes", fetch_bytes)
            .set("queued.max.messages.kbytes", (memory_budget / 8 / 1024).to_string())
            .set("queued.min.messages", (memory_budget / 4096).to_string())
            .set("fetch.queue.backoff.ms", "5")
            .set("fetch.wait.max.ms", "100");
        config
    }

    /// A client and the [`Watch`] on it.
    pub fn client<T: FromClientConfigAndContext<Watch>>(&self, config: &ClientConfig) -> Result<T> {
        let watch = Watch { brokers: self.0.clone(), trouble: Mutex::default(), undelivered: Mutex::default() };
        config.create_with_context(watch).map_err(|error| {
            Error::stop(format!("cannot create a Kafka client: {error}"), "Correct bootstrap.servers or the overrides")
        })
    }
}

/// Hears what librdkafka reports on the side, which says more than the timeouts that its calls return.
pub struct Watch {
    brokers: String,
    trouble: Mutex<Option<String>>,
    undelivered: Mutex<Option<writer::Undelivered>>,
}

impl Watch {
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
            Some(
                TopicAuthorizationFailed
                | GroupAuthorizationFailed
                | ClusterAuthorizationFailed
                | TransactionalIdAuthorizationFailed,
            ) => Error::stop(cause, "Grant the worker that right in Kafka's ACLs"),
            Some(
                InvalidTopic
                | InvalidPartitions
                | InvalidReplicationFactor
                | InvalidRecord
                | InvalidConfig
                | InvalidTransactionTimeout
                | PolicyViolation,
            ) => Error::stop(cause, "Correct the config or the topic"),
            Some(Fenced | ProducerFenced | InvalidProducerEpoch) => {
                Error::retry(cause, "The transaction timed out, or another worker is taking over")
            }
            Some(UnknownMemberId | IllegalGeneration) => {
                Error::retry(cause, "Stop the other consumers in this connector's group")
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

impl ConsumerContext for Watch {}
