//! The sink's options, under Flink's names where it has them.

use std::time::Duration;

use tidewire_oceanbase_sql::{Login, OFFSETS_TABLE, TableName, URL};
use tidewire_sdk::{Config, Fault, Finding, Opt, Result, SINK_COLUMNS, SINK_KEY, Schema, Secret, Spec};

/// The server refuses what it would have to cut, keeps zero dates, and takes a key of 0 as 0.
pub const SQL_MODE: &str = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO";

pub const SCHEMA_NAME: Opt<String> = Opt::new(
    "schema-name",
    "The target database, by default the URL's. `{database}`, `{table}` and `{topic}` stand for those of the change.",
);
pub const TABLE_NAME: Opt<String> =
    Opt::new("table-name", "The target table, with the same placeholders.").default("{table}");
const UNKNOWN_COLUMNS: Opt<&str> =
    Opt::choice("unknown-columns", &["fail", "ignore"], "What to do with a column that the target lacks.");
const WRITE_MODE: Opt<&str> = Opt::choice(
    "write.mode",
    &["upsert", "insert", "soft-delete"],
    "`insert` adds each new image and never changes a row. `soft-delete` marks a row in place of deleting it.",
);
const SOFT_DELETE_COLUMN: Opt<String> = Opt::new(
    "soft-delete.column",
    "The target's column for that mark: a number, which gets 0 or 1, or a time, which gets NULL or that of the delete.",
)
.default("is_deleted");
const EMPTY_STRINGS: Opt<&str> = Opt::choice(
    "empty-strings",
    &["fail", "null"],
    "What to do with an empty value in an Oracle-mode tenant, which can store it only as NULL.",
);
const AUTO_CREATE: Opt<bool> =
    Opt::new("auto.create", "Whether to create a missing table, from a message's schema or from DDL.").default("false");
const AUTO_EVOLVE: Opt<bool> = Opt::new("auto.evolve", "Whether to add and widen columns likewise.").default("false");
const DESTRUCTIVE: Opt<bool> = Opt::new(
    "auto.evolve.destructive",
    "Whether to follow DDL that truncates, drops, renames or narrows. It needs `auto.evolve`, exactly-once and one task.",
)
.default("false");
const GUARANTEE: Opt<&str> = Opt::choice(
    "delivery.guarantee",
    &["at-least-once", "exactly-once"],
    "Under `exactly-once`, offsets are written in the same transaction as the rows.",
);
const OFFSETS: Opt<String> =
    Opt::new("offsets.table", "The table for those, as `table` or `database.table`. It is created if it is missing.")
        .default(OFFSETS_TABLE);
const PARALLELISM: Opt<u64> =
    Opt::new("sink.parallelism", "The connections on which each task writes at once.").default("2").range(1, 64);
const BUFFER_SIZE: Opt<u64> =
    Opt::new("buffer-flush.buffer-size", "The most rows in one statement.").default("1000").range(1, 100_000);
const FLUSH_INTERVAL: Opt<Duration> = Opt::new(
    "buffer-flush.interval",
    "How long a batch may wait to have that many. With 0, whatever has arrived is written at once.",
)
.default("0");
const SYNC_WRITE: Opt<bool> =
    Opt::new("sync-write", "Whether to write each message in a transaction of its own.").default("false");
const MAX_RETRIES: Opt<u64> =
    Opt::new("max-retries", "Further tries at a batch before the task backs off and starts over.")
        .default("3")
        .range(0, 1000);
const MEMSTORE_CHECK: Opt<bool> =
    Opt::new("memstore-check.enabled", "Whether to wait while the tenant's memstore is nearly full.").default("true");
const MEMSTORE_THRESHOLD: Opt<String> =
    Opt::new("memstore-check.threshold", "The share of its limit, above 0 and up to 1, beyond which it is.")
        .default("0.9");
const MEMSTORE_INTERVAL: Opt<Duration> = Opt::new("memstore-check.interval", "How often to look.").default("30s");
const BY_PARTITION: Opt<bool> =
    Opt::new("partition.enabled", "Whether to keep the rows of each of a table's partitions together in a batch.")
        .default("false");
const DRIVER: Opt<String> = Opt::new("driver-class-name", "No effect: there is no JDBC driver.");
const DRUID: Opt<Secret> = Opt::new("druid-properties", "No effect: there is no pool. See `sink.parallelism`.");
/// The host's own.
const TASKS: Opt<u64> = Opt::new("tasks.max", "").default("1");
const TRANSFORMS: Opt<Vec<String>> = Opt::new("transforms", "");

pub fn spec() -> Spec {
    Login::with_url_options(Spec::new("oceanbase", "Applies changes to OceanBase or MySQL tables by SQL."))
        .option(&SCHEMA_NAME)
        .option(&TABLE_NAME)
        .option(&WRITE_MODE)
        .option(&SOFT_DELETE_COLUMN)
        .option(&UNKNOWN_COLUMNS)
        .option(&EMPTY_STRINGS)
        .option(&AUTO_CREATE)
        .option(&AUTO_EVOLVE)
        .option(&DESTRUCTIVE)
        .option(&GUARANTEE)
        .option(&OFFSETS)
        .option(&PARALLELISM)
        .option(&BUFFER_SIZE)
        .option(&FLUSH_INTERVAL)
        .option(&SYNC_WRITE)
        .option(&MAX_RETRIES)
        .option(&MEMSTORE_CHECK)
        .option(&MEMSTORE_THRESHOLD)
        .option(&MEMSTORE_INTERVAL)
        .option(&BY_PARTITION)
        .option(&DRIVER)
        .option(&DRUID)
}

