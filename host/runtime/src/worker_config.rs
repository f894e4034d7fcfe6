//! The worker's own options, under Kafka Connect's names.

use std::time::Duration;

use tidewire_sdk::{Config, Error, Finding, Opt, Result, Settings, Spec};

use crate::kafka::topics::Count;

pub const BOOTSTRAP_SERVERS: Opt<Vec<String>> =
    Opt::new("bootstrap.servers", "Kafka brokers, as `host:port` with commas between.").default("localhost:9092");
pub const LISTENERS: Opt<String> =
    Opt::new("listeners", "Where the REST API listens. It has no authentication.").default("http://127.0.0.1:8083");
const GROUP_ID: Opt<String> =
    Opt::new("group.id", "Names the worker's topics. The newest worker of a group takes over from any other.")
        .default("tidewire");
const CONFIG_TOPIC: Opt<String> = Opt::new("config.storage.topic", "By default `<group.id>-configs`.");
const OFFSET_TOPIC: Opt<String> = Opt::new("offset.storage.topic", "By default `<group.id>-offsets`.");
const STATUS_TOPIC: Opt<String> = Opt::new("status.storage.topic", "By default `<group.id>-status`.");
const STATE_TOPIC: Opt<String> = Opt::new("state.storage.topic", "By default `<group.id>-state`.");
const REPLICATION: &str = "For the topic, if the worker creates it. By default 3, or as many brokers as there are.";
const CONFIG_REPLICATION: Opt<Count> = Opt::new("config.storage.replication.factor", REPLICATION);
const OFFSET_REPLICATION: Opt<Count> = Opt::new("offset.storage.replication.factor", REPLICATION);
const STATUS_REPLICATION: Opt<Count> = Opt::new("status.storage.replication.factor", REPLICATION);
const STATE_REPLICATION: Opt<Count> = Opt::new("state.storage.replication.factor", REPLICATION);
const EXACTLY_ONCE: Opt<&str> = Opt::choice(
    "exactly.once.source.support",
    &["enabled", "disabled"],
    "Whether sources write in Kafka transactions. Without them, a crash repeats changes, and nothing fences a \
     frozen worker: when it thaws, it can overwrite newer rows.",
);
const OFFSET_FLUSH_INTERVAL: Opt<Duration> =
    Opt::new("offset.flush.interval.ms", "How often a sink's durable offsets are stored.").default("1s");
const GRACE: Opt<Duration> =
    Opt::new("task.shutdown.graceful.timeout.ms", "How long a stopping task has to finish its batch and commit.")
        .default("20s");

pub const PLUGIN_PATH: Opt<Vec<String>> = Opt::new(
    "plugin.path",
    "Directories, with commas between. Executables named `tidewire-plugin-*` in them, or one level below, are loaded at the start.",
);
pub const PLUGIN_TIMEOUT: Opt<Duration> =
    Opt::new("plugin.timeout.ms", "How long such an executable may take over one request before it is started again.")
        .default("60s")
        .range(500, u64::MAX);

pub(crate) struct InternalTopic {
    pub name: String,
    pub replication: Option<Count>,
}

pub struct WorkerConfig {
    /// `host:port`.
    pub listen: String,
    pub(crate) brokers: String,
    pub(crate) group: String,
    pub(crate) configs: InternalTopic,
    pub(crate) offsets: InternalTopic,
    pub(crate) statuses: InternalTopic,
    pub(crate) state: InternalTopic,
    pub(crate) transactional: bool,
    pub(crate) offset_flush_interval: Duration,
    pub(crate) grace: Duration,
}

impl WorkerConfig {
    pub fn spec() -> Spec {
        Spec::new("worker", "The keys of `worker.properties`.")
            .option(&BOOTSTRAP_SERVERS)
            .option(&LISTENERS)
            .option(&GROUP_ID)
            .option(&CONFIG_TOPIC)
            .option(&OFFSET_TOPIC)
            .option(&STATUS_TOPIC)
            .option(&STATE_TOPIC)
            .option(&CONFIG_REPLICATION)
            .option(&OFFSET_REPLICATION)
            .option(&STATUS_REPLICATION)
            .option(&STATE_REPLICATION)
            .option(&EXACTLY_ONCE)
            .option(&OFFSET_FLUSH_INTERVAL)
            .option(&GRACE)
            .option(&PLUGIN_PATH)
            .option(&PLUGIN_TIMEOUT)
    }

    pub fn read(settings: Settings) -> Result<Self> {
        let findings: Vec<_> = Self::spec().check(&settings).iter().map(Finding::to_string).collect();
        if !findings.is_empty() {
            return Err(Error::stop(
                "the worker's config is invalid",
                format!("Correct these:\n{}", findings.join("\n")),
            ));
        }
        let config = Config::new(settings);
        let group = config.get(&GROUP_ID)?;
        let topic = |name: &Opt<String>, suffix, replication: &Opt<Count>| -> Result<_> {
            let name = config.optional(name)?.unwrap_or_else(|| format!("{group}-{suffix}"));
            Ok(InternalTopic { name, replication: config.optional(replication)? })
        };
        let worker = Self {
            listen: listen_address(&config.get(&LISTENERS)?)?,
            brokers: config.get(&BOOTSTRAP_SERVERS)?.join(","),
            configs: topic(&CONFIG_TOPIC, "configs", &CONFIG_REPLICATION)?,
            offsets: topic(&OFFSET_TOPIC, "offsets", &OFFSET_REPLICATION)?,
            statuses: topic(&STATUS_TOPIC, "status", &STATUS_REPLICATION)?,
            state: topic(&STATE_TOPIC, "state", &STATE_REPLICATION)?,
            transactional: config.get(&EXACTLY_ONCE)? == "enabled",
            offset_flush_interval: config.get(&OFFSET_FLUSH_INTERVAL)?,
            grace: config.get(&GRACE)?,
            group,
        };
        if std::collections::BTreeSet::from(worker.topics().map(|topic| &topic.name)).len() < 4 {
            return Err(Error::stop("two of the worker's topics have one name", "Give each *.storage.topic its own"));
        }
        Ok(worker)
    }

    pub(crate) fn topics(&self) -> [&InternalTopic; 4] {
        [&self.configs, &self.offsets, &self.statuses, &self.state]
    }
}

fn listen_address(listener: &str) -> Result<String> {
    let lower = listener.to_lowercase();
    let address = lower.strip_prefix("http://").unwrap_or(&lower).trim_end_matches('/');
    match address.rsplit_once(':').filter(|(host, port)| port.parse::<u16>().is_ok() && !host.contains(['/', ','])) {
        // As in Connect, no host means every interface.
        Some(("", port)) => Ok(format!("0.0.0.0:{port}")),
        Some(_) => Ok(address.to_owned()),
        None => {
            Err(Error::stop(format!("cannot listen on '{listener}'"), "Give one host:port; HTTPS is not supported"))
        }
    }
}
