//! The jobs that capture from the redo log of OceanBase's engine into a topic of one partition.
//!
//! The engine's rows are written once. Each run is a new connector that starts at a time just before them, so it has read
//! nothing ahead when its clock starts.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tidewire_relay::{ClusterPlan, RedoCluster, Release};
use tidewire_testbed::{Endpoints, Sql, create_orders, keep_redo_log, wait_for};

use crate::harness::records::ExpectedRows;
use crate::harness::topic::Topic;
use crate::harness::worker::BenchWorker;
use crate::harness::workload;
use crate::jobs::capture::run_worker;
use crate::options::{Job, Options};
use crate::report::comparison::{Comparison, Role};
use crate::report::medians::medians_in_turn;
use crate::report::targets::check_under;

/// The one large transaction has this many times the rows of other runs.
const TRANSACTION_ROWS_FACTOR: u32 = 5;
const MAX_MEGABYTES: f64 = 200.0;
/// CPU time is counted in hundredths of a second, so this period resolves a tenth of a percent.
const IDLE_PERIOD: Duration = Duration::from_secs(10);
const MAX_IDLE_PERCENT: f64 = 1.0;

/// Compares the redo log's rate with Debezium's, which reads the same rows in the same transactions from MySQL's
/// binlog.
pub fn run(servers: &Endpoints, name: &str, options: &Options) -> Result<Comparison> {
    let mut backlog = Backlog::write(servers, name, 1, &format!("CALL fill(0, {})", options.thousands))?;
    let mut peer = None;
    if !options.alone {
        let mut mysql = servers.mysql.connect()?;
        create_orders(&mut mysql, name)?;
        workload::fill_unlogged(&mut mysql, options.thousands)?;
        peer = Some((BenchWorker::debezium(servers, name)?, mysql));
    }
    let mut comparison = Comparison::new(Job::Redo);
    for round in 0..=options.runs {
        backlog.run(&mut comparison, round)?;
        if let Some((debezium, mysql)) = &mut peer {
            let run = &format!("{name}_{round}");
            create_orders(mysql, run)?;
            debezium.create_stream(mysql, (run, run), Job::Stream)?;
            debezium.worker.rest.pause(run)?;
            let expected = workload::write(mysql, name, Job::Stream, options.thousands)?;
            ensure!(expected == backlog.expected, "MySQL and the engine have different rows");
            let timed = run_worker(servers, debezium, Job::Stream, (run, run), &expected, None)?;
            comparison.record(debezium.name, Role::Peer, round, timed);
            mysql.run(&format!("DROP DATABASE {run}"))?;
        }
    }
    if let Some((_, mysql)) = &mut peer {
        mysql.run(&format!("DROP DATABASE {name}; FLUSH BINARY LOGS"))?;
    }
    backlog.engine.run(&format!("DROP DATABASE {name}"))?;
    Ok(comparison)
}

/// Compares two simulated clusters that serve the same rows. In the one with eight log streams, every transaction has a
/// part in each.
pub fn eight_streams(servers: &Endpoints, name: &str, options: &Options) -> Result<Comparison> {
    let start = connect(servers)?.value("SELECT current_scn()")?;
    let statements = format!("CALL fill(0, {})", options.thousands);
    let mut backlog = Backlog::write(servers, name, 8, &statements)?;
    let mut participants = Vec::new();
    for (label, user_streams, role) in [("One stream", 1, Role::Ours), ("Eight streams", 8, Role::Variant)] {
        let plan = ClusterPlan {
            seed: 1,
            user_streams,
            release: Release::V4_3,
            is_eventful: false,
        };
        let cluster = RedoCluster::start_at(&servers.oceanbase, plan, start)?;
        let mut tidewire = BenchWorker::tidewire_on(label, &cluster.database, servers, name)?;
        tidewire.options = backlog.tidewire.options.clone();
        participants.push((tidewire, role, cluster));
    }
    let mut comparison = Comparison::new(Job::RedoStreams);
    for round in 0..=options.runs {
        for (tidewire, role, _) in &participants {
            let names = (&*format!("{name}_{round}"), name);
            let timed = run_worker(servers, tidewire, Job::Redo, names, &backlog.expected, None)?;
            comparison.record(tidewire.name, *role, round, timed);
        }
        participants.reverse();
    }
    backlog.engine.run(&format!("DROP DATABASE {name}"))?;
    Ok(comparison)
}

