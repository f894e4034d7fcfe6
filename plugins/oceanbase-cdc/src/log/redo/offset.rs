//! A position in the redo log.
//!
//! Transactions are read in the order of their commit versions, and of their ids where they share a version. So a
//! position is a version, an id and the index of a row in that transaction. It is never an LSN, which holds for only
//! one log stream. Rows are counted over all tables and indexes, so a change of `table-name` does not move the
//! position.

use serde::{Deserialize, Serialize};
use serde_json::json;
use tidewire_oceanbase_redo::Scn;
use tidewire_sdk::{Json, Result, Stored};

use crate::state;

pub fn partition() -> Json {
    json!({"log": "redo"})
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RedoOffset {
    /// Every transaction with a lower commit version has been read.
    #[serde(with = "scn_as_text")]
    pub scn: Scn,
    /// The id of the last transaction with the commit version `scn` that reading has begun. With `None`, all
    /// transactions with that version have been read.
    pub transaction: Option<u64>,
    /// If `transaction` has been read only in part, the index of its next row. The transaction's DDL has then been
    /// applied.
    pub next_row: Option<u64>,
    /// The version of the catalogue at this position.
    pub schema_version: i64,
    /// The sequence number of the last change that was sent.
    pub sequence: u64,
    /// A user has moved the offset, so the stored definitions are those of another position.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_moved: bool,
}

impl RedoOffset {
    pub fn read(stored: &Stored) -> Result<Option<Self>> {
        state::offset_of(stored, &partition())
            .map(|offset| state::parse("offset", offset))
            .transpose()
    }

    pub fn to_stored(&self) -> (Json, Json) {
        (partition(), state::versioned(self))
    }

    /// The version above which commits must be fetched to go on from here.
    pub fn fetch_after(&self) -> Scn {
        if self.transaction.is_some() {
            self.scn.saturating_sub(1)
        } else {
            self.scn
        }
    }

    /// Whether the whole of this transaction has been read.
    pub fn is_past(&self, version: Scn, id: u64) -> bool {
        match self.transaction {
            None => version <= self.scn,
            Some(last) if self.next_row.is_some() => (version, id) < (self.scn, last),
            Some(last) => (version, id) <= (self.scn, last),
        }
    }
}

/// The id by which messages name a transaction.
pub fn transaction_name(version: Scn, id: u64) -> String {
    format!("{version}:{id}")
}

/// Stores an SCN as a JSON string. An SCN has 19 digits, which JavaScript and jq would round if it were a JSON number.
mod scn_as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(scn: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(scn)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        crate::state::number(&value).ok_or_else(|| D::Error::custom("scn is not a whole number"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never edit this value: it is what users have in their topics.
    #[test]
    fn the_released_form_is_written_back_unchanged() {
        let offset = json!({
            "version": 2, "scn": "1798714721924487000", "transaction": 1_000_091, "next_row": 7,
            "schema_version": 1_798_714_721_710_328_i64, "sequence": 179_871_472_192_448_714_u64, "is_moved": true});
        let mut stored = Stored::default();
        stored.offsets.push((json!({"log": "redo"}), offset));
        assert_eq!(
            RedoOffset::read(&stored).unwrap().unwrap().to_stored(),
            stored.offsets[0]
        );
    }

    #[test]
    fn transactions_that_share_a_version_are_told_apart_by_their_ids() {
        let unread = |transaction, next_row| {
            let offset = RedoOffset {
                scn: 10,
                transaction,
                next_row,
                ..RedoOffset::default()
            };
            let fetched = [(9, 9), (10, 4), (10, 5), (10, 6), (11, 1)]
                .into_iter()
                .filter(|t| t.0 > offset.fetch_after());
            fetched
                .filter(|&(version, id)| !offset.is_past(version, id))
                .collect::<Vec<_>>()
        };
        assert_eq!(unread(None, None), [(11, 1)]);
        assert_eq!(unread(Some(5), None), [(10, 6), (11, 1)]);
        assert_eq!(unread(Some(5), Some(0)), [(10, 5), (10, 6), (11, 1)]);
    }
}
