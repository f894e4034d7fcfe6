//! Reading a connector's offsets, and moving those of one that is stopped.

mod sink;
mod source;

use tidewire_sdk::protocol::is_flat;
use tidewire_sdk::{Class, Fault, Json, Result, Timestamp};

use crate::connector::Connector;
use crate::task::Host;
use crate::worker::Refusal;

pub enum Alteration {
    /// Partitions and their offsets, of which a null one is removed.
    Set(Vec<(Json, Json)>),
    /// Of all partitions.
    To(Timestamp),
    Reset,
}

impl Alteration {
    /// Reads `{"offsets": [{"partition": ..., "offset": ...}]}` or `{"timestamp": ...}`.
    pub fn from_request(body: &Json) -> Result<Self, String> {
        const SHAPE: &str = r#"Expected {"offsets": [{"partition": {...}, "offset": {...}}]}, or {"timestamp": ...}"#;
        if body.as_object().is_none_or(|members| members.len() != 1) {
            return Err(SHAPE.into());
        }
        if let Some(time) = body.get("timestamp") {
            return requested_time(time).map(Self::To);
        }
        // A misspelt `offset` must not pass for a null one.
        let entry = |entry: &Json| {
            let offset = entry.get("offset").filter(|offset| offset.is_null() || is_flat(offset))?;
            is_flat(&entry["partition"]).then(|| (entry["partition"].clone(), offset.clone()))
        };
        let entries =
            body["offsets"].as_array().and_then(|entries| entries.iter().map(entry).collect::<Option<Vec<_>>>());
        entries.filter(|entries| !entries.is_empty()).map(Self::Set).ok_or(SHAPE.into())
    }
}

/// Milliseconds since 1970, or ISO 8601 with an offset.
fn requested_time(time: &Json) -> Result<Timestamp, String> {
    // From 1973, so that seconds are not taken for them, to 9999.
    const MILLIS: std::ops::Range<i64> = 100_000_000_000..253_402_300_800_000;
    let text = time.as_str().unwrap_or_default().trim();
    let millis = time.as_i64().or(text.parse().ok()).filter(|millis| *millis == 0 || MILLIS.contains(millis));
    let read = millis.map(|millis| Timestamp(millis * 1000)).or(Timestamp::parse_iso(text).filter(|time| time.0 >= 0));
    read.ok_or_else(|| {
        let remedy = "Give milliseconds since 1970, or a time with its zone, such as 2026-01-31T08:00:00+08:00";
        Fault::new("the timestamp cannot be read", remedy).to_string()
    })
}

pub fn read(host: &Host, connector: &Connector) -> Result<Vec<(Json, Json)>> {
    let offsets = match connector.class {
        Class::Source(_) => source::read(host, connector),
        Class::Sink(_) => sink::read(host, connector),
    };
    offsets.map_err(|error| connector.resolved.hide_in(error))
}

/// Returns what to tell the user.
pub fn alter(
    host: &Host,
    connector: &Connector,
    alteration: &Alteration,
    ensure_stopped: impl Fn() -> Result<(), Refusal>,
) -> Result<String, Refusal> {
    let note = match &connector.class {
        Class::Source(plugin) => source::alter(host, connector, &**plugin, alteration, ensure_stopped).map(|()| None),
        Class::Sink(plugin) => sink::alter(host, connector, &**plugin, alteration, ensure_stopped),
    };
    let done = if matches!(alteration, Alteration::Reset) { "reset" } else { "altered" };
    let message = format!("The offsets for this connector have been {done} successfully");
    match note {
        Ok(None) => Ok(message),
        Ok(Some(note)) => Ok(format!("{message}. {}", connector.resolved.hide(&note))),
        Err(Refusal::Unfit(why)) => Err(Refusal::Unfit(connector.resolved.hide(&why))),
        Err(Refusal::Failed(error)) => Err(Refusal::Failed(connector.resolved.hide_in(error))),
        Err(other) => Err(other),
    }
}
