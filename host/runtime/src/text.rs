//! Reading what people write by hand: small files, properties and JSON.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tidewire_sdk::{Json, Settings};

pub const MOST_FILE_BYTES: u64 = 512 * 1024;

pub fn read_small_file(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes));
    match read.map_err(|error| error.to_string())? as u64 {
        ..=MOST_FILE_BYTES => Ok(bytes),
        _ => Err(format!("it has more than {MOST_FILE_BYTES} bytes, the most for a config")),
    }
}

pub fn parse_properties(bytes: &[u8]) -> Result<Settings, String> {
    let (text, mut settings) = (decode_text(bytes)?, Settings::new());
    let mut lines = java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
    lines.read_into(|key, value| drop(settings.insert(key, value))).map_err(|error| error.to_string())?;
    Ok(settings)
}

/// Text as an editor may have saved it: UTF-8, or whatever its byte order mark says.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err("it is not UTF-8. Save it as UTF-8".into()),
    }
}

/// The error never quotes the text, which may hold a password.
pub fn parse_json(bytes: &[u8]) -> Result<Json, String> {
    serde_json::from_str(&decode_text(bytes)?).map_err(|error| format!("it is not valid JSON: {error}"))
}

/// The keys that a JSON object, or one within it, has more than once. [`parse_json`] keeps the last value of each.
/// `json` must have passed that, which bounds its depth.
pub fn repeated_keys(json: &str) -> BTreeSet<String> {
    serde_json::Deserializer::from_str(json).deserialize_map(Repeats).unwrap_or_default()
}

struct Repeats;

impl<'de> Visitor<'de> for Repeats {
    type Value = BTreeSet<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let (mut seen, mut repeated) = (BTreeSet::new(), BTreeSet::new());
        while let Some((key, value)) = members.next_entry::<String, &RawValue>()? {
            repeated.extend(seen.replace(key));
            repeated.extend(repeated_keys(value.get()));
        }
        Ok(repeated)
    }
}
