//! What to do with the rows that a transaction has for a selected table.

use std::sync::Arc;

use tidewire_oceanbase_sql::TableName;

use super::load::{load_definitions, load_successor};
use crate::db::Database;
use crate::error::CaptureError;
use crate::handover::Gate;
use crate::position::{GtidSet, TransactionInfo};
use crate::schema::{CapturedTable, Scope, TableRegistry};

/// What to do with a table's rows in one transaction.
pub enum RowAction<'a> {
    Read(&'a Arc<CapturedTable>),
    Ignore,
    /// The table's snapshot must go further first.
    Wait,
    /// [`prepare_for_rows`] must be called first.
    Prepare,
}

pub fn row_action<'a>(
    name: &TableName,
    info: TransactionInfo,
    registry: &'a mut TableRegistry,
) -> Result<RowAction<'a>, CaptureError> {
    let Some(entry) = registry.get_mut(name) else {
        return Ok(RowAction::Prepare);
    };
    let definition = &entry.definition;
    if definition.skips(info) {
        return Ok(RowAction::Ignore);
    }
    if definition.unknown_in.contains(info.gtid) || !entry.exists() && definition.watermark.covers(info) {
        return Err(unknown_columns(name));
    }
    Ok(match (entry.progress.gate_rows(info)?, &entry.captured) {
        (Gate::Wait, _) => RowAction::Wait,
        (Gate::Skip, _) => RowAction::Ignore,
        (Gate::Open, None) => RowAction::Prepare,
        (Gate::Open, Some(captured)) => {
            entry.has_decoded_rows = true;
            RowAction::Read(captured)
        }
    })
}

fn unknown_columns(name: &TableName) -> CaptureError {
    let cause = format!(
        "the columns that {name} had here are not known: it has since been altered, dropped or hidden from this login, \
         and its earlier definition cannot be worked out from the log"
    );
    CaptureError::Table(name.clone(), cause)
}

/// Loads the definition of a selected table and prepares it for decoding. The table has rows in the transaction `info`,
/// which is the next after `read`.
pub async fn prepare_for_rows(
    name: &TableName,
    read: &GtidSet,
    info: TransactionInfo,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<(), CaptureError> {
    if registry.knows(name) {
        return match registry.captured(name, db).await {
            Ok(_) => Ok(()),
            Err(CaptureError::Other(error)) => Err(CaptureError::of_table(name, error)),
            Err(error) => Err(error),
        };
    }
    let scope = registry.scope_under(name, Scope::of_new_table(&db.options));
    if scope == Scope::SecondSnapshot {
        load_successor(name, read, registry, db).await?;
    } else {
        load_definitions(std::slice::from_ref(name), Some(read), scope, registry, db).await?;
    }
    // The table can still be missing from the registry. The look ahead does not see the rows of an XA transaction that
    // was prepared before `read`. So if a table of that name is created later, the look ahead leaves it to be added by
    // that CREATE.
    let entry = registry.get_mut(name).ok_or_else(|| unknown_columns(name))?;
    // A table that was not found is marked so that its rows in this transaction give an error. Otherwise it would be
    // looked up again without end.
    if !entry.exists() {
        entry.definition.skips_earlier = false;
        entry.definition.watermark.gtids.insert(info.gtid);
    }
    Ok(())
}
