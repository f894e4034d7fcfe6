//! Groups and entries, and their checksums.
//!
//! No entry is given out before its whole group has been verified. Each header has a checksum, and so has each entry's
//! body. Each group also has a running checksum of all the entries before it, which exposes a gap between two fetches,
//! or a replica with a different history.

use twox_hash::XxHash64;

use crate::error::Error;
use crate::settings::{Lsn, Scn};
use crate::wire::{Input, crc};

pub const GROUP_MAGIC: u16 = 0x4752;
pub const ENTRY_MAGIC: u16 = 0x4C48;
const GROUP_HEADER_BYTES: usize = 56;
const ENTRY_HEADER_BYTES: usize = 32;

// A header is a magic number, a version and a size in its first 8 bytes, and then 8-byte fields. The last is its flags.
const ENTRY_SCN_OFFSET: usize = 8;
const ENTRY_CHECKSUM_OFFSET: usize = 16;
const GROUP_RUNNING_CHECKSUM_OFFSET: usize = 32;
const VERSION_1_PADDING: u64 = 1 << 1;
const VERSION_2_PADDING: u64 = 1 << 62;

const BASE_TYPE_TRANSACTION: u16 = 1;
const BASE_TYPE_LIFE_CYCLE: u16 = 9;
/// The kind of life cycle entry after which a log stream has no more entries.
const LIFE_CYCLE_OFFLINE: u16 = 2;
const BASE_FLAG_COMPRESSED: u32 = 1 << 29;

pub struct Entry<'a> {
    pub lsn: Lsn,
    pub scn: Scn,
    checksum: u64,
    body: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Reads and verifies the entry at the start of `input`.
    pub fn read(input: &mut Input<'a>, lsn: Lsn) -> Result<Self, Error> {
        let header = Header::<ENTRY_HEADER_BYTES>::read(input, ENTRY_MAGIC, "an entry header")?;
        let body = input
            .take(header.body_size)
            .ok_or_else(|| Error::malformed("an entry"))?;
        let checksum = header.field(ENTRY_CHECKSUM_OFFSET);
        if checksum != u64::from(crc(0, body)) {
            return Err(Error::checksum("an entry"));
        }
        Ok(Self {
            lsn,
            scn: header.field(ENTRY_SCN_OFFSET),
            checksum,
            body,
        })
    }

    /// Gives the entry's transaction block. Gives `None` for an entry that is not part of a transaction, which holds no
    /// row changes.
    pub fn block(&self) -> Result<Option<&'a [u8]>, Error> {
        let mut input = Input(self.body);
        let (base_type, flags) = read_base_header(&mut input).ok_or_else(|| Error::malformed("an entry"))?;
        if base_type != BASE_TYPE_TRANSACTION {
            return Ok(None);
        }
        if flags & BASE_FLAG_COMPRESSED != 0 {
            return Err(Error::Unsupported(
                "compressed log, which log_storage_compress_all turns on".into(),
            ));
        }
        Ok(Some(input.0))
    }

    /// Whether this is the last entry of its log stream.
    pub fn ends_stream(&self) -> bool {
        let mut input = Input(self.body);
        let is_life_cycle =
            read_base_header(&mut input).is_some_and(|(base_type, _)| base_type == BASE_TYPE_LIFE_CYCLE);
        let _version = input.be16();
        is_life_cycle && input.be16() == Some(LIFE_CYCLE_OFFLINE)
    }
}

fn read_base_header(input: &mut Input) -> Option<(u16, u32)> {
    let _version = input.be16()?;
    let base_type = input.be16()?;
    let flags = input.be32()?;
    let _replay_hint = input.be64()?;
    Some((base_type, flags))
}

/// Reads the consecutive groups of one log stream.
pub struct GroupReader {
    /// The LSN of the next group.
    pub lsn: Lsn,
    /// The SCN of the last entry that was read.
    pub scn: Scn,
    running_checksum: Option<u32>,
}

