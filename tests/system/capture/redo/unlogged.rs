//! Statements that change rows and log none.

use super::*;

const TABLES: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 0);
                      CREATE TABLE staged (id INT PRIMARY KEY, v INT); INSERT INTO staged VALUES (2, 0)";
const INCREMENTAL_LOAD: &str = "INSERT /*+ enable_parallel_dml parallel(2) direct(true, 0, 'inc') */";

fn only_t() -> Value {
    json!({"table-name": "t"})
}

/// Waits until the topic of `t` has `count` records, and returns each one's operation and id.
fn ids(fixture: &Fixture, count: usize) -> Result<Vec<String>> {
    let line = |change: &Value| format!("{} {}", change["op"].as_str().unwrap(), change["after"]["id"]);
    Ok(fixture.changes("t", count)?.iter().map(line).collect())
}

#[test]
fn a_change_that_only_adds_or_replaces_keyed_rows_starts_a_snapshot() -> Result<()> {
    let mut fixture = fixture(TABLES)?;
    let worker = capture(&mut fixture, with(only_t(), latest()))?;
    fixture
        .source
        .run(&format!("{INCREMENTAL_LOAD} INTO t SELECT * FROM staged"))?;
    assert_eq!(ids(&fixture, 2)?, ["r 1", "r 2"]);
    assert_mentions(
        &catch_up(&mut fixture, &worker)?["notices"].to_string(),
        &["a direct load", "read again"],
    );

    fixture.source.run("ALTER TABLE t MODIFY v VARCHAR(9)")?;
    let changes = fixture.changes("t", 4)?;
    assert_eq!(summary(&changes[2..]), ["t r null {id:1,v:0}", "t r null {id:2,v:0}"]);
    assert_eq!(changes[3]["after"]["v"], "0");
    catch_up(&mut fixture, &worker)?;
    fixture.source.run("INSERT INTO t VALUES (3, 'x')")?;
    assert_eq!(ids(&fixture, 5)?[4], "c 3");
    Ok(())
}

#[test]
fn a_split_partition_loses_no_rows_and_is_not_read_again() -> Result<()> {
    let mut fixture = fixture(
        "CREATE TABLE t (id INT PRIMARY KEY, v LONGTEXT) PARTITION BY RANGE (id) (PARTITION whole VALUES LESS THAN (9));
         INSERT INTO t VALUES (1, 'x'), (7, REPEAT('y', 20000))",
    )?;
    let worker = capture(&mut fixture, only_t())?;
    worker
        .rest
        .create(&fixture.sink_name(), &fixture.sink_config(json!({"auto.create": true})))?;
    fixture.source.run(
        "ALTER TABLE t REORGANIZE PARTITION whole INTO
         (PARTITION low VALUES LESS THAN (5), PARTITION high VALUES LESS THAN (9));
         INSERT INTO t VALUES (2, 'x'); UPDATE t SET v = CONCAT(v, 'z') WHERE id = 7; DELETE FROM t WHERE id = 1",
    )?;
    assert_eq!(fixture.converge(&worker, "SELECT * FROM t")?, 2);
    let progress = catch_up(&mut fixture, &worker)?;
    assert!(!progress["notices"].to_string().contains("partition"), "{progress}");
    assert_eq!(ids(&fixture, 5)?, ["r 1", "r 7", "c 2", "u 7", "d null"]);
    Ok(())
}

#[test]
fn values_that_the_log_lacks_are_found_after_their_partition_has_been_split() -> Result<()> {
    let mut fixture = fixture(
        "CREATE TABLE t (id INT PRIMARY KEY, a INT, v INT AS (a + 1)) PARTITION BY RANGE (id)
         (PARTITION p VALUES LESS THAN (9))",
    )?;
    let worker = capture(&mut fixture, only_t())?;
    while_stopped(
        &mut fixture,
        &worker,
        "INSERT INTO t (id, a) VALUES (7, 1); UPDATE t SET a = 5; ALTER TABLE t REORGANIZE PARTITION p INTO
         (PARTITION p VALUES LESS THAN (5), PARTITION q VALUES LESS THAN (9))",
    )?;
    let expected = ["t c null {id:7,a:1,v:2}", "t u {id:7,a:1,v:2} {id:7,a:5,v:6}"];
    assert_eq!(summary(&fixture.changes("t", 2)?), expected);
    Ok(())
}

#[test]
fn a_full_direct_load_by_rpc_starts_a_snapshot() -> Result<()> {
    let mut fixture = fixture(TABLES)?;
    let worker = capture(&mut fixture, only_t())?;
    let topic = format!("{}-load", fixture.name);
    fixture.kafka.create_topic(&topic, 1)?;
    fixture
        .kafka
        .produce(&topic, [(String::new(), json!({"id": 7, "v": 7}).to_string())])?;
    let load = json!({
        "connector.class": "oceanbase-directload", "topics": topic, "table-name": "t", "value.converter": "json"});
    worker.rest.create(
        &fixture.sink_name(),
        &with(fixture.source_server().rpc_options(&fixture.name)?, load),
    )?;
    assert_eq!(ids(&fixture, 3)?, ["r 1", "r 1", "r 7"]);
    Ok(())
}

