//! The steps of a DDL transaction, as the catalogue records them.

use tidewire_sdk::Result;

use super::history::number;
use crate::db::Database;

/// The `ddl_type` of the task for a full direct load by `LOAD DATA` or by RPC. A direct load by `INSERT` has another
/// `ddl_type`.
const DIRECT_LOAD_TASK: u32 = 1011;

pub struct Operation {
    /// The table or index that the step changes, if any.
    pub table_id: Option<u64>,
    pub database_id: Option<u64>,
    /// The statement's text. Most steps have none.
    pub statement: String,
}

/// The steps that have these schema versions, which are sorted.
pub async fn operations(versions: &[i64], db: &mut Database) -> Result<Vec<Operation>> {
    let (Some(first), Some(last)) = (versions.first(), versions.last()) else {
        return Ok(Vec::new());
    };
    let query = format!(
        "SELECT schema_version, table_id, database_id, ddl_stmt_str FROM oceanbase.__all_ddl_operation \
         WHERE schema_version BETWEEN {first} AND {last} ORDER BY schema_version"
    );
    let id = |text: &str| text.parse().ok().filter(|&id| id != 0);
    let mut all = Vec::new();
    for [version, table, database, statement] in db.catalogue().await?.records(&query).await? {
        // Only the listed versions are kept, because another DDL transaction can have taken versions in between.
        if versions.binary_search(&number(&version)?).is_ok() {
            let statement = without_semicolon(&statement);
            all.push(Operation {
                table_id: id(&table),
                database_id: id(&database),
                statement,
            });
        }
    }
    if all.len() != versions.len() {
        return Err(tidewire_sdk::Error::retry(
            format!("the catalogue does not show the DDL with schema version {last}, which the log has"),
            "If it lasts, check that hostname is the tenant whose observers serve the log",
        ));
    }
    Ok(all)
}

/// Returns the statement that created a table, or an empty string if the catalogue has no text for it.
pub async fn first_statement(table_id: u64, db: &mut Database) -> Result<String> {
    let tenant = db.tenant_condition("h").await?;
    let query = format!(
        "SELECT ddl_stmt_str FROM oceanbase.__all_ddl_operation WHERE schema_version = \
         (SELECT MIN(schema_version) FROM oceanbase.__all_table_history h WHERE {tenant} AND table_id = {table_id})"
    );
    Ok(without_semicolon(
        &db.catalogue()
            .await?
            .rows(&query)
            .await?
            .concat()
            .pop()
            .unwrap_or_default(),
    ))
}

/// Returns the statement without a final semicolon, as a binlog would have it. The catalogue keeps the semicolon of a
/// statement that was sent with others.
fn without_semicolon(statement: &str) -> String {
    statement.trim().trim_end_matches(';').trim_end().to_owned()
}

/// Whether a hidden table is known to have been filled by a load that keeps the rows of the table that it replaces.
pub async fn is_filled_by_plain_load(table_id: u64, db: &mut Database) -> Result<bool> {
    // Both tables are searched, because a task moves from the first to the second as it ends.
    let query = ["__all_ddl_task_status", "__all_ddl_error_message"].map(|table| {
        format!(
            "SELECT 1 FROM oceanbase.{table} \
             WHERE ddl_type = {DIRECT_LOAD_TASK} AND {table_id} IN (object_id, target_object_id)"
        )
    });
    Ok(!db.catalogue().await?.rows(&query.join(" UNION ALL ")).await?.is_empty())
}
