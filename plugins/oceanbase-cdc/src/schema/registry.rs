//! The set of tracked tables. Every change to it is queued, to be committed with the next batch.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use tidewire_oceanbase_sql::{Table, TableName};
use tidewire_sdk::{Error, Json, Result, Schema, TableEvent};

use super::captured::{CapturedTable, ddl_schema};
use super::collations::complete_collations;
use super::renames::FormerOwner;
use super::scope::{Scope, new_snapshot};
use super::stored::{self, StoredTables};
use super::tracked::{Definition, PastDefinition, TrackedTable};
use crate::config::Options;
use crate::db::Database;
use crate::error::CaptureError;
use crate::handover::{ReadView, SchemaCheck, SnapshotProgress, TableIdentity};
use crate::position::{Gtid, TransactionInfo, Watermark};
use crate::state::StateChange;

const NOTICES_KEPT: usize = 20;
const PAST_DEFINITIONS_KEPT: usize = 1000;

pub struct TableRegistry {
    entries: BTreeMap<TableName, TrackedTable>,
    /// The default character set of each selected database.
    databases: BTreeMap<String, String>,
    /// The earlier definitions that DDL has replaced, the oldest first.
    history: VecDeque<PastDefinition>,
    /// The names that captured tables had before a rename. Each maps to the table's id if the catalogue's history is
    /// read, and otherwise to its present name.
    former_names: BTreeMap<TableName, String>,
    /// The tables whose snapshots have rows to read, or cover changes that are still to come.
    active: BTreeSet<TableName>,
    /// The tables that were removed, or whose snapshots have changed, since this set was last taken.
    changed_snapshots: BTreeSet<TableName>,
    /// State to commit with the next batch.
    unsaved: BTreeMap<String, Option<Json>>,
    /// Table events to return with the next batch.
    events: Vec<TableEvent>,
    /// The latest notices for the task's status, the oldest first.
    pub notices: VecDeque<String>,
    /// Whether some request for rows is waiting or being read.
    pub has_row_requests: bool,
}

impl TableRegistry {
    pub fn new(
        StoredTables {
            entries,
            databases,
            history,
            former_names,
        }: StoredTables,
    ) -> Self {
        let active = entries
            .iter()
            .filter(|(_, entry)| entry.progress.is_active())
            .map(|(name, _)| name.clone());
        let unfinished = entries.iter().filter(|(_, entry)| entry.progress.is_unfinished());
        Self {
            active: active.collect(),
            changed_snapshots: unfinished.map(|(name, _)| name.clone()).collect(),
            entries,
            databases,
            history: history.into(),
            former_names,
            unsaved: BTreeMap::new(),
            events: Vec::new(),
            notices: VecDeque::new(),
            has_row_requests: false,
        }
    }

    pub fn entries(&self) -> &BTreeMap<TableName, TrackedTable> {
        &self.entries
    }

    /// A table's entry, for changes that need not be stored. Nothing that is changed through it is committed.
    pub fn get_mut(&mut self, name: &TableName) -> Option<&mut TrackedTable> {
        self.entries.get_mut(name)
    }

    /// Whether the table's columns are known.
    pub fn knows(&self, name: &TableName) -> bool {
        self.entries.get(name).is_some_and(TrackedTable::exists)
    }

    /// The tables whose snapshots have rows to read, or cover changes that are still to come.
    pub fn active(&self) -> impl Iterator<Item = (&TableName, &TrackedTable)> {
        self.active.iter().filter_map(|name| self.entries.get_key_value(name))
    }

    pub fn has_rows_to_read(&self) -> bool {
        self.active().any(|(_, entry)| entry.progress.has_rows_to_read())
    }

    /// Whether rows are being read, or will be once a request has its turn.
    pub fn will_read_rows(&self) -> bool {
        self.has_row_requests || self.has_rows_to_read()
    }

    /// The read views that are open.
    pub fn read_views(&mut self) -> impl Iterator<Item = &mut ReadView> {
        self.entries
            .values_mut()
            .filter_map(|entry| entry.progress.view.as_mut())
    }

    pub fn put(&mut self, entry: TrackedTable) {
        let name = entry.definition.table.name.clone();
        self.unsaved.extend([
            stored::definition(&entry.definition),
            stored::identity(&name, &entry.progress.identity),
        ]);
        if entry.exists() && self.former_names.remove(&name).is_some() {
            self.unsaved.extend([stored::former_name(&name, None)]);
        }
        self.entries.insert(name.clone(), entry);
        self.update_progress(&name, |_| {});
    }

    pub fn take(&mut self, name: &TableName) -> Option<TrackedTable> {
        let entry = self.entries.remove(name)?;
        self.active.remove(name);
        self.changed_snapshots.insert(name.clone());
        self.unsaved.extend(stored::remove_table(name));
        Some(entry)
    }

