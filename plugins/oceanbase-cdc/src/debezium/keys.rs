//! The keys of Debezium's MySQL connector. One that is not here is refused.

use std::time::Duration;

use tidewire_oceanbase_sql::{PASSWORD, SSL_CA, SSL_KEYSTORE, SSL_KEYSTORE_PASSWORD, SSL_MODE, USERNAME};
use tidewire_sdk::{Definition, Opt, Secret, Spec};

use crate::options::Patterns;
use crate::options::foreign::{NO_LOCK, NO_ZONE, OWN_HISTORY, STREAMED, idle};
use crate::options::keys::*;

pub const CLASS: &str = "io.debezium.connector.mysql.MySqlConnector";

const CONNECT_MILLIS: Opt<Duration> =
    CONNECT_TIMEOUT.renamed("connect.timeout.ms", "How long a login may take.").default("30000");

/// Each of Debezium's, and ours that it stands for.
pub const RENAMED: &[(Definition, &str)] = &[
    (HOSTNAME.renamed("database.hostname", HOSTNAME.definition.documentation).required().definition, HOSTNAME.name()),
    (PORT.renamed("database.port", PORT.definition.documentation).default("3306").definition, PORT.name()),
    (USERNAME.renamed("database.user", "The login.").required().definition, USERNAME.name()),
    (PASSWORD.renamed("database.password", "Its password.").definition, PASSWORD.name()),
    (SERVER_ID.renamed("database.server.id", "The replica id. Random by default.").definition, SERVER_ID.name()),
    (
        PARALLELISM.renamed("snapshot.max.threads", PARALLELISM.definition.documentation).default("1").definition,
        PARALLELISM.name(),
    ),
    (CONNECT_MILLIS.definition, CONNECT_TIMEOUT.name()),
];

/// Those that `oceanbase-cdc` has too, some with other defaults.
pub const SHARED: &[Definition] = &[
    EXCLUDED_DATABASES.definition,
    INCLUDED_TABLES.definition,
    EXCLUDED_TABLES.definition,
    INCLUDED_COLUMNS.definition,
    EXCLUDED_COLUMNS.definition,
    KEY_COLUMNS.definition,
    SCHEMA_CHANGES.default("true").definition,
    HEARTBEAT_MESSAGES.definition,
    TRANSACTIONS.definition,
    SSL_MODE.default("preferred").definition,
    SSL_CA.definition,
    SSL_KEYSTORE.definition,
    SSL_KEYSTORE_PASSWORD.definition,
    NEW_TABLES.default("false").definition,
    CASCADES.default("ignore").definition,
    CHUNK_SIZE.definition,
    MAX_ROWS_PER_SECOND.definition,
];

pub const INCLUDED_DATABASES: Opt<Patterns> =
    Opt::new("database.include.list", "Regular expressions, with commas between, for the only databases to capture.");
pub const SNAPSHOT_MODE: Opt<&str> = Opt::choice(
    "snapshot.mode",
    &["initial", "initial_only", "when_needed", "no_data", "schema_only", "recovery", "schema_only_recovery", "never"],
    "What a connector with no offset reads. `when_needed` is `initial`: where the log is gone, the task stops and asks for a snapshot.",
);

const AS_THE_FORMATS: &str = "The default of the format's option of this name.";
pub const FOR_FORMATS: &[Definition] = &[
    Opt::choice("decimal.handling.mode", &["precise", "string", "double"], AS_THE_FORMATS).definition,
    Opt::choice("bigint.unsigned.handling.mode", &["long", "precise"], AS_THE_FORMATS).definition,
    Opt::choice("binary.handling.mode", &["bytes", "base64", "base64-url-safe", "hex"], AS_THE_FORMATS).definition,
    Opt::choice(
        "time.precision.mode",
        &["adaptive_time_microseconds", "connect", "isostring", "microseconds", "nanoseconds"],
        AS_THE_FORMATS,
    )
    .definition,
    Opt::<bool>::new("tombstones.on.delete", AS_THE_FORMATS).default("true").definition,
];
pub const FIELD_NAMES: Opt<&str> =
    Opt::choice("field.name.adjustment.mode", &["none", "avro", "avro_unicode"], "For the format `avro`.");

