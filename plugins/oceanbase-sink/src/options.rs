//! The sink's options, under Flink's names.

use std::time::Duration;

use tidewire_oceanbase_sql::{Login, PASSWORD, TableName, USERNAME};
use tidewire_sdk::{Config, Definition, Error, Fault, Kind, Opt, OptionValue, Result, Schema, Spec};

pub const URL: Opt<JdbcUrl> =
    Opt::new("url", "The server, as `jdbc:mysql://host:port/database` or `jdbc:oceanbase://...`.").required();
pub const SCHEMA_NAME: Opt<String> = Opt::new(
    "schema-name",
    "The target database, by default the URL's. `{database}` and `{table}` stand for those of the change.",
);
pub const TABLE_NAME: Opt<String> =
    Opt::new("table-name", "The target table, with the same placeholders.").default("{table}");
const UNKNOWN_COLUMNS: Opt<&str> =
    Opt::choice("unknown-columns", &["fail", "ignore"], "What to do with a column that the target lacks.");
const BUFFER_SIZE: Opt<u64> =
    Opt::new("buffer-flush.buffer-size", "The most rows in one statement.").default("1000").range(1, 100_000);
const MAX_RETRIES: Opt<u64> =
    Opt::new("max-retries", "Further tries at a batch before the task backs off and starts over.")
        .default("3")
        .range(0, 1000);

pub fn spec() -> Spec {
    Spec::new("oceanbase", "Applies changes to existing OceanBase or MySQL tables by SQL.")
        .option(&URL)
        .option(&USERNAME)
        .option(&PASSWORD)
        .option(&SCHEMA_NAME)
        .option(&TABLE_NAME)
        .option(&UNKNOWN_COLUMNS)
        .option(&BUFFER_SIZE)
        .option(&MAX_RETRIES)
}

pub struct JdbcUrl(mysql_async::Opts);

impl OptionValue for JdbcUrl {
    const KIND: Kind = Kind::Text;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        const EXPECTED: &str = "expected jdbc:mysql://host:port/database";
        let (scheme, rest) = text.trim().split_once("://").ok_or(EXPECTED)?;
        let (address, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        if !matches!(scheme.to_lowercase().trim_start_matches("jdbc:"), "mysql" | "oceanbase") {
            return Err(EXPECTED.into());
        }
        // The others tune Java's driver, and mean nothing here.
        for (key, value) in parameters.to_lowercase().split('&').filter_map(|pair| pair.split_once('=')) {
            match (key, value) {
                ("usessl" | "requiressl", "true") | ("sslmode", "required" | "verify_ca" | "verify_identity") => {
                    return Err("it asks for TLS, which is not supported".into());
                }
                ("user" | "password", _) => {
                    return Err("give the login as username and password, not in the URL".into());
                }
                _ => {}
            }
        }
        let options = mysql_async::Opts::from_url(&format!("mysql://{address}")).ok();
        options.filter(|options| options.user().is_none()).map(Self).ok_or(EXPECTED.into())
    }
}

pub struct Options {
    pub login: Login,
    /// With placeholders.
    pub target: TableName,
    pub ignores_unknown_columns: bool,
    pub rows_per_statement: usize,
    pub max_retries: u64,
}

impl Options {
    pub fn read(config: &Config) -> Result<Self> {
        let JdbcUrl(url) = config.get(&URL)?;
        let database = config.optional(&SCHEMA_NAME)?.or(url.db_name().map(str::to_owned));
        let database = database.ok_or_else(|| Error::stop("url names no database", "Add one, or set schema-name"))?;
        Ok(Self {
            login: Login {
                host: url.ip_or_hostname().to_owned(),
                port: url.tcp_port(),
                user: config.get(&USERNAME)?,
                password: config.optional(&PASSWORD)?.unwrap_or_default(),
                timeout: Duration::from_secs(30),
                tls: Default::default(),
            },
            target: TableName::new(database, config.get(&TABLE_NAME)?),
            ignores_unknown_columns: config.get(&UNKNOWN_COLUMNS)? == "ignore",
            rows_per_statement: config.get(&BUFFER_SIZE)? as usize,
            max_retries: config.get(&MAX_RETRIES)?,
        })
    }

    pub fn target_of(&self, schema: &Schema) -> Result<TableName, Fault> {
        let fill = |template: &str| {
            if [("{database}", schema.database()), ("{table}", schema.table())]
                .iter()
                .any(|(placeholder, name)| name.is_empty() && template.contains(placeholder))
            {
                return Err(Fault::new("the message does not name its table", "Set schema-name and table-name"));
            }
            // Split first, so that a name which looks like a placeholder stays as it is.
            let pieces = template.split("{database}").map(|piece| piece.replace("{table}", schema.table()));
            Ok(pieces.collect::<Vec<_>>().join(schema.database()))
        };
        Ok(TableName::new(fill(&self.target.database)?, fill(&self.target.table)?))
    }
}
