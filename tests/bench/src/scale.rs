//! Jobs that are large in rows or in tables. Each returns whether it met its targets.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use serde_json::Value;
use tidewire_testbed::{Endpoints, create_orders};

use crate::capture::run_worker;
use crate::contender::Contender;
use crate::measure::Topic;
use crate::records::Expected;
use crate::report::{Race, Role, judge};
use crate::{Job, Options, workload};

const TABLES: usize = 2000;

/// Each stream is one transaction. All runs read the same log, so their connectors are made before it is written.
pub fn tenfold(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let mut sql = servers.mysql.connect()?;
    let connector = |database: &str, job: Job, round: u32| format!("{database}_{}_{round}", job as u8);
    let mut sizes = Vec::new();
    // The larger first, or the other's connectors would have to read past it.
    for (label, times) in [("Ten times the rows", 10), ("The usual rows", 1)] {
        let database = format!("{name}_{times}");
        // Its own, or what the larger left behind would count against the other.
        let tidewire = Contender::tidewire(servers, &database)?;
        create_orders(&mut sql, &database)?;
        for round in 1..=options.runs {
            let connector = connector(&database, Job::Stream, round);
            tidewire.create_stream(&mut sql, (&connector, &database), Job::Stream)?;
            tidewire.worker.rest.pause(&connector)?;
        }
        sql.run(&format!("BEGIN; CALL fill(0, {}); COMMIT; FLUSH BINARY LOGS", options.thousands * times))?;
        sizes.push((label, database, Expected::read(&mut sql)?, tidewire));
    }
    let mut is_met = true;
    for job in [Job::Stream, Job::Snapshot] {
        let mut race = Race::new(job);
        for round in 1..=options.runs {
            for (label, database, expected, tidewire) in &sizes {
                let run =
                    run_worker(servers, tidewire, job, (&connector(database, job, round), database), expected, None)?;
                race.note(label, Role::Ours, round, run);
            }
        }
        race.print();
        let [many, few] = &race.entrants[..] else { unreachable!("there are two sizes") };
        let memory = |size: &crate::report::Entrant| size.median(|run| run.peak_rss_megabytes);
        is_met &= judge("Share of the rate that is kept", many.rate() / few.rate(), Some(0.91));
        is_met &= judge("Memory at the usual rows, as a share", memory(few) / memory(many), Some(0.8));
    }
    sizes.iter().try_for_each(|(_, database, ..)| sql.run(&format!("DROP DATABASE {database}")))?;
    Ok(is_met)
}

/// The clock runs from the request until the one row of every table is committed.
pub fn many_tables(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let mut sql = servers.mysql.connect()?;
    create_orders(&mut sql, name)?;
    workload::fill_unlogged(&mut sql, 1)?;
    for id in 0..TABLES {
        sql.run(&format!("CREATE TABLE t{id} LIKE orders; INSERT INTO t{id} SELECT * FROM orders LIMIT 1"))?;
    }
    sql.run("DROP TABLE orders")?;

    let mut times = Vec::new();
    for contender in Contender::both(servers, name, options.alone)? {
        let topic = Topic::create(servers, &contender.topic(name, name), 1)?;
        let (reader, requested, mut seen) = (topic.reader(0)?, Instant::now(), HashSet::new());
        contender.create(name, name, Job::ManyTables)?;
        while seen.len() < TABLES {
            let value: Value = serde_json::from_slice(reader.wait_for_next()?.payload().context("a tombstone")?)?;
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
