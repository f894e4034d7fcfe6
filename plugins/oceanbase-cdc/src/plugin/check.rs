//! Validating a config or a snapshot request against the server, before the host stores it.

use std::sync::Arc;

use tidewire_oceanbase_sql::{Table, TableName};
use tidewire_sdk::{Config, ConfigIssue, Error, Fault, Result};

use super::filter_check::{filter_issues, try_filter};
use crate::config::keys::{HOSTNAME, LOG, TABLE_NAME};
use crate::config::{LogKind, Options, SQL_MODE};
use crate::db::{Database, ensure_no_cascades};
use crate::handover::RowFilter;
use crate::log::{binlog, choose_log, history, redo};
use crate::schema::{CapturedTable, EVERY_TABLE, IfNoTables, Scope, new_snapshot, selected_table_names};

pub const MAX_ISSUES: usize = 20;

pub async fn connect(config: &Config) -> Result<Database, ConfigIssue> {
    let options = Arc::new(Options::read(config)?);
    let session = options.login.connect_to_check(SQL_MODE, HOSTNAME.name()).await?;
    let opening = async {
        let mut db = Database::new(options, session).await?;
        // What the connector has stored is not known here, so this is the log that a new one would read.
        db.log = choose_log(None, &mut db).await?;
        Ok(db)
    };
    opening
        .await
        .map_err(|error: Error| ConfigIssue::new(HOSTNAME.name(), error))
}

/// The tables that the config selects now.
pub async fn selected_tables(db: &mut Database, if_none: IfNoTables) -> Result<Vec<Table>> {
    if db.log == Some(LogKind::Redo) {
        return history::present_tables(db, if_none).await;
    }
    let names = selected_table_names(db, if_none).await?;
    db.session().await?.describe(&names).await
}

/// Finds the errors that would stop any connector with this config.
pub async fn config(config: &Config) -> Vec<ConfigIssue> {
    let mut db = match connect(config).await {
        Ok(db) => db,
        Err(issue) => return vec![issue],
    };
    let mut issues = Vec::new();
    let outcome = match db.log {
        Some(LogKind::Binlog) => binlog::precondition_errors(&mut db).await,
        Some(LogKind::Redo) => match redo::precondition_errors(&mut db).await {
            // Validation ends here, because without the catalogue the tables cannot be looked up either.
            Err(error) => return vec![ConfigIssue::new(HOSTNAME.name(), error)],
            errors => errors,
        },
        None => Ok(Vec::new()),
    };
    let log_errors = outcome.unwrap_or_else(|error| vec![error]);
    issues.extend(
        log_errors
            .into_iter()
            .map(|error| ConfigIssue::new(HOSTNAME.name(), error)),
    );
    match selected_tables(&mut db, IfNoTables::Fail).await {
        Ok(tables) => {
            issues.extend(filter_issues(&tables, &mut db).await.into_iter().take(MAX_ISSUES));
            issues.extend(table_issues(table_errors(tables, &mut db).await));
        }
        Err(error) => issues.extend(table_issues(vec![error])),
    }
    issues
}

async fn table_errors(tables: Vec<Table>, db: &mut Database) -> Vec<Error> {
    let mut errors = Vec::new();
    if let Err(error) = ensure_no_cascades(db).await {
        errors.push(error);
    }
    for table in tables {
        if let Err(error) = CapturedTable::new(table, db).await {
            errors.push(error);
        }
    }
    errors
}

fn table_issues(errors: Vec<Error>) -> Vec<ConfigIssue> {
    errors
        .into_iter()
        .take(MAX_ISSUES)
        .map(|error| ConfigIssue::new(TABLE_NAME.name(), error))
        .collect()
}

