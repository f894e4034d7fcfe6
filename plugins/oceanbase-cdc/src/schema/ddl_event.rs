//! Makes the table event of one DDL statement, and reads tables again where only the source knows their new rows.
//!
//! A log's reader says here what each step of the statement does, as it applies the step to the registry. The event then
//! compares what each name had before the statement with what it has afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::Arc;

use tidewire_oceanbase_sql::{Table, TableColumn, TableName};
use tidewire_sdk::sql_type::has_words;
use tidewire_sdk::{
    AddedValue, ColumnChange, Ddl, DdlDetails, Error, Result, RowsChange, Schema, TableChange, TableEvent,
    TableEventKind,
};

use super::captured::CapturedTable;
use super::column_changes::{self, Alteration, ColumnOrigin};
use super::registry::TableRegistry;
use super::scope::{Scope, new_snapshot};
use crate::db::{Database, signatures};
use crate::handover::SnapshotProgress;

/// The most tables in one event. It is limited because an event is one Kafka record.
const TABLES_PER_EVENT: usize = 500;

/// What a statement has done so far to the table that has some name.
#[derive(Default)]
pub struct Lineage {
    /// The name under which the table was captured before the statement.
    captured_as: Option<TableName>,
    /// The origin of each of its columns. It is empty if the table was not captured.
    columns: Vec<ColumnOrigin>,
    /// [`RowsChange::Removed`] also stands for a new table, which is empty.
    rows: RowsChange,
    is_uncertain: bool,
    is_online_copy: bool,
}

