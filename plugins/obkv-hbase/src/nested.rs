//! `obkv-hbase`: one column is the row key, and each other is an object whose members are the cells of a family.

use std::collections::BTreeMap;

use tidewire_sdk::json::{self, RawValue};
use tidewire_sdk::sql_type::{list, split_outside, unquote};
use tidewire_sdk::{
    ChangeView, Column, Columns, Config, Definition, Fault, Finding, Kind, Opt, OptionValue, Row, Schema, Type, Value,
    Zone, is_same_name,
};

use crate::bytes::Speller;
use crate::edits::{Edit, Edits, Known, Name, Span};
use crate::untold::ensure_told;

pub const FAMILIES: Opt<Families> = Opt::new(
    "families",
    "All the families, with the types of members that are not text or booleans: `info ROW<age INT, at TIMESTAMP(3)>, tags`.",
);

pub struct Families(Vec<(Name, Columns)>);

impl OptionValue for Families {
    const KIND: Kind = Kind::Text;

    fn parse(definition: &Definition, text: &str) -> Result<Self, String> {
        let family = |item: &str| {
            let (name, members) = split_outside(item, ' ')
                .map_or(Some((item, "")), |(name, row)| {
                    let (word, members) = row.trim().strip_suffix(')')?.split_once('(')?;
                    word.trim().eq_ignore_ascii_case("row").then_some((name, members))
                })
                .ok_or("expected names with commas between, each with or without ROW<member TYPE, ...>")?;
            Ok((unquote(name, '`').unwrap_or(name.into()).into(), Columns::parse(definition, members)?))
        };
        list(&text.replace('<', "(").replace('>', ")"))
            .into_iter()
            .filter(|item| !item.is_empty())
            .map(family)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

pub struct Nested {
    families: Vec<(Name, Columns)>,
    unescaped: String,
}

impl Nested {
    pub fn read(config: &Config) -> Result<Self, Finding> {
        Ok(Self {
            families: config.checked(&FAMILIES)?.map(|families| families.0).unwrap_or_default(),
            unescaped: String::new(),
        })
    }

    pub fn declared(&self) -> impl Iterator<Item = &str> {
        self.families.iter().map(|(name, _)| &**name)
    }

    /// `known` has the families that this connector has written.
    pub fn add(
        &mut self,
        input: usize,
        change: &ChangeView<'_>,
        known: &mut Known,
        speller: &mut Speller,
        edits: &mut Edits,
    ) -> Result<(), Fault> {
        let schema = &**change.schema;
        let Some(keyed) = change.keyed_row() else { return Ok(()) };
        let key = self.key_of(schema, keyed)?;
        let mut row_key = |row: Row<'_>| match row.get(key) {
            Value::Null | Value::Absent => Err(Fault::new(
                format!("its row key {} has no value", schema.columns()[key].name),
                "Correct the message",
            )),
            value => edits.row_key(|out| speller.write(value, &schema.columns()[key], schema.conventions_of(key), out)),
        };
        let before = change.before.filter(|row| change.after.is_none() || row.get(key) != Value::Absent);
        let (old, new) = (before.map(&mut row_key).transpose()?, change.after.map(row_key).transpose()?);
        let others = || schema.columns().iter().enumerate().filter(|&(index, _)| index != key);
        let old = old.filter(|old| new.as_ref().is_none_or(|new| edits.differ(old, new)));
        if old.is_some() || change.counterpart.is_some() {
            ensure_told(change, "the row's key", others().map(|(index, _)| index))?;
        }
        if let Some((old, row)) = old.zip(before) {
            let told = others()
                .filter(|&(index, _)| matches!(row.get(index), Value::Json(_)))
                .map(|(_, column)| Name::from(&*column.name));
            let families: Known = match &self.families[..] {
                [] => known.iter().cloned().chain(told).collect(),
                declared => declared.iter().map(|(name, _)| name.clone()).collect(),
            };
            if families.is_empty() {
                return Err(Fault::new(
                    "it deletes a row by its key, and no family has been written yet",
                    "List them in families",
                ));
            }
            families.iter().for_each(|family| edits.delete(input, &old, family, None));
        }
        let Some((new, row)) = new.zip(change.after) else { return Ok(()) };
        for (index, column) in others() {
            match row.get(index) {
                Value::Null | Value::Absent => {}
                Value::Json(object) => self
                    .put(input, schema, (&new, &column.name, object), known, speller, edits)
                    .map_err(|fault| fault.at(format_args!("family {}", column.name)))?,
                _ => return Err(not_an_object(&column.name)),
            }
        }
        Ok(())
    }

    /// The message's key, or else the one column that is no family.
    fn key_of(&self, schema: &Schema, row: Row<'_>) -> Result<usize, Fault> {
        let mut plain = (0..schema.columns().len())
            .filter(|&index| !matches!(row.get(index), Value::Json(_) | Value::Null | Value::Absent));
        match (schema.key(), plain.next(), plain.next()) {
            (&[key], ..) | ([], Some(key), None) => Ok(key),
            _ => Err(Fault::new(
                "it does not have just one column that is its row key",
                "Name that in primary-key. For flat rows or a key of several columns, use obkv-hbase2",
            )),
        }
    }

    fn put(
        &mut self,
        input: usize,
        schema: &Schema,
        (row, name, object): (&Span, &str, &str),
        known: &mut Known,
        speller: &mut Speller,
        edits: &mut Edits,
    ) -> Result<(), Fault> {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(object).map_err(|_| not_an_object(name))?;
        let (family, types) = match self.families.iter().find(|(family, _)| is_same_name(family, name)) {
            Some((family, types)) => (family.clone(), Some(types)),
            None if self.families.is_empty() => (known.get(name).cloned().unwrap_or_else(|| name.into()), None),
            None => return Err(Fault::new("it is not in families", "Add it there, or leave it out of columns")),
        };
        // Flink reads a wall clock as UTC.
        let mut conventions = schema.conventions();
        conventions.zone.get_or_insert_with(Zone::utc);
        for (member, raw) in members {
            let value = json::read(raw, &mut self.unescaped)?;
            if value != Value::Null {
                let (qualifier, typed) = (Some(edits.text(&member)), types.and_then(|types| types.get(&member)));
                let untyped = Column::new(member, Type::Unknown, true);
                let value = Some(edits.span(|out| speller.write(value, typed.unwrap_or(&untyped), conventions, out))?);
                edits.all.push(Edit {
                    input,
                    row: row.clone(),
                    family: family.clone(),
                    qualifier,
                    version: None,
                    value,
                });
                known.insert(family.clone());
            }
        }
        Ok(())
    }
}

fn not_an_object(column: &str) -> Fault {
    Fault::new(
        format!("column {column} is neither the row key nor an object"),
        "Leave it out of columns, or use obkv-hbase2 for flat rows",
    )
}
