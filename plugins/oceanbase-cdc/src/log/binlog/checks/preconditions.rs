//! Whether a server has a binlog that this login can read.

use tidewire_oceanbase_sql::{Flavor, Session, server_code};
use tidewire_sdk::{Error, Result};

use super::filters::ensure_tables_are_logged;
use crate::db::Database;
use crate::log::binlog::definitions::load_history::{ensure_history_is_readable, uses_history};

/// The error for a missing privilege.
const DENIED: u16 = 1227;

/// Fails with the first of the [`precondition_errors`].
pub async fn ensure_readable(db: &mut Database) -> Result<()> {
    precondition_errors(db).await?.into_iter().next().map_or(Ok(()), Err)
}

/// Every reason why this login cannot read the binlog.
pub async fn precondition_errors(db: &mut Database) -> Result<Vec<Error>> {
    let session = db.session().await?;
    if session.flavor == Flavor::MySql && session.variable("version").await?.contains("MariaDB") {
        return Ok(vec![Error::stop(
            format!(
                "the server at {} is MariaDB, whose binlog is not supported",
                session.address
            ),
            "To copy the rows once, set scan.startup.mode=snapshot. To poll a table for changes, use oceanbase-query",
        )]);
    }
    let ungranted = |privilege| {
        Error::stop(
            format!("the login lacks the privilege {privilege}"),
            "Run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* for it",
        )
    };
    let mut errors = Vec::new();
    match has_binlog(session).await? {
        Some(true) => {}
        None => errors.push(ungranted("REPLICATION CLIENT")),
        Some(false) => {
            return Ok(vec![Error::stop(
                format!(
                    "the server at {} has no binlog: it gives no binlog status",
                    session.address
                ),
                "For OceanBase, set scan.log=redo, or give the tenant a Binlog Service and connect through the proxy \
                 (port 2883, not 2881). For MySQL, turn on log_bin. To copy the rows once, set \
                 scan.startup.mode=snapshot",
            )]);
        }
    }
    // This tests for REPLICATION SLAVE, which the statement needs just as reading the binlog does. `LIMIT 0` would list
    // a whole file. OceanBase's Binlog Service is not tested.
    if session.flavor == Flavor::MySql
        && session
            .attempt(b"SHOW BINLOG EVENTS LIMIT 1")
            .await?
            .is_err_and(|error| server_code(&error) == Some(DENIED))
    {
        errors.push(ungranted("REPLICATION SLAVE"));
    }
    for (variable, wanted) in [
        ("gtid_mode", "ON"),
        ("binlog_format", "ROW"),
        ("binlog_row_image", "FULL"),
    ] {
        let value = session.variable(variable).await?;
        if !value.eq_ignore_ascii_case(wanted) {
            errors.push(Error::stop(
                format!("the server at {} has {variable}={value}", session.address),
                format!("Set {variable}={wanted} there"),
            ));
        }
    }
    if let Err(error) = ensure_tables_are_logged(db).await {
        errors.push(error);
    }
    if uses_history(db) {
        errors.extend(ensure_history_is_readable(db).await.err());
    }
    Ok(errors)
}

/// Whether the server gives a binlog status, or `None` if the login may not ask. `log_bin` does not tell, because
/// OceanBase has it on whether or not there is a Binlog Service.
pub async fn has_binlog(session: &mut Session) -> Result<Option<bool>> {
    const SYNTAX_ERROR: u16 = 1064;
    const NOT_SUPPORTED: u16 = 1235;
    // OceanBase knows only the first statement, and MySQL 8.4 only the second.
    for query in ["SHOW MASTER STATUS", "SHOW BINARY LOG STATUS"] {
        match session.attempt(query.as_bytes()).await? {
            Ok(rows) => return Ok(Some(!rows.is_empty())),
            Err(error) if server_code(&error) == Some(DENIED) => return Ok(None),
            Err(error) if matches!(server_code(&error), Some(SYNTAX_ERROR | NOT_SUPPORTED)) => {}
            Err(error) => return Err(session.classify(&error)),
        }
    }
    Ok(Some(false))
}
