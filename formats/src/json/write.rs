//! Writing rows as JSON objects, straight into the message.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tidewire_sdk::{ChangeView, Column, Fault, Form, Row, Schema, Type, Value, json};

use super::scan::first_special;

#[inline(always)]
pub fn string(text: &str, out: &mut Vec<u8>) {
    match first_special(text.as_bytes()) {
        None => quoted(out, |out| out.extend_from_slice(text.as_bytes())),
        Some(_) => escaped(text, out),
    }
}

#[inline(never)]
fn escaped(text: &str, out: &mut Vec<u8>) {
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
    quoted(out, |out| append_base64(&STANDARD, bytes, out));
}

pub fn append_base64(engine: &impl Engine, bytes: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    engine.encode_slice(bytes, &mut out[start..]).expect("there is just enough room");
}

/// An array of the names of the key's columns.
pub fn key_names(schema: &Schema) -> serde_json::Value {
    schema.key().iter().map(|&index| schema.columns()[index].name.as_str()).collect()
}

/// As Java prints a float or a double, which is finite.
pub fn java_number<F: ryu::Float + Into<f64> + std::fmt::UpperExp + Copy>(number: F, out: &mut Vec<u8>) {
    let size = number.into().abs();
    if size == 0.0 || (1e-3..1e7).contains(&size) {
        return out.extend_from_slice(ryu::Buffer::new().format_finite(number).as_bytes());
    }
    let text = format!("{number:E}");
    out.extend(if text.contains('.') { text } else { text.replace('E', ".0E") }.bytes());
}

/// As Kafka Connect's Jackson writes it: escapes in capitals, and two for a character beyond 16 bits.
pub fn java_string(text: &str, out: &mut Vec<u8>) {
    let is_odd =
        |character: char| character > '\u{ffff}' || matches!(character, '\0'..='\x07' | '\x0b' | '\x0e'..='\x1f');
    if !text.contains(is_odd) {
        return string(text, out);
    }
    quoted(out, |out| {
        for character in text.chars() {
            if is_odd(character) {
                character
                    .encode_utf16(&mut [0; 2])
                    .iter()
                    .for_each(|unit| out.extend(format!("\\u{unit:04X}").bytes()));
            } else {
                unquoted(out, |out| string(character.encode_utf8(&mut [0; 4]), out));
            }
        }
    });
}

/// What `write` appends, less the quotes if it is a string.
pub fn unquoted<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    let outcome = write(out);
    if out.get(start) == Some(&b'"') {
        out.remove(start);
        out.pop();
    }
    outcome
}

/// A value whose spelling needs no type.
#[inline]
pub fn plain(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
    json::write(value, &Type::Text, b' ', out)
}

/// Some of a schema's columns, with their names escaped once.
pub struct Members(Vec<(usize, Vec<u8>)>);

impl Members {
    pub fn all(schema: &Schema) -> Self {
        Self::new(schema, 0..schema.columns().len(), string)
    }

    pub fn key(schema: &Schema) -> Self {
        Self::key_as(schema, string)
    }

    /// The key's, under other names.
    pub fn key_as(schema: &Schema, write_name: impl Fn(&str, &mut Vec<u8>)) -> Self {
        Self::new(schema, schema.key().iter().copied(), write_name)
    }

    fn new(schema: &Schema, columns: impl Iterator<Item = usize>, write_name: impl Fn(&str, &mut Vec<u8>)) -> Self {
        let member = |column: usize| {
            let mut prefix = Vec::new();
            write_name(&schema.columns()[column].name, &mut prefix);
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
        spell: impl Spell,
    ) -> Result<(), Fault> {
        let Some(row) = row else { return plain(Value::Null, out) };
        out.push(b'{');
        self.write_open(schema, |column| row.get(column), out, spell).map(|()| close(out))
    }

    /// The same for a whole key or value, which may be [bare](Form::Bare).
    #[inline]
    pub fn write_whole(&self, change: &ChangeView<'_>, out: &mut Vec<u8>, mut spell: impl Spell) -> Result<(), Fault> {
        match (change.schema.presentation().form, change.keyed_row(), change.schema.columns()) {
            (Form::Bare, Some(row), [column]) => spell(row.get(0), column, out),
            (_, row, _) => self.write(change.schema, row, out, spell),
        }
    }

    /// The old values of the columns that an update has changed.
    pub fn write_changed(&self, change: &ChangeView<'_>, out: &mut Vec<u8>, spell: impl Spell) -> Result<(), Fault> {
        let changed =
            |column| match change.before.zip(change.after).map(|(old, new)| (old.get(column), new.get(column))) {
                Some((old, new)) if old != new && new != Value::Absent => old,
                _ => Value::Absent,
            };
        out.push(b'{');
        self.write_open(change.schema, changed, out, spell).map(|()| close(out))
    }

    /// Members with a comma after each, and no braces.
    #[inline(always)]
    pub fn write_open<'a>(
        &self,
        schema: &Schema,
        value_of: impl Fn(usize) -> Value<'a>,
        out: &mut Vec<u8>,
        mut spell: impl Spell,
    ) -> Result<(), Fault> {
        for (index, prefix) in &self.0 {
            let (value, column) = (value_of(*index), &schema.columns()[*index]);
            if !matches!(value, Value::Absent) {
                out.extend_from_slice(prefix);
                spell(value, column, out).map_err(|fault| fault.at(format_args!("column {}", column.name)))?;
                out.push(b',');
            }
        }
        Ok(())
    }
}

/// Ends an object whose members each end in a comma.
#[inline]
pub fn close(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

/// Appends one value as JSON.
pub trait Spell: FnMut(Value<'_>, &Column, &mut Vec<u8>) -> Result<(), Fault> {}

impl<F: FnMut(Value<'_>, &Column, &mut Vec<u8>) -> Result<(), Fault>> Spell for F {}
