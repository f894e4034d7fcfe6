//! The sink's options, under Flink's names where it has them.

use std::time::Duration;

use tidewire_obkv_client::{Account, Address, Duplicates, LoadRequest, Method};
use tidewire_oceanbase_sink::OceanBaseSink;
use tidewire_oceanbase_sql::{PASSWORD, SSL_MODE, TlsMode, URL, USERNAME};
use tidewire_sdk::{Config, Finding, Opt, Plugin, Spec};

const SQL_PORT: u16 = 2881;

const HOST: Opt<String> =
    Opt::new("host", "The server to load through by RPC. With only `url`, rows go by `LOAD DATA`.");
pub const PORT: Opt<u64> = Opt::new("port", "Its port for RPC.").default("2882").range(1, 65_535);
const TENANT: Opt<String> = Opt::new("tenant-name", "The tenant, unless `username` names it.");
const AFTER_LOAD: Opt<&str> = Opt::choice(
    "after-load",
    &["stop", "stream"],
    "With `stream`, changes are written by SQL, both those among the snapshot's rows and all that follow.",
);
const COMMIT_ROWS: Opt<u64> =
    Opt::new("commit.rows", "The most rows in one load, and so the most that a crash redoes.")
        .default("10000000")
        .range(1, 1 << 40);
const QUIET: Opt<Duration> = Opt::new(
    "snapshot.quiet.period",
    "A snapshot from outside this cluster is over once its last row is this old. With 0 only end offsets count, and tasks can share the topics.",
)
.default("30s");
const PARALLEL: Opt<u64> = Opt::new("parallel", "The server's threads for each load.").default("8").range(1, 1024);
const BUFFER_SIZE: Opt<u64> =
    Opt::new("buffer-size", "The rows of a table that are sent at once.").default("1024").range(1, 1_000_000);
const MAX_ERROR_ROWS: Opt<u64> = Opt::new("max-error-rows", "The rows of a load that the server may drop, unreported.")
    .default("0")
    .range(0, 1 << 62);
const DUP_ACTION: Opt<&str> = Opt::choice(
    "dup-action",
    &["REPLACE", "STOP_ON_DUP", "IGNORE"],
    "Of rows with one key, whether the last stays, the load fails, or the first stays. `STOP_ON_DUP` needs `host`.",
);
const LOAD_METHOD: Opt<&str> = Opt::choice(
    "load-method",
    &["full", "inc", "inc_replace"],
    "`full` rewrites the table at each commit. The others add to it, from OceanBase 4.3.2. `inc` with `REPLACE` is `inc_replace`.",
);
const TIMEOUT: Opt<Duration> = Opt::new("timeout", "The limit on one load.").default("7d").range(1000, u64::MAX);
const HEARTBEAT_TIMEOUT: Opt<Duration> =
    Opt::new("heartbeat-timeout", "After this silence the server aborts a load, and frees its table.")
        .default("60s")
        .range(1000, u64::MAX);
const HEARTBEAT_INTERVAL: Opt<Duration> =
    Opt::new("heartbeat-interval", "The time between heartbeats, but no more than a third of that.")
        .default("10s")
        .range(10, u64::MAX);
const ONLY_BOUNDED: Opt<bool> = Opt::new("enable-only-bounded-mode", "No effect: every load has an end.");
const CONNECTIONS: Opt<u64> = Opt::new("write-connection-num", "No effect: one connection keeps the rows in order.");

/// The SQL sink's. The last six are for `after-load=stream`.
const SHARED: [&str; 16] = [
    "url",
    "username",
    "password",
    "database.ssl.mode",
    "database.ssl.ca",
    "database.ssl.keystore",
    "database.ssl.keystore.password",
    "schema-name",
    "table-name",
    "unknown-columns",
    "sink.parallelism",
    "buffer-flush.buffer-size",
    "max-retries",
    "memstore-check.enabled",
    "memstore-check.threshold",
    "memstore-check.interval",
];

pub fn spec() -> Spec {
    let mut spec =
        Spec::new("oceanbase-directload", "Loads a topic into OceanBase in bulk. Its tables are locked meanwhile.");
    spec = spec.option(&HOST).option(&PORT).option(&TENANT);
    spec.options.extend(OceanBaseSink.spec().options.into_iter().filter(|option| SHARED.contains(&option.name)).map(
        |mut option| {
            if option.name == URL.name() {
                option.required = false;
                option.documentation =
                    "The server's SQL address, as `jdbc:mysql://host:port/database`. By default, port 2881 of `host`.";
            }
            option
        },
    ));
    spec.option(&AFTER_LOAD)
        .option(&COMMIT_ROWS)
        .option(&QUIET)
        .option(&PARALLEL)
        .option(&BUFFER_SIZE)
        .option(&MAX_ERROR_ROWS)
        .option(&DUP_ACTION)
        .option(&LOAD_METHOD)
        .option(&TIMEOUT)
        .option(&HEARTBEAT_TIMEOUT)
        .option(&HEARTBEAT_INTERVAL)
        .option(&ONLY_BOUNDED)
        .option(&CONNECTIONS)
}

