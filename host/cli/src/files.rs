//! Reading the config files that a command is given.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use tidewire_runtime::{
    ConfigContext, Connector, Plugins, Properties, Submission, WorkerConfig, decode_text, from_environment, parse_json,
    parse_properties, read_small_file, repeated_keys,
};
use tidewire_sdk::Settings;

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let contents = read_small_file(path)
        .map_err(anyhow::Error::msg)
        .and_then(|bytes| parse(&bytes));
    contents.with_context(|| format!("cannot use {}", path.display()))
}

/// Parses a connector's config, which is JSON or properties.
///
/// It is either the body of a POST, or a flat config. A flat config with no `name` is named after its file.
fn parse_submission(path: &Path, bytes: &[u8]) -> Result<Submission> {
    let json = if is_json(path, bytes) {
        parse_json(bytes).inspect(|_| warn_of_repeats(path, bytes))
    } else {
        parse_properties(bytes).map(|settings| settings.into_iter().collect())
    };
    let json = json.map_err(anyhow::Error::msg)?;
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let submission = match json.get("config") {
        Some(_) => Submission::from_request(&json),
        None => Submission::named(json["name"].as_str().unwrap_or(&stem), &json),
    };
    submission.map_err(anyhow::Error::msg)
}

fn warn_of_repeats(path: &Path, json: &[u8]) {
    for key in repeated_keys(&decode_text(json).unwrap_or_default()) {
        tracing::warn!(
            "{} has the key '{key:.200}' more than once, and only the last counts",
            path.display()
        );
    }
}

fn is_json(path: &Path, bytes: &[u8]) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
        || decode_text(bytes).is_ok_and(|text| text.trim_start().starts_with('{'))
}

pub fn read_connector(path: &Path, context: &ConfigContext) -> Result<(Submission, Connector)> {
    let submission = read(path, |bytes| parse_submission(path, bytes))?;
    let connector = ensure_valid(path, &submission, context)?;
    Ok((submission, connector))
}

pub fn ensure_valid(path: &Path, submission: &Submission, context: &ConfigContext) -> Result<Connector> {
    Connector::read(context, &submission.settings)
        .outcome
        .map_err(|issues| {
            let lines: String = issues.iter().map(|issue| format!("\n{issue}")).collect();
            anyhow!("cannot use {}: its config is invalid:{lines}", path.display())
        })
}

/// Reads the files at `paths`. Each one holds either a worker's properties or a connector's config.
///
/// Returns the worker's settings, in which the environment overrides the files, and each connector with its path.
pub fn read_configs(paths: &[PathBuf]) -> Result<(Settings, Vec<(PathBuf, Submission)>)> {
    let mut settings = Settings::new();
    let mut connectors = Vec::new();
    for path in paths {
        // Each file is read only once, because it may be a pipe.
        read(path, |bytes| {
            if !is_json(path, bytes) {
                let properties = parse_properties(bytes).map_err(anyhow::Error::msg)?;
                if !properties
                    .keys()
                    .any(|key| key.to_lowercase().contains("connector.class"))
                {
                    settings.extend(properties);
                    return Ok(());
                }
            }
            connectors.push((path.clone(), parse_submission(path, bytes)?));
            Ok(())
        })?;
    }
    settings.extend(from_environment());
    Ok((settings, connectors))
}

/// Reads a worker's settings, for a command that runs no worker. `load` is given the properties, and returns the plugins.
pub fn worker_config(settings: Settings, load: impl FnOnce(&Settings) -> Result<Plugins>) -> Result<WorkerConfig> {
    let properties = Properties::read(settings, tidewire_rest::spec())?;
    Ok(WorkerConfig::read(&properties)?.with_plugins(load(&properties.settings)?))
}
