//! The keys that come with a Flink job: aliases of our keys, keys that have no effect here, and keys that are refused.

use tidewire_oceanbase_sql::{SSL_MODE, TlsMode};
use tidewire_sdk::{Config, ConfigIssue, Definition, Opt, Result, Secret, Spec};

use super::filters::{OVERRIDDEN_TABLES, OVERRIDES};
use super::keys;
use super::values::{KeyColumns, Patterns};

pub const INCLUDED_COLUMNS: Opt<Patterns> =
    keys::INCLUDED_COLUMNS.renamed("debezium.column.include.list", "The same as `column.include.list`.");
pub const EXCLUDED_COLUMNS: Opt<Patterns> =
    keys::EXCLUDED_COLUMNS.renamed("debezium.column.exclude.list", "The same as `column.exclude.list`.");
pub const KEY_COLUMNS: Opt<KeyColumns> =
    keys::KEY_COLUMNS.renamed("debezium.message.key.columns", "The same as `message.key.columns`.");

const SAME_AS_SSL_MODE: &str =
    "The same as `database.ssl.mode`. If several keys give a TLS mode, the strictest is used.";
const SSL_MODES: [Opt<&str>; 2] = [
    SSL_MODE.renamed("jdbc.properties.sslMode", SAME_AS_SSL_MODE),
    SSL_MODE.renamed("debezium.database.ssl.mode", SAME_AS_SSL_MODE),
];
const USE_SSL: Opt<bool> = Opt::new(
    "jdbc.properties.useSSL",
    "`true` is the same as `database.ssl.mode=preferred`, and `false` as `disabled`.",
);
const SSL_FLAGS: [(Opt<bool>, TlsMode); 3] = [
    (USE_SSL, TlsMode::Preferred),
    (
        Opt::new(
            "jdbc.properties.requireSSL",
            "The same as `database.ssl.mode=required`.",
        ),
        TlsMode::Required,
    ),
    (
        Opt::new(
            "jdbc.properties.verifyServerCertificate",
            "The same as `database.ssl.mode=verify_ca`.",
        ),
        TlsMode::VerifyCa,
    ),
];

/// A key that is accepted and ignored. The `note` tells the user why.
pub const fn no_effect(name: &'static str, note: &'static str) -> Definition {
    Opt::<String>::new(name, note).definition
}

const SPLIT_BY_KEY: &str = "No effect: chunks are split on the whole key, at bounds that are read from the table.";
pub const STREAMED: &str = "No effect: rows are always streamed, in batches of about 512 KB.";
pub const NO_LOCK: &str = "No effect: a snapshot takes no lock, except for a moment on a busy MySQL table with no key.";
pub const NO_ZONE: &str = "No effect: a TIMESTAMP is read as an instant, and a DATETIME as it is written.";
pub const OWN_HISTORY: &str = "No effect: definitions are kept in the worker's state topic.";

const NO_EFFECT: &[Definition] = &[
    no_effect("connector", "No effect: `connector.class` chooses the plugin."),
    no_effect("server-time-zone", NO_ZONE),
    no_effect(
        "scan.incremental.snapshot.enabled",
        "No effect: a table with a key is always read in chunks, with no lock.",
    ),
    no_effect("scan.incremental.snapshot.chunk.key-column", SPLIT_BY_KEY),
    no_effect("scan.incremental.snapshot.unbounded-chunk-first.enabled", SPLIT_BY_KEY),
    no_effect("chunk-key.even-distribution.factor.*", SPLIT_BY_KEY),
    no_effect("split-key.even-distribution.factor.*", SPLIT_BY_KEY),
    no_effect("chunk-meta.group.size", "No effect: finished chunks are forgotten."),
    no_effect("scan.snapshot.fetch.size", STREAMED),
    no_effect(
        "scan.incremental.close-idle-reader.enabled",
        "No effect: readers always close after a snapshot.",
    ),
    no_effect(
        "scan.parse.online.schema.changes.enabled",
        "No effect: gh-ost and pt-osc swaps are always followed.",
    ),
    no_effect(
        "use.legacy.json.format",
        "No effect: JSON is printed as the server prints it, in both phases.",
    ),
    no_effect("debezium.min.row.count.to.stream.result", STREAMED),
    no_effect("debezium.snapshot.fetch.size", STREAMED),
    no_effect("debezium.max.*", STREAMED),
    no_effect("debezium.poll.interval.ms", STREAMED),
    no_effect("debezium.snapshot.locking.mode", NO_LOCK),
    no_effect(
        "debezium.connect.*",
        "No effect: see `connect.timeout` and `heartbeat.interval`.",
    ),
    no_effect(
        "debezium.heartbeat.interval.ms",
        "No effect: see `heartbeat.interval` and `heartbeat.interval.ms`.",
    ),
    no_effect("debezium.database.history.*", OWN_HISTORY),
    no_effect("debezium.schema.history.*", OWN_HISTORY),
    Opt::<Secret>::new(
        "jdbc.properties.*",
        "No effect: there is no JDBC driver. For TLS, see `database.ssl.mode`.",
    )
    .definition,
];

