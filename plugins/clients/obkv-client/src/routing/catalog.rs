//! The tables of the sys tenant by which OceanBase's proxy routes.

use std::collections::BTreeMap;

use tidewire_oceanbase_sql::sql::string;
use tidewire_oceanbase_sql::{Login, Session};
use tidewire_sdk::{Error, Result};

use super::scheme::{KeyColumn, Level, Scheme};
use super::{Cluster, Route, Tablet};
use crate::object::read_bound;
use crate::{Account, Address};

const SELECT: &str = "SELECT /*+ READ_CONSISTENCY(WEAK) */";
const TABLETS_IN_QUERY: usize = 300;
/// The engine for one node has one tenant and one log stream, and no columns for them.
const NO_COLUMN: u16 = 1054;
const ONLY_LOG_STREAM: i64 = 1;

pub struct Catalog {
    session: Session,
    /// As literals.
    tenant: String,
    database: String,
    /// It stands for every leader.
    fixed: Option<Address>,
}

fn number(text: &str) -> Result<i64> {
    text.parse().map_err(|_| Error::stop(format!("the catalogue gave '{text:.40}' for a number"), "Use OceanBase 4"))
}

fn changing(name: &str) -> Error {
    Error::retry(format!("the partitions of {name} changed while they were read"), "This passes by itself")
}

impl Catalog {
    /// `None` if the cluster is reached without one.
    pub async fn open(cluster: &Cluster, account: &Account) -> Result<Option<Self>> {
        let (session, fixed) = match cluster {
            Cluster::Proxy(_) | Cluster::Fixed(_, None) => return Ok(None),
            Cluster::Fixed(address, Some(login)) => (login.connect("").await, Some(address.clone())),
            Cluster::Configured(url, login) => {
                let mut session = Err(Error::retry("there is no root server", "Check url"));
                for Address { host, port } in url.servers().await? {
                    if let Err(Error::Retry(_)) = session {
                        session = Login { host, port, ..login.clone() }.connect("").await;
                    }
                }
                (session, None)
            }
        };
        let session = session.map_err(|error| error.at("logging in as sys.username"))?;
        Ok(Some(Self { session, tenant: string(&account.tenant), database: string(&account.database), fixed }))
    }

    pub async fn server_of_tenant(&mut self) -> Result<Address> {
        let filter =
            format!("tenant_name = {} AND database_name = 'oceanbase' AND table_name = '__all_dummy'", self.tenant);
        self.servers(&filter).await?.pop_first().map(|(_, address)| address).ok_or_else(|| {
            Error::retry(format!("no active server has the tenant {}", self.tenant), "Check the tenant in username")
        })
    }

    /// An active server for each tablet.
    async fn servers(&mut self, filter: &str) -> Result<BTreeMap<i64, Address>> {
        let query = format!(
            "{SELECT} a.tablet_id, a.svr_ip, b.svr_port FROM oceanbase.__all_virtual_proxy_schema a \
             JOIN oceanbase.__all_server b ON a.svr_ip = b.svr_ip AND a.sql_port = b.inner_port \
             WHERE {filter} AND LOWER(b.status) = 'active' AND b.stop_time = 0"
        );
        let server =
            |[tablet, host, port]: [String; 3]| Ok((number(&tablet)?, Address { host, port: number(&port)? as u16 }));
        self.session.records(&query).await?.into_iter().map(server).collect()
    }

    /// `None` if there is no such table. It has a tablet or more.
    pub async fn route(&mut self, name: &str) -> Result<Option<Route>> {
        let filter = format!(
            "tenant_name = {} AND database_name = {} AND table_name = {}",
            self.tenant,
            self.database,
            string(name)
        );
        let identity = format!(
            "{SELECT} table_id, schema_version FROM oceanbase.__all_virtual_proxy_schema WHERE {filter} AND tablet_id = 0"
        );
        let Some(first) = self.session.records::<2>(&identity).await?.pop() else { return Ok(None) };
        let (table_id, mut ids) = (number(&first[0])?, Vec::new());
        let scheme = self.scheme(name, table_id, &mut ids).await?;
        let mut leaders = BTreeMap::new();
        for ids in ids.chunks(TABLETS_IN_QUERY) {
            leaders.extend(match &self.fixed {
                Some(address) => ids.iter().map(|&id| (id, address.clone())).collect(),
                None => self.servers(&format!("{filter} AND a.role = 1 AND a.tablet_id IN ({})", list(ids))).await?,
            });
        }
        if ids.is_empty() || self.session.records(&identity).await?.pop() != Some(first) {
            return Err(changing(name));
        }
        let tablet = |id: i64| {
            // A table with no partitions is asked for as tablet 0, and may answer by its own id.
            let leader = leaders.get(&id).or(leaders.values().next().filter(|_| id == 0)).cloned();
            let cause = || format!("tablet {id} of {name} has no active leader");
            Ok(Tablet {
                id,
                leader: leader.ok_or_else(|| Error::retry(cause(), "If it lasts, look at the cluster's health"))?,
                log_stream: None,
            })
        };
        let tablets = ids.into_iter().map(tablet).collect::<Result<_>>()?;
        Ok(Some(Route { name: name.to_owned(), table_id, scheme, tablets }))
    }

