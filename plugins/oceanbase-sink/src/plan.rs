//! How one schema's columns land in a target.

use std::collections::HashMap;
use std::sync::Arc;

use tidewire_oceanbase_sql::TableColumn;
use tidewire_sdk::{Conventions, Fault, Row, Schema, Value, did_you_mean};

use crate::target::Target;

pub struct Plan {
    pub target: Arc<Target>,
    /// The columns that are written, in the target's order.
    pub links: Vec<Link>,
    /// The target's key, if it has one and the schema has all of it.
    key: Option<Vec<Link>>,
    /// The schema's columns that the target lacks.
    pub unknown: Vec<usize>,
}

#[derive(Clone, Copy)]
pub struct Link {
    pub target: usize,
    pub source: usize,
    pub conventions: Conventions,
    /// Its NULL in both images of an update may hide a value.
    is_doubtful: bool,
}

impl Link {
    /// Whether `row` has a value for it. `old` is what that replaces.
    #[inline]
    pub fn is_told(&self, row: Row<'_>, old: Option<Row<'_>>) -> bool {
        match row.get(self.source) {
            Value::Absent => false,
            Value::Null => !(self.is_doubtful && old.is_some_and(|old| old.get(self.source) == Value::Null)),
            _ => true,
        }
    }
}

impl Plan {
    pub fn new(schema: &Schema, target: Arc<Target>) -> Result<Self, Fault> {
        let table = &target.table;
        let by_name: HashMap<_, _> =
            table.columns.iter().enumerate().map(|(index, column)| (column.name.to_lowercase(), index)).collect();
        let (mut sources, mut unknown) = (vec![None; table.columns.len()], Vec::new());
        for (source, column) in schema.columns().iter().enumerate() {
            let renamed = || {
                let is_it = |&index: &usize| {
                    target.traits[index].was_named(&column.name)
                        && schema.position(&table.columns[index].name).is_none()
                };
                (0..table.columns.len()).find(is_it)
            };
            match by_name.get(&column.name.to_lowercase()).copied().or_else(renamed) {
                Some(index) if sources[index].replace(source).is_some() => {
                    let cause = format!("two of its columns are named {}, apart from letter case", column.name);
                    return Err(Fault::new(cause, "Rename one at the source"));
                }
                Some(index) if target.mark == Some(index) => {
                    let cause = format!("it has its own column {}, which is to mark deletes", column.name);
                    return Err(Fault::new(cause, "Choose another as soft-delete.column, or leave it out of columns"));
                }
                Some(_) => {}
                None => unknown.push(source),
            }
        }
        let link = |index: usize| {
            let (source, column) = (sources[index]?, &table.columns[index]);
            let is_doubtful = schema.conventions().null_lobs_are_unchanged && column.ty.is_large(&column.declared);
            Some(Link { target: index, source, conventions: schema.conventions_of(source), is_doubtful })
        };
        let links = (0..sources.len()).filter(|&index| !table.columns[index].generated).filter_map(link).collect();
        let key = table.key.iter().copied().map(link).collect::<Option<_>>().filter(|_| !table.key.is_empty());
        Ok(Self { target, links, key, unknown })
    }

    pub fn ensure_known(&self, schema: &Schema) -> Result<(), Fault> {
        let Some(&source) = self.unknown.first() else { return Ok(()) };
        let (table, name) = (&self.target.table, &schema.columns()[source].name);
        let hint = did_you_mean(name, table.columns.iter().map(|column| &*column.name));
        Err(Fault::new(
            format!("{} has no column {name}", table.name),
            format!(
                "{} Add it, or set unknown-columns=ignore or, in the oceanbase sink, auto.evolve=true",
                hint.unwrap_or_default()
            )
            .trim_start(),
        ))
    }

    /// The key's columns, if `row` has them all.
    #[inline]
    pub fn key_of(&self, row: Row<'_>) -> Option<&[Link]> {
        let is_given = |link: &Link| !matches!(row.get(link.source), Value::Absent | Value::Null);
        self.key.as_deref().filter(|key| key.iter().all(is_given))
    }

    /// A column of the target that the schema lacks.
    pub fn unlinked(&self) -> Option<&str> {
        let is_unlinked = |&(index, column): &(usize, &TableColumn)| {
            !column.generated
                && self.target.mark != Some(index)
                && self.links.binary_search_by_key(&index, |link| link.target).is_err()
        };
        self.target.table.columns.iter().enumerate().find(is_unlinked).map(|(_, column)| &*column.name)
    }

    /// A column that `row` does not tell.
    pub fn untold(&self, row: Row<'_>, old: Option<Row<'_>>) -> Option<&str> {
        let link = self.links.iter().find(|link| !link.is_told(row, old))?;
        Some(&self.target.table.columns[link.target].name)
    }
}
