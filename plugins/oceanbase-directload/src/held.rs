//! Changes that wait for the open loads to commit, since those have their tables locked.
//!
//! Loaded rows overtake them. That is harmless across keys, so a row is loaded only if no change to its key is held, and is
//! otherwise held too. Each key therefore keeps its order, whatever the source's snapshot and log did. A second unique
//! index ties a row to all of its table, and a foreign key to all tables, so it is then held behind any change to those.

use std::collections::{BTreeMap, HashSet};

use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Batch, Error, Offsets, Reject, Result, Sink};

/// By table, the hashes of keys. `None` stands for a key that could equal any other.
#[derive(Default)]
pub struct Keys(BTreeMap<TableName, HashSet<Option<u64>>>);

impl Keys {
    pub fn add(&mut self, table: &TableName, hash: Option<u64>) {
        self.0.entry(table.clone()).or_default().insert(hash);
    }

    pub fn add_table(&mut self, table: &TableName) {
        self.0.entry(table.clone()).or_default();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_table(&self, table: &TableName) -> bool {
        self.0.contains_key(table)
    }

    pub fn may_have(&self, table: &TableName, hash: Option<u64>) -> bool {
        self.0.get(table).is_some_and(|hashes| hash.is_none() || hashes.contains(&hash) || hashes.contains(&None))
    }
}

#[derive(Default)]
pub struct Held {
    pub keys: Keys,
    batches: Vec<Batch>,
}

impl Held {
    pub fn add(&mut self, batch: &Batch, indexes: &[usize], keys: Keys) {
        keys.0.into_iter().for_each(|(table, hashes)| self.keys.0.entry(table).or_default().extend(hashes));
        for change in indexes.iter().map(|&index| batch.change(index)) {
            if self.batches.last().is_none_or(Batch::is_full) {
                self.batches.push(Batch::default());
            }
            let last = self.batches.last_mut().expect("one was just added");
            let copy = last.copy_change(&change, change.schema);
            last.push(copy);
        }
    }

    pub fn len(&self) -> usize {
        self.batches.iter().map(Batch::len).sum()
    }

    pub fn byte_len(&self) -> usize {
        self.batches.iter().map(Batch::byte_len).sum()
    }

    /// The host no longer has their messages, so one that the server refuses cannot be set aside.
    pub async fn write_to(&mut self, sink: &mut dyn Sink) -> Result<()> {
        while let Some(batch) = self.batches.first() {
            if let Some(Reject { input, fault }) = sink.write(batch, &Offsets::new()).await?.into_iter().next() {
                let change = batch.change(input);
                let (topic, message) = (
                    change.schema.presentation().topic.as_deref().unwrap_or_default(),
                    change.consumed.unwrap_or_default(),
                );
                return Err(Error::Stop(fault).at(format_args!(
                    "the message at offset {} of {topic} partition {}",
                    message.offset, message.partition
                )));
            }
            self.batches.remove(0);
        }
        self.keys = Keys::default();
        Ok(())
    }
}
