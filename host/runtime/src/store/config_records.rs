//! The records of the config topic, which are Kafka Connect's plus the owner's, and what they add up to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidewire_sdk::{Json, Settings};

use super::snapshot_requests::SnapshotRequests;

/// The version of all four topics' records. Each owner states it, and none takes over from a later one.
pub const FORMAT: u64 = 1;

const CONNECTOR: &str = "connector-";
const TARGET: &str = "target-state-";
const RESTART: &str = "restart-connector-";
const SNAPSHOTS: &str = "tidewire-snapshots-";
const OWNER: &str = "tidewire-owner";

pub type Entry = (String, Option<Json>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Target {
    #[default]
    Started,
    Paused,
    Stopped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct Restart {
    pub include_tasks: bool,
    pub only_failed: bool,
    /// This task alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub format: u64,
    pub worker_id: String,
    /// Tells two runs at one address apart.
    pub run: String,
}

pub fn connector(name: &str, settings: Option<&Settings>) -> Entry {
    (format!("{CONNECTOR}{name}"), settings.map(|settings| json!({"properties": settings})))
}

pub fn target(name: &str, target: Option<Target>) -> Entry {
    // The first field is for readers that predate STOPPED.
    let older = |target| if target == Target::Stopped { Target::Paused } else { target };
    (format!("{TARGET}{name}"), target.map(|target| json!({"state": older(target), "state.v2": target})))
}

pub fn restart(name: &str, restart: Restart) -> Entry {
    (format!("{RESTART}{name}"), Some(json!(restart)))
}

pub fn snapshots(name: &str, requests: Option<&SnapshotRequests>) -> Entry {
    (format!("{SNAPSHOTS}{name}"), requests.map(|requests| json!(requests)))
}

pub fn owner(owner: &Owner) -> Entry {
    (OWNER.to_owned(), Some(json!(owner)))
}

#[derive(Default)]
pub struct View {
    /// With the offset of each one's record.
    pub connectors: BTreeMap<String, (i64, Settings)>,
    pub targets: BTreeMap<String, Target>,
    pub snapshots: BTreeMap<String, SnapshotRequests>,
    /// Those asked of the present owner that it has not carried out.
    pub restarts: Vec<(String, Restart)>,
    /// With the offset of its claim, which is its generation.
    pub owner: Option<(i64, Owner)>,
}

impl View {
    /// Records of other kinds, such as Connect's task configs, mean nothing here.
    pub fn apply(&mut self, offset: i64, key: &str, value: Option<&[u8]>) -> serde_json::Result<()> {
        let value: Option<Json> = value.map(serde_json::from_slice).transpose()?;
        if let Some(name) = key.strip_prefix(SNAPSHOTS) {
            match value {
                Some(value) => self.snapshots.insert(name.to_owned(), SnapshotRequests::deserialize(value)?),
                None => self.snapshots.remove(name),
            };
            return Ok(());
        }
        match (value, key.strip_prefix(CONNECTOR), key.strip_prefix(TARGET), key.strip_prefix(RESTART)) {
            (Some(value), Some(name), ..) => {
                self.connectors.insert(name.to_owned(), (offset, Settings::deserialize(&value["properties"])?));
            }
            (None, Some(name), ..) => drop(self.connectors.remove(name)),
            (Some(value), _, Some(name), _) => {
                self.targets
                    .insert(name.to_owned(), Target::deserialize(value.get("state.v2").unwrap_or(&value["state"]))?);
            }
            (None, _, Some(name), _) => drop(self.targets.remove(name)),
            (Some(value), .., Some(name)) => self.restarts.push((name.to_owned(), Restart::deserialize(value)?)),
            (Some(value), ..) if key == OWNER => {
                self.owner = Some((offset, Owner::deserialize(value)?));
                self.restarts.clear();
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never edit these records: they stand for what is in users' topics.
    #[test]
    fn format_1_opens_whole() {
        let mut view = View::default();
        let records = [
            ("restart-connector-a", Some(r#"{"include-tasks":true,"only-failed":false}"#)),
            ("tidewire-owner", Some(r#"{"format":1,"worker_id":"127.0.0.1:8083","run":"7f"}"#)),
            ("connector-a-1", Some(r#"{"properties":{"name":"a-1"}}"#)),
            ("connector-b", Some(r#"{"properties":{"name":"b"}}"#)),
            ("task-b-0", Some(r#"{"properties":{}}"#)),
            ("connector-b", None),
            ("target-state-a-1", Some(r#"{"state":"PAUSED","state.v2":"STOPPED"}"#)),
            ("restart-connector-a-1", Some(r#"{"include-tasks":true,"only-failed":false,"task":2}"#)),
        ];
        for (offset, (key, value)) in (0..).zip(records) {
            view.apply(offset, key, value.map(str::as_bytes)).unwrap();
        }
        assert_eq!(view.connectors, [("a-1".into(), (2, [("name".into(), "a-1".into())].into()))].into());
        assert_eq!(view.targets, [("a-1".into(), Target::Stopped)].into());
        assert_eq!(view.restarts, [("a-1".into(), Restart { include_tasks: true, only_failed: false, task: Some(2) })]);
        assert_eq!(view.owner, Some((1, Owner { format: 1, worker_id: "127.0.0.1:8083".into(), run: "7f".into() })));
    }
}
