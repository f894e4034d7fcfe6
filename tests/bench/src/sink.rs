//! From one topic into OceanBase's engine: Tidewire at least once and exactly once, and Flink's OceanBase sink.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidewire_testbed::{Endpoints, Flink, Process, Sql, Worker, create_orders, wait_for};

use crate::contender::Contender;
use crate::measure::{Run, create_topic};
use crate::records::{Expected, ids_of, read_from_start};
use crate::report::medians;
use crate::{Job, Options};

/// Against Flink: how many times its rows per second, and what share of its CPU. Then exactly-once's share of the rate.
const TARGETS: [f64; 3] = [1.8, 1.0 / 3.0, 0.85];
const SAMPLE_EVERY: Duration = Duration::from_millis(50);
const NAMES: [&str; 3] = ["Tidewire", "Tidewire, exactly once", "Flink"];

pub struct Track<'a> {
    pub servers: &'a Endpoints,
    pub name: &'a str,
    pub topic: String,
    pub engine: Sql,
    create_table: String,
    pub expected: Expected,
    /// The ids of each partition's first row, and of its last.
    ends: [Vec<u64>; 2],
}

pub fn race(servers: &Endpoints, name: &str, options: &Options) -> Result<bool> {
    let tidewire = Contender::tidewire(servers, name)?;
    let mut track = Track::new(servers, name, &tidewire, options.thousands)?;
    let mut flink =
        (!options.alone).then(|| Flink::start_with_oceanbase_sink(options.runs as usize + 2)).transpose()?;
    let mut runs: [Vec<Run>; 3] = Default::default();
    for round in 0..=options.runs {
        for (index, runs) in runs.iter_mut().enumerate() {
            let run = match (index, &mut flink) {
                (0 | 1, _) => track.run_tidewire(&tidewire.worker, &format!("{name}-{round}-{index}"), index == 1)?,
                (_, Some(flink)) => track.run_flink(flink).with_context(|| flink.last_words())?,
                _ => continue,
            };
            eprintln!("Sink, {}, {}: {run}", if round == 0 { "warming up" } else { "counted" }, NAMES[index]);
            runs.extend((round > 0).then_some(run));
        }
    }
    track.engine.run(&format!("DROP DATABASE {name}"))?;

    println!("\n| Sink | Rows/s | CPU s per million rows | Peak RSS, MB |\n|---|--:|--:|--:|");
    let medians: Vec<_> = runs.iter().filter(|runs| !runs.is_empty()).map(|runs| medians(runs)).collect();
    for (name, [rate, cpu, rss]) in NAMES.iter().zip(&medians) {
        println!("| {name} | {rate:.0} | {cpu:.2} | {rss:.0} |");
    }
    let share = medians[1][0] / medians[0][0];
    println!("\nExactly-once keeps {:.0}% of the rate.", share * 100.0);
    let beats_flink = medians.get(2).is_none_or(|flink| {
        let (rate, cpu) = (medians[0][0] / flink[0], medians[0][1] / flink[1]);
        println!("Tidewire has {rate:.2} times Flink's rate, on {:.0}% of its CPU.", cpu * 100.0);
        rate >= TARGETS[0] && cpu <= TARGETS[1]
    });
    Ok(beats_flink && share >= TARGETS[2])
}

impl<'a> Track<'a> {
    /// Fills a topic of two partitions from a snapshot.
    pub fn new(servers: &'a Endpoints, name: &'a str, tidewire: &Contender, thousands: u32) -> Result<Self> {
        let mut source = servers.mysql.connect()?;
        eprintln!("Writing {thousands},000 rows");
        create_orders(&mut source, name)?;
        source.run(&format!("CALL fill(0, {thousands})"))?;
        let (expected, topic) = (Expected::read(&mut source)?, tidewire.topic(name, name));
        let create_table = source.rows("SHOW CREATE TABLE orders")?.remove(0).remove(1).context("no definition")?;
        let (config, _) = create_topic(servers, &topic, 2)?;
        tidewire.create(name, name, Job::Snapshot)?;
        wait_for("the snapshot", || {
            ensure!(tidewire.worker.rest.task(name)?["progress"]["phase"] == "streaming", "it is under way");
            Ok(())
        })?;
        tidewire.worker.rest.pause(name)?;
        tidewire.worker.rest.delete(name)?;
        source.run(&format!("DROP DATABASE {name}"))?;

        let mut ends: [Vec<u64>; 2] = Default::default();
        for partition in 0..2 {
            let ids = ids_of(&read_from_start(&config, &topic, partition)?)?;
            ends[0].extend(ids.first());
            ends[1].extend(ids.last());
        }
        let mut engine = servers.oceanbase.connect()?;
        engine.run(&format!(
            "ALTER SYSTEM SET memory_limit = '6G'; CREATE DATABASE {name}; USE {name}; SET ob_query_timeout = 600000000"
        ))?;
        let create_table = create_table.split(" ENGINE=").next().unwrap_or_default().to_owned();
        Ok(Self { servers, name, topic, engine, create_table, expected, ends })
    }

