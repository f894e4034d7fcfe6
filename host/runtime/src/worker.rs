//! A worker, as the REST API and the command line see it. Changes only append to the config log.
//!
//! Most calls here wait on Kafka, and must not be made on the runtime's own threads.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidewire_sdk::{Direction, Error, Json, Result, Settings};
use tokio::runtime::Handle;
use tokio::time::timeout;

use crate::cluster::java;
use crate::cluster::membership::{Identity, Membership};
use crate::cluster::placement::Plan;
use crate::connector::Connector;
use crate::history::{History, SAMPLE_EVERY, Sample};
use crate::kafka::cluster::Cluster;
use crate::kafka::writer::Writer;
use crate::loggers::Loggers;
use crate::offsets::{self, Alteration};
use crate::preflight::{Examination, examine};
use crate::reconciler::Reconciler;
use crate::site::Site;
use crate::store::config_log::ConfigLog;
use crate::store::config_records::{self as records, Entry, Target, View};
use crate::store::status::{ConnectorStatus, State};
use crate::store::status_log::StatusLog;
use crate::task::{Host, Reading};
use crate::threads::{Signal, lock, spawn};
use crate::worker_config::WorkerConfig;

/// For Kafka to take a stopping worker's last words.
const FAREWELL: Duration = Duration::from_secs(3);

pub struct Worker {
    pub kafka_cluster_id: Option<String>,
    host: Arc<Host>,
    reconciler: Arc<Mutex<Reconciler>>,
    membership: Membership,
    history: Arc<Mutex<History>>,
    closed: Signal,
}