#[test]
fn a_table_that_is_created_with_rows_gets_them_all_even_without_a_first_snapshot() -> Result<()> {
    let mut fixture = fixture(TABLES)?;
    let worker = capture(&mut fixture, with(latest(), json!({"include.schema.changes": true})))?;
    fixture
        .source
        .run("CREATE TABLE selected AS SELECT * FROM t; FORK TABLE staged TO forked")?;
    catch_up(&mut fixture, &worker)?;
    fixture.source.run("INSERT INTO selected VALUES (5, 0)")?;
    assert_eq!(
        summary(&fixture.changes("selected", 2)?),
        ["selected r null {id:1,v:0}", "selected c null {id:5,v:0}"]
    );
    assert_eq!(summary(&fixture.changes("forked", 1)?), ["forked r null {id:2,v:0}"]);
    Ok(())
}

#[test]
fn a_change_that_may_remove_rows_stops_the_task_until_the_user_decides() -> Result<()> {
    let ranges = "PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (9))";
    for (tables, statement, cause, after) in [
        (
            TABLES.to_owned(),
            "INSERT OVERWRITE t SELECT * FROM staged".to_owned(),
            "INSERT OVERWRITE",
            &["r 2"][..],
        ),
        (
            TABLES.replacen("v INT);", &format!("v INT) {ranges};"), 1),
            "ALTER TABLE t EXCHANGE PARTITION p0 WITH TABLE staged WITHOUT VALIDATION".to_owned(),
            "EXCHANGE PARTITION",
            &["r 2"],
        ),
        (
            TABLES.to_owned(),
            "ALTER TABLE t MODIFY id DECIMAL(9,1)".to_owned(),
            "an offline ALTER",
            &[r#"r "1.0""#],
        ),
        (
            TABLES.replacen(" PRIMARY KEY", "", 1),
            format!("{INCREMENTAL_LOAD} INTO t SELECT * FROM staged"),
            "has no key",
            &["r 1", "r 2"],
        ),
    ] {
        let mut fixture = fixture(&tables)?;
        let worker = capture(&mut fixture, with(only_t(), json!({"scan.unlogged-changes": "fail"})))?;
        fixture.source.run(&statement)?;
        assert_mentions(
            &failure_of(&worker, "source")?,
            &[cause, "scan.unlogged-changes=snapshot", ".t"],
        );
        assert_eq!(ids(&fixture, 1)?, ["r 1"]);

        // Both remedies work: the option, and a request for a snapshot.
        if cause.starts_with("INSERT") || cause.starts_with("an") {
            request_snapshot(&worker, &format!("{}.t", fixture.name))?;
        } else {
            let config = fixture.source_config(with(only_t(), json!({"scan.unlogged-changes": "snapshot"})));
            worker.rest.call("PUT", "/connectors/source/config", &config)?;
        }
        wait_until_recovered(&worker)?;
        catch_up(&mut fixture, &worker)?;
        fixture.source.run("INSERT INTO t VALUES (8, 0)")?;
        let all = ids(&fixture, after.len() + 2)?;
        assert_eq!(all[1..all.len() - 1], *after, "{statement}");
        assert!(all[all.len() - 1].starts_with("c "), "{all:?}");
    }
    Ok(())
}

#[test]
fn truncating_and_adding_partitions_start_no_snapshot_and_lose_no_row() -> Result<()> {
    let mut fixture = fixture(
        "CREATE TABLE t (id INT PRIMARY KEY, body TEXT) PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10))",
    )?;
    let worker = capture(&mut fixture, json!({"scan.reread-after-ddl": false}))?;
    let insert = |id| format!("INSERT INTO t VALUES ({id}, REPEAT('b', 9000))");
    let statements = format!(
        "{}; ALTER TABLE t ADD PARTITION (PARTITION p1 VALUES LESS THAN (20)); {}; ALTER TABLE t TRUNCATE PARTITION p0;
         {}; TRUNCATE t; {}; ALTER TABLE t DROP PARTITION p1; {}",
        insert(1),
        insert(11),
        insert(2),
        insert(12),
        insert(3)
    );
    while_stopped(&mut fixture, &worker, &statements)?;
    assert_mentions(
        &catch_up(&mut fixture, &worker)?["notices"].to_string(),
        &["truncated or lost a partition"],
    );
    assert_eq!(ids(&fixture, 5)?, ["c 1", "c 11", "c 2", "c 12", "c 3"]);
    assert!(
        fixture
            .changes("t", 5)?
            .iter()
            .all(|change| change["after"]["body"] == "b".repeat(9000))
    );
    Ok(())
}
