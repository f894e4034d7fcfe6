//! One task: what its source or sink loop needs from the worker, and what the worker sees of it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tidewire_sdk::{Direction, Error, Offsets, Progress, Result, TaskInfo};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::cluster::worker_context::WorkerContext;
use crate::config::connector::validated::Connector;
use crate::config::submission::TargetState;
use crate::monitoring::meter::{BatchDurations, Meter};
use crate::monitoring::stall::StallDetector;
use crate::store::config_records::TaskAssignment;
use crate::store::status::{State, Status};
use crate::threads::lock;

pub struct Task {
    pub(super) worker: Arc<WorkerContext>,
    pub connector: Arc<Connector>,
    pub(super) info: TaskInfo,
    assignment: TaskAssignment,
    /// Whether the connector is paused or stopped. An idle task does no work, but a source still fences its earlier
    /// runs.
    pub(super) is_idle: bool,
    status: Mutex<Status>,
    pub(super) stall_detector: StallDetector,
    pub meter: Meter,
    /// When the current attempt began to run, once it has opened its plugin.
    pub(super) running_since: Mutex<Option<Instant>>,
    pub(super) attempts: AtomicU64,
    /// The worker cancels this token to make the task finish its batch, commit and end.
    pub stop: CancellationToken,
    /// The worker cancels this token when another worker has taken over the task without waiting for it to end. The
    /// task must then write nothing more.
    pub revoked: CancellationToken,
    /// The task cancels this token when its thread ends.
    pub ended: CancellationToken,
}

/// The state of one task of this worker, for the metrics.
pub struct TaskReport {
    pub connector: String,
    pub task: usize,
    pub direction: Option<Direction>,
    pub status: Status,
    pub batch_durations: BatchDurations,
    /// The time since the task last made progress, or found nothing to do.
    pub time_since_progress: Option<Duration>,
    pub memory_budget: u64,
}

impl Task {
    pub fn new(
        worker: &Arc<WorkerContext>,
        connector: Arc<Connector>,
        index: usize,
        assignment: TaskAssignment,
        target: TargetState,
    ) -> Self {
        let mut info = connector.task(index);
        info.is_at_least_once = !worker.config.transactional;
        let state = if assignment.is_restart {
            State::Restarting
        } else {
            State::Unassigned
        };
        Self {
            worker: worker.clone(),
            connector,
            info,
            assignment,
            is_idle: target != TargetState::Started,
            status: Mutex::new(state.into()),
            stall_detector: StallDetector::default(),
            meter: Meter::default(),
            running_since: Mutex::default(),
            attempts: AtomicU64::default(),
            stop: CancellationToken::new(),
            revoked: CancellationToken::new(),
            ended: CancellationToken::new(),
        }
    }

    pub fn status(&self) -> Status {
        let mut status = lock(&self.status).clone();
        status.worker_id.clone_from(&self.worker.identity.worker_id);
        let metrics = self.meter.metrics();
        if !self.is_idle || metrics.lag_seconds.is_some() {
            status.metrics = Some(metrics);
        }
        if let Some(sources) = self.meter.sources() {
            status.progress.get_or_insert_default().set("sources", sources);
        }
        if status.state == State::Running {
            status.stalled = self.stall_detector.stall(self.worker.config.stall_timeout);
        }
        if let Some(stall) = &status.stalled {
            status.trace = Some(format!(
                "no progress for {} s: it is waiting for {}",
                stall.seconds, stall.waiting_for
            ));
        }
        status
    }

    pub fn to_report(&self) -> TaskReport {
        TaskReport {
            connector: self.connector.name.clone(),
            task: self.info.index,
            direction: Some(self.connector.direction),
            status: self.status(),
            batch_durations: self.meter.batch_durations(),
            time_since_progress: self.stall_detector.time_since_progress(),
            memory_budget: self.info.memory_budget,
        }
    }

    /// Updates the metrics that depend on time. `ends` are the end offsets of the sinks' partitions.
    pub fn tick(&self, ends: Option<&Offsets>) {
        let progress = lock(&self.status).progress.clone().unwrap_or_default();
        self.meter.tick(
            &progress,
            ends,
            self.stall_detector.time_since_progress().unwrap_or_default(),
        );
    }

    /// Whether an earlier attempt of this task has failed.
    pub(super) fn has_restarted(&self) -> bool {
        self.attempts.load(Ordering::Relaxed) > 1
    }

    /// Sets the task's status, and writes it to the status topic.
    pub(super) fn report(&self, status: Status) {
        *lock(&self.status) = status;
        // A task that has been told to stop no longer writes to the status topic, because the status there belongs to
        // the task that replaces it.
        if !self.stop.is_cancelled() {
            self.worker.status_log.record(
                &self.connector.name,
                Some(self.info.index),
                &self.assignment,
                self.status(),
            );
        }
    }

    /// Reads the config log to its end, and fails unless this task is still assigned to this worker.
    pub(super) fn ensure_owner(&self) -> Result<()> {
        self.worker.log.catch_up()?;
        if self.stop.is_cancelled() {
            Err(replaced())
        } else {
            Ok(())
        }
    }

    /// Fails if this worker may have been removed from the cluster. Call this before each write that neither Kafka nor
    /// the target would refuse from a task that has been replaced.
    pub(super) fn ensure_lease(&self) -> Result<()> {
        self.worker.log.ensure_recent(self.worker.config.session_timeout / 2)?;
        if self.revoked.is_cancelled() {
            Err(replaced())
        } else {
            Ok(())
        }
    }

    /// Runs a commit of offsets to the sink's consumer group, unless this worker may have been removed from the cluster.
    pub(super) fn commit_to_group(&self, commit: impl FnOnce() -> Result<()>) -> Result<()> {
        self.ensure_lease()?;
        // A commit that is under way when its broker dies has no time limit in librdkafka. It ends when a broker takes it.
        self.stall_detector
            .while_waiting_for("Kafka to store its offsets. Check that the brokers are running", commit)
    }

    pub(super) fn report_running(&self) {
        tracing::info!("running");
        *lock(&self.running_since) = Some(Instant::now());
        self.stall_detector.record_progress();
        self.report(State::Running.into());
    }

    /// Changes the `progress` of the task's status.
    pub(super) fn report_progress(&self, edit: impl FnOnce(&mut Progress)) {
        let mut status = lock(&self.status);
        let mut progress = status.progress.take().unwrap_or_default();
        edit(&mut progress);
        if !progress.is_empty() {
            status.progress = Some(progress);
        }
    }

    /// Runs a plugin's future on this thread, and returns its result. Fails if the future runs out of time.
    ///
    /// Once the task has been told to stop, the future has `time_to_finish` left. Once another worker has taken over
    /// the task, the future is dropped at once.
    pub(super) fn drive<T>(&self, time_to_finish: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let cut_off = async {
            self.stop.cancelled().await;
            sleep(time_to_finish).await;
        };
        self.worker.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.revoked.cancelled() => Err(replaced()),
                outcome = work => outcome,
                () = cut_off => Err(stopped_during_call()),
            }
        })
    }
}

fn stopped_during_call() -> Error {
    Error::retry(
        "the task was stopped during a call to its plugin",
        "Start it again to resume from its last commit",
    )
}

fn replaced() -> Error {
    Error::retry(
        "the task has been replaced",
        "Look at the status of the task that replaced it",
    )
}
