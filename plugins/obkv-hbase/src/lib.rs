//! The sinks `obkv-hbase` and `obkv-hbase2`: changes become cells of OceanBase's HBase-model tables.
//!
//! A change is laid out, [flat] or [nested], as [edits] with HBase's own [bytes].

mod access;
mod bytes;
mod edits;
mod flat;
mod nested;
mod options;
mod sink;
mod untold;

use tidewire_obkv_client::{Client, Failure};
use tidewire_sdk::{Config, Error, Finding, Plugin, Result, Sink, Spec, TaskInfo, async_trait};

use crate::options::{Options, TABLE_NAME};

#[derive(Clone, Copy, PartialEq)]
pub enum ObkvHbase {
    /// A row key, and an object for each column family.
    Nested,
    /// Ordinary rows, in one family.
    Flat,
}

#[async_trait]
impl Plugin<dyn Sink> for ObkvHbase {
    fn spec(&self) -> Spec {
        options::spec(*self)
    }

    async fn check(&self, config: &Config) -> Vec<Finding> {
        let tried = async {
            let Options { access, policy, target, layout, .. } = Options::read(*self, config)?;
            let families = if target.table.contains('{') { Vec::new() } else { layout.families() };
            let mut client = Client::new(access.cluster.clone(), access.account.clone(), policy);
            client.check(&target.table, &[]).await.map_err(|failure| access.explain(failure))?;
            client
                .check(&target.table, &families)
                .await
                .map_err(|failure: Failure| Finding::new(TABLE_NAME.name(), Error::from(failure)))
        };
        tried.await.err().into_iter().collect()
    }

    async fn warnings(&self, config: &Config) -> Vec<Finding> {
        options::idle_properties(config).into_iter().collect()
    }

    fn build(&self, config: &Config, _: &TaskInfo) -> Result<Box<dyn Sink>> {
        Ok(Box::new(sink::Writer::new(Options::read(*self, config)?)))
    }
}
