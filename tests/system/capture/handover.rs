//! The handover from a snapshot to the log. Flashback reads run on OceanBase's engine, with a mirror's log or the
//! engine's own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tidewire_oceanbase_cdc::OceanBaseCdc;
use tidewire_relay::Mirror;
use tidewire_sdk::{Batch, Config, Plugin, Stored, TaskInfo};

use super::*;
use crate::support::changelog::{ReplayRule, wait_for_changelog};

on_routes! {
    the_changelog_is_exact_under_writes_kills_and_a_lagging_log: [#[ignore = "slow"] relayed, redo],
    rows_written_between_taking_the_position_and_the_first_select_come_once: [relayed, redo],
    c1_a_chunk_resumes_at_its_pinned_scn_after_a_kill: [relayed, redo],
    c1_if_a_chunks_pinned_scn_has_expired_every_later_change_is_sent: [relayed, redo],
    a_keyed_snapshot_outlasts_undo_retention: [relayed, redo],
    c2_a_chunk_that_meets_ddl_is_discarded_until_the_log_has_delivered_that_ddl: [relayed, redo],
    c3_a_keyless_table_whose_scn_expires_stops_the_task_and_can_be_read_again: [relayed, redo],
    c5_a_key_change_reaches_the_old_keys_partition_in_every_format: [relayed, redo],
    keys_in_a_collations_order_converge_when_all_change_during_the_snapshot: [direct, relayed, redo],
}

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT)";
const LETTERS: &str = "CONCAT(ELT(1 + {} % 6, 'a', 'B', 'é', 'Z', 'c', 'D'), {})";

/// Each table's name, key columns, options, and its key as a function of a number.
pub const SHAPES: [(&str, &str, &str, &str); 8] = [
    ("plain", "k INT, PRIMARY KEY (k)", "", "{}"),
    (
        "sparse",
        "k BIGINT, PRIMARY KEY (k)",
        "",
        "({} - 100) * {} * {} * 1000003 + {}",
    ),
    (
        "composite",
        "k INT, j VARCHAR(9), PRIMARY KEY (k, j)",
        "",
        "{} % 2, CONCAT('n', {})",
    ),
    (
        "letters",
        "k VARCHAR(9) COLLATE utf8mb4_general_ci, PRIMARY KEY (k)",
        "",
        LETTERS,
    ),
    (
        "gbk",
        "k VARCHAR(9) CHARACTER SET gbk, PRIMARY KEY (k)",
        "",
        "CONCAT(ELT(1 + {} % 3, '啊', '中', '一'), {})",
    ),
    (
        "hashed",
        "k INT, PRIMARY KEY (k)",
        "PARTITION BY HASH (k) PARTITIONS 3",
        "{}",
    ),
    ("keyless", "k INT", "", "{} % 50"),
    (
        "keyless_hashed",
        "k INT",
        "PARTITION BY HASH (k) PARTITIONS 20",
        "{} % 50",
    ),
];
const ROWS: usize = 300;

pub fn tables_of_all_shapes() -> String {
    let tables = SHAPES.map(|(table, columns, options, key)| {
        let rows = format!(
            "SELECT n, n * 1000 + 7, {} FROM {}",
            key.replace("{}", "n"),
            numbers(ROWS)
        );
        format!("CREATE TABLE {table} (n INT, v INT, {columns}) {options}; INSERT INTO {table} {rows}")
    });
    tables.join("; ")
}

/// Passes random transactions to `commit` until `stop` is set. The column `n` finds the same row on both servers,
/// whatever its key has become. No key is used twice.
pub fn churn(seed: u64, stop: &AtomicBool, mut commit: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut fresh = ROWS + 1..;
    while !stop.load(Ordering::SeqCst) {
        let statements = [(); 4].map(|()| {
            let (table, columns, _, key) = SHAPES[random.usize(..SHAPES.len())];
            let n = random.usize(1..ROWS);
            let key = key.replace("{}", &fresh.next().unwrap_or_default().to_string());
            match random.u8(..6) {
                0 => format!("INSERT INTO {table} VALUES ({n}, 0, {key})"),
                1 => format!("DELETE FROM {table} WHERE n = {n}"),
                2 if !columns.contains("j VARCHAR") => {
                    format!("UPDATE {table} SET k = {key} WHERE n = {n} AND v = {n}007")
                }
                _ => format!("UPDATE {table} SET v = v + 1 WHERE n BETWEEN {n} AND {n} + 2"),
            }
        });
        commit(&statements.join("; "))?;
    }
    Ok(())
}

