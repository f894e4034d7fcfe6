//! The binlog as a [`ChangeLog`].

use std::time::{Duration, Instant};

use serde_json::json;
use tidewire_oceanbase_sql::TableName;
use tidewire_oceanbase_sql::statement::Statement;
use tidewire_sdk::{Batch, Error, Json, Progress, async_trait};
use tokio::time::{sleep_until, timeout};

use super::checks::definition_check::{LastCheck, ensure_difference_is_logged, matches_catalogue};
use super::checks::filters::ensure_tables_are_logged;
use super::checks::statement_check::{ensure_no_captured_table_is_written, stays_outside_selected_databases};
use super::connection::dump::Dump;
use super::decode::events::{self, Event, Query};
use super::decode::raw_event::RawEvent;
use super::decode::statement::{parse_statement, statement_text};
use super::definitions::ddl::{self, DdlContext};
use super::definitions::history::DdlHistory;
use super::definitions::load_history::coarse_times;
use super::definitions::row_action::prepare_for_rows;
use super::definitions::upcoming_ddl::UpcomingDdl;
use super::offsets::offset::BinlogOffset;
use super::stall::StallCheck;
use super::transactions::interpreter::{EventAction, Interpreter};
use super::transactions::xa::{self, XaTransactions};
use crate::db::{Database, ensure_no_cascades, purged_gtids, wait_for_xa_commit};
use crate::error::CaptureError;
use crate::log::change_log::{Activity, BatchTimer, ChangeLog, PauseReason};
use crate::position::{GtidSet, TransactionInfo, Watermark};
use crate::schema::TableRegistry;

/// How many events are read between two checks of the clock, for a log that is busy with other tables.
const EVENTS_PER_CLOCK_CHECK: usize = 4096;
/// How long the Binlog Service may take to log the DDL that explains why a table differs from the catalogue.
const DDL_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Binlog {
    dump: Dump,
    xa: XaTransactions,
    interpreter: Interpreter,
    /// The catalogue's history, if DDL is taken from there and not from the log's statements.
    history: Option<DdlHistory>,
    upcoming: UpcomingDdl,
    /// Since when the table whose rows are next has differed from the catalogue, with no DDL in the log to explain it.
    unexplained_since: Option<Instant>,
    stall_check: StallCheck,
    server_checked_at: Instant,
    /// An event that could not be handled yet, and is the next to be read.
    held: Option<RawEvent>,
    /// An error that is held back for one poll, so that the changes before it are delivered.
    failure: Option<CaptureError>,
    activity: Activity,
    /// The offset that was last given to the host to store.
    reported: Option<BinlogOffset>,
    /// The transactions of the offset that was stored when this run began.
    stored_gtids: Option<GtidSet>,
}

impl Binlog {
    /// Reads on from `offset`. `stored` is the offset that the host has.
    pub async fn open(
        offset: BinlogOffset,
        stored: Option<BinlogOffset>,
        history: Option<DdlHistory>,
        db: &mut Database,
    ) -> Result<Self, CaptureError> {
        // The last transaction is asked for again, so that its commit time can be checked.
        let mut after = offset.gtids.clone();
        if let Some(last) = offset.last_gtid.or(after.latest())
            && !purged_gtids(db.session().await?).await?.contains(last)
        {
            after = after.without(&last.into());
        }
        let mut interpreter = Interpreter::new(db, offset);
        interpreter.valid_times = history.as_ref().map(DdlHistory::valid_times);
        Ok(Self {
            dump: Dump::main(db, &after).await?,
            xa: XaTransactions::default(),
            interpreter,
            history,
            unexplained_since: None,
            stall_check: StallCheck::new(),
            upcoming: UpcomingDdl::default(),
            server_checked_at: Instant::now(),
            held: None,
            failure: None,
            activity: Activity::new(),
            stored_gtids: stored.as_ref().map(|offset| offset.gtids.clone()),
            reported: stored,
        })
    }

    fn offset(&self) -> &BinlogOffset {
        &self.interpreter.offset
    }

