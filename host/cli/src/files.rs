//! The files that a command is given.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use tidewire_runtime::{Connector, Plugins, Submission, decode_text, parse_json};
use tidewire_sdk::Settings;

const MAX_BYTES: u64 = 512 * 1024;

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let contents = || {
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_BYTES, "it has more than {MAX_BYTES} bytes, the most for a config");
        parse(&bytes)
    };
    contents().with_context(|| format!("cannot use {}", path.display()))
}

pub fn read_properties(path: &Path) -> Result<Settings> {
    read(path, |bytes| {
        let text = decode_text(bytes).map_err(anyhow::Error::msg)?;
        let mut settings = Settings::new();
        let mut lines = java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
        lines.read_into(|key, value| drop(settings.insert(key, value)))?;
        Ok(settings)
    })
}

/// Takes the body of a POST, or a flat config, which is named after its file unless it says otherwise.
pub fn read_connector(path: &Path, plugins: &Plugins) -> Result<(Submission, Connector)> {
    read(path, |bytes| {
        let json = parse_json(bytes).map_err(anyhow::Error::msg)?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let submission = match json.get("config") {
            Some(_) => Submission::from_request(&json),
            None => Submission::named(json["name"].as_str().unwrap_or(&stem), &json),
        };
        let submission = submission.map_err(anyhow::Error::msg)?;
        let connector = Connector::read(plugins, &submission.settings).outcome.map_err(|findings| {
            anyhow!(
                "its config is invalid:{}",
                findings.iter().map(|finding| format!("\n{finding}")).collect::<String>()
            )
        })?;
        Ok((submission, connector))
    })
}
