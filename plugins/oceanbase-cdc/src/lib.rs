//! The `oceanbase-cdc` source: a snapshot of the selected tables, and their changes from the binlog.

mod binlog;
mod captured;
mod charset;
mod check;
mod halt;
mod markers;
mod opening;
mod options;
mod roster;
mod selection;
mod server;
mod shape;
mod snapshot;
mod source;
mod status;
mod stored;

use tidewire_sdk::{Command, Config, Fault, Finding, Plugin, Result, Source, Spec, TaskInfo, async_trait};

use crate::options::Options;
pub use crate::selection::Selection;

pub struct OceanBaseCdc;

#[async_trait]
impl Plugin<dyn Source> for OceanBaseCdc {
    fn spec(&self) -> Spec {
        options::keys::spec()
    }

    async fn check(&self, config: &Config) -> Vec<Finding> {
        check::config(config).await.err().into_iter().collect()
    }

    async fn check_command(&self, config: &Config, command: &Command) -> Result<(), Fault> {
        match command {
            Command::Snapshot { tables } => check::snapshot_request(config, tables).await,
            _ => Err(Fault::new("oceanbase-cdc takes no such request", "Ask it only for snapshots")),
        }
    }

    fn build(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Source>> {
        Ok(Box::new(source::Capture::new(&task.connector, Options::read(config)?)))
    }
}
