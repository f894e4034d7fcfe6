//! A sink's offsets.
//!
//! A move is first stored in Kafka, in a form that a starting task puts before the sink's own offsets. Only then is a sink
//! that keeps such told. So the move holds even if its target cannot be reached now.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use tidewire_sdk::{Assignment, Batch, Flush, Json, Offsets, Partition, Plugin, Polled, Result, Sink, Timestamp};
use tokio::time::timeout;

use super::{Alteration, requested_time};
use crate::connector::Connector;
use crate::connector::subscription::Subscription;
use crate::kafka::group_offsets::GroupOffsets;
use crate::store::connector_store::ConnectorStore;
use crate::task::Host;
use crate::task::sink::memory::{consumed_key, consumed_partition, load_key};
use crate::worker::Refusal;

const SINKS_TURN: Duration = Duration::from_secs(20);

enum Goal {
    Offset(i64),
    Time(Timestamp),
    Nothing,
}

fn partitions(host: &Host, connector: &Connector) -> Result<BTreeSet<Partition>> {
    let of_topic = |(topic, count): (String, usize)| {
        (0..count as i32).map(move |number| Partition { topic: topic.clone(), number })
    };
    Ok(Subscription::read(&connector.config)?
        .find(&host.cluster, &host.config)?
        .into_iter()
        .flat_map(of_topic)
        .collect())
}

pub fn read(host: &Host, connector: &Connector) -> Result<Vec<(Json, Json)>> {
    let state = ConnectorStore::new(&host.config, connector).load(&host.cluster)?.state;
    let committed = GroupOffsets::new(&host.cluster.brokers, connector)?.committed(&partitions(host, connector)?)?;
    let shown = |(partition, offset, is_copy): (Partition, Option<i64>, bool)| {
        let is_reset = is_copy && state.get(&consumed_key(&partition)).is_some_and(|mark| mark["reset"] == true);
        let offset = json!({"kafka_offset": offset.filter(|_| !is_reset)?});
        Some((json!({"kafka_partition": partition.number, "kafka_topic": partition.topic}), offset))
    };
    Ok(committed.into_iter().filter_map(shown).collect())
}

/// Returns a note if the sink is still to be told.
pub fn alter(
    host: &Host,
    connector: &Connector,
    plugin: &dyn Plugin<dyn Sink>,
    alteration: &Alteration,
    ensure_stopped: impl Fn() -> Result<(), Refusal>,
) -> Result<Option<String>, Refusal> {
    let (mut known, group) = (partitions(host, connector)?, GroupOffsets::new(&host.cluster.brokers, connector)?);
    let (mut store, mut gone) = (ConnectorStore::new(&host.config, connector), Vec::new());
    if matches!(alteration, Alteration::Reset) {
        // A topic that it has read may come back, or be listed again.
        let metadata = host.cluster.metadata(None)?;
        for partition in store.load(&host.cluster)?.state.keys().filter_map(|key| consumed_partition(key)) {
            let topic = metadata.topics().iter().find(|topic| topic.name() == partition.topic);
            match topic.is_some_and(|topic| (partition.number as usize) < topic.partitions().len()) {
                true => drop(known.insert(partition)),
                false => gone.push(partition),
            }
        }
    }
    let goals = match alteration {
        Alteration::Set(entries) => {
            entries.iter().map(|entry| goal(entry, &known)).collect::<Result<_, _>>().map_err(Refusal::Unfit)?
        }
        &Alteration::To(time) => known.into_iter().map(|partition| (partition, Goal::Time(time))).collect(),
        Alteration::Reset => known.into_iter().map(|partition| (partition, Goal::Nothing)).collect(),
    };
    let (moved, reset) = locate(host, &group, goals)?;
    ensure_stopped()?;

    let mut edits = Polled::default();
    edits.state.extend(moved.keys().chain(reset.keys()).chain(&gone).map(|partition| (load_key(partition), None)));
    edits.state.extend(
        reset
            .keys()
            .chain(&gone)
            .map(|partition| (consumed_key(partition), Some(json!({"version": 1, "reset": true})))),
    );
    store.note(edits);
    host.save(&mut store)?;
    group.commit(&moved, false)?;
    group.commit(&reset, true)?;

    let all: Offsets = moved.into_iter().chain(reset).collect();
    let told = host.runtime.block_on(async { timeout(SINKS_TURN, tell(connector, plugin, &all)).await });
    let why = match told {
        Ok(Ok(())) => return Ok(None),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it did not answer".into(),
    };
    Ok(Some(format!("If the sink keeps its own, it takes them when it starts, as it could not now: {why}")))
}

fn goal((partition, offset): &(Json, Json), known: &BTreeSet<Partition>) -> Result<(Partition, Goal), String> {
    let number =
        |json: &Json| json.as_i64().or_else(|| json.as_str()?.trim().parse().ok()).filter(|number| *number >= 0);
    let named = partition["kafka_topic"]
        .as_str()
        .zip(number(&partition["kafka_partition"]).and_then(|number| number.try_into().ok()));
    let (topic, index) = named.ok_or("A sink's partition must have a kafka_topic and a kafka_partition")?;
    let partition = Partition { topic: topic.to_owned(), number: index };
    if !known.contains(&partition) {
        return Err(format!("The connector reads no partition {index} of {topic:.250}"));
    }
    let goal = match (offset.get("kafka_offset"), offset.get("timestamp")) {
        _ if offset.is_null() => Goal::Nothing,
        (Some(offset), None) => Goal::Offset(number(offset).ok_or("A kafka_offset must be a whole number from 0")?),
        (None, Some(time)) => Goal::Time(requested_time(time)?),
        _ => return Err("A sink's offset must be null, or have either a kafka_offset or a timestamp".into()),
    };
    Ok((partition, goal))
}

/// Returns the offsets to move to, and the first offsets of the partitions that are to have none.
fn locate(host: &Host, group: &GroupOffsets, goals: Vec<(Partition, Goal)>) -> Result<(Offsets, Offsets), Refusal> {
    let (mut moved, mut reset, mut times) = (Offsets::new(), Offsets::new(), Offsets::new());
    for (partition, goal) in goals {
        let (first, end) = host.cluster.watermarks(&partition.topic, partition.number)?;
        match goal {
            Goal::Offset(offset) if !(first..=end).contains(&offset) => {
                let Partition { topic, number } = partition;
                return Err(Refusal::Unfit(format!(
                    "{topic} partition {number} has offsets {first} to {end}, and not {offset}"
                )));
            }
            Goal::Offset(offset) => moved.insert(partition, offset),
            Goal::Time(time) => {
                // In case no message is as late.
                moved.insert(partition.clone(), end);
                times.insert(partition, time.0 / 1000)
            }
            Goal::Nothing => reset.insert(partition, first),
        };
    }
    moved.extend(group.at_times(&times)?.into_iter().filter_map(|(partition, offset, _)| Some((partition, offset?))));
    Ok((moved, reset))
}

async fn tell(connector: &Connector, plugin: &dyn Plugin<dyn Sink>, offsets: &Offsets) -> Result<()> {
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
