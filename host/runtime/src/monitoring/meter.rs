//! A task's metrics, counted across all of its attempts.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidewire_sdk::{Completion, Error, Json, Messages, Offsets, Partition, Progress, Timestamp};

use super::lag::SourceStanding;
use crate::config::connector::subscription::is_history_topic;
use crate::threads::lock;

/// The upper bounds of the buckets of the histogram of batch durations, in seconds.
pub const BATCH_DURATION_BUCKETS: [f64; 8] = [0.002, 0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 300.0];
const DEAD_LETTERS_KEPT: usize = 10;
/// The rate of records is measured over this many of the latest calls to `tick`.
const RATE_TICKS: usize = 3;
/// The remaining time is estimated from this many of the latest calls to `tick`.
const ESTIMATE_TICKS: usize = 15;

/// A task's metrics, as its status shows them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskMetrics {
    pub records: u64,
    pub bytes: u64,
    pub records_per_second: f64,
    pub errors: u64,
    pub retries: u64,
    pub dead_letters: u64,
    /// For a sink, the number of offsets in its partitions that its target does not have yet.
    pub lag_records: Option<u64>,
    /// For a source that reads a database's log, the time between the commit of a transaction and its being read, in
    /// seconds. For a sink's first task, the age of the oldest change of any source that the target may lack.
    pub lag_seconds: Option<f64>,
    /// For a sink's first task, the target has the changes that all sources committed before this time, which is in
    /// milliseconds since 1970.
    pub source_time: Option<i64>,
    /// How much of a running snapshot or bulk load is done, from 0 to 1.
    pub share_done: Option<f64>,
    /// The estimated time until a running snapshot or bulk load is done.
    pub seconds_left: Option<u64>,
    pub last_error: Option<Incident>,
    /// The latest rejected records, with the oldest first.
    pub recent_dead_letters: VecDeque<Incident>,
}

/// An error or a rejected record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// When the error or the rejection happened, in milliseconds since 1970.
    pub time: i64,
    pub message: String,
}

impl Incident {
    fn now(message: String) -> Self {
        Self {
            time: Timestamp::now().0 / 1000,
            message,
        }
    }
}

/// A histogram of how long Kafka or the target took to accept each batch.
#[derive(Clone, Copy, Default)]
pub struct BatchDurations {
    /// For each of the [`BATCH_DURATION_BUCKETS`], the number of batches that took no longer.
    pub within: [u64; BATCH_DURATION_BUCKETS.len()],
    pub count: u64,
    pub seconds: f64,
}

struct Tick {
    at: Instant,
    records: u64,
    done: Option<f64>,
}

#[derive(Default)]
struct MeterState {
    metrics: TaskMetrics,
    batch_durations: BatchDurations,
    durable: Offsets,
    sources: Vec<SourceStanding>,
    ticks: VecDeque<Tick>,
}

#[derive(Default)]
pub struct Meter(Mutex<MeterState>);

impl Meter {
    pub fn metrics(&self) -> TaskMetrics {
        let MeterState { metrics, sources, .. } = &*lock(&self.0);
        let mut metrics = metrics.clone();
        if !sources.is_empty() {
            let lags = sources.iter().filter_map(|source| source.lag_seconds(Timestamp::now()));
            metrics.lag_seconds = lags.reduce(f64::max);
            metrics.source_time = sources.iter().map(|source| source.reached_time).min().flatten();
        }
        metrics
    }

    /// Records where a sink's target stands in the checkpoints of each of its sources.
    pub fn record_sources(&self, sources: Vec<SourceStanding>) {
        lock(&self.0).sources = sources;
    }

    /// The `sources` of a sink's progress, if it has any.
    pub fn sources(&self) -> Option<Json> {
        let sources = &lock(&self.0).sources;
        if sources.is_empty() {
            return None;
        }
        Some(sources.iter().map(|source| source.to_json(Timestamp::now())).collect())
    }

    pub fn batch_durations(&self) -> BatchDurations {
        lock(&self.0).batch_durations
    }

