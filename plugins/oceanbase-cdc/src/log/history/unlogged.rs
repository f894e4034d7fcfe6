//! Changes that put rows into a table, or take them out, with no rows in the log.
//!
//! A new snapshot brings the rows that came or changed. It sends no deletes for the rows that were removed, and in a
//! table with no key it repeats every row. Only a sink that reads checkpoints copes with that. So in those two cases
//! `scan.unlogged-changes` decides.

use tidewire_oceanbase_sql::TableName;

use crate::db::Database;
use crate::error::CaptureError;
use crate::handover::Gate;
use crate::position::CommitTime;
use crate::schema::{Scope, TableRegistry, new_snapshot};

#[derive(Clone, Copy)]
pub struct UnloggedChange {
    /// The kind of statement, worded to be the subject of a sentence in a message, such as "a direct load".
    pub what: &'static str,
    pub may_remove_rows: bool,
}

impl UnloggedChange {
    pub const DIRECT_LOAD: Self = Self {
        what: "a direct load",
        may_remove_rows: false,
    };
}

/// Starts a new snapshot of the table. Fails if that would leave stale or repeated rows downstream, unless
/// `scan.unlogged-changes` allows it. It does neither if a snapshot that is under way covers the change.
pub async fn handle_unlogged_change(
    name: &TableName,
    change: UnloggedChange,
    commit: CommitTime,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<(), CaptureError> {
    let Some(entry) = registry.entries().get(name) else {
        return Ok(());
    };
    if entry.definition.skips_time(commit.micros) || entry.progress.gate(commit)? == Gate::Skip {
        return Ok(());
    }
    let table = &entry.definition.table;
    let is_filtered = db.options.snapshot_filters.of(name).is_some();
    let harm = if table.key.is_empty() {
        Some("The table has no key, so a new snapshot would repeat its rows")
    } else if change.may_remove_rows {
        Some("Rows may have gone, and a new snapshot would send no deletes for them")
    } else if is_filtered {
        Some("The table's snapshots are filtered, so a new one would miss the changes to other rows")
    } else if db.options.has_message_key(name) {
        Some("Rows may have new message keys, and a new snapshot would send no deletes for the old ones")
    } else {
        None
    };
    let what = change.what;
    // No sink makes up for what a filtered snapshot lacks, so the user must have allowed that one explicitly.
    let is_allowed = if is_filtered {
        db.options.snapshots_unlogged_changes == Some(true)
    } else {
        db.snapshots_unlogged_changes()
    };
    if let Some(harm) = harm
        && !is_allowed
    {
        let cause = format!(
            "{what} changed rows of {name}, and the log does not show them. {harm}. If that is acceptable, set \
             scan.unlogged-changes=snapshot"
        );
        return Err(CaptureError::Table(name.clone(), cause));
    }
    let fresh = new_snapshot(table, Scope::SecondSnapshot, db)
        .await
        .map_err(|error| CaptureError::of_table(name, error))?;
    registry.restart_snapshot(name, fresh);
    registry.add_notice(format!(
        "{what} changed rows of {name} that the log does not show, so it is read again"
    ));
    Ok(())
}
