//! A worker, as the REST API and the command line see it. Changes only append to the config log.
//!
//! Except where one is `async`, the calls here block, and must not be made on the runtime's own threads.

use std::sync::{Arc, Mutex};

use tidewire_sdk::{Error, Result, Settings};
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::Plugins;
use crate::kafka::Brokers;
use crate::kafka::topics::Cluster;
use crate::reconciler::Reconciler;
use crate::store::config_log::ConfigLog;
use crate::store::config_records::{self as records, Entry, Restart, Target, View};
use crate::store::status::{ConnectorStatus, StatusLog};
use crate::task::Host;
use crate::threads::{Signal, lock, spawn};
use crate::worker_config::WorkerConfig;

pub struct Worker {
    /// The address of its REST API.
    pub id: String,
    pub kafka_cluster_id: Option<String>,
    pub plugins: Plugins,
    host: Arc<Host>,
    reconciler: Arc<Mutex<Reconciler>>,
    /// Held from looking at the configs to appending, so that two requests cannot both create one name.
    editing: Mutex<()>,
    closed: Signal,
}

pub struct Info {
    pub settings: Settings,
    pub status: ConnectorStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Create(Target),
    CreateOrReplace,
}

#[derive(Debug)]
pub enum Refusal {
    NotFound,
    Exists,
    /// A newer worker has taken over.
    Superseded(Error),
    Kafka(Error),
}

impl Worker {
    /// Returns once it owns the group and has started its tasks.
    pub fn start(config: WorkerConfig, plugins: Plugins, id: &str, runtime: Handle) -> Result<Self> {
        let cluster = Arc::new(Cluster::new(Brokers(config.brokers.clone()), runtime.clone())?);
        cluster.prepare_internal_topics(&config)?;
        let log = ConfigLog::new(cluster.clone(), &config, id);
        let statuses = StatusLog::start(&cluster.brokers, config.statuses.name.clone(), id)?;
        let host = Arc::new(Host { config, cluster, log, statuses, runtime });
        let worker = Self {
            id: id.to_owned(),
            kafka_cluster_id: host.cluster.id(),
            reconciler: Arc::new(Mutex::new(Reconciler::new(host.clone(), plugins.clone()))),
            plugins,
            host: host.clone(),
            editing: Mutex::default(),
            closed: Signal::default(),
        };
        let (reader, reconciler, closed) = (host.log.open_reader()?, worker.reconciler.clone(), worker.closed.clone());
        spawn("reconciler", move || {
            host.log.follow(&reader, &closed, |generation, view| lock(&reconciler).reconcile(generation, view));
        })?;
        worker.host.log.claim()?;
        Ok(worker)
    }

    /// Passes through the config log and the reconciler.
    pub fn check_health(&self) -> Result<()> {
        self.host.log.ensure_owner()
    }

    /// Completes when a newer worker of the group has taken over.
    pub async fn superseded(&self) {
        self.host.log.superseded.raised().await;
    }

    pub fn names(&self) -> Vec<String> {
        self.host.log.view().connectors.keys().cloned().collect()
    }

    pub fn info(&self, name: &str) -> Option<Info> {
        let settings = self.host.log.view().connectors.get(name)?.1.clone();
        Some(Info { settings, status: lock(&self.reconciler).status(name)? })
    }

    /// Stores settings that the caller has checked. Returns whether the connector is new.
    pub fn put(&self, name: &str, settings: &Settings, write: Write) -> Result<bool, Refusal> {
        let mut is_new = false;
        self.edit(|view| {
            let existing = view.connectors.get(name).map(|(_, settings)| settings);
            is_new = existing.is_none();
            let config = records::connector(name, Some(settings));
            match (existing, write) {
                (Some(_), Write::Create(_)) => Err(Refusal::Exists),
                (Some(existing), _) if existing == settings => Ok(Vec::new()),
                (Some(_), _) => Ok(vec![config]),
                // The target first, so that nothing runs by accident.
                (None, Write::Create(target)) => Ok(vec![records::target(name, Some(target)), config]),
                (None, _) => Ok(vec![records::target(name, Some(Target::Started)), config]),
            }
        })?;
        Ok(is_new)
    }

    /// Its offsets stay, so a connector that is created under the name later resumes.
    pub fn delete(&self, name: &str) -> Result<(), Refusal> {
        let entries = [records::connector(name, None), records::target(name, None), records::snapshots(name, None)];
        self.append_about(name, entries.into())
    }

    pub fn set_target(&self, name: &str, target: Target) -> Result<(), Refusal> {
        self.append_about(name, vec![records::target(name, Some(target))])
    }

    pub fn restart(&self, name: &str, restart: Restart) -> Result<(), Refusal> {
        self.append_about(name, vec![records::restart(name, restart)])
    }

    /// Stores a request that the caller has checked. The task restarts to take it, even if it has failed.
    pub fn request_snapshot(&self, name: &str, tables: &[String]) -> Result<(), Refusal> {
        self.edit(|view| {
            view.connectors.get(name).ok_or(Refusal::NotFound)?;
            let mut requests = view.snapshots.get(name).cloned().unwrap_or_default();
            requests.add(tables);
            let restart = Restart { include_tasks: true, ..Restart::default() };
            Ok(vec![records::snapshots(name, Some(&requests)), records::restart(name, restart)])
        })
    }

    fn append_about(&self, name: &str, entries: Vec<Entry>) -> Result<(), Refusal> {
        self.edit(|view| view.connectors.get(name).map(|_| entries).ok_or(Refusal::NotFound))
    }

    fn edit(&self, decide: impl FnOnce(&View) -> Result<Vec<Entry>, Refusal>) -> Result<(), Refusal> {
        let log = &self.host.log;
        let refused =
            |error| if log.superseded.is_raised() { Refusal::Superseded(error) } else { Refusal::Kafka(error) };
        let _editing = lock(&self.editing);
        log.ensure_owner().map_err(refused)?;
        let entries = decide(&log.view())?;
        if entries.is_empty() { Ok(()) } else { log.append(&entries).map_err(refused) }
    }

    /// Lets every task finish its batch and commit. One that cannot in time is left: it loses nothing.
    pub fn stop(&self) {
        let ends = lock(&self.reconciler).close();
        let all_ended = async {
            for ended in ends {
                ended.raised().await;
            }
        };
        if self.host.runtime.block_on(async { timeout(self.host.config.grace, all_ended).await }).is_err() {
            tracing::warn!("some tasks did not stop in time, and will resume from their last commit");
        }
        self.host.statuses.close();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.closed.raise();
    }
}
