//! What a sink learns from its source's checkpoints: the order of partitions, and whether a record is missing.

use crate::support::*;

const HEADER: &str = "__tidewire.checkpoint";

fn three_partitions() -> Value {
    json!({"topic.creation.default.partitions": 3})
}

/// Returns the name of the `checkpoints` or the `history` topic of the source that wrote `record`.
fn topic_of_source(kind: &str, record: &Record) -> String {
    format!(
        "_tidewire-{kind}-{}",
        record.checkpoint.as_ref().unwrap().split('.').nth(1).unwrap()
    )
}

/// Stops the sink, sets one of its offsets, and resumes it.
fn move_sink(fixture: &Fixture, worker: &Worker, topic: &str, offset: i64) -> Result<()> {
    let sink = fixture.sink_name();
    call_without_body(worker, "PUT", &format!("/connectors/{sink}/stop"))?;
    let entry = json!({"partition": {"kafka_topic": topic, "kafka_partition": 0}, "offset": {"kafka_offset": offset}});
    let path = format!("/connectors/{sink}/offsets");
    wait_for("the move", || {
        worker.rest.call("PATCH", &path, &json!({"offsets": [entry]}))
    })?;
    worker.rest.resume(&sink)
}

#[test]
fn keys_that_move_between_partitions_end_with_their_newest_rows() -> Result<()> {
    let tables = "CREATE TABLE numbered (id INT PRIMARY KEY, v INT);
                  CREATE TABLE named (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v INT)";
    let mut fixture = Fixture::new(tables)?;
    let numbered = fixture.topic("numbered");
    let named = fixture.topic("named");
    let rows = numbers(1000);
    fixture.source.run(&format!(
        "INSERT INTO numbered SELECT n, 0 FROM {rows}; INSERT INTO named SELECT CONCAT('k', n), 0 FROM {rows}"
    ))?;
    let worker = fixture.capture(three_partitions())?;
    wait_until_streaming(&worker, "source")?;
    fixture.source.run(
        "UPDATE numbered SET v = 1; UPDATE named SET v = 1; UPDATE named SET k = UPPER(k);
         DELETE FROM named WHERE k LIKE '%7'; INSERT INTO named VALUES ('k7', 2), ('k17', 2), ('k27', 2)",
    )?;
    fixture.kafka.wait_for_records(&numbered, 2000)?;
    fixture.kafka.add_partitions(&numbered, 4)?;
    wait_until("the source to use the new partition", || {
        fixture.source.run("UPDATE numbered SET v = v + 1 WHERE id <= 20")?;
        let records = fixture.kafka.read(&numbered, Isolation::Committed)?;
        Ok(records.iter().any(|record| record.partition == 3))
    })?;
    fixture.source.run("UPDATE numbered SET v = -id")?;

    // Both sinks start behind. The second has no checkpoints for these rows, as if they had expired.
    let checkpoints = topic_of_source("checkpoints", &fixture.kafka.wait_for_records(&named, 1)?[0]);
    for round in 0..2 {
        let sink = format!("{}-{round}", fixture.sink_name());
        let options = json!({"tasks.max": 3, "buffer-flush.buffer-size": 10, "consumer.override.max.poll.records": 50});
        worker.rest.create(&sink, &fixture.sink_config(options))?;
        fixture.converge(&worker, "SELECT * FROM numbered")?;
        assert_eq!(fixture.converge(&worker, "SELECT * FROM named")?, 903);
        wait_until("the sink to have read everything", || {
            let status = worker.rest.get(&format!("/connectors/{sink}/status"))?;
            let tasks = status["tasks"].as_array().unwrap();
            Ok(tasks.iter().all(|task| task["metrics"]["lag_records"] == 0))
        })?;
        fixture
            .source
            .same_rows(&mut fixture.target, "SELECT * FROM numbered")?;
        fixture.source.same_rows(&mut fixture.target, "SELECT * FROM named")?;
        worker.rest.delete(&sink)?;
        fixture.target.run("DELETE FROM numbered; DELETE FROM named")?;
        let end = fixture.kafka.end(&checkpoints, Isolation::Committed)?;
        fixture.kafka.delete_before(&checkpoints, end)?;
    }
    Ok(())
}

/// The older records have no header, so only their partitions' ends show that they come first.
#[test]
fn records_from_before_checkpoints_are_written_before_the_later_ones_of_a_text_key() -> Result<()> {
    let mut fixture = Fixture::new("CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v INT)")?;
    fixture
        .source
        .run(&format!("INSERT INTO t SELECT CONCAT('k', n), 0 FROM {}", numbers(900)))?;
    let worker = fixture.capture(with(three_partitions(), json!({"checkpoints.enable": false})))?;
    wait_until_streaming(&worker, "source")?;
    fixture.source.run("UPDATE t SET v = 1")?;
    fixture.changes("t", 1800)?;
    let config = fixture.source_config(three_partitions());
    worker.rest.call("PUT", "/connectors/source/config", &config)?;
    wait_until("a record with a checkpoint", || {
        fixture.source.run("UPDATE t SET v = v + 1 WHERE k = 'k1'")?;
        let records = fixture.kafka.read(&fixture.topic("t"), Isolation::Committed)?;
        Ok(records.iter().any(|record| record.checkpoint.is_some()))
    })?;
    fixture.source.run("UPDATE t SET k = UPPER(k), v = -1")?;
    fixture.changes("t", 4500)?;

    let options = json!({"tasks.max": 3, "consumer.override.max.poll.records": 50});
    worker
        .rest
        .create(&fixture.sink_name(), &fixture.sink_config(options))?;
    assert_eq!(fixture.converge(&worker, "SELECT * FROM t")?, 900);
    Ok(())
}

