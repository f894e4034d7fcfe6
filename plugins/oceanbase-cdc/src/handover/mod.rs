//! Which logged changes a snapshot already covers. Nothing here does I/O.
//!
//! A snapshot reads a table in chunks while the log goes on, so each key gets a row from the snapshot and changes from
//! the log. Sending both as they come would be wrong: a row that was read early could follow a newer change, and be the
//! key's last message. The *handover* prevents that. There are three kinds, and the first two are exact.
//!
//! # The flashback handover
//!
//! Each key is read once, and then has exactly the changes that follow.
//!
//! A chunk is *pinned* to a commit time T that the log has not passed, and is read as of T. Its changes up to T are in
//! its rows, so they are *covered* and are dropped. Its later changes wait until its rows have been sent. Changes to a
//! chunk that is not pinned yet are covered too, because its T will be later than they are.
//!
//! | Time | The key's row | Capture | The topic gets |
//! |--:|---|---|---|
//! | 10 | becomes `a` | reads the change. The chunk has no T yet | nothing |
//! | 20 | becomes `b` | has not read this far | |
//! | 25 | | pins the chunk to 25, and commits that | |
//! | 30 | becomes `c` | reads the change of 20, which is covered. The change of 30 waits | nothing |
//! | 35 | | reads the chunk as of 25 | the row `b` |
//! | 40 | | goes on with the log | `b` becomes `c` |
//!
//! A pin is committed before its first row, so after a restart the rest of the chunk is read as of the same T. If that
//! T has expired, an earlier run may have sent some of the rows, so the chunk is read by converging replay, with every
//! change after T. In a table with no key a change cannot be matched to a chunk, so all its chunks have one T.
//!
//! # The read view handover
//!
//! MySQL cannot read the past, but read views give it the same guarantee. Changes to a chunk that has not been read are
//! covered, as with flashback. The chunk's rows are then corrected to the log's position. The `read_view` module has
//! the argument, with its own timeline.
//!
//! # Converging replay
//!
//! The last message of each key is right, but a row can step back in time on the way there.
//!
//! No change is dropped. The log is paused while a chunk is read, and the read shows at least every transaction that
//! the log has delivered. If a key changes after the point where the log was paused, that change is sent after the row,
//! so the key's last message is its last change. If it does not, the read has its last value.
//!
//! | Time | The key's row | Capture | The topic gets |
//! |--:|---|---|---|
//! | 10 | becomes `a` | reads the change | the change to `a` |
//! | 15 | | pauses the log, and waits until queries show the change of 10 | |
//! | 20 | becomes `b` | | |
//! | 30 | becomes `c` | | |
//! | 35 | | reads the chunk as it is now | the row `c` |
//! | 40 | | goes on with the log, and reads the change of 20 | `a` becomes `b`, a step back |
//! | 45 | | reads the change of 30 | `b` becomes `c` |
//!
//! It needs nothing of the server, and it drops no delete, so it also serves a second snapshot, whose topic has older
//! rows. It needs a key, because a consumer can tell only by the key that two messages are about the same row.
//!
//! # A snapshot of some rows
//!
//! A filtered snapshot always uses converging replay. Its rows do not cover the changes to rows outside the filter, and
//! only the server can tell which rows those are. As no change is dropped, a row that enters or leaves the filter while
//! it is read still ends with its last change. A requested key that has no row is sent as a delete. The argument above
//! holds for it too, with "no row" as the key's value.
//!
//! # A cancelled snapshot
//!
//! The unread chunks are forgotten, and their later changes are sent. The changes to them that an exact handover has
//! dropped, or that were skipped to get past a failure, are not made up for. So the unread rows may be missing or
//! stale, and the table's status says `cancelled` until it has had a whole snapshot. The ranges that have been pinned
//! stay covered, so the rows that were sent stay exact.

mod gate;
mod key_order;
mod key_range;
mod progress;
mod read_view;
mod row_filter;
#[cfg(test)]
mod tests;

pub use self::gate::Gate;
pub use self::key_order::{Comparison, KeyOrder};
pub use self::key_range::{HIDDEN_KEY, HIDDEN_KEY_HINT, Key, KeyPart, KeyRange, as_of};
pub use self::progress::{Announcement, PendingChunk, SchemaCheck, SnapshotProgress, TableIdentity};
pub use self::read_view::{ReadView, ViewBounds};
pub use self::row_filter::{RequestedKey, RowFilter};
