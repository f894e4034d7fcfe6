//! A service that has stalled sends the same heartbeats as one whose tenant is idle.

use std::time::{Duration, Instant};

use super::*;

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 0), (2, 0)";

fn wait_for_lag(worker: &Worker) -> Result<Value> {
    wait_for_progress(worker, "source", |now| now["lag_ms"].as_u64() >= Some(2000))
}

#[test]
fn a_stalled_service_has_lag_and_an_idle_tenant_has_none() -> Result<()> {
    let (mut fixture, mut mirror) = Fixture::mirrored(TABLE)?;
    let worker = streaming(&fixture, json!({}))?;
    for (statement, delivered) in ["UPDATE t SET v = 1", "DELETE FROM t WHERE id = 1"].iter().zip(0..) {
        fixture
            .relay()
            .set(|faults| faults.converted_through = Some(delivered))?;
        mirror.write(statement)?;
        assert_mentions(&wait_for_lag(&worker)?["notices"].to_string(), &["has not delivered"]);
        fixture.relay().set(|faults| faults.converted_through = None)?;
        wait_for_progress(&worker, "source", |now| now["lag_ms"] == 0)?;
    }

    fixture
        .target
        .run("BEGIN; INSERT INTO t VALUES (3, 0); ROLLBACK; BEGIN; DELETE FROM t")?;
    let began = Instant::now();
    let progress = wait_for_progress(&worker, "source", |now| {
        now["lag_ms"] != 0 || began.elapsed() > Duration::from_secs(6)
    })?;
    assert_eq!(progress["lag_ms"], 0);
    fixture.target.run("ROLLBACK")
}

#[test]
fn a_stalled_service_has_lag_for_a_login_that_cannot_read_the_counters() -> Result<()> {
    let (mut fixture, mut mirror) = Fixture::mirrored(TABLE)?;
    with_plain_login(&mut fixture, |fixture, login| {
        let worker = streaming(fixture, login)?;
        mirror.write("INSERT INTO t VALUES (3, 0)")?;
        fixture.changes("t", 3)?;
        fixture.relay().set(|faults| faults.converted_through = Some(1))?;
        mirror.write("INSERT INTO t VALUES (4, 0)")?;
        wait_for_lag(&worker).map(drop)
    })
}
