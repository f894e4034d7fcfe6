//! Reads and writes the packets of MySQL's protocol.

use std::io::{self, Read, Write};

const MAX_PACKET_BYTES: usize = 0xff_ffff;

/// Returns one packet's sequence number and payload. A payload of 16 MB or more comes as several packets.
pub fn read_packet(from: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let mut payload = vec![0; number(&header[..3]) as usize];
    from.read_exact(&mut payload)?;
    Ok((header[3], payload))
}

pub fn write_packet(to: &mut impl Write, sequence: u8, payload: &[u8]) -> io::Result<()> {
    to.write_all(&[&payload.len().to_le_bytes()[..3], &[sequence], payload].concat())
}

/// Reads a little-endian number.
pub fn number(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub fn take<'a>(bytes: &mut &'a [u8], count: usize) -> &'a [u8] {
    bytes
        .split_off(..count)
        .expect("MySQL and the driver send whole messages")
}

pub fn take_packed(bytes: &mut &[u8]) -> usize {
    (match take(bytes, 1)[0] {
        0xfc => number(take(bytes, 2)),
        0xfd => number(take(bytes, 3)),
        0xfe => number(take(bytes, 8)),
        small => small.into(),
    }) as usize
}

/// Writes the packets of the reply to one command.
pub struct Answer<W> {
    pub to: W,
    sequence: u8,
}

impl<W: Write> Answer<W> {
    pub fn new(to: W) -> Self {
        Self { to, sequence: 0 }
    }

    pub fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        let mut parts: Vec<&[u8]> = payload.chunks(MAX_PACKET_BYTES).collect();
        // A full packet means that more follows, so an empty packet must end such a payload.
        if payload.len().is_multiple_of(MAX_PACKET_BYTES) {
            parts.push(&[]);
        }
        for part in parts {
            self.sequence = self.sequence.wrapping_add(1);
            write_packet(&mut self.to, self.sequence, part)?;
        }
        Ok(())
    }

    pub fn ok(&mut self) -> io::Result<()> {
        self.send(&[0, 0, 0, 2, 0, 0, 0])
    }

    pub fn error(&mut self, code: u16, message: &str) -> io::Result<()> {
        self.send(&[&[0xff][..], &code.to_le_bytes(), b"#HY000", message.as_bytes()].concat())
    }

    /// Sends a result set. Each value must be shorter than 251 bytes.
    pub fn table(&mut self, columns: &[&str], rows: &[Vec<String>], has_eof_packets: bool) -> io::Result<()> {
        const VARCHAR: u8 = 253;
        self.typed_table(columns, VARCHAR, rows, has_eof_packets)
    }

    /// Sends a result set whose columns all have the type with this `code`.
    pub fn typed_table(
        &mut self,
        columns: &[&str],
        code: u8,
        rows: &[Vec<String>],
        has_eof_packets: bool,
    ) -> io::Result<()> {
        let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
        let end: &[u8] = if has_eof_packets {
            &[0xfe, 0, 0, 2, 0]
        } else {
            &[0xfe, 0, 0, 2, 0, 0, 0]
        };
        self.send(&[columns.len() as u8])?;
        for name in columns {
            let attributes = vec![12, 45, 0, 255, 0, 0, 0, code, 0, 0, 0, 0, 0];
            self.send(&[["def", "", "", "", name, ""].map(text).concat(), attributes].concat())?;
        }
        if has_eof_packets {
            self.send(end)?;
        }
        rows.iter()
            .try_for_each(|row| self.send(&row.iter().flat_map(|value| text(value)).collect::<Vec<_>>()))?;
        self.send(end)
    }
}
