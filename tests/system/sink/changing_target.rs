//! A target that changes under a running sink: its columns are narrowed, it fails on one row, or it stops answering.

use tidewire_testbed::Proxy;

use super::*;

/// A sink with default settings that writes a topic of three partitions, through a proxy.
struct RunningSink {
    name: String,
    proxy: Proxy,
    sql: Sql,
}

/// Starts a sink into OceanBase and one into MySQL, and waits until each has written a row.
fn start(fixture: &Fixture, worker: &Worker) -> Result<Vec<RunningSink>> {
    fixture.kafka.create_topic(&fixture.topic("t"), 3)?;
    produce(fixture, json!({"id": 0}))?;
    let mut sinks = Vec::new();
    for server in [&fixture.servers.oceanbase, &fixture.servers.mysql] {
        let name = format!("{}-{}", fixture.name, sinks.len());
        let proxy = Proxy::start(server)?;
        let mut sql = server.connect()?;
        if sinks.is_empty() {
            sql.run("SET ob_query_timeout = 300000000")?;
        }
        sql.run(&format!("USE {}", fixture.name))?;
        worker
            .rest
            .create(&name, &fixture.sink_config_for(&proxy.database, json!({})))?;
        sinks.push(RunningSink { name, proxy, sql });
    }
    for sink in &mut sinks {
        wait_for_rows(&mut sink.sql, "SELECT id FROM t", &["0"])?;
    }
    Ok(sinks)
}

fn produce(fixture: &Fixture, row: Value) -> Result<()> {
    fixture.kafka.produce(&fixture.topic("t"), [keyed_insert(row)])
}

#[test]
fn a_narrowed_column_and_an_internal_error_that_repeats_both_reject_the_row() -> Result<()> {
    let fixture = Fixture::new("CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(9,3), moment DATETIME(6), v INT)")?;
    let worker = fixture.worker()?;
    let mut sinks = start(&fixture, &worker)?;
    let internal_error = "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW BEGIN IF NEW.v = 7 THEN
                          SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 4016, MESSAGE_TEXT = 'Internal error'; END IF; END";
    // The server warns when it rounds a DECIMAL, but not when it rounds a DATETIME.
    let cases = [
        (
            "ALTER TABLE t MODIFY d DECIMAL(9,2)",
            "ALTER TABLE t MODIFY d DECIMAL(10,3)",
            "d",
            "1.005",
            "column d",
        ),
        (
            "ALTER TABLE t MODIFY moment DATETIME(3)",
            "ALTER TABLE t MODIFY moment DATETIME(6)",
            "moment",
            "2026-01-02 03:04:05.678901",
            "column moment",
        ),
        (internal_error, "DROP TRIGGER g", "v", "7", "error 4016"),
    ];
    for (id, (change, undo, column, value, words)) in (1..).zip(cases) {
        for sink in &mut sinks {
            sink.sql.run(change)?;
        }
        produce(&fixture, json!({"id": id, column: value}))?;
        let query = format!("SELECT {column} FROM t WHERE id = {id}");
        for sink in &mut sinks {
            assert_mentions(&failure_of(&worker, &sink.name)?, &["the message at offset", words]);
            assert_eq!(lines(&mut sink.sql, &query)?, [""; 0]);
            sink.sql.run(undo)?;
            restart(&worker, &sink.name)?;
            wait_for_rows(&mut sink.sql, &query, &[value])?;
            worker.rest.wait_for_state(&sink.name, "RUNNING")?;
        }
    }
    Ok(())
}

#[test]
fn an_internal_error_for_every_row_rejects_none() -> Result<()> {
    let mut fixture = Fixture::new(
        "CREATE TABLE t (id INT PRIMARY KEY);
         CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 4016",
    )?;
    let rows = (0..3).map(|id| keyed_insert(json!({"id": id})));
    fixture.kafka.create_topic(&fixture.topic("t"), 1)?;
    fixture.kafka.produce(&fixture.topic("t"), rows)?;
    let worker = fixture.worker()?;
    let name = fixture.sink_name();
    worker
        .rest
        .create(&name, &fixture.sink_config(json!({"errors.tolerance": "all"})))?;
    assert_mentions(&retries_of(&worker, &name, 1)?, &["error 4016"]);
    fixture.target.run("DROP TRIGGER g")?;
    wait_for_rows(&mut fixture.target, "SELECT COUNT(*) FROM t", &["3"])
}

#[test]
fn a_silent_connection_is_replaced_and_a_long_statement_is_waited_for() -> Result<()> {
    // The row with id 2 takes longer than it takes to give up on a silent connection.
    let fixture = Fixture::new(
        "CREATE TABLE t (id INT PRIMARY KEY, slept INT);
         CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.slept = SLEEP(IF(NEW.id = 2, 7, 0))",
    )?;
    let worker = fixture.worker()?;
    let mut sinks = start(&fixture, &worker)?;
    for sink in &sinks {
        assert!(sink.proxy.links.go_silent() > 0);
    }
    produce(&fixture, json!({"id": 2}))?;
    for sink in &mut sinks {
        wait_for_rows(&mut sink.sql, "SELECT id FROM t ORDER BY id", &["0", "2"])?;
    }
    Ok(())
}
