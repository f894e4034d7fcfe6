//! The `progress` in the task's status.

use serde_json::json;
use tidewire_sdk::Json;

use crate::binlog::Log;
use crate::options::Options;
use crate::roster::Roster;
use crate::snapshot::{Snapshot, Standing};

/// A status is one Kafka record.
const TABLES_LISTED: usize = 100;

pub fn phase(roster: &Roster, log: Option<&Log>) -> &'static str {
    match log {
        _ if roster.has_rows_to_read() => "snapshot",
        Some(_) => "streaming",
        None => "finished",
    }
}

fn handover_name(is_flashback: bool) -> &'static str {
    if is_flashback { "flashback" } else { "converging replay" }
}

pub fn status(roster: &Roster, log: Option<&Log>, has_flashback: bool, snapshot: &Snapshot, options: &Options) -> Json {
    let captured = roster.entries().iter().filter(|(_, entry)| entry.exists() && !entry.definition.is_bystander);
    let mut tables: Vec<_> = captured.map(|(name, entry)| (name, &entry.progress)).collect();
    tables.sort_by_key(|(_, progress)| (progress.ranges.is_empty(), progress.rows == 0));
    let listed = tables.iter().take(TABLES_LISTED).map(|(name, progress)| {
        let state = match progress.standing {
            _ if progress.ranges.is_empty() => "done",
            Standing::Parked { .. } => "waiting for DDL",
            Standing::Unchecked if progress.rows == 0 => "queued",
            _ => "reading",
        };
        let mut table = json!({"state": state, "rows": progress.rows});
        if log.is_some() && !progress.ranges.is_empty() {
            table["handover"] = handover_name(progress.ranges.iter().all(|unread| unread.hides)).into();
        }
        (name.to_string(), table)
    });
    let mut status = json!({
        "phase": phase(roster, log),
        "tables": tables.len(),
        "tables_left": tables.iter().filter(|(_, progress)| !progress.ranges.is_empty()).count(),
        "rows_since_start": snapshot.rows_read,
        "snapshots": Json::Object(listed.collect()),
        "notices": options.notes.iter().chain(&roster.notices).collect::<Vec<_>>(),
    });
    if let Some((done, total)) = snapshot.estimates.work(roster) {
        (status["done"], status["total"]) = (done.into(), total.into());
    }
    if let Some(log) = log {
        status["handover"] = handover_name(has_flashback).into();
        status["gtids"] = json!(log.offset().gtids);
        status["lag_ms"] = json!(log.lag().as_millis());
    }
    status
}
