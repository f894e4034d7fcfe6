//! Taking JSON apart. Values stay borrowed from the message, and numbers keep their digits.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tidewire_sdk::{Fault, Message};

/// The most that a MySQL or OceanBase table can have.
pub const MAX_COLUMNS: usize = 4096;

/// A string that is borrowed unless it has escapes.
#[derive(Default, Deserialize, PartialEq)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A member that is missing or null is `None`.
pub type Member<'a> = Option<&'a RawValue>;

pub type Object<'a> = Vec<(Text<'a>, &'a RawValue)>;

pub fn unreadable(format: &str, why: impl fmt::Display) -> Fault {
    Fault::new(
        format!("it is not {format}: {:.200}", why.to_string()),
        "Correct the message, or set value.converter to its format",
    )
}

pub fn bad_member(name: &str, why: impl fmt::Display) -> Fault {
    let remedy = "Correct the message, or set value.converter to its format";
    Fault::new(format!("field {name}: {:.200}", why.to_string()), remedy)
}

/// For a member that says what a message is.
pub fn unknown_kind(name: &str, kind: &str) -> Fault {
    if kind.is_empty() {
        bad_member(name, "it is missing")
    } else {
        bad_member(name, format_args!("'{kind}' is not known"))
    }
}

/// A message's value, unless that is null, blank or JSON's null.
#[inline]
pub fn content<'a>(message: &Message<'a>) -> Option<&'a [u8]> {
    let bytes = message.value?;
    Some(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii())
        .filter(|text| !matches!(*text, b"" | b"null"))
}

/// A whole key or value, which must be an object.
#[inline]
pub fn parse<'a, T: Deserialize<'a>>(format: &str, bytes: &'a [u8]) -> Result<T, Fault> {
    // Checked once here, and not again for each member.
    let text = std::str::from_utf8(bytes).map_err(|error| unreadable(format, error))?;
    if !text.trim_ascii_start().starts_with('{') {
        return Err(unreadable(format, "it is no JSON object"));
    }
    serde_json::from_str(text).map_err(|error| unreadable(format, error))
}

/// A string, or the text of a number or a boolean. It is empty if the member is missing.
#[inline]
pub fn text<'a>(name: &str, member: Member<'a>) -> Result<Cow<'a, str>, Fault> {
    let json = member.map_or("", RawValue::get);
    match json.as_bytes().first() {
        Some(b'"') if json.contains('\\') => serde_json::from_str(json).map_err(|error| bad_member(name, error)),
        Some(b'"') => Ok(json[1..json.len() - 1].into()),
        Some(b'{' | b'[') => Err(bad_member(name, "expected a string")),
        _ => Ok(json.into()),
    }
}

/// A whole number, in quotes or not, that a change can do without. Anything else is 0.
#[inline]
pub fn number<T: std::str::FromStr + Default>(member: Member<'_>) -> T {
    member.and_then(|raw| raw.get().trim_matches('"').parse().ok()).unwrap_or_default()
}

/// An array of names, of which a change can do without.
pub fn names(member: Member<'_>) -> Vec<String> {
    member.and_then(|raw| Vec::deserialize(raw).ok()).unwrap_or_default()
}

pub fn read_object<'a>(name: &str, raw: Member<'a>, into: &mut Object<'a>) -> Result<(), Fault> {
    into.clear();
    raw.map_or(Ok(()), |raw| raw.deserialize_map(Collect(into))).map_err(|error| bad_member(name, error))
}

/// The members of a whole key or value.
pub fn parse_object<'a>(format: &str, bytes: &'a [u8], into: &mut Object<'a>) -> Result<(), Fault> {
    into.clear();
    let mut json =
        serde_json::Deserializer::from_str(std::str::from_utf8(bytes).map_err(|error| unreadable(format, error))?);
    json.deserialize_map(Collect(into)).and_then(|()| json.end()).map_err(|error| unreadable(format, error))
}

/// Removes the member of that name, and returns it.
pub fn take<'a>(object: &mut Object<'a>, name: &str) -> Member<'a> {
    let index = object.iter().rposition(|member| member.0.0 == name)?;
    Some(object.remove(index).1)
}

struct Collect<'a, 'o>(&'o mut Object<'a>);

impl<'a> Visitor<'a> for Collect<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut members: A) -> Result<(), A::Error> {
        // A few members of a row may be about it.
        const SPARE: usize = 32;
        while let Some(member) = members.next_entry()? {
            if self.0.len() == MAX_COLUMNS + SPARE {
                return Err(A::Error::custom(format_args!("it has more than {MAX_COLUMNS} columns")));
            }
            self.0.push(member);
        }
        Ok(())
    }
}
