//! Running the rounds of a snapshot, and recording their rows in the registry.

use std::time::{Duration, Instant};

use tidewire_sdk::{Batch, Error};
use tokio::time::{sleep_until, timeout_at};

use super::deduplicate::correct_rows;
use super::estimate::Estimates;
use super::plan::{TableJob, needs_lock, plan_round, round_size};
use super::reader::{ChunkReaders, JobFailure, JobKind, JobReport, SnapshotJob};
use super::schema_check::{LogProgress, unpin};
use super::views::{TableLock, Views};
use crate::db::{Database, EXPIRED, EXPIRED_OR_GONE, MYSQL_TIMED_OUT, OCEANBASE_TIMED_OUT, signatures};
use crate::error::CaptureError;
use crate::handover::{KeyRange, ReadView, RowFilter, SchemaCheck};
use crate::position::GtidSet;
use crate::schema::TableRegistry;

/// After this many reads in a row have been discarded, the task fails with the reason for the last one.
const MAX_DISCARDS_IN_A_ROW: u32 = 20;
/// A poll waits at least this long for rows. An empty batch makes the host commit, and a short gap between
/// rows is not worth a commit.
const MIN_POLL_WAIT: Duration = Duration::from_millis(50);
/// The pause before the next round, after a round with no jobs, as when every remaining table waits for the log to
/// deliver its DDL.
const EMPTY_ROUND_DELAY: Duration = Duration::from_millis(100);
/// Read views block DDL, so they are closed if the log takes longer than this to reach them.
const VIEW_WAIT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the log may be idle, or deliver later transactions, while it lacks transactions that the server has
/// executed.
const LOG_TIMEOUT: Duration = Duration::from_secs(30);

/// A round whose read views have been made, and which begins once the log has reached them.
struct WaitingRound {
    jobs: Vec<SnapshotJob>,
    upper_bound: GtidSet,
    since: Instant,
    /// When the log was first seen to have delivered a transaction that is later than `upper_bound`.
    passed_at: Option<Instant>,
}

/// The snapshot of all tables. Call [`Self::begin_round`], and then [`Self::poll`] until the round has ended.
pub struct Snapshot {
    readers: Option<ChunkReaders>,
    views: Views,
    waiting: Option<WaitingRound>,
    /// The round reads a table whole, so the throttle applies between its batches too.
    has_long_job: bool,
    tables: Vec<TableJob>,
    jobs_left: usize,
    round_began: Instant,
    /// The earliest time at which the rate limit allows more rows to be read.
    pub throttled_until: Instant,
    /// The end of the pause that follows a round which had no jobs, or could not make its read views.
    backoff_until: Instant,
    discards_in_a_row: u32,
    /// The rows that this run has read.
    pub rows_read: u64,
    /// A query has been answered since this was last cleared. Under a filter, that need not give any rows.
    pub has_advanced: bool,
    pub estimates: Estimates,
}

