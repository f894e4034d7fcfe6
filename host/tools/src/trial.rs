//! Runs the trials of `tidewire check --trial`, and passes the user's signals on to them.

use anyhow::{Result, ensure};
use tidewire_oceanbase_cdc::{DEBEZIUM_CLASS, DebeziumMySql, run_trial};
use tidewire_runtime::Connector;
use tokio::signal::unix::{SignalKind, signal};
use tracing::instrument::WithSubscriber;
use tracing::{Dispatch, Level};

/// Runs a trial for each capture source among `connectors`, which come with their files' names, and gives `print` each
/// line of output. Returns how many trials have not passed. Fails if a signal has stopped one.
pub async fn trials(connectors: &[(String, Connector)], database: Option<&str>, print: impl Fn(&str)) -> Result<usize> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // The source's warnings about the scratch table, such as that it was truncated, are logged only for debugging.
    let logger = if tracing::enabled!(Level::DEBUG) {
        Dispatch::default()
    } else {
        Dispatch::none()
    };
    let mut failed = 0;
    for (file, connector) in connectors {
        let config = match connector.class.describe().1.name {
            "oceanbase-cdc" => connector.config.clone(),
            DEBEZIUM_CLASS => DebeziumMySql::translate(&connector.config),
            _ => {
                print(&format!("{file}: it has no trial, because it is not a capture source."));
                continue;
            }
        };
        let mut is_interrupted = false;
        let next_signal = async || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
            is_interrupted = true;
        };
        let report = run_trial(&config, database, |line| print(&format!("{file}: {line}")), next_signal)
            .with_subscriber(logger.clone())
            .await;
        print(&report.to_string());
        ensure!(!is_interrupted, "the trial was interrupted");
        failed += usize::from(!report.has_passed());
    }
    Ok(failed)
}