fn the_changelog_is_exact_under_writes_kills_and_a_lagging_log(route: Route) -> Result<()> {
    let seed = seed_or(1)?;
    let (fixture, mut mirror) = Fixture::mirrored_for(route, &tables_of_all_shapes())?;
    // This lag applies only to the relay's log. The redo log lags only after each kill.
    fixture.relay().set(|faults| faults.lag = Duration::from_secs(2))?;
    let stop = AtomicBool::new(false);
    let mut random = fastrand::Rng::with_seed(seed);

    let worker = std::thread::scope(|scope| -> Result<Worker> {
        let write = |statements: &str| mirror.write(&format!("{statements}; DO SLEEP(0.02)")).map(drop);
        let churning = scope.spawn(|| churn(seed, &stop, write));
        let mut kill = || -> Result<Worker> {
            let mut worker = fixture.capture(in_chunks(20, 160))?;
            let mut moment = 0;
            for _ in 0..5 {
                moment += random.u64(200..400);
                let rows = |table: &Value| table["rows"].as_u64().unwrap_or(0);
                let progress = wait_for_progress(&worker, "source", |progress| {
                    progress["snapshots"]
                        .as_object()
                        .is_some_and(|all| all.values().map(rows).sum::<u64>() >= moment)
                })?;
                assert_eq!([&progress["phase"], &progress["handover"]], ["snapshot", "flashback"]);
                worker.process.kill();
                worker = fixture.worker()?;
            }
            wait_until_streaming(&worker, "source")?;
            worker.process.kill();
            fixture.worker()
        };
        let worker = kill();
        stop.store(true, Ordering::SeqCst);
        churning.join().unwrap().and(worker)
    })?;

    for (table, ..) in SHAPES {
        mirror.write(&format!("UPDATE {table} SET v = -1 WHERE n < 9"))?;
    }
    for (table, ..) in SHAPES {
        let records = wait_for_changelog(
            &fixture,
            &worker,
            table,
            ReplayRule::Exact,
            &mut fixture.servers.oceanbase.connect()?,
        )?;
        assert_eq!(records[0].key.is_none(), table.starts_with("keyless"));
    }
    Ok(())
}

/// Without Kafka's transactions, only a commit between the two keeps a chunk's rows from being stored before its SCN.
#[test]
fn a_chunks_scn_is_committed_before_its_rows_even_with_heartbeats() -> Result<()> {
    let (fixture, _mirror) = hundred_rows(Route::Relayed, TABLE)?;
    let options =
        fixture.source_config(json!({"heartbeat.interval.ms": "1", "port": fixture.relay().database.port.to_string()}));
    let config = Config::new(serde_json::from_value(options)?);
    let mut source = OceanBaseCdc.build(&config, &TaskInfo::new("source", 0, &fixture.name, 32 << 20))?;
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(source.open(Stored::default()))?;

    let mut is_pinned = false;
    let mut is_committed = false;
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        ensure!(Instant::now() < deadline, "no row came");
        let mut batch = Batch::default();
        let polled = runtime.block_on(source.poll(&mut batch, Instant::now() + Duration::from_millis(5)))?;
        if batch.changes().any(|change| change.event.is_none()) {
            assert!(is_pinned && is_committed);
            return Ok(());
        }
        is_pinned |= polled
            .state
            .iter()
            .flat_map(|(_, value)| value)
            .any(|value| value["ranges"][0]["at"].is_i64());
        is_committed |= is_pinned && (polled.commit || batch.is_empty());
    }
}

fn hundred_rows(route: Route, table: &str) -> Result<(Fixture, Mirror)> {
    Fixture::mirrored_for(
        route,
        &format!("{table}; INSERT INTO t SELECT n, 0 FROM {}", numbers(100)),
    )
}

fn wait_for_exact_changelog(fixture: &Fixture, worker: &Worker) -> Result<Vec<Record>> {
    wait_for_changelog(
        fixture,
        worker,
        "t",
        ReplayRule::Exact,
        &mut fixture.servers.oceanbase.connect()?,
    )
}

/// Starts a source, and waits until the first chunk is in the topic and the query that contains `bound` is held.
fn capture_until_held(fixture: &Fixture, bound: &str, options: Value) -> Result<Worker> {
    fixture
        .relay()
        .set(|faults| faults.holds_queries = Some(bound.into()))?;
    let worker = fixture.capture(with(json!({"scan.incremental.snapshot.chunk.size": 10}), options))?;
    fixture.relay().wait_for_held_query()?;
    fixture.changes("t", 10)?;
    Ok(worker)
}

