//! What is kept of one table.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidewire_oceanbase_sql::Table;

use super::captured::CapturedTable;
use crate::handover::SnapshotProgress;
use crate::position::{Gtid, GtidSet, TransactionInfo, Watermark};

/// A table's columns and key at the log's position, and which of its logged changes are wanted. It is stored in the
/// connector's state, so later releases must be able to read it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Definition {
    /// The table. If it has no columns, there was no such table at the watermark.
    #[serde(flatten)]
    pub table: Table,
    /// When the definition was read from the catalogue. A definition that came from the log has the default watermark.
    #[serde(rename = "mark")]
    pub watermark: Watermark,
    /// The changes that the watermark covers are not wanted.
    pub skips_earlier: bool,
    /// The transactions in which the table had other columns, which are not known.
    pub unknown_in: GtidSet,
    /// The table is not selected, but its definition is tracked in case it is renamed to a selected table's name.
    #[serde(rename = "is_bystander")]
    pub is_uncaptured: bool,
}

impl Definition {
    /// Whether this transaction's changes to the table are not wanted.
    pub fn skips(&self, transaction: TransactionInfo) -> bool {
        self.skips_earlier && self.watermark.covers(transaction)
    }

    /// Whether the changes that committed in this microsecond are not wanted.
    pub fn skips_time(&self, micros: i64) -> bool {
        self.skips_earlier && micros <= self.watermark.micros
    }
}

#[derive(Default)]
pub struct TrackedTable {
    pub definition: Definition,
    pub progress: SnapshotProgress,
    /// The definition prepared for decoding, once that has been needed.
    pub captured: Option<Arc<CapturedTable>>,
    /// The definition may have been used on rows of the log.
    pub has_decoded_rows: bool,
    /// The table's id and schema version at the log's position, as text. It is known only from the catalogue's history.
    pub signature: Option<String>,
}

impl TrackedTable {
    pub fn new(definition: Definition, progress: SnapshotProgress) -> Self {
        Self {
            definition,
            progress,
            ..Self::default()
        }
    }

    pub fn exists(&self) -> bool {
        !self.definition.table.columns.is_empty()
    }
}

/// An earlier definition that DDL has replaced, kept for a reader whose offset is moved back.
///
/// A table does not change between a position in the log and the next DDL that names it. So the definition that was
/// kept when that DDL was applied is the one for that position.
#[derive(Clone, Serialize, Deserialize)]
pub struct PastDefinition {
    pub table: Table,
    /// The transaction of the DDL.
    pub until: Gtid,
    /// When the DDL committed.
    pub micros: i64,
}
