//! The files that a command is given.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tidewire_runtime::{Connector, Site, Submission, parse_json, parse_properties, read_small_file};
use tidewire_sdk::Settings;

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let contents = read_small_file(path).map_err(anyhow::Error::msg).and_then(|bytes| parse(&bytes));
    contents.with_context(|| format!("cannot use {}", path.display()))
}

pub fn read_properties(path: &Path) -> Result<Settings> {
    read(path, |bytes| parse_properties(bytes).map_err(anyhow::Error::msg))
}

/// Takes the body of a POST, or a flat config, which is named after its file unless it says otherwise.
pub fn read_connector(path: &Path, site: &Site) -> Result<(Submission, Connector)> {
    read(path, |bytes| {
        let json = parse_json(bytes).map_err(anyhow::Error::msg)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let submission = match json.get("config") {
            Some(_) => Submission::from_request(&json),
            None => Submission::named(json["name"].as_str().unwrap_or(&stem), &json),
        };
        let submission = submission.map_err(anyhow::Error::msg)?;
        let connector = Connector::read(site, &submission.settings).outcome.map_err(|findings| {
            anyhow!(
                "its config is invalid:{}",
                findings.iter().map(|finding| format!("\n{finding}")).collect::<String>()
            )
        })?;
        Ok((submission, connector))
    })
}
