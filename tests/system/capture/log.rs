//! Faults of the log. Capture must recover or stop with an error, and never hang or skip changes.

use tidewire_testbed::{Endpoints, Proxy, start_mysql};

use super::*;
use crate::support::changelog::{ReplayRule, wait_for_changelog};

on_routes! {
    a_log_connection_that_goes_silent_is_replaced: [direct, relayed, redo],
    a_quiet_tables_offset_follows_other_traffic: [relayed, redo],
    a_backlog_over_many_tables_is_not_committed_table_by_table: [direct, #[ignore = "slow"] redo],
}

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY)";

fn streaming(tables: &str, options: Value) -> Result<(Fixture, Worker)> {
    let fixture = Fixture::of_source(Route::Relayed, tables)?;
    let worker = fixture.capture(options)?;
    wait_until_streaming(&worker, "source")?;
    Ok((fixture, worker))
}

fn wait_for_exact_changelog(fixture: &Fixture, worker: &Worker) -> Result<usize> {
    Ok(wait_for_changelog(
        fixture,
        worker,
        "t",
        ReplayRule::Exact,
        &mut fixture.source_server().connect()?,
    )?
    .len())
}

#[test]
fn a_change_that_cannot_be_read_stops_capture_after_the_earlier_rows_are_sent() -> Result<()> {
    for (statements, cause) in [
        (
            "SET sql_log_bin = 0; ALTER TABLE t ADD w INT; SET sql_log_bin = 1; UPDATE t SET v = 2",
            "3 columns, not 2",
        ),
        (
            "SET sql_log_bin = 0; ALTER TABLE t MODIFY v BIGINT; SET sql_log_bin = 1; UPDATE t SET v = 2",
            "column v",
        ),
        ("SET binlog_row_image = MINIMAL; UPDATE t SET v = 2", "binlog_row_image"),
        ("SET binlog_format = STATEMENT; UPDATE t SET v = 2", "binlog_format"),
        (
            "CREATE VIEW w AS SELECT * FROM t; SET binlog_format = STATEMENT; UPDATE w SET v = 2",
            "binlog_format",
        ),
        (
            "CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN UPDATE t SET v = 2; RETURN 1; END; SET binlog_format = STATEMENT; DO f()",
            "binlog_format",
        ),
    ] {
        let mut fixture = Fixture::of_source(Route::Direct, "CREATE TABLE t (id INT PRIMARY KEY, v INT)")?;
        let mut tail = fixture.tail(latest())?;
        fixture
            .source
            .run(&format!("INSERT INTO t VALUES (1, 1); {statements}"))?;
        assert_mentions(&tail.failure()?, &[cause, &format!("{}.t", fixture.name), "binlog."]);
        assert_eq!(tail.changes(1)?.len(), 1, "{statements}");
    }
    Ok(())
}

#[test]
fn a_rows_event_that_does_not_fit_its_table_stops_the_task_and_sends_no_row() -> Result<()> {
    for is_enum in [true, false] {
        let (mut fixture, worker) = streaming(
            "CREATE TABLE t (id INT PRIMARY KEY, e ENUM('a', 'b'), n TINYINT, s VARCHAR(300))",
            json!({}),
        )?;
        fixture.relay().set(|faults| {
            if is_enum {
                faults.drops_bytes_of = Some(tidewire_relay::ENUM);
            } else {
                faults.zeroes_varchar_lengths = true;
            }
        })?;
        fixture.source.run("INSERT INTO t VALUES (1, 'b', 1, '')")?;
        assert_mentions(
            &failure_of(&worker, "source")?,
            &[&format!("{}.t", fixture.name), "mysql-bin.000001:"],
        );
        assert!(
            fixture
                .kafka
                .end(&fixture.topic("t"), Isolation::Uncommitted)
                .unwrap_or(0)
                == 0
        );
    }
    Ok(())
}

