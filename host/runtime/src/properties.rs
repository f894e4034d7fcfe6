//! The worker's properties, as a file for Kafka Connect has them.

use tidewire_sdk::{Config, Error, Finding, Result, Settings, Spec};

use crate::providers::{Author, Providers};
use crate::worker_config::WorkerConfig;

/// They tune what only Kafka Connect has. One that ends in a dot stands for all under it.
const IDLE: &[&str] = &[
    "auto.include.jmx.reporter",
    "client.id",
    "connect.protocol",
    "header.converter",
    "header.converter.",
    "inter.worker.",
    "internal.",
    "log4j.",
    "metadata.recovery.",
    "metric.reporters",
    "metrics.",
    "offset.flush.timeout.ms",
    "plugin.discovery",
    "rebalance.timeout.ms",
    "request.timeout.ms",
    "rest.advertised.listener",
    "retry.backoff.",
    "scheduled.rebalance.max.delay.ms",
    "worker.",
];
const BARE_VARIABLES: &[&str] = &[
    "BOOTSTRAP_SERVERS",
    "GROUP_ID",
    "CONFIG_STORAGE_TOPIC",
    "OFFSET_STORAGE_TOPIC",
    "STATUS_STORAGE_TOPIC",
    "KEY_CONVERTER",
    "VALUE_CONVERTER",
];
/// A key within this many slips of one of ours was meant for it.
const MOST_SLIPS: usize = 2;

/// With their references resolved, and each value checked.
pub struct Properties {
    pub settings: Settings,
    pub(crate) providers: Providers,
}

/// `CONNECT_GROUP_ID` is `group.id`, as in the container images. `__` stands for `_`, and `___` for `-`.
pub fn from_environment() -> Settings {
    // Debezium's image needs this one, and has these with no prefix.
    let bare = if std::env::var_os("CONFIG_STORAGE_TOPIC").is_some() { BARE_VARIABLES } else { &[] };
    let setting = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        let name = name.to_str()?;
        let name =
            name.strip_prefix("CONNECT_").or(bare.contains(&name).then_some(name))?.to_lowercase().replace("___", "-");
        let key = name.split("__").map(|part| part.replace('_', ".")).collect::<Vec<_>>().join("_");
        Some((key, value.into_string().ok()?))
    };
    std::env::vars_os().filter_map(setting).collect()
}

impl Properties {
    /// `others` declares the keys that the runtime does not read itself.
    pub fn read(mut settings: Settings, others: Spec) -> Result<Self> {
        let providers = Providers::read(&settings).map_err(Self::invalid)?;
        providers.resolve(&mut settings, Author::Operator).map_err(Self::invalid)?;
        let mut spec = WorkerConfig::spec();
        spec.options.extend(others.options);
        spec.refused.extend(others.refused);
        let mut findings = spec.check(&settings);
        findings.retain(|Finding { key, .. }| {
            let is_near = |name: &str| {
                strsim::damerau_levenshtein(&key.to_lowercase().replace(['_', '-'], "."), name) <= MOST_SLIPS
            };
            if spec.knows(key) {
                true
            } else if IDLE.iter().any(|idle| key == idle || idle.ends_with('.') && key.starts_with(idle)) {
                tracing::debug!("{key} has no effect here");
                false
            } else if key.len() < 200 && spec.options.iter().any(|option| is_near(option.name)) {
                true
            } else if settings.get(key).is_some_and(|value| value.trim().is_empty()) || !key.contains('.') {
                // It may be the rest of a password from the line above.
                tracing::warn!("a line of the worker's properties is no known key, and has no effect");
                false
            } else {
                tracing::warn!("the worker's key {key:.200} is unknown, and has no effect");
                false
            }
        });
        if findings.is_empty() { Ok(Self { settings, providers }) } else { Err(Self::invalid(findings)) }
    }

    pub fn config(&self) -> Config {
        Config::new(self.settings.clone())
    }

    pub fn invalid(findings: impl IntoIterator<Item = Finding>) -> Error {
        let lines: String = findings.into_iter().map(|finding| format!("\n{finding}")).collect();
        Error::stop("the worker's config is invalid", format!("Correct these:{lines}"))
    }
}
