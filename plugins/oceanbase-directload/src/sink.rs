//! The sink. It loads a topic in stages, where a stage is all batches from one commit to the next. A stage's offsets
//! are durable once its loads have committed, and the changes that were held back for SQL have then been written.
//!
//! After any error the open loads are aborted, and the stage is read again. Only tables with a key are loaded. Loading a
//! row again replaces or keeps that row, and the changes after it are written again too, so the table converges.
//!
//! Under `after-load=stream` the SQL sink stores the offsets, together with the changes that it writes. So those changes
//! are written once, and a row is never loaded again after a later change to it has been written. Two more rules ensure that:
//!
//! - The SQL sink skips the messages that an earlier task's unfinished batch has written. Until it has passed them all,
//!   nothing is loaded.
//! - Loads commit only if the task still owns its partitions after it has locked their tables. A task that takes over
//!   later must wait for those locks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tidewire_obkv_client::Duplicates;
use tidewire_oceanbase_sql::{Session, SourceTables, TableName};
use tidewire_sdk::{
    Assignment, Batch, BatchPolicy, BoundedInput, ColumnChange, Error, EventPlace, Flush, Offsets, Op, Reject, Result,
    RowsChange, Sink, TableEvent, TableEventKind, TaskInfo, async_trait,
};
use tidewire_sql_writer::{Freshness, SQL_MODE, ensure_same_types};

use crate::held::HeldChanges;
use crate::load::{MAX_OPEN_LOADS, OpenLoads};
use crate::options::LoadOptions;
use crate::routing::{ChangeRouter, RoutedBatch, TableRows};
use crate::sql_sink::SqlSink;

const MAX_BATCH_RECORDS: u64 = 4096;
/// The limit on a batch's records is at most `commit.rows` divided by this number. Small batches let a load commit when
/// it has close to `commit.rows` rows.
const MIN_BATCHES_PER_LOAD: u64 = 8;
/// Loads commit when they have had no rows for this long, so that their tables do not stay locked.
const IDLE_LOAD_TIMEOUT: Duration = Duration::from_secs(10);
/// The part of an error's text that says that the server timed out while waiting for a lock.
const LOCK_WAIT_TIMEOUT_ERROR: &str = "(error 1205)";

pub struct DirectLoadSink {
    options: LoadOptions,
    task: TaskInfo,
    router: ChangeRouter,
    source_tables: SourceTables,
    /// The session on which tables are described. It is closed when the load is complete.
    catalog_session: Option<Session>,
    loads: OpenLoads,
    /// The SQL sink, which is there only under `after-load=stream`.
    sql_sink: Option<SqlSink>,
    held: HeldChanges,
    /// Whether the host has reported the end of the load.
    is_load_complete: bool,
    /// Whether the latest batch was empty.
    is_idle: bool,
    last_rows_sent_at: Instant,
    changes_by_sql: u64,
    /// The offsets after all batches that the sink has accepted.
    accepted: Offsets,
    /// The offsets before which everything has been committed.
    durable: Offsets,
}

#[async_trait]
impl Sink for DirectLoadSink {
    async fn open(&mut self) -> Result<()> {
        self.catalog_session = Some(connect_to_catalog(&self.options).await?);
        match &mut self.sql_sink {
            Some(sql_sink) => sql_sink.open().await,
            None => Ok(()),
        }
    }

    fn batch_policy(&self) -> BatchPolicy {
        let mut bounds = BoundedInput::default();
        bounds.continues_after_end = self.options.streams_changes;
        bounds.quiet_ms = self.options.quiet_period.as_millis() as u64;
        let mut policy = BatchPolicy::default();
        policy.bounded_input = Some(bounds);
        policy.applies_table_events = self.sql_sink.is_some();
        policy.stops_at_second_snapshot = !self.options.keeps_stray_rows;
        policy.max_messages = Some(self.max_batch_records() as usize);
        policy
    }

