//! The worker's own life: its topics, stopping, being replaced, and losing Kafka.

use tidewire_testbed::{Endpoints, Kafka, create_orders, example_connectors};

use crate::support::*;

#[test]
fn it_keeps_its_state_in_compacted_topics_in_connects_forms() -> Result<()> {
    let scene = Scene::new("CREATE TABLE t (id INT PRIMARY KEY)")?;
    let worker = scene.worker()?;
    let created = worker.rest.create("source", &scene.source_config(json!({})))?;
    wait_until_streaming(&worker, "source")?;

    let last = |suffix: &str, key: &str| {
        let topic = format!("{}-{suffix}", scene.name);
        assert_eq!(scene.kafka.topic_setting(&topic, "cleanup.policy")?, "compact");
        wait_for(key, || {
            let found =
                scene.kafka.read(&topic, Isolation::Committed)?.into_iter().rfind(|r| r.key.as_deref() == Some(key));
            found.map(|record| record.value).ok_or_else(|| anyhow::anyhow!("it is not in {topic}"))
        })
    };
    assert_eq!(last("configs", "connector-source")?, json!({"properties": created["config"]}));
    assert_eq!(last("offsets", r#"["source",{"log":"binlog"}]"#)?["version"], 2);
    assert_eq!(last("state", &format!(r#"["source","snapshot:`{}`.`t`"]"#, scene.name))?["version"], 2);
    assert_eq!(last("status", "status-task-source-0")?["state"], "RUNNING");
    Ok(())
}

#[test]
fn it_refuses_topics_that_would_lose_its_state_or_that_a_later_release_wrote() -> Result<()> {
    let scene = Scene::new("")?;
    let configs = format!("{}-configs", scene.name);
    scene.kafka.create_topic(&configs, 1)?;
    assert_mentions(&format!("{:#}", scene.worker().err().unwrap()), &[&configs, "Set cleanup.policy=compact"]);

    scene.kafka.set_topic_setting(&configs, "cleanup.policy", "compact")?;
    scene.kafka.produce(&configs, [("tidewire-owner".into(), r#"{"format":2}"#.into())])?;
    assert_mentions(&format!("{:#}", scene.worker().err().unwrap()), &["format 2", "later release"]);
    Ok(())
}

/// With no key in the target and no transactions in Kafka, only a clean stop keeps rows from repeating.
#[test]
fn sigterm_drains_and_commits() -> Result<()> {
    const ROWS: usize = 60_000;
    let mut scene = Scene::new("CREATE TABLE t (id INT NOT NULL)")?;
    let properties = "exactly.once.source.support=disabled\noffset.flush.interval.ms=1h";
    let mut worker = scene.worker_with(properties)?;
    worker.rest.create("source", &scene.source_config(json!({"transaction.boundary.interval.ms": "30s"})))?;
    worker.rest.create(&scene.sink_name(), &scene.sink_config(json!({})))?;
    wait_until_streaming(&worker, "source")?;
    scene.source.run("INSERT INTO t VALUES (0)")?;
    scene.converge(&worker, "SELECT * FROM t")?;

    scene.source.run(&format!("INSERT INTO t SELECT n FROM {}", numbers(ROWS)))?;
    scene.kafka.wait_for_end(&scene.topic("t"), Isolation::Uncommitted, 5000)?;
    worker.process.signal(Signal::SIGTERM)?;
    assert!(worker.process.wait_for_exit()?.success());
    assert!(scene.kafka.end(&scene.topic("t"), Isolation::Uncommitted)? < ROWS as i64, "it must stop in mid-stream");

    let worker = scene.worker_with(properties)?;
    scene.converge(&worker, "SELECT COUNT(*), SUM(id), COUNT(DISTINCT id) FROM t")?;
    assert_eq!(scene.kafka.read(&scene.topic("t"), Isolation::Uncommitted)?.len(), ROWS + 1);
    Ok(())
}

#[test]
fn the_newest_worker_takes_over_and_the_older_one_stops() -> Result<()> {
    let mut scene = Scene::new("CREATE TABLE t (id INT PRIMARY KEY)")?;
    let mut older = scene.worker()?;
    older.rest.create("source", &scene.source_config(json!({})))?;
    older.rest.create(&scene.sink_name(), &scene.sink_config(json!({})))?;
    older.rest.pause(&scene.sink_name())?;

    let newer = scene.worker()?;
    assert!(older.process.wait_for_exit()?.success());
    newer.rest.wait_for_state(&scene.sink_name(), "PAUSED")?;
    scene.source.run("INSERT INTO t VALUES (1)")?;
    newer.rest.resume(&scene.sink_name())?;
    assert_eq!(scene.converge(&newer, "SELECT * FROM t")?, 1);
    Ok(())
}

/// On a broker of its own, which also frees the examples' fixed topic names.
#[test]
fn the_example_connectors_outlive_a_broker_that_is_killed() -> Result<()> {
    let mut kafka = Kafka::start()?;
    let mut scene = Scene::on(Endpoints { kafka: kafka.address().to_owned(), ..Endpoints::find()? }, "")?;
    let shop = scene.name.clone();
    for sql in [&mut scene.source, &mut scene.target] {
        sql.run(&format!("DROP DATABASE {shop}"))?;
        create_orders(sql, &shop)?;
    }
    scene.source.run("CALL fill(0, 1)")?;
    let worker = scene.worker()?;
    for body in example_connectors(&scene.servers)? {
        worker.rest.call("POST", "/connectors", &serde_json::from_str(&body.to_string().replace("shop", &shop))?)?;
    }
    scene.converge(&worker, "SELECT * FROM orders")?;

    kafka.kill();
    scene.source.run("CALL fill(1, 1)")?;
    for connector in ["orders-source", "orders-sink"] {
        assert_mentions(&retries_of(&worker, connector, 1)?, &[&format!("Kafka at {}", kafka.address())]);
    }
    assert_eq!(worker.rest.send("GET", "/health", b"")?.1["status"], "unhealthy");

    kafka.revive()?;
    assert_eq!(scene.converge(&worker, "SELECT * FROM orders")?, 2000);
    assert_eq!(scene.kafka.read(&format!("live.{shop}.orders"), Isolation::Committed)?.len(), 2000);
    worker.rest.pause("orders-source")
}
