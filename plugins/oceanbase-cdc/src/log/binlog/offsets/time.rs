//! The time of a position in OceanBase's binlog.

use tidewire_sdk::Result;

use super::offset::BinlogOffset;
use crate::db::{Database, executed_gtids, purged_gtids};
use crate::log::binlog::connection::dump::Dump;
use crate::log::binlog::decode::events::{self, Event};
use crate::position::{CommitTime, Watermark};

/// Returns a time that is not before any transaction that the offset has passed, and is before any that is still wanted.
pub async fn time_of(offset: &BinlogOffset, db: &mut Database) -> Result<CommitTime> {
    let exact = |micros| CommitTime { micros, is_exact: true };
    if offset.open_gtid.is_none() && offset.skip.not_before > 0 {
        return Ok(exact(offset.skip.not_before - 1));
    }
    // A whole second may have been rounded, which only the log can tell.
    if offset.open_gtid.is_none() && offset.commit_micros % 1_000_000 != 0 {
        return Ok(exact(offset.commit_micros));
    }
    let now = db.watermark(&Watermark::default()).await?;
    let session = db.session().await?;
    let kept = executed_gtids(session).await?.without(&purged_gtids(session).await?);
    let last = offset
        .gtids
        .latest()
        .filter(|&last| offset.open_gtid.is_none() && kept.contains(last));
    let after = last.map_or(offset.gtids.clone(), |last| offset.gtids.without(&last.into()));
    if after.includes(&kept) {
        // The log has no transaction to take a time from. If an earlier one than this comes, the reader notices.
        return Ok(exact(if offset.commit_micros > 0 {
            offset.commit_micros
        } else {
            now.micros
        }));
    }
    let mut dump = Dump::secondary(db, &after).await?;
    loop {
        if let Event::Gtid(info) = events::read(&dump.wait().await?)?
            && !after.contains(info.gtid)
        {
            let is_passed = offset.gtids.contains(info.gtid);
            return Ok(CommitTime {
                micros: if is_passed { info.micros } else { info.micros - 1 },
                is_exact: info.is_exact,
            });
        }
    }
}
