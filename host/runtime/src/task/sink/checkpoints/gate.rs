//! The gate between a sink's consumer and its batches. It follows the sources that it meets, and holds each record
//! until it may be written.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use tidewire_sdk::{Messages, Offsets, Partition, Result};

use super::events::EventPolicy;
use super::expected::ExpectedOffsets;
use super::follower::Follower;
use super::queues::{Followers, HeldRecord, TopicQueues, Verdict, has_text_key};
use crate::config::connector::keys::CHECKPOINTS;
use crate::config::connector::subscription::Subscription;
use crate::kafka::consumed::{add_message, checkpoint_header};
use crate::kafka::group_consumer::GroupConsumer;
use crate::store::checkpoints::header::{Content, RecordHeader, SourceId};
use crate::store::checkpoints::records::Checkpoint;
use crate::task::context::Task;
use crate::task::sink::assignment::task_for;

/// With this many ranges of offsets still to come, more checkpoints are read only if nothing else can be done. This
/// limits the memory for a long backlog.
const MAX_EXPECTED_RANGES: usize = 20_000;
const CHECKPOINTS_PER_READ: usize = 2000;
/// How long the first record of a transaction waits for its checkpoint, before other records are looked at.
const CHECKPOINT_WAIT: Duration = Duration::from_millis(20);
/// A topic that a checkpoint lists counts as deleted if discovery has not found it for this long.
pub const DELETED_TOPIC_TIMEOUT: Duration = Duration::from_secs(30);
/// The memory that librdkafka takes for a record, apart from its key and its value.
const RECORD_OVERHEAD_BYTES: usize = 400;

/// The most that one batch may hold.
#[derive(Clone, Copy)]
pub struct BatchLimits {
    pub messages: usize,
    pub bytes: usize,
}

impl BatchLimits {
    #[inline]
    pub fn are_reached(self, batch: &Messages) -> bool {
        batch.len() >= self.messages || batch.byte_len() >= self.bytes
    }
}

pub struct Gate<'a> {
    task: &'a Task,
    consumer: &'a GroupConsumer,
    subscription: &'a Subscription,
    policy: EventPolicy,
    /// The id of the Kafka cluster, or `None` if the sink ignores checkpoints.
    cluster_id: Option<String>,
    pub followers: Followers<'a>,
    topics: BTreeMap<String, TopicQueues<'a>>,
    /// The topics of which one task reads all partitions, to put their records in order.
    whole_topics: BTreeSet<String>,
    /// The topics for which a source has written a definition.
    defined_topics: BTreeSet<String>,
    held_bytes: usize,
    expected_ranges: usize,
    /// Whether the previous batch was empty.
    is_idle: bool,
    /// Whether a checkpoint has listed a partition that the task has not discovered yet.
    pub needs_discovery: bool,
    /// Whether the task must start again, to read other partitions or earlier checkpoints, or to empty the sink's
    /// buffer at an event. No record passes meanwhile.
    pub needs_restart: bool,
}

impl<'a> Gate<'a> {
    pub fn new(
        task: &'a Task,
        consumer: &'a GroupConsumer,
        subscription: &'a Subscription,
        policy: EventPolicy,
    ) -> Result<Self> {
        let mut cluster_id = None;
        if task.connector.config.get(&CHECKPOINTS)? {
            cluster_id = Some(task.worker.cluster.id_for_headers()?);
        }
        Ok(Self {
            task,
            consumer,
            subscription,
            policy,
            cluster_id,
            followers: Followers::new(),
            topics: BTreeMap::new(),
            whole_topics: BTreeSet::new(),
            defined_topics: BTreeSet::new(),
            held_bytes: 0,
            expected_ranges: 0,
            is_idle: false,
            needs_discovery: false,
            needs_restart: false,
        })
    }

    pub fn is_enabled(&self) -> bool {
        self.cluster_id.is_some()
    }

