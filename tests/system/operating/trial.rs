//! `tidewire check --trial`.

use std::process::Command;

use tempfile::TempDir;
use tidewire_relay::{ClusterPlan, Release};
use tidewire_testbed::{Process, free_port};

use crate::support::*;

const TABLE: &str = "CREATE TABLE payroll (id INT PRIMARY KEY)";
const PASSWORD: &str = "Hunter2-pw";

on_routes! {
    a_trial_passes_and_running_connectors_do_not_notice_it: [direct, relayed, redo],
    a_missing_privilege_names_the_grant: [direct, redo],
}

/// Runs a trial, and returns its exit code and its output. Checks that the report has none of the test's names, and
/// that no scratch table is left.
fn trial(fixture: &mut Fixture, config: &Value, flags: &[&str]) -> Result<(i32, String)> {
    let arguments = [&["check", "--trial", "--no-kafka", "c.json"], flags].concat();
    let (code, printed) = run_to_end(&arguments, &[("c.json", config.to_string().as_bytes())])?;
    let report = printed.split_once("----- Trial report").expect(&printed).1;
    for secret in [&fixture.name, "payroll", PASSWORD, "127.0.0.1", "localhost", "root"] {
        assert!(!report.contains(secret), "{secret} is in {report}");
    }
    assert_eq!(table_names(fixture)?, ["payroll"], "{printed}");
    println!("{printed}");
    Ok((code, printed))
}

fn table_names(fixture: &mut Fixture) -> Result<Vec<String>> {
    Ok(fixture
        .source
        .rows("SHOW TABLES")?
        .into_iter()
        .flatten()
        .flatten()
        .collect())
}

#[test]
fn a_trial_passes_on_a_cluster() -> Result<()> {
    let plan = ClusterPlan {
        seed: 1,
        user_streams: 3,
        release: Release::V4_4,
        is_eventful: true,
    };
    let (mut fixture, _cluster) = Fixture::on_cluster(plan, TABLE)?;
    let config = fixture.source_config(json!({}));
    let (code, printed) = trial(&mut fixture, &config, &[])?;
    assert_eq!(code, 0, "{printed}");
    assert_mentions(&printed, &["ok      redo      changes after TRUNCATE"]);
    Ok(())
}

fn a_trial_passes_and_running_connectors_do_not_notice_it(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_both(route, TABLE)?;
    let worker = fixture.capture(json!({}))?;
    let sink = fixture.sink_config(json!({"auto.create": true, "auto.evolve": true}));
    worker.rest.create(&fixture.sink_name(), &sink)?;
    wait_until_streaming(&worker, "source")?;
    // The trial must not take this server id, or be narrowed by these options.
    let running = json!({"server-id": fastrand::u32(1000..60_000), "include.schema.changes": true});
    let tail = fixture.tail(with(running.clone(), json!({"scan.startup.mode": "latest-offset"})))?;
    let narrow = json!({"table-name": "payroll", "column.include.list": ".*id", "metadata.columns": "op_ts"});
    let config = fixture.source_config(with(running, narrow));
    let (code, printed) = trial(&mut fixture, &config, &[])?;
    assert_eq!(code, 0, "{printed}");
    let (read, other) = if route == Route::Redo {
        ("redo", "binlog")
    } else {
        ("binlog", "redo")
    };
    assert_mentions(
        &printed,
        &[
            &format!("creates the table `{}`.`_tidewire_trial_", fixture.name),
            &format!("Tidewire: {}", env!("CARGO_PKG_VERSION")),
            &format!("Log {other}: not available"),
            &format!("ok      {read:<9} changes after TRUNCATE"),
            "ok      snapshot  all rows after DDL",
            "The trial passed",
        ],
    );
    // The relay's database is MySQL, where a LOB that the log may have left out cannot be read as of its commit.
    assert_eq!(printed.contains("Not compared"), route == Route::Relayed, "{printed}");
    fixture.source.run("INSERT INTO payroll VALUES (1)")?;
    assert_eq!(tail.changes(1)?[0]["after"], json!({"id": 1}));
    fixture.converge(&worker, "SELECT * FROM payroll")?;
    assert!(fixture.target.rows("SHOW TABLES LIKE '%trial%'")?.is_empty());
    Ok(())
}

fn a_missing_privilege_names_the_grant(route: Route) -> Result<()> {
    let mut fixture = Fixture::of_source(route, TABLE)?;
    let name = fixture.name.clone();
    let user = format!("u{name}");
    let log_grant = match route {
        Route::Redo => "SELECT ON oceanbase.*",
        _ => "REPLICATION SLAVE, REPLICATION CLIENT ON *.*",
    };
    fixture.source.run(&format!(
        "CREATE USER {user} IDENTIFIED BY '{PASSWORD}'; GRANT {log_grant} TO {user};
         GRANT SELECT, CREATE ON {name}.* TO {user}"
    ))?;
    let config = fixture.source_config(json!({"username": user, "password": PASSWORD}));
    // The login could create the table, but not drop it.
    let (code, printed) = trial(&mut fixture, &config, &[])?;
    assert!(code == 1 && !printed.contains("creates the table"), "{printed}");
    let grant = printed.split_once("c.json: A trial needs: ").expect(&printed).1;
    fixture.source.run(grant.lines().next().unwrap())?;
    let (code, printed) = trial(&mut fixture, &config, &[])?;
    fixture.source.run(&format!("DROP USER {user}"))?;
    assert_eq!(code, 0, "{printed}");
    Ok(())
}

