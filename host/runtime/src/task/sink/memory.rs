//! What a sink's tasks keep in the state topic.

use std::collections::BTreeMap;

use serde_json::json;
use tidewire_sdk::{Json, Partition, Polled, Result};

use crate::store::connector_store::ConnectorStore;
use crate::task::Task;

/// Before each of the sink's own notes.
pub const NOTE: &str = "note:";

/// The partition has had an offset. With `reset`, an operator has since removed that.
pub fn consumed_key(Partition { topic, number }: &Partition) -> String {
    format!("consumed:{topic}:{number}")
}

pub fn consumed_partition(key: &str) -> Option<Partition> {
    let (topic, number) = key.strip_prefix("consumed:")?.rsplit_once(':')?;
    Some(Partition { topic: topic.to_owned(), number: number.parse().ok()? })
}

/// Where the partition's load in bulk ends.
pub fn load_key(Partition { topic, number }: &Partition) -> String {
    format!("load:{topic}:{number}")
}

pub fn recall(task: &Task) -> Result<BTreeMap<String, Json>> {
    Ok(ConnectorStore::new(&task.host.config, &task.connector).load(&task.host.cluster)?.state)
}

/// Each value is an object, which gets its version here.
pub fn remember(task: &Task, entries: impl IntoIterator<Item = (String, Json)>) -> Result<()> {
    let (mut store, mut learnt) = (ConnectorStore::new(&task.host.config, &task.connector), Polled::default());
    for (key, mut value) in entries {
        value["version"] = json!(1);
        learnt.state.push((key, Some(value)));
    }
    store.note(learnt);
    if store.has_state() { task.host.save(&mut store) } else { Ok(()) }
}
