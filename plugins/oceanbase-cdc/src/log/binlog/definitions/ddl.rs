//! What the binlog's DDL does to the tracked tables.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidewire_oceanbase_sql::statement::{Action, Body, Ddl, apply, with_generated_key_first};
use tidewire_oceanbase_sql::{Flavor, Table, TableName, is_same_name};
use tidewire_sdk::{DdlKind, RowsChange, Schema};

use super::catalogue::choose_definition;
use super::load::{database_charsets, load_definitions, load_successor};
use super::upcoming_ddl::UpcomingDdl;
use crate::config::Options;
use crate::db::{Database, cascade_error, ensure_no_cascades, signatures};
use crate::error::CaptureError;
use crate::handover::{Gate, SnapshotProgress};
use crate::position::{GtidSet, TransactionInfo};
use crate::schema::{
    Alteration, DdlEffects, Definition, FormerOwner, Lineage, Rename, ReplacedTable, Scope, TableRegistry,
    TrackedTable, configured_filter, is_online_copy, new_snapshot,
};

/// How much older than its logged CREATE a table may seem. The catalogue has only whole seconds, and a CREATE is logged
/// only when it commits.
const CREATION_SLACK_MICROS: i64 = 5_000_000;

/// The bits of `STRICT_TRANS_TABLES` and `STRICT_ALL_TABLES` in a logged `sql_mode`.
const STRICT_MODES: u64 = 1 << 21 | 1 << 22;

/// Ends the cause of an error that would not have happened with the catalogue's history.
pub const HISTORY_ADVICE: &str = "With SELECT on oceanbase.* or with sys.username, and without scan.ddl-from=binlog, \
                                  capture takes DDL from the catalogue's history instead";

/// A statement, and where it is in the log.
pub struct DdlContext {
    pub info: TransactionInfo,
    /// The transactions up to and including the statement's own.
    pub read: GtidSet,
    /// The `collation_server` of the statement's session.
    pub collation: Option<u16>,
    /// The `sql_mode` of the statement's session.
    pub sql_mode: u64,
    pub statement: String,
    /// Whether the statement is to be sent as a table event.
    pub has_event: bool,
}

pub fn concerns_selected_database(steps: &[Ddl], registry: &TableRegistry, options: &Options) -> bool {
    let is_selected =
        |name: &str| options.selects_database(name) || registry.databases().keys().any(|own| is_same_name(own, name));
    steps.iter().any(|step| match step {
        Ddl::Database { name, .. } | Ddl::DropDatabase(name) => is_selected(name),
        _ => step.tables().into_iter().any(|name| is_selected(&name.database)),
    })
}

/// Whether the DDL must wait, because a snapshot still has to send rows that the DDL's tables had before the DDL.
pub fn waits_for_snapshot(steps: &[Ddl], info: TransactionInfo, registry: &TableRegistry) -> bool {
    let is_named = |name| steps.iter().any(|step| step.tables().contains(&name));
    let must_wait = |entry: &TrackedTable| matches!(entry.progress.gate(info.commit_time()), Ok(Gate::Wait));
    registry
        .active()
        .any(|(name, entry)| must_wait(entry) && is_named(name))
}

/// Applies a statement to the registry, and queues its table event. Returns the captured tables that it concerns, as they
/// are after it. A table that is gone has no columns.
pub async fn follow(
    steps: &[Ddl],
    context: &DdlContext,
    upcoming: &mut UpcomingDdl,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<Vec<Arc<Schema>>, CaptureError> {
    let mut applier = DdlApplier {
        effects: DdlEffects::default(),
        registry,
        context,
        upcoming,
        db,
    };
    for step in steps {
        applier.ensure_case_is_known(step)?;
    }
    let names: BTreeSet<_> = steps.iter().flat_map(|step| applier.concerned(step)).collect();
    let named = steps.iter().flat_map(Ddl::tables).map(|name| applier.stored_name(name));
    // These include the old names of renamed tables.
    let mut all_names: BTreeSet<_> = named.chain(names.iter().cloned()).collect();
    all_names.retain(|name| applier.is_wanted(name));
    for name in &all_names {
        if applier.captures(name) {
            applier.registry.add_to_history(name, context.info);
        }
    }
    applier.effects = DdlEffects::begin(&all_names, applier.registry);
    for step in steps {
        applier.follow(step).await?;
    }
    if context.has_event {
        let effects = applier.effects;
        effects.finish(&context.statement, &all_names, registry, db).await?;
    }
    Ok(names
        .iter()
        .map(|name| registry.ddl_schema(name, &db.options))
        .collect())
}

struct DdlApplier<'a> {
    effects: DdlEffects,
    registry: &'a mut TableRegistry,
    context: &'a DdlContext,
    upcoming: &'a mut UpcomingDdl,
    db: &'a mut Database,
}