    async fn assign(&mut self, assignment: &Assignment) -> Result<Option<Offsets>> {
        self.source_tables.assign(assignment)?;
        match &mut self.sql_sink {
            Some(sql_sink) => sql_sink.assign(assignment).await,
            None => Ok(None),
        }
    }

    async fn write(&mut self, batch: &Batch, upto: &Offsets) -> Result<Vec<Reject>> {
        self.is_idle = batch.is_empty();
        let rejects = if self.is_idle {
            Vec::new()
        } else {
            self.accept(batch, upto).await?
        };
        if rejects.is_empty() {
            self.accepted.extend(upto.clone());
        }
        Ok(rejects)
    }

    async fn flush(&mut self, reason: Flush) -> Result<Offsets> {
        match reason {
            Flush::Tick if !self.is_commit_due() => {}
            // Abort loads that are not safe to repeat. A task that is stopping may not see the end of a commit, and the
            // next task would then load the rows again.
            Flush::Stop if !self.can_repeat_open_loads() => self.loads.abort_all().await,
            _ => self.commit().await?,
        }
        if reason == Flush::End {
            self.is_load_complete = true;
            self.catalog_session = None;
        }
        Ok(self.durable.clone())
    }

    async fn apply_event(&mut self, event: &TableEvent, place: &EventPlace) -> Result<()> {
        if !self.options.keeps_stray_rows {
            ensure_no_stray_rows(event)?;
        }
        self.source_tables.follow_renames(event);
        self.commit().await?;
        if let Some(sql_sink) = &mut self.sql_sink {
            sql_sink.apply_event(event, place).await?;
        }
        self.forget_tables();
        Ok(())
    }

    fn expect_events(&mut self, events: &[TableEvent]) {
        if let Some(sql_sink) = &mut self.sql_sink {
            sql_sink.expect_events(events);
        }
    }

    fn forget_tables(&mut self) {
        self.router = ChangeRouter::new(&self.options);
        if let Some(sql_sink) = &mut self.sql_sink {
            sql_sink.forget_tables();
        }
    }

    fn take_notes(&mut self) -> Vec<String> {
        self.source_tables.take_notes()
    }

    fn read_notes(&mut self, notes: &[String]) -> Result<()> {
        if let Some(sql_sink) = &mut self.sql_sink {
            sql_sink.read_notes(notes)?;
        }
        self.source_tables.read_notes(notes)
    }

    fn counters(&self) -> BTreeMap<String, u64> {
        let mut counters = BTreeMap::new();
        counters.insert("rows_loaded".to_owned(), self.loads.rows_committed);
        counters.insert("rows_pending".to_owned(), self.loads.rows_pending);
        if self.options.streams_changes {
            counters.insert("changes_by_sql".to_owned(), self.changes_by_sql);
        }
        counters
    }
}

impl DirectLoadSink {
    pub fn new(options: LoadOptions, task: &TaskInfo) -> Result<Self> {
        let sql_sink = if options.streams_changes {
            Some(SqlSink::beside_load(&options.sql_sink_config, task)?)
        } else {
            None
        };
        Ok(Self {
            router: ChangeRouter::new(&options),
            source_tables: SourceTables::new(options.write.target_rule.clone()),
            options,
            task: task.clone(),
            catalog_session: None,
            loads: OpenLoads::default(),
            sql_sink,
            held: HeldChanges::default(),
            is_load_complete: false,
            is_idle: false,
            last_rows_sent_at: Instant::now(),
            changes_by_sql: 0,
            accepted: Offsets::new(),
            durable: Offsets::new(),
        })
    }

    fn max_batch_records(&self) -> u64 {
        self.options
            .commit_rows
            .div_ceil(MIN_BATCHES_PER_LOAD)
            .min(MAX_BATCH_RECORDS)
    }

