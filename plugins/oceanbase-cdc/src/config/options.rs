//! A config, parsed and checked.

use std::time::Duration;

use tidewire_oceanbase_sql::{
    Login, OFFSETS_TABLE, OracleMode, PASSWORD, Session, TRIAL_TABLE_PREFIX, TableName, Tls, USERNAME,
};
use tidewire_sdk::{Backoff, BinaryEncoding, Config, ConfigIssue, Error, Opt, OptionValue, Pattern, Result};

use super::filters::SnapshotFilters;
use super::flink;
use super::keys::*;
use super::values::{KeyColumns, LogKind, Metadata, Patterns, RpcAddresses};
use crate::position::{Skip, Start};

/// The `sql_mode` of this connector's SQL sessions. It is empty, so that a chunk's bound may be a zero date, and a CHAR
/// is read without padding, as it is in the log.
pub const SQL_MODE: &str = "";
/// The longest pause between two attempts to connect.
const MAX_CONNECT_PAUSE: Duration = Duration::from_secs(2);

pub struct Options {
    pub login: Login,
    /// The login that reads the catalogue in place of `login`.
    pub sys_login: Option<Login>,
    connect_retries: u64,
    pub databases: Pattern,
    pub tables: Pattern,
    excluded_databases: Patterns,
    included_tables: Patterns,
    excluded_tables: Patterns,
    included_columns: Patterns,
    pub excluded_columns: Patterns,
    pub key_columns: KeyColumns,
    /// The metadata columns to add, each with its name.
    pub metadata: Vec<(Metadata, String)>,
    pub is_append_only: bool,
    /// The encoding in which binary columns are sent as text. With `None`, they stay binary.
    pub binary_as: Option<BinaryEncoding>,
    pub sends_ddl: bool,
    /// How often to send a heartbeat message to Kafka, if at all.
    pub heartbeat_message_interval: Option<Duration>,
    pub sends_transactions: bool,
    pub tenant: String,
    pub server_id: u32,
    /// Where a new connector begins in the log, if it reads one.
    pub start: Option<Start>,
    /// The log that `scan.log` names, unless it is `auto`.
    pub log: Option<LogKind>,
    pub rpc_port: u16,
    pub rpc_addresses: RpcAddresses,
    /// It is `None` if `scan.unlogged-changes` is not set.
    pub snapshots_unlogged_changes: Option<bool>,
    pub rereads_after_ddl: bool,
    pub takes_snapshot: bool,
    pub snapshots_new_tables: bool,
    pub snapshot_filters: SnapshotFilters,
    pub wants_exact_handover: bool,
    pub chunk_size: u64,
    pub parallelism: usize,
    pub max_rows_per_second: Option<u64>,
    /// How often the server is asked to send a heartbeat on an idle binlog.
    pub heartbeat_interval: Duration,
    pub ignores_cascades: bool,
    /// On OceanBase's binlog, DDL comes from the logged statements, and not from the catalogue's history.
    pub trusts_logged_ddl: bool,
    /// A note on each key that has no effect here.
    pub notes: Vec<String>,
    /// In a trial, the only table that is selected.
    trial_table: Option<TableName>,
}

/// Reads an option that has two names, of which at most one may be given.
fn option_or_alias<T: OptionValue + Default>(config: &Config, key: &Opt<T>, alias: &Opt<T>) -> Result<T, ConfigIssue> {
    match (config.validate_optional(key)?, config.validate_optional(alias)?) {
        (Some(_), Some(_)) => Err(ConfigIssue::new(
            alias.name(),
            format!("it repeats {}. Remove one", key.name()),
        )),
        (value, aliased) => Ok(value.or(aliased).unwrap_or_default()),
    }
}

/// Where in the log this `scan.startup.mode` begins. Returns `None` for the mode that reads no log.
fn start(config: &Config, mode: &str) -> Result<Option<Start>, ConfigIssue> {
    let skip = Skip {
        skip_events: config.validate_optional(&SKIP_EVENTS)?.unwrap_or(0),
        skip_rows: config.validate_optional(&SKIP_ROWS)?.unwrap_or(0),
        ..Skip::default()
    };
    Ok(Some(match (mode, config.validate_optional(&START_GTIDS)?) {
        ("snapshot", _) => return Ok(None),
        ("earliest-offset", _) => Start::Earliest,
        ("timestamp", _) => Start::Time {
            micros: config.validate(&START_MILLIS)? as i64 * 1000,
        },
        ("specific-offset", Some(gtids)) => Start::After { gtids, skip },
        ("specific-offset", None) => Start::Position {
            file: config.validate(&START_FILE)?,
            position: config.validate(&START_POSITION)?,
            skip,
        },
        _ => Start::Latest,
    }))
}

