//! The source's options. They have the names of Kafka Connect's JDBC source, where that has such an option.

use std::time::Duration;

use tidewire_oceanbase_sql::{Dialect, Login, Relation, Session, TRIAL_TABLE_PREFIX, TableName, URL, is_same_name};
use tidewire_sdk::{Config, ConfigIssue, Error, Opt, Pattern, Result, Spec, Zone};

/// The `sql_mode` of the source's sessions. It is empty, so that an offset may be a zero date.
pub const SQL_MODE: &str = "";
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(5);

const SCHEMA_NAME: Opt<String> = Opt::new(
    "schema-name",
    "The database to read. By default, it is the database in `url`.",
);
pub const TABLE_NAME: Opt<Pattern> = Opt::new(
    "table-name",
    "A regular expression for the whole name of each table to read. With `query`, it is the table name that the \
     rows get.",
)
.required();
pub const QUERY: Opt<String> = Opt::new(
    "query",
    "A SELECT to read in place of tables. It is used as a subquery.",
);
const MODE: Opt<&str> = Opt::choice(
    "mode",
    &["bulk", "incrementing", "timestamp", "timestamp+incrementing"],
    "`bulk` reads all rows. The other modes first read all rows, and then those whose incrementing or timestamp column is \
     higher than the last value that was read.",
);
const INCREMENTING: Opt<String> = Opt::new(
    "incrementing.column.name",
    "A numeric column whose value is higher in each new row. By default it is the key, if that has one column.",
);
const TIMESTAMP: Opt<String> = Opt::new(
    "timestamp.column.name",
    "A DATETIME or TIMESTAMP column that is set whenever a row is written.",
);
const KEY_COLUMNS: Opt<Vec<String>> = Opt::new(
    "key.columns",
    "The columns of the messages' key, which also order the rows. By default, they are the table's key. None \
     may be NULL.",
);
const POLL_INTERVAL: Opt<Duration> = Opt::new(
    "poll.interval.ms",
    "The pause between reads. By default it is 5 seconds, and `bulk` reads only once.",
);
const DELAY: Opt<Duration> = Opt::new(
    "timestamp.delay.interval.ms",
    "How long a row may take to be written once it has its time or its number. It may commit later. Rows are \
     delayed by as much. By default it is 5 seconds, plus `ob_query_timeout` if a blocked statement's rows could \
     otherwise be missed. If you set it, it must also cover the statements that the login cannot see, and on a \
     replica the primary's transactions.",
);
const ZONE: Opt<String> = Opt::new(
    "db.timezone",
    "The time zone of a DATETIME in `timestamp.column.name`. By default, it is the server's.",
);

pub fn spec() -> Spec {
    Login::with_url_options(Spec::new(
        "oceanbase-query",
        "Polls tables or a query, with no binlog. It sees no deletes.",
    ))
    .option(&SCHEMA_NAME)
    .option(&TABLE_NAME)
    .option(&QUERY)
    .option(&MODE)
    .option(&INCREMENTING)
    .option(&TIMESTAMP)
    .option(&KEY_COLUMNS)
    .option(&POLL_INTERVAL)
    .option(&DELAY)
    .option(&ZONE)
}

/// The column that the modes `incrementing` and `timestamp+incrementing` follow.
pub(crate) enum IncrementingColumn {
    Named(String),
    /// The key is used, which must have only one column.
    Key,
}

/// The validated options of the query source.
pub struct Options {
    pub login: Login,
    database: String,
    tables: Pattern,
    pub(crate) query: Option<String>,
    pub(crate) timestamp: Option<String>,
    pub(crate) incrementing: Option<IncrementingColumn>,
    pub(crate) key: Vec<String>,
    /// The pause between rounds. It is `None` if the source reads only once.
    pub(crate) poll_interval: Option<Duration>,
    /// The value of `timestamp.delay.interval.ms`. If the user has not set it, each round of reading chooses a delay.
    pub(crate) delay: Option<Duration>,
    pub(crate) zone: Option<Zone>,
}

