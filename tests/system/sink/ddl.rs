//! DDL from capture to the SQL sink, as table events, on three partitions and two tasks.

use std::sync::Arc;

use tidewire_oceanbase_sink::OceanBaseSink;
use tidewire_sdk::{
    AddedValue, Assignment, Column, ColumnChange, Config, DdlDetails, EventPlace, Partition, Plugin, RowsChange,
    Schema, Sink, TableChange, TableEvent, TableEventKind, TaskInfo, Type,
};
use tidewire_testbed::Proxy;

use super::direct::settings_of;
use super::*;

on_routes! {
    with_the_three_auto_options_the_target_follows_every_statement: [direct, redo],
}

const ROWS: &str = "(1, 1.005), (2, 2.5), (3, NULL), (14, 4), (15, 5)";

/// Starts a source and a sink with these options.
fn start(fixture: &Fixture, source: Value, sink: Value) -> Result<Worker> {
    let worker = fixture.capture(with(json!({"topic.creation.default.partitions": 3}), source))?;
    let config = fixture.sink_config(with(json!({"tasks.max": 2}), sink));
    worker.rest.create(&fixture.sink_name(), &config)?;
    wait_until_streaming(&worker, "source")?;
    Ok(worker)
}

/// Waits until both ends have the same columns in these tables, and the same rows. A table may be missing on both.
fn converge_tables(fixture: &mut Fixture, worker: &Worker, tables: &[&str]) -> Result<()> {
    for table in tables {
        let names = format!(
            "SELECT column_name FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = '{table}'"
        );
        if converge_without_back_off(fixture, worker, &names)? > 0 {
            let columns = lines(&mut fixture.source, &names)?.join(", ");
            converge_without_back_off(fixture, worker, &format!("SELECT {columns} FROM {table}"))?;
        }
    }
    Ok(())
}

/// Does what [`Fixture::converge`] does, and meanwhile restarts a sink that has failed several times in a row. Its pauses
/// would otherwise grow to many seconds.
fn converge_without_back_off(fixture: &mut Fixture, worker: &Worker, query: &str) -> Result<usize> {
    let sink = fixture.sink_name();
    wait_for("the target to equal the source", || {
        let status = worker.rest.get(&format!("/connectors/{sink}/status"))?;
        let tasks = status["tasks"].as_array().unwrap();
        assert!(tasks.iter().all(|task| task["state"] != "FAILED"), "{status}");
        if tasks
            .iter()
            .any(|task| task["state"] == "RESTARTING" && task["failures"].as_u64() > Some(2))
        {
            restart(worker, &sink)?;
        }
        fixture.source.same_rows(&mut fixture.target, query)
    })
}

fn notices(worker: &Worker) -> Result<String> {
    Ok(worker.rest.task("source")?["progress"]["notices"].to_string())
}

/// Waits for any task of the sink to fail with these words. Then runs `remedy` on the target, and restarts the sink.
fn stops_until(fixture: &mut Fixture, worker: &Worker, words: &[&str], remedy: &str) -> Result<()> {
    let name = fixture.sink_name();
    let status = || Ok::<_, anyhow::Error>(worker.rest.get(&format!("/connectors/{name}/status"))?.to_string());
    let failure = wait_for("the sink to stop", || {
        let status = status()?;
        ensure!(status.contains("FAILED"), "it is {status}");
        Ok(status)
    })?;
    assert_mentions(&failure, words);
    fixture.target.run(remedy)?;
    restart(worker, &name)?;
    wait_until("the sink to restart", || Ok(!status()?.contains(words[0])))
}

