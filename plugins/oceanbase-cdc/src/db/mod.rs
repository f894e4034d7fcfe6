//! The SQL session, and what the server can do.

mod cascades;
mod charset;
mod database;
mod gtids;
mod like;
mod signature;
mod sys_tenant;
mod xa;

pub use self::cascades::{cascade_error, ensure_no_cascades};
pub use self::charset::Charset;
pub use self::database::{Database, IDLE_SESSION_TIMEOUT};
pub use self::gtids::{executed_gtids, purged_gtids};
pub use self::like::is_like;
pub use self::signature::{is_innodb, partitions, signature_of, signatures, storage_ids};
pub use self::sys_tenant::tenant_id_of;
pub use self::xa::{prepared_xids, wait_for_earlier_xa_commits, wait_for_xa_commit};

/// The error codes of a flashback read (`AS OF SNAPSHOT`) whose time is before the table was last rebuilt, or is older
/// than the undo data that the server keeps.
pub const EXPIRED: [u16; 3] = [1412, 4138, 4344];
/// The error codes of a flashback read (`AS OF SNAPSHOT`) whose time is too old to read, or whose column, table,
/// database or partition no longer exists.
pub const EXPIRED_OR_GONE: [u16; 8] = [1412, 4138, 4344, 1049, 1054, 1146, 1735, 1747];
/// MySQL's error code for a query that takes too long.
pub const MYSQL_TIMED_OUT: u16 = 3024;
/// OceanBase's error code for a query that takes too long.
pub const OCEANBASE_TIMED_OUT: u16 = 4012;
