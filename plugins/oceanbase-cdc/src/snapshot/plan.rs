//! Choosing the work of one round. A range is split into chunks a round before they are read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::{Flavor, TableName};

use super::reader::{JobKind, SnapshotJob};
use super::schema_check::{LogProgress, check_schemas, is_waiting_for_ddl};
use super::views::ATTEMPTS_WITHOUT_LOCK;
use crate::config::Options;
use crate::db::{Database, is_innodb, partitions};
use crate::error::CaptureError;
use crate::handover::{KeyRange, PendingChunk, RowFilter, SchemaCheck, SnapshotProgress};
use crate::position::Watermark;
use crate::schema::{CapturedTable, TableRegistry, TrackedTable};

/// How many chunks a round reads. More would make the log wait longer for the round. Fewer would leave the readers
/// idle more often, as they are at the end of each round.
const CHUNKS_PER_ROUND: u64 = 16;
/// How many short chunks, such as small tables, count as one full chunk.
const SHORT_CHUNKS_PER_CHUNK: u64 = 4;
/// The time as of which chunks are read is reused for this long, so that few key ranges with different times are
/// stored. The server keeps its undo data for much longer.
const PIN_REUSE_PERIOD: Duration = Duration::from_secs(60);

/// A table's part in a round.
pub struct TableJob {
    pub name: TableName,
    /// The table's signature (text that changes with any DDL) when it was last found to match its definition.
    pub signature: Option<String>,
    /// The table's chunks are to be read in a read view.
    pub needs_view: bool,
    /// Any further report on the table in this round is to be ignored.
    pub is_discarded: bool,
}

#[derive(Default)]
pub struct RoundPlan {
    pub tables: Vec<TableJob>,
    pub jobs: Vec<SnapshotJob>,
    /// Chunks were given a time to be read as of, or were switched to converging replay. That must be committed before
    /// any of their rows is sent.
    pub needs_commit: bool,
}

#[derive(Clone, Copy)]
pub struct RoundSize {
    pub rows_per_chunk: u64,
    chunks: u64,
}

/// Returns the size of a chunk and the number of chunks in a round. A throttled round has a quarter of a second's rows,
/// so that the rate is even.
pub fn round_size(options: &Options) -> RoundSize {
    let rows_per_round = options.max_rows_per_second.map_or(u64::MAX, |rate| rate.div_ceil(4));
    let rows_per_chunk = options.chunk_size.min(rows_per_round);
    let max_chunks = CHUNKS_PER_ROUND.max(4 * options.parallelism as u64);
    RoundSize {
        rows_per_chunk,
        chunks: max_chunks.min(rows_per_round / rows_per_chunk),
    }
}

/// Whether the range is small enough to read, and needs no splitting.
fn is_ready(chunk: &PendingChunk) -> bool {
    chunk.range.upto.is_some() || chunk.is_short
}

/// How much more a round may read and split. A small table costs 1, and a full chunk costs `SHORT_CHUNKS_PER_CHUNK`.
struct RoundBudget {
    reads: u64,
    splits: u64,
}

impl RoundBudget {
    fn new(size: RoundSize) -> Self {
        let short_chunks = size.chunks * SHORT_CHUNKS_PER_CHUNK;
        Self {
            reads: short_chunks,
            splits: short_chunks,
        }
    }

    /// Returns the indexes of the chunks to read or split, those that are pinned first.
    fn spend(&mut self, progress: &SnapshotProgress) -> Vec<usize> {
        let mut order: Vec<_> = progress.chunks.iter().enumerate().collect();
        order.sort_by_key(|(_, chunk)| chunk.pinned_at.is_none());
        let mut chosen = Vec::new();
        for (index, chunk) in order {
            let (left, cost) = match chunk.range.upto {
                Some(_) => (&mut self.reads, SHORT_CHUNKS_PER_CHUNK),
                None if chunk.is_short => (&mut self.reads, 1),
                // A table that has been split before is a large one, so its split takes all that is left of the budget.
                None if chunk.range.after.is_some() => (&mut self.splits, u64::MAX),
                None => (&mut self.splits, 1),
            };
            if *left > 0 {
                chosen.push(index);
            }
            *left = left.saturating_sub(cost);
        }
        chosen
    }
}

/// Whether the table is to be locked as its next read view is made.
pub fn needs_lock(entry: &TrackedTable) -> bool {
    entry.definition.table.key.is_empty() && entry.progress.failed_views >= ATTEMPTS_WITHOUT_LOCK
}

