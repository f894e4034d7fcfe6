//! A topic of two partitions, and the table in OceanBase's engine that sinks race to fill from it.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use serde_json::{Value, json};
use tidewire_testbed::{Endpoints, Process, Sql, create_orders, wait_for};

use crate::contender::Contender;
use crate::measure::{Reading, Run, peak_rss_megabytes, wait_for_calm};
use crate::records::Expected;
use crate::topic::Topic;
use crate::{Job, workload};

const SAMPLE_EVERY: Duration = Duration::from_millis(50);

pub struct Track<'a> {
    pub servers: &'a Endpoints,
    pub name: &'a str,
    pub topic: Topic,
    pub source: Sql,
    pub engine: Sql,
    create_table: String,
    pub expected: Expected,
    /// The ids of each partition's first row, and of its last.
    ends: [Vec<i64>; 2],
}

impl<'a> Track<'a> {
    /// Fills the topic from a snapshot.
    pub fn new(servers: &'a Endpoints, name: &'a str, tidewire: &Contender, thousands: u32) -> Result<Self> {
        let mut source = servers.mysql.connect()?;
        create_orders(&mut source, name)?;
        workload::fill_unlogged(&mut source, thousands)?;
        let (expected, topic) = (Expected::read(&mut source)?, Topic::create(servers, &tidewire.topic(name, name), 2)?);
        let create_table = source.rows("SHOW CREATE TABLE orders")?.remove(0).remove(1).context("no definition")?;
        tidewire.create(name, name, Job::Snapshot)?;
        wait_for("the snapshot", || {
            ensure!(tidewire.worker.rest.task(name)?["progress"]["phase"] == "streaming", "it is under way");
            Ok(())
        })?;
        tidewire.worker.rest.pause(name)?;
        tidewire.worker.rest.delete(name)?;

        let mut ends: [Vec<i64>; 2] = Default::default();
        for partition in 0..2 {
            let (reader, mut ids) = (topic.reader(partition)?, Vec::new());
            while let Some(message) = reader.next_at_hand()? {
                let key: Value = serde_json::from_slice(message.key().context("no key")?)?;
                ids.extend(key.get("payload").unwrap_or(&key)["id"].as_i64());
            }
            ends[0].extend(ids.first());
            ends[1].extend(ids.last());
        }
        let mut engine = servers.oceanbase.connect()?;
        engine.run(&format!(
            "ALTER SYSTEM SET memory_limit = '6G'; CREATE DATABASE {name}; USE {name}; SET ob_query_timeout = 600000000"
        ))?;
        let create_table = create_table.split(" ENGINE=").next().unwrap_or_default().to_owned();
        Ok(Self { servers, name, topic, source, engine, create_table, expected, ends })
    }

    /// With its defaults, but for two tasks.
    pub fn sql_sink(&self, is_exact: bool) -> Value {
        let engine = &self.servers.oceanbase;
        json!({
            "connector.class": "oceanbase",
            "topics": self.topic.name,
            "tasks.max": 2,
            "url": engine.jdbc_url(self.name),
            "username": engine.user,
            "password": engine.password,
            "delivery.guarantee": if is_exact { "exactly-once" } else { "at-least-once" },
        })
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

    fn count(&mut self, ids: &[i64]) -> Result<usize> {
        let ids = Vec::from_iter(ids.iter().map(i64::to_string)).join(",");
        self.engine.value(&format!("SELECT COUNT(*) FROM orders WHERE id IN ({ids})"))
    }

    fn wait_for_rows(&mut self, ids: &[i64], least: usize) -> Result<()> {
        let began = Instant::now();
        while self.count(ids)? < least {
            ensure!(began.elapsed() < Duration::from_secs(300), "the rows did not come");
            sleep(SAMPLE_EVERY);
        }
        Ok(())
    }

    /// Whether the last row of each partition is in the table.
    pub fn has_last_rows(&mut self) -> Result<bool> {
        Ok(self.count(&self.ends[1].clone())? == self.ends[1].len())
    }

    /// Empties the table, and times the sink that `start` starts from its first commit to its last. With no process, the
    /// writer is the benchmark, which has the odd and the even rows in order.
    pub fn time(&mut self, process: Option<&Process>, start: impl FnOnce() -> Result<()>) -> Result<Run> {
        let rows = self.expected.rows();
        // The last two statements of each half, which may be on different connections.
        let own_ends = [vec![1, 2], [0, 1, 2000, 2001].map(|back| rows - back).into()];
        let [firsts, lasts] = if process.is_some() { self.ends.clone() } else { own_ends };
        self.clear().and_then(|()| wait_for_calm())?;
        process.map(Process::reset_peak_rss).transpose()?;
        start()?;
        self.wait_for_rows(&firsts, 1)?;
        let (first, head_start) = (Reading::of(process)?, self.engine.value::<i64>("SELECT COUNT(*) FROM orders")?);
        self.wait_for_rows(&lasts, lasts.len())?;
        let run = Run::new(rows - head_start, [first, Reading::of(process)?], peak_rss_megabytes(process)?);
        self.check().and(run)
    }
}

impl Drop for Track<'_> {
    fn drop(&mut self) {
        let _ = [&mut self.source, &mut self.engine].map(|sql| sql.run(&format!("DROP DATABASE {}", self.name)));
    }
}
