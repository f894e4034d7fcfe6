//! Capture follows DDL.

use super::*;

on_routes! {
    rows_have_the_columns_and_key_that_they_were_written_with_across_a_restart: [direct, relayed, redo],
    capture_follows_tables_that_are_created_dropped_and_renamed: [direct, relayed, redo],
    ddl_that_concerns_no_captured_table_never_stops_the_task: [direct, relayed, redo],
    a_snapshot_waits_for_the_log_to_deliver_concurrent_ddl: [direct, relayed, redo],
    a_table_that_takes_a_dropped_ones_name_or_exchanges_rows_is_read: [direct, redo],
    ddl_from_a_client_in_another_character_set_is_not_missed: [direct, redo],
    a_table_that_gets_its_name_back_neither_keeps_nor_repeats_rows: [direct, redo],
}

/// Returns the option that starts a snapshot after DDL that may have removed rows or changed their keys. Without
/// checkpoints, such DDL in the redo log would otherwise stop the task.
fn reading_again() -> Value {
    json!({"scan.unlogged-changes": "snapshot"})
}

/// The test follows each of these statements with an insert of default values.
const ALTERATIONS: &[&str] = &[
    "ALTER TABLE t ADD COLUMN a VARCHAR(9) CHARACTER SET gbk DEFAULT '订单' AFTER id",
    "ALTER TABLE t ADD b INT UNSIGNED DEFAULT 4294967295 FIRST, ADD (c CHAR(3) DEFAULT 'c', d TINYINT DEFAULT -1)",
    "ALTER TABLE t MODIFY b BIGINT DEFAULT -5 AFTER c, ALTER d SET DEFAULT 2",
    "ALTER TABLE t CHANGE COLUMN `c` `c d` ENUM('x', 'c', 'it''s') DEFAULT 'it''s' COMMENT 'DROP a'",
    "alter table /* DROP a */ t rename column a to v2, rename column v to a",
    "ALTER TABLE t CONVERT TO CHARACTER SET gb18030",
    "ALTER TABLE t DEFAULT CHARACTER SET latin1, ADD e VARCHAR(5) DEFAULT 'é'",
    "ALTER TABLE t DROP COLUMN d, DROP a, ALGORITHM = COPY",
    "ALTER TABLE t ADD g BIGINT AS (b + 1) STORED, ADD INDEX i (b), ENGINE = InnoDB",
    "ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, b)",
    "ALTER TABLE t DROP g, DROP b, ADD b BIGINT NOT NULL DEFAULT 3",
    "CREATE UNIQUE INDEX u ON t (id)",
    "DROP INDEX `PRIMARY` ON t",
    "ALTER TABLE t PARTITION BY HASH (id) PARTITIONS 2",
    "TRUNCATE TABLE t",
];

/// Returns the nearest statement to one of `ALTERATIONS` that OceanBase accepts.
fn for_oceanbase(statement: &str) -> String {
    let changes = [
        ("latin1, ADD e VARCHAR(5)", "latin1; ALTER TABLE t ADD e VARCHAR(5)"),
        (", ADD INDEX i (b), ENGINE = InnoDB", "; ALTER TABLE t ADD INDEX i (b)"),
        (", DROP b, ADD b BIGINT NOT NULL DEFAULT 3", ""),
        ("DROP INDEX `PRIMARY` ON t", "ALTER TABLE t DROP PRIMARY KEY"),
    ];
    changes.iter().fold(statement.to_owned(), |statement, (from, to)| {
        statement.replace(from, to)
    })
}

