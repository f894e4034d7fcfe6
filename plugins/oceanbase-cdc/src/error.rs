//! The errors that stop capture, grouped by which new snapshot would fix them.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Error, Fault};

#[derive(Debug)]
pub enum CaptureError {
    /// This table's changes cannot be read from here on.
    Table(TableName, String),
    /// No table's changes can be read from here on.
    Log(String),
    /// Changes before the offset have not been read, so going on from there would lose them.
    Missed(String),
    /// A new snapshot would not help.
    Other(Error),
}

/// What last stopped the task. It is stored, so that a request for a snapshot knows what it has to fix.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "in")]
pub enum LastFailure {
    Table(TableName),
    Log,
    Missed,
}

impl CaptureError {
    pub fn log(cause: impl Into<String>) -> Self {
        Self::Log(cause.into())
    }

    /// Turns a permanent error into a `Table` error, and a transient one into `Other`. Use this for errors that come
    /// from the table's definition at the log's position, which altering the table now cannot fix.
    pub fn of_table(name: &TableName, error: Error) -> Self {
        match error {
            Error::Stop(fault) => Self::Table(name.clone(), fault.to_string()),
            transient => Self::Other(transient),
        }
    }

    /// Adds to the message where the error happened.
    pub fn at(self, location: impl std::fmt::Display) -> Self {
        match self {
            Self::Table(name, cause) => Self::Table(name, format!("{location}: {cause}")),
            Self::Log(cause) => Self::Log(format!("{location}: {cause}")),
            Self::Missed(cause) => Self::Missed(format!("{location}: {cause}")),
            Self::Other(error) => Self::Other(error.at(location)),
        }
    }

    /// Converts this error for the host, with `remedy` in place of the advice to take a snapshot. Use this when the
    /// user has just chosen a position, so that the fix is to choose another one.
    pub fn with_remedy(self, remedy: &str) -> Error {
        match self {
            Self::Table(_, cause) | Self::Log(cause) | Self::Missed(cause) => Error::stop(cause, remedy),
            Self::Other(error) => error,
        }
    }

    /// Converts the error for the host, with a remedy that names the snapshot to ask for.
    pub fn into_error(self, connector: &str) -> Error {
        const NO_DELETES: &str = "A snapshot sends no deletes. The oceanbase sink finds the stray rows from the source's \
                                  checkpoints; for any other consumer, empty its target first";
        let post = |table: &str| {
            format!(
                "POST {} to /connectors/{connector}/snapshots",
                json!({"tables": [table]})
            )
        };
        match self {
            Self::Table(name, cause) => Error::stop(
                cause,
                format!(
                    "To go on from a new snapshot of it, {}. {NO_DELETES}",
                    post(&name.to_string())
                ),
            ),
            Self::Log(cause) | Self::Missed(cause) => Error::stop(
                cause,
                format!("To start over with a snapshot, {}. {NO_DELETES}", post("*")),
            ),
            Self::Other(error) => error,
        }
    }
}

impl From<Error> for CaptureError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Fault> for CaptureError {
    fn from(fault: Fault) -> Self {
        Self::Other(fault.into())
    }
}
