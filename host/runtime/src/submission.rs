//! A connector's config as a user hands it in, by REST or in a file.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use tidewire_sdk::{Json, Settings};

use crate::Target;

pub const MOST_FILE_BYTES: u64 = 512 * 1024;

pub struct Submission {
    pub name: String,
    /// As given, with the name among them.
    pub settings: Settings,
    pub target: Target,
}

impl Submission {
    /// Reads `{"name": ..., "config": {...}}`, which may have an `initial_state`.
    pub fn from_request(body: &Json) -> Result<Self, String> {
        const SHAPE: &str = r#"expected {"name": "...", "config": {...}}"#;
        let members = body.as_object().filter(|members| members.contains_key("config")).ok_or(SHAPE)?;
        if let Some(stray) =
            members.keys().find(|key| !["name", "config", "initial_state", "tasks", "type"].contains(&key.as_str()))
        {
            return Err(format!("unknown member '{stray}': {SHAPE}"));
        }
        let target = match body["initial_state"].as_str().map(|state| state.trim().to_uppercase()).as_deref() {
            None if body["initial_state"].is_null() => Target::Started,
            Some("RUNNING") => Target::Started,
            Some("PAUSED") => Target::Paused,
            Some("STOPPED") => Target::Stopped,
            _ => return Err("initial_state must be RUNNING, PAUSED or STOPPED".into()),
        };
        let name =
            body["name"].as_str().or(body["config"]["name"].as_str()).ok_or(format!("it has no name: {SHAPE}"))?;
        Ok(Self { target, ..Self::named(name, &body["config"])? })
    }

    /// Reads a flat config.
    pub fn named(name: &str, config: &Json) -> Result<Self, String> {
        let (name, mut settings) = (name.trim(), settings_from_json(config)?);
        match settings.insert("name".into(), name.into()) {
            Some(inner) if inner.trim() != name => {
                Err(format!("the connector is named '{name}', but its config says '{inner}'"))
            }
            _ => Ok(Self { name: name.into(), settings, target: Target::Started }),
        }
    }
}

pub fn read_small_file(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes));
    match read.map_err(|error| error.to_string())? as u64 {
        ..=MOST_FILE_BYTES => Ok(bytes),
        _ => Err(format!("it has more than {MOST_FILE_BYTES} bytes, the most for a config")),
    }
}

pub fn parse_properties(bytes: &[u8]) -> Result<Settings, String> {
    let (text, mut settings) = (decode_text(bytes)?, Settings::new());
    let mut lines = java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
    lines.read_into(|key, value| drop(settings.insert(key, value))).map_err(|error| error.to_string())?;
    Ok(settings)
}

/// Text as an editor may have saved it: UTF-8, or whatever its byte order mark says.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err("it is not UTF-8. Save it as UTF-8".into()),
    }
}

/// The error never quotes the text, which may hold a password.
pub fn parse_json(bytes: &[u8]) -> Result<Json, String> {
    serde_json::from_str(&decode_text(bytes)?).map_err(|error| format!("it is not valid JSON: {error}"))
}

/// A config from JSON, whose values may be strings, numbers or booleans.
pub fn settings_from_json(config: &Json) -> Result<Settings, String> {
    let text = |(key, value): (&String, &Json)| match value {
        Json::String(text) => Ok((key.clone(), text.clone())),
        Json::Number(_) | Json::Bool(_) => Ok((key.clone(), value.to_string())),
        _ if key.trim().eq_ignore_ascii_case("config") => Err(format!(
            r#"'{key}' is no key of a flat config. For the other shape, write {{"name": "...", "config": {{...}}}}"#
        )),
        _ => Err(format!("the value of '{key}' must be a string, a number or a boolean")),
    };
    config.as_object().ok_or("a config must be a JSON object of keys and values")?.iter().map(text).collect()
}