impl Lineage {
    /// Returns the lineage of a table that was not captured before the statement.
    pub fn of_new_table(is_empty: bool) -> Self {
        Self {
            rows: if is_empty {
                RowsChange::Removed
            } else {
                RowsChange::Unlogged
            },
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub struct DdlEffects {
    /// The captured tables that the statement names, as they were before it.
    before: BTreeMap<TableName, Table>,
    /// The names that captured tables had been renamed away from before the statement. A target may still have the rows.
    vacated: BTreeSet<TableName>,
    tables: BTreeMap<TableName, Lineage>,
}

impl DdlEffects {
    /// Call this before the registry is changed. `names` are the selected tables that the statement concerns.
    pub fn begin<'a>(names: impl IntoIterator<Item = &'a TableName>, registry: &TableRegistry) -> Self {
        let mut effects = Self {
            before: BTreeMap::new(),
            vacated: registry.former_names().keys().cloned().collect(),
            tables: BTreeMap::new(),
        };
        for name in names {
            let Some(table) = captured_table(name, registry) else {
                continue;
            };
            let lineage = Lineage {
                captured_as: Some(name.clone()),
                columns: column_changes::unchanged(table),
                ..Lineage::default()
            };
            effects.tables.insert(name.clone(), lineage);
            effects.before.insert(name.clone(), table.clone());
        }
        effects
    }

    /// Notes that the table which now has the name of `new` has been altered.
    pub fn alter(&mut self, old: &Table, new: &Table, how: Alteration<'_>) {
        if let Some(lineage) = self.tables.get_mut(&new.name) {
            lineage.columns = column_changes::trace(old, &lineage.columns, new, how);
        }
    }

    pub fn set_rows(&mut self, name: &TableName, rows: RowsChange) {
        if let Some(lineage) = self.tables.get_mut(name) {
            lineage.rows = rows;
        }
    }

    /// Notes that the statement was not understood, so it may have changed any value of the table.
    pub fn set_uncertain(&mut self, name: &TableName) {
        if let Some(lineage) = self.tables.get_mut(name) {
            lineage.is_uncertain = true;
        }
    }

    /// Notes that the table is a copy that gh-ost or pt-online-schema-change has made of the one whose name it takes.
    pub fn set_online_copy(&mut self, name: &TableName) {
        if let Some(lineage) = self.tables.get_mut(name) {
            lineage.is_online_copy = true;
        }
    }

    /// Takes the table away from its name. The table counts as dropped unless it is [put](Self::put) under another.
    pub fn take(&mut self, name: &TableName) -> Lineage {
        self.tables.remove(name).unwrap_or_else(|| Lineage::of_new_table(false))
    }

    pub fn put(&mut self, name: &TableName, lineage: Lineage) {
        self.tables.insert(name.clone(), lineage);
    }

    /// Queues the event for the tables with these `names`, once the registry has the statement's result. Starts the
    /// snapshots that the statement calls for.
    pub async fn finish(
        self,
        statement: &str,
        names: &BTreeSet<TableName>,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<()> {
        let mut ddl = Ddl::new(statement);
        let mut changes = Vec::new();
        let mut tables = Vec::new();
        for name in names {
            let old = self.before.get(name);
            let new = captured_table(name, registry).cloned();
            let (change, schema) = match (&new, old) {
                (Some(new), _) => {
                    let mut change = self.change_of(new, db);
                    // The parser skips this clause, which can give a new column another default.
                    if has_words(statement, "set default") {
                        forget_added_values(&mut change);
                    }
                    change.is_read_again = self.read_again_if_needed(&change, new, registry, db).await?;
                    (change, schema_of_rows(new, registry, db).await?)
                }
                (None, Some(_)) => (self.departure_of(name), registry.ddl_schema(name, &db.options)),
                (None, None) => continue,
            };
            let leaves_columns_out = |table: &Table| table.columns.iter().any(|column| !is_sent(table, column, db));
            if old.into_iter().chain(&new).any(leaves_columns_out) {
                ddl.hide_columns(&schema);
            }
            changes.push(change);
            tables.push(schema);
        }
        let changes_nothing = |change: &TableChange| !change.outdates_rows() && change.columns.is_empty();
        let has_new_table = names.iter().any(|name| !self.before.contains_key(name));
        if tables.is_empty() || statement.is_empty() && !has_new_table && changes.iter().all(changes_nothing) {
            return Ok(());
        }
        // The tables of a rename must be in one event. Others need not be, and DROP DATABASE can have very many.
        let has_renames = changes.iter().any(|change| change.former_name.is_some());
        let size = if has_renames { tables.len() } else { TABLES_PER_EVENT };
        for (changes, tables) in changes.chunks(size).zip(tables.chunks(size)) {
            let mut details = DdlDetails::default();
            details.statement.clone_from(&ddl.statement);
            details.changes = changes.to_vec();
            registry.add_event(TableEvent::new(TableEventKind::Ddl(details), tables.to_vec()));
        }
        Ok(())
    }

    /// Returns the change for a name that no table has any more.
    fn departure_of(&self, name: &TableName) -> TableChange {
        let mut change = TableChange::new(&name.database, &name.table);
        let is_renamed = self.tables.values().any(|own| own.captured_as.as_ref() == Some(name));
        if !is_renamed {
            change.rows = RowsChange::Removed;
        }
        change
    }

    fn change_of(&self, new: &Table, db: &Database) -> TableChange {
        let name = &new.name;
        let unknown = Lineage::of_new_table(false);
        let lineage = self.tables.get(name).unwrap_or(&unknown);
        let mut change = TableChange::new(&name.database, &name.table);
        let has_kept_name = lineage.captured_as.as_ref() == Some(name);
        if !has_kept_name {
            change.former_name = lineage.captured_as.clone().map(|from| (from.database, from.table));
            change.replaces_table = self.before.contains_key(name);
        }
        change.rows = if has_kept_name {
            lineage.rows
        } else if change.replaces_table && lineage.is_online_copy {
            // The tools copy by INSERT IGNORE, so a new unique key can leave rows out.
            if has_new_unique_key(&self.before[name], new) {
                RowsChange::Unlogged
            } else {
                RowsChange::Kept
            }
        } else if change.former_name.is_some() {
            RowsChange::Unlogged
        } else if change.replaces_table || self.vacated.contains(name) {
            lineage.rows
        } else {
            RowsChange::Kept
        };

        let old_name = if change.replaces_table {
            Some(name)
        } else {
            lineage.captured_as.as_ref()
        };
        let Some(old) = old_name.and_then(|name| self.before.get(name)) else {
            return change;
        };
        let origins = if change.replaces_table || lineage.is_uncertain || lineage.columns.len() != new.columns.len() {
            column_changes::trace(old, &column_changes::unchanged(old), new, Alteration::default())
        } else {
            lineage.columns.clone()
        };
        change.columns = column_changes::changes(old, new, &origins, |table, column| is_sent(table, column, db));
        change.changes_key = !column_changes::has_same_key(old, new, &origins);
        if lineage.is_uncertain {
            let is_old = |(column, origin): &(&TableColumn, &ColumnOrigin)| {
                matches!(origin, ColumnOrigin::Old { .. }) && is_sent(new, column, db)
            };
            change
                .columns
                .retain(|column| !matches!(column, ColumnChange::Redefined { .. }));
            for (column, _) in new.columns.iter().zip(&origins).filter(is_old) {
                change.columns.push(ColumnChange::Redefined {
                    name: column.name.clone(),
                    keeps_values: false,
                });
            }
        }
        change
    }

    /// Starts a snapshot of the table if its rows cannot be derived from those that were sent. Returns whether all its
    /// rows are still to be read. A filtered snapshot does not count, because a target can have rows outside its filter.
    async fn read_again_if_needed(
        &self,
        change: &TableChange,
        table: &Table,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<bool> {
        let name = &table.name;
        let entry = &registry.entries()[name];
        let progress = &entry.progress;
        let is_unknown = |column: &ColumnChange| match column {
            ColumnChange::Added { value, .. } => *value == AddedValue::Unknown,
            ColumnChange::Redefined { keeps_values, .. } => !keeps_values,
            ColumnChange::Dropped { .. } | ColumnChange::Renamed { .. } => false,
        };
        // Whether a table that only gets a new name has a snapshot is decided with the rename.
        let has_new_name = change.former_name.is_some() && !change.replaces_table && !self.vacated.contains(name);
        let has_unknown_rows = match change.rows {
            RowsChange::Removed => false,
            RowsChange::Unlogged if !has_new_name => true,
            _ => change.columns.iter().any(is_unknown),
        };
        // A snapshot may have sent rows as of a time after this statement, and the changes up to that time are dropped.
        // A sink that follows the statement would lose those rows or values. With the redo log, the table's signature
        // keeps a snapshot from passing DDL on columns.
        let is_ahead = progress.covered_ranges().iter().any(|range| range.through != i64::MAX);
        let undoes_snapshot =
            is_ahead && (change.rows == RowsChange::Removed || entry.signature.is_none() && change.outdates_rows());
        let has_sent_nothing =
            progress.is_unread() && (progress.is_new || progress.is_exact() && !progress.is_pinned());
        let is_wanted = undoes_snapshot || has_unknown_rows && db.rereads_after_ddl();
        if !is_wanted || has_sent_nothing {
            return Ok(progress.is_unread() && progress.filter.is_none());
        }

        let fresh = match new_snapshot(table, Scope::SecondSnapshot, db).await {
            Ok(fresh) => fresh,
            // The table has no key, and has since been dropped or renamed. Its snapshot waits for that DDL.
            Err(Error::Stop(_))
                if db.hands_over_exactly() && signatures(slice::from_ref(name), db).await?.is_empty() =>
            {
                SnapshotProgress::whole(true)
            }
            Err(Error::Stop(fault)) => {
                registry.add_notice(format!(
                    "DDL changed rows of {name}, and it cannot be read again: {fault}"
                ));
                return Ok(false);
            }
            Err(transient) => return Err(transient),
        };
        let reads_all_rows = fresh.filter.is_none();
        registry.restart_snapshot(name, fresh);
        registry.add_notice(format!(
            "DDL changed rows of {name} that the log does not show, so it is read again"
        ));
        Ok(reads_all_rows)
    }
}

fn captured_table<'a>(name: &TableName, registry: &'a TableRegistry) -> Option<&'a Table> {
    let entry = registry.entries().get(name)?;
    let table = &entry.definition.table;
    if entry.exists() && !entry.definition.is_uncaptured && !table.is_sink_metadata() {
        Some(table)
    } else {
        None
    }
}

fn has_new_unique_key(old: &Table, new: &Table) -> bool {
    let is_old = |columns: &[String]| old.indexes.iter().any(|own| own.is_unique && own.columns == columns);
    new.indexes
        .iter()
        .any(|index| index.is_unique && !is_old(&index.columns))
}

fn is_sent(table: &Table, column: &TableColumn, db: &Database) -> bool {
    db.options.keeps_column(&table.name, &column.name)
}

fn forget_added_values(change: &mut TableChange) {
    for column in &mut change.columns {
        if let ColumnChange::Added { value, .. } = column {
            *value = AddedValue::Unknown;
        }
    }
}

/// Returns the schema that the table's rows have. A table that cannot be captured stops the task only at its first row.
async fn schema_of_rows(table: &Table, registry: &TableRegistry, db: &mut Database) -> Result<Arc<Schema>> {
    match CapturedTable::new(table.clone(), db).await {
        Ok(captured) => Ok(captured.schema.clone()),
        Err(Error::Stop(_)) => Ok(registry.ddl_schema(&table.name, &db.options)),
        Err(transient) => Err(transient),
    }
}
