//! The files and topics of the worker's that a connector's config may not name. This is checked before any is opened.

use std::path::Path;

use tidewire_sdk::{Finding, Settings};

use super::errors::DEAD_LETTER_TOPIC;
use super::keys::{OFFSETS_TOPIC, TOPIC};
use crate::site::Site;
use crate::text::MOST_FILE_BYTES;

/// The ends of the keys that name a file.
const FILES: [&str; 3] = [".location", "ssl.ca", "ssl.keystore"];

pub fn check(site: &Site, settings: &Settings) -> Vec<Finding> {
    let objection = |key: &str, value: &str| {
        if FILES.iter().any(|end| key.ends_with(end)) {
            return objection_to_file(site, key, Path::new(value));
        }
        let [configs, offsets, statuses, state] = site.topics.each_ref().map(|own| own == value);
        let is_written = [TOPIC.name(), DEAD_LETTER_TOPIC.name()].contains(&key);
        let is_taken =
            (is_written || key == OFFSETS_TOPIC.name()) && (configs || statuses || state) || is_written && offsets;
        is_taken.then_some("that is one of the worker's own topics. Choose another")
    };
    let given = settings.iter().filter(|(_, value)| !value.trim().is_empty());
    given.filter_map(|(key, value)| Some(Finding::new(key, objection(key, value.trim())?))).collect()
}

fn objection_to_file(site: &Site, key: &str, path: &Path) -> Option<&'static str> {
    // A worker that guards nothing has always let plugins name any.
    if (site.is_guarded || key.contains(".override.")) && !site.providers.allow(path) {
        return Some("that file is outside every config provider's param.allowed.paths. Add its directory to one");
    }
    // To open a pipe would never end.
    let is_odd = path.metadata().is_ok_and(|file| !file.is_dir() && (!file.is_file() || file.len() > MOST_FILE_BYTES));
    is_odd.then_some("expected a plain file of up to 512 KB")
}
