//! The two sinks' options, under Flink's names where it has them.

use std::time::Duration;

use tidewire_obkv_client::Policy;
use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Config, Finding, Intake, Opt, OptionValue, Secret, Spec};

use crate::ObkvHbase;
use crate::access::{self, Access};
use crate::flat::{self, Flat};
use crate::nested::{FAMILIES, Nested};

pub const TABLE_NAME: Opt<String> = Opt::new(
    "table-name",
    "The HBase table, whose families are the tables `<name>$<family>`. `{database}`, `{table}` and `{topic}` stand for those of the change.",
)
.default("{table}");
const LOSSY: Opt<&str> = Opt::choice(
    "lossy.values",
    &["fail", "allow"],
    "What to do with a time that is finer than a cell's milliseconds. Flink cuts it.",
);
const PROPERTIES: Opt<Secret> = Opt::new(
    "hbase.properties",
    "As `key=value;...`. Only `rpc.execute.timeout` has an effect: a request's limit, by default 10000 ms.",
);
const TIMEOUT: Opt<Duration> = Opt::new("rpc.execute.timeout", "").default("10s").range(100, 3_600_000);

const SYNC_WRITE: Opt<bool> = Opt::new("sync-write", "Whether to write each message by itself.").default("false");
const FLUSH_INTERVAL: Opt<Duration> = Opt::new(
    "buffer-flush.interval",
    "How long a batch may wait to be full. With 0, whatever has arrived is written at once.",
)
.default("0");
const FLUSH_SIZE: Opt<u64> =
    Opt::new("buffer-flush.buffer-size", "The most messages in a batch.").default("1000").range(1, 100_000);
const MAX_RETRIES: Opt<u64> =
    Opt::new("max-retries", "Further tries at a request before the task backs off and starts over.")
        .default("3")
        .range(0, 1000);

const BUFFER_SIZE: Opt<u64> = FLUSH_SIZE.renamed("bufferSize", "The most messages in a batch.").default("5000");
const RETRY_TIMES: Opt<u64> = MAX_RETRIES.renamed("maxRetryTimes", MAX_RETRIES.definition.documentation).default("5");
const RETRY_INTERVAL: Opt<Duration> =
    Opt::new("retryIntervalMs", "The pause between those.").default("1000").range(0, 600_000);

pub fn spec(kind: ObkvHbase) -> Spec {
    let shared = |name, summary| {
        access::declare(Spec::new(name, summary)).option(&TABLE_NAME).option(&LOSSY).option(&PROPERTIES)
    };
    match kind {
        ObkvHbase::Nested => {
            shared("obkv-hbase", "Writes a row key and nested objects as HBase column families, by OBKV.")
                .option(&FAMILIES)
                .option(&SYNC_WRITE)
                .option(&FLUSH_INTERVAL)
                .option(&FLUSH_SIZE)
                .option(&MAX_RETRIES)
        }
        ObkvHbase::Flat => {
            flat::declare(shared("obkv-hbase2", "Writes flat rows to one HBase column family, by OBKV."))
                .option(&BUFFER_SIZE)
                .option(&RETRY_TIMES)
                .option(&RETRY_INTERVAL)
        }
    }
}

pub enum Layout {
    Nested(Nested),
    Flat(Flat),
}

impl Layout {
    /// Those that the config names.
    pub fn families(&self) -> Vec<&str> {
        match self {
            Self::Nested(nested) => nested.declared().collect(),
            Self::Flat(flat) => vec![flat.family()],
        }
    }
}

pub struct Options {
    pub access: Access,
    /// With placeholders.
    pub target: TableName,
    pub layout: Layout,
    pub cuts_times: bool,
    pub policy: Policy,
    pub intake: Intake,
}

impl Options {
    pub fn read(kind: ObkvHbase, config: &Config) -> Result<Self, Finding> {
        let (access, mut intake) = (Access::read(config)?, Intake::default());
        let timeout = properties(config).into_iter().find(|(key, _)| key == TIMEOUT.name());
        let timeout = timeout.map_or(Config::default().needed(&TIMEOUT), |(key, value)| {
            Duration::parse(&TIMEOUT.definition, &value)
                .map_err(|why| Finding::new(PROPERTIES.name(), format!("{key}: {why}")))
        })?;
        let (layout, most, retries, pause) = match kind {
            ObkvHbase::Nested => {
                let most = if config.needed(&SYNC_WRITE)? { 1 } else { config.needed(&FLUSH_SIZE)? };
                (intake.least_messages, intake.linger_ms) =
                    (most as usize, config.needed(&FLUSH_INTERVAL)?.as_millis() as u64);
                (Layout::Nested(Nested::read(config)?), most, config.needed(&MAX_RETRIES)?, Duration::from_secs(1))
            }
            ObkvHbase::Flat => (
                Layout::Flat(Flat::read(config)?),
                config.needed(&BUFFER_SIZE)?,
                config.needed(&RETRY_TIMES)?,
                config.needed(&RETRY_INTERVAL)?,
            ),
        };
        intake.most_messages = Some(most as usize);
        let table = config.needed(&TABLE_NAME)?;
        if table.contains('$') {
            return Err(Finding::new(TABLE_NAME.name(), "it has a $. Give the name before that, without the family"));
        }
        let (target, cuts_times) = (TableName::new("", table), config.needed(&LOSSY)? == "allow");
        Ok(Self { access, target, layout, cuts_times, policy: Policy { timeout, retries, pause }, intake })
    }
}

fn properties(config: &Config) -> Vec<(String, String)> {
    let pairs = config.as_typed(&PROPERTIES).unwrap_or_default().split(';').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.trim().to_lowercase(), value.to_owned())).collect()
}

pub fn idle_properties(config: &Config) -> Option<Finding> {
    let idle: Vec<_> = properties(config).into_iter().map(|(key, _)| key).filter(|key| key != TIMEOUT.name()).collect();
    (!idle.is_empty()).then(|| {
        Finding::new(PROPERTIES.name(), format!("these tune Java's client, and have no effect: {}", idle.join(", ")))
    })
}
