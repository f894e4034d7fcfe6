//! The `oceanbase-cdc` source: a snapshot of the selected tables, and their changes from a log.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `position` | A position in a log, and a transaction's identity |
//! | `error`, `state` | Why capture stops, and the versioning of what it stores |
//! | `config` | The options, and Flink's and Debezium's names for them |
//! | `db` | The SQL session, and what the server can do |
//! | `handover` | Which changes a snapshot already covers. It does no I/O |
//! | `schema` | The captured tables and their history |
//! | `log`, `snapshot`, `output` | Reading changes, reading rows, and shaping both for the host |
//! | `source` | The running task, which lets those three take turns |
//! | `plugin` | What the host calls: validation, moving offsets, and building the task |
//! | `trial` | `tidewire check --trial`, which captures a scratch table and compares |

mod config;
mod db;
mod error;
mod handover;
mod log;
mod output;
mod plugin;
mod position;
mod schema;
mod snapshot;
mod source;
mod state;
mod trial;

pub use crate::config::debezium::CLASS as DEBEZIUM_CLASS;
#[doc(hidden)]
pub use crate::log::binlog::fuzz;
pub use crate::plugin::{DebeziumMySql, OceanBaseCdc, Selection};
pub use crate::trial::{TrialReport, run_trial};
