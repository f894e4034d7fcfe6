//! The `oceanbase` sink: changes become multi-row statements, on OceanBase or MySQL.
//!
//! A batch is planned against its [`targets`], rendered as [`writes`], shared out among [`lanes`], and there
//! [collapsed](collapse) into [statements](statement).

mod cell;
mod check;
mod collapse;
mod evolve;
mod fitter;
mod lanes;
mod memstore;
mod offsets;
mod options;
mod plan;
mod sink;
mod statement;
mod target;
mod targets;
mod transaction;
mod writes;

use tidewire_sdk::{Batch, Config, Finding, Plugin, Result, Sink, Spec, TaskInfo, async_trait};

pub use crate::fitter::Fitter;
pub use crate::options::{Mode, Options, SQL_MODE};
pub use crate::plan::{Link, Plan};
pub use crate::target::{Target, Traits};

pub struct OceanBaseSink;

#[async_trait]
impl Plugin<dyn Sink> for OceanBaseSink {
    fn spec(&self) -> Spec {
        options::spec()
    }

    async fn check(&self, config: &Config) -> Vec<Finding> {
        check::config(config).await.err().into_iter().collect()
    }

    async fn warnings(&self, config: &Config) -> Vec<Finding> {
        check::warnings(config).await.unwrap_or_default()
    }

    async fn obstacles(&self, config: &Config, sample: &Batch) -> Vec<Finding> {
        check::sample(config, sample).await.unwrap_or_else(|finding| vec![finding])
    }

    fn build(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Sink>> {
        Ok(Box::new(sink::Writer::new(Options::read(config)?, task)))
    }
}
