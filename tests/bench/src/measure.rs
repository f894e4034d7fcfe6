//! One timed run. While it lasts, only the topic's end offsets are watched, so that no consumer takes CPU.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use tidewire_testbed::{Process, cpu_seconds_of, machine_cpu_seconds, wait_for};

use crate::topic::{PATIENCE, Topic};

const SAMPLE_EVERY: Duration = Duration::from_millis(20);
/// The end offset counts commit markers, so it passes the row count early. It is final once it stands this long.
const SETTLED_AFTER: Duration = Duration::from_millis(1000);

#[derive(Clone, Copy)]
pub struct Run {
    pub rows_per_second: f64,
    /// In seconds for a million rows.
    pub cpu: f64,
    /// Likewise, of all else on the machine.
    pub servers_cpu: f64,
    /// The share of the machine's cores that was in use.
    pub busy: f64,
    pub peak_rss_megabytes: f64,
}

/// The clocks of an entrant and of the machine.
#[derive(Clone, Copy)]
pub struct Reading {
    at: Instant,
    own: f64,
    machine: f64,
}

impl Reading {
    /// With no process, the entrant is the benchmark itself.
    pub fn of(process: Option<&Process>) -> Result<Self> {
        let own = cpu_seconds_of(process.map_or(std::process::id(), Process::id))?;
        Ok(Self { at: Instant::now(), own, machine: machine_cpu_seconds()? })
    }
}

impl Run {
    /// From the first rows to the last, so that no entrant is charged for its start. `rows` leaves out those first ones.
    pub fn new(rows: i64, [first, last]: [Reading; 2], peak_rss_megabytes: f64) -> Result<Self> {
        let (millions, seconds) = (rows as f64 / 1e6, (last.at - first.at).as_secs_f64());
        Ok(Self {
            rows_per_second: rows as f64 / seconds,
            cpu: (last.own - first.own) / millions,
            servers_cpu: ((last.machine - first.machine) - (last.own - first.own)) / millions,
            busy: (last.machine - first.machine) / seconds / std::thread::available_parallelism()?.get() as f64,
            peak_rss_megabytes,
        })
    }
}

/// So that no run pays for what the one before left to a server or a compiler. A machine that stays busy is taken as it is.
pub fn wait_for_calm() -> Result<()> {
    const GLANCE: Duration = Duration::from_millis(500);
    const CALM_CORES: f64 = 0.4;
    for _ in 0..20 {
        let before = machine_cpu_seconds()?;
        sleep(GLANCE);
        if machine_cpu_seconds()? - before < CALM_CORES * GLANCE.as_secs_f64() {
            break;
        }
    }
    Ok(())
}

pub fn peak_rss_megabytes(process: Option<&Process>) -> Result<f64> {
    process.map_or(Ok(f64::NAN), |process| Ok(process.peak_rss_bytes()? as f64 / 1e6))
}

pub struct Timing {
    rows: i64,
    /// With the committed end of each.
    samples: Vec<(i64, Reading)>,
    peak_rss_megabytes: f64,
}

impl Timing {
    /// The run that ends with the commit of that record.
    pub fn until(&self, last_offset: i64) -> Result<Run> {
        let (_, last) =
            self.samples.iter().find(|(end, _)| *end > last_offset).context("records came after the end")?;
        Run::new(self.rows, [self.samples[0].1, *last], self.peak_rss_megabytes)
    }
}

impl Topic {
    /// Watches it from `start` until that many rows are committed.
    pub fn time(&self, process: Option<&Process>, rows: i64, start: impl FnOnce() -> Result<()>) -> Result<Timing> {
        let client = |isolation| self.config.clone().set("isolation.level", isolation).create::<BaseConsumer>();
        let (committed, uncommitted) = (client("read_committed")?, client("read_uncommitted")?);
        let end = |client: &BaseConsumer| client.fetch_watermarks(&self.name, 0, PATIENCE).map(|(_, end)| end);
        wait_for("the topic", || Ok((end(&committed)?, end(&uncommitted)?)))?;

        wait_for_calm()?;
        process.map(Process::reset_peak_rss).transpose()?;
        let requested = Instant::now();
        start()?;
        let mut head_start = 0;
        while head_start == 0 {
            ensure!(requested.elapsed() < PATIENCE, "no record came");
            sleep(SAMPLE_EVERY / 4);
            head_start = end(&uncommitted)?;
        }
        let mut samples = vec![(0, Reading::of(process)?)];
        while let Some(&(latest, Reading { at, .. })) =
            samples.last().filter(|(end, reading)| *end < rows || reading.at.elapsed() < SETTLED_AFTER)
        {
            ensure!(at.elapsed() < PATIENCE, "the records stopped coming");
            sleep(SAMPLE_EVERY);
            let now = end(&committed)?;
            if now > latest {
                samples.push((now, Reading::of(process)?));
            }
        }
        Ok(Timing { rows: rows - head_start, samples, peak_rss_megabytes: peak_rss_megabytes(process)? })
    }
}
