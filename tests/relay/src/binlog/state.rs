//! The state that a relay's threads share.

use std::sync::{Condvar, Mutex, MutexGuard};

use anyhow::{Result, ensure};
use tidewire_testbed::{Database, wait_for};

use crate::binlog::faults::Faults;
use crate::binlog::log::Binlog;

#[derive(Default)]
pub struct State {
    pub faults: Faults,
    pub log: Binlog,
    /// The file and the position up to which MySQL's binlog has been converted.
    pub converted: (String, u64),
    pub converter_failure: Option<String>,
    /// How many times the dumps have been stalled. A dump that began at a lower count sends nothing more.
    pub stalls: u64,
    /// How many times the dumps have been cut. A dump that began at a lower count ends.
    pub cuts: u64,
    pub status_queries: u64,
    pub refused_queries: u64,
    pub queries_held: u64,
    pub is_closed: bool,
}

pub struct Shared {
    /// The database that SQL is forwarded to.
    pub database: Database,
    pub mysql: Database,
    pub state: Mutex<State>,
    pub changed: Condvar,
}

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a thread panicked with this lock")
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state());
        self.changed.notify_all();
        outcome
    }

    /// Waits until all that MySQL has committed is converted.
    pub fn catch_up(&self) -> Result<()> {
        let end = end_of_log(&self.mysql)?;
        let failure = wait_for("the relay to convert the log", || {
            let state = self.state();
            ensure!(
                state.converter_failure.is_some() || state.converted >= end,
                "it is at {:?}",
                state.converted
            );
            Ok(state.converter_failure.clone())
        })?;
        failure.map_or(Ok(()), |failure| Err(anyhow::anyhow!(failure)))
    }
}

/// Returns the file and the position at which MySQL's binlog ends.
pub fn end_of_log(mysql: &Database) -> Result<(String, u64)> {
    let status = mysql.connect()?.rows("SHOW BINARY LOG STATUS")?.concat();
    let [Some(file), Some(position), ..] = &status[..] else {
        anyhow::bail!("MySQL has no binlog")
    };
    Ok((file.clone(), position.parse()?))
}
