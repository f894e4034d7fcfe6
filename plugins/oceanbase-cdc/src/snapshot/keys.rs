//! Reading the row of a key that a user has asked for.

use tidewire_oceanbase_sql::{TableColumn, is_same_name};
use tidewire_sdk::{Batch, Conventions, Fault, Json, RowRef, Scratch, Type, Value, Zone};

use crate::handover::{KeyPart, RequestedKey};
use crate::schema::{CapturedTable, selection};

/// The query for the row that has this key. It fails if the key does not fit the table.
pub fn key_query(key: &RequestedKey, captured: &CapturedTable) -> Result<String, Fault> {
    let table = &captured.table;
    if captured.identity().len() != captured.key.len() {
        return Err(Fault::new(
            format!(
                "message.key.columns names columns outside the key of {}, so a delete would have no message key",
                table.name
            ),
            "Ask for the rows with where",
        ));
    }
    if key.len() != captured.key.len() {
        return Err(wrong_columns(captured));
    }
    let mut batch = Batch::default();
    let row = push_key_row(key, captured, &mut batch)?;
    let mut parts = Vec::new();
    for &index in &captured.key {
        parts.push(KeyPart::of(batch.row(row).get(index))?);
    }
    Ok(format!(
        "SELECT {} FROM {} WHERE {}",
        selection(captured, captured.kept.iter().copied()),
        table.name.quoted(),
        KeyPart::equalities(table, &parts)?
    ))
}

/// Adds a row that has the key's values, and in which every other column is absent.
pub fn push_key_row(key: &RequestedKey, captured: &CapturedTable, out: &mut Batch) -> Result<RowRef, Fault> {
    let mut conventions = Conventions::default();
    conventions.zone = Some(Zone::utc());
    let mut scratch = Scratch::default();
    for index in 0..captured.kept.len() {
        if !captured.key.contains(&index) {
            out.push_value(Value::Absent);
            continue;
        }
        let column = captured.column(index);
        let Some((_, given)) = key.iter().find(|(name, _)| is_same_name(name, &column.name)) else {
            return Err(wrong_columns(captured));
        };
        let text = text_of(given, column)?;
        let value = conventions.read(Value::Text(&text), &column.ty, &mut scratch);
        out.push_value(value.map_err(|_| wrong_value(given, column))?);
    }
    Ok(out.finish_row())
}

fn text_of(given: &Json, column: &TableColumn) -> Result<String, Fault> {
    if matches!(
        column.ty,
        Type::Enum { .. } | Type::Set { .. } | Type::Bit { .. } | Type::Float | Type::Double
    ) {
        return Err(Fault::new(
            format!("keys cannot give the {} column {}", column.ty, column.name),
            "Ask for the rows with where",
        ));
    }
    match given {
        Json::String(text) => Ok(text.clone()),
        // Any other number may have lost digits when the request was parsed.
        Json::Number(number) if number.is_i64() || number.is_u64() => Ok(number.to_string()),
        _ => Err(wrong_value(given, column)),
    }
}

fn wrong_columns(captured: &CapturedTable) -> Fault {
    let names: Vec<_> = captured.table.key_columns().map(|column| &*column.name).collect();
    Fault::new(
        format!("the key of {} is ({})", captured.table.name, names.join(", ")),
        "Give each key as an object with exactly those columns",
    )
}

fn wrong_value(given: &Json, column: &TableColumn) -> Fault {
    Fault::new(
        format!(
            "{:.80} is not a value of the {} column {}",
            given.to_string(),
            column.ty,
            column.name
        ),
        "Give a whole number or a string. Give binary in base64, and a date or time as SQL prints it",
    )
}
