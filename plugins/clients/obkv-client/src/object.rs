//! Values as they travel.

use crate::wire::{Put, Reader};

const VARCHAR: u8 = 22;
const EXTENDED: u8 = 25;
const MAXIMUM: i64 = -2;
const UTF8MB4: u8 = 45;
const BINARY: u8 = 63;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Object<'a> {
    Null,
    Int(i64),
    UInt(u64),
    F32(f32),
    F64(f64),
    /// In UTF-8. The server reads it as its column's type, and a binary column takes any bytes.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// Microseconds since 1970.
    Timestamp(i64),
}

impl Object<'_> {
    /// After its type, its collation's level, its collation and its scale.
    #[inline]
    pub(crate) fn write(self, out: &mut Vec<u8>) {
        let mut number = |ty: u8, scale: u8, bits: i64| {
            out.extend_from_slice(&[ty, 5, BINARY, scale]);
            out.v64(bits);
        };
        match self {
            Self::Int(int) => number(5, 10, int),
            Self::UInt(int) => number(10, 10, int as i64),
            Self::F32(single) => number(11, 10, single.to_bits().into()),
            Self::F64(double) => number(12, 10, double.to_bits() as i64),
            Self::Timestamp(micros) => number(18, 6, micros),
            Self::Null => out.extend_from_slice(&[0, 6, BINARY, 10]),
            Self::Text(bytes) | Self::Bytes(bytes) => {
                out.extend_from_slice(&[VARCHAR, 0, if matches!(self, Self::Text(_)) { UTF8MB4 } else { BINARY }, 10]);
                out.string(bytes);
            }
        }
    }
}

/// A partition's bound, if it is one string or, as the inner `None`, MAXVALUE.
pub fn read_bound(bytes: &[u8]) -> Option<Option<&[u8]>> {
    let mut reader = Reader(bytes);
    match (reader.count()?, reader.fixed::<4>()?) {
        (1, [VARCHAR, ..]) => reader.string().map(Some),
        (1, [EXTENDED, ..]) => (reader.v64()? == MAXIMUM).then_some(None),
        _ => None,
    }
}
