//! The records of the config topic, which are Kafka Connect's plus those that place tasks, and what they add up to.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidewire_sdk::{Json, Settings};

use super::snapshot_requests::SnapshotRequests;

/// What a worker must know to take part. Readers pass over keys and members that they do not know, so a release that
/// only adds some keeps the number. Each worker states its own to the group, so that a release which must raise the
/// topic's can wait until all are ready.
pub const FORMAT: u64 = 2;

const CONNECTOR: &str = "connector-";
const TARGET: &str = "target-state-";
const LOGGER: &str = "logger-cluster-";
const SNAPSHOTS: &str = "tidewire-snapshots-";
const PLACEMENT: &str = "tidewire-placement-";
/// In format 1 it named the one worker, which stops when it reads another's.
const ROLL: &str = "tidewire-owner";
const EDIT: &str = "tidewire-edit";
const EDITS_KEPT: usize = 1024;

pub type Entry = (String, Option<Json>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Target {
    #[default]
    Started,
    Paused,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roll {
    pub format: u64,
    pub group: String,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Names one process.
    pub run: String,
    pub worker_id: String,
    /// Where the log ended when it joined. It differs after a time out of the cluster.
    pub since: i64,
}

/// Where a task runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub run: String,
    /// Where the log ended when the task was last told to start anew.
    pub epoch: i64,
    #[serde(default)]
    pub is_restart: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub slots: Vec<Slot>,
    pub offset: i64,
    /// No config or target has come since.
    pub is_current: bool,
}

pub fn connector(name: &str, settings: Option<&Settings>) -> Entry {
    (format!("{CONNECTOR}{name}"), settings.map(|settings| json!({"properties": settings})))
}

pub fn target(name: &str, target: Option<Target>) -> Entry {
    // The first field is for readers that predate STOPPED.
    let older = |target| if target == Target::Stopped { Target::Paused } else { target };
    (format!("{TARGET}{name}"), target.map(|target| json!({"state": older(target), "state.v2": target})))
}

pub fn placement(name: &str, slots: Option<&[Slot]>) -> Entry {
    (format!("{PLACEMENT}{name}"), slots.map(|slots| json!({"tasks": slots})))
}

pub fn snapshots(name: &str, requests: Option<&SnapshotRequests>) -> Entry {
    (format!("{SNAPSHOTS}{name}"), requests.map(|requests| json!(requests)))
}

pub fn level(logger: &str, level: &str) -> Entry {
    (format!("{LOGGER}{logger}"), Some(json!({"level": level})))
}

pub fn roll(members: &[Member], group: &str, writer: &str) -> Entry {
    (ROLL.to_owned(), Some(json!({"format": FORMAT, "group": group, "worker_id": writer, "members": members})))
}

pub fn edit(id: &str) -> Entry {
    (EDIT.to_owned(), Some(json!({"id": id})))
}

#[derive(Default)]
pub struct View {
    pub connectors: BTreeMap<String, Settings>,
    targets: BTreeMap<String, Target>,
    pub placements: BTreeMap<String, Placement>,
    pub snapshots: BTreeMap<String, SnapshotRequests>,
    pub roll: Roll,
    /// Loggers and levels that this worker has yet to set.
    pub levels: Vec<(String, String)>,
    /// The ids of the latest edits.
    pub edits: VecDeque<String>,
    /// Past the last record.
    pub end: i64,
}

impl View {
    pub fn target(&self, name: &str) -> Target {
        self.targets.get(name).copied().unwrap_or_default()
    }

    pub fn member(&self, run: &str) -> Option<&Member> {
        self.roll.members.iter().find(|member| member.run == run)
    }

    pub fn slots(&self, name: &str) -> &[Slot] {
        self.placements.get(name).map_or(&[], |placement| &placement.slots)
    }

    /// Records of other kinds, such as Connect's task configs, mean nothing here.
    pub fn apply(&mut self, offset: i64, key: &str, value: Option<&[u8]>) -> serde_json::Result<()> {
        self.end = offset + 1;
        let value: Option<Json> = value.map(serde_json::from_slice).transpose()?;
        let value = value.as_ref();
        if let Some(name) = key.strip_prefix(CONNECTOR) {
            set(&mut self.connectors, name, value.map(|value| Settings::deserialize(&value["properties"])))?;
            self.outdate(name);
        } else if let Some(name) = key.strip_prefix(TARGET) {
            let target = value.map(|value| Target::deserialize(value.get("state.v2").unwrap_or(&value["state"])));
            set(&mut self.targets, name, target)?;
            self.outdate(name);
        } else if let Some(name) = key.strip_prefix(PLACEMENT) {
            let place = |slots| Placement { slots, offset, is_current: true };
            set(&mut self.placements, name, value.map(|value| Vec::deserialize(&value["tasks"]).map(place)))?;
        } else if let Some(name) = key.strip_prefix(SNAPSHOTS) {
            set(&mut self.snapshots, name, value.map(SnapshotRequests::deserialize))?;
        } else if let Some((logger, value)) = key.strip_prefix(LOGGER).zip(value) {
            self.levels.push((logger.to_owned(), String::deserialize(&value["level"])?));
        } else if let (ROLL, Some(value)) = (key, value) {
            // A later format's members may have another shape.
            self.roll.format = u64::deserialize(&value["format"])?;
            self.roll = Roll::deserialize(value)?;
        } else if let (EDIT, Some(value)) = (key, value) {
            self.edits.push_front(String::deserialize(&value["id"])?);
            self.edits.truncate(EDITS_KEPT);
        }
        Ok(())
    }

    fn outdate(&mut self, name: &str) {
        self.placements.get_mut(name).into_iter().for_each(|placement| placement.is_current = false);
    }
}

fn set<T>(map: &mut BTreeMap<String, T>, name: &str, value: Option<serde_json::Result<T>>) -> serde_json::Result<()> {
    match value.transpose()? {
        Some(value) => map.insert(name.to_owned(), value),
        None => map.remove(name),
    };
    Ok(())
}

/// Never edit these records: they stand for what is in users' topics.
#[cfg(test)]
mod tests {
    use super::*;

    fn view_of(records: &[(&str, Option<&str>)]) -> View {
        let mut view = View::default();
        for (offset, (key, value)) in (0..).zip(records) {
            view.apply(offset, key, value.map(str::as_bytes)).unwrap();
        }
        view
    }

    #[test]
    fn format_1_opens_whole() {
        let view = view_of(&[
            ("restart-connector-a", Some(r#"{"include-tasks":true,"only-failed":false}"#)),
            ("tidewire-owner", Some(r#"{"format":1,"worker_id":"127.0.0.1:8083","run":"7f"}"#)),
            ("connector-a-1", Some(r#"{"properties":{"name":"a-1"}}"#)),
            ("connector-b", Some(r#"{"properties":{"name":"b"}}"#)),
            ("task-b-0", Some(r#"{"properties":{}}"#)),
            ("connector-b", None),
            ("target-state-a-1", Some(r#"{"state":"PAUSED","state.v2":"STOPPED"}"#)),
            ("restart-connector-a-1", Some(r#"{"include-tasks":true,"only-failed":false,"task":2}"#)),
        ]);
        assert_eq!(view.connectors, [("a-1".into(), [("name".into(), "a-1".into())].into())].into());
        assert_eq!(view.targets, [("a-1".into(), Target::Stopped)].into());
        assert_eq!(view.roll, Roll { format: 1, group: String::new(), members: Vec::new() });
    }

    #[test]
    fn format_2_opens_whole_beside_what_a_later_release_adds() {
        let tasks = Some(r#"{"tasks":[{"run":"7f","epoch":3,"is_restart":true,"later":1}]}"#);
        let view = view_of(&[
            (
                "tidewire-owner",
                Some(r#"{"format":2,"worker_id":"h:1","members":[{"run":"7f","worker_id":"h:1","since":0}]}"#),
            ),
            ("tidewire-placement-a", tasks),
            ("connector-a", Some(r#"{"properties":{"name":"a"}}"#)),
            ("tidewire-placement-b", tasks),
            ("tidewire-edit", Some(r#"{"id":"9c"}"#)),
            ("logger-cluster-root", Some(r#"{"level":"DEBUG"}"#)),
            ("tidewire-later", Some("{}")),
        ]);
        assert_eq!(view.roll.members, [Member { run: "7f".into(), worker_id: "h:1".into(), since: 0 }]);
        assert_eq!(view.slots("b"), [Slot { run: "7f".into(), epoch: 3, is_restart: true }]);
        assert!(!view.placements["a"].is_current && view.placements["b"].is_current);
        assert_eq!((view.edits, view.levels), (["9c".into()].into(), vec![("root".into(), "DEBUG".into())]));
    }
}
