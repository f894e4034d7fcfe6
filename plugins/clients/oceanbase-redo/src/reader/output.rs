//! The queue of events between the reading task and the caller. It is limited in bytes, and is filled in batches.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::vec;

use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::error::Error;
use crate::settings::Scn;
use crate::transaction::Transaction;

/// A batch is sent at this size even if there are more transactions, so that the caller can work on it meanwhile.
const BATCH_BYTES: usize = 256 << 10;
/// The memory that an event takes besides its rows.
const EVENT_BYTES: usize = 400;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub enum Event {
    /// Transactions come in the order of their version, and then of their id.
    Transaction(Transaction),
    /// Every commit with a version up to `scn` has been given. This comes after each fetch that advanced, and about
    /// four times a second while the server answers. `is_at_end` says that no log stream had more.
    Progress { scn: Scn, is_at_end: bool },
}

struct Batch {
    events: vec::IntoIter<Event>,
    /// The batch's share of the queue, which is given back when it is dropped.
    _bytes: Option<OwnedSemaphorePermit>,
}

/// The task's end of the queue.
pub struct EventSender {
    sender: mpsc::UnboundedSender<Result<Batch, Error>>,
    free_bytes: Arc<Semaphore>,
    limit: usize,
    last_progress: Option<(Scn, bool)>,
    last_sent: Instant,
}

impl EventSender {
    pub fn new(limit: usize) -> (Self, EventReceiver) {
        let limit = limit.clamp(1, u32::MAX as usize);
        let (sender, receiver) = mpsc::unbounded_channel();
        let output = Self {
            sender,
            free_bytes: Arc::new(Semaphore::new(limit)),
            limit,
            last_progress: None,
            last_sent: Instant::now(),
        };
        (output, EventReceiver { receiver, batch: None })
    }

    pub fn batch_bytes(&self) -> usize {
        BATCH_BYTES.min(self.limit)
    }

    /// Sends the transactions that have been released up to `scn`, and the progress. It waits while the queue is full.
    pub async fn send(&mut self, (scn, transactions): (Scn, Vec<Transaction>), is_at_end: bool) {
        let has_changed = self.last_progress != Some((scn, is_at_end));
        if !has_changed && self.last_sent.elapsed() < PROGRESS_INTERVAL {
            return;
        }
        let mut events = Vec::new();
        let mut bytes = 0;
        for transaction in transactions {
            if bytes >= self.batch_bytes() {
                self.send_batch(std::mem::take(&mut events), std::mem::take(&mut bytes))
                    .await;
            }
            bytes += transaction.size() + EVENT_BYTES;
            events.push(Event::Transaction(transaction));
        }
        events.push(Event::Progress { scn, is_at_end });
        self.send_batch(events, bytes + EVENT_BYTES).await;
        self.last_progress = Some((scn, is_at_end));
        self.last_sent = Instant::now();
    }

    async fn send_batch(&self, events: Vec<Event>, bytes: usize) {
        // A batch that is larger than the queue's limit asks for only the limit, so it waits until the queue is empty.
        let share = bytes.min(self.limit) as u32;
        let permit = self.free_bytes.clone().acquire_many_owned(share).await;
        // A failed send is ignored. If the receiver has gone, this task is being aborted.
        let _ = self.sender.send(Ok(Batch {
            events: events.into_iter(),
            _bytes: permit.ok(),
        }));
    }

    pub fn fail(self, error: Error) {
        let _ = self.sender.send(Err(error));
    }
}

/// The caller's end of the queue.
pub struct EventReceiver {
    receiver: mpsc::UnboundedReceiver<Result<Batch, Error>>,
    batch: Option<Batch>,
}

impl EventReceiver {
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.next_in_batch() {
                return Ok(event);
            }
            self.batch = Some(self.receiver.recv().await.ok_or_else(stopped)??);
        }
    }

    #[inline]
    pub fn try_next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(event) = self.next_in_batch() {
                return Ok(Some(event));
            }
            match self.receiver.try_recv() {
                Ok(batch) => self.batch = Some(batch?),
                Err(TryRecvError::Empty) => return Ok(None),
                Err(TryRecvError::Disconnected) => return Err(stopped()),
            }
        }
    }

    #[inline]
    fn next_in_batch(&mut self) -> Option<Event> {
        let events = &mut self.batch.as_mut()?.events;
        let event = events.next();
        if events.len() == 0 {
            self.batch = None;
        }
        event
    }
}

fn stopped() -> Error {
    Error::Unreachable("the reader has stopped".into())
}
