//! Turns the config log into this worker's running tasks. A new task waits for the old ones to end, so nothing here blocks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewire_sdk::Finding;

use crate::connector::Connector;
use crate::store::config_records::{FORMAT, Slot, Target, View};
use crate::store::status::{ConnectorStatus, State, Status};
use crate::store::status_log::Compliance;
use crate::task::{Host, Launch, Reading, Task};
use crate::threads::Signal;

/// How often other workers are told of progress.
const SHARE_EVERY: Duration = Duration::from_secs(2);

pub struct Reconciler {
    host: Arc<Host>,
    /// When this worker last joined, while it is on the roll.
    member_since: Option<i64>,
    held: BTreeMap<(String, usize), Held>,
    /// Told to stop, and perhaps still at work.
    retired: Vec<Arc<Task>>,
    declared: Compliance,
    shared_at: Instant,
    closed: bool,
}

struct Held {
    slot: Slot,
    /// Or what is wrong with its config.
    task: Result<Arc<Task>, Status>,
    shared: Option<Status>,
}

impl Held {
    fn status(&self) -> Status {
        self.task.as_ref().map_or_else(Status::clone, |task| task.status())
    }
}

impl Reconciler {
    pub fn new(host: Arc<Host>) -> Self {
        let (member_since, held, retired, declared, closed) = Default::default();
        Self { host, member_since, held, retired, declared, shared_at: Instant::now(), closed }
    }

    pub fn act(&mut self, view: &mut View, has_changed: bool) {
        // Those from before it joined were meant for the workers of their time.
        for (logger, level) in view.levels.drain(..).filter(|_| self.member_since.is_some()) {
            self.host.loggers.set(&logger, &level);
        }
        if has_changed {
            self.reconcile(view);
        }
        self.retired.retain(|task| !task.ended.is_raised());
        let stopping = self.retired.iter().map(|task| task.connector.name.clone()).collect();
        let compliance = Compliance { position: view.end, stopping };
        let has_peers = self.member_since.is_some() && view.roll.members.len() > 1;
        if has_peers && compliance != self.declared {
            self.host.statuses.record_compliance(&self.host.me.run, Some(&compliance));
            self.declared = compliance;
        }
        if has_peers && self.shared_at.elapsed() > SHARE_EVERY {
            self.share_statuses();
        }
    }

    fn reconcile(&mut self, view: &View) {
        let me = view.member(&self.host.me.run).filter(|_| view.roll.format <= FORMAT);
        let since = me.map(|me| me.since);
        if std::mem::replace(&mut self.member_since, since).is_some_and(|old| Some(old) != since) {
            tracing::warn!("this worker was taken for dead, and its tasks have moved");
            self.retire(|_, _| true);
            self.retired.iter().for_each(|task| task.revoked.raise());
        }
        let is_placed = |name: &str| view.placements.get(name).is_some_and(|placement| placement.is_current);
        self.retire(|(name, index), held| !is_placed(name) || view.slots(name).get(*index) != Some(&held.slot));
        if self.closed || since.is_none() {
            return;
        }
        for name in view.connectors.keys().filter(|name| is_placed(name)) {
            let is_new = |&index: &usize| {
                view.slots(name)[index].run == self.host.me.run && !self.held.contains_key(&(name.clone(), index))
            };
            let new: Vec<_> = (0..view.slots(name).len()).filter(is_new).collect();
            if !new.is_empty() {
                self.deploy(view, name, &new);
            }
        }
    }

