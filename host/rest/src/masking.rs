//! Configs without their secrets.

use std::sync::LazyLock;

use regex::Regex;
use tidewire_runtime::Site;
use tidewire_sdk::{Kind, Plugins, Settings, Spec};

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
        let declared = declared_secrets(&site.plugins, &settings);
        let is_declared = |key: &str| {
            declared.iter().any(|name| name.strip_suffix('*').map_or(name == key, |family| key.starts_with(family)))
        };
        for (key, value) in &mut settings {
            let is_secret = is_declared(key) || SECRET_KEY.is_match(key) || SECRET_VALUE.is_match(value);
            if is_secret && !value.is_empty() && !site.has_provider_of(value) {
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

/// Their whole keys. The config need not be valid: where it names no plugin that is known, any of the kind may be meant.
fn declared_secrets(plugins: &Plugins, settings: &Settings) -> Vec<String> {
    let mut declared = Vec::new();
    let mut add = |choice: &str, prefix: &str, specs: Vec<Spec>| {
        let chosen = settings.get(choice).and_then(|name| specs.iter().find(|spec| spec.is_named(name)));
        let options = chosen.map_or(&specs[..], std::slice::from_ref).iter().flat_map(|spec| &spec.options);
        let secrets = options.filter(|option| option.kind == Kind::Secret);
        declared.extend(secrets.map(|option| format!("{prefix}{}", option.name)));
    };
    add("connector.class", "", plugins.connectors().map(|(_, spec)| spec).collect());
    for choice in ["value.converter", "key.converter"] {
        add(choice, &format!("{choice}."), plugins.formats().collect());
    }
    for choice in settings.keys().filter(|key| key.starts_with("transforms.") && key.ends_with(".type")) {
        add(choice, choice.trim_end_matches("type"), plugins.transforms().collect());
    }
    declared
}

#[cfg(test)]
mod tests {
    use tidewire_sdk::{Config, Decoder, Encoder, Format, Opt, Result, Secret, TaskInfo};

    use super::*;

    struct Sealed;

    impl Format for Sealed {
        fn spec(&self) -> Spec {
            Spec::new("sealed", "").option(&Opt::<Secret>::new("pin", "")).option(&Opt::<Secret>::new("vault.*", ""))
        }

        fn encoder(&self, _: &Config, _: &TaskInfo) -> Result<Box<dyn Encoder>> {
            unreachable!()
        }

        fn decoder(&self, _: &Config, _: &TaskInfo) -> Result<Box<dyn Decoder>> {
            unreachable!()
        }
    }

    #[test]
    fn declared_secrets_are_masked_in_a_config_that_is_invalid() {
        let site = Site::from(Plugins::default().with_format(Sealed));
        for format in ["sealed", "${env:FORMAT}"] {
            let config = |secret| {
                let pairs = [
                    ("pin", "of no plugin"),
                    ("value.converter", format),
                    ("value.converter.pin", secret),
                    ("value.converter.vault.id", secret),
                ];
                Settings::from(pairs.map(|(key, value): (&str, &str)| (key.to_owned(), value.to_owned())))
            };
            assert_eq!(Masking { is_on: true }.apply(&site, config("1234")), config(MASK));
        }
    }
}