#[derive(Clone, Debug, PartialEq)]
pub enum Mode {
    Upsert,
    Insert,
    /// With the column for the mark.
    SoftDelete(String),
}

#[derive(Clone)]
pub struct Options {
    pub login: Login,
    /// With placeholders.
    pub target: TableName,
    pub mode: Mode,
    /// The names in `primary-key` and in `columns`.
    pub key: Vec<String>,
    pub columns: Vec<String>,
    pub has_transforms: bool,
    pub ignores_unknown_columns: bool,
    pub(crate) takes_empty_as_null: bool,
    pub(crate) creates: bool,
    pub(crate) evolves: bool,
    pub(crate) destroys: bool,
    /// Only under exactly-once.
    pub(crate) offsets: Option<TableName>,
    pub(crate) lanes: usize,
    pub(crate) rows_per_statement: usize,
    pub(crate) linger: Duration,
    pub(crate) writes_singly: bool,
    pub(crate) max_retries: u64,
    /// The threshold, and how often to look.
    pub(crate) memstore: Option<(f64, Duration)>,
    pub(crate) groups_by_partition: bool,
}

impl Options {
    pub fn read(config: &Config) -> Result<Self, Finding> {
        let (login, of_url) = Login::from_url(config)?;
        let database = config.checked(&SCHEMA_NAME)?.or(of_url.clone());
        let database =
            database.ok_or_else(|| Finding::new(URL.name(), "it names no database. Add one, or set schema-name"))?;
        let threshold =
            config.needed(&MEMSTORE_THRESHOLD)?.trim().parse().ok().filter(|share| *share > 0.0 && *share <= 1.0);
        let threshold = threshold
            .ok_or_else(|| Finding::new(MEMSTORE_THRESHOLD.name(), "expected a number above 0 and up to 1"))?;
        let home = Some(database.clone()).filter(|name| !name.contains('{')).or(of_url);
        let is_exact = config.needed(&GUARANTEE)? == "exactly-once";
        let options = Self {
            login,
            target: TableName::new(database, config.needed(&TABLE_NAME)?),
            mode: match config.needed(&WRITE_MODE)? {
                "insert" => Mode::Insert,
                "soft-delete" => Mode::SoftDelete(config.needed(&SOFT_DELETE_COLUMN)?),
                _ => Mode::Upsert,
            },
            key: config.checked(&SINK_KEY)?.unwrap_or_default(),
            columns: config.checked(&SINK_COLUMNS)?.unwrap_or_default(),
            has_transforms: !config.checked(&TRANSFORMS)?.unwrap_or_default().is_empty(),
            ignores_unknown_columns: config.needed(&UNKNOWN_COLUMNS)? == "ignore",
            takes_empty_as_null: config.needed(&EMPTY_STRINGS)? == "null",
            creates: config.needed(&AUTO_CREATE)?,
            evolves: config.needed(&AUTO_EVOLVE)?,
            destroys: config.needed(&DESTRUCTIVE)?,
            offsets: is_exact.then(|| offsets_table(&config.needed(&OFFSETS)?, home)).transpose()?,
            lanes: config.needed(&PARALLELISM)? as usize,
            rows_per_statement: config.needed(&BUFFER_SIZE)? as usize,
            linger: config.needed(&FLUSH_INTERVAL)?,
            writes_singly: config.needed(&SYNC_WRITE)?,
            max_retries: config.needed(&MAX_RETRIES)?,
            memstore: config.needed(&MEMSTORE_CHECK)?.then_some((threshold, config.needed(&MEMSTORE_INTERVAL)?)),
            groups_by_partition: config.needed(&BY_PARTITION)?,
        };
        if options.destroys
            && !(options.evolves && is_exact && config.needed(&TASKS)? == 1 && options.mode == Mode::Upsert)
        {
            return Err(Finding::new(
                DESTRUCTIVE.name(),
                "it could lose rows with this config. Set auto.evolve=true, delivery.guarantee=exactly-once, tasks.max=1 and write.mode=upsert",
            ));
        }
        Ok(options)
    }

    /// Whether tables of different names go to different targets.
    pub(crate) fn keeps_tables_apart(&self) -> bool {
        self.target.table.contains("{table}") || self.target.table.contains("{topic}")
    }

    pub fn target_of(&self, schema: &Schema) -> Result<TableName, Fault> {
        self.target.filled(schema)
    }
}

fn offsets_table(name: &str, home: Option<String>) -> Result<TableName, Finding> {
    match (name.trim().split_once('.'), home) {
        (Some((database, table)), _) => Ok(TableName::new(database, table)),
        (None, Some(database)) => Ok(TableName::new(database, name.trim())),
        (None, None) => Err(Finding::new(OFFSETS.name(), "it is in no database. Give it as database.table")),
    }
}
