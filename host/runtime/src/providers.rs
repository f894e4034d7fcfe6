//! Kafka's config providers: `${name:path:key}` in a value stands for something that the worker can read.
//!
//! Anyone who can post a config could otherwise read any of the worker's files and variables. So a connector's references
//! reach only what a provider's allow-list names, and nothing if it has none. The worker's own properties are trusted.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use tidewire_sdk::{Config, Error, Fault, Finding, Opt, Pattern, Settings, Spec};

use crate::prefixes::{prefixed, take_prefixed};
use crate::text::{decode_text, parse_properties, read_small_file};

pub const PROVIDERS: Opt<Vec<String>> =
    Opt::new("config.providers", "Names for use in `${name:path:key}`, with commas between.");
pub const OF_PROVIDERS: Opt<String> = Opt::new(
    "config.providers.*",
    "`<name>.class` is Kafka's `FileConfigProvider`, `DirectoryConfigProvider` or `EnvVarConfigProvider`. Connectors reach \
     only `<name>.param.allowed.paths` or `<name>.param.allowlist.pattern`.",
);
const CLASS: Opt<String> = Opt::new("class", "The provider's Java class.").required();
const PATHS: Opt<Vec<String>> = Opt::new("param.allowed.paths", "");
const VARIABLES: Opt<Pattern> = Opt::new("param.allowlist.pattern", "");

/// A shorter one would turn up by chance all over a message.
const SHORTEST_HIDDEN: usize = 3;
/// A message may have cut a value short, so this much of its beginning is enough to know it by.
const TELLING_BYTES: usize = 24;
const MOST_REFERENCES: usize = 1000;
const MOST_RESOLVED_BYTES: usize = 4 << 20;

static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([^{}:]*):(?:([^}:]*):)?([^}]*)\}").expect("it is a regular expression"));

/// Whether the whole of a value is one.
pub fn is_reference(value: &str) -> bool {
    REFERENCE.find(value).is_some_and(|found| found.len() == value.trim().len())
}

#[derive(Clone)]
enum Provider {
    File(Vec<PathBuf>),
    Directory(Vec<PathBuf>),
    Environment(Option<Pattern>),
    /// A Java class, which does no harm while nothing refers to it.
    Foreign,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    Operator,
    Client,
}

#[derive(Clone, Default)]
pub struct Providers(BTreeMap<String, Provider>);

/// Each value that was put in, and its reference. The longest are first.
#[derive(Default)]
pub struct Resolved(Vec<(String, String)>);

impl Providers {
    pub fn read(settings: &Settings) -> Result<Self, Vec<Finding>> {
        let read = |name: String| {
            let prefix = format!("config.providers.{name}.");
            let provider = Provider::read(take_prefixed(&mut settings.clone(), &prefix));
            Ok((name, provider.map_err(|findings| Vec::from_iter(prefixed(&prefix, "", findings)))?))
        };
        let names = Config::new(settings.clone()).get(&PROVIDERS).unwrap_or_default();
        names.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }

    /// As in Kafka, what names no provider stays as it is.
    pub fn resolve(&self, settings: &mut Settings, author: Author) -> Result<Resolved, Vec<Finding>> {
        let (mut resolved, mut findings, mut bytes) = (Vec::new(), Vec::new(), 0);
        for (key, value) in settings.iter_mut().filter(|(_, value)| value.contains("${")) {
            let replace = |found: &Captures<'_>| {
                let (reference, path) = (found[0].to_owned(), found.get(2).map_or("", |path| path.as_str()));
                let Some(provider) = self.0.get(&found[1]).filter(|_| findings.len() < 10) else { return reference };
                let is_within_limits = resolved.len() < MOST_REFERENCES && bytes < MOST_RESOLVED_BYTES;
                let too_many = || {
                    Err(format!(
                        "a config may have {MOST_REFERENCES} references, of {MOST_RESOLVED_BYTES} bytes in all"
                    ))
                };
                match if is_within_limits { provider.get(path, &found[3], author) } else { too_many() } {
                    Ok(value) => {
                        bytes += value.len();
                        resolved.push((value.trim().to_owned(), reference));
                        value
                    }
                    Err(why) => {
                        findings.push(Finding::new(key, format!("cannot resolve {reference:.300}: {why}")));
                        reference
                    }
                }
            };
            *value = REFERENCE.replace_all(value, replace).into_owned();
        }
        resolved.retain(|(value, _)| value.len() >= SHORTEST_HIDDEN);
        resolved.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        if findings.is_empty() { Ok(Resolved(resolved)) } else { Err(findings) }
    }

    pub fn has_provider_of(&self, value: &str) -> bool {
        is_reference(value) && REFERENCE.captures(value).is_some_and(|found| self.0.contains_key(&found[1]))
    }

    /// Whether a connector may name this file.
    pub fn allow(&self, path: &Path) -> bool {
        self.0.values().any(|provider| match provider {
            Provider::File(roots) | Provider::Directory(roots) => is_under(path, roots),
            Provider::Environment(_) | Provider::Foreign => false,
        })
    }
}

