//! Bringing the stored tables in line with the catalogue's history, the config and the user's requests, as a run starts.

use std::collections::BTreeSet;

use tidewire_oceanbase_sql::{Table, TableName};

use super::catalog::wait_for_schema_version;
use super::release::Release;
use super::tables::{TablesAtVersion, present_tables};
use crate::db::Database;
use crate::error::CaptureError;
use crate::position::{Start, Watermark};
use crate::schema::{IfNoTables, Scope, SnapshotRequests, TableRegistry};

/// What the definitions in the registry are, before they are replaced by those of the history.
#[derive(Clone, Copy, PartialEq)]
pub enum StoredDefinitions {
    /// They came from the history, and are of the offset's position.
    Exact,
    /// They came from the text of logged DDL, or there are none.
    FromText,
    /// They are of another position, because the offset was moved. `had_tables` says that the connector has run before.
    Moved { had_tables: bool },
}

pub struct TrackingStart {
    /// The schema version and the time of the log's position.
    pub version: i64,
    pub micros: i64,
    /// The present, at which tables are added.
    pub now: Watermark,
    pub stored: StoredDefinitions,
    /// What is captured of a table that is added.
    pub scope: Scope,
}

/// Gives the registry the tables at the log's position, and starts the snapshots that they need.
pub async fn track_tables(
    start: TrackingStart,
    requests: &SnapshotRequests,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<TablesAtVersion, CaptureError> {
    let TrackingStart {
        version,
        micros,
        now,
        stored,
        scope,
    } = start;
    let options = db.options.clone();
    registry.retain(|_, entry| !entry.definition.is_uncaptured);
    registry.clear_history();
    // After a move, the tables that the connector already had get no snapshot. Their changes are read again.
    let mut new_since_move = None;
    if let StoredDefinitions::Moved { had_tables } = stored {
        let is_new = |name: &TableName| had_tables && !registry.entries().contains_key(name);
        let present = present_tables(db, IfNoTables::Continue).await?.into_iter();
        new_since_move = Some(present.map(|table| table.name).filter(is_new).collect::<BTreeSet<_>>());
        registry.retain(|_, _| false);
    }

    wait_for_schema_version(version, db).await?;
    let tables = TablesAtVersion::load(Release::of(db).await?.type_numbers(), version, registry, db).await?;
    let selected = tables.names();
    let is_selected = |name: &TableName| selected.binary_search(name).is_ok();
    for (name, entry) in registry.entries() {
        // A definition from logged DDL can be of a table whose DROP the service has left out.
        if stored == StoredDefinitions::Exact
            && entry.exists()
            && !entry.definition.skips_time(micros)
            && !is_selected(name)
        {
            return Err(CaptureError::Log(format!(
                "{name} was being captured, and the catalogue's history no longer has it as it was at the offset \
                 (see schema_history_expire_time)"
            )));
        }
    }
    // An entry with no columns is kept while the changes of its table are to be skipped, up to its watermark.
    registry.retain(|name, entry| is_selected(name) || entry.definition.skips_time(micros));

    let mut added = Vec::new();
    for own in tables.versions() {
        let name = &own.table.name;
        if !registry.knows(name) {
            let is_replayed = new_since_move.as_ref().is_some_and(|new| !new.contains(name));
            let scope = if is_replayed { Scope::LoggedChanges } else { scope };
            // A table that takes over another's topic skips no change, because its deletes must reach the rows there.
            let (scope, watermark) = match registry.scope_under(name, scope) {
                own if own == scope && own != Scope::LoggedChanges => (own, &now),
                own => (own, &Watermark::default()),
            };
            let entry = registry
                .new_entry(own.table.clone(), scope, watermark, None, db)
                .await?;
            registry.put(entry);
            added.push(name.clone());
        }
        if let Some(entry) = registry.get_mut(name) {
            entry.definition.unknown_in = Default::default();
        }
        registry.set_logged_definition(&own.table, own.signature());
    }
    added.sort();
    // For a start in the past, a table is checked at its first row, because it may have no rows in the log.
    if scope != Scope::LoggedChanges || options.start == Some(Start::Latest) {
        registry.ensure_capturable(&added, db).await?;
    }

    if let Some(name) = requests.failed_table(&options) {
        let own = tables.versions().find(|own| own.table.name == *name);
        let gone = || Table {
            name: name.clone(),
            ..Table::default()
        };
        let table = own.map_or_else(gone, |own| own.table.clone());
        let mut entry = registry.new_entry(table, Scope::SecondSnapshot, &now, None, db).await?;
        entry.signature = own.map(|own| own.signature());
        registry.put(entry);
    }
    requests.start(&selected, &added, registry, db).await?;
    Ok(tables)
}
