//! Tables as `information_schema` describes them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tidewire_sdk::{Error, Result, Timestamp, Type};

use crate::{Flavor, Session, sql};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", sql::name(&self.database), sql::name(&self.table))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// Capture stores this form, so a change to it needs a new version there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<TableColumn>,
    /// The primary key, or else the first unique key that allows no NULL, or else empty.
    pub key: Vec<usize>,
    pub key_name: String,
    pub has_other_unique_keys: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableColumn {
    pub name: String,
    /// [`Type::Unknown`] if the model has no such type yet.
    #[serde(flatten)]
    pub ty: Type,
    /// The server's name for the type, without parameters.
    pub declared: String,
    pub nullable: bool,
    pub generated: bool,
    pub charset: Option<String>,
    /// The most bytes that a text or binary value has.
    pub length: Option<u64>,
}

impl Session {
    /// Every table that the login can see, except the server's own.
    pub async fn table_names(&mut self) -> Result<Vec<TableName>> {
        let query = "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE' \
                     AND table_schema NOT IN ('information_schema', 'mysql', 'oceanbase', 'performance_schema', 'sys')";
        let mut names: Vec<_> = self.records(query).await?.into_iter().map(|[db, t]| TableName::new(db, t)).collect();
        names.sort();
        Ok(names)
    }

    /// Those of `names` that exist, in the order of their names as the server spells them.
    pub async fn describe(&mut self, names: &[TableName]) -> Result<Vec<Table>> {
        let mut tables = BTreeMap::new();
        for group in names.chunk_by(|a, b| a.database == b.database).flat_map(|group| group.chunks(500)) {
            let listed: Vec<_> = group.iter().map(|name| sql::string(&name.table)).collect();
            let database = sql::string(&group[0].database);
            let filter = format!("table_schema = {database} AND table_name IN ({})", listed.join(", "));
            self.read_columns(&filter, &mut tables).await?;
            self.read_keys(&filter, &mut tables).await?;
        }
        Ok(tables.into_values().collect())
    }

    pub async fn creation_time(&mut self, name: &TableName) -> Result<Option<Timestamp>> {
        let (database, table) = (sql::string(&name.database), sql::string(&name.table));
        let query = format!(
            "SELECT UNIX_TIMESTAMP(create_time) FROM information_schema.tables WHERE table_schema = {database} AND table_name = {table}"
        );
        Ok(self.records(&query).await?.first().and_then(|[seconds]| Timestamp::parse_seconds(seconds)))
    }

    /// The tables whose rows a foreign key can delete or change, each with that key's name.
    pub async fn cascading_tables(&mut self) -> Result<Vec<(TableName, String)>> {
        let query = "SELECT constraint_schema, table_name, constraint_name FROM information_schema.referential_constraints \
                     WHERE delete_rule IN ('CASCADE', 'SET NULL') OR update_rule IN ('CASCADE', 'SET NULL')";
        Ok(self.records(query).await?.into_iter().map(|[db, table, key]| (TableName::new(db, table), key)).collect())
    }

    async fn read_columns(&mut self, filter: &str, tables: &mut BTreeMap<TableName, Table>) -> Result<()> {
        let query = format!(
            "SELECT table_schema, table_name, column_name, data_type, column_type, is_nullable, \
             generation_expression, character_set_name, character_octet_length \
             FROM information_schema.columns WHERE {filter} ORDER BY ordinal_position"
        );
        for [database, table, name, declared, full_type, nullable, expression, charset, length] in
            self.records(&query).await?
        {
            let declared = declared.to_lowercase();
            let column = TableColumn {
                name,
                ty: parse_type(&declared, &full_type, self.flavor).unwrap_or(Type::Unknown),
                declared,
                nullable: nullable == "YES",
                generated: !expression.is_empty(),
                charset: Some(charset).filter(|charset| !charset.is_empty()),
                length: length.parse().ok(),
            };
            let new = |name: &TableName| Table {
                name: name.clone(),
                columns: Vec::new(),
                key: Vec::new(),
                key_name: String::new(),
                has_other_unique_keys: false,
            };
            tables.entry(TableName::new(database, table)).or_insert_with_key(new).columns.push(column);
        }
        Ok(())
    }

