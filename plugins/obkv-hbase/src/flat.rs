//! `obkv-hbase2`: a row's key columns are its row key, and each other column is a cell of one family.

use std::sync::Arc;

use tidewire_sdk::{
    ChangeView, Config, Fault, Finding, Opt, Row, SINK_COLUMNS, Schema, SchemaCache, Spec, Type, Value, is_same_name,
};

use crate::bytes::Speller;
use crate::edits::{Edit, Edits, Known, Name, Span};
use crate::untold::{ensure_told, is_doubtful};

/// Beyond this many, names are data, and a delete takes the whole family.
const MOST_KNOWN: usize = 4096;

const FAMILY: Opt<String> = Opt::new("columnFamily", "The column family.").default("f");
const DELIMITER: Opt<String> =
    Opt::new("rowkeyDelimiter", "What joins the columns of a key. It is not escaped.").default(":");
const WRITES_KEY: Opt<bool> = Opt::new("writePkValue", "Whether the key's columns are cells too.").default("false");
const IGNORES_NULL: Opt<bool> =
    Opt::new("ignoreNullWhenUpdate", "Whether a NULL leaves its cell as it is. If not, the cell is made empty.")
        .default("true");
const IGNORES_DELETE: Opt<bool> = Opt::new("ignoreDelete", "Whether to pass over deletes.").default("false");
const EXCLUDED: Opt<Vec<String>> = Opt::new("excludeUpdateColumns", "Columns that are never written.");
const DYNAMIC: Opt<bool> =
    Opt::new("dynamicColumnSink", "Whether a row is its key, a qualifier and a value. `columns` can give their order.")
        .default("false");
const TS_COLUMN: Opt<String> = Opt::new("tsColumn", "A number or a time that is the version of all of a row's cells.");
const TS_MAP: Opt<String> = Opt::new("tsMap", "Such a column for each cell instead, as `ts1:a;ts1:b;ts2:c`.");
const TS_IN_MILLIS: Opt<bool> =
    Opt::new("tsInMills", "Whether such a number counts milliseconds, and not seconds.").default("true");

pub fn declare(spec: Spec) -> Spec {
    let spec =
        spec.option(&FAMILY).option(&DELIMITER).option(&WRITES_KEY).option(&IGNORES_NULL).option(&IGNORES_DELETE);
    spec.option(&EXCLUDED).option(&DYNAMIC).option(&TS_COLUMN).option(&TS_MAP).option(&TS_IN_MILLIS)
}

pub struct Flat {
    rules: Rules,
    plans: SchemaCache<Plan>,
}

struct Rules {
    family: Name,
    delimiter: String,
    writes_key: bool,
    ignores_null: bool,
    ignores_delete: bool,
    excluded: Vec<String>,
    is_dynamic: bool,
    listed: Vec<String>,
    version_column: Option<String>,
    /// Each version's column, and its cell's.
    version_map: Vec<(String, String)>,
    version_scale: i64,
}

struct Plan {
    /// Each with the column of its own version, if it is mapped to one that the schema has.
    cells: Vec<(usize, Option<usize>)>,
    version: Option<usize>,
    /// The cells' qualifiers.
    names: Vec<Name>,
}

impl Flat {
    pub fn read(config: &Config) -> Result<Self, Finding> {
        let pair = |pair: &str| {
            pair.split_once(':').map(|(version, cell)| (version.trim().to_owned(), cell.trim().to_owned()))
        };
        let pairs = config.checked(&TS_MAP)?.unwrap_or_default();
        let pairs = pairs.split(';').filter(|pair| !pair.trim().is_empty()).map(pair).collect::<Option<_>>();
        let rules = Rules {
            family: config.needed(&FAMILY)?.into(),
            // It may be a space.
            delimiter: config.as_typed(&DELIMITER).unwrap_or(":").to_owned(),
            writes_key: config.needed(&WRITES_KEY)?,
            ignores_null: config.needed(&IGNORES_NULL)?,
            ignores_delete: config.needed(&IGNORES_DELETE)?,
            excluded: config.checked(&EXCLUDED)?.unwrap_or_default(),
            is_dynamic: config.needed(&DYNAMIC)?,
            listed: config.checked(&SINK_COLUMNS)?.unwrap_or_default(),
            version_column: config.checked(&TS_COLUMN)?,
            version_map: pairs
                .ok_or_else(|| Finding::new(TS_MAP.name(), "expected pairs of columns, such as ts1:a;ts2:b"))?,
            version_scale: if config.needed(&TS_IN_MILLIS)? { 1 } else { 1000 },
        };
        Ok(Self { rules, plans: SchemaCache::default() })
    }

