//! The `oceanbase-cdc` source, mostly through `tidewire tail`.

use tidewire_testbed::{Endpoints, Proxy, start_mysql};

use crate::support::*;

fn summary(changes: &[Value]) -> Vec<String> {
    let line =
        |c: &Value| format!("{} {} {} {}", c["source"]["table"], c["op"], c["before"], c["after"]).replace('"', "");
    changes.iter().map(line).collect()
}

#[test]
fn tail_prints_the_rows_and_then_the_changes_of_the_selected_tables() -> Result<()> {
    let mut scene = Scene::new(
        "CREATE TABLE orders_1 (id INT PRIMARY KEY, v INT); INSERT INTO orders_1 VALUES (1, 10);
         CREATE TABLE old_orders_1 (id INT PRIMARY KEY, place GEOMETRY); INSERT INTO old_orders_1 VALUES (1, NULL)",
    )?;
    let tail = Tail::start(&scene.source_config(json!({"table-name": r"orders_\d+"})))?;
    tail.changes(1)?;
    scene.source.run(
        "INSERT INTO old_orders_1 VALUES (2, POINT(1, 1)); ALTER TABLE old_orders_1 ADD orders_1 INT;
         BEGIN; INSERT INTO orders_1 VALUES (8, 80); ROLLBACK;
         BEGIN; UPDATE orders_1 SET v = 11; SAVEPOINT s; INSERT INTO orders_1 VALUES (9, 90); ROLLBACK TO s; COMMIT;
         ALTER TABLE orders_1 ADD INDEX (v);
         UPDATE orders_1 SET id = 2;
         CREATE TABLE orders_2 (id INT) SELECT 5 AS id;
         SET binlog_transaction_compression = ON; INSERT INTO orders_2 VALUES (6); SET binlog_transaction_compression = OFF;
         DELETE FROM orders_1;
         CREATE TABLE IF NOT EXISTS orders_3 (id INT); INSERT INTO orders_3 VALUES (7)",
    )?;
    let changes = tail.changes(8)?;
    let expected = [
        "orders_1 r null {id:1,v:10}",
        "orders_1 u {id:1,v:10} {id:1,v:11}",
        "orders_1 d {id:1,v:11} null",
        "orders_1 c null {id:2,v:11}",
        "orders_2 c null {id:5}",
        "orders_2 c null {id:6}",
        "orders_1 d {id:2,v:11} null",
        "orders_3 c null {id:7}",
    ];
    assert_eq!(summary(&changes), expected);

    let source = &changes[6]["source"];
    let logged = format!("SHOW BINLOG EVENTS IN {} FROM {} LIMIT 1", source["file"], source["pos"]);
    assert_eq!(scene.source.rows(&logged)?[0][2].as_deref(), Some("Delete_rows"));
    assert_eq!(scene.source.value::<u8>(&format!("SELECT GTID_SUBSET({}, @@gtid_executed)", source["gtid"]))?, 1);
    Ok(())
}

#[test]
fn oms_json_has_the_members_that_oms_documents() -> Result<()> {
    let mut scene = Scene::new(
        "CREATE TABLE t (a INT, b VARCHAR(9), m DECIMAL(5,3), ts TIMESTAMP(3) NULL, bin BINARY(2), PRIMARY KEY (a, b));
         INSERT INTO t VALUES (7, 'x', 12.5, FROM_UNIXTIME(1700000000.25), x'0102')",
    )?;
    let tail = Tail::start(&scene.source_config(json!({"value.converter": "default", "tenant-name": "bank"})))?;
    tail.changes(1)?;
    let before: u64 = scene.source.value("SELECT UNIX_TIMESTAMP()")?;
    scene.source.run("DELETE FROM t")?;
    let [read, delete] = &tail.changes(2)?[..] else { panic!("more than two changes") };

    let row = json!({"a": 7, "b": "x", "m": 12.5, "ts": "1700000000.25", "bin": "AQI="});
    assert_eq!([&read["recordType"], &read["prevStruct"], &read["postStruct"]], [&json!("ROW"), &Value::Null, &row]);
    assert_eq!(
        [&delete["recordType"], &delete["prevStruct"], &delete["postStruct"]],
        [&json!("DELETE"), &row, &Value::Null]
    );
    let metadata = &delete["allMetaData"];
    assert_eq!([&metadata["record_primary_key"], &metadata["record_primary_value"]], ["a\u{1}b", "7\u{1}x"]);
    assert_eq!(
        [&metadata["db"], &metadata["table_name"], &metadata["dbType"]],
        [&format!("bank.{}", scene.name), "t", "MYSQL"]
    );
    let seconds: u64 = metadata["timestamp"].as_str().unwrap().parse()?;
    assert!((before..=scene.source.value("SELECT UNIX_TIMESTAMP()")?).contains(&seconds));
    Ok(())
}

