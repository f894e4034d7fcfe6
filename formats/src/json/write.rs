//! Writing rows as JSON objects, straight into the message.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tidewire_sdk::{Column, Fault, Row, Schema, Value};

#[inline]
pub fn string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a Vec takes any bytes");
}

/// Empty text is null.
pub fn optional_string(text: &str, out: &mut Vec<u8>) {
    if text.is_empty() { out.extend_from_slice(b"null") } else { string(text, out) }
}

#[inline]
pub fn integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// A string whose contents need no escaping.
#[inline]
pub fn quoted(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    write(out);
    out.push(b'"');
}

pub fn base64(bytes: &[u8], out: &mut Vec<u8>) {
    quoted(out, |out| out.extend_from_slice(STANDARD.encode(bytes).as_bytes()));
}

/// The values that every format spells alike.
#[inline]
pub fn plain(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
        Value::Int(number) => integer(number, out),
        Value::UInt(number) => integer(number, out),
        Value::F32(number) if number.is_finite() => out.extend(ryu::Buffer::new().format_finite(number).bytes()),
        Value::F64(number) if number.is_finite() => out.extend(ryu::Buffer::new().format_finite(number).bytes()),
        Value::Number(digits) => out.extend_from_slice(digits.as_bytes()),
        Value::Text(text) | Value::Json(text) | Value::Enum(_, text) => string(text, out),
        _ => return Err(Fault::new(format!("JSON cannot hold {:.80}", value.to_string()), "Correct the value")),
    }
    Ok(())
}

/// Some of a schema's columns, with their names escaped once.
pub struct Members(Vec<(usize, Vec<u8>)>);

impl Members {
    pub fn all(schema: &Schema) -> Self {
        Self::new(schema, 0..schema.columns().len())
    }

    pub fn key(schema: &Schema) -> Self {
        Self::new(schema, schema.key().iter().copied())
    }

    fn new(schema: &Schema, columns: impl Iterator<Item = usize>) -> Self {
        let member = |column: usize| {
            let mut prefix = Vec::new();
            string(&schema.columns()[column].name, &mut prefix);
            prefix.push(b':');
            (column, prefix)
        };
        Self(columns.map(member).collect())
    }

    /// Writes null for no row. An absent value is left out.
    #[inline]
    pub fn write(
        &self,
        schema: &Schema,
        row: Option<Row<'_>>,
        out: &mut Vec<u8>,
        spell: impl Fn(Value<'_>, &Column, &mut Vec<u8>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some(row) = row else { return plain(Value::Null, out) };
        out.push(b'{');
        for (index, prefix) in &self.0 {
            let (value, column) = (row.get(*index), &schema.columns()[*index]);
            if !matches!(value, Value::Absent) {
                out.extend_from_slice(prefix);
                spell(value, column, out).map_err(|fault| fault.at(format_args!("column {}", column.name)))?;
                out.push(b',');
            }
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
        Ok(())
    }
}
