//! Snapshots of some rows, by the config and over REST, and cancelling a snapshot.

use std::collections::BTreeSet;

use tidewire_testbed::debezium_source;

use super::*;
use crate::support::changelog::{ReplayRule, replay, wait_for_changelog};
use crate::support::churn::{TABLE, under_churn};
use crate::verify::verify;

on_routes! {
    a_filter_drops_no_change_and_outlasts_a_kill: [direct, redo],
    requests_repair_their_rows_and_leave_the_others: [direct, redo],
    a_cancelled_snapshot_keeps_what_it_has_sent_exact: [direct, redo],
    a_changed_filter_and_ddl_read_the_table_again: [direct, redo],
    a_bad_filter_is_refused_or_cancelled_with_its_cause: [direct, redo],
}

const SNAPSHOTS: &str = "/connectors/source/snapshots";

fn accounts(count: usize) -> String {
    format!(
        "{TABLE}; INSERT INTO accounts SELECT n, 0, 'old' FROM {}",
        numbers(count)
    )
}

fn filtered(fixture: &Fixture, table: &str, condition: &str) -> Value {
    json!({"scan.snapshot.filter": format!("{}.{table}:{condition}", fixture.name)})
}

fn cancel(worker: &Worker, query: &str) -> Result<u16> {
    Ok(worker.rest.send("DELETE", &format!("{SNAPSHOTS}{query}"), b"")?.0)
}

/// Waits until replaying a table's topic gives the rows of `query`.
fn wait_for_rows(fixture: &mut Fixture, table: &str, query: &str) -> Result<()> {
    let mut expected = fixture.source.rows(query)?;
    expected.sort();
    wait_for("the topic to have the rows", || {
        let records = fixture.kafka.read(&fixture.topic(table), Isolation::Committed)?;
        let rows = replay(&records, ReplayRule::Converging)?;
        ensure!(rows == expected, "it has {} of {}", rows.len(), expected.len());
        Ok(())
    })
}

fn a_filter_drops_no_change_and_outlasts_a_kill(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(
        route,
        &format!(
            "CREATE TABLE t (id INT PRIMARY KEY, kind INT, v INT); INSERT INTO t SELECT n, n % 2, 0 FROM {}",
            numbers(400)
        ),
    )?;
    let config = with(filtered(&fixture, "t", "kind = 1 OR id = 2"), in_chunks(10, 40));
    let mut worker = fixture.capture(config.clone())?;
    fixture.changes("t", 5)?;
    // Rows that are read already, and rows that are not, enter the filter, leave it, or change outside it.
    fixture.source.run(
        "UPDATE t SET kind = 1 - kind, v = 1 WHERE id IN (3, 4, 391, 392); UPDATE t SET v = 1 WHERE id IN (6, 394);
         DELETE FROM t WHERE id IN (5, 395, 396); INSERT INTO t VALUES (500, 0, 1)",
    )?;
    worker.process.kill();
    fixture.source.run("UPDATE t SET v = 1 WHERE id = 398")?;
    let _worker = fixture.worker()?;
    wait_for_rows(&mut fixture, "t", "SELECT * FROM t WHERE kind = 1 OR id = 2 OR v = 1")?;

    fixture
        .target
        .run("CREATE TABLE t (id INT PRIMARY KEY, kind INT, v INT)")?;
    let (code, output) = verify(&fixture.source_config(config), &fixture.sink_config(json!({})), &[])?;
    assert_eq!(code, 1);
    assert_mentions(&output, &["NOT COMPARED", "filtered"]);
    Ok(())
}

