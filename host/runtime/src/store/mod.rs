//! What the worker keeps in its four compacted topics.

pub mod config_log;
pub mod config_records;
pub mod connector_store;
pub mod snapshot_notices;
pub mod snapshot_requests;
pub mod status;
pub mod status_log;
