//! The worker's own options, under Kafka Connect's names.

use std::time::Duration;

use tidewire_sdk::{Error, Opt, Plugins, Result, Secret, Settings, Spec};

use crate::connector::clients::{ALLOWLIST, Clients, POLICY, read_policy};
use crate::kafka::Brokers;
use crate::kafka::settings::{check_mechanism, is_about_security, translate};
use crate::kafka::topics::Count;
use crate::prefixes::take_prefixed;
use crate::properties::Properties;
use crate::providers::{OF_PROVIDERS, PROVIDERS};
use crate::site::Site;

pub const BOOTSTRAP_SERVERS: Opt<Vec<String>> =
    Opt::new("bootstrap.servers", "Kafka brokers, as `host:port` with commas between.").default("localhost:9092");
const GROUP_ID: Opt<String> =
    Opt::new("group.id", "Workers with the same one are a cluster, and share its topics and tasks.")
        .default("tidewire");
pub const ADVERTISED_HOST: Opt<String> =
    Opt::new("rest.advertised.host.name", "The host in this worker's id. By default, where it listens.");
const ADVERTISED_PORT: Opt<u64> = Opt::new("rest.advertised.port", "Likewise, the port.").range(1, 65_535);
const SESSION_TIMEOUT: Opt<Duration> =
    Opt::new("session.timeout.ms", "How long a worker may be silent before its tasks move.")
        .default("8s")
        .range(1000, 3_600_000);
const HEARTBEAT_INTERVAL: Opt<Duration> =
    Opt::new("heartbeat.interval.ms", "How often it tells Kafka that it is alive.")
        .default("500ms")
        .range(10, 3_600_000);
const CONFIG_TOPIC: Opt<String> = Opt::new("config.storage.topic", "By default `<group.id>-configs`.");
const OFFSET_TOPIC: Opt<String> = Opt::new("offset.storage.topic", "By default `<group.id>-offsets`.");
const STATUS_TOPIC: Opt<String> = Opt::new("status.storage.topic", "By default `<group.id>-status`.");
const STATE_TOPIC: Opt<String> = Opt::new("state.storage.topic", "By default `<group.id>-state`.");
const REPLICATION: &str = "For the topic, if the worker creates it. By default 3, or as many brokers as there are.";
const CONFIG_REPLICATION: Opt<Count> = Opt::new("config.storage.replication.factor", REPLICATION);
const OFFSET_REPLICATION: Opt<Count> = Opt::new("offset.storage.replication.factor", REPLICATION);
const STATUS_REPLICATION: Opt<Count> = Opt::new("status.storage.replication.factor", REPLICATION);
const STATE_REPLICATION: Opt<Count> = Opt::new("state.storage.replication.factor", REPLICATION);
const OFFSET_PARTITIONS: Opt<Count> =
    Opt::new("offset.storage.partitions", "For the topic, if the worker creates it.").default("1");
const STATUS_PARTITIONS: Opt<Count> = OFFSET_PARTITIONS.renamed("status.storage.partitions", "Likewise.").default("1");
const TOPIC_SETTINGS: [&str; 4] = ["config.storage.*", "offset.storage.*", "status.storage.*", "state.storage.*"];
const EXACTLY_ONCE: Opt<&str> = Opt::choice(
    "exactly.once.source.support",
    &["enabled", "disabled", "preparing"],
    "Whether sources write in Kafka transactions. Without them, a crash repeats changes, and nothing fences a \
     frozen worker: when it thaws, it can overwrite newer rows. `preparing` is `enabled`.",
);
const OFFSET_FLUSH_INTERVAL: Opt<Duration> =
    Opt::new("offset.flush.interval.ms", "How often a sink's durable offsets are stored.").default("1s");
const GRACE: Opt<Duration> =
    Opt::new("task.shutdown.graceful.timeout.ms", "How long a stopping task has to finish its batch and commit.")
        .default("20s");

const STALL_AFTER: Opt<Duration> =
    Opt::new("task.stall.timeout.ms", "How long a running task may get nowhere before its status says so.")
        .default("60s")
        .range(500, u64::MAX);
const CREATES_TOPICS: Opt<bool> =
    Opt::new("topic.creation.enable", "Whether sources create their topics.").default("true");
const TRACKS_TOPICS: Opt<bool> =
    Opt::new("topic.tracking.enable", "Whether it lists the topics that each connector uses.").default("true");