fn rows_have_the_columns_and_key_that_they_were_written_with_across_a_restart(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(route, "CREATE TABLE t (id INT PRIMARY KEY, v INT DEFAULT 7)")?;
    if route == Route::Relayed {
        fixture.relay().set(|faults| faults.logs_ddl_as_typed = true)?;
    }
    let mut worker = fixture.capture(json!({}))?;
    wait_until_streaming(&worker, "source")?;
    // Some of the statements also start a new snapshot, whose rows are ignored here.
    let logged = |fixture: &Fixture, count: usize| {
        wait_for(&format!("{count} inserts"), || {
            let mut records = fixture.kafka.read(&fixture.topic("t"), Isolation::Committed)?;
            records.retain(|record| record.value["op"] != "r");
            ensure!(records.len() >= count, "it has {}", records.len());
            Ok(records)
        })
    };
    let mut expected: Vec<[Value; 2]> = Vec::new();
    for (id, statement) in ALTERATIONS.iter().enumerate() {
        if id % 5 == 2 {
            worker.process.kill();
        }
        let statement = if route == Route::Redo {
            &for_oceanbase(statement)
        } else {
            *statement
        };
        fixture
            .source
            .run(&format!("{statement}; INSERT INTO t (id) VALUES ({id})"))?;
        // The engine would parse an ENUM's label as JSON, so CONCAT turns it into text.
        let mut select = |filter: &str| -> Result<Value> {
            let members: String = fixture.source.value(&format!(
                "SELECT GROUP_CONCAT(QUOTE(column_name), IF(data_type = 'enum', ', CONCAT', ', '), '(`', column_name, '`)') \
                 FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 't' {filter}"
            ))?;
            Ok(serde_json::from_str(&fixture.source.value::<String>(&format!(
                "SELECT JSON_OBJECT({members}) FROM t WHERE id = {id}"
            ))?)?)
        };
        expected.push([select("AND column_key = 'PRI'")?, select("")?]);
        if id % 5 == 4 {
            worker = fixture.worker()?;
            logged(&fixture, id + 1)?;
        }
    }
    let records = logged(&fixture, expected.len())?;
    assert_eq!(records.len(), expected.len());
    for ((record, expected), statement) in records.iter().zip(expected).zip(ALTERATIONS) {
        assert_eq!(
            [
                serde_json::from_str(record.key.as_ref().unwrap())?,
                record.value["after"].clone()
            ],
            expected,
            "{statement}"
        );
    }
    wait_for_progress(&worker, "source", |progress| {
        progress["notices"].to_string().contains("truncated")
    })
    .map(drop)
}

fn capture_follows_tables_that_are_created_dropped_and_renamed(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(route, "CREATE TABLE t (id INT PRIMARY KEY)")?;
    if route == Route::Relayed {
        // The converter would split the swap into two statements, and the table would be read again.
        fixture.relay().set(|faults| faults.logs_ddl_as_typed = true)?;
    }
    let worker = fixture
        .capture(json!({"table-name": r"t\d?", "topic": fixture.topic("all"), "scan.reread-after-ddl": false}))?;
    wait_until_streaming(&worker, "source")?;
    worker.rest.pause("source")?;
    fixture.source.run(
        "CREATE TABLE t1 (a INT PRIMARY KEY, b TEXT); INSERT INTO t1 VALUES (1, 'x');
         CREATE TABLE t2 LIKE t1; INSERT INTO t2 VALUES (2, 'y');
         DROP TABLE t1; CREATE TABLE t1 (c BIGINT UNSIGNED PRIMARY KEY); INSERT INTO t1 VALUES (3);
         RENAME TABLE t2 TO t3; INSERT INTO t3 VALUES (4, 'z'); DROP TABLE IF EXISTS t1, t3, t4;
         CREATE TABLE _t_gho LIKE t; ALTER TABLE _t_gho ADD w INT; INSERT INTO _t_gho VALUES (8, 8);
         RENAME TABLE t TO _t_del, _t_gho TO t; INSERT INTO t VALUES (5, 5); ALTER TABLE t DROP w",
    )?;
    worker.rest.resume("source")?;
    let mut expected = vec![
        "t1 c null {a:1,b:x}",
        "t2 c null {a:2,b:y}",
        "t1 c null {c:3}",
        "t3 c null {a:4,b:z}",
        "t c null {id:5,w:5}",
    ];
    assert_eq!(summary(&fixture.changes("all", 5)?), expected);

    // The log never had this table's rows under a captured name.
    fixture
        .source
        .run("CREATE TABLE other (id INT PRIMARY KEY); INSERT INTO other VALUES (6); RENAME TABLE other TO t5")?;
    fixture.changes("all", 6)?;
    fixture
        .source
        .run("CREATE TABLE t6 (id INT PRIMARY KEY) SELECT 7 AS id")?;
    // OceanBase does not log CREATE TABLE ... SELECT, so the row comes from a snapshot there.
    expected.extend([
        "t5 r null {id:6}",
        if route == Route::Direct {
            "t6 c null {id:7}"
        } else {
            "t6 r null {id:7}"
        },
    ]);
    assert_eq!(summary(&fixture.changes("all", 7)?), expected);
    Ok(())
}

