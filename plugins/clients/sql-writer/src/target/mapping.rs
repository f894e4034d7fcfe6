//! Which column of a change's schema goes to which column of the target table.

use std::collections::HashMap;
use std::sync::Arc;

use tidewire_sdk::{ChangeView, Fault, Op, Row, Schema, Value, did_you_mean};

use super::column_mapping::ColumnMapping;
use super::column_notes::has_former_name;
use super::keys::{KeyComparison, KeyMatch, inexact_collation};
use super::table::Target;

/// The header by which Debezium marks the delete of a key change, and its tombstone.
pub(crate) const NEW_KEY_HEADER: &str = "__debezium.newkey";

/// The mapping of one schema to one target. It is made once, and used for every row of that schema.
pub struct TableMapping {
    pub target: Arc<Target>,
    /// The columns that are written, in the target's order. Generated columns are left out.
    pub columns: Vec<ColumnMapping>,
    /// The columns of the target's key. It is `None` if the target has no key, or the schema lacks a part of it.
    key: Option<Vec<ColumnMapping>>,
    pub(crate) key_comparison: KeyComparison,
    /// Whether the target's key has text that its collation equates with other bytes.
    has_inexact_key: bool,
    /// The indexes of the schema's columns that the target lacks.
    pub unknown_columns: Vec<usize>,
}

impl TableMapping {
    /// Maps each column of `schema` to the target's column of the same name in any letter case, or else to a renamed
    /// column that once had the name. Fails if two columns map to the same one, if one maps to the soft-delete column,
    /// or if the target's key could take two of the source's rows for one.
    pub(crate) fn new(schema: &Schema, target: Arc<Target>) -> Result<Self, Fault> {
        let table = &target.table;
        let by_name: HashMap<_, _> = table
            .columns
            .iter()
            .enumerate()
            .map(|(index, column)| (column.name.to_lowercase(), index))
            .collect();
        let mut source_of_column = vec![None; table.columns.len()];
        let mut unknown_columns = Vec::new();
        for (source, column) in schema.columns().iter().enumerate() {
            let same_name = by_name.get(&column.name.to_lowercase()).copied();
            let Some(index) = same_name.or_else(|| find_renamed_column(&target, schema, &column.name)) else {
                unknown_columns.push(source);
                continue;
            };
            if source_of_column[index].is_some() {
                let cause = format!("two of its columns are named {}, apart from letter case", column.name);
                return Err(Fault::new(cause, "Rename one of the two columns at the source"));
            }
            if target.soft_delete_column == Some(index) {
                let cause = format!(
                    "it has a column {}, which the target uses to mark soft deletes",
                    column.name
                );
                return Err(Fault::new(
                    cause,
                    "Set soft-delete.column to another column, or leave this one out of columns",
                ));
            }
            source_of_column[index] = Some(source);
        }

        let map_column = |index: usize| {
            let source = source_of_column[index]?;
            let column = &table.columns[index];
            Some(ColumnMapping {
                target: index,
                source,
                conventions: schema.conventions_of(source),
                null_may_mean_unchanged: schema.conventions().null_lobs_are_unchanged
                    && column.ty.is_lob(&column.declared),
            })
        };
        let writable = (0..table.columns.len()).filter(|&index| !table.columns[index].generated);
        let columns = writable.filter_map(map_column).collect();
        let key: Option<Vec<_>> = if target.has_key() {
            table.key.iter().copied().map(map_column).collect()
        } else {
            None
        };
        // If the schema lacks a part of the target's key, none of its rows can be written.
        let key_comparison = match &key {
            Some(key) => KeyComparison::new(schema, &target, key)?,
            None => KeyComparison::default(),
        };
        let has_inexact_key = table
            .key_columns()
            .any(|column| inexact_collation(column, target.dialect).is_some());
        Ok(Self {
            target,
            columns,
            key,
            key_comparison,
            has_inexact_key,
            unknown_columns,
        })
    }

    /// Fails if the schema has a column that the target lacks.
    pub fn ensure_no_unknown_column(&self, schema: &Schema) -> Result<(), Fault> {
        let Some(&source) = self.unknown_columns.first() else {
            return Ok(());
        };
        let table = &self.target.table;
        let name = &schema.columns()[source].name;
        let hint = did_you_mean(name, table.columns.iter().map(|column| &*column.name)).unwrap_or_default();
        let remedy =
            format!("{hint} Add it, or set unknown-columns=ignore or, in the oceanbase sink, auto.evolve=true");
        Err(Fault::new(
            format!("{} has no column {name}", table.name),
            remedy.trim_start(),
        ))
    }

    /// Returns the columns of the target's key, if `row` has a value other than NULL for each of them.
    #[inline]
    pub fn key_of(&self, row: Row<'_>) -> Option<&[ColumnMapping]> {
        let is_given = |column: &ColumnMapping| !matches!(row.get(column.source), Value::Absent | Value::Null);
        self.key.as_deref().filter(|key| key.iter().all(is_given))
    }

    /// Returns which row the change deletes, if it deletes one.
    ///
    /// When a key changes from `bob` to `Bob`, the delete and the insert may be in different partitions, and the insert may
    /// come first. So a delete matches the bytes of its key. The exception is another producer's delete that has nothing
    /// but a key. Such a key may not have been read from the row, and so may be spelled in another way.
    #[inline]
    pub(crate) fn delete_match(&self, change: &ChangeView<'_>) -> KeyMatch {
        if !self.has_inexact_key {
            return KeyMatch::Any;
        }
        let has_only_key = change.consumed.is_some_and(|record| record.is_tombstone)
            || self.columns.len() <= self.target.table.key.len();
        let is_from_row = change.schema.conventions().has_source_definition
            || change.headers().any(|(name, _)| name == NEW_KEY_HEADER);
        if change.op == Op::Delete && has_only_key && !is_from_row {
            KeyMatch::Any
        } else {
            KeyMatch::Bytes
        }
    }

    /// Returns the name of the first writable column of the target that the schema lacks.
    pub fn first_unmapped_column(&self) -> Option<&str> {
        for (index, column) in self.target.table.columns.iter().enumerate() {
            let is_mapped = self
                .columns
                .binary_search_by_key(&index, |mapped| mapped.target)
                .is_ok();
            if !is_mapped && !column.generated && self.target.soft_delete_column != Some(index) {
                return Some(&column.name);
            }
        }
        None
    }

    /// Returns the name of the first mapped column for which `row` gives no value. `before` is the row that `row` replaces.
    pub fn first_absent_column(&self, row: Row<'_>, before: Option<Row<'_>>) -> Option<&str> {
        let absent = self.columns.iter().find(|column| !column.has_value(row, before))?;
        Some(&self.target.table.columns[absent.target].name)
    }
}

/// Returns the index of the target's column that was once named `former_name`. Returns `None` if there is none, or if
/// the schema also has that column under its present name.
fn find_renamed_column(target: &Target, schema: &Schema, former_name: &str) -> Option<usize> {
    (0..target.table.columns.len()).find(|&index| {
        has_former_name(&target.attributes[index].comment, former_name)
            && schema.position(&target.table.columns[index].name).is_none()
    })
}
