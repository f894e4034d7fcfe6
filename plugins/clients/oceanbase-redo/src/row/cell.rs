//! A cell of a stored row, and what the two layouts of rows have in common.

use crate::wire::little_endian;

pub const HEADER_BYTES: usize = 16;
/// The number of columns in a full cluster, which is a group of cells.
pub const CLUSTER_COLUMNS: usize = 32;

/// One column of a stored row. It does not carry its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// The log leaves this column out.
    Absent,
    Null,
    Bytes(&'a [u8]),
    /// These eight bytes were stored without their final zeros. The column can be of any type.
    Short([u8; 8]),
}

impl Cell<'_> {
    /// Gives the cell of which these are the first bytes, or `None` if they are more than eight.
    #[inline]
    pub(super) fn short(bytes: &[u8]) -> Option<Self> {
        let number = match *bytes {
            [a] => u64::from(a),
            [a, b] => u64::from(u16::from_le_bytes([a, b])),
            [a, b, c, d] => u64::from(u32::from_le_bytes([a, b, c, d])),
            _ if bytes.len() <= 8 => little_endian(bytes),
            _ => return None,
        };
        Some(Self::Short(number.to_le_bytes()))
    }

    /// Gives the cell's bytes, or `None` if the cell is absent or NULL.
    #[inline]
    pub fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Absent | Self::Null => None,
            Self::Bytes(bytes) => Some(bytes),
            Self::Short(bytes) => Some(bytes),
        }
    }
}

/// Gives one number from an array of little-endian numbers.
#[inline]
pub fn number_at(numbers: &[u8], width: usize, index: usize) -> Option<usize> {
    if width == 1 {
        return numbers.get(index).copied().map(usize::from);
    }
    Some(little_endian(numbers.get(index * width..(index + 1) * width)?) as usize)
}

#[inline]
pub fn split_off_end(bytes: &[u8], count: usize) -> Option<(&[u8], &[u8])> {
    bytes.split_at_checked(bytes.len().checked_sub(count)?)
}
