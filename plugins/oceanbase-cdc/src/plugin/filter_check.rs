//! Trying the filters of a config or of a request on the server, before the host stores them.

use serde_json::json;
use tidewire_oceanbase_sql::Table;
use tidewire_sdk::{ConfigIssue, Error, Result};

use crate::config::Condition;
use crate::db::Database;
use crate::handover::{RequestedKey, RowFilter};
use crate::schema::{CapturedTable, ensure_filterable};
use crate::snapshot::key_query;

/// The most keys in one request. The log waits while they are read.
const MAX_KEYS: usize = 1000;
/// The most bytes that a request's keys may take as JSON. They are stored with each batch of their snapshot.
const MAX_KEY_BYTES: usize = 100 * 1024;

/// Finds the config's filters that apply to none of the selected `tables`, or that the server refuses.
pub async fn filter_issues(tables: &[Table], db: &mut Database) -> Vec<ConfigIssue> {
    let options = db.options.clone();
    let mut issues = Vec::new();
    for filter in &options.snapshot_filters.0 {
        if !tables
            .iter()
            .any(|table| filter.tables.matches(&table.name.to_string()))
        {
            let message = format!(
                "no captured table matches '{}'. Name it as database.table, in its letter case",
                filter.tables
            );
            issues.push(ConfigIssue::new(&filter.key, message));
        }
    }
    for table in tables {
        if let Some(filter) = options.snapshot_filters.of(&table.name)
            && let Err(error) = try_condition(&filter.condition, table, db).await
        {
            issues.push(ConfigIssue::new(&filter.key, error));
        }
    }
    issues
}

/// Fails if these rows of the table cannot be read.
pub async fn try_filter(filter: &RowFilter, table: Table, db: &mut Database) -> Result<()> {
    match filter {
        RowFilter::Where(condition) => try_condition(condition, &table, db).await,
        RowFilter::Keys(keys) => try_keys(keys, table, db).await,
    }
}

async fn try_condition(condition: &Condition, table: &Table, db: &mut Database) -> Result<()> {
    ensure_filterable(table)?;
    let query = format!(
        "SELECT 1 FROM {} WHERE {} LIMIT 0",
        table.name.quoted(),
        condition.to_sql()
    );
    let session = db.session().await?;
    let Err(refusal) = session.attempt_typed(&query).await? else {
        return Ok(());
    };
    Err(match session.classify(&refusal) {
        Error::Stop(fault) => Error::stop(
            format!("the condition on {} cannot be used: {}", table.name, fault.cause),
            "Correct the condition",
        ),
        transient => transient,
    })
}

async fn try_keys(keys: &[RequestedKey], table: Table, db: &mut Database) -> Result<()> {
    ensure_filterable(&table)?;
    if keys.is_empty() || keys.len() > MAX_KEYS || json!(keys).to_string().len() > MAX_KEY_BYTES {
        return Err(Error::stop(
            format!("a request takes 1 to {MAX_KEYS} keys, of at most {MAX_KEY_BYTES} bytes together"),
            "Send more keys in several requests",
        ));
    }
    if db.options.is_append_only {
        return Err(Error::stop(
            "an append-only source cannot send a delete for a key that has no row",
            "Ask for the rows with where",
        ));
    }
    let captured = CapturedTable::new(table, db).await?;
    for key in keys {
        key_query(key, &captured)?;
    }
    Ok(())
}