    async fn read_keys(&mut self, filter: &str, tables: &mut BTreeMap<TableName, Table>) -> Result<()> {
        let query = format!(
            "SELECT table_schema, table_name, index_name, column_name FROM information_schema.statistics \
             WHERE {filter} AND non_unique = 0 ORDER BY seq_in_index"
        );
        // Sorted so that the primary key comes first.
        let mut indexes: BTreeMap<TableName, BTreeMap<(bool, String), Vec<String>>> = BTreeMap::new();
        for [database, table, index, column] in self.records(&query).await? {
            let of_table = indexes.entry(TableName::new(database, table)).or_default();
            of_table.entry((index != "PRIMARY", index)).or_default().push(column);
        }
        for (name, unique) in indexes {
            let Some(table) = tables.get_mut(&name) else { continue };
            let required = |name: &String| table.columns.iter().position(|c| c.name == *name && !c.nullable);
            let key = unique.iter().find_map(|((_, index), columns)| {
                Some((index.clone(), columns.iter().map(required).collect::<Option<_>>()?))
            });
            table.has_other_unique_keys = unique.len() > usize::from(key.is_some());
            (table.key_name, table.key) = key.unwrap_or_default();
        }
        Ok(())
    }

    async fn records<const N: usize>(&mut self, query: &str) -> Result<Vec<[String; N]>> {
        let rows = self.rows(query).await?.into_iter().map(<[String; N]>::try_from).collect::<Result<_, _>>();
        rows.map_err(|_| Error::stop("the catalogue answered in an unknown shape", "Use OceanBase 4 or MySQL 8"))
    }
}

fn parse_type(declared: &str, full: &str, flavor: Flavor) -> Option<Type> {
    let parameters = full.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).map_or("", |(inside, _)| inside);
    let number = |index: usize| parameters.split(',').nth(index).and_then(|number| number.trim().parse::<u8>().ok());
    let int = |bytes| Type::Int { bytes, unsigned: full.to_lowercase().contains("unsigned") };
    let precision = number(0).unwrap_or(0);
    Some(match declared {
        "tinyint" => int(1),
        "smallint" => int(2),
        "mediumint" => int(3),
        "int" => int(4),
        "bigint" => int(8),
        "float" => Type::Float,
        "double" => Type::Double,
        "decimal" => Type::Decimal { precision: number(0)?, scale: number(1).unwrap_or(0) },
        "bit" => Type::Bit { width: number(0)? },
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => Type::Text,
        "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Type::Bytes,
        "json" => Type::Json,
        "enum" => Type::Enum { labels: parse_labels(parameters, flavor)? },
        "set" => Type::Set { labels: parse_labels(parameters, flavor)? },
        "year" => Type::Year,
        "date" => Type::Date,
        "time" => Type::Time { precision },
        "datetime" => Type::DateTime { precision },
        "timestamp" => Type::Timestamp { precision },
        _ => return None,
    })
}

/// Reads `'a','b'`. MySQL escapes what is inside the quotes, and OceanBase does not.
fn parse_labels(list: &str, flavor: Flavor) -> Option<Vec<String>> {
    if flavor == Flavor::OceanBase {
        return Some(list.strip_prefix('\'')?.strip_suffix('\'')?.split("','").map(str::to_owned).collect());
    }
    let mut labels = Vec::new();
    let mut chars = list.chars().peekable();
    while chars.next() == Some('\'') {
        let mut label = String::new();
        loop {
            label.push(match chars.next()? {
                '\'' if chars.next_if_eq(&'\'').is_none() => break,
                '\\' => match chars.next()? {
                    '0' => '\0',
                    'n' => '\n',
                    'r' => '\r',
                    other => other,
                },
                other => other,
            });
        }
        labels.push(label);
        if chars.next().is_none() {
            return Some(labels);
        }
    }
    None
}
