//! Jobs that are large in rows or in tables. Each returns whether it met its target.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use rdkafka::error::KafkaError;
use serde_json::Value;
use tidewire_testbed::{Endpoints, create_orders};

use crate::Job;
use crate::contender::Contender;
use crate::measure::{create_topic, measure};
use crate::records::{Expected, read_from_start};

const SNAPSHOT_ROWS: usize = 10_000_000;
const TRANSACTION_ROWS: usize = 5_000_000;
const MOST_MEGABYTES: f64 = 200.0;
const TABLES: usize = 2000;
const PATIENCE: Duration = Duration::from_secs(900);

pub fn large(servers: &Endpoints, tidewire: &Contender, name: &str) -> Result<bool> {
    let mut sql = servers.mysql.connect()?;
    eprintln!("Writing {SNAPSHOT_ROWS} rows");
    create_orders(&mut sql, name)?;
    sql.run(&format!("SET sql_log_bin = 0; CALL fill(0, {}); SET sql_log_bin = 1", SNAPSHOT_ROWS / 1000))?;
    let mut expected = Expected::read(&mut sql)?;
    let snapshot = measure(servers, tidewire, Job::Snapshot, name, name, &expected)?;
    println!("A snapshot of {SNAPSHOT_ROWS} rows: {snapshot}.");

    let copy = format!("{name}_copy");
    create_orders(&mut sql, &copy)?;
    tidewire.create_paused_stream(&mut sql, &copy)?;
    sql.run(&format!("INSERT INTO orders SELECT * FROM {name}.orders WHERE id <= {TRANSACTION_ROWS}"))?;
    expected.truncate(TRANSACTION_ROWS);
    let transaction = measure(servers, tidewire, Job::Stream, &copy, &copy, &expected)?;
    println!("A transaction of {TRANSACTION_ROWS} rows: {transaction}.");
    sql.run(&format!("DROP DATABASE {name}; DROP DATABASE {copy}"))?;
    Ok(snapshot.peak_rss_megabytes.max(transaction.peak_rss_megabytes) < MOST_MEGABYTES)
}

/// The clock runs from the request until the one row of every table is committed.
pub fn many_tables(servers: &Endpoints, contenders: &[Contender], name: &str) -> Result<bool> {
    let mut sql = servers.mysql.connect()?;
    eprintln!("Creating {TABLES} tables");
    create_orders(&mut sql, name)?;
    sql.run("CALL fill(0, 1)")?;
    for id in 0..TABLES {
        sql.run(&format!("CREATE TABLE t{id} LIKE orders; INSERT INTO t{id} SELECT * FROM orders LIMIT 1"))?;
    }
    sql.run("DROP TABLE orders")?;

    let mut times = Vec::new();
    for contender in contenders {
        let topic = contender.topic(name, name);
        let consumer = read_from_start(&create_topic(servers, &topic, 1)?.0, &topic, 0)?;
        let (requested, mut seen) = (Instant::now(), HashSet::new());
        contender.create_routed(name, &topic)?;
        while seen.len() < TABLES {
            let message = match consumer.poll(PATIENCE).context("the rows stopped coming")? {
                Err(KafkaError::PartitionEOF(_)) => continue,
                message => message?,
            };
            let value: Value = serde_json::from_slice(message.payload().context("a tombstone")?)?;
            ensure!(
                value["after"]["id"] == 1 && seen.insert(value["source"]["table"].to_string()),
                "wrong or repeated: {value}"
            );
        }
        times.push(requested.elapsed());
        println!("{} had read {TABLES} tables {:.1?} after the request.", contender.name, requested.elapsed());
        contender.worker.rest.delete(name)?;
    }
    sql.run(&format!("DROP DATABASE {name}"))?;
    Ok(times.is_sorted())
}
