//! A plugin's declared options, and a user's values for them.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Definition, Error, Opt, OptionValue, Result};

/// Keys and values as the user gave them.
pub type Settings = BTreeMap<String, String>;

/// Something wrong with one key.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Finding {
    pub key: String,
    pub message: String,
}

impl Finding {
    pub fn new(key: impl Into<String>, message: impl ToString) -> Self {
        Self { key: key.into(), message: message.to_string() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.message)
    }
}

/// A plugin's names and options.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Spec {
    pub name: &'static str,
    pub aliases: Vec<&'static str>,
    pub summary: &'static str,
    /// For the list of plugins. By default, the program's.
    pub version: Option<&'static str>,
    pub options: Vec<Definition>,
    /// Keys that users bring from other tools and that cannot work here, each with what to do instead.
    /// One that ends in `*` stands for all with that beginning, except those that are options.
    pub refused: Vec<(&'static str, &'static str)>,
}

impl Spec {
    pub fn new(name: &'static str, summary: &'static str) -> Self {
        Self { name, aliases: Vec::new(), summary, version: None, options: Vec::new(), refused: Vec::new() }
    }

    #[must_use]
    pub fn version(self, version: &'static str) -> Self {
        Self { version: Some(version), ..self }
    }

    #[must_use]
    pub fn alias(mut self, name: &'static str) -> Self {
        self.aliases.push(name);
        self
    }

    #[must_use]
    pub fn option<T>(mut self, option: &Opt<T>) -> Self {
        self.options.push(option.definition);
        self
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.aliases.iter().chain([&self.name]).any(|own| own.eq_ignore_ascii_case(name.trim()))
    }

    /// Whether it is an option, or one of the keys that are refused by name.
    #[doc(hidden)]
    pub fn knows(&self, key: &str) -> bool {
        self.takes(key) || self.remedy_for(key).is_some()
    }

    fn takes(&self, key: &str) -> bool {
        self.options.iter().any(|option| stands_for(option.name, key))
    }

    fn remedy_for(&self, refused: &str) -> Option<&str> {
        self.refused.iter().find(|(name, _)| stands_for(name, refused)).map(|(_, remedy)| &**remedy)
    }

    /// Every unknown key, missing option and unreadable value.
    pub fn check(&self, settings: &Settings) -> Vec<Finding> {
        let names = || self.options.iter().map(|option| option.name);
        let unknown = settings.keys().filter(|key| !self.takes(key)).map(|key| {
            if let Some(remedy) = self.remedy_for(key) {
                return Finding::new(key, format!("not supported. {remedy}"));
            }
            let hint = did_you_mean(key, names()).unwrap_or("Remove it; `tidewire options` lists the keys".into());
            Finding::new(key, format!("unknown key. {hint}"))
        });
        let invalid = self.options.iter().filter_map(|option| match given(settings, option) {
            Some(text) => (option.check)(option, text).err().map(|expected| Finding::new(option.name, expected)),
            None => option.required.then(|| Finding::new(option.name, format!("missing. {}", option.documentation))),
        });
        unknown.chain(invalid).collect()
    }
}

fn stands_for(name: &str, key: &str) -> bool {
    name.strip_suffix('*').map_or(name == key, |beginning| key.starts_with(beginning))
}

/// A blank value counts as not given, as forms send them.
fn given<'a>(settings: &'a Settings, option: &Definition) -> Option<&'a str> {
    let blank = |text: &str| if option.kind == crate::Kind::Secret { text.is_empty() } else { text.trim().is_empty() };
    settings.get(option.name).map(String::as_str).filter(|text| !blank(text))
}

/// A question that names the nearest of `known`, if any is near.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let typed: String = typed.trim().to_lowercase().chars().take(100).collect();
    let likeness = |name: &str| {
        let spelling = strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase());
        // `host` for `hostname`, or Debezium's `database.port` for `port`.
        let contained = typed.len() > 3 && name.starts_with(&typed) || typed.ends_with(&format!(".{name}"));
        if contained { spelling.max(0.7) } else { spelling }
    };
    let (score, nearest) = known.into_iter().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score >= 0.6).then(|| format!("Did you mean '{nearest}'?"))
}

/// Settings, read through their declarations. The host has checked them against the plugin's [`Spec`].
#[derive(Clone, Default)]
pub struct Config(pub(crate) Settings);

impl Config {
    pub fn new(settings: Settings) -> Self {
        Self(settings)
    }

    /// The same, but for one key.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<String>) -> Self {
        self.0.insert(key.to_owned(), value.into());
        self
    }

    /// The keys that the user gave for an option, of which there can be several if its name ends in `*`.
    pub fn keys_for<'a>(&'a self, option: &'a Definition) -> impl Iterator<Item = &'a str> {
        let given = self.0.iter().filter(|(key, value)| stands_for(option.name, key) && !value.trim().is_empty());
        given.map(|(key, _)| key.as_str())
    }

    /// What the user gave for an option, even if it is blank.
    pub fn as_typed<T>(&self, option: &Opt<T>) -> Option<&str> {
        self.0.get(option.definition.name).map(String::as_str)
    }

    /// The value, or else the default, or else `None`.
    pub fn optional<T: OptionValue>(&self, option: &Opt<T>) -> Result<Option<T>> {
        let text = given(&self.0, &option.definition).or(option.definition.default);
        text.map(|text| T::parse(&option.definition, text))
            .transpose()
            .map_err(|expected| Error::stop(format!("{}: {expected}", option.name()), "Correct the config"))
    }

    /// The same, with a fault laid to the option.
    pub fn checked<T: OptionValue>(&self, option: &Opt<T>) -> Result<Option<T>, Finding> {
        self.optional(option).map_err(|error| Finding::new(option.name(), error))
    }

    /// The value of an option that is required or has a default.
    pub fn get<T: OptionValue>(&self, option: &Opt<T>) -> Result<T> {
        self.optional(option)?
            .ok_or_else(|| Error::stop(format!("{} is missing", option.name()), "Add it to the config"))
    }

    /// The same, with a fault laid to the option.
    pub fn needed<T: OptionValue>(&self, option: &Opt<T>) -> Result<T, Finding> {
        self.get(option).map_err(|error| Finding::new(option.name(), error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTNAME: Opt<String> = Opt::new("hostname", "The server.").required();
    const PORT: Opt<u64> = Opt::new("port", "Its port.").range(1, 65_535);

    fn findings(settings: &[(&str, &str)]) -> Vec<String> {
        let settings = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        Spec::new("test", "").option(&HOSTNAME).option(&PORT).check(&settings).iter().map(Finding::to_string).collect()
    }

    #[test]
    fn an_unknown_key_is_matched_to_the_nearest() {
        for typed in ["hostnmae", "HostName", "host", "database.hostname", " hostname"] {
            let expected = format!("{typed}: unknown key. Did you mean 'hostname'?");
            assert_eq!(findings(&[("hostname", "db"), (typed, "db")]), [expected]);
        }
        assert!(findings(&[("hostname", "db"), ("colour", "red")])[0].contains("Remove it"));
    }

    #[test]
    fn every_fault_is_reported_and_no_value_is_repeated() {
        assert_eq!(
            findings(&[("hostname", " "), ("port", "hunter2")]),
            ["hostname: missing. The server.", "port: expected a whole number that is not negative"]
        );
    }
}