    fn deploy(&mut self, view: &View, name: &str, indexes: &[usize]) {
        let (host, placement, target) = (&self.host, &view.placements[name], view.target(name));
        let connector = match Connector::read(&host.config.site, &view.connectors[name]).outcome {
            Ok(connector) => Ok(Arc::new(connector.with_tasks(placement.slots.len()))),
            Err(findings) => Err(Status {
                trace: Some(findings.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n")),
                worker_id: host.me.worker_id.clone(),
                is_invalid: true,
                ..State::Failed.into()
            }),
        };
        let after = self.ends_of(name);
        for &index in indexes {
            let (slot, after, idle) = (placement.slots[index].clone(), after.clone(), target != Target::Started);
            let launch = Launch { index, slot: slot.clone(), placed_at: placement.offset, idle, after };
            let task = connector.clone().map(|connector| Task::start(host, connector, launch));
            if let Err(failure) = &task {
                host.statuses.record(name, Some(index), &slot, failure.clone());
            }
            if index == 0 {
                let healthy = || Status { worker_id: host.me.worker_id.clone(), ..state_of(target).into() };
                host.statuses.record(name, None, &slot, task.clone().err().unwrap_or_else(healthy));
            }
            self.held.insert((name.to_owned(), index), Held { slot, task, shared: None });
        }
    }

    fn retire(&mut self, is_outdated: impl FnMut(&(String, usize), &mut Held) -> bool) {
        for task in self.held.extract_if(.., is_outdated).filter_map(|(_, held)| held.task.ok()) {
            task.stop.raise();
            self.retired.push(task);
        }
    }

    fn share_statuses(&mut self) {
        for ((name, index), held) in &mut self.held {
            let status = held.status();
            if held.shared.as_ref() != Some(&status) {
                self.host.statuses.record(name, Some(*index), &held.slot, held.shared.insert(status).clone());
            }
        }
        self.shared_at = Instant::now();
    }

    pub fn tasks(&self) -> Vec<Arc<Task>> {
        self.held.values().filter_map(|held| held.task.clone().ok()).collect()
    }

    pub fn readings(&self) -> Vec<Reading> {
        let read = |((name, index), held): (&(String, usize), &Held)| match &held.task {
            Ok(task) => task.reading(),
            Err(status) => {
                let (direction, latencies, silence, memory_budget) = Default::default();
                Reading {
                    connector: name.clone(),
                    task: *index,
                    direction,
                    status: status.clone(),
                    latencies,
                    silence,
                    memory_budget,
                }
            }
        };
        self.held.iter().map(read).collect()
    }

    /// Of its tasks on all workers, be it stopped or not.
    pub fn task_statuses(&self, view: &View, name: &str) -> Vec<Status> {
        let of_slot = |(index, slot): (usize, &Slot)| {
            let own = self.held.get(&(name.to_owned(), index)).filter(|held| held.slot == *slot).map(Held::status);
            own.or_else(|| self.host.statuses.of_task(name, index, slot)).unwrap_or_else(|| Status {
                worker_id: view.member(&slot.run).map(|member| member.worker_id.clone()).unwrap_or_default(),
                ..if slot.is_restart { State::Restarting } else { State::Unassigned }.into()
            })
        };
        view.slots(name).iter().enumerate().map(of_slot).collect()
    }

    pub fn status(&self, view: &View, name: &str) -> Option<ConnectorStatus> {
        let direction = Connector::direction(&self.host.config.site, view.connectors.get(name)?);
        let mut tasks = self.task_statuses(view, name);
        let worker_id = tasks.first().map_or(&self.host.me.worker_id, |task| &task.worker_id).clone();
        let invalid = tasks.first().filter(|_| tasks.iter().all(|task| task.is_invalid)).cloned();
        // A stopped connector's tasks are there only to fence.
        if invalid.is_some() || view.target(name) == Target::Stopped {
            tasks.clear();
        }
        let connector = invalid.unwrap_or(Status { worker_id, ..state_of(view.target(name)).into() });
        Some(ConnectorStatus { direction, connector, tasks })
    }

    /// Those of the connector's tasks here that have been told to stop.
    pub fn ends_of(&self, name: &str) -> Vec<Signal> {
        self.retired.iter().filter(|task| task.connector.name == name).map(|task| task.ended.clone()).collect()
    }

    /// Stops every task for good, and returns the signals of their ends.
    pub fn close(&mut self) -> Vec<Signal> {
        self.closed = true;
        let last = Status { worker_id: self.host.me.worker_id.clone(), ..State::Unassigned.into() };
        let slots: Vec<_> = self.held.iter().map(|(key, held)| (key.clone(), held.slot.clone())).collect();
        self.retire(|_, _| true);
        for ((name, index), slot) in slots {
            for task in [Some(index)].into_iter().chain((index == 0).then_some(None)) {
                self.host.statuses.record(&name, task, &slot, last.clone());
            }
        }
        self.retired.iter().map(|task| task.ended.clone()).collect()
    }
}

fn state_of(target: Target) -> State {
    match target {
        Target::Started => State::Running,
        Target::Paused => State::Paused,
        Target::Stopped => State::Stopped,
    }
}
