//! The config topic: the one log of what should run, and of who runs it.
//!
//! **Ownership.** A starting worker takes the group's transactional id, which fences the last owner's writes, and
//! then appends its claim. The latest claim wins; a worker that reads a later one than its own stops. But a frozen
//! worker reads nothing, and taking a transactional id always succeeds, even for a stale worker. So whoever takes
//! one reads this log to its end afterwards, and gives up unless it is still the owner. The worst that a stale
//! worker can do is fence the true owner once, which checks in the same way and takes the id back.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tidewire_sdk::{Error, Result};

use super::config_records::{self, Entry, FORMAT, Owner, View};
use crate::kafka::PATIENCE;
use crate::kafka::reader::Reader;
use crate::kafka::topics::Cluster;
use crate::kafka::writer::Writer;
use crate::threads::{Signal, lock};
use crate::worker_config::WorkerConfig;

pub struct ConfigLog {
    cluster: Arc<Cluster>,
    topic: String,
    transactional_id: Option<String>,
    me: Owner,
    writer: Mutex<Option<Writer>>,
    view: Mutex<View>,
    /// Everything before this offset is in the view and has been acted on.
    position: Mutex<i64>,
    advanced: Condvar,
    /// Raised when a later worker has taken over.
    pub superseded: Signal,
}

impl ConfigLog {
    pub fn new(cluster: Arc<Cluster>, config: &WorkerConfig, worker_id: &str) -> Self {
        Self {
            cluster,
            topic: config.configs.name.clone(),
            transactional_id: config.transactional.then(|| format!("connect-cluster-{}", config.group)),
            me: Owner { format: FORMAT, worker_id: worker_id.to_owned(), run: format!("{:x}", fastrand::u128(..)) },
            writer: Mutex::default(),
            view: Mutex::default(),
            position: Mutex::default(),
            advanced: Condvar::new(),
            superseded: Signal::default(),
        }
    }

    pub fn open_reader(&self) -> Result<Reader> {
        Reader::new(&self.cluster, &[(&self.topic, 0)])
    }

    /// Reads the log until `closed`, and calls `act` after each change for as long as this worker owns it.
    pub fn follow(&self, reader: &Reader, closed: &Signal, mut act: impl FnMut(i64, &mut View)) {
        let mut has_owned = false;
        while !closed.is_raised() {
            let mut has_changed = false;
            let read = reader.read(|record| {
                let key = String::from_utf8_lossy(record.key);
                if self.view().apply(record.offset, &key, record.value).is_err() {
                    // The error could quote a password.
                    tracing::error!(
                        "ignoring the unreadable record {key} at offset {} of {}",
                        record.offset,
                        self.topic
                    );
                }
                has_owned |= self.generation(&self.view()).is_some();
                has_changed = true;
                Ok(())
            });
            if let Err(error) = read {
                tracing::debug!("{error}");
                std::thread::sleep(Duration::from_millis(50));
            }
            let mut view = self.view();
            match self.generation(&view) {
                Some(generation) if has_changed => act(generation, &mut view),
                None if has_owned => self.superseded.raise(),
                _ => {}
            }
            drop(view);
            *lock(&self.position) = reader.position(&self.topic, 0);
            self.advanced.notify_all();
        }
    }

    fn generation(&self, view: &View) -> Option<i64> {
        view.owner.as_ref().filter(|(_, owner)| *owner == self.me).map(|(offset, _)| *offset)
    }

    pub fn view(&self) -> MutexGuard<'_, View> {
        lock(&self.view)
    }

    /// Returns once everything that was in the log at the call has been acted on.
    fn catch_up(&self) -> Result<()> {
        let (_, end) = self.cluster.watermarks(&self.topic, 0)?;
        let waited = self.advanced.wait_timeout_while(lock(&self.position), PATIENCE, |position| *position < end);
        if waited.unwrap_or_else(PoisonError::into_inner).1.timed_out() {
            return Err(Error::retry(format!("cannot read {} to its end", self.topic), "Look at Kafka's health"));
        }
        Ok(())
    }

    pub fn ensure_owner(&self) -> Result<()> {
        self.catch_up()?;
        let view = self.view();
        let successor = || view.owner.as_ref().map_or("another", |(_, owner)| &owner.worker_id);
        self.generation(&view).map(drop).ok_or_else(|| {
            Error::retry(format!("a newer worker ({}) has taken over this group.id", successor()), "Use that one")
        })
    }

    /// Makes this worker the owner.
    pub fn claim(&self) -> Result<()> {
        let readable = || match self.catch_up().map(|()| self.view().owner.clone())? {
            Some((_, owner)) if owner.format > FORMAT => Err(Error::stop(
                format!(
                    "{} was written in format {} by a later release, and this one reads {FORMAT}",
                    self.topic, owner.format
                ),
                "Run that release or a later one",
            )),
            _ => Ok(()),
        };
        // No check before fencing: a transaction that the last owner left open would hold up the read.
        self.append_when(&[config_records::owner(&self.me)], || Ok(()), readable)?;
        self.ensure_owner()
    }

    /// Appends `entries` together, and returns once they have been acted on.
    pub fn append(&self, entries: &[Entry]) -> Result<()> {
        let unless_superseded = || if self.superseded.is_raised() { self.ensure_owner() } else { Ok(()) };
        self.append_when(entries, unless_superseded, || self.ensure_owner())?;
        self.ensure_owner()
    }

    /// Every entry is harmless to repeat, so a write whose outcome is unknown is simply made again.
    fn append_when(
        &self,
        entries: &[Entry],
        before_fencing: impl Fn() -> Result<()>,
        after_fencing: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let mut slot = lock(&self.writer);
        let mut attempt = || {
            let mut writer = match slot.take() {
                Some(writer) => writer,
                None => {
                    before_fencing()?;
                    let writer = Writer::for_entries(&self.cluster.brokers, self.transactional_id.as_deref())?;
                    writer.fence()?;

                    after_fencing()?;
                    writer
                }
            };
            entries.iter().try_for_each(|(key, value)| writer.send_entry(&self.topic, key, value.as_ref()))?;
            writer.commit().map(|()| *slot = Some(writer).filter(|writer| !writer.is_suspect()))
        };
        // A new topic or transaction coordinator takes a moment to appear.
        let started = Instant::now();
        loop {
            match attempt() {
                Err(Error::Retry(_)) if started.elapsed() < 2 * PATIENCE && !self.superseded.is_raised() => {
                    std::thread::sleep(Duration::from_millis(100));
                }
                outcome => return outcome,
            }
        }
    }
}
