//! Choosing a connector's formats, from its own keys, its plugin's defaults and the worker's.

use tidewire_sdk::{Finding, Settings};

use super::keys::{FORMAT, FORMAT_PREFIX, KEY_FORMAT, KEY_FORMAT_PREFIX, OptionGroup};
use crate::formats::{Chosen, Formats};
use crate::prefixes::take_prefixed;
use crate::site::Site;

/// Java's converters pass over each other's options, so configs often have some that are left over.
const OF_JAVA_CONVERTERS: &[&str] = &[
    "schemas.enable",
    "schemas.cache.size",
    "schema.registry.url",
    "basic.auth.credentials.source",
    "basic.auth.user.info",
    "enhanced.avro.schema.support",
    "connect.meta.data",
];

/// A format's name, and its options.
type Choice = Option<(String, Settings)>;

/// Takes the formats' options out of `own`, and adds their groups. Each format gets those of `defaults` that it has.
pub fn read(
    site: &Site,
    own: &mut Settings,
    defaults: &Settings,
    groups: &mut Vec<OptionGroup>,
) -> Result<Formats, Vec<Finding>> {
    // In Kafka Connect a converter never speaks for keys, and here a format does.
    let keys_follow = named(own, FORMAT.name()).is_some_and(|name| !name.ends_with("Converter"));
    let mut strays = Vec::new();
    let mut choose = |key: &str, prefix: &str, inherits: bool| -> (Choice, Settings) {
        let options = take_prefixed(own, prefix);
        match (named(own, key), named(&site.converters, key).filter(|_| inherits)) {
            (Some(name), _) => (Some((name, Settings::new())), options),
            (None, Some(name)) => {
                // Kafka Connect would ignore these, and to obey them could send the worker's secrets to another host.
                let inherited = take_prefixed(&mut site.converters.clone(), prefix);
                let differing = options
                    .iter()
                    .filter(|(option, value)| !value.trim().is_empty() && inherited.get(*option) != Some(value));
                let message =
                    format!("the worker's {key} is used as it is. Give this connector its own {key}, or remove this");
                strays.extend(differing.map(|(option, _)| Finding::new(format!("{prefix}{option}"), &message)));
                (Some((name, inherited)), Settings::new())
            }
            (None, None) => (None, options),
        }
    };
    let (value, of_values) = choose(FORMAT.name(), FORMAT_PREFIX, true);
    let (key, of_keys) = choose(KEY_FORMAT.name(), KEY_FORMAT_PREFIX, !keys_follow);
    if !strays.is_empty() {
        return Err(strays);
    }
    if key.is_none() && !of_keys.is_empty() {
        let message = "missing, though it has options. Without it, keys follow value.converter";
        return Err(vec![Finding::new(KEY_FORMAT.name(), message)]);
    }
    let value = value.or(FORMAT.definition.default.map(|name| (name.to_owned(), Settings::new())));
    let [value, key] = [(value, of_values), (key, of_keys)]
        .map(|(choice, own)| choice.map(|(name, inherited)| (name, inherited.into_iter().chain(own).collect())));
    // One encoder for both is faster.
    let key = key.filter(|key| Some(key) != value.as_ref());

    let mut read = |choice: Choice, key: &str, prefix: &str| {
        let Some((name, mut settings)) = choice else { return Ok(None) };
        if let Some(spec) = site.plugins.format(&name).map(|format| format.spec()) {
            for (key, value) in defaults.iter().filter(|(key, _)| spec.options.iter().any(|option| option.name == *key))
            {
                settings.entry(key.clone()).or_insert_with(|| value.clone());
            }
            if name.ends_with("Converter") {
                settings.retain(|key, _| {
                    !OF_JAVA_CONVERTERS.contains(&&**key) || spec.options.iter().any(|option| option.name == key)
                });
            }
            groups.push(OptionGroup { prefix: prefix.into(), spec });
        }
        Chosen::read(&site.plugins, key, &name, prefix, settings).map(Some)
    };
    match (read(value, FORMAT.name(), FORMAT_PREFIX), read(key, KEY_FORMAT.name(), KEY_FORMAT_PREFIX)) {
        (Ok(Some(value)), Ok(key)) => Ok(Formats { value, key }),
        (value, key) => Err(value.err().into_iter().chain(key.err()).flatten().collect()),
    }
}

fn named(settings: &Settings, key: &str) -> Option<String> {
    settings.get(key).map(|name| name.trim().to_owned()).filter(|name| !name.is_empty())
}