impl DdlApplier<'_> {
    async fn follow(&mut self, step: &Ddl) -> Result<(), CaptureError> {
        if step.changes_columns() {
            for name in step.tables() {
                self.ensure_not_misread(&self.stored_name(name))?;
            }
        }
        match step {
            Ddl::Create { table, if_absent, body } => self.create(self.stored_name(table), *if_absent, body).await?,
            Ddl::Alter { table, actions } => self.alter(&self.stored_name(table), actions.as_deref()).await?,
            Ddl::Rename(pairs) => self.rename(pairs).await?,
            Ddl::Drop(table) => self.drop(&self.stored_name(table)),
            Ddl::RemoveRows(table) => {
                let name = self.stored_name(table);
                self.alter(&name, Some(&[])).await?;
                if self.captures(&name) {
                    self.add_notice(format!(
                        "{name} was truncated or lost a partition, which sends no deletes"
                    ));
                }
                let is_truncate = tidewire_sdk::Ddl::new(&self.context.statement).kind == DdlKind::Truncate;
                let rows = if is_truncate {
                    RowsChange::Removed
                } else {
                    RowsChange::Unlogged
                };
                self.effects.set_rows(&name, rows);
            }
            Ddl::ImportRows(table) => self.import_rows(&self.stored_name(table)).await?,
            Ddl::Database {
                name, if_absent: true, ..
            } if self.registry.databases().contains_key(name) => {}
            Ddl::Database {
                name, is_new, charset, ..
            } => {
                let charset = match (charset, self.context.collation) {
                    (None, Some(id)) if *is_new => self.db.charset_of_collation(id).await?,
                    _ => charset.clone(),
                };
                self.registry.set_database(name, charset);
            }
            Ddl::DropDatabase(database) => {
                let is_inside = |name: &&TableName| self.is_same(&name.database, database);
                for name in self
                    .registry
                    .entries()
                    .keys()
                    .filter(is_inside)
                    .cloned()
                    .collect::<Vec<_>>()
                {
                    self.drop(&name);
                }
                self.registry.set_database(database, None);
            }
        }
        Ok(())
    }

    /// The captured tables that one step of a DDL statement will change, except those whose snapshots already show its
    /// effect.
    fn concerned(&self, step: &Ddl) -> Vec<TableName> {
        let selects = |name: &TableName| self.db.options.selects(name);
        let names = match step {
            Ddl::Rename(pairs) => pairs
                .iter()
                .map(|(from, to)| if selects(&self.stored_name(to)) { to } else { from })
                .collect(),
            Ddl::DropDatabase(name) => self
                .registry
                .entries()
                .keys()
                .filter(|own| self.is_same(&own.database, name))
                .collect(),
            _ => step.tables(),
        };
        names
            .into_iter()
            .map(|name| self.stored_name(name))
            .filter(|name| self.is_wanted(name))
            .collect()
    }

    /// Whether the table is selected, and no snapshot of it already shows the statement's effect.
    fn is_wanted(&self, name: &TableName) -> bool {
        let entry = self.registry.entries().get(name);
        self.db.options.selects(name) && !entry.is_some_and(|entry| entry.definition.skips(self.context.info))
    }

    /// Whether the server takes these for the same name of a database or a table.
    fn is_same(&self, a: &str, b: &str) -> bool {
        a == b || self.db.ignores_name_case() && is_same_name(a, b)
    }

    /// The name under which the registry has a table. A statement has names as they were typed.
    fn stored_name(&self, name: &TableName) -> TableName {
        let is_it =
            |own: &&TableName| self.is_same(&own.table, &name.table) && self.is_same(&own.database, &name.database);
        let entries = self.registry.entries();
        if entries.contains_key(name) || !self.db.ignores_name_case() {
            return name.clone();
        }
        entries.keys().find(is_it).unwrap_or(name).clone()
    }

    /// Whether the table's definition is from after this statement.
    fn is_covered(&self, name: &TableName) -> bool {
        self.registry
            .entries()
            .get(name)
            .is_some_and(|entry| entry.definition.watermark.covers(self.context.info))
    }

    /// The table's entry, if it has the definition from just before this statement.
    fn current(&self, name: &TableName) -> Option<&TrackedTable> {
        self.registry
            .entries()
            .get(name)
            .filter(|entry| entry.exists() && !self.is_covered(name))
    }

    fn captures(&self, name: &TableName) -> bool {
        self.current(name).is_some_and(|entry| !entry.definition.is_uncaptured)
    }

    fn add_notice(&mut self, text: String) {
        self.registry
            .add_notice(format!("{text} (transaction {})", self.context.info.gtid));
    }

    /// Fails if rows were decoded by a definition that already had this DDL in it. That happens if the DDL had
    /// committed when the definition was read, but was not yet in OceanBase's binlog, where the look ahead would have
    /// found it.
    fn ensure_not_misread(&self, name: &TableName) -> Result<(), CaptureError> {
        let is_unforeseen = |TrackedTable {
                                 definition,
                                 has_decoded_rows,
                                 ..
                             }: &TrackedTable| {
            *has_decoded_rows
                && !definition.skips_earlier
                && !definition.watermark.gtids.contains(self.context.info.gtid)
        };
        if self.is_covered(name) && self.registry.entries().get(name).is_some_and(is_unforeseen) {
            let cause = format!("{name} was altered as capture began, and its rows until now may have been misread");
            return Err(CaptureError::Table(name.clone(), cause));
        }
        Ok(())
    }

    /// Fails if the step may be on a captured table whose name the Binlog Service has put in lower case.
    fn ensure_case_is_known(&self, step: &Ddl) -> Result<(), CaptureError> {
        if !self.context.info.is_oceanbase || self.db.ignores_name_case() {
            return Ok(());
        }
        for logged in step.tables() {
            let may_be_meant = |own: &&TableName| {
                *own != logged
                    && own.database == logged.database
                    && own.table.to_lowercase() == logged.table
                    && self.captures(own)
            };
            if let Some(own) = self.registry.entries().keys().find(may_be_meant).cloned() {
                let cause = format!(
                    "the log has DDL on {logged}, which may be {own}: the Binlog Service puts a name that is not \
                     quoted in lower case. {HISTORY_ADVICE}"
                );
                return Err(CaptureError::Table(own, cause));
            }
        }
        Ok(())
    }

    fn put(&mut self, table: Table, progress: SnapshotProgress) {
        if self.db.options.selects_database(&table.name.database) {
            let is_uncaptured = !self.db.options.selects(&table.name);
            let definition = Definition {
                table,
                is_uncaptured,
                ..Definition::default()
            };
            self.registry.put(TrackedTable::new(definition, progress));
        }
    }

    /// Reads from the catalogue a table whose definition the log does not give.
    async fn load_from_catalogue(&mut self, name: &TableName, scope: Scope) -> Result<(), CaptureError> {
        if scope == Scope::SecondSnapshot && self.db.options.selects(name) {
            load_successor(name, &self.context.read, self.registry, self.db).await?;
        } else if self.db.options.selects(name) {
            load_definitions(
                std::slice::from_ref(name),
                Some(&self.context.read),
                scope,
                self.registry,
                self.db,
            )
            .await?;
        } else {
            self.registry.take(name);
        }
        Ok(())
    }

    async fn check_foreign_keys(&mut self, name: &TableName, actions: &[Action]) -> Result<(), CaptureError> {
        if !self.db.options.selects(name) || !self.db.refuses_cascades() {
            return Ok(());
        }
        if actions.contains(&Action::AddForeignKey { surely_cascades: true }) {
            return Err(CaptureError::of_table(name, cascade_error("a foreign key", name)));
        }
        if actions.contains(&Action::AddForeignKey { surely_cascades: false }) {
            ensure_no_cascades(self.db).await?;
        }
        Ok(())
    }

    async fn create(&mut self, name: TableName, if_absent: bool, body: &Body) -> Result<(), CaptureError> {
        let options = self.db.options.clone();
        if self.is_covered(&name)
            || !options.selects_database(&name.database)
            || if_absent && self.current(&name).is_some()
        {
            return Ok(());
        }
        // The table's creation time is checked, because `CREATE TABLE IF NOT EXISTS` is logged even for a table that
        // has long existed and has rows.
        let created = if if_absent {
            self.db.session().await?.creation_time(&name).await?
        } else {
            None
        };
        let is_old = created.is_some_and(|time| time.0 < self.context.info.micros - CREATION_SLACK_MICROS);
        // MySQL logs the rows of a CREATE TABLE ... SELECT after it.
        let has_unlogged_rows = is_old || *body == Body::Selected && self.context.info.is_oceanbase;
        self.effects.put(&name, Lineage::of_new_table(!has_unlogged_rows));
        let table = match body {
            _ if is_old => return self.load_from_catalogue(&name, Scope::of_new_table(&options)).await,
            // MySQL logs the query of a `CREATE TABLE ... SELECT` only if it does not log the rows.
            Body::Selected
                if !self.context.info.is_oceanbase && options.selects(&name) && !options.snapshots_new_tables =>
            {
                let cause = format!("{name} was created with rows that were not logged: binlog_format is not ROW");
                return Err(CaptureError::Table(name, cause));
            }
            Body::Selected => return self.load_from_catalogue(&name, Scope::of_new_table(&options)).await,
            Body::NotUnderstood => None,
            Body::Like(other) => self
                .current(&self.stored_name(other))
                .map(|entry| entry.definition.table.clone()),
            Body::Defined(actions) => {
                self.check_foreign_keys(&name, actions).await?;
                let charset = self.database_charset(&name.database).await?;
                apply(
                    &Table {
                        charset,
                        ..Table::default()
                    },
                    actions,
                )
            }
        };
        self.registry.take(&name);
        match table {
            Some(table) => self.put(Table { name, ..table }, SnapshotProgress::default()),
            None => self.load_from_catalogue(&name, Scope::LoggedChanges).await?,
        }
        Ok(())
    }

    /// The default character set of a database. OceanBase does not log DDL on databases, so there the catalogue is
    /// asked.
    async fn database_charset(&mut self, name: &str) -> Result<Option<String>, CaptureError> {
        let noted = self.registry.databases().get(name).cloned();
        if noted.is_some() && self.db.flavor == Flavor::MySql && !self.context.info.is_oceanbase {
            return Ok(noted);
        }
        Ok(database_charsets(self.db).await?.remove(name).or(noted))
    }

    async fn alter(&mut self, name: &TableName, actions: Option<&[Action]>) -> Result<(), CaptureError> {
        let Some(old) = self.current(name) else {
            // The definition is from after the statement, so it does not show what the statement has done.
            if actions.is_none_or(|actions| actions.iter().any(Action::changes_columns)) {
                self.effects.set_uncertain(name);
            }
            return Ok(());
        };
        let altered = actions.and_then(|actions| apply(&old.definition.table, actions));
        let (Some(mut table), Some(actions)) = (altered, actions) else {
            self.effects.set_uncertain(name);
            return self.load_from_catalogue(name, Scope::LoggedChanges).await;
        };
        // Only MySQL adds a generated invisible primary key.
        if !self.context.info.is_oceanbase
            && let Some(other) = with_generated_key_first(&old.definition.table, &table)
        {
            match choose_definition([table, other], &self.context.read, self.upcoming, self.db).await? {
                Some(chosen) => table = chosen,
                None => {
                    self.effects.set_uncertain(name);
                    return self.load_from_catalogue(name, Scope::LoggedChanges).await;
                }
            }
        }
        self.check_foreign_keys(name, actions).await?;
        if let Some(old) = self.registry.take(name) {
            let key = |table: &Table| {
                table
                    .key_columns()
                    .map(|column| column.name.clone())
                    .collect::<Vec<_>>()
            };
            if !old.definition.is_uncaptured && key(&table) != key(&old.definition.table) {
                self.add_notice(format!("the key of {name} is now ({})", key(&table).join(", ")));
            }
            let how = Alteration {
                actions,
                is_strict: !self.context.info.is_oceanbase && self.context.sql_mode & STRICT_MODES != 0,
                ..Alteration::default()
            };
            self.effects.alter(&old.definition.table, &table, how);
            let progress = old.progress.after_ddl(&old.definition.table, &table);
            self.put(table, progress);
        }
        Ok(())
    }

    async fn rename(&mut self, pairs: &[(TableName, TableName)]) -> Result<(), CaptureError> {
        // These are the captured tables that this statement has renamed so far, by their old names.
        let mut renamed: Vec<(TableName, ReplacedTable)> = Vec::new();
        for (from, to) in pairs {
            let from = self.stored_name(from);
            let to = self.stored_name(to);
            // The Binlog Service removes the databases from a rename. So a table can come from another database under
            // the same name, or take a name whose table has left for another database with no event here.
            if from == to || self.context.info.is_oceanbase && self.captures(&to) {
                self.adopt_table(&from, &to).await?;
                continue;
            }
            let was_captured = self.captures(&from);
            let lineage = self.effects.take(&from);
            self.effects.put(&to, lineage);
            let old = if self.current(&from).is_some() {
                self.registry.take(&from)
            } else {
                None
            };
            let replaced = renamed.iter().find(|(name, _)| *name == to).map(|&(_, state)| state);
            if was_captured && let Some(old) = &old {
                let is_unfinished = old.progress.is_unfinished();
                let state = if is_unfinished {
                    ReplacedTable::SnapshotUnfinished
                } else {
                    ReplacedTable::SnapshotFinished
                };
                renamed.push((from.clone(), state));
                self.add_notice(format!("{from} was renamed to {to}"));
                self.registry.record_former_name(&from, from.quoted());
            }
            // A binlog knows a table only by its name, so the owner of each former name is updated at each rename.
            let former_owner = self.registry.former_owner(&to, &from.quoted());
            let mut former_names = self.registry.former_names().clone();
            former_names.retain(|_, by| *by == from.quoted());
            for name in former_names.keys() {
                self.registry.record_former_name(name, to.quoted());
            }
            if self.is_covered(&to) {
                continue;
            }
            let has_key = match &old {
                Some(old) => !old.definition.table.key.is_empty(),
                None if former_owner == Some(FormerOwner::SameTable) => {
                    let tables = self.db.session().await?.describe(std::slice::from_ref(&to)).await?;
                    tables.iter().all(|table| !table.key.is_empty())
                }
                None => false,
            };
            let rename = Rename {
                from: &from,
                to: &to,
                was_captured,
                has_key,
                has_exact_handover: self.db.hands_over_exactly(),
                may_repeat_rows: self.db.snapshots_unlogged_changes(),
                former_owner,
                replaced,
            };
            let scope = rename.scope(&self.db.options)?;
            if is_online_copy(&from, &to) {
                self.effects.set_online_copy(&to);
            }
            let Some(old) = old else {
                self.load_from_catalogue(&to, scope).await?;
                continue;
            };
            // Cascading foreign keys are looked for now, because they were not checked while the table was not
            // captured.
            if !was_captured && self.db.options.selects(&to) {
                ensure_no_cascades(self.db).await?;
            }
            let table = Table {
                name: to,
                ..old.definition.table
            };
            // A first snapshot includes all earlier changes, so those would be dropped. If the table has since gone, no
            // snapshot can be taken, so its logged changes are sent instead.
            let is_gone = scope == Scope::FirstSnapshot
                && signatures(std::slice::from_ref(&table.name), self.db).await?.is_empty();
            let progress = match scope {
                _ if is_gone => SnapshotProgress::default(),
                Scope::FirstSnapshot | Scope::SecondSnapshot => {
                    let fresh = new_snapshot(&table, scope, self.db).await;
                    fresh.map_err(|error| CaptureError::of_table(&table.name, error))?
                }
                _ if was_captured && self.db.options.selects(&table.name) => old.progress.after_ddl(&table, &table),
                _ => SnapshotProgress::default(),
            };
            self.put(table, progress);
        }
        Ok(())
    }

    /// Handles a rename to `to` of a table whose origin is not certain. Its definition comes from the catalogue.
    async fn adopt_table(&mut self, from: &TableName, to: &TableName) -> Result<(), CaptureError> {
        if from != to {
            if self.captures(from) {
                self.registry.record_former_name(from, to.quoted());
            }
            self.drop(from);
        }
        if self.is_covered(to) {
            return Ok(());
        }
        let scope = if self.captures(to) && self.db.options.takes_snapshot {
            Scope::SecondSnapshot
        } else {
            self.registry.scope_under(to, Scope::of_new_table(&self.db.options))
        };
        self.effects.put(to, Lineage::of_new_table(false));
        self.registry.take(to);
        self.load_from_catalogue(to, scope).await
    }

    fn drop(&mut self, name: &TableName) {
        if self.captures(name) {
            self.add_notice(format!("{name} was dropped, which sends no deletes"));
        }
        self.effects.take(name);
        if !self.is_covered(name) {
            self.registry.take(name);
        }
    }

    /// Handles DDL that puts rows into a table without logging them, such as EXCHANGE PARTITION.
    async fn import_rows(&mut self, name: &TableName) -> Result<(), CaptureError> {
        self.effects.set_rows(name, RowsChange::Unlogged);
        if self.context.has_event && self.db.rereads_after_ddl() {
            return Ok(());
        }
        let Some(entry) = self.current(name).filter(|entry| !entry.definition.is_uncaptured) else {
            return Ok(());
        };
        let table = entry.definition.table.clone();
        if table.key.is_empty() || !self.db.options.takes_snapshot {
            return Err(CaptureError::Table(
                name.clone(),
                format!("DDL puts rows into {name} that the log does not show"),
            ));
        }
        let filter = configured_filter(name, &self.db.options);
        self.put(table, SnapshotProgress::converging(filter));
        self.add_notice(format!(
            "DDL exchanged rows of {name}, so it is read again. Those that left are not deleted"
        ));
        Ok(())
    }
}
