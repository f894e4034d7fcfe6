//! A sink's offsets.
//!
//! New offsets are first written to Kafka, in a form that a starting task prefers to the offsets in the sink's target.
//! Only then is the plugin asked to save them in its target. So the move takes effect even if the sink's target cannot
//! be reached now.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use tidewire_sdk::{Assignment, Batch, Flush, Json, Offsets, Partition, Plugin, Polled, Result, Sink, Timestamp};
use tokio::time::timeout;

use super::request::{OffsetChange, requested_time};
use crate::cluster::worker_context::WorkerContext;
use crate::config::connector::subscription::{Subscription, is_history_topic};
use crate::config::connector::validated::Connector;
use crate::kafka::group_consumer::{GroupConsumer, GroupOffset, OffsetKind};
use crate::store::checkpoints::header::SourceId;
use crate::store::connector_store::ConnectorStore;
use crate::store::sink_state::{ConsumedEntry, consumed_key, consumed_partition, load_key};
use crate::worker::error::RequestError;

/// How long the sink's plugin may take to store the new offsets in its target.
const SINK_TIMEOUT: Duration = Duration::from_secs(20);

enum NewOffset {
    Offset(i64),
    Time(Timestamp),
    Removed,
}

fn subscribed_partitions(worker: &WorkerContext, connector: &Connector) -> Result<BTreeSet<Partition>> {
    let topics = Subscription::read(&connector.config)?.find(&worker.cluster, &worker.config)?;
    let mut partitions = BTreeSet::new();
    for (topic, count) in topics {
        partitions.extend((0..count as i32).map(|number| Partition {
            topic: topic.clone(),
            number,
        }));
    }
    Ok(partitions)
}

pub fn read_sink_offsets(worker: &WorkerContext, connector: &Connector) -> Result<Vec<(Json, Json)>> {
    let state = ConnectorStore::new(&worker.config, connector)
        .load(&worker.cluster)?
        .state;
    let committed = connector
        .group_consumer(&worker.cluster.brokers)?
        .committed(&subscribed_partitions(worker, connector)?)?;
    let shown = |GroupOffset {
                     partition,
                     offset,
                     kind,
                 }| {
        if kind == OffsetKind::Copy && ConsumedEntry::find(&partition, &state).is_some_and(|entry| entry.reset) {
            return None;
        }
        let offset = json!({"kafka_offset": offset?});
        Some((
            json!({"kafka_partition": partition.number, "kafka_topic": partition.topic}),
            offset,
        ))
    };
    Ok(committed.into_iter().filter_map(shown).collect())
}