#[test]
fn a_cut_between_a_table_map_and_its_rows_loses_and_repeats_nothing() -> Result<()> {
    let (mut fixture, worker) = streaming(TABLE, json!({}))?;
    fixture
        .relay()
        .set(|faults| faults.cuts_after_table_maps = Some(6001))?;
    fixture
        .source
        .run(&format!("INSERT INTO t SELECT n FROM {}", numbers(10_000)))?;
    fixture
        .relay()
        .wait_until("the cut", |faults| faults.cuts_after_table_maps.is_none())?;
    assert_eq!(wait_for_exact_changelog(&fixture, &worker)?, 10_000);
    Ok(())
}

#[test]
fn a_damaged_event_is_asked_for_again() -> Result<()> {
    let (mut fixture, worker) = streaming(TABLE, json!({}))?;
    fixture.relay().set(|faults| faults.damages_next_rows = true)?;
    fixture.source.run("INSERT INTO t VALUES (1), (2)")?;
    assert_eq!(wait_for_exact_changelog(&fixture, &worker)?, 2);
    assert_mentions(&worker.process.log(), &["an event is damaged"]);
    Ok(())
}

#[test]
fn status_queries_that_drop_the_connection_cost_no_row() -> Result<()> {
    let fixture = Fixture::of_source(
        Route::Relayed,
        &format!("{TABLE}; INSERT INTO t SELECT n FROM {}", numbers(800)),
    )?;
    fixture.relay().set(|faults| faults.closes_on_status_query = Some(50))?;
    let worker = fixture.capture(json!({"scan.incremental.snapshot.chunk.size": 1}))?;
    assert_eq!(wait_for_exact_changelog(&fixture, &worker)?, 800);
    assert!(fixture.relay().status_queries() > 100);
    Ok(())
}

#[test]
fn a_status_query_that_gets_a_bare_ok_is_an_error() -> Result<()> {
    let fixture = Fixture::of_source(Route::Relayed, TABLE)?;
    fixture.relay().set(|faults| faults.answers_status_with_ok = true)?;
    assert_mentions(&fixture.tail(json!({}))?.failure()?, &["gives no binlog status"]);
    Ok(())
}

fn a_log_connection_that_goes_silent_is_replaced(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(route, TABLE)?;
    let proxy = if route == Route::Redo {
        fixture.rpc_proxy()?
    } else {
        Proxy::start(&fixture.servers.mysql)?
    };
    let worker = fixture.capture(match route {
        Route::Direct => json!({"heartbeat.interval": "500ms", "hostname": "127.0.0.1", "port": proxy.database.port}),
        Route::Relayed => json!({"heartbeat.interval": "500ms"}),
        Route::Redo => json!({"connect.timeout": "3s", "rpc-port": proxy.database.port}),
    })?;
    wait_until_streaming(&worker, "source")?;
    if route == Route::Relayed {
        fixture.relay().stall();
    } else {
        wait_until("a connection to silence", || Ok(proxy.links.go_silent() > 0))?;
    }
    fixture.source.run("INSERT INTO t VALUES (1)")?;
    if route == Route::Redo {
        wait_for_log(&worker, "did not answer within 3s")?;
    } else {
        assert_mentions(&retries_of(&worker, "source", 1)?, &["missed three heartbeats"]);
    }
    assert_eq!(wait_for_exact_changelog(&fixture, &worker)?, 1);
    Ok(())
}

fn a_quiet_tables_offset_follows_other_traffic(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(route, &format!("{TABLE}; CREATE TABLE busy LIKE t"))?;
    let mut worker = fixture.capture(json!({"table-name": "t"}))?;
    wait_until_streaming(&worker, "source")?;
    fixture
        .source
        .run("INSERT INTO busy VALUES (1); INSERT INTO busy VALUES (2)")?;
    let version = if route == Route::Redo {
        Some(fixture.source.value::<u64>("SELECT MAX(ORA_ROWSCN) FROM busy")?)
    } else {
        None
    };
    let is_past_both = |offset: &Value| match version {
        Some(version) => offset["scn"].as_str().and_then(|scn| scn.parse().ok()) >= Some(version),
        None => offset["gtids"].as_str().is_some_and(|set| set.ends_with(":1-2")),
    };
    wait_for("the offset to be committed", || {
        let offsets = fixture
            .kafka
            .read(&format!("{}-offsets", fixture.name), Isolation::Committed)?;
        ensure!(offsets.iter().any(|record| is_past_both(&record.value)));
        Ok(())
    })?;
    worker.process.kill();
    if route == Route::Relayed {
        fixture.relay().purge()?;
    }
    fixture.source.run("INSERT INTO t VALUES (1)")?;
    assert_eq!(wait_for_exact_changelog(&fixture, &fixture.worker()?)?, 1);
    Ok(())
}

