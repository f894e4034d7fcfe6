//! The redo log as a [`ChangeLog`].

use std::time::{Duration, Instant};

use serde_json::json;
use tidewire_oceanbase_redo::{Error as FetchError, Event, RedoReader, Scn, Transaction};
use tidewire_sdk::{Batch, Ddl, Error, Json, Origin, OriginRef, Position, Progress, Timestamp, async_trait};
use tokio::time::{sleep_until, timeout_at};

use super::cluster::{Cluster, Retention, describe_scn};
use super::offset::{RedoOffset, transaction_name};
use super::rows::{OpenTransaction, RowReader};
use super::targets::TargetFinder;
use crate::db::Database;
use crate::error::CaptureError;
use crate::handover::Gate;
use crate::log::change_log::{Activity, BatchTimer, ChangeLog, PauseReason};
use crate::log::history::{DdlCommit, SchemaChange, TablesAtVersion, UnloggedChange, handle_unlogged_change};
use crate::position::{CommitTime, Watermark, micros_of, next_order};
use crate::schema::TableRegistry;

/// How many transactions are read between two checks of the clock, for a log that is busy with other tables.
const TRANSACTIONS_PER_CLOCK_CHECK: usize = 256;
/// How often the log's replicas and its retention are looked up again, and how often while the reader is in doubt.
const CLUSTER_INTERVAL: Duration = Duration::from_secs(60);
const CLUSTER_INTERVAL_IN_DOUBT: Duration = Duration::from_millis(500);

/// How far the current transaction has got.
enum Stage {
    Fetched(Transaction),
    /// The transaction's DDL has been looked up, and is still to be applied together with its direct loads.
    Examined(Transaction, Option<Box<SchemaChange>>),
    /// Only the transaction's rows are left.
    Applied(Transaction),
    Reading(Box<OpenTransaction>),
}

pub struct RedoLog {
    reader: RedoReader,
    tables: TablesAtVersion,
    target_finder: TargetFinder,
    rows: RowReader,
    current: Option<Stage>,
    offset: RedoOffset,
    /// The offset that was last given to the host to store.
    reported: Option<RedoOffset>,
    /// The `scn` of the offset that was stored when this run began.
    stored_scn: Option<Scn>,
    /// The commit version of the latest transaction that was fetched, or a later SCN up to which the log is known to
    /// have no more transactions.
    latest_scn: Scn,
    /// The last thing that was fetched was the end of the log.
    is_at_end: bool,
    /// An error that is held back for one poll, so that the changes before it are delivered.
    failure: Option<CaptureError>,
    activity: Activity,
    retention: Retention,
    cluster_read_at: Instant,
}

