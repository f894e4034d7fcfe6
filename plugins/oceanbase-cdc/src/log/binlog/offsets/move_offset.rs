//! Moving a stopped source to another position in the binlog. The next run finds the definitions of that position.

use tidewire_sdk::{Error, Json, Polled, Result, Stored};

use super::debezium_offset;
use super::offset::{BinlogOffset, OFFSET_MOVE, OffsetMove};
use super::resumable::check_resumable;
use super::start::{locate, skip_earlier_transactions};
use crate::db::Database;
use crate::log::change_log::Destination;
use crate::position::{GtidSet, Skip, Start};
use crate::state;

/// The remedy for an offset that cannot be read.
pub const OFFSET_SHAPES: &str = r#"Give the partition {"log": "binlog"} an offset that GET returned, {"gtids": ...} for the transactions to leave out, or {"file": ..., "pos": ...}"#;

/// Finds the `destination` in the binlog, and returns the offset and state to store.
pub async fn move_offset(stored: &Stored, destination: Destination, db: &mut Database) -> Result<Polled> {
    let old = BinlogOffset::read(stored)?.unwrap_or_default();
    let mut offset = find(destination, db).await.map_err(|error| match error {
        Error::Stop(fault) if fault.remedy.contains("scan.startup") => {
            Error::stop(fault.cause, "Choose another position")
        }
        other => other,
    })?;
    let outcome = check_resumable(db.session().await?, &offset).await;
    outcome.map_err(|error| error.with_remedy("Choose a position that the server's log has"))?;
    if offset.skip.not_before > 0 && offset.open_gtid.is_none() {
        skip_earlier_transactions(&mut offset, db).await?;
    }
    // The sequence number is kept from going back. Otherwise a consumer that deduplicates by it would drop the changes
    // that are sent again.
    offset.sequence = offset.sequence.max(state::last_sequence(stored));
    // The next run finds the schema version, because one that the user has sent may be of another position.
    offset.schema_version = None;
    let mut from = old.gtids;
    if let Some(open) = old.open_gtid {
        from.insert(open);
    }
    let moved = state::read(stored, OFFSET_MOVE)?.unwrap_or(OffsetMove { from });

    let mut edits = Polled::default();
    edits.offsets.push(offset.to_stored());
    edits.state.push(state::change(OFFSET_MOVE, Some(moved)));
    Ok(edits)
}

async fn find(destination: Destination, db: &mut Database) -> Result<BinlogOffset> {
    let unreadable = || Error::stop("that offset cannot be read", OFFSET_SHAPES);
    match destination {
        Destination::Time(time) => locate(&Start::Time { micros: time.0 }, db).await,
        Destination::DebeziumOffset(offset) => debezium_offset::locate(&offset, db)
            .await?
            .ok_or_else(|| Error::stop("that offset is from within a snapshot", OFFSET_SHAPES)),
        Destination::Offset(offset) if offset.get("version").is_some() => state::parse("offset", &offset)
            .map(without_stale_parts)
            .map_err(|_| unreadable()),
        Destination::Offset(offset) => locate(&short_form(&offset).ok_or_else(unreadable)?, db).await,
    }
}

/// Reads `{"gtids": ...}` or `{"file": ..., "pos": ...}`.
fn short_form(offset: &Json) -> Option<Start> {
    let skip = Skip::default();
    match offset.as_object()?.len() {
        1 => Some(Start::After {
            gtids: GtidSet::try_from(offset["gtids"].as_str()?.to_owned()).ok()?,
            skip,
        }),
        2 => Some(Start::Position {
            file: offset["file"].as_str()?.trim().to_owned(),
            position: state::number(&offset["pos"])?,
            skip,
        }),
        _ => None,
    }
}

/// Drops the other fields of an offset whose `gtids` the user has edited, as they no longer fit those GTIDs.
fn without_stale_parts(offset: BinlogOffset) -> BinlogOffset {
    let is_edited = offset.last_gtid.is_some_and(|last| !offset.gtids.contains(last))
        || offset.open_gtid.is_some_and(|open| offset.gtids.contains(open));
    if is_edited {
        BinlogOffset {
            gtids: offset.gtids,
            ..BinlogOffset::default()
        }
    } else {
        offset
    }
}
