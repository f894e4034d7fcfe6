//! Transactions, and points between them.

use serde::{Deserialize, Serialize};

use super::gtid::{Gtid, GtidSet};

/// What a GTID event says of its transaction.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub gtid: Gtid,
    /// When it committed.
    pub micros: i64,
    /// The time is to the microsecond, not to the second.
    pub is_exact: bool,
    /// The Binlog Service wrote it.
    pub is_oceanbase: bool,
}

impl Stamp {
    /// The latest that it can have committed.
    pub fn latest(&self) -> i64 {
        self.micros + if self.is_exact { 0 } else { 999_999 }
    }
}

/// A point in the database's history. OceanBase's log trails the database, so there the time covers more than the
/// GTIDs do. On MySQL the present has no time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub gtids: GtidSet,
    pub micros: i64,
}

impl Mark {
    pub fn covers(&self, stamp: Stamp) -> bool {
        stamp.latest() <= self.micros || self.gtids.contains(stamp.gtid)
    }
}
