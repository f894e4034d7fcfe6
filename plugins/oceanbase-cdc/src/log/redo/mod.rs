//! Following OceanBase's own redo log, which the observers serve on their RPC port.
//!
//! The log has no names or types, and is not a public format. So definitions come from the history that the catalogue
//! keeps of itself (`log::history`), values that the log leaves out are read from the table as of their commit,
//! and a sample of the decoded rows is compared with the table in the same way (`rows`).

mod check;
mod cluster;
mod offset;
mod open;
mod reader;
mod rows;
mod start;
mod targets;

pub use self::check::{ensure_recent_log_is_readable, precondition_errors};
pub use self::cluster::Cluster;
pub use self::offset::partition;
pub use self::open::open;
pub use self::start::{OFFSET_SHAPES, move_offset};
