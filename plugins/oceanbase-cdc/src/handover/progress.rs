//! How far one table's snapshot has got, and which of the table's changes it covers.

use std::collections::BTreeSet;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tidewire_oceanbase_sql::{Table, TableColumn, TableName, is_same_name};
use tidewire_sdk::Type;

use super::gate::Gate;
use super::key_range::{Key, KeyRange};
use super::read_view::ReadView;
use super::row_filter::RowFilter;
use crate::error::CaptureError;
use crate::position::{CommitTime, TransactionInfo, Watermark};

/// How many partitions of a table with no key are queued for reading at one time.
const PARTITIONS_AT_ONCE: usize = 16;

/// A range of keys that has not been read yet.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PendingChunk {
    #[serde(flatten)]
    pub range: KeyRange,
    /// The chunk is read by flashback or in a read view, so the logged changes that its rows include are dropped. If
    /// false, the chunk uses converging replay, which sends every change.
    #[serde(rename = "hides")]
    pub is_exact: bool,
    /// The time as of which the chunk is read, in microseconds, once that time has been chosen ("pinned").
    #[serde(rename = "at")]
    pub pinned_at: Option<i64>,
    /// This run of the task chose `pinned_at`, so no earlier run can have sent rows of the chunk.
    #[serde(skip)]
    pub is_pinned_by_this_run: bool,
    /// The range has no upper bound, and was found to have fewer rows than a full chunk.
    #[serde(skip)]
    pub is_short: bool,
}

/// A range of keys whose logged changes are dropped up to and including the microsecond `through`, because the
/// snapshot's rows include those changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct CoveredRange {
    #[serde(flatten)]
    pub range: KeyRange,
    pub through: i64,
}

/// The properties of a table that must stay the same for each chunk's key range to keep selecting the same rows. These
/// properties seldom change, so they are stored apart from the chunks.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableIdentity {
    /// The collation of each key column.
    pub collations: Vec<Option<String>>,
    /// OceanBase's ids for the table's columns and tablets.
    #[serde(rename = "identity")]
    pub storage_ids: BTreeSet<String>,
    /// For a table with no key, the partitions that it had when the time of its snapshot was chosen.
    pub partitions: Vec<String>,
}

/// Whether this run has found that the catalogue shows the table as it is at the log's position.
#[derive(Default)]
pub enum SchemaCheck {
    #[default]
    Unchecked,
    Matches {
        /// The table's signature when it was checked. A read that ends with another signature is discarded.
        signature: Option<String>,
        /// The latest microsecond that was chosen to read a chunk as of, and when it was chosen.
        last_pin: Option<(i64, Instant)>,
    },
    /// The table differs from its definition. The DDL that explains this must be in the log by `watermark`.
    WaitingForDdl {
        since: Instant,
        checked: Instant,
        watermark: Watermark,
    },
}

/// What sinks have been told of a snapshot whose beginning has been sent as a table event, and whose end has not.
#[derive(Clone, Serialize, Deserialize)]
pub struct Announcement {
    /// The name that the table had at the beginning.
    pub table: TableName,
    /// Every row of the table will be in a record that follows the beginning.
    pub is_complete: bool,
    /// Some of the snapshot is read by converging replay.
    pub may_repeat: bool,
    /// How many changes with a new row image have been sent since the beginning, the snapshot's rows among them.
    pub row_count: u64,
}