const RESETS_TOPICS: Opt<bool> =
    Opt::new("topic.tracking.allow.reset", "Whether such a list may be emptied.").default("true");
const CONVERTERS: [Opt<String>; 2] = [
    Opt::new("value.converter*", "The format of a connector that names none, and its options."),
    Opt::new("key.converter*", "The same for keys, unless the connector names a format that is no Java converter."),
];
const SECURITY: [Opt<Secret>; 3] = [
    Opt::new("security.protocol", "`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`, for all of its Kafka clients."),
    Opt::new("sasl.*", "As for Java's client or librdkafka, with PLAIN or SCRAM."),
    Opt::new("ssl.*", "Likewise, with stores in PEM or PKCS #12."),
];
const CLIENTS: [&str; 3] = ["producer.*", "consumer.*", "admin.*"];

pub const PLUGIN_PATH: Opt<Vec<String>> = Opt::new(
    "plugin.path",
    "Directories, with commas between. Executables named `tidewire-plugin-*` in them, or one level below, are loaded at the start.",
);
pub const PLUGIN_TIMEOUT: Opt<Duration> =
    Opt::new("plugin.timeout.ms", "How long such an executable may take over one request before it is started again.")
        .default("60s")
        .range(500, u64::MAX);

pub fn machine_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

pub struct InternalTopic {
    pub name: String,
    pub partitions: Count,
    pub replication: Option<Count>,
    pub settings: Settings,
}

pub struct WorkerConfig {
    pub(crate) brokers: Brokers,
    pub(crate) group: String,
    pub(crate) site: Site,
    pub(crate) machine: String,
    advertised: (Option<String>, Option<u64>),
    pub(crate) session_timeout: Duration,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) configs: InternalTopic,
    pub(crate) offsets: InternalTopic,
    pub(crate) statuses: InternalTopic,
    pub(crate) state: InternalTopic,
    pub(crate) transactional: bool,
    pub(crate) offset_flush_interval: Duration,
    pub(crate) grace: Duration,
    pub(crate) stall_after: Duration,
    pub(crate) creates_topics: bool,
    pub(crate) tracks_topics: bool,
    pub(crate) resets_topics: bool,
}

impl WorkerConfig {
    pub fn spec() -> Spec {
        let about = "The keys of `worker.properties`. `CONNECT_GROUP_ID` in the environment is `group.id`, and so on. An unknown \
                     key is refused if it is nearly one of these, and otherwise has no effect.";
        let mut spec = Spec::new("worker", about)
            .option(&BOOTSTRAP_SERVERS)
            .option(&GROUP_ID)
            .option(&ADVERTISED_HOST)
            .option(&ADVERTISED_PORT)
            .option(&SESSION_TIMEOUT)
            .option(&HEARTBEAT_INTERVAL)
            .option(&CONFIG_TOPIC)
            .option(&OFFSET_TOPIC)
            .option(&STATUS_TOPIC)
            .option(&STATE_TOPIC)
            .option(&CONFIG_REPLICATION)
            .option(&OFFSET_REPLICATION)
            .option(&STATUS_REPLICATION)
            .option(&STATE_REPLICATION)
            .option(&OFFSET_PARTITIONS)
            .option(&STATUS_PARTITIONS)
            .option(&EXACTLY_ONCE)
            .option(&OFFSET_FLUSH_INTERVAL)
            .option(&GRACE)
            .option(&STALL_AFTER)
            .option(&CREATES_TOPICS)
            .option(&TRACKS_TOPICS)
            .option(&RESETS_TOPICS)
            .option(&PLUGIN_PATH)
            .option(&PLUGIN_TIMEOUT)
            .option(&PROVIDERS)
            .option(&OF_PROVIDERS)
            .option(&POLICY)
            .option(&ALLOWLIST);
        let family = |name, documentation| Opt::<Secret>::new(name, documentation).definition;
        spec.options
            .extend(TOPIC_SETTINGS.map(|name| family(name, "Other settings of that topic, if the worker creates it.")));
        spec.options.extend(CONVERTERS.map(|option| option.definition));
        spec.options.extend(SECURITY.map(|option| option.definition));
        spec.options.extend(CLIENTS.map(|name| family(name, "For that Kafka client of every task.")));
        spec
    }

