//! When each DDL transaction committed.
//!
//! The rows of `__all_ddl_operation` are never updated, so a row's `ora_rowscn` is the commit version of its
//! transaction. Transactions commit in the order of their schema versions, on which the servers' own refresh relies too.

use tidewire_sdk::Result;

use super::history::{latest_schema_version, number};
use crate::db::Database;

pub struct DdlTransaction {
    /// The schema versions of its steps, in order.
    pub versions: Vec<i64>,
    pub scn: u64,
}

/// The DDL transactions that have committed after the schema version `after`, in order.
pub async fn transactions_after(after: i64, db: &mut Database) -> Result<Vec<DdlTransaction>> {
    let query = format!(
        "SELECT schema_version, ora_rowscn FROM oceanbase.__all_ddl_operation WHERE schema_version > {after} \
         ORDER BY schema_version"
    );
    let mut all: Vec<DdlTransaction> = Vec::new();
    for [version, scn] in db.catalogue().await?.records(&query).await? {
        let version = number(&version)?;
        let scn = number(&scn)?;
        match all.last_mut() {
            Some(last) if last.scn == scn => last.versions.push(version),
            _ => all.push(DdlTransaction {
                versions: vec![version],
                scn,
            }),
        }
    }
    Ok(all)
}

/// The commit version of the DDL that has this schema version, or `None` if there is no such DDL. Version 0 is
/// before all DDL.
pub async fn commit_of(version: i64, db: &mut Database) -> Result<Option<u64>> {
    if version == 0 {
        return Ok(Some(0));
    }
    let query = format!("SELECT ora_rowscn FROM oceanbase.__all_ddl_operation WHERE schema_version = {version}");
    let row = db.catalogue().await?.records(&query).await?.pop();
    row.map(|[scn]| number(&scn)).transpose()
}

/// The commit version of the first DDL after the schema version `after` that dropped one of these tablets, or gave it
/// to another table.
pub async fn first_tablet_change(tablets: &[u64], after: i64, db: &mut Database) -> Result<Option<u64>> {
    // The query below has no index to use.
    if latest_schema_version(db).await? == after {
        return Ok(None);
    }
    let query = format!(
        "SELECT tablet_id, ora_rowscn FROM oceanbase.__all_tablet_to_table_history WHERE schema_version > {after} \
         ORDER BY schema_version"
    );
    for [tablet, scn] in db.catalogue().await?.records(&query).await? {
        if tablets.contains(&number(&tablet)?) {
            return number(&scn).map(Some);
        }
    }
    Ok(None)
}
