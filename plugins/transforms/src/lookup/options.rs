//! `Lookup`'s options, under Flink's names.

use std::time::Duration;

use regex::Regex;
use tidewire_oceanbase_sql::{Login, TableName};
use tidewire_sdk::{Config, Opt, Result, Spec};

use crate::bundled::conflict;
use crate::membership::{INSERTS, Membership};

pub const TABLE_NAME: Opt<String> = Opt::new("table-name", "The table or view to look in.").required();
const SCHEMA_NAME: Opt<String> = Opt::new("schema-name", "Its database, by default the URL's.");
const ON: Opt<Vec<String>> = Opt::new(
    "on",
    "The columns to match, as in `user_id` or `buyer = id, region`, with the change's on the left. They must pick at most one row.",
)
.required();
const COLUMNS: Opt<Vec<String>> =
    Opt::new("columns", "Those to add, as in `user_name, email AS mail`. By default, all but those of `on`.");
const JOIN: Opt<&str> =
    Opt::choice("join", &["left", "inner"], "Whether a row with no match gets NULLs, or is left out.");
const CACHED_ROWS: Opt<u64> = Opt::new(
    "lookup.cache.max-rows",
    "The most rows to keep. There is no cache unless this or the next is set; then by default 10000.",
);
const CACHED_FOR: Opt<Duration> =
    Opt::new("lookup.cache.ttl", "How long a row is kept, and so how stale it can be. By default a minute.");
const MAX_RETRIES: Opt<u64> =
    Opt::new("lookup.max-retries", "Further tries at a batch before the task backs off and starts over.")
        .default("3")
        .range(0, 1000);

pub fn spec() -> Spec {
    Login::with_url_options(Spec::new("Lookup", "Adds columns from the matching row of an OceanBase or MySQL table."))
        .option(&SCHEMA_NAME)
        .option(&TABLE_NAME)
        .option(&ON)
        .option(&COLUMNS)
        .option(&JOIN)
        .option(&INSERTS)
        .option(&CACHED_ROWS)
        .option(&CACHED_FOR)
        .option(&MAX_RETRIES)
}

pub struct Options {
    pub login: Login,
    pub table: TableName,
    /// The change's column, and the table's.
    pub on: Vec<(String, String)>,
    /// The table's column, and its name in the change.
    pub columns: Vec<(String, String)>,
    pub is_inner: bool,
    pub membership: Membership,
    pub cached_rows: usize,
    pub cached_for: Duration,
    pub max_retries: u64,
}

impl Options {
    pub fn read(config: &Config) -> Result<Self> {
        let (login, of_url) = Login::from_url(config)?;
        let Some(database) = config.optional(&SCHEMA_NAME)?.or(of_url) else {
            return conflict("url names no database, and nor does schema-name");
        };
        let [and, equals, alias] =
            [r"(?i)\s+and\s+", "=", r"(?i)\s+as\s+"].map(|word| Regex::new(word).expect("it is well formed"));
        let on: Vec<_> =
            config.get(&ON)?.iter().flat_map(|item| and.split(item)).map(|item| pair(item, &equals)).collect();
        if on.is_empty() {
            return conflict("on names no column");
        }
        let (rows, lifetime) = (config.optional(&CACHED_ROWS)?, config.optional(&CACHED_FOR)?);
        Ok(Self {
            login,
            table: TableName::new(database, config.get(&TABLE_NAME)?),
            on,
            columns: config.optional(&COLUMNS)?.into_iter().flatten().map(|item| pair(&item, &alias)).collect(),
            is_inner: config.get(&JOIN)? == "inner",
            membership: Membership::read(config)?,
            cached_rows: rows.or(lifetime.map(|_| 10_000)).unwrap_or(0) as usize,
            cached_for: lifetime.unwrap_or(Duration::from_secs(60)),
            max_retries: config.get(&MAX_RETRIES)?,
        })
    }
}

/// One name stands for both.
fn pair(item: &str, between: &Regex) -> (String, String) {
    let bare = |name: &str| name.trim().trim_matches('`').to_owned();
    between
        .find(item)
        .map_or_else(|| (bare(item), bare(item)), |at| (bare(&item[..at.start()]), bare(&item[at.end()..])))
}