fn release_held_query(fixture: &Fixture) -> Result<()> {
    fixture.relay().set(|faults| faults.holds_queries = None)
}

fn rows_written_between_taking_the_position_and_the_first_select_come_once(route: Route) -> Result<()> {
    // The first query runs before the chunk's SCN is pinned, and the second after that.
    for held in ["LIMIT 1 OFFSET", "`v` FROM"] {
        let (fixture, mut mirror) = hundred_rows(route, TABLE)?;
        fixture.relay().set(|faults| faults.holds_queries = Some(held.into()))?;
        let worker = fixture.capture(json!({}))?;
        fixture.relay().wait_for_held_query()?;
        mirror.write("INSERT INTO t VALUES (101, 0); UPDATE t SET v = 1 WHERE id < 5")?;
        release_held_query(&fixture)?;
        wait_until_streaming(&worker, "source")?;
        mirror.write("INSERT INTO t VALUES (102, 0)")?;
        wait_for_exact_changelog(&fixture, &worker)?;
    }
    Ok(())
}

fn c1_a_chunk_resumes_at_its_pinned_scn_after_a_kill(route: Route) -> Result<()> {
    let (fixture, mut mirror) = hundred_rows(route, TABLE)?;
    let mut worker = capture_until_held(&fixture, "`id` <= 20 ", json!({}))?;
    worker.process.kill();
    mirror.write("DELETE FROM t WHERE id IN (5, 15, 95)")?;
    release_held_query(&fixture)?;
    let records = wait_for_exact_changelog(&fixture, &fixture.worker()?)?;
    let of_15 = records
        .iter()
        .filter(|record| record.key.as_deref() == Some(r#"{"id":15}"#));
    assert_eq!(
        of_15
            .filter_map(|record| record.value["op"].as_str())
            .collect::<String>(),
        "rd"
    );
    Ok(())
}

fn c1_if_a_chunks_pinned_scn_has_expired_every_later_change_is_sent(route: Route) -> Result<()> {
    let (fixture, mut mirror) = hundred_rows(route, TABLE)?;
    let mut worker = capture_until_held(&fixture, "`id` <= 20 ", json!({}))?;
    worker.process.kill();
    mirror.write("DELETE FROM t WHERE id = 15; UPDATE t SET v = 1")?;
    let now = mirror.scn()?;
    fixture.relay().set(|faults| {
        faults.undo_begins = now;
        faults.holds_queries = None;
    })?;
    let worker = fixture.worker()?;
    mirror.write("INSERT INTO t VALUES (0, 0)")?;
    let records = wait_for_changelog(
        &fixture,
        &worker,
        "t",
        ReplayRule::Converging,
        &mut fixture.servers.oceanbase.connect()?,
    )?;
    assert!(
        records
            .iter()
            .any(|record| record.value["op"] == "d" && record.value["before"]["id"] == 15)
    );
    Ok(())
}

fn a_keyed_snapshot_outlasts_undo_retention(route: Route) -> Result<()> {
    let (fixture, mut mirror) = hundred_rows(route, TABLE)?;
    let worker = capture_until_held(&fixture, "`id` <= 20 ", json!({}))?;
    mirror.write("DELETE FROM t WHERE id = 15; UPDATE t SET v = 1")?;
    let now = mirror.scn()?;
    fixture.relay().set(|faults| {
        faults.undo_begins = now;
        faults.holds_queries = None;
    })?;
    wait_for_exact_changelog(&fixture, &worker).map(drop)
}

const SWAP_NAMES: &str = "ALTER TABLE t CHANGE v x INT; ALTER TABLE t CHANGE w v INT; ALTER TABLE t CHANGE x w INT";
const IN_TWO_PARTS: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT DEFAULT 1, w INT DEFAULT 2)
    PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (91), PARTITION p1 VALUES LESS THAN (200))";

#[derive(Clone, Copy, PartialEq)]
enum DdlInLog {
    Present,
    Hidden,
}

