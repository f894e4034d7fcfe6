//! The keys of Debezium's MySQL connector, and their translation to those of `oceanbase-cdc`. A key that is not listed
//! here is refused.

use std::time::Duration;

use tidewire_oceanbase_sql::{PASSWORD, SSL_CA, SSL_KEYSTORE, SSL_KEYSTORE_PASSWORD, SSL_MODE, USERNAME};
use tidewire_sdk::connector_keys::TOPIC_PREFIX;
use tidewire_sdk::{Config, ConfigIssue, Definition, Kind, Opt, Secret, Settings, Spec};

use super::filters::{self, FILTER, FLINK_PREFIX};
use super::flink::{NO_LOCK, NO_ZONE, OWN_HISTORY, STREAMED, no_effect};
use super::keys::*;
use super::values::{Patterns, split_patterns};

pub const CLASS: &str = "io.debezium.connector.mysql.MySqlConnector";

const CONNECT_MILLIS: Opt<Duration> = CONNECT_TIMEOUT
    .renamed("connect.timeout.ms", CONNECT_TIMEOUT.definition.documentation)
    .default("30000");

/// Each of Debezium's keys, with the key of `oceanbase-cdc` that it is translated to.
const RENAMED: &[(Definition, &str)] = &[
    (
        HOSTNAME
            .renamed("database.hostname", HOSTNAME.definition.documentation)
            .required()
            .definition,
        HOSTNAME.name(),
    ),
    (
        PORT.renamed("database.port", PORT.definition.documentation)
            .default("3306")
            .definition,
        PORT.name(),
    ),
    (
        USERNAME
            .renamed("database.user", "The user to log in as.")
            .required()
            .definition,
        USERNAME.name(),
    ),
    (
        PASSWORD
            .renamed("database.password", "The password of `database.user`.")
            .definition,
        PASSWORD.name(),
    ),
    (
        SERVER_ID
            .renamed("database.server.id", SERVER_ID.definition.documentation)
            .definition,
        SERVER_ID.name(),
    ),
    (
        PARALLELISM
            .renamed("snapshot.max.threads", PARALLELISM.definition.documentation)
            .default("1")
            .definition,
        PARALLELISM.name(),
    ),
    (CONNECT_MILLIS.definition, CONNECT_TIMEOUT.name()),
];

/// The keys that `oceanbase-cdc` has under the same names. Some have other defaults here.
const SHARED: &[Definition] = &[
    EXCLUDED_DATABASES.definition,
    INCLUDED_TABLES.definition,
    EXCLUDED_TABLES.definition,
    INCLUDED_COLUMNS.definition,
    EXCLUDED_COLUMNS.definition,
    KEY_COLUMNS.definition,
    SCHEMA_CHANGES.default("true").definition,
    HEARTBEAT_MESSAGES.definition,
    TRANSACTIONS.definition,
    SSL_MODE.definition,
    SSL_CA.definition,
    SSL_KEYSTORE.definition,
    SSL_KEYSTORE_PASSWORD.definition,
    NEW_TABLES.default("false").definition,
    CASCADES.definition,
    DDL_FROM.definition,
    LOG.definition,
    RPC_PORT.definition,
    RPC_ADDRESSES.definition,
    SYS_USERNAME.definition,
    SYS_PASSWORD.definition,
    SYS_HOSTNAME.definition,
    SYS_PORT.definition,
    UNLOGGED_CHANGES.definition,
    REREAD_AFTER_DDL.definition,
    FILTER.definition,
    CHUNK_SIZE.definition,
    MAX_ROWS_PER_SECOND.definition,
];

/// The keys that `oceanbase-cdc` has as Flink passes them to Debezium, with a prefix.
const PREFIXED: &[Definition] = &[
    filters::OVERRIDDEN_TABLES
        .renamed(
            "snapshot.select.statement.overrides",
            filters::OVERRIDDEN_TABLES.definition.documentation,
        )
        .definition,
    filters::OVERRIDES
        .renamed(
            "snapshot.select.statement.overrides.*",
            filters::OVERRIDES.definition.documentation,
        )
        .definition,
];

const INCLUDED_DATABASES: Opt<Patterns> = Opt::new(
    "database.include.list",
    "A comma-separated list of regular expressions. Only the databases that match one are captured.",
);
const SNAPSHOT_MODE: Opt<&str> = Opt::choice(
    "snapshot.mode",
    &[
        "initial",
        "initial_only",
        "when_needed",
        "no_data",
        "schema_only",
        "recovery",
        "schema_only_recovery",
        "never",
    ],
    "What a connector with no stored offset reads. `when_needed` is the same as `initial`: if the log has been purged, \
     the task stops and asks for a snapshot.",
);

