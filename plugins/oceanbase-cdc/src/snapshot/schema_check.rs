//! Making sure that a table is read only while the catalogue shows it as it is at the log's position.

use std::slice;
use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::{Flavor, Table, TableName};

use crate::db::{self, Database, signatures, storage_ids};
use crate::error::CaptureError;
use crate::handover::{SchemaCheck, SnapshotProgress, TableIdentity};
use crate::position::{GtidSet, Watermark};
use crate::schema::{Definition, TableRegistry, TrackedTable, has_same_rows};

/// How often a table that waits for DDL is compared with the catalogue again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long the log may take to deliver DDL that the catalogue already shows.
const DDL_TIMEOUT: Duration = Duration::from_secs(15);

/// What a snapshot needs to know of the log.
pub struct LogProgress {
    /// A watermark that covers every transaction of which anything has been read.
    pub frontier: Watermark,
    /// The transactions that have been read to their end.
    pub completed: GtidSet,
    /// How long the log has been seen to have nothing new.
    pub idle_for: Duration,
}

/// Whether the table was found to differ from its definition so recently that it need not be looked at again.
pub fn is_waiting_for_ddl(progress: &SnapshotProgress) -> bool {
    matches!(progress.schema_check, SchemaCheck::WaitingForDdl { checked, .. } if checked.elapsed() < RECHECK_INTERVAL)
}

/// Compares with the catalogue those of the tables that are not known to match it.
pub async fn check_schemas(
    mut names: Vec<TableName>,
    log: Option<&LogProgress>,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<(), CaptureError> {
    names.retain(|name| {
        !matches!(
            registry.entries()[name].progress.schema_check,
            SchemaCheck::Matches { .. }
        )
    });
    names.sort();
    // The signatures are read first. DDL that comes during the later queries then changes the signature, and is
    // noticed.
    let mut signatures = signatures(&names, db).await?;
    let tables = db.session().await?.describe(&names).await?;
    let uses_flashback =
        |name: &&TableName| db.flavor == Flavor::OceanBase && registry.entries()[name].progress.is_exact();
    let by_flashback: Vec<_> = names.iter().filter(uses_flashback).cloned().collect();
    if let Some(name) = by_flashback.first()
        && !db.allows_flashback()
    {
        return Err(CaptureError::Table(
            name.clone(),
            format!("this login can no longer read {name} by flashback"),
        ));
    }
    let mut ids_by_table = storage_ids(&by_flashback, db).await?;

    for name in &names {
        let TrackedTable {
            progress, signature, ..
        } = &registry.entries()[name];
        let present = tables.iter().find(|table| table.name == *name);
        let storage_ids = ids_by_table.remove(name).unwrap_or_default();
        let mut is_same_storage = !progress.is_exact() || progress.identity.storage_ids.is_subset(&storage_ids);
        let is_unaltered = signature.is_some() && signature.as_ref() == signatures.get(name);
        // The log has passed the DDL that changed the storage, so there is none to wait for. The signature is read
        // again because new DDL may have come between the two readings above.
        if is_unaltered
            && !is_same_storage
            && db::signatures(slice::from_ref(name), db).await?.get(name) == signature.as_ref()
        {
            if progress.is_pinned() {
                unpin(name, "it was altered", registry)?;
            }
            is_same_storage = true;
        }
        let TrackedTable {
            definition,
            progress,
            signature,
            ..
        } = &registry.entries()[name];
        let is_pinned = progress.is_pinned();

        // With the catalogue's history, the signature at the log's position is known, so a different one means that DDL
        // lies ahead. That DDL could have replaced the table's rows, unless the ids of its storage were noted at an
        // earlier match and are still the same.
        let may_be_replaced = signature.is_some() && progress.identity.storage_ids.is_empty();
        let matching = if is_unaltered {
            Some(&definition.table)
        } else {
            present.filter(|table| !may_be_replaced && has_same_rows(table, &definition.table))
        };

        let matching = if is_same_storage { matching } else { None };
        match matching {
            // A table with no key is read to its end as of one time, so it goes on in spite of the DDL. Columns that
            // were added since are not read.
            None if is_same_storage && is_pinned && definition.table.key.is_empty() => {}
            None => {
                if is_pinned {
                    unpin(name, "it was altered", registry)?;
                }
                match log {
                    Some(log) => wait_for_ddl(name, log, registry, db).await?,
                    None => adopt_present_definition(name, present, registry)?,
                }
                continue;
            }
            Some(table) => {
                let collations = table.key_columns().map(|column| column.collation.clone()).collect();
                let identity = TableIdentity {
                    collations,
                    storage_ids,
                    ..progress.identity.clone()
                };
                if !progress.identity.collations.is_empty() && progress.identity.collations != identity.collations {
                    registry.update_progress(name, |progress| *progress = progress.restarted());
                }
                registry.set_identity(name, identity);
            }
        }
        registry.set_schema_check(
            name,
            SchemaCheck::Matches {
                signature: signatures.remove(name),
                last_pin: None,
            },
        );
    }
    Ok(())
}

/// Clears the times as of which the table's chunks were to be read, because they can no longer be read for the reason
/// `why`. Fails if the table has no key and some of its rows were sent.
pub fn unpin(name: &TableName, why: &str, registry: &mut TableRegistry) -> Result<(), CaptureError> {
    let table = registry.entries()[name].definition.table.clone();
    if registry.update_progress(name, |progress| progress.unpin(&table)) == Some(false) {
        let cause = format!("{name} has no key, so it must be read as of one moment, and {why} part way through");
        return Err(CaptureError::Table(name.clone(), cause));
    }
    Ok(())
}

/// Leaves the table unread until the log has delivered the DDL that the catalogue shows, and fails if it never does.
async fn wait_for_ddl(
    name: &TableName,
    log: &LogProgress,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<(), CaptureError> {
    let (since, watermark) = match &registry.entries()[name].progress.schema_check {
        SchemaCheck::WaitingForDdl { since, watermark, .. } => (*since, watermark.clone()),
        _ => (Instant::now(), db.watermark(&log.frontier).await?),
    };
    // A table has a signature if its DDL comes from the catalogue's history. That DDL is never left out, but an idle
    // binlog delivers it only with its next transaction.
    let may_be_left_out = registry.entries()[name].signature.is_none() && log.idle_for > DDL_TIMEOUT;
    if since.elapsed() > DDL_TIMEOUT && (log.frontier.is_past(&watermark) || may_be_left_out) {
        let cause =
            format!("{name} was altered, replaced or dropped during its snapshot, and the log does not show how");
        return Err(CaptureError::Table(name.clone(), cause));
    }
    registry.set_schema_check(
        name,
        SchemaCheck::WaitingForDdl {
            since,
            checked: Instant::now(),
            watermark,
        },
    );
    Ok(())
}

/// For a connector that reads no log, replaces a table's definition by the one that the catalogue shows.
fn adopt_present_definition(
    name: &TableName,
    present: Option<&Table>,
    registry: &mut TableRegistry,
) -> Result<(), CaptureError> {
    let Some(table) = present.cloned() else {
        let cause = format!("{name} was dropped or renamed before its snapshot was complete");
        return Err(CaptureError::Table(name.clone(), cause));
    };
    if let Some(old) = registry.take(name) {
        let progress = old.progress.after_ddl(&old.definition.table, &table);
        registry.put(TrackedTable::new(
            Definition {
                table,
                ..old.definition
            },
            progress,
        ));
    }
    Ok(())
}
