//! The `oceanbase-cdc` source: a snapshot of the selected tables, and their changes from the binlog.

mod advice;
mod binlog;
mod captured;
mod cascades;
mod charset;
mod check;
mod debezium;
mod halt;
mod markers;
mod moving;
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

use tidewire_sdk::{
    Batch, Command, Config, Error, Fault, Finding, Move, Opt, Plugin, Polled, Result, Source, Spec, Stored, TaskInfo,
    async_trait,
};

#[doc(hidden)]
pub use crate::binlog::fuzz;
pub use crate::debezium::{CLASS as DEBEZIUM_CLASS, DebeziumMySql};
use crate::options::Options;
pub use crate::selection::Selection;

pub struct OceanBaseCdc;

/// The host's own.
const TOPIC_PREFIX: Opt<String> = Opt::new("topic.prefix", "");
const NAME: Opt<String> = Opt::new("name", "");

fn topic_prefix(config: &Config) -> String {
    config.get(&TOPIC_PREFIX).or_else(|_| config.get(&NAME)).unwrap_or_default()
}

#[async_trait]
impl Plugin<dyn Source> for OceanBaseCdc {
    fn spec(&self) -> Spec {
        options::keys::spec()
    }

    async fn check(&self, config: &Config) -> Vec<Finding> {
        check::config(config).await
    }

    async fn obstacles(&self, config: &Config, _: &Batch) -> Vec<Finding> {
        check::obstacles(config).await.unwrap_or_default()
    }

    async fn warnings(&self, config: &Config) -> Vec<Finding> {
        advice::warnings(config).await.unwrap_or_default()
    }

    async fn check_command(&self, config: &Config, command: &Command) -> Result<(), Fault> {
        match command {
            Command::Snapshot { tables } => check::snapshot_request(config, tables).await,
            _ => Err(Fault::new("oceanbase-cdc takes no such request", "Ask it only for snapshots")),
        }
    }

    async fn move_offsets(&self, config: &Config, stored: &Stored, request: Move) -> Result<Polled, Fault> {
        let fault = |(Error::Stop(fault) | Error::Retry(fault))| fault;
        let moving::Request { goal, erased } = moving::Request::read(request, &topic_prefix(config)).map_err(fault)?;
        let Some(goal) = goal else { return Ok(erased) };
        let unreachable = |finding: Finding| Fault::new("the place cannot be looked up", finding.message);
        moving::edits(stored, goal, &mut check::connect(config).await.map_err(unreachable)?).await.map_err(fault)
    }

    fn build(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Source>> {
        Ok(Box::new(source::Capture::new(task, Options::read(config)?)))
    }
}
