//! `tidewire check`.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tidewire_runtime::{BOOTSTRAP_SERVERS, Examination, Plugins, Properties, WorkerConfig, examine_alone};
use tidewire_sdk::Settings;
use tokio::runtime::Runtime;

use crate::files;

#[derive(clap::Args)]
pub struct Arguments {
    /// Connectors' configs, and the properties of the worker that will run them, if it has any.
    #[arg(value_name = "connector.json | worker.properties", required = true)]
    files: Vec<PathBuf>,
    /// Kafka's brokers [default: localhost:9092].
    #[arg(long, value_name = "HOST:PORT,...")]
    bootstrap_servers: Option<String>,
    /// Leave out all that needs Kafka.
    #[arg(long)]
    no_kafka: bool,
}

pub fn check(
    arguments: Arguments,
    flags: Settings,
    load: impl FnOnce(&Settings) -> Result<Plugins>,
    runtime: &Runtime,
) -> Result<()> {
    let (mut settings, connectors) = files::sort(&arguments.files)?;
    ensure!(!connectors.is_empty(), "none of those files has a connector.class. Give a connector's config");
    settings.extend(arguments.bootstrap_servers.map(|servers| (BOOTSTRAP_SERVERS.name().to_owned(), servers)));
    settings.extend(flags);
    let properties = Properties::read(settings, tidewire_rest::spec())?;
    let (worker, mut failures) = (WorkerConfig::read(&properties)?.with_plugins(load(&properties.settings)?), 0);
    for (path, submission) in connectors {
        let Examination { errors, obstacles, warnings, .. } =
            examine_alone(&worker, &submission.settings, !arguments.no_kafka, runtime.handle());
        let (count, mut report) = (errors.len() + obstacles.len(), String::new());
        let graded = errors.iter().chain(&obstacles).map(|finding| ("error", finding));
        for (grade, finding) in graded.chain(warnings.iter().map(|finding| ("warning", finding))) {
            writeln!(report, "{grade}: {finding}")?;
        }
        let verdict = match count {
            _ if !errors.is_empty() => "Mend those and check again, as some checks need others to pass",
            0 if arguments.no_kafka => "It can run, as far as shows without Kafka",
            0 => "It can run",
            _ => "A new connector would stop",
        };
        writeln!(report, "{}: {count} error(s), {} warning(s). {verdict}.", path.display(), warnings.len())?;
        crate::print(report.as_bytes())?;
        failures += usize::from(count > 0);
    }
    ensure!(failures == 0, "{failures} connector(s) did not pass");
    Ok(())
}
