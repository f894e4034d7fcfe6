//! The most that the servers take from a client whose work is done beforehand.

use std::time::Duration;

use anyhow::{Result, anyhow};
use rdkafka::error::RDKafkaErrorCode::QueueFull;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use tidewire_testbed::{Database, Endpoints, Sql};

use crate::Job;
use crate::measure::{Run, Topic};
use crate::records::Expected;

/// A key and a value.
pub type Finished = [Vec<u8>; 2];

/// With lz4 and idempotence, and no transactions.
pub fn produce(servers: &Endpoints, run: &str, messages: Vec<Finished>, expected: &Expected, job: Job) -> Result<Run> {
    let topic = Topic::create(servers, &format!("bare-{run}"), 1)?;
    let mut config = topic.config.clone();
    config.set("compression.codec", "lz4").set("enable.idempotence", "true").set("linger.ms", "100");
    // A longer queue is slower, as librdkafka then spins.
    config.set("queue.buffering.max.messages", "16384");
    let producer: BaseProducer = config.set("delivery.report.only.error", "true").create()?;
    let send = || {
        for [key, value] in &messages {
            while let Err((error, _)) = producer.send(BaseRecord::to(&topic.name).key(key).payload(value)) {
                anyhow::ensure!(error.rdkafka_error_code() == Some(QueueFull), error);
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(producer.flush(Duration::from_secs(60))?)
    };
    let timing = std::thread::scope(|scope| {
        let mut sending = None;
        let timing = topic.time(None, expected.rows(), || {
            sending = Some(scope.spawn(send));
            Ok(())
        });
        sending.map_or(Ok(()), |thread| thread.join().map_err(|_| anyhow!("the producer panicked"))?).and(timing)
    })?;
    timing.until(expected.check(&topic, job, None)?)
}

/// Of 1,000 rows each, for two connections. Each has every other row, as the sinks' tasks do.
pub fn finished_upserts(source: &mut Sql) -> Result<[Vec<String>; 2]> {
    let others = ["order_no", "user_id", "sku", "qty", "amount", "status", "note", "created_at", "updated_at"];
    let values = "id, QUOTE(order_no), user_id, sku, qty, amount, QUOTE(status), QUOTE(note), QUOTE(created_at), QUOTE(updated_at)";
    let updates = others.map(|column| format!("{column} = VALUES({column})")).join(",");
    let mut half = |rest: u8| -> Result<Vec<String>> {
        let rows =
            source.rows(&format!("SELECT CONCAT_WS(',', {values}) FROM orders WHERE id % 2 = {rest} ORDER BY id"))?;
        let rows = Vec::from_iter(rows.into_iter().flatten().flatten());
        let statement = |rows: &[String]| {
            format!("INSERT INTO orders VALUES ({}) ON DUPLICATE KEY UPDATE {updates}", rows.join("),("))
        };
        Ok(rows.chunks(1000).map(statement).collect())
    };
    Ok([half(0)?, half(1)?])
}

pub fn upsert(engine: &Database, database: &str, statements: &[String]) -> Result<()> {
    let mut sql = engine.connect()?;
    sql.run(&format!("USE {database}"))?;
    statements.iter().try_for_each(|statement| sql.run(statement))
}
