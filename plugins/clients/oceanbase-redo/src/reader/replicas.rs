//! Where each log stream is served. Only SQL shows that, so the caller keeps the list up to date.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::settings::{Address, Stream};

/// A server that has let a call time out is avoided for this long, so that each of its streams need not wait for it in turn.
const AVOIDANCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct ReplicaList(Arc<Mutex<State>>);

struct State {
    streams: Vec<Stream>,
    /// The number of times that the caller has replaced `streams`.
    version: u64,
    is_in_doubt: bool,
    silent_servers: Vec<(Address, Instant)>,
}

impl ReplicaList {
    pub fn new(streams: Vec<Stream>) -> Self {
        Self(Arc::new(Mutex::new(State {
            streams,
            version: 0,
            is_in_doubt: false,
            silent_servers: Vec::new(),
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn replace(&self, streams: Vec<Stream>) {
        let mut state = self.state();
        state.streams = streams;
        state.version += 1;
        state.is_in_doubt = false;
    }

    pub fn version(&self) -> u64 {
        self.state().version
    }

    /// Notes that the list may be out of date, so that the caller looks it up again soon.
    pub fn mark_in_doubt(&self) {
        self.state().is_in_doubt = true;
    }

    pub fn is_in_doubt(&self) -> bool {
        self.state().is_in_doubt
    }

    pub fn note_silent(&self, server: Address) {
        let mut state = self.state();
        state.silent_servers.push((server, Instant::now()));
        state.is_in_doubt = true;
    }

    pub fn is_silent(&self, server: &Address) -> bool {
        let mut state = self.state();
        state.silent_servers.retain(|(_, since)| since.elapsed() < AVOIDANCE);
        state.silent_servers.iter().any(|(own, _)| own == server)
    }

    /// Whether some replica of the stream is known.
    pub fn has(&self, stream: i64) -> bool {
        let streams = &self.state().streams;
        streams.iter().any(|own| own.id == stream && !own.replicas.is_empty())
    }

    /// Gives the replicas of a stream. If none is known, it gives every server, because any of them may have the stream
    /// by now, or read it from the archive.
    pub fn of(&self, stream: i64) -> Vec<Address> {
        let state = self.state();
        if let Some(known) = state
            .streams
            .iter()
            .find(|own| own.id == stream && !own.replicas.is_empty())
        {
            return known.replicas.clone();
        }
        let mut servers = Vec::new();
        for address in state.streams.iter().flat_map(|own| &own.replicas) {
            if !servers.contains(address) {
                servers.push(address.clone());
            }
        }
        servers
    }
}