/// Finds what would stop a new connector in its first moments. Ordinary validation does not check this, because a
/// connector that has run before may have no snapshot to take, and may be at another place in the log.
pub async fn startup_errors(config: &Config) -> Vec<ConfigIssue> {
    let Ok(mut db) = connect(config).await else {
        return Vec::new();
    };
    let mut issues = Vec::new();
    if db.log == Some(LogKind::Redo)
        && let Err(error) = redo::ensure_recent_log_is_readable(&mut db).await
    {
        issues.push(ConfigIssue::new(LOG.name(), error));
    }
    issues.extend(snapshot_errors(db).await.unwrap_or_default());
    issues
}

/// Returns an issue for each table whose first snapshot would fail, or `None` if no snapshot is taken or the server
/// cannot be asked.
async fn snapshot_errors(mut db: Database) -> Option<Vec<ConfigIssue>> {
    if !db.options.takes_snapshot {
        return None;
    }
    let mut errors = Vec::new();
    for table in selected_tables(&mut db, IfNoTables::Continue).await.ok()? {
        let query = format!("SELECT 1 FROM {} LIMIT 0", table.name.quoted());
        if let Err(error) = db.session().await.ok()?.rows(&query).await {
            errors.push(error);
        } else if let Err(error) = new_snapshot(&table, Scope::FirstSnapshot, &mut db).await {
            errors.push(error);
        }
    }
    Some(table_issues(errors))
}

/// Fails if the config does not select a `requested` table, or if its snapshot cannot be taken.
pub async fn snapshot_request(config: &Config, requested: &[String]) -> Result<(), Fault> {
    let mut db = connect(config)
        .await
        .map_err(|issue| Fault::new("the tables cannot be looked up", issue.message))?;
    let checked = async {
        let options = db.options.clone();
        ensure_selected(requested, &options)?;
        if !options.takes_snapshot {
            return Ok(());
        }
        for table in selected_tables(&mut db, IfNoTables::Continue).await? {
            if requested
                .iter()
                .any(|wanted| wanted == EVERY_TABLE || *wanted == table.name.to_string())
            {
                new_snapshot(&table, Scope::SecondSnapshot, &mut db).await?;
            }
        }
        Ok(())
    };
    checked
        .await
        .map_err(|(Error::Stop(fault) | Error::Retry(fault))| fault)
}

/// Fails if the connector captures no such `table`, or if these rows of it cannot be read.
pub async fn row_request(config: &Config, table: &str, filter: &RowFilter) -> Result<(), Fault> {
    let mut db = connect(config)
        .await
        .map_err(|issue| Fault::new("the table cannot be looked up", issue.message))?;
    let checked = async {
        let tables = selected_tables(&mut db, IfNoTables::Continue).await?;
        match tables.into_iter().find(|own| own.name.to_string() == table) {
            Some(table) if !table.is_sink_metadata() => try_filter(filter, table, &mut db).await,
            _ => Err(not_captured(table).into()),
        }
    };
    checked
        .await
        .map_err(|(Error::Stop(fault) | Error::Retry(fault))| fault)
}

/// Fails if the config does not select a `requested` table. It does not connect, so that a snapshot can be cancelled
/// while the server is overloaded.
pub fn cancellation(config: &Config, requested: &[String]) -> Result<(), Fault> {
    let options = Options::read(config).map_err(|issue| Fault::new("the config is invalid", issue.to_string()))?;
    ensure_selected(requested, &options)
}

/// Checks the names against the config and not the catalogue, because the table that stopped the task may be gone.
fn ensure_selected(requested: &[String], options: &Options) -> Result<(), Fault> {
    let is_selected = |name: &str| {
        name.match_indices('.')
            .any(|(dot, _)| options.selects(&TableName::new(&name[..dot], &name[dot + 1..])))
    };
    match requested.iter().find(|name| *name != EVERY_TABLE && !is_selected(name)) {
        Some(unknown) => Err(not_captured(unknown)),
        None => Ok(()),
    }
}

fn not_captured(table: &str) -> Fault {
    Fault::new(
        format!("this connector captures no table {table}"),
        "Name it as database.table. To add a table, change table-name",
    )
}