pub struct Info {
    pub settings: Settings,
    pub status: ConnectorStatus,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Create(Target),
    CreateOrReplace,
    /// Only if the connector still has these settings.
    Amend(Settings),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Restart {
    pub include_tasks: bool,
    pub only_failed: bool,
    /// This task alone.
    pub task: Option<usize>,
}

#[derive(Debug)]
pub enum Refusal {
    NotFound,
    Exists,
    /// Someone else has changed it meanwhile.
    Changed,
    /// The worker's properties turn it off.
    Disabled(&'static str),
    Unfit(String),
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Worker {
    /// Returns once it is in the cluster and has started its share of the tasks. `address` is where it listens.
    pub fn start(config: WorkerConfig, address: &str, loggers: Loggers, runtime: Handle) -> Result<Self> {
        let cluster = Arc::new(Cluster::new(config.brokers.clone(), &config.group, runtime.clone())?);
        let metadata = cluster.metadata(None)?;
        java::ensure_none_is_live(&cluster, &config)?;
        cluster.prepare_internal_topics(&metadata, &config)?;
        let host = Arc::new(Host {
            me: Identity::new(&config.worker_id(address), &format!("{}/{address}", config.machine)),
            log: ConfigLog::new(cluster.clone(), &config),
            statuses: StatusLog::start(&cluster, &config.statuses.name)?,
            config,
            cluster,
            loggers,
            runtime,
            scribe: Mutex::default(),
        });
        let (reconciler, closed) = (Arc::new(Mutex::new(Reconciler::new(host.clone()))), Signal::default());
        let (reader, follower) = (host.log.open_reader()?, (host.clone(), reconciler.clone(), closed.clone()));
        spawn("reconciler", move || {
            let (host, reconciler, closed) = follower;
            host.log.follow(&reader, &closed, |view, has_changed| lock(&reconciler).act(view, has_changed));
        })?;
        let membership = Membership::join(&host).inspect_err(|_| closed.raise())?;
        let worker =
            Self { kafka_cluster_id: host.cluster.id(), host, reconciler, membership, history: Arc::default(), closed };
        let Self { host, reconciler, history, closed, .. } = &worker;
        let (host, reconciler, history, closed) = (host.clone(), reconciler.clone(), history.clone(), closed.clone());
        spawn("meters", move || {
            while !closed.is_raised() {
                std::thread::sleep(SAMPLE_EVERY);
                sample(&host, &reconciler, &history);
            }
        })?;
        Ok(worker)
    }

    pub fn id(&self) -> &str {
        &self.host.me.worker_id
    }

    pub fn site(&self) -> &Site {
        &self.host.config.site
    }

    pub fn loggers(&self) -> &Loggers {
        &self.host.loggers
    }

    /// Passes through the config log and the reconciler.
    pub fn check_health(&self) -> Result<()> {
        self.host.log.catch_up()
    }

    pub fn has_peers(&self) -> bool {
        self.host.log.view().roll.members.len() > 1
    }

    /// The ids of the cluster's workers.
    pub fn members(&self) -> Vec<String> {
        self.host.log.view().roll.members.iter().map(|member| member.worker_id.clone()).collect()
    }

    /// Of the tasks that run here.
    pub fn readings(&self) -> Vec<Reading> {
        let view = self.host.log.view();
        let mut readings = lock(&self.reconciler).readings();
        // Such a connector's are there only to fence.
        readings.retain(|task| view.target(&task.connector) != Target::Stopped);
        readings
    }

    pub fn history(&self, name: &str) -> Vec<Sample> {
        lock(&self.history).of(name)
    }

    /// It waits on Kafka and on the connector's servers.
    pub fn examine(&self, settings: &Settings) -> Examination {
        examine(&self.host.config, Some(&self.host.cluster), settings, &self.host.runtime)
    }

    pub fn names(&self) -> Vec<String> {
        self.host.log.view().connectors.keys().cloned().collect()
    }

    pub fn info(&self, name: &str) -> Option<Info> {
        let view = self.host.log.view();
        Some(Info { settings: view.connectors.get(name)?.clone(), status: lock(&self.reconciler).status(&view, name)? })
    }

    /// Stores settings that the caller has checked. Returns whether the connector is new.
    pub fn put(&self, name: &str, settings: &Settings, write: &Write) -> Result<bool, Refusal> {
        let (count, mut earlier) = (Connector::count_tasks(self.site(), settings), None);
        self.host.log.edit(|view| {
            let existing = view.connectors.get(name);
            earlier = existing.map(|_| view.slots(name).len());
            let target = match (existing, write) {
                (Some(_), Write::Create(_)) => return Err(Refusal::Exists),
                (None, Write::Amend(_)) => return Err(Refusal::NotFound),
                (Some(existing), Write::Amend(base)) if existing != base => return Err(Refusal::Changed),
                (Some(existing), _) if existing == settings => return Ok(Vec::new()),
                (Some(_), _) => None,
                (None, &Write::Create(target)) => Some(target),
                (None, _) => Some(Target::Started),
            };
            let target = target.map(|target| records::target(name, Some(target)));
            let config = records::connector(name, Some(settings));
            Ok(target.into_iter().chain([config]).chain(renewal(view, name, count)).collect())
        })??;
        self.host.statuses.forget_tasks(name, count..earlier.unwrap_or(0));
        Ok(earlier.is_none())
    }

    /// Its offsets stay, so a connector that is created under the name later resumes.
    pub fn delete(&self, name: &str) -> Result<(), Refusal> {
        let (host, mut tasks, mut is_source_elsewhere) = (&self.host, 0, false);
        self.edit(name, |view| {
            tasks = view.slots(name).len();
            is_source_elsewhere = Connector::direction(&host.config.site, &view.connectors[name])
                == Some(Direction::Source)
                && view.slots(name).iter().any(|slot| slot.run != host.me.run);
            let others = [records::target(name, None), records::snapshots(name, None), records::placement(name, None)];
            [records::connector(name, None)].into_iter().chain(others).collect()
        })?;
        host.statuses.forget_tasks(name, 0..tasks);
        host.statuses.forget_topics(name);
        // If its worker is dead, nobody else would end its transaction, and readers would wait for the timeout.
        if let Some(id) = host.config.transactional_id(name).filter(|_| is_source_elsewhere) {
            let fenced = Writer::for_entries(&host.cluster.brokers, Some(&id)).and_then(|writer| writer.fence());
            fenced.unwrap_or_else(|error| tracing::warn!("the last transaction of {name} may be open: {error}"));
        }
        Ok(())
    }

    /// A stop waits for the tasks to end, so that what the user does next is not raced by them.
    pub fn set_target(&self, name: &str, target: Target) -> Result<(), Refusal> {
        self.edit(name, |view| match view.target(name) == target {
            true => Vec::new(),
            false => [records::target(name, Some(target))].into_iter().chain(self.renewal(view, name)).collect(),
        })?;
        if target == Target::Stopped {
            self.wait_for_earlier_tasks(name);
        }
        Ok(())
    }

    fn wait_for_earlier_tasks(&self, name: &str) {
        let placed_at = self.host.log.view().placements.get(name).map_or(0, |placement| placement.offset);
        let ends = lock(&self.reconciler).ends_of(name);
        self.host.runtime.block_on(self.host.released(name, placed_at, &ends));
    }

    /// A connector has no life apart from its tasks, so without them there is only a config to try again.
    pub fn restart(&self, name: &str, restart: Restart) -> Result<(), Refusal> {
        self.edit(name, |view| {
            let statuses = lock(&self.reconciler).task_statuses(view, name);
            if statuses.iter().all(|status| status.is_invalid) {
                return self.renewal(view, name);
            }
            let mut plan = Plan::new(view, &view.roll.members);
            for (task, status) in statuses.iter().enumerate() {
                let is_meant = restart.include_tasks && restart.task.is_none_or(|only| only == task);
                if is_meant && (!restart.only_failed || status.state == State::Failed) {
                    plan.restart(name, task);
                }
            }
            plan.finish()
        })
    }

    /// Stores a request that the caller has checked. The task restarts to take it, even if it has failed.
    pub fn request_snapshot(&self, name: &str, tables: &[String]) -> Result<(), Refusal> {
        self.edit(name, |view| {
            let mut requests = view.snapshots.get(name).cloned().unwrap_or_default();
            requests.add(tables);
            let mut plan = Plan::new(view, &view.roll.members);
            plan.restart(name, 0);
            [records::snapshots(name, Some(&requests))].into_iter().chain(plan.finish()).collect()
        })
    }

    fn renewal(&self, view: &View, name: &str) -> Vec<Entry> {
        renewal(view, name, Connector::count_tasks(self.site(), &view.connectors[name]))
    }

    /// About a connector that must exist.
    fn edit(&self, name: &str, mut decide: impl FnMut(&View) -> Vec<Entry>) -> Result<(), Refusal> {
        self.host.log.edit(|view| view.connectors.get(name).map(|_| decide(view)).ok_or(Refusal::NotFound))?
    }

    pub fn set_level_everywhere(&self, logger: &str, level: &str) -> Result<(), Refusal> {
        self.host.log.edit(|_| Ok(vec![records::level(logger, level)]))?
    }

    pub fn topics(&self, name: &str) -> Result<BTreeSet<String>, Refusal> {
        let topics = self.host.config.tracks_topics.then(|| self.host.statuses.topics(name));
        topics.ok_or(Refusal::Disabled("Topic tracking is disabled."))
    }

    pub fn reset_topics(&self, name: &str) -> Result<(), Refusal> {
        self.topics(name)?;
        let reset = self.host.config.resets_topics.then(|| self.host.statuses.forget_topics(name));
        reset.ok_or(Refusal::Disabled("Topic tracking reset is disabled."))
    }

    /// Partitions and their offsets.
    pub fn offsets(&self, name: &str) -> Result<Vec<(Json, Json)>, Refusal> {
        Ok(offsets::read(&self.host, &self.connector(name)?)?)
    }

    /// Returns what to tell the user.
    pub fn alter_offsets(&self, name: &str, alteration: &Alteration) -> Result<String, Refusal> {
        let host = &self.host;
        let ensure_stopped = || {
            host.log.catch_up()?;
            let view = host.log.view();
            match view.connectors.get(name).map(|_| view.target(name)).ok_or(Refusal::NotFound)? {
                Target::Stopped => Ok(()),
                _ => Err(Refusal::Unfit(format!(
                    "Connectors must be in the STOPPED state before their offsets can be modified. Send PUT /connectors/{name}/stop"
                ))),
            }
        };
        ensure_stopped()?;
        self.wait_for_earlier_tasks(name);
        offsets::alter(host, &self.connector(name)?, alteration, ensure_stopped)
    }

    fn connector(&self, name: &str) -> Result<Connector, Refusal> {
        let settings = self.host.log.view().connectors.get(name).cloned().ok_or(Refusal::NotFound)?;
        let connector = Connector::read(self.site(), &settings).outcome;
        connector.map_err(|findings| Refusal::Unfit(format!("The config of {name} is invalid: {}", findings[0])))
    }

    /// Lets every task finish its batch and commit, and then hands them over. One that cannot in time loses nothing.
    pub fn stop(&self) {
        let all_within = |limit, signals: &[Signal]| {
            let all =
                async { timeout(limit, futures_util::future::join_all(signals.iter().map(Signal::raised))).await };
            self.host.runtime.block_on(all).is_ok()
        };
        let ends = lock(&self.reconciler).close();
        if !all_within(self.host.config.grace, &ends) {
            tracing::warn!("some tasks did not stop in time, and will resume from their last commit");
        }
        self.host.statuses.record_compliance(&self.host.me.run, None);
        all_within(FAREWELL, &[self.host.statuses.close(), self.membership.leave()]);
    }
}

fn sample(host: &Host, reconciler: &Mutex<Reconciler>, history: &Mutex<History>) {
    let tasks = lock(reconciler).tasks();
    let partitions: BTreeSet<_> = tasks.iter().flat_map(|task| task.meter.durable().into_keys()).collect();
    let ends = host.cluster.ends(&partitions, SAMPLE_EVERY);
    tasks.iter().for_each(|task| task.tick(ends.as_ref()));
    let view = host.log.view();
    let statuses = view.connectors.keys().map(|name| (name.clone(), lock(reconciler).task_statuses(&view, name)));
    lock(history).add(statuses.collect());
}

fn renewal(view: &View, name: &str, tasks: usize) -> Vec<Entry> {
    let mut plan = Plan::new(view, &view.roll.members);
    plan.renew(name, tasks);
    plan.finish()
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.closed.raise();
        self.membership.leave();
    }
}
