//! The public reader of committed transactions, and the checks that can be made before one is started.

use tokio::task::JoinHandle;

use super::locate;
use super::output::{Event, EventReceiver, EventSender};
use super::replicas::ReplicaList;
use super::task::ReadingTask;
use crate::error::Error;
use crate::rpc::Fetcher;
use crate::settings::{Scn, Settings, Stream};

/// Gives the committed transactions of a tenant in order. After an error it gives nothing more: start a new one.
pub struct RedoReader {
    events: EventReceiver,
    replicas: ReplicaList,
    task: JoinHandle<()>,
}

impl RedoReader {
    /// Starts a tokio task that reads the commits with a version above `after`. The task ends when this is dropped.
    pub fn start(settings: Settings, after: Scn) -> Result<RedoReader, Error> {
        first_stream(&settings)?;
        let (output, events) = EventSender::new(settings.memory_limit / 4);
        let replicas = ReplicaList::new(settings.streams.clone());
        let task = tokio::spawn(ReadingTask::new(settings, after, replicas.clone(), output).run());
        Ok(Self { events, replicas, task })
    }

    /// Whether a log stream has appeared or cannot be fetched, so that the caller should call [`Self::set_replicas`].
    pub fn needs_replicas(&self) -> bool {
        self.replicas.is_in_doubt()
    }

    /// Tells the reader where the log streams are now. It does not change which of them are read.
    pub fn set_replicas(&self, streams: Vec<Stream>) {
        self.replicas.replace(streams);
    }

    /// Waits for the next event. If the wait is cancelled, no event is lost.
    pub async fn next(&mut self) -> Result<Event, Error> {
        self.events.next().await
    }

    /// Gives the next event if one is ready.
    #[inline]
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        self.events.try_next()
    }
}

impl Drop for RedoReader {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Checks that a reader could start at `at`. It also succeeds if `at` is later than the last entry of the log.
pub async fn probe(settings: &Settings, at: Scn) -> Result<(), Error> {
    let known = ReplicaList::new(settings.streams.clone());
    for &Stream { id, .. } in &settings.streams {
        let replicas = known.of(id);
        locate::locate(&mut Fetcher::new(settings, &Stream { id, replicas }), at).await?;
    }
    Ok(())
}

/// Checks that the first log stream has an entry with exactly this SCN. Any server has a log for a given
/// time, so this is how to tell that the log is that of the tenant that gave the SCN.
pub async fn ensure_has_entry(settings: &Settings, scn: Scn) -> Result<(), Error> {
    let stream = first_stream(settings)?;
    match locate::has_entry(&mut Fetcher::new(settings, stream), scn).await {
        Ok(true) => Ok(()),
        Ok(false) | Err(Error::Recycled(_)) => {
            let addresses: Vec<_> = stream.replicas.iter().map(ToString::to_string).collect();
            Err(Error::Unreachable(format!(
                "the log at {} has no entry with SCN {scn}, which the tenant's log has. It may be another server's",
                addresses.join(", ")
            )))
        }
        Err(error) => Err(error),
    }
}

fn first_stream(settings: &Settings) -> Result<&Stream, Error> {
    let none = || Error::Unreachable(format!("no log stream of tenant {} is known", settings.tenant_id));
    settings.streams.first().ok_or_else(none)
}
