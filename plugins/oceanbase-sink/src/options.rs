//! The sink's options, under Flink's names.

use tidewire_oceanbase_sql::{Login, PASSWORD, TableName, URL, USERNAME};
use tidewire_sdk::{Config, Error, Fault, Opt, Result, Schema, Spec};

pub const SCHEMA_NAME: Opt<String> = Opt::new(
    "schema-name",
    "The target database, by default the URL's. `{database}`, `{table}` and `{topic}` stand for those of the change.",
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
        let (login, of_url) = Login::from_url(config)?;
        let database = config.optional(&SCHEMA_NAME)?.or(of_url);
        let database = database.ok_or_else(|| Error::stop("url names no database", "Add one, or set schema-name"))?;
        Ok(Self {
            login,
            target: TableName::new(database, config.get(&TABLE_NAME)?),
            ignores_unknown_columns: config.get(&UNKNOWN_COLUMNS)? == "ignore",
            rows_per_statement: config.get(&BUFFER_SIZE)? as usize,
            max_retries: config.get(&MAX_RETRIES)?,
        })
    }

    pub fn target_of(&self, schema: &Schema) -> Result<TableName, Fault> {
        let topic = schema.presentation().topic.as_deref().unwrap_or_default();
        let names = [("{database}", schema.database()), ("{table}", schema.table()), ("{topic}", topic)];
        let fill = |template: &str| {
            // Piece by piece, so that a name which looks like a placeholder stays as it is.
            let piece =
                |piece: &str| match names.iter().find_map(|(mark, name)| Some((piece.strip_suffix(mark)?, name))) {
                    Some((_, &"")) => {
                        Err(Fault::new("the message does not name its table", "Set schema-name and table-name"))
                    }
                    Some((start, name)) => Ok(format!("{start}{name}")),
                    None => Ok(piece.to_owned()),
                };
            template.split_inclusive('}').map(piece).collect::<Result<String, _>>()
        };
        Ok(TableName::new(fill(&self.target.database)?, fill(&self.target.table)?))
    }
}
