//! The latest messages of a sink's topics, as its plugin would get them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use tidewire_sdk::{Batch, Finding, Messages, Offsets, Partition, Reject, Result, SchemaPool};
use tokio::runtime::Handle;

use crate::connector::Connector;
use crate::connector::errors::TOLERANCE;
use crate::connector::keys::{FORMAT, TOPICS};
use crate::events::drop_events;
use crate::kafka::Watch;
use crate::kafka::group_offsets::list;
use crate::kafka::topics::Cluster;
use crate::task::sink::load::note_messages;
use crate::task::sink::narrowing::Narrowing;
use crate::task::sink::partitions::add_message;
use crate::transforms::{Chain, TRANSFORMS};

const MOST_TOPICS: usize = 20;
/// Of each topic's first partition. Some are transactions' markers.
const LAST_OFFSETS: i64 = 5;
const PATIENCE: Duration = Duration::from_secs(3);

/// Leaves their rows in `batch`, and returns what keeps any from it.
pub fn take(
    connector: &Connector,
    cluster: &Cluster,
    topics: &BTreeMap<String, usize>,
    batch: &mut Batch,
    runtime: &Handle,
) -> Option<Finding> {
    // Such a sink expects some to be bad.
    if topics.is_empty() || connector.config.get(&TOLERANCE) == Ok("all") {
        return None;
    }
    let outcome = read(connector, cluster, topics).map_err(|error| Finding::new(TOPICS.name(), error));
    outcome
        .and_then(|messages| runtime.block_on(decode(connector, &messages, batch)))
        .inspect_err(|_| batch.clear())
        .err()
}

fn read(connector: &Connector, cluster: &Cluster, topics: &BTreeMap<String, usize>) -> Result<Messages> {
    let (mut starts, mut messages) = (Offsets::new(), Messages::default());
    for topic in topics.keys().take(MOST_TOPICS) {
        let (first, end) = cluster.watermarks(topic, 0)?;
        starts.extend(
            (first < end).then(|| (Partition { topic: topic.clone(), number: 0 }, first.max(end - LAST_OFFSETS))),
        );
    }
    let mut config = cluster.brokers.consumer_config("check", &cluster.group, 64 << 20);
    config.extend(connector.clients.consumer.iter().cloned());
    let consumer: BaseConsumer<Watch> = cluster.brokers.client(config.set("enable.partition.eof", "true"))?;
    let explain = |error: KafkaError| consumer.context().explain("reading the latest messages", &error);
    list(&starts, false).and_then(|list| consumer.assign(&list)).map_err(explain)?;
    let (began, mut ended, mut seen) = (Instant::now(), 0, BTreeSet::new());
    while ended < starts.len() && began.elapsed() < PATIENCE && messages.len() < starts.len() * LAST_OFFSETS as usize {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Err(KafkaError::PartitionEOF(_))) => ended += 1,
            Some(Err(error)) => return Err(explain(error)),
            // A tombstone is read by the message before it.
            Some(Ok(message)) if message.payload().is_some() || seen.contains(message.topic()) => {
                seen.insert(message.topic().to_owned());
                add_message(&message, &mut messages);
            }
            _ => {}
        }
    }
    Ok(messages)
}

async fn decode(connector: &Connector, messages: &Messages, batch: &mut Batch) -> Result<(), Finding> {
    let blame = |key: &str, rejects: Result<Vec<Reject>>| match rejects.map(|all| all.into_iter().next()) {
        Ok(None) => Ok(()),
        Ok(Some(Reject { input, fault })) => {
            let message = messages.get(input);
            Err(Finding::new(
                key,
                fault.at(format_args!("the message at offset {} of {}", message.offset, message.topic)),
            ))
        }
        Err(error) => Err(Finding::new(key, error)),
    };
    let task = connector.task(0);
    blame(FORMAT.name(), async { connector.formats.decoder(&task)?.decode(messages, batch).await }.await)?;
    drop_events(batch, None);
    note_messages(messages, batch, &mut SchemaPool::default(), |_| {});
    blame(TRANSFORMS.name(), async { Chain::new(&connector.steps, &task)?.apply(batch).await }.await)?;
    let narrowing = Narrowing::new(&connector.config, &connector.class.describe().1);
    blame(tidewire_sdk::SINK_COLUMNS.name(), narrowing.map(|mut narrowing| narrowing.apply(batch)))
}
