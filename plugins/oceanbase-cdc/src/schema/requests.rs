//! The user's requests to read tables again.

use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Command, Error, Result};

use super::registry::TableRegistry;
use super::scope::{Scope, new_snapshot};
use crate::config::Options;
use crate::db::Database;
use crate::error::{CaptureError, LastFailure};

/// In a request for a snapshot, this name means all selected tables.
pub const EVERY_TABLE: &str = "*";

pub struct SnapshotRequests {
    /// The tables, named as the user typed them.
    tables: Vec<String>,
    last_failure: Option<LastFailure>,
}

impl SnapshotRequests {
    pub fn new(commands: &[Command], last_failure: Option<LastFailure>) -> Self {
        let mut all = Vec::new();
        for command in commands {
            if let Command::Snapshot { tables } = command {
                all.extend(tables.iter().cloned());
            }
        }
        Self {
            tables: all,
            last_failure,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    fn wants_all(&self) -> bool {
        self.tables.iter().any(|name| name == EVERY_TABLE)
    }

    fn wants(&self, name: &TableName) -> bool {
        self.wants_all() || self.tables.contains(&name.to_string())
    }

    /// Whether to give up the stored offset and start over. `resumable` is the outcome of checking that offset against
    /// the log.
    pub fn starts_over(&self, resumable: Result<(), CaptureError>) -> Result<bool, CaptureError> {
        match resumable {
            Ok(()) if self.last_failure == Some(LastFailure::Missed) => {
                if self.wants_all() {
                    return Ok(true);
                }
                Err(CaptureError::Missed(
                    "the task has stopped because it had missed changes, and going on from its offset would lose them"
                        .into(),
                ))
            }
            Ok(()) => Ok(self.wants_all() && self.last_failure == Some(LastFailure::Log)),
            Err(CaptureError::Log(_)) if self.wants_all() => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// The table that stopped the task, if it is to be read again. Its changes up to the present must then be skipped,
    /// even if it has since been dropped.
    pub fn failed_table(&self, options: &Options) -> Option<&TableName> {
        match &self.last_failure {
            Some(LastFailure::Table(name)) if self.wants(name) && options.selects(name) => Some(name),
            _ => None,
        }
    }

    /// Starts the snapshots that were asked for, except the [failed table's](Self::failed_table). `selected` are the
    /// tables that the config selects, and `added` those of them that this run has added. Both are sorted.
    pub async fn start(
        &self,
        selected: &[TableName],
        added: &[TableName],
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<()> {
        for name in self.tables.iter().filter(|name| *name != EVERY_TABLE) {
            if !selected.iter().any(|table| table.to_string() == *name) {
                registry.add_notice(format!(
                    "a snapshot of {name} was asked for, and there is no such table"
                ));
            }
        }
        let failed = self.failed_table(&db.options);
        for name in selected.iter().filter(|name| self.wants(name) && Some(*name) != failed) {
            let Some(entry) = registry.entries().get(name).filter(|entry| entry.exists()) else {
                continue;
            };
            if added.binary_search(name).is_ok() && entry.progress.is_active() {
                continue;
            }
            match new_snapshot(&entry.definition.table, Scope::SecondSnapshot, db).await {
                Ok(fresh) => registry.restart_snapshot(name, fresh),
                // This is a notice and not an error. An error would stop every later run too, because the request would
                // never be marked as handled.
                Err(Error::Stop(fault)) => registry.add_notice(format!("a snapshot was not taken: {fault}")),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
