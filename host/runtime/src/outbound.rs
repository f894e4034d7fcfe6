//! From a source's changes to their messages: its transforms, and then its format.

use tidewire_sdk::{Batch, Encoder, Json, Messages, Result, TaskInfo};

use crate::connector::Connector;
use crate::transforms::Chain;

pub struct Outbound<'a> {
    chain: Chain<'a>,
    encoder: Box<dyn Encoder>,
}

impl<'a> Outbound<'a> {
    pub fn new(connector: &'a Connector, task: &'a TaskInfo) -> Result<Self> {
        Ok(Self { chain: Chain::new(&connector.steps, task)?, encoder: connector.formats.encoder(task)? })
    }

    /// Leaves in `batch` the changes that the messages name. One that is rejected is an error that names its row.
    pub async fn encode(&mut self, batch: &mut Batch, out: &mut Messages) -> Result<()> {
        if let Some(reject) = self.chain.apply(batch).await?.into_iter().next() {
            return Err(reject.fault.into());
        }
        self.chain.split_key_changes(batch);
        if let Some(reject) = self.encoder.encode(batch, out).await?.into_iter().next() {
            return Err(reject.fault.at(batch.change(reject.input).describe()).into());
        }
        self.chain.filter_tombstones(batch, out);
        Ok(())
    }

    pub fn add_counters(&self, progress: &mut Json) {
        self.chain.add_counters(progress);
    }
}
