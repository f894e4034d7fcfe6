//! Transactions, and points between them.

use serde::{Deserialize, Serialize};
use tidewire_sdk::Order;

use super::gtid::{Gtid, GtidSet};

/// When a transaction committed.
#[derive(Clone, Copy, Debug)]
pub struct CommitTime {
    pub micros: i64,
    /// The time is known to the microsecond, and not only to the second.
    pub is_exact: bool,
}

/// What a binlog's GTID event says of its transaction.
#[derive(Clone, Copy, Debug)]
pub struct TransactionInfo {
    pub gtid: Gtid,
    /// The commit time, in microseconds since 1970.
    pub micros: i64,
    /// The time is known to the microsecond, and not only to the second.
    pub is_exact: bool,
    /// OceanBase's Binlog Service wrote the transaction.
    pub is_oceanbase: bool,
}

impl TransactionInfo {
    pub fn commit_time(&self) -> CommitTime {
        CommitTime {
            micros: self.micros,
            is_exact: self.is_exact,
        }
    }

    /// The latest microsecond at which the transaction can have committed.
    pub fn latest(&self) -> i64 {
        self.micros + if self.is_exact { 0 } else { 999_999 }
    }
}

/// A point in the database's history. It covers the transactions that committed by its time, and those in its GTIDs.
///
/// OceanBase's binlog trails the database, so there the time covers more than the GTIDs do. MySQL gives no time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watermark {
    pub gtids: GtidSet,
    pub micros: i64,
}

impl Watermark {
    pub fn covers(&self, transaction: TransactionInfo) -> bool {
        transaction.latest() <= self.micros || self.gtids.contains(transaction.gtid)
    }

    /// Whether this point has all the GTIDs of `other`, and a later time.
    pub fn is_past(&self, other: &Self) -> bool {
        self.gtids.includes(&other.gtids) && self.micros > other.micros
    }
}

/// The microsecond in which an SCN lies.
pub fn micros_of(scn: u64) -> i64 {
    (scn / 1000) as i64
}

/// The last SCN of a microsecond.
pub fn last_scn_of(micros: i64) -> u64 {
    (micros.max(0) as u64).saturating_mul(1000).saturating_add(999)
}

/// Returns the order of the next change, which committed at `micros` and is at `offset` within its transaction.
/// `sequence` holds the number of the last change, and is set to the new one.
///
/// A number is 100 times the commit time, or 2 more than the last number if that is higher. So numbers run ahead of the
/// time by only a microsecond for each 50 rows. They soon follow the time again, and from then on are the same wherever
/// reading began.
#[inline]
pub fn next_order(sequence: &mut u64, micros: i64, offset: u64) -> Order {
    // Two numbers are taken, because an update may become a delete and an insert.
    *sequence = sequence
        .saturating_add(2)
        .max(micros.unsigned_abs().saturating_mul(100));
    let mut order = Order::default();
    order.sequence = *sequence;
    order.offset = offset;
    order
}
