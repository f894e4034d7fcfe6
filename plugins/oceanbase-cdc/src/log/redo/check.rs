//! Finding out, before a task starts, whether this login on this machine can read the redo log. Nothing is written.

use std::time::{Duration, Instant};

use tidewire_oceanbase_redo::{self as redo, Event, RedoReader, Scn, read_cells};
use tidewire_sdk::{Error, Result};
use tokio::time::timeout_at;

use super::cluster::Cluster;
use crate::db::Database;
use crate::error::CaptureError;

const RECENT_NANOS: Scn = 10_000_000_000;
/// A user is waiting, so a busy log is read for only this long.
const READING_TIME: Duration = Duration::from_secs(3);
const MEMORY_LIMIT: usize = 32 << 20;

/// Every reason why the log cannot be fetched.
pub async fn precondition_errors(db: &mut Database) -> Result<Vec<Error>> {
    let cluster = Cluster::find(db).await?;
    let now = db.current_scn().await?;
    match cluster.ensure_serves(now, db).await {
        Ok(()) => Ok(Vec::new()),
        Err(error) => Ok(vec![error.with_remedy("Check the server's log disk")]),
    }
}

/// Reads the last seconds of every log stream, and splits their rows into cells. Fails if they are in a form that cannot
/// be read.
pub async fn ensure_recent_log_is_readable(db: &mut Database) -> Result<()> {
    let now = db.current_scn().await?;
    let cluster = Cluster::find(db).await?;
    let after = now.saturating_sub(RECENT_NANOS).max(cluster.retention.first_scn);
    let settings = cluster.settings(after, MEMORY_LIMIT, db).await?;
    let read = async { read_until(now, RedoReader::start(settings, after)?).await };
    match read.await {
        // A long transaction can have begun in log that is gone, which says nothing about later ones.
        Ok(()) | Err(redo::Error::Recycled(_)) => Ok(()),
        Err(error) => Err(CaptureError::from(error).with_remedy("Report this, with the server's version")),
    }
}

async fn read_until(end: Scn, mut reader: RedoReader) -> Result<(), redo::Error> {
    let deadline = Instant::now() + READING_TIME;
    while Instant::now() < deadline
        && let Ok(event) = timeout_at(deadline.into(), reader.next()).await
    {
        match event? {
            Event::Progress { scn, is_at_end } if is_at_end || scn >= end => break,
            Event::Progress { .. } => {}
            Event::Transaction(transaction) => {
                let mut rows = transaction.rows();
                while let Some(row) = rows.next()?.filter(|_| Instant::now() < deadline) {
                    read_cells(&row.new, drop)?;
                    read_cells(&row.old, drop)?;
                }
            }
        }
    }
    Ok(())
}
