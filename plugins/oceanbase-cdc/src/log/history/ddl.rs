//! What a DDL transaction does to the captured tables.
//!
//! The tables that the transaction names are read from the catalogue's history as of its last schema version, and are
//! compared with what they were. Whether rows came or went with no trace in the log is decided from the tables'
//! tablets, and not from the statement, which often has no text. A tablet that the transaction itself creates is empty.
//! Any other tablet that joins a captured table is assumed to have rows.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tidewire_oceanbase_sql::statement::{self, Action, Context, Statement};
use tidewire_oceanbase_sql::{Table, TableColumn, TableName};
use tidewire_sdk::sql_type::has_words;
use tidewire_sdk::{Ddl, DdlKind, Result, RowsChange, Type};

use super::tables::{TablesAtVersion, is_selected};
use super::unlogged::{UnloggedChange, handle_unlogged_change};
use crate::db::{Database, signatures};
use crate::error::CaptureError;
use crate::handover::{Gate, SnapshotProgress};
use crate::log::history::catalog::{
    Header, Operation, TableFilter, TableVersion, Visibility, first_statement, headers, is_filled_by_plain_load,
    operations, tablet_owners, wait_for_schema_version,
};
use crate::position::{CommitTime, micros_of};
use crate::schema::{
    Alteration, DdlEffects, Definition, Lineage, Rename, ReplacedTable, Scope, TableRegistry, TrackedTable,
    is_online_copy, new_snapshot,
};

/// A committed DDL transaction.
pub struct DdlCommit<'a> {
    /// The schema versions of its steps, in order.
    pub versions: &'a [i64],
    pub scn: u64,
    /// The id by which messages name the transaction.
    pub name: String,
}

/// A DDL transaction that concerns captured tables, or tables that now will be.
pub struct SchemaChange {
    commit: CommitTime,
    transaction: String,
    /// The schema version just before the transaction.
    version_before: i64,
    /// The schema version at the transaction's end.
    version_after: i64,
    operations: Vec<Operation>,
    /// The tables that the transaction names, as they are after it.
    headers: HashMap<u64, Header>,
    /// The captured tables that the transaction names, as they were before it.
    before: Vec<Arc<TableVersion>>,
}

/// How a table came to have its name.
enum Arrival {
    /// The table had the name before, and has kept its rows.
    Altered,
    /// The table had the name before, and has lost all or some of its rows.
    Truncated(RowsChange),
    /// The table is new, and has no rows.
    Empty,
    /// The table is new, and has rows that were not captured.
    Filled,
    /// The table had this other name before.
    Renamed(TableName),
    /// The table's rows were changed by a statement that does not log them.
    Unlogged(UnloggedChange),
}

impl SchemaChange {
    /// Looks up a transaction's DDL in the catalogue. Returns `None` if it concerns no selected table.
    pub async fn read(commit: DdlCommit<'_>, tables: &TablesAtVersion, db: &mut Database) -> Result<Option<Self>> {
        let versions = commit.versions;
        let (Some(&first), Some(&last)) = (versions.first(), versions.last()) else {
            return Ok(None);
        };
        let operations = operations(versions, db).await?;
        let mut ids: BTreeSet<_> = operations.iter().filter_map(|operation| operation.table_id).collect();
        if operations
            .iter()
            .any(|operation| has_words(&operation.statement, "grant"))
        {
            ids.extend(&tables.denied);
        }
        if operations
            .iter()
            .any(|operation| has_words(&operation.statement, "revoke"))
        {
            wait_for_schema_version(last, db).await?;
            tables.ensure_still_granted(db).await?;
        }
        let mut headers = headers(TableFilter::Ids(&Vec::from_iter(ids.iter().copied())), last, db).await?;
        // The tables of each named database are looked at too, because a database goes to the recycle bin and back with
        // all its tables.
        let on_databases = operations.iter().filter(|operation| operation.table_id.is_none());
        let databases: Vec<_> = on_databases.filter_map(|operation| operation.database_id).collect();
        let mut in_databases = self::headers(TableFilter::InDatabases(&databases), last, db).await?;
        in_databases.retain(|_, header| !tables.is_unchanged(header));
        headers.extend(in_databases);
        ids.extend(headers.keys());

        let before: Vec<_> = ids.iter().filter_map(|&id| tables.get(id)).cloned().collect();
        if before.is_empty() && !headers.values().any(|header| is_selected(header, db)) {
            return Ok(None);
        }
        Ok(Some(Self {
            commit: CommitTime {
                micros: micros_of(commit.scn),
                is_exact: true,
            },
            transaction: commit.name,
            version_before: first - 1,
            version_after: last,
            operations,
            headers,
            before,
        }))
    }

