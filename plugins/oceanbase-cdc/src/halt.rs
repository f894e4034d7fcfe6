//! Why capture cannot go on, sorted by what a new snapshot would mend.

use serde_json::json;
use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Error, Fault};

#[derive(Debug)]
pub enum Halt {
    /// This table's changes cannot be read from here on.
    Table(TableName, String),
    /// No table's can.
    Log(String),
    Other(Error),
}

impl Halt {
    pub fn log(cause: impl Into<String>) -> Self {
        Self::Log(cause.into())
    }

    /// For an error that comes of a definition at the log's position, which mending the table now would not change.
    pub fn of_table(name: &TableName, error: Error) -> Self {
        match error {
            Error::Stop(fault) => Self::Table(name.clone(), fault.to_string()),
            passing => Self::Other(passing),
        }
    }

    /// Says where it happened.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Table(name, cause) => Self::Table(name, format!("{place}: {cause}")),
            Self::Log(cause) => Self::Log(format!("{place}: {cause}")),
            Self::Other(error) => Self::Other(error.at(place)),
        }
    }

    pub fn into_error(self, connector: &str) -> Error {
        let post = |table: &str| format!("POST {} to /connectors/{connector}/snapshots", json!({"tables": [table]}));
        match self {
            Self::Table(name, cause) => Error::stop(
                cause,
                format!("To go on from a new snapshot of it, empty its target and {}", post(&name.to_string())),
            ),
            Self::Log(cause) => {
                Error::stop(cause, format!("To start over with a snapshot, empty the targets and {}", post("*")))
            }
            Self::Other(error) => error,
        }
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Other(fault.into())
    }
}
