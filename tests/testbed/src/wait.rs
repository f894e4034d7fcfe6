//! Waiting for a condition, with a deadline.

use std::time::{Duration, Instant};

use anyhow::Result;

const PATIENCE: Duration = Duration::from_secs(120);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Calls `probe` until it succeeds. At the deadline, its last error says what was still wrong.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match probe() {
            Ok(value) => return Ok(value),
            Err(error) if started.elapsed() > PATIENCE => {
                return Err(error.context(format!("waited {PATIENCE:?} for {what}")));
            }
            // Short at first, so that a quick event is timed closely.
            Err(_) => std::thread::sleep((started.elapsed() / 50).clamp(Duration::from_millis(2), LONGEST_PAUSE)),
        }
    }
}