    /// Appends the tablets' ids in the scheme's order.
    async fn scheme(&mut self, name: &str, table_id: i64, ids: &mut Vec<i64>) -> Result<Scheme> {
        let filter = format!("tenant_name = {} AND table_id = {table_id}", self.tenant);
        let query = format!(
            "{SELECT} part_level, part_type, part_expr, sub_part_type, sub_part_expr, part_key_name, \
             part_key_type = 22 AND part_key_collation_type = 63, part_key_extra \
             FROM oceanbase.__all_virtual_proxy_partition_info WHERE {filter}"
        );
        let info = self.session.records::<8>(&query).await?;
        let Some([depth, method, expression, sub_method, sub_expression, ..]) =
            info.first().filter(|row| row[0] != "0")
        else {
            ids.push(0);
            return Ok(Scheme::Whole(0));
        };
        let refusal = |what: String| {
            Error::stop(
                format!("{name} is partitioned by {what}"),
                "Partition it by KEY or RANGE COLUMNS on K, or set odp-mode=true",
            )
        };
        let columns: Vec<_> = info
            .iter()
            .map(|[.., name, is_varbinary, expression]| KeyColumn {
                name,
                is_varbinary: is_varbinary == "1",
                expression,
            })
            .collect();
        let level = Level::new(method, expression, &columns).map_err(refusal)?;
        let sub_level =
            (depth != "1").then(|| Level::new(sub_method, sub_expression, &columns)).transpose().map_err(refusal)?;

        // The text of a bound has no escapes, and ends at a NUL.
        let parts = |table: &str| {
            format!("{SELECT} part_id, tablet_id, HEX(high_bound_val_bin) FROM oceanbase.{table} WHERE {filter}")
        };
        let bound = |level: Level, spelled: &str| match level.is_range() {
            true => hex::decode(spelled)
                .ok()
                .and_then(|bytes| Some(read_bound(&bytes)?.map(<[u8]>::to_vec)))
                .ok_or_else(|| refusal("bounds that are not strings".into())),
            false => Ok(None),
        };
        let mut leaf = |tablet: &str| {
            ids.push(number(tablet)?);
            Result::<_>::Ok(Scheme::Whole(ids.len() - 1))
        };
        let mut subs: BTreeMap<String, Vec<_>> = BTreeMap::new();
        if let Some(level) = sub_level {
            for [part, tablet, spelled] in self.session.records(&parts("__all_virtual_proxy_sub_partition")).await? {
                subs.entry(part).or_default().push((bound(level, &spelled)?, leaf(&tablet)?));
            }
        }
        let mut divided = Vec::new();
        for [part, tablet, spelled] in self.session.records(&parts("__all_virtual_proxy_partition")).await? {
            let inner = match sub_level {
                Some(level) => level.divide(subs.remove(&part).ok_or_else(|| changing(name))?),
                None => leaf(&tablet)?,
            };
            divided.push((bound(level, &spelled)?, inner));
        }
        Ok(level.divide(divided))
    }

    pub async fn add_log_streams(&mut self, route: &mut Route, tenant_id: i64) -> Result<()> {
        let of_table = format!(
            "FROM oceanbase.__all_virtual_tablet_to_ls WHERE tenant_id = {tenant_id} AND table_id = {}",
            route.table_id
        );
        let rows =
            match self.session.rows_unless(&[NO_COLUMN], &format!("{SELECT} tablet_id, ls_id {of_table}")).await? {
                Some(rows) => rows,
                None => self.session.rows(&format!("{SELECT} tablet_id, {ONLY_LOG_STREAM} {of_table}")).await?,
            };
        let pair = |row: &Vec<String>| Some((row.first()?.parse().ok()?, row.get(1)?.parse().ok()?));
        let log_streams: BTreeMap<i64, i64> = rows.iter().filter_map(pair).collect();
        for tablet in &mut route.tablets {
            if let Some((&own, _)) = log_streams.first_key_value().filter(|_| tablet.id == 0 && log_streams.len() == 1)
            {
                tablet.id = own;
            }
            tablet.log_stream = log_streams.get(&tablet.id).copied();
        }
        Ok(())
    }

    /// None if the group has a table of another database too.
    pub async fn tables_of_group(&mut self, group: &str, tenant_id: i64) -> Result<Vec<String>> {
        const NOT_GRANTED: u16 = 1142;
        let query = format!(
            "{SELECT} table_name, owner = {} FROM oceanbase.CDB_OB_TABLEGROUP_TABLES WHERE tablegroup_name = {}",
            self.database,
            string(group)
        );
        let rows = match self
            .session
            .rows_unless(&[NO_COLUMN, NOT_GRANTED], &format!("{query} AND tenant_id = {tenant_id}"))
            .await?
        {
            Some(rows) => rows,
            None => self.session.rows_unless(&[NOT_GRANTED], &query).await?.unwrap_or_default(),
        };
        let own = |row: Vec<String>| {
            <[String; 2]>::try_from(row).ok().filter(|[_, is_own]| is_own == "1").map(|[name, _]| name)
        };
        let mut names = rows.into_iter().map(own).collect::<Option<Vec<_>>>().unwrap_or_default();
        names.sort();
        Ok(names)
    }
}

fn list(ids: &[i64]) -> String {
    ids.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
}
