//! Changes that give a row another key.
//!
//! A whole row is deleted under its old key and inserted under the new one. A row that lacks a column would lose that
//! column's value, so it must be moved by an UPDATE instead.
//!
//! A move is right only after all earlier changes of both keys, and before all later ones. Two keys have that order only
//! in a topic of one partition, and only if no change is written twice. Anywhere else the record is rejected. So it is in a
//! sink with transforms, which could drop one half of the change, or give the row another key than its header has.
//!
//! A change of key can also come as two records. The delete then moves the row, and the insert updates it. The insert
//! must find the row, so that nothing is lost unnoticed if the delete has not moved it.

use tidewire_sdk::{ChangeView, Fault, Json, Op, Row, Type, Value};

use crate::options::WriteOptions;
use crate::target::{ColumnMapping, NEW_KEY_HEADER, TableMapping};

/// Whether the change is the insert of a row that has had another key. Debezium marks that by a header.
pub fn is_insert_of_key_change(change: &ChangeView<'_>) -> bool {
    change.op == Op::Insert
        && (change.counterpart.is_some() || change.headers().any(|(name, _)| name == "__debezium.oldkey"))
}

/// Returns the new key that Debezium's header gives for the delete of a key change.
pub fn new_key_in_header(change: &ChangeView<'_>) -> Option<Json> {
    let (_, text) = change.headers().find(|(name, _)| *name == NEW_KEY_HEADER)?;
    std::str::from_utf8(text).ok()?.parse().ok()
}

/// Returns one column's value in such a key. Fails unless it is an integer or text, because only those are written in the
/// same way in every header.
pub fn value_in_key<'a>(
    key: &'a Json,
    change: &ChangeView<'_>,
    mapping: &TableMapping,
    column: &ColumnMapping,
) -> Result<Value<'a>, Fault> {
    let name = &change.schema.columns()[column.source].name;
    let value = &key[name];
    let value = match mapping.target.table.columns[column.target].ty {
        Type::Int { .. } => value.as_i64().map(Value::Int),
        Type::Text => value.as_str().map(Value::Text),
        _ => None,
    };
    value.ok_or_else(|| {
        Fault::new(
            format!("it changes the key of a row that lacks a column, and its header has no usable value for {name}"),
            "Change the key in the target, and move the offset past this record and its insert",
        )
    })
}

/// Fails if the row that the change inserts under a new key lacks a value. `old_row` is the row under the old key.
pub fn ensure_whole_row(
    change: &ChangeView<'_>,
    row: Row<'_>,
    old_row: Option<Row<'_>>,
    mapping: &TableMapping,
    options: &WriteOptions,
) -> Result<(), Fault> {
    if let Some(name) = mapping.first_absent_column(row, old_row) {
        return Err(Fault::new(
            format!("it changes the row's key, and may not have the value of column {name}"),
            "Change the key in the target, and move the offset past this record. If the value really is null, set \
             value.converter.null.lobs=null",
        ));
    }
    // The insert that a source with a definition sends has the whole row, so no value of the source's stays behind.
    if change.op == Op::Insert && change.schema.conventions().has_source_definition {
        return Ok(());
    }
    ensure_all_columns_mapped(mapping, options, "it changes the row's key")
}

/// Fails if the target has a column that the schema lacks, unless the option `columns` says which columns come from the
/// source.
///
/// The schema of a schemaless record has only the columns that the record mentions, so a missing column is the only
/// sign that the record is partial. `reason` says why the whole row is needed, for the error message.
pub fn ensure_all_columns_mapped(mapping: &TableMapping, options: &WriteOptions, reason: &str) -> Result<(), Fault> {
    if options.columns.is_empty()
        && let Some(name) = mapping.first_unmapped_column()
    {
        return Err(Fault::new(
            format!("{reason}, and it has no column {name}"),
            "Have the producer send whole rows. If that column exists only in the target, list the others in columns",
        ));
    }
    Ok(())
}
