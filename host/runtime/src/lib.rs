//! Runs connectors as tasks, and keeps their configs, offsets, state and statuses in Kafka.
//! It names no plugin and knows no HTTP.

mod connector;
mod convert;
mod errors;
mod events;
mod executable;
mod formats;
mod kafka;
mod lines;
mod outbound;
mod reconciler;
mod rehearsal;
mod store;
mod submission;
mod tail;
mod task;
mod threads;
mod transforms;
mod worker;
mod worker_config;

pub use connector::{Connector, OptionGroup, Report, option_groups};
pub use convert::{Conversion, Events, Side, convert};
pub use executable::load_executables;
pub use rehearsal::rehearse;
pub use store::config_records::{Restart, Target};
pub use store::status::{ConnectorStatus, State, Status};
pub use submission::{Submission, decode_text, parse_json, settings_from_json};
pub use tail::tail;
pub use tidewire_sdk::{Direction, Plugins};
pub use transforms::{filter_spec, predicates, step_spec};
pub use worker::{Info, Refusal, Worker, Write};
pub use worker_config::{BOOTSTRAP_SERVERS, LISTENERS, PLUGIN_PATH, PLUGIN_TIMEOUT, WorkerConfig};
