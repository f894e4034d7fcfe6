//! Runs connectors as tasks, and keeps their configs, offsets, state and statuses in Kafka.
//! It names no plugin and knows no HTTP.

mod cluster;
mod connector;
mod convert;
mod events;
mod executable;
mod formats;
mod kafka;
mod keystores;
mod lines;
mod loggers;
mod offsets;
mod outbound;
mod properties;
mod providers;
mod reconciler;
mod rehearsal;
mod site;
mod store;
mod submission;
mod tail;
mod task;
mod threads;
mod transforms;
mod worker;
mod worker_config;

pub use connector::keys::{OptionGroup, option_groups};
pub use connector::{Connector, Report};
pub use convert::{Conversion, Events, Side, convert};
pub use executable::load_executables;
pub use keystores::{KeyPair, trusted};
pub use loggers::{Level, Loggers};
pub use offsets::Alteration;
pub use properties::{Properties, from_environment};
pub use providers::is_reference;
pub use rehearsal::rehearse;
pub use site::Site;
pub use store::config_records::Target;
pub use store::status::{ConnectorStatus, Stall, State, Status};
pub use submission::{Submission, decode_text, parse_json, parse_properties, read_small_file, settings_from_json};
pub use tail::tail;
pub use tidewire_sdk::{Direction, Plugins};
pub use transforms::{filter_spec, predicates, step_spec};
pub use worker::{Info, Refusal, Restart, Worker, Write};
pub use worker_config::{ADVERTISED_HOST, BOOTSTRAP_SERVERS, PLUGIN_PATH, PLUGIN_TIMEOUT, WorkerConfig};
