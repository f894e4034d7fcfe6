//! Taking JSON apart. Values stay borrowed from the message, and numbers keep their digits.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use tidewire_sdk::{Fault, Message};

use super::scan::{Raw, Scanner, Stop};

/// The most that a MySQL or OceanBase table can have.
pub const MAX_COLUMNS: usize = 4096;

/// A member that is missing or null is `None`.
pub type Member<'a> = Option<Raw<'a>>;

/// A name is borrowed unless it has escapes.
pub type Object<'a> = Vec<(Cow<'a, str>, Raw<'a>)>;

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

/// Checked once, and not again for each member.
#[inline]
fn utf8<'a>(format: &str, bytes: &'a [u8]) -> Result<&'a str, Fault> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| unreadable(format, error))
}

/// A whole key or value, which must be an object.
#[inline]
pub fn parse<'a, T: Deserialize<'a>>(format: &str, bytes: &'a [u8]) -> Result<T, Fault> {
    let text = utf8(format, bytes)?;
    if !text.trim_ascii_start().starts_with('{') {
        return Err(unreadable(format, "it is no JSON object"));
    }
    serde_json::from_str(text).map_err(|error| unreadable(format, error))
}

/// The same, for `read` to take its members one by one.
#[inline]
pub fn scan<'a>(
    format: &str,
    bytes: &'a [u8],
    read: impl FnMut(&mut Scanner<'a>, Cow<'a, str>) -> Result<(), Stop>,
) -> Result<(), Fault> {
    Scanner::whole_object(utf8(format, bytes)?, read).map_err(|why| unreadable(format, why))
}

/// A string, or the text of a number or a boolean. It is empty if the member is missing.
#[inline]
pub fn text<'a>(name: &str, member: Member<'a>) -> Result<Cow<'a, str>, Fault> {
    let json = member.map_or("", Raw::get);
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
    member.and_then(|raw| raw.parse().ok()).unwrap_or_default()
}

pub fn read_object<'a>(name: &str, raw: Member<'a>, into: &mut Object<'a>) -> Result<(), Fault> {
    into.clear();
    raw.map_or(Ok(()), |raw| Scanner::whole_object(raw.get(), collect(into))).map_err(|why| bad_member(name, why))
}

/// The members of a whole key or value.
pub fn parse_object<'a>(format: &str, bytes: &'a [u8], into: &mut Object<'a>) -> Result<(), Fault> {
    scan(format, bytes, collect(into))
}

/// Removes the member of that name, and returns it.
pub fn take<'a>(object: &mut Object<'a>, name: &str) -> Member<'a> {
    let index = object.iter().rposition(|member| member.0 == name)?;
    Some(object.remove(index).1)
}

/// The next value. If that is an object, its members go into `row`.
#[inline(always)]
pub fn member<'a>(scanner: &mut Scanner<'a>, row: Option<&mut Object<'a>>) -> Result<Member<'a>, Stop> {
    member_by(scanner, row, |scanner, _| scanner.value())
}

/// The same, with `value` to take each member's value.
#[inline(always)]
pub fn member_by<'a>(
    scanner: &mut Scanner<'a>,
    row: Option<&mut Object<'a>>,
    value: impl FnMut(&mut Scanner<'a>, &str) -> Result<Raw<'a>, Stop>,
) -> Result<Member<'a>, Stop> {
    match row.filter(|_| scanner.is_at_object()) {
        Some(row) => scanner.object(collect_by(row, value)).map(Some),
        None => scanner.value().map(unless_null),
    }
}

/// The value of `field`, an object or null. `slot` gives each wanted member its place in [`Seen`] and in the `T`.
#[inline]
pub fn nested<'a, T: Default>(
    scanner: &mut Scanner<'a>,
    field: &str,
    slot: impl for<'t> Fn(&'t mut T, &str) -> Option<(u8, &'t mut Member<'a>)>,
) -> Result<Option<T>, Stop> {
    if !scanner.is_at_object() {
        return member(scanner, None)?
            .map_or(Ok(None), |_| Err(Stop::Unfit(format!("field {field} is no object").into())));
    }
    let (mut own, mut seen) = (T::default(), Seen::default());
    scanner.object(|scanner, name| match slot(&mut own, &name) {
        Some((place, slot)) => {
            seen.note(place, &name).and_then(|()| member(scanner, None)).map(|member| *slot = member)
        }
        None => scanner.value().map(drop),
    })?;
    Ok(Some(own))
}

#[inline(always)]
pub fn unless_null(raw: Raw<'_>) -> Member<'_> {
    Some(raw).filter(|raw| raw.get() != "null")
}

#[inline]
fn collect<'a>(row: &mut Object<'a>) -> impl FnMut(&mut Scanner<'a>, Cow<'a, str>) -> Result<(), Stop> {
    collect_by(row, |scanner, _| scanner.value())
}

/// Empties a row, and adds each member that is scanned to it, with what `value` takes.
#[inline]
fn collect_by<'a>(
    row: &mut Object<'a>,
    mut value: impl FnMut(&mut Scanner<'a>, &str) -> Result<Raw<'a>, Stop>,
) -> impl FnMut(&mut Scanner<'a>, Cow<'a, str>) -> Result<(), Stop> {
    // A few members of a row may be about it.
    const SPARE: usize = 32;
    row.clear();
    move |scanner, name| {
        if row.len() == MAX_COLUMNS + SPARE {
            return Err(Stop::Unfit(format!("it has more than {MAX_COLUMNS} columns").into()));
        }
        value(scanner, &name).map(|raw| row.push((name, raw)))
    }
}

/// A bit for each member that has come.
#[derive(Default)]
pub struct Seen(u16);

impl Seen {
    #[inline(always)]
    pub fn note(&mut self, place: u8, name: &str) -> Result<(), Stop> {
        let earlier = self.0;
        self.0 |= 1 << place;
        if self.0 == earlier { Err(Stop::Unfit(format!("it has field {name} twice").into())) } else { Ok(()) }
    }
}
