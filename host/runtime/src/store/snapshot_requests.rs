//! Requests to read a source's tables again, each carried out once.
//!
//! The config topic holds the latest request's id for each table. A source's state holds the ids that it has taken,
//! committed with what it recorded of them. Those that differ are pending, whoever restarts and whenever.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidewire_sdk::{Command, Polled, Stored};

pub const TAKEN: &str = "tidewire:snapshot-requests";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotRequests {
    tables: BTreeMap<String, String>,
}

impl SnapshotRequests {
    pub fn add(&mut self, tables: &[String]) {
        let id = format!("{:x}", fastrand::u64(..));
        self.tables.extend(tables.iter().map(|table| (table.clone(), id.clone())));
    }

    /// Adds those that are pending to `stored`, and returns the receipt to commit with the first poll.
    pub fn hand_over(&self, stored: &mut Stored) -> Polled {
        let taken = stored.state.remove(TAKEN).unwrap_or_default();
        let pending = self.tables.iter().filter(|(table, id)| taken["tables"][table] != **id);
        let tables: Vec<_> = pending.map(|(table, _)| table.clone()).collect();
        let mut receipt = Polled::default();
        if !tables.is_empty() {
            stored.commands.push(Command::Snapshot { tables });
            receipt.state.push((TAKEN.to_owned(), Some(json!({"version": 1, "tables": self.tables}))));
        }
        receipt
    }
}