impl Snapshot {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            readers: None,
            views: Views::new(),
            waiting: None,
            has_long_job: false,
            tables: Vec::new(),
            jobs_left: 0,
            round_began: now,
            throttled_until: now,
            backoff_until: now,
            discards_in_a_row: 0,
            rows_read: 0,
            has_advanced: false,
            estimates: Estimates::default(),
        }
    }

    /// Whether jobs are running. The log must not be read meanwhile.
    pub fn is_in_round(&self) -> bool {
        self.jobs_left > 0
    }

    /// Whether a round waits for the log to reach its read views. The log must then be read, and
    /// [`Self::start_if_log_is_ready`] called after each of its batches.
    pub fn is_waiting_for_log(&self) -> bool {
        self.waiting.is_some()
    }

    /// Whether the log trails so far that no chunk can be read until it has caught up.
    pub fn is_blocked_by_log(&self) -> bool {
        self.waiting
            .as_ref()
            .is_some_and(|round| round.since.elapsed() > VIEW_WAIT_TIMEOUT)
    }

    pub fn round_time(&self) -> Duration {
        self.round_began.elapsed()
    }

    /// The earliest time at which both the rate limit and the back-off allow the next round.
    pub fn next_round_due(&self) -> Instant {
        self.throttled_until.max(self.backoff_until)
    }

    pub fn close_readers(&mut self) {
        self.readers = None;
        self.views.disconnect();
        self.estimates.clear();
    }

    /// Plans a round, and starts it unless it has to wait for the log. Returns whether the registry must be committed
    /// before the next poll.
    pub async fn begin_round(
        &mut self,
        log: Option<&LogProgress>,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<bool, CaptureError> {
        self.estimates.update(registry, db).await;
        let plan = plan_round(log, registry, db).await?;
        self.tables = plan.tables;
        self.round_began = Instant::now();
        self.throttled_until = self.round_began;
        match log {
            Some(log) if self.tables.iter().any(|table| table.needs_view) => {
                self.open_views(plan.jobs, log, registry, db).await?;
            }
            _ => self.start(plan.jobs, db),
        }
        Ok(plan.needs_commit)
    }

    fn start(&mut self, jobs: Vec<SnapshotJob>, db: &Database) {
        if jobs.is_empty() {
            self.backoff_until = Instant::now() + EMPTY_ROUND_DELAY;
        }
        self.jobs_left = jobs.len();
        self.has_long_job = jobs.iter().any(|job| matches!(job.kind, JobKind::ReadWhole { .. }));
        let readers = self.readers.get_or_insert_with(|| ChunkReaders::start(&db.options));
        jobs.into_iter().for_each(|job| readers.submit(job));
    }

    /// Makes the read views for a round, which then waits for the log.
    async fn open_views(
        &mut self,
        mut jobs: Vec<SnapshotJob>,
        log: &LogProgress,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<(), CaptureError> {
        // Every job on these tables uses a view, even a split. On another session, a split could queue behind DDL that
        // is waiting for the views.
        let mut count = 0;
        for job in jobs.iter_mut().filter(|job| self.tables[job.table].needs_view) {
            job.views = Some(self.views.pool.clone());
            count += 1;
        }
        let names: Vec<_> = self
            .tables
            .iter()
            .filter(|table| table.needs_view)
            .map(|table| table.name.clone())
            .collect();
        let lock = match &names[..] {
            [table] if needs_lock(&registry.entries()[table]) => Some(TableLock {
                table,
                attempts: registry.entries()[table].progress.failed_views,
            }),
            _ => None,
        };
        let bounds = match self
            .views
            .open(count.min(db.options.parallelism), &names, lock, &log.frontier, db)
            .await
        {
            Ok(bounds) => bounds,
            Err(Error::Retry(_)) if self.discards_in_a_row < MAX_DISCARDS_IN_A_ROW => {
                self.discards_in_a_row += 1;
                names
                    .iter()
                    .for_each(|name| registry.set_schema_check(name, SchemaCheck::Unchecked));
                self.start(Vec::new(), db);
                // The next round is delayed to give the log time. The log was not read during this attempt, which may
                // have waited for a replica's long transaction.
                self.backoff_until += 2 * self.round_time();
                return Ok(());
            }
            Err(error) => return Err(error.into()),
        };
        for name in &names {
            if let Some(entry) = registry.get_mut(name) {
                entry.progress.view = Some(ReadView::new(bounds.clone(), !entry.definition.table.key.is_empty()));
            }
        }
        self.waiting = Some(WaitingRound {
            jobs,
            upper_bound: bounds.upper,
            since: Instant::now(),
            passed_at: None,
        });
        Ok(())
    }

    /// Starts the waiting round, if the log has delivered all that its views may show.
    pub async fn start_if_log_is_ready(
        &mut self,
        log: &LogProgress,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<(), CaptureError> {
        let Some(mut round) = self.waiting.take() else {
            return Ok(());
        };
        if !log.completed.includes(&round.upper_bound) {
            if !round.upper_bound.includes(&log.completed) {
                round.passed_at.get_or_insert_with(Instant::now);
            }
            let is_idle = round.since.elapsed() > LOG_TIMEOUT && log.idle_for > LOG_TIMEOUT;
            if is_idle || round.passed_at.is_some_and(|at| at.elapsed() > LOG_TIMEOUT) {
                let missing = round.upper_bound.without(&log.completed);
                let cause = format!("the server has executed transactions that its binlog does not deliver: {missing}");
                return Err(Error::retry(cause, "Connect to one server, which logs all that it applies").into());
            }
            // The log is too far behind, so the views are closed. The round still waits, with no jobs, so that the next
            // views are made only when the log has caught up.
            if round.since.elapsed() > VIEW_WAIT_TIMEOUT {
                round.jobs.clear();
                self.close_views(registry).await;
            }
            self.waiting = Some(round);
            return Ok(());
        }

        for table in &mut self.tables {
            // A table's jobs are discarded if it no longer matches its definition. The log has gone on since the round
            // was planned, and may have had DDL.
            let progress = registry.get_mut(&table.name).map(|entry| &mut entry.progress);
            let Some(progress) =
                progress.filter(|progress| matches!(progress.schema_check, SchemaCheck::Matches { .. }))
            else {
                table.is_discarded = true;
                continue;
            };
            match &progress.view {
                Some(view) if view.is_usable() => {}
                Some(_) => {
                    progress.failed_views += 1;
                    table.is_discarded = true;
                }
                None => table.is_discarded = table.needs_view,
            }
        }
        round.jobs.retain(|job| !self.tables[job.table].is_discarded);
        if round.jobs.iter().any(|job| job.views.is_none()) {
            // Jobs with no read view use converging replay. So this waits until queries show all that the log has
            // delivered.
            db.watermark(&log.frontier).await?;
        }
        if round.jobs.is_empty() {
            self.close_views(registry).await;
        }
        self.start(round.jobs, db);
        Ok(())
    }

    async fn close_views(&mut self, registry: &mut TableRegistry) {
        self.views.close().await;
        for table in &self.tables {
            if let Some(entry) = registry.get_mut(&table.name) {
                entry.progress.view = None;
            }
        }
    }

    /// Puts the next batch of rows in `out`. It returns once it has rows, the round has ended, or `until` has come.
    pub async fn poll(
        &mut self,
        out: &mut Batch,
        until: Instant,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<(), CaptureError> {
        let until = until.max(Instant::now() + MIN_POLL_WAIT);
        if self.has_long_job && self.throttled_until > Instant::now() {
            sleep_until(self.throttled_until.min(until).into()).await;
            if self.throttled_until > until {
                return Ok(());
            }
        }
        let mut scanned = 0;
        while out.is_empty()
            && self.is_in_round()
            && let Some(readers) = &mut self.readers
        {
            let Ok(next) = timeout_at(until.into(), readers.next()).await else {
                break;
            };
            let (job, report) = next?;
            self.jobs_left -= usize::from(report.ends_job());
            // The server reads a whole chunk, however few of its rows pass a condition.
            if matches!(
                (&job.filter, &report),
                (Some(RowFilter::Where(_)), JobReport::Rows { .. })
            ) && report.ends_job()
            {
                scanned += round_size(&db.options).rows_per_chunk;
            }
            if !self.tables[job.table].is_discarded {
                self.handle_report(&job, report, out, registry, db).await?;
            }
        }
        if !self.is_in_round() {
            self.close_views(registry).await;
        }
        self.rows_read += out.len() as u64;
        if let Some(rate) = db.options.max_rows_per_second {
            self.throttled_until += Duration::from_secs_f64(scanned.max(out.len() as u64) as f64 / rate as f64);
        }
        Ok(())
    }

    /// Records a report in the table's progress and puts its rows in `out`. If the table was altered or its pin has
    /// expired, the table's work in this round is discarded, to be planned again.
    async fn handle_report(
        &mut self,
        job: &SnapshotJob,
        report: JobReport,
        out: &mut Batch,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<(), CaptureError> {
        let table = &mut self.tables[job.table];
        // These reports need a check that the table has not been altered. A query keeps the definition that it began
        // with, so its first batch is checked. A flashback read can also lose a partition while it runs, so its last
        // batch is checked too.
        let needs_check = match &report {
            JobReport::Rows {
                is_first, resume_after, ..
            } => *is_first || job.at.is_some() && resume_after.is_none(),
            JobReport::Split { keys, .. } => !keys.is_empty(),
            JobReport::Failed(_) => true,
        };
        let name = &table.name;
        let is_altered =
            needs_check && signatures(std::slice::from_ref(name), db).await?.remove(name) != table.signature;
        let is_requested = registry.entries()[name].progress.request_id.is_some();
        let reason = match report {
            JobReport::Failed(JobFailure {
                code: Some(code),
                error,
            }) if EXPIRED.contains(&code) && job.at.is_some() => {
                unpin(
                    name,
                    "that moment expired (see undo_retention) or the table was rebuilt",
                    registry,
                )?;
                error
            }
            _ if is_altered => Error::retry(
                "it keeps being altered",
                "No action is needed: the snapshot goes on once that ends",
            ),
            // A request for some rows that cannot be carried out must not stop the changes of all tables.
            JobReport::Failed(JobFailure { error, code })
                if is_requested
                    && (matches!(error, Error::Stop(_))
                        || matches!(code, Some(MYSQL_TIMED_OUT | OCEANBASE_TIMED_OUT))) =>
            {
                let (Error::Stop(fault) | Error::Retry(fault)) = error;
                registry.update_progress(name, |progress| progress.cancel(&fault.cause));
                registry.add_notice(format!("a request for rows of {name} was cancelled: {}", fault.cause));
                table.is_discarded = true;
                return Ok(());
            }
            JobReport::Failed(JobFailure {
                error: Error::Stop(fault),
                code: Some(_),
            }) if job.filter.is_some() => {
                let cause = format!("reading {name} with its filter: {}", fault.cause);
                let remedy = "Correct the filter in the config, or fix that on the server and restart the task";
                return Err(Error::stop(cause, remedy).into());
            }
            JobReport::Failed(JobFailure {
                code: Some(code),
                error,
            }) if EXPIRED_OR_GONE.contains(&code) => error,
            JobReport::Failed(JobFailure {
                error: error @ Error::Retry(_),
                ..
            }) if job.views.is_some() => error,
            JobReport::Failed(JobFailure { error, .. }) => return Err(error.at(format!("reading {name}")).into()),
            JobReport::Split { keys, is_short } => {
                registry.update_progress(name, |progress| progress.split(&job.range, keys, is_short));
                return Ok(());
            }
            JobReport::Rows {
                mut batch,
                resume_after,
                ..
            } => {
                let progress = &registry.entries()[name].progress;
                if progress.view.is_some()
                    && let Some(rest) = progress.rest_of(&job.range)
                {
                    let range = KeyRange {
                        upto: resume_after.clone().or(rest.upto.clone()),
                        ..rest.clone()
                    };
                    correct_rows(&mut batch, &range, &job.captured, progress, db).await?;
                }
                registry.update_progress(name, |progress| match job.kind {
                    JobKind::ReadWhole { .. } | JobKind::ReadKeys if resume_after.is_some() => {
                        progress.rows += batch.len() as u64
                    }
                    _ => progress.record_rows(&job.range, batch.len(), resume_after),
                });
                self.discards_in_a_row = 0;
                self.has_advanced = true;
                self.readers
                    .as_mut()
                    .expect("a reader made the report")
                    .swap_batch(batch, out)
                    .await;
                return Ok(());
            }
        };
        registry.set_schema_check(name, SchemaCheck::Unchecked);
        table.is_discarded = true;
        self.discards_in_a_row += 1;
        // A table that is read in one query cannot be resumed, so this run fails if it has sent rows. The next run
        // finds out whether any of its rows were committed.
        let is_cut_off = matches!(job.kind, JobKind::ReadWhole { .. }) && registry.entries()[name].progress.rows > 0;
        if is_cut_off || self.discards_in_a_row > MAX_DISCARDS_IN_A_ROW {
            return Err(reason.at(format!("reading {name}")).into());
        }
        Ok(())
    }
}
