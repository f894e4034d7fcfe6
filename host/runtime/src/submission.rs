//! A connector's config as a user hands it in, by REST or in a file.

use tidewire_sdk::{Json, Settings};

use crate::Target;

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
