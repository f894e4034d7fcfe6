//! Runs connectors as tasks, and keeps their configs, offsets, state and statuses in Kafka.
//! It names no plugin and knows no HTTP.

mod connector;
mod convert;
mod events;
mod formats;
mod kafka;
mod lines;
mod plugins;
mod reconciler;
mod store;
mod submission;
mod tail;
mod task;
mod threads;
mod worker;
mod worker_config;

pub use connector::{Connector, OptionGroup, Report, option_groups};
pub use convert::{Conversion, Events, Side, convert};
pub use plugins::{Direction, Plugins};
pub use store::config_records::{Restart, Target};
pub use store::status::{ConnectorStatus, State, Status};
pub use submission::{Submission, decode_text, parse_json, settings_from_json};
pub use tail::tail;
pub use worker::{Info, Refusal, Worker, Write};
pub use worker_config::{BOOTSTRAP_SERVERS, LISTENERS, WorkerConfig};