    pub fn read(properties: &Properties) -> Result<Self> {
        let (config, mut settings) = (properties.config(), properties.settings.clone());
        let group = config.get(&GROUP_ID)?;
        let security = settings.extract_if(.., |key, _| is_about_security(key)).collect();
        let common = translate(&security).map_err(Properties::invalid)?;
        if let Some(finding) = check_mechanism(&common) {
            return Err(Properties::invalid([finding]));
        }
        let transactional = config.get(&EXACTLY_ONCE)? != "disabled";
        let site = Site {
            providers: properties.providers.clone(),
            converters: settings
                .extract_if(.., |key, _| key.starts_with("key.converter") || key.starts_with("value.converter"))
                .collect(),
            clients: Clients::of_worker(&mut settings, &common).map_err(Properties::invalid)?,
            overridable: read_policy(&config).map_err(|finding| Properties::invalid([finding]))?,
            lacks_transactions: !transactional,
            is_guarded: config.optional(&PROVIDERS)?.is_some()
                || settings.keys().any(|key| key.starts_with("rest.user.")),
            ..Site::default()
        };
        let mut topic = |name: &Opt<String>, suffix, replication: &Opt<Count>, partitions| -> Result<_> {
            let mut settings = take_prefixed(&mut settings, name.name().trim_end_matches("topic"));
            if settings.contains_key("file.filename") {
                return Err(Error::stop(
                    "offsets are kept in Kafka, and not in offset.storage.file.filename",
                    "Remove it",
                ));
            }
            settings.retain(|key, _| !["topic", "partitions", "replication.factor"].contains(&key.as_str()));
            let name = config.optional(name)?.unwrap_or_else(|| format!("{group}-{suffix}"));
            Ok(InternalTopic { name, partitions, replication: config.optional(replication)?, settings })
        };
        let mut worker = Self {
            brokers: Brokers { addresses: config.get(&BOOTSTRAP_SERVERS)?.join(","), common },
            site,
            machine: machine_name(),
            advertised: (config.optional(&ADVERTISED_HOST)?, config.optional(&ADVERTISED_PORT)?),
            session_timeout: config.get(&SESSION_TIMEOUT)?,
            heartbeat_interval: config.get(&HEARTBEAT_INTERVAL)?,
            configs: topic(&CONFIG_TOPIC, "configs", &CONFIG_REPLICATION, Count(1))?,
            offsets: topic(&OFFSET_TOPIC, "offsets", &OFFSET_REPLICATION, config.get(&OFFSET_PARTITIONS)?)?,
            statuses: topic(&STATUS_TOPIC, "status", &STATUS_REPLICATION, config.get(&STATUS_PARTITIONS)?)?,
            state: topic(&STATE_TOPIC, "state", &STATE_REPLICATION, Count(1))?,
            transactional,
            offset_flush_interval: config.get(&OFFSET_FLUSH_INTERVAL)?,
            grace: config.get(&GRACE)?,
            stall_after: config.get(&STALL_AFTER)?,
            creates_topics: config.get(&CREATES_TOPICS)?,
            tracks_topics: config.get(&TRACKS_TOPICS)?,
            resets_topics: config.get(&RESETS_TOPICS)?,
            group,
        };
        worker.site.topics = worker.topics().map(|topic| topic.name.clone());
        if std::collections::BTreeSet::from(worker.topics().map(|topic| &topic.name)).len() < 4 {
            return Err(Error::stop("two of the worker's topics have one name", "Give each *.storage.topic its own"));
        }
        if worker.heartbeat_interval >= worker.session_timeout {
            return Err(Error::stop("heartbeat.interval.ms is not under session.timeout.ms", "Lower it"));
        }
        Ok(worker)
    }

    pub fn with_plugins(mut self, plugins: Plugins) -> Self {
        self.site.plugins = plugins;
        self
    }

    pub fn site(&self) -> &Site {
        &self.site
    }

    pub(crate) fn topics(&self) -> [&InternalTopic; 4] {
        [&self.configs, &self.offsets, &self.statuses, &self.state]
    }

    /// Of a source's one task.
    pub(crate) fn transactional_id(&self, connector: &str) -> Option<String> {
        self.transactional.then(|| format!("{}-{connector}-0", self.group))
    }

    /// Of a worker that listens at `address`.
    pub(crate) fn worker_id(&self, address: &str) -> String {
        let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
        let host = if matches!(host, "0.0.0.0" | "[::]") { &self.machine } else { host };
        let port = self.advertised.1.map_or(port.to_owned(), |port| port.to_string());
        format!("{}:{port}", self.advertised.0.as_deref().unwrap_or(host))
    }
}