#[test]
fn a_failover_to_other_files_is_no_gap() -> Result<()> {
    let (mut fixture, worker) = streaming(TABLE, json!({}))?;
    for id in 1..=3 {
        fixture.relay().rotate()?;
        fixture.source.run(&format!("INSERT INTO t VALUES ({id})"))?;
    }
    assert_eq!(fixture.changes("t", 3)?[2]["source"]["file"], "mysql-bin.000004");
    fixture.relay().fail_over()?;
    fixture.source.run("INSERT INTO t VALUES (4)")?;
    assert_eq!(wait_for_exact_changelog(&fixture, &worker)?, 4);
    assert_eq!(fixture.changes("t", 4)?[3]["source"]["file"], "mysql-bin.000001");
    Ok(())
}

#[test]
fn a_purged_or_renumbered_log_stops_the_task_until_a_new_snapshot_is_requested() -> Result<()> {
    for (is_purged, expected) in [(true, ["purged", ":2-3"]), (false, ["renumbered", ":1 "])] {
        let (mut fixture, worker) = streaming(TABLE, json!({}))?;
        fixture.source.run("INSERT INTO t VALUES (1)")?;
        fixture.changes("t", 1)?;
        worker.rest.pause("source")?;
        if !is_purged {
            fixture.relay().recreate()?;
        }
        fixture
            .source
            .run("INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)")?;
        if is_purged {
            fixture.relay().purge()?;
        }
        worker.rest.resume("source")?;
        assert_mentions(&failure_of(&worker, "source")?, &expected);
        assert_eq!(fixture.changes("t", 1)?.len(), 1);

        request_snapshot(&worker, "*")?;
        wait_until_recovered(&worker)?;
        fixture.source.run("INSERT INTO t VALUES (4)")?;
        assert_eq!(
            summary(&fixture.changes("t", 5)?[3..]),
            ["t r null {id:3}", "t c null {id:4}"]
        );
    }
    Ok(())
}

/// The test has its own server, because the timeout is global.
#[test]
#[ignore = "slow"]
fn a_huge_transaction_is_read_from_a_server_with_a_short_write_timeout() -> Result<()> {
    let server = start_mysql()?;
    let mut fixture = Fixture::on(
        Endpoints {
            mysql: server.database.clone(),
            ..Endpoints::find()?
        },
        TABLE,
    )?;
    fixture.source.run("SET GLOBAL net_write_timeout = 5")?;
    let worker = fixture.capture(json!({"value.converter": "oms-json"}))?;
    wait_until_streaming(&worker, "source")?;
    fixture.source.run(&format!(
        "INSERT INTO t SELECT a.n * 1000 + b.n FROM (SELECT * FROM {0}) a, (SELECT * FROM {0}) b",
        numbers(1000)
    ))?;
    fixture
        .kafka
        .wait_for_end(&fixture.topic("t"), Isolation::Committed, 1)?;
    worker.process.signal(Signal::SIGSTOP)?;
    fixture.source.run("DO SLEEP(7)")?;
    worker.process.signal(Signal::SIGCONT)?;
    fixture
        .kafka
        .wait_for_end(&fixture.topic("t"), Isolation::Committed, 1_000_000)?;
    assert!(worker.process.peak_rss_bytes()? < 200_000_000 && !worker.process.log().contains("reading the binlog"));
    Ok(())
}

