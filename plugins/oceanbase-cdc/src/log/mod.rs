//! Reading changes. [`ChangeLog`] is all that a running task knows of a log.

pub mod binlog;
mod change_log;
mod choice;
pub mod history;
pub mod redo;

pub use self::change_log::{ChangeLog, Destination, PauseReason};
pub use self::choice::{choose_log, partition, stored_log};