/// Moves or resets a sink's offsets. Returns a note for the user if the sink's plugin could not be given the new
/// offsets now, and otherwise `None`.
pub fn alter_sink_offsets(
    worker: &WorkerContext,
    connector: &Connector,
    plugin: &dyn Plugin<dyn Sink>,
    change: &OffsetChange,
    ensure_stopped: impl Fn() -> Result<(), RequestError>,
) -> Result<Option<String>, RequestError> {
    let mut known = subscribed_partitions(worker, connector)?;
    let group = connector.group_consumer(&worker.cluster.brokers)?;
    let mut store = ConnectorStore::new(&worker.config, connector);
    let state = store.load(&worker.cluster)?.state;
    let mut gone = Vec::new();
    if matches!(change, OffsetChange::Reset) {
        // Every partition that the sink has ever read is reset, because its topic may be created or listed again.
        let metadata = worker.cluster.metadata(None)?;
        for partition in state.keys().filter_map(|key| consumed_partition(key)) {
            let topic = metadata.topics().iter().find(|topic| topic.name() == partition.topic);
            if topic.is_some_and(|topic| (partition.number as usize) < topic.partitions().len()) {
                known.insert(partition);
            } else {
                gone.push(partition);
            }
        }
    }
    if matches!(change, OffsetChange::Set(_)) {
        // An operator skips a source's event by moving the offset in that source's history.
        let consumed = state.keys().filter_map(|key| consumed_partition(key));
        known.extend(consumed.filter(|partition| is_history_topic(&partition.topic)));
    }
    if !matches!(change, OffsetChange::To(_)) {
        // A task may have stopped at the offset of a history before it stored anything about that history.
        known.extend(followed_histories(worker, &group)?);
    }
    let new_offsets = match change {
        OffsetChange::Set(entries) => entries
            .iter()
            .map(|entry| parse_entry(entry, &known))
            .collect::<Result<_, _>>()
            .map_err(RequestError::Invalid)?,
        &OffsetChange::To(time) => known
            .into_iter()
            .map(|partition| (partition, NewOffset::Time(time)))
            .collect(),
        OffsetChange::Reset => known
            .into_iter()
            .map(|partition| (partition, NewOffset::Removed))
            .collect(),
    };
    let ResolvedOffsets { moved, reset } = resolve(worker, &group, new_offsets)?;
    let topics = BTreeSet::from_iter(
        moved
            .keys()
            .chain(reset.keys())
            .map(|partition| partition.topic.as_str()),
    );
    let topics = worker.cluster.describe_existing(&Vec::from_iter(topics))?;
    let present_entry = |partition: &Partition| {
        ConsumedEntry::find(partition, &state).filter(|entry| !entry.is_of_other_topic(&topics[&partition.topic].id))
    };
    if !matches!(change, OffsetChange::Reset) {
        // A topic that was created again may have fewer partitions, and the request cannot name the others.
        for (topic, found) in &topics {
            let numbers = ConsumedEntry::all_of(topic, &state).map(|(number, _)| number);
            gone.extend(
                numbers
                    .filter(|number| *number >= found.partitions)
                    .map(|number| Partition {
                        topic: topic.clone(),
                        number,
                    }),
            );
        }
        for found in group.committed(
            moved
                .keys()
                .chain(reset.keys())
                .filter(|partition| is_history_topic(&partition.topic) && present_entry(partition).is_some()),
        )? {
            if moved.get(&found.partition).copied() < found.offset {
                return Err(RequestError::Invalid(format!(
                    "The offset in {} cannot go back, because its DDL would be applied twice. Reset all offsets instead",
                    found.partition.topic
                )));
            }
        }
    }
    ensure_stopped()?;

    let mut edits = Polled::default();
    for partition in moved.keys().chain(reset.keys()).chain(&gone) {
        edits.state.push((load_key(partition), None));
    }
    for (partition, &offset) in &moved {
        let entry = ConsumedEntry {
            topic_id: Some(topics[&partition.topic].id.clone()),
            has_records: offset > 0,
            partitions: present_entry(partition).and_then(|entry| entry.partitions),
            ..ConsumedEntry::default()
        };
        let mut value = json!(entry);
        value["version"] = json!(1);
        edits.state.push((consumed_key(partition), Some(value)));
    }
    for partition in reset.keys().chain(&gone) {
        edits
            .state
            .push((consumed_key(partition), Some(json!({"version": 1, "reset": true}))));
    }
    store.stage(edits);
    worker.save(&mut store)?;
    group.commit(&moved, OffsetKind::Authoritative)?;
    group.commit(&reset, OffsetKind::Copy)?;

    let all: Offsets = moved.into_iter().chain(reset).collect();
    let stored_in_sink = worker
        .runtime
        .block_on(async { timeout(SINK_TIMEOUT, store_in_sink(connector, plugin, &all)).await });
    let why = match stored_in_sink {
        Ok(Ok(())) => return Ok(None),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it did not answer".into(),
    };
    Ok(Some(format!(
        "If the sink keeps its own offsets, it takes them when it starts, because it could not now: {why}"
    )))
}

