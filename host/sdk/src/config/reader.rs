//! Reading the values that a user gave.

use super::issue::ConfigIssue;
use super::option::{Definition, Opt, OptionValue};
use super::spec::{Settings, given_value, matches_key};
use crate::error::{Error, Result};

/// A user's settings, which a plugin reads through its [`Opt`]s. The host has checked them against the plugin's
/// [`Spec`](crate::Spec).
///
/// A blank value counts as not given. Choose a getter by whether the option always has a value, and by the type of
/// error that you need:
///
/// | | Required, or has a default | May have no value |
/// |---|---|---|
/// | An [`Error`], to stop a task | [`get`](Self::get) | [`get_optional`](Self::get_optional) |
/// | A [`ConfigIssue`], for validation | [`validate`](Self::validate) | [`validate_optional`](Self::validate_optional) |
#[derive(Clone, Default)]
pub struct Config(pub(crate) Settings);

impl Config {
    pub fn new(settings: Settings) -> Self {
        Self(settings)
    }

    /// Returns the config with `key` set to `value`.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<String>) -> Self {
        self.0.insert(key.to_owned(), value.into());
        self
    }

    /// Returns the keys that the user gave for an option. There can be several if the option's name ends in `*`.
    pub fn keys_for<'a>(&'a self, option: &'a Definition) -> impl Iterator<Item = &'a str> {
        let given = self
            .0
            .iter()
            .filter(|(key, value)| matches_key(option.name, key) && !value.trim().is_empty());
        given.map(|(key, _)| key.as_str())
    }

    /// Returns the text that the user gave for a key, such as one that [`keys_for`](Self::keys_for) has returned.
    pub fn value_of(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Returns the text that the user gave for an option, even if it is blank. It ignores the option's default.
    pub fn raw_value<T>(&self, option: &Opt<T>) -> Option<&str> {
        self.0.get(option.definition.name).map(String::as_str)
    }

    /// Returns the value of an option that is required or has a default.
    pub fn get<T: OptionValue>(&self, option: &Opt<T>) -> Result<T> {
        let value = self.get_optional(option)?;
        value.ok_or_else(|| Error::stop(format!("{} is missing", option.name()), "Add it to the config"))
    }

    /// Returns the value of an option, or else its default, or else `None`.
    pub fn get_optional<T: OptionValue>(&self, option: &Opt<T>) -> Result<Option<T>> {
        let Some(text) = given_value(&self.0, &option.definition).or(option.definition.default) else {
            return Ok(None);
        };
        match T::parse(&option.definition, text) {
            Ok(value) => Ok(Some(value)),
            Err(expected) => Err(Error::stop(
                format!("{}: {expected}", option.name()),
                "Correct the config",
            )),
        }
    }

    /// Works like [`get`](Self::get), but reports a failure as an issue with the option's key.
    pub fn validate<T: OptionValue>(&self, option: &Opt<T>) -> Result<T, ConfigIssue> {
        self.get(option).map_err(|error| ConfigIssue::new(option.name(), error))
    }

    /// Works like [`get_optional`](Self::get_optional), but reports a failure as an issue with the option's key.
    pub fn validate_optional<T: OptionValue>(&self, option: &Opt<T>) -> Result<Option<T>, ConfigIssue> {
        self.get_optional(option)
            .map_err(|error| ConfigIssue::new(option.name(), error))
    }
}