#[test]
fn chunks_of_any_key_hold_each_row_once_on_both_servers() -> Result<()> {
    let keys = [
        ("VARCHAR(9) COLLATE utf8mb4_general_ci", r"('a1'), ('B2'), ('c3'), ('Z9'), ('é'), ('it''s'), ('\\'), ('中')"),
        ("ENUM('z','y','10','2','a')", "('a'), ('z'), ('y'), (3), (4)"),
        ("VARBINARY(4)", "(x''), (x'00'), (x'27'), (x'80'), (x'ff00')"),
        ("DECIMAL(40,1)", "(-1.5), (1e30), (1000000000000000000000000000000.1), (1000000000000000000000000000000.2)"),
        ("BIGINT UNSIGNED", "(0), (18446744073709551613), (18446744073709551614), (18446744073709551615)"),
        ("FLOAT", "(0.1), (0.2), (0.3), (1e30)"),
        ("TIMESTAMP(3)", "('2026-01-01 00:00:00.001'), ('2026-01-01 00:00:00.002'), ('2026-01-01 05:00:00')"),
        ("TIME(1)", "('-10:00:00.5'), ('-00:00:00.1'), ('09:00:00'), ('100:00:00')"),
    ];
    let mut tables = String::from("CREATE TABLE empty_one (id INT PRIMARY KEY)");
    for (index, (ty, values)) in keys.iter().enumerate() {
        tables += &format!(
            "; CREATE TABLE t{index} (k {ty} NOT NULL, n INT NOT NULL DEFAULT 1, UNIQUE KEY (k, n));
             INSERT INTO t{index} (k) VALUES {values};
             INSERT INTO t{index} SELECT k, 2 FROM t{index}; INSERT INTO t{index} SELECT k, 3 FROM t{index} WHERE n = 1"
        );
    }
    let mut scene = Scene::new(&tables)?;
    for server in [scene.servers.mysql.clone(), scene.servers.oceanbase.clone()] {
        let options = json!({"scan.startup.mode": "snapshot", "scan.incremental.snapshot.chunk.size": 2, "value.converter.decimal.handling.mode": "string"});
        let mut tail = Tail::start(&with(server.tidewire_source(&scene.name), options))?;
        tail.wait_for_success()?;
        let mut rows = summary(&tail.changes(0)?);
        rows.sort();
        assert!(rows.is_sorted_by(|a, b| a < b), "{server} gave a row twice: {rows:?}");
        for index in 0..keys.len() {
            let read = rows.iter().filter(|row| row.starts_with(&format!("t{index} "))).count();
            assert_eq!(
                read,
                scene.source.value::<usize>(&format!("SELECT COUNT(*) FROM t{index}"))?,
                "t{index} of {server}"
            );
        }
    }
    Ok(())
}

