//! A sink task's share of its topics, and reading it.
//!
//! The config log says where each task runs, so a task's share follows from its number and needs no group membership.
//! That way a restart never waits for a dead member's session to end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{Message, Offset};
use tidewire_sdk::{Assignment, Intake, Messages, Offsets, Partition, Result, Timestamp};

use super::delivery::Delivery;
use super::group::Group;
use super::load::Load;
use crate::connector::subscription::Subscription;
use crate::task::Task;

const BATCH_MESSAGES: usize = 2000;
const IDLE_WAIT: Duration = Duration::from_millis(100);

pub struct Partitions<'a> {
    task: &'a Task,
    group: Group<'a>,
    intake: Intake,
    subscription: Subscription,
    /// As the sink was last told.
    assignment: Assignment,
    /// The ends that the partitions with DDL had at a time. Others are not begun until the group is there.
    awaited: Option<(Timestamp, Offsets)>,
    next_search: Instant,
    /// When it last looked for messages that it is not being given, and whether there were any.
    probed: Option<(Instant, bool)>,
    /// Past everything that has been handed out.
    pub position: Offsets,
    /// No message from these on is handed out. A partition that has none is read without end.
    limits: Offsets,
    /// Those that have met their limit, and are not being fetched.
    suspended: BTreeSet<Partition>,
    /// No more are taken on.
    pub is_closed: bool,
}

impl<'a> Partitions<'a> {
    pub fn new(task: &'a Task, intake: Intake) -> Result<Self> {
        Ok(Self {
            task,
            group: Group::new(task)?,
            intake,
            subscription: Subscription::read(&task.connector.config)?,
            probed: None,
            assignment: Assignment::default(),
            awaited: None,
            next_search: Instant::now(),
            position: Offsets::new(),
            limits: Offsets::new(),
            suspended: BTreeSet::new(),
            is_closed: false,
        })
    }

    /// All of the connector's, with the number of partitions of each.
    pub fn topics(&self) -> &BTreeMap<String, usize> {
        &self.assignment.topics
    }

    /// The topics, or the pattern, that it is waiting for.
    pub fn awaited_topics(&self) -> Vec<String> {
        self.subscription.missing(self.topics())
    }

    pub fn limit_to(&mut self, limits: Offsets) -> Result<()> {
        self.limits = limits;
        let has_more = |partition: &Partition| {
            self.limits.get(partition).is_none_or(|limit| self.position.get(partition) < Some(limit))
        };
        let resumed: Offsets = self
            .suspended
            .extract_if(.., has_more)
            .map(|partition| (partition.clone(), self.position[&partition]))
            .collect();
        if resumed.is_empty() { Ok(()) } else { self.group.resume(&resumed) }
    }

    /// Until the limits. Transaction markers count too.
    pub fn messages_left(&self) -> i64 {
        self.limits
            .iter()
            .map(|(partition, limit)| (limit - self.position.get(partition).unwrap_or(limit)).max(0))
            .sum()
    }

    pub fn hasten_search(&mut self) {
        self.next_search = Instant::now();
    }

    /// Takes on new partitions, if it is time to look.
    pub fn search(&mut self, delivery: &mut Delivery<'_>) -> Result<()> {
        if Instant::now() < self.next_search || self.is_closed {
            return Ok(());
        }
        let (Task { connector, info, .. }, mut next) = (self.task, self.assignment.clone());
        next.topics = self.subscription.find(&self.task.host.cluster, &self.task.host.config)?;
        for (topic, &count) in &next.topics {
            // So that topics of one partition spread over the tasks too.
            let spread = topic.bytes().map(usize::from).sum::<usize>();
            let (first_task, step) = match self.intake.ending {
                None => (spread, 1),
                Some(ending) => (if ending.quiet_ms == 0 { spread } else { 0 }, 0),
            };
            let mine = (0..count).filter(|number| (first_task + number * step) % connector.tasks == info.index);
            let mine = mine.map(|number| Partition { topic: topic.clone(), number: number as i32 });
            next.partitions.extend(mine.filter(|partition| !self.position.contains_key(partition)));
        }
        if self.intake.takes_ddl {
            self.put_schemas_first(&mut next)?;
        }
        let is_waiting = next.topics.len() < self.subscription.listed.len().max(1) || self.awaited.is_some();
        self.next_search = Instant::now() + Duration::from_millis(if is_waiting { 500 } else { 5000 });
        if next != self.assignment {
            self.position.extend(self.group.take_on(&next, delivery)?);
            next.partitions.clear();
            self.assignment = next;
        }
        Ok(())
    }

    /// For a task that has just been given no message: whether Kafka has some for it all the same.
    pub fn is_held_up(&mut self) -> Result<bool> {
        let host = &self.task.host;
        if let Some((_, was_held_up)) = self.probed.filter(|(at, _)| at.elapsed() < host.config.stall_after / 4) {
            return Ok(was_held_up);
        }
        let mut is_held_up = false;
        for (partition, &position) in self.position.iter().filter(|(partition, _)| !self.suspended.contains(partition))
        {
            is_held_up = is_held_up || position < host.cluster.end(&partition.topic, partition.number)?;
        }
        Ok(self.probed.insert((Instant::now(), is_held_up)).1)
    }

