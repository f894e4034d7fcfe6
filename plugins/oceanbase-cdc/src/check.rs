//! Trying a config or a request against the server, before the host stores it.

use std::sync::Arc;

use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Config, Error, Fault, Finding, Result};

use crate::binlog;
use crate::captured::Captured;
use crate::opening::{EVERY_TABLE, selected};
use crate::options::keys::{HOSTNAME, TABLE_NAME};
use crate::options::{Options, SQL_MODE};
use crate::roster::{ensure_no_hidden_changes, new_snapshot};
use crate::server::Server;

pub async fn connect(config: &Config) -> Result<Server, Finding> {
    let options = Arc::new(Options::read(config)?);
    let session = options.login.connect_to_check(SQL_MODE, HOSTNAME.name()).await?;
    Server::new(options, session).await.map_err(|error| Finding::new(HOSTNAME.name(), error))
}

/// The first thing that would stop a connector with this config. Whether it has a snapshot to take depends on what
/// it has stored, so a table with no key is left for the task to refuse.
pub async fn config(config: &Config) -> Result<(), Finding> {
    let mut server = connect(config).await?;
    if server.options.reads_log() {
        let readable = async { binlog::ensure_readable(server.session().await?).await };
        readable.await.map_err(|error| Finding::new(HOSTNAME.name(), error))?;
    }
    tables(&mut server).await.map_err(|error| Finding::new(TABLE_NAME.name(), error))
}

async fn tables(server: &mut Server) -> Result<()> {
    let names = selected(server, false).await?;
    ensure_no_hidden_changes(server).await?;
    for table in server.session().await?.describe(&names).await? {
        Captured::new(table, server).await?;
    }
    Ok(())
}

pub async fn snapshot_request(config: &Config, requested: &[String]) -> Result<(), Fault> {
    let mut server =
        connect(config).await.map_err(|finding| Fault::new("the tables cannot be looked up", finding.message))?;
    let checked = async {
        let options = server.options.clone();
        // The table that stopped the task may be gone by now.
        let is_selected = |name: &str| {
            name.match_indices('.').any(|(dot, _)| options.selects(&TableName::new(&name[..dot], &name[dot + 1..])))
        };
        if let Some(unknown) = requested.iter().find(|name| *name != EVERY_TABLE && !is_selected(name)) {
            return Err(Error::stop(
                format!("this connector captures no table {unknown}"),
                "Name it as database.table. To add a table, change table-name",
            ));
        }
        let mut names = if options.takes_snapshot { selected(&mut server, true).await? } else { Vec::new() };
        names.retain(|name| requested.iter().any(|wanted| wanted == EVERY_TABLE || *wanted == name.to_string()));
        for table in server.session().await?.describe(&names).await? {
            new_snapshot(&table, true, &mut server).await?;
        }
        Ok(())
    };
    checked.await.map_err(|(Error::Stop(fault) | Error::Retry(fault))| fault)
}
