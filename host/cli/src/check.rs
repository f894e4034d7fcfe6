//! `tidewire check`: tries connectors' configs without starting them.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tidewire_runtime::{BOOTSTRAP_SERVERS, Connector, KafkaChecks, Plugins, PreflightReport, preflight_without_worker};
use tidewire_sdk::Settings;
use tokio::runtime::Runtime;

use crate::files;
use crate::output::print;

#[derive(clap::Args)]
pub struct Arguments {
    /// Connectors' configs, and the properties of the worker that will run them, if that worker has any.
    #[arg(value_name = "connector.json | worker.properties", required = true)]
    files: Vec<PathBuf>,
    /// Kafka's brokers [default: localhost:9092].
    #[arg(long, value_name = "HOST:PORT,...")]
    bootstrap_servers: Option<String>,
    /// Skip the checks that need Kafka.
    #[arg(long)]
    no_kafka: bool,
    /// Also create a scratch table with each capture source's login, write to it, capture it, compare, and drop it.
    #[arg(long)]
    trial: bool,
    /// The database for the scratch table [default: that of the first table which the config selects].
    #[arg(long, value_name = "NAME", requires = "trial")]
    trial_database: Option<String>,
}

/// Checks each connector's config and prints a report. Fails if any report has an error.
///
/// `flags` override the worker's properties. `load` is given the resulting properties, and returns the plugins.
pub fn check(
    arguments: Arguments,
    flags: Settings,
    load: impl FnOnce(&Settings) -> Result<Plugins>,
    runtime: &Runtime,
) -> Result<()> {
    let (mut settings, connectors) = files::read_configs(&arguments.files)?;
    ensure!(
        !connectors.is_empty(),
        "none of those files has a connector.class. Give a connector's config"
    );
    settings.extend(
        arguments
            .bootstrap_servers
            .map(|servers| (BOOTSTRAP_SERVERS.name().to_owned(), servers)),
    );
    settings.extend(flags);
    let worker = files::worker_config(settings, load)?;
    let kafka = if arguments.no_kafka {
        KafkaChecks::Skip
    } else {
        KafkaChecks::Run
    };
    let mut failures = 0;
    let mut to_try = Vec::new();
    for (path, submission) in connectors {
        let PreflightReport {
            errors,
            startup_errors,
            warnings,
            ..
        } = preflight_without_worker(&worker, &submission.settings, kafka, runtime.handle());
        let count = errors.len() + startup_errors.len();
        let mut report = String::new();
        let problems = errors.iter().chain(&startup_errors).map(|issue| ("error", issue));
        for (severity, issue) in problems.chain(warnings.iter().map(|issue| ("warning", issue))) {
            writeln!(report, "{severity}: {issue}")?;
        }
        let verdict = match count {
            _ if !errors.is_empty() => "Fix those and check again, because some checks need others to pass",
            0 if arguments.no_kafka => "It can run, as far as can be checked without Kafka",
            0 => "It can run",
            _ => "A new connector would stop",
        };
        writeln!(
            report,
            "{}: {count} error(s), {} warning(s). {verdict}.",
            path.display(),
            warnings.len()
        )?;
        print(report.as_bytes())?;
        failures += usize::from(count > 0);
        // A trial needs only a valid config, so that it also runs before there are tables to capture, or a Kafka.
        if arguments.trial
            && let Ok(connector) = Connector::read(worker.config_context(), &submission.settings).outcome
        {
            to_try.push((path.display().to_string(), connector));
        }
    }
    if arguments.trial {
        // An error in printing is ignored, because a trial must go on to drop its table.
        let print_line = |line: &str| drop(print(format!("{line}\n").as_bytes()));
        let database = arguments.trial_database.as_deref();
        let failed = runtime.block_on(tidewire_tools::trials(&to_try, database, print_line))?;
        ensure!(failed == 0, "{failed} trial(s) did not pass");
    }
    ensure!(failures == 0, "{failures} connector(s) did not pass");
    Ok(())
}