fn a_table_that_gets_its_name_back_neither_keeps_nor_repeats_rows(route: Route) -> Result<()> {
    let tables = "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE keyless (id INT)";
    let mut fixture = Fixture::of_both(route, tables)?;
    fixture
        .source
        .run("INSERT INTO t VALUES (1), (2); INSERT INTO keyless VALUES (1)")?;
    let worker = fixture.capture(json!({"table-name": "t|keyless", "scan.unlogged-changes": "fail"}))?;
    worker
        .rest
        .create(&fixture.sink_name(), &fixture.sink_config(json!({})))?;
    fixture.converge(&worker, "SELECT * FROM t")?;
    fixture.converge(&worker, "SELECT * FROM keyless")?;

    worker.rest.pause("source")?;
    fixture
        .source
        .run("RENAME TABLE t TO away; RENAME TABLE away TO t; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3)")?;
    worker.rest.resume("source")?;
    fixture.converge(&worker, "SELECT * FROM t ORDER BY id")?;

    // The task restarts between the renames, so what it knows of the first must be stored.
    fixture
        .source
        .run("RENAME TABLE keyless TO away; INSERT INTO t VALUES (4)")?;
    fixture.converge(&worker, "SELECT * FROM t ORDER BY id")?;
    worker.rest.pause("source")?;
    fixture
        .source
        .run("RENAME TABLE away TO further; RENAME TABLE further TO keyless")?;
    worker.rest.resume("source")?;
    assert_mentions(
        &failure_of(&worker, "source")?,
        &[&format!("{}.keyless", fixture.name), "would repeat its rows"],
    );
    assert_eq!(fixture.changes("keyless", 1)?.len(), 1);
    Ok(())
}

fn ddl_that_concerns_no_captured_table_never_stops_the_task(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(route, "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE old (id INT)")?;
    let tail = fixture.tail(json!({"table-name": "t"}))?;
    fixture.source.run(
        "CREATE TABLE u (t POINT NOT NULL SRID 0, j JSON, SPATIAL KEY (t), KEY ((CAST(j->'$.a' AS UNSIGNED ARRAY))));
         ALTER TABLE old ADD t INT CHECK (t > 0); RENAME TABLE old TO older; INSERT INTO older VALUES (1, 1);
         CREATE VIEW v AS SELECT * FROM t; CREATE PROCEDURE p() BEGIN DROP TABLE t; ALTER TABLE t ADD x INT; END;
         CREATE TRIGGER r BEFORE INSERT ON t FOR EACH ROW SET NEW.id = NEW.id + 1;
         ANALYZE TABLE t; OPTIMIZE TABLE t; DROP TABLE u, older; ALTER DATABASE CHARACTER SET latin1",
    )?;
    if route == Route::Relayed {
        for statement in [
            "ALTER TABLE u FROBNICATE ((",
            "CREATE TABLEGROUP t",
            "CREATE TABLE w (v VECTOR(3), a ARRAY(INT))",
            "'",
        ] {
            fixture.relay().log_ddl(&fixture.name, statement)?;
        }
    }
    fixture.source.run("INSERT INTO t VALUES (1)")?;
    assert_eq!(tail.changes(1)?[0]["after"], json!({"id": 2}));
    Ok(())
}

