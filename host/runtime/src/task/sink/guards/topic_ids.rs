//! Refuses a topic that has been deleted and created again since the sink read it. Nothing here does I/O.
//!
//! The old topic may have had records that the sink never got, and the new one may repeat those that it did get. So no
//! offset is known to be right. Only if the sink has never seen a record in the old topic is the new one simply read.

use std::collections::BTreeMap;

use tidewire_sdk::{Error, Json, Result};

use crate::config::connector::subscription::is_history_topic;
use crate::store::sink_state::ConsumedEntry;

/// Fails if the sink's `state` says that it has seen records in a topic of this name with another id than `id`.
pub fn ensure_same_topic(connector: &str, topic: &str, id: &str, state: &BTreeMap<String, Json>) -> Result<()> {
    let mut entries = ConsumedEntry::all_of(topic, state);
    let Some((number, entry)) = entries.find(|(_, entry)| entry.has_records && entry.is_of_other_topic(id)) else {
        return Ok(());
    };
    let old_id = entry.topic_id.unwrap_or_default();
    let cause = format!(
        "the topic {topic} was deleted and created again: the sink's offset in partition {number} is for the id \
         {old_id}, and the topic's id is now {id}"
    );
    let path = format!("/connectors/{connector}/offsets");
    let remedy = if is_history_topic(topic) {
        format!(
            "The sink may have missed DDL, so compare the target with the source. Then stop the connector, and PATCH \
             {path} with that kafka_topic, kafka_partition 0 and kafka_offset 0"
        )
    } else {
        format!(
            "The target may lack the old topic's last changes, and the new topic may repeat rows. If you accept that, \
             stop the connector, and PATCH {path} with a null offset for each partition of the topic, to read it from \
             its beginning"
        )
    };
    Err(Error::stop(cause, remedy))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_topic_in_which_the_sink_has_seen_records_must_keep_its_id() {
        let is_refused = |entry: Json| {
            let other_topic = json!({"topic_id": "other", "has_records": true});
            let state = [("consumed:t:7".into(), entry), ("consumed:t2:0".into(), other_topic)];
            ensure_same_topic("sink", "t", "new", &state.into()).is_err()
        };
        assert!(is_refused(json!({"topic_id": "old", "has_records": true})));
        assert!(!is_refused(json!({"topic_id": "new", "has_records": true})));
        assert!(!is_refused(json!({"topic_id": "old"})));
        // These two are the forms that the first release stored.
        assert!(!is_refused(json!({"version": 1})));
        assert!(!is_refused(json!({"version": 1, "reset": true})));
    }
}
