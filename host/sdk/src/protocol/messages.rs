//! Kafka's messages, as they cross.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use super::is_default;
use crate::{Message, Messages, Timestamp};

#[derive(Serialize, Deserialize)]
pub struct WireMessages<'a>(#[serde(borrow)] Vec<WireMessage<'a>>);

/// Each has a name, and a value in bytes.
pub(super) type WireHeaders<'a> = Vec<(&'a str, &'a Bytes)>;

#[derive(Serialize, Deserialize)]
struct WireMessage<'a> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    input: Option<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    topic: &'a str,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    partition: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    offset: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    timestamp: Option<Timestamp>,
    #[serde(borrow)]
    key: Option<&'a Bytes>,
    /// It must be there even if nil, or a slip in its name would make tombstones of all.
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    value: Option<&'a Bytes>,
    #[serde(borrow, default, skip_serializing_if = "Vec::is_empty")]
    headers: WireHeaders<'a>,
    #[serde(default, skip_serializing_if = "is_default")]
    broadcast: bool,
}

impl<'a> WireMessage<'a> {
    fn of(message: Message<'a>, is_consumed: bool) -> Self {
        Self {
            input: (!is_consumed).then_some(message.input),
            topic: message.topic,
            partition: is_consumed.then_some(message.partition),
            offset: is_consumed.then_some(message.offset),
            timestamp: message.timestamp,
            key: message.key.map(Bytes::new),
            value: message.value.map(Bytes::new),
            headers: message.headers().map(|(name, value)| (name, Bytes::new(value))).collect(),
            broadcast: message.is_broadcast,
        }
    }

    fn write_parts(&self, out: &mut Messages) {
        self.key.into_iter().for_each(|key| out.write_key(|out| out.extend_from_slice(key)));
        self.value.into_iter().for_each(|value| out.write_value(|out| out.extend_from_slice(value)));
        self.headers.iter().for_each(|(name, value)| out.add_header(name, value));
    }
}

impl<'a> WireMessages<'a> {
    pub fn of_encoded(messages: &'a Messages) -> Self {
        Self(messages.iter().map(|message| WireMessage::of(message, false)).collect())
    }

    pub fn of_consumed(messages: &'a Messages) -> Self {
        Self(messages.iter().map(|message| WireMessage::of(message, true)).collect())
    }

    /// They were made from a batch that was this `part` of a larger one.
    pub fn read_encoded(&self, part: Range<usize>, out: &mut Messages) -> Result<(), String> {
        let mut inputs = 0..part.len();
        for message in &self.0 {
            let input = message.input.filter(|input| inputs.contains(input));
            inputs.start =
                input.ok_or("each message needs the index of its change as its input, and in their order")?;
            message.write_parts(out);
            out.set_topic(message.topic);
            if message.broadcast {
                out.broadcast();
            }
            out.finish_encoded(part.start + inputs.start);
        }
        Ok(())
    }

    pub fn read_consumed(&self, out: &mut Messages) {
        for message in &self.0 {
            message.write_parts(out);
            out.set_timestamp(message.timestamp);
            out.finish_consumed(message.topic, message.partition.unwrap_or(0), message.offset.unwrap_or(0));
        }
    }
}
