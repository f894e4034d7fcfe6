//! The faults that a test can turn on in the relay.

use std::time::Duration;

/// The faults of a relay. Each stays on until a test changes it, unless it says that it happens once.
#[derive(Default)]
pub struct Faults {
    /// How far the log and its status lag the database.
    pub lag: Duration,
    /// DDL is left out of the log.
    pub hides_ddl: bool,
    /// DDL on tables is logged as it was typed, as under the service's setting `binlog_ddl_convert=false`.
    pub logs_ddl_as_typed: bool,
    /// The log and its status end after this transaction, as in an instance that has stalled or is catching up.
    /// Heartbeats go on.
    pub converted_through: Option<u64>,
    /// How long a dump is silent while it skips to the first transaction that was asked for.
    pub skipping_time: Duration,
    /// Queries that contain this text get this error number. In Oracle mode, it comes inside an error 600.
    pub refuses_queries: Option<(&'static str, u16)>,
    /// A LOB of over 4 KB is NULL in a before image, and in an after image that did not touch it.
    pub loses_lobs: bool,
    /// Values of the type with this code have no bytes, as happens to an invalid ENUM or an unknown type.
    pub drops_bytes_of: Option<u8>,
    /// Table maps give each VARCHAR a maximum length of zero.
    pub zeroes_varchar_lengths: bool,
    /// GTID events have MySQL 5.7's logical clock in place of the commit time.
    pub hides_commit_times: bool,
    /// The connection is closed, once, after this many table maps and before the last one's rows.
    pub cuts_after_table_maps: Option<u64>,
    /// One bit of the next rows event that is sent is wrong.
    pub damages_next_rows: bool,
    /// An event of a kind that no MySQL has, with these header flags, is sent before each rows event.
    pub unknown_event_flags: Option<u16>,
    /// The reply to `SELECT @@version`, in place of the database's own.
    pub version: Option<&'static str>,
    /// Flashback reads up to this SCN get error 4138.
    pub undo_begins: u64,
    /// With a value of N, every Nth status query closes its connection.
    pub closes_on_status_query: Option<u64>,
    /// Status queries get an OK packet in place of a result set.
    pub answers_status_with_ok: bool,
    /// Queries that contain this text wait until this is set to `None`.
    pub holds_queries: Option<String>,
    /// The tenant is in Oracle mode. A login then needs the capability bit for that mode, and the relay reports the
    /// mode. The SQL is still MySQL's, but a query for the columns of a subquery finds one of Oracle's TIMESTAMP type.
    pub is_oracle_mode: bool,
}