impl Options {
    pub fn read(config: &Config) -> Result<Self, ConfigIssue> {
        let login = Login {
            host: config.validate(&HOSTNAME)?,
            port: config.validate(&PORT)? as u16,
            user: config.validate(&USERNAME)?,
            password: config.validate_optional(&PASSWORD)?.unwrap_or_default(),
            timeout: config.validate(&CONNECT_TIMEOUT)?,
            tls: Tls::read(config, flink::tls_mode(config)?)?,
            oracle: OracleMode::Refused,
        };
        let mut sys_login = None;
        if let Some(user) = config.validate_optional(&SYS_USERNAME)? {
            sys_login = Some(Login {
                host: config
                    .validate_optional(&SYS_HOSTNAME)?
                    .unwrap_or_else(|| login.host.clone()),
                port: config.validate(&SYS_PORT)? as u16,
                user,
                password: config.validate_optional(&SYS_PASSWORD)?.unwrap_or_default(),
                ..login.clone()
            });
        }
        let tenant_of_login = login.user.split_once('@').and_then(|(_, rest)| rest.split('#').next());
        let tenant = config
            .validate_optional(&TENANT_NAME)?
            .unwrap_or(tenant_of_login.unwrap_or_default().to_owned());
        let mode = config.validate(&STARTUP_MODE)?;
        let takes_snapshot = matches!(mode, "initial" | "snapshot");
        let log_name = config.validate(&LOG)?;
        let log = [LogKind::Redo, LogKind::Binlog]
            .into_iter()
            .find(|log| log.name() == log_name);
        if log == Some(LogKind::Redo) && mode == "specific-offset" {
            let message = "specific-offset names a position in a binlog. For the redo log, use timestamp";
            return Err(ConfigIssue::new(STARTUP_MODE.name(), message));
        }
        Ok(Self {
            login,
            sys_login,
            connect_retries: config.validate(&CONNECT_MAX_RETRIES)?,
            databases: config.validate(&DATABASE_NAME)?,
            tables: config.validate(&TABLE_NAME)?,
            excluded_databases: config.validate_optional(&EXCLUDED_DATABASES)?.unwrap_or_default(),
            included_tables: config.validate_optional(&INCLUDED_TABLES)?.unwrap_or_default(),
            excluded_tables: config.validate_optional(&EXCLUDED_TABLES)?.unwrap_or_default(),
            included_columns: option_or_alias(config, &INCLUDED_COLUMNS, &flink::INCLUDED_COLUMNS)?,
            excluded_columns: option_or_alias(config, &EXCLUDED_COLUMNS, &flink::EXCLUDED_COLUMNS)?,
            key_columns: option_or_alias(config, &KEY_COLUMNS, &flink::KEY_COLUMNS)?,
            metadata: config.validate_optional(&METADATA_COLUMNS)?.unwrap_or_default().0,
            is_append_only: config.validate(&APPEND_ONLY)?,
            binary_as: match config.validate(&BINARY_MODE)? {
                "base64" => Some(BinaryEncoding::Base64),
                "base64-url-safe" => Some(BinaryEncoding::Base64Url),
                "hex" => Some(BinaryEncoding::Hex),
                _ => None,
            },
            sends_ddl: config.validate(&SCHEMA_CHANGES)?,
            heartbeat_message_interval: Some(config.validate(&HEARTBEAT_MESSAGES)?).filter(|period| !period.is_zero()),
            sends_transactions: config.validate(&TRANSACTIONS)?,
            tenant,
            server_id: config
                .validate_optional(&SERVER_ID)?
                .map_or_else(random_server_id, |id| id.0),
            start: start(config, mode)?,
            log,
            rpc_port: config.validate(&RPC_PORT)? as u16,
            rpc_addresses: config.validate_optional(&RPC_ADDRESSES)?.unwrap_or_default(),
            snapshots_unlogged_changes: match config.raw_value(&UNLOGGED_CHANGES) {
                Some(_) => Some(config.validate(&UNLOGGED_CHANGES)? == "snapshot"),
                None => None,
            },
            rereads_after_ddl: config.validate(&REREAD_AFTER_DDL)?,
            takes_snapshot,
            snapshots_new_tables: takes_snapshot && config.validate(&NEW_TABLES)?,
            snapshot_filters: SnapshotFilters::read(config)?,
            wants_exact_handover: !config.validate(&SKIP_BACKFILL)?,
            chunk_size: config.validate(&CHUNK_SIZE)?,
            parallelism: config
                .validate(&PARALLELISM)?
                .min(config.validate_optional(&POOL_SIZE)?.unwrap_or(u64::MAX)) as usize,
            max_rows_per_second: config.validate_optional(&MAX_ROWS_PER_SECOND)?,
            // 0 is replaced by 30 seconds. In Flink, 0 turns heartbeats off, but then a dead connection would look like
            // an idle one.
            heartbeat_interval: match config.validate(&HEARTBEAT_INTERVAL)? {
                Duration::ZERO => Duration::from_secs(30),
                period => period.max(Duration::from_millis(100)),
            },
            trusts_logged_ddl: config.validate(&DDL_FROM)? == "binlog",
            ignores_cascades: config.validate(&CASCADES)? == "ignore",
            notes: flink::notes(config),
            trial_table: None,
        })
    }

