//! The `oceanbase-cdc` source.

mod basics;
mod binlog_service;
mod ddl;
mod handover;
mod lobs;
mod log;
mod mysql_log;
mod options;
mod parity;
mod random;
mod read_views;
mod redo;
mod requests;
mod snapshot_events;
mod some_rows;
mod tls;
mod values;

use crate::support::*;

/// Returns one line for each change, with its table, its operation and both images.
fn summary(changes: &[Value]) -> Vec<String> {
    let line =
        |c: &Value| format!("{} {} {} {}", c["source"]["table"], c["op"], c["before"], c["after"]).replace('"', "");
    changes.iter().map(line).collect()
}

/// Returns a JSON value as a SELECT would print it.
fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

fn latest() -> Value {
    json!({"scan.startup.mode": "latest-offset"})
}

fn in_chunks(rows: usize, per_second: usize) -> Value {
    json!({"scan.incremental.snapshot.chunk.size": rows, "scan.snapshot.max-rows-per-second": per_second})
}

/// Waits until the source is streaming again. Unlike `wait_until_streaming`, it keeps waiting while the task is FAILED.
fn wait_until_recovered(worker: &Worker) -> Result<()> {
    wait_for("the task to stream again", || {
        let task = worker.rest.task("source")?;
        ensure!(
            task["state"] == "RUNNING" && task["progress"]["phase"] == "streaming",
            "it is {task}"
        );
        Ok(())
    })
}