#[test]
fn what_cannot_be_followed_stops_capture_after_the_rows_before_it() -> Result<()> {
    for (statements, cause) in [
        ("ALTER TABLE t CHANGE v w INT", "DDL changes"),
        ("TRUNCATE t", "DDL changes"),
        ("DROP INDEX `PRIMARY` ON t", "DDL changes"),
        ("RENAME TABLE t TO u", "DDL changes"),
        ("DROP TABLE t", "DDL changes"),
        ("SET sql_log_bin = 0; ALTER TABLE t ADD w INT; SET sql_log_bin = 1; UPDATE t SET v = 2", "4 columns, not 3"),
        ("SET sql_log_bin = 0; ALTER TABLE t MODIFY v BIGINT; SET sql_log_bin = 1; UPDATE t SET v = 2", "column v"),
        ("SET binlog_row_image = MINIMAL; UPDATE t SET v = 2", "binlog_row_image"),
        ("SET binlog_format = STATEMENT; UPDATE t SET v = 2", "binlog_format"),
        ("CREATE VIEW w AS SELECT * FROM t; SET binlog_format = STATEMENT; UPDATE w SET v = 2", "binlog_format"),
        (
            "CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN UPDATE t SET v = 2; RETURN 1; END; SET binlog_format = STATEMENT; DO f()",
            "binlog_format",
        ),
        ("SET binlog_row_value_options = PARTIAL_JSON; UPDATE t SET j = JSON_SET(j, '$[0]', 2)", "PARTIAL_JSON"),
        ("XA START 'x'; UPDATE t SET v = 2; XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x'", "XA transaction"),
    ] {
        let mut scene = Scene::new("CREATE TABLE t (id INT PRIMARY KEY, v INT, j JSON)")?;
        let mut tail = Tail::start(&scene.source_config(json!({"scan.startup.mode": "latest-offset"})))?;
        scene.source.run(&format!("INSERT INTO t VALUES (1, 1, JSON_ARRAY(1, REPEAT('x', 99))); {statements}"))?;
        assert_mentions(&tail.failure()?, &[cause, &format!("{}.t", scene.name), "binlog."]);
        assert_eq!(tail.changes(1)?.len(), 1, "{statements}");
    }
    Ok(())
}

#[test]
fn a_table_that_cannot_be_read_exactly_is_refused() -> Result<()> {
    for (table, cause) in [
        ("CREATE TABLE t (id INT PRIMARY KEY, place GEOMETRY)", "column place"),
        ("CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9) CHARACTER SET utf16)", "utf16"),
        ("CREATE TABLE t (id INT PRIMARY KEY, mood ENUM('😀', 'fine'))", "column mood"),
        ("CREATE TABLE t (id INT UNIQUE); INSERT INTO t VALUES (1)", "no key"),
        (
            "CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE t (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES p (id) ON DELETE CASCADE)",
            "foreign-key-cascades",
        ),
    ] {
        let scene = Scene::new(table)?;
        assert_mentions(
            &Tail::start(&scene.source_config(json!({})))?.failure()?,
            &[cause, &format!("{}.t", scene.name)],
        );
    }
    Ok(())
}

#[test]
fn a_table_added_to_the_pattern_is_read_and_the_others_are_not_read_again() -> Result<()> {
    let mut scene = Scene::new("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY)")?;
    scene.source.run("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)")?;
    let worker = scene.worker()?;
    let config = |tables| scene.source_config(json!({"table-name": tables, "topic": scene.topic("all")}));
    worker.rest.create("source", &config("a"))?;
    scene.kafka.wait_for_records(&scene.topic("all"), 1)?;
    worker.rest.call("PUT", "/connectors/source/config", &config("a|b"))?;
    wait_until_streaming(&worker, "source")?;
    scene.source.run("INSERT INTO a VALUES (3)")?;
    let changes: Vec<_> = scene.kafka.wait_for_records(&scene.topic("all"), 3)?.into_iter().map(|r| r.value).collect();
    assert_eq!(summary(&changes), ["a r null {id:1}", "b r null {id:2}", "a c null {id:3}"]);
    Ok(())
}

#[test]
fn ddl_from_a_client_in_another_character_set_is_not_missed() -> Result<()> {
    let mut scene = Scene::new("CREATE TABLE 订单 (id INT PRIMARY KEY)")?;
    let mut tail = Tail::start(&scene.source_config(json!({})))?;
    let sent_as_gbk = [
        b"TRUNCATE `",
        &hex::decode(scene.source.value::<String>("SELECT HEX(CONVERT('订单' USING gbk))")?)?[..],
        b"`",
    ];
    scene.source.run("SET NAMES gbk")?;
    scene.source.run(&sent_as_gbk.concat())?;
    assert_mentions(&tail.failure()?, &["DDL changes", "订单"]);
    Ok(())
}