    /// Returns options that reach the same server, and capture a trial's `table` with its DDL and its transactions'
    /// boundaries. They read `log` from now on, or else take a snapshot. Only the columns `left_out` are not sent.
    pub fn for_trial(self, table: &TableName, log: Option<LogKind>, left_out: &[String]) -> Self {
        let patterns: Vec<_> = left_out
            .iter()
            .map(|column| format!(r"(?s).*\.{}\.{column}", table.table))
            .collect();
        let excluded_columns = Patterns::parse(&EXCLUDED_COLUMNS.definition, &patterns.join(","));
        Self {
            trial_table: Some(table.clone()),
            included_columns: Patterns::default(),
            excluded_columns: excluded_columns.expect("a trial's names are plain words"),
            key_columns: KeyColumns::default(),
            metadata: Vec::new(),
            is_append_only: false,
            binary_as: None,
            sends_ddl: true,
            heartbeat_message_interval: None,
            sends_transactions: true,
            // With the config's own id, MySQL would disconnect a connector that is running.
            server_id: random_server_id(),
            start: log.map(|_| Start::Latest),
            log,
            snapshots_unlogged_changes: Some(true),
            takes_snapshot: log.is_none(),
            snapshots_new_tables: false,
            snapshot_filters: SnapshotFilters::default(),
            max_rows_per_second: None,
            ..self
        }
    }

    pub fn reads_log(&self) -> bool {
        self.start.is_some()
    }

    pub fn selects_database(&self, name: &str) -> bool {
        if let Some(table) = &self.trial_table {
            return name == table.database;
        }
        self.databases.matches(name) && !self.excluded_databases.matches(name)
    }

    /// Whether the table is to be captured. The table in which a Tidewire sink stores its offsets is never captured,
    /// and a trial's table is captured only by that trial.
    pub fn selects(&self, name: &TableName) -> bool {
        if let Some(table) = &self.trial_table {
            return name == table;
        }
        let is_in = |list: &Patterns| !list.0.is_empty() && list.matches(&name.to_string());
        self.selects_database(&name.database)
            && self.tables.matches(&name.table)
            && (self.included_tables.0.is_empty() || is_in(&self.included_tables))
            && !is_in(&self.excluded_tables)
            && !name.table.starts_with(OFFSETS_TABLE)
            && !name.table.starts_with(TRIAL_TABLE_PREFIX)
    }

    /// Whether an include or exclude list narrows the tables that `database-name` and `table-name` match.
    pub fn has_lists(&self) -> bool {
        [&self.excluded_databases, &self.included_tables, &self.excluded_tables]
            .iter()
            .any(|list| !list.0.is_empty())
    }

    /// Whether `message.key.columns` gives the table a message key.
    pub fn has_message_key(&self, table: &TableName) -> bool {
        self.key_columns
            .0
            .iter()
            .any(|(tables, _)| tables.matches(&table.to_string()))
    }

    pub fn keeps_column(&self, table: &TableName, column: &str) -> bool {
        let name = format!("{table}.{column}");
        (self.included_columns.0.is_empty() || self.included_columns.matches(&name))
            && !self.excluded_columns.matches(&name)
    }

    /// Opens a session for reading.
    pub async fn connect(&self) -> Result<Session> {
        self.with_connect_retries(|| self.login.connect_to_read(SQL_MODE)).await
    }

    /// Repeats an `attempt` to connect after each transient error, up to `connect.max-retries` times.
    pub async fn with_connect_retries<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut backoff = Backoff::up_to(MAX_CONNECT_PAUSE);
        loop {
            match attempt().await {
                Err(Error::Retry(fault)) if backoff.failures() < self.connect_retries => {
                    tracing::debug!("trying again: {fault}");
                    backoff.wait().await;
                }
                outcome => return outcome,
            }
        }
    }
}

/// Returns a random server id for a binlog connection. The range is wide to avoid collisions, because MySQL ends a
/// connection when another one comes with the same id.
pub fn random_server_id() -> u32 {
    fastrand::u32(1 << 16..1 << 31)
}
