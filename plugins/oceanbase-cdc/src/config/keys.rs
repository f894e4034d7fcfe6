//! The source's own keys. Where Flink CDC has the same option, the key has Flink's name.

use std::time::Duration;

use tidewire_oceanbase_sql::{PASSWORD, SSL_CA, SSL_KEYSTORE, SSL_KEYSTORE_PASSWORD, SSL_MODE, USERNAME};
use tidewire_sdk::{Opt, Pattern, Secret, Spec};

use super::filters::FILTER;
use super::values::{KeyColumns, MetadataColumns, Patterns, RpcAddresses, ServerId};
use crate::position::GtidSet;

pub const HOSTNAME: Opt<String> =
    Opt::new("hostname", "The host of an OceanBase observer or proxy, or of MySQL.").required();
pub const PORT: Opt<u64> = Opt::new(
    "port",
    "The SQL port: usually 2881 for an observer, and 2883 for the proxy, which also serves a Binlog Service.",
)
.default("3306")
.range(1, 65_535);

pub const LOG: Opt<&str> = Opt::choice(
    "scan.log",
    &["auto", "redo", "binlog"],
    "Which log to read changes from. Under `auto` a connector keeps the log of its stored offset, and a new one reads \
     the binlog if `port` serves one, and otherwise OceanBase's redo log.",
);
pub const RPC_PORT: Opt<u64> = Opt::new(
    "rpc-port",
    "The port on which `hostname` serves the redo log, if the catalogue does not list the observers' addresses.",
)
.default("2882")
.range(1, 65_535);
pub const RPC_ADDRESSES: Opt<RpcAddresses> = Opt::new(
    "rpc-addresses",
    "Maps the RPC addresses that observers advertise to addresses that the worker can reach, as behind NAT. It is a \
     comma-separated list of `advertised-host:port=reachable-host:port`.",
);
pub const SYS_USERNAME: Opt<String> = Opt::new(
    "sys.username",
    "A user of OceanBase's sys tenant, such as `root@sys`. Set it if `username` cannot be granted SELECT on \
     `oceanbase.*`. It is used only to read the tenant's catalogue.",
);
pub const SYS_PASSWORD: Opt<Secret> = Opt::new("sys.password", "The password of `sys.username`.");
pub const SYS_HOSTNAME: Opt<String> = Opt::new(
    "sys.hostname",
    "The observer to which `sys.username` connects. It must have a unit of the tenant. The default is `hostname`.",
);
pub const SYS_PORT: Opt<u64> = Opt::new(
    "sys.port",
    "The SQL port of that observer. A proxy's port does not work.",
)
.default("2881")
.range(1, 65_535);
pub const UNLOGGED_CHANGES: Opt<&str> = Opt::choice(
    "scan.unlogged-changes",
    &["fail", "snapshot"],
    "What to do when a statement that logs no rows, such as INSERT OVERWRITE, may have removed rows, or changes a \
     table with no key. `fail` stops the task. `snapshot` reads the table again, and consumers other than \
     Tidewire's sinks get no deletes for the removed rows. If this is not set, it is `snapshot` as long as \
     `scan.reread-after-ddl` applies.",
);
pub const REREAD_AFTER_DDL: Opt<bool> = Opt::new(
    "scan.reread-after-ddl",
    "Whether to read a table again after DDL that gives its rows values that only the database knows, or that removes \
     some of its rows, such as DROP PARTITION. If not, a sink stops at such DDL. It applies only to a source that writes \
     checkpoints.",
)
.default("true");

