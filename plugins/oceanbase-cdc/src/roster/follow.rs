//! What the log's DDL does to the roster.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidewire_oceanbase_sql::statement::{Action, Body, Ddl, apply};
use tidewire_oceanbase_sql::{Flavor, Table, TableName, is_same_name};
use tidewire_sdk::Schema;

use super::introduce::database_charsets;
use super::{Definition, Entry, Roster, Rows, new_snapshot};
use crate::binlog::{GtidSet, Stamp};
use crate::captured::outline;
use crate::cascades::{ensure_no_hidden_changes, hidden_changes};
use crate::halt::Halt;
use crate::server::Server;
use crate::snapshot::{Gate, Progress};

/// The catalogue has whole seconds, and a CREATE is logged only as it commits.
const CREATION_SLACK_MICROS: i64 = 5_000_000;

/// Where a statement is in the log.
pub struct Logged {
    pub stamp: Stamp,
    /// The transactions up to and including its own.
    pub read: GtidSet,
    /// Its session's `collation_server`.
    pub collation: Option<u16>,
}

impl Roster {
    pub fn is_concerned(&self, steps: &[Ddl]) -> bool {
        let is_near = |name: &str| {
            self.options.selects_database(name) || self.databases.keys().any(|own| is_same_name(own, name))
        };
        steps.iter().any(|step| match step {
            Ddl::Database { name, .. } | Ddl::DropDatabase(name) => is_near(name),
            _ => step.tables().into_iter().any(|name| is_near(&name.database)),
        })
    }

    /// Whether rows from before this DDL are still to be read.
    pub fn holds_back(&self, steps: &[Ddl], stamp: Stamp) -> bool {
        let is_named = |name| steps.iter().any(|step| step.tables().contains(&name));
        self.active().any(|(name, entry)| matches!(entry.progress.gate(stamp), Ok(Gate::Wait)) && is_named(name))
    }

    /// Returns the captured tables that it concerns, as they are after it. One that is gone has no columns.
    pub async fn follow(
        &mut self,
        steps: &[Ddl],
        logged: &Logged,
        server: &mut Server,
    ) -> Result<Vec<Arc<Schema>>, Halt> {
        let mut follower = Follower { roster: self, logged, server };
        let names: BTreeSet<_> = steps.iter().flat_map(|step| follower.concerned(step)).collect();
        let named = steps.iter().flat_map(Ddl::tables).map(|name| follower.spelling(name));
        for name in named.chain(names.iter().cloned()).collect::<BTreeSet<_>>() {
            if follower.captures(&name) {
                follower.roster.remember(&name, logged.stamp);
            }
        }
        for step in steps {
            follower.follow(step).await?;
        }
        let describe = |name: TableName| match self.entries.get(&name).filter(|entry| entry.exists()) {
            Some(entry) => outline(&entry.definition.table, &self.options),
            None => Arc::new(Schema::new(name.database, name.table, Vec::new(), Vec::new())),
        };
        Ok(names.into_iter().map(describe).collect())
    }
}

struct Follower<'a> {
    roster: &'a mut Roster,
    logged: &'a Logged,
    server: &'a mut Server,
}

