//! A part of a config is read without its prefix, and its findings get that back.

use tidewire_sdk::{Finding, Settings};

pub fn take_prefixed(settings: &mut Settings, prefix: &str) -> Settings {
    let taken = settings.extract_if(.., |key, _| key.starts_with(prefix));
    taken.map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect()
}

/// A plugin's findings under the keys that the user types. One with no key is about the `choice` of the plugin.
pub fn prefixed(prefix: &str, choice: &str, findings: Vec<Finding>) -> impl Iterator<Item = Finding> {
    findings.into_iter().map(move |Finding { key, message }| {
        Finding::new(if key.is_empty() { choice.to_owned() } else { format!("{prefix}{key}") }, message)
    })
}