/// Starts a snapshot of `t`, and runs the DDL `statements` while the query of its second chunk is held.
fn with_ddl_under_a_chunk(route: Route, statements: &str, in_log: DdlInLog) -> Result<(Fixture, Mirror, Worker)> {
    let (fixture, mut mirror) = Fixture::mirrored_for(
        route,
        &format!(
            "{IN_TWO_PARTS}; INSERT INTO t (id) SELECT n FROM {};
         CREATE TABLE u (id INT PRIMARY KEY, v INT, w INT); INSERT INTO u SELECT id, 7, 7 FROM t",
            numbers(100)
        ),
    )?;
    let worker = capture_until_held(&fixture, "`id` <= 20 ", json!({"table-name": "t"}))?;
    fixture
        .relay()
        .set(|faults| faults.hides_ddl = in_log == DdlInLog::Hidden)?;
    statements.split("; ").try_for_each(|statement| mirror.ddl(statement))?;
    release_held_query(&fixture)?;
    Ok((fixture, mirror, worker))
}

fn c2_a_chunk_that_meets_ddl_is_discarded_until_the_log_has_delivered_that_ddl(route: Route) -> Result<()> {
    for statements in [
        "ALTER TABLE t DROP COLUMN w; ALTER TABLE t ADD COLUMN w INT DEFAULT 9",
        SWAP_NAMES,
        "ALTER TABLE t DROP PARTITION p1",
        "RENAME TABLE t TO old, u TO t",
    ] {
        let (mut fixture, mut mirror, worker) = with_ddl_under_a_chunk(route, statements, DdlInLog::Present)?;
        wait_until_streaming(&worker, "source")?;
        mirror.write("UPDATE t SET v = v + 100 WHERE id = 15")?;
        let present = fixture
            .target
            .value::<String>("SELECT JSON_OBJECT('id', id, 'v', v, 'w', w) FROM t WHERE id = 15")?;
        let present: Value = serde_json::from_str(&present)?;
        let changes = wait_for("the update", || {
            let changes = fixture.changes("t", 90)?;
            ensure!(changes.iter().any(|change| change["after"] == present));
            Ok(changes)
        })?;
        // A read as of the old time, through the new definition, would claim a moment before the DDL.
        let first_read = changes[0]["source"]["ts_ms"].as_u64();
        let reads: Vec<_> = changes
            .iter()
            .filter(|change| change["op"] == "r" && change["after"]["id"] == 15)
            .collect();
        assert!(
            matches!(reads[..], [read] if read["source"]["ts_ms"].as_u64() > first_read && read["after"]["w"] == present["w"]),
            "{statements}: {reads:?}"
        );
    }
    Ok(())
}

#[test]
fn c2_a_chunk_that_meets_ddl_which_the_log_lacks_waits_for_the_next_transaction() -> Result<()> {
    let (fixture, mut mirror, worker) = with_ddl_under_a_chunk(Route::Relayed, SWAP_NAMES, DdlInLog::Hidden)?;
    wait_for_progress(&worker, "source", |now| {
        now["notices"].to_string().contains("change any row")
    })?;
    assert_eq!(fixture.changes("t", 10)?.len(), 10);
    mirror.write("DELETE FROM u WHERE id = 1")?;
    wait_until_streaming(&worker, "source")?;
    let last = fixture.changes("t", 100)?.pop().unwrap();
    assert_eq!([&last["after"]["w"], &last["after"]["v"]], [1, 2]);
    Ok(())
}

#[test]
fn c2_a_snapshot_does_not_wait_for_an_idle_log_to_pass_ddl_that_changes_no_column() -> Result<()> {
    let (mut fixture, _mirror) = hundred_rows(Route::Relayed, &format!("{TABLE}; CREATE TABLE u LIKE t"))?;
    let worker = fixture.capture(json!({"table-name": "u"}))?;
    wait_until_streaming(&worker, "source")?;
    fixture.target.run("CREATE INDEX by_v ON t (v)")?;
    let config = fixture.source_config(json!({}));
    worker.rest.call("PUT", "/connectors/source/config", &config)?;
    fixture.changes("t", 100).map(drop)
}

#[test]
fn c2_the_task_stops_if_the_log_never_delivers_ddl_that_a_chunk_met() -> Result<()> {
    let mut fixture = Fixture::of_source(
        Route::Relayed,
        &format!("{TABLE}; INSERT INTO t SELECT n, 0 FROM {}", numbers(100)),
    )?;
    fixture.relay().set(|faults| faults.hides_ddl = true)?;
    let worker = fixture.capture(in_chunks(2, 8))?;
    fixture.changes("t", 2)?;
    fixture.source.run("ALTER TABLE t CHANGE v x INT")?;
    assert_mentions(
        &failure_of(&worker, "source")?,
        &[&format!("{}.t was altered", fixture.name), "/snapshots"],
    );
    Ok(())
}