impl RedoLog {
    /// Makes the log. `reader` has been started at `offset`. `stored` is the offset that the host has.
    pub fn new(
        reader: RedoReader,
        offset: RedoOffset,
        stored: Option<RedoOffset>,
        tables: TablesAtVersion,
        cluster: &Cluster,
    ) -> Self {
        Self {
            reader,
            tables,
            target_finder: TargetFinder::default(),
            rows: RowReader::new(cluster.type_numbers, offset.scn),
            current: None,
            latest_scn: offset.scn,
            offset,
            stored_scn: stored.as_ref().map(|offset| offset.scn),
            reported: stored,
            is_at_end: false,
            failure: None,
            activity: Activity::new(),
            retention: cluster.retention,
            cluster_read_at: Instant::now(),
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
        let mut timer = BatchTimer::new(until);
        for count in 1.. {
            let deadline = timer.deadline(out);
            if self.rows.is_full(out) || count % TRANSACTIONS_PER_CLOCK_CHECK == 0 && Instant::now() >= deadline {
                break;
            }
            if self.current.is_none() {
                let event = match self.reader.try_next().transpose() {
                    Some(event) => event,
                    None => match timeout_at(deadline.into(), self.reader.next()).await {
                        Ok(event) => event,
                        Err(_) => return Ok(PauseReason::Idle),
                    },
                };
                let event = event.map_err(|error| self.fetch_error(error));
                if let Err(error) = event.and_then(|event| self.accept(event)) {
                    self.failure = Some(error);
                    break;
                }
                // The deadline is checked before each DDL transaction, because looking its DDL up takes queries even if
                // the DDL turns out to be on other tables.
                if matches!(&self.current, Some(Stage::Fetched(next)) if !next.ddl_versions().is_empty())
                    && Instant::now() >= deadline
                {
                    break;
                }
            }
            while let Some(stage) = self.current.take() {
                let outcome = self.advance(stage, out, is_committed, registry, db).await;
                if let Some(pause) = outcome.map_err(|error| error.at(format_args!("at SCN {}", self.latest_scn)))? {
                    return Ok(pause);
                }
            }
            // The batch ends after DDL, so that the beginning of a snapshot which the DDL has started comes before any
            // later event.
            if registry.has_events() {
                break;
            }
        }
        Ok(PauseReason::Busy)
    }

    fn fetch_error(&self, error: FetchError) -> CaptureError {
        if let FetchError::Recycled(cause) = error {
            let position = describe_scn(self.offset.scn);
            return CaptureError::Log(format!(
                "the redo log has been recycled: the changes from {position} on are gone ({cause})"
            ));
        }
        error.into()
    }

    /// Makes a fetched transaction the current one. For a progress event, moves the offset over a part of the log that
    /// has no transactions.
    fn accept(&mut self, event: Event) -> Result<(), CaptureError> {
        let offset = &mut self.offset;
        let partly_read = offset.next_row.and(offset.transaction);
        let missing = |id| {
            let name = transaction_name(offset.scn, id);
            CaptureError::Log(format!(
                "transaction {name} was partly read before, and the log does not have it now"
            ))
        };
        match event {
            Event::Progress { scn, is_at_end } => {
                self.is_at_end = is_at_end;
                if scn >= offset.scn {
                    if let Some(id) = partly_read {
                        return Err(missing(id));
                    }
                    offset.scn = scn;
                    offset.transaction = None;
                    self.latest_scn = scn;
                }
            }
            Event::Transaction(transaction) if offset.is_past(transaction.version(), transaction.id()) => {}
            Event::Transaction(transaction) => {
                self.is_at_end = false;
                self.latest_scn = transaction.version();
                self.current = Some(match partly_read {
                    Some(id) if (transaction.version(), transaction.id()) != (offset.scn, id) => {
                        return Err(missing(id));
                    }
                    Some(_) => Stage::Applied(transaction),
                    None => Stage::Fetched(transaction),
                });
            }
        }
        Ok(())
    }

    /// Takes the current transaction one stage further, or returns why it cannot go further now.
    async fn advance(
        &mut self,
        stage: Stage,
        out: &mut Batch,
        is_committed: bool,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Option<PauseReason>, CaptureError> {
        let mut pause = None;
        self.current = match stage {
            Stage::Fetched(plain) if plain.ddl_versions().is_empty() && plain.direct_load_tablets().is_empty() => {
                Some(Stage::Applied(plain))
            }
            Stage::Fetched(transaction) => {
                let commit = DdlCommit {
                    versions: transaction.ddl_versions(),
                    scn: transaction.version(),
                    name: transaction_name(transaction.version(), transaction.id()),
                };
                let ddl = Box::pin(SchemaChange::read(commit, &self.tables, db)).await?;
                Some(Stage::Examined(transaction, ddl.map(Box::new)))
            }
            Stage::Examined(transaction, ddl) => {
                let applying = self.apply(&transaction, ddl.as_deref(), out, is_committed, registry, db);
                pause = Box::pin(applying).await?;
                Some(if pause.is_some() {
                    Stage::Examined(transaction, ddl)
                } else {
                    Stage::Applied(transaction)
                })
            }
            Stage::Applied(transaction) => {
                let version = self.offset.schema_version;
                let found = self
                    .target_finder
                    .targets(&transaction, version, &mut self.tables, registry, db)
                    .await;
                if let Ok(Some(targets)) = &found {
                    self.rows
                        .range_check
                        .note_transaction(&transaction, targets, &self.tables);
                }
                match found {
                    Ok(Some(targets)) if targets.is_empty() => {
                        self.move_to(&transaction, None);
                        None
                    }
                    Ok(Some(targets)) => {
                        let next_row = self.offset.next_row.unwrap_or(0);
                        Some(Stage::Reading(Box::new(OpenTransaction::new(
                            transaction,
                            targets,
                            next_row,
                        ))))
                    }
                    Ok(None) => {
                        pause = Some(PauseReason::Waiting);
                        Some(Stage::Applied(transaction))
                    }
                    Err(error) if out.is_empty() => return Err(error),
                    // The error is dropped so that the changes before it are delivered. The next poll gets the same
                    // error again.
                    Err(_) => {
                        pause = Some(PauseReason::Busy);
                        Some(Stage::Applied(transaction))
                    }
                }
            }
            Stage::Reading(mut open) => {
                let origin = add_origin(&open.transaction, db, out);
                if self
                    .rows
                    .read(&mut open, origin, &mut self.offset.sequence, out, db)
                    .await?
                {
                    self.move_to(&open.transaction, None);
                    None
                } else {
                    self.move_to(&open.transaction, Some(open.next_row));
                    pause = Some(PauseReason::Busy);
                    Some(Stage::Reading(open))
                }
            }
        };
        Ok(pause)
    }

    /// Moves the offset into a transaction, or past it if there is no `next_row`.
    fn move_to(&mut self, transaction: &Transaction, next_row: Option<u64>) {
        self.offset.scn = transaction.version();
        self.offset.transaction = Some(transaction.id());
        self.offset.next_row = next_row;
    }

    /// Applies a transaction's DDL and its direct loads, or returns why that must wait.
    async fn apply(
        &mut self,
        transaction: &Transaction,
        ddl: Option<&SchemaChange>,
        out: &mut Batch,
        is_committed: bool,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<Option<PauseReason>, CaptureError> {
        let commit = CommitTime {
            micros: micros_of(transaction.version()),
            is_exact: true,
        };
        let owners = transaction
            .direct_load_tablets()
            .iter()
            .filter_map(|&tablet| self.tables.owner(tablet));
        let mut loaded: Vec<_> = owners.map(|version| version.table.name.clone()).collect();
        loaded.sort();
        loaded.dedup();
        if ddl.is_some() || !loaded.is_empty() {
            if !out.is_empty() || !is_committed {
                return Ok(Some(PauseReason::NeedsCommit));
            }
            let mut entries = loaded.iter().filter_map(|name| registry.entries().get(name));
            if entries.any(|entry| matches!(entry.progress.gate(commit), Ok(Gate::Wait)))
                || ddl.is_some_and(|ddl| ddl.waits_for_snapshot(registry))
            {
                return Ok(Some(PauseReason::Waiting));
            }
            registry.forget_before(commit.micros);
            self.rows.range_check.forget_up_to(transaction.version());
        }

        let mut statements = Vec::new();
        if let Some(ddl) = ddl {
            statements = ddl.apply(&mut self.tables, registry, db).await?;
            self.target_finder.forget_changed_tables(&self.tables);
        }
        for name in &loaded {
            handle_unlogged_change(name, UnloggedChange::DIRECT_LOAD, commit, registry, db).await?;
        }
        if db.options.sends_ddl && !statements.is_empty() {
            let origin = add_origin(transaction, db, out);
            for ((statement, name), index) in statements.iter().zip(0..) {
                let event = tidewire_sdk::Event::Ddl(Ddl::new(statement));
                let mut change = out
                    .add_event(&registry.ddl_schema(name, &db.options), event)
                    .at(origin, Position::default());
                change.order = next_order(&mut self.offset.sequence, commit.micros, index);
                out.push(change);
            }
        }
        let last_version = transaction.ddl_versions().last().copied().unwrap_or(0);
        self.offset.schema_version = self.offset.schema_version.max(last_version);
        self.move_to(transaction, Some(0));
        Ok(None)
    }

    async fn refresh_cluster_if_due(&mut self, db: &mut Database) -> Result<(), CaptureError> {
        let interval = if self.reader.needs_replicas() {
            CLUSTER_INTERVAL_IN_DOUBT
        } else {
            CLUSTER_INTERVAL
        };
        if self.cluster_read_at.elapsed() < interval {
            return Ok(());
        }
        match Cluster::find(db).await {
            Ok(cluster) => {
                self.retention = cluster.retention;
                self.reader.set_replicas(cluster.replicas);
            }
            // The log may still be readable, and otherwise the reader will report that.
            Err(Error::Retry(_)) => db.disconnect(),
            // For example, the cluster has been upgraded to a release that is not known.
            Err(stop) => return Err(stop.into()),
        }
        self.cluster_read_at = Instant::now();
        Ok(())
    }

    /// Takes the next step of the search for missing changes, if one is due.
    async fn check_range_if_due(
        &mut self,
        registry: &mut TableRegistry,
        db: &mut Database,
    ) -> Result<(), CaptureError> {
        let read_until = self.offset.fetch_after();
        let Some(tablet) = self.rows.range_check.tablet_to_compare(read_until, &self.tables) else {
            return Ok(());
        };
        let mut layout = None;
        if let Some(table) = self.tables.owner(tablet).cloned() {
            let finding = self
                .target_finder
                .layout(table.id, table.version, &mut self.tables, registry, db);
            // A table that cannot be decoded fails at its first row.
            layout = finding.await.ok();
        }
        self.rows.compare_range(layout.as_deref(), read_until, db).await
    }
}

fn add_origin(transaction: &Transaction, db: &Database, out: &mut Batch) -> OriginRef {
    let gtid = &transaction_name(transaction.version(), transaction.id());
    let time = Timestamp(micros_of(transaction.version()));
    out.add_origin(Origin {
        gtid,
        time,
        ..Database::origin(&db.options, db.flavor)
    })
}

#[async_trait]
impl ChangeLog for RedoLog {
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
        self.refresh_cluster_if_due(db).await?;
        Box::pin(self.check_range_if_due(registry, db)).await?;
        self.rows.begin_batch();
        let pause = self.fill(out, until, is_committed, registry, db).await?;
        self.rows.end_batch(out, db).await?;
        if self.is_at_end && out.is_empty() {
            self.activity.note_idle();
        } else {
            self.activity.note_transaction(self.latest_micros());
        }
        if pause == PauseReason::Waiting && out.is_empty() {
            sleep_until(until.into()).await;
        }
        Ok(pause)
    }

    fn take_offset(&mut self) -> Option<(Json, Json)> {
        if self.reported.as_ref() == Some(&self.offset) {
            return None;
        }
        Some(self.reported.insert(self.offset.clone()).to_stored())
    }

    fn has_advanced(&self) -> bool {
        self.offset.next_row.is_none() && Some(self.offset.scn) > self.stored_scn
    }

    fn frontier(&self) -> Watermark {
        Watermark {
            micros: self.latest_micros(),
            ..Watermark::default()
        }
    }

    fn latest_micros(&self) -> i64 {
        micros_of(self.latest_scn)
    }

    fn open_transaction(&self) -> Option<String> {
        self.offset
            .next_row
            .and(self.offset.transaction)
            .map(|id| transaction_name(self.offset.scn, id))
    }

    fn activity(&self) -> &Activity {
        &self.activity
    }

    fn add_status(&self, status: &mut Progress) {
        let seconds_before = |micros: i64| self.retention.since().map(|oldest| (micros - oldest.0) / 1_000_000);
        status.set("scn", self.offset.scn.to_string());
        status.set("self_check", self.rows.self_check_status());
        status.set(
            "log_left",
            json!({
                "bytes": self.retention.bytes,
                "seconds": seconds_before(Timestamp::now().0),
                "seconds_before_offset": seconds_before(micros_of(self.offset.scn)),
            }),
        );
    }
}
