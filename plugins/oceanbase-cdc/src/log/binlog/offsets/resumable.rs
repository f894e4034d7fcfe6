//! Whether a server's binlog can be read on from an offset.

use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::Session;
use tidewire_sdk::{Error, Result};
use tokio::time::sleep;

use super::offset::BinlogOffset;
use crate::db::{Database, executed_gtids, purged_gtids};
use crate::error::CaptureError;
use crate::log::binlog::connection::files::oldest_file_of_service;

/// How long a server may take to execute the transactions that the offset already has.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);
const RECHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Fails if the server lacks a transaction of the offset, or has purged a later one. OceanBase would skip ahead in
/// either case, with no error.
pub async fn check_resumable(session: &mut Session, offset: &BinlogOffset) -> Result<(), CaptureError> {
    // Missing transactions are waited for. A replica may be a little behind, and the binlog can deliver a transaction
    // just before the server lists it as executed.
    let started = Instant::now();
    let mut unknown = offset.gtids.without(&executed_gtids(session).await?);
    while !unknown.is_empty() && started.elapsed() < CATCH_UP_TIMEOUT {
        sleep(RECHECK_INTERVAL).await;
        unknown = unknown.without(&executed_gtids(session).await?);
    }
    let lost = purged_gtids(session).await?.without(&offset.gtids);
    let address = &session.address;
    if !unknown.is_empty() {
        return Err(CaptureError::Log(format!(
            "the server at {address} lacks transactions that were already read: {unknown}. It is another server, a \
             replica that is behind, or its log was reset"
        )));
    }
    if !lost.is_empty() {
        return Err(CaptureError::Log(format!(
            "the server at {address} has purged transactions that were not read yet: {lost}"
        )));
    }
    Ok(())
}

/// Fails with a transient error if the log comes from a Binlog Service that has not reached the offset yet. An instance
/// that replaces another begins some minutes in the past, and serves readers at once.
///
/// An instance that was created again looks the same. It is noticed by a commit time, once it has reached the offset.
pub async fn ensure_service_has_caught_up(offset: &BinlogOffset, db: &mut Database) -> Result<()> {
    if oldest_file_of_service(db).await?.is_none() {
        return Ok(());
    }
    let executed = executed_gtids(db.session().await?).await?;
    let is_same_tenant = executed
        .ranges()
        .all(|(source, _)| offset.gtids.ranges().any(|(own, _)| own == source));
    if executed.includes(&offset.gtids) || !is_same_tenant {
        return Ok(());
    }
    Err(Error::retry(
        format!(
            "the Binlog Service is at '{executed}', and '{}' was already read. It may be catching up after a failover",
            offset.gtids
        ),
        "No action is needed, unless its instance was created again. In that case, ask for a snapshot of *",
    ))
}
