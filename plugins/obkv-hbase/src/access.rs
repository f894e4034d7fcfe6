//! The options that say how to reach the cluster.

use tidewire_obkv_client::{Account, Address, Cluster, ConfigUrl, Failure};
use tidewire_oceanbase_sql::{Login, PASSWORD, URL as JDBC_URL, USERNAME};
use tidewire_sdk::{Config, Error, Finding, Opt, Secret, Spec};

/// It may hold an access key.
const URL: Opt<Secret> = Opt::new(
    "url",
    "The cluster's config URL. With `host`, its SQL address as `jdbc:mysql://host:port` instead, which partitions and table groups need.",
);
const SYS_USERNAME: Opt<String> = Opt::new(
    "sys.username",
    "A user of the sys tenant, who reads the routes at `url`. If the tenant is sys, `username` will do.",
);
const SYS_PASSWORD: Opt<Secret> = Opt::new("sys.password", "That user's password.");
const HOST: Opt<String> = Opt::new("host", "One server for all requests.");
const PORT: Opt<u64> = Opt::new("port", "Its port for RPC.").default("2882").range(1, 65_535);
const TENANT: Opt<String> = Opt::new("tenant-name", "The tenant, unless `username` names it.");
const ODP_MODE: Opt<bool> =
    Opt::new("odp-mode", "Whether to go through OceanBase's proxy, which routes by itself.").default("false");
const ODP_IP: Opt<String> = Opt::new("odp-ip", "The proxy's host.");
const ODP_PORT: Opt<u64> = Opt::new("odp-port", "Its port for RPC.").default("2885").range(1, 65_535);
const SCHEMA_NAME: Opt<String> = Opt::new("schema-name", "The database.").required();

pub fn declare(spec: Spec) -> Spec {
    let spec =
        spec.option(&URL).option(&SYS_USERNAME).option(&SYS_PASSWORD).option(&HOST).option(&PORT).option(&TENANT);
    spec.option(&ODP_MODE).option(&ODP_IP).option(&ODP_PORT).option(&USERNAME).option(&PASSWORD).option(&SCHEMA_NAME)
}

pub struct Access {
    pub cluster: Cluster,
    pub account: Account,
}

impl Access {
    pub fn read(config: &Config) -> Result<Self, Finding> {
        let (name, password) = (config.needed(&USERNAME)?, config.checked(&PASSWORD)?.unwrap_or_default());
        let ((user, named), given) = (Account::user_and_tenant(&name), config.checked(&TENANT)?);
        if named.zip(given.as_ref()).is_some_and(|(named, given)| !named.eq_ignore_ascii_case(given)) {
            return Err(Finding::new(TENANT.name(), "username names another. Give only one"));
        }
        let account = |tenant: &str, user: &str| {
            Ok(Account {
                tenant: tenant.into(),
                user: user.into(),
                password: password.clone(),
                database: config.needed(&SCHEMA_NAME)?,
            })
        };
        if config.needed(&ODP_MODE)? {
            let host =
                config.checked(&ODP_IP)?.ok_or_else(|| Finding::new(ODP_IP.name(), "it is required with odp-mode"))?;
            let whole = given.filter(|_| named.is_none()).map_or(name.clone(), |tenant| format!("{user}@{tenant}"));
            return Ok(Self {
                cluster: Cluster::Proxy(Address { host, port: config.needed(&ODP_PORT)? as u16 }),
                account: account("", &whole)?,
            });
        }
        let tenant = named
            .or(given.as_deref())
            .ok_or_else(|| Finding::new(TENANT.name(), "it is required, unless username is user@tenant"))?;
        let sys_login = |url: &str| {
            let (user, password) = match config.checked(&SYS_USERNAME)? {
                Some(name) => {
                    (Account::user_and_tenant(&name).0.to_owned(), config.checked(&SYS_PASSWORD)?.unwrap_or_default())
                }
                None if tenant.eq_ignore_ascii_case("sys") => (user.to_owned(), password.clone()),
                None => return Err(Finding::new(SYS_USERNAME.name(), "it is required with url")),
            };
            let of_sql = Config::default().with(JDBC_URL.name(), url).with(USERNAME.name(), format!("{user}@sys"));
            Ok(Login { password, ..Login::from_url(&of_sql)?.0 })
        };
        let cluster = match (config.checked(&HOST)?, config.checked(&URL)?) {
            (Some(host), url) => Cluster::Fixed(
                Address { host, port: config.needed(&PORT)? as u16 },
                url.map(|url| sys_login(url.expose())).transpose()?,
            ),
            (None, Some(url)) => {
                let url = ConfigUrl::parse(url.expose()).ok_or_else(|| {
                    Finding::new(
                        URL.name(),
                        "expected a config URL, which begins with http. With an SQL address, set host too",
                    )
                })?;
                Cluster::Configured(url, sys_login("jdbc:mysql://listed")?)
            }
            (None, None) => return Err(Finding::new(URL.name(), "it is required, unless host or odp-mode is set")),
        };
        Ok(Self { cluster, account: account(tenant, user)? })
    }

    /// Lays a failure to log in to the option that is likely to be why.
    pub fn explain(&self, failure: Failure) -> Finding {
        let key = match (&failure, &self.cluster) {
            _ if failure.is_of_account() => PASSWORD.name(),
            (Failure::Other(Error::Stop(_)), _) => SYS_PASSWORD.name(),
            (Failure::Other(_), _) | (_, Cluster::Configured(..)) => URL.name(),
            (_, Cluster::Fixed(..)) => PORT.name(),
            (_, Cluster::Proxy(_)) => ODP_PORT.name(),
        };
        Finding::new(key, Error::from(failure))
    }
}
