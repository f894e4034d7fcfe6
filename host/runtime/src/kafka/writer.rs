//! A producer that keeps order, bounds its memory, and commits all or nothing.
//!
//! After any error it must be dropped. Its successor takes the same transactional id, which settles whatever was
//! left open, and only then reads what was committed. So the outcome of a failed commit is never guessed at.
//!
//! So must one that [is suspect](Writer::is_suspect). librdkafka repeats a commit whose connection was cut, and
//! the first request may still be on its way. It would commit half of the next transaction, unless a new
//! producer has raised the epoch.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::bindings::rd_kafka_flush;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::types::RDKafkaRespErr;
use tidewire_sdk::{Error, Result};

use super::{Brokers, Overrides, PATIENCE, Watch};
use crate::threads::lock;

const RETRY_BACK_OFF: Duration = Duration::from_millis(200);

pub type Record<'a> = BaseRecord<'a, [u8], [u8]>;

/// The largest record that Kafka refused. Smaller ones fail with it, when they share its batch.
pub struct Undelivered {
    error: KafkaError,
    topic: String,
    key: String,
    bytes: usize,
}

impl ProducerContext for Watch {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let Err((error, message)) = result else { return };
        let mut undelivered = lock(&self.undelivered);
        let code = error.rdkafka_error_code();
        let is_larger =
            |first: &Undelivered| first.error.rdkafka_error_code() == code && first.bytes < message.payload_len();
        if undelivered.as_ref().is_none_or(is_larger) {
            let key = String::from_utf8_lossy(message.key().unwrap_or_default());
            // The end, since a schema comes first.
            let key = key[key.floor_char_boundary(key.len().saturating_sub(100))..].to_owned();
            let topic = message.topic().to_owned();
            *undelivered = Some(Undelivered { error: error.clone(), topic, key, bytes: message.payload_len() });
        }
    }
}

pub enum SendError {
    /// For the producer's own limit. Only the caller knows what the record stands for.
    TooLarge {
        limit: u64,
    },
    Other(Error),
}

impl From<Error> for SendError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl SendError {
    pub fn about(self, what: impl FnOnce() -> String) -> Error {
        match self {
            Self::TooLarge { limit } => Error::stop(
                format!("{} makes a record of more than {limit} bytes", what()),
                "Raise producer.override.max.request.size, and the topic's max.message.bytes",
            ),
            Self::Other(error) => error,
        }
    }
}

pub struct Writer {
    producer: BaseProducer<Watch>,
    record_limit: u64,
    transactional_id: Option<String>,
    in_transaction: bool,
    is_suspect: bool,
    /// How many more waits for room begin by hurrying.
    hurried_waits: u8,
}