    fn is_commit_due(&self) -> bool {
        if self.loads.is_empty() {
            return true;
        }
        let rows_after_next_batch = self.loads.rows_pending + self.held.len() as u64 + self.max_batch_records();
        rows_after_next_batch > self.options.commit_rows
            || self.held.byte_len() > self.task.memory_budget as usize / 2
            || self.last_rows_sent_at.elapsed() > IDLE_LOAD_TIMEOUT
    }

    /// Returns whether loading the pending rows a second time would cause no error.
    fn can_repeat_open_loads(&self) -> bool {
        self.loads.is_empty() || self.options.request.method.duplicates() != Duplicates::Stop
    }

    /// Takes every change of the batch, and loads it, writes it by SQL, or keeps it to be written by SQL after the open
    /// loads commit. Returns the rejected changes. If there are any, no change of the batch has been taken.
    async fn accept(&mut self, batch: &Batch, upto: &Offsets) -> Result<Vec<Reject>> {
        let of_second_tables = self.source_tables.check(batch);
        if !of_second_tables.is_empty() {
            return Ok(of_second_tables);
        }
        let has_messages_to_skip = self.sql_sink.as_ref().is_some_and(SqlSink::has_messages_to_skip);
        if has_messages_to_skip || self.loads.is_empty() {
            self.commit().await?;
        }
        let is_all_for_sql = self.options.streams_changes
            && (self.is_load_complete
                || has_messages_to_skip
                || (self.loads.is_empty() && !looks_like_snapshot(batch)));
        let routed = if is_all_for_sql {
            RoutedBatch::default()
        } else {
            self.route(batch).await?
        };
        if !routed.rejects.is_empty() {
            return Ok(routed.rejects);
        }
        // If no table is locked and there is nothing to load, write the batch by SQL at once.
        if self.loads.is_empty()
            && routed.to_load.is_empty()
            && let Some(sql_sink) = &mut self.sql_sink
        {
            let rejects = sql_sink.write(batch, upto).await?;
            if rejects.is_empty() {
                self.changes_by_sql += batch.len() as u64;
            }
            return Ok(rejects);
        }
        // Commit first if this batch would take the open loads over `commit.rows`. The limit on a batch's records does
        // not prevent that, because one record can have many rows.
        if self.loads.rows_pending + routed.rows_to_load() > self.options.commit_rows {
            self.commit().await?;
        }
        self.send_rows(routed.to_load).await?;
        self.held.add(batch, &routed.to_hold, routed.held_keys, upto);
        Ok(Vec::new())
    }

    async fn route(&mut self, batch: &Batch) -> Result<RoutedBatch> {
        let session = match &mut self.catalog_session {
            Some(session) => session,
            None => self.catalog_session.insert(connect_to_catalog(&self.options).await?),
        };
        let started_at = Instant::now();
        let routed = self
            .router
            .route(session, batch, &self.held.keys, Freshness::Cached)
            .await?;
        if routed.rejects.is_empty() {
            return Ok(routed);
        }
        // Try again with new descriptions of the tables, because a target may have been altered since its description
        // was cached.
        self.router
            .route(session, batch, &self.held.keys, Freshness::Since(started_at))
            .await
    }

