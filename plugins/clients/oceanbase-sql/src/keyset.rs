//! Selecting rows by their place in an order of several columns.

use tidewire_sdk::{BinaryText, Conventions, Fault, Scratch, Type, Value, Zone};

use crate::{Dialect, TableColumn};

#[derive(Clone, Copy)]
pub enum Bound {
    After,
    UpTo,
}

/// Compares quoted columns with literals, for as many as there are of both. It is spelled out, because MySQL does not
/// use an index for a comparison of rows, and Oracle has none.
pub fn keyset(columns: &[String], bound: Bound, literals: &[String]) -> Option<String> {
    let (beyond, last) = match bound {
        Bound::After => (">", ">"),
        Bound::UpTo => ("<", "<="),
    };
    columns.iter().zip(literals).rev().fold(None, |rest, (column, value)| {
        Some(match rest {
            None => format!("{column} {last} {value}"),
            Some(rest) => format!("({column} {beyond} {value} OR {column} = {value} AND {rest})"),
        })
    })
}

/// A value's place in its column's order, as text that can be stored. `None` for NULL, which has none.
pub fn place_of(value: Value<'_>, ty: &Type) -> Option<String> {
    let mut clock = Vec::new();
    Some(match value {
        Value::Null | Value::Absent => return None,
        Value::Text(text) | Value::Json(text) => text.to_owned(),
        Value::Bytes(bytes) => hex::encode(bytes),
        // An ENUM or SET sorts by its number, but compares with a string by its label.
        Value::Enum(number, _) => number.to_string(),
        _ if value.write_temporal(ty, b' ', &mut clock).is_some() => String::from_utf8_lossy(&clock).into_owned(),
        _ => value.to_string(),
    })
}

/// The literal for such a place. It is read as the column's type, so stored text is never run as it stands.
pub fn literal_of_place(place: &str, column: &TableColumn, dialect: Dialect) -> Result<String, Fault> {
    let ty = match &column.ty {
        Type::Enum { .. } | Type::Set { .. } | Type::Bit { .. } => &Type::Int { bytes: 8, unsigned: true },
        ty => ty,
    };
    let mut conventions = Conventions::default();
    (conventions.binary, conventions.zone) = (BinaryText::Hex, Some(Zone::utc()));
    dialect.literal(conventions.read(Value::Text(place), ty, &mut Scratch::default())?)
}