fn requests_repair_their_rows_and_leave_the_others(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(route, &accounts(3000))?;
    let mut worker = fixture.capture(json!({"provide.transaction.metadata": true}))?;
    let sink = json!({
        "topics.regex": fixture.topic("accounts"),
        "auto.create": true, "auto.evolve": true, "auto.evolve.destructive": true,
    });
    worker.rest.create(&fixture.sink_name(), &fixture.sink_config(sink))?;
    let all_rows = "SELECT * FROM accounts ORDER BY id";
    fixture.converge(&worker, all_rows)?;
    fixture.target.run(
        "DELETE FROM accounts WHERE id <= 100; UPDATE accounts SET note = 'wrong' WHERE id BETWEEN 201 AND 300;
         INSERT INTO accounts SELECT id + 3000, 0, 'stray' FROM accounts WHERE id BETWEEN 101 AND 300",
    )?;

    let tables = [format!("{}.accounts", fixture.name)];
    let keys: Vec<_> = (201..=300).chain(3101..=3300).map(|id| json!({"id": id})).collect();
    under_churn(&fixture, 7, || {
        for rows in [
            json!({"where": "id <= 50"}),
            json!({"keys": keys}),
            json!({"where": "id BETWEEN 51 AND 100"}),
        ] {
            worker
                .rest
                .call("POST", SNAPSHOTS, &with(json!({"tables": tables}), rows))?;
        }
        worker.process.kill();
        worker = fixture.worker()?;
        wait_for_progress(&worker, "source", |now| now["requests_left"] == 0).map(drop)
    })?;
    fixture.converge(&worker, all_rows)?;

    let changes = fixture.changes("accounts", 3000)?;
    let reads = changes[3000..].iter().filter(|change| change["op"] == "r");
    let read_again: BTreeSet<_> = reads.filter_map(|change| change["after"]["id"].as_u64()).collect();
    let was_asked_for = |id: &u64| matches!(id, 1..=100 | 201..=300 | 3101..=3300);
    assert!(read_again.iter().all(was_asked_for), "{read_again:?}");
    Ok(())
}

