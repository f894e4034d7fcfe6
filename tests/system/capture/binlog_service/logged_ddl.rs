//! Without the catalogue's history, the text of the logged DDL is all that there is. Rows are right, or the task stops.

use super::*;

#[test]
fn a_login_that_cannot_read_the_history_must_ask_for_the_logged_ddl() -> Result<()> {
    let (mut fixture, _mirror) = Fixture::mirrored("CREATE TABLE t (id INT PRIMARY KEY)")?;
    with_plain_login(&mut fixture, |fixture, login| {
        let config = fixture.source_config(with(login, json!({"scan.ddl-from": "catalogue"})));
        let refusal = validation_error(&fixture.worker()?, &config, "hostname")?;
        assert_mentions(&refusal, &["GRANT SELECT ON oceanbase.*", "scan.ddl-from=binlog"]);
        Ok(())
    })
}

#[test]
fn a_row_between_two_dropped_statements_is_not_sent_under_old_names() -> Result<()> {
    let mut fixture = Fixture::of_source(Route::Relayed, "CREATE TABLE t (id INT PRIMARY KEY, a INT)")?;
    let worker = streaming(&fixture, json!({}))?;
    worker.rest.pause("source")?;
    fixture.source.run(
        "ALTER TABLE t RENAME COLUMN a TO b, ALGORITHM=INSTANT; INSERT INTO t VALUES (1, 1);
         ALTER TABLE t ADD c INT, ALGORITHM=INSTANT",
    )?;
    worker.rest.resume("source")?;
    assert_mentions(&failure_of(&worker, "source")?, &["column 2 should be a"]);
    Ok(())
}

#[test]
fn utf8_has_four_bytes() -> Result<()> {
    let (mut fixture, mut mirror) = Fixture::mirrored("CREATE TABLE t (id INT PRIMARY KEY)")?;
    with_plain_login(&mut fixture, |fixture, login| {
        let tail = fixture.tail(with(login, latest()))?;
        mirror.ddl("CREATE TABLE u (id INT PRIMARY KEY, a VARCHAR(20), b VARCHAR(9) COLLATE utf8_bin) CHARSET utf8")?;
        mirror.write("INSERT INTO u VALUES (1, '😀', '😀')")?;
        assert_eq!(summary(&tail.changes(1)?), ["u c null {id:1,a:😀,b:😀}"]);
        Ok(())
    })
}

#[test]
fn a_column_whose_place_the_log_leaves_out_stops_the_task() -> Result<()> {
    let (mut fixture, mut mirror) = Fixture::mirrored("CREATE TABLE t (id INT PRIMARY KEY, a INT)")?;
    with_plain_login(&mut fixture, |fixture, login| {
        let mut tail = fixture.tail(with(login, latest()))?;
        mirror.ddl_as("ALTER TABLE t ADD c INT BEFORE a", "ALTER TABLE t ADD c INT AFTER id")?;
        mirror.write("INSERT INTO t (id, a, c) VALUES (1, 2, 3)")?;
        let changes = tail.changes(1);
        assert!(changes.is_err(), "{changes:?}");
        assert_mentions(&tail.failure()?, &["column 2 should be a", "SELECT on oceanbase.*"]);
        Ok(())
    })
}

#[test]
fn columns_that_change_places_with_no_ddl_in_the_log_stop_the_task_before_the_next_row() -> Result<()> {
    let mut fixture = Fixture::of_source(Route::Relayed, "CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT)")?;
    let mut tail = fixture.tail(latest())?;
    fixture.source.run("INSERT INTO t VALUES (1, 1, 2)")?;
    tail.changes(1)?;
    fixture
        .source
        .run("ALTER TABLE t MODIFY a INT AFTER b, ALGORITHM=COPY; INSERT INTO t (id, a, b) VALUES (2, 1, 2)")?;
    let changes = tail.changes(2);
    assert!(changes.is_err(), "{changes:?}");
    assert_mentions(&tail.failure()?, &["column 2 should be a"]);
    Ok(())
}

#[test]
fn ddl_whose_table_the_log_may_have_put_in_lower_case_stops_the_task() -> Result<()> {
    let mut fixture = Fixture::of_source(Route::Relayed, "CREATE TABLE Orders (id INT PRIMARY KEY)")?;
    let mut tail = fixture.tail(latest())?;
    fixture.source.run("TRUNCATE Orders; INSERT INTO Orders VALUES (1)")?;
    assert!(tail.changes(1).is_err());
    assert_mentions(&tail.failure()?, &[".Orders", "lower case"]);
    Ok(())
}

#[test]
fn a_swap_that_is_logged_as_two_statements_loses_no_delete() -> Result<()> {
    let mut fixture = Fixture::of_source(
        Route::Relayed,
        "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2); CREATE TABLE _t_gho LIKE t;
         INSERT INTO _t_gho SELECT * FROM t",
    )?;
    let worker = streaming(&fixture, json!({"table-name": "t"}))?;
    worker.rest.pause("source")?;
    fixture
        .source
        .run("RENAME TABLE t TO _t_del, _t_gho TO t; DELETE FROM t WHERE id = 2")?;
    worker.rest.resume("source")?;
    changes_until(&fixture, &worker, "t", "t d {id:2} null").map(drop)
}

#[test]
fn a_table_from_another_database_is_not_taken_for_the_one_with_its_name_here() -> Result<()> {
    let mut fixture = Fixture::of_source(Route::Relayed, "CREATE TABLE t (id INT PRIMARY KEY, a INT)")?;
    let other = format!("{}_other", fixture.name);
    let worker = streaming(&fixture, json!({}))?;
    let outcome = (|| {
        fixture.source.run(&format!(
            "CREATE DATABASE {other}; CREATE TABLE {other}.t (id INT PRIMARY KEY, b INT);
             INSERT INTO {other}.t VALUES (1, 1); RENAME TABLE t TO {other}.old, {other}.t TO t"
        ))?;
        changes_until(&fixture, &worker, "t", "t r null {id:1,b:1}")?;
        fixture.source.run(&format!(
            "CREATE TABLE {other}.t (id INT PRIMARY KEY, c INT); CREATE TABLE copy LIKE {other}.t;
             INSERT INTO copy VALUES (1, 1)"
        ))?;
        assert_mentions(&failure_of(&worker, "source")?, &[".copy", "column 2 should be b"]);
        Ok(())
    })();
    fixture.source.run(&format!("DROP DATABASE {other}")).and(outcome)
}