    pub fn sql_sink(&self, is_exact: bool) -> Value {
        let engine = &self.servers.oceanbase;
        json!({
            "connector.class": "oceanbase",
            "topics": self.topic,
            "tasks.max": 2,
            "url": engine.jdbc_url(self.name),
            "username": engine.user,
            "password": engine.password,
            "buffer-flush.buffer-size": 2000,
            "memstore-check.enabled": false,
            "value.converter.decimal.handling.mode": "string",
            "delivery.guarantee": if is_exact { "exactly-once" } else { "at-least-once" },
        })
    }

    fn run_tidewire(&mut self, worker: &Worker, connector: &str, is_exact: bool) -> Result<Run> {
        let config = self.sql_sink(is_exact);
        self.clear()?;
        worker.process.reset_peak_rss()?;
        let cpu_before = worker.process.cpu_seconds()?;
        worker.rest.create(connector, &config)?;
        let run =
            self.measure(&worker.process, cpu_before).with_context(|| format!("{:?}", worker.rest.task(connector)));
        worker.rest.delete(connector).and(run)
    }

    fn run_flink(&mut self, flink: &mut Flink) -> Result<Run> {
        let (Self { topic, name, .. }, engine) = (&*self, &self.servers.oceanbase);
        let plain = "id BIGINT, order_no STRING, user_id BIGINT, sku INT, qty SMALLINT, amount DECIMAL(12,2), status STRING, note STRING";
        let job = format!(
            "CREATE TABLE changes ({plain}, created_at BIGINT, updated_at TIMESTAMP_LTZ(3), PRIMARY KEY (id) NOT ENFORCED)
             WITH ('connector' = 'kafka', 'topic' = '{topic}', 'properties.bootstrap.servers' = '{}', 'properties.group.id' = '{name}',
                   'properties.isolation.level' = 'read_committed', 'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset',
                   'format' = 'debezium-json', 'debezium-json.timestamp-format.standard' = 'ISO-8601');
             CREATE TABLE orders ({plain}, created_at TIMESTAMP(3), updated_at TIMESTAMP(3), PRIMARY KEY (id) NOT ENFORCED)
             WITH ('connector' = 'oceanbase', 'schema-name' = '{name}', 'table-name' = 'orders', 'username' = '{}', 'password' = '{}',
                   'url' = '{}?rewriteBatchedStatements=true&characterEncoding=UTF-8&connectionTimeZone=%2B00:00&forceConnectionTimeZoneToSession=true',
                   'buffer-flush.buffer-size' = '2000', 'memstore-check.enabled' = 'false');
             INSERT INTO orders SELECT id, order_no, user_id, sku, qty, amount, status, note,
                    CAST(TO_TIMESTAMP_LTZ(created_at, 3) AS TIMESTAMP(3)), CAST(updated_at AS TIMESTAMP(3)) FROM changes",
            self.servers.kafka,
            engine.user,
            engine.password,
            engine.jdbc_url(name),
        );
        self.clear()?;
        flink.process.reset_peak_rss()?;
        let cpu_before = flink.process.cpu_seconds()?;
        flink.submit(&job)?;
        self.measure(&flink.process, cpu_before)
    }

    /// So that no run pays for flushing the rows of the one before.
    pub fn clear(&mut self) -> Result<()> {
        self.engine.run(&format!("DROP TABLE IF EXISTS orders; {}; ALTER SYSTEM MINOR FREEZE", self.create_table))?;
        wait_for("the memstore to be flushed", || {
            let used: f64 = self.engine.value("SELECT MEMSTORE_USED / MEMSTORE_LIMIT FROM oceanbase.GV$OB_MEMSTORE")?;
            ensure!(used < 0.1, "{used} of it is used");
            Ok(())
        })
    }

    pub fn check(&mut self) -> Result<()> {
        wait_for("the engine to have the source's rows", || {
            ensure!(Expected::read(&mut self.engine)? == self.expected, "they differ");
            Ok(())
        })
    }

    /// Whether the last row of each partition is in the table.
    pub fn has_last_rows(&mut self) -> Result<bool> {
        let ids = self.ends[1].iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        Ok(self.engine.value::<usize>(&format!("SELECT COUNT(*) FROM orders WHERE id IN ({ids})"))?
            == self.ends[1].len())
    }

    /// The clock runs from the first commit to the last. CPU counts from the request.
    fn measure(&mut self, process: &Process, cpu_before: f64) -> Result<Run> {
        let mut wait = |ids: &[u64], least: usize| {
            let (ids, began) = (ids.iter().map(u64::to_string).collect::<Vec<_>>().join(","), Instant::now());
            while self.engine.value::<usize>(&format!("SELECT COUNT(*) FROM orders WHERE id IN ({ids})"))? < least {
                ensure!(began.elapsed() < Duration::from_secs(300), "the rows did not come");
                sleep(SAMPLE_EVERY);
            }
            Ok(Instant::now())
        };
        let (first, last) = (wait(&self.ends[0], 1)?, wait(&self.ends[1], 2)?);
        let (cpu, rows) = (process.cpu_seconds()? - cpu_before, self.expected.rows() as f64);
        let peak_rss_megabytes = process.peak_rss_bytes()? as f64 / 1e6;
        self.check()?;
        Ok(Run {
            rows_per_second: rows / (last - first).as_secs_f64(),
            cpu_seconds_per_million: cpu / rows * 1e6,
            peak_rss_megabytes,
        })
    }
}
