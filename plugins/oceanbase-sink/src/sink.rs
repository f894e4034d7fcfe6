//! The sink. It writes each batch before `write` returns, so the batch's offsets are durable at once.

use std::time::Instant;

use tidewire_oceanbase_sql::{Session, SourceTables};
use tidewire_sdk::{
    Assignment, Batch, BatchPolicy, ChangeView, Config, Error, EventPlace, Flush, Offsets, Reject, Result, Sink,
    TableEvent, TaskInfo, async_trait,
};
use tidewire_sql_writer::{TargetCache, Write, WriteBuffer, WriterConnection};

use crate::error::WriteError;
use crate::evolve::{Evolution, OriginsTable, SnapshotsTable};
use crate::memstore::MemstoreCheck;
use crate::offsets::OffsetsTable;
use crate::options::SinkOptions;
use crate::parallel::{ConnectionPool, ParallelOutcome, Transaction, split_by_key};
use crate::render::render_batch;
use crate::retry::{AttemptOutcome, BatchRetries, NextStep, RetryBudget};

/// The lowest value for the maximum number of records in a batch, unless `sync-write` is set. With the default options,
/// a lower maximum would leave the second connection only a short statement to write.
const MIN_BATCH_LIMIT: usize = 2000;

/// The sink that [`OceanBaseSink`](crate::OceanBaseSink) builds. Direct load writes with it too.
pub struct SqlSink {
    options: SinkOptions,
    connector_name: String,
    pool: ConnectionPool,
    targets: TargetCache,
    source_tables: SourceTables,
    buffer: WriteBuffer,
    memstore: Option<MemstoreCheck>,
    /// The offsets table, which only an exactly-once sink has.
    offsets_table: Option<OffsetsTable>,
    /// The table that records which source tables have rows in each target. Only a sink with
    /// `auto.evolve.destructive=true`, or one that may merge tables, has it.
    origins_table: Option<OriginsTable>,
    snapshots_table: SnapshotsTable,
    assignment: Assignment,
    /// The source's DDL that lies ahead of the rows that are being written.
    expected_events: Vec<TableEvent>,
    /// For each partition, the offset before which all records have been committed.
    durable: Offsets,
    /// Whether a write has ended with an error that leaves its result unknown, or that asks for a restart.
    needs_restart: bool,
    /// Whether no transform and no direct load comes between the topic and this sink.
    gets_changes_as_produced: bool,
}

#[async_trait]
impl Sink for SqlSink {
    async fn open(&mut self) -> Result<()> {
        let mut connection = self.connect_with_retries().await?;
        if let Some(name) = &self.options.offsets_table {
            let offsets_table = OffsetsTable::open(&mut connection, name, &self.connector_name, &self.options).await?;
            if self.options.auto_evolve_destructive {
                self.origins_table = Some(OriginsTable::open(&mut connection, &offsets_table.name).await?);
            } else if self.options.write.target_rule.allows_merging {
                // The table only tells merged tables from a single one. Without it, the sink stops at more DDL.
                self.origins_table = match OriginsTable::open(&mut connection, &offsets_table.name).await {
                    Err(Error::Stop(_)) => None,
                    opened => Some(opened?),
                };
            }
            self.offsets_table = Some(offsets_table);
        }
        self.pool.release(connection);
        Ok(())
    }

    fn batch_policy(&self) -> BatchPolicy {
        let options = &self.options;
        let max_records = if options.one_record_per_transaction {
            1
        } else {
            MIN_BATCH_LIMIT.max(options.write.rows_per_statement * options.parallelism)
        };
        let mut policy = BatchPolicy::default();
        policy.accepts_ddl = options.auto_create || options.auto_evolve;
        policy.applies_table_events = true;
        policy.min_messages = options.write.rows_per_statement;
        policy.max_messages = Some(max_records);
        policy.linger_ms = options.linger.as_millis() as u64;
        policy
    }

