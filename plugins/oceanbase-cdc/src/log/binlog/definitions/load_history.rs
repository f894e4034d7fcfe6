//! Finding the definitions at a position in the binlog from the history of OceanBase's catalogue.

use std::time::Duration;

use tidewire_oceanbase_sql::{Flavor, is_access_denied};
use tidewire_sdk::{Error, Result};

use super::history::DdlHistory;
use crate::db::Database;
use crate::error::CaptureError;
use crate::log::binlog::offsets::offset::BinlogOffset;
use crate::log::binlog::offsets::time::time_of;
use crate::log::history::catalog::{TableFilter, commit_of, headers, latest_schema_version, schema_version_at};
use crate::log::history::{Release, StoredDefinitions, TrackingStart, track_tables};
use crate::position::{Watermark, last_scn_of, micros_of};
use crate::schema::{Scope, SnapshotRequests, TableRegistry};

/// How long an offset's time is waited for.
const MAX_WAIT: Duration = Duration::from_secs(10);

/// Whether DDL is taken from the catalogue's history.
pub fn uses_history(db: &Database) -> bool {
    db.flavor == Flavor::OceanBase && !db.options.trusts_logged_ddl
}

/// Fails unless the server is a release of OceanBase whose catalogue is known, and the login may read its history.
pub async fn ensure_history_is_readable(db: &mut Database) -> Result<()> {
    let release = Release::of(db).await?;
    if !release.is_known() {
        let cause = format!("the server is {release}, whose catalogue is not known");
        return Err(no_history(&cause, "Use OceanBase 4.2 to 4.4, or upgrade Tidewire"));
    }
    if db.can_read_schema_versions && !db.can_query_as_of() {
        return Err(no_history(
            "the login cannot get the current SCN",
            "Let it run SELECT current_scn()",
        ));
    }
    let is_allowed = match latest_schema_version(db).await {
        Err(error) if is_access_denied(&error) => false,
        outcome => outcome.map(|_| db.allows_flashback())?,
    };
    if !is_allowed {
        return Err(no_history(
            "the login cannot read OceanBase's catalogue",
            "Run GRANT SELECT ON oceanbase.* for it, or give a login of the sys tenant and an observer's address in \
             sys.username, sys.password and sys.hostname",
        ));
    }
    Ok(())
}

fn no_history(cause: &str, remedy: &str) -> Error {
    Error::stop(
        format!("{cause}, and the binlog alone does not show all DDL, direct loads or exchanged partitions"),
        format!("{remedy}. To capture without those, set scan.ddl-from=binlog"),
    )
}

/// The error for a binlog whose commit times have only seconds.
pub fn coarse_times() -> Error {
    let cause = "the binlog's commit times are too coarse to place DDL among its rows";
    no_history(cause, "Upgrade the Binlog Service")
}

/// Returns the schema version at the offset.
pub async fn schema_version_of(offset: &BinlogOffset, db: &mut Database) -> Result<i64> {
    if let Some(version) = offset.schema_version {
        return Ok(version);
    }
    let time = time_of(offset, db).await?;
    if !time.is_exact {
        return Err(coarse_times());
    }
    let scn = last_scn_of(time.micros);
    let ahead = Duration::from_nanos(scn.saturating_sub(db.current_scn().await?));
    if ahead > MAX_WAIT {
        let cause = format!(
            "the offset's time is {} seconds in the database's future",
            ahead.as_secs()
        );
        return Err(Error::retry(cause, "Wait for that time, or move the offset"));
    }
    db.wait_for_scn(scn).await?;
    schema_version_at(scn, db).await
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
    if stored == StoredDefinitions::FromText {
        identify_former_owners(version, registry, db).await?;
    }
    let start = TrackingStart {
        version,
        micros: offset.commit_micros,
        now: db.watermark(&Watermark::default()).await?,
        stored,
        scope,
    };
    let tables = track_tables(start, requests, registry, db).await?;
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
