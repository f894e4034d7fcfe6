//! Checks the topics and the target against the source.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde_json::Value;
use tidewire_testbed::{Changelog, Row, Sql};

use crate::bank::{Bank, default_of};
use crate::environment::{Environment, Log};
use crate::history::{History, ensure_same_rows};
use crate::pipeline::Pipeline;
use crate::topics::{KAFKA_TIMEOUT, consumer, ends};

/// Audits one round, and returns a summary of what it has checked. `scns` are moments after the snapshot.
pub fn audit(environment: &Environment, bank: &Bank, pipeline: &mut Pipeline, scns: &[u64]) -> Result<String> {
    let mut source = environment.source.database.connect()?;
    let mut target = environment.target.database.connect()?;
    [&mut source, &mut target]
        .into_iter()
        .try_for_each(|sql| sql.run(&format!("USE {}", bank.name)))?;
    let last_rows = bank.write_last_transaction()?;
    let mut progress = Value::Null;
    pipeline.wait_for(environment, "the last rows", |tasks| {
        progress = tasks[0]["progress"].clone();
        ensure!(
            progress["phase"] == "streaming" && !target.rows(last_rows)?.is_empty(),
            "they have not come"
        );
        Ok(())
    })?;
    let log = if environment.log() != Log::Binlog {
        "redo"
    } else {
        "binlog"
    };
    ensure!(
        progress["log"] == log && progress["handover"] == "flashback",
        "the source used another log or handover: {progress}"
    );

    let mut records = 0;
    let mut rows = 0;
    for table in source.rows("SHOW TABLES")?.into_iter().flatten().flatten() {
        // The branches' tables were created after some of those SCNs, so their past is not checked.
        let history = History::new(if table.starts_with("branch") { &[] } else { scns });
        // No topic says that the desks were truncated or lost a column, so only their target is checked.
        if table != "desks" {
            records += check_topic(environment, &bank.name, &table, history, &mut source)
                .with_context(|| format!("the topic of {table} is no valid changelog of it"))?;
        }
        let query = format!("SELECT * FROM {table}");
        // The arrival of the last rows does not show that other partitions and tables are complete.
        pipeline.wait_for(environment, &format!("the target's {table}"), |tasks| {
            ensure!(
                tasks[1..].iter().all(|task| task["metrics"]["lag_records"] == 0),
                "the sink is behind"
            );
            let count = |sql: &mut Sql| sql.value::<u64>(&format!("SELECT COUNT(*) FROM {table}"));
            if count(&mut target)? > count(&mut source)? {
                Ok(())
            } else {
                source.same_rows(&mut target, &query).map(drop)
            }
        })?;
        rows += source
            .same_rows(&mut target, &query)
            .with_context(|| format!("the target's {table} is not the source's"))?;
    }
    let [transactions, alterations] = [&bank.transactions, &bank.alterations].map(|count| count.load(Ordering::SeqCst));
    let scns = History::new(scns).scns();
    Ok(format!(
        "after {transactions} transactions and {alterations} DDL, {records} records are a valid changelog, which was \
         compared with the source at {scns} past moments too, and all {rows} rows of the target are the source's."
    ))
}

/// Checks that a table's topic is a valid changelog of that table, and returns its number of changes.
fn check_topic(
    environment: &Environment,
    bank: &str,
    table: &str,
    mut history: History,
    source: &mut Sql,
) -> Result<usize> {
    let columns = Vec::from_iter(
        source
            .rows(&format!("DESCRIBE {table}"))?
            .into_iter()
            .filter_map(|mut row| row.remove(0)),
    );
    let image = |image: &Value| -> Option<Row> {
        let mut row = Changelog::row(image)?;
        row.extend(
            columns
                .iter()
                .skip(row.len())
                .map(|added| default_of(added).map(str::to_owned)),
        );
        Some(row)
    };
    let consumer = consumer(environment)?;
    let mut partitions = TopicPartitionList::new();
    for number in 0..ends(&consumer, bank)?.get(table).context("it is missing")?.len() {
        partitions.add_partition_offset(&format!("{bank}.{bank}.{table}"), number as i32, Offset::Beginning)?;
    }
    consumer.assign(&partitions)?;

    let mut log = Changelog::default();
    let mut changes = 0;
    let mut finished = BTreeSet::new();
    let mut awaiting_tombstones = BTreeSet::new();
    let mut latest = HashMap::new();
    while finished.len() < partitions.count() {
        let message = match consumer.poll(KAFKA_TIMEOUT).context("it cannot be read")? {
            Err(KafkaError::PartitionEOF(number)) => {
                finished.insert(number);
                continue;
            }
            message => message?,
        };
        let value = message
            .payload()
            .map(serde_json::from_slice::<Value>)
            .transpose()?
            .unwrap_or_default();
        let key = message
            .key()
            .map(serde_json::from_slice::<Value>)
            .transpose()?
            .map(|key| key.to_string());
        let brief = format!("offset {} of partition {}", message.offset(), message.partition());
        // The summary shows, in an error, whether a change was repeated or a snapshot row already included it.
        let summary = format!(
            "{brief}: {} of {}, sent at {}",
            value["op"], value["source"]["ts_us"], value["ts_us"]
        );
        let earlier = key.clone().and_then(|key| latest.insert(key, summary));
        let place = || format!("at {brief}: {value}. The key's record before it: {earlier:?}");
        let before = image(&value["before"]);
        let after = image(&value["after"]);
        let fits = match (before.is_some(), after.is_some()) {
            (false, false) => value.is_null(),
            (false, true) => value["op"] == "r" || value["op"] == "c",
            (true, true) => value["op"] == "u",
            (true, false) => value["op"] == "d",
        };
        ensure!(fits, "the images do not fit the operation {}", place());
        log.apply(key.as_deref(), before.clone(), after.clone())
            .with_context(place)?;
        history
            .apply(&value, key.as_deref(), [&before, &after])
            .with_context(place)?;
        if let Some(key) = key {
            ensure!(
                awaiting_tombstones.remove(&key) == value.is_null(),
                "a missing or stray tombstone {}",
                place()
            );
            if value["op"] == "d" {
                awaiting_tombstones.insert(key);
            }
        }
        changes += usize::from(!value.is_null());
    }
    ensure!(
        awaiting_tombstones.is_empty(),
        "these deletes have no tombstones: {awaiting_tombstones:?}"
    );
    ensure_same_rows(log, source.rows(&format!("SELECT * FROM {table}"))?)?;
    history.check(table, source)?;
    Ok(changes)
}
