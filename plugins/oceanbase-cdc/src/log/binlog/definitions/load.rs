//! Finding the definition that a table has at a position in the binlog.
//!
//! A definition is read from the catalogue once, and the log's DDL is then applied to it. The catalogue shows the
//! present, so such a definition has a watermark: DDL that the watermark covers is already in it. Rows that the
//! watermark covers are left to a snapshot if one follows. If none does, they are read only if no DDL lies between them
//! and the watermark.

use std::collections::{BTreeMap, BTreeSet};

use tidewire_oceanbase_sql::{Table, TableName};
use tidewire_sdk::Result;

use super::look_ahead::look_ahead;
use crate::db::{Database, ensure_no_cascades};
use crate::error::CaptureError;
use crate::handover::SnapshotProgress;
use crate::log::binlog::offsets::offset::{OFFSET_MOVE, OffsetMove};
use crate::position::{GtidSet, TransactionInfo, Watermark};
use crate::schema::{Definition, Scope, TableRegistry, TrackedTable, describe_at_watermark, new_snapshot};
use crate::state;

/// Adds these tables to the registry from the catalogue. The log has been read up to `read`, or else will be read from
/// the watermark that this returns. A table that is created after `read` is added when its CREATE is read.
pub async fn load_definitions(
    names: &[TableName],
    read: Option<&GtidSet>,
    scope: Scope,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<Watermark, CaptureError> {
    load_definitions_with(names, read, scope, |_, _| None, registry, db).await
}

/// Adds a table under a name whose topic has rows already, and starts its snapshot. None of its logged changes is
/// skipped, because its deletes must reach those rows.
pub async fn load_successor(
    name: &TableName,
    read: &GtidSet,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<(), CaptureError> {
    load_definitions(
        std::slice::from_ref(name),
        Some(read),
        Scope::LoggedChanges,
        registry,
        db,
    )
    .await?;
    if let Some(entry) = registry.entries().get(name).filter(|entry| entry.exists()) {
        let fresh = new_snapshot(&entry.definition.table, Scope::SecondSnapshot, db).await;
        registry.restart_snapshot(name, fresh.map_err(|error| CaptureError::of_table(name, error))?);
    }
    Ok(())
}

/// Does the work of [`load_definitions`]. `definition_before` returns the definition that a table had just before a
/// given DDL transaction, if it is known.
async fn load_definitions_with(
    names: &[TableName],
    read: Option<&GtidSet>,
    scope: Scope,
    definition_before: impl Fn(&TableName, TransactionInfo) -> Option<Table>,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<Watermark, CaptureError> {
    let consumed = Watermark {
        gtids: read.cloned().unwrap_or_default(),
        micros: 0,
    };
    let (tables, watermark) = describe_at_watermark(names, &consumed, db).await?;
    let mut upcoming_by_table = match read {
        Some(read) if scope != Scope::SecondSnapshot => look_ahead(names, read, &watermark.gtids, db).await?,
        _ => BTreeMap::new(),
    };
    ensure_no_cascades(db).await?;

    for (name, table) in names.iter().zip(tables) {
        let old = registry.take(name);
        let upcoming = upcoming_by_table.remove(name).unwrap_or_default();
        if scope == Scope::LoggedChanges
            && old.is_none()
            && let Some(ddl) = upcoming.first_ddl
            && let Some(table) = registry
                .definition_before(name, ddl.gtid)
                .cloned()
                .or_else(|| definition_before(name, ddl))
        {
            registry.put(TrackedTable::new(
                Definition {
                    table,
                    ..Definition::default()
                },
                SnapshotProgress::default(),
            ));
        } else if !upcoming.is_created {
            let mut entry = registry.new_entry(table, scope, &watermark, old, db).await?;
            if scope == Scope::LoggedChanges {
                entry.definition.unknown_in = upcoming.reshaped_by;
            }
            registry.put(entry);
        }
    }
    Ok(watermark)
}

/// Replaces the definitions by those of the position after `read`, to which the offset was moved. If none are stored,
/// it adds all `selected` tables.
pub async fn move_definitions(
    read: &GtidSet,
    OffsetMove { from }: OffsetMove,
    selected: &[TableName],
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<(), CaptureError> {
    let mut names: BTreeSet<_> = registry.entries().keys().cloned().collect();
    if names.is_empty() {
        names.extend(selected.iter().cloned());
    }
    names.extend(registry.history().map(|past| past.table.name.clone()));
    let stored: Vec<_> = names
        .iter()
        .filter_map(|name| registry.take(name))
        .filter(TrackedTable::exists)
        .collect();
    names.retain(|name| db.options.selects(name));
    // A stored definition is still right if the offset was not moved forward over any transaction, and the definition
    // does not already include `ddl`, the next DDL on its table.
    let still_holds = |name: &TableName, ddl: TransactionInfo| {
        let definition = &stored
            .iter()
            .find(|entry| entry.definition.table.name == *name)?
            .definition;
        let holds = from.includes(read) && !from.contains(ddl.gtid) && !definition.watermark.covers(ddl);
        if holds { Some(definition.table.clone()) } else { None }
    };
    load_definitions_with(
        &Vec::from_iter(names),
        Some(read),
        Scope::LoggedChanges,
        still_holds,
        registry,
        db,
    )
    .await?;
    registry.save(state::removal(OFFSET_MOVE));
    Ok(())
}

/// Records the character set of each selected database that has none recorded. Unless capture `starts_now`, a database
/// with no known table may have been created later than the log's position, and is left out.
pub async fn record_databases(starts_now: bool, registry: &mut TableRegistry, db: &mut Database) -> Result<()> {
    for (name, charset) in database_charsets(db).await? {
        let is_unnoted = db.options.selects_database(&name) && !registry.databases().contains_key(&name);
        if is_unnoted && (starts_now || registry.entries().keys().any(|table| table.database == name)) {
            registry.set_database(&name, Some(charset));
        }
    }
    Ok(())
}

pub async fn database_charsets(db: &mut Database) -> Result<BTreeMap<String, String>> {
    let query = "SELECT schema_name, default_character_set_name FROM information_schema.schemata";
    Ok(db
        .session()
        .await?
        .records(query)
        .await?
        .into_iter()
        .map(Into::into)
        .collect())
}
