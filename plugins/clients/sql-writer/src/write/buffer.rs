//! Decides which writes a change needs, and renders their literals into one reused buffer.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashSet;
use tidewire_sdk::{ChangeView, Consumed, Conventions, Fault, Op, Row, Timestamp, Type, Value};

use super::key_change::{
    ensure_all_columns_mapped, ensure_whole_row, is_insert_of_key_change, new_key_in_header, value_in_key,
};
use super::row::{Cell, Write, WriteKind};
use crate::literal::{LiteralEncoder, LiteralUse};
use crate::options::{WriteMode, WriteOptions};
use crate::target::{ColumnMapping, KeyMatch, TableMapping, Target};

/// The most capacity that a buffer keeps between batches. Buffers are reused because a new one for each batch would
/// fragment the heap, and so take more memory.
pub const MAX_REUSED_BYTES: usize = 2 << 20;

/// Why a change cannot be written.
#[derive(Debug)]
pub struct RenderError {
    pub fault: Fault,
    /// If a value does not fit its target column, this is the index of that value's column in the change's schema.
    pub source_column: Option<usize>,
}

impl From<Fault> for RenderError {
    fn from(fault: Fault) -> Self {
        Self {
            fault,
            source_column: None,
        }
    }
}

/// A range of [`WriteBuffer::cells`].
type CellRange = Range<usize>;

/// A [`Write`] that borrows nothing, so that the buffer can still grow.
struct BufferedWrite {
    kind: WriteKind,
    target: Arc<Target>,
    key: CellRange,
    key_match: KeyMatch,
    values: CellRange,
    input: usize,
}

/// The writes of one batch, in the order of its changes.
#[derive(Default)]
pub struct WriteBuffer {
    /// All literals, each followed by a comma.
    text: Vec<u8>,
    cells: Vec<Cell>,
    writes: Vec<BufferedWrite>,
    encoder: LiteralEncoder,
    /// The hashes of the topics whose changes are written once each, and all in their order.
    ordered_topics: HashSet<u64>,
}

impl WriteBuffer {
    pub fn new(options: &WriteOptions) -> Self {
        let mut buffer = Self::default();
        buffer.encoder.stores_empty_as_null = options.stores_empty_as_null;
        buffer
    }

