//! What is particular to OceanBase's redo log. The tests that hold for both logs are in the modules beside this one.

mod access;
mod cluster;
mod columns;
mod own_engine;
mod random;
mod rows;
mod unlogged;

use super::*;

fn fixture(tables: &str) -> Result<Fixture> {
    Fixture::of_source(Route::Redo, tables)
}

fn current_scn(fixture: &mut Fixture) -> Result<u64> {
    fixture.source.value("SELECT current_scn()")
}

/// Waits until the source has read all that has committed so far, and has no snapshot left to take.
fn catch_up(fixture: &mut Fixture, worker: &Worker) -> Result<Value> {
    let now = current_scn(fixture)?;
    wait_for_progress(worker, "source", |progress| {
        let scn = progress["scn"].as_str().and_then(|scn| scn.parse().ok());
        scn >= Some(now) && progress["phase"] == "streaming"
    })
}

/// Starts a worker with a source, and waits until the source has caught up.
fn capture(fixture: &mut Fixture, options: Value) -> Result<Worker> {
    let worker = fixture.capture(options)?;
    catch_up(fixture, &worker)?;
    Ok(worker)
}

/// Runs `statements` while the source is stopped, so that it meets them all in the log afterwards.
fn while_stopped(fixture: &mut Fixture, worker: &Worker, statements: &str) -> Result<()> {
    call_without_body(worker, "PUT", "/connectors/source/stop")?;
    wait_until("the task to be gone", || {
        Ok(worker.rest.get("/connectors/source/status")?["tasks"] == json!([]))
    })?;
    fixture.source.run(statements)?;
    call_without_body(worker, "PUT", "/connectors/source/resume").map(drop)
}
