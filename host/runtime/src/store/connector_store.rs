//! A source's offsets, in Kafka Connect's form, and any connector's state. Both are keyed `["<connector>", <part>]`.

use std::collections::BTreeMap;

use serde_json::json;
use tidewire_sdk::{Error, Json, Polled, Result, Stored};

use crate::kafka::reader::read_to_end;
use crate::kafka::topics::Cluster;
use crate::kafka::writer::Writer;
use crate::worker_config::WorkerConfig;

pub struct ConnectorStore<'a> {
    connector: &'a str,
    offsets_topic: &'a str,
    state_topic: &'a str,
    /// The latest value for each key since the last write.
    offsets: BTreeMap<String, Option<Json>>,
    state: BTreeMap<String, Option<Json>>,
}

impl<'a> ConnectorStore<'a> {
    pub fn new(config: &'a WorkerConfig, connector: &'a str) -> Self {
        let (offsets_topic, state_topic) = (&config.offsets.name, &config.state.name);
        Self { connector, offsets_topic, state_topic, offsets: BTreeMap::new(), state: BTreeMap::new() }
    }

    /// A source must fence first, or an earlier run could still commit more.
    pub fn load(&self, cluster: &Cluster) -> Result<Stored> {
        let mut stored = Stored::default();
        let own_prefix = format!("[{},", json!(self.connector));
        read_to_end(cluster, &[self.offsets_topic, self.state_topic], |record| {
            if !record.key.starts_with(own_prefix.as_bytes()) {
                return Ok(());
            }
            let damaged = |error| {
                let cause = format!("the record at offset {} of {} is not JSON: {error}", record.offset, record.topic);
                Error::stop(cause, "Create the connector under a new name")
            };
            let (_, part): (String, Json) = serde_json::from_slice(record.key).map_err(damaged)?;
            let value = record.value.map(serde_json::from_slice).transpose().map_err(damaged)?;
            if record.topic == self.offsets_topic {
                stored.offsets.retain(|(partition, _)| *partition != part);
                stored.offsets.extend(value.map(|offset| (part, offset)));
            } else if let Json::String(key) = part {
                match value {
                    Some(value) => stored.state.insert(key, value),
                    None => stored.state.remove(&key),
                };
            }
            Ok(())
        })?;
        Ok(stored)
    }

    pub fn note(&mut self, polled: Polled) {
        let key = |part: Json| json!([self.connector, part]).to_string();
        self.offsets.extend(polled.offsets.into_iter().map(|(partition, offset)| (key(partition), Some(offset))));
        self.state.extend(polled.state.into_iter().map(|(name, value)| (key(name.into()), value)));
    }

    pub fn has_offsets(&self) -> bool {
        !self.offsets.is_empty()
    }

    pub fn has_state(&self) -> bool {
        !self.state.is_empty()
    }

    /// Commits what has been noted, with the records that `writer` has sent.
    pub fn commit(&mut self, writer: &mut Writer) -> Result<()> {
        for (topic, entries) in [(self.state_topic, &mut self.state), (self.offsets_topic, &mut self.offsets)] {
            // Without a transaction, only order keeps an offset from passing a record or state that was lost.
            if !writer.is_transactional() {
                writer.drain()?;
            }
            std::mem::take(entries)
                .iter()
                .try_for_each(|(key, value)| writer.send_entry(topic, key, value.as_ref()))?;
        }
        writer.commit()
    }
}
