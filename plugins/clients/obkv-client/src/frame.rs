//! What surrounds a request's body, and a reply's.

use std::time::Duration;

use tidewire_sdk::Timestamp;

use crate::wire::Reader;

pub const PREFIX_BYTES: usize = 16;
const HEADER_BYTES: usize = 184;
/// The room that a request leaves before its body.
pub const HEAD_BYTES: usize = PREFIX_BYTES + HEADER_BYTES;
const MAGIC: [u8; 4] = [0x01, 0xdb, 0xdb, 0xce];
/// No answer to these requests comes near it.
const LONGEST_REPLY: usize = 16 << 20;
const PRIORITY: u8 = 5;
/// A request of the table API, which leaves the log's level to the server.
const FLAGS: u16 = 0x27;
const STALE_ROUTE: u16 = 0x200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Call {
    Login = 0x1101,
    Batch = 0x1103,
    DirectLoad = 0x1123,
    LogStreamBatch = 0x1125,
}

pub struct Header {
    pub call: Call,
    pub channel: u32,
    pub tenant: i64,
    /// With the channel, the id by which the server's log knows the request.
    pub trace: u64,
    pub timeout: Duration,
}

impl Header {
    /// Fills in the first [`HEAD_BYTES`] of `frame`, which are zeros.
    pub fn seal(&self, frame: &mut [u8]) {
        let (length, sum) = ((frame.len() - PREFIX_BYTES) as u32, checksum(&frame[HEAD_BYTES..]));
        frame[..12].copy_from_slice([MAGIC, length.to_be_bytes(), self.channel.to_be_bytes()].as_flattened());
        let mut set =
            |offset: usize, bytes: &[u8]| frame[PREFIX_BYTES + offset..][..bytes.len()].copy_from_slice(bytes);
        set(0, &(self.call as i32).to_be_bytes());
        set(4, &[HEADER_BYTES as u8, PRIORITY]);
        set(6, &FLAGS.to_be_bytes());
        // The length of the block of timings.
        set(72, &40_i32.to_be_bytes());
        const ANY_CLUSTER: i64 = -1;
        for (offset, number) in [
            (8, sum),
            (16, self.tenant),
            (24, self.tenant),
            (40, self.trace as i64),
            (48, self.channel.into()),
            (56, self.timeout.as_micros() as i64),
            (64, Timestamp::now().0),
            (112, ANY_CLUSTER),
            (128, ANY_CLUSTER),
        ] {
            set(offset, &number.to_be_bytes());
        }
    }
}

/// CRC-32C from 0, with no final inversion.
pub fn checksum(body: &[u8]) -> i64 {
    (!crc32c::crc32c_append(!0, body)).into()
}

/// The channel, and the length of what follows.
pub fn read_prefix(prefix: &[u8]) -> Option<(u32, usize)> {
    let mut reader = Reader(prefix);
    let (magic, length, channel) = (reader.fixed()?, u32::from_be_bytes(reader.fixed()?), reader.fixed()?);
    (magic == MAGIC && length as usize <= LONGEST_REPLY).then_some((u32::from_be_bytes(channel), length as usize))
}

pub struct Reply<'a> {
    pub status: Status<'a>,
    /// It may be a success all the same.
    pub is_route_stale: bool,
    pub result: Reader<'a>,
}

#[derive(Clone, Copy)]
pub struct Status<'a> {
    pub code: i32,
    pub message: &'a [u8],
}

impl<'a> Reply<'a> {
    /// `None` unless it is a whole answer to that call.
    pub fn read(frame: &'a [u8], call: Call) -> Option<Self> {
        let (header, body) = frame.split_at_checked((*frame.get(4)?).into())?;
        let field = |offset: usize| Some(Reader(header.get(offset..)?));
        let sum = i64::from_be_bytes(field(8)?.fixed()?);
        let is_compressed =
            field(120).and_then(|mut field| field.fixed()).is_some_and(|kind| u32::from_be_bytes(kind) > 1);
        // The protocol lets a sender leave the checksum out.
        let is_whole = sum == 0 || sum == checksum(body);
        (field(0)?.fixed()? == (call as i32).to_be_bytes() && is_whole && !is_compressed).then_some(())?;
        let mut result = Reader(body);
        let mut status = result.envelope()?;
        Some(Self {
            status: Status { code: status.v32()?, message: status.counted()? },
            is_route_stale: u16::from_be_bytes(field(6)?.fixed()?) & STALE_ROUTE != 0,
            result,
        })
    }
}