pub const DATABASE_NAME: Opt<Pattern> = Opt::new(
    "database-name",
    "A regular expression for the whole name of each database to capture.",
)
.required();
pub const TABLE_NAME: Opt<Pattern> = Opt::new(
    "table-name",
    "A regular expression for the whole name of each table to capture.",
)
.required();
pub const EXCLUDED_DATABASES: Opt<Patterns> = Opt::new(
    "database.exclude.list",
    "A comma-separated list of regular expressions. A database that matches one is not captured, even if it matches \
     `database-name`.",
);
pub const INCLUDED_TABLES: Opt<Patterns> = Opt::new(
    "table.include.list",
    "A comma-separated list of regular expressions for `database.table`. Only the tables that match one are captured.",
);
pub const EXCLUDED_TABLES: Opt<Patterns> = Opt::new(
    "table.exclude.list",
    "A comma-separated list of regular expressions for `database.table`. A table that matches one is not captured.",
);
pub const INCLUDED_COLUMNS: Opt<Patterns> = Opt::new(
    "column.include.list",
    "A comma-separated list of regular expressions for `database.table.column`. Only the columns that match one are \
     captured.",
);
pub const EXCLUDED_COLUMNS: Opt<Patterns> = Opt::new(
    "column.exclude.list",
    "A comma-separated list of regular expressions for `database.table.column`. A column that matches one is not \
     captured.",
);
pub const KEY_COLUMNS: Opt<KeyColumns> = Opt::new(
    "message.key.columns",
    "The columns to use as the message key in place of a table's own key, as `database.table:column,column;...`. Each \
     name is a regular expression.",
);
pub const METADATA_COLUMNS: Opt<MetadataColumns> = Opt::new(
    "metadata.columns",
    "The metadata columns to add to each row: `database_name`, `table_name`, `op_ts`, `row_kind`, and \
     `__pk_increment`, which is the hidden key of a table with no other key. To rename one, write `table_name:source`.",
);
pub const APPEND_ONLY: Opt<bool> = Opt::new(
    "scan.read-changelog-as-append-only.enabled",
    "Sends each before image and each after image as an insert. The `row_kind` metadata column tells them apart.",
)
.default("false");
pub const BINARY_MODE: Opt<&str> = Opt::choice(
    "debezium.binary.handling.mode",
    &["bytes", "base64", "base64-url-safe", "hex"],
    "Sends binary columns as text in this encoding. `bytes` leaves them binary.",
);
pub const SCHEMA_CHANGES: Opt<bool> = Opt::new(
    "include.schema.changes",
    "Sends a message for the DDL of each captured table.",
)
.default("false");
pub const HEARTBEAT_MESSAGES: Opt<Duration> = Opt::new(
    "heartbeat.interval.ms",
    "How often to send a heartbeat message. 0 sends none.",
)
.default("0");
pub const TRANSACTIONS: Opt<bool> = Opt::new(
    "provide.transaction.metadata",
    "Numbers the changes of each transaction, and sends a message at its beginning and its end.",
)
.default("false");
pub const TENANT_NAME: Opt<String> = Opt::new(
    "tenant-name",
    "The tenant name to put in messages. The default is the tenant in `username`.",
);
pub const SERVER_ID: Opt<ServerId> = Opt::new(
    "server-id",
    "The server id with which the binlog is read. No other replica or reader may have the same id. If a range is \
     given, its first id is used. The default is a random id.",
);

pub const STARTUP_MODE: Opt<&str> = Opt::choice(
    "scan.startup.mode",
    &[
        "initial",
        "snapshot",
        "latest-offset",
        "earliest-offset",
        "timestamp",
        "specific-offset",
    ],
    "What a new connector reads: the rows and then their changes, the rows alone, or the changes from some point on.",
);
pub const START_MILLIS: Opt<u64> = Opt::new(
    "scan.startup.timestamp-millis",
    "With `scan.startup.mode=timestamp`, the earliest commit time to read, in milliseconds since 1970.",
)
.range(0, 253_402_300_799_999);
pub const START_GTIDS: Opt<GtidSet> = Opt::new(
    "scan.startup.specific-offset.gtid-set",
    "With `scan.startup.mode=specific-offset`, the GTIDs of the transactions to skip. It takes precedence over \
     `scan.startup.specific-offset.file`.",
);
pub const START_FILE: Opt<String> = Opt::new(
    "scan.startup.specific-offset.file",
    "With `scan.startup.mode=specific-offset`, the binlog file to start in.",
);
pub const START_POSITION: Opt<u64> = Opt::new(
    "scan.startup.specific-offset.pos",
    "The position in `scan.startup.specific-offset.file` to start at. An event must begin there.",
)
.range(4, u32::MAX as u64);
pub const SKIP_EVENTS: Opt<u64> = Opt::new(
    "scan.startup.specific-offset.skip-events",
    "With `scan.startup.mode=specific-offset`, how many events of the first transaction to skip. Its GTID event and \
     heartbeats do not count.",
)
.range(0, u32::MAX as u64);
pub const SKIP_ROWS: Opt<u64> = Opt::new(
    "scan.startup.specific-offset.skip-rows",
    "With `scan.startup.mode=specific-offset`, how many rows to skip in the first rows event that is not skipped.",
);