    /// Debezium's DDL for `prefix.database.table` is in the topic `prefix`.
    fn put_schemas_first(&mut self, next: &mut Assignment) -> Result<()> {
        let has_tables = |topic: &&String| {
            let prefix = format!("{topic}.");
            next.topics.range(prefix.clone()..).next().is_some_and(|(other, _)| other.starts_with(&prefix))
        };
        next.schema_topics = next.topics.keys().filter(has_tables).cloned().collect();
        let (has_schema_topics, first_of) =
            (!next.schema_topics.is_empty(), |topic: &String| Partition { topic: topic.clone(), number: 0 });
        let is_of_rows = |partition: &Partition| match has_schema_topics {
            true => !next.schema_topics.contains(&partition.topic),
            // Holding these back costs time, so not unless the sink may have asked for it by failing.
            false => self.task.has_started_over() && partition.number > 0,
        };
        if !next.partitions.iter().any(is_of_rows) {
            self.awaited = None;
            return Ok(());
        }
        let (time, ends) = match self.awaited.take() {
            Some(awaited) => awaited,
            None => {
                let has_ddl = |&(topic, &count): &(&String, &usize)| {
                    if has_schema_topics { next.schema_topics.contains(topic) } else { count > 1 }
                };
                let end = |(topic, _)| Ok((first_of(topic), self.task.host.cluster.end(topic, 0)?));
                (Timestamp::now(), next.topics.iter().filter(has_ddl).map(end).collect::<Result<_>>()?)
            }
        };
        if self
            .group
            .offsets
            .committed(ends.keys())?
            .iter()
            .all(|(partition, offset, _)| *offset >= ends.get(partition).copied())
        {
            next.schemas_known_at = Some(time);
        } else {
            next.partitions.retain(|partition| !is_of_rows(partition));
            self.awaited = Some((time, ends));
        }
        Ok(())
    }

    /// Waits a moment for a first message, and then takes what is at hand, or what the sink would linger for.
    pub fn read(&mut self, load: &mut Load) -> Result<()> {
        let (out, most_bytes) = (&mut load.messages, (self.task.info.memory_budget / 16) as usize);
        let Intake { least_messages, linger_ms, most_messages, .. } = self.intake;
        let (mut first_at, mut latest) = (None, Partition { topic: String::new(), number: 0 });
        out.clear();
        let most_messages = most_messages
            .unwrap_or(BATCH_MESSAGES)
            .min(self.task.connector.clients.most_messages.unwrap_or(usize::MAX));
        while out.len() < most_messages.max(1) && out.byte_len() < most_bytes {
            let wait = if out.is_empty() { IDLE_WAIT } else { Duration::from_millis(2) };
            let message = match self.group.offsets.consumer.poll(wait) {
                None if (1..least_messages).contains(&out.len())
                    && first_at.get_or_insert_with(Instant::now).elapsed() < Duration::from_millis(linger_ms)
                    && !self.task.stop.is_raised() =>
                {
                    continue;
                }
                None => break,
                Some(Ok(message)) => message,
                // librdkafka reconnects by itself, and the next search notices if it cannot.
                Some(Err(KafkaError::MessageConsumption(
                    RDKafkaErrorCode::BrokerTransportFailure
                    | RDKafkaErrorCode::AllBrokersDown
                    | RDKafkaErrorCode::Resolve,
                ))) => break,
                // The next attempt looks at the offsets, and names any gap.
                Some(Err(error)) => {
                    let topics = Vec::from_iter(self.topics().keys().map(String::as_str)).join(", ");
                    return self.group.offsets.kafka(&format!("reading {topics:.500}"), Err(error));
                }
            };
            if !self.limits.is_empty() {
                message.topic().clone_into(&mut latest.topic);
                latest.number = message.partition();
                if self.limits.get(&latest).is_some_and(|&limit| message.offset() >= limit) {
                    if self.suspended.insert(latest.clone()) {
                        self.position.insert(latest.clone(), message.offset());
                        self.group.suspend(&[(latest.clone(), message.offset())].into())?;
                    }
                    continue;
                }
            }
            add_message(&message, out);
        }
        // The consumer's position is past transaction markers too, whose deletion would otherwise look like a gap.
        for element in self.group.offsets.kafka("reading", self.group.offsets.consumer.position())?.elements() {
            if let Offset::Offset(offset) = element.offset() {
                self.position
                    .insert(Partition { topic: element.topic().to_owned(), number: element.partition() }, offset);
            }
        }
        load.upto.clone_from(&self.position);
        Ok(())
    }

    pub fn store_if_due(&mut self, durable: &Offsets, interval: Duration) -> Result<()> {
        // Other tasks may be waiting for it.
        let is_urgent = |topic: &String| {
            let partition = Partition { topic: topic.clone(), number: 0 };
            durable.get(&partition) > self.group.stored.get(&partition)
        };
        let interval = if self.assignment.schema_topics.iter().any(is_urgent) { Duration::ZERO } else { interval };
        self.group.store_if_due(durable, interval)
    }
}

#[inline]
pub fn add_message(message: &BorrowedMessage<'_>, out: &mut Messages) {
    message.key().into_iter().for_each(|key| out.write_key(|bytes| bytes.extend_from_slice(key)));
    message.payload().into_iter().for_each(|value| out.write_value(|bytes| bytes.extend_from_slice(value)));
    for header in message.headers().into_iter().flat_map(readable_headers) {
        out.add_header(header.key, header.value.unwrap_or_default());
    }
    out.set_timestamp(message.timestamp().to_millis().map(|millis| Timestamp(millis.saturating_mul(1000))));
    out.finish_consumed(message.topic(), message.partition(), message.offset());
}

/// rdkafka panics on a header whose name is not UTF-8, and has no way to ask first.
fn readable_headers(
    headers: &rdkafka::message::BorrowedHeaders,
) -> impl Iterator<Item = rdkafka::message::Header<'_, &[u8]>> {
    let get = |index| std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| headers.try_get(index))).ok().flatten();
    (0..headers.count()).filter_map(get)
}
