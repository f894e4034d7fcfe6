//! The `tidewire` program. To compile in a plugin of your own, add it to the bundled ones:
//!
//! ```no_run
//! # use tidewire_formats::OmsJson as MyFormat;
//! fn main() -> std::process::ExitCode {
//!     tidewire::main(tidewire::bundled().with_format(MyFormat))
//! }
//! ```

mod check;
mod convert;
mod files;
mod output;
mod reference;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
pub use tidewire_runtime::Plugins;
use tidewire_runtime::{ConfigContext, LogFormat, Loggers, PLUGIN_PATH, PLUGIN_TIMEOUT, load_executables};
use tidewire_sdk::{Config, Settings};
use tidewire_tools::verify;
use tokio::runtime::Runtime;
use tracing::level_filters::LevelFilter;

use crate::output::print;

/// Moves data between OceanBase and Kafka.
#[derive(Parser)]
#[command(name = "tidewire", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The least important messages to log: error, warn, info or debug.
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    log: LevelFilter,
    /// How the log is written.
    #[arg(
        long,
        global = true,
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    log_format: LogFormatFlag,
    /// Directories with plugins' executables. It replaces the worker's `plugin.path`.
    #[arg(long, global = true, value_name = "DIRECTORY,...")]
    plugin_path: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormatFlag {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Run a worker and its REST API.
    Run(run::Arguments),
    /// Try what a connector will need, and say how to fix what is wrong. It exits with 1 on an error.
    Check(check::Arguments),
    /// Print a source's changes, one message a line, with no Kafka.
    Tail {
        /// A connector's config, as it would be POSTed.
        #[arg(value_name = "connector.json")]
        connector: PathBuf,
    },
    /// Compare the tables that a source reads with those that a sink writes. It exits with 1 if any rows differ.
    Verify(verify::Arguments),
    /// Convert messages from standard input to standard output, one a line.
    Convert(convert::Arguments),
    /// Print every option of the worker, the plugins and the formats, in Markdown.
    Options,
    /// Print a script that completes this program's arguments in a shell.
    Completions { shell: clap_complete::Shell },
}

/// The sources, sinks, transforms and formats that come with Tidewire.
pub fn bundled() -> Plugins {
    tidewire_transforms::add_to(Plugins::default())
        .with_source(tidewire_oceanbase_cdc::OceanBaseCdc)
        .with_source(tidewire_oceanbase_cdc::DebeziumMySql)
        .with_source(tidewire_oceanbase_query::OceanBaseQuery)
        .with_sink(tidewire_oceanbase_sink::OceanBaseSink)
        .with_sink(tidewire_oceanbase_directload::DirectLoad)
        .with_sink(tidewire_obkv_hbase::ObkvHbase::Nested)
        .with_sink(tidewire_obkv_hbase::ObkvHbase::Flat)
        .with_format(tidewire_formats::DebeziumJson)
        .with_format(tidewire_formats::OmsJson)
        .with_format(tidewire_formats::CanalJson)
        .with_format(tidewire_formats::MaxwellJson)
        .with_format(tidewire_formats::Avro)
        .with_format(tidewire_formats::PlainJson)
        .with_format(tidewire_formats::RawString)
        .with_format(tidewire_formats::RawBytes)
}

/// Runs the command that the command line names, with these plugins.
pub fn main(plugins: Plugins) -> ExitCode {
    // The first caller to initialise OpenSSL decides whether OpenSSL is torn down at exit. Kafka's threads still use
    // OpenSSL at that time, so this call comes first and turns the teardown off.
    openssl::init();
    let cli = Cli::parse();
    let format = if cli.log_format == LogFormatFlag::Json {
        LogFormat::Json
    } else {
        LogFormat::Text
    };
    let loggers = Loggers::install(cli.log, format);
    match execute(cli, plugins, loggers) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if format == LogFormat::Json {
                tracing::error!("{error:#}")
            } else {
                eprintln!("error: {error:#}")
            }
            ExitCode::FAILURE
        }
    }
}

fn execute(cli: Cli, plugins: Plugins, loggers: Loggers) -> Result<()> {
    let runtime = Runtime::new()?;
    let flags = Settings::from_iter(cli.plugin_path.map(|path| (PLUGIN_PATH.name().to_owned(), path)));
    let load = |settings: &Settings| -> Result<Plugins> {
        let config = Config::new(settings.clone());
        let directories: Vec<_> = config
            .get_optional(&PLUGIN_PATH)?
            .into_iter()
            .flatten()
            .map(PathBuf::from)
            .collect();
        Ok(runtime.block_on(load_executables(plugins, &directories, config.get(&PLUGIN_TIMEOUT)?)))
    };
    let outcome = match cli.command {
        Command::Run(arguments) => run::run(arguments, flags, load, loggers, &runtime),
        Command::Check(arguments) => check::check(arguments, flags, load, &runtime),
        Command::Tail { connector } => {
            files::read_connector(&connector, &load(&flags)?.into()).and_then(|(_, connector)| {
                Ok(runtime.block_on(tidewire_tools::tail(&connector, &mut std::io::stdout().lock()))?)
            })
        }
        Command::Verify(arguments) => {
            let context: ConfigContext = match &arguments.worker {
                Some(path) => {
                    let (mut settings, connectors) = files::read_configs(std::slice::from_ref(path))?;
                    ensure!(
                        connectors.is_empty(),
                        "{} is a connector's config, and not a worker's properties",
                        path.display()
                    );
                    settings.extend(flags);
                    files::worker_config(settings, load)?.config_context().clone()
                }
                None => load(&flags)?.into(),
            };
            let source = files::read_connector(&arguments.source, &context)?;
            let (_, sink) = files::read_connector(&arguments.sink, &context)?;
            runtime.block_on(verify::verify(arguments, source, sink))
        }
        Command::Convert(arguments) => runtime.block_on(convert::convert(arguments, &load(&flags)?)),
        Command::Options => print(reference::markdown(&load(&flags)?).as_bytes()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tidewire", &mut script);
            print(&script)
        }
    };
    // The runtime is shut down without waiting, so that a request that is still waiting on Kafka cannot delay the exit.
    runtime.shutdown_background();
    outcome
}
