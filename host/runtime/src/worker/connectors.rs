//! Requests about connectors. A change only appends to the config log, and each worker's reconciler then acts on it.

use std::collections::BTreeSet;

use tidewire_sdk::{Command, Direction, Json, Result, Settings, Stored};

use super::error::RequestError;
use super::lifecycle::Worker;
use super::offsets::operations::{alter_offsets, read_offsets};
use super::offsets::request::OffsetChange;
use crate::cluster::placement::PlacementPlan;
use crate::config::connector::validated::Connector;
use crate::config::submission::TargetState;
use crate::kafka::writer::TopicWriter;
use crate::store::config_records::{
    ConfigRecord, ConfigView, connector_record, placement_record, snapshots_record, target_record,
};
use crate::store::connector_store::ConnectorStore;
use crate::store::status::{ConnectorStatus, State};
use crate::threads::lock;

/// A connector's config as the config log has it, and its status.
pub struct StoredConnector {
    pub settings: Settings,
    pub status: ConnectorStatus,
}

/// How [`Worker::put`] treats a connector that exists, or that does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PutMode {
    /// Create the connector with this target state, and fail if the connector exists.
    Create(TargetState),
    CreateOrReplace,
    /// Replace the config only if the connector still has these settings.
    ReplaceIfUnchanged(Settings),
}

/// Which tasks of a connector to restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RestartScope {
    pub include_tasks: bool,
    pub only_failed: bool,
    /// The index of the only task to restart, or `None` for all tasks.
    pub task: Option<usize>,
}

impl Worker {
    pub fn names(&self) -> Vec<String> {
        self.context.log.view().connectors.keys().cloned().collect()
    }

    pub fn info(&self, name: &str) -> Option<StoredConnector> {
        let view = self.context.log.view();
        Some(StoredConnector {
            settings: view.connectors.get(name)?.clone(),
            status: lock(&self.reconciler).status(&view, name)?,
        })
    }

    /// Writes a connector's settings to the config log. The caller must have checked them. Returns whether the
    /// connector is new.
    pub fn put(&self, name: &str, settings: &Settings, mode: &PutMode) -> Result<bool, RequestError> {
        let count = Connector::count_tasks(self.config_context(), settings);
        let mut earlier_count = None;
        self.context.log.edit(|view| {
            let existing = view.connectors.get(name);
            earlier_count = existing.map(|_| view.assignments(name).len());
            let target = match (existing, mode) {
                (Some(_), PutMode::Create(_)) => return Err(RequestError::Exists),
                (None, PutMode::ReplaceIfUnchanged(_)) => return Err(RequestError::NotFound),
                (Some(existing), PutMode::ReplaceIfUnchanged(base)) if existing != base => {
                    return Err(RequestError::Changed);
                }
                (Some(existing), _) if existing == settings => return Ok(Vec::new()),
                (Some(_), _) => None,
                (None, &PutMode::Create(target)) => Some(target),
                (None, _) => Some(TargetState::Started),
            };
            let target = target.map(|target| target_record(name, Some(target)));
            let config = connector_record(name, Some(settings));
            Ok(target
                .into_iter()
                .chain([config])
                .chain(restart_all_records(view, name, count))
                .collect())
        })?;
        self.context
            .status_log
            .forget_tasks(name, count..earlier_count.unwrap_or(0));
        Ok(earlier_count.is_none())
    }

    /// Deletes a connector. Its offsets stay, so a connector that is later created under the same name resumes from
    /// them.
    pub fn delete(&self, name: &str) -> Result<(), RequestError> {
        let context = &self.context;
        let mut tasks = 0;
        let mut is_source_elsewhere = false;
        self.edit(name, |view| {
            tasks = view.assignments(name).len();
            is_source_elsewhere = Connector::direction(&context.config.config_context, &view.connectors[name])
                == Some(Direction::Source)
                && view
                    .assignments(name)
                    .iter()
                    .any(|assignment| assignment.run != context.identity.run);
            let others = [
                target_record(name, None),
                snapshots_record(name, None),
                placement_record(name, None),
            ];
            [connector_record(name, None)].into_iter().chain(others).collect()
        })?;
        context.status_log.forget_tasks(name, 0..tasks);
        context.status_log.forget_topics(name);
        // A source that ran on another worker is fenced here. If that worker is dead, nobody else would end the
        // source's transaction, and consumers would wait for its timeout.
        if is_source_elsewhere && let Some(id) = context.config.transactional_id(name) {
            let fenced =
                TopicWriter::for_entries(&context.cluster.brokers, Some(&id)).and_then(|writer| writer.fence());
            fenced.unwrap_or_else(|error| tracing::warn!("the last transaction of {name} may be open: {error}"));
        }
        Ok(())
    }

    /// Pauses, resumes or stops a connector. A stop waits for the tasks to end, so that they cannot race with the
    /// user's next request.
    pub fn set_target(&self, name: &str, target: TargetState) -> Result<(), RequestError> {
        self.edit(name, |view| {
            if view.target(name) == target {
                return Vec::new();
            }
            let mut records = vec![target_record(name, Some(target))];
            records.extend(self.restart_all_records(view, name));
            records
        })?;
        if target == TargetState::Stopped {
            self.wait_for_earlier_tasks(name);
        }
        Ok(())
    }

    fn wait_for_earlier_tasks(&self, name: &str) {
        let placed_at = self
            .context
            .log
            .view()
            .placements
            .get(name)
            .map_or(0, |placement| placement.offset);
        let ends = lock(&self.reconciler).stopping_tasks(name);
        self.context
            .runtime
            .block_on(self.context.wait_for_earlier_tasks(name, placed_at, &ends));
    }

