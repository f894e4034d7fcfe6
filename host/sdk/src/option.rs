//! An option is declared once. Parsing, validation, the REST definition and the reference all come from here.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use regex::Regex;

/// What a tool that builds a form needs to know of an option's type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    #[default]
    Text,
    Secret,
    Number,
    Bool,
    Duration,
    Size,
    Pattern,
    List,
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub documentation: &'static str,
    pub default: Option<&'static str>,
    pub required: bool,
    /// The words that it may be, in any letter case. Empty if it is free.
    pub choices: &'static [&'static str],
    /// The least and the most, for a number.
    pub range: (u64, u64),
    pub(crate) check: fn(&Definition, &str) -> Result<(), String>,
}

/// An option whose value is a `T`. A name that ends in `*` accepts every key with that beginning.
///
/// ```
/// # use tidewire_sdk::*;
/// const PORT: Opt<u64> = Opt::new("port", "The server's port.").default("3306").range(1, 65_535);
///
/// let spec = Spec::new("example", "An example.").option(&PORT);
/// assert_eq!(Config::default().get(&PORT), Ok(3306));
/// assert_eq!(spec.check(&Settings::from([("port".into(), "0".into())])).len(), 1);
/// ```
pub struct Opt<T> {
    pub definition: Definition,
    value: PhantomData<fn() -> T>,
}

impl<T: OptionValue> Opt<T> {
    pub const fn new(name: &'static str, documentation: &'static str) -> Self {
        let definition = Definition {
            name,
            kind: T::KIND,
            documentation,
            default: None,
            required: false,
            choices: &[],
            range: (0, u64::MAX),
            check: |definition, text| T::parse(definition, text).map(drop),
        };
        Self { definition, value: PhantomData }
    }

    #[must_use]
    pub const fn default(mut self, text: &'static str) -> Self {
        self.definition.default = Some(text);
        self
    }

    #[must_use]
    pub const fn required(mut self) -> Self {
        self.definition.required = true;
        self
    }

    /// In bytes for a size, and in milliseconds for a duration.
    #[must_use]
    pub const fn range(mut self, least: u64, most: u64) -> Self {
        self.definition.range = (least, most);
        self
    }

    /// The same option under another name, with no default.
    #[must_use]
    pub const fn renamed(&self, name: &'static str, documentation: &'static str) -> Self {
        Self { definition: Definition { name, documentation, default: None, ..self.definition }, value: PhantomData }
    }

    pub const fn name(&self) -> &'static str {
        self.definition.name
    }
}

impl Opt<&'static str> {
    /// One of `choices`, of which the first is the default.
    pub const fn choice(name: &'static str, choices: &'static [&'static str], documentation: &'static str) -> Self {
        let mut option = Self::new(name, documentation).default(choices[0]);
        option.definition.choices = choices;
        option
    }
}

pub trait OptionValue: Sized {
    const KIND: Kind;

    /// The error says what was expected. It never repeats the text, which may be a misplaced secret.
    fn parse(definition: &Definition, text: &str) -> Result<Self, String>;
}

impl OptionValue for String {
    const KIND: Kind = Kind::Text;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        Ok(text.trim().to_owned())
    }
}

impl OptionValue for &'static str {
    const KIND: Kind = Kind::Text;

    fn parse(definition: &Definition, text: &str) -> Result<Self, String> {
        let chosen = definition.choices.iter().find(|choice| choice.eq_ignore_ascii_case(text.trim()));
        chosen.copied().ok_or_else(|| format!("expected one of {}", definition.choices.join(", ")))
    }
}

impl OptionValue for bool {
    const KIND: Kind = Kind::Bool;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        text.trim().to_ascii_lowercase().parse().map_err(|_| "expected true or false".to_owned())
    }
}

impl OptionValue for u64 {
    const KIND: Kind = Kind::Number;

    fn parse(definition: &Definition, text: &str) -> Result<Self, String> {
        within(definition, text.trim().parse().map_err(|_| "expected a whole number that is not negative")?, "")
    }
}

impl OptionValue for Duration {
    const KIND: Kind = Kind::Duration;

