//! Benchmarks Tidewire against its peers and against the servers' ceilings. `cargo xtask bench` starts the servers and
//! runs this.

mod harness;
mod jobs;
mod options;
mod report;

use std::time::SystemTime;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use tidewire_testbed::Endpoints;

use crate::jobs::{capture, cluster, formats, latency, launch, many_tables, redo, rpc, sink, tenfold};
use crate::options::{Job, Options};
use crate::report::chart;
use crate::report::comparison::Comparison;

/// The ceilings run in this process and must be as fast as possible. This allocator is faster than the one that
/// Tidewire uses.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let options = Options::parse();
    let servers = Endpoints::find()?;
    let mut missed = Vec::new();
    let mut comparisons = Vec::new();
    for &job in if options.job.is_empty() {
        Job::value_variants()
    } else {
        &options.job
    } {
        let name = &format!("bench{}_{}", SystemTime::UNIX_EPOCH.elapsed()?.as_secs(), job as u8);
        let mut report = |comparison: Comparison| {
            let is_met = comparison.print();
            comparisons.push(comparison);
            is_met
        };
        let is_met = match job {
            Job::Redo => report(redo::run(&servers, name, &options)?),
            Job::RedoStreams => report(redo::eight_streams(&servers, name, &options)?),
            Job::RedoTransaction => redo::one_transaction(&servers, name, &options)?,
            Job::RedoLatency => latency::from_redo_log(&servers, name, &options)?,
            Job::RedoIdle => redo::idle(&servers, name, &options)?,
            Job::Sink => report(sink::run(&servers, name, &options)?),
            Job::Latency => latency::run(&servers, name, &options)?,
            Job::Launch => launch::run(&servers, name, &options)?,
            Job::Tenfold => tenfold::sources(&servers, name, &options)? & tenfold::sink(&servers, name, &options)?,
            Job::ManyTables => many_tables::run(&servers, name, &options)?,
            Job::Formats => formats::rates(&servers, name)?,
            Job::Rpc => rpc::run(&servers, name, &options)?,
            Job::Idle => cluster::idle_connectors(&servers, name, options.alone).map(|()| true)?,
            Job::Failover => cluster::failover(&servers, name, options.runs)?,
            _ => report(capture::run(&servers, name, job, &options)?),
        };
        if !is_met {
            missed.push(job);
        }
    }
    if let Some(path) = &options.chart {
        std::fs::write(path, chart::draw(&comparisons))?;
    }
    ensure!(missed.is_empty(), "{missed:?} missed the targets");
    Ok(())
}
