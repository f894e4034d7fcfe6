//! Another producer's topic is created again, compacted or given more partitions while its sink is behind.

use std::ops::Range;

use crate::sink::{Message, delete, insert, restart, wait_for_rows};
use crate::support::*;

/// Creates a fixture whose target has these tables, each with a key `id` and a number `v`.
fn fixture_with(tables: &[&str]) -> Result<Fixture> {
    let create = |table| format!("CREATE TABLE {table} (id INT PRIMARY KEY, v INT)");
    Fixture::new(&Vec::from_iter(tables.iter().map(create)).join("; "))
}

fn keyed(id: u32, (_, value): Message) -> Message {
    (json!({"id": id}).to_string(), value)
}

fn rows(ids: Range<u32>, v: u32) -> impl Iterator<Item = Message> {
    ids.map(move |id| keyed(id, insert(json!({"id": id, "v": v}))))
}

fn sink_name(fixture: &Fixture, table: &str) -> String {
    format!("{}-{table}", fixture.name)
}

fn create_sink(fixture: &Fixture, worker: &Worker, topic: &str, table: &str, more: Value) -> Result<()> {
    let config = json!({"topics.regex": fixture.topic(topic), "table-name": table});
    let config = fixture.sink_config(with(config, more));
    worker.rest.create(&sink_name(fixture, table), &config).map(drop)
}

fn stop(worker: &Worker, sink: &str) -> Result<()> {
    call_without_body(worker, "PUT", &format!("/connectors/{sink}/stop")).map(drop)
}

/// Stops the sink, removes its offsets in these partitions, and resumes it.
fn read_from_beginning(worker: &Worker, sink: &str, topic: &str, partitions: Range<i32>) -> Result<()> {
    stop(worker, sink)?;
    let removal = |number| json!({"partition": {"kafka_topic": topic, "kafka_partition": number}, "offset": null});
    let body = json!({"offsets": Value::from_iter(partitions.map(removal))});
    worker
        .rest
        .call("PATCH", &format!("/connectors/{sink}/offsets"), &body)?;
    worker.rest.resume(sink)
}

/// Waits until the table has `count` rows in which `v` has this value, and no other row.
fn wait_for_table(fixture: &mut Fixture, table: &str, count: u32, v: u32) -> Result<()> {
    let query = format!("SELECT COUNT(*), v FROM {table} GROUP BY v");
    wait_for_rows(&mut fixture.target, &query, &[&format!("{count} {v}")])
}

#[test]
fn a_topic_that_is_created_again_stops_the_sinks_that_had_read_it() -> Result<()> {
    let tables = ["stopped", "at_least_once", "running"];
    let mut fixture = fixture_with(&[&tables[..], &["unused"]].concat())?;
    let [topic, unused_topic] = ["t", "unused"].map(|name| fixture.topic(name));
    fixture.kafka.create_topic(&topic, 3)?;
    fixture.kafka.create_topic(&unused_topic, 1)?;
    let worker = fixture.worker()?;
    create_sink(&fixture, &worker, "t", "stopped", json!({}))?;
    let at_least_once = json!({"delivery.guarantee": "at-least-once"});
    create_sink(&fixture, &worker, "t", "at_least_once", at_least_once)?;
    create_sink(&fixture, &worker, "t", "running", json!({}))?;
    create_sink(&fixture, &worker, "unused", "unused", json!({}))?;
    worker.rest.wait_for_state(&sink_name(&fixture, "unused"), "RUNNING")?;
    fixture.kafka.produce(&topic, rows(0..100, 1))?;
    for table in tables {
        wait_for_table(&mut fixture, table, 100, 1)?;
    }
    for table in &tables[..2] {
        stop(&worker, &sink_name(&fixture, table))?;
    }

    for topic in [&topic, &unused_topic] {
        fixture.kafka.delete_topic(topic)?;
        fixture.kafka.create_topic(topic, 2)?;
        fixture.kafka.produce(topic, rows(0..500, 2))?;
    }
    for table in &tables[..2] {
        worker.rest.resume(&sink_name(&fixture, table))?;
    }
    for table in tables {
        let sink = sink_name(&fixture, table);
        assert_mentions(&failure_of(&worker, &sink)?, &[&topic, "was deleted and created again"]);
        read_from_beginning(&worker, &sink, &topic, 0..2)?;
    }
    for table in tables.into_iter().chain(["unused"]) {
        wait_for_table(&mut fixture, table, 500, 2)?;
    }
    Ok(())
}

