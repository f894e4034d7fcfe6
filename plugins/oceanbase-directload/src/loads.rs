//! A task's open loads, one for each table.
//!
//! A load holds its table's lock until it commits, so two tasks could each wait for the other's. A task therefore waits
//! without limit only for a table whose name is after all that it holds. For any other it soon gives up, and then commits
//! what it has and takes its tables in order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tidewire_obkv_client::{Account, Link, Load};
use tidewire_oceanbase_sink::Target;
use tidewire_oceanbase_sql::TableName;
use tidewire_sdk::{Error, Result};
use tokio::time::timeout;

use crate::load_data::LoadData;
use crate::options::Options;
use crate::rows::Piece;
use crate::rpc_load::RpcLoad;

/// Each has threads and memory of its own in the server.
pub const MOST_OPEN: usize = 8;
/// Beginning a load with no wait for the lock takes well under this.
const PATIENCE: Duration = Duration::from_secs(3);

enum Open {
    Rpc(RpcLoad),
    Sql(LoadData),
}

#[derive(Default)]
pub struct Loads {
    open: BTreeMap<TableName, (Arc<Target>, Open)>,
    /// By database, which is part of a login.
    links: BTreeMap<String, Arc<Link>>,
    pub rows_pending: u64,
    pub rows_committed: u64,
}

fn place(name: &TableName) -> impl Fn(Error) -> Error {
    move |error| error.at(format_args!("loading {name}"))
}

impl Loads {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Whether its rows could be loaded twice and leave no trace.
    pub fn are_all_keyed(&self) -> bool {
        self.open.values().all(|(target, _)| !target.table.key.is_empty())
    }

    /// `targets` are in the order of their names. It returns `false` if those that are open must be committed first.
    pub async fn try_open(&mut self, targets: &[&Arc<Target>], options: &Options) -> Result<bool> {
        for &target in targets {
            let name = &target.table.name;
            match self.open.get(name) {
                Some((known, _)) if known == target => continue,
                None if self.open.len() < MOST_OPEN => {}
                _ => return Ok(false),
            }
            let is_in_order = self.open.last_key_value().is_none_or(|(last, _)| last < name);
            let Ok(load) =
                timeout(if is_in_order { options.request.timeout } else { PATIENCE }, self.begin(target, options))
                    .await
            else {
                return Ok(false);
            };
            self.open.insert(name.clone(), (target.clone(), load.map_err(place(name))?));
        }
        Ok(true)
    }

    async fn begin(&mut self, target: &Target, options: &Options) -> Result<Open> {
        let Some((address, account)) = &options.rpc else {
            return LoadData::begin(&options.sql.login, target, &options.request).await.map(Open::Sql);
        };
        let TableName { database, table } = &target.table.name;
        let link = || Link::new(address.clone(), Account { database: database.clone(), ..account.clone() });
        let columns: Vec<_> = target.table.columns.iter().map(|column| &*column.name).collect();
        let link = self.links.entry(database.clone()).or_insert_with(link);
        Ok(Open::Rpc(RpcLoad::new(Load::begin(link, table, &columns, &options.request).await?)))
    }

    /// To a load that is open.
    pub async fn send(&mut self, name: &TableName, piece: Piece) -> Result<()> {
        self.rows_pending += piece.rows as u64;
        let sent = match self.open.get_mut(name).map(|(_, load)| load) {
            Some(Open::Rpc(load)) => load.send(piece).await,
            Some(Open::Sql(load)) => load.send(piece.bytes).await,
            None => Err(Error::retry("its lock was not had within the timeout", "End whatever holds it")),
        };
        sent.map_err(place(name))
    }

    pub async fn commit(&mut self) -> Result<()> {
        let commit = async |(name, (_, load)): (TableName, (Arc<Target>, Open))| {
            let committed = match load {
                Open::Rpc(load) => load.commit().await,
                Open::Sql(load) => load.commit().await,
            };
            committed.map_err(place(&name))
        };
        // If one fails, all come again. So those that would then have their rows twice go last.
        let (keyed, keyless): (Vec<_>, _) =
            std::mem::take(&mut self.open).into_iter().partition(|(_, (target, _))| !target.table.key.is_empty());
        for loads in [keyed, keyless] {
            join_all(Vec::from_iter(loads.into_iter().map(commit))).await.into_iter().collect::<Result<()>>()?;
        }
        if self.rows_pending > 0 {
            tracing::info!("loaded {} rows", self.rows_pending);
        }
        self.rows_committed += std::mem::take(&mut self.rows_pending);
        Ok(())
    }

    /// Dropping them would do too, unless the process is about to end.
    pub async fn abort(&mut self) {
        for (_, load) in std::mem::take(&mut self.open).into_values() {
            if let Open::Rpc(load) = load {
                load.abort().await;
            }
        }
        self.rows_pending = 0;
    }
}
