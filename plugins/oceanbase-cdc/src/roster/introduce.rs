//! Taking definitions from the catalogue.

use std::collections::BTreeMap;

use tidewire_oceanbase_sql::{Flavor, Table, TableColumn, TableName, is_same_name};
use tidewire_sdk::{Error, Result, Type};

use super::{Definition, Entry, Roster};
use crate::binlog::{self, GtidSet, Mark, Stamp, survey};
use crate::cascades::ensure_no_hidden_changes;
use crate::halt::Halt;
use crate::options::Options;
use crate::server::Server;
use crate::snapshot::Progress;

/// What is wanted of a table that is introduced.
#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    /// Its changes from the log's position on.
    Logged,
    /// Its changes from the present on.
    Future,
    /// A snapshot, and its changes from then on.
    All,
    /// The same, for a topic that has had rows of it.
    Again,
}

impl Rows {
    pub fn of_new_table(options: &Options) -> Self {
        if options.snapshots_new_tables { Self::All } else { Self::Logged }
    }
}

impl Roster {
    /// The log has been read up to `read`, or else will be read from the mark that this returns. A table that is
    /// born after `read` is left for the log to introduce.
    pub async fn introduce(
        &mut self,
        names: &[TableName],
        read: Option<&GtidSet>,
        rows: Rows,
        server: &mut Server,
    ) -> Result<Mark, Halt> {
        self.introduce_knowing(names, read, rows, |_, _| None, server).await
    }

    /// `before` may know what a table was just before some DDL.
    pub(super) async fn introduce_knowing(
        &mut self,
        names: &[TableName],
        read: Option<&GtidSet>,
        rows: Rows,
        before: impl Fn(&TableName, Stamp) -> Option<Table>,
        server: &mut Server,
    ) -> Result<Mark, Halt> {
        let (mut tables, mark) = describe_at_mark(names, read, server).await?;
        let mut sightings = BTreeMap::new();
        if let Some(read) = read.filter(|_| rows != Rows::Again) {
            sightings = survey(names, read, &mark.gtids, server).await?;
        }
        let takes_snapshot = matches!(rows, Rows::All | Rows::Again);
        if takes_snapshot && self.options.reads_log() {
            binlog::wait_for_prepared_transactions(server.session().await?).await?;
        }
        ensure_no_hidden_changes(server).await?;

        for name in names {
            let (old, sighting) = (self.take(name), sightings.remove(name).unwrap_or_default());
            let ddl = sighting.first_ddl.filter(|_| rows == Rows::Logged && old.is_none());
            if let Some(table) = ddl.and_then(|ddl| self.recall(name, ddl.gtid).cloned().or_else(|| before(name, ddl)))
            {
                self.put(Entry { definition: Definition { table, ..Definition::default() }, ..Entry::default() });
                continue;
            }
            if sighting.is_born {
                continue;
            }
            let table = tables.remove(name).unwrap_or_else(|| Table { name: name.clone(), ..Table::default() });
            let progress = match old {
                _ if table.columns.is_empty() => Progress::default(),
                _ if takes_snapshot => match new_snapshot(&table, rows == Rows::Again, server).await {
                    // Such a connector never promised the rows, and has no other way past a fault.
                    Err(Error::Stop(fault)) if !self.options.takes_snapshot => {
                        self.notice(format!("a snapshot was not taken: {}", fault.cause));
                        Progress::default()
                    }
                    fresh => fresh?,
                },
                Some(old) => old.progress.after_ddl(&old.definition.table, &table),
                None => Progress::default(),
            };
            let skips_earlier = rows != Rows::Logged;
            let unknown_in = if skips_earlier { GtidSet::default() } else { sighting.reshaped_by };
            let definition = Definition { table, mark: mark.clone(), skips_earlier, unknown_in, is_bystander: false };
            self.put(Entry { definition, progress, ..Entry::default() });
        }
        Ok(mark)
    }

    /// Notes the character sets of the selected databases that have none noted. Unless capture starts now, one with no
    /// known table may have been created later than the log's position.
    pub async fn note_databases(&mut self, starts_now: bool, server: &mut Server) -> Result<()> {
        for (name, charset) in database_charsets(server).await? {
            let is_unnoted = self.options.selects_database(&name) && !self.databases.contains_key(&name);
            if is_unnoted && (starts_now || self.entries.keys().any(|table| table.database == name)) {
                self.set_database(&name, Some(charset));
            }
        }
        Ok(())
    }
}

pub async fn database_charsets(server: &mut Server) -> Result<BTreeMap<String, String>> {
    let query = "SELECT schema_name, default_character_set_name FROM information_schema.schemata";
    Ok(server.session().await?.records(query).await?.into_iter().map(Into::into).collect())
}

/// Definitions that are the same before and after a mark is taken are those of that mark.
async fn describe_at_mark(
    names: &[TableName],
    read: Option<&GtidSet>,
    server: &mut Server,
) -> Result<(BTreeMap<TableName, Table>, Mark)> {
    let consumed = Mark { gtids: read.cloned().unwrap_or_default(), micros: 0 };
    let mut before = server.session().await?.describe(names).await?;
    for _ in 0..10 {
        let mark = server.mark(&consumed).await?;
        let after = server.session().await?.describe(names).await?;
        if after == before {
            return Ok((after.into_iter().map(|table| (table.name.clone(), table)).collect(), mark));
        }
        before = after;
    }
    Err(Error::retry("the tables keep being altered as their definitions are read", "Nothing: it begins again"))
}

/// A second snapshot of a keyed table hides no change, as a delete must reach the rows of the first.
pub async fn new_snapshot(table: &Table, is_second: bool, server: &mut Server) -> Result<Progress> {
    let has_flashback = server.hands_over_by_flashback();
    if table.is_tidewires() {
        return Ok(Progress::default());
    }
    if !table.key.is_empty() {
        return Ok(Progress::whole(has_flashback && !is_second && server.options.reads_log()));
    }
    if has_flashback {
        return Ok(Progress::whole(true));
    }
    if server.session().await?.has_no_rows(&table.name.quoted()).await? {
        return Ok(Progress::default());
    }
    let remedy = if server.allows_flashback() {
        "Remove scan.incremental.snapshot.backfill.skip, or give it a primary key"
    } else if server.flavor == Flavor::OceanBase {
        "Grant the login SELECT on oceanbase.*, or give it a primary key"
    } else {
        "Give it a primary key, leave it out of table-name, or set scan.startup.mode=latest-offset"
    };
    Err(Error::stop(
        format!("{} has rows but no key, so without OceanBase's flashback its snapshot could repeat some", table.name),
        remedy,
    ))
}

/// Whether rows read the same by both. The server has rules of its own for lengths and nullability.
pub fn has_same_rows(a: &Table, b: &Table) -> bool {
    let is_same = |(a, b): (&TableColumn, &TableColumn)| {
        let is_same_type = a.ty == b.ty || (a.has_doubtful_labels || b.has_doubtful_labels) && a.declared == b.declared;
        is_same_name(&a.name, &b.name) && is_same_type && (a.ty != Type::Text || a.charset == b.charset)
    };
    a.key == b.key && a.columns.len() == b.columns.len() && a.columns.iter().zip(&b.columns).all(is_same)
}
