//! What a reader knows of a tombstone, which has only a key.

use std::collections::HashMap;
use std::sync::Arc;

use crate::{ChangeView, Message, Op, Schema};

const TOPICS_KEPT: usize = 4096;

/// What was last read from each topic.
#[derive(Default)]
pub struct Tombstones(HashMap<String, Topic>);

struct Topic {
    schema: Arc<Schema>,
    has_several_tables: bool,
    /// The key of each partition's last change, if that was a delete.
    deleted: HashMap<i32, Vec<u8>>,
}

impl Tombstones {
    /// For each row that is read.
    #[inline]
    pub fn note(&mut self, message: &Message<'_>, change: &ChangeView<'_>) {
        let topic = match self.0.get_mut(message.topic) {
            Some(topic) => topic,
            None => {
                if self.0.len() == TOPICS_KEPT {
                    self.0.clear();
                }
                let topic = Topic { schema: change.schema.clone(), has_several_tables: false, deleted: HashMap::new() };
                self.0.entry(message.topic.to_owned()).or_insert(topic)
            }
        };
        if !Arc::ptr_eq(&topic.schema, change.schema) {
            let old = std::mem::replace(&mut topic.schema, change.schema.clone());
            topic.has_several_tables |=
                (old.database(), old.table()) != (change.schema.database(), change.schema.table());
        }
        if change.op == Op::Delete && message.value.is_some() {
            message.key.unwrap_or_default().clone_into(topic.deleted.entry(message.partition).or_default());
        } else if !topic.deleted.is_empty() {
            topic.deleted.remove(&message.partition);
        }
    }

    /// Whether it only follows a delete that has been read.
    pub fn is_echo(&self, tombstone: &Message<'_>) -> bool {
        let deleted = self.0.get(tombstone.topic).and_then(|topic| topic.deleted.get(&tombstone.partition));
        deleted.is_some_and(|key| Some(key.as_slice()) == tombstone.key)
    }

    /// Its database and table: by its headers, or else those of its topic's rows, or else by its topic's name.
    /// Both are empty if its topic has had several tables.
    pub fn table_of<'a>(&'a self, tombstone: &Message<'a>) -> (&'a str, &'a str) {
        match self.0.get(tombstone.topic).filter(|_| tombstone.header(Message::TABLE_HEADER).is_none()) {
            None => tombstone.table(),
            Some(Topic { has_several_tables: false, schema, .. }) => (schema.database(), schema.table()),
            Some(_) => ("", ""),
        }
    }
}
