//! Comparing a sample of the decoded rows with the table.
//!
//! The log's format is internal, and may change with any release of OceanBase. So the first insert, update and delete
//! of each version of a table are read back, and then two rows each second. A row's last after image in a transaction
//! must equal the table as of the commit version, and its first before image must equal the table as of the version
//! just before. If not, the task stops before the batch is sent.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tidewire_oceanbase_redo::{Row, Side, Transaction};
use tidewire_sdk::{Batch, Op, Value};

use super::cells::row_identities;
use super::decode::{DecodedRow, Image};
use super::layout::Targets;
use super::past_rows::PastReader;
use super::upserts::RowChange;
use crate::db::Database;
use crate::error::CaptureError;

/// The shortest time between two periodic checks.
const INTERVAL: Duration = Duration::from_millis(500);
/// The pause after a check is at least this many times as long as the check took.
const PAUSE_FACTOR: u32 = 50;
/// How many of the first inserts, updates or deletes of a table's version are tried, until one can be checked. In an
/// old backlog no row can be checked, and trying them all would be slow.
const FIRST_ROWS_TRIED: u8 = 3;

pub struct SelfCheck {
    next_due: Instant,
    is_due: bool,
    pub checked: u64,
    /// The rows that could not be compared, because their time had expired, the table had been altered since, or the
    /// transaction had changed them both before and after the sampled change.
    pub not_checked: u64,
}

/// A row to check, and where it is in its transaction.
pub struct Sample<'a> {
    pub row: &'a DecodedRow,
    pub change: &'a RowChange,
    pub transaction: &'a Transaction,
    pub targets: &'a Targets,
}

impl SelfCheck {
    pub fn new() -> Self {
        Self {
            next_due: Instant::now() + INTERVAL,
            is_due: false,
            checked: 0,
            not_checked: 0,
        }
    }

    /// Decides once for the batch whether a check is due, because reading the clock for each row is too slow.
    pub fn begin_batch(&mut self) {
        self.is_due = Instant::now() >= self.next_due;
    }

    #[inline]
    pub fn wants(&self, row: &DecodedRow) -> bool {
        self.is_due || row.layout.self_checks[kind_of(row)].load(Relaxed) < FIRST_ROWS_TRIED
    }

    pub async fn check(
        &mut self,
        sample: Sample<'_>,
        out: &Batch,
        past: &mut PastReader,
        db: &mut Database,
    ) -> Result<(), CaptureError> {
        let began = Instant::now();
        let row = sample.row;
        let mut is_checked = false;
        if let Some((image, logged)) = row.before.zip(sample.change.old()) {
            is_checked |= sample.compare(image, logged, Side::Old, out, past, db).await?;
        }
        if let Some((image, logged)) = row.after.zip(sample.change.new_row()) {
            is_checked |= sample.compare(image, logged, Side::New, out, past, db).await?;
        }
        let tries = &row.layout.self_checks[kind_of(row)];
        if is_checked {
            self.checked += 1;
            tries.store(FIRST_ROWS_TRIED, Relaxed);
        } else {
            self.not_checked += 1;
            tries.store(tries.load(Relaxed).saturating_add(1), Relaxed);
        }
        if std::mem::take(&mut self.is_due) {
            self.next_due = Instant::now() + INTERVAL.max(PAUSE_FACTOR * began.elapsed());
        }
        Ok(())
    }
}

#[inline]
fn kind_of(row: &DecodedRow) -> usize {
    match row.op() {
        Op::Insert => 0,
        Op::Update => 1,
        _ => 2,
    }
}

impl Sample<'_> {
    /// Returns true if the image equals the table's row, and false if the table cannot tell. A difference is an error.
    async fn compare(
        &self,
        image: Image,
        logged: &Row,
        side: Side,
        out: &Batch,
        past: &mut PastReader,
        db: &mut Database,
    ) -> Result<bool, CaptureError> {
        let is_after = side == Side::New;
        let layout = &self.row.layout;
        let scn = self.transaction.version() - u64::from(!is_after);
        let values = out.row(image.row);
        let schema_indexes: Vec<_> = (0..layout.fields.len())
            .filter(|&schema_index| values.get(schema_index) != Value::Absent)
            .collect();
        let address = self.row.address(image, out)?;
        let found = past
            .read(layout, &schema_indexes, std::slice::from_ref(&address), scn, db)
            .await?;
        let Some(&schema_index) = schema_indexes
            .iter()
            .find(|&&schema_index| found.get(&address, schema_index) != Some(values.get(schema_index)))
        else {
            return Ok(!schema_indexes.is_empty());
        };
        if !found.is_conclusive || self.has_other_change(logged, is_after)? {
            return Ok(false);
        }
        // The values stay out of the message, as they may be secret.
        let difference = match found.get(&address, schema_index) {
            Some(_) => format!(
                "column {} of a row differs from",
                layout.captured.column(schema_index).name
            ),
            None => "the key of a row is not in".to_owned(),
        };
        let name = layout.name();
        let cause = format!(
            "the self-check failed: as decoded from the redo log, {difference} {name} AS OF SNAPSHOT {scn}. \
             Report this, with the server's version"
        );
        Err(CaptureError::Table(name.clone(), cause))
    }

    /// Whether the transaction has another change to the same row: after `logged` if `is_later`, and otherwise before
    /// it.
    fn has_other_change(&self, logged: &Row, is_later: bool) -> Result<bool, CaptureError> {
        let identities = row_identities(logged, &self.row.layout)?;
        let mut rows = self.transaction.rows();
        while let Some(other) = rows.next()? {
            if !is_later && other.index >= logged.index {
                break;
            }
            if other.tablet == logged.tablet
                && is_later == (other.index > logged.index)
                && let Some(layout) = self.targets.layout_of(&other)
                && row_identities(&other, layout)?
                    .iter()
                    .any(|identity| identities.contains(identity))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