    pub fn is_holding(&self) -> bool {
        self.held_bytes > 0
    }

    /// Whether this task reads `partition`, if the sink is subscribed to it.
    pub fn is_own(&self, partition: &Partition) -> bool {
        let mut deciding = partition.clone();
        if self.whole_topics.contains(&partition.topic) {
            deciding.number = 0;
        }
        let bounded_input = self.policy.batch_policy.bounded_input;
        task_for(&deciding, self.task.connector.tasks, bounded_input) == self.task.info.index
    }

    /// Whether a source that the sink follows has written rows to `topic`.
    pub fn has_checkpoints(&self, topic: &str) -> bool {
        self.defined_topics.contains(topic)
    }

    /// The id of a topic that has been discovered.
    pub fn topic_id(&self, topic: &str) -> Option<&str> {
        let queues = self.topics.get(topic)?;
        queues.undiscovered_since.is_none().then_some(&queues.id)
    }

    /// Begins to follow `source`. `start` is the offset from which the consumer group says to read its checkpoints. If
    /// the group has none, the source is registered there, so that other tasks and later attempts follow it too.
    pub fn follow(&mut self, source: SourceId, start: Option<i64>) -> Result<()> {
        let cluster = &self.task.worker.cluster;
        let login = &self.consumer.login;
        let follower = Follower::open(
            cluster,
            login,
            self.subscription,
            self.policy,
            source,
            start.unwrap_or(0),
        )?;
        if start.is_none() {
            self.task.commit_to_group(|| {
                self.consumer
                    .commit_checkpoints(&follower.partition, follower.position, 0)
            })?;
        }
        self.followers.insert(source, follower);
        self.take_definitions(source);
        Ok(())
    }

    fn take_definitions(&mut self, source: SourceId) {
        let follower = self.followers.get_mut(&source).expect("the gate follows each source");
        for definition in follower.new_definitions.drain(..) {
            self.defined_topics.extend(definition.message_layout().topic.clone());
            if let Some(topic) = &definition.message_layout().topic
                && has_text_key(&definition)
                && self.whole_topics.insert(topic.clone())
            {
                let is_shared = self.task.connector.tasks > 1 && self.policy.batch_policy.bounded_input.is_none();
                self.needs_restart |= is_shared && self.topics.contains_key(topic);
            }
        }
    }

