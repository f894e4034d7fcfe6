//! From Kafka into OceanBase's engine: Tidewire at least once and exactly once, Flink's sink, and Debezium's.

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tidewire_testbed::{Endpoints, Flink, Worker, start_connect_with_jdbc_sink};

use crate::contender::{Contender, TIDEWIRE};
use crate::measure::Run;
use crate::report::{Race, Role};
use crate::track::Track;
use crate::{Job, Options, ceiling};

/// Debezium's sink is slow, and needs a topic with schemas, so that has this share of the rows.
const DEBEZIUMS_SHARE: u32 = 5;

pub fn race(servers: &Endpoints, name: &str, options: &Options) -> Result<Race> {
    let (mut tidewire, with_schemas) = (Contender::tidewire(servers, name)?, format!("{name}_schemas"));
    let mut track = Track::new(servers, name, &tidewire, options.thousands)?;
    let upserts = ceiling::finished_upserts(&mut track.source)?;
    let mut peers = None;
    if !options.alone {
        tidewire.options = json!({"value.converter.schemas.enable": true});
        peers = Some((
            Flink::start_with_oceanbase_sink(options.runs as usize + 2)?,
            start_connect_with_jdbc_sink(&servers.kafka, &with_schemas)?,
            Track::new(servers, &with_schemas, &tidewire, options.thousands / DEBEZIUMS_SHARE)?,
        ));
    }
    // A new process, with none of the memory that filling the topics took.
    drop(tidewire);
    let tidewire = Contender::tidewire(servers, name)?;

    let mut race = Race::new(Job::Sink);
    for round in 0..=options.runs {
        for (entrant, role) in [(TIDEWIRE, Role::Ours), ("Tidewire, exactly once", Role::Variant)] {
            let (connector, config) = (format!("{name}-{round}-{}", role as u8), track.sql_sink(role == Role::Variant));
            race.note(entrant, role, round, run_worker(&mut track, &tidewire.worker, &connector, &config)?);
        }
        if let Some((flink, connect, own_track)) = &mut peers {
            race.note(
                "Flink's sink",
                Role::Peer,
                round,
                run_flink(&mut track, flink).with_context(|| flink.last_words())?,
            );
            let config = jdbc_sink(own_track);
            race.note(
                "Debezium's sink",
                Role::Peer,
                round,
                run_worker(own_track, connect, &format!("{name}-{round}"), &config)?,
            );
        }
        for (entrant, lanes) in [("Upserts on 2 connections", 1), ("Upserts on 4 connections", 2)] {
            race.note(entrant, Role::Ceiling, round, run_upserts(&mut track, &upserts, lanes)?);
        }
    }
    Ok(race)
}

pub fn run_worker(track: &mut Track<'_>, worker: &Worker, connector: &str, config: &Value) -> Result<Run> {
    let run = track.time(Some(&worker.process), || worker.rest.create(connector, config).map(drop));
    let run = run.with_context(|| format!("{:?}", worker.rest.task(connector)));
    worker.rest.delete(connector).and(run)
}

/// With that many connections for each half.
pub fn run_upserts(track: &mut Track<'_>, upserts: &[Vec<String>; 2], lanes: usize) -> Result<Run> {
    let (engine, database) = (&track.servers.oceanbase, track.name);
    std::thread::scope(|scope| {
        let mut writers = Vec::new();
        let run = track.time(None, || {
            let shares = upserts.iter().flat_map(|half| (0..lanes).map(|lane| half.iter().skip(lane).step_by(lanes)));
            writers.extend(shares.map(|share| scope.spawn(|| ceiling::upsert(engine, database, share))));
            Ok(())
        });
        writers.into_iter().try_for_each(|writer| writer.join().map_err(|_| anyhow!("a writer panicked"))?).and(run)
    })
}

const DRIVER_OPTIONS: &str = "rewriteBatchedStatements=true&characterEncoding=UTF-8&connectionTimeZone=%2B00:00&forceConnectionTimeZoneToSession=true";

fn jdbc_sink(track: &Track<'_>) -> Value {
    let engine = &track.servers.oceanbase;
    json!({
        "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
        "topics": track.topic.name,
        "tasks.max": 2,
        "connection.url": format!("{}?{DRIVER_OPTIONS}", engine.jdbc_url(track.name)),
        "connection.username": engine.user,
        "connection.password": engine.password,
        "collection.name.format": "orders",
        "insert.mode": "upsert",
        "primary.key.mode": "record_key",
        "batch.size": 2000,
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "consumer.override.max.poll.records": 2000,
        "consumer.override.isolation.level": "read_committed",
    })
}

fn run_flink(track: &mut Track<'_>, flink: &Flink) -> Result<Run> {
    let (topic, name, engine) = (&track.topic.name, track.name, &track.servers.oceanbase);
    let plain = "id BIGINT, order_no STRING, user_id BIGINT, sku INT, qty SMALLINT, amount DECIMAL(12,2), status STRING, note STRING";
    let job = format!(
        "CREATE TABLE changes ({plain}, created_at BIGINT, updated_at TIMESTAMP_LTZ(3), PRIMARY KEY (id) NOT ENFORCED)
         WITH ('connector' = 'kafka', 'topic' = '{topic}', 'properties.bootstrap.servers' = '{}', 'properties.group.id' = '{name}',
               'properties.isolation.level' = 'read_committed', 'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset',
               'format' = 'debezium-json', 'debezium-json.timestamp-format.standard' = 'ISO-8601');
         CREATE TABLE orders ({plain}, created_at TIMESTAMP(3), updated_at TIMESTAMP(3), PRIMARY KEY (id) NOT ENFORCED)
         WITH ('connector' = 'oceanbase', 'schema-name' = '{name}', 'table-name' = 'orders', 'username' = '{}', 'password' = '{}',
               'url' = '{}?{DRIVER_OPTIONS}', 'buffer-flush.buffer-size' = '2000', 'memstore-check.enabled' = 'false');
         INSERT INTO orders SELECT id, order_no, user_id, sku, qty, amount, status, note,
                CAST(TO_TIMESTAMP_LTZ(created_at, 3) AS TIMESTAMP(3)), CAST(updated_at AS TIMESTAMP(3)) FROM changes",
        track.servers.kafka,
        engine.user,
        engine.password,
        engine.jdbc_url(name),
    );
    track.time(Some(&flink.process), || flink.submit(&job))
}