#[test]
fn a_table_that_the_login_is_granted_later_gets_a_snapshot() -> Result<()> {
    let mut scene = Scene::new(
        "CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY); INSERT INTO b VALUES (1)",
    )?;
    let user = scene.name.clone();
    scene.source.run(&format!(
        "CREATE USER {user} IDENTIFIED BY 'p w'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}; GRANT SELECT ON a TO {user}"
    ))?;
    let worker = scene.worker()?;
    worker.rest.create("source", &scene.source_config(json!({"username": user, "password": "p w"})))?;
    wait_until_streaming(&worker, "source")?;
    scene.source.run(&format!("GRANT SELECT ON b TO {user}; INSERT INTO b VALUES (2)"))?;
    let changes: Vec<_> = scene.kafka.wait_for_records(&scene.topic("b"), 3)?.into_iter().map(|r| r.value).collect();
    assert_eq!(summary(&changes), ["b r null {id:1}", "b r null {id:2}", "b c null {id:2}"]);
    scene.source.run(&format!("DROP USER {user}"))
}

#[test]
fn a_log_connection_that_goes_silent_is_replaced() -> Result<()> {
    let mut scene = Scene::new("CREATE TABLE t (id INT PRIMARY KEY)")?;
    let (proxy, worker) = (Proxy::start(&scene.servers.mysql)?, scene.worker()?);
    let config = json!({"hostname": "127.0.0.1", "port": proxy.database.port, "heartbeat.interval": "500ms"});
    worker.rest.create("source", &scene.source_config(config))?;
    wait_until_streaming(&worker, "source")?;
    proxy.go_silent();
    scene.source.run("INSERT INTO t VALUES (1)")?;
    assert_eq!(scene.kafka.wait_for_records(&scene.topic("t"), 1)?.len(), 1);
    assert_mentions(&worker.process.log(), &["missed three heartbeats"]);
    Ok(())
}

/// On a server of its own, since it spoils the log.
#[test]
fn a_log_that_is_purged_reset_ahead_of_the_tables_or_without_gtids_is_refused() -> Result<()> {
    let server = start_mysql()?;
    let servers = Endpoints { mysql: server.database.clone(), ..Endpoints::find()? };
    let mut scene = Scene::on(servers, "CREATE TABLE t (id INT PRIMARY KEY)")?;
    let worker = scene.worker()?;
    worker.rest.create("source", &scene.source_config(json!({})))?;
    wait_until_streaming(&worker, "source")?;
    worker.rest.pause("source")?;

    let read: String = scene.source.value("SELECT @@gtid_executed")?;
    scene.source.run("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); FLUSH BINARY LOGS")?;
    let unread: String = scene.source.value(&format!("SELECT GTID_SUBTRACT(@@gtid_executed, '{read}')"))?;
    wait_for("the old dump to let go of the file", || {
        let newest: String = scene.source.value("SHOW BINARY LOG STATUS")?;
        scene.source.run(&format!("PURGE BINARY LOGS TO '{newest}'"))?;
        ensure!(scene.source.rows("SHOW BINARY LOGS")?.len() == 1);
        Ok(())
    })?;
    worker.rest.resume("source")?;
    assert_mentions(&failure_of(&worker, "source")?, &["purged", &unread]);

    scene.source.run("RESET BINARY LOGS AND GTIDS")?;
    worker.rest.call("POST", "/connectors/source/tasks/0/restart", &Value::Null)?;
    assert_mentions(&failure_of(&worker, "source")?, &["lacks transactions", &read]);

    scene.source.run("XA START 'x'; INSERT INTO t VALUES (3); XA END 'x'; XA PREPARE 'x'")?;
    assert_mentions(&Tail::start(&scene.source_config(json!({})))?.failure()?, &["prepared XA transaction"]);
    scene.source.run("XA COMMIT 'x'")?;

    scene.source.run("SET GLOBAL gtid_mode = ON_PERMISSIVE")?;
    assert_mentions(&Tail::start(&scene.source_config(json!({})))?.failure()?, &["Set gtid_mode=ON"]);
    Ok(())
}
