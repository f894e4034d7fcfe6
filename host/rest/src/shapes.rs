//! The bodies of requests and answers. The comments here appear in the OpenAPI document.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidewire_runtime::{Figures, Stall, State};
use tidewire_sdk::{Finding, Settings};

#[derive(Serialize, JsonSchema)]
pub struct Failure {
    pub error_code: u16,
    pub message: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Message {
    pub message: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Root {
    /// The release of Kafka Connect whose API this follows.
    pub version: &'static str,
    pub commit: String,
    pub kafka_cluster_id: Option<String>,
    pub tidewire_version: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct Health {
    /// `healthy`, `starting` or `unhealthy`.
    pub status: &'static str,
    pub message: String,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "the runtime reads it, as it reads files")]
pub struct Creation {
    name: String,
    /// Numbers and booleans are taken too.
    config: Settings,
    /// `RUNNING`, `PAUSED` or `STOPPED`.
    initial_state: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Listing {
    Names(Vec<String>),
    Expanded(BTreeMap<String, Expansion>),
}

#[derive(Serialize, JsonSchema)]
pub struct Expansion {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<ConnectorState>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub info: Option<ConnectorInfo>,
}

#[derive(Serialize, JsonSchema)]
pub struct ConnectorInfo {
    pub name: String,
    pub config: Settings,
    pub tasks: Vec<TaskId>,
    /// `source`, `sink` or `unknown`.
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

#[derive(Serialize, JsonSchema)]
pub struct ConnectorState {
    pub name: String,
    pub connector: Activity,
    pub tasks: Vec<Activity>,
    pub r#type: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct Activity {
    /// A task's number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<usize>,
    /// `UNASSIGNED`, `RUNNING`, `PAUSED`, `STOPPED`, `FAILED` or `RESTARTING`.
    #[schemars(with = "String")]
    pub state: State,
    pub worker_id: String,
    pub version: &'static str,
    /// The last fault's cause and remedy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// The attempts that have failed in a row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<u32>,
    /// As the plugin tells it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Value>,
    /// For how many `seconds` a running task has got nowhere, and what it is `waiting_for`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub stalled: Option<Stall>,
    /// A task's counts, rate, lag and time left, its last error, and its recent dead letters.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<BTreeMap<String, Value>>")]
    pub metrics: Option<Figures>,
}

#[derive(Serialize, JsonSchema)]
pub struct Moment {
    /// In milliseconds since 1970.
    pub time: i64,
    pub records_per_second: f32,
    /// Of a sink.
    pub lag_records: Option<u64>,
    /// Of a source that reads a log.
    pub lag_seconds: Option<f64>,
}

#[derive(Serialize, JsonSchema)]
pub struct Workers {
    /// Their ids, as statuses have them.
    pub workers: Vec<String>,
    pub this_worker: String,
    /// The caller's: `admin` or `reader`.
    pub role: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct Topics {
    pub topics: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Offsets {
    pub offsets: Vec<Offset>,
}

#[derive(Serialize, JsonSchema)]
pub struct Offset {
    pub partition: Value,
    /// In a request, null removes it.
    pub offset: Value,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "the runtime reads it")]
pub enum OffsetsChange {
    Offsets(Offsets),
    Time {
        /// Milliseconds since 1970, or ISO 8601 with an offset.
        timestamp: Value,
    },
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotRequest {
    /// Each is `database.table`. `*` stands for all.
    pub tables: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct SnapshotReceipt {
    pub name: String,
    pub tables: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct PluginInfo {
    pub class: &'static str,
    /// `source`, `sink`, `converter`, `transformation` or `predicate`.
    pub r#type: &'static str,
    pub version: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct KeyInfo {
    pub name: String,
    pub r#type: &'static str,
    pub required: bool,
    pub default_value: Option<&'static str>,
    pub importance: &'static str,
    pub documentation: &'static str,
    pub group: &'static str,
    /// Kafka Connect has used both this name and the next.
    pub order: u32,
    pub order_in_group: u32,
    pub width: &'static str,
    pub display_name: String,
    pub dependents: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Validation {
    pub name: String,
    pub error_count: usize,
    pub groups: Vec<&'static str>,
    pub configs: Vec<Checked>,
    /// Each has a `key` and a `message`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Option<Vec<Settings>>")]
    pub warnings: Vec<Finding>,
    /// Likewise, for what would stop a connector that starts afresh.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Option<Vec<Settings>>")]
    pub obstacles: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct Checked {
    pub definition: KeyInfo,
    pub value: ValueInfo,
}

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
    /// In milliseconds since 1970.
    pub last_modified: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct LevelChange {
    /// `OFF`, `ERROR`, `WARN`, `INFO`, `DEBUG` or `TRACE`.
    pub level: String,
}
