//! The mutations in a redo record.

use crate::error::Error;
use crate::row::Operation;
use crate::settings::TypeNumbers;
use crate::value::CellType;
use crate::wire::{Input, crc};

pub const HEADER_MAGIC: [u8; 4] = *b"muta";
pub const HEADER_BYTES: usize = 28;
/// The header's checksum covers it from this byte on.
const HEADER_CHECKED_FROM: usize = 8;
pub const MUTATION_MAGIC: u32 = 0x7FFF_EFFF;

const KIND_ROW: u8 = 0;
const KIND_TABLE_LOCK: u8 = 1;
const KIND_LOB_NOTE: u8 = 2;

const OPERATION_LOCK: u8 = 1;

/// The place of a write in its transaction. Each worker of a parallel statement writes in its own branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub number: u64,
    pub branch: u16,
}

impl Sequence {
    pub const HAS_BRANCH: u64 = 1 << 62;
    pub const BRANCH_BITS: u32 = 15;

    #[inline]
    pub fn new(bits: u64) -> Self {
        if bits & Self::HAS_BRANCH == 0 {
            return Self {
                number: bits,
                branch: 0,
            };
        }
        let number = (bits % Self::HAS_BRANCH) >> Self::BRANCH_BITS;
        Self {
            number,
            branch: (bits % (1 << Self::BRANCH_BITS)) as u16,
        }
    }
}

/// An insert, update or delete of one row.
pub struct RowChange<'a> {
    pub tablet: u64,
    pub schema_version: i64,
    pub operation: Operation,
    pub sequence: Sequence,
    pub key: &'a [u8],
    pub new: &'a [u8],
    pub old: &'a [u8],
}

/// Verifies the mutations of a redo record, and calls `each` for the row changes on wanted tablets.
pub fn read_row_changes<'a>(
    redo: &'a [u8],
    numbers: TypeNumbers,
    is_wanted: impl Fn(u64) -> bool,
    mut each: impl FnMut(RowChange<'a>) -> Result<(), Error>,
) -> Result<(), Error> {
    let header = Header::read(redo).ok_or_else(|| Error::malformed("the header of a redo record"))?;
    if header.checksum != crc(0, header.checked_bytes) {
        return Err(Error::checksum("the header of a redo record"));
    }
    if header.flags != 0 {
        return Err(Error::Unsupported(format!(
            "redo with the flags {:#x}, which may be encrypted",
            header.flags
        )));
    }
    if header.data_checksum != crc(0, header.data) {
        return Err(Error::checksum("a redo record"));
    }

    let mut input = Input(header.data);
    for _ in 0..header.count {
        let (kind, tablet, body) = read_mutation(&mut input).ok_or_else(|| Error::malformed("a mutation"))?;
        match kind {
            KIND_ROW if is_wanted(tablet) => {
                if let Some(change) = read_row(tablet, body, numbers)? {
                    each(change)?;
                }
            }
            KIND_ROW | KIND_TABLE_LOCK | KIND_LOB_NOTE => {}
            _ => return Err(Error::Unsupported(format!("the unknown mutation kind {kind}"))),
        }
    }
    if !input.is_empty() {
        return Err(Error::Corrupt(
            "a redo record has more mutations than its header says".into(),
        ));
    }
    Ok(())
}

struct Header<'a> {
    checksum: u32,
    checked_bytes: &'a [u8],
    flags: u8,
    data_checksum: u32,
    data: &'a [u8],
    count: u32,
}

impl<'a> Header<'a> {
    fn read(redo: &'a [u8]) -> Option<Self> {
        let mut input = Input(redo);
        let magic = input.array()?;
        let checksum = input.le32()?;
        let header_size = usize::from(input.le16()?);
        let _version = input.u8()?;
        let flags = input.u8()?;
        let data_checksum = input.le32()?;
        let data_size = input.le32()? as usize;
        let count = input.le32()?;
        // Encrypted redo has further bytes after the `data_size` bytes of its rows.
        let data = redo.get(header_size..)?;
        if flags == 0 && data.len() != data_size {
            return None;
        }
        if magic != HEADER_MAGIC || header_size < HEADER_BYTES {
            return None;
        }
        let checked_bytes = &redo[HEADER_CHECKED_FROM..header_size];
        Some(Self {
            checksum,
            checked_bytes,
            flags,
            data_checksum,
            data,
            count,
        })
    }
}

