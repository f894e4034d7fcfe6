//! The project's development commands, run as `cargo xtask`.

mod cargo;
mod demo;
mod dist;
mod fuzz;
mod servers;
mod test;
mod test_targets;
mod weakenings;

use anyhow::Result;
use clap::Parser;
use tidewire_testbed::{Servers, check_prerequisites};

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Start Kafka, OceanBase and a worker, copy a live table through Kafka into another database, and compare.
    Demo {
        /// Leave everything running until Enter is pressed.
        #[arg(long)]
        stay: bool,
    },
    /// Run the lints, the unit tests, the system tests and a minute of chaos.
    Test {
        /// Run only the format check, clippy, and the tests that need no server.
        #[arg(long, conflicts_with = "full")]
        quick: bool,
        /// Also run the slow tests, such as those with Flink, three brokers, long runs of faults, or a release build.
        #[arg(long)]
        full: bool,
        /// Run only the tests whose names contain this text, with no lints and no chaos run.
        filter: Option<String>,
    },
    /// Make a tarball of the program, its manual, examples and packaging files, and print its path.
    Dist {
        /// The cargo profile to build the program with.
        #[arg(long, default_value = "release")]
        profile: String,
    },
    /// Start Kafka, MySQL, OceanBase and a schema registry, and leave them running.
    Up,
    /// Stop the servers that `up` has started, and erase their data.
    Down,
    /// Benchmark Tidewire against Debezium and Flink. `cargo xtask bench -- --help` lists the options.
    Bench {
        #[arg(allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Run a bank workload under faults, and audit the result. `cargo xtask chaos --help` lists the options.
    #[command(disable_help_flag = true)]
    Chaos {
        #[arg(allow_hyphen_values = true)]
        options: Vec<String>,
    },
    /// Weaken the redo reader's rule of release in several ways, and check that the tests catch each.
    Weaken,
    /// Fuzz the parsers, and stop at the first finding.
    Fuzz {
        /// The fuzz targets to run. By default, all of them run.
        targets: Vec<String>,
        /// How many minutes each target runs for.
        #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
        minutes: u32,
    },
    /// Run the background process that owns the servers of `up`.
    #[command(hide = true)]
    Daemon,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo { stay } => demo::run(stay),
        Task::Test {
            quick: true, filter, ..
        } => test::run_quick(filter.as_deref()),
        Task::Test { full: true, filter, .. } => test::run(test::Suite::Full, filter.as_deref()),
        Task::Test { filter, .. } => test::run(test::Suite::Default, filter.as_deref()),
        Task::Dist { profile } => dist::run(&profile),
        Task::Up => servers::up(),
        Task::Down => servers::down(),
        Task::Daemon => servers::run_daemon(),
        Task::Bench { options } => bench(&options),
        Task::Chaos { options } => chaos(&options),
        Task::Weaken => weakenings::run(),
        Task::Fuzz { targets, minutes } => fuzz::run(targets, minutes),
    }
}

fn bench(options: &[String]) -> Result<()> {
    check_prerequisites()?;
    let binaries = cargo::build("release", &["tidewire-bench", "tidewire-plugin-served"])?;
    let servers = Servers::start()?;
    let mut benchmark = std::process::Command::new(binaries.join("tidewire-bench"));
    cargo::run(benchmark.args(options).envs(servers.endpoints.variables()))
}

fn chaos(options: &[String]) -> Result<()> {
    check_prerequisites()?;
    cargo::run(
        std::process::Command::new(cargo::build("release", &["tidewire-chaos"])?.join("tidewire-chaos")).args(options),
    )
}