fn a_cancelled_snapshot_keeps_what_it_has_sent_exact(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(
        route,
        &format!(
            "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT n, 0 FROM {}",
            numbers(2000)
        ),
    )?;
    let name = format!("{}.t", fixture.name);
    let mut worker = fixture.capture(in_chunks(5, 20))?;
    fixture.changes("t", 5)?;
    fixture.source.run("UPDATE t SET v = 1 WHERE id <= 100")?;
    let waiting = json!({"tables": [name], "where": "id = 1999"});
    worker.rest.call("POST", SNAPSHOTS, &waiting)?;
    assert_eq!(cancel(&worker, "?tables=other")?, 400);
    assert_eq!(cancel(&worker, "?table=other.t")?, 400);
    assert_eq!(worker.rest.send("DELETE", SNAPSHOTS, br#"{"tables": []}"#)?.0, 400);
    assert_eq!(cancel(&worker, &format!("?table={name}"))?, 202);
    worker.process.kill();
    worker = fixture.worker()?;
    let progress = wait_for_progress(&worker, "source", |now| now["snapshots"][&name]["state"] == "cancelled")?;
    assert_eq!(progress["requests_left"], 0);

    let sent = &progress["snapshots"][&name]["rows"];
    fixture.source.run("INSERT INTO t VALUES (3000, 0)")?;
    wait_for_rows(
        &mut fixture,
        "t",
        &format!("SELECT * FROM t WHERE id <= {sent} OR id = 3000"),
    )?;
    replay(
        &fixture.kafka.read(&fixture.topic("t"), Isolation::Committed)?,
        ReplayRule::Exact,
    )?;

    // A cancellation does not undo a later request, even if the task receives both at once.
    worker.rest.pause("source")?;
    let unthrottled = fixture.source_config(json!({}));
    worker.rest.call("PUT", "/connectors/source/config", &unthrottled)?;
    assert_eq!(cancel(&worker, "")?, 202);
    request_snapshot(&worker, &name)?;
    worker.rest.resume("source")?;
    let mut database = fixture.source_server().connect()?;
    wait_for_changelog(&fixture, &worker, "t", ReplayRule::Converging, &mut database).map(drop)
}

fn a_changed_filter_and_ddl_read_the_table_again(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(
        route,
        &format!(
            "CREATE TABLE t (id INT PRIMARY KEY, v DECIMAL(5,1)); INSERT INTO t SELECT n, 0.4 FROM {}",
            numbers(2000)
        ),
    )?;
    let worker = fixture.capture(with(filtered(&fixture, "t", "id > 10"), in_chunks(5, 4)))?;
    fixture.changes("t", 1)?;
    let overrides = "debezium.snapshot.select.statement.overrides";
    let name = format!("{}.t", fixture.name);
    let config = json!({overrides: name, format!("{overrides}.{name}"): "SELECT * FROM t WHERE id <= 200"});
    worker
        .rest
        .call("PUT", "/connectors/source/config", &fixture.source_config(config))?;
    let sink = json!({"auto.create": true, "auto.evolve": true, "auto.evolve.destructive": true});
    worker.rest.create(&fixture.sink_name(), &fixture.sink_config(sink))?;
    wait_for_rows(&mut fixture, "t", "SELECT * FROM t WHERE id <= 200")?;

    // The target has a row outside the filter, whose new value no snapshot brings. So the sink must stop.
    fixture
        .source
        .run("UPDATE t SET v = 1.4 WHERE id = 300; ALTER TABLE t ADD at DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6)")?;
    let read_again = wait_for("the table to be read again", || {
        let mut changes = fixture.changes("t", 1)?;
        changes.retain(|change| !change["after"]["at"].is_null());
        ensure!(changes.len() >= 200, "it has {}", changes.len());
        Ok(changes)
    })?;
    assert!(
        read_again
            .iter()
            .all(|change| change["after"]["id"].as_u64() <= Some(200))
    );
    assert_mentions(&failure_of(&worker, &fixture.sink_name())?, &["DDL"]);
    Ok(())
}

fn a_bad_filter_is_refused_or_cancelled_with_its_cause(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(
        route,
        "CREATE TABLE t (a VARCHAR(9) COLLATE utf8mb4_general_ci, b DECIMAL(5,2), c DATETIME, d VARBINARY(4), doc TEXT, PRIMARY KEY (a, b, c, d));
         INSERT INTO t VALUES ('Bob', 1.5, '2026-01-02 03:04:05', x'00ff', 'not JSON'); CREATE TABLE plain (id INT)",
    )?;
    let worker = fixture.capture(json!({}))?;
    fixture.changes("t", 1)?;
    for (table, condition, words) in [
        ("t", "missing = 1", "Unknown column"),
        ("t", "a IN (SELECT 1)", "SELECT"),
        ("other", "1", "no captured table"),
        ("plain", "id = 1", "has no key"),
    ] {
        let config = fixture.source_config(filtered(&fixture, table, condition));
        assert_mentions(&validation_error(&worker, &config, "scan.snapshot.filter")?, &[words]);
    }

    let name = format!("{}.t", fixture.name);
    let request = |rows| with(json!({"tables": [name]}), rows);
    let key = json!({"a": "bob", "b": "1.5", "c": "2026-01-02 03:04:05", "d": "AP8="});
    for (rows, words) in [
        (json!({"where": "missing = 1"}), "Unknown column"),
        (json!({"where": "1; DO 1"}), "';'"),
        (json!({"where": "1", "tables": ["*"]}), "captures no table"),
        (json!({"where": "1", "tables": [name, name]}), "Expected"),
        (json!({"where": "1", "keys": [key]}), "Expected"),
        (
            json!({"where": "1", "tables": [format!("{}.plain", fixture.name)]}),
            "has no key",
        ),
        (json!({"keys": []}), "1 to 1000"),
        (json!({"keys": vec![&key; 1001]}), "1 to 1000"),
        (json!({"keys": [{"a": "bob"}]}), "(a, b, c, d)"),
        (json!({"keys": [with(key.clone(), json!({"b": "1.555"}))]}), "column b"),
    ] {
        assert_mentions(&refusal(&worker, "POST", SNAPSHOTS, request(rows))?, &["400", words]);
    }

    // This condition fails only when it meets the row.
    let failing = request(json!({"where": "JSON_EXTRACT(doc, '$.a') = 1"}));
    worker.rest.call("POST", SNAPSHOTS, &failing)?;
    let progress = wait_for_progress(&worker, "source", |now| now["snapshots"][&name]["state"] == "cancelled")?;
    assert_mentions(&progress["snapshots"][&name]["reason"].to_string(), &["JSON"]);

    // A key that the server finds in another letter case is not deleted.
    let keys = json!({"keys": [key, with(key.clone(), json!({"a": "it's"}))]});
    worker.rest.call("POST", SNAPSHOTS, &request(keys))?;
    fixture.changes("t", 4)?;
    let progress = wait_for_progress(&worker, "source", |now| now["requests_left"] == 0)?;
    assert_eq!(progress["snapshots"][&name]["state"], "cancelled");
    fixture.source.run("DELETE FROM t")?;
    let changes = fixture.changes("t", 6)?;
    let mut later = summary(&changes[1..]);
    later.sort();
    assert_eq!(later.len(), 3, "{later:?}");
    assert_mentions(&later[0], &["t d {a:Bob", "not JSON"]);
    assert_mentions(&later[1], &["t d {a:it's,b:1.50"]);
    assert_mentions(&later[2], &["t r null {a:Bob"]);
    Ok(())
}

#[test]
fn a_direct_load_into_a_filtered_table_stops_the_task_until_a_request_that_is_not_cancelled() -> Result<()> {
    let mut fixture = Fixture::of_source(
        Route::Redo,
        "CREATE TABLE t (id INT PRIMARY KEY, kind INT); INSERT INTO t VALUES (1, 1);
         CREATE TABLE staged LIKE t; INSERT INTO staged VALUES (1, 0)",
    )?;
    let worker = fixture.capture(filtered(&fixture, "t", "kind = 1"))?;
    wait_until_streaming(&worker, "source")?;
    fixture.source.run(
        "INSERT /*+ enable_parallel_dml parallel(2) direct(true, 0, 'inc_replace') */ INTO t SELECT * FROM staged",
    )?;
    assert_mentions(&failure_of(&worker, "source")?, &["a direct load", "filtered"]);

    call_without_body(&worker, "PUT", "/connectors/source/stop")?;
    request_snapshot(&worker, &format!("{}.t", fixture.name))?;
    assert_eq!(cancel(&worker, "")?, 202);
    worker.rest.resume("source")?;
    wait_until("the task to fail again", || {
        Ok(worker.process.log().matches("failed: at SCN").count() == 2)
    })
}

#[test]
fn debeziums_class_filters_by_its_own_keys() -> Result<()> {
    let mut fixture = Fixture::new("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)")?;
    let name = format!("{}.t", fixture.name);
    let key = format!("snapshot.select.statement.overrides.{name}");
    let overrides =
        json!({"snapshot.select.statement.overrides": name, &key: format!("SELECT * FROM {name} WHERE id > 1")});
    let config = with(
        debezium_source(&fixture.servers, &fixture.name, &fixture.name),
        overrides,
    );
    let worker = fixture.worker()?;
    for (query, words) in [
        ("SELECT id FROM t", "column.include.list"),
        ("SELECT * FROM t WHERE missing", "Unknown column"),
    ] {
        let wrong = with(config.clone(), json!({&key: query}));
        assert_mentions(
            &refusal(&worker, "PUT", "/connectors/source/config", wrong)?,
            &[&key, words],
        );
    }
    worker.rest.create("source", &config)?;
    wait_for_rows(&mut fixture, "t", "SELECT * FROM t WHERE id > 1")
}

#[test]
fn a_delete_that_has_only_a_key_passes_through_other_formats() -> Result<()> {
    for format in ["avro", "canal-json", "maxwell-json"] {
        let mut fixture =
            Fixture::new("CREATE TABLE t (id INT PRIMARY KEY, v INT NOT NULL); INSERT INTO t VALUES (2, 2)")?;
        fixture.target.run("INSERT INTO t VALUES (1, 1)")?;
        let options = if format == "avro" {
            fixture.avro()
        } else {
            json!({"value.converter": format})
        };
        let worker = fixture.capture(with(latest(), options.clone()))?;
        wait_until_streaming(&worker, "source")?;
        let request = json!({"tables": [format!("{}.t", fixture.name)], "keys": [{"id": 1}]});
        worker.rest.call("POST", SNAPSHOTS, &request)?;
        fixture.kafka.wait_for_records(&fixture.topic("t"), 1)?;
        worker
            .rest
            .create(&fixture.sink_name(), &fixture.sink_config(options))?;
        fixture.converge(&worker, "SELECT * FROM t")?;
    }
    Ok(())
}
