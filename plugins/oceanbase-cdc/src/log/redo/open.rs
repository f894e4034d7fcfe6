//! Finding where to read the redo log from, and the tables' definitions at that position.

use tidewire_oceanbase_redo::RedoReader;
use tidewire_sdk::{Stored, TaskInfo};

use super::cluster::Cluster;
use super::offset::RedoOffset;
use super::reader::RedoLog;
use super::start::{check_resumable, locate, offset_after};
use crate::db::Database;
use crate::error::CaptureError;
use crate::log::history::{StoredDefinitions, TrackingStart, present_tables, track_tables};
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
    let stored = if std::mem::take(&mut offset.is_moved) {
        StoredDefinitions::Moved { had_tables }
    } else {
        StoredDefinitions::Exact
    };
    let position = TrackingStart {
        version: offset.schema_version,
        micros: micros_of(offset.scn),
        now,
        stored,
        scope,
    };
    let tables = track_tables(position, requests, registry, db).await?;
    if tables.versions().next().is_none() && (stored_offset.is_none() || starts_over) {
        present_tables(db, IfNoTables::Fail).await?;
    }

    // The log's reader gets half of the task's memory budget, because the host uses the other half.
    let memory_limit = usize::try_from(task.memory_budget / 2).unwrap_or(usize::MAX);
    let settings = cluster.settings(offset.fetch_after(), memory_limit, db).await?;
    let reader = RedoReader::start(settings, offset.fetch_after())?;
    Ok(RedoLog::new(reader, offset, stored_offset, tables, &cluster))
}
