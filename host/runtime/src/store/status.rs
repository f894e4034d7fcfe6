//! What connectors and tasks are doing, in Kafka Connect's terms.

use serde::{Deserialize, Serialize};
use tidewire_sdk::Json;

use crate::Direction;
use crate::task::meter::Figures;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum State {
    #[default]
    Unassigned,
    Running,
    Paused,
    Stopped,
    Failed,
    /// Asked to restart, or waiting to try again after a fault that may pass.
    Restarting,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: State,
    pub trace: Option<String>,
    pub worker_id: String,
    /// The attempts that have failed in a row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled: Option<Stall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Figures>,
    /// Its worker cannot use the connector's config.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_invalid: bool,
}

/// Of a task that is running, and gets nowhere.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    pub seconds: u64,
    pub waiting_for: String,
}

impl From<State> for Status {
    fn from(state: State) -> Self {
        Self { state, ..Self::default() }
    }
}

pub struct ConnectorStatus {
    pub direction: Option<Direction>,
    pub connector: Status,
    pub tasks: Vec<Status>,
}
