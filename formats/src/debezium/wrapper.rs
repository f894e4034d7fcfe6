//! `{"schema": ..., "payload": ...}`, which Kafka Connect puts around a key or a value.

use std::collections::VecDeque;

use tidewire_sdk::Fault;

use crate::json::read::{Object, parse_object, read_object};
use crate::json::scan::Raw;

const FORMAT: &str = "a JSON row";
const KEPT: usize = 32;
const KEPT_BYTES_EACH: usize = 256 << 10;

/// The latest schemas. One is most of its message, and is far quicker to compare than to parse.
#[derive(Default)]
pub struct Wrappers(VecDeque<String>);

impl Wrappers {
    pub fn note<'a>(&mut self, schema: Option<Raw<'a>>) -> Option<&'a str> {
        let text = schema?.get();
        if text.len() <= KEPT_BYTES_EACH && !self.0.iter().any(|known| known == text) {
            self.0.truncate(KEPT - 1);
            self.0.push_front(text.to_owned());
        }
        Some(text)
    }

    /// A known schema, and what is between the payload's name and the last brace.
    #[inline]
    pub fn split<'a>(&self, bytes: &'a [u8]) -> Option<(&'a str, &'a [u8])> {
        let rest = bytes.strip_prefix(br#"{"schema":"#)?;
        let (schema, rest) = rest.split_at(self.0.iter().find(|known| rest.starts_with(known.as_bytes()))?.len());
        Some((std::str::from_utf8(schema).ok()?, rest.strip_prefix(br#","payload":"#)?.strip_suffix(b"}")?))
    }

    /// Reads an object, wrapped or not. Returns its schema, and its text unless it is null.
    pub fn read<'a>(
        &mut self,
        bytes: &'a [u8],
        members: &mut Object<'a>,
    ) -> Result<(Option<&'a str>, Option<&'a [u8]>), Fault> {
        if let Some((schema, payload)) =
            self.split(bytes).filter(|(_, payload)| parse_object(FORMAT, payload, members).is_ok())
        {
            return Ok((Some(schema), Some(payload)));
        }
        parse_object(FORMAT, bytes, members)?;
        let member = |name| members.iter().find(|member| member.0 == name && member.1.get().starts_with(['{', 'n']));
        match (members.len(), member("schema"), member("payload")) {
            (2, Some(schema), Some(payload)) => {
                let [schema, payload] = [schema.1, payload.1].map(|raw| Some(raw).filter(|raw| raw.get() != "null"));
                read_object("payload", payload, members)?;
                Ok((self.note(schema), payload.map(|raw| raw.get().as_bytes())))
            }
            _ => Ok((None, Some(bytes))),
        }
    }

    /// A key may also be wrapped with no schema beside it. Returns its schema.
    pub fn read_key<'a>(&mut self, key: &'a [u8], members: &mut Object<'a>) -> Result<Option<&'a str>, Fault> {
        let (schema, _) = self.read(key, members)?;
        match members[..] {
            [(ref name, raw)] if name == "payload" && raw.get().starts_with('{') && schema.is_none() => {
                read_object("payload", Some(raw), members).map(|()| None)
            }
            _ => Ok(schema),
        }
    }
}
