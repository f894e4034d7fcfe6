//! From a source to Kafka, each change once.
//!
//! Records, offsets and state go in one Kafka transaction, which only ever ends between batches, and every batch
//! ends at a resume point. A new attempt first takes the task's transactional id. That aborts or completes whatever
//! the last one left, and makes Kafka refuse all that it may still send, even from a frozen worker's queue. Only
//! then are offsets read. So a committed reader sees each change exactly once, in order.

use std::time::{Duration, Instant};

use rdkafka::message::{Header, OwnedHeaders};
use tidewire_sdk::{Batch, Messages, Plugin, Polled, Result, Source, Timestamp};

use super::Task;
use super::router::Router;
use crate::connector::COMMIT_INTERVAL;
use crate::kafka::writer::{Record, Writer};
use crate::outbound::Outbound;
use crate::store::connector_store::ConnectorStore;

/// How long a poll may wait with records uncommitted, and with none.
const LULL: Duration = Duration::from_millis(5);
const IDLE: Duration = Duration::from_millis(100);
/// A transaction with this many records is taken to be catching up, and a short batch does not end it.
const BUSY_RECORDS: usize = 2048;
/// How often an offset is committed that moves with no records, as other tables change.
const BARE_OFFSET_INTERVAL: Duration = Duration::from_secs(2);

/// Shuts out every earlier run of the task, and returns the producer that did.
pub fn fence(task: &Task) -> Result<Writer> {
    let Task { host, connector, info, .. } = task;
    let id = host.config.transactional.then(|| format!("{}-{}-{}", host.config.group, connector.name, info.index));
    // Checking first spares the true owner a needless restart. Checking after is what makes it safe.
    host.log.ensure_owner()?;
    let writer = Writer::new(&host.cluster.brokers, id.as_deref(), info.memory_budget, &connector.overrides)?;
    writer.fence()?;
    host.log.ensure_owner()?;
    Ok(writer)
}

pub fn run(task: &Task, plugin: &dyn Plugin<dyn Source>) -> Result<()> {
    let Task { host, connector, info, .. } = task;
    let writer = fence(task)?;
    let store = ConnectorStore::new(&host.config, &connector.name);
    let mut stored = store.load(&host.cluster)?;
    let receipt = host.log.view().snapshots.get(&connector.name).map(|requests| requests.hand_over(&mut stored));

    let mut pipeline = Pipeline {
        task,
        source: plugin.build(&connector.config, info)?,
        outbound: Outbound::new(connector, info)?,
        batch: Batch::default(),
        messages: Messages::default(),
        router: Router::new(&host.cluster, &connector.config, info)?,
        writer,
        store,
        receipt,
        uncommitted: 0,
    };
    task.drive(Duration::ZERO, pipeline.source.open(stored))?;
    task.report_running();
    pipeline.run(connector.config.get(&COMMIT_INTERVAL)?)
}

/// Of a batch as the source gave it, before any transform.
#[derive(Clone, Copy, PartialEq)]
enum Fill {
    Empty,
    Partial,
    Full,
}

struct Pipeline<'a> {
    task: &'a Task,
    source: Box<dyn Source>,
    outbound: Outbound<'a>,
    batch: Batch,
    messages: Messages,
    router: Router<'a>,
    writer: Writer,
    store: ConnectorStore<'a>,
    /// For the commands that the source was opened with. It goes with the first poll.
    receipt: Option<Polled>,
    uncommitted: usize,
}

impl Pipeline<'_> {
    fn run(&mut self, interval: Duration) -> Result<()> {
        let (mut committed_at, mut begun_at) = (Instant::now(), Instant::now());
        while !self.task.stop.is_raised() {
            let (mut polled, fill) = match self.next_batch() {
                Ok(next) => next,
                // Nothing of this batch was sent, and those before it are whole.
                Err(error) => return self.commit().and(Err(error)),
            };
            if self.uncommitted == 0 {
                begun_at = Instant::now();
            }
            self.send()?;
            let (progress, finished) = (polled.progress.take(), polled.finished);
            self.store.note(polled);
            self.receipt.take().into_iter().for_each(|receipt| self.store.note(receipt));

            let is_idle = fill == Fill::Empty || fill == Fill::Partial && self.uncommitted < BUSY_RECORDS;
            let is_due = match self.uncommitted {
                0 => {
                    self.store.has_state() || self.store.has_offsets() && committed_at.elapsed() >= BARE_OFFSET_INTERVAL
                }
                _ => is_idle || begun_at.elapsed() >= interval,
            };
            if is_due || finished {
                self.commit()?;
                committed_at = Instant::now();
            }
            self.task.report_progress(|shown| {
                progress.into_iter().for_each(|progress| *shown = progress);
                self.outbound.add_counters(shown);
            });
            if finished {
                break;
            }
        }
        self.commit()
    }

    fn next_batch(&mut self) -> Result<(Polled, Fill)> {
        self.batch.clear();
        self.messages.clear();
        let until = Instant::now() + if self.uncommitted > 0 { LULL } else { IDLE };
        // Half the grace, which leaves time to commit the batches before this one.
        self.task.drive(self.task.host.config.grace / 2, async {
            let polled = self.source.poll(&mut self.batch, until).await?;
            let fill = match &self.batch {
                batch if batch.is_empty() => Fill::Empty,
                batch if batch.is_full() => Fill::Full,
                _ => Fill::Partial,
            };
            self.outbound.encode(&mut self.batch, &mut self.messages).await.map(|()| (polled, fill))
        })
    }

    fn send(&mut self) -> Result<()> {
        // Or librdkafka would read the clock for each record.
        let timestamp = Some(Timestamp::now().0 / 1000);
        for message in self.messages.iter() {
            let change = self.batch.change(message.input);
            let mut send = |topic: &str, partition| {
                let headers = (change.headers().len() + message.headers().len() > 0).then(|| {
                    let add = |all: OwnedHeaders, (key, value)| all.insert(Header { key, value: Some(value) });
                    message.headers().chain(change.headers()).fold(OwnedHeaders::new(), add)
                });
                let record = Record {
                    key: message.key,
                    payload: message.value,
                    partition,
                    timestamp,
                    headers,
                    ..Record::to(topic)
                };
                self.writer.send(record).map_err(|error| error.about(|| change.describe()))
            };
            if change.event.is_none() {
                let (topic, partition) = self.router.of_row(&change, message.key.is_some())?;
                send(topic, partition)?;
            } else {
                let places = self.router.of_event(change.schema, &message)?;
                places.iter().try_for_each(|(topic, partition)| send(topic, Some(*partition)))?;
            }
        }
        self.uncommitted += self.messages.len();
        self.writer.check()
    }

    fn commit(&mut self) -> Result<()> {
        self.uncommitted = 0;
        self.store.commit(&mut self.writer)?;
        if self.writer.is_suspect() && !self.task.stop.is_raised() {
            tracing::debug!("replacing the producer after a slow commit");
            self.writer = fence(self.task)?;
        }
        Ok(())
    }
}