const FORMAT_DEFAULT_HELP: &str = "Sets the default for the format's option of the same name.";
/// The keys that Debezium has on its connector, and Tidewire on the format.
const FORMAT_OPTIONS: &[Definition] = &[
    Opt::choice(
        "decimal.handling.mode",
        &["precise", "string", "double"],
        FORMAT_DEFAULT_HELP,
    )
    .definition,
    Opt::choice(
        "bigint.unsigned.handling.mode",
        &["long", "precise"],
        FORMAT_DEFAULT_HELP,
    )
    .definition,
    Opt::choice(
        "binary.handling.mode",
        &["bytes", "base64", "base64-url-safe", "hex"],
        FORMAT_DEFAULT_HELP,
    )
    .definition,
    Opt::choice(
        "time.precision.mode",
        &[
            "adaptive_time_microseconds",
            "connect",
            "isostring",
            "microseconds",
            "nanoseconds",
        ],
        FORMAT_DEFAULT_HELP,
    )
    .definition,
    Opt::<bool>::new("tombstones.on.delete", FORMAT_DEFAULT_HELP)
        .default("true")
        .definition,
];
const FIELD_NAMES: Opt<&str> = Opt::choice(
    "field.name.adjustment.mode",
    &["none", "avro", "avro_unicode"],
    "How the format `avro` changes column names that are not valid Avro names.",
);