#[test]
fn a_sink_stops_where_compaction_has_removed_deletes_that_it_had_not_read() -> Result<()> {
    let mut fixture = fixture_with(&["stopped", "running", "fresh", "idle", "restored"])?;
    let [topic, idle_topic] = ["t", "idle"].map(|name| fixture.topic(name));
    let eager_compaction = [
        ("cleanup.policy", "compact"),
        ("delete.retention.ms", "100"),
        ("segment.ms", "100"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let worker = fixture.worker()?;
    for topic in [&topic, &idle_topic] {
        fixture.kafka.create_topic_with(topic, 3, &eager_compaction)?;
        fixture.kafka.produce(topic, rows(0..100, 1))?;
    }
    for (topic, table) in [("t", "stopped"), ("t", "running"), ("idle", "idle"), ("t", "restored")] {
        create_sink(&fixture, &worker, topic, table, json!({}))?;
    }
    for table in ["stopped", "running", "idle", "restored"] {
        wait_for_table(&mut fixture, table, 100, 1)?;
    }
    let [stopped, idle, restored] = ["stopped", "idle", "restored"].map(|table| sink_name(&fixture, table));
    let own_rows = format!("WHERE connector = '{restored}'");
    let offset_tables = ["_tidewire_offsets", "_tidewire_offsets_progress"];
    for table in offset_tables {
        let backup = format!("CREATE TABLE backup{table} AS SELECT * FROM {table} {own_rows}");
        fixture.target.run(&backup)?;
    }
    stop(&worker, &stopped)?;
    stop(&worker, &idle)?;

    let deletes = (50..100).flat_map(|id| [keyed(id, delete(json!({"id": id}))), keyed(id, Message::default())]);
    fixture.kafka.produce(&topic, deletes)?;
    wait_for_table(&mut fixture, "running", 50, 1)?;
    wait_until("compaction to remove the deletes", || {
        // Kafka compacts a segment only once a later record has closed it.
        fixture.kafka.produce(&topic, rows(0..20, 1))?;
        let records = fixture.kafka.read(&topic, Isolation::Committed)?;
        Ok(records.iter().all(|record| record.value["op"] == "c"))
    })?;
    // This sink has kept up, but its target goes back to before the deletes.
    stop(&worker, &restored)?;
    for table in offset_tables {
        let restore = format!("DELETE FROM {table} {own_rows}; INSERT INTO {table} SELECT * FROM backup{table}");
        fixture.target.run(&restore)?;
    }
    for sink in [&stopped, &idle, &restored] {
        worker.rest.resume(sink)?;
    }
    create_sink(&fixture, &worker, "t", "fresh", json!({}))?;
    let words = ["compaction may have removed deletes from offsets", &topic, "is 100"];
    assert_mentions(&failure_of(&worker, &stopped)?, &words);
    assert_mentions(&failure_of(&worker, &restored)?, &words);

    stop(&worker, &stopped)?;
    fixture.target.run("DELETE FROM stopped")?;
    call_without_body(&worker, "DELETE", &format!("/connectors/{stopped}/offsets"))?;
    worker.rest.resume(&stopped)?;
    fixture.kafka.produce(&topic, rows(0..50, 2))?;
    fixture.kafka.produce(&idle_topic, rows(0..100, 2))?;
    for (table, count) in [("stopped", 50), ("running", 50), ("fresh", 50), ("idle", 100)] {
        wait_for_table(&mut fixture, table, count, 2)?;
    }
    Ok(())
}

#[test]
fn added_partitions_wait_for_the_old_ones_or_stop_a_sink_that_is_behind() -> Result<()> {
    let cases = [("doubled", 1, 1), ("shared", 2, 2), ("uneven", 2, 1), ("level", 2, 1)];
    let mut fixture = fixture_with(&cases.map(|(table, ..)| table))?;
    let worker = fixture.worker()?;
    for (table, partitions, tasks) in cases {
        fixture.kafka.create_topic(&fixture.topic(table), partitions)?;
        fixture.kafka.produce(&fixture.topic(table), rows(0..1000, 0))?;
        create_sink(&fixture, &worker, table, table, json!({"tasks.max": tasks}))?;
    }
    for (table, ..) in cases {
        wait_for_table(&mut fixture, table, 1000, 0)?;
    }
    fixture.kafka.add_partitions(&fixture.topic("level"), 3)?;
    fixture.kafka.produce(&fixture.topic("level"), rows(0..1000, 9))?;
    for (table, counts) in [("doubled", &[2, 4][..]), ("shared", &[4]), ("uneven", &[3])] {
        let [topic, sink] = [fixture.topic(table), sink_name(&fixture, table)];
        stop(&worker, &sink)?;
        for &count in counts {
            fixture.kafka.produce(&topic, (1..5).flat_map(|v| rows(0..1000, v)))?;
            fixture.kafka.add_partitions(&topic, count)?;
        }
        fixture.kafka.produce(&topic, rows(0..1000, 9))?;
        worker.rest.resume(&sink)?;
    }

    let uneven = sink_name(&fixture, "uneven");
    assert_mentions(&failure_of(&worker, &uneven)?, &["has grown from 2 to 3 partitions"]);
    restart(&worker, &uneven)?;
    failure_of(&worker, &uneven)?;
    wait_for_table(&mut fixture, "uneven", 1000, 0)?;
    read_from_beginning(&worker, &uneven, &fixture.topic("uneven"), 2..3)?;
    for (table, ..) in cases {
        // A row can be right for a moment before an older change replaces it, so the sink must have read everything.
        let path = format!("/connectors/{}/offsets", sink_name(&fixture, table));
        let records = fixture.kafka.read(&fixture.topic(table), Isolation::Committed)?.len() as u64;
        wait_until("the sink to write all records", || {
            let answer = worker.rest.get(&path)?;
            let offsets = answer["offsets"].as_array().unwrap().iter();
            let offsets = offsets.filter_map(|entry| entry["offset"]["kafka_offset"].as_u64());
            Ok(offsets.sum::<u64>() == records)
        })?;
        if table == "uneven" {
            fixture.kafka.produce(&fixture.topic(table), rows(0..1000, 9))?;
        }
        wait_for_table(&mut fixture, table, 1000, 9)?;
    }
    Ok(())
}