/// The state of one table's snapshot. In the default state there is nothing to read, and no logged change is dropped.
#[derive(Default, Serialize, Deserialize)]
pub struct SnapshotProgress {
    #[serde(rename = "ranges")]
    pub chunks: Vec<PendingChunk>,
    #[serde(rename = "hidden")]
    covered: Vec<CoveredRange>,
    /// How many of `identity.partitions` have been queued as chunks so far.
    partitions_begun: usize,
    /// How many rows have been sent.
    pub rows: u64,
    #[serde(rename = "announced", default, skip_serializing_if = "Option::is_none")]
    pub announcement: Option<Announcement>,
    /// The rows to read, if not all are. A snapshot that has a filter is never exact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<RowFilter>,
    /// The request that has given the filter. If there is none, a filter is the config's.
    #[serde(rename = "request", default, skip_serializing_if = "Option::is_none")]
    pub request_id: Option<i64>,
    /// Why the table's snapshot, or a later request, ended before all its rows were read. Only a new snapshot of the whole
    /// table clears it.
    #[serde(rename = "cancelled", default, skip_serializing_if = "Option::is_none")]
    pub cancelled_because: Option<String>,
    /// The snapshot was started since the last batch. This is not stored, because the batch that first stores a
    /// snapshot also has its beginning.
    #[serde(skip)]
    pub is_new: bool,
    /// This run has read from a chunk that is not exact.
    #[serde(skip)]
    has_read_by_replay: bool,
    #[serde(skip)]
    pub identity: TableIdentity,
    #[serde(skip)]
    pub schema_check: SchemaCheck,
    /// The read view in which chunks are about to be read, or are being read.
    #[serde(skip)]
    pub view: Option<ReadView>,
    /// How many read views of the table were dropped because their rows could not be brought to the log's position.
    #[serde(skip)]
    pub failed_views: u32,
}

impl SnapshotProgress {
    /// A snapshot of the whole table that has not begun.
    pub fn whole(is_exact: bool) -> Self {
        Self {
            chunks: vec![PendingChunk {
                is_exact,
                ..PendingChunk::default()
            }],
            ..Self::of_empty_table()
        }
    }

    /// A snapshot by converging replay that has not begun. With no `filter`, it reads every row.
    pub fn converging(filter: Option<RowFilter>) -> Self {
        Self {
            filter,
            ..Self::whole(false)
        }
    }

    /// Starts the snapshot that a request asks for. The earlier one must have no rows left to read. The changes that its
    /// rows include stay covered.
    pub fn begin_request(&mut self, id: i64, filter: RowFilter) {
        *self = Self {
            covered: std::mem::take(&mut self.covered),
            identity: TableIdentity {
                collations: std::mem::take(&mut self.identity.collations),
                ..TableIdentity::default()
            },
            request_id: Some(id),
            cancelled_because: self.cancelled_because.take(),
            ..Self::converging(Some(filter))
        };
    }

    pub fn end_request(&mut self) {
        self.filter = None;
        self.request_id = None;
    }

    /// Gives up the rows that are still to be read, if there are any. Sinks are then told that the snapshot is not
    /// complete.
    pub fn cancel(&mut self, reason: &str) {
        if self.has_rows_to_read() {
            self.chunks.clear();
            self.announcement = None;
            self.is_new = false;
            self.cancelled_because = Some(reason.to_owned());
        }
    }

    /// A snapshot that has nothing to read, but still has a beginning and an end.
    pub fn of_empty_table() -> Self {
        Self {
            is_new: true,
            ..Self::default()
        }
    }

    /// Whether the snapshot is active, or its end has yet to be sent.
    pub fn is_unfinished(&self) -> bool {
        self.is_active() || self.announcement.is_some()
    }

    /// Whether no part of the table has been read. That is never so during a request for some rows, which follows the
    /// table's own snapshot.
    pub fn is_unread(&self) -> bool {
        self.request_id.is_none() && self.rows == 0 && self.chunks.iter().any(|chunk| chunk.range.is_whole())
    }

    /// Whether this run has read a chunk by converging replay, or will read one.
    pub fn uses_converging_replay(&self) -> bool {
        self.has_read_by_replay || self.chunks.iter().any(|chunk| !chunk.is_exact)
    }

    /// Whether the snapshot has rows to read, or covers changes that the log has yet to deliver.
    pub fn is_active(&self) -> bool {
        self.has_rows_to_read() || !self.covered.is_empty()
    }

    pub fn has_rows_to_read(&self) -> bool {
        !self.chunks.is_empty()
    }

    pub fn is_pinned(&self) -> bool {
        self.chunks.iter().any(|chunk| chunk.pinned_at.is_some())
    }

    pub fn is_exact(&self) -> bool {
        self.chunks.iter().any(|chunk| chunk.is_exact)
    }

    /// Returns the key ranges whose logged changes are dropped because the snapshot's rows include them. An exact chunk
    /// whose read time is not chosen yet is listed with no time limit, since it will be read later than any change seen
    /// so far.
    pub fn covered_ranges(&self) -> Vec<CoveredRange> {
        let mut all = self.covered.clone();
        for chunk in self
            .chunks
            .iter()
            .filter(|chunk| chunk.is_exact && chunk.pinned_at.is_none())
        {
            add(
                &mut all,
                CoveredRange {
                    range: chunk.range.clone(),
                    through: i64::MAX,
                },
            );
        }
        all
    }