    async fn assign(&mut self, assignment: &Assignment) -> Result<Option<Offsets>> {
        self.source_tables.assign(assignment)?;
        self.assignment = assignment.clone();
        let Some(offsets_table) = &mut self.offsets_table else {
            return Ok(None);
        };
        if self.gets_changes_as_produced {
            let single_partitions = assignment.topics.iter().filter(|(_, count)| **count == 1);
            self.buffer
                .set_ordered_topics(single_partitions.map(|(topic, _)| topic.as_str()));
        }
        let mut connection = self.pool.acquire(&self.options.write).await?;
        let offsets = offsets_table.claim(&mut connection, &assignment.partitions).await?;
        self.pool.release(connection);
        self.durable.extend(offsets.clone());
        Ok(Some(offsets))
    }

    async fn write(&mut self, batch: &Batch, upto: &Offsets) -> Result<Vec<Reject>> {
        let of_second_tables = self.source_tables.check(batch);
        if !of_second_tables.is_empty() {
            return Ok(of_second_tables);
        }
        let mut moved = upto.clone();
        moved.retain(|partition, offset| self.durable.get(partition) != Some(offset));
        let offsets_table = self.offsets_table.as_ref();
        let must_store_offsets =
            offsets_table.is_some_and(|table| !moved.is_empty() || table.progress.is_any_offset_row_behind());
        let mut rejects = Vec::new();
        if !batch.is_empty() || must_store_offsets {
            rejects = self.write_unwritten(batch, &moved).await?;
            // Clear the buffer now, so that the SQL of a very large row does not stay in memory until the next batch.
            self.buffer.clear();
        }
        if rejects.is_empty() {
            self.durable.extend(moved);
        }
        Ok(rejects)
    }

    async fn flush(&mut self, _: Flush) -> Result<Offsets> {
        Ok(self.durable.clone())
    }

    fn take_notes(&mut self) -> Vec<String> {
        self.source_tables.take_notes()
    }

    fn read_notes(&mut self, notes: &[String]) -> Result<()> {
        self.source_tables.read_notes(notes)
    }

    async fn apply_event(&mut self, event: &TableEvent, place: &EventPlace) -> Result<()> {
        self.source_tables.follow_renames(event);
        let mut connection = self.connect_with_retries().await?;
        let (mut evolution, _) = self.evolution(&mut connection, Instant::now());
        evolution.event_place = Some(place);
        evolution.apply_event(event).await?;
        self.pool.release(connection);
        self.forget_tables();
        Ok(())
    }

    fn expect_events(&mut self, events: &[TableEvent]) {
        self.expected_events = events.to_vec();
    }

    fn forget_tables(&mut self) {
        self.targets = TargetCache::default();
        self.snapshots_table.forget();
        if let Some(origins) = &mut self.origins_table {
            origins.forget();
        }
    }
}

impl SqlSink {
    pub fn new(config: &Config, task: &TaskInfo) -> Result<Self> {
        let options = SinkOptions::read(config)?;
        Ok(Self {
            connector_name: task.connector.clone(),
            pool: ConnectionPool::default(),
            targets: TargetCache::default(),
            source_tables: SourceTables::new(options.write.target_rule.clone()),
            buffer: WriteBuffer::new(&options.write),
            memstore: options.memstore.map(MemstoreCheck::new),
            offsets_table: None,
            origins_table: None,
            snapshots_table: SnapshotsTable::new(options.own_tables.clone(), &task.connector),
            assignment: Assignment::default(),
            expected_events: Vec::new(),
            durable: Offsets::new(),
            needs_restart: false,
            gets_changes_as_produced: !config.connector().has_transforms(),
            options,
        })
    }

    /// Returns a sink that gets only the changes which a direct load has not taken.
    pub fn beside_load(config: &Config, task: &TaskInfo) -> Result<Self> {
        Ok(Self {
            gets_changes_as_produced: false,
            ..Self::new(config, task)?
        })
    }

