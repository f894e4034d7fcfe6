//! The source's options, under Flink's names.

use std::time::Duration;

use tidewire_oceanbase_sql::{Login, PASSWORD, Session, TableName, USERNAME, back_off};
use tidewire_sdk::{Config, Error, Opt, Pattern, Result, Spec};

/// None, so that a chunk's bound may be a zero date, and CHAR comes unpadded as in the log.
pub const SQL_MODE: &str = "";

pub const HOSTNAME: Opt<String> = Opt::new("hostname", "The host of OceanBase's proxy, or of MySQL.").required();
const PORT: Opt<u64> = Opt::new("port", "Its port. OceanBase serves its binlog through the proxy, usually on 2883.")
    .default("3306")
    .range(1, 65_535);
const DATABASE_NAME: Opt<Pattern> =
    Opt::new("database-name", "A regular expression for the whole name of each database to capture.").required();
pub const TABLE_NAME: Opt<Pattern> =
    Opt::new("table-name", "A regular expression for the whole name of each table to capture.").required();
const TENANT_NAME: Opt<String> =
    Opt::new("tenant-name", "The tenant that messages name. By default, the one in `username`.");
const SERVER_ID: Opt<u64> =
    Opt::new("server-id", "The replica id, which no other reader of the log may have. Random by default.")
        .range(1, u32::MAX as u64);
const STARTUP_MODE: Opt<&str> = Opt::choice(
    "scan.startup.mode",
    &["initial", "snapshot", "latest-offset"],
    "What a new connector reads: the rows and then their changes, the rows alone, or the changes from now on.",
);
const CHUNK_SIZE: Opt<u64> = Opt::new("scan.incremental.snapshot.chunk.size", "The rows that one query reads.")
    .default("8096")
    .range(1, 1_000_000_000);
const PARALLELISM: Opt<u64> =
    Opt::new("scan.snapshot.parallelism", "The connections that read chunks at once.").default("2").range(1, 64);
const MAX_ROWS_PER_SECOND: Opt<u64> =
    Opt::new("scan.snapshot.max-rows-per-second", "Slows the snapshot to spare the database.").range(1, u64::MAX);
const CONNECT_TIMEOUT: Opt<Duration> =
    Opt::new("connect.timeout", "How long a login may take.").default("30s").range(250, u64::MAX);
const CONNECT_MAX_RETRIES: Opt<u64> =
    Opt::new("connect.max-retries", "Further tries at a login before the task backs off and starts over.")
        .default("3")
        .range(0, 1000);
const HEARTBEAT_INTERVAL: Opt<Duration> = Opt::new(
    "heartbeat.interval",
    "How often an idle log must show that it is alive. After three are missed, the task reconnects.",
)
.default("30s")
.range(100, 3_600_000);

const CASCADES: Opt<&str> = Opt::choice(
    "foreign-key-cascades",
    &["fail", "ignore"],
    "MySQL does not log the rows that a foreign key deletes or changes. `ignore` captures such a table anyway.",
);

pub fn spec() -> Spec {
    Spec::new("oceanbase-cdc", "Reads the rows of OceanBase or MySQL tables, and then their changes.")
        .alias("mysql-cdc")
        .option(&HOSTNAME)
        .option(&PORT)
        .option(&USERNAME)
        .option(&PASSWORD)
        .option(&DATABASE_NAME)
        .option(&TABLE_NAME)
        .option(&TENANT_NAME)
        .option(&SERVER_ID)
        .option(&STARTUP_MODE)
        .option(&CHUNK_SIZE)
        .option(&PARALLELISM)
        .option(&MAX_ROWS_PER_SECOND)
        .option(&CONNECT_TIMEOUT)
        .option(&CONNECT_MAX_RETRIES)
        .option(&HEARTBEAT_INTERVAL)
        .option(&CASCADES)
}

pub struct Options {
    pub login: Login,
    pub connect_retries: u64,
    pub databases: Pattern,
    pub tables: Pattern,
    pub tenant: String,
    pub server_id: u32,
    pub takes_snapshot: bool,
    pub reads_log: bool,
    pub chunk_size: u64,
    pub parallelism: usize,
    pub max_rows_per_second: Option<u64>,
    pub heartbeat: Duration,
    pub ignores_cascades: bool,
}

impl Options {
    pub fn read(config: &Config) -> Result<Self> {
        let login = Login {
            host: config.get(&HOSTNAME)?,
            port: config.get(&PORT)? as u16,
            user: config.get(&USERNAME)?,
            password: config.optional(&PASSWORD)?.unwrap_or_default(),
            timeout: config.get(&CONNECT_TIMEOUT)?,
        };
        let tenant_of_login = login.user.split(['@', '#']).nth(1).unwrap_or_default().to_owned();
        let mode = config.get(&STARTUP_MODE)?;
        Ok(Self {
            login,
            connect_retries: config.get(&CONNECT_MAX_RETRIES)?,
            databases: config.get(&DATABASE_NAME)?,
            tables: config.get(&TABLE_NAME)?,
            tenant: config.optional(&TENANT_NAME)?.unwrap_or(tenant_of_login),
            // MySQL ends one dump when another comes with its id, so the range is wide.
            server_id: config.optional(&SERVER_ID)?.map_or_else(|| fastrand::u32(1 << 16..1 << 31), |id| id as u32),
            takes_snapshot: mode != "latest-offset",
            reads_log: mode != "snapshot",
            chunk_size: config.get(&CHUNK_SIZE)?,
            parallelism: config.get(&PARALLELISM)? as usize,
            max_rows_per_second: config.optional(&MAX_ROWS_PER_SECOND)?,
            heartbeat: config.get(&HEARTBEAT_INTERVAL)?,
            ignores_cascades: config.get(&CASCADES)? == "ignore",
        })
    }

    pub fn selects(&self, name: &TableName) -> bool {
        self.databases.matches(&name.database) && self.tables.matches(&name.table)
    }

    pub async fn connect(&self) -> Result<Session> {
        let mut failures = 0;
        loop {
            match self.login.connect(SQL_MODE).await {
                Err(Error::Retry(fault)) if failures < self.connect_retries => back_off(&mut failures, &fault).await,
                outcome => return outcome,
            }
        }
    }
}
