//! From launching a worker of a new cluster to its first committed row, and the memory that it then idles in.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use serde_json::Value;
use tidewire_testbed::Endpoints;

use crate::contender::{Contender, DEBEZIUM, TIDEWIRE, topic_of};
use crate::measure::wait_for_calm;
use crate::report::{judge, medians_in_turn};
use crate::topic::Topic;
use crate::{Job, Options, workload};

const IDLE_AFTER: Duration = Duration::from_secs(5);

type Start = fn(&Endpoints, &str) -> Result<Contender>;

pub fn race(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let mut sql = servers.mysql.connect()?;
    workload::prepare(&mut sql, name, Job::Snapshot, 0)?;
    workload::fill_unlogged(&mut sql, 1)?;
    let entrants: [(_, Start); 2] = [(TIDEWIRE, Contender::tidewire), (DEBEZIUM, Contender::debezium)];
    let entrants = &entrants[..if options.alone { 1 } else { 2 }];
    let medians = medians_in_turn(entrants, options.runs, |(entrant, start), round| {
        let run = format!("{name}_{round}");
        let topic = Topic::create(servers, &topic_of(entrant, &run, name), 1)?;
        let reader = topic.reader(0)?;
        ensure!(reader.next_at_hand()?.is_none(), "the topic is not new");
        wait_for_calm()?;
        let launched = Instant::now();
        let contender = start(servers, &run)?;
        contender.create(&run, name, Job::Snapshot)?;
        let (message, first_row) = (reader.wait_for_next()?, launched.elapsed());
        let value: Value = serde_json::from_slice(message.payload().context("a tombstone")?)?;
        ensure!(value["op"] == "r" && value["after"]["id"].is_number(), "{value} is no row of the snapshot");
        std::thread::sleep(IDLE_AFTER);
        let megabytes = |figure| contender.worker.process.figure(figure).map(|size| size as f64 * 1024.0 / 1e6);
        let figures = [
            contender.worker.start_up.as_secs_f64(),
            first_row.as_secs_f64(),
            megabytes("VmRSS")?,
            megabytes("RssFile")?,
        ];
        eprintln!("Launch, {entrant}, round {round}: {figures:.2?}");
        Ok(figures)
    })?;
    sql.run(&format!("DROP DATABASE {name}"))?;

    println!(
        "\n| Launch | To a healthy API, s | To the first row, s | Idle RSS, MB | Of that, files |\n|---|--:|--:|--:|--:|"
    );
    for ((entrant, _), [healthy, first_row, rss, files]) in entrants.iter().zip(&medians) {
        println!("| {entrant} | {healthy:.2} | {first_row:.2} | {rss:.0} | {files:.0} |");
    }
    println!();
    let [ours, theirs] = medians[..] else { return Ok(true) };
    Ok(judge("Times sooner to the first row", theirs[1] / ours[1], Some(10.0))
        & judge("Times less memory when idle", theirs[2] / ours[2], Some(10.0)))
}