/// A key that accepts only Debezium's default.
const fn default_only(name: &'static str, value: &'static [&'static str]) -> Definition {
    Opt::choice(name, value, "Only Debezium's default is supported.").definition
}

const FIXED: &[Definition] = &[
    default_only("skipped.operations", &["t"]),
    default_only("include.query", &["false"]),
    default_only("include.schema.comments", &["false"]),
    default_only("table.ignore.builtin", &["true"]),
    default_only("skip.messages.without.change", &["false"]),
    default_only("topic.delimiter", &["."]),
    default_only("topic.heartbeat.prefix", &["__debezium-heartbeat"]),
    default_only("topic.transaction", &["transaction"]),
];

const NO_SKIPPING: &str = "No effect: an event that cannot be read stops the task.";
const RETRIED: &str = "No effect: after a transient error, the task tries again without limit.";
const NO_DRIVER: &str = "No effect: there is no JDBC driver.";

const NO_EFFECT: &[Definition] = &[
    Opt::<Secret>::new("schema.history.internal*", OWN_HISTORY).definition,
    Opt::<Secret>::new("database.history*", OWN_HISTORY).definition,
    no_effect("max.batch.size", STREAMED),
    no_effect("max.queue.size*", STREAMED),
    no_effect("poll.interval.ms", STREAMED),
    no_effect("binlog.buffer.size", STREAMED),
    no_effect("snapshot.fetch.size", STREAMED),
    no_effect("min.row.count.to.stream.results", STREAMED),
    no_effect("snapshot.lock*", NO_LOCK),
    no_effect("snapshot.delay.ms", "No effect: a snapshot starts at once."),
    no_effect(
        "incremental.snapshot.*",
        "No effect: see `scan.incremental.snapshot.chunk.size`.",
    ),
    no_effect("read.only", "No effect: nothing is written to the source."),
    no_effect("event.deserialization.failure.handling.mode", NO_SKIPPING),
    no_effect("event.processing.failure.handling.mode", NO_SKIPPING),
    no_effect("inconsistent.schema.handling.mode", NO_SKIPPING),
    no_effect("connect.keep.alive*", RETRIED),
    no_effect("errors.max.retries", RETRIED),
    no_effect("retriable.restart.connector.wait.ms", RETRIED),
    no_effect("database.allowPublicKeyRetrieval", NO_DRIVER),
    no_effect("database.protocol", NO_DRIVER),
    no_effect("database.jdbc.driver", NO_DRIVER),
    no_effect("database.connectionTimeZone", NO_ZONE),
    no_effect("database.serverTimezone", NO_ZONE),
    no_effect("driver.connectionTimeZone", NO_ZONE),
    no_effect(
        "schema.name.adjustment.mode",
        "No effect: in Avro, the names of schemas are always made legal.",
    ),
    no_effect(
        "extended.headers.enabled",
        "No effect: messages have no `__debezium.context` headers.",
    ),
    no_effect("custom.metric.tags", "No effect: there is no JMX."),
];

const REFUSED: &[(&str, &str)] = &[
    (
        "column.mask.*",
        "Mask the column with the transform MaskField, or leave it out with column.exclude.list",
    ),
    ("column.truncate.*", "Cut the column with the transform Sql"),
    (
        "snapshot.include.collection.list",
        "Set snapshot.mode=no_data, and POST the tables to /connectors/{name}/snapshots",
    ),
    ("gtid.source.*", "Every transaction in the log is read. Remove it"),
    (
        "signal.*",
        "Remove it. To ask for a snapshot, POST to /connectors/{name}/snapshots",
    ),
    (
        "converters",
        "Java classes cannot run here. Cast columns with the transform Sql",
    ),
    ("post.processors", "Java classes cannot run here. Use transforms"),
    (
        "topic.naming.strategy",
        "Java classes cannot run here. Use the transform RegexRouter",
    ),
    ("database.server.name", "Rename it to topic.prefix"),
    (
        "database.ssl.truststore*",
        "Give the CA certificates in PEM as database.ssl.ca",
    ),
];

pub fn spec() -> Spec {
    let about = "`oceanbase-cdc` with the keys and defaults of Debezium's MySQL connector.";
    let mut spec = Spec::new(CLASS, about).alias("MySqlConnector").alias("MySql");
    spec.options.extend(RENAMED.iter().map(|(option, _)| option));
    let mut spec = spec.option(&SNAPSHOT_MODE).option(&INCLUDED_DATABASES);
    spec.options.extend(
        [
            SHARED,
            PREFIXED,
            FORMAT_OPTIONS,
            &[FIELD_NAMES.definition],
            FIXED,
            NO_EFFECT,
        ]
        .concat(),
    );
    spec.refused.extend(REFUSED);
    spec
}

const SYSTEM_DATABASES: &str = "mysql,sys,information_schema,performance_schema,oceanbase";

/// The option's text as the user typed it, or else its default. Blank text counts as not given, except in a secret.
fn text_or_default(config: &Config, option: &Definition) -> Option<String> {
    let mut named = Opt::<String>::new("", "");
    named.definition = *option;
    let is_given = |text: &&str| !text.trim().is_empty() || option.kind == Kind::Secret;
    config
        .raw_value(&named)
        .filter(is_given)
        .or(option.default)
        .map(str::to_owned)
}

/// Returns the issues with each key of `oceanbase-cdc` replaced by the Debezium key that the user typed.
pub fn with_debezium_keys(issues: Vec<ConfigIssue>) -> Vec<ConfigIssue> {
    let derived = [
        (INCLUDED_DATABASES.definition, DATABASE_NAME.name()),
        (INCLUDED_TABLES.definition, TABLE_NAME.name()),
    ];
    let rename_key = |ConfigIssue { key, message }| match RENAMED.iter().chain(&derived).find(|(_, own)| *own == key) {
        Some((debezium, _)) => ConfigIssue::new(debezium.name, message),
        None => ConfigIssue::new(key.strip_prefix(FLINK_PREFIX).unwrap_or(&key), message),
    };
    issues.into_iter().map(rename_key).collect()
}

/// Translates a config with Debezium's keys to one for `oceanbase-cdc`.
pub fn translate(config: &Config) -> Config {
    let pairs = RENAMED
        .iter()
        .copied()
        .chain(SHARED.iter().map(|option| (*option, option.name)));
    let mut own: Settings = pairs
        .filter_map(|(option, name)| Some((name.to_owned(), text_or_default(config, &option)?)))
        .collect();
    for key in PREFIXED.iter().flat_map(|option| config.keys_for(option)) {
        let value = config.value_of(key).unwrap_or_default();
        own.insert(format!("{FLINK_PREFIX}{key}"), value.to_owned());
    }
    let included = text_or_default(config, &INCLUDED_DATABASES.definition).unwrap_or(".*".into());
    let included: Vec<_> = split_patterns(&included).collect();
    let excluded = format!(
        "{SYSTEM_DATABASES},{}",
        config.raw_value(&EXCLUDED_DATABASES).unwrap_or_default()
    );
    let mode = match config.get(&SNAPSHOT_MODE).unwrap_or_default() {
        "initial" | "when_needed" => "initial",
        "initial_only" => "snapshot",
        "never" => "earliest-offset",
        _ => "latest-offset",
    };
    let derived = [
        (DATABASE_NAME.name(), format!("(?i){}", included.join("|"))),
        (EXCLUDED_DATABASES.name(), excluded),
        (TABLE_NAME.name(), "(?s).*".into()),
        (STARTUP_MODE.name(), mode.into()),
        (TOPIC_PREFIX.name(), config.connector().topic_prefix()),
    ];
    own.extend(derived.map(|(key, value)| (key.to_owned(), value)));
    Config::new(own)
}

/// The defaults that a Debezium config gives to the options of the format.
pub fn format_defaults(config: &Config) -> Settings {
    let given = |option: &Definition| Some((option.name.to_owned(), text_or_default(config, option)?));
    let mut defaults: Settings = FORMAT_OPTIONS.iter().filter_map(given).collect();
    if let Ok(mode) = config.get(&FIELD_NAMES)
        && mode != "none"
    {
        defaults.insert(FIELD_NAMES.name().to_owned(), mode.to_owned());
    }
    defaults
}