/// Measures the peak memory for one large transaction. The peak counts from before the connector is created, so it
/// includes assembling the transaction. There is no warm-up run.
pub fn one_transaction(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let statements = format!(
        "BEGIN; CALL fill(0, {}); COMMIT",
        options.thousands * TRANSACTION_ROWS_FACTOR
    );
    let mut backlog = Backlog::write(servers, name, 1, &statements)?;
    let mut comparison = Comparison::new(Job::RedoTransaction);
    (1..=options.runs).try_for_each(|round| backlog.run(&mut comparison, round))?;
    backlog.engine.run(&format!("DROP DATABASE {name}"))?;
    comparison.print();
    let what = format!(
        "Peak RSS in MB, for one transaction of {} rows",
        backlog.expected.rows()
    );
    Ok(check_under(
        &what,
        comparison.participants[0].median(|run| run.peak_rss_megabytes),
        MAX_MEGABYTES,
    ))
}

/// Measures all of an idle worker's CPU. Rows that are written afterwards show that the connector was following the
/// log.
pub fn idle(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let mut engine = connect(servers)?;
    let tidewire = BenchWorker::tidewire_on_redo(servers, name)?;
    create_orders(&mut engine, name)?;
    let topic = Topic::create(servers, &tidewire.topic(name, name), 1)?;
    tidewire.create_stream(&mut engine, (name, name), Job::Redo)?;
    let medians = medians_in_turn(&[&tidewire.worker.process], options.runs, |process, round| {
        let before = process.cpu_seconds()?;
        let began = Instant::now();
        std::thread::sleep(IDLE_PERIOD);
        let percent = (process.cpu_seconds()? - before) / began.elapsed().as_secs_f64() * 100.0;
        eprintln!("RedoIdle, round {round}: {percent:.2}% of a core");
        Ok([percent])
    })?;
    engine.run("CALL fill(0, 1)")?;
    let expected = ExpectedRows::read(&mut engine)?;
    wait_for("the rows after the quiet", || expected.check(&topic, Job::Redo, None))?;
    tidewire.worker.rest.delete(name)?;
    engine.run(&format!("DROP DATABASE {name}"))?;
    println!();
    Ok(check_under(
        "Percent of a core, for a worker with an idle redo log",
        medians[0][0],
        MAX_IDLE_PERCENT,
    ))
}

/// Connects to the engine, with a query timeout that is long enough for the largest statements.
pub fn connect(servers: &Endpoints) -> Result<Sql> {
    let mut engine = servers.oceanbase.connect()?;
    engine.run("SET ob_query_timeout = 3600000000").map(|()| engine)
}

/// Rows in the engine's log, and a worker whose connectors start just before them.
struct Backlog<'a> {
    servers: &'a Endpoints,
    database: &'a str,
    engine: Sql,
    expected: ExpectedRows,
    tidewire: BenchWorker,
}

impl<'a> Backlog<'a> {
    fn write(servers: &'a Endpoints, database: &'a str, partitions: u32, statements: &str) -> Result<Self> {
        let mut engine = connect(servers)?;
        engine.run("ALTER SYSTEM SET memory_limit = '6G'; ALTER SYSTEM SET log_disk_size = '8G'")?;
        keep_redo_log(&servers.oceanbase)?;
        create_orders(&mut engine, database)?;
        if partitions > 1 {
            engine.run(&format!(
                "ALTER TABLE orders PARTITION BY HASH (id) PARTITIONS {partitions}"
            ))?;
        }
        let millis = engine.value::<u64>("SELECT current_scn()")? / 1_000_000;
        engine.run(statements)?;
        let expected = ExpectedRows::read(&mut engine)?;
        let mut tidewire = BenchWorker::tidewire_on_redo(servers, database)?;
        tidewire.options = json!({"scan.startup.mode": "timestamp", "scan.startup.timestamp-millis": millis});
        Ok(Self {
            servers,
            database,
            engine,
            expected,
            tidewire,
        })
    }

    fn run(&self, comparison: &mut Comparison, round: u32) -> Result<()> {
        let Self {
            servers,
            database,
            expected,
            tidewire,
            ..
        } = self;
        let timed = run_worker(
            servers,
            tidewire,
            Job::Redo,
            (&format!("{database}_{round}"), database),
            expected,
            None,
        )?;
        comparison.record(tidewire.name, Role::Ours, round, timed);
        Ok(())
    }
}