    /// Sets the topics whose changes are written once each, and all in their order. Only their rows can be moved to
    /// another key.
    pub fn set_ordered_topics<'t>(&mut self, topics: impl Iterator<Item = &'t str>) {
        self.ordered_topics = topics.map(Consumed::hash_of_topic).collect();
    }

    /// Removes all writes. It keeps the memory, except for what a very large row has added.
    pub fn clear(&mut self) {
        self.text.clear();
        self.text.shrink_to(MAX_REUSED_BYTES);
        self.cells.clear();
        self.writes.clear();
        self.encoder.release_memory();
    }

    /// Returns all writes, in the order in which they were added.
    pub fn writes(&self) -> Vec<Write<'_>> {
        let writes = self.writes.iter().map(|write| Write {
            kind: write.kind,
            target: &write.target,
            key: &self.cells[write.key.clone()],
            key_match: write.key_match,
            values: Cow::Borrowed(&self.cells[write.values.clone()]),
            input: write.input,
            text: &self.text,
        });
        writes.collect()
    }

    /// Adds the writes of `change`, whose index in its batch is `input`. After an error the buffer may hold a part of
    /// the change, so it must be cleared before any write is run.
    pub fn add(
        &mut self,
        input: usize,
        change: &ChangeView<'_>,
        mapping: &TableMapping,
        options: &WriteOptions,
    ) -> Result<(), RenderError> {
        let is_insert_mode = options.mode == WriteMode::Insert;
        if change.op == Op::Tombstone {
            // Skip a tombstone in insert mode, or if it lacks the target's key and so cannot identify a row. In the
            // second case, the delete record before the tombstone has already removed the row.
            let has_targets_key = change.before.is_some_and(|row| mapping.key_of(row).is_some());
            if is_insert_mode || !has_targets_key {
                return Ok(());
            }
        }
        let is_new_row = matches!(change.op, Op::Read | Op::Insert);
        if is_insert_mode {
            self.add_insert(input, change, mapping)
        } else if mapping.target.has_key() {
            self.add_keyed(input, change, mapping, options)
        } else if is_new_row {
            self.add_insert(input, change, mapping)
        } else {
            self.add_keyless(input, change, mapping, options)
        }
    }

    fn add_insert(&mut self, input: usize, change: &ChangeView<'_>, mapping: &TableMapping) -> Result<(), RenderError> {
        let Some(row) = change.after else {
            let remedy = "Filter deletes out, or choose another write.mode";
            return Err(Fault::new("it is a delete, and write.mode is insert", remedy).into());
        };
        let key = match mapping.key_of(row) {
            Some(key) => self.render_columns(mapping, key.iter(), row, LiteralUse::Compared)?,
            None => 0..0,
        };
        let values = self.render_values(mapping, row, change.before)?;
        self.push(WriteKind::Insert, mapping, key, KeyMatch::Any, values, input);
        Ok(())
    }

    /// Adds a delete of the old key, an upsert of the new key, or both if the change gives the row another key. A row
    /// that lacks a value is moved to its new key instead.
    fn add_keyed(
        &mut self,
        input: usize,
        change: &ChangeView<'_>,
        mapping: &TableMapping,
        options: &WriteOptions,
    ) -> Result<(), RenderError> {
        // An update may come without its old key, which means that the key has not changed.
        let before = change
            .before
            .filter(|&row| change.after.is_none() || mapping.key_of(row).is_some());
        let old_key = before.map(|row| self.render_key(mapping, row)).transpose()?;
        let new_key = change.after.map(|row| self.render_key(mapping, row)).transpose()?;
        let deleted_key = match (old_key, &new_key) {
            (Some(old_key), Some(new_key)) if self.literals(&old_key).eq(self.literals(new_key)) => None,
            (old_key, _) => old_key,
        };

        if let Some((key, row)) = new_key.clone().zip(change.after)
            && (deleted_key.is_some() || is_insert_of_key_change(change))
        {
            let old_row = change.counterpart.or(before).or(change.after);
            if let Err(fault) = ensure_whole_row(change, row, old_row, mapping, options) {
                if !self.can_move(change, mapping) {
                    return Err(fault.into());
                }
                let values = self.render_values(mapping, row, old_row)?;
                let key = deleted_key.unwrap_or(key);
                self.push(
                    WriteKind::Update,
                    mapping,
                    key,
                    mapping.delete_match(change),
                    values,
                    input,
                );
                return Ok(());
            }
        }

        if let Some(key) = deleted_key {
            match self.render_key_to_move_to(change, mapping, options)? {
                Some(values) => self.push(
                    WriteKind::Update,
                    mapping,
                    key,
                    mapping.delete_match(change),
                    values,
                    input,
                ),
                None => self.add_delete(input, change, mapping, key)?,
            }
        }
        if let Some((key, row)) = new_key.zip(change.after) {
            let values = self.render_values(mapping, row, change.before)?;
            self.push(
                WriteKind::Upsert,
                mapping,
                key,
                mapping.key_comparison.upsert_match,
                values,
                input,
            );
        }
        Ok(())
    }

    fn can_move(&self, change: &ChangeView<'_>, mapping: &TableMapping) -> bool {
        // A source that sends definitions can leave out either half of a key change during a snapshot.
        !change.schema.conventions().has_source_definition
            && mapping.target.soft_delete_column.is_none()
            && change
                .consumed
                .is_some_and(|record| self.ordered_topics.contains(&record.topic_hash))
    }

    /// Returns the cells of the row's new key, if the change is the delete of a key change that must move its row.
    fn render_key_to_move_to(
        &mut self,
        change: &ChangeView<'_>,
        mapping: &TableMapping,
        options: &WriteOptions,
    ) -> Result<Option<CellRange>, RenderError> {
        let (Op::Delete, Some(old_row)) = (change.op, change.before) else {
            return Ok(None);
        };
        // A tombstone does not show which columns its row has.
        if !self.can_move(change, mapping) || change.consumed.is_some_and(|record| record.is_tombstone) {
            return Ok(None);
        }
        let start = self.cells.len();
        let is_partial = |row| ensure_whole_row(change, row, Some(old_row), mapping, options).is_err();
        if let Some(new_row) = change.counterpart {
            if !is_partial(new_row) {
                return Ok(None);
            }
            self.render_key(mapping, new_row)?;
        } else {
            let Some(new_key) = new_key_in_header(change).filter(|_| is_partial(old_row)) else {
                return Ok(None);
            };
            for column in mapping.key_of(old_row).unwrap_or_default() {
                let value = value_in_key(&new_key, change, mapping, column)?;
                self.render_cell(
                    &mapping.target,
                    column.target,
                    value,
                    Conventions::default(),
                    LiteralUse::Stored,
                )?;
            }
        }
        self.cells[start..].sort_by_key(|cell| cell.column);
        Ok(Some(start..self.cells.len()))
    }

    fn add_delete(
        &mut self,
        input: usize,
        change: &ChangeView<'_>,
        mapping: &TableMapping,
        key: CellRange,
    ) -> Result<(), Fault> {
        let key_match = mapping.delete_match(change);
        let Some(column) = mapping.target.soft_delete_column else {
            self.push(WriteKind::Delete, mapping, key, key_match, 0..0, input);
            return Ok(());
        };
        let source_time = change.source().time;
        let deleted_at = if source_time.0 > 0 {
            source_time
        } else {
            Timestamp::now()
        };
        let start = self.cells.len();
        self.render_soft_delete_cell(&mapping.target, column, Some(deleted_at))?;
        self.push(
            WriteKind::SoftDelete,
            mapping,
            key,
            key_match,
            start..self.cells.len(),
            input,
        );
        Ok(())
    }

    /// Adds an update or a delete for a table with no key. This needs exactly-once, because a repeated write would
    /// change a second row that equals the first.
    fn add_keyless(
        &mut self,
        input: usize,
        change: &ChangeView<'_>,
        mapping: &TableMapping,
        options: &WriteOptions,
    ) -> Result<(), RenderError> {
        let cause = format!(
            "{} has no key by which to update or delete a row",
            mapping.target.table.name
        );
        if !options.is_exactly_once || mapping.target.soft_delete_column.is_some() {
            let remedy =
                "Give the table a primary key. Without soft deletes, delivery.guarantee=exactly-once needs none";
            return Err(Fault::new(cause, remedy).into());
        }
        let is_whole_row = |row: &Row<'_>| {
            !change.is_key_only() && !mapping.columns.is_empty() && mapping.first_absent_column(*row, None).is_none()
        };
        let Some(before) = change.before.filter(is_whole_row) else {
            let cause = format!("{cause}, and the change lacks the old row");
            return Err(Fault::new(cause, "Give the table a primary key").into());
        };
        ensure_all_columns_mapped(mapping, options, &cause)?;
        let key = self.render_columns(mapping, mapping.columns.iter(), before, LiteralUse::Compared)?;
        match change.after {
            Some(row) => {
                let values = self.render_values(mapping, row, change.before)?;
                self.push(WriteKind::UpdateOne, mapping, key, KeyMatch::Bytes, values, input);
            }
            None => self.push(WriteKind::DeleteOne, mapping, key, KeyMatch::Bytes, 0..0, input),
        }
        Ok(())
    }

    fn push(
        &mut self,
        kind: WriteKind,
        mapping: &TableMapping,
        key: CellRange,
        key_match: KeyMatch,
        values: CellRange,
        input: usize,
    ) {
        self.writes.push(BufferedWrite {
            kind,
            target: mapping.target.clone(),
            key,
            key_match,
            values,
            input,
        });
    }

    fn literals(&self, cells: &CellRange) -> impl Iterator<Item = &[u8]> {
        self.cells[cells.clone()]
            .iter()
            .map(|cell| &self.text[cell.text.clone()])
    }

    fn render_key(&mut self, mapping: &TableMapping, row: Row<'_>) -> Result<CellRange, RenderError> {
        let Some(key) = mapping.key_of(row) else {
            let table = &mapping.target.table;
            let names: Vec<_> = table.key_columns().map(|column| &*column.name).collect();
            return Err(Fault::new(
                format!(
                    "it has no value for the key of {}, which is ({})",
                    table.name,
                    names.join(", ")
                ),
                "Give the target the same primary key as the source, or set primary-key",
            )
            .into());
        };
        mapping.key_comparison.ensure_reversible(row, &mapping.target)?;
        self.render_columns(mapping, key.iter(), row, LiteralUse::Compared)
    }

    /// Renders the columns that `row` has a value for, and returns the range of the new cells. If the target has a
    /// soft-delete column, one more cell marks the row as not deleted.
    fn render_values(
        &mut self,
        mapping: &TableMapping,
        row: Row<'_>,
        before: Option<Row<'_>>,
    ) -> Result<CellRange, RenderError> {
        let given = mapping.columns.iter().filter(|column| column.has_value(row, before));
        let cells = self.render_columns(mapping, given, row, LiteralUse::Stored)?;
        if cells.is_empty() {
            let cause = format!("it has no value for any column of {}", mapping.target.table.name);
            return Err(Fault::new(cause, "Correct table-name, or the record").into());
        }
        if let Some(column) = mapping.target.soft_delete_column {
            self.render_soft_delete_cell(&mapping.target, column, None)?;
            self.cells[cells.start..].sort_by_key(|cell| cell.column);
        }
        Ok(cells.start..self.cells.len())
    }

    #[inline]
    fn render_columns<'m>(
        &mut self,
        mapping: &TableMapping,
        columns: impl Iterator<Item = &'m ColumnMapping>,
        row: Row<'_>,
        literal_use: LiteralUse,
    ) -> Result<CellRange, RenderError> {
        let start = self.cells.len();
        for column in columns {
            let value = row.get(column.source);
            self.render_cell(&mapping.target, column.target, value, column.conventions, literal_use)
                .map_err(|fault| RenderError {
                    fault,
                    source_column: Some(column.source),
                })?;
        }
        Ok(start..self.cells.len())
    }

    /// Renders the soft-delete column for a row that was deleted at `deleted_at`, or for a live row if that is `None`.
    fn render_soft_delete_cell(
        &mut self,
        target: &Target,
        column: usize,
        deleted_at: Option<Timestamp>,
    ) -> Result<(), Fault> {
        let truncated = |precision: u8| {
            let unit_micros = 10_i64.pow(6 - u32::from(precision.min(6)));
            deleted_at.map(|time| Timestamp(time.0 - time.0 % unit_micros))
        };
        let value = match target.table.columns[column].ty {
            Type::DateTime { precision } => truncated(precision)
                .and_then(Timestamp::to_utc)
                .map_or(Value::Null, Value::DateTime),
            Type::Timestamp { precision } => truncated(precision).map_or(Value::Null, Value::Timestamp),
            _ => Value::Int(deleted_at.is_some().into()),
        };
        self.render_cell(target, column, value, Conventions::default(), LiteralUse::Stored)
    }

    #[inline]
    fn render_cell(
        &mut self,
        target: &Target,
        column: usize,
        value: Value<'_>,
        conventions: Conventions,
        literal_use: LiteralUse,
    ) -> Result<(), Fault> {
        let table = &target.table;
        let start = self.text.len();
        self.encoder
            .encode(value, conventions, target, column, literal_use, &mut self.text)
            .map_err(|fault| fault.at(format_args!("column {} of {}", table.columns[column].name, table.name)))?;
        self.cells.push(Cell {
            column,
            text: start..self.text.len(),
        });
        self.text.push(b',');
        Ok(())
    }
}
