//! How one schema's columns land in a target table.

use tidewire_oceanbase_sql::{Table, sql};
use tidewire_sdk::{Conventions, Fault, Row, Schema, Scratch, Type, Value, did_you_mean};

pub struct Plan {
    pub table: Table,
    /// For each of the schema's columns.
    conventions: Vec<Conventions>,
    /// Those of them whose NULL in both images of an update may hide a value.
    doubtful: Vec<usize>,
    /// The columns that are written: each one's index in the target, and in the schema.
    columns: Vec<(usize, usize)>,
    /// The same for the target's key, if the schema has all of it.
    key: Option<Vec<(usize, usize)>>,
}

impl Plan {
    pub fn new(schema: &Schema, table: Table, ignores_unknown: bool) -> Result<Self, Fault> {
        let by_name: std::collections::HashMap<_, _> =
            table.columns.iter().enumerate().map(|(index, column)| (column.name.to_lowercase(), index)).collect();
        let mut sources = vec![None; table.columns.len()];
        for (source, column) in schema.columns().iter().enumerate() {
            match by_name.get(&column.name.to_lowercase()) {
                Some(&target) if sources[target].replace(source).is_some() => {
                    let cause = format!("two of its columns are named {}, apart from letter case", column.name);
                    return Err(Fault::new(cause, "Rename one at the source"));
                }
                None if !ignores_unknown => {
                    let hint = did_you_mean(&column.name, table.columns.iter().map(|column| &*column.name));
                    return Err(Fault::new(
                        format!("{} has no column {}", table.name, column.name),
                        format!("{} Add it, or set unknown-columns=ignore", hint.unwrap_or_default()).trim_start(),
                    ));
                }
                _ => {}
            }
        }
        let pair = |target: usize| Some((target, sources[target]?));
        let columns = (0..sources.len()).filter(|&target| !table.columns[target].generated).filter_map(pair).collect();
        let key = table.key.iter().copied().map(pair).collect();
        let conventions = (0..schema.columns().len()).map(|source| schema.conventions_of(source)).collect();
        let large = (0..sources.len())
            .filter(|&target| table.columns[target].ty.is_large(&table.columns[target].declared))
            .filter_map(|target| sources[target]);
        let doubtful = large.filter(|_| schema.conventions().null_lobs_are_unchanged).collect();
        Ok(Self { table, conventions, doubtful, columns, key })
    }

    /// The target's columns that `row` has values for. `old` is what it replaces, here and below.
    pub fn shape(&self, row: Row<'_>, old: Option<Row<'_>>) -> impl Iterator<Item = usize> {
        self.present(row, old).map(|(target, _)| target)
    }

    fn present(&self, row: Row<'_>, old: Option<Row<'_>>) -> impl Iterator<Item = (usize, usize)> {
        self.columns.iter().copied().filter(move |&(_, source)| self.is_told(source, row, old))
    }

    fn is_told(&self, source: usize, row: Row<'_>, old: Option<Row<'_>>) -> bool {
        match row.get(source) {
            Value::Absent => false,
            Value::Null => !(self.doubtful.contains(&source) && old.is_some_and(|old| old.get(source) == Value::Null)),
            _ => true,
        }
    }

    /// A row whose key changes is written anew, so a column cannot keep its value.
    pub fn ensure_whole(&self, row: Row<'_>, old: Option<Row<'_>>) -> Result<(), Fault> {
        self.columns.iter().find(|&&(_, source)| !self.is_told(source, row, old)).map_or(Ok(()), |&(target, _)| {
            Err(Fault::new(
                format!("it changes the row's key, and may not have the value of column {}", self.table.columns[target].name),
                "Change the key in the target, and move the offset past it. If it is truly null, set value.converter.null.lobs=null",
            ))
        })
    }

    pub fn has_key(&self, row: Row<'_>) -> bool {
        let is_given = |&(_, source): &(usize, usize)| !matches!(row.get(source), Value::Absent | Value::Null);
        self.key.as_ref().is_some_and(|key| !key.is_empty() && key.iter().all(is_given))
    }

    /// Writes `(a,b)` for the row's key.
    pub fn write_key(&self, row: Row<'_>, scratch: &mut Scratch, out: &mut Vec<u8>) -> Result<(), Fault> {
        if !self.has_key(row) {
            let key = self.names(self.table.key.iter().copied());
            return Err(Fault::new(
                format!("it has no value for the key of {}, which is ({key})", self.table.name),
                "Give the target the same primary key as the source",
            ));
        }
        self.write_tuple(self.key.iter().flatten().copied(), row, scratch, out)
    }

    /// Writes `(a,b,c)` for the row's [shape](Self::shape).
    pub fn write_values(
        &self,
        row: Row<'_>,
        old: Option<Row<'_>>,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        self.write_tuple(self.present(row, old), row, scratch, out)
    }

    fn write_tuple(
        &self,
        columns: impl Iterator<Item = (usize, usize)>,
        row: Row<'_>,
        scratch: &mut Scratch,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        out.push(b'(');
        for (target, source) in columns {
            let column = &self.table.columns[target];
            let value = match row.get(source) {
                value if column.ty != Type::Unknown || value == Value::Null => {
                    self.conventions[source].read(value, &column.ty, scratch)
                }
                _ => Err(Fault::new(format!("the type {} is not supported", column.declared), "Change the column")),
            };
            value
                .and_then(|value| sql::write_literal(value, out))
                .map_err(|fault| fault.at(format_args!("column {} of {}", column.name, self.table.name)))?;
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b')');
        Ok(())
    }

    fn names(&self, columns: impl Iterator<Item = usize>) -> String {
        columns.map(|column| sql::name(&self.table.columns[column].name)).collect::<Vec<_>>().join(",")
    }

    /// What goes before and after a list of keys.
    pub fn delete_around(&self) -> (String, String) {
        let key = self.names(self.table.key.iter().copied());
        (format!("DELETE FROM {} WHERE ({key}) IN (", self.table.name.quoted()), ")".into())
    }

    /// What goes before and after a list of rows of one shape.
    pub fn upsert_around(&self, shape: &[usize]) -> (String, String) {
        let table = &self.table;
        let insert = format!("INSERT INTO {} ({}) VALUES ", table.name.quoted(), self.names(shape.iter().copied()));
        let name = |&column: &usize| sql::name(&table.columns[column].name);
        let Some(first) = table.key.first().map(name) else { return (insert, String::new()) };

        let mut updates = Vec::new();
        if table.has_other_unique_keys {
            // A clash on another unique key would update that other row. This makes it an overflow error instead.
            let same: Vec<_> = table.key.iter().map(name).map(|key| format!("{key}=VALUES({key})")).collect();
            updates.push(format!("{first}=IF({}+(NOT({}))>0,{first},NULL)", u64::MAX, same.join(" AND ")));
        }
        let others = shape.iter().filter(|column| !table.key.contains(column));
        updates.extend(others.map(name).map(|column| format!("{column}=VALUES({column})")));
        if updates.is_empty() {
            updates.push(format!("{first}={first}"));
        }
        (insert, format!(" ON DUPLICATE KEY UPDATE {}", updates.join(",")))
    }
}
