//! The connections that split and read ranges.

use std::sync::Arc;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use tidewire_oceanbase_sql::{Session, classify, server_code};
use tidewire_sdk::{Batch, Change, Error, Op, Origin, Position, Result, Timestamp};
use tokio::sync::{Mutex, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::keys::{key_query, push_key_row};
use super::views::ViewPool;
use crate::config::Options;
use crate::db::{Database, IDLE_SESSION_TIMEOUT, MYSQL_TIMED_OUT};
use crate::handover::{Key, KeyRange, RowFilter};
use crate::schema::{CapturedTable, hidden_key, push_row, selected_key, selection};

/// The longest wait for one batch of rows.
const READ_TIMEOUT: Duration = Duration::from_secs(300);
/// The buffers of a batch that is larger than this are not reused.
const MAX_REUSED_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum JobKind {
    /// Finds the keys that end up to `chunks` chunks of `rows` rows each, from the start of the range.
    Split { rows: u64, chunks: u64 },
    /// Reads the rows of the range.
    Read,
    /// Reads a MySQL table that has no key in one query, with at most this many rows in a batch.
    ReadWhole { rows: u64 },
    /// Reads the keys that the job's filter lists.
    ReadKeys,
}

/// One query, or one series of queries, on a range of a table.
pub struct SnapshotJob {
    /// The index of the job's table in the round's list.
    pub table: usize,
    pub captured: Arc<CapturedTable>,
    pub range: KeyRange,
    /// The microsecond as of which the range is read. With `None`, it is read as it is now.
    pub at: Option<i64>,
    pub kind: JobKind,
    /// The rows to read. A split ignores it, so that no query looks at more than one chunk, however few rows pass.
    pub filter: Option<RowFilter>,
    /// Each row is to carry its hidden key.
    pub sends_hidden_key: bool,
    /// The sessions whose read views the job must use. With `None`, the job uses an ordinary session.
    pub views: Option<ViewPool>,
}

/// What a reader sends back about a job.
pub enum JobReport {
    /// The keys that end the new chunks. `is_short` says that less than a chunk of rows follows the last of them.
    Split {
        keys: Vec<Key>,
        is_short: bool,
    },
    /// A batch of rows, and the key of its last row. With no `resume_after`, the batch is the range's last. For a
    /// snapshot that is not split into chunks, that key is empty.
    Rows {
        batch: Batch,
        is_first: bool,
        resume_after: Option<Key>,
    },
    Failed(JobFailure),
}

impl JobReport {
    pub fn ends_job(&self) -> bool {
        !matches!(
            self,
            Self::Rows {
                resume_after: Some(_),
                ..
            }
        )
    }
}

pub struct JobFailure {
    pub error: Error,
    /// The server's error code, if the server gave the error. If `READ_TIMEOUT` has passed, it is `MYSQL_TIMED_OUT`.
    pub code: Option<u16>,
}

impl<E: Into<Error>> From<E> for JobFailure {
    fn from(error: E) -> Self {
        Self {
            error: error.into(),
            code: None,
        }
    }
}

impl JobFailure {
    fn of_server(address: &str, error: &mysql_async::Error) -> Self {
        Self {
            error: classify(address, error),
            code: server_code(error),
        }
    }
}

#[derive(Clone)]
struct ReportSender {
    reports: mpsc::Sender<(Arc<SnapshotJob>, JobReport)>,
    spare: SpareBatches,
}

impl ReportSender {
    async fn send(&self, job: &Arc<SnapshotJob>, report: JobReport) -> Result<()> {
        self.reports.send((job.clone(), report)).await.map_err(|_| {
            Error::retry(
                "the snapshot was cancelled",
                "No action is needed: the task is stopping",
            )
        })
    }

    async fn empty_batch(&self) -> Batch {
        self.spare.lock().await.pop().unwrap_or_default()
    }
}

/// Empty batches whose buffers have already grown.
type SpareBatches = Arc<Mutex<Vec<Batch>>>;

/// The tasks that run jobs, each on its own connection. Dropping this ends them.
pub struct ChunkReaders {
    jobs: mpsc::UnboundedSender<SnapshotJob>,
    reports: mpsc::Receiver<(Arc<SnapshotJob>, JobReport)>,
    spare: SpareBatches,
    has_met_large_rows: bool,
    tasks: JoinSet<()>,
}

impl ChunkReaders {
    pub fn start(options: &Arc<Options>) -> Self {
        let (jobs, queue) = mpsc::unbounded_channel();
        let (sender, reports) = mpsc::channel(4);
        let queue = Arc::new(Mutex::new(queue));
        let mut tasks = JoinSet::new();
        let sender = ReportSender {
            reports: sender,
            spare: SpareBatches::default(),
        };
        for _ in 0..options.parallelism {
            tasks.spawn(serve(options.clone(), queue.clone(), sender.clone()));
        }
        Self {
            jobs,
            reports,
            spare: sender.spare,
            has_met_large_rows: false,
            tasks,
        }
    }

    /// Puts `full` in place of the empty `out`, whose buffers go to a reader for reuse. Large rows would make every
    /// buffer grow in turn, so the first large batch ends the reuse.
    pub async fn swap_batch(&mut self, full: Batch, out: &mut Batch) {
        self.has_met_large_rows |= full.byte_len() > MAX_REUSED_BYTES;
        let mut emptied = std::mem::replace(out, full);
        if !self.has_met_large_rows {
            emptied.clear();
            self.spare.lock().await.push(emptied);
        }
    }

    pub fn submit(&self, job: SnapshotJob) {
        // If the readers have ended, `next` returns the error.
        let _ = self.jobs.send(job);
    }

    pub async fn next(&mut self) -> Result<(Arc<SnapshotJob>, JobReport)> {
        tokio::select! {
            biased;
            Some(report) = self.reports.recv() => Ok(report),
            _ = self.tasks.join_next() => Err(Error::stop("a snapshot reader panicked", "Report this, with the worker's log")),
        }
    }
}

/// The loop of one reader. It keeps its session between jobs, and closes it when it has been idle.
async fn serve(options: Arc<Options>, queue: Arc<Mutex<mpsc::UnboundedReceiver<SnapshotJob>>>, sender: ReportSender) {
    let mut kept = None;
    loop {
        let job = match timeout(IDLE_SESSION_TIMEOUT, async { queue.lock().await.recv().await }).await {
            Ok(Some(job)) => Arc::new(job),
            Ok(None) => return,
            Err(_) => {
                kept = None;
                continue;
            }
        };
        let work = async {
            if let Some(views) = &job.views {
                kept = None;
                let lost = || {
                    Error::retry(
                        "a connection with a read view was lost",
                        "If it lasts, look at the network",
                    )
                };
                let mut session = views.lock().await.pop().ok_or_else(lost)?;
                let report = run(&job, &options, &mut session, &sender).await?;
                views.lock().await.push(session);
                return Ok(report);
            }
            let mut session = match kept.take() {
                Some(session) => session,
                None => options.connect().await?,
            };
            let report = run(&job, &options, &mut session, &sender).await?;
            kept = Some(session);
            Ok(report)
        };
        let report = work.await.unwrap_or_else(JobReport::Failed);
        if sender.reports.send((job, report)).await.is_err() {
            return;
        }
    }
}

async fn run(
    job: &Arc<SnapshotJob>,
    options: &Options,
    session: &mut Session,
    sender: &ReportSender,
) -> Result<JobReport, JobFailure> {
    match job.kind {
        JobKind::Split { rows, chunks } => split(job, rows, chunks, session).await,
        JobKind::Read | JobKind::ReadWhole { .. } => read(job, options, session, sender).await,
        JobKind::ReadKeys => read_keys(job, options, session, sender).await,
    }
}

async fn split(job: &SnapshotJob, rows: u64, chunks: u64, session: &mut Session) -> Result<JobReport, JobFailure> {
    let captured = &job.captured;
    let columns = || captured.table.key.iter().copied();
    let mut rest = job.range.clone();
    let mut keys = Vec::new();
    for _ in 0..chunks {
        let query = rest.query(&captured.table, &selection(captured, columns()), job.at)?;
        let answer = session
            .attempt_typed(&format!("{query} LIMIT 1 OFFSET {}", rows - 1))
            .await?;
        let Some(row) = answer
            .map_err(|error| JobFailure::of_server(&session.address, &error))?
            .pop()
        else {
            return Ok(JobReport::Split { keys, is_short: true });
        };
        let mut batch = Batch::default();
        let values = push_row(&row, captured, columns(), &mut batch)?;
        let key = selected_key(&row, batch.row(values), 0..captured.key.len())?;
        rest.after = Some(key.clone());
        keys.push(key);
    }
    Ok(JobReport::Split { keys, is_short: false })
}

/// Sends a report for each full batch, and returns the last report. It uses the binary protocol, because the text
/// protocol rounds a FLOAT to six digits.
async fn read(
    job: &Arc<SnapshotJob>,
    options: &Options,
    session: &mut Session,
    sender: &ReportSender,
) -> Result<JobReport, JobFailure> {
    let captured = &*job.captured;
    let columns = || captured.kept.iter().copied();
    let origin = Origin {
        time: job.at.map_or_else(Timestamp::now, Timestamp),
        ..Database::origin(options, session.flavor)
    };
    let address = session.address.clone();
    let timeout_error = session.timeout_error(READ_TIMEOUT);
    let timed_out = || JobFailure {
        error: timeout_error.clone(),
        code: Some(MYSQL_TIMED_OUT),
    };
    let failed = |error| JobFailure::of_server(&address, &error);
    let connection = &mut session.connection;

    let selection = selection(captured, columns());
    let condition = match &job.filter {
        Some(RowFilter::Where(condition)) => Some(condition),
        _ => None,
    };
    let query = match job.kind {
        JobKind::ReadWhole { .. } => format!("SELECT {selection} FROM {}", captured.table.name.quoted()),
        _ => job
            .range
            .filtered_query(&captured.table, &selection, job.at, condition)?,
    };
    let statement = timeout(READ_TIMEOUT, connection.prep(query))
        .await
        .map_err(|_| timed_out())?
        .map_err(failed)?;
    let started = timeout(READ_TIMEOUT, connection.exec_iter(&statement, ())).await;
    let mut rows = started.map_err(|_| timed_out())?.map_err(failed)?;
    let mut is_first = true;
    loop {
        let mut batch = sender.empty_batch().await;
        let fill = async {
            let schema = batch.add_schema(&captured.schema);
            let origin = batch.add_origin(origin);
            while let Some(row) = rows.next().await.map_err(failed)? {
                let values = push_row(&row, captured, columns(), &mut batch)?;
                let mut change = Change::new(Op::Read, schema, None, Some(values)).at(origin, Position::default());
                if job.sends_hidden_key {
                    change.hidden_key = Some(hidden_key(&row)?);
                }
                batch.push(change);
                if let JobKind::ReadWhole { rows } = job.kind {
                    if batch.is_full() || batch.len() as u64 >= rows {
                        return Ok(Some(Key::new()));
                    }
                } else if batch.is_full() {
                    return Ok(Some(selected_key(
                        &row,
                        batch.row(values),
                        captured.key.iter().copied(),
                    )?));
                }
            }
            Ok::<_, JobFailure>(None)
        };
        let resume_after = timeout(READ_TIMEOUT, fill).await.map_err(|_| timed_out())??;
        let report = JobReport::Rows {
            batch,
            is_first: std::mem::take(&mut is_first),
            resume_after,
        };
        if report.ends_job() {
            return connection.close(statement).await.map(|()| report).map_err(failed);
        }
        sender.send(job, report).await?;
    }
}

/// Reads each key's row, and makes a delete for a key that has none. Each key has a query of its own, so that the server
/// decides by the column's collation whether the key exists.
async fn read_keys(
    job: &Arc<SnapshotJob>,
    options: &Options,
    session: &mut Session,
    sender: &ReportSender,
) -> Result<JobReport, JobFailure> {
    let captured = &*job.captured;
    let mut keys = match &job.filter {
        Some(RowFilter::Keys(keys)) => keys.iter(),
        _ => [].iter(),
    };
    loop {
        let mut batch = sender.empty_batch().await;
        let schema = batch.add_schema(&captured.schema);
        let origin = batch.add_origin(Origin {
            time: Timestamp::now(),
            ..Database::origin(options, session.flavor)
        });
        while !batch.is_full()
            && let Some(key) = keys.next()
        {
            let answer = session.attempt_typed(&key_query(key, captured)?).await?;
            let rows = answer.map_err(|error| JobFailure::of_server(&session.address, &error))?;
            for row in &rows {
                let values = push_row(row, captured, captured.kept.iter().copied(), &mut batch)?;
                batch.push(Change::new(Op::Read, schema, None, Some(values)).at(origin, Position::default()));
            }
            if rows.is_empty() {
                let values = push_key_row(key, captured, &mut batch)?;
                batch.push(Change::new(Op::Delete, schema, Some(values), None).at(origin, Position::default()));
            }
        }
        // Every batch is the first of its queries, so the table is checked for DDL after each.
        let report = JobReport::Rows {
            batch,
            is_first: true,
            resume_after: if keys.len() == 0 { None } else { Some(Key::new()) },
        };
        if report.ends_job() {
            return Ok(report);
        }
        sender.send(job, report).await?;
    }
}
