//! Which tables are captured, and whether each gets a snapshot.

use std::collections::BTreeMap;

use tidewire_oceanbase_sql::{Flavor, Table, TableColumn, TableName, charset_of, is_same_name};
use tidewire_sdk::{Error, Result, Type};

use crate::config::Options;
use crate::db::{Database, is_innodb, signatures};
use crate::handover::{RowFilter, SnapshotProgress};
use crate::position::Watermark;

const MAX_DESCRIBE_ATTEMPTS: usize = 10;

/// What to do if the config selects no table.
#[derive(Clone, Copy, PartialEq)]
pub enum IfNoTables {
    Fail,
    Continue,
}

/// What is captured of a table that is added.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// The table's changes from the log's position on.
    LoggedChanges,
    /// The table's changes from the present on.
    FutureChanges,
    /// A snapshot, and the changes that follow it.
    FirstSnapshot,
    /// A snapshot and the changes that follow it, for a topic that has had rows of the table before.
    SecondSnapshot,
}

impl Scope {
    /// The scope of a table that becomes selected after the connector's first start.
    pub fn of_new_table(options: &Options) -> Self {
        if options.snapshots_new_tables {
            Self::FirstSnapshot
        } else {
            Self::LoggedChanges
        }
    }

    /// The scope of every table when a connector begins at the present. `starts_over` says that the user has asked to
    /// start over, and `had_tables` that the connector has run before.
    pub fn at_start(starts_over: bool, had_tables: bool, options: &Options) -> Self {
        if starts_over || options.takes_snapshot && had_tables {
            Self::SecondSnapshot
        } else if options.takes_snapshot {
            Self::FirstSnapshot
        } else {
            Self::FutureChanges
        }
    }

    pub fn has_snapshot(self) -> bool {
        matches!(self, Self::FirstSnapshot | Self::SecondSnapshot)
    }
}

/// The tables that the config selects now, in order.
pub async fn selected_table_names(db: &mut Database, if_none: IfNoTables) -> Result<Vec<TableName>> {
    let options = db.options.clone();
    let names = db.session().await?.table_names().await?;
    let (selected, others): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| options.selects(name));
    if !selected.is_empty() || if_none == IfNoTables::Continue {
        return Ok(selected);
    }
    Err(no_table_matches(&others, &options))
}

/// The error for a config that selects no table. `others` are the tables that the login can see.
pub fn no_table_matches(others: &[TableName], options: &Options) -> Error {
    let filter = if options.has_lists() {
        "the lists of databases and tables".to_owned()
    } else {
        format!(
            "database-name '{}' and table-name '{}'",
            options.databases, options.tables
        )
    };
    let example = others
        .iter()
        .find(|name| options.selects_database(&name.database))
        .or(others.first());
    Error::stop(
        format!("no table matches {filter}"),
        format!(
            "Each is a regular expression for a whole name, in its letter case. This login sees {} tables{}",
            others.len(),
            example.map(|name| format!(", such as {name}")).unwrap_or_default()
        ),
    )
}

/// The present definitions of these tables, and a watermark at which they held. A table that does not exist has no
/// columns. The watermark covers all that has been `consumed`.
pub async fn describe_at_watermark(
    names: &[TableName],
    consumed: &Watermark,
    db: &mut Database,
) -> Result<(Vec<Table>, Watermark)> {
    let mut before = db.session().await?.describe(names).await?;
    for _ in 0..MAX_DESCRIBE_ATTEMPTS {
        let watermark = db.watermark(consumed).await?;
        let after = db.session().await?.describe(names).await?;
        // Definitions that are the same before and after a watermark is taken are those of that watermark.
        if after == before {
            let mut found: BTreeMap<_, _> = after.into_iter().map(|table| (table.name.clone(), table)).collect();
            let missing = |name: &TableName| Table {
                name: name.clone(),
                ..Table::default()
            };
            let tables = names
                .iter()
                .map(|name| found.remove(name).unwrap_or_else(|| missing(name)));
            return Ok((tables.collect(), watermark));
        }
        before = after;
    }
    Err(Error::retry(
        "the tables keep being altered as their definitions are read",
        "No action is needed: the task tries again",
    ))
}