fn c3_a_keyless_table_whose_scn_expires_stops_the_task_and_can_be_read_again(route: Route) -> Result<()> {
    let (fixture, mut mirror) = hundred_rows(route, "CREATE TABLE t (id INT, v INT)")?;
    let worker = capture_until_held(
        &fixture,
        "`__pk_increment` <= 20 ",
        json!({"message.key.columns": r".*\.t:id"}),
    )?;
    let now = mirror.scn()?;
    fixture.relay().set(|faults| {
        faults.undo_begins = now;
        faults.holds_queries = None;
    })?;
    assert_mentions(&failure_of(&worker, "source")?, &["no key", "undo_retention"]);

    request_snapshot(&worker, &format!("{}.t", fixture.name))?;
    let records = fixture.kafka.wait_for_records(&fixture.topic("t"), 110)?;
    assert_eq!(records.len(), 110);
    assert_eq!(
        records[0].key,
        Some(json!({"id": records[0].value["after"]["id"]}).to_string())
    );
    Ok(())
}

#[test]
fn c4_a_snapshot_outlasts_the_logs_retention_and_a_key_change_is_split_by_chunk() -> Result<()> {
    let (fixture, mut mirror) = hundred_rows(Route::Relayed, TABLE)?;
    let worker = fixture.capture(in_chunks(2, 12))?;
    fixture.changes("t", 6)?;
    mirror.write("UPDATE t SET id = 200 WHERE id = 1; UPDATE t SET id = 0 WHERE id = 100")?;
    let progress = wait_for_progress(&worker, "source", |now| {
        now["gtids"].as_str().is_some_and(|set| set.ends_with(":1"))
    })?;
    assert_eq!(progress["phase"], "snapshot");
    worker.rest.pause("source")?;
    fixture.relay().purge()?;
    worker.rest.resume("source")?;

    let changes: Vec<_> = wait_for_exact_changelog(&fixture, &worker)?
        .into_iter()
        .map(|record| record.value)
        .filter(|v| !v.is_null())
        .collect();
    let logged: Vec<_> = summary(&changes)
        .into_iter()
        .filter(|line| !line.starts_with("t r"))
        .collect();
    assert_eq!(logged, ["t d {id:1,v:0} null", "t c null {id:0,v:0}"]);
    Ok(())
}

