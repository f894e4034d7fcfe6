//! The arguments of `tidewire verify`.

use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// The config of an oceanbase-cdc or oceanbase-query source, as it would be POSTed.
    #[arg(value_name = "source.json")]
    pub source: PathBuf,
    /// The config of an oceanbase sink, as it would be POSTed.
    #[arg(value_name = "sink.json")]
    pub sink: PathBuf,
    /// The properties of the worker that runs them, for its config providers, plugins and default formats.
    #[arg(value_name = "worker.properties")]
    pub worker: Option<PathBuf>,
    /// Compare only these source tables, as `table` or `database.table`. Shards that share a target are compared together.
    #[arg(long, value_delimiter = ',', value_name = "TABLE,...")]
    pub tables: Vec<String>,
    /// How many chunks to compare at once. Each uses one connection to each server.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=64))]
    pub parallelism: u16,
    /// The number of rows in a chunk.
    #[arg(long, default_value_t = 50_000, value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    pub chunk_rows: u64,
    /// For how many seconds a difference is checked again, in case it is only replication lag.
    #[arg(long, default_value_t = 10, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(..=86_400))]
    pub lag: u64,
    /// Stop comparing a table once this many of its rows are known to differ.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
    /// Target columns to leave out of the comparison, such as those that a transform changes.
    #[arg(long, value_delimiter = ',', value_name = "COLUMN,...")]
    pub ignore_columns: Vec<String>,
}