/// Fails if an earlier run has sent only a part of a MySQL table that has no key.
pub fn ensure_resumable(registry: &TableRegistry, db: &Database) -> Result<(), CaptureError> {
    for (
        name,
        TrackedTable {
            definition, progress, ..
        },
    ) in registry.active()
    {
        let is_partly_read = progress.has_rows_to_read() && progress.rows > 0;
        if db.flavor == Flavor::MySql && definition.table.key.is_empty() && is_partly_read {
            let cause = format!(
                "{name} has no key, so it must be read in one query, and that was cut off after {} rows",
                progress.rows
            );
            return Err(CaptureError::Table(name.clone(), cause));
        }
    }
    Ok(())
}

/// Chooses the tables and chunks of the next round, checks those tables against the catalogue, and pins their chunks.
/// `log` is `None` for a connector that takes only a snapshot.
pub async fn plan_round(
    log: Option<&LogProgress>,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<RoundPlan, CaptureError> {
    let size = round_size(&db.options);
    let reads_log = log.is_some();
    let mut names = choose_tables(size, registry);
    // On MySQL a table with no key has a round to itself. The log must pause exactly at that table's read view, and the
    // table's long read must not keep the metadata locks of other tables.
    let has_no_key = |name: &&TableName| registry.entries()[*name].definition.table.key.is_empty();
    if db.flavor == Flavor::MySql
        && reads_log
        && let Some(name) = names.iter().find(has_no_key)
    {
        names = vec![name.clone()];
    }
    if names.is_empty() {
        return Ok(RoundPlan::default());
    }
    check_schemas(names.clone(), log, registry, db).await?;
    let frontier = log.map(|log| log.frontier.clone()).unwrap_or_default();
    let present = db.watermark(&frontier).await?.micros;

    let budget = RoundBudget::new(size);
    let mut planner = RoundPlanner {
        registry,
        db,
        reads_log,
        size,
        budget,
        plan: RoundPlan::default(),
    };
    for name in names {
        planner.add_table(name, present, &frontier).await?;
    }
    let mut plan = planner.plan;
    // Splits are started first. They take long and give no rows, so they should run beside the reads and not after
    // them.
    plan.jobs.sort_by_key(|job| !matches!(job.kind, JobKind::Split { .. }));
    Ok(plan)
}

/// The tables whose chunks fill a round. Tables with chunks that already have a read time (a pin) come first, because
/// the log may be waiting for them.
fn choose_tables(size: RoundSize, registry: &TableRegistry) -> Vec<TableName> {
    let mut candidates: Vec<_> = registry
        .active()
        .filter(|(_, entry)| !is_waiting_for_ddl(&entry.progress))
        .collect();
    candidates.sort_by_key(|(_, entry)| !entry.progress.is_pinned());
    let mut budget = RoundBudget::new(size);
    let mut names = Vec::new();
    for (name, entry) in candidates {
        if !budget.spend(&entry.progress).is_empty() {
            names.push(name.clone());
        }
    }
    names
}

/// Builds a [`RoundPlan`], one table at a time.
struct RoundPlanner<'a> {
    registry: &'a mut TableRegistry,
    db: &'a mut Database,
    /// The connector reads a log, and does not take only a snapshot.
    reads_log: bool,
    size: RoundSize,
    budget: RoundBudget,
    plan: RoundPlan,
}

