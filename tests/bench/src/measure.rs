//! One timed run. While it lasts, only the topic's end offsets are watched, so that no consumer takes CPU.

use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use tidewire_testbed::Endpoints;

use crate::Job;
use crate::contender::Contender;
use crate::records::Expected;

const TIMEOUT: Duration = Duration::from_secs(30);
const SAMPLE_EVERY: Duration = Duration::from_millis(20);
/// The end offset counts commit markers, so it passes the row count early. It is final once it stands this long.
const SETTLED_AFTER: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy)]
pub struct Run {
    pub rows_per_second: f64,
    pub cpu_seconds_per_million: f64,
    pub peak_rss_megabytes: f64,
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rows_per_second, cpu_seconds_per_million, peak_rss_megabytes } = self;
        write!(
            f,
            "{rows_per_second:.0} rows/s, {cpu_seconds_per_million:.2} CPU s per million, {peak_rss_megabytes:.0} MB"
        )
    }
}

struct Sample {
    at: Instant,
    committed_end: i64,
    cpu_seconds: f64,
}

pub fn create_topic(
    servers: &Endpoints,
    topic: &str,
    partitions: i32,
) -> Result<(ClientConfig, AdminClient<DefaultClientContext>)> {
    let config = ClientConfig::new().set("bootstrap.servers", &servers.kafka).clone();
    let admin: AdminClient<_> = config.create()?;
    let new_topic = NewTopic::new(topic, partitions, TopicReplication::Fixed(-1));
    futures_executor::block_on(admin.create_topics([&new_topic], &AdminOptions::new()))?;
    Ok((config, admin))
}

/// The clock runs from the first record's arrival to the last one's commit. CPU counts from the request.
pub fn measure(
    servers: &Endpoints,
    contender: &Contender,
    job: Job,
    connector: &str,
    database: &str,
    expected: &Expected,
) -> Result<Run> {
    let (process, rest) = (&contender.worker.process, &contender.worker.rest);
    let topic = contender.topic(connector, database);
    let (config, admin) = create_topic(servers, &topic, 1)?;
    let committed: BaseConsumer = config.clone().set("isolation.level", "read_committed").create()?;
    let uncommitted: BaseConsumer = config.clone().set("isolation.level", "read_uncommitted").create()?;
    let end = |client: &BaseConsumer| client.fetch_watermarks(&topic, 0, TIMEOUT).map(|(_, end)| end);
    tidewire_testbed::wait_for("the topic", || Ok((end(&committed)?, end(&uncommitted)?)))?;

    process.reset_peak_rss()?;
    let (requested, cpu_before) = (Instant::now(), process.cpu_seconds()?);
    match job {
        Job::Snapshot => contender.create(connector, database, job)?,
        _ => rest.resume(connector)?,
    }
    while end(&uncommitted)? == 0 {
        ensure!(requested.elapsed() < 4 * TIMEOUT, "no record came: {}", rest.task(connector)?);
        sleep(SAMPLE_EVERY / 4);
    }
    let first = Instant::now();
    let mut samples = vec![Sample { at: first, committed_end: 0, cpu_seconds: cpu_before }];
    while let Some(last) =
        samples.last().filter(|last| last.committed_end < expected.rows() || last.at.elapsed() < SETTLED_AFTER)
    {
        ensure!(last.at.elapsed() < 4 * TIMEOUT, "the records stopped coming: {}", rest.task(connector)?);
        sleep(SAMPLE_EVERY);
        let committed_end = end(&committed)?;
        if committed_end > last.committed_end {
            samples.push(Sample { at: Instant::now(), committed_end, cpu_seconds: process.cpu_seconds()? });
        }
    }
    let peak_rss = process.peak_rss_bytes()?;
    rest.delete(connector)?;

    let last_offset =
        expected.check(&config, &topic, job).with_context(|| format!("{}'s records are wrong", contender.name))?;
    futures_executor::block_on(admin.delete_topics(&[&topic], &AdminOptions::new()))?;
    let done =
        samples.iter().find(|sample| sample.committed_end > last_offset).context("records came after the end")?;
    let rows = expected.rows() as f64;
    Ok(Run {
        rows_per_second: rows / (done.at - first).as_secs_f64(),
        cpu_seconds_per_million: (done.cpu_seconds - cpu_before) / rows * 1e6,
        peak_rss_megabytes: peak_rss as f64 / 1e6,
    })
}
