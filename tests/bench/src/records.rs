//! Checking a topic against the database: every row once, with its key and all its values.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;
use tidewire_testbed::Sql;

use crate::Job;

/// The checksum of each row as the database computes it, in the order of the ids, which count from 1.
#[derive(PartialEq)]
pub struct Expected(Vec<u32>);

impl Expected {
    pub fn read(sql: &mut Sql) -> Result<Self> {
        let millis = |column| format!("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {column}) DIV 1000");
        let rows = sql.rows(&format!(
            "SELECT CRC32(CONCAT_WS('|', id, order_no, user_id, sku, qty, amount, status, IFNULL(note, 'null'), {}, {})) \
             FROM orders ORDER BY id",
            millis("created_at"),
            millis("updated_at")
        ))?;
        Ok(Self(rows.into_iter().flatten().flatten().map(|crc| crc.parse()).collect::<Result<_, _>>()?))
    }

    pub fn truncate(&mut self, rows: usize) {
        self.0.truncate(rows);
    }

    pub fn rows(&self) -> i64 {
        self.0.len() as i64
    }

    /// Returns the offset of the last record.
    pub fn check(&self, config: &ClientConfig, topic: &str, job: Job) -> Result<i64> {
        let consumer = read_from_start(config, topic, 0)?;
        let mut unseen: Vec<_> = self.0.iter().copied().map(Some).collect();
        let mut last_offset = 0;
        loop {
            let message = match consumer.poll(Duration::from_secs(60)).context("the topic cannot be read")? {
                Err(KafkaError::PartitionEOF(_)) => break,
                message => message?,
            };
            let value: Value = serde_json::from_slice(message.payload().context("a tombstone")?)?;
            let id = value["after"]["id"].as_u64().context("no id")?;
            let expected = unseen.get_mut((id as usize).wrapping_sub(1)).and_then(Option::take);
            ensure!(expected == Some(checksum(&value["after"])?), "repeated, or not as in the database: {value}");
            ensure!(message.key() == Some(format!(r#"{{"id":{id}}}"#).as_bytes()), "wrong key for {value}");
            ensure!(value["op"] == if job == Job::Snapshot { "r" } else { "c" }, "wrong op: {value}");
            last_offset = message.offset();
        }
        let missing = unseen.iter().flatten().count();
        ensure!(missing == 0, "{missing} rows are missing");
        Ok(last_offset)
    }
}

/// Those of the rows that it has yet to read, in their order.
pub fn ids_of(consumer: &BaseConsumer) -> Result<Vec<u64>> {
    let mut ids = Vec::new();
    loop {
        let message = match consumer.poll(Duration::from_secs(60)).context("the topic cannot be read")? {
            Err(KafkaError::PartitionEOF(_)) => return Ok(ids),
            message => message?,
        };
        ids.extend(serde_json::from_slice::<Value>(message.key().context("no key")?)?["id"].as_u64());
    }
}

pub fn read_from_start(config: &ClientConfig, topic: &str, number: i32) -> Result<BaseConsumer> {
    let mut config = config.clone();
    config.set("group.id", "bench").set("enable.partition.eof", "true").set("fetch.queue.backoff.ms", "10");
    let consumer: BaseConsumer = config.set("enable.auto.commit", "false").create()?;
    let mut partition = TopicPartitionList::new();
    partition.add_partition_offset(topic, number, Offset::Beginning)?;
    consumer.assign(&partition)?;
    Ok(consumer)
}

fn checksum(row: &Value) -> Result<u32> {
    let text = |column: &str| row[column].as_str().map_or_else(|| row[column].to_string(), str::to_owned);
    let columns = ["id", "order_no", "user_id", "sku", "qty", "amount", "status", "note", "created_at"].map(text);
    let updated_at = text("updated_at").parse::<jiff::Timestamp>()?.as_millisecond();
    Ok(crc32fast::hash(format!("{}|{updated_at}", columns.join("|")).as_bytes()))
}
