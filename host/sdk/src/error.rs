//! Errors, sorted by what the host does next.

use serde::{Deserialize, Serialize};

use crate::Finding;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong and what the operator can do about it. Neither part may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{cause}. {remedy}")]
pub struct Fault {
    /// A clause with no full stop.
    pub cause: String,
    /// One or more sentences, the last with no full stop.
    pub remedy: String,
}

impl Fault {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }

    /// Says where it happened.
    #[must_use]
    pub fn at(mut self, place: impl std::fmt::Display) -> Self {
        self.cause = format!("{place}: {}", self.cause);
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It may pass. The host drops the plugin, backs off and builds another from what was stored, without limit.
    #[error(transparent)]
    Retry(Fault),
    /// Trying again cannot help. The task fails, and stays so until someone restarts it.
    #[error(transparent)]
    Stop(Fault),
}

impl Error {
    pub fn retry(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Retry(Fault::new(cause, remedy))
    }

    pub fn stop(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Stop(Fault::new(cause, remedy))
    }

    /// Says where it happened.
    #[must_use]
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Retry(fault) => Self::Retry(fault.at(place)),
            Self::Stop(fault) => Self::Stop(fault.at(place)),
        }
    }
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        Self::stop(format!("{} is wrong", finding.key), finding.message)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Stop(fault)
    }
}

/// One input that can never be handled. It stops the task, unless a sink has `errors.tolerance=all`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reject {
    /// The index of the change or message among those that the call was given.
    pub input: usize,
    #[serde(flatten)]
    pub fault: Fault,
}
