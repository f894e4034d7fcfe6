//! From a commit to a consumer of committed records, at a steady rate of one-row transactions.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::Message;
use serde_json::Value;
use tidewire_testbed::{Endpoints, Sql};

use crate::contender::Contender;
use crate::measure::wait_for_calm;
use crate::report::{judge, medians_in_turn};
use crate::topic::Topic;
use crate::{Job, Options, workload};

const COMMITS: u32 = 10_000;
const PACE: Duration = Duration::from_millis(1);

pub fn race(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let (mut sql, mut contenders) = (servers.mysql.connect()?, Contender::both(servers, name, options.alone)?);
    let unfenced =
        Contender::tidewire_with("Tidewire, no transactions", "exactly.once.source.support=disabled", servers, name)?;
    // Tuned for delay here, and not for throughput.
    for debezium in &mut contenders[1..] {
        debezium.options["poll.interval.ms"] = 1.into();
        debezium.options["producer.override.linger.ms"] = 0.into();
    }
    contenders.insert(1, unfenced);
    workload::prepare(&mut sql, name, Job::Stream, 0)?;
    workload::fill_unlogged(&mut sql, COMMITS / 1000)?;
    let mut count = 0;
    let medians = medians_in_turn(&contenders, options.runs, |contender, round| {
        count += 1;
        let run = delays(servers, &mut sql, contender, &format!("{name}_{count}"), name)?;
        eprintln!("Latency, {}, round {round}: {run:.1?} ms", contender.name);
        Ok(run)
    })?;
    sql.run(&format!("DROP DATABASE {name}"))?;

    println!("\n| Latency | Median, ms | p99, ms |\n|---|--:|--:|");
    for (contender, [middle, p99]) in contenders.iter().zip(&medians) {
        println!("| {} | {middle:.1} | {p99:.1} |", contender.name);
    }
    println!();
    let [[_, fenced], [_, unfenced], [_, theirs]] = medians[..] else { return Ok(true) };
    Ok(judge("Debezium's p99 over ours with no transactions", theirs / unfenced, Some(1.0))
        & judge("Three times Debezium's p99 over ours with them", 3.0 * theirs / fenced, Some(1.0)))
}

/// The median and the 99th percentile in milliseconds, from the sending of each commit. The first tenth warm up.
fn delays(servers: &Endpoints, sql: &mut Sql, contender: &Contender, run: &str, original: &str) -> Result<[f64; 2]> {
    workload::prepare(sql, run, Job::Stream, 0)?;
    let topic = Topic::create(servers, &contender.topic(run, run), 1)?;
    contender.create_stream(sql, (run, run), Job::Stream)?;
    let reader = topic.reader(0)?;
    wait_for_calm()?;
    let arrival = |id: u32| {
        let (message, at) = (reader.wait_for_next()?, Instant::now());
        let value: Value = serde_json::from_slice(message.payload().context("a tombstone")?)?;
        ensure!(value["after"]["id"] == id, "row {id} was due, and not {value}");
        Ok(at)
    };
    let (sent, arrived) = std::thread::scope(|scope| {
        let (reading, began) = (scope.spawn(|| (1..=COMMITS).map(arrival).collect::<Result<Vec<_>>>()), Instant::now());
        let send = |id: u32| {
            std::thread::sleep((PACE * id).saturating_sub(began.elapsed()));
            let at = Instant::now();
            sql.run(&format!("INSERT INTO orders SELECT * FROM {original}.orders WHERE id = {id}")).map(|()| at)
        };
        let sent = (1..=COMMITS).map(send).collect::<Result<Vec<_>>>()?;
        ensure!(began.elapsed() < PACE * COMMITS * 11 / 10, "the database did not keep the pace");
        Ok((sent, reading.join().map_err(|_| anyhow!("the reader panicked"))??))
    })?;
    contender.worker.rest.delete(run)?;
    sql.run(&format!("DROP DATABASE {run}"))?;
    let mut delays =
        Vec::from_iter(sent.iter().zip(arrived).map(|(sent, arrived)| arrived - *sent).skip(sent.len() / 10));
    delays.sort();
    Ok([50, 99].map(|percent| delays[delays.len() * percent / 100].as_secs_f64() * 1000.0))
}