    /// Whether an earlier task has committed a part of a batch, and this sink has yet to be given the rest of that batch.
    pub fn has_messages_to_skip(&self) -> bool {
        let table = self.offsets_table.as_ref();
        table.is_some_and(|table| table.progress.has_messages_to_skip())
    }

    /// Whether a batch whose write has failed with a transient error may be given to this sink again.
    pub fn can_write_again(&self) -> bool {
        !self.needs_restart
    }

    /// Fails if this sink is exactly-once, and another task has taken over one of its partitions.
    pub async fn ensure_owner(&mut self) -> Result<()> {
        let Some(offsets_table) = &self.offsets_table else {
            return Ok(());
        };
        // A connection that has been idle during a long load may have been closed by the server or a firewall.
        self.pool.close_all();
        let mut connection = self.pool.acquire(&self.options.write).await?;
        offsets_table.ensure_owner(&mut connection).await?;
        self.pool.release(connection);
        Ok(())
    }

    /// Writes the changes whose messages no earlier task has written. The rejects have their indexes in `batch`.
    async fn write_unwritten(&mut self, batch: &Batch, offsets: &Offsets) -> Result<Vec<Reject>> {
        let progress = self.offsets_table.as_ref().map(|table| &table.progress);
        let Some(progress) = progress.filter(|progress| progress.has_messages_to_skip()) else {
            return self.write_with_retries(batch, offsets).await;
        };
        let is_written = |change: &ChangeView<'_>| change.consumed.is_some_and(|message| progress.is_written(&message));
        let mut unwritten = Batch::default();
        let mut indexes = Vec::new();
        for (index, change) in batch.changes().enumerate().filter(|(_, change)| !is_written(change)) {
            let copy = unwritten.copy_change(&change, change.schema);
            unwritten.push(copy);
            indexes.push(index);
        }
        let mut rejects = self.write_with_retries(&unwritten, offsets).await?;
        for reject in &mut rejects {
            reject.input = indexes[reject.input];
        }
        Ok(rejects)
    }