impl Writer {
    pub fn new(
        brokers: &Brokers,
        transactional_id: Option<&str>,
        memory_budget: u64,
        overrides: &Overrides,
    ) -> Result<Self> {
        let mut config = brokers.config("writer");
        config
            .set("partitioner", "murmur2_random")
            .set("enable.idempotence", "true")
            .set("retry.backoff.ms", RETRY_BACK_OFF.as_millis().to_string())
            // librdkafka spins on a core while a record that has lingered its time waits behind a request in flight.
            // So batches leave by size, and every commit hurries out the rest.
            .set("linger.ms", "100")
            .set("compression.codec", "lz4")
            .set("message.max.bytes", "1048576")
            .set("delivery.report.only.error", "true")
            // Counts what the byte limit does not: keys, and librdkafka's own room for each record.
            .set("queue.buffering.max.messages", (memory_budget / 4096).to_string());
        match transactional_id {
            Some(id) => config.set("transactional.id", id),
            // A record that timed out could be overtaken by later ones.
            None => config.set("message.timeout.ms", "0"),
        };
        for (key, value) in overrides {
            config.set(key, value);
        }
        let record_limit = config.get("message.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
        // A record larger than the queue would wait for room for ever.
        config.set("queue.buffering.max.kbytes", ((memory_budget / 8).max(record_limit) / 1024 + 1).to_string());
        let producer = brokers.client(&config)?;
        Ok(Self {
            producer,
            record_limit,
            transactional_id: transactional_id.map(str::to_owned),
            in_transaction: false,
            is_suspect: false,
            hurried_waits: 0,
        })
    }

    /// For the worker's own small records.
    pub fn for_entries(brokers: &Brokers, transactional_id: Option<&str>) -> Result<Self> {
        // All readers of the topic wait for a transaction that a dead worker has left open.
        let timeout = transactional_id.map(|_| ("transaction.timeout.ms".to_owned(), PATIENCE.as_millis().to_string()));
        Self::new(brokers, transactional_id, 8 << 20, &Vec::from_iter(timeout))
    }

    /// Whether a commit was slow enough to have been sent twice.
    pub fn is_suspect(&self) -> bool {
        self.is_suspect
    }

    pub fn is_transactional(&self) -> bool {
        self.transactional_id.is_some()
    }

    /// Shuts out every earlier producer with this transactional id, and settles its transaction.
    pub fn fence(&self) -> Result<()> {
        let Some(id) = &self.transactional_id else { return Ok(()) };
        // librdkafka waits half a second after each step that it cannot take yet, but goes on at once when asked again.
        let is_pending = |outcome: &Result<(), KafkaError>| matches!(outcome, Err(KafkaError::Transaction(error)) if error.is_retriable());
        let mut outcomes = [5, 10, 20, 40, 80, 160]
            .map(Duration::from_millis)
            .into_iter()
            .map(|limit| self.producer.init_transactions(limit));
        // It allows itself twice the time that it is given.
        let outcome = outcomes.find(|outcome| !is_pending(outcome));
        outcome.unwrap_or_else(|| self.producer.init_transactions(PATIENCE / 2)).map_err(|error| {
            match self.explain(format_args!("starting transactions under the id {id}"), &error) {
                Error::Retry(fault) => Error::retry(
                    fault.cause,
                    format!(
                        "{}. With fewer than three, lower their transaction.state.log.replication.factor and \
                     transaction.state.log.min.isr",
                        fault.remedy
                    ),
                ),
                stop => stop,
            }
        })
    }

    /// Queues a record, waiting for room, and begins a transaction if none is open.
    #[inline]
    pub fn send(&mut self, mut record: Record<'_>) -> Result<(), SendError> {
        if !self.in_transaction && self.is_transactional() {
            self.producer.begin_transaction().map_err(|error| self.explain("beginning a transaction", &error))?;
            self.in_transaction = true;
        }
        let mut waiting_since = None;
        loop {
            let Err((error, returned)) = self.producer.send(record) else { return Ok(()) };
            match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::QueueFull) => {
                    let is_first = waiting_since.is_none();
                    self.wait_for_room(*waiting_since.get_or_insert_with(Instant::now), is_first)?
                }
                Some(RDKafkaErrorCode::MessageSizeTooLarge) => {
                    return Err(SendError::TooLarge { limit: self.record_limit });
                }
                _ => return Err(self.explain(format_args!("writing to {}", returned.topic), &error).into()),
            }
            record = returned;
        }
    }

    /// Sends an entry of one of the worker's own topics. With no value, it removes the key.
    pub fn send_entry(&mut self, topic: &str, key: &str, value: Option<&tidewire_sdk::Json>) -> Result<()> {
        let value = value.map(ToString::to_string);
        let record =
            Record { key: Some(key.as_bytes()), payload: value.as_deref().map(str::as_bytes), ..Record::to(topic) };
        self.send(record).map_err(|error| error.about(|| format!("the entry {key} of {topic}")))
    }

    /// Returns once Kafka has acknowledged everything that was sent.
    pub fn drain(&self) -> Result<()> {
        let (mut left, mut progressed) = (self.producer.in_flight_count(), Instant::now());
        while !self.hurry(Duration::from_millis(20)) {
            self.check_progress(progressed)?;
            if self.producer.in_flight_count() < left {
                (left, progressed) = (self.producer.in_flight_count(), Instant::now());
            }
        }
        self.check()
    }

    /// Sends without lingering for up to `limit`, and says whether everything has been acknowledged.
    /// rdkafka's `flush` cannot: it lets records linger, and sleeps for 100 ms at a time.
    #[allow(unsafe_code)]
    fn hurry(&self, limit: Duration) -> bool {
        // SAFETY: the handle lives as long as `self.producer`, and the call is thread-safe.
        let outcome = unsafe { rd_kafka_flush(self.producer.client().native_ptr(), limit.as_millis() as i32) };
        outcome == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
    }

    pub fn commit(&mut self) -> Result<()> {
        self.drain()?;
        if std::mem::take(&mut self.in_transaction) {
            let started = Instant::now();
            self.producer.commit_transaction(PATIENCE).map_err(|error| self.explain("committing", &error))?;
            // librdkafka shortens its back-off by up to a fifth.
            self.is_suspect |= started.elapsed() >= RETRY_BACK_OFF * 4 / 5;
        }
        Ok(())
    }

    /// Fails if Kafka has refused any record so far.
    pub fn check(&self) -> Result<()> {
        self.producer.poll(Duration::ZERO);
        let watch = self.producer.context();
        match &*lock(&watch.undelivered) {
            None => Ok(()),
            Some(Undelivered { error, topic, key, bytes }) => Err(match error.rdkafka_error_code() {
                Some(RDKafkaErrorCode::MessageSizeTooLarge | RDKafkaErrorCode::MessageBatchTooLarge) => Error::stop(
                    format!("the topic {topic} refused a batch with a record of {bytes} bytes, whose key is {key}"),
                    "Raise the topic's max.message.bytes, and keep producer.override.batch.size under it",
                ),
                _ => watch.explain(format_args!("writing to {topic}"), error),
            }),
        }
    }

    /// Spread over many partitions, a full queue may hold no full batch, and then only hurrying empties it. That is known
    /// by a wait in which nothing leaves, and is taken to hold for the next few.
    fn wait_for_room(&mut self, since: Instant, is_first: bool) -> Result<()> {
        const PAUSE: Duration = Duration::from_millis(1);
        const HURRIED_WAITS: u8 = 32;
        if since.elapsed() > 10 * PAUSE && self.hurried_waits == 0 {
            self.hurried_waits = HURRIED_WAITS;
        }
        self.hurried_waits = self.hurried_waits.saturating_sub(is_first.into());
        if self.hurried_waits > 0 {
            self.hurry(PAUSE);
        } else {
            sleep(PAUSE);
        }
        self.check_progress(since)
    }

    fn check_progress(&self, latest: Instant) -> Result<()> {
        if latest.elapsed() > PATIENCE {
            return Err(self.explain("writing", &KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut)));
        }
        self.check()
    }

    /// A refused record is the cause of whatever fails after it.
    fn explain(&self, doing: impl std::fmt::Display, error: &KafkaError) -> Error {
        self.producer.poll(Duration::from_millis(10));
        self.check().err().unwrap_or_else(|| self.producer.context().explain(doing, error))
    }
}

impl Drop for Writer {
    /// An open transaction would hold up every committed reader of its topics until it timed out.
    fn drop(&mut self) {
        if self.in_transaction {
            self.producer.purge(rdkafka::producer::PurgeConfig::default().queue());
            let _ = self.producer.flush(Duration::from_secs(1));
            let _ = self.producer.abort_transaction(Duration::from_secs(2));
        }
    }
}
