//! Reading one transaction's wanted rows into batches, from any row on.

use serde_json::json;
use tidewire_oceanbase_redo::{LobPieces, Scn, Transaction, TypeNumbers};
use tidewire_sdk::{Batch, Change, Json, OriginRef, Position};

use super::decode::{Decoded, DecodedRow, decode};
use super::earlier_writes::EarlierWrites;
use super::layout::{Layout, Targets};
use super::missing::{MissingValues, ensure_after_image_is_whole, read_missing_values};
use super::past_rows::PastReader;
use super::range_check::RangeCheck;
use super::self_check::{Sample, SelfCheck};
use super::upserts::{RowChange, RowChanges};
use super::value::ValueDecoder;
use crate::db::Database;
use crate::error::CaptureError;
use crate::position::{micros_of, next_order};

pub struct OpenTransaction {
    pub transaction: Transaction,
    targets: Targets,
    changes: RowChanges,
    pieces: LobPieces,
    earlier: Option<EarlierWrites>,
    /// A change that was taken to see whether the transaction has more, and did not fit the batch.
    held: Option<RowChange>,
    /// The index of the first row that has not been sent. The rows before it are still read, because the large values
    /// and the upserts of later rows depend on them.
    pub next_row: u64,
}

impl OpenTransaction {
    pub fn new(transaction: Transaction, targets: Targets, next_row: u64) -> Self {
        Self {
            changes: RowChanges::new(transaction.rows()),
            pieces: LobPieces::new(&transaction, targets.lob_tablets().clone()),
            earlier: None,
            held: None,
            next_row,
            transaction,
            targets,
        }
    }

    /// Goes back to the first row, and from there on keeps what the transaction writes.
    fn restart_with_earlier_writes(&mut self) -> Result<(), CaptureError> {
        let earlier = Some(EarlierWrites::new(&self.transaction, &self.targets)?);
        let targets = std::mem::take(&mut self.targets);
        *self = Self {
            earlier,
            ..Self::new(self.transaction.clone(), targets, self.next_row)
        };
        Ok(())
    }
}

/// What reading rows keeps from one transaction to the next.
pub struct RowReader {
    values: ValueDecoder,
    missing: MissingValues,
    past: PastReader,
    self_check: SelfCheck,
    pub range_check: RangeCheck,
}

impl RowReader {
    /// Makes a reader for the transactions after the SCN `start`.
    pub fn new(type_numbers: TypeNumbers, start: Scn) -> Self {
        Self {
            values: ValueDecoder::new(type_numbers),
            missing: MissingValues::default(),
            past: PastReader::new(type_numbers),
            self_check: SelfCheck::new(),
            range_check: RangeCheck::new(start),
        }
    }

    pub fn begin_batch(&mut self) {
        self.self_check.begin_batch();
    }

    #[inline]
    pub fn is_full(&self, out: &Batch) -> bool {
        out.is_full() || self.missing.fills_batch()
    }

    /// Reads the values that the batch's images still lack.
    pub async fn end_batch(&mut self, out: &mut Batch, db: &mut Database) -> Result<(), CaptureError> {
        self.values.shrink();
        self.missing.read_all(out, &mut self.past, db).await
    }

    pub fn self_check_status(&self) -> Json {
        json!({
            "checked": self.self_check.checked,
            "not_checked": self.self_check.not_checked,
            "ranges_checked": self.range_check.checked,
            "ranges_not_checked": self.range_check.not_checked,
        })
    }

    pub async fn compare_range(
        &mut self,
        layout: Option<&Layout>,
        read_until: Scn,
        db: &mut Database,
    ) -> Result<(), CaptureError> {
        self.range_check.compare(layout, read_until, &mut self.past, db).await
    }

    /// Adds changes until the batch is full. Returns whether the transaction has ended. `sequence` is the number of the
    /// last change that was sent.
    pub async fn read(
        &mut self,
        open: &mut OpenTransaction,
        origin: OriginRef,
        sequence: &mut u64,
        out: &mut Batch,
        db: &mut Database,
    ) -> Result<bool, CaptureError> {
        let version = open.transaction.version();
        loop {
            let change = match open.held.take() {
                Some(change) => change,
                None => match open.changes.next(&open.targets)? {
                    Some(change) => change,
                    None => return Ok(true),
                },
            };
            let index = change.row.index;
            if index >= open.next_row && self.is_full(out) {
                open.held = Some(change);
                return Ok(false);
            }
            let batch = if index >= open.next_row { Some(&mut *out) } else { None };
            let mut row = match decode(
                &change,
                &mut open.pieces,
                open.earlier.as_mut(),
                &mut self.values,
                batch,
            )? {
                Decoded::Row(row) => row,
                Decoded::Skipped => continue,
                Decoded::NeedsEarlierWrites => {
                    open.restart_with_earlier_writes()?;
                    continue;
                }
            };
            if self.self_check.wants(&row) {
                let sample = Sample {
                    row: &row,
                    change: &change,
                    transaction: &open.transaction,
                    targets: &open.targets,
                };
                Box::pin(self.self_check.check(sample, out, &mut self.past, db)).await?;
            }
            // Missing values are read now, and not at the end of the batch, if the key is among them or has changed.
            // Whether the change gives the row a new key must be known before it is added to the batch.
            let lacks_key = row
                .missing
                .iter()
                .any(|missing| row.layout.identity.contains(&missing.schema_index));
            if lacks_key || !row.missing.is_empty() && row.changes_key(out) {
                Box::pin(read_missing_values(&[&row], version, out, &mut self.past, db)).await?;
                if row.changes_key(out) {
                    ensure_after_image_is_whole(&row, out)?;
                }
                row.missing.clear();
            }

            self.range_check.note_row(&row, out);
            let mut change = to_change(&row, out).at(origin, Position { event: index, row: 0 });
            // The index is doubled, to leave room for the second half of a change that is split into a delete and an
            // insert.
            change.order = next_order(sequence, micros_of(version), 2 * index);
            if row.changes_key(out) {
                // The old and the new key may go to different Kafka partitions, so the change is sent as a delete and
                // an insert.
                change.split().into_iter().for_each(|half| out.push(half));
            } else {
                out.push(change);
            }
            open.next_row = index + 1;
            if !row.missing.is_empty() {
                self.missing.push(version, row);
            }
        }
    }
}

#[inline]
fn to_change(row: &DecodedRow, out: &mut Batch) -> Change {
    let schema = out.add_schema(&row.layout.captured.schema);
    let mut change = Change::new(
        row.op(),
        schema,
        row.before.map(|image| image.row),
        row.after.map(|image| image.row),
    );
    if row.layout.is_keyless() {
        change.hidden_key = row.after.or(row.before).and_then(|image| image.hidden_key);
    }
    change
}