fn with_the_three_auto_options_the_target_follows_every_statement(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(
        route,
        &format!(
            "CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(9,3)); INSERT INTO t VALUES {ROWS};
             CREATE TABLE p (id INT PRIMARY KEY, d DECIMAL(9,3))
               PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (99));
             INSERT INTO p VALUES {ROWS};
             CREATE TABLE keyless (id INT, d DECIMAL(9,3)); INSERT INTO keyless VALUES {ROWS};
             CREATE TABLE g (id INT PRIMARY KEY, d DECIMAL(9,3)); INSERT INTO g VALUES {ROWS}"
        ),
    )?;
    let options = json!({"auto.create": true, "auto.evolve": true, "auto.evolve.destructive": true});
    let proxy = Proxy::start(&fixture.servers.oceanbase)?;
    let url = json!({"url": proxy.database.jdbc_url(&fixture.target_database)});
    let worker = start(&fixture, json!({}), with(options, url))?;
    converge_tables(&mut fixture, &worker, &["t", "p", "keyless", "g"])?;
    // On one route, the task ends after each statement that it runs, and so between any two of one event.
    if route == Route::Direct {
        proxy.lose_answers_to_ddl();
    }

    // The sink can compute the result of each of these.
    fixture.source.run(
        "ALTER TABLE t ADD a VARCHAR(5) NOT NULL DEFAULT 'new', ADD b VARCHAR(5) DEFAULT 'b';
         INSERT INTO t VALUES (6, 6, 'x', 'y'); ALTER TABLE t RENAME COLUMN a TO c;
         ALTER TABLE t MODIFY b VARCHAR(30); UPDATE t SET b = 'longer than it was' WHERE id = 1;
         ALTER TABLE t RENAME COLUMN b TO c, RENAME COLUMN c TO b; UPDATE t SET b = 'z' WHERE id = 2;
         CREATE TABLE e (id INT PRIMARY KEY); CREATE TABLE again (id INT PRIMARY KEY); INSERT INTO again VALUES (1), (2);
         TRUNCATE again; INSERT INTO again VALUES (2), (3);
         DROP TABLE again; CREATE TABLE again (name VARCHAR(5) PRIMARY KEY); INSERT INTO again VALUES ('new')",
    )?;
    converge_tables(&mut fixture, &worker, &["t", "e", "again"])?;
    assert!(!notices(&worker)?.contains("read again"));

    fixture.source.run(
        "ALTER TABLE t MODIFY d DECIMAL(9,2); ALTER TABLE t ADD at DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6);
         ALTER TABLE t DROP c; INSERT INTO t (id) VALUES (7);
         ALTER TABLE p DROP PARTITION p0; ALTER TABLE keyless MODIFY d DECIMAL(9,1);
         CREATE TABLE _g_gho (id INT PRIMARY KEY, d DECIMAL(9,3), n INT); INSERT INTO _g_gho SELECT *, id * 2 FROM g;
         RENAME TABLE g TO _g_del, _g_gho TO g; DROP TABLE _g_del; INSERT INTO g VALUES (8, 8, 8);
         RENAME TABLE again TO renamed; INSERT INTO renamed VALUES ('more');
         ALTER TABLE e ADD k INT NOT NULL DEFAULT 0; INSERT INTO e VALUES (1, 1);
         ALTER TABLE e DROP PRIMARY KEY, ADD PRIMARY KEY (id, k); INSERT INTO e VALUES (1, 2)",
    )?;
    let tables = ["e", "t", "p", "keyless", "g", "_g_gho", "_g_del", "again", "renamed"];
    converge_tables(&mut fixture, &worker, &tables)?;

    // The copy has a new unique key, and so lacks one of the rows.
    fixture.source.run(
        "UPDATE g SET n = 1 WHERE id < 3; CREATE TABLE _g_gho (id INT PRIMARY KEY, d DECIMAL(9,3), n INT, UNIQUE (n));
         INSERT IGNORE INTO _g_gho SELECT * FROM g; RENAME TABLE g TO _g_del, _g_gho TO g; DROP TABLE _g_del",
    )?;
    converge_tables(&mut fixture, &worker, &["g"])?;

    fixture.source.run(
        "CREATE TABLE staged (id INT PRIMARY KEY, d DECIMAL(9,3)); INSERT INTO staged VALUES (20, 1), (21, 2);
         ALTER TABLE p EXCHANGE PARTITION p1 WITH TABLE staged WITHOUT VALIDATION;
         ALTER TABLE t DROP b; ALTER TABLE t ADD b INT DEFAULT 3",
    )?;
    converge_tables(&mut fixture, &worker, &["t", "p", "staged"])?;
    assert!(route != Route::Direct || proxy.lost_answer_count() > 15);
    Ok(())
}

