//! Messages as lines of text. A binary format's keys and values are in base64 there.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use tidewire_sdk::{Error, Fault, Message, Messages};

#[derive(Clone, Copy)]
pub struct Lines<'a> {
    pub is_binary: bool,
    /// Between the key and the value, if lines have keys. A tombstone then has nothing after it.
    pub separator: Option<&'a str>,
}

impl Lines<'_> {
    /// Writes the parts of one message.
    pub fn read(&self, line: &[u8], out: &mut Messages) -> Result<(), Fault> {
        let (key, value) = match self.separator {
            None => (&[][..], line),
            Some(separator) => {
                let at =
                    find(line, separator).ok_or_else(|| Fault::new("it has no key separator", "Give each line one"))?;
                (&line[..at], &line[at + separator.len()..])
            }
        };
        let part = |text: &[u8], out: &mut Vec<u8>| match self.is_binary {
            true => BASE64_STANDARD.decode_vec(text.trim_ascii(), out).map_err(|error| {
                Fault::new(
                    format!("it is not base64: {error}"),
                    "Give a binary format's messages in base64, one a line",
                )
            }),
            false => {
                out.extend_from_slice(text);
                Ok(())
            }
        };
        if !key.is_empty() {
            out.write_key(|out| part(key, out))?;
        }
        if !value.is_empty() {
            out.write_value(|out| part(value, out))?;
        }
        Ok(())
    }

    /// A tombstone has no line unless lines have keys.
    pub fn write(&self, message: &Message<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let start = out.len();
        let part = |bytes: Option<&[u8]>, out: &mut Vec<u8>| match (self.is_binary, bytes.unwrap_or_default()) {
            (true, bytes) => out.extend(BASE64_STANDARD.encode(bytes).bytes()),
            (false, bytes) => out.extend_from_slice(bytes),
        };
        let mut is_unclear = false;
        match self.separator {
            Some(separator) => {
                part(message.key, out);
                is_unclear = find(&out[start..], separator).is_some();
                out.extend_from_slice(separator.as_bytes());
            }
            None if message.value.is_none() => return Ok(()),
            None => {}
        }
        part(message.value, out);
        if is_unclear || out[start..].contains(&b'\n') || message.value == Some(b"") {
            out.truncate(start);
            return Err(Fault::new(
                "its message is empty, or holds a line break or the key separator, so no line can stand for it",
                "Use a JSON format, and a tab as the separator",
            ));
        }
        out.push(b'\n');
        Ok(())
    }
}

fn find(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len().max(1)).position(|window| window == text.as_bytes())
}

/// Returns false if nobody reads any more.
pub fn deliver(text: &mut Vec<u8>, out: &mut impl Write) -> Result<bool, Error> {
    let written = out.write_all(text).and_then(|()| out.flush());
    text.clear();
    match written {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::stop(format!("cannot write the output: {error}"), "Check where it goes")),
    }
}