impl Provider {
    fn read(settings: Settings) -> Result<Self, Vec<Finding>> {
        let findings = Spec::new("", "").option(&CLASS).option(&PATHS).option(&VARIABLES).check(&settings);
        let config = Config::new(settings);
        let roots = || config.get(&PATHS).into_iter().flatten().map(PathBuf::from).collect();
        let provider = match config.get(&CLASS).unwrap_or_default().to_lowercase().rsplit('.').next() {
            Some("fileconfigprovider") => Self::File(roots()),
            Some("directoryconfigprovider") => Self::Directory(roots()),
            Some("envvarconfigprovider") => Self::Environment(config.get(&VARIABLES).ok()),
            Some("") | None => return Err(findings),
            Some(_) => return Ok(Self::Foreign),
        };
        if findings.is_empty() { Ok(provider) } else { Err(findings) }
    }

    fn get(&self, path: &str, key: &str, author: Author) -> Result<String, String> {
        let read = |path: &Path, roots: &[PathBuf]| match author == Author::Operator || is_under(path, roots) {
            true => read_small_file(path),
            false => Err("it is outside the provider's param.allowed.paths. Add its directory there".into()),
        };
        match self {
            Self::File(roots) => {
                parse_properties(&read(Path::new(path), roots)?)?.remove(key).ok_or("the file has no such key".into())
            }
            Self::Directory(roots) => {
                let bytes = read(&Path::new(path).join(key), roots)?;
                // Editors and `echo` end a file with one.
                Ok(decode_text(&bytes)?.trim_end_matches(['\r', '\n']).to_owned())
            }
            Self::Environment(allowed)
                if author == Author::Operator || allowed.as_ref().is_some_and(|all| all.matches(key)) =>
            {
                std::env::var(key).map_err(|_| "the worker has no such variable in UTF-8".into())
            }
            Self::Foreign => {
                Err("only FileConfigProvider, DirectoryConfigProvider and EnvVarConfigProvider are supported. For \
                 another store, have its agent write the secrets to files"
                    .into())
            }
            Self::Environment(_) => Err("it is outside the provider's param.allowlist.pattern. Add it there".into()),
        }
    }
}

/// Both as it is written and after its links, so that the answer says nothing of files elsewhere.
fn is_under(path: &Path, roots: &[PathBuf]) -> bool {
    let is_plain = !path.components().any(|part| part == Component::ParentDir);
    let stays_inside =
        |real: PathBuf| roots.iter().any(|root| root.canonicalize().is_ok_and(|root| real.starts_with(root)));
    is_plain && roots.iter().any(|root| path.starts_with(root)) && path.canonicalize().map_or(true, stays_inside)
}

impl Resolved {
    /// Puts the references back in a message.
    pub fn hide(&self, mut text: &str) -> String {
        let mut hidden = String::new();
        let first_in = |text: &str| {
            let found = self.0.iter().filter_map(|(value, reference)| {
                Some((text.find(&value[..value.floor_char_boundary(TELLING_BYTES)])?, value, reference))
            });
            found.min_by_key(|(start, ..)| *start)
        };
        while let Some((start, value, reference)) = first_in(text) {
            hidden.extend([&text[..start], reference]);
            let shown = text[start..].chars().zip(value.chars()).take_while(|(a, b)| a == b);
            text = &text[start + shown.map(|(character, _)| character.len_utf8()).sum::<usize>()..];
        }
        hidden + text
    }

    pub fn hide_in(&self, error: Error) -> Error {
        match error {
            Error::Retry(fault) => Error::Retry(self.hide_in_fault(&fault)),
            Error::Stop(fault) => Error::Stop(self.hide_in_fault(&fault)),
        }
    }

    pub fn hide_in_fault(&self, fault: &Fault) -> Fault {
        Fault::new(self.hide(&fault.cause), self.hide(&fault.remedy))
    }

    pub fn hide_in_findings(&self, findings: Vec<Finding>) -> Vec<Finding> {
        findings.into_iter().map(|Finding { key, message }| Finding::new(key, self.hide(&message))).collect()
    }
}