    fn parse(definition: &Definition, text: &str) -> Result<Self, String> {
        const YEAR_IN_MILLIS: u64 = 365 * 86_400_000;
        let millis = quantity(text, |unit| match unit {
            "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => Some(1),
            "s" | "sec" | "secs" | "second" | "seconds" => Some(1000),
            "m" | "min" | "mins" | "minute" | "minutes" => Some(60_000),
            "h" | "hour" | "hours" => Some(3_600_000),
            "d" | "day" | "days" => Some(86_400_000),
            _ => None,
        });
        let millis = millis.filter(|&millis| millis <= YEAR_IN_MILLIS);
        let millis = millis.ok_or("expected a duration of up to a year, such as 500ms, 30s or 1 hour")?;
        within(definition, millis, " ms").map(Self::from_millis)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteSize(pub u64);

impl OptionValue for ByteSize {
    const KIND: Kind = Kind::Size;

    fn parse(definition: &Definition, text: &str) -> Result<Self, String> {
        let bytes = quantity(text, |unit| match unit {
            "" | "b" | "bytes" => Some(1),
            "k" | "kb" | "kib" => Some(1 << 10),
            "m" | "mb" | "mib" => Some(1 << 20),
            "g" | "gb" | "gib" => Some(1 << 30),
            _ => None,
        });
        within(definition, bytes.ok_or("expected a size such as 512kb, 64mb or 1gb")?, " bytes").map(Self)
    }
}

impl OptionValue for Vec<String> {
    const KIND: Kind = Kind::List;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect())
    }
}

/// Text that is kept exactly as typed, and never printed.
#[derive(Clone, Default)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

impl OptionValue for Secret {
    const KIND: Kind = Kind::Secret;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

/// A regular expression that must match the whole of a name, as in Java.
#[derive(Clone, Debug)]
pub struct Pattern {
    typed: String,
    anchored: Regex,
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        self.anchored.is_match(name)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.typed)
    }
}

impl OptionValue for Pattern {
    const KIND: Kind = Kind::Pattern;

    fn parse(_: &Definition, text: &str) -> Result<Self, String> {
        let typed = text.trim();
        // Alone first, or `a)|(b` would slip out of the anchors.
        match Regex::new(typed).and_then(|_| Regex::new(&format!("^(?:{typed})$"))) {
            Ok(anchored) => Ok(Self { typed: typed.to_owned(), anchored }),
            Err(error) => {
                let error = error.to_string();
                let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Err(format!("expected a regular expression, such as orders_.* ({reason})"))
            }
        }
    }
}

/// A whole number times its unit.
fn quantity(text: &str, unit: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, name) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    number.parse::<u64>().ok()?.checked_mul(unit(name.trim())?)
}

fn within(definition: &Definition, number: u64, unit: &str) -> Result<u64, String> {
    match definition.range {
        (least, most) if (least..=most).contains(&number) => Ok(number),
        (least, u64::MAX) => Err(format!("expected at least {least}{unit}")),
        (least, most) => Err(format!("expected {least} to {most}{unit}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse<T: OptionValue>(text: &str) -> Option<T> {
        T::parse(&Opt::<T>::new("option", "").definition, text).ok()
    }

    #[test]
    fn quantities_are_read_as_people_type_them() {
        for (text, millis) in [("500ms", 500), ("1s", 1000), (" 1 Hour ", 3_600_000), ("250", 250), ("2 min", 120_000)]
        {
            assert_eq!(parse(text), Some(Duration::from_millis(millis)));
        }
        for text in ["", "s", "-1s", "1.5s", "1 month", "99999999999999999d"] {
            assert_eq!(parse::<Duration>(text), None, "{text}");
        }
        assert_eq!(parse("64 MB"), Some(ByteSize(64 << 20)));
        assert_eq!(parse(" True"), Some(true));
    }

    #[test]
    fn a_pattern_matches_whole_names_only() {
        let pattern: Pattern = parse("orders|users").unwrap();
        assert!(pattern.matches("users"));
        assert!(!pattern.matches("orders_old") && !pattern.matches("old_users"));
        assert!(parse::<Pattern>("a)|(b").is_none());
    }
}
