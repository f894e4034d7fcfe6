//! The benchmark's command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench --")]
pub struct Options {
    /// Thousands of rows in each run. Jobs with costlier rows take a share of them.
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(50..=100_000))]
    pub thousands: u32,
    /// The number of measured runs, which follow one warm-up run. The median is reported.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    /// The number of partitions of the topic that sinks read. Tidewire's sink has a task for each.
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(i32).range(1..=16))]
    pub partitions: i32,
    /// Run only these jobs.
    #[arg(long, value_delimiter = ',')]
    pub job: Vec<Job>,
    /// Leave Debezium, Flink and the sink's ceiling out, to profile Tidewire.
    #[arg(long)]
    pub alone: bool,
    /// Draw the rates of the redo log, the stream, the snapshot and the sink in this SVG file.
    #[arg(long)]
    pub chart: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Job {
    /// Stream inserts, in transactions of 1,000 rows, from OceanBase's redo log to Kafka. Debezium streams the same
    /// rows from MySQL's binlog.
    Redo,
    /// Stream the same inserts, into eight partitions, from a simulated cluster with one log stream and with eight.
    RedoStreams,
    /// Measure the worker's memory for one transaction in the redo log that has five times the usual rows.
    RedoTransaction,
    /// Measure the latency from a commit on OceanBase to a consumer, at 1,000 commits a second.
    RedoLatency,
    /// Measure the CPU of a worker whose one connector follows an idle redo log.
    RedoIdle,
    /// Stream inserts, in transactions of 1,000 rows, from the binlog to Kafka.
    Stream,
    /// Copy a snapshot of one table to Kafka.
    Snapshot,
    /// Write rows from Kafka into OceanBase's engine.
    Sink,
    /// Measure the latency from a commit on MySQL to a consumer, at 1,000 commits a second.
    Latency,
    /// Measure the time from launch to the first row, and the memory of an idle worker.
    Launch,
    /// Stream updates, in transactions of 1,000 rows, from the binlog to Kafka.
    Updates,
    /// Stream inserts with one row in each transaction.
    SmallTransactions,
    /// Stream inserts into a table of 100 columns.
    Wide,
    /// Stream inserts into 1,000 tables.
    ThousandTables,
    /// Stream inserts from a binlog in the dialect of OceanBase's Binlog Service.
    Relay,
    /// Stream inserts, and write them as Avro.
    Avro,
    /// Measure rate and memory at ten times the rows, and in one huge transaction.
    Tenfold,
    /// Measure the time to start capturing 2,000 tables.
    ManyTables,
    /// Measure the rate at which each format encodes and decodes.
    Formats,
    /// Compare a format that runs as an executable with the same format compiled in.
    Executable,
    /// Compare the stream with the same stream without checkpoints.
    Checkpoints,
    /// Compare direct load with the SQL sink, and measure the OBKV sinks.
    Rpc,
    /// Measure what 200 idle connectors cost.
    Idle,
    /// Measure how soon a task moves when its worker dies or stops.
    Failover,
}
