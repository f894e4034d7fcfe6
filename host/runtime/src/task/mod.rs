//! A task: one thread that makes attempts at its job until it is told to stop or an error says to.
//!
//! Every attempt builds its plugin and Kafka clients afresh and resumes from what was stored, so recovering from a
//! passing fault is the same code as recovering from a crash.

mod router;
mod sink;
mod source;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tidewire_sdk::{Class, Error, Json, Result, TaskInfo};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use crate::connector::Connector;
use crate::kafka::topics::Cluster;
use crate::store::config_log::ConfigLog;
use crate::store::status::{State, Status, StatusLog};
use crate::threads::{Signal, lock, spawn};
use crate::worker_config::WorkerConfig;

const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(15);
/// An attempt that ran for this long ends a series of failures.
const RECOVERED_AFTER: Duration = Duration::from_secs(30);

/// What all of a worker's tasks share.
pub struct Host {
    pub config: WorkerConfig,
    pub cluster: Arc<Cluster>,
    pub log: ConfigLog,
    pub statuses: StatusLog,
    pub runtime: Handle,
}

pub struct Task {
    host: Arc<Host>,
    pub connector: Arc<Connector>,
    info: TaskInfo,
    generation: i64,
    /// It does no work, but still fences whichever worker ran it last.
    idle: bool,
    status: Mutex<Status>,
    running_since: Mutex<Option<Instant>>,
    attempts: AtomicU64,
    pub stop: Signal,
    pub ended: Signal,
}

pub struct Launch {
    pub index: usize,
    pub generation: i64,
    pub idle: bool,
    pub first_state: State,
    /// The `ended` signals of the tasks whose work it takes over.
    pub after: Vec<Signal>,
}

impl Task {
    pub fn start(host: &Arc<Host>, connector: &Arc<Connector>, launch: Launch) -> Arc<Self> {
        let task = Arc::new(Self {
            host: host.clone(),
            connector: connector.clone(),
            info: connector.task(launch.index),
            generation: launch.generation,
            idle: launch.idle,
            status: Mutex::new(launch.first_state.into()),
            running_since: Mutex::default(),
            attempts: AtomicU64::default(),
            stop: Signal::default(),
            ended: Signal::default(),
        });
        let own = task.clone();
        let work = move || {
            let _runtime = own.host.runtime.enter();
            let _span = tracing::error_span!("task", connector = %own.connector.name, id = own.info.index).entered();
            launch.after.iter().for_each(|ended| own.host.runtime.block_on(ended.raised()));
            own.supervise();
            own.ended.raise();
        };
        if let Err(error) = spawn(&format!("task-{}", launch.index), work) {
            task.report(Status { trace: Some(error.to_string()), ..State::Failed.into() });
            task.ended.raise();
        }
        task
    }

    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }

    fn supervise(&self) {
        let mut failures = 0;
        while !self.stop.is_raised() {
            let outcome = catch_unwind(AssertUnwindSafe(|| self.attempt())).unwrap_or_else(|panic| {
                let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                Err(Error::stop(format!("the task panicked: {}", message.unwrap_or("no message")), "Report this"))
            });
            match outcome {
                Ok(()) => return,
                Err(error) if self.stop.is_raised() => return tracing::debug!("while stopping: {error}"),
                Err(Error::Stop(fault)) => {
                    tracing::error!("failed: {fault}");
                    return self.report(Status { trace: Some(fault.to_string()), ..State::Failed.into() });
                }
                Err(Error::Retry(fault)) => {
                    let recovered =
                        lock(&self.running_since).take().is_some_and(|since| since.elapsed() > RECOVERED_AFTER);
                    failures = if recovered { 1 } else { failures + 1 };
                    let pause = (FIRST_BACK_OFF * (1 << (failures - 1).min(10))).min(LONGEST_BACK_OFF);
                    let pause = pause.mul_f64(1.0 - fastrand::f64() / 4.0);
                    tracing::warn!("trying again in {pause:.1?}: {fault}");
                    let trace = Some(fault.to_string());
                    self.report(Status { trace, failures: Some(failures), ..State::Restarting.into() });
                    let _ = self.host.runtime.block_on(timeout(pause, self.stop.raised()));
                }
            }
        }
    }

    fn has_started_over(&self) -> bool {
        self.attempts.load(Ordering::Relaxed) > 1
    }

    fn attempt(&self) -> Result<()> {
        self.attempts.fetch_add(1, Ordering::Relaxed);
        match &self.connector.class {
            Class::Source(_) if self.idle => source::fence(self).map(|_| self.report(State::Paused.into())),
            Class::Sink(_) if self.idle => {
                self.report(State::Paused.into());
                Ok(())
            }
            Class::Source(plugin) => source::run(self, &**plugin),
            Class::Sink(plugin) => sink::run(self, &**plugin),
        }
    }

    fn report(&self, status: Status) {
        // Its successor speaks for it now.
        if !self.stop.is_raised() {
            self.host.statuses.record(&self.connector.name, Some(self.info.index), self.generation, Some(&status));
        }
        *lock(&self.status) = status;
    }

    fn report_running(&self) {
        tracing::info!("running");
        *lock(&self.running_since) = Some(Instant::now());
        self.report(State::Running.into());
    }

    fn report_progress(&self, edit: impl FnOnce(&mut Json)) {
        let shown = &mut lock(&self.status).progress;
        let mut progress = shown.take().unwrap_or_default();
        edit(&mut progress);
        *shown = Some(progress).filter(|progress| !progress.is_null());
    }

    /// Drives a plugin's future, but for no more than `grace` once the task has been told to stop, and not at
    /// all once another worker has its job.
    fn drive<T>(&self, grace: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let cut_off = async {
            self.stop.raised().await;
            sleep(grace).await;
        };
        self.host.runtime.block_on(async {
            tokio::select! {
                biased;
                () = self.host.log.superseded.raised() => Err(Error::retry("a newer worker has taken over", "Use that one")),
 outcome = work => outcome,
                () = cut_off => Err(Error::retry("the task was stopped in mid-call", "Nothing")),
            }
        })
    }
}
