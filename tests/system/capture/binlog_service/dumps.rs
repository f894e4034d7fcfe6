//! Asking the service for its log.

use std::time::Duration;

use super::*;

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY)";

/// Returns a source that has read three transactions, and is paused.
fn paused(options: Value) -> Result<(Fixture, Worker)> {
    let mut fixture = Fixture::of_source(Route::Relayed, TABLE)?;
    let worker = streaming(&fixture, options)?;
    insert(&mut fixture, &[1, 2, 3])?;
    fixture.changes("t", 3)?;
    worker.rest.pause("source")?;
    Ok((fixture, worker))
}

fn insert(fixture: &mut Fixture, ids: &[u32]) -> Result<()> {
    ids.iter()
        .try_for_each(|id| fixture.source.run(&format!("INSERT INTO t VALUES ({id})")))
}

#[test]
fn reading_resumes_in_the_first_file_after_a_second_has_begun() -> Result<()> {
    let (mut fixture, worker) = paused(json!({}))?;
    insert(&mut fixture, &[4, 5])?;
    fixture.relay().rotate()?;
    insert(&mut fixture, &[6])?;
    worker.rest.resume("source")?;
    assert_eq!(changes_until(&fixture, &worker, "t", "t c null {id:6}")?.len(), 6);
    Ok(())
}

#[test]
fn a_look_ahead_gets_the_last_transaction_of_a_file() -> Result<()> {
    let mut fixture = Fixture::of_source(Route::Relayed, TABLE)?;
    insert(&mut fixture, &[1, 2])?;
    let read: String = fixture.relay().database.connect()?.value("SELECT @@gtid_executed")?;
    fixture.relay().rotate()?;
    insert(&mut fixture, &[3])?;
    fixture.relay().rotate()?;
    let start = json!({"scan.startup.mode": "specific-offset", "scan.startup.specific-offset.gtid-set": read});
    assert_eq!(summary(&fixture.tail(start)?.changes(1)?), ["t c null {id:3}"]);
    Ok(())
}

#[test]
fn the_service_may_be_silent_for_many_heartbeats_while_it_skips() -> Result<()> {
    let (mut fixture, worker) = paused(json!({"heartbeat.interval": "500ms"}))?;
    fixture
        .relay()
        .set(|faults| faults.skipping_time = Duration::from_secs(4))?;
    insert(&mut fixture, &[4])?;
    worker.rest.resume("source")?;
    assert_eq!(changes_until(&fixture, &worker, "t", "t c null {id:4}")?.len(), 4);
    Ok(())
}

#[test]
fn the_proxys_own_errors_are_retried() -> Result<()> {
    let (mut fixture, worker) = paused(json!({}))?;
    fixture
        .relay()
        .set(|faults| faults.refuses_queries = Some(("SHOW MASTER STATUS", 10102)))?;
    insert(&mut fixture, &[4])?;
    worker.rest.resume("source")?;
    assert_mentions(&retries_of(&worker, "source", 1)?, &["10102", "binlog instance"]);
    fixture.relay().set(|faults| faults.refuses_queries = None)?;
    assert_eq!(changes_until(&fixture, &worker, "t", "t c null {id:4}")?.len(), 4);
    Ok(())
}

#[test]
fn an_instance_that_is_catching_up_is_waited_for() -> Result<()> {
    let (mut fixture, worker) = paused(json!({}))?;
    fixture.relay().set(|faults| faults.converted_through = Some(1))?;
    fixture.relay().fail_over()?;
    insert(&mut fixture, &[4])?;
    worker.rest.resume("source")?;
    assert_mentions(&retries_of(&worker, "source", 1)?, &["catching up"]);
    fixture.relay().set(|faults| faults.converted_through = None)?;
    assert_eq!(changes_until(&fixture, &worker, "t", "t c null {id:4}")?.len(), 4);
    Ok(())
}
