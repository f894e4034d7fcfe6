//! The `oceanbase-cdc` source: a snapshot of the selected tables, then their changes from the binlog.

mod binlog;
mod captured;
mod options;
mod snapshot;
mod source;
mod stored;

use tidewire_sdk::{Config, Finding, Plugin, Result, Source, Spec, TaskInfo, async_trait};

use crate::options::Options;

pub struct OceanBaseCdc;

#[async_trait]
impl Plugin<dyn Source> for OceanBaseCdc {
    fn spec(&self) -> Spec {
        options::spec()
    }

    async fn check(&self, config: &Config) -> Vec<Finding> {
        source::check(config).await.err().into_iter().collect()
    }

    fn build(&self, config: &Config, _: &TaskInfo) -> Result<Box<dyn Source>> {
        Ok(Box::new(source::Capture::new(Options::read(config)?)))
    }
}
