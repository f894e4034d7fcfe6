//! Which tablet takes a row, and which server leads it.

mod catalog;
mod config_url;
mod scheme;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidewire_oceanbase_sql::Login;
use tidewire_sdk::Fault;

use self::catalog::Catalog;
pub use self::config_url::ConfigUrl;
use self::scheme::Scheme;
use crate::cells::NO_ID;
use crate::{Account, Address, Failure, Link};

/// A server takes a tablet's id on trust, even once its table has been renamed, so no route is kept for longer.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub enum Cluster {
    /// One server takes every request. Without a login to the sys tenant, only tables with no partitions can be written.
    Fixed(Address, Option<Login>),
    /// It routes by itself.
    Proxy(Address),
    /// The URL lists servers that take this login, whatever its host, and their catalogue gives each tablet's leader.
    Configured(ConfigUrl, Login),
}

pub struct Route {
    /// `<table>$<family>`, or a table group.
    pub name: String,
    pub table_id: i64,
    scheme: Scheme,
    /// In the scheme's order.
    tablets: Vec<Tablet>,
}

#[derive(Clone)]
pub struct Tablet {
    pub id: i64,
    pub leader: Address,
    /// `None` if it is not known, or the server takes no batch for one.
    pub log_stream: Option<i64>,
}

pub struct Router {
    cluster: Cluster,
    account: Account,
    links: BTreeMap<Address, Arc<Link>>,
    routes: BTreeMap<String, Arc<Route>>,
    /// The tables of each table group, in the order of their names.
    groups: BTreeMap<String, Vec<String>>,
    learnt_at: Instant,
}

impl Router {
    pub fn new(cluster: Cluster, account: Account) -> Self {
        let (links, routes, groups) = Default::default();
        Self { cluster, account, links, routes, groups, learnt_at: Instant::now() }
    }

    pub fn link(&mut self, address: &Address) -> Arc<Link> {
        self.links.entry(address.clone()).or_insert_with(|| Link::new(address.clone(), self.account.clone())).clone()
    }

    /// Whether nobody on the way knows of partitions.
    pub fn is_blind(&self) -> bool {
        matches!(self.cluster, Cluster::Fixed(_, None))
    }

    pub fn forget(&mut self) {
        (self.routes, self.groups) = Default::default();
        self.learnt_at = Instant::now();
    }

    pub fn missing(&self, name: &str, family: &str) -> Failure {
        let remedy = "Create it with the columns K, Q, T and V, or correct its name";
        Failure::NoTable {
            family: family.into(),
            fault: Fault::new(format!("{}.{name} does not exist", self.account.database), remedy),
        }
    }

    /// Tries the logins.
    pub async fn check(&mut self) -> Result<(), Failure> {
        let catalog = Catalog::open(&self.cluster, &self.account).await?;
        let address = match (&self.cluster, catalog) {
            (Cluster::Fixed(address, _) | Cluster::Proxy(address), _) => Some(address.clone()),
            (_, Some(mut catalog)) => Some(catalog.server_of_tenant().await?),
            (_, None) => None,
        };
        match address {
            Some(address) => self.link(&address).version().await.map(drop),
            None => Ok(()),
        }
    }

    pub async fn of_family(&mut self, table: &str, family: &str) -> Result<Arc<Route>, Failure> {
        if self.learnt_at.elapsed() > LIFETIME {
            self.forget();
        }
        let name = format!("{table}${family}");
        if let Some(route) = self.routes.get(&name) {
            return Ok(route.clone());
        }
        let route = match (Catalog::open(&self.cluster, &self.account).await?, &self.cluster) {
            (Some(catalog), _) => self.look_up(catalog, table, family).await?,
            (None, Cluster::Fixed(address, _) | Cluster::Proxy(address)) => Route {
                name: name.clone(),
                table_id: NO_ID,
                scheme: Scheme::Whole(0),
                tablets: vec![Tablet { id: 0, leader: address.clone(), log_stream: None }],
            },
            (None, Cluster::Configured(..)) => return Err(self.missing(&name, family)),
        };
        Ok(self.routes.entry(name).or_insert(route.into()).clone())
    }

    async fn look_up(&mut self, mut catalog: Catalog, table: &str, family: &str) -> Result<Route, Failure> {
        let name = format!("{table}${family}");
        let mut route = catalog.route(&name).await?.ok_or_else(|| self.missing(&name, family))?;
        let connection = self.link(&route.tablets[0].leader).connection().await?;
        if connection.grant.version.is_from([4, 2, 3, 0], [4, 3, 4, 0]) {
            catalog.add_log_streams(&mut route, connection.grant.tenant).await?;
            if !self.groups.contains_key(table) {
                self.groups.insert(table.to_owned(), catalog.tables_of_group(table, connection.grant.tenant).await?);
            }
        }
        Ok(route)
    }

    /// One route for several families, if they are in a group that puts each row's in one log stream.
    pub async fn of_group(
        &mut self,
        table: &str,
        families: &BTreeMap<&str, Arc<Route>>,
    ) -> Result<Option<Arc<Route>>, Failure> {
        let members = self.groups.get(table).map_or(&[][..], Vec::as_slice);
        let is_member = |(family, route): (&&str, &Arc<Route>)| {
            !family.contains('.') && members.iter().any(|name| name.eq_ignore_ascii_case(&route.name))
        };
        let first =
            members.first().and_then(|name| name.split_once('$')).filter(|(own, _)| own.eq_ignore_ascii_case(table));
        let Some((_, first)) = first.filter(|_| families.len() > 1 && families.iter().all(is_member)) else {
            return Ok(None);
        };
        let first = self.of_family(table, &String::from(first)).await?;
        let log_streams =
            |route: &Route| route.tablets.iter().map(|tablet| tablet.log_stream).collect::<Option<Vec<_>>>();
        let is_alike = |route: &Arc<Route>| route.scheme == first.scheme && log_streams(route) == log_streams(&first);
        Ok((log_streams(&first).is_some() && families.values().all(is_alike)).then(|| {
            Arc::new(Route {
                name: table.to_owned(),
                table_id: first.table_id,
                scheme: first.scheme.clone(),
                tablets: first.tablets.clone(),
            })
        }))
    }

    pub fn tablet_of<'r>(&mut self, route: &'r Route, row: &[u8]) -> Result<&'r Tablet, Failure> {
        route.scheme.place_of(row).and_then(|place| route.tablets.get(place)).ok_or_else(|| {
            // One may have been added since, which the next try sees.
            let is_fresh = self.learnt_at.elapsed() < Duration::from_secs(5);
            let cause = format!("no partition of {} takes its row key", route.name);
            if is_fresh {
                return Failure::BadCells(Fault::new(cause, "Add one"));
            }
            self.forget();
            Failure::Unreachable(cause)
        })
    }
}
