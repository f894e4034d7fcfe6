//! Turns the config log into running tasks. Any change to a connector replaces its tasks, and a new task waits
//! for the old ones to end, so nothing here blocks. This worker runs every task.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidewire_sdk::{Finding, Settings};

use crate::Plugins;
use crate::connector::Connector;
use crate::store::config_records::{Restart, Target, View};
use crate::store::status::{ConnectorStatus, State, Status};
use crate::task::{Host, Launch, Task};
use crate::threads::Signal;

pub struct Reconciler {
    host: Arc<Host>,
    plugins: Plugins,
    generation: i64,
    deployed: BTreeMap<String, Deployed>,
    /// Told to stop, and perhaps still at work.
    retired: Vec<Arc<Task>>,
    closed: bool,
}

struct Deployed {
    /// The offset of its config, and its target.
    version: (i64, Target),
    connector: Result<Arc<Connector>, String>,
    tasks: Vec<Arc<Task>>,
}

impl Deployed {
    /// Those that users see. A stopped connector's are there only to fence.
    fn shown_tasks(&self) -> &[Arc<Task>] {
        if self.version.1 == Target::Stopped { &[] } else { &self.tasks }
    }

    fn status(&self) -> Status {
        match (&self.connector, self.version.1) {
            (Err(trace), _) => Status { trace: Some(trace.clone()), ..State::Failed.into() },
            (_, Target::Started) => State::Running.into(),
            (_, Target::Paused) => State::Paused.into(),
            (_, Target::Stopped) => State::Stopped.into(),
        }
    }
}

impl Reconciler {
    pub fn new(host: Arc<Host>, plugins: Plugins) -> Self {
        Self { host, plugins, generation: 0, deployed: BTreeMap::new(), retired: Vec::new(), closed: false }
    }

    pub fn reconcile(&mut self, generation: i64, view: &mut View) {
        if self.closed {
            return;
        }
        self.generation = generation;
        self.retired.retain(|task| !task.ended.is_raised());
        let version =
            |name: &str| Some((view.connectors.get(name)?.0, view.targets.get(name).copied().unwrap_or_default()));
        let outdated: Vec<_> =
            self.deployed.extract_if(.., |name, deployed| version(name) != Some(deployed.version)).collect();
        for (name, deployed) in outdated {
            self.retire(&name, deployed, None);
        }
        for (name, (_, settings)) in &view.connectors {
            if let Some(version) = version(name).filter(|_| !self.deployed.contains_key(name)) {
                self.deploy(name, settings, version);
            }
        }
        for (name, restart) in std::mem::take(&mut view.restarts) {
            self.restart(&name, restart);
        }
    }

    fn deploy(&mut self, name: &str, settings: &Settings, version: (i64, Target)) {
        let connector = Connector::read(&self.plugins, settings).outcome.map(Arc::new);
        let connector =
            connector.map_err(|findings| findings.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"));
        let tasks = match &connector {
            Ok(connector) => {
                (0..connector.tasks).map(|index| self.launch(connector, index, version.1, State::Unassigned)).collect()
            }
            Err(_) => Vec::new(),
        };
        let deployed = Deployed { version, connector, tasks };
        self.host.statuses.record(name, None, self.generation, Some(&deployed.status()));
        self.deployed.insert(name.to_owned(), deployed);
    }

    fn launch(&self, connector: &Arc<Connector>, index: usize, target: Target, first_state: State) -> Arc<Task> {
        let predecessors = self.retired.iter().filter(|task| task.connector.name == connector.name);
        let after = predecessors.map(|task| task.ended.clone()).collect();
        let launch = Launch { index, generation: self.generation, idle: target != Target::Started, first_state, after };
        Task::start(&self.host, connector, launch)
    }

    /// Stops its tasks, and leaves `last` as its status, or no status.
    fn retire(&mut self, name: &str, deployed: Deployed, last: Option<&Status>) {
        deployed.tasks.iter().for_each(|task| task.stop.raise());
        // A successor has written its own by now.
        if !self.host.log.superseded.is_raised() {
            for task in (0..deployed.tasks.len()).map(Some).chain([None]) {
                self.host.statuses.record(name, task, self.generation, last);
            }
        }
        self.retired.extend(deployed.tasks);
    }

    /// A connector has no life apart from its tasks, so there is nothing to restart without them.
    fn restart(&mut self, name: &str, restart: Restart) {
        let Some(mut deployed) = self.deployed.remove(name) else { return };
        for (index, task) in deployed.tasks.iter_mut().enumerate() {
            let is_meant = restart.include_tasks && restart.task.is_none_or(|only| only == index);
            if is_meant && (!restart.only_failed || task.status().state == State::Failed) {
                task.stop.raise();
                self.retired.push(task.clone());
                *task = self.launch(&task.connector, index, deployed.version.1, State::Restarting);
            }
        }
        self.deployed.insert(name.to_owned(), deployed);
    }

    pub fn status(&self, name: &str) -> Option<ConnectorStatus> {
        let deployed = self.deployed.get(name)?;
        Some(ConnectorStatus {
            direction: deployed.connector.as_ref().ok().map(|connector| connector.direction),
            connector: deployed.status(),
            tasks: deployed.shown_tasks().iter().map(|task| task.status()).collect(),
        })
    }

    /// Stops every task for good, and returns the signals of their ends.
    pub fn close(&mut self) -> Vec<Signal> {
        self.closed = true;
        for (name, deployed) in std::mem::take(&mut self.deployed) {
            self.retire(&name, deployed, Some(&State::Unassigned.into()));
        }
        self.retired.iter().map(|task| task.ended.clone()).collect()
    }
}
