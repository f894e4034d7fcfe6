//! Capture from a simulated cluster, which has several log streams and the formats of full OceanBase.

use tidewire_relay::{ClusterPlan, Disturbance, Release};

use super::*;
use crate::support::types;

const PARTITIONED: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT) PARTITION BY HASH (id) PARTITIONS 2";

fn plan(release: Release, is_eventful: bool) -> ClusterPlan {
    ClusterPlan {
        seed: 1,
        user_streams: if is_eventful { 3 } else { 2 },
        release,
        is_eventful,
    }
}

#[test]
fn every_type_arrives_in_the_formats_of_each_release() -> Result<()> {
    let wide = Vec::from_iter((0..70).map(|index| format!("c{index} INT"))).join(", ");
    let tables = format!(
        "{}; CREATE TABLE wide (price DECIMAL(9,2), day DATE, {wide}, body LONGTEXT, PRIMARY KEY (price, day))
         PARTITION BY KEY (price) PARTITIONS 4",
        types::table()
    );
    for release in [Release::V4_2, Release::V4_4] {
        let (mut fixture, _cluster) = Fixture::on_cluster(plan(release, true), &tables)?;
        let worker = capture(&mut fixture, json!({}))?;
        worker
            .rest
            .create(&fixture.sink_name(), &fixture.sink_config(json!({})))?;
        let first_nine = Vec::from_iter((0..9).map(|index| format!("c{} = {index}", 30 + index))).join(", ");
        fixture.source.run(&format!(
            "{}; {}; {};
             INSERT INTO wide (price, day, c1, body) SELECT n / 4, '2026-01-02', n, REPEAT('x', n * 700) FROM {};
             UPDATE wide SET c69 = 70000, c1 = NULL WHERE c1 < 9; UPDATE wide SET {first_nine} WHERE c1 > 20;
             UPDATE wide SET price = -price WHERE c1 = 15; DELETE FROM wide WHERE c1 = 16",
            types::insert(1),
            types::insert(11),
            types::CHANGES,
            numbers(30)
        ))?;
        assert_eq!(fixture.converge(&worker, "SELECT * FROM wide")?, 29);
        fixture.converge(&worker, &types::query(&[]))?;
        assert!(catch_up(&mut fixture, &worker)?["self_check"]["checked"].as_u64() >= Some(3));
    }
    Ok(())
}

#[test]
fn capture_goes_on_while_streams_and_replicas_come_and_go() -> Result<()> {
    let keyless = "CREATE TABLE ledger (n INT) PARTITION BY HASH (n) PARTITIONS 5";
    let (mut fixture, cluster) = Fixture::on_cluster(plan(Release::V4_3, true), &format!("{PARTITIONED}; {keyless}"))?;
    fixture.source.run("INSERT INTO t VALUES (1, 0), (2, 0)")?;
    let worker = capture(&mut fixture, json!({}))?;
    let sink = fixture.sink_config(json!({"auto.evolve": true}));
    worker.rest.create(&fixture.sink_name(), &sink)?;
    let write =
        |n: usize| format!("BEGIN; UPDATE t SET v = v + id; INSERT INTO ledger VALUES ({n}), ({n} + 1); COMMIT");
    for (round, disturbance) in Disturbance::ALL.into_iter().cycle().take(21).enumerate() {
        cluster.disturb(disturbance);
        fixture.source.run(&vec![write(round); 5].join(";"))?;
        if round % 7 == 6 {
            // Two faults at once can leave a stream with no replica that has the log.
            cluster.start_stopped_server();
            fixture.converge(&worker, "SELECT * FROM ledger")?;
            assert_eq!(worker.rest.task("source")?["metrics"]["retries"], 0);
            cluster.disturb(Disturbance::AddStream);
            while_stopped(
                &mut fixture,
                &worker,
                &format!("ALTER TABLE t ADD c{round} INT; {}", write(round)),
            )?;
        }
    }
    assert_eq!(fixture.converge(&worker, "SELECT * FROM ledger")?, 216);
    fixture.converge(&worker, "SELECT * FROM t")?;
    wait_for_progress(&worker, "source", |progress| {
        progress["self_check"]["ranges_checked"].as_u64() > Some(0)
    })?;

    call_without_body(&worker, "PUT", "/connectors/source/stop")?;
    wait_until("the task to be gone", || {
        Ok(worker.rest.get("/connectors/source/status")?["tasks"] == json!([]))
    })?;
    fixture.source.run(&write(0))?;
    cluster.recycle(1)?;
    worker.rest.resume("source")?;
    assert_mentions(&failure_of(&worker, "source")?, &["has been recycled"]);
    Ok(())
}

