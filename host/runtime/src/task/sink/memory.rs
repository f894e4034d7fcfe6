//! What a sink's tasks keep in the state topic.

use std::collections::BTreeMap;

use serde_json::json;
use tidewire_sdk::{Json, Polled, Result};

use crate::kafka::writer::Writer;
use crate::store::connector_store::ConnectorStore;
use crate::task::Task;

/// Before each of the sink's own notes.
pub const NOTE: &str = "note:";

pub fn recall(task: &Task) -> Result<BTreeMap<String, Json>> {
    Ok(ConnectorStore::new(&task.host.config, &task.connector.name).load(&task.host.cluster)?.state)
}

/// Each value is an object, which gets its version here.
pub fn remember(task: &Task, entries: impl IntoIterator<Item = (String, Json)>) -> Result<()> {
    let (mut store, mut learnt) = (ConnectorStore::new(&task.host.config, &task.connector.name), Polled::default());
    for (key, mut value) in entries {
        value["version"] = json!(1);
        learnt.state.push((key, Some(value)));
    }
    store.note(learnt);
    if store.has_state() { store.commit(&mut Writer::for_entries(&task.host.cluster.brokers, None)?) } else { Ok(()) }
}