impl Options {
    pub fn read(config: &Config) -> Result<Self, ConfigIssue> {
        let (login, url_database) = Login::from_url(config)?;
        let database = config.validate_optional(&SCHEMA_NAME)?.or(url_database);
        let mode = config.validate(&MODE)?;
        let timestamp = config.validate_optional(&TIMESTAMP)?;
        let incrementing = config.validate_optional(&INCREMENTING)?;
        if mode.contains("timestamp") != timestamp.is_some() {
            return Err(ConfigIssue::new(
                TIMESTAMP.name(),
                "it goes with the timestamp modes. Set both, or neither",
            ));
        }
        if incrementing.is_some() && !mode.contains("incrementing") {
            return Err(ConfigIssue::new(
                INCREMENTING.name(),
                format!("the mode {mode} does not use it. Change the mode"),
            ));
        }
        let zone = |name: String| {
            Zone::parse(&name)
                .ok_or_else(|| ConfigIssue::new(ZONE.name(), "expected a zone, such as Asia/Shanghai or +08:00"))
        };
        let incrementing = match incrementing {
            Some(name) => Some(IncrementingColumn::Named(name)),
            None if mode.contains("incrementing") => Some(IncrementingColumn::Key),
            None => None,
        };
        let default_interval = if mode == "bulk" {
            None
        } else {
            Some(DEFAULT_POLL_INTERVAL)
        };
        Ok(Self {
            login,
            database: database
                .ok_or_else(|| ConfigIssue::new(URL.name(), "it names no database. Add one, or set schema-name"))?,
            tables: config.validate(&TABLE_NAME)?,
            query: config.validate_optional(&QUERY)?,
            timestamp,
            incrementing,
            key: config.validate_optional(&KEY_COLUMNS)?.unwrap_or_default(),
            poll_interval: config.validate_optional(&POLL_INTERVAL)?.or(default_interval),
            delay: config.validate_optional(&DELAY)?,
            zone: config.validate_optional(&ZONE)?.map(zone).transpose()?,
        })
    }

    pub(crate) fn is_bulk(&self) -> bool {
        self.timestamp.is_none() && self.incrementing.is_none()
    }

    /// Makes the source's database the session's default, if there is a query whose table names may not be qualified.
    pub async fn enter(&self, session: &mut Session) -> Result<()> {
        if self.query.is_none() {
            return Ok(());
        }
        let verb = if session.dialect == Dialect::MySql {
            "USE"
        } else {
            "ALTER SESSION SET CURRENT_SCHEMA ="
        };
        session
            .run(&format!(
                "{verb} {}",
                session.dialect.name(&session.stored_name(&self.database))
            ))
            .await
    }

    /// Describes the query, or the tables that match now. It fails if no table matches.
    pub async fn relations(&self, session: &mut Session) -> Result<Vec<Relation>> {
        let database = session.stored_name(&self.database);
        if let Some(query) = &self.query {
            self.enter(session).await?;
            return Ok(vec![
                Relation::of_query(session, query, TableName::new(database, self.tables.to_string())).await?,
            ]);
        }
        let mut names = session.table_names().await?;
        names.retain(|name| !name.table.starts_with(TRIAL_TABLE_PREFIX));
        let has_exact = names.iter().any(|name| name.database == database);
        names.retain(|name| {
            let is_inside = if has_exact {
                name.database == database
            } else {
                is_same_name(&name.database, &database)
            };
            is_inside
                && (self.tables.matches(&name.table)
                    || session.uppercases_names && self.tables.matches(&name.table.to_lowercase()))
        });
        let tables = session
            .describe(&names)
            .await?
            .into_iter()
            .filter(|table| !table.is_sink_metadata());
        let relations: Vec<_> = tables.map(|table| Relation::of_table(table, session.dialect)).collect();
        if relations.is_empty() {
            return Err(Error::stop(
                format!("no table of {database} matches table-name '{}'", self.tables),
                "It is a regular expression for a whole name, in its letter case. Read a view by query",
            ));
        }
        Ok(relations)
    }
}
