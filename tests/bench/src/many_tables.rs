//! From the request until the one row of every table is committed.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use serde_json::Value;
use tidewire_testbed::{Endpoints, create_orders};

use crate::contender::Contender;
use crate::report::medians_in_turn;
use crate::topic::Topic;
use crate::{Job, Options, workload};

const TABLES: usize = 2000;

/// Returns whether Tidewire is the sooner.
pub fn race(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let mut sql = servers.mysql.connect()?;
    create_orders(&mut sql, name)?;
    workload::fill_unlogged(&mut sql, 1)?;
    for id in 0..TABLES {
        sql.run(&format!("CREATE TABLE t{id} LIKE orders; INSERT INTO t{id} SELECT * FROM orders LIMIT 1"))?;
    }
    sql.run("DROP TABLE orders")?;

    let contenders = Contender::both(servers, name, options.alone)?;
    let medians = medians_in_turn(&contenders, options.runs, |contender, round| {
        Ok([time(servers, contender, &format!("{name}_{round}"), name)?])
    })?;
    sql.run(&format!("DROP DATABASE {name}"))?;

    for (contender, [seconds]) in contenders.iter().zip(&medians) {
        println!("{} had read {TABLES} tables {seconds:.1} s after the request.", contender.name);
    }
    Ok(medians.is_sorted())
}

fn time(servers: &Endpoints, contender: &Contender, connector: &str, database: &str) -> Result<f64> {
    let topic = Topic::create(servers, &contender.topic(connector, database), 1)?;
    let (reader, requested, mut seen) = (topic.reader(0)?, Instant::now(), HashSet::new());
    contender.create(connector, database, Job::ManyTables)?;
    while seen.len() < TABLES {
        let value: Value = serde_json::from_slice(reader.wait_for_next()?.payload().context("a tombstone")?)?;
        let is_new = seen.insert(value["source"]["table"].to_string());
        ensure!(value["after"]["id"] == 1 && is_new, "wrong or repeated: {value}");
    }
    let seconds = requested.elapsed().as_secs_f64();
    contender.worker.rest.delete(connector).map(|()| seconds)
}
