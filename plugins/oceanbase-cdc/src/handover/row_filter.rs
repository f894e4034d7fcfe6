//! Which rows a snapshot reads, if it does not read them all.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tidewire_sdk::Json;

use crate::config::Condition;

/// A key as a user gives it: the name of each key column, with its value.
pub type RequestedKey = BTreeMap<String, Json>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowFilter {
    /// The rows for which the condition holds.
    Where(Condition),
    /// The rows that have these keys. A key that has no row is sent as a delete.
    Keys(Vec<RequestedKey>),
}

/// Writes the filter for the task's status.
impl fmt::Display for RowFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Where(condition) => write!(f, "{condition:.200}"),
            Self::Keys(keys) => write!(f, "{} keys", keys.len()),
        }
    }
}