/// Each table's first change ends a batch. Kafka marks each commit with an offset, so the topic's end counts them.
fn a_backlog_over_many_tables_is_not_committed_table_by_table(route: Route) -> Result<()> {
    const TABLES: usize = 100;
    let for_each =
        |statement: &str| String::from_iter((0..TABLES).map(|table| statement.replace('#', &table.to_string())));
    let mut fixture = Fixture::of_source(route, &for_each("CREATE TABLE t# (id INT PRIMARY KEY);"))?;
    let topic = fixture.topic("all");
    let worker = fixture.capture(json!({
        "transaction.boundary.interval.ms": 30_000,
        "transforms": "route",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": ".*",
        "transforms.route.replacement": topic,
    }))?;
    wait_until_streaming(&worker, "source")?;
    worker.rest.pause("source")?;
    fixture
        .source
        .run(&format!("BEGIN; {} COMMIT", for_each("INSERT INTO t# VALUES (1);")))?;
    worker.rest.resume("source")?;

    assert_eq!(fixture.kafka.wait_for_records(&topic, TABLES)?.len(), TABLES);
    let commits = fixture.kafka.end(&topic, Isolation::Committed)? as usize - TABLES;
    assert!(commits < TABLES / 4, "{commits} commits");
    Ok(())
}

/// Otherwise a slow catalogue query would outlast the rows' Kafka transaction, on every attempt.
#[test]
fn rows_are_committed_before_ddl_that_needs_a_catalogue_query() -> Result<()> {
    const ROWS: usize = 3000;
    let options = json!({"transaction.boundary.interval.ms": 30_000, "scan.reread-after-ddl": false});
    let (mut fixture, worker) = streaming(&format!("{TABLE}; CREATE TABLE altered LIKE t"), options)?;
    worker.rest.pause("source")?;
    fixture.source.run(&format!(
        "INSERT INTO t VALUES {}",
        Vec::from_iter((0..ROWS).map(|id| format!("({id})"))).join(",")
    ))?;
    fixture
        .relay()
        .log_ddl(&fixture.name, "ALTER TABLE altered DROP COLUMN unheard_of")?;
    fixture
        .relay()
        .set(|faults| faults.holds_queries = Some("'altered'".into()))?;
    worker.rest.resume("source")?;

    fixture.relay().wait_for_held_query()?;
    assert_eq!(fixture.kafka.wait_for_records(&fixture.topic("t"), ROWS)?.len(), ROWS);
    fixture.relay().set(|faults| faults.holds_queries = None)?;
    fixture.source.run("INSERT INTO t VALUES (-1)")?;
    assert_eq!(wait_for_exact_changelog(&fixture, &worker)?, ROWS + 1);
    Ok(())
}

/// The test has its own server, because it destroys the log.
#[test]
fn a_log_that_is_purged_reset_or_without_gtids_is_refused() -> Result<()> {
    let server = start_mysql()?;
    let servers = Endpoints {
        mysql: server.database.clone(),
        ..Endpoints::find()?
    };
    let mut fixture = Fixture::on(servers, "CREATE TABLE t (id INT PRIMARY KEY)")?;
    let worker = fixture.worker()?;
    worker.rest.create("source", &fixture.source_config(json!({})))?;
    wait_until_streaming(&worker, "source")?;
    worker.rest.pause("source")?;

    let read: String = fixture.source.value("SELECT @@gtid_executed")?;
    fixture
        .source
        .run("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); FLUSH BINARY LOGS")?;
    let unread: String = fixture
        .source
        .value(&format!("SELECT GTID_SUBTRACT(@@gtid_executed, '{read}')"))?;
    wait_for("the old dump to let go of the file", || {
        let newest: String = fixture.source.value("SHOW BINARY LOG STATUS")?;
        fixture.source.run(&format!("PURGE BINARY LOGS TO '{newest}'"))?;
        ensure!(fixture.source.rows("SHOW BINARY LOGS")?.len() == 1);
        Ok(())
    })?;
    worker.rest.resume("source")?;
    assert_mentions(&failure_of(&worker, "source")?, &["purged", &unread]);

    fixture.source.run("RESET BINARY LOGS AND GTIDS")?;
    worker
        .rest
        .call("POST", "/connectors/source/tasks/0/restart", &Value::Null)?;
    assert_mentions(&failure_of(&worker, "source")?, &["lacks transactions", &read]);

    fixture.source.run("SET GLOBAL gtid_mode = ON_PERMISSIVE")?;
    assert_mentions(
        &Tail::start(&fixture.source_config(json!({})))?.failure()?,
        &["Set gtid_mode=ON"],
    );
    Ok(())
}
