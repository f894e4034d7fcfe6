//! One run of the task: the snapshot and the log take turns, and what both have done is committed with each batch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewire_sdk::{Batch, Polled, Stored, TaskInfo};
use tokio::time::sleep_until;

use super::open::open_log;
use super::status;
use crate::config::Options;
use crate::db::{Database, wait_for_earlier_xa_commits};
use crate::error::{CaptureError, LastFailure};
use crate::log::{ChangeLog, PauseReason};
use crate::output::{RowShaper, TransactionMarkers};
use crate::schema::{SnapshotRequests, StoredTables, TableRegistry};
use crate::snapshot::{LogProgress, RowRequests, Snapshot, SnapshotEvents, drop_covered_changes, ensure_resumable};
use crate::state;

/// The key of the [`LastFailure`] in the connector's state.
pub const LAST_FAILURE: &str = "fault";

/// Between rounds of the snapshot, a busy log is read for as long as the last round took, and at least for this long.
const MIN_LOG_TURN: Duration = Duration::from_millis(100);
/// When a round is due, the log counts as idle if it has nothing within this time.
const IDLE_CHECK_TIMEOUT: Duration = Duration::from_millis(2);
const STATUS_INTERVAL: Duration = Duration::from_millis(250);

pub struct CaptureRun {
    db: Database,
    registry: TableRegistry,
    log: Option<Box<dyn ChangeLog>>,
    snapshot: Snapshot,
    snapshot_events: SnapshotEvents,
    row_requests: RowRequests,
    shaper: RowShaper,
    markers: TransactionMarkers,
    /// The end of the log's turn. A snapshot round that is due begins at this time, or earlier if the log is idle.
    log_turn_ends: Instant,
    /// Why the log stopped, if it had a turn in the latest batch.
    pause: Option<PauseReason>,
    /// The first poll has not been made yet.
    is_first_poll: bool,
    /// The host has committed every change so far. It commits when it is asked to, and when a batch is empty.
    is_committed: bool,
    /// When the status was last reported, and with which phase.
    reported_status: Option<(Instant, &'static str)>,
    /// An earlier run's failure is stored, and is to be removed once the log has advanced or a request has dealt with it.
    has_stored_failure: bool,
    /// The stored failure must be neither removed nor replaced by this run.
    pub keeps_failure: bool,
    has_requests: bool,
    /// An error that `open` found in a stored snapshot. The first poll fails with it, so that the failure is stored.
    failure: Option<CaptureError>,
}

impl CaptureRun {
    pub async fn open(options: &Arc<Options>, task: &TaskInfo, stored: &Stored) -> Result<Self, CaptureError> {
        let last_failure: Option<LastFailure> = state::read(stored, LAST_FAILURE)?;
        // A run that reads no log leaves the offset where it is, and so cannot make up for missed changes.
        let keeps_failure = last_failure == Some(LastFailure::Missed) && !options.reads_log();
        let has_stored_failure = last_failure.is_some() && !keeps_failure;
        let requests = SnapshotRequests::new(&stored.commands, last_failure);
        let markers = TransactionMarkers::new(stored)?;
        let mut registry = TableRegistry::new(StoredTables::read(stored)?);
        let snapshot_events = SnapshotEvents::new(&registry);
        let mut db = Database::new(options.clone(), options.connect().await?).await?;
        db.is_at_least_once = task.is_at_least_once;
        db.has_checkpoints = task.has_checkpoints;
        let log = open_log(stored, task, &requests, &mut registry, &mut db).await?;
        let row_requests = RowRequests::open(stored, &mut registry)?;
        if log.is_some() && db.logs_xa_commits_early && registry.will_read_rows() {
            wait_for_earlier_xa_commits(db.session().await?).await?;
        }
        Ok(Self {
            failure: ensure_resumable(&registry, &db).err(),
            db,
            registry,
            log,
            snapshot: Snapshot::new(),
            snapshot_events,
            row_requests,
            shaper: RowShaper::default(),
            markers,
            log_turn_ends: Instant::now(),
            pause: None,
            is_first_poll: true,
            is_committed: false,
            reported_status: None,
            has_stored_failure,
            keeps_failure,
            has_requests: !requests.is_empty(),
        })
    }

    pub async fn poll(&mut self, out: &mut Batch, until: Instant) -> Result<Polled, CaptureError> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        // The first poll reads nothing, so that the state which `open` made is committed before any change.
        let mut needs_commit = true;
        let is_first_poll = std::mem::take(&mut self.is_first_poll);
        if self.snapshot_events.has_read_tables() {
            let log = self.log.as_deref().map(progress_of);
            self.snapshot_events
                .before_batch(log.as_ref(), &mut self.registry, &mut self.db)
                .await?;
        }
        self.row_requests.advance(&mut self.registry);
        if !is_first_poll {
            needs_commit = self.fill(out, until).await?;
        }
        self.snapshot_events
            .after_batch(out, &mut self.registry, &mut self.db)
            .await;
        if !is_first_poll {
            self.shaper.apply(&self.db.options, out);
            self.mark_transactions(out);
            self.db.close_if_idle();
        }
        let mut polled = self.report();
        polled.commit = needs_commit;
        self.is_committed = needs_commit || out.is_empty();
        polled.has_more = self.pause == Some(PauseReason::Busy);
        // A pause after a failed attempt is part of the wait for the server, and a pause for the rate limit is not.
        let is_throttled = self.snapshot.throttled_until > Instant::now() + MIN_LOG_TURN;
        let has_advanced = std::mem::take(&mut self.snapshot.has_advanced) || !out.is_empty();
        polled.is_waiting_for_server = !has_advanced && self.registry.has_rows_to_read() && !is_throttled;
        Ok(polled)
    }