impl Follower<'_> {
    async fn follow(&mut self, step: &Ddl) -> Result<(), Halt> {
        for name in step.tables().into_iter().filter(|_| step.reshapes()) {
            self.ensure_not_misread(&self.spelling(name))?;
        }
        match step {
            Ddl::Create { table, if_absent, body } => self.create(self.spelling(table), *if_absent, body).await?,
            Ddl::Alter { table, actions } => self.alter(&self.spelling(table), actions.as_deref()).await?,
            Ddl::Rename(pairs) => self.rename(pairs).await?,
            Ddl::Drop(table) => self.drop(&self.spelling(table)),
            Ddl::Empty(table) => {
                let name = self.spelling(table);
                self.alter(&name, Some(&[])).await?;
                if self.captures(&name) {
                    self.notice(format!("{name} was truncated or lost a partition, which deletes nothing downstream"));
                }
            }
            Ddl::Refill(table) => self.refill(&self.spelling(table)).await?,
            Ddl::Database { name, if_absent: true, .. } if self.roster.databases.contains_key(name) => {}
            Ddl::Database { name, is_new, charset, .. } => {
                let charset = match (charset, self.logged.collation.filter(|_| *is_new)) {
                    (None, Some(id)) => self.server.charset_of_collation(id).await?,
                    _ => charset.clone(),
                };
                self.roster.set_database(name, charset);
            }
            Ddl::DropDatabase(database) => {
                let is_inside = |name: &&TableName| self.is_same(&name.database, database);
                for name in self.roster.entries.keys().filter(is_inside).cloned().collect::<Vec<_>>() {
                    self.drop(&name);
                }
                self.roster.set_database(database, None);
            }
        }
        Ok(())
    }

    /// Before a step is followed. A table's snapshot may show its effect already.
    fn concerned(&self, step: &Ddl) -> Vec<TableName> {
        let selects = |name: &TableName| self.roster.options.selects(name);
        let is_skipped = |name: &TableName| {
            self.roster.entries.get(name).is_some_and(|entry| entry.definition.skips(self.logged.stamp))
        };
        let names = match step {
            Ddl::Rename(pairs) => {
                pairs.iter().map(|(from, to)| if selects(&self.spelling(to)) { to } else { from }).collect()
            }
            Ddl::DropDatabase(name) => {
                self.roster.entries.keys().filter(|own| self.is_same(&own.database, name)).collect()
            }
            _ => step.tables(),
        };
        names.into_iter().map(|name| self.spelling(name)).filter(|name| selects(name) && !is_skipped(name)).collect()
    }

    fn is_same(&self, a: &str, b: &str) -> bool {
        a == b || self.server.ignores_name_case() && is_same_name(a, b)
    }

    /// A statement has names as they were typed.
    fn spelling(&self, name: &TableName) -> TableName {
        let is_it =
            |own: &&TableName| self.is_same(&own.table, &name.table) && self.is_same(&own.database, &name.database);
        let is_plain = self.roster.entries.contains_key(name) || !self.server.ignores_name_case();
        (!is_plain).then(|| self.roster.entries.keys().find(is_it)).flatten().unwrap_or(name).clone()
    }

    /// Its definition is from after this statement.
    fn is_covered(&self, name: &TableName) -> bool {
        self.roster.entries.get(name).is_some_and(|entry| entry.definition.mark.covers(self.logged.stamp))
    }

    /// Its entry, if that is of the moment before this statement.
    fn current(&self, name: &TableName) -> Option<&Entry> {
        self.roster.entries.get(name).filter(|entry| entry.exists() && !self.is_covered(name))
    }

    fn captures(&self, name: &TableName) -> bool {
        self.current(name).is_some_and(|entry| !entry.definition.is_bystander)
    }

    fn notice(&mut self, text: String) {
        self.roster.notice(format!("{text} (transaction {})", self.logged.stamp.gtid));
    }

    /// DDL that had committed but was not yet in OceanBase's log cannot have been foreseen.
    fn ensure_not_misread(&self, name: &TableName) -> Result<(), Halt> {
        let is_unforeseen = |Entry { definition, has_been_used, .. }: &Entry| {
            *has_been_used && !definition.skips_earlier && !definition.mark.gtids.contains(self.logged.stamp.gtid)
        };
        if self.is_covered(name) && self.roster.entries.get(name).is_some_and(is_unforeseen) {
            let cause = format!("{name} was altered as capture began, and its rows until now may have been misread");
            return Err(Halt::Table(name.clone(), cause));
        }
        Ok(())
    }

    fn put(&mut self, table: Table, progress: Progress) {
        if self.roster.options.selects_database(&table.name.database) {
            let is_bystander = !self.roster.options.selects(&table.name);
            let definition = Definition { table, is_bystander, ..Definition::default() };
            self.roster.put(Entry { definition, progress, ..Entry::default() });
        }
    }

    /// For a table whose definition the log does not give.
    async fn ask_catalogue(&mut self, name: &TableName, rows: Rows) -> Result<(), Halt> {
        if self.roster.options.selects(name) {
            self.roster.introduce(std::slice::from_ref(name), Some(&self.logged.read), rows, self.server).await?;
        } else {
            self.roster.take(name);
        }
        Ok(())
    }

    async fn check_foreign_keys(&mut self, name: &TableName, actions: &[Action]) -> Result<(), Halt> {
        if !self.roster.options.selects(name) || !self.server.refuses_cascades() {
            return Ok(());
        }
        if actions.contains(&Action::AddForeignKey { surely_cascades: true }) {
            return Err(Halt::of_table(name, hidden_changes("a foreign key", name)));
        }
        if actions.contains(&Action::AddForeignKey { surely_cascades: false }) {
            ensure_no_hidden_changes(self.server).await?;
        }
        Ok(())
    }

    async fn create(&mut self, name: TableName, if_absent: bool, body: &Body) -> Result<(), Halt> {
        let options = self.roster.options.clone();
        if self.is_covered(&name)
            || !options.selects_database(&name.database)
            || if_absent && self.current(&name).is_some()
        {
            return Ok(());
        }
        // It is logged even for a table that has long had rows.
        let created = if if_absent { self.server.session().await?.creation_time(&name).await? } else { None };
        let is_old = created.is_some_and(|time| time.0 < self.logged.stamp.micros - CREATION_SLACK_MICROS);
        let table = match body {
            _ if is_old => return self.ask_catalogue(&name, Rows::of_new_table(&options)).await,
            Body::Selected => return self.ask_catalogue(&name, Rows::of_new_table(&options)).await,
            Body::NotUnderstood => None,
            Body::Like(other) => self.current(&self.spelling(other)).map(|entry| entry.definition.table.clone()),
            Body::Defined(actions) => {
                self.check_foreign_keys(&name, actions).await?;
                let charset = self.database_charset(&name.database).await?;
                apply(&Table { charset, ..Table::default() }, actions)
            }
        };
        self.roster.take(&name);
        match table {
            Some(table) => self.put(Table { name, ..table }, Progress::default()),
            None => self.ask_catalogue(&name, Rows::Logged).await?,
        }
        Ok(())
    }

    /// OceanBase does not log what is done to a database.
    async fn database_charset(&mut self, name: &str) -> Result<Option<String>, Halt> {
        let noted = self.roster.databases.get(name).cloned();
        if noted.is_some() && self.server.flavor == Flavor::MySql && !self.logged.stamp.is_oceanbase {
            return Ok(noted);
        }
        Ok(database_charsets(self.server).await?.remove(name).or(noted))
    }

    async fn alter(&mut self, name: &TableName, actions: Option<&[Action]>) -> Result<(), Halt> {
        let Some(old) = self.current(name) else { return Ok(()) };
        let Some((table, actions)) =
            actions.and_then(|actions| Some((apply(&old.definition.table, actions)?, actions)))
        else {
            return self.ask_catalogue(name, Rows::Logged).await;
        };
        self.check_foreign_keys(name, actions).await?;
        if let Some(old) = self.roster.take(name) {
            let key = |table: &Table| table.key_columns().map(|column| column.name.clone()).collect::<Vec<_>>();
            if !old.definition.is_bystander && key(&table) != key(&old.definition.table) {
                self.notice(format!("the key of {name} is now ({})", key(&table).join(", ")));
            }
            let progress = old.progress.after_ddl(&old.definition.table, &table);
            self.put(table, progress);
        }
        Ok(())
    }

    async fn rename(&mut self, pairs: &[(TableName, TableName)]) -> Result<(), Halt> {
        // The captured tables that gave up their names, and whether their snapshots were unfinished.
        let mut vacated: Vec<(TableName, bool)> = Vec::new();
        for (from, to) in pairs {
            let (from, to) = (self.spelling(from), self.spelling(to));
            let was_captured = self.captures(&from);
            let old = self.current(&from).is_some().then(|| self.roster.take(&from)).flatten();
            let replaced = vacated.iter().find(|(name, _)| *name == to).map(|&(_, was_unfinished)| was_unfinished);
            if let Some(old) = old.as_ref().filter(|_| was_captured) {
                vacated.push((from.clone(), old.progress.is_active()));
                self.notice(format!("{from} was renamed to {to}"));
            }
            if self.is_covered(&to) {
                continue;
            }
            let has_key = old.as_ref().is_some_and(|old| !old.definition.table.key.is_empty());
            let can_be_read = has_key || self.server.hands_over_by_flashback();
            let rows = match replaced {
                _ if !self.roster.options.selects(&to) => Rows::Logged,
                Some(false) if is_online_copy(&from, &to) => Rows::Logged,
                Some(_) if self.roster.options.takes_snapshot => Rows::Again,
                None if was_captured && (is_set_aside(&from, &to) || !can_be_read) => Rows::Logged,
                _ => Rows::of_new_table(&self.roster.options),
            };
            let Some(old) = old else {
                self.ask_catalogue(&to, rows).await?;
                continue;
            };
            let table = Table { name: to, ..old.definition.table };
            let progress = match rows {
                Rows::All | Rows::Again => {
                    let fresh = new_snapshot(&table, rows == Rows::Again, self.server).await;
                    fresh.map_err(|error| Halt::of_table(&table.name, error))?
                }
                _ if was_captured && self.roster.options.selects(&table.name) => old.progress.after_ddl(&table, &table),
                _ => Progress::default(),
            };
            self.put(table, progress);
        }
        Ok(())
    }

    fn drop(&mut self, name: &TableName) {
        if self.captures(name) {
            self.notice(format!("{name} was dropped, which deletes nothing downstream"));
        }
        if !self.is_covered(name) {
            self.roster.take(name);
        }
    }

    async fn refill(&mut self, name: &TableName) -> Result<(), Halt> {
        let Some(entry) = self.current(name).filter(|entry| !entry.definition.is_bystander) else { return Ok(()) };
        let table = entry.definition.table.clone();
        if table.key.is_empty() || !self.roster.options.takes_snapshot {
            return Err(Halt::Table(name.clone(), format!("DDL puts rows into {name} that the log does not show")));
        }
        self.put(table, Progress::whole(false));
        self.notice(format!("DDL exchanged rows of {name}, so it is read again. Those that left are not deleted"));
        Ok(())
    }
}

/// gh-ost and pt-online-schema-change fill a copy under such a name, and then swap it in.
fn is_online_copy(copy: &TableName, original: &TableName) -> bool {
    is_named_after(copy, original, ["_gho", "_new"])
}

/// They keep the original under such a name, until they drop it.
fn is_set_aside(original: &TableName, aside: &TableName) -> bool {
    is_named_after(aside, original, ["_del", "_old"])
}

fn is_named_after(name: &TableName, original: &TableName, suffixes: [&str; 2]) -> bool {
    let mut stems = suffixes.iter().filter_map(|suffix| name.table.strip_suffix(suffix));
    stems.any(|stem| stem.starts_with('_') && stem.trim_start_matches('_') == original.table.trim_start_matches('_'))
}