#[test]
fn by_default_the_sink_goes_on_while_its_target_is_right_and_otherwise_stops() -> Result<()> {
    let mut fixture = Fixture::new("CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(9,3)); CREATE TABLE e LIKE t")?;
    fixture.source.run(&format!("INSERT INTO t VALUES {ROWS}"))?;
    let worker = start(&fixture, json!({}), json!({}))?;
    fixture.converge(&worker, "SELECT * FROM t")?;

    fixture.target.run("ALTER TABLE t ADD a VARCHAR(5) DEFAULT 'new'")?;
    fixture.source.run(
        "ALTER TABLE t ADD INDEX i (d), COMMENT 'x'; TRUNCATE e; CREATE TABLE other (id INT); DROP TABLE other;
         ALTER TABLE t ADD a VARCHAR(5) DEFAULT 'new'; ALTER TABLE t MODIFY d DECIMAL(9,2); INSERT INTO t (id) VALUES (6)",
    )?;
    fixture.converge(&worker, "SELECT id, CAST(d AS DECIMAL(9,3)), a FROM t")?;

    fixture
        .source
        .run("ALTER TABLE t ADD b INT DEFAULT 7; TRUNCATE t; INSERT INTO t (id) VALUES (9)")?;
    let words = ["has no column b", "with the default 7"];
    stops_until(&mut fixture, &worker, &words, "ALTER TABLE t ADD b INT")?;
    stops_until(
        &mut fixture,
        &worker,
        &["has other values", "UPDATE"],
        "UPDATE t SET b = 7",
    )?;
    stops_until(
        &mut fixture,
        &worker,
        &["removes all rows", "TRUNCATE TABLE"],
        "TRUNCATE t",
    )?;
    assert_eq!(fixture.converge(&worker, "SELECT * FROM t")?, 1);
    Ok(())
}

#[test]
fn old_rows_and_old_ddl_fit_a_target_that_has_the_present_definition() -> Result<()> {
    let mut fixture = Fixture::of_source(
        Route::Direct,
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, gone INT); INSERT INTO t VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3)",
    )?;
    let worker = fixture.capture(json!({"topic.creation.default.partitions": 3}))?;
    fixture.changes("t", 3)?;
    fixture.source.run(
        "ALTER TABLE t ADD s CHAR(3) DEFAULT 'new', ADD brief INT DEFAULT 1; INSERT INTO t VALUES (4, 4, 4, 'x', 4);
         ALTER TABLE t RENAME COLUMN a TO b, DROP gone; INSERT INTO t VALUES (5, 5, 'y', 5);
         ALTER TABLE t CHANGE b c BIGINT, DROP brief; INSERT INTO t VALUES (6, 1 << 40, 'z')",
    )?;
    fixture.changes("t", 6)?;
    fixture
        .target
        .run("CREATE TABLE t (id INT PRIMARY KEY, c BIGINT, s CHAR(3) DEFAULT 'new')")?;
    let config = fixture.sink_config(json!({"tasks.max": 2}));
    worker.rest.create(&fixture.sink_name(), &config)?;
    assert_eq!(fixture.converge(&worker, "SELECT * FROM t")?, 6);
    Ok(())
}

#[test]
fn auto_evolve_gives_old_rows_the_sources_values_and_no_hidden_default() -> Result<()> {
    let mut fixture = Fixture::new("CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(9,3), m CHAR(9))")?;
    fixture.source.run(&format!("INSERT INTO t (id, d) VALUES {ROWS}"))?;
    let source = json!({
        "table-name": "t", "column.exclude.list": r".*\.t\.excluded",
        "transforms": "mask", "transforms.mask.type": "MaskField", "transforms.mask.fields": "m",
        "transforms.mask.replacement": "*"});
    let worker = start(&fixture, source, json!({"auto.evolve": true}))?;
    fixture.source.run(
        "ALTER TABLE t ADD s CHAR(3) DEFAULT 'new', ADD excluded CHAR(9) DEFAULT 'secret';
         ALTER TABLE t RENAME COLUMN d TO e; ALTER TABLE t MODIFY m CHAR(9) DEFAULT 'secret'",
    )?;
    fixture.converge(&worker, "SELECT id, e, s FROM t")?;
    fixture.source.run(
        "CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho ADD n INT; INSERT INTO _t_gho SELECT *, id * 2 FROM t;
         RENAME TABLE t TO _t_del, _t_gho TO t; ALTER TABLE t ADD at TIMESTAMP(6) DEFAULT CURRENT_TIMESTAMP(6)",
    )?;
    fixture.converge(&worker, "SELECT id, e, s, n, UNIX_TIMESTAMP(at) FROM t")?;

    fixture
        .source
        .run("ALTER TABLE t ALTER s DROP DEFAULT; ALTER TABLE t MODIFY s TEXT; UPDATE t SET s = REPEAT('long', 9)")?;
    fixture.converge(&worker, "SELECT id, s FROM t")?;

    let columns = lines(&mut fixture.target, "SHOW CREATE TABLE t")?.concat();
    assert!(
        !columns.contains("excluded") && !columns.contains("secret"),
        "{columns}"
    );
    Ok(())
}

