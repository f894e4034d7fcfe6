//! The REST API, in the shapes of Kafka Connect's.

mod connectors;
mod console;
mod error;
mod guard;
mod listeners;
mod loggers;
mod masking;
mod metrics;
mod offsets;
mod openapi;
mod options;
mod origins;
mod plugins;
mod request;
mod routes;
mod server;
mod shapes;
mod snapshots;
mod users;
mod worker;

use std::sync::Arc;

pub use listeners::LISTENERS;
pub use options::spec;
pub use server::Server;

/// The release of Kafka Connect whose API this follows. Clients choose their requests by it.
const CONNECT_VERSION: &str = "4.4.0";
const VERSION: &str = env!("CARGO_PKG_VERSION");

type Shared = Arc<tidewire_runtime::Worker>;
type Answer<T> = Result<T, error::ApiError>;
