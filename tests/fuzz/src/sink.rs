//! Reading values as a sink does, which is where loose text is parsed.

use std::sync::LazyLock;

use tidewire_sdk::{Batch, Scratch, Type, Value};

static TYPES: LazyLock<Vec<Type>> = LazyLock::new(|| {
    let mut types: Vec<_> = crate::binlog::table().columns.into_iter().map(|column| column.ty).collect();
    types.dedup();
    types.push(Type::Bool);
    types
});

/// A narrow row's values are read as every type. A wide one's take turns, from a type that `turn` chooses.
pub fn read(batch: &Batch, turn: usize) {
    let (mut types, mut scratch) = (TYPES.iter().cycle().skip(turn % TYPES.len()), Scratch::default());
    for change in batch.changes() {
        for row in change.before.into_iter().chain(change.after) {
            let values = || row.values().enumerate().filter(|(_, value)| !matches!(value, Value::Null | Value::Absent));
            let each = TYPES.len().div_ceil(values().count().max(1));
            for (column, value) in values() {
                if let Value::Json(text) = value {
                    // Writers put it into their messages as it is.
                    assert!(serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok(), "{text} is not JSON");
                }
                for ty in types.by_ref().take(each) {
                    _ = change.schema.conventions_of(column).read(value, ty, &mut scratch);
                }
            }
        }
    }
}