#[test]
fn rows_stay_if_truncates_are_skipped_and_a_filter_by_header_hides_no_ddl() -> Result<()> {
    let mut fixture = Fixture::new(
        "CREATE TABLE p (id INT PRIMARY KEY, d DECIMAL(9,3))
           PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN (99))",
    )?;
    fixture.source.run(&format!("INSERT INTO p VALUES {ROWS}"))?;
    let options = json!({
        "auto.evolve": true, "auto.evolve.destructive": true, "skipped.operations": "t",
        "transforms": "f", "transforms.f.type": "Filter", "transforms.f.predicate": "h", "transforms.f.negate": true,
        "predicates": "h", "predicates.h.type": "HasHeaderKey", "predicates.h.name": "wanted"});
    let source = json!({
        "transforms": "h", "transforms.h.type": "InsertHeader", "transforms.h.header": "wanted", "transforms.h.value.literal": "1"});
    let worker = start(&fixture, source, options)?;
    fixture.converge(&worker, "SELECT * FROM p")?;
    fixture.source.run("ALTER TABLE p DROP PARTITION p0")?;
    fixture.changes("p", 7)?;
    wait_until_streaming(&worker, "source")?;
    fixture.source.run("ALTER TABLE p ADD s INT DEFAULT 7")?;
    wait_for_rows(&mut fixture.target, "SELECT COUNT(*) FROM p WHERE s = 7", &["5"])
}

#[test]
fn the_sink_stops_where_kept_or_computed_rows_would_be_wrong() -> Result<()> {
    let mut fixture =
        Fixture::new("CREATE TABLE keyless (id INT, d DECIMAL(9,3)); CREATE TABLE t (id INT PRIMARY KEY)")?;
    fixture.target.run("ALTER TABLE t ADD twice INT")?;
    fixture
        .source
        .run(&format!("INSERT INTO keyless VALUES {ROWS}; INSERT INTO t VALUES (1)"))?;
    let only = |table| json!({"topics.regex": fixture.topic(table)});
    let computing = json!({
        "transforms": "s", "transforms.s.type": "Sql", "transforms.s.select": "id, n * 2 AS twice",
        "transforms.s.missing.columns": "null"});
    let computing = fixture.sink_config(with(only("t"), computing));
    let worker = start(
        &fixture,
        json!({}),
        with(only("keyless"), json!({"stray-rows": "keep"})),
    )?;
    worker.rest.create(&fixture.name, &computing)?;
    fixture.converge(&worker, "SELECT * FROM keyless")?;
    wait_for_rows(&mut fixture.target, "SELECT * FROM t", &["1 NULL"])?;

    fixture
        .source
        .run("ALTER TABLE t ADD n INT DEFAULT 7; ALTER TABLE keyless MODIFY d DECIMAL(9,1)")?;
    assert_mentions(&failure_of(&worker, &fixture.name)?, &["column twice", "snapshot"]);
    stops_until(&mut fixture, &worker, &["stored twice"], "DELETE FROM keyless")?;
    wait_for_rows(
        &mut fixture.target,
        "SELECT COUNT(*), SUM(d) FROM keyless",
        &["5 12.500"],
    )
}

