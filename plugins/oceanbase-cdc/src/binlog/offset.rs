//! A place in the log.
//!
//! A place is the set of completed transactions, because file names and positions do not survive a failover.
//! Inside a transaction it also holds how many bytes of row images have been consumed, and their checksum, so
//! a transaction of any size can be committed in parts. Bytes are counted over all tables and whatever the
//! events' sizes, so neither a change of `table-name` nor a server that groups rows differently moves the place.

use serde::{Deserialize, Serialize};
use tidewire_sdk::Order;

use super::gtid::{Gtid, GtidSet};
use super::start::Skip;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogOffset {
    pub gtids: GtidSet,
    /// The last completed transaction. It is asked for again on resuming, and must have the same commit time: a log
    /// that was numbered anew would have another transaction there.
    #[serde(default)]
    pub last_gtid: Option<Gtid>,
    /// Of that one, or 0.
    pub commit_micros: i64,
    pub open_gtid: Option<Gtid>,
    pub open_bytes: u64,
    pub open_crc: u32,
    /// That of the last change, or 0 in an offset from before changes had one.
    #[serde(default)]
    pub sequence: u64,
    #[serde(flatten)]
    pub skip: Skip,
}

impl LogOffset {
    /// The order of the next change, which begins `offset` bytes into its transaction's row images.
    ///
    /// Numbers run ahead of the commit time only by a microsecond for each 50 rows. So they soon fall back on it,
    /// and are from then on the same wherever reading began.
    #[inline]
    pub fn next_order(&mut self, micros: i64, offset: u64) -> Order {
        // An update may become two changes.
        self.sequence = (self.sequence + 2).max(micros.unsigned_abs().saturating_mul(100));
        let mut order = Order::default();
        (order.sequence, order.offset) = (self.sequence, offset);
        order
    }
}