    /// Decides what to do with the changes to this table that committed at this time.
    pub fn gate(&self, commit: CommitTime) -> Result<Gate, CaptureError> {
        let covered = self.covered_ranges();
        if !covered.is_empty() && !commit.is_exact {
            return Err(CaptureError::log(
                "the log does not give commit times to the microsecond, so the flashback handover cannot be kept: \
                 set scan.incremental.snapshot.backfill.skip=true",
            ));
        }
        if self
            .chunks
            .iter()
            .any(|chunk| chunk.pinned_at.is_some_and(|pin| pin < commit.micros))
        {
            return Ok(Gate::Wait);
        }
        if covered
            .iter()
            .any(|covered| covered.range.is_whole() && commit.micros <= covered.through)
        {
            return Ok(Gate::Skip);
        }
        Ok(Gate::Open)
    }

    /// Decides what to do with a binlog transaction's changes to this table. An open read view decides by the GTID.
    pub fn gate_rows(&mut self, transaction: TransactionInfo) -> Result<Gate, CaptureError> {
        match &mut self.view {
            Some(view) => Ok(view.gate(transaction.gtid)),
            None => self.gate(transaction.commit_time()),
        }
    }

    /// Switches the remaining chunks to converging replay, in which no logged change is dropped. The changes that were
    /// dropped so far will show in the rows of those chunks.
    pub fn stop_covering(&mut self) {
        for chunk in &mut self.chunks {
            chunk.is_exact = false;
        }
    }

    /// The part of a chunk's range that is still to be read.
    pub fn rest_of(&self, range: &KeyRange) -> Option<&KeyRange> {
        Some(&self.chunks[self.index_of(range)?].range)
    }

    /// Whether [`Self::forget_before`] would change anything.
    pub fn covers_before(&self, micros: i64) -> bool {
        self.covered.iter().any(|covered| covered.through < micros)
    }

    /// Forgets the covered ranges that end before `micros`, which the log has reached. The log is in commit order, so
    /// no later change can fall in those ranges.
    pub fn forget_before(&mut self, micros: i64) {
        self.covered.retain(|covered| covered.through >= micros);
    }

    /// Pins the chunk at `index`, which is then read as of this microsecond.
    pub fn pin(&mut self, index: usize, micros: i64) {
        let chunk = &mut self.chunks[index];
        chunk.pinned_at = Some(micros);
        chunk.is_pinned_by_this_run = true;
        add(
            &mut self.covered,
            CoveredRange {
                range: chunk.range.clone(),
                through: micros,
            },
        );
    }

    /// Sets `micros` as the time as of which all of a table with no key is read. Each of its `partitions` gets its own
    /// chunks, because the hidden key is unique only within a partition.
    pub fn pin_keyless(&mut self, micros: i64, partitions: Vec<String>) {
        self.pin(0, micros);
        self.identity.partitions = partitions;
        self.partitions_begun = 0;
        if !self.identity.partitions.is_empty() {
            self.chunks.clear();
            for _ in 0..PARTITIONS_AT_ONCE {
                self.begin_partition(Some(micros));
            }
        }
    }

    fn begin_partition(&mut self, pinned_at: Option<i64>) {
        if let Some(name) = self.identity.partitions.get(self.partitions_begun) {
            let range = KeyRange {
                partition: Some(name.clone()),
                ..KeyRange::default()
            };
            self.chunks.push(PendingChunk {
                range,
                is_exact: true,
                pinned_at,
                ..PendingChunk::default()
            });
            self.partitions_begun += 1;
        }
    }

    /// Clears the chunks' read times (pins), which can no longer be read. Returns false, and keeps them, if the table
    /// has no key and some of its rows were sent, because reading it again would repeat those rows.
    pub fn unpin(&mut self, table: &Table) -> bool {
        self.schema_check = SchemaCheck::Unchecked;
        if !table.key.is_empty() {
            for chunk in self.chunks.iter_mut().filter(|chunk| chunk.pinned_at.is_some()) {
                chunk.pinned_at = None;
                chunk.is_exact = chunk.is_pinned_by_this_run;
            }
        } else if self.rows == 0 {
            self.chunks = Self::whole(true).chunks;
        }
        !self.is_pinned()
    }