    pub fn family(&self) -> &str {
        &self.rules.family
    }

    /// `known` has the qualifiers that this connector writes, or for dynamic columns the column that has them.
    pub fn add(
        &mut self,
        input: usize,
        change: &ChangeView<'_>,
        known: &mut Known,
        speller: &mut Speller,
        edits: &mut Edits,
    ) -> Result<(), Fault> {
        let (rules, schema) = (&self.rules, &**change.schema);
        if change.after.is_none() && rules.ignores_delete {
            return Ok(());
        }
        let plan = self.plans.get_or_make(schema, || rules.plan(schema))?;
        let is_bare_key = change.after.is_none() && plan.cells.iter().all(|(index, _)| schema.key().contains(index));
        if !rules.is_dynamic && !is_bare_key && known.len() <= MOST_KNOWN {
            known.extend(plan.names.iter().filter(|name| !known.contains(*name)).cloned().collect::<Vec<_>>());
        }
        let has_key =
            |row: &Row<'_>| change.after.is_none() || schema.key().iter().all(|&index| row.get(index) != Value::Absent);
        let [old, new] = [change.before.filter(has_key), change.after]
            .map(|row| row.map(|row| rules.row_key(schema, row, speller, edits)).transpose());
        let (old, new) = (old?, new?);
        let old = old.filter(|old| new.as_ref().is_none_or(|new| edits.differ(old, new)));
        let cells = || plan.cells.iter().map(|&(index, _)| index);
        if old.is_some() || change.counterpart.is_some() {
            ensure_told(change, "the row's key", cells())?;
        }
        if let Some((key, row)) = old.as_ref().zip(change.before) {
            let qualifiers = match rules.is_dynamic {
                _ if rules.ignores_delete => Vec::new(),
                true if !plan.cells.is_empty() => vec![rules.dynamic(schema, plan, row, true, known)?[0]],
                false if (1..=MOST_KNOWN).contains(&known.len()) => known.iter().map(|name| Some(&**name)).collect(),
                _ => vec![None],
            };
            qualifiers.into_iter().for_each(|qualifier| edits.delete(input, key, &rules.family, qualifier));
        }
        let Some((key, row)) = new.zip(change.after) else { return Ok(()) };
        if rules.is_dynamic {
            let texts = rules.dynamic(schema, plan, row, false, known)?;
            if cells().any(|index| is_doubtful(change, index)) {
                let is_same_cell =
                    change.before.is_some_and(|old| cells().all(|index| old.get(index) == row.get(index)));
                return if is_same_cell { Ok(()) } else { ensure_told(change, "its qualifier", cells()) };
            }
            let [qualifier, value] = texts.map(|text| Some(edits.text(text.unwrap_or_default())));
            edits.all.push(Edit { input, row: key, family: rules.family.clone(), qualifier, version: None, value });
            return Ok(());
        }
        rules.put(input, change, plan, (key, row), speller, edits)
    }
}

impl Rules {
    fn plan(&self, schema: &Schema) -> Result<Plan, Fault> {
        if schema.key().is_empty() {
            return Err(Fault::new("it has no key to make a row key of", "Name its columns in primary-key"));
        }
        let columns = schema.columns();
        let versions = || self.version_column.iter().chain(self.version_map.iter().map(|(version, _)| version));
        let is_cell = |index: &usize| match (schema.key().contains(index), &*columns[*index].name) {
            (is_key, _) if self.is_dynamic => !is_key,
            (is_key, name) => {
                (!is_key || self.writes_key)
                    && !self.excluded.iter().chain(versions()).any(|other| is_same_name(other, name))
            }
        };
        let own_version = |index: usize| {
            let (version, _) = self.version_map.iter().find(|(_, cell)| is_same_name(cell, &columns[index].name))?;
            schema.position(version)
        };
        let mut cells: Vec<_> = (0..columns.len()).filter(is_cell).map(|index| (index, own_version(index))).collect();
        cells.sort_by_key(|&(index, _)| self.listed.iter().position(|name| is_same_name(name, &columns[index].name)));
        let names = cells.iter().map(|&(index, _)| Arc::from(&*columns[index].name)).collect();
        Ok(Plan { cells, names, version: self.version_column.as_ref().and_then(|name| schema.position(name)) })
    }