    /// Lends out the parts of the sink that create and alter tables, and apart from them the buffer for writes.
    fn evolution<'a>(
        &'a mut self,
        session: &'a mut Session,
        batch_received_at: Instant,
    ) -> (Evolution<'a>, &'a mut WriteBuffer) {
        let evolution = Evolution {
            session,
            options: &self.options,
            targets: &mut self.targets,
            offsets_table: self.offsets_table.as_ref(),
            origins_table: self.origins_table.as_mut(),
            snapshots_table: &mut self.snapshots_table,
            assignment: &self.assignment,
            batch_received_at,
            event_place: None,
            expected_events: &self.expected_events,
        };
        (evolution, &mut self.buffer)
    }

    async fn connect_with_retries(&mut self) -> Result<WriterConnection> {
        let mut budget = RetryBudget::new(&self.options);
        loop {
            match self.pool.acquire(&self.options.write).await {
                Err(Error::Retry(fault)) if budget.has_retries_left() => budget.back_off(&fault).await,
                result => return result,
            }
        }
    }

    async fn write_with_retries(&mut self, batch: &Batch, offsets: &Offsets) -> Result<Vec<Reject>> {
        let mut retries = BatchRetries::new(&self.options);
        loop {
            let attempt = self.attempt(batch, offsets, &retries).await;
            self.needs_restart = matches!(attempt, Err(WriteError::CommitUnknown(_) | WriteError::NeedsRestart(_)));
            match retries.next_step(attempt) {
                NextStep::Return(result) => return result,
                NextStep::RetryNow => {}
                NextStep::RetryAfterPause(fault) => {
                    self.pool.close_all();
                    retries.back_off(&fault).await;
                }
            }
        }
    }

    /// Tries once to write and commit the batch, and returns whether it was committed or has rejected records. Under
    /// exactly-once, `offsets` are committed together with the rows.
    async fn attempt(
        &mut self,
        batch: &Batch,
        offsets: &Offsets,
        retries: &BatchRetries,
    ) -> Result<AttemptOutcome, WriteError> {
        let change_count = self.targets.change_count();
        let mut rejects = self.prepare(batch, retries).await?;
        if rejects.is_empty() {
            rejects = self.send(batch, offsets, retries).await?;
        }
        if rejects.is_empty() {
            return Ok(AttemptOutcome::Committed);
        }
        Ok(AttemptOutcome::Rejected {
            rejects,
            has_a_table_changed: self.targets.change_count() != change_count,
        })
    }

    /// Waits for room in the memstore, applies the batch's DDL, and renders its rows into the buffer as SQL literals.
    /// Returns the changes that are rejected.
    async fn prepare(&mut self, batch: &Batch, retries: &BatchRetries) -> Result<Vec<Reject>, WriteError> {
        let mut connection = self.pool.acquire(&self.options.write).await?;
        if let Some(memstore) = &mut self.memstore {
            memstore.wait_for_room(&mut connection).await?;
        }
        let (mut evolution, buffer) = self.evolution(&mut connection, retries.batch_received_at);
        let rejects = render_batch(batch, &mut evolution, retries.freshness, buffer).await?;
        self.pool.release(connection);
        Ok(rejects)
    }

    /// Writes and commits the buffer, and returns an empty list. If the server refuses any changes, commits nothing and
    /// returns those changes.
    async fn send(
        &mut self,
        batch: &Batch,
        offsets: &Offsets,
        retries: &BatchRetries,
    ) -> Result<Vec<Reject>, WriteError> {
        let options = &self.options.write;
        let offsets_table = self.offsets_table.as_ref();
        let whole_batch = || Transaction {
            writes: self.buffer.writes(),
            updates: offsets_table.map_or(Vec::new(), |table| {
                table.statements(&table.progress.plan_alone(offsets))
            }),
        };
        let shares = split_by_key(
            self.buffer.writes(),
            batch,
            retries.parallelism,
            options.rows_per_statement,
        );
        let transactions = parallel_transactions(shares, batch, offsets, offsets_table);
        let transactions = transactions.unwrap_or_else(|| vec![whole_batch()]);
        let mut transaction_count = if batch.is_empty() { 0 } else { transactions.len() };
        // After a rollback, write the original writes in their order. That succeeds if merging or splitting them caused
        // the rollback, and otherwise it finds the bad rows.
        if let ParallelOutcome::RolledBack = self.pool.write_in_parallel(transactions, options).await? {
            let in_order = self
                .pool
                .write_in_order(whole_batch(), batch, options, retries.is_last_attempt());
            let rejects = in_order.await?;
            if !rejects.is_empty() {
                return Ok(rejects);
            }
            transaction_count = 1;
        }
        if let Some(offsets_table) = &mut self.offsets_table {
            offsets_table.progress.record_commit(offsets, transaction_count);
        }
        Ok(Vec::new())
    }
}

/// Returns a transaction for each share of a batch's writes, or `None` if the batch must be a single transaction.
fn parallel_transactions<'a>(
    shares: Vec<Vec<Write<'a>>>,
    batch: &Batch,
    offsets: &Offsets,
    offsets_table: Option<&OffsetsTable>,
) -> Option<Vec<Transaction<'a>>> {
    if shares.len() < 2 {
        return None;
    }
    let mut statements = Vec::new();
    if let Some(table) = offsets_table {
        let mut messages = Vec::new();
        for writes in &shares {
            let of_share = writes.iter().map(|write| batch.change(write.input).consumed);
            messages.push(of_share.collect::<Option<_>>()?);
        }
        let updates = table.progress.plan(offsets, &messages)?;
        statements.extend(updates.iter().map(|updates| table.statements(updates)));
    }
    statements.resize_with(shares.len(), Vec::new);
    let transactions = shares.into_iter().zip(statements);
    Some(
        transactions
            .map(|(writes, updates)| Transaction { writes, updates })
            .collect(),
    )
}
