//! Values that a change does not tell. A cell can keep such a one, but not if its row moves to another key.

use tidewire_sdk::{ChangeView, Fault, Type, Value};

/// Whether the column is NULL in both images, as OMS shows a large value that has not changed.
pub fn is_doubtful(change: &ChangeView<'_>, index: usize) -> bool {
    let column = &change.schema.columns()[index];
    // A cell has no type that could settle it, as a table's column has.
    let is_undeclared = column.declared.is_empty() && matches!(column.ty, Type::Unknown | Type::Text | Type::Bytes);
    let images = [change.before.or(change.counterpart), change.after];
    change.schema.conventions().null_lobs_are_unchanged
        && images.iter().all(|image| image.is_some_and(|row| row.get(index) == Value::Null))
        && (is_undeclared || column.ty.is_large(&column.declared))
}

/// For a change that writes these columns in a new place. `moved` is what it changes.
pub fn ensure_told(
    change: &ChangeView<'_>,
    moved: &str,
    mut columns: impl Iterator<Item = usize>,
) -> Result<(), Fault> {
    let Some(row) = change.after else { return Ok(()) };
    columns.try_for_each(|index| {
        let name = &change.schema.columns()[index].name;
        if row.get(index) == Value::Absent {
            let cause = format!("it changes {moved}, and has no value for {name}");
            Err(Fault::new(cause, "Have the producer send whole rows"))
        } else if is_doubtful(change, index) {
            Err(Fault::new(
                format!("it changes {moved}, and may not have the value of column {name}"),
                "If that is no TEXT, BLOB, JSON or spatial column, give its type in value.converter.columns. If it is \
                 truly null, set value.converter.null.lobs=null",
            ))
        } else {
            Ok(())
        }
    })
}