impl GroupReader {
    pub fn new(lsn: Lsn) -> Self {
        Self {
            lsn,
            scn: 0,
            running_checksum: None,
        }
    }

    /// Reads and verifies the group at the start of `input`, and puts its entries in `entries`.
    pub fn read<'a>(&mut self, input: &mut Input<'a>, entries: &mut Vec<Entry<'a>>) -> Result<(), Error> {
        entries.clear();
        let header = Header::<GROUP_HEADER_BYTES>::read(input, GROUP_MAGIC, "a group header")?;
        let mut body = Input(
            input
                .take(header.body_size)
                .ok_or_else(|| Error::malformed("a group"))?,
        );
        let end = self.lsn + (GROUP_HEADER_BYTES + header.body_size) as u64;

        let mut group_checksum = 0;
        let mut scn = self.scn;
        while !header.is_padding && !body.is_empty() {
            let lsn = end - body.0.len() as u64;
            let entry = Entry::read(&mut body, lsn)?;
            if entry.scn <= scn {
                return Err(Error::Corrupt(format!(
                    "an entry with SCN {} follows one with SCN {scn}",
                    entry.scn
                )));
            }
            scn = entry.scn;
            group_checksum = crc(group_checksum, &entry.checksum.to_le_bytes());
            entries.push(entry);
        }

        let stated = header.field(GROUP_RUNNING_CHECKSUM_OFFSET);
        if let Some(previous) = self.running_checksum
            && stated != u64::from(crc(previous, &u64::from(group_checksum).to_le_bytes()))
        {
            return Err(Error::Corrupt(
                "the running checksum shows that a group does not follow the last one".into(),
            ));
        }
        *self = Self {
            lsn: end,
            scn,
            running_checksum: Some(stated as u32),
        };
        Ok(())
    }
}

/// The verified header of a group or an entry.
struct Header<const BYTES: usize> {
    bytes: [u8; BYTES],
    body_size: usize,
    is_padding: bool,
}

impl<const BYTES: usize> Header<BYTES> {
    fn read(input: &mut Input, magic: u16, name: &str) -> Result<Self, Error> {
        let bytes: [u8; BYTES] = input.array().ok_or_else(|| Error::malformed(name))?;
        let mut fields = Input(&bytes);
        let (Some(found_magic), Some(version), Some(body_size)) = (fields.be16(), fields.be16(), fields.be32()) else {
            return Err(Error::malformed(name));
        };
        if found_magic != magic {
            return Err(Error::malformed(name));
        }
        let mut header = Self {
            bytes,
            body_size: body_size as usize,
            is_padding: false,
        };
        let flags = header.field(BYTES - 8);
        let (is_intact, padding_flag) = match version {
            1 => (has_even_parity(&bytes), VERSION_1_PADDING),
            2 => (header_hash(bytes) == flags as u16, VERSION_2_PADDING),
            _ => return Err(Error::Unsupported(format!("version {version} of {name}"))),
        };
        if !is_intact {
            return Err(Error::checksum(name));
        }
        header.is_padding = flags & padding_flag != 0;
        Ok(header)
    }

    fn field(&self, offset: usize) -> u64 {
        u64::from_be_bytes(self.bytes.as_chunks().0[offset / 8])
    }
}

pub fn has_even_parity(header: &[u8]) -> bool {
    header
        .iter()
        .fold(0, |parity, byte| parity ^ byte)
        .count_ones()
        .is_multiple_of(2)
}

/// Hashes a version 2 header as it lay in the server's memory: little-endian, with zeros in place of the hash.
pub fn header_hash<const BYTES: usize>(mut header: [u8; BYTES]) -> u16 {
    header[BYTES - 2..].fill(0);
    header[0..2].reverse();
    header[2..4].reverse();
    header[4..8].reverse();
    for field in header[8..].as_chunks_mut().0 {
        *field = u64::from_be_bytes(*field).to_le_bytes();
    }
    XxHash64::oneshot(0, &header) as u16
}
