//! The contract of a source, which reads changes from an outside system.

use std::collections::BTreeMap;
use std::time::Instant;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::progress::Progress;
use crate::error::Result;
use crate::model::{Batch, TableEvent, Timestamp};

/// Any JSON value. A source's offsets and state have this type.
pub type Json = serde_json::Value;

/// Reads changes from an outside system.
///
/// The host calls [`open`](Self::open) once, and then [`poll`](Self::poll) until the task ends.
///
/// # Exactly once
///
/// **Every batch must end at a resume point**: a place from which the source can continue, given only the offsets and
/// state that it has returned so far. The host commits one or more whole batches, with their offsets and state, in one
/// Kafka transaction. After a restart it gives the committed values to `open`. So no change is repeated or skipped:
///
/// ```text
/// poll -> changes 1 and 2, offset 2
/// poll -> change 3, offset 3           The host commits changes 1 to 3, and offset 3.
/// poll -> change 4, offset 4           The worker dies. Kafka aborts change 4 and offset 4.
/// open(offset 3)
/// poll -> change 4, offset 4
/// ```
///
/// If the worker has Kafka's transactions [turned off](crate::TaskInfo::is_at_least_once), changes after the last
/// committed offset may be delivered twice.
///
/// # When the host commits
///
/// The host may commit after any batch. It always commits the changes and state so far, before the next poll:
/// - if the source sets [`Polled::commit`] or [`Polled::finished`];
/// - if the batch is empty, because the source is then idle.
///
/// An offset that has moved with no change and no new state may be committed a few seconds later.
#[async_trait]
pub trait Source: Send {
    /// Connects, and prepares to resume just after the last committed batch. `stored` has the offsets and the state
    /// that were committed with that batch and before it.
    async fn open(&mut self, stored: Stored) -> Result<()>;

    /// Adds the next changes to `out`, which is empty, and returns the offsets and state that go with them.
    ///
    /// It should return at the first of these moments:
    /// - `out` [is full](Batch::is_full) and ends at a resume point;
    /// - a few milliseconds have passed since the first change was added;
    /// - `until` has come, and there is no change.
    ///
    /// A batch that is not full tells the host that the source has caught up, so that the host can commit at once. If
    /// the source has not caught up, it sets [`Polled::has_more`].
    async fn poll(&mut self, out: &mut Batch, until: Instant) -> Result<Polled>;
}

/// What a source returns with a batch.
///
/// Offsets and state should carry a version number, because later releases of the plugin must be able to read them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Polled {
    /// The source partitions whose offsets have moved, as pairs of a partition and its new offset. Both are JSON
    /// objects with no object or array inside, as in Kafka Connect.
    pub offsets: Vec<(Json, Json)>,
    /// Entries of the source's state to set, or to remove if the value is `None`. State is for small values that do not
    /// fit in an offset, such as a table's definition. A key must not begin with `tidewire:`.
    pub state: Vec<(String, Option<Json>)>,
    /// Replaces the `progress` in the task's status. The host also makes metrics from its lag and its completion.
    pub progress: Option<Progress>,
    /// Whether the source has read all that it will ever read. The host then commits, and does not poll again.
    pub finished: bool,
    /// Whether rows of a snapshot remain to be read after this batch. A sink that loads in bulk uses this to wait for
    /// the end of the snapshot. `None` leaves the last answer in effect.
    pub is_in_snapshot: Option<bool>,
    /// Whether the source has more to read, but is waiting for its server. If this lasts, the task's status reports a
    /// stall.
    pub is_waiting_for_server: bool,
    /// Whether more changes are ready although the batch is not full. The host can then delay its commit.
    pub has_more: bool,
    /// Asks the host to commit all changes and state so far, including this batch, before it polls again.
    ///
    /// Set it before work that may outlast a Kafka transaction, and before work that relies on the state being stored.
    pub commit: bool,
    /// What happened to whole tables after the rows of the previous batch, and before the rows of this one. The events
    /// are committed with this batch's offsets and state. The host ignores them unless the task
    /// [has checkpoints](crate::TaskInfo::has_checkpoints).
    pub events: Vec<TableEvent>,
}

/// What a source's earlier runs have committed under the connector's name. It has no offsets or state on the first run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stored {
    /// Each source partition, with its latest offset.
    pub offsets: Vec<(Json, Json)>,
    /// The source's state. Keys that begin with `tidewire:` belong to the host.
    pub state: BTreeMap<String, Json>,
    /// The commands that no run has received yet, the oldest first. They count as received once the first poll is
    /// committed, so the state of that poll must record what the source will do about them.
    pub commands: Vec<Command>,
}

/// A user's request to a source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Command {
    /// Take a new snapshot of these tables. Their names are as the user typed them.
    Snapshot { tables: Vec<String> },
    /// Read again the rows of one table for which this SQL condition holds. The host has not checked the condition.
    SnapshotWhere { table: String, condition: String },
    /// Read again the rows of one table that have these keys, and send a delete for each key that has no row. A key
    /// maps the names of columns to their values.
    SnapshotKeys {
        table: String,
        keys: Vec<BTreeMap<String, Json>>,
    },
    /// Stop the snapshots of these tables, and forget the earlier requests for them.
    CancelSnapshot { tables: Vec<String> },
}

/// The place from which a user wants a source to resume.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Move {
    /// Resume at these offsets. Each pair is a source partition and its offset, as the user typed them.
    Offsets(Vec<(Json, Json)>),
    /// Resume at the changes that were made at this time.
    Time(Timestamp),
}