fn c5_a_key_change_reaches_the_old_keys_partition_in_every_format(route: Route) -> Result<()> {
    for (format, op, expected) in [
        ("debezium-json", "op", ["r", "d"]),
        ("oms-json", "recordType", ["ROW", "DELETE"]),
    ] {
        let mut fixture = Fixture::of_source(
            route,
            &format!("{TABLE}; INSERT INTO t SELECT n, 0 FROM {}", numbers(20)),
        )?;
        fixture.kafka.create_topic(&fixture.topic("t"), 5)?;
        let worker = fixture.capture(json!({"value.converter": format}))?;
        wait_until_streaming(&worker, "source")?;
        fixture.source.run("UPDATE t SET id = id + 100")?;
        let records = wait_for("every change", || {
            let mut records = fixture.kafka.read(&fixture.topic("t"), Isolation::Committed)?;
            records.retain(|record| !record.value.is_null());
            ensure!(records.len() == 60);
            Ok(records)
        })?;
        for id in 1..=20 {
            let of_key: Vec<_> = records
                .iter()
                .filter(|record| record.key == Some(format!(r#"{{"id":{id}}}"#)))
                .collect();
            assert_eq!(
                of_key.iter().map(|record| &record.value[op]).collect::<Vec<_>>(),
                expected
            );
            assert_eq!(of_key[0].partition, of_key[1].partition);
        }
    }
    Ok(())
}

#[test]
fn a_log_without_commit_times_cannot_have_a_flashback_handover() -> Result<()> {
    let (fixture, mut mirror) = hundred_rows(Route::Relayed, TABLE)?;
    fixture.relay().set(|faults| faults.hides_commit_times = true)?;
    let logged_ddl = json!({"scan.ddl-from": "binlog"});
    let worker = fixture.capture(with(in_chunks(2, 8), logged_ddl.clone()))?;
    fixture.changes("t", 2)?;
    mirror.write("UPDATE t SET v = 1")?;
    assert_mentions(&failure_of(&worker, "source")?, &["commit times", "backfill.skip"]);

    worker.rest.call(
        "PUT",
        "/connectors/source/config",
        &fixture.source_config(with(
            logged_ddl,
            json!({"scan.incremental.snapshot.backfill.skip": true}),
        )),
    )?;
    request_snapshot(&worker, "*")?;
    wait_until_recovered(&worker)?;
    wait_for_changelog(
        &fixture,
        &worker,
        "t",
        ReplayRule::Converging,
        &mut fixture.servers.oceanbase.connect()?,
    )
    .map(drop)
}

#[test]
fn a_change_in_the_second_of_the_start_is_not_lost_when_the_log_has_only_seconds() -> Result<()> {
    let (fixture, mut mirror) = Fixture::mirrored(TABLE)?;
    fixture.relay().set(|faults| faults.hides_commit_times = true)?;
    mirror.write("DO SLEEP(1 - MICROSECOND(NOW(6)) / 1000000)")?;
    let tail = fixture.tail(with(latest(), json!({"scan.ddl-from": "binlog"})))?;
    mirror.write("INSERT INTO t VALUES (1, 1)")?;
    mirror.write("DO SLEEP(1); INSERT INTO t VALUES (2, 2)")?;
    assert_eq!(summary(&tail.changes(1)?[..1]), ["t c null {id:1,v:1}"]);

    // Such times cannot place the catalogue's DDL among the rows.
    let worker = fixture.capture(json!({"scan.startup.mode": "earliest-offset"}))?;
    assert_mentions(&failure_of(&worker, "source")?, &["too coarse", "scan.ddl-from=binlog"]);
    Ok(())
}

#[test]
fn the_flashback_handover_needs_the_documented_grant() -> Result<()> {
    let (mut fixture, mut mirror) = hundred_rows(Route::Relayed, TABLE)?;
    let user = fixture.name.clone();
    fixture.target.run(&format!(
        "CREATE USER {user} IDENTIFIED BY 'pw'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ))?;
    for (database, ddl_from, handover) in [
        (&*user, "binlog", "converging replay"),
        ("oceanbase", "catalogue", "flashback"),
    ] {
        fixture.target.run(&format!("GRANT SELECT ON {database}.* TO {user}"))?;
        let worker = fixture.capture(
            json!({"username": format!("{user}@tenant#cluster"), "password": "pw", "scan.ddl-from": ddl_from}),
        )?;
        wait_until_streaming(&worker, "source")?;
        assert_eq!(worker.rest.task("source")?["progress"]["handover"], handover);
        mirror.write("UPDATE t SET v = v + 1")?;
        wait_for_exact_changelog(&fixture, &worker)?;
        worker.rest.delete("source")?;
    }
    fixture.target.run(&format!("DROP USER {user}"))
}

#[test]
fn latest_offset_skips_earlier_changes_that_a_lagging_log_has_not_delivered_yet() -> Result<()> {
    let (fixture, mut mirror) = Fixture::mirrored(TABLE)?;
    fixture.relay().set(|faults| faults.lag = Duration::from_secs(2))?;
    mirror.write("INSERT INTO t VALUES (1, 1)")?;
    mirror.ddl("ALTER TABLE t ADD w INT")?;
    let tail = fixture.tail(latest())?;
    mirror.write("INSERT INTO t VALUES (2, 2, 2)")?;
    assert_eq!(summary(&tail.changes(1)?), ["t c null {id:2,v:2,w:2}"]);
    Ok(())
}

fn keys_in_a_collations_order_converge_when_all_change_during_the_snapshot(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_both(
        route,
        "CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, pid INT)",
    )?;
    fixture.source.run(&format!(
        "INSERT INTO t SELECT {}, 2 FROM {}",
        LETTERS.replace("{}", "n"),
        numbers(40)
    ))?;
    let worker = fixture.capture(with(
        in_chunks(2, 12),
        json!({"scan.incremental.snapshot.chunk.key-column": "pid"}),
    ))?;
    worker
        .rest
        .create(&fixture.sink_name(), &fixture.sink_config(json!({})))?;
    fixture.changes("t", 4)?;
    fixture
        .source
        .run("UPDATE t SET pid = 4; UPDATE t SET k = CONCAT('y', k) WHERE k < 'b'")?;
    assert_eq!(worker.rest.task("source")?["progress"]["phase"], "snapshot");
    assert_eq!(fixture.converge(&worker, "SELECT * FROM t")?, 40);
    Ok(())
}