/// The history of each source that the consumer group says the sink follows.
fn followed_histories(worker: &WorkerContext, group: &GroupConsumer) -> Result<Vec<Partition>> {
    let metadata = worker.cluster.metadata(None)?;
    let names = metadata.topics().iter().map(|topic| topic.name());
    let mut sources = Vec::from_iter(names.filter_map(SourceId::of_checkpoint_topic));
    let followed = group.checkpoint_starts(&Vec::from_iter(sources.iter().map(|source| source.checkpoint_topic())))?;
    sources.retain(|source| followed.contains_key(&source.checkpoint_topic()));
    let history = |source: SourceId| Partition {
        topic: source.history_topic(),
        number: 0,
    };
    Ok(sources.into_iter().map(history).collect())
}

fn parse_entry(
    (partition, offset): &(Json, Json),
    known: &BTreeSet<Partition>,
) -> Result<(Partition, NewOffset), String> {
    let number = |json: &Json| {
        json.as_i64()
            .or_else(|| json.as_str()?.trim().parse().ok())
            .filter(|number| *number >= 0)
    };
    let named = partition["kafka_topic"]
        .as_str()
        .zip(number(&partition["kafka_partition"]).and_then(|number| number.try_into().ok()));
    let (topic, index) = named.ok_or("A sink's partition must have a kafka_topic and a kafka_partition")?;
    let partition = Partition {
        topic: topic.to_owned(),
        number: index,
    };
    if !known.contains(&partition) {
        return Err(format!("The connector reads no partition {index} of {topic:.250}"));
    }
    let new_offset = match (offset.get("kafka_offset"), offset.get("timestamp")) {
        _ if offset.is_null() => NewOffset::Removed,
        (Some(offset), None) => {
            NewOffset::Offset(number(offset).ok_or("A kafka_offset must be a whole number from 0")?)
        }
        (None, Some(time)) => NewOffset::Time(requested_time(time)?),
        _ => return Err("A sink's offset must be null, or have either a kafka_offset or a timestamp".into()),
    };
    Ok((partition, new_offset))
}

struct ResolvedOffsets {
    /// The offsets to move to.
    moved: Offsets,
    /// The first offset of each partition whose offset is removed.
    reset: Offsets,
}

fn resolve(
    worker: &WorkerContext,
    group: &GroupConsumer,
    new_offsets: Vec<(Partition, NewOffset)>,
) -> Result<ResolvedOffsets, RequestError> {
    let mut moved = Offsets::new();
    let mut reset = Offsets::new();
    let mut times = Offsets::new();
    for (partition, new_offset) in new_offsets {
        let (first, end) = worker.cluster.watermarks(&partition.topic, partition.number)?;
        match new_offset {
            NewOffset::Offset(offset) if !(first..=end).contains(&offset) => {
                let Partition { topic, number } = partition;
                return Err(RequestError::Invalid(format!(
                    "{topic} partition {number} has offsets {first} to {end}, and not {offset}"
                )));
            }
            NewOffset::Offset(offset) => moved.insert(partition, offset),
            NewOffset::Time(time) => {
                // The partition moves to its end if it has no message at or after the time.
                moved.insert(partition.clone(), end);
                times.insert(partition, time.0 / 1000)
            }
            NewOffset::Removed => reset.insert(partition, first),
        };
    }
    for found in group.at_times(&times)? {
        if let Some(offset) = found.offset {
            moved.insert(found.partition, offset);
        }
    }
    Ok(ResolvedOffsets { moved, reset })
}

async fn store_in_sink(connector: &Connector, plugin: &dyn Plugin<dyn Sink>, offsets: &Offsets) -> Result<()> {
    let mut sink = plugin.build(&connector.config, &connector.task(0))?;
    sink.open().await?;
    let mut assignment = Assignment::default();
    assignment.partitions.extend(offsets.keys().cloned());
    if sink.assign(&assignment).await?.is_some() {
        sink.write(&Batch::default(), offsets).await?;
        sink.flush(Flush::Now).await?;
    }
    Ok(())
}