#[test]
fn a_column_that_one_merged_table_gains_keeps_the_values_of_the_other() -> Result<()> {
    let mut fixture = Fixture::new("CREATE TABLE t (id INT PRIMARY KEY)")?;
    let other = format!("{}_other", fixture.name);
    fixture.source.run(&format!(
        "CREATE DATABASE {other}; CREATE TABLE {other}.t LIKE t; INSERT INTO t VALUES (1); INSERT INTO {other}.t VALUES (2)"
    ))?;
    let source = json!({"database-name": format!("{}|{other}", fixture.name)});
    let _worker = start(&fixture, source, json!({"merge-tables": true, "auto.evolve": true}))?;
    wait_for_rows(&mut fixture.target, "SELECT COUNT(*) FROM t", &["2"])?;
    let rows = "SELECT id, c FROM t ORDER BY id";
    fixture
        .source
        .run("ALTER TABLE t ADD c INT DEFAULT 0; UPDATE t SET c = 7")?;
    wait_for_rows(&mut fixture.target, rows, &["1 7", "2 0"])?;
    fixture.source.run(&format!(
        "ALTER TABLE {other}.t ADD c INT DEFAULT 0; INSERT INTO {other}.t VALUES (3, 3)"
    ))?;
    wait_for_rows(&mut fixture.target, rows, &["1 7", "2 0", "3 3"])?;
    fixture.source.run(&format!("DROP DATABASE {other}"))
}

fn event(rows: RowsChange, columns: Vec<ColumnChange>) -> TableEvent {
    let int = Type::Int {
        bytes: 4,
        unsigned: false,
    };
    let names = ["id", "a", "b", "c"].map(|name| Column::new(name, int.clone(), name != "id"));
    let mut change = TableChange::new("d", "t");
    change.rows = rows;
    change.columns = columns;
    let mut details = DdlDetails::default();
    details.changes.push(change);
    let table = Arc::new(Schema::new("d", "t", names.to_vec(), vec![0]));
    TableEvent::new(TableEventKind::Ddl(details), vec![table])
}

async fn open_sink(config: &Value, history: &Partition) -> Result<Box<dyn Sink>> {
    let task = TaskInfo::new("direct", 0, "direct", 64 << 20);
    let mut sink = OceanBaseSink.build(&Config::new(settings_of(config)), &task)?;
    sink.open().await?;
    let mut assignment = Assignment::default();
    assignment.partitions.push(history.clone());
    sink.assign(&assignment).await?;
    Ok(sink)
}

#[test]
fn a_repeated_event_changes_nothing_and_a_replaced_task_applies_none() -> Result<()> {
    let mut fixture = Fixture::new("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, c INT)")?;
    let place = |offset| EventPlace {
        partition: Partition {
            topic: "history".into(),
            number: 0,
        },
        offset,
    };
    let rename = |from: &str, to: &str| ColumnChange::Renamed {
        from: from.into(),
        to: to.into(),
    };
    let drop = |name: &str| ColumnChange::Dropped { name: name.into() };
    let add = |name: &str| ColumnChange::Added {
        name: name.into(),
        value: AddedValue::Number("7".into()),
    };
    let options = json!({"auto.evolve": true, "auto.evolve.destructive": true});
    let configs = [&fixture.servers.oceanbase, &fixture.servers.mysql]
        .map(|server| fixture.sink_config_for(server, options.clone()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for (config, sql) in configs.iter().zip([&mut fixture.target, &mut fixture.source]) {
        let mut replaced = runtime.block_on(open_sink(config, &place(0).partition))?;
        let mut sink = runtime.block_on(open_sink(config, &place(0).partition))?;
        // The sink takes the table for its own while it is still empty.
        runtime.block_on(sink.apply_event(
            &event(RowsChange::Kept, vec![drop("none"), rename("old", "a")]),
            &place(0),
        ))?;
        sql.run("INSERT INTO t VALUES (1, 2, 3, 4)")?;
        for (offset, columns, expected) in [
            (1, vec![rename("a", "b"), rename("b", "a")], "1 3 2 4"),
            (2, vec![drop("a"), rename("c", "a"), add("c")], "1 4 2 7"),
        ] {
            let event = event(RowsChange::Kept, columns);
            for _ in 0..2 {
                runtime.block_on(sink.apply_event(&event, &place(offset)))?;
                assert_eq!(lines(sql, "SELECT id, a, b, c FROM t")?, [expected]);
            }
        }
        let late = runtime.block_on(replaced.apply_event(&event(RowsChange::Removed, Vec::new()), &place(3)));
        assert_mentions(&late.unwrap_err().to_string(), &["taken over"]);
        assert_eq!(lines(sql, "SELECT COUNT(*) FROM t")?, ["1"]);
    }
    Ok(())
}
