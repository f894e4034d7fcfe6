//! `tidewire run`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tidewire_runtime::{BOOTSTRAP_SERVERS, LISTENERS, Plugins, Refusal, Submission, Worker, WorkerConfig, Write};
use tidewire_sdk::Settings;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::files;

#[derive(clap::Args)]
pub struct Arguments {
    /// The worker's properties, and connectors to create or update.
    #[arg(value_name = "worker.properties | connector.json")]
    files: Vec<PathBuf>,
    /// Kafka's brokers [default: localhost:9092].
    #[arg(long, value_name = "HOST:PORT,...")]
    bootstrap_servers: Option<String>,
    /// The address of the REST API [default: 127.0.0.1:8083].
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
}

/// `flags` are laid over the worker's properties, by which `load` then finds the plugins.
pub fn run(
    arguments: Arguments,
    flags: Settings,
    load: impl FnOnce(&Settings) -> Result<Plugins>,
    runtime: &Runtime,
) -> Result<()> {
    let (mut settings, connectors) = read_arguments(arguments)?;
    settings.extend(flags);
    let (config, plugins) = (WorkerConfig::read(settings.clone())?, load(&settings)?);
    let submissions =
        connectors.iter().map(|path| Ok(files::read_connector(path, &plugins)?.0)).collect::<Result<_>>()?;
    // Each task's Kafka clients take several descriptors for every broker.
    if let Err(error) =
        getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most))
    {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
    // Before the group is claimed, so that a worker which cannot serve does not stop one that can.
    let listener = runtime.block_on(TcpListener::bind(&config.listen));
    let listener =
        listener.with_context(|| format!("cannot listen on {} (choose another with --listen)", config.listen))?;
    let address = listener.local_addr()?.to_string();
    let worker = Arc::new(Worker::start(config, plugins, &address, runtime.handle().clone())?);

    let outcome = submit(&worker, submissions).and_then(|()| runtime.block_on(serve(listener, &worker)));
    worker.stop();
    outcome
}

/// The worker's settings, and the files of connectors.
fn read_arguments(arguments: Arguments) -> Result<(Settings, Vec<PathBuf>)> {
    let (mut settings, mut connectors) = (Settings::new(), Vec::new());
    for path in arguments.files {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
            connectors.push(path);
        } else {
            settings.extend(files::read_properties(&path)?);
        }
    }
    let flags = [(BOOTSTRAP_SERVERS.name(), arguments.bootstrap_servers), (LISTENERS.name(), arguments.listen)];
    settings.extend(flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    Ok((settings, connectors))
}

/// Unlike a POST, these are not tried against their servers first: a worker may well start before its database.
fn submit(worker: &Worker, submissions: Vec<Submission>) -> Result<()> {
    for Submission { name, settings, target } in submissions {
        let write = if worker.info(&name).is_some() { Write::CreateOrReplace } else { Write::Create(target) };
        if let Err(Refusal::Kafka(error) | Refusal::Superseded(error)) = worker.put(&name, &settings, write) {
            bail!("cannot create {name}: {error}");
        }
    }
    Ok(())
}

async fn serve(listener: TcpListener, worker: &Arc<Worker>) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tracing::info!("ready at http://{}", worker.id);
    tokio::select! {
        outcome = tidewire_rest::serve(listener, worker.clone()) => outcome?,
        _ = terminate.recv() => tracing::info!("stopping on SIGTERM"),
        _ = interrupt.recv() => tracing::info!("stopping on SIGINT"),
        // No failure, or a supervisor would start it again to take the group back.
        () = worker.superseded() => tracing::warn!("stopping: a newer worker has taken over this group.id"),
    }
    Ok(())
}
