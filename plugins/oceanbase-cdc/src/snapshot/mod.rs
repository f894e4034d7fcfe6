//! Reading tables in chunks, on several connections.
//!
//! Work goes in rounds, and the log is read between them. What is left of a table is a list of key ranges. A range
//! shrinks only as its batch is handed to the host, which commits both together, so a restart reads exactly the keys
//! that were not committed. The `handover` module explains how the rows line up with the log.

mod deduplicate;
mod estimate;
mod events;
mod keys;
mod plan;
mod reader;
mod rounds;
mod row_requests;
mod schema_check;
mod views;

pub use self::deduplicate::drop_covered_changes;
pub use self::estimate::estimate_rows;
pub use self::events::SnapshotEvents;
pub use self::keys::key_query;
pub use self::plan::ensure_resumable;
pub use self::rounds::Snapshot;
pub use self::row_requests::{RowRequests, requested_rows};
pub use self::schema_check::LogProgress;