pub struct Options {
    /// With a URL, and the tenant in the user's name.
    pub of_sql_sink: Config,
    pub sql: tidewire_oceanbase_sink::Options,
    is_url_assumed: bool,
    /// The account's database is yet to be set.
    pub rpc: Option<(Address, Account)>,
    pub request: LoadRequest,
    pub streams: bool,
    pub commit_rows: u64,
    pub rows_per_send: usize,
    pub quiet: Duration,
}

impl Options {
    pub fn read(config: &Config) -> Result<Self, Finding> {
        let (host, name, is_url_assumed) =
            (config.checked(&HOST)?, config.needed(&USERNAME)?, config.checked(&URL)?.is_none());
        let ((user, named), mut of_sql_sink) = (Account::user_and_tenant(&name), config.clone());
        let tenant = match (named, config.checked(&TENANT)?) {
            (Some(named), Some(tenant)) if !named.eq_ignore_ascii_case(&tenant) => {
                return Err(Finding::new(TENANT.name(), "username names another. Give only one"));
            }
            (None, Some(tenant)) => {
                of_sql_sink = of_sql_sink.with(USERNAME.name(), format!("{user}@{tenant}"));
                Some(tenant)
            }
            (named, _) => named.map(str::to_owned),
        };
        if is_url_assumed {
            let host = host.as_ref().ok_or_else(|| Finding::new(URL.name(), "it is required, unless host is set"))?;
            let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
            of_sql_sink = of_sql_sink.with(URL.name(), format!("jdbc:mysql://{host}:{SQL_PORT}"));
            of_sql_sink
                .checked(&URL)
                .map_err(|_| Finding::new(HOST.name(), "expected a host's name or address, with no port"))?;
        }
        let sql = tidewire_oceanbase_sink::Options::read(&of_sql_sink)?;
        let rpc = host.map(|host| {
            if sql.login.tls.mode >= TlsMode::Required {
                return Err(Finding::new(SSL_MODE.name(), "RPC has no TLS. To load over TLS, leave host out"));
            }
            let tenant = tenant.ok_or_else(|| {
                Finding::new(TENANT.name(), "it is required with host, unless username is user@tenant")
            })?;
            let account = Account {
                tenant,
                user: user.into(),
                password: config.checked(&PASSWORD)?.unwrap_or_default(),
                database: String::new(),
            };
            Ok((Address { host, port: config.needed(&PORT)? as u16 }, account))
        });
        let heartbeat_timeout = config.needed(&HEARTBEAT_TIMEOUT)?;
        Ok(Self {
            request: LoadRequest {
                method: method(config, rpc.is_some())?,
                parallel: config.needed(&PARALLEL)?,
                max_error_rows: config.needed(&MAX_ERROR_ROWS)?,
                timeout: config.needed(&TIMEOUT)?,
                heartbeat_timeout,
                heartbeat_interval: config.needed(&HEARTBEAT_INTERVAL)?.min(heartbeat_timeout / 3),
            },
            rpc: rpc.transpose()?,
            of_sql_sink,
            sql,
            is_url_assumed,
            streams: config.needed(&AFTER_LOAD)? == "stream",
            commit_rows: config.needed(&COMMIT_ROWS)?,
            rows_per_send: config.needed(&BUFFER_SIZE)? as usize,
            quiet: config.needed(&QUIET)?,
        })
    }

    /// Of the login by SQL, which a user who has set only `host` does not expect.
    pub fn explain(&self, mut finding: Finding) -> Finding {
        if self.is_url_assumed && finding.key == URL.name() {
            finding.message += ". Tables' definitions are read by SQL, so set url if that is not on port 2881";
        }
        finding
    }
}

fn method(config: &Config, is_by_rpc: bool) -> Result<Method, Finding> {
    let duplicates = match config.needed(&DUP_ACTION)? {
        "REPLACE" => Duplicates::Replace,
        "IGNORE" => Duplicates::Ignore,
        _ if is_by_rpc => Duplicates::Stop,
        _ => {
            return Err(Finding::new(
                DUP_ACTION.name(),
                "LOAD DATA cannot stop at a duplicate. Set host, or choose another",
            ));
        }
    };
    match config.needed(&LOAD_METHOD)? {
        "full" => Ok(Method::Full(duplicates)),
        "inc_replace" if duplicates != Duplicates::Replace => {
            Err(Finding::new(DUP_ACTION.name(), "inc_replace always replaces. Set load-method=inc, or leave this out"))
        }
        _ => Ok(Method::Incremental(duplicates)),
    }
}
