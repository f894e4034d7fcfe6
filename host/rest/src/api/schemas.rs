//! The JSON bodies of requests and responses.
//!
//! The doc comments here become descriptions in the OpenAPI document, so write them for the API's users. Generated clients
//! use the schemas' names, so a type whose Rust name differs keeps its published name with `schemars(rename)`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidewire_runtime::{Direction, Stall, State, TaskMetrics};
use tidewire_sdk::{ConfigIssue, Settings};

/// The value of the `type` field for a connector. `direction` is `None` if the connector's class is not installed.
pub fn connector_type(direction: Option<Direction>) -> &'static str {
    match direction {
        Some(Direction::Source) => "source",
        Some(Direction::Sink) => "sink",
        None => "unknown",
    }
}

/// The body of every error response.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Failure")]
pub struct ErrorBody {
    pub error_code: u16,
    pub message: String,
}

/// A message that confirms what was done.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Message")]
pub struct MessageBody {
    pub message: String,
}

/// The worker's versions, and the id of its Kafka cluster.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Root")]
pub struct ServerInfo {
    /// The release of Kafka Connect whose API this worker implements.
    pub version: &'static str,
    pub commit: String,
    pub kafka_cluster_id: Option<String>,
    pub tidewire_version: &'static str,
}

/// Whether the worker is ready for requests.
#[derive(Serialize, JsonSchema)]
pub struct Health {
    /// The state of the worker: `healthy`, `starting` or `unhealthy`.
    pub status: &'static str,
    pub message: String,
}

/// A request to create a connector.
#[derive(JsonSchema)]
#[expect(
    dead_code,
    reason = "it only describes the body, which the runtime parses as it parses a config file"
)]
#[schemars(rename = "Creation")]
pub struct CreateConnectorRequest {
    name: String,
    /// The connector's keys and values. A value may also be a JSON number or boolean.
    config: Settings,
    /// The state in which the connector starts: `RUNNING`, `PAUSED` or `STOPPED`.
    initial_state: Option<String>,
}

/// The connectors' names, or the details of each connector if `expand` is given.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Listing")]
pub enum ConnectorList {
    Names(Vec<String>),
    Expanded(BTreeMap<String, ExpandedConnector>),
}

/// The details of one connector that `expand` asks for.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Expansion")]
pub struct ExpandedConnector {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<ConnectorState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub info: Option<ConnectorInfo>,
}