const NO_LOG_PROXY: &str = "No LogProxy is needed. Remove it, and set hostname and port to an observer (2881) or to \
                            OceanBase's proxy (2883)";
const USE_THE_FORMAT: &str = "Set it on the format, under value.converter.";
const USE_THE_PATTERNS: &str = "Choose tables with database-name and table-name";

const REFUSED: &[(&str, &str)] = &[
    ("logproxy.*", NO_LOG_PROXY),
    ("rootserver-list", NO_LOG_PROXY),
    ("config-url", NO_LOG_PROXY),
    ("working-mode", NO_LOG_PROXY),
    ("obcdc.properties.*", NO_LOG_PROXY),
    (
        "jdbc.driver",
        "There is no JDBC driver. Remove it, and set hostname and port",
    ),
    (
        "compatible-mode",
        "Remove it for a MySQL-mode tenant. An Oracle-mode one cannot be captured: use oceanbase-query",
    ),
    ("table-list", USE_THE_PATTERNS),
    ("scan.startup.timestamp", "Use scan.startup.timestamp-millis"),
    ("debezium.table.*", USE_THE_PATTERNS),
    ("debezium.snapshot.mode", "Use scan.startup.mode"),
    ("debezium.decimal.handling.mode", USE_THE_FORMAT),
    ("debezium.bigint.unsigned.handling.mode", USE_THE_FORMAT),
    (
        "debezium.column.*",
        "Mask columns with the transform MaskField, cut them with Sql, or leave them out with column.exclude.list",
    ),
    (
        "debezium.database.ssl.*",
        "Use database.ssl.ca and database.ssl.keystore",
    ),
    (
        "debezium.*",
        "It could filter or change rows in Debezium, and would not here. Remove it",
    ),
];

/// The spec of `oceanbase-cdc`, with its own keys and Flink's.
pub fn spec() -> Spec {
    let mut spec = keys::own_spec()
        .option(&INCLUDED_COLUMNS)
        .option(&EXCLUDED_COLUMNS)
        .option(&KEY_COLUMNS)
        .option(&OVERRIDDEN_TABLES)
        .option(&OVERRIDES);
    spec.options.extend(tls_keys().chain(NO_EFFECT.iter().copied()));
    spec.refused.extend(REFUSED);
    spec
}

fn tls_keys() -> impl Iterator<Item = Definition> {
    SSL_MODES
        .into_iter()
        .map(|key| key.definition)
        .chain(SSL_FLAGS.into_iter().map(|(key, _)| key.definition))
}

/// Returns a note for each key of `config` that has no effect here.
pub fn notes(config: &Config) -> Vec<String> {
    let given = NO_EFFECT
        .iter()
        .flat_map(|option| config.keys_for(option).map(|key| (key, option.documentation)));
    let unused = given.filter(|(key, _)| tls_keys().all(|used| used.name != *key));
    unused.map(|(key, note)| format!("{key}: {note}")).collect()
}

/// Returns the strictest TLS mode that Flink's keys give, if they give any.
pub fn tls_mode(config: &Config) -> Result<Option<TlsMode>, ConfigIssue> {
    let mut strictest = None;
    for key in &SSL_MODES {
        strictest = strictest.max(TlsMode::given(config, key)?);
    }
    for (flag, mode) in &SSL_FLAGS {
        if config.validate_optional(flag)? == Some(true) {
            strictest = strictest.max(Some(*mode));
        }
    }
    if config.validate_optional(&USE_SSL)? == Some(false) {
        strictest = strictest.max(Some(TlsMode::Disabled));
    }
    Ok(strictest)
}