/// Gives the kind, the tablet and the body of the next mutation.
#[inline]
fn read_mutation<'a>(input: &mut Input<'a>) -> Option<(u8, u64, Input<'a>)> {
    if input.be32()? != MUTATION_MAGIC {
        return None;
    }
    let kind = input.u8()?;
    let tablet = input.be64()?;
    // The size counts its own four bytes.
    let size = input.be32()?.checked_sub(4)?;
    Some((kind, tablet, Input(input.take(size as usize)?)))
}

/// Parses the mutation of one row. Gives `None` for a row lock, which changes nothing.
#[inline]
fn read_row(tablet: u64, mut body: Input<'_>, numbers: TypeNumbers) -> Result<Option<RowChange<'_>>, Error> {
    let malformed = || Error::malformed("the mutation of a row");
    let encryption_index = body.varint().ok_or_else(malformed)?;
    if encryption_index != 0 {
        return Err(Error::Unsupported(format!("encrypted log, as on tablet {tablet}")));
    }

    let key_columns = body.varint().ok_or_else(malformed)?;
    let from_key = body.0;
    for _ in 0..key_columns {
        let [type_number, _collation_level, _collation, _scale] = body.array().ok_or_else(malformed)?;
        let Some(encoding) = KeyEncoding::of(type_number, numbers) else {
            return Err(Error::Unsupported(format!(
                "a key column of type {type_number}, as on tablet {tablet}"
            )));
        };
        encoding.skip(&mut body).ok_or_else(malformed)?;
    }
    let key = &from_key[..from_key.len() - body.0.len()];

    let schema_version = body.varint().ok_or_else(malformed)?.cast_signed();
    let code = body.u8().ok_or_else(malformed)?;
    if code == OPERATION_LOCK {
        return Ok(None);
    }
    let Some(operation) = Operation::of(code) else {
        return Err(Error::Unsupported(format!("the unknown row operation {code}")));
    };
    let (new, old, sequence) = read_images(body).ok_or_else(malformed)?;
    Ok(Some(RowChange {
        tablet,
        schema_version,
        operation,
        sequence,
        key,
        new,
        old,
    }))
}

/// Gives the new row, the old row and the sequence.
#[inline]
fn read_images(mut body: Input<'_>) -> Option<(&[u8], &[u8], Sequence)> {
    let _update_count = body.varint()?;
    let new = body.counted()?;
    let old = body.counted()?;
    let _memtable_checksum = body.varint()?;
    let _memtable_version = body.varint()?;
    let _flags = body.varint()?;
    Some((new, old, Sequence::new(body.varint()?)))
}

/// How the value of a key column is written. Key values are only skipped here, because the stored row has them too.
enum KeyEncoding {
    Nothing,
    OneByte,
    Varint,
    String,
    Number,
    DecimalInt,
}

impl KeyEncoding {
    const NULL: u8 = 0;
    const TINYINT: u8 = 1;
    const UNSIGNED_TINYINT: u8 = 6;
    const HEX_STRING: u8 = 24;

    #[inline]
    fn of(type_number: u8, numbers: TypeNumbers) -> Option<Self> {
        use CellType::*;
        Some(match type_number {
            Self::NULL => Self::Nothing,
            Self::TINYINT | Self::UNSIGNED_TINYINT => Self::OneByte,
            Self::HEX_STRING => Self::String,
            _ => match CellType::of(type_number, numbers)? {
                Year => Self::OneByte,
                Number => Self::Number,
                DecimalInt => Self::DecimalInt,
                Varchar | Char | TinyText | Text | Json | Geometry | Collection => Self::String,
                Int | UInt | Float | Double | Bit | Enum | Set => Self::Varint,
                DateTime | Timestamp | Date | PackedDate | PackedDateTime | Time => Self::Varint,
            },
        })
    }

    #[inline]
    fn skip(self, input: &mut Input) -> Option<()> {
        match self {
            Self::Nothing => Some(()),
            Self::OneByte => input.u8().map(drop),
            Self::Varint => input.varint().map(drop),
            Self::String => input.string().map(drop),
            Self::Number => {
                let [_sign_and_exponent, _, _, digit_count] = input.array()?;
                input.take(4 * usize::from(digit_count)).map(drop)
            }
            Self::DecimalInt => {
                let size = input.varint()?;
                let _scale = input.varint()?;
                input.take(usize::try_from(size).ok()?).map(drop)
            }
        }
    }
}
