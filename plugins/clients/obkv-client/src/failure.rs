//! Why a request failed, and what can be done about it.

use tidewire_sdk::{Error, Fault};

use crate::frame::Status;

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// By a server.
    Refused { code: i32, cause: String },
    /// The request was not sent.
    Unreachable(String),
    /// It may have been carried out, or may yet be until its timeout.
    Lost(String),
    /// Of the `<table>$<family>` with this family.
    NoTable { family: String, fault: Fault },
    /// The cells can never be written as they are.
    BadCells(Fault),
    /// From finding a route.
    Other(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    /// The tablet's leader or the table has changed, so look both up again.
    Moved,
    LogInAgain,
    /// The same request may pass later.
    Busy,
    /// Only a request that can be repeated may be.
    InDoubt,
    Permanent,
}

pub(crate) const NO_TASK: i32 = -4018;
pub(crate) const NO_TABLE: i32 = -5019;
pub(crate) const SCHEMA_ERROR: i32 = -4029;

impl Failure {
    pub(crate) fn of(status: Status<'_>, address: &impl std::fmt::Display) -> Result<(), Self> {
        let (code, message) = (status.code, String::from_utf8_lossy(status.message));
        let message = Some(message.trim_end_matches('\0').trim()).filter(|text| !text.is_empty());
        let words = message.or(explain(code).map(|(words, _)| words)).unwrap_or("an error");
        let cause = || format!("OceanBase at {address} answered: {words:.300} (error {code})");
        if code == 0 { Ok(()) } else { Err(Self::Refused { code, cause: cause() }) }
    }

    pub fn code(&self) -> Option<i32> {
        if let Self::Refused { code, .. } = self { Some(*code) } else { None }
    }

    pub(crate) fn class(&self) -> Class {
        match self {
            Self::Refused { code, .. } => match -i64::from(*code) {
                // Leaders, and servers that are starting or stopping.
                4038 | 4121 | 4122 | 4225 | 4550 | 4638 | 4653 | 4654 | 5296 | 6228..=6230 | 8001 | 8002 => {
                    Class::Moved
                }
                // Schemas, log streams and tablets.
                4029 | 4138 | 4242 | 4283 | 4346 | 4719 | 4723 | 4725 | 5019 | 5269 | 5627 | 10653 => Class::Moved,
                4390 | 4664 | 4721 | 4722 | 6231 | 6232 => Class::Moved,
                5150 | 10509 => Class::LogInAgain,
                // Memory, full queues, locks, and transactions that were rolled back. The engine gives -4016 under contention.
                4013 | 4016 | 4018 | 4019 | 4023 | 4030 | 4072 | 4179 | 5827 | 6001..=6005 | 6210 | 6211 | 6224 => {
                    Class::Busy
                }
                // No transaction id, or no room for the DDL that begins a load.
                4383 | 11048 => Class::Busy,
                4012 | 6225 | 10650 => Class::InDoubt,
                _ => Class::Permanent,
            },
            Self::Unreachable(_) => Class::Moved,
            Self::Lost(_) => Class::InDoubt,
            Self::Other(Error::Retry(_)) => Class::Busy,
            Self::NoTable { .. } | Self::BadCells(_) | Self::Other(Error::Stop(_)) => Class::Permanent,
        }
    }

    /// Whether it was a login, and the account is why.
    pub fn is_of_account(&self) -> bool {
        matches!(self.code(), Some(-4043 | -5035 | -5154 | -5157 | -10521))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let is_permanent = failure.class() == Class::Permanent;
        match failure {
            Failure::Refused { code: NO_TABLE, cause } => {
                Self::stop(cause, "Create it, or correct its name in the config")
            }
            Failure::Refused { code, cause } if is_permanent => Self::stop(
                cause,
                explain(code).map_or("Look it up in the server's log, then restart the task", |(_, remedy)| remedy),
            ),
            Failure::Refused { cause, .. } => Self::retry(cause, "If it lasts, look at the server's health"),
            Failure::Unreachable(cause) => {
                Self::retry(cause, "Check the host, and that the port is the one for RPC, by default 2882")
            }
            Failure::Lost(cause) => Self::retry(cause, "Look at the server's load, and at the network between"),
            Failure::NoTable { fault, .. } | Failure::BadCells(fault) => Self::Stop(fault),
            Failure::Other(error) => error,
        }
    }
}

/// A server often sends a code alone. These are its meaning, and the remedy if it is permanent.
fn explain(code: i32) -> Option<(&'static str, &'static str)> {
    const ROW: &str = "Correct the row, or the table";
    Some(match -i64::from(code) {
        4043 | 5035 => ("the user or the password is wrong", "Check the username and password"),
        5157 => ("there is no such tenant", "Check tenant-name, or the tenant in username"),
        5154 | 10521 => ("there is no such database", "Create it, or correct schema-name"),
        5036 => ("the user lacks a privilege", "Grant it"),
        4007 => (
            "that is not supported",
            "Use a tenant in MySQL mode, a table with no trigger, and a load-method that the server has",
        ),
        4012 => ("it timed out", ""),
        4018 => ("it knows no such task", ""),
        4038 => ("it is not the leader", ""),
        4072 => ("the load was cancelled", ""),
        5019 | 5200 => ("there is no such table", "Create it, or correct its name in the config"),
        5024 => ("two rows have one key", "Remove one, or set dup-action=REPLACE"),
        5358 => ("two rows have one value of a unique index", "Remove one, or load without that index"),
        4226 => ("a value does not fit its column", ROW),
        4235 => ("a column does not allow NULL", ROW),
        4258 => ("a column's character set lacks a character", ROW),
        5167 => ("a value is too long", ROW),
        5175 => ("the rows do not have the table's columns", "If the table was altered, restart the task"),
        5284 => ("no partition takes a row", "Add one"),
        5693 => ("a row breaks a CHECK constraint", ROW),
        5785 => ("a row breaks a foreign key", "Load without that key, and add it afterwards"),
        10510..=10512 => {
            ("the table's columns are not those of the HBase model", "Give it K, Q, T and V, with the key (K, Q, T)")
        }
        _ => return None,
    })
}