    /// Whether the DDL must wait, because a snapshot still has to send rows that the DDL's tables had before the DDL.
    pub fn waits_for_snapshot(&self, registry: &TableRegistry) -> bool {
        let mut entries = self
            .before
            .iter()
            .filter_map(|old| registry.entries().get(&old.table.name));
        entries.any(|entry| matches!(entry.progress.gate(self.commit), Ok(Gate::Wait)))
    }

    /// Applies the DDL to the tracked tables, and queues its table event. Returns each statement with each captured table
    /// that it concerns.
    pub async fn apply(
        &self,
        tables: &mut TablesAtVersion,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Vec<(String, TableName)>, CaptureError> {
        wait_for_schema_version(self.version_after, db).await?;
        let after = tables
            .load_capturable(&self.headers, self.version_after, registry, db)
            .await?;
        let named = self.operations.iter().filter_map(|operation| operation.table_id);
        let ids = Vec::from_iter(named.chain(self.headers.keys().copied()).collect::<BTreeSet<_>>());
        let earlier_headers = headers(TableFilter::Ids(&ids), self.version_before, db).await?;
        let mut statements = self.statements(&after, &earlier_headers);

        let versions = self.before.iter().map(Arc::as_ref).chain(&after);
        let mut names: BTreeSet<_> = versions.map(|version| version.table.name.clone()).collect();
        let mut effects = DdlEffects::begin(&names, registry);
        // All tables give up their names at once, and `describe` puts back each that remains.
        let mut lineages = HashMap::new();
        for old in &self.before {
            let lineage = effects.take(&old.table.name);
            match self.headers.get(&old.id) {
                Some(header)
                    if header.visibility == Visibility::Visible && after.iter().all(|new| new.id != old.id) =>
                {
                    effects.put(&header.name, lineage);
                }
                _ => {
                    lineages.insert(old.id, lineage);
                }
            }
        }

        let mut old_entries = HashMap::new();
        for name in &names {
            if let Some(entry) = registry.take(name) {
                old_entries.insert(name.clone(), entry);
            }
        }
        let is_skipped = |entry: &TrackedTable| entry.definition.skips_time(self.commit.micros);
        let skipped_entries: Vec<_> = old_entries.extract_if(|_, entry| is_skipped(entry)).collect();
        let skipped: BTreeSet<_> = skipped_entries.iter().map(|(name, _)| name.clone()).collect();
        let unfinished: BTreeSet<_> = old_entries
            .iter()
            .filter(|(_, entry)| entry.progress.is_unfinished())
            .map(|(name, _)| name.clone())
            .collect();
        for old in &self.before {
            tables.remove(old.id);
            if !skipped.contains(&old.table.name) {
                self.notice_departure(old, &after, registry);
            }
        }
        for (name, entry) in skipped_entries {
            let new = after.iter().find(|new| new.table.name == name);
            self.keep_skipping(entry, new, registry, db).await?;
        }

        for new in after {
            if !skipped.contains(&new.table.name) {
                let earlier = earlier_headers.get(&new.id);
                if earlier.is_some_and(|earlier| earlier.visibility == Visibility::BeingCreated) {
                    statements.push((first_statement(new.id, db).await?, new.table.name.clone()));
                }
                let arrival = self.arrival(&new, earlier, &statements, registry, db).await?;
                self.describe(&new, &arrival, &statements, &mut lineages, &mut effects, db);
                self.add_entry(&new, arrival, &mut old_entries, &unfinished, registry, db)
                    .await?;
            }
            tables.insert(Arc::new(new));
        }
        statements.retain(|(statement, name)| !statement.is_empty() && !skipped.contains(name));
        if db.has_checkpoints {
            names.retain(|name| !skipped.contains(name));
            let mut texts: Vec<_> = statements.iter().map(|(text, _)| text.as_str()).collect();
            texts.dedup();
            effects.finish(&texts.join(";\n"), &names, registry, db).await?;
        }
        Ok(statements)
    }

    /// Adds to `effects` what the transaction has done to the `new` table. `lineages` has the captured tables from
    /// before the transaction, by their ids.
    fn describe(
        &self,
        new: &TableVersion,
        arrival: &Arrival,
        statements: &[(String, TableName)],
        lineages: &mut HashMap<u64, Lineage>,
        effects: &mut DdlEffects,
        db: &Database,
    ) {
        let name = &new.table.name;
        let same_id = self.before.iter().map(Arc::as_ref).find(|old| old.id == new.id);
        // An offline ALTER, and a TRUNCATE on an older server, give a table a new id.
        let old = match arrival {
            Arrival::Altered | Arrival::Truncated(_) | Arrival::Unlogged(_) => same_id.or(self.old_under(name)),
            Arrival::Empty | Arrival::Filled | Arrival::Renamed(_) => same_id,
        };
        let lineage = old.and_then(|old| lineages.remove(&old.id));
        effects.put(
            name,
            lineage.unwrap_or(Lineage::of_new_table(matches!(arrival, Arrival::Empty))),
        );
        match arrival {
            Arrival::Truncated(rows) => effects.set_rows(name, *rows),
            Arrival::Unlogged(change) if change.may_remove_rows => effects.set_rows(name, RowsChange::Unlogged),
            Arrival::Renamed(from) if is_online_copy(from, name) => effects.set_online_copy(name),
            _ => {}
        }
        let Some(old) = old else { return };
        let old_index = |id: &u64| old.column_ids.iter().position(|own| own == id);
        let old_indexes: Vec<_> = new.column_ids.iter().map(old_index).collect();
        let how = Alteration {
            actions: &column_actions(name, statements, db),
            old_indexes: same_id.map(|_| &old_indexes[..]),
            is_strict: false,
            is_in_place: same_id.is_some(),
        };
        effects.alter(&old.table, &new.table, how);
    }

    /// Each statement of the transaction, with each captured table that it concerns.
    fn statements(&self, after: &[TableVersion], earlier_headers: &HashMap<u64, Header>) -> Vec<(String, TableName)> {
        let mut all = Vec::new();
        for operation in self
            .operations
            .iter()
            .filter(|operation| !operation.statement.is_empty())
        {
            let concerned: Vec<&TableVersion> = match operation.table_id {
                Some(id) => {
                    let header = self.headers.get(&id).or(earlier_headers.get(&id));
                    let owner = header.map_or(id, |header| header.owner_id);
                    let versions = after.iter().chain(self.before.iter().map(Arc::as_ref));
                    versions.filter(|version| version.id == owner).take(1).collect()
                }
                // A statement on a database concerns the tables that it removed from capture.
                None => self
                    .before
                    .iter()
                    .map(Arc::as_ref)
                    .filter(|old| after.iter().all(|new| new.id != old.id))
                    .collect(),
            };
            for version in concerned {
                let pair = (operation.statement.clone(), version.table.name.clone());
                if !all.contains(&pair) {
                    all.push(pair);
                }
            }
        }
        all
    }

    fn old_under(&self, name: &TableName) -> Option<&TableVersion> {
        self.before.iter().map(Arc::as_ref).find(|old| old.table.name == *name)
    }

    fn add_notice(&self, text: String, registry: &mut TableRegistry) {
        registry.add_notice(format!("{text} (transaction {})", self.transaction));
    }

    /// Tells the user if a captured table was renamed or dropped.
    fn notice_departure(&self, old: &TableVersion, after: &[TableVersion], registry: &mut TableRegistry) {
        let name = &old.table.name;
        match self
            .headers
            .get(&old.id)
            .filter(|header| header.visibility == Visibility::Visible)
        {
            Some(header) if header.name == *name => {}
            Some(header) => {
                self.add_notice(format!("{name} was renamed to {}", header.name), registry);
                if after.iter().all(|new| new.table.name != *name) {
                    registry.record_former_name(name, old.id.to_string());
                }
            }
            None if after.iter().any(|new| new.table.name == *name) => {}
            None => self.add_notice(format!("{name} was dropped, which sends no deletes"), registry),
        }
    }

    /// Handles DDL on a table whose changes are skipped up to a watermark, because a later snapshot covers them. A
    /// snapshot that has not begun is planned again for the `new` table. One that has begun goes on, because the changes
    /// to the rows that it has sent are needed.
    async fn keep_skipping(
        &self,
        old: TrackedTable,
        new: Option<&TableVersion>,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<()> {
        let gone = || Table {
            name: old.definition.table.name.clone(),
            ..Table::default()
        };
        let table = new.map_or_else(gone, |new| new.table.clone());
        let is_first = old.progress.is_exact() && !old.definition.table.key.is_empty();
        let scope = if is_first {
            Scope::FirstSnapshot
        } else {
            Scope::SecondSnapshot
        };
        let has_begun = old.exists() && (!old.progress.is_unread() || old.progress.is_pinned());
        let watermark = old.definition.watermark.clone();
        let mut entry = if has_begun {
            registry
                .new_entry(table, Scope::FutureChanges, &watermark, Some(old), db)
                .await?
        } else {
            registry.new_entry(table, scope, &watermark, None, db).await?
        };
        entry.signature = new.map(TableVersion::signature);
        registry.put(entry);
        Ok(())
    }

    /// Finds how the `new` table came to have its name. `earlier` is what the table with its id was before the
    /// transaction.
    async fn arrival(
        &self,
        new: &TableVersion,
        earlier: Option<&Header>,
        statements: &[(String, TableName)],
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Arrival> {
        let name = &new.table.name;
        let old = self.old_under(name);
        let statement = statements
            .iter()
            .find(|(_, own)| own == name)
            .map(|(text, _)| Ddl::new(text));
        let unlogged = |what, may_remove_rows| Arrival::Unlogged(UnloggedChange { what, may_remove_rows });
        let truncated = format!("{name} was truncated or lost a partition, which sends no deletes");

        if let Some(old) = self.before.iter().find(|old| old.id == new.id) {
            let added: Vec<_> = new
                .tablets
                .keys()
                .copied()
                .filter(|own| !old.tablets.contains_key(own))
                .collect();
            if !tablet_owners(&added, self.version_before, db).await?.is_empty() {
                return Ok(unlogged(
                    "EXCHANGE PARTITION, or a full direct load into a partition,",
                    true,
                ));
            }
            let is_lost = |tablet| !new.tablets.contains_key(tablet) && !old.split_tablets.contains(tablet);
            if old.tablets.keys().any(is_lost) {
                self.add_notice(truncated, registry);
                let is_truncate = statement.is_some_and(|ddl| ddl.kind == DdlKind::Truncate);
                let rows = if is_truncate {
                    RowsChange::Removed
                } else {
                    RowsChange::Unlogged
                };
                if old.table.name == *name {
                    return Ok(Arrival::Truncated(rows));
                }
            }
            let is_renamed = old.table.name != *name;
            return Ok(if is_renamed {
                Arrival::Renamed(old.table.name.clone())
            } else {
                Arrival::Altered
            });
        }
        Ok(
            match (earlier.map(|earlier| (earlier.visibility, &earlier.name)), old) {
                (None, _) => match statement.map(|ddl| ddl.kind) {
                    Some(DdlKind::Create) => Arrival::Empty,
                    Some(DdlKind::Truncate) => {
                        self.add_notice(truncated, registry);
                        Arrival::Truncated(RowsChange::Removed)
                    }
                    // A table that another statement makes is assumed to have rows. For example, FORK TABLE makes new
                    // tablets that share another table's rows.
                    _ => Arrival::Filled,
                },
                (Some((Visibility::Visible, from)), _) => Arrival::Renamed(from.clone()),
                (Some((Visibility::InRecycleBin, _)), _) => unlogged("FLASHBACK", false),
                (Some(_), None) => Arrival::Filled,
                (Some(_), Some(old)) => match statement {
                    Some(ddl) => {
                        let may_remove_rows = ddl.removes_rows() || has_words(&ddl.statement, "alter ignore");
                        unlogged(
                            "an offline ALTER",
                            may_remove_rows || !keeps_key_values(&old.table, &new.table),
                        )
                    }
                    None if is_filled_by_plain_load(new.id, db).await? => {
                        Arrival::Unlogged(UnloggedChange::DIRECT_LOAD)
                    }
                    None => unlogged("INSERT OVERWRITE, or a full direct load by INSERT,", true),
                },
            },
        )
    }

    /// Adds the `new` table to the registry. `old_entries` are the entries that the transaction's tables had, and
    /// `unfinished` are the names among them whose snapshots were not finished.
    async fn add_entry(
        &self,
        new: &TableVersion,
        arrival: Arrival,
        old_entries: &mut HashMap<TableName, TrackedTable>,
        unfinished: &BTreeSet<TableName>,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<(), CaptureError> {
        let table = &new.table;
        let name = &table.name;
        let (scope, continued) = match &arrival {
            Arrival::Altered | Arrival::Truncated(_) | Arrival::Unlogged(_) => {
                (Scope::LoggedChanges, old_entries.remove(name))
            }
            Arrival::Empty => (Scope::LoggedChanges, None),
            Arrival::Filled => (Scope::FirstSnapshot, None),
            Arrival::Renamed(from) => {
                let was_captured = self.before.iter().any(|old| old.id == new.id);
                let replaced = match self.old_under(name) {
                    Some(_) if unfinished.contains(name) => Some(ReplacedTable::SnapshotUnfinished),
                    Some(_) => Some(ReplacedTable::SnapshotFinished),
                    None => None,
                };
                let rename = Rename {
                    from,
                    to: name,
                    was_captured,
                    has_key: !table.key.is_empty(),
                    has_exact_handover: db.hands_over_by_flashback(),
                    may_repeat_rows: db.snapshots_unlogged_changes(),
                    former_owner: registry.former_owner(name, &new.id.to_string()),
                    replaced,
                };
                (
                    rename.scope(&db.options)?,
                    if was_captured { old_entries.remove(from) } else { None },
                )
            }
        };
        // A first snapshot includes all earlier changes, so those would be dropped. If the table has since gone, no
        // snapshot can be taken, so its logged changes are sent instead.
        let is_gone = scope == Scope::FirstSnapshot && signatures(std::slice::from_ref(name), db).await?.is_empty();
        let progress = match continued.filter(TrackedTable::exists) {
            _ if scope.has_snapshot() && !is_gone => {
                let fresh = new_snapshot(table, scope, db).await;
                fresh.map_err(|error| CaptureError::of_table(name, error))?
            }
            Some(old) => {
                let key = |table: &Table| {
                    table
                        .key_columns()
                        .map(|column| column.name.clone())
                        .collect::<Vec<_>>()
                };
                if key(table) != key(&old.definition.table) {
                    self.add_notice(
                        format!("the key of {name} is now ({})", key(table).join(", ")),
                        registry,
                    );
                }
                old.progress.after_ddl(&old.definition.table, table)
            }
            None => SnapshotProgress::default(),
        };
        let definition = Definition {
            table: table.clone(),
            ..Definition::default()
        };
        registry.put(TrackedTable {
            signature: Some(new.signature()),
            ..TrackedTable::new(definition, progress)
        });
        if let Arrival::Unlogged(change) = arrival {
            handle_unlogged_change(name, change, self.commit, registry, db).await?;
        }
        Ok(())
    }
}

/// Returns the clauses of those of `statements` that alter the table. They give the defaults of new columns.
fn column_actions(name: &TableName, statements: &[(String, TableName)], db: &Database) -> Vec<Action> {
    let context = Context {
        database: name.database.clone(),
        sql_mode: 0,
        flavor: db.flavor,
        lowercases_names: db.lowercases_names(),
    };
    let mut all = Vec::new();
    // The catalogue does not have the session's `sql_mode`, on which the meaning of a backslash depends.
    for (text, _) in statements
        .iter()
        .filter(|(text, own)| own == name && !text.contains('\\'))
    {
        let Statement::Ddl { steps, .. } = statement::parse(text, &context) else {
            continue;
        };
        for step in steps {
            if let statement::Ddl::Alter {
                actions: Some(actions), ..
            } = step
            {
                all.extend(actions);
            }
        }
    }
    all
}

/// Whether every row is sure to have the same message key after an offline ALTER as before it.
fn keeps_key_values(old: &Table, new: &Table) -> bool {
    let keeps_values = |(old, new): (&TableColumn, &TableColumn)| {
        let is_same_type = match (&old.ty, &new.ty) {
            (
                Type::Int { bytes, unsigned },
                Type::Int {
                    bytes: new_bytes,
                    unsigned: new_unsigned,
                },
            ) => bytes <= new_bytes && unsigned == new_unsigned,
            (old_type, new_type) => old_type == new_type && old.declared == new.declared,
        };
        // A shorter column cuts its values, a longer BINARY pads them, and a smaller character set replaces some.
        let is_long_enough =
            old.characters() == new.characters() || old.characters() < new.characters() && old.declared != "binary";
        let has_all_characters = old.charset == new.charset || new.charset.as_deref() == Some("utf8mb4");
        old.name == new.name && is_same_type && is_long_enough && has_all_characters && !new.generated
    };
    old.key.len() == new.key.len() && old.key_columns().zip(new.key_columns()).all(keeps_values)
}