#[test]
fn a_repeated_record_and_a_replay_across_a_truncate_stop_the_sink() -> Result<()> {
    let mut fixture = Fixture::new("CREATE TABLE t (id INT PRIMARY KEY, v INT)")?;
    let topic = fixture.topic("t");
    let sink = fixture.sink_name();
    fixture.source.run("INSERT INTO t VALUES (1, 0)")?;
    let worker = fixture.capture(json!({}))?;
    worker.rest.create(&sink, &fixture.sink_config(json!({})))?;
    fixture.converge(&worker, "SELECT * FROM t")?;
    fixture.source.run("UPDATE t SET v = 1")?;
    fixture.converge(&worker, "SELECT * FROM t")?;

    let first = fixture.kafka.wait_for_records(&topic, 2)?.remove(0);
    let repeat_at = fixture.kafka.end(&topic, Isolation::Uncommitted)?;
    let header = (HEADER, first.checkpoint.as_deref().unwrap());
    fixture
        .kafka
        .produce_with_header(&topic, (&first.key_bytes, &first.value_bytes), header)?;
    let place = format!("offset {repeat_at} of {topic} partition 0");
    assert_mentions(&failure_of(&worker, &sink)?, &[&place, "repeated on the way"]);
    fixture.source.same_rows(&mut fixture.target, "SELECT * FROM t")?;

    // The error for an event says how to skip it.
    fixture.source.run("TRUNCATE t; INSERT INTO t VALUES (2, 0)")?;
    move_sink(&fixture, &worker, &topic, repeat_at + 1)?;
    let failure_with = |words: &str| {
        wait_for(words, || {
            let trace = failure_of(&worker, &sink)?;
            ensure!(trace.contains(words), "{trace}");
            Ok(trace)
        })
    };
    let trace = failure_with("To skip the event")?;
    let history = topic_of_source("history", &first);
    assert_mentions(&trace, &[&history]);
    fixture.target.run("DELETE FROM t")?;
    move_sink(&fixture, &worker, &history, trace.rsplit(' ').next().unwrap().parse()?)?;
    wait_for("the row after the TRUNCATE", || {
        fixture.source.same_rows(&mut fixture.target, "SELECT * FROM t")
    })?;

    move_sink(&fixture, &worker, &topic, 0)?;
    assert_mentions(&failure_with("is from before DDL")?, &["offset 0 of"]);
    assert_eq!(fixture.source.same_rows(&mut fixture.target, "SELECT * FROM t")?, 1);
    Ok(())
}

/// Compaction removes the record, and the topic then claims that it has never been compacted.
#[test]
#[ignore = "waits for the broker's log cleaner"]
fn a_record_that_is_removed_from_a_topic_is_named() -> Result<()> {
    let mut fixture = Fixture::new("CREATE TABLE t (id INT PRIMARY KEY, v INT)")?;
    let topic = fixture.topic("t");
    fixture.source.run("INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")?;
    let worker = fixture.capture(json!({
        "topic.creation.default.cleanup.policy": "compact",
        "topic.creation.default.segment.ms": 1,
        "topic.creation.default.min.cleanable.dirty.ratio": 0,
    }))?;
    wait_until_streaming(&worker, "source")?;
    wait_until("the snapshot's second row to be removed", || {
        fixture.source.run("UPDATE t SET v = v + 1 WHERE id = 2; DO SLEEP(1)")?;
        let records = fixture.kafka.read(&topic, Isolation::Committed)?;
        Ok(records.iter().filter(|record| record.value["op"] == "r").count() == 2)
    })?;
    let sink = fixture.sink_name();
    worker.rest.create(&sink, &fixture.sink_config(json!({})))?;
    assert_eq!(fixture.converge(&worker, "SELECT * FROM t")?, 3);
    worker.rest.delete(&sink)?;

    fixture.target.run("DELETE FROM t")?;
    fixture.kafka.set_topic_setting(&topic, "cleanup.policy", "delete")?;
    let sink = format!("{sink}-2");
    worker.rest.create(&sink, &fixture.sink_config(json!({})))?;
    let missing = format!("offset 1 of {topic} partition 0 is missing");
    assert_mentions(&failure_of(&worker, &sink)?, &[&missing]);
    Ok(())
}