impl RoundPlanner<'_> {
    /// Adds a table and its jobs, unless the catalogue differs from its definition. `present` is the microsecond as of
    /// which a chunk is read if it needs a new read time.
    async fn add_table(&mut self, name: TableName, present: i64, frontier: &Watermark) -> Result<(), CaptureError> {
        let check = self
            .registry
            .entries()
            .get(&name)
            .map(|entry| &entry.progress.schema_check);
        let Some(SchemaCheck::Matches { signature, last_pin }) = check else {
            return Ok(());
        };
        let signature = signature.clone();
        let pin = choose_pin(*last_pin, present, frontier);
        let (pin_micros, _) = pin;
        let check = SchemaCheck::Matches {
            signature: signature.clone(),
            last_pin: Some(pin),
        };
        self.registry.set_schema_check(&name, check);

        let captured = self.registry.captured(&name, self.db).await?;
        let has_key = !captured.key.is_empty();
        if !has_key && !self.progress(&name).is_exact() {
            return Err(CaptureError::Table(
                name.clone(),
                format!("{name} lost its key during its snapshot"),
            ));
        }
        let uses_views = self.choose_handover(&name, has_key, signature.as_deref())?;
        let first_job = self.plan.jobs.len();
        if matches!(self.progress(&name).filter, Some(RowFilter::Keys(_))) {
            self.add_single_job(&name, captured, JobKind::ReadKeys);
        } else if has_key {
            self.add_chunk_jobs(&name, &captured, pin_micros);
        } else if self.db.flavor == Flavor::MySql {
            let rows = self.size.rows_per_chunk;
            self.add_single_job(&name, captured, JobKind::ReadWhole { rows });
        } else {
            if !self.progress(&name).is_pinned() {
                pin_keyless(&name, pin_micros, self.registry, self.db).await?;
                self.plan.needs_commit = true;
            }
            self.add_chunk_jobs(&name, &captured, pin_micros);
        }
        let reads_rows = self.plan.jobs[first_job..]
            .iter()
            .any(|job| !matches!(job.kind, JobKind::Split { .. }));
        self.plan.tables.push(TableJob {
            name,
            signature,
            needs_view: uses_views && reads_rows,
            is_discarded: false,
        });
        Ok(())
    }

    fn progress(&self, name: &TableName) -> &SnapshotProgress {
        &self.registry.entries()[name].progress
    }

    /// Returns whether the table is handed over in read views. If it needs them and cannot have them, a table with a
    /// key is switched to converging replay, and a table with no key is refused.
    fn choose_handover(
        &mut self,
        name: &TableName,
        has_key: bool,
        signature: Option<&str>,
    ) -> Result<bool, CaptureError> {
        if self.db.flavor != Flavor::MySql || !self.reads_log || !self.progress(name).is_exact() {
            return Ok(false);
        }
        let engine_has_views = signature.is_some_and(is_innodb);
        if !has_key && !engine_has_views {
            let cause = format!("{name} has no key, and only InnoDB can show such a table as of one moment");
            return Err(CaptureError::Table(name.clone(), cause));
        }
        if has_key && (!engine_has_views || self.db.is_at_least_once || !self.db.hands_over_in_read_views()) {
            self.registry.update_progress(name, SnapshotProgress::stop_covering);
            self.plan.needs_commit = true;
            return Ok(false);
        }
        Ok(true)
    }

    /// Adds the one job of a snapshot that is not split into chunks.
    fn add_single_job(&mut self, name: &TableName, captured: Arc<CapturedTable>, kind: JobKind) {
        self.budget.spend(&self.registry.entries()[name].progress);
        self.plan.jobs.push(SnapshotJob {
            table: self.plan.tables.len(),
            captured,
            range: KeyRange::default(),
            at: None,
            kind,
            filter: self.progress(name).filter.clone(),
            sends_hidden_key: false,
            views: None,
        });
    }

    /// Adds a read or a split for each chunk that fits the budget. On OceanBase, an exact chunk is pinned to
    /// `pin_micros` before its first read.
    fn add_chunk_jobs(&mut self, name: &TableName, captured: &Arc<CapturedTable>, pin_micros: i64) {
        let RoundSize {
            rows_per_chunk: rows,
            chunks,
        } = self.size;
        let progress = &self.registry.entries()[name].progress;
        // These are the chunks that are ready and have no job yet. A split makes only as many more as fill a round.
        let mut ready = progress.chunks.iter().filter(|chunk| is_ready(chunk)).count() as u64;
        for index in self.budget.spend(progress) {
            let mut chunk = self.progress(name).chunks[index].clone();
            if self.db.flavor != Flavor::MySql && is_ready(&chunk) && chunk.is_exact && chunk.pinned_at.is_none() {
                self.registry
                    .update_progress(name, |progress| progress.pin(index, pin_micros));
                chunk.pinned_at = Some(pin_micros);
                self.plan.needs_commit = true;
            }
            let kind = if is_ready(&chunk) {
                ready -= 1;
                JobKind::Read
            } else if chunk.range.after.is_some() {
                JobKind::Split {
                    rows,
                    chunks: chunks.saturating_sub(ready),
                }
            } else {
                // A table's first split makes at most two chunks, so that its first rows do not wait for many splits.
                JobKind::Split {
                    rows,
                    chunks: chunks.min(2),
                }
            };
            self.plan.jobs.push(SnapshotJob {
                table: self.plan.tables.len(),
                captured: Arc::clone(captured),
                range: chunk.range,
                at: chunk.pinned_at,
                kind,
                filter: self.progress(name).filter.clone(),
                sends_hidden_key: captured.key.is_empty() && self.db.sends_hidden_keys(),
                views: None,
            });
        }
    }
}

/// Returns the microsecond as of which to read chunks, and when it was chosen. The `last` one is used again if it is
/// recent and the log has not passed it.
fn choose_pin(last: Option<(i64, Instant)>, present: i64, frontier: &Watermark) -> (i64, Instant) {
    match last {
        Some((micros, taken)) if micros >= frontier.micros && taken.elapsed() < PIN_REUSE_PERIOD => (micros, taken),
        _ => (present, Instant::now()),
    }
}

async fn pin_keyless(
    name: &TableName,
    micros: i64,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<(), CaptureError> {
    // The partitions are listed after the pin's time, so that none that the table had then is missed.
    let partitions = partitions(name, db).await?;
    registry.update_progress(name, |progress| progress.pin_keyless(micros, partitions));
    registry.save_identity(name);
    Ok(())
}
