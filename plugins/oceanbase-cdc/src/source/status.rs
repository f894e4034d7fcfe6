//! The `progress` in the task's status.

use serde_json::json;
use tidewire_oceanbase_sql::Flavor;
use tidewire_sdk::{Json, Progress};

use crate::config::LogKind;
use crate::db::Database;
use crate::handover::SchemaCheck;
use crate::log::ChangeLog;
use crate::schema::TableRegistry;
use crate::snapshot::Snapshot;

/// The most tables that a status lists. It is limited because a status is one Kafka record.
const TABLES_LISTED: usize = 100;

pub fn phase(registry: &TableRegistry, log: Option<&dyn ChangeLog>) -> &'static str {
    match log {
        _ if registry.has_rows_to_read() => "snapshot",
        Some(_) => "streaming",
        None => "finished",
    }
}

fn handover_name(is_exact: bool, db: &Database) -> &'static str {
    match db.flavor {
        _ if !is_exact => "converging replay",
        Flavor::OceanBase => "flashback",
        Flavor::MySql => "read view",
    }
}

pub fn status(registry: &TableRegistry, log: Option<&dyn ChangeLog>, snapshot: &Snapshot, db: &Database) -> Progress {
    let captured = registry
        .entries()
        .iter()
        .filter(|(_, entry)| entry.exists() && !entry.definition.is_uncaptured);
    let mut tables: Vec<_> = captured.map(|(name, entry)| (name, &entry.progress)).collect();
    tables.sort_by_key(|(_, progress)| {
        (
            progress.chunks.is_empty(),
            progress.cancelled_because.is_none(),
            progress.rows == 0,
        )
    });
    let listed = tables.iter().take(TABLES_LISTED).map(|(name, progress)| {
        let state = match progress.schema_check {
            _ if progress.chunks.is_empty() && progress.cancelled_because.is_some() => "cancelled",
            _ if progress.chunks.is_empty() => "done",
            SchemaCheck::WaitingForDdl { .. } => "waiting for DDL",
            _ if snapshot.is_blocked_by_log() => "waiting for the log",
            SchemaCheck::Unchecked if progress.rows == 0 => "queued",
            _ => "reading",
        };
        let mut table = json!({"state": state, "rows": progress.rows});
        if log.is_some() && !progress.chunks.is_empty() {
            table["handover"] = handover_name(progress.chunks.iter().all(|chunk| chunk.is_exact), db).into();
        }
        if let Some(filter) = &progress.filter {
            table["filter"] = filter.to_string().into();
        }
        if let Some(reason) = &progress.cancelled_because {
            table["reason"] = reason.as_str().into();
        }
        (name.to_string(), table)
    });
    let mut status = Progress::from(json!({
        "phase": phase(registry, log),
        "tables": tables.len(),
        "tables_left": tables.iter().filter(|(_, progress)| !progress.chunks.is_empty()).count(),
        "rows_since_start": snapshot.rows_read,
        "snapshots": Json::Object(listed.collect()),
        "notices": db.options.notes.iter().chain(&registry.notices).collect::<Vec<_>>(),
    }));
    if let Some((done, total)) = snapshot.estimates.done_and_total(registry) {
        status.set_completion(done, total);
    }
    if let Some(log) = log {
        let is_exact = db.hands_over_by_flashback() || db.hands_over_in_read_views() && !db.is_at_least_once;
        status.set("handover", handover_name(is_exact, db));
        status.set("log", db.log.map(LogKind::name));
        log.add_status(&mut status);
        status.set_lag(log.activity().lag());
    }
    status
}