    /// Looks for filters and cascading foreign keys, which can be added with no event in the log.
    ///
    /// A timeout or a transient error is ignored, because the binlog connection notices by itself when the server
    /// cannot be reached.
    async fn recheck_server_if_due(&mut self, db: &mut Database) -> Result<(), Error> {
        let interval = db.options.heartbeat_interval;
        if self.server_checked_at.elapsed() < interval {
            return Ok(());
        }
        let check = async {
            ensure_tables_are_logged(db).await?;
            ensure_no_cascades(db).await
        };
        let outcome = timeout(3 * interval, check).await;
        self.server_checked_at = Instant::now();
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(stop @ Error::Stop(_))) => return Err(stop),
            Ok(Err(Error::Retry(_))) | Err(_) => db.disconnect(),
        }
        Ok(())
    }

    /// Returns the event that was put off earlier, or else the next event of an XA transaction that is being replayed.
    /// With `None`, the next event must come from the server.
    #[inline]
    fn pending_event(&mut self) -> Result<Option<RawEvent>, Error> {
        match self.held.take() {
            Some(raw) => Ok(Some(raw)),
            None => self.xa.next_replayed(),
        }
    }

    async fn fill(
        &mut self,
        out: &mut Batch,
        until: Instant,
        is_committed: bool,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<PauseReason, CaptureError> {
        self.interpreter.begin_batch();
        let mut timer = BatchTimer::new(until);
        for count in 1.. {
            let deadline = timer.deadline(out);
            let is_over = out.is_full() || count % EVENTS_PER_CLOCK_CHECK == 0 && Instant::now() >= deadline;
            let raw = match self.pending_event()? {
                Some(raw) => raw,
                None => match self.dump.next(if is_over { Instant::now() } else { deadline }).await? {
                    Some(raw) => raw,
                    None if is_over => break,
                    None => return Ok(PauseReason::Idle),
                },
            };
            // A commit that has already arrived still joins the batch, so that its last row is known to be the last.
            if is_over && !matches!(events::read(&raw), Ok(Event::Commit | Event::XaPrepare { .. })) {
                self.held = Some(raw);
                break;
            }
            if self.xa.hold_back(&raw)? {
                continue;
            }
            match self.interpreter.read(&raw, registry, out) {
                Ok(EventAction::Done) if self.interpreter.reselect.is_full() => {
                    self.interpreter.reselect.resolve(out, db).await?;
                }
                Ok(EventAction::Done) => {}
                Ok(action) => {
                    let is_read_again = !matches!(action, EventAction::Statement(_));
                    let is_history = matches!(action, EventAction::FollowHistory { .. });
                    let location = self.interpreter.location(&raw);
                    let outcome = self.act(action, &raw, out, is_committed, registry, db).await;
                    let pause = outcome.map_err(|error| error.at(location))?;
                    if is_read_again || pause.is_some() {
                        self.held = Some(raw);
                    }
                    if let Some(pause) = pause {
                        return Ok(pause);
                    }
                    // The batch ends after DDL, so that the beginning of a snapshot which the DDL has started comes
                    // before any later event. The history can have much DDL on other tables, and each takes queries.
                    if registry.has_events() || is_history && Instant::now() >= deadline {
                        break;
                    }
                }
                Err(error) => {
                    self.failure = Some(error.at(self.interpreter.location(&raw)));
                    break;
                }
            }
        }
        Ok(PauseReason::Busy)
    }

    /// Takes the action that an event needs, or returns why it cannot be taken yet. The registry changes only while the
    /// batch is empty, so a batch is filtered by the state in which it was read, and an action that fails loses no
    /// change.
    async fn act(
        &mut self,
        action: EventAction<'_>,
        raw: &RawEvent,
        out: &mut Batch,
        is_committed: bool,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Option<PauseReason>, CaptureError> {
        match action {
            EventAction::FollowHistory { info, before } => {
                Box::pin(self.follow_history(info, before, raw, out, is_committed, registry, db)).await
            }
            EventAction::Done => Ok(None),
            EventAction::Wait => Ok(Some(PauseReason::Waiting)),
            EventAction::Prepare(_) | EventAction::Check { .. } if !out.is_empty() => Ok(Some(PauseReason::Busy)),
            EventAction::Prepare(name) if !is_committed && !registry.knows(&name) => Ok(Some(PauseReason::NeedsCommit)),
            EventAction::Prepare(name) => {
                self.prepare(name, registry, db).await?;
                Ok(None)
            }
            EventAction::Check {
                table_id,
                layout,
                columns,
                last,
            } => {
                let info = self.interpreter.info()?;
                let mut check = LastCheck::begin(&layout.captured.table.name, info, db).await?;
                if !check.repeats(last.as_ref()) && !matches_catalogue(&layout, info.is_oceanbase, db).await? {
                    if !is_committed {
                        return Ok(Some(PauseReason::NeedsCommit));
                    }
                    let read = self.frontier().gtids;
                    let upcoming = &mut self.upcoming;
                    let outcome = ensure_difference_is_logged(&layout, columns, info, &read, upcoming, db).await;
                    if info.is_oceanbase
                        && matches!(outcome, Err(CaptureError::Table(..)))
                        && self.unexplained_since.get_or_insert_with(Instant::now).elapsed() < DDL_TIMEOUT
                    {
                        return Ok(Some(PauseReason::Waiting));
                    }
                    outcome?;
                    check.forget_signature();
                }
                self.unexplained_since = None;
                self.interpreter.mark_checked(table_id, check);
                Ok(None)
            }
            EventAction::Statement(query) => match query.text.strip_prefix(xa::COMMIT) {
                Some(xid) => {
                    self.commit_xa(xid, raw, is_committed && out.is_empty(), registry, db)
                        .await
                }
                None => {
                    self.follow_statement(&query, raw, out, is_committed, registry, db)
                        .await
                }
            },
        }
    }

    /// Gets a selected table ready for its rows in the open transaction.
    async fn prepare(
        &mut self,
        name: TableName,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<(), CaptureError> {
        match &self.history {
            Some(history) if !registry.knows(&name) => {
                history.ensure_uncaptured(&name, db).await?;
                self.interpreter.uncaptured.insert(name);
                Ok(())
            }
            _ => prepare_for_rows(&name, &self.offset().gtids, self.interpreter.info()?, registry, db).await,
        }
    }

    /// Takes one step towards having applied all DDL that committed `before` a microsecond: it fetches the DDL, or
    /// applies the next. Returns the reason to pause, if that cannot be done yet.
    #[expect(clippy::too_many_arguments, reason = "it needs all that a poll has")]
    async fn follow_history(
        &mut self,
        info: TransactionInfo,
        before: i64,
        raw: &RawEvent,
        out: &mut Batch,
        is_committed: bool,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Option<PauseReason>, CaptureError> {
        let Some(history) = self.history.as_mut().filter(|_| info.is_exact) else {
            return Err(coarse_times().into());
        };
        if before < *history.valid_times().start() {
            return Err(CaptureError::Log(format!(
                "transaction {} committed before DDL that the tables' definitions already have",
                info.gtid
            )));
        }
        if let Some(micros) = history.next_micros() {
            if let Some(change) = history.examine_next(info.gtid.to_string(), db).await? {
                if !out.is_empty() || !is_committed {
                    return Ok(Some(PauseReason::NeedsCommit));
                }
                self.interpreter.latest_micros = self.interpreter.latest_micros.max(micros);
                if change.waits_for_snapshot(registry) {
                    return Ok(Some(PauseReason::Waiting));
                }
                self.interpreter.uncaptured.clear();
            }
            let statements = history.apply_next(registry, db).await?;
            if db.options.sends_ddl && !statements.is_empty() {
                let messages = statements
                    .iter()
                    .map(|(text, name)| (text.as_str(), registry.ddl_schema(name, &db.options)));
                self.interpreter
                    .add_ddl_changes(messages, TransactionInfo { micros, ..info }, raw, out);
            }
        } else if out.is_empty() || history.is_fetch_due() {
            history.fetch(db).await?;
        } else {
            return Ok(Some(PauseReason::Busy));
        }
        self.interpreter.offset.schema_version = Some(history.version);
        self.interpreter.valid_times = Some(history.valid_times());
        Ok(None)
    }

    /// Notes that the log has nothing for now. It counts as idle unless the database has commits that it lacks.
    async fn note_silence(&mut self, registry: &mut TableRegistry, db: &mut Database) -> Result<(), Error> {
        let offset = self.offset();
        let reached = self
            .latest_micros()
            .max(offset.commit_micros)
            .max(offset.skip.not_before - 1);
        let undelivered = if self.interpreter.info().is_ok() {
            Some(reached)
        } else {
            let history = self.history.as_ref();
            self.stall_check.undelivered_since(reached, history, registry, db)
        };
        match undelivered {
            Some(micros) => self.activity.note_transaction(micros),
            None => self.activity.note_idle(),
        }
        match &mut self.history {
            Some(history) => Box::pin(history.release_snapshots(registry, db)).await,
            None => Ok(()),
        }
    }

    /// Starts the replay of an XA transaction, whose events then end the open transaction. `is_all_committed` says that
    /// the host has committed every change so far. Returns the reason to pause, if the replay cannot start yet.
    async fn commit_xa(
        &mut self,
        xid: &[u8],
        raw: &RawEvent,
        is_all_committed: bool,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Option<PauseReason>, CaptureError> {
        let info = self.interpreter.info()?;
        if db.logs_xa_commits_early && registry.will_read_rows() {
            let xid = String::from_utf8_lossy(xid);
            wait_for_xa_commit(&xid, db.session().await?).await?;
            for view in registry.read_views() {
                view.note_xa_commit(info.gtid, &xid);
            }
        }
        if info.latest() < self.offset().skip.not_before {
            self.xa.forget(xid);
            self.interpreter.end_statement(&Statement::Commit)?;
        } else if !self.xa.commit(xid, raw.position) {
            if !is_all_committed {
                return Ok(Some(PauseReason::NeedsCommit));
            }
            self.xa.find_prepare(xid, info.gtid, db).await?;
            self.xa.commit(xid, raw.position);
        }
        Ok(None)
    }

    /// Applies DDL, or checks a change that was logged as a statement. Returns the reason to pause, if that cannot be
    /// done yet.
    async fn follow_statement(
        &mut self,
        query: &Query<'_>,
        raw: &RawEvent,
        out: &mut Batch,
        is_committed: bool,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Option<PauseReason>, CaptureError> {
        let info = self.interpreter.info()?;
        let statement = parse_statement(query, db).await?;
        let is_wanted = info.latest() >= self.offset().skip.not_before;
        match &statement {
            Statement::Ddl { .. } if self.history.is_some() => {}
            Statement::Ddl { steps, .. } if ddl::concerns_selected_database(steps, registry, &db.options) => {
                if !out.is_empty() || !is_committed {
                    return Ok(Some(PauseReason::NeedsCommit));
                }
                if ddl::waits_for_snapshot(steps, info, registry) {
                    return Ok(Some(PauseReason::Waiting));
                }
                // An earlier run may have stopped among the rows that follow a CREATE TABLE ... SELECT.
                let is_new = is_wanted && self.offset().open_gtid.is_none();
                let context = DdlContext {
                    info,
                    sql_mode: query.sql_mode,
                    statement: statement_text(query, db).await?,
                    has_event: db.has_checkpoints && is_new,
                    read: self.frontier().gtids,
                    collation: query.server_collation,
                };
                registry.forget_before(info.micros);
                let tables = ddl::follow(steps, &context, &mut self.upcoming, registry, db).await?;
                if is_new && (context.has_event || db.options.sends_ddl) {
                    self.interpreter.offset.open_gtid = Some(info.gtid);
                }
                if is_new && db.options.sends_ddl {
                    let messages = tables.into_iter().map(|schema| (context.statement.as_str(), schema));
                    self.interpreter.add_ddl_changes(messages, info, raw, out);
                }
            }
            Statement::Dml(access) if is_wanted && !stays_outside_selected_databases(query, registry, db) => {
                if !out.is_empty() || !is_committed {
                    return Ok(Some(PauseReason::NeedsCommit));
                }
                let read = self.frontier().gtids;
                ensure_no_captured_table_is_written(access, info, &read, &mut self.upcoming, registry, db).await?;
            }
            Statement::Rollback { .. } if !out.is_empty() => return Ok(Some(PauseReason::Busy)),
            _ => {}
        }
        self.interpreter.end_statement(&statement)?;
        Ok(None)
    }
}

#[async_trait]
impl ChangeLog for Binlog {
    async fn poll(
        &mut self,
        out: &mut Batch,
        until: Instant,
        is_committed: bool,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<PauseReason, CaptureError> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        self.recheck_server_if_due(db).await?;
        let progress = |offset: &BinlogOffset| (offset.last_gtid, offset.open_gtid, offset.open_bytes);
        let before = progress(self.offset());
        let pause = self.fill(out, until, is_committed, registry, db).await?;
        self.interpreter.reselect.resolve(out, db).await?;
        if progress(self.offset()) != before && self.latest_micros() > 0 || pause == PauseReason::Waiting {
            self.activity.note_transaction(self.latest_micros());
        } else if pause == PauseReason::Idle {
            self.note_silence(registry, db).await?;
        }
        if pause == PauseReason::Waiting && out.is_empty() {
            sleep_until(until.into()).await;
        }
        Ok(pause)
    }

    fn take_offset(&mut self) -> Option<(Json, Json)> {
        if self.reported.as_ref() == Some(self.offset()) {
            return None;
        }
        Some(self.reported.insert(self.interpreter.offset.clone()).to_stored())
    }

    fn has_advanced(&self) -> bool {
        self.stored_gtids.as_ref() != Some(&self.offset().gtids)
    }

    fn frontier(&self) -> Watermark {
        self.interpreter.frontier()
    }

    fn completed_gtids(&self) -> GtidSet {
        self.offset().gtids.clone()
    }

    fn latest_micros(&self) -> i64 {
        self.interpreter.latest_micros
    }

    fn open_transaction(&self) -> Option<String> {
        self.offset().open_gtid.map(String::from)
    }

    fn activity(&self) -> &Activity {
        &self.activity
    }

    fn add_status(&self, status: &mut Progress) {
        status.set("gtids", json!(self.offset().gtids));
        let ddl_from = if self.history.is_some() { "catalogue" } else { "binlog" };
        status.set("ddl_from", ddl_from);
    }
}