fn a_snapshot_waits_for_the_log_to_deliver_concurrent_ddl(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(
        route,
        &format!(
            "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t SELECT n, 1, 2 FROM {}",
            numbers(40)
        ),
    )?;
    let tail = fixture.tail(in_chunks(2, 20))?;
    tail.changes(4)?;
    fixture
        .source
        .run("ALTER TABLE t CHANGE a b INT, CHANGE b a INT, ADD c INT DEFAULT 3")?;
    let rows: Vec<_> = tail
        .changes(40)?
        .into_iter()
        .map(|mut change| change["after"].take())
        .collect();
    for row in &rows {
        let id = &row["id"];
        assert!(
            [
                json!({"id": id, "a": 1, "b": 2}),
                json!({"id": id, "b": 1, "a": 2, "c": 3})
            ]
            .contains(row),
            "{row}"
        );
    }
    assert_eq!((rows.len(), &rows[39]["c"]), (40, &json!(3)));
    Ok(())
}

fn a_table_that_takes_a_dropped_ones_name_or_exchanges_rows_is_read(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(
        route,
        "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE fresh LIKE t; INSERT INTO fresh VALUES (1)",
    )?;
    let tail = fixture.tail(reading_again())?;
    tail.changes(1)?;
    fixture.source.run("DROP TABLE t; RENAME TABLE fresh TO t")?;
    tail.changes(2)?;
    fixture.source.run(
        "CREATE TABLE parts (id INT PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (9));
         ALTER TABLE parts EXCHANGE PARTITION p0 WITH TABLE t WITHOUT VALIDATION",
    )?;
    assert_eq!(
        summary(&tail.changes(3)?),
        ["fresh r null {id:1}", "t r null {id:1}", "parts r null {id:1}"]
    );
    Ok(())
}

#[test]
fn a_definition_that_the_catalogue_no_longer_shows_is_taken_from_the_log() -> Result<()> {
    let mut fixture = Fixture::of_source(Route::Direct, "CREATE TABLE p (id INT PRIMARY KEY)")?;
    let other = format!("{}_other", fixture.name);
    let worker =
        fixture.capture(json!({"database-name": format!("{}.*", fixture.name), "topic": fixture.topic("all")}))?;
    wait_until_streaming(&worker, "source")?;
    worker.rest.pause("source")?;
    fixture.source.run(&format!(
        "CREATE DATABASE IF NOT EXISTS {other} CHARSET utf8mb4; CREATE TABLE {other}.t (a TEXT); INSERT INTO {other}.t VALUES ('é');
         ALTER DATABASE {other} CHARSET latin1;
         CREATE TABLE e (id INT AUTO_INCREMENT NULL UNIQUE, e ENUM('a', '男') CHARSET latin1); INSERT INTO e VALUES (1, 2);
         CREATE TABLE c (id INT PRIMARY KEY, CONSTRAINT f FOREIGN KEY (id) REFERENCES p (id) ON DELETE CASCADE);
         ALTER TABLE c DROP FOREIGN KEY f"
    ))?;
    worker.rest.resume("source")?;
    assert_mentions(
        &failure_of(&worker, "source")?,
        &["a foreign key", &format!("{}.c", fixture.name)],
    );
    let label: String = fixture.source.value("SELECT e FROM e")?;
    assert_eq!(
        summary(&fixture.changes("all", 2)?),
        ["t c null {a:é}".into(), format!("e c null {{id:1,e:{label}}}")]
    );
    fixture.source.run(&format!("DROP DATABASE {other}"))
}

#[test]
fn a_dropped_table_that_stopped_the_task_can_be_skipped() -> Result<()> {
    let mut fixture = Fixture::of_source(Route::Relayed, "CREATE TABLE t (id INT PRIMARY KEY)")?;
    let worker = fixture.capture(json!({}))?;
    wait_until_streaming(&worker, "source")?;
    worker.rest.pause("source")?;
    fixture
        .source
        .run("CREATE TABLE brief SELECT 1 AS id; DROP TABLE brief; INSERT INTO t VALUES (1)")?;
    worker.rest.resume("source")?;
    let brief = format!("{}.brief", fixture.name);
    assert_mentions(&failure_of(&worker, "source")?, &[&brief, "are not known"]);
    request_snapshot(&worker, &brief)?;
    assert_eq!(summary(&fixture.changes("t", 1)?), ["t c null {id:1}"]);
    Ok(())
}

