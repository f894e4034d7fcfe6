//! Reading JSON objects as rows. Values stay borrowed from the message, and numbers keep their digits.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tidewire_sdk::{Batch, Change, Column, Conventions, Fault, Op, RowRef, Schema, Scratch, Type, Value};

/// The most that a MySQL or OceanBase table can have.
const MAX_COLUMNS: usize = 4096;
const SCHEMAS_KEPT: usize = 4096;

/// A string that is borrowed unless it has escapes.
#[derive(Default, Deserialize, PartialEq)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

pub fn unreadable(format: &str, why: impl fmt::Display) -> Fault {
    Fault::new(format!("it is not {format}: {:.200}", why.to_string()), "Set value.converter to the topic's format")
}

/// The types that a message's own schema gives its columns.
pub struct Declared {
    /// Differs between any two of these.
    pub id: u64,
    pub types: HashMap<String, Type>,
    /// How the values of those types are spelled.
    pub conventions: Conventions,
}

/// One change, as a format's envelope has it.
pub struct Images<'a, 'e> {
    pub op: Op,
    pub database: &'e str,
    pub table: &'e str,
    pub before: Option<&'a RawValue>,
    pub after: Option<&'a RawValue>,
    pub declared: Option<&'e Declared>,
}

type Object<'a> = Vec<(Text<'a>, &'a RawValue)>;

/// Room for the members of two images, reused over one batch of messages.
#[derive(Default)]
pub struct Objects<'a> {
    before: Object<'a>,
    after: Object<'a>,
}

/// Gives every message with the same table and column list the same [`Schema`].
pub struct RowReader {
    conventions: Conventions,
    schemas: HashMap<Vec<u8>, Arc<Schema>>,
    signature: Vec<u8>,
    scratch: Scratch,
}

impl RowReader {
    /// `conventions` are those of the values that have no declared type.
    pub fn new(conventions: Conventions) -> Self {
        Self { conventions, schemas: HashMap::new(), signature: Vec::new(), scratch: Scratch::default() }
    }

    pub fn push<'a>(
        &mut self,
        images: &Images<'a, '_>,
        input: usize,
        objects: &mut Objects<'a>,
        out: &mut Batch,
    ) -> Result<Arc<Schema>, Fault> {
        let needed = if matches!(images.op, Op::Delete | Op::Tombstone) { images.before } else { images.after };
        if needed.is_none() {
            return Err(unreadable("a change", "it lacks the row that its operation is about"));
        }
        read_object(images.before, &mut objects.before)?;
        read_object(images.after, &mut objects.after)?;
        let schema = self.schema(images, objects);
        let mut image =
            |raw: Option<&RawValue>, object| raw.map(|_| self.push_row(object, &schema, images.declared, out));
        let before = image(images.before, &objects.before).transpose()?;
        let after = image(images.after, &objects.after).transpose()?;
        let change = Change::new(images.op, out.add_schema(&schema), before, after);
        out.push(change.decoded_from(input));
        Ok(schema)
    }

    fn schema(&mut self, images: &Images<'_, '_>, Objects { before, after }: &Objects<'_>) -> Arc<Schema> {
        let names = || after.iter().chain(before).map(|(name, _)| &*name.0);
        self.signature.clear();
        self.signature.extend(images.declared.map_or(0, |declared| declared.id).to_le_bytes());
        let is_repeated = before.iter().map(|member| &member.0).eq(after.iter().map(|member| &member.0));
        let listed = after.len() + if is_repeated { 0 } else { before.len() };
        for name in [images.database, images.table].into_iter().chain(names().take(listed)) {
            self.signature.extend_from_slice(name.as_bytes());
            // No UTF-8 has this byte.
            self.signature.push(0xff);
        }
        if let Some(schema) = self.schemas.get(&self.signature) {
            return schema.clone();
        }

        let mut seen = std::collections::HashSet::new();
        let column = |name: &str| {
            let declared = images.declared.and_then(|declared| declared.types.get(name));
            Column::new(name, declared.cloned().unwrap_or(Type::Unknown), true)
        };
        let columns = names().filter(|name| seen.insert(*name)).map(column).collect();
        let mut conventions = self.conventions;
        if images.declared.is_some() {
            // Unscaled numbers have been read by then, and what is left as text is digits.
            (conventions.unscaled_decimals, conventions.unscaled_integers) = (false, false);
        }
        let schema =
            Arc::new(Schema::new(images.database, images.table, columns, Vec::new()).with_conventions(conventions));
        if self.schemas.len() == SCHEMAS_KEPT {
            self.schemas.clear();
        }
        self.schemas.insert(self.signature.clone(), schema.clone());
        schema
    }

    fn push_row(
        &mut self,
        object: &Object<'_>,
        schema: &Schema,
        declared: Option<&Declared>,
        out: &mut Batch,
    ) -> Result<RowRef, Fault> {
        let columns = schema.columns();
        let mut by_name = None;
        if !object.iter().map(|(name, _)| &*name.0).eq(columns.iter().map(|column| &*column.name)) {
            let members: HashMap<_, _> = object.iter().map(|(name, raw)| (&*name.0, *raw)).collect();
            if members.len() < object.len() {
                return Err(unreadable("a row", "it has two members with one name"));
            }
            by_name = Some(members);
        }
        let pushed = columns.iter().enumerate().try_for_each(|(index, column)| {
            let raw = by_name.as_ref().map_or_else(|| Some(object[index].1), |by| by.get(&*column.name).copied());
            self.push_value(raw, &column.ty, declared, out)
                .map_err(|fault| fault.at(format_args!("column {}", column.name)))
        });
        // Even after a fault, or these values would begin the next row.
        let row = out.finish_row();
        pushed.map(|()| row)
    }

    fn push_value(
        &mut self,
        raw: Option<&RawValue>,
        ty: &Type,
        declared: Option<&Declared>,
        out: &mut Batch,
    ) -> Result<(), Fault> {
        let unescaped: String;
        let json = raw.map_or("", RawValue::get);
        let value = match json.as_bytes().first() {
            None => Value::Absent,
            Some(b'n') => Value::Null,
            Some(b't') => Value::Bool(true),
            Some(b'f') => Value::Bool(false),
            Some(b'{' | b'[') => Value::Json(json),
            Some(b'"') if json.contains('\\') => {
                unescaped = serde_json::from_str(json).map_err(|error| unreadable("a string", error))?;
                Value::Text(&unescaped)
            }
            Some(b'"') => Value::Text(&json[1..json.len() - 1]),
            Some(_) => Value::Number(json),
        };
        out.push_value(match declared {
            Some(declared) => declared.conventions.read(value, ty, &mut self.scratch)?,
            None => value,
        });
        Ok(())
    }
}

fn read_object<'a>(raw: Option<&'a RawValue>, into: &mut Object<'a>) -> Result<(), Fault> {
    struct Collect<'a, 'o>(&'o mut Object<'a>);

    impl<'a> Visitor<'a> for Collect<'a, '_> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
            while let Some(member) = members.next_entry()? {
                if self.0.len() == MAX_COLUMNS {
                    return Err(A::Error::custom(format_args!("it has more than {MAX_COLUMNS} columns")));
                }
                self.0.push(member);
            }
            Ok(())
        }
    }

    into.clear();
    raw.map_or(Ok(()), |raw| raw.deserialize_map(Collect(into))).map_err(|error| unreadable("a row", error))
}
