//! What the catalogue has of a table apart from its columns and partitions. An index is a table of its own there.

use std::collections::HashMap;

use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::Result;

use super::history::{HistoryQuery, id_lists, number};
use crate::db::Database;

// These are values of `table_type`.
const USER_TABLE: u8 = 3;
const INDEX: u8 = 5;
const LOB_META_TABLE: u8 = 13;

// These are bits of `table_mode`.
const HIDDEN: u64 = 1 << 13;
const MATERIALIZED_VIEW: u64 = 1 << 24;

// These are values of `index_type`. The unique indexes are the local, the global, and the global that is stored
// locally.
const UNIQUE_INDEXES: [u16; 3] = [2, 4, 8];
const HEAP_PRIMARY_KEY: u16 = 41;
/// The `index_status` of an index that has been built and is in use.
const AVAILABLE: &str = "2";

/// The lowest id of a user's table. Lower ids are those of the server's own tables.
const FIRST_USER_ID: u64 = 500_000;
const RECYCLE_BIN: &str = "__recyclebin";
const SYSTEM_DATABASES: [&str; 5] = ["information_schema", "mysql", "oceanbase", "performance_schema", "sys"];

const TABLES: HistoryQuery = HistoryQuery {
    table: "__all_table_history",
    key: "table_id",
    // The tablet is selected only for a table with no partitions. A table that was partitioned by ALTER still shows a
    // tablet of its own, which it no longer has.
    items: "table_id, schema_version, table_name, database_id, table_type, table_mode, session_id, data_table_id, \
            index_type, index_status, IF(part_level = 0, tablet_id, 0), collation_type",
};
const DATABASES: HistoryQuery = HistoryQuery {
    table: "__all_database_history",
    key: "database_id",
    items: "database_id, database_name, in_recyclebin",
};

#[derive(Clone, Copy, PartialEq)]
pub enum Visibility {
    /// A table that users can see.
    Visible,
    /// A table that is being filled to replace another, or one that has just been replaced.
    Hidden,
    /// A table that `CREATE TABLE ... AS SELECT` is still filling.
    BeingCreated,
    InRecycleBin,
    /// An index, a view, or some other table that is the server's own.
    Internal,
}

#[derive(Clone, Copy, PartialEq)]
pub enum UniqueIndex {
    Secondary,
    /// The primary key of a heap table, whose rows are stored by a hidden key.
    HeapPrimaryKey,
}

/// A row of `__all_table_history`.
#[derive(Clone)]
pub struct Header {
    pub id: u64,
    pub version: i64,
    pub name: TableName,
    pub visibility: Visibility,
    /// For an index or a LOB meta table, the table that it belongs to. For any other, its own id.
    pub owner_id: u64,
    pub is_lob_meta_table: bool,
    /// Set for a unique index that is in use.
    pub unique_index: Option<UniqueIndex>,
    /// The tablet (OceanBase's unit of storage) of a table that has no partitions.
    pub tablet: Option<u64>,
    pub collation: u16,
}

pub enum TableFilter<'a> {
    All,
    Ids(&'a [u64]),
    /// The indexes and other auxiliary tables of these tables.
    OwnedBy(&'a [u64]),
    /// The tables that have ever been in these databases.
    InDatabases(&'a [u64]),
}

/// The tables that exist at the schema version `at`, by id.
pub async fn headers(filter: TableFilter<'_>, at: i64, db: &mut Database) -> Result<HashMap<u64, Header>> {
    let ever_with = |column: &str, ids: &[u64]| {
        let subquery = |list| {
            format!(
                "SELECT table_id FROM oceanbase.{} WHERE {column} IN ({list})",
                TABLES.table
            )
        };
        id_lists(ids)
            .into_iter()
            .map(|list| format!("table_id IN ({})", subquery(list)))
            .collect()
    };
    let conditions: Vec<String> = match filter {
        TableFilter::All => vec![format!("table_id >= {FIRST_USER_ID}")],
        TableFilter::Ids(ids) => id_lists(ids)
            .into_iter()
            .map(|list| format!("table_id IN ({list})"))
            .collect(),
        TableFilter::OwnedBy(ids) => ever_with("data_table_id", ids),
        TableFilter::InDatabases(ids) => ever_with("database_id", ids),
    };
    let mut rows: Vec<[String; 12]> = Vec::new();
    for condition in conditions {
        rows.extend(TABLES.all(&condition, at, db).await?);
    }

    let mut database_ids = rows.iter().map(|row| number(&row[3])).collect::<Result<Vec<u64>>>()?;
    database_ids.sort_unstable();
    database_ids.dedup();
    let mut databases = HashMap::new();
    for [id, name, in_recycle_bin] in DATABASES.with_ids("database_id", &database_ids, at, db).await? {
        let is_recycled = in_recycle_bin == "1" || name == RECYCLE_BIN;
        databases.insert(id, (name, is_recycled));
    }

    let mut all = HashMap::new();
    for [
        id,
        version,
        name,
        database,
        kind,
        mode,
        session,
        owner,
        index_type,
        index_status,
        tablet,
        collation,
    ] in rows
    {
        let id: u64 = number(&id)?;
        let kind: u8 = number(&kind)?;
        let mode: u64 = number(&mode)?;
        let index_type: u16 = number(&index_type)?;
        let (database, is_recycled) = databases.get(&database).cloned().unwrap_or_default();
        let is_system = database.is_empty() || SYSTEM_DATABASES.contains(&&*database) || id < FIRST_USER_ID;
        let visibility = if kind != USER_TABLE || mode & MATERIALIZED_VIEW != 0 || is_system {
            Visibility::Internal
        } else if is_recycled {
            Visibility::InRecycleBin
        } else if mode & HIDDEN != 0 {
            Visibility::Hidden
        } else if session != "0" {
            Visibility::BeingCreated
        } else {
            Visibility::Visible
        };
        let unique_index = if kind != INDEX || index_status != AVAILABLE {
            None
        } else if index_type == HEAP_PRIMARY_KEY {
            Some(UniqueIndex::HeapPrimaryKey)
        } else if UNIQUE_INDEXES.contains(&index_type) {
            Some(UniqueIndex::Secondary)
        } else {
            None
        };
        let header = Header {
            id,
            version: number(&version)?,
            name: TableName::new(database, name),
            visibility,
            owner_id: owner.parse().ok().filter(|&owner| owner != 0).unwrap_or(id),
            is_lob_meta_table: kind == LOB_META_TABLE,
            unique_index,
            tablet: tablet.parse().ok().filter(|&tablet| tablet != 0),
            collation: collation.parse().unwrap_or(0),
        };
        all.insert(id, header);
    }
    Ok(all)
}
