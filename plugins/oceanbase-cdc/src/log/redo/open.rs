//! Finding where to read the redo log from, and the tables' definitions at that position.

use std::collections::BTreeSet;

use tidewire_oceanbase_redo::RedoReader;
use tidewire_oceanbase_sql::{Table, TableName};
use tidewire_sdk::{Stored, TaskInfo};

use super::cluster::Cluster;
use super::offset::RedoOffset;
use super::reader::RedoLog;
use super::start::{check_resumable, locate, offset_after};
use crate::db::Database;
use crate::error::CaptureError;
use crate::log::history::catalog::wait_for_schema_version;
use crate::log::history::{TablesAtVersion, present_tables};
use crate::position::{Start, Watermark, last_scn_of, micros_of};
use crate::schema::{IfNoTables, Scope, SnapshotRequests, TableRegistry};

/// Brings the `registry`, which holds what was stored, in line with the config, the catalogue and the `requests`.
/// `start` is where a new connector begins.
pub async fn open(
    start: &Start,
    stored: &Stored,
    task: &TaskInfo,
    requests: &SnapshotRequests,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<RedoLog, CaptureError> {
    let options = db.options.clone();
    let cluster = Cluster::find(db).await?;
    let stored_offset = RedoOffset::read(stored)?;
    let starts_over = match &stored_offset {
        Some(offset) => requests.starts_over(check_resumable(offset, &cluster, db).await)?,
        None => false,
    };
    let had_tables = !registry.entries().is_empty();
    let now = db.watermark(&Watermark::default()).await?;

    let (mut offset, scope) = match stored_offset.clone() {
        Some(offset) if !starts_over => (offset, Scope::of_new_table(&options)),
        _ => {
            // The stored tables are forgotten, because rows that were read with no position in the log cannot be lined
            // up with the log's changes.
            registry.retain(|_, _| false);
            if starts_over || *start == Start::Latest {
                let offset = offset_after(last_scn_of(now.micros), db).await?;
                cluster.ensure_serves(offset.scn, db).await?;
                (offset, Scope::at_start(starts_over, had_tables, &options))
            } else {
                present_tables(db, IfNoTables::Fail).await?;
                let remedy = "Choose another start, or scan.startup.mode=initial";
                (locate(start, remedy, &cluster, db).await?, Scope::LoggedChanges)
            }
        }
    };
    offset.sequence = offset
        .sequence
        .max(stored_offset.as_ref().map_or(0, |stored| stored.sequence));
    registry.forget_unselected(&options);
    registry.retain(|_, entry| !entry.definition.is_uncaptured);
    registry.clear_history();

    // After the offset was moved, the tables that the connector already had get no snapshot. Their changes are read
    // again from the new position.
    let mut new_since_move = None;
    if std::mem::take(&mut offset.is_moved) {
        let present = present_tables(db, IfNoTables::Continue)
            .await?
            .into_iter()
            .map(|table| table.name);
        let is_new = |name: &TableName| had_tables && !registry.entries().contains_key(name);
        new_since_move = Some(present.filter(is_new).collect::<BTreeSet<_>>());
        registry.retain(|_, _| false);
    }

    wait_for_schema_version(offset.schema_version, db).await?;
    let tables = TablesAtVersion::load(cluster.type_numbers, offset.schema_version, registry, db).await?;
    let selected = tables.names();
    if selected.is_empty() && (stored_offset.is_none() || starts_over) {
        present_tables(db, IfNoTables::Fail).await?;
    }
    let position = micros_of(offset.scn);
    for (name, entry) in registry.entries() {
        if entry.exists() && !entry.definition.skips_time(position) && selected.binary_search(name).is_err() {
            return Err(CaptureError::Log(format!(
                "{name} was being captured, and the catalogue's history no longer has it as it was at the offset \
                 (see schema_history_expire_time)"
            )));
        }
    }
    // An entry with no columns is kept while the changes of its table are to be skipped, up to its watermark.
    registry.retain(|name, entry| selected.binary_search(name).is_ok() || entry.definition.skips_time(position));
    let mut added = Vec::new();
    for version in tables.versions() {
        let name = &version.table.name;
        if !registry.knows(name) {
            let is_replayed = new_since_move.as_ref().is_some_and(|new| !new.contains(name));
            let scope = if is_replayed { Scope::LoggedChanges } else { scope };
            let entry = registry.new_entry(version.table.clone(), scope, &now, None, db).await?;
            registry.put(entry);
            added.push(name.clone());
        }
        registry.set_logged_definition(&version.table, version.signature());
    }
    added.sort();
    if *start == Start::Latest {
        // The tables are checked now only for a start at the present. For a start in the past, a table is checked at
        // its first row, because it may have no rows in the log.
        registry.ensure_capturable(&added, db).await?;
    }

    if let Some(name) = requests.failed_table(&options) {
        let version = tables.versions().find(|version| version.table.name == *name);
        let table = version.map_or_else(
            || Table {
                name: name.clone(),
                ..Table::default()
            },
            |known| known.table.clone(),
        );
        let mut entry = registry.new_entry(table, Scope::SecondSnapshot, &now, None, db).await?;
        entry.signature = version.map(|version| version.signature());
        registry.put(entry);
    }
    requests.start(&selected, &added, registry, db).await?;

    // The log's reader gets half of the task's memory budget, because the host uses the other half.
    let memory_limit = usize::try_from(task.memory_budget / 2).unwrap_or(usize::MAX);
    let settings = cluster.settings(offset.fetch_after(), memory_limit, db).await?;
    let reader = RedoReader::start(settings, offset.fetch_after())?;
    Ok(RedoLog::new(reader, offset, stored_offset, tables, &cluster))
}
