//! Queries on the catalogue's history tables, and on its schema versions.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::{Duration, Instant};

use tidewire_oceanbase_redo::Scn;
use tidewire_sdk::{Error, Result};
use tokio::time::sleep;

use crate::db::{Database, EXPIRED};

const IDS_PER_QUERY: usize = 500;
const SCHEMA_REFRESH_TIMEOUT: Duration = Duration::from_secs(30);
const SCHEMA_REFRESH_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// One history table, and what to read from it.
pub struct HistoryQuery {
    pub table: &'static str,
    /// The columns that identify an object.
    pub key: &'static str,
    /// The expressions to select.
    pub items: &'static str,
}

impl HistoryQuery {
    /// Returns `items` for each object that exists at the schema version `at`. `filter` is an SQL condition, which must
    /// pass all versions of an object, or none.
    pub async fn all<const N: usize>(&self, filter: &str, at: i64, db: &mut Database) -> Result<Vec<[String; N]>> {
        let Self { table, key, items } = self;
        let tenant = db.tenant_condition("h").await?;
        let query = format!(
            "SELECT {items} FROM (SELECT h.*, ROW_NUMBER() OVER (PARTITION BY {key} ORDER BY schema_version DESC) AS \
             age FROM oceanbase.{table} h WHERE {tenant} AND schema_version <= {at} AND {filter}) newest \
             WHERE age = 1 AND is_deleted = 0"
        );
        db.catalogue().await?.records(&query).await
    }

    /// Returns `items` for each object that exists at the schema version `at`, and has one of these ids in `column`.
    pub async fn with_ids<const N: usize>(
        &self,
        column: &str,
        ids: &[u64],
        at: i64,
        db: &mut Database,
    ) -> Result<Vec<[String; N]>> {
        let mut all = Vec::new();
        for list in id_lists(ids) {
            all.extend(self.all(&format!("{column} IN ({list})"), at, db).await?);
        }
        Ok(all)
    }
}

/// The ids with commas between, in lists that are short enough for one query.
pub fn id_lists(ids: &[u64]) -> Vec<String> {
    ids.chunks(IDS_PER_QUERY)
        .map(|ids| ids.iter().map(u64::to_string).collect::<Vec<_>>().join(", "))
        .collect()
}

/// Reads a number that the catalogue gave.
pub fn number<T: FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| {
        Error::stop(
            format!("OceanBase's catalogue has '{text:.40}' where a number was expected"),
            "Report this, with the server's version",
        )
    })
}

/// The version of the last DDL that had committed by `scn`, or 0.
pub async fn schema_version_at(scn: Scn, db: &mut Database) -> Result<i64> {
    const NEWEST: &str = "ORDER BY schema_version DESC LIMIT 1";
    const SELECT: &str = "SELECT schema_version FROM oceanbase.__all_ddl_operation";
    let session = db.catalogue().await?;
    let rows = match session
        .rows_unless(&EXPIRED, &format!("{SELECT} AS OF SNAPSHOT {scn} {NEWEST}"))
        .await?
    {
        Some(rows) if !rows.is_empty() => rows,
        // The table cannot be read as of `scn`, so its rows are filtered by their own commit versions. They are never
        // updated, so a row's version is that of its DDL's commit.
        _ => {
            session
                .rows(&format!("{SELECT} WHERE ora_rowscn <= {scn} {NEWEST}"))
                .await?
        }
    };
    rows.concat().first().map_or(Ok(0), |version| number(version))
}

/// The version of the last DDL that has committed. One table takes several queries, so the present must be read at a
/// fixed version too. DDL could otherwise come between a table's header and its columns.
pub async fn latest_schema_version(db: &mut Database) -> Result<i64> {
    let query = "SELECT schema_version FROM oceanbase.__all_ddl_operation ORDER BY schema_version DESC LIMIT 1";
    let rows = db.catalogue().await?.rows(query).await?;
    rows.concat().first().map_or(Ok(0), |version| number(version))
}

/// Waits until every server answers queries by this schema version or a later one. A server refreshes its schema some
/// time after DDL has committed, and until then it shows the tables and the grants as they were.
pub async fn wait_for_schema_version(version: i64, db: &mut Database) -> Result<()> {
    let began = Instant::now();
    loop {
        let query = "SELECT MIN(refreshed_schema_version) FROM oceanbase.GV$OB_SERVER_SCHEMA_INFO";
        let [oldest] = db.catalogue().await?.records(query).await?.pop().unwrap_or_default();
        if number::<i64>(&oldest)? >= version {
            return Ok(());
        }
        if began.elapsed() > SCHEMA_REFRESH_TIMEOUT {
            let cause = format!("a server has not yet taken up schema version {version}");
            return Err(Error::retry(cause, "If it lasts, look at GV$OB_SERVER_SCHEMA_INFO"));
        }
        sleep(SCHEMA_REFRESH_POLL_INTERVAL).await;
    }
}

/// The schema version that a table has now, or `None` if it has been dropped.
pub async fn present_version(table_id: u64, db: &mut Database) -> Result<Option<i64>> {
    let tenant = db.tenant_condition("h").await?;
    let query = format!("SELECT schema_version FROM oceanbase.__all_table h WHERE {tenant} AND table_id = {table_id}");
    db.catalogue()
        .await?
        .records(&query)
        .await?
        .pop()
        .map(|[version]| number(&version))
        .transpose()
}

/// The id of the table that last had each tablet, up to the schema version `at`. A tablet that did not exist yet is
/// left out.
pub async fn tablet_owners(tablets: &[u64], at: i64, db: &mut Database) -> Result<HashMap<u64, u64>> {
    let tenant = db.tenant_condition("h").await?;
    let mut owners = HashMap::new();
    for list in id_lists(tablets) {
        let query = format!(
            "SELECT tablet_id, table_id FROM oceanbase.__all_tablet_to_table_history h WHERE {tenant} \
             AND tablet_id IN ({list}) AND schema_version <= {at} AND is_deleted = 0 ORDER BY schema_version"
        );
        for [tablet, table] in db.catalogue().await?.records(&query).await? {
            owners.insert(number(&tablet)?, number(&table)?);
        }
    }
    Ok(owners)
}
