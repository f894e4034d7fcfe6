//! Why reading stopped.

use crate::settings::Lsn;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No replica gave a usable answer. This is transient, and a new reader may succeed.
    #[error("cannot read the redo log: {0}")]
    Unreachable(String),
    /// Every replica has deleted log that is needed.
    #[error("the redo log has been recycled: {0}")]
    Recycled(String),
    /// Commits from before the last progress may not have been given, so a new reader must not start from there.
    #[error("{0}")]
    Missed(String),
    /// The log uses a feature that this crate cannot read.
    #[error("the redo log cannot be read, as this is not supported: {0}")]
    Unsupported(String),
    /// A checksum is wrong, or a structure cannot be parsed.
    #[error("the redo log is corrupt: {0}")]
    Corrupt(String),
    /// The temporary file for large transactions cannot be written or read.
    #[error("cannot keep a large transaction in a temporary file: {0}")]
    Spill(std::io::Error),
}

impl Error {
    #[cold]
    pub(crate) fn malformed(structure: &str) -> Self {
        Self::Corrupt(format!("{structure} cannot be parsed"))
    }

    #[cold]
    pub(crate) fn checksum(structure: &str) -> Self {
        Self::Corrupt(format!("the checksum of {structure} is wrong"))
    }

    /// Adds the place in the log to an error that a parser gave.
    #[cold]
    pub(crate) fn at(self, stream: i64, lsn: Lsn) -> Self {
        match self {
            Self::Corrupt(text) => Self::Corrupt(format!("{text} (log stream {stream}, LSN {lsn})")),
            Self::Unsupported(text) => Self::Unsupported(format!("{text} (log stream {stream}, LSN {lsn})")),
            Self::Missed(text) => Self::Missed(format!("{text} (log stream {stream}, LSN {lsn})")),
            other => other,
        }
    }
}