#[test]
fn ddl_in_oceanbases_own_syntax_and_as_the_binlog_service_rewrites_it_is_followed() -> Result<()> {
    let mut fixture = Fixture::of_source(Route::Relayed, "CREATE TABLE t0 (id INT PRIMARY KEY)")?;
    let worker = fixture.capture(json!({}))?;
    wait_until_streaming(&worker, "source")?;
    worker.rest.pause("source")?;
    // The table is gone by the time that the log is read, so only the statements can give its definition.
    fixture.relay().set(|faults| faults.hides_ddl = true)?;
    fixture
        .source
        .run("CREATE TABLE t (id INT PRIMARY KEY, a INT UNSIGNED, b VARCHAR(9))")?;
    for statement in [
        "CREATE TABLE t(id INT PRIMARY KEY, KEY k (id) BLOCK_SIZE 16384 LOCAL) REPLICA_NUM=1 BLOCK_SIZE=16384 USE_BLOOM_FILTER=FALSE \
         COMPRESSION = 'zstd_1.3.8' TABLEGROUP = 'g' WITH COLUMN GROUP(all columns, each column)",
        "ALTER TABLE `t` ADD COLUMN `a` INTEGER (11) UNSIGNED\nALTER TABLE `t` ADD COLUMN `b` VARCHAR (9)",
    ] {
        fixture.relay().log_ddl(&fixture.name, statement)?;
    }
    fixture
        .source
        .run("INSERT INTO t VALUES (1, 4294967295, '中'); DROP TABLE t")?;
    worker.rest.resume("source")?;
    assert_eq!(
        summary(&fixture.changes("t", 1)?),
        ["t c null {id:1,a:4294967295,b:中}"]
    );
    Ok(())
}

#[test]
fn ddl_that_the_log_lacks_stops_the_task_and_a_new_snapshot_fixes_that() -> Result<()> {
    let mut fixture = Fixture::of_source(
        Route::Relayed,
        "CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE u LIKE t",
    )?;
    let worker = fixture.capture(json!({}))?;
    wait_until_streaming(&worker, "source")?;
    fixture.relay().set(|faults| faults.hides_ddl = true)?;
    fixture.source.run("INSERT INTO t VALUES (1, 1)")?;
    fixture.changes("t", 1)?;
    fixture
        .source
        .run("ALTER TABLE t ADD w INT AFTER id; INSERT INTO t VALUES (2, 9, 2); INSERT INTO u VALUES (3, 3)")?;
    let table = format!("{}.t", fixture.name);
    assert_mentions(
        &failure_of(&worker, "source")?,
        &[&table, "3 columns, not 2", "mysql-bin.", "/connectors/source/snapshots"],
    );

    request_snapshot(&worker, &table)?;
    assert_eq!(summary(&fixture.changes("u", 1)?), ["u c null {id:3,v:3}"]);
    assert_eq!(
        summary(&fixture.changes("t", 3)?),
        [
            "t c null {id:1,v:1}",
            "t r null {id:1,w:null,v:1}",
            "t r null {id:2,w:9,v:2}"
        ]
    );
    Ok(())
}

fn ddl_from_a_client_in_another_character_set_is_not_missed(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(route, "CREATE TABLE 订单 (id INT PRIMARY KEY)")?;
    let tail = fixture.tail(latest())?;
    let statement = "SELECT HEX(CONVERT('ALTER TABLE 订单 CHANGE id 编号 INT' USING gbk))";
    let sent_as_gbk = hex::decode(fixture.source.value::<String>(statement)?)?;
    fixture.source.run("SET NAMES gbk")?;
    fixture.source.run(&sent_as_gbk)?;
    fixture.source.run("SET NAMES utf8mb4")?;
    fixture.source.run("INSERT INTO 订单 VALUES (1)")?;
    assert_eq!(summary(&tail.changes(1)?), ["订单 c null {编号:1}"]);
    Ok(())
}
