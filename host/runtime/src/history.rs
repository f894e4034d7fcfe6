//! The last minutes of each connector's rate and lag, as this worker has seen them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Add;
use std::time::Duration;

use tidewire_sdk::Timestamp;

use crate::store::status::Status;

pub const SAMPLE_EVERY: Duration = Duration::from_secs(2);
const SAMPLES_KEPT: usize = 300;

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: Timestamp,
    pub records_per_second: f32,
    pub lag_records: Option<u64>,
    pub lag_seconds: Option<f64>,
}

#[derive(Default)]
pub struct History(BTreeMap<String, VecDeque<Sample>>);

impl History {
    /// Takes the tasks of every connector that there is.
    pub fn add(&mut self, connectors: Vec<(String, Vec<Status>)>) {
        let mut earlier = std::mem::take(&mut self.0);
        for (name, tasks) in connectors {
            let figures = || tasks.iter().filter_map(|task| task.metrics.as_ref());
            let mut samples = earlier.remove(&name).unwrap_or_default();
            if samples.len() == SAMPLES_KEPT {
                samples.pop_front();
            }
            samples.push_back(Sample {
                time: Timestamp::now(),
                records_per_second: figures().fold(0.0, |sum, figures| sum + figures.records_per_second as f32),
                lag_records: figures().filter_map(|figures| figures.lag_records).reduce(Add::add),
                lag_seconds: figures().filter_map(|figures| figures.lag_seconds).reduce(Add::add),
            });
            self.0.insert(name, samples);
        }
    }

    pub fn of(&self, name: &str) -> Vec<Sample> {
        self.0.get(name).into_iter().flatten().copied().collect()
    }
}
