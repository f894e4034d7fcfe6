//! A range of a table's keys, and the SQL that selects it.

use serde::{Deserialize, Serialize};
use tidewire_oceanbase_sql::{Bound, Table, keyset, sql};
use tidewire_sdk::{Fault, Value};

use crate::config::Condition;

/// OceanBase's key for a table that has none. It is unique only within a partition.
pub const HIDDEN_KEY: &str = "__pk_increment";

/// A query can name the hidden key only with this hint.
pub const HIDDEN_KEY_HINT: &str = "/*+ opt_param('hidden_column_visible', 'true') */";

pub type Key = Vec<KeyPart>;

/// The value of one key column. It is stored as data and never as SQL, so that no text from a topic is run unescaped.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyPart {
    Number(String),
    Text(String),
    Hex(String),
}

impl KeyPart {
    pub fn of(value: Value<'_>) -> Result<Self, Fault> {
        Ok(match value {
            Value::Text(text) => Self::Text(text.to_owned()),
            Value::Bytes(bytes) => Self::Hex(hex::encode(bytes)),
            // An ENUM or SET sorts by its number, but compares with a string by its label.
            Value::Enum(number, _) => Self::Number(number.to_string()),
            _ => {
                let mut literal = Vec::new();
                sql::write_literal(value, &mut literal)?;
                let literal = String::from_utf8_lossy(&literal);
                match literal.trim_matches('\'') {
                    date_or_time if date_or_time != literal => Self::Text(date_or_time.to_owned()),
                    number => Self::Number(number.to_owned()),
                }
            }
        })
    }

    /// The value as an SQL literal.
    pub fn literal(&self) -> Result<String, Fault> {
        let damaged = |_| {
            Fault::new(
                "a stored snapshot key is not hex",
                "Create the connector under a new name",
            )
        };
        let mut literal = Vec::new();
        match self {
            Self::Number(digits) => sql::write_literal(Value::Number(digits), &mut literal),
            Self::Text(text) => sql::write_literal(Value::Text(text), &mut literal),
            Self::Hex(digits) => sql::write_literal(Value::Bytes(&hex::decode(digits).map_err(damaged)?), &mut literal),
        }?;
        Ok(String::from_utf8_lossy(&literal).into_owned())
    }

    /// The condition that selects the row with this key.
    pub fn equalities(table: &Table, key: &[Self]) -> Result<String, Fault> {
        let parts = table.key_columns().zip(key);
        let parts = parts.map(|(column, part)| Ok(format!("{} = {}", sql::name(&column.name), part.literal()?)));
        Ok(parts.collect::<Result<Vec<_>, Fault>>()?.join(" AND "))
    }
}

/// The keys beyond `after`, up to and including `upto`. A missing bound is open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyRange {
    pub after: Option<Key>,
    pub upto: Option<Key>,
    /// The partition to read. It is set only for a table with no key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
}

impl KeyRange {
    pub fn is_whole(&self) -> bool {
        *self == Self::default()
    }

    /// Whether `self` and `other` are ranges of the same chunk. Reading moves the start of a chunk's range, so only the
    /// end identifies it.
    pub fn ends_as(&self, other: &Self) -> bool {
        self.upto == other.upto && self.partition == other.partition
    }

    /// A query for the range's rows in key order, as of the microsecond `at` or else as they are now. For a table with
    /// no key, it selects the hidden key as a last column.
    pub fn query(&self, table: &Table, selection: &str, at: Option<i64>) -> Result<String, Fault> {
        self.filtered_query(table, selection, at, None)
    }

    /// The same as [`Self::query`], but only for the rows that pass the `filter`.
    pub fn filtered_query(
        &self,
        table: &Table,
        selection: &str,
        at: Option<i64>,
        filter: Option<&Condition>,
    ) -> Result<String, Fault> {
        let mut key: Vec<_> = table.key_columns().map(|column| sql::name(&column.name)).collect();
        let mut selection = selection.to_owned();
        if key.is_empty() {
            key.push(sql::name(HIDDEN_KEY));
            let comma = if selection.is_empty() { "" } else { "," };
            selection = format!("{HIDDEN_KEY_HINT} {selection}{comma} {HIDDEN_KEY}");
        }
        let mut conditions = vec![filter.map_or("TRUE".to_owned(), Condition::to_sql)];
        for (parts, bound) in [(&self.after, Bound::After), (&self.upto, Bound::UpTo)] {
            let literals = parts
                .iter()
                .flatten()
                .map(KeyPart::literal)
                .collect::<Result<Vec<_>, _>>()?;
            conditions.extend(keyset(&key, bound, &literals));
        }
        let mut source = table.name.quoted();
        if let Some(name) = &self.partition {
            source += &format!(" PARTITION ({})", sql::name(name));
        }
        if let Some(micros) = at {
            source += &as_of(micros);
        }
        Ok(format!(
            "SELECT {selection} FROM {source} WHERE {} ORDER BY {}",
            conditions.join(" AND "),
            key.join(", ")
        ))
    }
}

/// The clause that makes a query show every transaction that committed in or before this microsecond.
pub fn as_of(micros: i64) -> String {
    format!(" AS OF SNAPSHOT {micros}999")
}