    fn topic(&mut self, name: &str) -> &mut TopicQueues<'a> {
        let cluster_id = self.cluster_id.as_deref().unwrap_or_default();
        let new = || TopicQueues::new(name, RecordHeader::destination(cluster_id, name));
        self.topics.entry(name.to_owned()).or_insert_with(new)
    }

    /// Notes a subscribed topic that discovery has found, whichever tasks read it.
    pub fn add_topic(&mut self, name: &str, id: String) {
        let topic = self.topic(name);
        if topic.id != id {
            topic.partitions.clear();
        }
        topic.id = id;
        topic.undiscovered_since = None;
    }

    /// Forgets what checkpoints have listed in topics that discovery keeps failing to find.
    pub fn forget_deleted_topics(&mut self) {
        let is_deleted = |since: Instant| since.elapsed() > DELETED_TOPIC_TIMEOUT;
        self.topics
            .retain(|_, topic| !topic.undiscovered_since.is_some_and(is_deleted));
    }

    /// Notes the offsets at which the task begins to read these partitions.
    pub fn start_partitions(&mut self, starts: &Offsets) {
        for (partition, &start) in starts {
            let queue = self.topic(&partition.topic).queue(partition.number);
            queue.start = Some(start);
            queue.fetched = start;
            queue.passed = start;
            queue.expected.values_mut().for_each(|expected| expected.pass(start));
        }
    }

    /// Reads up to `CHECKPOINTS_PER_READ` of the source's checkpoints. It waits up to `timeout` for each one that a
    /// record needs.
    fn read_checkpoints(&mut self, source: SourceId, timeout: Duration) -> Result<()> {
        for _ in 0..CHECKPOINTS_PER_READ {
            let follower = self.followers.get_mut(&source).expect("the gate follows each source");
            let is_awaited = follower.latest_number < follower.awaited_number;
            let is_needed = self.is_idle && (is_awaited || follower.latest_offset < follower.awaited_offset);
            if self.expected_ranges >= MAX_EXPECTED_RANGES && !is_needed {
                break;
            }
            let checkpoint = follower.next_checkpoint(if is_awaited { timeout } else { Duration::ZERO })?;
            self.take_definitions(source);
            match checkpoint {
                Some(checkpoint) => self.expect(source, checkpoint),
                None => break,
            }
        }
        Ok(())
    }

    /// Notes the offsets that a checkpoint lists in this task's partitions.
    fn expect(&mut self, source: SourceId, checkpoint: Checkpoint) {
        let number = checkpoint.replaces.is_empty().then_some(checkpoint.number);
        for (name, replaced) in &checkpoint.replaces {
            let Some(topic) = self.topics.get_mut(name).filter(|topic| topic.id == replaced.id) else {
                continue;
            };
            for (partition, ranges) in &replaced.offsets {
                if let Some(queue) = topic.partitions.get_mut(partition) {
                    let expected = queue.expected.entry(source).or_default();
                    ranges.iter().for_each(|&range| expected.remove(range));
                }
            }
        }
        for (name, listed) in checkpoint.topics {
            if !self.subscription.has(&name) {
                continue;
            }
            let topic = self.topic(&name);
            if topic.undiscovered_since.is_some() {
                topic.undiscovered_since = Some(Instant::now());
                if topic.id != listed.id {
                    topic.partitions.clear();
                    topic.id = listed.id;
                    self.needs_discovery = true;
                }
            } else if topic.id != listed.id {
                continue;
            }
            for (partition, ranges) in listed.offsets {
                let partition = Partition {
                    topic: name.clone(),
                    number: partition,
                };
                if !self.is_own(&partition) {
                    continue;
                }
                let queue = self.topic(&name).queue(partition.number);
                let start = queue.start;
                let expected = queue.expected.entry(source).or_default();
                let count = expected.range_count();
                for range in ranges {
                    expected.add(number, range, start.unwrap_or(0));
                }
                let added = expected.range_count() - count;
                self.expected_ranges += added;
                self.needs_discovery |= start.is_none() && count == 0;
            }
        }
    }

    /// Reads the checkpoints that have come, and adds to `out` the held records that may now pass.
    pub fn begin_batch(&mut self, out: &mut Messages, limits: BatchLimits) -> Result<()> {
        for source in Vec::from_iter(self.followers.keys().copied()) {
            self.read_checkpoints(source, Duration::ZERO)?;
        }
        if self.is_holding() {
            let holds_any = |topic: &&TopicQueues<'_>| topic.partitions.values().any(|queue| !queue.held.is_empty());
            let holding = self.topics.values().filter(holds_any).map(|topic| topic.name.clone());
            for name in Vec::from_iter(holding) {
                self.release(&name, None, out, limits)?;
            }
        }
        Ok(())
    }

    /// Takes a record from the consumer, and adds to `out` the records that may now pass.
    #[inline]
    pub fn offer(&mut self, message: BorrowedMessage<'a>, out: &mut Messages, limits: BatchLimits) -> Result<()> {
        let mut header = None;
        if self.is_enabled() {
            header = checkpoint_header(&message).and_then(RecordHeader::parse);
        }
        if header.is_none() && self.followers.is_empty() {
            add_message(&message, out);
            return Ok(());
        }
        // The name is copied, because the message moves into its queue.
        let name = smallvec::SmallVec::<[u8; 256]>::from_slice(message.topic().as_bytes());
        let name = std::str::from_utf8(&name).expect("the bytes are those of a str");
        let number = message.partition();
        header = header.filter(|header| header.destination == self.topics[name].destination);
        if let Some(header) = header {
            self.await_checkpoint(header)?;
        }
        let topic = self.topics.get_mut(name).expect("the topic has been discovered");
        topic.held_bytes += memory_of(&message);
        self.held_bytes += memory_of(&message);
        let queue = topic.queue(number);
        queue.fetched = message.offset() + 1;
        queue.held.push_back(HeldRecord { message, header });
        if queue.held.len() == 1 {
            self.release(name, Some(number), out, limits)?;
        }
        let limit = self.max_held_bytes();
        if self.held_bytes > limit {
            let topic = self.topics.get_mut(name).expect("the topic has been discovered");
            let may_hold_more = may_hold_more(topic, number, self.held_bytes, limit);
            let queue = topic.queue(number);
            if !may_hold_more && !std::mem::replace(&mut queue.is_paused, true) {
                self.consumer.pause(name, number)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn await_checkpoint(&mut self, header: RecordHeader) -> Result<()> {
        if !self.followers.contains_key(&header.source) {
            let starts = self.consumer.checkpoint_starts(&[header.source.checkpoint_topic()])?;
            self.follow(header.source, starts.into_values().next())?;
        }
        let follower = self.followers.get_mut(&header.source).expect("it was added");
        if header.number > follower.awaited_number {
            follower.awaited_number = header.number;
            self.read_checkpoints(header.source, CHECKPOINT_WAIT)?;
        }
        Ok(())
    }

    fn max_held_bytes(&self) -> usize {
        (self.task.info.memory_budget / 8) as usize
    }

    /// Adds to `out` the records of a topic that may pass. `changed` is the only partition with a new first record, if
    /// that is known.
    #[inline]
    fn release(&mut self, name: &str, changed: Option<i32>, out: &mut Messages, limits: BatchLimits) -> Result<()> {
        let is_whole = self.whole_topics.contains(name);
        let topic = self.topics.get_mut(name).expect("the topic has been discovered");
        // In a topic that is put in order, a record that passes can free those of any other partition.
        let numbers = match changed {
            Some(number) if !is_whole => number..=number,
            _ => 0..=topic.partitions.keys().next_back().copied().unwrap_or(0),
        };
        loop {
            let held_bytes = self.held_bytes;
            for number in numbers.clone() {
                while topic
                    .partitions
                    .get(&number)
                    .is_some_and(|queue| !queue.held.is_empty())
                {
                    if limits.are_reached(out) || self.needs_restart {
                        return Ok(());
                    }
                    let verdict = topic.judge_head(number, self.task, &mut self.followers)?;
                    topic.queue(number).verdict = verdict;
                    match verdict {
                        Verdict::Pass => {
                            let bytes = pass_head(topic, number, &self.followers, out);
                            topic.held_bytes -= bytes;
                            self.held_bytes -= bytes;
                        }
                        Verdict::Wait | Verdict::WaitForOrder | Verdict::WaitForEndOfLoad => break,
                        Verdict::NeedsEarlierCheckpoints(source) => {
                            let follower = &self.followers[&source];
                            self.task.commit_to_group(|| {
                                self.consumer
                                    .commit_checkpoints(&follower.partition, follower.position, 0)
                            })?;
                            self.needs_restart = true;
                        }
                    }
                }
            }
            if !is_whole || held_bytes == self.held_bytes {
                return Ok(());
            }
        }
    }

    /// Notes that a bulk load has new limits, so that every partition may have more records to come.
    pub fn forget_limits(&mut self) {
        for queue in self.topics.values_mut().flat_map(|topic| topic.partitions.values_mut()) {
            queue.is_suspended = false;
            queue.verdict = Verdict::Wait;
        }
    }

    /// Whether the partition's next record comes after one that a bulk load leaves out.
    pub fn is_after_load(&self, partition: &Partition) -> bool {
        let topic = self.topics.get(&partition.topic);
        let queue = topic.and_then(|topic| topic.partitions.get(&partition.number));
        queue.is_some_and(|queue| queue.verdict == Verdict::WaitForEndOfLoad)
    }

    /// Ends a batch, and sets each of `positions` to the offset before which all records have passed.
    ///
    /// `fetched` has the offsets after all that the consumer has given. Partitions for which `is_suspended` holds are not
    /// being fetched.
    pub fn end_batch(
        &mut self,
        batch: &Messages,
        fetched: &Offsets,
        is_suspended: impl Fn(&Partition) -> bool,
        positions: &mut Offsets,
    ) -> Result<()> {
        self.is_idle = batch.is_empty();
        // Fetching resumes at half of the limit, because each pause discards what has been fetched ahead.
        let resume_limit = self.max_held_bytes() / 2;
        self.expected_ranges = 0;
        let mut partition = Partition {
            topic: String::new(),
            number: 0,
        };
        for topic in self.topics.values_mut() {
            partition.topic.clone_from(&topic.name);
            for number in 0..=topic.partitions.keys().next_back().copied().unwrap_or(-1) {
                let Some(queue) = topic.partitions.get_mut(&number) else {
                    continue;
                };
                partition.number = number;
                queue.is_suspended = is_suspended(&partition);
                self.expected_ranges += queue.expected.values().map(ExpectedOffsets::range_count).sum::<usize>();
                let Some((&fetched, position)) = fetched.get(&partition).zip(positions.get_mut(&partition)) else {
                    continue;
                };
                queue.fetched = fetched;
                let is_empty = queue.held.is_empty();
                if queue.is_paused && may_hold_more(topic, number, self.held_bytes, resume_limit) {
                    topic.queue(number).is_paused = false;
                    self.consumer.resume(&partition.topic, number, fetched)?;
                }
                if is_empty && !self.needs_restart {
                    topic.check_for_missing(number, self.task, &mut self.followers)?;
                }
                let queue = topic.queue(number);
                queue.update_passed();
                *position = queue.passed;
            }
        }
        Ok(())
    }
}

/// Whether a partition may go on fetching while the gate holds `held_bytes` in all.
///
/// A partition that holds nothing always may, because others can be waiting for it. A topic that is being put in order
/// has a small share beyond the limit, because the records that fill the gate may be waiting for an event after it.
fn may_hold_more(topic: &TopicQueues<'_>, number: i32, held_bytes: usize, limit: usize) -> bool {
    let queue = &topic.partitions[&number];
    let has_own_share = queue.verdict == Verdict::WaitForOrder && topic.held_bytes <= limit / 2;
    queue.held.is_empty() || held_bytes <= limit || (has_own_share && held_bytes <= 4 * limit)
}

#[inline]
fn memory_of(message: &BorrowedMessage<'_>) -> usize {
    message.key_len() + message.payload_len() + RECORD_OVERHEAD_BYTES
}

/// Moves a partition's first held record to `out`, with its definition, and returns the memory that it took.
#[inline]
fn pass_head(topic: &mut TopicQueues<'_>, number: i32, followers: &Followers<'_>, out: &mut Messages) -> usize {
    let queue = topic.queue(number);
    let HeldRecord { message, header } = queue.held.pop_front().expect("a record was judged");
    if let Some(header) = header {
        if let Some(expected) = queue.expected.get_mut(&header.source) {
            expected.pass(message.offset() + 1);
        }
        match header.content {
            Content::Row(id) => {
                let definition = followers[&header.source].history.definition(id);
                out.set_definition(definition.expect("a row passes only if its definition is known"));
            }
            // The sink gets this DDL from the history, at its place among the rows.
            Content::RepeatedDdl => return memory_of(&message),
            Content::Other => {}
        }
    }
    add_message(&message, out);
    memory_of(&message)
}