#[test]
fn a_log_that_lacks_ddl_or_values_fails_the_trial() -> Result<()> {
    let mut fixture = Fixture::of_source(Route::Relayed, TABLE)?;
    let config = fixture.source_config(json!({}));
    fixture.relay().set(|faults| faults.hides_ddl = true)?;
    let (code, printed) = trial(&mut fixture, &config, &[])?;
    assert_eq!(code, 1);
    assert_mentions(
        &printed,
        &["ok      binlog    rollbacks", "FAILED  binlog    ADD COLUMN"],
    );

    fixture.relay().set(|faults| {
        faults.hides_ddl = false;
        faults.drops_bytes_of = Some(tidewire_relay::YEAR);
    })?;
    let (code, printed) = trial(&mut fixture, &config, &[])?;
    assert_eq!(code, 1);
    assert_mentions(
        &printed,
        &["FAILED  binlog    inserts", "ok      snapshot", "The trial FAILED"],
    );
    Ok(())
}

#[test]
fn a_trial_fails_with_no_log_or_no_login() -> Result<()> {
    let mut fixture = Fixture::of_source(Route::Redo, TABLE)?;
    let config = fixture.source_config(json!({"rpc-port": free_port()?, "scan.startup.mode": "snapshot"}));
    let (code, printed) = trial(&mut fixture, &config, &[])?;
    assert_eq!(code, 1);
    assert_mentions(
        &printed,
        &["Log redo: not available", "rpc-port", "FAILED  Logs: none can be read"],
    );
    let (code, printed) = trial(&mut fixture, &with(config, json!({"password": PASSWORD})), &[])?;
    assert_eq!(code, 1);
    assert_mentions(
        &printed,
        &["FAILED  the trial stopped", "Access denied for user '<user>'"],
    );
    Ok(())
}

#[test]
fn a_debezium_config_is_tried_in_the_named_database_and_a_sink_is_not_tried() -> Result<()> {
    let mut fixture = Fixture::new(TABLE)?;
    let database = format!("{} `{{}}'.x", fixture.name);
    let quoted = tidewire_oceanbase_sql::sql::name(&database);
    fixture.source.run(&format!("CREATE DATABASE {quoted}"))?;
    let server = fixture.source_server();
    let config = json!({
        "connector.class": "io.debezium.connector.mysql.MySqlConnector", "topic.prefix": "p",
        "database.hostname": server.host, "database.port": server.port, "database.user": server.user,
        "database.password": server.password, "database.include.list": fixture.name,
    });
    let (code, printed) = trial(&mut fixture, &config, &["--trial-database", &database])?;
    let left = fixture.source.rows(&format!("SHOW TABLES FROM {quoted}"))?;
    fixture.source.run(&format!("DROP DATABASE {quoted}"))?;
    assert!(code == 0 && left.is_empty() && printed.contains(&quoted), "{printed}");

    let sink = fixture.sink_config(json!({})).to_string();
    let (code, printed) = run_to_end(
        &["check", "--trial", "--no-kafka", "s.json"],
        &[("s.json", sink.as_bytes())],
    )?;
    assert!(code == 0 && printed.contains("s.json: it has no trial"), "{printed}");
    Ok(())
}

/// Starts a trial through the relay, and waits until the relay holds the first statement that contains `words`.
fn start_until(fixture: &Fixture, words: &str) -> Result<(Process, TempDir)> {
    let directory = TempDir::new()?;
    let config = directory.path().join("c.json");
    std::fs::write(&config, fixture.source_config(json!({})).to_string())?;
    fixture
        .relay()
        .set(|faults| faults.holds_queries = Some(words.into()))?;
    let mut command = Command::new(BINARY);
    command.args(["check", "--trial", "--no-kafka"]).arg(config);
    let process = Process::start("tidewire", &mut command, &directory.path().join("output"))?;
    fixture.relay().wait_for_held_query()?;
    Ok((process, directory))
}

/// The source cannot notice a TRUNCATE that the log lacks, so only the comparison with SQL finds this.
#[test]
fn a_difference_that_the_source_does_not_notice_fails_the_trial() -> Result<()> {
    let fixture = Fixture::of_source(Route::Relayed, TABLE)?;
    let (mut process, _directory) = start_until(&fixture, "TRUNCATE TABLE")?;
    fixture.relay().set(|faults| {
        faults.hides_ddl = true;
        faults.holds_queries = None;
    })?;
    assert_eq!(process.wait_for_exit()?.code(), Some(1));
    assert_mentions(&process.log(), &["expected Truncate DDL, and captured nothing"]);
    Ok(())
}

#[test]
fn an_interrupt_drops_the_table_and_a_second_one_prints_the_drop() -> Result<()> {
    for is_repeated in [false, true] {
        let mut fixture = Fixture::of_source(Route::Relayed, TABLE)?;
        let (mut process, _directory) = start_until(&fixture, "ROLLBACK TO SAVEPOINT")?;
        let tables = table_names(&mut fixture)?;
        process.signal(Signal::SIGINT)?;
        // The DROP waits for the open transaction, for as long as the relay holds its statement.
        let waiting = format!(
            "SELECT COUNT(*) FROM information_schema.processlist WHERE db = '{}' AND info LIKE 'DROP TABLE%'",
            fixture.name
        );
        wait_until("the DROP", || Ok(fixture.source.value::<u32>(&waiting)? == 1))?;
        if is_repeated {
            process.signal(Signal::SIGINT)?;
            process.wait_for_exit()?;
        }
        fixture.relay().set(|faults| faults.holds_queries = None)?;
        assert_eq!(process.wait_for_exit()?.code(), Some(1));
        if is_repeated {
            let statement = format!("Run: DROP TABLE IF EXISTS `{}`.`{}`", fixture.name, tables[0]);
            assert_mentions(&process.log(), &[&statement]);
        } else {
            assert_mentions(&process.log(), &["has been dropped", "it was interrupted"]);
            assert_eq!(table_names(&mut fixture)?, ["payroll"]);
        }
    }
    Ok(())
}
