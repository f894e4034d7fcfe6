//! Whether a running task is getting anywhere.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::store::status::Stall;
use crate::threads::lock;

/// When the task last finished a round with nothing left waiting that it could not reach, and what it waits for now.
#[derive(Default)]
pub struct Pulse(Mutex<(Option<Instant>, &'static str)>);

impl Pulse {
    pub fn beat(&self) {
        lock(&self.0).0 = Some(Instant::now());
    }

    /// For a task that has no more to do.
    pub fn rest(&self) {
        lock(&self.0).0 = None;
    }

    pub fn wait_for(&self, what: &'static str) {
        lock(&self.0).1 = what;
    }

    pub fn silence(&self) -> Option<Duration> {
        lock(&self.0).0.map(|beaten| beaten.elapsed())
    }

    pub fn stall(&self, after: Duration) -> Option<Stall> {
        let (beaten, what) = *lock(&self.0);
        let age = beaten?.elapsed();
        (age >= after).then(|| Stall { seconds: age.as_secs(), waiting_for: what.to_owned() })
    }
}
