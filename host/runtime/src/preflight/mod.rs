//! Trying what a connector will need, and changing nothing. `tidewire check` and REST validation both end here.

mod sample;
mod topics;

use tidewire_sdk::{Batch, Class, Direction, Finding, Settings};
use tokio::runtime::Handle;

use crate::connector::Connector;
use crate::connector::errors::TOLERANCE;
use crate::connector::keys::OptionGroup;
use crate::kafka::cluster::Cluster;
use crate::worker_config::{BOOTSTRAP_SERVERS, WorkerConfig};

#[derive(Default)]
pub struct Examination {
    /// The options that apply, as far as the class and the format are known.
    pub groups: Vec<OptionGroup>,
    /// A config with any is not stored.
    pub errors: Vec<Finding>,
    /// What would stop a connector that starts afresh. One that has offsets may be past it.
    pub obstacles: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

/// With no worker running. It blocks.
pub fn examine_alone(worker: &WorkerConfig, settings: &Settings, asks_kafka: bool, runtime: &Handle) -> Examination {
    let connect = || {
        let cluster = Cluster::new(worker.brokers.clone(), &worker.group, runtime.clone())?;
        cluster.metadata(None).map(|_| cluster)
    };
    let cluster = asks_kafka.then(connect).transpose();
    let mut examination = examine(worker, cluster.as_ref().ok().and_then(Option::as_ref), settings, runtime);
    examination.obstacles.extend(cluster.err().map(|error| Finding::new(BOOTSTRAP_SERVERS.name(), error)));
    examination
}

pub fn examine(worker: &WorkerConfig, cluster: Option<&Cluster>, settings: &Settings, runtime: &Handle) -> Examination {
    let report = runtime.block_on(Connector::check(&worker.site, settings));
    let mut found = Examination { groups: report.groups, ..Examination::default() };
    let connector = match report.outcome {
        Ok(connector) => connector,
        Err(errors) => return Examination { errors, ..found },
    };
    found.obstacles.extend(connector.formats.each().flat_map(|format| runtime.block_on(format.obstacles())));
    let (mut sample, mut stumbles) = (Batch::default(), Vec::new());
    if let Some(cluster) = cluster {
        let read = topics::examine(&connector, cluster, worker, &mut found);
        stumbles.extend(sample::take(&connector, cluster, &read, &mut sample, runtime));
    }
    stumbles.extend(runtime.block_on(match &connector.class {
        Class::Source(plugin) => plugin.obstacles(&connector.config, &sample),
        Class::Sink(plugin) => plugin.obstacles(&connector.config, &sample),
    }));
    let goes_on = connector.direction == Direction::Sink && connector.config.get(&TOLERANCE) == Ok("all");
    if goes_on { &mut found.warnings } else { &mut found.obstacles }.extend(stumbles);
    found.obstacles = connector.resolved.hide_in_findings(found.obstacles);
    found.warnings = connector.resolved.hide_in_findings(found.warnings);
    found.warnings.extend(runtime.block_on(connector.warnings()));
    found
}
