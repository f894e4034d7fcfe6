//! A table whose every column is known to be decodable.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidewire_oceanbase_sql::{Flavor, Session, Table, TableColumn, TableName};
use tidewire_sdk::{Column, Error, Origin, Result, Schema, Type};

use crate::binlog::Charset;
use crate::options::Options;

pub type Tables = BTreeMap<TableName, Arc<Captured>>;

pub struct Captured {
    pub table: Table,
    pub schema: Arc<Schema>,
}

impl Captured {
    pub fn new(table: Table, flavor: Flavor) -> Result<Arc<Self>> {
        for column in &table.columns {
            if let Some(reason) = obstacle(column, flavor) {
                return Err(Error::stop(
                    format!("column {} of {} cannot be captured: {reason}", column.name, table.name),
                    "Leave the table out of table-name, or change the column",
                ));
            }
        }
        let columns = table.columns.iter().map(|c| Column::new(&c.name, c.ty.clone(), c.nullable)).collect();
        let schema = Schema::new(&table.name.database, &table.name.table, columns, table.key.clone());
        Ok(Arc::new(Self { table, schema: Arc::new(schema) }))
    }
}

fn obstacle(column: &TableColumn, flavor: Flavor) -> Option<String> {
    let charset = column.charset.as_deref().unwrap_or_default();
    match &column.ty {
        Type::Unknown => Some(format!("the type {} is not supported", column.declared)),
        Type::Text if Charset::named(charset).is_none() => {
            Some(format!("the character set {charset} is not supported"))
        }
        Type::Enum { labels } | Type::Set { labels }
            if flavor == Flavor::MySql && charset == "utf8mb4" && labels.iter().any(|label| label.contains('?')) =>
        {
            Some("a label has a '?', which MySQL's catalogue also prints in place of a four-byte character".into())
        }
        _ => None,
    }
}

pub async fn ensure_no_hidden_changes(options: &Options, session: &mut Session) -> Result<()> {
    if !options.reads_log || options.ignores_cascades || session.flavor != Flavor::MySql {
        return Ok(());
    }
    match session.cascading_tables().await?.into_iter().find(|(table, _)| options.selects(table)) {
        Some((table, key)) => Err(Error::stop(
            format!("the foreign key {key} can delete or change rows of {table}, and MySQL does not log that"),
            "Make it RESTRICT, leave the table out of table-name, or set foreign-key-cascades=ignore",
        )),
        None => Ok(()),
    }
}

/// What all changes from one server have in common.
pub fn origin(options: &Options, flavor: Flavor) -> Origin<'_> {
    let system = if flavor == Flavor::OceanBase { "oceanbase" } else { "mysql" };
    Origin { system, tenant: &options.tenant, ..Origin::default() }
}
