//! Starting threads, and sharing things between them.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use tidewire_sdk::{Error, Result};
use tokio::sync::watch;

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().name(name.to_owned()).spawn(work).map_err(cannot_start)
}

pub fn cannot_start(error: std::io::Error) -> Error {
    Error::stop(format!("cannot start a thread: {error}"), "Raise the limit on processes")
}

/// A panic fails its own task, and must not spread through a lock. No update here is left half done.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A flag that is raised once, which threads can test and futures can wait for.
#[derive(Clone, Default)]
pub struct Signal(watch::Sender<bool>);

impl Signal {
    pub fn raise(&self) {
        self.0.send_replace(true);
    }

    pub fn is_raised(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn raised(&self) {
        // It fails only without a sender, and this is one.
        let _ = self.0.subscribe().wait_for(|&raised| raised).await;
    }
}
