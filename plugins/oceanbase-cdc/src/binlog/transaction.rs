//! The transaction being read, and skipping the part of it that an earlier run committed.

use tidewire_sdk::{Fault, Timestamp};

use super::gtid::Gtid;
use super::offset::{LogOffset, START_OVER};

pub struct Transaction {
    pub gtid: Gtid,
    pub time: Timestamp,
    /// It began with BEGIN or the like, so it ends with a commit and not with its first statement.
    pub explicit: bool,
    /// Its rows are logged when it is prepared, and may yet be rolled back.
    pub two_phase: bool,
    pub has_captured_rows: bool,
    bytes: u64,
    crc: crc32fast::Hasher,
}

impl Transaction {
    pub fn begin(gtid: Gtid, time: Timestamp, offset: &LogOffset) -> Result<Self, Fault> {
        if offset.open_gtid.is_some_and(|open| open != gtid) {
            return Err(differs(offset));
        }
        let crc = crc32fast::Hasher::new();
        Ok(Self { gtid, time, explicit: false, two_phase: false, has_captured_rows: false, bytes: 0, crc })
    }

    /// Moves `offset` past the row images of one event, and returns those that it had not passed already.
    pub fn consume<'a>(&mut self, images: &'a [u8], offset: &mut LogOffset) -> Result<&'a [u8], Fault> {
        let behind = offset.open_bytes - self.bytes;
        let (old, new) = images.split_at(behind.min(images.len() as u64) as usize);
        if behind > 0 {
            self.count(old);
            if self.bytes < offset.open_bytes {
                return Ok(new);
            }
            if self.crc.clone().finalize() != offset.open_crc {
                return Err(differs(offset));
            }
        }
        self.count(new);
        (offset.open_gtid, offset.open_bytes, offset.open_crc) =
            (Some(self.gtid), self.bytes, self.crc.clone().finalize());
        Ok(new)
    }

    fn count(&mut self, images: &[u8]) {
        self.bytes += images.len() as u64;
        self.crc.update(images);
    }

    pub fn commit(self, offset: &mut LogOffset) -> Result<(), Fault> {
        if self.bytes < offset.open_bytes {
            return Err(differs(offset));
        }
        offset.gtids.insert(self.gtid);
        (offset.commit_micros, offset.open_gtid, offset.open_bytes, offset.open_crc) = (self.time.0, None, 0, 0);
        Ok(())
    }
}

fn differs(offset: &LogOffset) -> Fault {
    let gtid = offset.open_gtid.map(String::from).unwrap_or_default();
    Fault::new(format!("transaction {gtid} was partly read before, and the log now has other rows there"), START_OVER)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GTID: Gtid = Gtid { server: [1; 16], number: 5 };

    fn begin(offset: &LogOffset) -> Transaction {
        Transaction::begin(GTID, Timestamp(9), offset).unwrap()
    }

    fn after_reading(images: &[u8]) -> LogOffset {
        let mut offset = LogOffset::default();
        begin(&offset).consume(images, &mut offset).unwrap();
        offset
    }

    #[test]
    fn a_resumed_transaction_skips_what_was_committed_however_it_is_grouped() {
        let mut offset = after_reading(b"abcd");
        let mut resumed = begin(&offset);
        assert_eq!(resumed.consume(b"ab", &mut offset).unwrap(), b"");
        assert_eq!(offset, after_reading(b"abcd"), "the place must not go back while skipping");
        assert_eq!(resumed.consume(b"cdef", &mut offset).unwrap(), b"ef");
        assert_eq!(offset, after_reading(b"abcdef"));
        resumed.commit(&mut offset).unwrap();
        assert!(offset.gtids.contains(GTID) && offset.open_gtid.is_none());
    }

    #[test]
    fn other_rows_fewer_rows_or_another_transaction_stop_the_task() {
        let mut offset = after_reading(b"abcd");
        assert!(begin(&offset).consume(b"abXdef", &mut offset).is_err());
        assert!(begin(&offset).commit(&mut offset).is_err());
        assert!(Transaction::begin(Gtid { number: 6, ..GTID }, Timestamp(9), &offset).is_err());
    }
}
