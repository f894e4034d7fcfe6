//! The topic for each of a source's tables, created when it is first needed.

use std::fmt::Write;

use tidewire_sdk::{Config, Result, Schema, SchemaCache, TaskInfo};

use crate::connector::{PARTITIONS, REPLICATION, TOPIC};
use crate::kafka::topics::{Cluster, Count, is_legal_in_name};

pub struct Router<'a> {
    cluster: &'a Cluster,
    prefix: &'a str,
    fixed: Option<String>,
    partitions: Count,
    replicas: Count,
    topics: SchemaCache<String>,
}

impl<'a> Router<'a> {
    pub fn new(cluster: &'a Cluster, config: &Config, task: &'a TaskInfo) -> Result<Self> {
        Ok(Self {
            cluster,
            prefix: &task.topic_prefix,
            fixed: config.optional(&TOPIC)?,
            partitions: config.get(&PARTITIONS)?,
            replicas: config.get(&REPLICATION)?,
            topics: SchemaCache::default(),
        })
    }

    #[inline]
    pub fn topic(&mut self, schema: &Schema) -> Result<&str> {
        let create = || {
            let topic = self.fixed.clone().unwrap_or_else(|| legal_name(&format!("{}.{schema}", self.prefix)));
            self.cluster.create(&topic, self.partitions, self.replicas, &[]).map(|()| topic)
        };
        self.topics.get_or_make(schema, create).map(|topic| topic.as_str())
    }
}

/// Other ASCII becomes `_`, as in Debezium. The rest is spelled out, or all Chinese names of one length would
/// share a topic.
fn legal_name(name: &str) -> String {
    let mut legal = String::new();
    for character in name.chars() {
        match character {
            _ if is_legal_in_name(character) => legal.push(character),
            _ if character.is_ascii() => legal.push('_'),
            _ => write!(legal, "_u{:04x}", u32::from(character)).expect("a String takes any text"),
        }
    }
    legal
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_that_kafka_forbids_are_made_legal() {
        assert_eq!(super::legal_name("a-1.my db.订单$"), "a-1.my_db._u8ba2_u5355_");
    }
}
