//! The first and the latest messages of a sink's topics, as its plugin would get them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use tidewire_sdk::{Batch, Finding, Messages, Partition, Reject, Result, SchemaPool};
use tokio::runtime::Handle;

use crate::connector::Connector;
use crate::connector::keys::{FORMAT, TOPICS};
use crate::events::drop_events;
use crate::kafka::Watch;
use crate::kafka::cluster::Cluster;
use crate::kafka::group_offsets::list;
use crate::task::sink::load::note_messages;
use crate::task::sink::narrowing::Narrowing;
use crate::task::sink::partitions::add_message;
use crate::transforms::{Chain, TRANSFORMS};

const MOST_TOPICS: usize = 20;
/// Of each topic's first partition. Some are transactions' markers.
const AT_EACH_END: i64 = 5;
const PATIENCE: Duration = Duration::from_secs(5);

/// Leaves their rows in `batch`, and returns what keeps any from it.
pub fn take(
    connector: &Connector,
    cluster: &Cluster,
    topics: &BTreeMap<String, usize>,
    batch: &mut Batch,
    runtime: &Handle,
) -> Option<Finding> {
    if topics.is_empty() {
        return None;
    }
    let outcome = read(connector, cluster, topics).map_err(|error| Finding::new(TOPICS.name(), error));
    outcome
        .and_then(|messages| runtime.block_on(decode(connector, &messages, batch)))
        .inspect_err(|_| batch.clear())
        .err()
}

fn read(connector: &Connector, cluster: &Cluster, topics: &BTreeMap<String, usize>) -> Result<Messages> {
    let mut config = cluster.brokers.consumer_config("check", &cluster.group, 64 << 20);
    config.extend(connector.clients.consumer.iter().cloned());
    let consumer: BaseConsumer<Watch> =
        cluster.brokers.client(config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "5"))?;
    let (began, mut messages) = (Instant::now(), Messages::default());
    for topic in topics.keys().take(MOST_TOPICS) {
        let explain = |error: KafkaError| consumer.context().explain(format_args!("reading {topic}"), &error);
        let (first, end) = cluster.watermarks(topic, 0)?;
        let middle = end.min(first + AT_EACH_END);
        for stretch in
            [first..middle, middle.max(end - AT_EACH_END)..end].into_iter().filter(|stretch| !stretch.is_empty())
        {
            let start = [(Partition { topic: topic.clone(), number: 0 }, stretch.start)].into();
            list(&start, false).and_then(|list| consumer.assign(&list)).map_err(explain)?;
            while let Some(polled) = consumer.poll(PATIENCE.saturating_sub(began.elapsed())) {
                match polled {
                    Err(KafkaError::PartitionEOF(_)) => break,
                    Err(error) => return Err(explain(error)),
                    Ok(message) if message.offset() >= stretch.end => break,
                    // A tombstone can be read only after the message before it.
                    Ok(message) if message.payload().is_none() => {}
                    Ok(message) => add_message(&message, &mut messages),
                }
            }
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
