//! Races Tidewire against Debezium and Flink. `cargo xtask bench` starts the servers and runs this.

mod cluster;
mod contender;
mod formats;
mod measure;
mod records;
mod report;
mod rpc;
mod scale;
mod sink;

use std::time::SystemTime;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use tidewire_testbed::{Endpoints, Sql, create_orders};

use crate::contender::Contender;
use crate::measure::{Run, measure};
use crate::records::Expected;

/// As in the program.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench --")]
struct Options {
    /// Thousands of rows in each run.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(50..=100_000))]
    thousands: u32,
    /// The runs that count, after one that warms up. The median is reported.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Only these jobs.
    #[arg(long, value_delimiter = ',')]
    job: Vec<Job>,
    /// Leave Debezium and Flink out, to profile Tidewire.
    #[arg(long)]
    alone: bool,
}

impl Options {
    fn includes(&self, job: Job) -> bool {
        self.job.is_empty() || self.job.contains(&job)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Job {
    Snapshot,
    Stream,
    /// A table map and a rows event for each row, as OceanBase writes its log.
    SingleRowStream,
    /// Tidewire's memory, in a snapshot of 10 million rows and a transaction of 5 million.
    Large,
    /// The time to start on 2,000 tables.
    ManyTables,
    /// The rate at which each format encodes and decodes.
    Formats,
    /// A stream whose format is an executable, against the same one compiled in.
    Executable,
    /// From Kafka into OceanBase's engine, against Flink's sink.
    Sink,
    /// Direct load against the SQL sink, and the OBKV sinks.
    Rpc,
    /// What 200 idle connectors cost.
    Idle,
    /// How soon a task moves when its worker dies or stops.
    Failover,
}

const COPY_ROW_BY_ROW: &str = "
CREATE PROCEDURE copy_row_by_row(last_id INT)
BEGIN
  DECLARE i INT DEFAULT 1;
  WHILE i <= last_id DO
    IF i % 1000 = 1 THEN START TRANSACTION; END IF;
    INSERT INTO orders SELECT * FROM {from}.orders WHERE id = i;
    IF i % 1000 = 0 THEN COMMIT; END IF;
    SET i = i + 1;
  END WHILE;
END";

fn main() -> Result<()> {
    let options = Options::parse();
    let servers = Endpoints::find()?;
    let name = format!("bench{}", SystemTime::UNIX_EPOCH.elapsed()?.as_secs());
    let mut missed = Vec::new();
    if options.includes(Job::Formats) && !formats::rates(&servers, &format!("{name}_formats"))? {
        missed.push(Job::Formats);
    }
    if options.includes(Job::Executable) && !executable_keeps_up(&servers, &format!("{name}_exe"), &options)? {
        missed.push(Job::Executable);
    }
    if options.includes(Job::Sink) && !sink::race(&servers, &format!("{name}_sink"), &options)? {
        missed.push(Job::Sink);
    }
    if options.includes(Job::Rpc) && !rpc::race(&servers, &format!("{name}_rpc"), &options)? {
        missed.push(Job::Rpc);
    }
    if options.includes(Job::Idle) {
        cluster::idle_connectors(&servers, &format!("{name}_idle"), options.alone)?;
    }
    if options.includes(Job::Failover) && !cluster::failover(&servers, &format!("{name}_failover"), options.runs)? {
        missed.push(Job::Failover);
    }
    if [Job::Snapshot, Job::Stream, Job::SingleRowStream, Job::Large, Job::ManyTables]
        .into_iter()
        .any(|job| options.includes(job))
    {
        missed.extend(race_workers(&servers, &name, &options)?);
    }
    ensure!(missed.is_empty(), "{missed:?} missed the targets");
    Ok(())
}

fn executable_keeps_up(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let contenders = [Contender::tidewire(servers, name)?, Contender::with_executable_format(servers, name)?];
    let results = race(servers, &contenders, &[Job::Stream], name, options)?;
    Ok(results.iter().all(|(_, runs)| report::print_share(&contenders, runs)))
}

/// Returns the jobs that missed their targets.
fn race_workers(servers: &Endpoints, name: &str, options: &Options) -> Result<Vec<Job>> {
    let mut contenders = vec![Contender::tidewire(servers, name)?];
    if !options.alone {
        contenders.push(Contender::debezium(servers, name)?);
    }
    let is_chosen = |job: &Job| options.includes(*job);
    let races: Vec<_> = [Job::Snapshot, Job::Stream, Job::SingleRowStream].into_iter().filter(is_chosen).collect();
    let mut missed = if races.is_empty() {
        Vec::new()
    } else {
        report::print(&contenders, &race(servers, &contenders, &races, name, options)?)
    };
    if is_chosen(&Job::ManyTables) && !scale::many_tables(servers, &contenders, &format!("{name}_many"))? {
        missed.push(Job::ManyTables);
    }
    if is_chosen(&Job::Large) && !scale::large(servers, &contenders[0], &format!("{name}_large"))? {
        missed.push(Job::Large);
    }
    for contender in &contenders {
        println!("{} was healthy {:.2?} after its launch.", contender.name, contender.worker.start_up);
    }
    println!("Every run's records matched the database.");
    Ok(missed)
}

/// Returns each job's runs, for each contender.
fn race(
    servers: &Endpoints,
    contenders: &[Contender],
    jobs: &[Job],
    race: &str,
    options: &Options,
) -> Result<Vec<(Job, Vec<Vec<Run>>)>> {
    let mut sql = servers.mysql.connect()?;
    eprintln!("Writing {},000 rows", options.thousands);
    create_orders(&mut sql, race)?;
    sql.run(&format!("CALL fill(0, {})", options.thousands))?;
    let expected = Expected::read(&mut sql)?;

    let mut results = Vec::new();
    for &job in jobs {
        let mut runs: Vec<Vec<Run>> = contenders.iter().map(|_| Vec::new()).collect();
        for round in 0..=options.runs {
            let name = format!("{race}_{}{round}", job as u8);
            let database = if job == Job::Snapshot { race } else { &name };
            if job != Job::Snapshot {
                write_log(&mut sql, contenders, job, &name, race, options.thousands)?;
            }
            for (contender, runs) in contenders.iter().zip(&mut runs) {
                let run = measure(servers, contender, job, &name, database, &expected)?;
                eprintln!("{job:?}, {}, {}: {run}", if round == 0 { "warming up" } else { "counted" }, contender.name);
                runs.extend((round > 0).then_some(run));
            }
            sql.run(&format!("DROP DATABASE IF EXISTS {name}"))?;
        }
        results.push((job, runs));
    }
    sql.run(&format!("DROP DATABASE {race}"))?;
    Ok(results)
}

/// Leaves each contender with a paused connector, and the same rows waiting for it in the log.
fn write_log(
    sql: &mut Sql,
    contenders: &[Contender],
    job: Job,
    name: &str,
    original: &str,
    thousands: u32,
) -> Result<()> {
    create_orders(sql, name)?;
    sql.run(&COPY_ROW_BY_ROW.replace("{from}", original))?;
    for contender in contenders {
        contender.create_paused_stream(sql, name)?;
    }
    match job {
        Job::SingleRowStream => sql.run(&format!("CALL copy_row_by_row({})", thousands * 1000)),
        _ => sql.run(&format!("CALL fill(0, {thousands})")),
    }
}
