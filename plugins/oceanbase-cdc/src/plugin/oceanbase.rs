//! The `oceanbase-cdc` connector class.

use tidewire_sdk::{
    Batch, Command, Config, ConfigIssue, Error, Fault, Move, Plugin, Polled, Result, Source, Spec, Stored, TaskInfo,
    async_trait,
};

use super::{check, offsets, warnings};
use crate::config::{self, Options};
use crate::snapshot::requested_rows;
use crate::source::CaptureSource;

/// The connector class `oceanbase-cdc`, which reads the rows of OceanBase or MySQL tables and then their changes.
pub struct OceanBaseCdc;

#[async_trait]
impl Plugin<dyn Source> for OceanBaseCdc {
    fn spec(&self) -> Spec {
        config::spec()
    }

    async fn check(&self, config: &Config) -> Vec<ConfigIssue> {
        check::config(config).await
    }

    async fn preflight(&self, config: &Config, _: &Batch) -> Vec<ConfigIssue> {
        check::startup_errors(config).await
    }

    async fn warnings(&self, config: &Config) -> Vec<ConfigIssue> {
        warnings::warnings(config).await.unwrap_or_default()
    }

    async fn check_command(&self, config: &Config, command: &Command) -> Result<(), Fault> {
        if let Some((table, filter)) = requested_rows(command)? {
            return check::row_request(config, table, &filter).await;
        }
        match command {
            Command::Snapshot { tables } => check::snapshot_request(config, tables).await,
            Command::CancelSnapshot { tables } => check::cancellation(config, tables),
            _ => Err(Fault::new(
                "oceanbase-cdc takes no such request",
                "Ask it only for snapshots",
            )),
        }
    }

    async fn move_offsets(&self, config: &Config, stored: &Stored, request: Move) -> Result<Polled, Fault> {
        offsets::move_offsets(config, stored, request)
            .await
            .map_err(|(Error::Stop(fault) | Error::Retry(fault))| fault)
    }

    fn build(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Source>> {
        Ok(Box::new(CaptureSource::new(task, Options::read(config)?)))
    }
}