#[test]
fn a_stream_that_is_hidden_from_the_reader_is_caught() -> Result<()> {
    let (mut fixture, cluster) = Fixture::on_cluster(plan(Release::V4_3, false), PARTITIONED)?;
    fixture.source.run("INSERT INTO t VALUES (1, 0), (2, 0)")?;
    cluster.hide(1002);
    // DDL on the shared engine has a part in the hidden stream, and so would stop the reader by itself.
    cluster.keep_other_tables_apart(&tablets_of(&mut fixture)?);
    let worker = capture(&mut fixture, json!({}))?;
    let failure = wait_for("the self-check", || {
        fixture
            .source
            .run("UPDATE t SET v = v + 1 WHERE id = 1; UPDATE t SET v = v + 1 WHERE id = 2")?;
        let task = worker.rest.task("source")?;
        ensure!(task["state"] == "FAILED", "it is {task}");
        Ok(task["trace"].to_string())
    })?;
    assert_mentions(&failure, &["self-check failed", "has no change to them", "snapshot"]);

    // A transaction in both streams names the hidden one at once.
    restart_source(&worker)?;
    fixture.source.run("UPDATE t SET v = 0")?;
    wait_for_log(&worker, "has a part in log stream 1002")
}

fn restart_source(worker: &Worker) -> Result<()> {
    call_without_body(worker, "POST", "/connectors/source/restart?includeTasks=true").map(drop)
}

fn tablets_of(fixture: &mut Fixture) -> Result<Vec<u64>> {
    let query = format!(
        "SELECT p.tablet_id FROM oceanbase.__all_part p JOIN oceanbase.__all_table t ON t.table_id = p.table_id
         JOIN oceanbase.__all_database d ON d.database_id = t.database_id WHERE d.database_name = '{}'",
        fixture.name
    );
    let ids = fixture.source.rows(&query)?.concat().into_iter().flatten();
    ids.map(|id| Ok(id.parse()?)).collect()
}

#[test]
fn what_cannot_be_read_is_refused_by_name() -> Result<()> {
    let (mut fixture, cluster) = Fixture::on_cluster(plan(Release::V4_3, false), PARTITIONED)?;
    let worker = fixture.worker()?;
    let config = fixture.source_config(json!({"name": "checked"}));
    cluster.demand_tls(true);
    assert_mentions(
        &validation_error(&worker, &config, "hostname")?,
        &["demands TLS", "SSL_IO"],
    );
    cluster.demand_tls(false);
    cluster.set_version("5.7.25-OceanBase_CE-v4.5.0.0");
    assert_mentions(
        &validation_error(&worker, &config, "hostname")?,
        &["v4.5.0.0", "4.2 to 4.4"],
    );
    cluster.set_version(Release::V4_3.version());

    let obstacles = || {
        let report = worker
            .rest
            .call("PUT", "/connector-plugins/oceanbase-cdc/config/validate", &config)?;
        anyhow::Ok(report["obstacles"].to_string())
    };
    fixture.source.run("INSERT INTO t VALUES (1, 0), (2, 0)")?;
    assert_eq!(obstacles()?, "[]");
    wait_until("the recent log to be refused", || {
        cluster.write_compressed_entry(1002)?;
        Ok(obstacles()?.contains("log_storage_compress_all turns on (log stream 1002"))
    })
}

#[test]
fn a_sys_login_reads_the_catalogue_for_a_login_that_cannot() -> Result<()> {
    let (mut fixture, cluster) = Fixture::on_cluster(plan(Release::V4_3, false), PARTITIONED)?;
    let user = fixture.name.clone();
    fixture.source.run(&format!(
        "CREATE USER {user}; GRANT SELECT ON t TO {user}; INSERT INTO t VALUES (1, 0);
         CREATE TABLE closed (id INT PRIMARY KEY)"
    ))?;
    let login = json!({"username": format!("{user}@tenant"), "password": "", "topic": fixture.topic("all")});
    let worker = fixture.worker()?;
    let refusal = validation_error(&worker, &fixture.source_config(login.clone()), "hostname")?;
    assert_mentions(&refusal, &["sys.username"]);

    let sys = json!({"sys.username": "root@sys", "sys.port": cluster.database.port});
    worker.rest.create("source", &fixture.source_config(with(login, sys)))?;
    catch_up(&mut fixture, &worker)?;
    fixture
        .source
        .run("INSERT INTO closed VALUES (1); ALTER TABLE t ADD w INT; INSERT INTO t VALUES (2, 0, 7)")?;
    assert_eq!(
        summary(&fixture.changes("all", 2)?),
        ["t r null {id:1,v:0}", "t c null {id:2,v:0,w:7}"]
    );
    fixture.source.run(&format!("DROP USER {user}"))
}