pub const NEW_TABLES: Opt<bool> = Opt::new(
    "scan.newly-added-table.enabled",
    "Whether an existing table that newly matches the patterns gets a snapshot. If not, only its changes are captured.",
)
.default("true");
pub const CHUNK_SIZE: Opt<u64> = Opt::new(
    "scan.incremental.snapshot.chunk.size",
    "How many rows one query of a snapshot reads.",
)
.default("8096")
.range(1, 1_000_000_000);
pub const SKIP_BACKFILL: Opt<bool> = Opt::new(
    "scan.incremental.snapshot.backfill.skip",
    "Joins a snapshot with the log by converging replay, even where an exact handover is possible. A row can then step \
     back in time during the snapshot, but its last message is right.",
)
.default("false");
pub const PARALLELISM: Opt<u64> = Opt::new(
    "scan.snapshot.parallelism",
    "How many connections read chunks of a snapshot at the same time.",
)
.default("2")
.range(1, 64);
pub const MAX_ROWS_PER_SECOND: Opt<u64> = Opt::new(
    "scan.snapshot.max-rows-per-second",
    "The most rows that a snapshot reads in a second, to limit the load on the database.",
)
.range(1, u64::MAX);
pub const POOL_SIZE: Opt<u64> =
    Opt::new("connection.pool.size", "An upper limit on `scan.snapshot.parallelism`.").range(1, u64::MAX);

pub const CONNECT_TIMEOUT: Opt<Duration> = Opt::new(
    "connect.timeout",
    "How long connecting and logging in to the database may take.",
)
.default("30s")
.range(250, u64::MAX);
pub const CONNECT_MAX_RETRIES: Opt<u64> = Opt::new(
    "connect.max-retries",
    "How many times a failed connection is tried again before the task backs off and restarts.",
)
.default("3")
.range(0, 1000);
pub const HEARTBEAT_INTERVAL: Opt<Duration> = Opt::new(
    "heartbeat.interval",
    "How often the server must send a heartbeat on an idle binlog. After three are missed, the task reconnects. 0 \
     means 30s.",
)
.default("30s")
.range(0, 3_600_000);
pub const DDL_FROM: Opt<&str> = Opt::choice(
    "scan.ddl-from",
    &["catalogue", "binlog"],
    "Where DDL comes from when OceanBase's binlog is read. `binlog` needs no access to the catalogue, but then direct \
     loads, exchanged partitions and some DDL go unnoticed.",
);
pub const CASCADES: Opt<&str> = Opt::choice(
    "foreign-key-cascades",
    &["fail", "ignore"],
    "What to do on MySQL with a table whose rows a foreign key can delete or change, which MySQL does not log. `fail` \
     refuses the table, and `ignore` captures it without those changes.",
);

/// The spec of `oceanbase-cdc` without the keys that are accepted only for the sake of Flink jobs.
pub fn own_spec() -> Spec {
    Spec::new(
        "oceanbase-cdc",
        "Reads the rows of OceanBase or MySQL tables, and then their changes.",
    )
    .alias("mysql-cdc")
    .option(&HOSTNAME)
    .option(&PORT)
    .option(&USERNAME)
    .option(&PASSWORD)
    .option(&SSL_MODE)
    .option(&SSL_CA)
    .option(&SSL_KEYSTORE)
    .option(&SSL_KEYSTORE_PASSWORD)
    .option(&LOG)
    .option(&RPC_PORT)
    .option(&RPC_ADDRESSES)
    .option(&SYS_USERNAME)
    .option(&SYS_PASSWORD)
    .option(&SYS_HOSTNAME)
    .option(&SYS_PORT)
    .option(&DATABASE_NAME)
    .option(&TABLE_NAME)
    .option(&EXCLUDED_DATABASES)
    .option(&INCLUDED_TABLES)
    .option(&EXCLUDED_TABLES)
    .option(&INCLUDED_COLUMNS)
    .option(&EXCLUDED_COLUMNS)
    .option(&KEY_COLUMNS)
    .option(&METADATA_COLUMNS)
    .option(&APPEND_ONLY)
    .option(&BINARY_MODE)
    .option(&SCHEMA_CHANGES)
    .option(&HEARTBEAT_MESSAGES)
    .option(&TRANSACTIONS)
    .option(&TENANT_NAME)
    .option(&SERVER_ID)
    .option(&STARTUP_MODE)
    .option(&START_MILLIS)
    .option(&START_GTIDS)
    .option(&START_FILE)
    .option(&START_POSITION)
    .option(&SKIP_EVENTS)
    .option(&SKIP_ROWS)
    .option(&NEW_TABLES)
    .option(&DDL_FROM)
    .option(&UNLOGGED_CHANGES)
    .option(&REREAD_AFTER_DDL)
    .option(&FILTER)
    .option(&CHUNK_SIZE)
    .option(&SKIP_BACKFILL)
    .option(&PARALLELISM)
    .option(&MAX_ROWS_PER_SECOND)
    .option(&POOL_SIZE)
    .option(&CONNECT_TIMEOUT)
    .option(&CONNECT_MAX_RETRIES)
    .option(&HEARTBEAT_INTERVAL)
    .option(&CASCADES)
}
