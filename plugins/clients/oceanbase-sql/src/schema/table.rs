//! A table's definition. The change-capture source saves these structs in serialized form, so a change to them needs a
//! new version of that source's saved state.

use std::fmt;

use serde::{Deserialize, Serialize};
use tidewire_sdk::{Column, Fault, Schema, Type, is_same_name};

use super::types::max_bytes;
use crate::sql;

/// The index name of every primary key.
pub const PRIMARY: &str = "PRIMARY";
/// The first column of each of the sink's metadata tables, whatever the table's name. No source reads such a table.
pub const METADATA_MARKER_COLUMN: &str = "tidewire_version";
/// The default name of the sink's offsets table. The names of its other metadata tables begin with that table's name.
pub const OFFSETS_TABLE: &str = "_tidewire_offsets";
/// How the name of the scratch table of `tidewire check --trial` begins. No connector reads such a table.
pub const TRIAL_TABLE_PREFIX: &str = "_tidewire_trial_";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self {
            database: database.into(),
            table: table.into(),
        }
    }

    /// Returns the qualified name, quoted in MySQL's dialect.
    pub fn quoted(&self) -> String {
        format!("{}.{}", sql::name(&self.database), sql::name(&self.table))
    }

    /// Treats this name as a template, and replaces `{database}`, `{table}` and `{topic}` by those of `schema`.
    pub fn filled(&self, schema: &Schema) -> Result<Self, Fault> {
        let topic = schema.message_layout().topic.as_deref().unwrap_or_default();
        let names = [
            ("{database}", schema.database()),
            ("{table}", schema.table()),
            ("{topic}", topic),
        ];
        let fill = |template: &str| {
            // The template is read piece by piece, so that a name which looks like a placeholder is not replaced again.
            let mut filled = String::new();
            for piece in template.split_inclusive('}') {
                match names
                    .iter()
                    .find_map(|(placeholder, name)| Some((piece.strip_suffix(placeholder)?, *name)))
                {
                    Some((_, "")) => {
                        return Err(Fault::new(
                            "the message does not name its table",
                            "Set schema-name and table-name",
                        ));
                    }
                    Some((start, name)) => filled.extend([start, name]),
                    None => filled.push_str(piece),
                }
            }
            Ok(filled)
        };
        Ok(Self::new(fill(&self.database)?, fill(&self.table)?))
    }

    /// Returns a WHERE condition that selects this table's rows in a view of `information_schema`.
    pub fn filter(&self) -> String {
        format!(
            "table_schema = {} AND table_name = {}",
            sql::string(&self.database),
            sql::string(&self.table)
        )
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<TableColumn>,
    /// The positions of the key's columns. The key is the primary key, or else the first unique key that allows no
    /// NULL. This is empty if the table has neither.
    pub key: Vec<usize>,
    /// The name of the index that is used as the key.
    pub key_name: String,
    pub has_other_unique_keys: bool,
    pub indexes: Vec<Index>,
    /// The default character set, for text columns that are added without one.
    pub charset: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub is_unique: bool,
    /// The names of the indexed columns. A part that is an expression has a name that no column has.
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableColumn {
    pub name: String,
    /// The type is [`Type::Unknown`] if Tidewire does not support it.
    #[serde(flatten)]
    pub ty: Type,
    /// The server's name for the type, without parameters.
    pub declared: String,
    pub nullable: bool,
    pub generated: bool,
    /// Whether the column is a VIRTUAL generated column, whose values the server computes when they are read.
    pub is_virtual: bool,
    pub charset: Option<String>,
    /// A definition that has come from DDL has the collation only if the statement names it for this column.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// The maximum length of a text or binary value, in bytes. A definition from an Oracle-mode tenant has it in
    /// characters.
    pub length: Option<u64>,
    /// Whether the labels of this ENUM or SET may be wrong, because one of them has a `?`. MySQL's catalogue prints `?`
    /// in place of a four-byte character.
    pub has_doubtful_labels: bool,
}

impl TableColumn {
    /// Returns a column that allows NULL, and has no name or other attribute yet.
    pub(crate) fn of_type(declared: &str, ty: Type) -> Self {
        Self {
            name: String::new(),
            ty,
            declared: declared.to_owned(),
            nullable: true,
            generated: false,
            is_virtual: false,
            charset: None,
            collation: None,
            length: None,
            has_doubtful_labels: false,
        }
    }

    /// Returns the maximum length, in characters for a text column and in bytes for a binary one.
    pub fn characters(&self) -> Option<u64> {
        self.length
            .map(|bytes| bytes / self.charset.as_deref().map_or(1, max_bytes))
    }

    /// Converts the column to the SDK's form, which a change's schema has.
    pub fn to_column(&self) -> Column {
        let mut column = Column::new(&self.name, self.ty.clone(), self.nullable);
        if matches!(self.ty, Type::Text | Type::Bytes | Type::Geometry { .. }) {
            let declares_length = self.declared.ends_with("char") || self.declared.ends_with("binary");
            column.declared = match self.characters() {
                Some(length) if declares_length => format!("{}({length})", self.declared),
                _ => self.declared.clone(),
            };
        }
        if self.ty == Type::Text {
            column.collation = self.collation.clone().unwrap_or_default();
        }
        column
    }
}

impl Table {
    /// Returns the position of the column with this name, in any letter case.
    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|own| is_same_name(&own.name, column))
    }

    /// Whether this is one of the tables in which a sink keeps its own records, such as its offsets.
    pub fn is_sink_metadata(&self) -> bool {
        self.columns
            .first()
            .is_some_and(|column| is_same_name(&column.name, METADATA_MARKER_COLUMN))
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &TableColumn> + Clone {
        self.key.iter().map(|&column| &self.columns[column])
    }

    /// Sets `key`, `key_name` and `has_other_unique_keys` from the indexes, and sorts the indexes. The key is the
    /// primary key, or else the first unique index that allows no NULL.
    pub fn choose_key(&mut self) {
        self.indexes
            .sort_by_cached_key(|index| (index.name != PRIMARY, index.name.clone()));
        let unique = || self.indexes.iter().filter(|index| index.is_unique);
        let required = |name: &String| self.position(name).filter(|&column| !self.columns[column].nullable);
        let key = unique().find_map(|index| {
            Some((
                index.name.clone(),
                index.columns.iter().map(required).collect::<Option<_>>()?,
            ))
        });
        self.has_other_unique_keys = unique().count() > usize::from(key.is_some());
        (self.key_name, self.key) = key.unwrap_or_default();
    }
}
