//! The `oceanbase` sink: changes become multi-row upserts and deletes, on OceanBase or MySQL.

mod collapse;
mod options;
mod plan;
mod sink;

use tidewire_sdk::{Config, Finding, Plugin, Result, Sink, Spec, TaskInfo, async_trait};

use crate::options::Options;

pub struct OceanBaseSink;

#[async_trait]
impl Plugin<dyn Sink> for OceanBaseSink {
    fn spec(&self) -> Spec {
        options::spec()
    }

    async fn check(&self, config: &Config) -> Vec<Finding> {
        sink::check(config).await.err().into_iter().collect()
    }

    fn build(&self, config: &Config, _: &TaskInfo) -> Result<Box<dyn Sink>> {
        Ok(Box::new(sink::Writer::new(Options::read(config)?)))
    }
}