    /// As in Flink, a NULL is left out with the delimiter after it.
    fn row_key(&self, schema: &Schema, row: Row<'_>, speller: &mut Speller, edits: &mut Edits) -> Result<Span, Fault> {
        edits.row_key(|out| {
            for (place, &index) in schema.key().iter().enumerate() {
                let column = &schema.columns()[index];
                match row.get(index) {
                    Value::Null => continue,
                    Value::Absent => {
                        return Err(Fault::new(
                            format!("it has no value for {}, which is in its key", column.name),
                            "Correct primary-key",
                        ));
                    }
                    value => speller.write(value, column, schema.conventions_of(index), out)?,
                }
                out.extend_from_slice(if place + 1 < schema.key().len() { self.delimiter.as_bytes() } else { b"" });
            }
            Ok(())
        })
    }

    #[inline]
    fn put(
        &self,
        input: usize,
        change: &ChangeView<'_>,
        plan: &Plan,
        (key, row): (Span, Row<'_>),
        speller: &mut Speller,
        edits: &mut Edits,
    ) -> Result<(), Fault> {
        let schema = &**change.schema;
        let version = |index: Option<usize>, speller: &mut Speller| {
            let index = index.filter(|&index| !matches!(row.get(index), Value::Null | Value::Absent));
            index
                .map(|index| {
                    speller.version(
                        row.get(index),
                        &schema.columns()[index],
                        schema.conventions_of(index),
                        self.version_scale,
                    )
                })
                .transpose()
        };
        // A cell with the server's time would hide every later one that has its own.
        if let Some(name) = self.version_column.as_ref().filter(|_| plan.version.is_none()) {
            return Err(Fault::new(
                format!("it has no column {name}, which tsColumn names"),
                "Correct tsColumn, or give the column as null",
            ));
        }
        let of_row = version(plan.version, speller)?;
        for &(index, own_version) in &plan.cells {
            let column = &schema.columns()[index];
            let value = match row.get(index) {
                Value::Absent => continue,
                Value::Null if self.ignores_null || is_doubtful(change, index) => continue,
                Value::Null => 0..0,
                value => edits.span(|out| speller.write(value, column, schema.conventions_of(index), out))?,
            };
            let (qualifier, version) = (
                Some(edits.text(&column.name)),
                if of_row.is_some() { of_row } else { version(own_version, speller)? },
            );
            edits.all.push(Edit {
                input,
                row: key.clone(),
                family: self.family.clone(),
                qualifier,
                version,
                value: Some(value),
            });
        }
        Ok(())
    }

    /// The qualifier, and the value. The members of an object may come in any order, so the first order seen is kept.
    fn dynamic<'r>(
        &self,
        schema: &Schema,
        plan: &Plan,
        row: Row<'r>,
        is_delete: bool,
        known: &mut Known,
    ) -> Result<[Option<&'r str>; 2], Fault> {
        let refusal = || {
            Fault::new(
                "beside its key it does not have just a qualifier and a value, both text",
                "Choose them by columns, or unset dynamicColumnSink",
            )
        };
        let (first, second, is_swapped) = match plan.cells[..] {
            [(first, _), (second, _)] => (
                first,
                second,
                self.listed.is_empty() && known.contains(&plan.names[1]) && !known.contains(&plan.names[0]),
            ),
            // A tombstone's key, which has the qualifier in it.
            [(only, _)] if is_delete && (known.is_empty() || known.contains(&plan.names[0])) => (only, only, false),
            _ => return Err(refusal()),
        };
        known.insert(plan.names[usize::from(is_swapped)].clone());
        let text = |index: usize| match (row.get(index), &schema.columns()[index].ty) {
            (Value::Text(text), Type::Text | Type::Unknown) => Ok(Some(text)),
            (Value::Null, _) => Ok(None),
            _ => Err(refusal()),
        };
        let [qualifier, value] = if is_swapped { [second, first] } else { [first, second] };
        Ok([
            Some(text(qualifier)?.ok_or_else(|| Fault::new("its qualifier is NULL", "Correct the message"))?),
            text(value)?,
        ])
    }
}
