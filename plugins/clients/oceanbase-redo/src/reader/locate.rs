//! Finds the LSN at which to start, and never one that would skip a commit.
//!
//! The server refuses to locate an SCN that is older than its oldest entry, so it does not skip recycled log. But it
//! first rounds the SCN down to a microsecond, and so it also refuses the SCN of that oldest entry, which
//! `GV$OB_LOG_STAT` gives as `BEGIN_SCN`. After a refusal, the oldest entry is therefore read. Entry SCNs rise strictly,
//! so if its SCN is not above the start, then nothing that is wanted has been recycled.
//!
//! The oldest entry is found by locating the next microsecond, and going back from there a file at a time. A large
//! transaction can write several files of entries whose SCNs are all in one microsecond.
//!
//! The server also refuses an SCN from before a log stream's first entry. Such a stream is read from its beginning.

use crate::error::Error;
use crate::log::entry::GroupReader;
use crate::rpc::{Buffer, Fetcher};
use crate::settings::{Lsn, Scn};
use crate::wire::Input;

const MICROSECOND: Scn = 1000;
/// The bytes of log in one file. Log is recycled a file at a time, and each file begins with a group.
pub const LOG_FILE_BYTES: Lsn = (64 << 20) - 4096;

/// Gives an LSN from which every entry above `after` will be read, or `None` if the log has not gone far enough
/// to tell.
pub async fn locate(fetcher: &mut Fetcher, after: Scn) -> Result<Option<Lsn>, Error> {
    let outcome = locate_within_log(fetcher, after).await;
    if outcome.is_err() && matches!(first_scn_at(fetcher, 0, after.max(1)).await, Ok(Some(first)) if first > after) {
        return Ok(Some(0));
    }
    outcome
}

async fn locate_within_log(fetcher: &mut Fetcher, after: Scn) -> Result<Option<Lsn>, Error> {
    // At least one microsecond is asked for, because the server treats an SCN that rounds down to 0 as an internal
    // error.
    let refusal = match fetcher.locate(after.max(MICROSECOND)).await {
        Err(refusal @ Error::Recycled(_)) => refusal,
        other => return other,
    };
    let next_microsecond = after.saturating_add(MICROSECOND - after % MICROSECOND);
    let later_lsn = match fetcher.locate(next_microsecond).await {
        Ok(Some(lsn)) => lsn,
        Err(Error::Recycled(_)) => return Err(refusal),
        // With `None`, the whole log is still within the microsecond of `after`. The caller asks again later.
        other => return other,
    };
    let mut file_start = Some(later_lsn - later_lsn % LOG_FILE_BYTES);
    while let Some(lsn) = file_start {
        match first_scn_at(fetcher, lsn, next_microsecond).await {
            Ok(Some(scn)) if scn <= after => return Ok(Some(lsn)),
            Ok(Some(_)) => file_start = lsn.checked_sub(LOG_FILE_BYTES),
            Ok(None) | Err(Error::Recycled(_)) => break,
            Err(other) => return Err(other),
        }
    }
    Err(refusal)
}

/// Gives the SCN of the first entry in the group at `lsn`, or `None` if no group with an entry begins there.
async fn first_scn_at(fetcher: &mut Fetcher, lsn: Lsn, progress: Scn) -> Result<Option<Scn>, Error> {
    let mut buffer = Buffer::default();
    let fetched = fetcher.fetch(lsn, progress, progress, &mut buffer).await?;
    let mut entries = Vec::new();
    if GroupReader::new(lsn)
        .read(&mut Input(&buffer.body()[fetched.groups]), &mut entries)
        .is_err()
    {
        return Ok(None);
    }
    Ok(entries.first().map(|entry| entry.scn))
}

/// Whether the log has an entry or a group with exactly this SCN.
pub async fn has_entry(fetcher: &mut Fetcher, scn: Scn) -> Result<bool, Error> {
    let Some(start) = locate(fetcher, scn).await? else {
        return Ok(false);
    };
    let mut groups = GroupReader::new(start);
    let mut buffer = Buffer::default();
    loop {
        let fetched = fetcher.fetch(groups.lsn, scn, scn, &mut buffer).await?;
        let mut input = Input(&buffer.body()[fetched.groups]);
        if input.is_empty() {
            return Ok(false);
        }
        let mut entries = Vec::new();
        while !input.is_empty() {
            groups.read(&mut input, &mut entries)?;
            if groups.scn >= scn {
                return Ok(groups.scn == scn || entries.iter().any(|entry| entry.scn == scn));
            }
        }
    }
}