    /// Splits an open-ended range after each of these keys. `is_short` says that less than a chunk of rows follows
    /// them.
    pub fn split(&mut self, range: &KeyRange, keys: Vec<Key>, is_short: bool) {
        let Some(index) = self.index_of(range) else { return };
        let mut rest = self.chunks[index].clone();
        let mut pieces = Vec::new();
        for key in keys {
            let range = KeyRange {
                upto: Some(key.clone()),
                ..rest.range.clone()
            };
            pieces.push(PendingChunk { range, ..rest.clone() });
            rest.range.after = Some(key);
        }
        pieces.push(PendingChunk { is_short, ..rest });
        self.chunks.splice(index..=index, pieces);
    }

    /// Notes that rows of a range have gone to the host. With no `resume_after`, these were the last rows of the range.
    pub fn record_rows(&mut self, range: &KeyRange, rows: usize, resume_after: Option<Key>) {
        let Some(index) = self.index_of(range) else { return };
        self.rows += rows as u64;
        self.has_read_by_replay |= !self.chunks[index].is_exact;
        if resume_after.is_some() {
            self.chunks[index].range.after = resume_after;
            return;
        }
        let finished = self.chunks.remove(index);
        if finished.range.upto.is_none() {
            self.begin_partition(finished.pinned_at);
        }
    }

    fn index_of(&self, range: &KeyRange) -> Option<usize> {
        self.chunks.iter().position(|chunk| chunk.range.ends_as(range))
    }

    /// The progress once DDL has turned the table `old` into `new`.
    pub fn after_ddl(mut self, old: &Table, new: &Table) -> Self {
        if self.request_id.is_some() && new.key.is_empty() {
            self.cancel("the table has lost its key");
        }
        if self.is_unfinished() && !has_same_key_order(old, new) {
            // A table that loses its key once all its rows are out cannot be read again, and need not be.
            let is_done = !self.is_active() && new.key.is_empty();
            return if is_done { Self::default() } else { self.restarted() };
        }
        // The storage ids are cleared only if no chunk is pinned. A chunk that is pinned to a time before this DDL
        // would have made the DDL wait. So any pin is later than the DDL, and the ids noted with it are still right.
        if !self.is_pinned() {
            self.identity.storage_ids.clear();
        }
        Self {
            schema_check: SchemaCheck::Unchecked,
            view: None,
            ..self
        }
    }

    /// Returns a snapshot that starts again from the beginning, for a table whose keys now sort in another order. The
    /// new snapshot drops the logged changes that its rows include only if nothing of the table has been sent.
    pub fn restarted(&self) -> Self {
        let is_untouched = |covered: &CoveredRange| covered.range.is_whole() && covered.through == i64::MAX;
        Self {
            filter: self.filter.clone(),
            request_id: self.request_id,
            cancelled_because: self.request_id.and(self.cancelled_because.clone()),
            ..Self::whole(self.covered_ranges().iter().any(is_untouched))
        }
    }
}

/// Adds a range to the list. If it continues a range that has the same time, the two are joined.
fn add(all: &mut Vec<CoveredRange>, new: CoveredRange) {
    let adjoins = |old: &&mut CoveredRange| {
        old.through == new.through && old.range.upto.is_some() && old.range.upto == new.range.after
    };
    match all.iter_mut().find(adjoins) {
        Some(old) => old.range.upto = new.range.upto,
        None => all.push(new),
    }
}

/// Whether keys sort alike in both definitions, so that a range of keys selects the same rows.
fn has_same_key_order(old: &Table, new: &Table) -> bool {
    let sorts_alike = |(a, b): (&TableColumn, &TableColumn)| {
        a.charset == b.charset && (a.ty == b.ty || matches!((&a.ty, &b.ty), (Type::Int { .. }, Type::Int { .. })))
    };
    let pairs = || old.key_columns().zip(new.key_columns());
    let is_renamed = old.key == new.key && old.columns.len() == new.columns.len();
    old.key.len() == new.key.len()
        && pairs().all(sorts_alike)
        && (is_renamed || pairs().all(|(a, b)| is_same_name(&a.name, &b.name)))
}
