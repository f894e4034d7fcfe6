//! What a task counts, across all of its attempts.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidewire_sdk::{Json, Messages, Offsets, Partition, Timestamp};

use crate::threads::lock;

/// In seconds.
pub const BATCH_BOUNDS: [f64; 8] = [0.002, 0.01, 0.05, 0.25, 1.0, 5.0, 30.0, 300.0];
const REJECTS_KEPT: usize = 10;
/// The ticks over which a rate is taken, and over which the time left is judged.
const RATE_TICKS: usize = 3;
const PACE_TICKS: usize = 15;

/// As a status has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Figures {
    pub records: u64,
    pub bytes: u64,
    pub records_per_second: f64,
    pub errors: u64,
    pub retries: u64,
    pub dead_letters: u64,
    /// Of a sink: the offsets after those that its target has.
    pub lag_records: Option<u64>,
    /// Of a source that reads a log.
    pub lag_seconds: Option<f64>,
    /// Of a snapshot or a load that is under way, from 0 to 1.
    pub share_done: Option<f64>,
    pub seconds_left: Option<u64>,
    pub last_error: Option<Incident>,
    /// The oldest first.
    pub recent_dead_letters: VecDeque<Incident>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    /// In milliseconds since 1970.
    pub time: i64,
    pub message: String,
}

impl Incident {
    fn now(message: String) -> Self {
        Self { time: Timestamp::now().0 / 1000, message }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Latencies {
    /// The batches that took up to each of the [`BATCH_BOUNDS`].
    pub within: [u64; BATCH_BOUNDS.len()],
    pub count: u64,
    pub seconds: f64,
}

struct Tick {
    at: Instant,
    records: u64,
    done: Option<f64>,
}

#[derive(Default)]
struct Readings {
    figures: Figures,
    latencies: Latencies,
    durable: Offsets,
    ticks: VecDeque<Tick>,
}

#[derive(Default)]
pub struct Meter(Mutex<Readings>);

impl Meter {
    pub fn figures(&self) -> Figures {
        lock(&self.0).figures.clone()
    }

    pub fn latencies(&self) -> Latencies {
        lock(&self.0).latencies
    }

    /// For messages that Kafka or the target has taken.
    pub fn count_batch(&self, messages: &Messages, took: Duration) {
        if messages.is_empty() {
            return;
        }
        let Readings { figures, latencies, .. } = &mut *lock(&self.0);
        figures.records += messages.len() as u64;
        figures.bytes += messages.byte_len() as u64;
        latencies.count += 1;
        latencies.seconds += took.as_secs_f64();
        for (count, bound) in latencies.within.iter_mut().zip(BATCH_BOUNDS) {
            *count += u64::from(took.as_secs_f64() <= bound);
        }
    }

    pub fn count_error(&self, message: String, is_retried: bool) {
        let figures = &mut lock(&self.0).figures;
        figures.errors += 1;
        figures.retries += u64::from(is_retried);
        figures.last_error = Some(Incident::now(message));
    }

    pub fn count_dead_letter(&self, message: String) {
        let figures = &mut lock(&self.0).figures;
        figures.dead_letters += 1;
        figures.recent_dead_letters.push_back(Incident::now(message));
        if figures.recent_dead_letters.len() > REJECTS_KEPT {
            figures.recent_dead_letters.pop_front();
        }
    }

    pub fn note_durable<'a>(&self, offsets: impl IntoIterator<Item = (&'a Partition, &'a i64)>) {
        let durable = &mut lock(&self.0).durable;
        for (partition, &offset) in offsets {
            match durable.get_mut(partition) {
                Some(known) => *known = offset,
                None => drop(durable.insert(partition.clone(), offset)),
            }
        }
    }

    pub fn durable(&self) -> Offsets {
        lock(&self.0).durable.clone()
    }

    /// Works out what depends on time, from a thread that goes on while the task is stuck. `ends` are the partitions' if
    /// Kafka has told them, and `silence` is how long the task has got nowhere.
    pub fn tick(&self, progress: &Json, ends: Option<&Offsets>, silence: Duration) {
        let Readings { figures, durable, ticks, .. } = &mut *lock(&self.0);
        if let Some(ends) = ends.filter(|_| !durable.is_empty()) {
            let behind =
                durable.iter().map(|(partition, offset)| ends.get(partition).map_or(0, |end| (end - offset).max(0)));
            figures.lag_records = Some(behind.sum::<i64>() as u64);
        }
        figures.lag_seconds = progress["lag_ms"].as_f64().map(|millis| millis / 1000.0 + silence.as_secs() as f64);

        let work = progress["done"].as_f64().zip(progress["total"].as_f64()).filter(|(_, total)| *total > 0.0);
        let now = Tick { at: Instant::now(), records: figures.records, done: work.map(|(done, _)| done) };
        let since = |tick: &Tick| (now.at - tick.at).as_secs_f64();
        let recent = ticks.get(ticks.len().saturating_sub(RATE_TICKS));
        figures.records_per_second =
            recent.map_or(0.0, |old| ((now.records - old.records) as f64 / since(old) * 10.0).round() / 10.0);
        figures.share_done = work.map(|(done, total)| (done / total).clamp(0.0, 1.0));
        figures.seconds_left = work.and_then(|(done, total)| {
            let pace = ticks.iter().find_map(|old| Some((done - old.done?) / since(old)))?;
            (pace > 0.0 && done < total).then(|| ((total - done) / pace).ceil() as u64)
        });
        ticks.push_back(now);
        if ticks.len() > PACE_TICKS {
            ticks.pop_front();
        }
    }
}