    /// Counts messages that Kafka or the target has accepted.
    pub fn count_batch(&self, messages: &Messages, took: Duration) {
        if messages.is_empty() {
            return;
        }
        let MeterState {
            metrics,
            batch_durations,
            ..
        } = &mut *lock(&self.0);
        metrics.records += messages.len() as u64;
        metrics.bytes += messages.byte_len() as u64;
        batch_durations.count += 1;
        batch_durations.seconds += took.as_secs_f64();
        for (count, bound) in batch_durations.within.iter_mut().zip(BATCH_DURATION_BUCKETS) {
            *count += u64::from(took.as_secs_f64() <= bound);
        }
    }

    /// Counts an error that ended one attempt to run the task, and keeps it as the last error.
    pub fn count_error(&self, error: &Error) {
        let (Error::Retry(fault) | Error::Stop(fault)) = error;
        let metrics = &mut lock(&self.0).metrics;
        metrics.errors += 1;
        if matches!(error, Error::Retry(_)) {
            metrics.retries += 1;
        }
        metrics.last_error = Some(Incident::now(fault.to_string()));
    }

    pub fn count_dead_letter(&self, message: String) {
        let metrics = &mut lock(&self.0).metrics;
        metrics.dead_letters += 1;
        metrics.recent_dead_letters.push_back(Incident::now(message));
        if metrics.recent_dead_letters.len() > DEAD_LETTERS_KEPT {
            metrics.recent_dead_letters.pop_front();
        }
    }

    /// Records, for each given partition, the offset before which the sink's target has every message.
    pub fn record_durable<'a>(&self, offsets: impl IntoIterator<Item = (&'a Partition, &'a i64)>) {
        let durable = &mut lock(&self.0).durable;
        for (partition, &offset) in offsets {
            match durable.get_mut(partition) {
                Some(known) => *known = offset,
                None => drop(durable.insert(partition.clone(), offset)),
            }
        }
    }

    /// Forgets a sink's partitions, because the task is about to start again and may get others.
    pub fn forget_durable(&self) {
        lock(&self.0).durable.clear();
    }

    pub fn durable(&self) -> Offsets {
        lock(&self.0).durable.clone()
    }

    /// Updates the metrics that depend on time. Another thread calls this, so they also change while the task is
    /// blocked.
    ///
    /// `ends` are the end offsets of the sinks' partitions, if Kafka has given them.
    pub fn tick(&self, progress: &Progress, ends: Option<&Offsets>, time_since_progress: Duration) {
        let MeterState {
            metrics,
            durable,
            ticks,
            ..
        } = &mut *lock(&self.0);
        if let Some(ends) = ends
            && !durable.is_empty()
        {
            // A source's history has no rows, and can end in aborted transactions that no sink reads.
            let behind = durable
                .iter()
                .filter(|(partition, _)| !is_history_topic(&partition.topic))
                .map(|(partition, offset)| ends.get(partition).map_or(0, |end| (end - offset).max(0)));
            metrics.lag_records = Some(behind.sum::<i64>() as u64);
        }
        metrics.lag_seconds = progress
            .lag_seconds()
            .map(|seconds| seconds + time_since_progress.as_secs() as f64);

        let completion = progress.completion();
        let now = Tick {
            at: Instant::now(),
            records: metrics.records,
            done: completion.map(|work| work.done),
        };
        let since = |tick: &Tick| (now.at - tick.at).as_secs_f64();
        let recent = ticks.get(ticks.len().saturating_sub(RATE_TICKS));
        metrics.records_per_second = recent.map_or(0.0, |old| {
            ((now.records - old.records) as f64 / since(old) * 10.0).round() / 10.0
        });
        metrics.share_done = completion.map(|work| (work.done / work.total).clamp(0.0, 1.0));
        metrics.seconds_left = completion.and_then(|Completion { done, total }| {
            let speed = ticks.iter().find_map(|old| Some((done - old.done?) / since(old)))?;
            if speed > 0.0 && done < total {
                Some(((total - done) / speed).ceil() as u64)
            } else {
                None
            }
        });
        ticks.push_back(now);
        if ticks.len() > ESTIMATE_TICKS {
            ticks.pop_front();
        }
    }
}
