//! What connectors and tasks are doing, in Kafka Connect's terms, and the topic that records it.

use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use serde::Serialize;
use serde_json::json;
use tidewire_sdk::{Json, Result};

use crate::Direction;
use crate::kafka::Brokers;
use crate::kafka::writer::Writer;
use crate::threads::{lock, spawn};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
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

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub state: State,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// The attempts that have failed in a row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Json>,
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

/// Writes on a thread of its own, so that a Kafka outage holds up nobody who has a status to report.
pub struct StatusLog {
    worker_id: String,
    queue: Sender<Option<(String, Option<Json>)>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl StatusLog {
    pub fn start(brokers: &Brokers, topic: String, worker_id: &str) -> Result<Self> {
        let mut writer = Writer::for_entries(brokers, None)?;
        let (queue, entries) = channel::<Option<(String, Option<Json>)>>();
        let write = move || {
            let report = |error| tracing::warn!("a status was not recorded: {error}");
            for (key, value) in entries.into_iter().map_while(|entry| entry) {
                writer.send_entry(&topic, &key, value.as_ref()).unwrap_or_else(report);
            }
            writer.drain().unwrap_or_else(report);
        };
        let thread = spawn("statuses", write)?;
        Ok(Self { worker_id: worker_id.to_owned(), queue, thread: Mutex::new(Some(thread)) })
    }

    /// Of a task, or with no `task` of the connector. With no `status`, it is removed.
    pub fn record(&self, connector: &str, task: Option<usize>, generation: i64, status: Option<&Status>) {
        let key = match task {
            Some(task) => format!("status-task-{connector}-{task}"),
            None => format!("status-connector-{connector}"),
        };
        let value = status.map(|status| {
            json!({"state": status.state, "trace": status.trace, "worker_id": self.worker_id, "generation": generation})
        });
        // It fails only once the log has been closed.
        let _ = self.queue.send(Some((key, value)));
    }

    pub fn close(&self) {
        let _ = self.queue.send(None);
        lock(&self.thread).take().map(JoinHandle::join);
    }
}
