//! The user's requests to read some rows of a table again.
//!
//! A table has one snapshot at a time, and a request must not replace a snapshot that has other rows to read. So each
//! request waits for its table's earlier snapshots. It stays stored until its own snapshot has ended. If something
//! replaces that snapshot, as DDL can, the request is started again afterwards.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Command, Fault, Result, Stored, Timestamp};

use crate::config::Condition;
use crate::handover::{RowFilter, SnapshotProgress};
use crate::schema::{TableRegistry, TrackedTable, is_named};
use crate::state;

const KEY_PREFIX: &str = "request:";

#[derive(Serialize, Deserialize)]
struct RowRequest {
    /// A later request has a greater id.
    id: i64,
    table: TableName,
    filter: RowFilter,
}

/// The table and the rows that a command asks for, or `None` if it is another kind of command.
pub fn requested_rows(command: &Command) -> Result<Option<(&str, RowFilter)>, Fault> {
    match command {
        Command::SnapshotWhere { table, condition } => match Condition::try_from(condition.clone()) {
            Ok(condition) => Ok(Some((table, RowFilter::Where(condition)))),
            Err(expected) => Err(Fault::new(expected, "Correct the condition")),
        },
        Command::SnapshotKeys { table, keys } => Ok(Some((table, RowFilter::Keys(keys.clone())))),
        _ => Ok(None),
    }
}

/// The requests that wait or are being read, by their ids.
pub struct RowRequests(BTreeMap<i64, RowRequest>);

impl RowRequests {
    /// Reads the stored requests, and applies the new commands to them. The `registry` must be up to date.
    pub fn open(stored: &Stored, registry: &mut TableRegistry) -> Result<Self> {
        let mut requests = Self(BTreeMap::new());
        for (key, value) in stored.state.iter().filter(|(key, _)| key.starts_with(KEY_PREFIX)) {
            let request: RowRequest = state::parse(key, value)?;
            requests.0.insert(request.id, request);
        }
        for command in &stored.commands {
            if let Command::CancelSnapshot { tables } = command {
                requests.cancel(tables, registry);
            }
            match requested_rows(command) {
                Ok(Some((table, filter))) => requests.add(table, filter, registry),
                Ok(None) => {}
                Err(fault) => registry.add_notice(format!("a snapshot was not taken: {fault}")),
            }
        }
        registry.has_row_requests = !requests.0.is_empty();
        Ok(requests)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    fn add(&mut self, table: &str, filter: RowFilter, registry: &mut TableRegistry) {
        let Some(table) = registry
            .entries()
            .keys()
            .find(|name| name.to_string() == table)
            .cloned()
        else {
            registry.add_notice(format!("rows of {table} were asked for, and there is no such table"));
            return;
        };
        // The time keeps an id from being used again once its request is gone.
        let last_id = self.0.keys().next_back().copied().unwrap_or(0);
        let id = Timestamp::now().0.max(last_id.saturating_add(1));
        let request = RowRequest { id, table, filter };
        registry.save(state::change(format!("{KEY_PREFIX}{id}"), Some(&request)));
        self.0.insert(id, request);
    }

    fn cancel(&mut self, tables: &[String], registry: &mut TableRegistry) {
        for (id, _) in self.0.extract_if(.., |_, request| is_named(&request.table, tables)) {
            registry.save(state::removal(format!("{KEY_PREFIX}{id}")));
        }
    }

    /// Removes the requests that are over, and starts those whose turn has come. Call this while the batch is empty.
    pub fn advance(&mut self, registry: &mut TableRegistry) {
        let mut busy_tables = BTreeSet::new();
        self.0.retain(|id, request| {
            if busy_tables.contains(&request.table) {
                return true;
            }
            if request.advance(registry) {
                busy_tables.insert(request.table.clone());
                return true;
            }
            registry.save(state::removal(format!("{KEY_PREFIX}{id}")));
            false
        });
        registry.has_row_requests = !self.0.is_empty();
    }
}

impl RowRequest {
    /// Starts the request's snapshot if its table has no other. Returns false once the request is over.
    fn advance(&self, registry: &mut TableRegistry) -> bool {
        let name = &self.table;
        let entry = registry.entries().get(name);
        let Some(entry) =
            entry.filter(|entry| !entry.definition.is_uncaptured && !entry.definition.table.key.is_empty())
        else {
            registry.add_notice(format!(
                "rows of {name} were asked for, and it is no longer captured or has no key"
            ));
            // The table may have been renamed while it was being read.
            let is_reading = |(_, entry): &(_, &TrackedTable)| entry.progress.request_id == Some(self.id);
            if let Some((renamed, _)) = registry.entries().iter().find(is_reading) {
                registry.update_progress(&renamed.clone(), |progress| {
                    progress.cancel("the table was renamed");
                    progress.end_request();
                });
            }
            return false;
        };
        let progress = &entry.progress;
        if progress.has_rows_to_read() || progress.announcement.is_some() {
            return true;
        }
        if progress.request_id == Some(self.id) {
            registry.update_progress(name, SnapshotProgress::end_request);
            return false;
        }
        registry.update_progress(name, |progress| progress.begin_request(self.id, self.filter.clone()));
        registry.save_identity(name);
        true
    }
}
