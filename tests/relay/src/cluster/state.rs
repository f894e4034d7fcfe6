//! The state that a simulated cluster's threads share.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, MutexGuard};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::release::Release;
use super::stream::LogStream;

pub const TENANT_ID: u64 = 1002;
/// The log stream that has the catalogue.
pub const SYS_STREAM: i64 = 1;
pub const SERVERS: usize = 4;
pub const REPLICAS: usize = 3;

/// What a simulated cluster is like at its start.
#[derive(Clone, Copy)]
pub struct ClusterPlan {
    pub seed: u64,
    /// The number of log streams for users' tablets. With 0, those are in the catalogue's stream.
    pub user_streams: usize,
    pub release: Release,
    /// Whether streams appear and end, tablets move, and transactions take their rarer forms, all at random.
    pub is_eventful: bool,
}

/// A change to the log, which is made at the engine's next entry.
#[derive(Clone, Copy)]
pub enum LogChange {
    AddStream,
    DropStream,
    TransferTablets,
    CompressEntry(i64),
}

pub struct State {
    pub plan: ClusterPlan,
    pub streams: BTreeMap<i64, LogStream>,
    pub ports: Vec<u16>,
    /// The server that is down, if one is.
    pub stopped_server: Option<usize>,
    /// The server, the client and the stream of each fetch so far.
    pub contexts: HashSet<(usize, u64, i64)>,
    /// Those of the contexts that have been refused once. They look in the archive from then on, and there is none.
    pub refused: HashSet<(usize, u64, i64)>,
    pub changes: Vec<LogChange>,
    /// How often each kind of transaction and of event has been written.
    pub counts: BTreeMap<&'static str, u64>,
    pub random: fastrand::Rng,
    /// The answer to `SELECT version()`.
    pub version: &'static str,
    pub demands_tls: bool,
    /// A tablet that has a hidden stream to itself, and that stream.
    pub hidden_tablet: Option<(u64, i64)>,
    /// When the latest fetch that reached the end of the engine's log began.
    pub caught_up_at: Option<Instant>,
    pub is_closed: bool,
}

impl State {
    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    /// Adds a stream with replicas on all servers but one, and returns its id.
    pub fn add_stream(&mut self, create_scn: u64) -> i64 {
        let count = self.streams.len();
        let id = if count == 0 { SYS_STREAM } else { 1000 + count as i64 };
        // The catalogue's stream begins in a later file, as it does once its first ones have been recycled.
        let first_lsn = if count == 0 { (64 << 20) - 4096 } else { 0 };
        let servers = (count..count + REPLICAS).map(|server| server % SERVERS);
        self.streams.insert(id, LogStream::new(first_lsn, create_scn, servers));
        id
    }
}

pub struct Shared(pub Mutex<State>);

impl Shared {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a thread panicked with this lock")
    }

    /// Waits until all that the engine has logged so far has been dealt out.
    pub fn catch_up(&self) -> Result<()> {
        let began = Instant::now();
        while self.state().caught_up_at.is_none_or(|at| at < began) {
            ensure!(
                began.elapsed() < Duration::from_secs(120),
                "the cluster cannot fetch the engine's log"
            );
            sleep(Duration::from_millis(2));
        }
        Ok(())
    }
}
