//! Looking at a bank's topics, past the proxy.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::rig::Rig;

pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Of committed records.
pub fn consumer(rig: &Rig) -> Result<BaseConsumer> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", rig.kafka.address()).set("group.id", "audit").set("enable.auto.commit", "false");
    config.set("isolation.level", "read_committed").set("enable.partition.eof", "true");
    Ok(config.set("fetch.queue.backoff.ms", "10").create()?)
}

/// For each of a bank's tables, where its partitions end.
pub fn ends(consumer: &BaseConsumer, bank: &str) -> Result<BTreeMap<String, Vec<i64>>> {
    let mut ends = BTreeMap::new();
    for topic in consumer.fetch_metadata(None, TIMEOUT)?.topics() {
        if let Some(table) = topic.name().strip_prefix(&format!("{bank}.{bank}.")) {
            let end = |number| {
                let mut asked = TopicPartitionList::new();
                asked.add_partition_offset(topic.name(), number, Offset::End)?;
                let end = consumer.offsets_for_times(asked, TIMEOUT)?.elements()[0].offset().to_raw();
                end.filter(|end| *end >= 0).context("the broker gave no offset")
            };
            ends.insert(table.to_owned(), (0..topic.partitions().len() as i32).map(end).collect::<Result<_>>()?);
        }
    }
    Ok(ends)
}