    /// Sends the rows to their tables' loads, and opens the loads that are missing. If a load cannot be opened while
    /// others are open, the open loads are committed first.
    async fn send_rows(&mut self, tables: BTreeMap<TableName, TableRows>) -> Result<()> {
        let mut remaining: Vec<_> = tables.into_values().collect();
        while !remaining.is_empty() {
            let group: Vec<_> = remaining.drain(..remaining.len().min(MAX_OPEN_LOADS)).collect();
            let targets: Vec<_> = group.iter().map(|rows| &rows.target).collect();
            if !self.loads.try_open(&targets, &self.options).await? {
                self.commit().await?;
                // The result is ignored. If a table's load still cannot be opened, `send` below reports the error.
                self.loads.try_open(&targets, &self.options).await?;
            }
            // The rows were checked against a cached description, and the server would round a value for a column that has
            // been narrowed since. A table cannot be altered once its load has begun.
            if let Some(session) = &mut self.catalog_session {
                for target in std::mem::take(&mut self.loads.newly_opened) {
                    ensure_same_types(session, &target).await?;
                }
            }
            for TableRows { target, chunks } in group {
                for chunk in chunks {
                    self.loads.send(&target.table.name, chunk).await?;
                }
            }
            self.last_rows_sent_at = Instant::now();
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        if let Some(sql_sink) = &mut self.sql_sink
            && !self.loads.is_empty()
        {
            sql_sink.ensure_owner().await?;
        }
        self.loads.commit_all().await?;
        self.write_held_changes().await?;
        if let Some(sql_sink) = &mut self.sql_sink {
            let stored = sql_sink.flush(Flush::Tick).await?;
            let is_behind = |(partition, offset)| stored.get(partition) != Some(offset);
            // An empty batch also brings the offsets table up to date, which is not worth a transaction in a busy sink.
            if self.is_idle || self.accepted.iter().any(is_behind) {
                sql_sink.write(&Batch::default(), &self.accepted).await?;
            }
        }
        self.durable.clone_from(&self.accepted);
        Ok(())
    }

    async fn write_held_changes(&mut self) -> Result<()> {
        let Some(sql_sink) = &mut self.sql_sink else {
            return Ok(());
        };
        let count = self.held.len() as u64;
        while let Err(error) = self.held.write_to(sql_sink).await {
            // A lock wait timeout means that another task's load has taken the table. If each task restarted for that
            // reason and loaded its rows again, neither might ever finish. So this task keeps waiting.
            let is_lock_wait = matches!(&error, Error::Retry(fault) if fault.cause.contains(LOCK_WAIT_TIMEOUT_ERROR));
            if !is_lock_wait || !sql_sink.can_write_again() {
                return Err(error);
            }
            tracing::warn!("still waiting to write the changes among a load's rows: {error}");
        }
        self.changes_by_sql += count;
        Ok(())
    }
}

/// Fails at DDL after which a snapshot would leave rows behind, or repeat them. The SQL sink finds such rows between the
/// beginning and the end of a snapshot, of which a load is not told.
fn ensure_no_stray_rows(event: &TableEvent) -> Result<()> {
    let TableEventKind::Ddl(details) = &event.kind else {
        return Ok(());
    };
    for table in &event.tables {
        let Some(change) = details.change_of(table) else {
            continue;
        };
        let rewrites_key = |column: &ColumnChange| match column {
            ColumnChange::Redefined { name, keeps_values } => {
                !keeps_values && table.position(name).is_some_and(|index| table.key().contains(&index))
            }
            _ => false,
        };
        let may_leave_rows = change.removes_rows() || table.key().is_empty() || change.columns.iter().any(rewrites_key);
        if change.is_read_again && change.rows != RowsChange::Removed && may_leave_rows {
            return Err(Error::stop(
                format!("the source reads {table} again, and the target could keep or repeat its earlier rows"),
                "Change connector.class to oceanbase, which finds such rows. Or empty the target, and skip this event",
            ));
        }
    }
    Ok(())
}

async fn connect_to_catalog(options: &LoadOptions) -> Result<Session> {
    let mut session = options.write.login.connect_to_read(SQL_MODE).await?;
    session.detect_silence(&options.write.login);
    Ok(session)
}

/// Returns whether the batch seems to be part of a snapshot: it has a snapshot row, or over half of its changes are
/// inserts. Inserts count because some formats report a snapshot's rows as inserts. A few inserts among other changes
/// are not worth locking a table for.
fn looks_like_snapshot(batch: &Batch) -> bool {
    let count = |op| batch.changes().filter(|change| change.op == op).count();
    count(Op::Read) > 0 || count(Op::Insert) * 2 > batch.len()
}
