//! Configs without their secrets.

use std::sync::LazyLock;

use regex::Regex;
use tidewire_runtime::{Connector, Site};
use tidewire_sdk::{Config, Kind, Settings};

const MASK: &str = "********";

/// For keys that no plugin here declares, and for URLs with a password in them.
static SECRET_KEY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i)passw|secret|token|credential|jaas|salt$|user\.info|keystore\.key|key\.pem"));
static SECRET_VALUE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)passw\w*=|://[^/]*:[^/]*@"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is a regular expression")
}

/// Whether a request is answered with masks.
#[derive(Clone, Copy)]
pub struct Masking {
    pub is_on: bool,
}

impl Masking {
    pub fn apply(self, site: &Site, mut settings: Settings) -> Settings {
        if !self.is_on {
            return settings;
        }
        let (config, groups) = (Config::new(settings.clone()), Connector::read(site, &settings).groups);
        let mut declared = Vec::new();
        for group in &groups {
            for option in group.spec.options.iter().filter(|option| option.kind == Kind::Secret) {
                declared.push(format!("{}{}", group.prefix, option.name));
                declared.extend(config.keys_for(option).map(str::to_owned));
            }
        }
        for (key, value) in &mut settings {
            let is_secret = declared.contains(key) || SECRET_KEY.is_match(key) || SECRET_VALUE.is_match(value);
            if is_secret && !value.is_empty() && !site.is_reference(value) {
                *value = MASK.into();
            }
        }
        settings
    }

    /// A form sends back what it was shown.
    pub fn undo(self, sent: &mut Settings, stored: &Settings) {
        for (key, value) in sent.iter_mut().filter(|(_, value)| self.is_on && *value == MASK) {
            stored.get(key).into_iter().for_each(|secret| value.clone_from(secret));
        }
    }
}
