//! Debezium's configs and offsets.

use anyhow::Context;
use tidewire_testbed::{debezium_source, start_connect_with_debezium};

use crate::support::*;

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";

#[test]
fn a_debezium_config_is_accepted_with_debeziums_defaults() -> Result<()> {
    let mut fixture = Fixture::new(
        "CREATE TABLE t (id INT PRIMARY KEY, price DECIMAL(5,2), secret TEXT); CREATE TABLE other LIKE t",
    )?;
    fixture
        .source
        .run("INSERT INTO t VALUES (1, 2.56, 'x'); INSERT INTO other SELECT * FROM t")?;
    let worker = fixture.worker()?;
    let name = &fixture.name;
    let lists = json!({
        "database.include.list": "", "table.include.list": format!(r"{}\.T, nothing", name.to_uppercase()), "column.exclude.list": r".*\.secret",
        "include.schema.changes": "", "database.ssl.mode": "", "key.converter": JSON, "key.converter.schemas.enable": false, "value.converter": JSON,
    });
    let config = with(debezium_source(&fixture.servers, name, name), lists);
    worker.rest.create("source", &config)?;
    wait_until_streaming(&worker, "source")?;
    fixture.source.run("DELETE FROM t; ALTER TABLE t ADD n INT")?;

    let records = fixture.kafka.wait_for_records(&fixture.topic("t"), 3)?;
    assert_eq!(records[0].key.as_deref(), Some(r#"{"id":1}"#));
    assert_eq!(records[0].value["payload"]["after"], json!({"id": 1, "price": "AQA="}));
    assert_eq!(records[2].value, Value::Null);
    assert_mentions(
        &fixture.kafka.wait_for_records(name, 1)?[0].value.to_string(),
        &["ALTER TABLE t ADD n"],
    );
    assert!(
        !worker
            .rest
            .get("/connectors/source/topics")?
            .to_string()
            .contains("other")
    );

    for (key, value, words) in [
        ("column.mask.with.12.chars", "a.b.c", "MaskField"),
        ("column.mask.hash.SHA-256.with.salt.x", "a.b.c", "MaskField"),
        ("column.truncate.to.3.chars", "a.b.c", "not supported"),
        ("snapshot.select.statement.overrides", "a.b", "has no query"),
        ("skipped.operations", "d", "expected"),
        ("table.whitelist", "a.b", "unknown key"),
        ("snapshot.mode", "always", "expected"),
        ("database.password", "wrong", "Access denied"),
        ("table.include.list", "a.b", "no table matches"),
    ] {
        assert_mentions(
            &validation_error(&worker, &with(config.clone(), json!({key: value})), key)?,
            &[words],
        );
    }
    Ok(())
}

/// The test writes the offsets itself, in the shapes that Debezium uses.
#[test]
fn a_debezium_offset_is_taken_over_or_refused_with_the_cause() -> Result<()> {
    let mut fixture =
        Fixture::new("CREATE TABLE t (id INT PRIMARY KEY, b INT, a INT); INSERT INTO t VALUES (1, 0, 0)")?;
    let worker = fixture.worker()?;
    let name = fixture.name.clone();
    let status = fixture.source.rows("SHOW BINARY LOG STATUS")?.remove(0);
    let place = json!({"file": status[0], "pos": status[1], "gtids": status[4]});
    // A CREATE TABLE IF NOT EXISTS, which applications run at each start, does not describe the table that already
    // exists.
    fixture.source.run(
        "CREATE TABLE IF NOT EXISTS t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t (id, a, b) VALUES (2, 10, 20)",
    )?;
    let create = |connector: &str, offset: Value, mode: &str| {
        fixture.kafka.produce(
            &format!("{name}-offsets"),
            [(
                json!([connector, {"server": name}]).to_string(),
                with(place.clone(), offset).to_string(),
            )],
        )?;
        let more = json!({"snapshot.mode": mode, "topic": format!("{name}.{connector}")});
        worker
            .rest
            .create(connector, &with(debezium_source(&fixture.servers, &name, &name), more))
            .map(drop)
    };
    let rows = |connector: &str, count| {
        let records = fixture.kafka.wait_for_records(&format!("{name}.{connector}"), count)?;
        anyhow::Ok(Vec::from_iter(
            records.into_iter().map(|mut record| record.value["after"].take()),
        ))
    };
    let second = json!({"id": 2, "b": 20, "a": 10});
    for (connector, offset) in [("plain", json!({})), ("switched", json!({"file": "other.000001"}))] {
        create(connector, offset, "initial")?;
        assert_eq!(rows(connector, 1)?, std::slice::from_ref(&second));
    }
    create(
        "unfinished",
        json!({"snapshot": "INITIAL", "snapshot_completed": false}),
        "initial",
    )?;
    assert_eq!(rows("unfinished", 2)?[0]["id"], 1);
    create(
        "finished",
        json!({"snapshot": "INITIAL", "snapshot_completed": true}),
        "initial_only",
    )?;
    let progress = wait_for("its end", || {
        Some(worker.rest.task("finished")?["progress"].take())
            .filter(|progress| progress["phase"] == "finished")
            .context("it is reading")
    })?;
    assert_eq!(progress["rows_since_start"], 0);
    for (connector, offset, words) in [
        (
            "blocking",
            json!({"snapshot": "BLOCKING", "snapshot_completed": false}),
            "blocking",
        ),
        (
            "inside",
            json!({"file": "other.000001", "row": 1, "event": 2}),
            "no binlog file",
        ),
        ("behind", json!({"pos": 4, "row": 1, "event": 2}), "another server's"),
    ] {
        create(connector, offset, "no_data")?;
        assert_mentions(&failure_of(&worker, connector)?, &["Debezium's offset", words]);
    }

    let path = "/connectors/plain/offsets";
    call_without_body(&worker, "PUT", "/connectors/plain/stop")?;
    worker.rest.call("PATCH", path, &worker.rest.get(path)?)?;
    worker.rest.call(
        "PATCH",
        path,
        &json!({"offsets": [{"partition": {"server": name}, "offset": null}]}),
    )?;
    let left = worker.rest.get(path)?["offsets"].take();
    assert_eq!(
        (left.as_array().unwrap().len(), &left[0]["partition"]),
        (1, &json!({"log": "binlog"}))
    );
    Ok(())
}

#[test]
#[ignore = "starts Debezium"]
fn tidewire_takes_over_a_debezium_cluster_and_resumes_from_its_offset() -> Result<()> {
    const ROWS: usize = 60_000;
    for is_cut_off in [false, true] {
        let mut fixture = Fixture::new(
            "CREATE TABLE t (id INT PRIMARY KEY, price DECIMAL(5,2) NOT NULL); INSERT INTO t VALUES (1, 0)",
        )?;
        let name = fixture.name.clone();
        let topic = fixture.topic("t");
        let mut connect = start_connect_with_debezium(&fixture.servers.kafka, &name)?;
        let slow = json!({"max.batch.size": 50, "max.queue.size": 100, "poll.interval.ms": 10});
        let created = connect
            .rest
            .create("source", &with(debezium_source(&fixture.servers, &name, &name), slow))?;
        fixture.changes("t", 1)?;
        let last = if is_cut_off { ROWS } else { 10 };
        fixture.source.run(&format!(
            "INSERT INTO t SELECT n, 2.56 FROM {} WHERE n > 1 ORDER BY n",
            numbers(last)
        ))?;
        fixture
            .kafka
            .wait_for_end(&topic, Isolation::Uncommitted, last.min(2000) as i64)?;

        let mut properties = format!("key.converter={JSON}\nvalue.converter={JSON}\n");
        properties += "key.converter.schemas.enable=false\nvalue.converter.schemas.enable=false\n";
        properties
            .extend(["config", "offset", "status"].map(|store| format!("{store}.storage.topic={name}-{store}\n")));
        for group in [name.clone(), format!("{name}-other")] {
            let refused = fixture
                .worker_with(&format!("{properties}group.id={group}"))
                .err()
                .expect("it is refused");
            assert_mentions(
                &format!("{refused:#}"),
                &["Kafka Connect cluster", "Stop all of its workers"],
            );
        }
        connect.process.signal(Signal::SIGTERM)?;
        connect.process.wait_for_exit()?;
        let theirs = fixture.kafka.read(&topic, Isolation::Committed)?;
        assert!(
            !is_cut_off || theirs.len() < ROWS,
            "it must stop inside the transaction"
        );

        fixture
            .source
            .run(&format!("INSERT INTO t VALUES ({last} + 1, 2.56)"))?;
        let worker = fixture.worker_with(&properties)?;
        assert_eq!(worker.rest.get("/connectors/source/config")?, created["config"]);
        wait_until_streaming(&worker, "source")?;
        fixture
            .source
            .run(&format!("INSERT INTO t VALUES ({last} + 2, 2.56)"))?;
        let all = wait_for("the last row", || {
            let all = fixture.kafka.read(&topic, Isolation::Committed)?;
            ensure!(
                column(&all, "id").last() == Some(&(last as u64 + 2)),
                "it has {}",
                all.len()
            );
            Ok(all)
        })?;
        let ours = &all[theirs.len()..];
        assert!(
            ours.iter().all(|record| record.value["op"] == "c"
                && record.value["after"]["price"] == theirs[1].value["after"]["price"])
        );
        let first = column(ours, "id")[0] as usize;
        // Only the rows of Debezium's last binlog event, which has 8 KB, may be repeated.
        assert!(
            (theirs.len().saturating_sub(1100)..=theirs.len() + 1).contains(&first),
            "{first} follows {}",
            theirs.len()
        );
        assert_counts_to(
            last + 2,
            &[column(&theirs[..first - 1], "id"), column(ours, "id")].concat(),
        );
    }
    Ok(())
}
