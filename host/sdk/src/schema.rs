//! The shape of a table's rows.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::Conventions;

/// A column's type, with all that SQL says about its values. Sources store its serialised form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "type")]
#[non_exhaustive]
pub enum Type {
    /// The message did not say. Its values are loose: see [`Conventions`].
    Unknown,
    Bool,
    /// `bytes` is 1, 2, 3, 4 or 8.
    Int {
        bytes: u8,
        unsigned: bool,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit {
        width: u8,
    },
    Text,
    Bytes,
    Json,
    /// Its values are bytes: see [`Geometry`](crate::Geometry). `point` if the column holds only points.
    Geometry {
        point: bool,
    },
    Enum {
        labels: Vec<String>,
    },
    Set {
        labels: Vec<String>,
    },
    Year,
    Date,
    /// `precision` counts the digits after the second, here and below.
    Time {
        precision: u8,
    },
    DateTime {
        precision: u8,
    },
    Timestamp {
        precision: u8,
    },
}

impl Type {
    /// Whether OceanBase keeps its values as large objects. `declared` is the database's name for the type.
    pub fn is_large(&self, declared: &str) -> bool {
        matches!(self, Self::Json | Self::Geometry { .. }) || declared.ends_with("text") || declared.ends_with("blob")
    }
}

/// As SQL would spell it.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("an unknown type"),
            Self::Bool => f.write_str("BOOLEAN"),
            Self::Int { bytes, unsigned } => {
                let size = match bytes {
                    1 => "TINY",
                    2 => "SMALL",
                    3 => "MEDIUM",
                    4 => "",
                    _ => "BIG",
                };
                write!(f, "{size}INT{}", if *unsigned { " UNSIGNED" } else { "" })
            }
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Self::Bit { width } => write!(f, "BIT({width})"),
            Self::Text => f.write_str("text"),
            Self::Bytes => f.write_str("binary"),
            Self::Json => f.write_str("JSON"),
            Self::Geometry { .. } => f.write_str("GEOMETRY"),
            Self::Enum { .. } => f.write_str("ENUM"),
            Self::Set { .. } => f.write_str("SET"),
            Self::Year => f.write_str("YEAR"),
            Self::Date => f.write_str("DATE"),
            Self::Time { precision } => write!(f, "TIME({precision})"),
            Self::DateTime { precision } => write!(f, "DATETIME({precision})"),
            Self::Timestamp { precision } => write!(f, "TIMESTAMP({precision})"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    pub name: String,
    pub ty: Type,
    pub nullable: bool,
    /// The database's name for a text, binary or spatial type, such as `varchar(20)`. Empty if it is not known.
    pub declared: String,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type, nullable: bool) -> Self {
        Self { name: name.into(), ty, nullable, declared: String::new() }
    }
}

/// Columns and indexes are named without regard to letter case.
pub fn is_same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// One version of one table. It never changes, so its [`id`](Self::id) can key any plan made from it.
#[derive(Debug)]
pub struct Schema {
    id: u64,
    database: String,
    table: String,
    columns: Vec<Column>,
    key: Vec<usize>,
    conventions: Conventions,
}

impl Schema {
    /// `key` indexes `columns`, and is empty if the table has no key or the message did not say.
    /// A name that is not known is empty.
    pub fn new(database: impl Into<String>, table: impl Into<String>, columns: Vec<Column>, key: Vec<usize>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        assert!(key.iter().all(|&index| index < columns.len()), "a key column is not among the columns");
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { id, database: database.into(), table: table.into(), columns, key, conventions: Conventions::default() }
    }

    /// Declares how the values of its [`Type::Unknown`] columns are spelled.
    #[must_use]
    pub fn with_conventions(self, conventions: Conventions) -> Self {
        Self { conventions, ..self }
    }

    /// Unique within this process.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn database(&self) -> &str {
        &self.database
    }

    pub fn table(&self) -> &str {
        &self.table
    }

    #[inline]
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    #[inline]
    pub fn key(&self) -> &[usize] {
        &self.key
    }

    pub fn conventions(&self) -> Conventions {
        self.conventions
    }

    /// Those by which to read one column, whose values may have been typed already.
    #[inline]
    pub fn conventions_of(&self, column: usize) -> Conventions {
        if self.columns[column].ty == Type::Unknown { self.conventions } else { self.conventions.once_typed() }
    }
}

/// `database.table`.
impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// Work done once per schema. It forgets everything when full, so that ever-changing schemas cannot grow it.
pub struct SchemaCache<T> {
    plans: Vec<T>,
    by_schema: HashMap<u64, usize>,
    latest: Option<(u64, usize)>,
}

impl<T> Default for SchemaCache<T> {
    fn default() -> Self {
        Self { plans: Vec::new(), by_schema: HashMap::new(), latest: None }
    }
}

impl<T> SchemaCache<T> {
    const CAPACITY: usize = 16_384;

    #[inline]
    pub fn get_or_make<E>(&mut self, schema: &Schema, make: impl FnOnce() -> Result<T, E>) -> Result<&mut T, E> {
        let index = match self.latest {
            Some((id, index)) if id == schema.id => index,
            _ => {
                if self.plans.len() == Self::CAPACITY {
                    *self = Self::default();
                }
                match self.by_schema.entry(schema.id) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => {
                        self.plans.push(make()?);
                        *new.insert(self.plans.len() - 1)
                    }
                }
            }
        };
        self.latest = Some((schema.id, index));
        Ok(&mut self.plans[index])
    }
}
