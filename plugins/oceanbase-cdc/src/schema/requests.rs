//! The user's requests to read whole tables again, and to cancel snapshots.

use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Command, Error, Result};

use super::registry::TableRegistry;
use super::scope::{Scope, configured_filter, new_snapshot};
use crate::config::Options;
use crate::db::Database;
use crate::error::{CaptureError, LastFailure};

/// In a request for a snapshot, this name means all selected tables.
pub const EVERY_TABLE: &str = "*";

/// Whether the names in a request, which are as the user typed them, include this table.
pub fn is_named(table: &TableName, names: &[String]) -> bool {
    let table = table.to_string();
    names.iter().any(|name| name == EVERY_TABLE || *name == table)
}

pub struct SnapshotRequests {
    /// All the commands, in the order in which they were given.
    commands: Vec<Command>,
    last_failure: Option<LastFailure>,
}

impl SnapshotRequests {
    pub fn new(commands: &[Command], last_failure: Option<LastFailure>) -> Self {
        Self {
            commands: commands.to_vec(),
            last_failure,
        }
    }

    /// The tables to read again, named as the user typed them.
    fn names(&self) -> impl Iterator<Item = &String> {
        self.commands.iter().flat_map(|command| match command {
            Command::Snapshot { tables } => &tables[..],
            _ => &[],
        })
    }

    pub fn is_empty(&self) -> bool {
        self.names().next().is_none()
    }

    /// Whether the table is to be read again. A request that is cancelled before it begins counts for nothing, so it
    /// does not make the task skip any changes.
    fn wants(&self, table: &TableName) -> bool {
        for command in self.commands.iter().rev() {
            match command {
                Command::Snapshot { tables } if is_named(table, tables) => return true,
                Command::CancelSnapshot { tables } if is_named(table, tables) => return false,
                _ => {}
            }
        }
        false
    }

    fn wants_all(&self) -> bool {
        for command in self.commands.iter().rev() {
            match command {
                Command::Snapshot { tables } if tables.iter().any(|name| name == EVERY_TABLE) => return true,
                Command::CancelSnapshot { .. } => return false,
                _ => {}
            }
        }
        false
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

    /// Starts and cancels snapshots as the user has asked. The [failed table's](Self::failed_table) has been started
    /// already. `selected` are the tables that the config selects, and `added` those of them that this run has added. Both
    /// are sorted.
    pub async fn start(
        &self,
        selected: &[TableName],
        added: &[TableName],
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<()> {
        for name in self.names().filter(|name| *name != EVERY_TABLE) {
            if !selected.iter().any(|table| table.to_string() == *name) {
                registry.add_notice(format!(
                    "a snapshot of {name} was asked for, and there is no such table"
                ));
            }
        }
        follow_changed_filters(registry, db).await?;
        for command in &self.commands {
            match command {
                Command::Snapshot { tables } => {
                    for name in selected
                        .iter()
                        .filter(|name| is_named(name, tables) && self.wants(name))
                    {
                        self.start_table(name, added.binary_search(name).is_ok(), registry, db)
                            .await?;
                    }
                }
                Command::CancelSnapshot { tables } => cancel(tables, registry),
                _ => {}
            }
        }
        Ok(())
    }

    async fn start_table(
        &self,
        name: &TableName,
        is_added: bool,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<()> {
        if db.options.snapshot_filters.of(name).is_some() {
            registry.add_notice(format!(
                "the snapshot of {name} is filtered, so no sink looks for its stray rows"
            ));
        }
        let Some(entry) = registry.entries().get(name).filter(|entry| entry.exists()) else {
            return Ok(());
        };
        let has_failed = self.failed_table(&db.options) == Some(name);
        let is_started = has_failed || is_added && entry.progress.is_active();
        if is_started && entry.progress.cancelled_because.is_none() {
            return Ok(());
        }
        match new_snapshot(&entry.definition.table, Scope::SecondSnapshot, db).await {
            Ok(fresh) => registry.restart_snapshot(name, fresh),
            // This is a notice and not an error. An error would stop every later run too, because the request would
            // never be marked as handled.
            Err(Error::Stop(fault)) => registry.add_notice(format!("a snapshot was not taken: {fault}")),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

fn cancel(tables: &[String], registry: &mut TableRegistry) {
    let active: Vec<_> = registry.active().map(|(name, _)| name.clone()).collect();
    for name in active.iter().filter(|name| is_named(name, tables)) {
        registry.update_progress(name, |progress| progress.cancel("a user has cancelled it"));
    }
}

/// Starts again each unfinished snapshot whose filter in the config has been added, changed or removed.
async fn follow_changed_filters(registry: &mut TableRegistry, db: &mut Database) -> Result<()> {
    let mut outdated = Vec::new();
    for (name, entry) in registry.active() {
        let progress = &entry.progress;
        let follows_config = progress.has_rows_to_read() && progress.request_id.is_none();
        if follows_config && progress.filter != configured_filter(name, &db.options) {
            outdated.push(entry.definition.table.clone());
        }
    }
    for table in outdated {
        let fresh = new_snapshot(&table, Scope::SecondSnapshot, db).await?;
        registry.restart_snapshot(&table.name, fresh);
        registry.add_notice(format!(
            "the filter of {} has changed, so its snapshot starts again",
            table.name
        ));
    }
    Ok(())
}
