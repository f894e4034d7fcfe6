//! Positions in a log, and the identities of transactions. This module imports nothing from the rest of the crate.

mod commit;
mod gtid;
mod start;

pub use self::commit::{CommitTime, TransactionInfo, Watermark, last_scn_of, micros_of, next_order};
pub use self::gtid::{Gtid, GtidSet, GtidSource};
pub use self::start::{Skip, Start};