/// The filter that the config puts on the table's snapshots.
pub fn configured_filter(name: &TableName, options: &Options) -> Option<RowFilter> {
    let filter = options.snapshot_filters.of(name)?;
    Some(RowFilter::Where(filter.condition.clone()))
}

/// Fails if the table has no key. A filtered snapshot needs one, because it uses converging replay.
pub fn ensure_filterable(table: &Table) -> Result<()> {
    if table.key.is_empty() {
        return Err(Error::stop(
            format!(
                "{} has no key, so a snapshot of some of its rows could repeat them",
                table.name
            ),
            "Give it a primary key, or read all of it and filter the rows with the transform Sql",
        ));
    }
    Ok(())
}

/// Plans the snapshot that `scope` asks for, or fails if the table has rows and no key and cannot be read as of one
/// moment.
///
/// A second snapshot of a table with a key drops no logged change, because a delete must reach the rows that the first
/// snapshot sent.
pub async fn new_snapshot(table: &Table, scope: Scope, db: &mut Database) -> Result<SnapshotProgress> {
    if table.is_sink_metadata() {
        return Ok(SnapshotProgress::default());
    }
    if let Some(filter) = configured_filter(&table.name, &db.options) {
        ensure_filterable(table)?;
        return Ok(SnapshotProgress::converging(Some(filter)));
    }
    if !table.key.is_empty() {
        let is_exact = db.hands_over_exactly() && scope != Scope::SecondSnapshot && db.options.reads_log();
        return Ok(SnapshotProgress::whole(is_exact));
    }
    if db.hands_over_by_flashback() {
        return Ok(SnapshotProgress::whole(true));
    }
    // A sink empties its target when a second snapshot begins. So even an empty table is then read in a read view if
    // that is possible, which drops the logged changes to its earlier rows.
    let is_empty = db.session().await?.has_no_rows(&table.name.quoted()).await?;
    if is_empty && !(scope == Scope::SecondSnapshot && db.has_checkpoints) {
        return Ok(SnapshotProgress::of_empty_table());
    }
    let remedy = if db.flavor == Flavor::MySql {
        let signature = signatures(std::slice::from_ref(&table.name), db)
            .await?
            .remove(&table.name);
        let has_read_view = db.hands_over_in_read_views() && signature.as_deref().is_none_or(is_innodb);
        if has_read_view || !db.options.reads_log() {
            return Ok(SnapshotProgress::whole(true));
        }
        if db.hands_over_in_read_views() {
            "Convert it to InnoDB, give it a primary key, or leave it out of table-name"
        } else {
            "Remove scan.incremental.snapshot.backfill.skip, or give it a primary key"
        }
    } else if db.allows_flashback() {
        "Remove scan.incremental.snapshot.backfill.skip, or give it a primary key"
    } else {
        "Grant the login SELECT on oceanbase.*, or give it a primary key"
    };
    if is_empty {
        return Ok(SnapshotProgress::of_empty_table());
    }
    Err(Error::stop(
        format!(
            "{} has rows but no key, and cannot be read as of one moment, so some could come twice",
            table.name
        ),
        remedy,
    ))
}

/// Whether rows decode the same by both definitions. Lengths and nullability are not compared, because the server has
/// rules of its own for them.
pub fn has_same_rows(a: &Table, b: &Table) -> bool {
    let is_same = |(a, b): (&TableColumn, &TableColumn)| {
        // An unknown type counts as equal to a collection type. A stored definition can have a collection as an unknown
        // type, and MySQL's catalogue gives VECTOR as unknown too.
        let is_unread = |ty: &Type| matches!(ty, Type::Unknown | Type::Collection { .. });
        let is_same_type = a.ty == b.ty
            || (a.ty == Type::Unknown || b.ty == Type::Unknown) && is_unread(&a.ty) && is_unread(&b.ty)
            || (a.has_doubtful_labels || b.has_doubtful_labels) && a.declared == b.declared;
        // The names of character sets are normalized, because older servers call utf8mb3 by the name utf8.
        let charset = |column: &TableColumn| column.charset.as_deref().map(charset_of);
        is_same_name(&a.name, &b.name) && is_same_type && (a.ty != Type::Text || charset(a) == charset(b))
    };
    a.key == b.key && a.columns.len() == b.columns.len() && a.columns.iter().zip(&b.columns).all(is_same)
}
