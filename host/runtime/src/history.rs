//! The last minutes of each connector's rate and lag, as this worker has seen them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tidewire_sdk::Timestamp;

use crate::store::status::Status;

pub const SAMPLE_EVERY: Duration = Duration::from_secs(2);
const SAMPLES_KEPT: usize = 300;

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Timestamp,
    pub records_per_second: f32,
    /// A sink's in records, and a source's in seconds.
    pub lag: Option<f32>,
}

#[derive(Default)]
pub struct History(BTreeMap<String, VecDeque<Sample>>);

impl History {
    /// Takes the tasks of every connector that there is.
    pub fn add(&mut self, connectors: Vec<(String, Vec<Status>)>) {
        let mut earlier = std::mem::take(&mut self.0);
        for (name, tasks) in connectors {
            let figures = || tasks.iter().filter_map(|task| task.metrics.as_ref());
            let lags =
                figures().filter_map(|figures| figures.lag_records.map(|lag| lag as f64).or(figures.lag_seconds));
            let mut samples = earlier.remove(&name).unwrap_or_default();
            if samples.len() == SAMPLES_KEPT {
                samples.pop_front();
            }
            samples.push_back(Sample {
                time: Timestamp::now(),
                records_per_second: figures().fold(0.0, |sum, figures| sum + figures.records_per_second as f32),
                lag: lags.reduce(|a, b| a + b).map(|lag| lag as f32),
            });
            self.0.insert(name, samples);
        }
    }

    pub fn of(&self, name: &str) -> Vec<Sample> {
        self.0.get(name).into_iter().flatten().copied().collect()
    }
}
