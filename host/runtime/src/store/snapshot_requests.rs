//! Requests to take or cancel snapshots of a source's tables. Each is carried out once, and in order.
//!
//! The config topic holds the requests, each with an id. The source's state holds the ids of the requests that it has
//! taken, which are committed together with the plugin's own record of them. A request is pending until its id is in
//! that state, whichever worker restarts and whenever it does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidewire_sdk::{Command, Json, Polled, Stored};

/// The key, in a source's state, of the ids of the snapshot requests that the source has already received.
pub const TAKEN_REQUESTS_KEY: &str = "tidewire:snapshot-requests";

/// The most bytes of pending commands. It is limited because a connector's requests are one Kafka record.
const MAX_PENDING_BYTES: usize = 512 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotRequests {
    /// The id of the latest request for each whole table.
    tables: BTreeMap<String, String>,
    /// The requests that came after those in `tables`, the oldest first. They are kept apart so that an earlier release,
    /// which knows only `tables`, never reads a whole table for one of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    commands: Vec<QueuedCommand>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct QueuedCommand {
    id: String,
    command: Command,
}

impl QueuedCommand {
    fn is_in(&self, taken: &Json) -> bool {
        let ids = taken["commands"].as_array();
        ids.is_some_and(|ids| ids.iter().any(|id| *id == self.id))
    }
}

impl SnapshotRequests {
    pub fn add(&mut self, command: &Command) {
        let id = format!("{:x}", fastrand::u64(..));
        match command {
            Command::Snapshot { tables } if self.commands.is_empty() => {
                self.tables
                    .extend(tables.iter().map(|table| (table.clone(), id.clone())));
            }
            _ => self.commands.push(QueuedCommand {
                id,
                command: command.clone(),
            }),
        }
    }

    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    pub fn is_too_large(&self) -> bool {
        json!(self.commands).to_string().len() > MAX_PENDING_BYTES
    }

    /// Removes the commands that the source has received, going by what it has `stored`.
    pub fn forget_taken(&mut self, stored: &Stored) {
        if let Some(taken) = stored.state.get(TAKEN_REQUESTS_KEY) {
            self.commands.retain(|queued| !queued.is_in(taken));
        }
    }

    /// Adds the pending requests to the commands in `stored`. Returns the state that marks them as taken, which must be
    /// committed with the first poll.
    pub fn take_pending(&self, stored: &mut Stored) -> Polled {
        let taken = stored.state.remove(TAKEN_REQUESTS_KEY).unwrap_or_default();
        let pending = self.tables.iter().filter(|(table, id)| taken["tables"][table] != **id);
        let tables: Vec<_> = pending.map(|(table, _)| table.clone()).collect();
        if !tables.is_empty() {
            stored.commands.push(Command::Snapshot { tables });
        }
        for queued in &self.commands {
            if !queued.is_in(&taken) {
                stored.commands.push(queued.command.clone());
            }
        }
        let mut marks = Polled::default();
        if !stored.commands.is_empty() {
            let ids: Vec<_> = self.commands.iter().map(|queued| &queued.id).collect();
            marks.state.push((
                TAKEN_REQUESTS_KEY.to_owned(),
                Some(json!({"version": 1, "tables": self.tables, "commands": ids})),
            ));
        }
        marks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_taken_once_and_in_order_after_those_of_the_first_release() {
        let mut requests: SnapshotRequests =
            serde_json::from_value(json!({"tables": {"d.a": "1", "d.b": "2"}})).unwrap();
        let mut stored = Stored::default();
        let taken = json!({"version": 1, "tables": {"d.a": "1"}});
        stored.state.insert(TAKEN_REQUESTS_KEY.into(), taken);
        let tables = vec!["d.b".to_owned()];
        let cancel = Command::CancelSnapshot { tables: tables.clone() };
        let whole = Command::Snapshot { tables };
        requests.add(&cancel);
        requests.add(&whole);

        let (key, taken) = requests.take_pending(&mut stored).state.remove(0);
        assert_eq!(std::mem::take(&mut stored.commands), [whole.clone(), cancel, whole]);
        stored.state.insert(key, taken.unwrap());
        assert!(requests.take_pending(&mut stored.clone()).state.is_empty());
        requests.forget_taken(&stored);
        assert!(!requests.has_commands());
    }
}