    /// Records that a captured table was renamed away from `name`, whose topic still has its rows. `by` identifies the
    /// table: its id if the catalogue's history is read, and otherwise its present name.
    pub fn record_former_name(&mut self, name: &TableName, by: String) {
        self.unsaved.extend([stored::former_name(name, Some(&by))]);
        self.former_names.insert(name.clone(), by);
    }

    pub fn former_names(&self) -> &BTreeMap<TableName, String> {
        &self.former_names
    }

    /// Returns whether the rows in the topic of `name` were left by the table that `by` identifies, or by another
    /// table. Returns `None` if no captured table was renamed away from `name`.
    pub fn former_owner(&self, name: &TableName, by: &str) -> Option<FormerOwner> {
        let owner = self.former_names.get(name)?;
        Some(if owner == by {
            FormerOwner::SameTable
        } else {
            FormerOwner::OtherTable
        })
    }

    /// Returns the scope for a table that is added under `name`. A first snapshot becomes a second one if the name's
    /// topic has the rows of a table that was renamed, because deletes must reach those rows.
    pub fn scope_under(&self, name: &TableName, scope: Scope) -> Scope {
        if scope == Scope::FirstSnapshot && self.former_names.contains_key(name) {
            Scope::SecondSnapshot
        } else {
            scope
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&TableName, &TrackedTable) -> bool) {
        let unwanted = self.entries.iter().filter(|(name, entry)| !keep(name, entry));
        for name in unwanted.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.take(&name);
        }
    }

    /// Forgets the tables that the config no longer selects. A newly selected table whose definition was tracked
    /// without its rows being captured is forgotten too, so that it is then added like any new table.
    pub fn forget_unselected(&mut self, options: &Options) {
        self.retain(|name, entry| {
            options.selects_database(&name.database) && options.selects(name) != entry.definition.is_uncaptured
        });
    }

    /// Makes the entry for a table that capture adds at `watermark`. `old` is the entry that it replaces.
    pub async fn new_entry(
        &mut self,
        table: Table,
        scope: Scope,
        watermark: &Watermark,
        old: Option<TrackedTable>,
        db: &mut Database,
    ) -> Result<TrackedTable> {
        let progress = if table.columns.is_empty() {
            SnapshotProgress::default()
        } else if scope.has_snapshot() {
            match new_snapshot(&table, scope, db).await {
                // In a mode with no snapshot, this is a notice and not an error. The connector has not promised the
                // rows, and asking for a snapshot is the user's only way past a failure.
                Err(Error::Stop(fault)) if !db.options.takes_snapshot => {
                    self.add_notice(format!("a snapshot was not taken: {}", fault.cause));
                    SnapshotProgress::default()
                }
                fresh => fresh?,
            }
        } else {
            old.map(|old| old.progress.after_ddl(&old.definition.table, &table))
                .unwrap_or_default()
        };
        let skips_earlier = scope != Scope::LoggedChanges;
        let definition = Definition {
            table,
            watermark: watermark.clone(),
            skips_earlier,
            ..Definition::default()
        };
        Ok(TrackedTable::new(definition, progress))
    }

    /// The table, prepared for decoding. The result is cached until the definition changes.
    pub async fn captured(&mut self, name: &TableName, db: &mut Database) -> Result<Arc<CapturedTable>, CaptureError> {
        let unknown = || CaptureError::Table(name.clone(), format!("the definition of {name} is not known"));
        let entry = self.entries.get_mut(name).ok_or_else(unknown)?;
        let captured = match entry.captured.take() {
            Some(captured) => captured,
            None => {
                if complete_collations(&mut entry.definition.table, db).await? {
                    self.unsaved.extend([stored::definition(&entry.definition)]);
                }
                CapturedTable::new(entry.definition.table.clone(), db).await?
            }
        };
        Ok(entry.captured.insert(captured).clone())
    }

    /// The schema that a message about the table's DDL has. A table that is gone has no columns.
    pub fn ddl_schema(&self, name: &TableName, options: &Options) -> Arc<Schema> {
        match self.entries.get(name) {
            Some(entry) => ddl_schema(&entry.definition.table, options),
            None => Arc::new(Schema::new(&name.database, &name.table, Vec::new(), Vec::new())),
        }
    }

    /// Fails now, and not at the first row, if one of these tables cannot be captured.
    pub async fn ensure_capturable(&mut self, names: &[TableName], db: &mut Database) -> Result<(), CaptureError> {
        for name in names {
            if self.knows(name) {
                self.captured(name, db).await?;
            }
        }
        Ok(())
    }

    /// Changes the progress of a table's snapshot, and queues it to be stored. Returns `None` if the table is not
    /// tracked.
    pub fn update_progress<T>(
        &mut self,
        name: &TableName,
        change: impl FnOnce(&mut SnapshotProgress) -> T,
    ) -> Option<T> {
        let progress = &mut self.entries.get_mut(name)?.progress;
        let outcome = change(progress);
        self.unsaved.extend([stored::progress(name, progress)]);
        self.changed_snapshots.insert(name.clone());
        if progress.is_active() {
            self.active.insert(name.clone());
        } else {
            self.active.remove(name);
        }
        Some(outcome)
    }

    /// Returns the tables that were removed, or whose snapshots have changed, since the last call. The first call also
    /// returns those with a snapshot that an earlier run left unfinished.
    pub fn take_changed_snapshots(&mut self) -> BTreeSet<TableName> {
        std::mem::take(&mut self.changed_snapshots)
    }

    pub fn restart_snapshot(&mut self, name: &TableName, fresh: SnapshotProgress) {
        self.update_progress(name, |progress| *progress = fresh);
        self.save_identity(name);
    }

    /// Gives a known table the definition and the signature that it has at the log's position.
    pub fn set_logged_definition(&mut self, table: &Table, signature: String) {
        let Some(entry) = self.entries.get_mut(&table.name) else {
            return;
        };
        let stored = stored::definition(&entry.definition);
        entry.definition.table = table.clone();
        entry.captured = None;
        entry.signature = Some(signature);
        let change = stored::definition(&entry.definition);
        if change != stored {
            self.unsaved.extend([change]);
        }
    }

    pub fn set_schema_check(&mut self, name: &TableName, check: SchemaCheck) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.progress.schema_check = check;
        }
    }

    pub fn set_identity(&mut self, name: &TableName, identity: TableIdentity) {
        if let Some(entry) = self.entries.get_mut(name)
            && entry.progress.identity != identity
        {
            entry.progress.identity = identity;
            self.save_identity(name);
        }
    }

    pub fn save_identity(&mut self, name: &TableName) {
        if let Some(entry) = self.entries.get(name) {
            self.unsaved.extend([stored::identity(name, &entry.progress.identity)]);
        }
    }

    /// Forgets the key ranges in which a snapshot drops logged changes only up to a time before `micros`, which the log
    /// has reached.
    pub fn forget_before(&mut self, micros: i64) {
        let passed = self.active().filter(|(_, entry)| entry.progress.covers_before(micros));
        for name in passed.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.update_progress(&name, |progress| progress.forget_before(micros));
        }
    }

    pub fn databases(&self) -> &BTreeMap<String, String> {
        &self.databases
    }

    pub fn set_database(&mut self, name: &str, charset: Option<String>) {
        self.unsaved.extend([stored::database(name, charset.as_deref())]);
        match charset {
            Some(charset) => self.databases.insert(name.to_owned(), charset),
            None => self.databases.remove(name),
        };
    }

    pub fn history(&self) -> impl Iterator<Item = &PastDefinition> {
        self.history.iter()
    }

    /// Keeps a table's definition, just before `ddl` is applied to it.
    pub fn add_to_history(&mut self, name: &TableName, ddl: TransactionInfo) {
        let Some(entry) = self.entries.get(name) else { return };
        if self.definition_before(name, ddl.gtid).is_some() {
            return;
        }
        let past = PastDefinition {
            table: entry.definition.table.clone(),
            until: ddl.gtid,
            micros: ddl.micros,
        };
        self.unsaved.extend([stored::past_definition(&past)]);
        self.history.push_back(past);
        if self.history.len() > PAST_DEFINITIONS_KEPT
            && let Some(oldest) = self.history.pop_front()
        {
            self.unsaved.extend([stored::remove_past_definition(&oldest)]);
        }
    }

    /// The definition that a table had just before this DDL, if it was kept.
    pub fn definition_before(&self, name: &TableName, ddl: Gtid) -> Option<&Table> {
        self.history
            .iter()
            .find(|past| past.until == ddl && past.table.name == *name)
            .map(|past| &past.table)
    }

    pub fn clear_history(&mut self) {
        self.unsaved
            .extend(self.history.drain(..).map(|past| stored::remove_past_definition(&past)));
    }

    /// Queues other state, to be committed together with that of the tables.
    pub fn save(&mut self, change: StateChange) {
        self.unsaved.extend([change]);
    }

    pub fn take_unsaved(&mut self) -> impl Iterator<Item = StateChange> + use<> {
        std::mem::take(&mut self.unsaved).into_iter()
    }

    /// Queues a table event, to be committed with the next batch and with the state that is queued. The event lies
    /// before that batch's rows, so a log's reader may call this only while the batch has no rows. The batch ends when
    /// the reader returns.
    pub fn add_event(&mut self, event: TableEvent) {
        self.events.push(event);
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn take_events(&mut self) -> Vec<TableEvent> {
        std::mem::take(&mut self.events)
    }

    /// Tells the user, in the worker's log and in the status, of something that no change message can express.
    pub fn add_notice(&mut self, text: String) {
        tracing::warn!("{text}");
        self.notices.retain(|old| *old != text);
        if self.notices.len() == NOTICES_KEPT {
            self.notices.pop_front();
        }
        self.notices.push_back(text);
    }
}
