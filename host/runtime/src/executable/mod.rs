//! Plugins that are executables in `plugin.path`.
//!
//! They are found once, at the start. A config can then only choose among the names that they gave, so no request
//! ever supplies a path or a command.

mod child;
mod conversation;
mod proxies;
mod secrets;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tidewire_sdk::protocol::{Answer, Request, VERSION, WireSpec};
use tidewire_sdk::{Error, PluginKind, Plugins, Result};

use self::conversation::Conversation;
use self::proxies::Remote;
use crate::transforms::filter_spec;

const PREFIX: &str = "tidewire-plugin-";
/// The start waits for it.
const LONGEST_DESCRIPTION: Duration = Duration::from_secs(10);

/// Adds the plugins of the executables in `directories` and in those just below them. One that cannot say what it
/// has is logged and left out, so that it keeps no other connector from running.
pub async fn load_executables(mut plugins: Plugins, directories: &[PathBuf], patience: Duration) -> Plugins {
    let paths: Vec<_> = directories.iter().flat_map(|directory| find(directory, 1)).collect();
    let described = join_all(paths.iter().map(|path| describe(path, patience.min(LONGEST_DESCRIPTION)))).await;
    for (path, described) in paths.into_iter().zip(described) {
        for described in described.inspect_err(|error| tracing::error!("left out: {error}")).unwrap_or_default() {
            let (kind, is_binary, spec) = (described.kind, described.binary, described.keep());
            let is_connector = |kind| matches!(kind, PluginKind::Source | PluginKind::Sink);
            let is_rival = |other| other == kind || is_connector(other) && is_connector(kind);
            if spec.name.trim().is_empty()
                || plugins.all().chain([(PluginKind::Transform, filter_spec())]).any(|(other, known)| {
                    is_rival(other) && spec.aliases.iter().chain([&spec.name]).any(|name| known.is_named(name))
                })
            {
                tracing::warn!("left out: the name '{}' in {} is blank or taken. Rename it", spec.name, path.display());
                continue;
            }
            tracing::debug!("found {} in {}", spec.name, path.display());
            let remote = Remote { path: path.clone(), patience, kind, is_binary, spec: Arc::new(spec) };
            plugins = match kind {
                PluginKind::Source => plugins.with_source(remote),
                PluginKind::Sink => plugins.with_sink(remote),
                PluginKind::Transform => plugins.with_transform(remote),
                _ => plugins.with_format(remote),
            };
        }
    }
    plugins
}

fn find(directory: &Path, levels_below: usize) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory)
        .inspect_err(|error| tracing::warn!("cannot look for plugins in {}: {error}", directory.display()));
    let mut paths: Vec<_> = entries.into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    let mut found = Vec::new();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match fs::metadata(&path) {
            Ok(metadata) if metadata.is_dir() => {
                found.extend(levels_below.checked_sub(1).into_iter().flat_map(|levels| find(&path, levels)))
            }
            // Cargo leaves the first beside a binary, and editors the second.
            _ if !name.starts_with(PREFIX) || name.ends_with(".d") || name.ends_with('~') => {}
            Ok(metadata) if metadata.permissions().mode() & 0o111 != 0 => found.push(path),
            Ok(_) => tracing::warn!("left out: {} is not executable. Run chmod +x on it", path.display()),
            Err(error) => tracing::warn!("left out: cannot read {}: {error}", path.display()),
        }
    }
    found
}

async fn describe(path: &Path, patience: Duration) -> Result<Vec<WireSpec>> {
    let mut conversation = Conversation::start(path, patience, Vec::new())?;
    let read = |answer: Answer<'_>| Ok((answer.protocol.ok_or("it names no protocol")?, answer.plugins));
    match conversation.ask(&Request::Describe { protocols: vec![VERSION] }, read).await? {
        (VERSION, plugins) => Ok(plugins),
        (other, _) => Err(Error::stop(
            format!("{} speaks version {other} of the plugin protocol, and this program {VERSION}", path.display()),
            "Upgrade Tidewire, or use an earlier build of the plugin",
        )),
    }
}
