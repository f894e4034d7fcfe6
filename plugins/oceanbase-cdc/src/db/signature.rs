//! Table signatures and storage ids, by which a snapshot notices DDL that the log has not delivered yet. A signature is
//! text that changes with any DDL on a table. Storage ids are the ids of the table's columns and tablets.

use std::collections::{BTreeMap, BTreeSet};

use tidewire_oceanbase_sql::{TableName, sql};
use tidewire_sdk::Result;

use super::database::Database;

const NO_SUCH_TABLE: [u16; 2] = [1049, 1146];

/// The signature of an OceanBase table that has this id and schema version.
pub fn signature_of(table_id: u64, schema_version: i64) -> String {
    format!("{table_id}:{schema_version}")
}

/// The signature of each of these tables that exists. A signature is text that changes with any DDL on the table.
pub async fn signatures(names: &[TableName], db: &mut Database) -> Result<BTreeMap<TableName, String>> {
    if db.can_read_schema_versions {
        let versions = query_internal_tables(names, "CONCAT(t.table_id, ':', t.schema_version)", "", db).await?;
        return Ok(versions.into_iter().collect());
    }
    let mut all = BTreeMap::new();
    for name in names {
        let query = format!("SHOW CREATE TABLE {}", name.quoted());
        let rows = db.session().await?.rows_unless(&NO_SUCH_TABLE, &query).await?;
        if let Some(rows) = rows {
            all.insert(name.clone(), without_counter(&rows.concat().concat()));
        }
    }
    Ok(all)
}

/// Whether the MySQL table with this signature is stored by InnoDB. A read view does not apply to other engines.
pub fn is_innodb(signature: &str) -> bool {
    signature
        .lines()
        .any(|line| line.starts_with(')') && line.contains(" ENGINE=InnoDB"))
}

/// Removes `AUTO_INCREMENT=n` from a `SHOW CREATE TABLE`, because inserts change it with no DDL.
fn without_counter(definition: &str) -> String {
    let pieces = definition
        .split(" AUTO_INCREMENT")
        .map(|piece| match piece.trim_start().strip_prefix('=') {
            Some(rest) => rest.trim_start().trim_start_matches(|c: char| c.is_ascii_digit()),
            None => piece,
        });
    pieces.collect()
}

/// The ids of each table's columns and tablets. A flashback read shows the past through the present columns and
/// partitions, so it is right only while all of these remain.
pub async fn storage_ids(names: &[TableName], db: &mut Database) -> Result<BTreeMap<TableName, BTreeSet<String>>> {
    let mut all: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (item, internal) in [
        ("CONCAT(t.table_id, '/', t.tablet_id)", None),
        ("CONCAT(x.column_id, '=', x.column_name)", Some("__all_column")),
        ("x.tablet_id", Some("__all_part")),
        ("x.tablet_id", Some("__all_sub_part")),
    ] {
        let tenant = db.tenant_condition("x").await?;
        let join = internal.map(|table| format!("JOIN oceanbase.{table} x ON {tenant} AND x.table_id = t.table_id"));
        // Hidden columns are left out. Indexes add and remove them, and they do not affect a flashback read.
        let visible = if internal == Some("__all_column") {
            " AND x.is_hidden = 0"
        } else {
            ""
        };
        for (name, item) in query_internal_tables(names, item, &(join.unwrap_or_default() + visible), db).await? {
            all.entry(name).or_default().insert(item);
        }
    }
    Ok(all)
}

/// Returns the values of the SQL expression `item` for these tables, each with its table's name. It is selected from
/// `__all_table t`, with `join` added to the query.
async fn query_internal_tables(
    names: &[TableName],
    item: &str,
    join: &str,
    db: &mut Database,
) -> Result<Vec<(TableName, String)>> {
    let mut all = Vec::new();
    for group in names.chunk_by(|a, b| a.database == b.database) {
        let tables: Vec<_> = group.iter().map(|name| sql::string(&name.table)).collect();
        let query = format!(
            "SELECT d.database_name, t.table_name, {item} FROM oceanbase.__all_table t \
             JOIN oceanbase.__all_database d ON d.database_id = t.database_id {join} \
             WHERE d.database_name = {} AND t.table_name IN ({})",
            sql::string(&group[0].database),
            tables.join(", ")
        );
        let rows = db.catalogue().await?.records(&query).await?;
        all.extend(
            rows.into_iter()
                .map(|[database, table, item]| (TableName::new(database, table), item)),
        );
    }
    Ok(all)
}

/// The names of the table's subpartitions, or of its partitions if it has none. An unpartitioned table gives no names.
pub async fn partitions(name: &TableName, db: &mut Database) -> Result<Vec<String>> {
    let query = format!(
        "SELECT COALESCE(subpartition_name, partition_name) FROM information_schema.partitions WHERE {} ORDER BY 1",
        name.filter()
    );
    let names = db.session().await?.records(&query).await?.into_iter();
    Ok(names.map(|[name]| name).filter(|name| !name.is_empty()).collect())
}