const fn only(name: &'static str, value: &'static [&'static str]) -> Definition {
    Opt::choice(name, value, "Only Debezium's default is supported.").definition
}

const FIXED: &[Definition] = &[
    only("skipped.operations", &["t"]),
    only("include.query", &["false"]),
    only("include.schema.comments", &["false"]),
    only("table.ignore.builtin", &["true"]),
    only("skip.messages.without.change", &["false"]),
    only("topic.delimiter", &["."]),
    only("topic.heartbeat.prefix", &["__debezium-heartbeat"]),
    only("topic.transaction", &["transaction"]),
];

const NO_SKIPPING: &str = "No effect: an event that cannot be read stops the task.";
const RETRIED: &str = "No effect: a fault that may pass is tried again without limit.";
const NO_DRIVER: &str = "No effect: there is no JDBC driver.";

const IDLE: &[Definition] = &[
    Opt::<Secret>::new("schema.history.internal*", OWN_HISTORY).definition,
    Opt::<Secret>::new("database.history*", OWN_HISTORY).definition,
    idle("max.batch.size", STREAMED),
    idle("max.queue.size*", STREAMED),
    idle("poll.interval.ms", STREAMED),
    idle("binlog.buffer.size", STREAMED),
    idle("snapshot.fetch.size", STREAMED),
    idle("min.row.count.to.stream.results", STREAMED),
    idle("snapshot.lock*", NO_LOCK),
    idle("snapshot.delay.ms", "No effect: a snapshot starts at once."),
    idle("incremental.snapshot.*", "No effect: see `scan.incremental.snapshot.chunk.size`."),
    idle("read.only", "No effect: nothing is written to the source."),
    idle("event.deserialization.failure.handling.mode", NO_SKIPPING),
    idle("event.processing.failure.handling.mode", NO_SKIPPING),
    idle("inconsistent.schema.handling.mode", NO_SKIPPING),
    idle("connect.keep.alive*", RETRIED),
    idle("errors.max.retries", RETRIED),
    idle("retriable.restart.connector.wait.ms", RETRIED),
    idle("database.allowPublicKeyRetrieval", NO_DRIVER),
    idle("database.protocol", NO_DRIVER),
    idle("database.jdbc.driver", NO_DRIVER),
    idle("database.connectionTimeZone", NO_ZONE),
    idle("database.serverTimezone", NO_ZONE),
    idle("driver.connectionTimeZone", NO_ZONE),
    idle("schema.name.adjustment.mode", "No effect: in Avro, the names of schemas are always made legal."),
    idle("extended.headers.enabled", "No effect: messages have no `__debezium.context` headers."),
    idle("custom.metric.tags", "No effect: there is no JMX."),
];

const REFUSED: &[(&str, &str)] = &[
    ("column.mask.*", "Mask the column with the transform MaskField, or leave it out with column.exclude.list"),
    ("column.truncate.*", "Cut the column with the transform Sql"),
    ("snapshot.select.statement.overrides*", "Filter rows with the transform Sql"),
    (
        "snapshot.include.collection.list",
        "Set snapshot.mode=no_data, and POST the tables to /connectors/{name}/snapshots",
    ),
    ("gtid.source.*", "Every transaction in the log is read. Remove it"),
    ("signal.*", "For a snapshot, POST to /connectors/{name}/snapshots. Remove it"),
    ("converters", "Java classes cannot run here. Cast columns with the transform Sql"),
    ("post.processors", "Java classes cannot run here. Use transforms"),
    ("topic.naming.strategy", "Java classes cannot run here. Use the transform RegexRouter"),
    ("database.server.name", "Call it topic.prefix"),
    ("database.ssl.truststore*", "Give the authorities in PEM as database.ssl.ca"),
];

pub fn spec() -> Spec {
    let about = "`oceanbase-cdc` with the keys and defaults of Debezium's MySQL connector.";
    let mut spec = Spec::new(CLASS, about).alias("MySqlConnector").alias("MySql");
    spec.options.extend(RENAMED.iter().map(|(option, _)| option));
    let mut spec = spec.option(&SNAPSHOT_MODE).option(&INCLUDED_DATABASES);
    spec.options.extend([SHARED, FOR_FORMATS, &[FIELD_NAMES.definition], FIXED, IDLE].concat());
    spec.refused.extend(REFUSED);
    spec
}
