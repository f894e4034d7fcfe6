//! Finding the definitions at a position in the binlog from the history of OceanBase's catalogue.

use std::collections::BTreeSet;

use tidewire_oceanbase_sql::{Flavor, Table, TableName, is_access_denied};
use tidewire_sdk::Result;

use super::history::DdlHistory;
use crate::db::Database;
use crate::error::CaptureError;
use crate::log::binlog::offsets::offset::BinlogOffset;
use crate::log::binlog::offsets::time::time_of;
use crate::log::history::catalog::{
    TableFilter, commit_of, headers, latest_schema_version, schema_version_at, wait_for_schema_version,
};
use crate::log::history::{Release, TablesAtVersion, present_tables};
use crate::position::{Watermark, last_scn_of, micros_of};
use crate::schema::{IfNoTables, Scope, SnapshotRequests, TableRegistry};

/// Whether the server is a release of OceanBase whose catalogue is known, and the login may read its history.
pub async fn has_history(db: &mut Database) -> Result<bool> {
    if db.flavor != Flavor::OceanBase || !db.allows_flashback() || !Release::of(db).await?.is_known() {
        return Ok(false);
    }
    match latest_schema_version(db).await {
        Err(error) if is_access_denied(&error) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// Returns the schema version at the offset, or `None` if the log's commit times are not exact enough to tell.
pub async fn schema_version_of(offset: &BinlogOffset, db: &mut Database) -> Result<Option<i64>> {
    if offset.schema_version.is_some() {
        return Ok(offset.schema_version);
    }
    let time = time_of(offset, db).await?;
    if !time.is_exact {
        return Ok(None);
    }
    let scn = last_scn_of(time.micros);
    db.wait_for_scn(scn).await?;
    schema_version_at(scn, db).await.map(Some)
}

/// Returns when the DDL with this schema version committed, and fails if the tenant never had it.
pub async fn commit_micros_of(version: i64, db: &mut Database) -> Result<i64, CaptureError> {
    commit_of(version, db).await?.map(micros_of).ok_or_else(|| {
        CaptureError::Log(format!(
            "the tenant never had schema version {version}, which it had at the offset. It is another tenant, or was \
             restored"
        ))
    })
}

/// What the definitions in the registry are, before they are replaced by those of the history.
#[derive(Clone, Copy, PartialEq)]
pub enum StoredDefinitions {
    /// They came from the history, and are of the offset's position.
    Exact,
    /// They came from the text of logged DDL, or there are none.
    FromText,
    /// They are of another position, because the offset was moved.
    Moved,
}

/// Gives the registry the tables at the schema `version`, which is that of `offset`. A table that is added gets `scope`.
pub async fn load_history(
    version: i64,
    offset: &BinlogOffset,
    stored: StoredDefinitions,
    scope: Scope,
    requests: &SnapshotRequests,
    registry: &mut TableRegistry,
    db: &mut Database,
) -> Result<DdlHistory, CaptureError> {
    let options = db.options.clone();
    let now = db.watermark(&Watermark::default()).await?;
    registry.retain(|_, entry| !entry.definition.is_uncaptured);
    registry.clear_history();
    if stored == StoredDefinitions::FromText {
        identify_former_owners(version, registry, db).await?;
    }
    // After a move, the tables that the connector already had get no snapshot. Their changes are read again.
    let mut new_since_move = None;
    if stored == StoredDefinitions::Moved {
        let is_new = |name: &TableName| !registry.entries().is_empty() && !registry.entries().contains_key(name);
        let present = present_tables(db, IfNoTables::Continue).await?.into_iter();
        new_since_move = Some(present.map(|table| table.name).filter(is_new).collect::<BTreeSet<_>>());
        registry.retain(|_, _| false);
    }

    wait_for_schema_version(version, db).await?;
    let tables = TablesAtVersion::load(Release::of(db).await?.type_numbers(), version, registry, db).await?;
    let selected = tables.names();
    let is_selected = |name: &TableName| selected.binary_search(name).is_ok();
    let position = offset.commit_micros;
    for (name, entry) in registry.entries() {
        // A definition from logged DDL can be of a table whose DROP the service has left out.
        if stored == StoredDefinitions::Exact
            && entry.exists()
            && !entry.definition.skips_time(position)
            && !is_selected(name)
        {
            return Err(CaptureError::Log(format!(
                "{name} was being captured, and the catalogue's history no longer has it as it was at the offset \
                 (see schema_history_expire_time)"
            )));
        }
    }
    // An entry with no columns is kept while the changes of its table are to be skipped, up to its watermark.
    registry.retain(|name, entry| is_selected(name) || entry.definition.skips_time(position));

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
    if scope != Scope::LoggedChanges {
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
    Ok(DdlHistory::new(tables, version, commit_micros_of(version, db).await?))
}

/// Replaces the names by which logged DDL knows the former owners of names with those tables' ids.
async fn identify_former_owners(version: i64, registry: &mut TableRegistry, db: &mut Database) -> Result<()> {
    let former_names = registry.former_names().clone();
    if former_names.is_empty() {
        return Ok(());
    }
    let all = headers(TableFilter::All, version, db).await?;
    for (name, by) in former_names {
        if let Some(owner) = all.values().find(|header| header.name.quoted() == by) {
            registry.record_former_name(&name, owner.id.to_string());
        }
    }
    Ok(())
}