    /// Restarts the tasks that `restart` selects.
    ///
    /// Unlike in Kafka Connect, a connector runs nothing but its tasks. So a restart without tasks only retries an
    /// invalid config.
    pub fn restart(&self, name: &str, restart: RestartScope) -> Result<(), RequestError> {
        self.edit(name, |view| {
            let task_statuses = lock(&self.reconciler).task_statuses(view, name);
            if task_statuses.iter().all(|status| status.is_invalid) {
                return self.restart_all_records(view, name);
            }
            let mut plan = PlacementPlan::new(view, &view.member_list.members);
            for (task, status) in task_statuses.iter().enumerate() {
                let is_selected = restart.include_tasks && restart.task.is_none_or(|only| only == task);
                if is_selected && (!restart.only_failed || status.state == State::Failed) {
                    plan.restart(name, task);
                }
            }
            plan.finish()
        })
    }

    /// Writes a command about snapshots to the config log. The caller must have checked it. The task restarts to receive
    /// the command, even if the task has failed.
    pub fn send_command(&self, name: &str, command: &Command) -> Result<(), RequestError> {
        let stored = self.stored_if_commands_are_queued(name).unwrap_or_default();
        self.context.log.edit(|view| {
            if !view.connectors.contains_key(name) {
                return Err(RequestError::NotFound);
            }
            let mut requests = view.snapshots.get(name).cloned().unwrap_or_default();
            requests.forget_taken(&stored);
            requests.add(command);
            let names_rows = matches!(command, Command::SnapshotWhere { .. } | Command::SnapshotKeys { .. });
            if names_rows && requests.is_too_large() {
                return Err(RequestError::Invalid(format!(
                    "Too many requests wait for the task of {name}. Send this one again once the task has run"
                )));
            }
            let mut plan = PlacementPlan::new(view, &view.member_list.members);
            plan.restart(name, 0);
            let mut records = vec![snapshots_record(name, Some(&requests))];
            records.extend(plan.finish());
            Ok(records)
        })
    }

    /// The source's state, which says what commands it has received. It is read only if the config log has some. If it
    /// cannot be read, those commands stay in the log for longer, which does no harm.
    fn stored_if_commands_are_queued(&self, name: &str) -> Option<Stored> {
        let has_commands = self.context.log.view().snapshots.get(name)?.has_commands();
        if !has_commands {
            return None;
        }
        let connector = self.connector(name).ok()?;
        let store = ConnectorStore::new(&self.context.config, &connector);
        store.load(&self.context.cluster).ok()
    }

    fn restart_all_records(&self, view: &ConfigView, name: &str) -> Vec<ConfigRecord> {
        restart_all_records(
            view,
            name,
            Connector::count_tasks(self.config_context(), &view.connectors[name]),
        )
    }

    /// Appends the records that `decide` returns, if the connector exists.
    fn edit(&self, name: &str, mut decide: impl FnMut(&ConfigView) -> Vec<ConfigRecord>) -> Result<(), RequestError> {
        self.context.log.edit(|view| {
            view.connectors
                .get(name)
                .map(|_| decide(view))
                .ok_or(RequestError::NotFound)
        })
    }

    /// The topics that the connector has used since its list was last reset.
    pub fn topics(&self, name: &str) -> Result<BTreeSet<String>, RequestError> {
        if !self.context.config.tracks_topics {
            return Err(RequestError::Disabled("Topic tracking is disabled."));
        }
        Ok(self.context.status_log.topics(name))
    }

    pub fn reset_topics(&self, name: &str) -> Result<(), RequestError> {
        self.topics(name)?;
        if !self.context.config.resets_topics {
            return Err(RequestError::Disabled("Topic tracking reset is disabled."));
        }
        self.context.status_log.forget_topics(name);
        Ok(())
    }

    /// The connector's partitions and their offsets, in Kafka Connect's form.
    pub fn offsets(&self, name: &str) -> Result<Vec<(Json, Json)>, RequestError> {
        Ok(read_offsets(&self.context, &self.connector(name)?)?)
    }

    /// Moves or resets the offsets of a stopped connector, and returns the message for the user.
    pub fn alter_offsets(&self, name: &str, change: &OffsetChange) -> Result<String, RequestError> {
        let context = &self.context;
        let ensure_stopped = || {
            context.log.catch_up()?;
            let view = context.log.view();
            match view
                .connectors
                .get(name)
                .map(|_| view.target(name))
                .ok_or(RequestError::NotFound)?
            {
                TargetState::Stopped => Ok(()),
                _ => Err(RequestError::Invalid(format!(
                    "Connectors must be in the STOPPED state before their offsets can be modified. Send PUT \
                     /connectors/{name}/stop"
                ))),
            }
        };
        ensure_stopped()?;
        self.wait_for_earlier_tasks(name);
        alter_offsets(context, &self.connector(name)?, change, ensure_stopped)
    }

    fn connector(&self, name: &str) -> Result<Connector, RequestError> {
        let settings = self
            .context
            .log
            .view()
            .connectors
            .get(name)
            .cloned()
            .ok_or(RequestError::NotFound)?;
        let connector = Connector::read(self.config_context(), &settings).outcome;
        connector.map_err(|issues| RequestError::Invalid(format!("The config of {name} is invalid: {}", issues[0])))
    }
}
/// The records that give a connector this number of `tasks`, and start them all again.
fn restart_all_records(view: &ConfigView, name: &str, tasks: usize) -> Vec<ConfigRecord> {
    let mut plan = PlacementPlan::new(view, &view.member_list.members);
    plan.restart_all(name, tasks);
    plan.finish()
}
