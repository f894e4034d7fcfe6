//! Turning what a user gives into a position in the redo log.

use tidewire_oceanbase_redo::Scn;
use tidewire_sdk::{Error, Json, Polled, Result, Stored};

use super::cluster::{Cluster, describe_scn};
use super::offset::RedoOffset;
use crate::db::Database;
use crate::error::CaptureError;
use crate::log::change_log::Destination;
use crate::log::history::catalog::{commit_of, schema_version_at};
use crate::position::{Start, last_scn_of};
use crate::state;

/// The remedy for an offset that cannot be read.
pub const OFFSET_SHAPES: &str = r#"Give the partition {"log": "redo"} an offset that GET returned, or {"scn": ...} for the last commit version to leave out"#;

/// How far the database's clock may be behind the user's.
const CLOCK_SLACK_NANOS: u64 = 60_000_000_000;

/// The position after every transaction whose commit version is at most `scn`.
pub async fn offset_after(scn: Scn, db: &mut Database) -> Result<RedoOffset> {
    // This waits for `scn`, because the catalogue's version at a time is known only once that time has come.
    db.wait_for_scn(scn).await?;
    Ok(RedoOffset {
        scn,
        schema_version: schema_version_at(scn, db).await?,
        ..RedoOffset::default()
    })
}

/// Converts a start other than the present to an offset. `remedy` is the remedy of any error about that start.
pub async fn locate(start: &Start, remedy: &str, cluster: &Cluster, db: &mut Database) -> Result<RedoOffset> {
    let scn = match *start {
        Start::Earliest => cluster.retention.first_scn,
        Start::Time { micros } => last_scn_of(micros - 1),
        _ => {
            let cause = "scan.startup.mode=specific-offset names a position in a binlog, and this is the redo log";
            return Err(Error::stop(cause, "Use scan.startup.mode=timestamp"));
        }
    };
    chosen_offset(scn, remedy, cluster, db).await
}

async fn chosen_offset(scn: Scn, remedy: &str, cluster: &Cluster, db: &mut Database) -> Result<RedoOffset> {
    if scn > db.current_scn().await?.saturating_add(CLOCK_SLACK_NANOS) {
        return Err(Error::stop("the time to start from is in the future", remedy));
    }
    cluster
        .ensure_serves(scn, db)
        .await
        .map_err(|error| error.with_remedy(remedy))?;
    offset_after(scn, db).await
}

/// Fails if the log cannot be read on from a stored offset.
pub async fn check_resumable(offset: &RedoOffset, cluster: &Cluster, db: &mut Database) -> Result<(), CaptureError> {
    // The schema version shows whether this is still the same tenant. The SCN cannot show that, because it is only a
    // time, which every tenant has.
    if commit_of(offset.schema_version, db).await?.is_none() {
        return Err(CaptureError::Log(format!(
            "the tenant never had schema version {}, which it had at {}. It is another tenant, or was restored",
            offset.schema_version,
            describe_scn(offset.scn)
        )));
    }
    cluster.ensure_serves(offset.fetch_after(), db).await
}

/// Moves a stopped source, and returns what is to be stored. The next run finds the definitions of the new position.
pub async fn move_offset(stored: &Stored, destination: Destination, db: &mut Database) -> Result<Polled> {
    const REMEDY: &str = "Choose a position that the log has";
    let cluster = Cluster::find(db).await?;
    let mut offset = match destination {
        Destination::Time(time) => locate(&Start::Time { micros: time.0 }, REMEDY, &cluster, db).await?,
        Destination::Offset(typed) => {
            let typed = read_typed(&typed).ok_or_else(|| Error::stop("that offset cannot be read", OFFSET_SHAPES))?;
            let schema_version = chosen_offset(typed.scn, REMEDY, &cluster, db).await?.schema_version;
            RedoOffset {
                schema_version,
                ..typed
            }
        }
        Destination::DebeziumOffset(_) => {
            return Err(Error::stop(
                "Debezium's offset is a position in a binlog",
                OFFSET_SHAPES,
            ));
        }
    };
    // The sequence number is kept from going back. Otherwise a consumer that deduplicates by it would drop the changes
    // that are sent again.
    offset.sequence = offset.sequence.max(state::last_sequence(stored));
    offset.is_moved = true;
    let mut edits = Polled::default();
    edits.offsets.push(offset.to_stored());
    Ok(edits)
}

fn read_typed(offset: &Json) -> Option<RedoOffset> {
    if offset.as_object()?.len() == 1 {
        return Some(RedoOffset {
            scn: state::number(&offset["scn"])?,
            ..RedoOffset::default()
        });
    }
    let offset: RedoOffset = state::parse("offset", offset).ok()?;
    if offset.next_row.is_some() && offset.transaction.is_none() {
        return None;
    }
    Some(offset)
}