    /// Lets the snapshot and the log take turns until `out` has changes, a commit is needed, or time is up. Returns
    /// whether the host must commit before the next poll.
    async fn fill(&mut self, out: &mut Batch, until: Instant) -> Result<bool, CaptureError> {
        let Self {
            db,
            registry,
            snapshot,
            log,
            ..
        } = self;
        let latest = until.max(Instant::now() + MIN_LOG_TURN);
        if self.pause.take() == Some(PauseReason::NeedsCommit) {
            // The log's turn starts again after a commit that it asked for. Otherwise a slow commit would use up the
            // turn each time.
            self.log_turn_ends = Instant::now() + MIN_LOG_TURN;
        }
        while out.is_empty() && Instant::now() < latest {
            if snapshot.is_in_round() {
                snapshot.poll(out, until, registry, db).await?;
                self.log_turn_ends = Instant::now() + snapshot.round_time().max(MIN_LOG_TURN);
                if snapshot.is_in_round() {
                    break;
                }
                continue;
            }
            if snapshot.is_waiting_for_log()
                && let Some(log) = log.as_deref()
            {
                snapshot.start_if_log_is_ready(&progress_of(log), registry, db).await?;
                if snapshot.is_in_round() {
                    continue;
                }
            }
            let now = Instant::now();
            let is_waiting = snapshot.is_waiting_for_log();
            let round_due = if is_waiting || registry.has_rows_to_read() {
                Some(snapshot.next_round_due())
            } else {
                None
            };
            if !is_waiting && round_due.is_some_and(|due| due <= now) && (log.is_none() || self.log_turn_ends <= now) {
                let progress = log.as_deref().map(progress_of);
                let needs_commit = snapshot.begin_round(progress.as_ref(), registry, db).await?;
                if needs_commit {
                    return Ok(true);
                }
                self.log_turn_ends = now + MIN_LOG_TURN;
                continue;
            }
            let deadline = round_due.map_or(until, |due| due.min(until).max(now + IDLE_CHECK_TIMEOUT));
            if let Some(log) = log {
                let pause = log.poll(out, deadline, self.is_committed, registry, db).await?;
                self.pause = Some(pause);
                if pause != PauseReason::Busy {
                    self.log_turn_ends = now;
                }
                drop_covered_changes(out, registry, db).await?;
                registry.forget_before(log.latest_micros());
            } else if round_due.is_some() {
                sleep_until(deadline.into()).await;
            }
            if round_due.is_none() {
                snapshot.close_readers();
            }
            if self.pause == Some(PauseReason::NeedsCommit) {
                return Ok(true);
            }
            if registry.has_events() || round_due.is_none_or(|due| due > until) {
                break;
            }
        }
        Ok(false)
    }

    fn mark_transactions(&mut self, out: &mut Batch) {
        let mut lag = Duration::ZERO;
        if let Some(log) = &self.log {
            self.markers
                .mark_transactions(&log.open_transaction().unwrap_or_default(), &self.db.options, out);
            lag = log.activity().lag();
        }
        self.markers.add_heartbeat(lag, &self.db, out);
    }

    /// The offset, state and status that go with the batch.
    fn report(&mut self) -> Polled {
        let mut polled = Polled::default();
        polled.events = self.registry.take_events();
        self.shaper.apply_to_events(&self.db.options, &mut polled.events);
        polled.state.extend(self.registry.take_unsaved());
        polled.state.extend(self.markers.take_unsaved());
        polled
            .offsets
            .extend(self.log.as_mut().and_then(|log| log.take_offset()));
        let log = self.log.as_deref();
        if self.has_stored_failure && (self.has_requests || log.is_some_and(ChangeLog::has_advanced)) {
            self.has_stored_failure = false;
            polled.state.push(state::removal(LAST_FAILURE));
        }

        polled.finished = log.is_none()
            && !self.registry.has_rows_to_read()
            && !self.snapshot_events.has_open_snapshots()
            && self.row_requests.count() == 0;
        let phase = status::phase(&self.registry, log);
        if polled.finished
            || self
                .reported_status
                .is_none_or(|(at, old)| old != phase || at.elapsed() >= STATUS_INTERVAL)
        {
            let mut progress = status::status(&self.registry, log, &self.snapshot, &self.db);
            progress.set("requests_left", self.row_requests.count());
            polled.progress = Some(progress);
            self.reported_status = Some((Instant::now(), phase));
        }
        polled.is_in_snapshot = Some(phase == "snapshot");
        polled
    }
}

fn progress_of(log: &dyn ChangeLog) -> LogProgress {
    LogProgress {
        frontier: log.frontier(),
        completed: log.completed_gtids(),
        idle_for: log.activity().idle_for(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Never edit these values: they are what users have in their topics.
    #[test]
    fn the_released_forms_of_a_failure_are_written_back_unchanged() {
        let of_table = json!({"version": 2, "in": "table", "database": "shop", "table": "orders"});
        for stored in [of_table, json!({"version": 2, "in": "log"})] {
            let failure: LastFailure = state::parse(LAST_FAILURE, &stored).unwrap();
            assert_eq!(
                state::change(LAST_FAILURE, Some(failure)),
                ("fault".to_owned(), Some(stored))
            );
        }
    }
}
