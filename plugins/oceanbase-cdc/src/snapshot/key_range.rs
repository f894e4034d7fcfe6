//! A stretch of a table's key order, and the SQL that selects it.

use serde::{Deserialize, Serialize};
use tidewire_oceanbase_sql::{Table, sql};
use tidewire_sdk::{Fault, Value};

pub type Key = Vec<KeyPart>;

/// Stored as data, never as SQL, so that nothing from a topic is run as it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

    fn literal(&self) -> Result<String, Fault> {
        let damaged = |_| Fault::new("a stored snapshot key is not hex", "Create the connector under a new name");
        let mut literal = Vec::new();
        match self {
            Self::Number(digits) => sql::write_literal(Value::Number(digits), &mut literal),
            Self::Text(text) => sql::write_literal(Value::Text(text), &mut literal),
            Self::Hex(digits) => sql::write_literal(Value::Bytes(&hex::decode(digits).map_err(damaged)?), &mut literal),
        }?;
        Ok(String::from_utf8_lossy(&literal).into_owned())
    }
}

/// The keys beyond `after`, up to and including `upto`. A missing bound is open.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeyRange {
    pub after: Option<Key>,
    pub upto: Option<Key>,
}

impl KeyRange {
    /// Selects `columns` of its rows, in key order.
    pub fn query(&self, table: &Table, columns: impl Iterator<Item = usize>) -> Result<String, Fault> {
        let name = |column: usize| sql::name(&table.columns[column].name);
        let key: Vec<_> = table.key.iter().copied().map(name).collect();
        let mut conditions = vec!["TRUE".to_owned()];
        for (bound, beyond, last) in [(&self.after, ">", ">"), (&self.upto, "<", "<=")] {
            // Spelled out, because MySQL does not use the index for a comparison of rows.
            let mut condition = None;
            for (column, part) in key.iter().zip(bound.as_deref().unwrap_or_default()).rev() {
                let value = part.literal()?;
                condition = Some(match condition {
                    None => format!("{column} {last} {value}"),
                    Some(rest) => format!("({column} {beyond} {value} OR {column} = {value} AND {rest})"),
                });
            }
            conditions.extend(condition);
        }
        let columns = columns.map(name).collect::<Vec<_>>().join(", ");
        let (table, conditions, order) = (table.name.quoted(), conditions.join(" AND "), key.join(", "));
        Ok(format!("SELECT {columns} FROM {table} WHERE {conditions} ORDER BY {order}"))
    }
}
