//! Runs a bank workload through a cluster under seeded faults, and audits what arrives. `cargo xtask chaos` runs this.
//!
//! A run is made of rounds. Each round has a new bank and new connectors, so that many faults happen during a snapshot.
//! The seed fixes the transfers and the order of the faults, but not their timing relative to each other.

mod audit;
mod bank;
mod environment;
mod faults;
mod history;
mod outage;
mod pipeline;
mod sabotage;
mod topics;
mod writer;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use fastrand::Rng;
use tidewire_testbed::Kafka;

use crate::bank::Bank;
use crate::environment::{Environment, Log};
use crate::faults::{Fault, FaultCounts};
use crate::outage::OutageServer;
use crate::pipeline::Pipeline;
use crate::sabotage::Sabotage;

const MAX_ROUND_TIME: Duration = Duration::from_secs(300);

#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos")]
struct Options {
    /// The seed of the workload and of the faults.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// For how many minutes faults are injected. Starting and auditing take about a minute more.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: u32,
    /// The last round continues until at least this many faults have taken effect.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    at_least: u32,
    /// The log that the source reads.
    #[arg(long, value_enum, default_value_t = Log::Redo)]
    log: Log,
    /// Inject only these faults.
    #[arg(long, value_delimiter = ',')]
    fault: Vec<Fault>,
    /// Inject no faults, but keep this server down for the whole time, and watch the workers' memory.
    #[arg(long, conflicts_with = "fault")]
    outage: Option<OutageServer>,
    /// Turn off one guarantee, to see the audit fail.
    #[arg(long)]
    sabotage: Option<Sabotage>,
    /// The Kafka release that the broker runs.
    #[arg(long, default_value = Kafka::RELEASE)]
    kafka: String,
}

fn main() -> Result<()> {
    let options = Options::parse();
    for fault in &options.fault {
        ensure!(fault.applies_to(options.log), "{fault:?} needs another --log");
    }
    let mut environment = Environment::start(&options.kafka, options.log, options.seed, options.sabotage)?;
    let mut fault_counts = FaultCounts::default();
    let outcome = run(&mut environment, &options, &mut fault_counts);
    fault_counts.print();
    if let Some(cluster) = &environment.cluster {
        println!("The simulated cluster had {:?}.", cluster.counts());
    }
    if options.sabotage.is_some() {
        return outcome;
    }
    outcome.with_context(|| {
        let logs = environment.keep_logs();
        let topics = environment.kafka.keep_data().display();
        format!(
            "seed {} failed. The workers' logs are in {}, and Kafka's data in {topics}",
            options.seed,
            logs.display()
        )
    })
}

fn run(environment: &mut Environment, options: &Options, fault_counts: &mut FaultCounts) -> Result<()> {
    let time = Duration::from_secs(60) * options.minutes;
    let rounds = if options.outage.is_some() {
        1
    } else {
        time.div_duration_f64(MAX_ROUND_TIME).ceil() as u32
    };
    let mut random = Rng::with_seed(options.seed);
    let span = time / rounds;
    let kinds = if options.fault.is_empty() {
        Fault::value_variants()
    } else {
        &options.fault
    };
    let kinds = Vec::from_iter(kinds.iter().copied().filter(|fault| fault.applies_to(options.log)));
    for round in 1..=rounds {
        let bank = Bank::create(environment, &format!("bank{round}"))?;
        let snapshot_time = if options.outage.is_some() {
            Duration::from_secs(1)
        } else {
            span / 10
        };
        let mut pipeline = Pipeline::start(environment, &bank.name, snapshot_time, options.sabotage)?;
        let teller_random = random.fork();
        let mut random = random.fork();
        let mut scns = Vec::new();
        bank.while_open(teller_random, |bank| {
            pipeline.wait_until_moving(environment)?;
            if let Some(victim) = options.outage {
                return outage::run(environment, bank, &mut pipeline, victim, span);
            }
            if options.sabotage == Some(Sabotage::Skip) {
                return pipeline.skip_transactions(environment, bank);
            }
            let end = Instant::now() + span;
            while Instant::now() < end || round == rounds && fault_counts.total() < options.at_least {
                ensure!(Instant::now() < end || fault_counts.total() > 0, "no fault took effect");
                // A sink that is not exactly-once would stop at a TRUNCATE, before the audit could fail.
                if random.bool() && options.sabotage != Some(Sabotage::Sink) {
                    bank.alter(!pipeline.is_in_snapshot, &mut random)?;
                }
                faults::inject_some(&kinds, environment, &mut pipeline, &mut random, fault_counts)?;
                pipeline.wait_until_moving(environment)?;
                if options.log != Log::Binlog && !pipeline.is_in_snapshot {
                    scns.push(history::now(environment)?);
                }
            }
            if options.log != Log::Binlog && scns.is_empty() {
                pipeline.wait_for_snapshot(environment)?;
                scns.push(history::now(environment)?);
            }
            Ok(())
        })?;
        println!(
            "Round {round} of {rounds}: {}",
            audit::audit(environment, &bank, &mut pipeline, &scns)?
        );
        environment.ensure_workers_are_healthy()?;
        pipeline.remove(environment)?;
    }
    Ok(())
}
