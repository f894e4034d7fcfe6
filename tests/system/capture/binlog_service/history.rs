//! Schema changes come from the catalogue's history, whatever the service logs of them.

use super::*;

const TABLE: &str = "CREATE TABLE t (id INT PRIMARY KEY, a INT)";

fn without_rereading() -> Value {
    json!({"scan.reread-after-ddl": false, "scan.unlogged-changes": "snapshot"})
}

/// The log is read only after all the statements, so the present catalogue fits none but the last row.
#[test]
fn rows_have_their_columns_after_ddl_that_the_service_drops_or_changes() -> Result<()> {
    let (fixture, mut mirror) = Fixture::mirrored(TABLE)?;
    let options = json!({"topic": fixture.topic("all")});
    let worker = streaming(&fixture, with(without_rereading(), options))?;
    worker.rest.pause("source")?;
    mirror.write("INSERT INTO t VALUES (1, 1)")?;
    mirror.ddl("ALTER TABLE t ADD b INT, ALGORITHM=INSTANT")?;
    mirror.write("INSERT INTO t VALUES (2, 1, 2)")?;
    mirror.ddl("ALTER TABLE t RENAME COLUMN b TO c, ALGORITHM=INSTANT")?;
    mirror.ddl("ALTER TABLE t ADD s VARCHAR(20) CHARACTER SET utf8")?;
    mirror.write("INSERT INTO t VALUES (3, 1, 2, '😀')")?;
    mirror.ddl("CREATE TABLE k (id INT KEY, g TEXT NOT NULL COLLATE gbk_bin, w VARCHAR(20000) CHARSET latin1)")?;
    mirror.write("INSERT INTO k VALUES (1, '订单', 'w')")?;
    mirror.ddl("DROP TABLE k")?;
    mirror.write("INSERT INTO t (id) VALUES (4)")?;
    worker.rest.resume("source")?;
    let expected = [
        "t c null {id:1,a:1}",
        "t c null {id:2,a:1,b:2}",
        "t c null {id:3,a:1,c:2,s:😀}",
        "k c null {id:1,g:订单,w:w}",
        "t c null {id:4,a:null,c:null,s:null}",
    ];
    assert_eq!(changes_until(&fixture, &worker, "all", expected[4])?, expected);
    let records = fixture.kafka.read(&fixture.topic("all"), Isolation::Committed)?;
    assert_eq!(records[3].key.as_deref(), Some(r#"{"id":1}"#));
    Ok(())
}

#[test]
fn a_column_that_is_added_before_another_keeps_its_name() -> Result<()> {
    let (fixture, mut mirror) = Fixture::mirrored(TABLE)?;
    let tail = fixture.tail(with(latest(), json!({"include.schema.changes": true})))?;
    mirror.ddl_as("ALTER TABLE t ADD c INT BEFORE a", "ALTER TABLE t ADD c INT AFTER id")?;
    mirror.write("INSERT INTO t (id, a, c) VALUES (1, 2, 3)")?;
    let changes = tail.changes(2)?;
    assert_eq!(changes[1]["after"], json!({"id": 1, "c": 3, "a": 2}));
    assert_eq!(changes[0]["ddl"], "ALTER TABLE t ADD c INT BEFORE a");
    Ok(())
}

#[test]
fn a_swap_by_an_online_schema_change_reads_nothing_again_and_loses_no_delete() -> Result<()> {
    let (fixture, mut mirror) = Fixture::mirrored(&format!(
        "{TABLE}; INSERT INTO t VALUES (1, 1), (2, 2); CREATE TABLE _t_gho LIKE t; INSERT INTO _t_gho SELECT * FROM t"
    ))?;
    let worker = streaming(&fixture, json!({"table-name": "t"}))?;
    mirror.ddl("RENAME TABLE t TO _t_del, _t_gho TO t")?;
    mirror.write("DELETE FROM t WHERE id = 2")?;
    changes_until(&fixture, &worker, "t", "t d {id:2,a:2} null")?;
    wait_until_streaming(&worker, "source")?;
    mirror.write("INSERT INTO t VALUES (3, 3)")?;
    assert_eq!(
        changes_until(&fixture, &worker, "t", "t c null {id:3,a:3}")?[2..],
        ["t d {id:2,a:2} null", "t c null {id:3,a:3}"]
    );
    Ok(())
}

#[test]
fn an_exchanged_partition_and_a_full_direct_load_start_a_snapshot() -> Result<()> {
    let (mut fixture, mut mirror) = Fixture::mirrored(&format!(
        "{TABLE} PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (9)); CREATE TABLE other (id INT);
         CREATE TABLE staged (id INT PRIMARY KEY, a INT); INSERT INTO staged VALUES (1, 1)"
    ))?;
    let worker = streaming(&fixture, json!({"table-name": "t"}))?;
    mirror.ddl("ALTER TABLE t EXCHANGE PARTITION p0 WITH TABLE staged WITHOUT VALIDATION")?;
    // The rows are missing until the log has a later transaction, and the lag says so.
    wait_for_progress(&worker, "source", |now| now["lag_ms"].as_u64() > Some(0))?;
    mirror.write("INSERT INTO other VALUES (1)")?;
    changes_until(&fixture, &worker, "t", "t r null {id:1,a:1}")?;
    wait_until_streaming(&worker, "source")?;

    fixture.target.run("INSERT OVERWRITE t SELECT 2, 2")?;
    mirror.write("INSERT INTO other VALUES (2)")?;
    changes_until(&fixture, &worker, "t", "t r null {id:2,a:2}")?;
    wait_for_progress(&worker, "source", |now| now["lag_ms"] == 0).map(drop)
}

#[test]
fn ddl_is_not_applied_before_a_transaction_that_a_stalled_service_has_yet_to_deliver() -> Result<()> {
    let (fixture, mut mirror) = Fixture::mirrored(TABLE)?;
    let worker = streaming(&fixture, json!({}))?;
    fixture.relay().set(|faults| faults.converted_through = Some(0))?;
    mirror.write("INSERT INTO t VALUES (1, 1)")?;
    mirror.ddl("ALTER TABLE t RENAME COLUMN a TO b, ALGORITHM=INSTANT")?;
    mirror.write("INSERT INTO t VALUES (2, 2)")?;
    wait_for_progress(&worker, "source", |now| now["lag_ms"].as_u64() >= Some(2000))?;
    fixture.relay().set(|faults| faults.converted_through = None)?;
    let expected = ["t c null {id:1,a:1}", "t c null {id:2,b:2}"];
    assert_eq!(changes_until(&fixture, &worker, "t", expected[1])?, expected);
    Ok(())
}

#[test]
fn a_snapshot_is_not_taken_again_when_dropped_ddl_from_before_it_is_applied() -> Result<()> {
    let (fixture, mut mirror) = Fixture::mirrored(&format!(
        "{TABLE}; CREATE TABLE b LIKE t; INSERT INTO b VALUES (1, 1), (2, 2)"
    ))?;
    let worker = streaming(&fixture, json!({"table-name": "t"}))?;
    mirror.ddl("ALTER TABLE b ALTER a SET DEFAULT 7, ALGORITHM=INSTANT")?;
    let config = fixture.source_config(json!({"table-name": "t|b"}));
    worker.rest.call("PUT", "/connectors/source/config", &config)?;
    changes_until(&fixture, &worker, "b", "b r null {id:2,a:2}")?;
    wait_until_streaming(&worker, "source")?;
    mirror.write("DELETE FROM b WHERE id = 1")?;
    changes_until(&fixture, &worker, "b", "b d {id:1,a:1} null")?;
    wait_until_streaming(&worker, "source")?;
    mirror.write("INSERT INTO b VALUES (3, 3)")?;
    assert_eq!(changes_until(&fixture, &worker, "b", "b c null {id:3,a:3}")?.len(), 4);
    Ok(())
}

#[test]
fn a_start_from_before_the_tenant_existed_reads_the_whole_log() -> Result<()> {
    let (fixture, mut mirror) = Fixture::mirrored(TABLE)?;
    mirror.write("INSERT INTO t VALUES (1, 1)")?;
    let start = json!({"scan.startup.mode": "timestamp", "scan.startup.timestamp-millis": 1_600_000_000_000_u64});
    let worker = fixture.capture(start)?;
    changes_until(&fixture, &worker, "t", "t c null {id:1,a:1}").map(drop)
}

#[test]
fn an_offset_with_no_schema_version_gets_that_of_its_time() -> Result<()> {
    let (fixture, mut mirror) = Fixture::mirrored(TABLE)?;
    let mut worker = streaming(&fixture, without_rereading())?;
    mirror.write("INSERT INTO t VALUES (1, 1)")?;
    fixture.changes("t", 1)?;
    let topic = format!("{}-offsets", fixture.name);
    // The first form is what an earlier release stores between transactions, and the second inside one.
    for (id, is_inside, old, new) in [(2, false, "a", "b"), (4, true, "c", "d")] {
        worker.rest.pause("source")?;
        worker.process.kill();
        if is_inside {
            mirror.ddl("ALTER TABLE t RENAME COLUMN b TO c")?;
        }
        mirror.write(&format!("INSERT INTO t VALUES ({id}, 0)"))?;
        mirror.ddl(&format!(
            "ALTER TABLE t RENAME COLUMN {old} TO {new}, ALGORITHM=INSTANT"
        ))?;
        mirror.write(&format!("INSERT INTO t VALUES ({}, 0)", id + 1))?;

        let mut stored = fixture.kafka.read(&topic, Isolation::Committed)?.pop().unwrap();
        let offset = stored.value.as_object_mut().unwrap();
        assert!(offset.remove("schema_version").is_some(), "{offset:?}");
        if is_inside {
            let uuid = offset["last_gtid"]
                .as_str()
                .unwrap()
                .split(':')
                .next()
                .unwrap()
                .to_owned();
            offset.insert("gtids".into(), json!(format!("{uuid}:1-4")));
            offset.insert("open_gtid".into(), json!(format!("{uuid}:5")));
        }
        fixture
            .kafka
            .produce(&topic, [(stored.key.unwrap(), stored.value.to_string())])?;
        worker = fixture.worker()?;
        worker.rest.resume("source")?;
        let expected = [
            format!("t c null {{id:{id},{old}:0}}"),
            format!("t c null {{id:{},{new}:0}}", id + 1),
        ];
        assert_eq!(changes_until(&fixture, &worker, "t", &expected[1])?[id - 1..], expected);
    }
    Ok(())
}

#[test]
fn a_start_or_a_move_to_before_an_alter_finds_the_columns_of_that_time() -> Result<()> {
    let (mut fixture, mut mirror) = Fixture::mirrored(TABLE)?;
    mirror.write("INSERT INTO t VALUES (1, 1)")?;
    let time = fixture.time_boundary()?;
    mirror.write("INSERT INTO t VALUES (2, 2)")?;
    mirror.ddl("ALTER TABLE t RENAME COLUMN a TO b")?;
    mirror.write("INSERT INTO t VALUES (3, 3)")?;
    let expected = ["t c null {id:1,a:1}", "t c null {id:2,a:2}", "t c null {id:3,b:3}"];
    let worker = fixture.capture(json!({"scan.startup.mode": "earliest-offset"}))?;
    assert_eq!(changes_until(&fixture, &worker, "t", expected[2])?, expected);

    call_without_body(&worker, "PUT", "/connectors/source/stop")?;
    let body = json!({"timestamp": time});
    worker.rest.call("PATCH", "/connectors/source/offsets", &body)?;
    worker.rest.resume("source")?;
    assert_eq!(summary(&fixture.changes("t", 5)?)[3..], expected[1..]);
    Ok(())
}
