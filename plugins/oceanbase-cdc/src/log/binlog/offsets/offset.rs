//! A position in the binlog.
//!
//! A position is the set of completed transactions, because file names and byte positions do not survive a failover.
//! Inside a transaction it also holds how many bytes of row images have been consumed, and their checksum, so
//! a transaction of any size can be committed in parts. Bytes are counted over all tables and whatever the
//! events' sizes, so neither a change of `table-name` nor a server that groups rows differently moves the position.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidewire_sdk::{Json, Result, Stored};

use crate::position::{Gtid, GtidSet, Skip};
use crate::state;

/// The key of the [`OffsetMove`] in the connector's state.
pub const OFFSET_MOVE: &str = "moved";

pub fn partition() -> Json {
    json!({"log": "binlog"})
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BinlogOffset {
    /// The transactions that have been read to their end.
    pub gtids: GtidSet,
    /// The last completed transaction. It is asked for again on resuming, and must have the same commit time: a log
    /// that was renumbered would have another transaction there.
    pub last_gtid: Option<Gtid>,
    /// The commit time of the last completed transaction, or 0.
    pub commit_micros: i64,
    /// The transaction that has been read only in part.
    pub open_gtid: Option<Gtid>,
    /// How many bytes of the open transaction's row images have been consumed.
    pub open_bytes: u64,
    /// The CRC-32 of the bytes that `open_bytes` counts.
    pub open_crc: u32,
    /// The sequence number of the last change that was sent.
    pub sequence: u64,
    /// The version of OceanBase's catalogue at this position, if definitions come from the catalogue's history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema_version: Option<i64>,
    #[serde(flatten)]
    pub skip: Skip,
}

impl BinlogOffset {
    pub fn read(stored: &Stored) -> Result<Option<Self>> {
        state::offset_of(stored, &partition())
            .map(|offset| state::parse("offset", offset))
            .transpose()
    }

    pub fn to_stored(&self) -> (Json, Json) {
        (partition(), state::versioned(self))
    }
}

/// Stored with an offset that the user has moved, until the stored definitions fit it again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OffsetMove {
    /// The transactions whose DDL the stored definitions already include.
    pub from: GtidSet,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never edit these values: they are what users have in their topics.
    #[test]
    fn the_released_forms_are_written_back_unchanged() {
        let uuid = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
        let offset = json!({
            "version": 2, "gtids": format!("{uuid}:1-5"), "last_gtid": format!("{uuid}:5"), "commit_micros": 17,
            "open_gtid": format!("{uuid}:6"), "open_bytes": 4096, "open_crc": 7, "sequence": 170_000_000_000_000_002_u64,
            "skip_events": 1, "skip_rows": 2, "not_before": 3});
        let mut stored = Stored::default();
        stored.offsets.push((json!({"log": "binlog"}), offset));
        assert_eq!(
            BinlogOffset::read(&stored).unwrap().unwrap().to_stored(),
            stored.offsets[0]
        );

        let moved = json!({"version": 2, "from": format!("{uuid}:1-9")});
        stored.state.insert("moved".into(), moved.clone());
        assert_eq!(
            state::versioned(state::read::<OffsetMove>(&stored, OFFSET_MOVE).unwrap()),
            moved
        );
    }
}