/// A connector's config and the ids of its tasks.
#[derive(Serialize, JsonSchema)]
pub struct ConnectorInfo {
    pub name: String,
    pub config: Settings,
    pub tasks: Vec<TaskId>,
    /// The type of the connector: `source`, `sink` or `unknown`.
    pub r#type: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct TaskId {
    pub connector: String,
    pub task: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct TaskInfo {
    pub id: TaskId,
    pub config: Settings,
}

/// The status of a connector and of each of its tasks.
#[derive(Serialize, JsonSchema)]
pub struct ConnectorState {
    pub name: String,
    pub connector: StatusInfo,
    pub tasks: Vec<StatusInfo>,
    /// The type of the connector: `source`, `sink` or `unknown`.
    pub r#type: &'static str,
}

/// The status of one connector or one task.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Activity")]
pub struct StatusInfo {
    /// The number of the task. A connector's own status has no id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<usize>,
    /// The current state: `UNASSIGNED`, `RUNNING`, `PAUSED`, `STOPPED`, `FAILED` or `RESTARTING`.
    #[schemars(with = "String")]
    pub state: State,
    pub worker_id: String,
    pub version: &'static str,
    /// The cause of the last error, and how to fix it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// The number of consecutive attempts that have failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<u32>,
    /// The progress that the task reports. Its fields depend on the plugin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Value>,
    /// Present if a running task makes no progress. It gives the `seconds` since the last progress, and what the task is
    /// `waiting_for`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub stalled: Option<Stall>,
    /// The task's counters, rate, lag, estimated time left, last error and most recent rejected records.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub metrics: Option<TaskMetrics>,
}

/// A connector's rate and lag at one time.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Moment")]
pub struct HistorySample {
    /// The time of the sample, in milliseconds since 1970.
    pub time: i64,
    pub records_per_second: f32,
    /// The consumer lag of a sink, in records. It is null for a source.
    pub lag_records: Option<u64>,
    /// The replication lag of a source that reads a log, or the end-to-end lag of a sink that follows checkpoints, in
    /// seconds. It is null for other connectors.
    pub lag_seconds: Option<f64>,
}

/// The cluster's workers, and the role of the caller.
#[derive(Serialize, JsonSchema)]
pub struct Workers {
    /// The ids of the cluster's workers, as they appear in the `worker_id` of a status.
    pub workers: Vec<String>,
    /// The id of the worker that answered this request.
    pub this_worker: String,
    /// The role of the caller: `admin` or `reader`.
    pub role: &'static str,
}

/// The topics that a connector has used.
#[derive(Serialize, JsonSchema)]
pub struct Topics {
    pub topics: Vec<String>,
}

/// The offsets from which a connector would resume.
#[derive(Serialize, JsonSchema)]
pub struct Offsets {
    pub offsets: Vec<Offset>,
}

#[derive(Serialize, JsonSchema)]
pub struct Offset {
    pub partition: Value,
    /// The position in the partition. In a request, null removes the stored offset.
    pub offset: Value,
}

/// A request to move a connector's offsets, either to the given offsets or to a time.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes the body, which the runtime parses")]
#[schemars(rename = "OffsetsChange")]
pub enum AlterOffsetsRequest {
    Offsets(Offsets),
    Time {
        /// The time to move to, in milliseconds since 1970 or in ISO 8601 with a UTC offset.
        timestamp: Value,
    },
}

/// A request that a source reads tables again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotRequest {
    /// The tables to read again, each as `database.table`. `*` means all of the source's tables.
    pub tables: Vec<String>,
    /// An SQL condition on the columns of the one table. Only the rows for which it holds are read.
    pub r#where: Option<String>,
    /// Keys of the one table, each as an object of its key columns. Only their rows are read, and a key that has no row
    /// is sent as a delete.
    pub keys: Option<Vec<BTreeMap<String, Value>>>,
}

/// The connector and the tables of a snapshot request that was accepted.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SnapshotReceipt")]
pub struct SnapshotResponse {
    pub name: String,
    pub tables: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct PluginInfo {
    pub class: &'static str,
    /// The type of the plugin: `source`, `sink`, `converter`, `transformation` or `predicate`.
    pub r#type: &'static str,
    pub version: &'static str,
}

/// The definition of one config option.
#[derive(Serialize, JsonSchema)]
pub struct KeyInfo {
    pub name: String,
    pub r#type: &'static str,
    pub required: bool,
    pub default_value: Option<&'static str>,
    pub importance: &'static str,
    pub documentation: &'static str,
    pub group: &'static str,
    /// The same value as `order_in_group`. Releases of Kafka Connect have used both names.
    pub order: u32,
    /// The position of the option in its group, counted from 1.
    pub order_in_group: u32,
    pub width: &'static str,
    pub display_name: String,
    pub dependents: Vec<String>,
}

/// The result of validating a connector's config.
#[derive(Serialize, JsonSchema)]
pub struct Validation {
    pub name: String,
    pub error_count: usize,
    pub groups: Vec<&'static str>,
    pub configs: Vec<ValidatedOption>,
    /// Possible problems that do not stop the connector. Each has a `key` and a `message`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Option<Vec<Settings>>")]
    pub warnings: Vec<ConfigIssue>,
    /// Problems that would stop a connector that has no stored offsets, but do not keep the config from being stored. Each
    /// has a `key` and a `message`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Option<Vec<Settings>>")]
    pub obstacles: Vec<ConfigIssue>,
}

/// The definition of one config option, with its value and its errors.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Checked")]
pub struct ValidatedOption {
    pub definition: KeyInfo,
    pub value: ValueInfo,
}

/// The value of one config option, and its validation errors.
#[derive(Serialize, JsonSchema)]
pub struct ValueInfo {
    pub name: String,
    pub value: Option<String>,
    pub recommended_values: &'static [&'static str],
    pub errors: Vec<String>,
    pub visible: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct LoggerLevel {
    pub level: String,
    /// When the level was last changed through the API, in milliseconds since 1970.
    pub last_modified: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct LevelChange {
    /// The new level: `OFF`, `ERROR`, `WARN`, `INFO`, `DEBUG` or `TRACE`.
    pub level: String,
}
