//! A place in the log, and whether a server can go on from it.
//!
//! A place is the set of completed transactions, because file names and positions do not survive a failover.
//! Inside a transaction it also holds how many bytes of row images have been consumed, and their checksum, so
//! a transaction of any size can be committed in parts. Bytes are counted over all tables and whatever the
//! events' sizes, so neither a change of `table-name` nor a server that groups rows differently moves the place.

use serde::{Deserialize, Serialize};
use tidewire_oceanbase_sql::{Session, server_code};
use tidewire_sdk::{Error, Result};

use super::gtid::{Gtid, GtidSet};

pub const START_OVER: &str = "To start over with a snapshot, empty the target and create the connector under a \
                              new name, with topic.prefix set to the old one";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogOffset {
    pub gtids: GtidSet,
    /// Of the last completed transaction, or 0.
    pub commit_micros: i64,
    pub open_gtid: Option<Gtid>,
    pub open_bytes: u64,
    pub open_crc: u32,
}

/// The end of the log, once the server has shown that it has one that can be read.
pub async fn current_offset(session: &mut Session) -> Result<LogOffset> {
    if !has_binlog(session).await? {
        return Err(Error::stop(
            format!("the server at {} has no binlog", session.address),
            "For OceanBase, give the tenant a Binlog Service and connect through the proxy (port 2883, not 2881). \
             For MySQL, turn on log_bin. To copy the rows once, set scan.startup.mode=snapshot",
        ));
    }
    for (variable, wanted) in [("gtid_mode", "ON"), ("binlog_format", "ROW"), ("binlog_row_image", "FULL")] {
        let value = session.variable(variable).await?;
        if !value.eq_ignore_ascii_case(wanted) {
            return Err(Error::stop(
                format!("the server at {} has {variable}={value}", session.address),
                format!("Set {variable}={wanted} there"),
            ));
        }
    }
    Ok(LogOffset { gtids: gtid_set(session, "global.gtid_executed").await?, ..LogOffset::default() })
}

/// Asked by doing: OceanBase says that `log_bin` is on whether or not a service exists.
async fn has_binlog(session: &mut Session) -> Result<bool> {
    const SYNTAX_ERROR: u16 = 1064;
    const NOT_SUPPORTED: u16 = 1235;
    // OceanBase knows only the first spelling, and MySQL 8.4 only the second.
    for query in ["SHOW MASTER STATUS", "SHOW BINARY LOG STATUS"] {
        match session.attempt(query.as_bytes()).await? {
            Ok(rows) => return Ok(!rows.is_empty()),
            Err(error) if matches!(server_code(&error), Some(SYNTAX_ERROR | NOT_SUPPORTED)) => {}
            Err(error) => return Err(session.classify(&error)),
        }
    }
    Ok(false)
}

async fn gtid_set(session: &mut Session, variable: &'static str) -> Result<GtidSet> {
    let set = session.variable(variable).await?.try_into();
    set.map_err(|why| Error::stop(format!("cannot read @@{variable}: {why}"), "Use a server with no tagged GTIDs"))
}

/// OceanBase would skip ahead in either case without a word.
pub async fn check_resumable(session: &mut Session, offset: &LogOffset) -> Result<()> {
    let unknown = offset.gtids.without(&current_offset(session).await?.gtids);
    if !unknown.is_empty() {
        return Err(Error::stop(
            format!("the server at {} lacks transactions that were already read: {unknown}", session.address),
            format!("It is another server, a replica that is behind, or its log was reset. {START_OVER}"),
        ));
    }
    let lost = gtid_set(session, "global.gtid_purged").await?.without(&offset.gtids);
    if !lost.is_empty() {
        return Err(Error::stop(
            format!("the server at {} has purged transactions that were not read yet: {lost}", session.address),
            format!("Keep its log for longer. {START_OVER}"),
        ));
    }
    Ok(())
}
