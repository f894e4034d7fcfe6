//! A TABLE_MAP event, checked against the table's definition and turned into a reader for each column.
//!
//! Only types and sizes are taken from the event. OceanBase sends no names, signs or character sets, so MySQL's
//! are ignored too, and both servers take the same path.

use tidewire_oceanbase_sql::{Table, TableColumn, TableName};
use tidewire_sdk::{Fault, Type};

use super::cursor::Cursor;
use super::offset::START_OVER;
use super::row::{Charset, Reader};

/// The table's name, and the rest of the event.
pub fn split_name(body: &[u8]) -> Option<(TableName, &[u8])> {
    let mut body = Cursor(body);
    let mut name = || {
        let name = std::str::from_utf8(body.prefixed(1)?).ok()?;
        body.byte().map(|_| name)
    };
    Some((TableName::new(name()?, name()?), body.0))
}

pub fn readers(table: &Table, columns: &[u8]) -> Result<Vec<Reader>, Fault> {
    let differs = |how: String| {
        Fault::new(format!("the log does not fit the known definition of {}: {how}", table.name), START_OVER)
    };
    let mut body = Cursor(columns);
    let mut counted = || body.packed().and_then(|length| body.take(length));
    let (Some(codes), Some(metadata)) = (counted(), counted()) else {
        return Err(differs("its table map is cut short".into()));
    };
    if codes.len() != table.columns.len() {
        return Err(differs(format!("it has {} columns, not {}", codes.len(), table.columns.len())));
    }
    let mut metadata = Cursor(metadata);
    let read = |(&code, column): (&u8, &TableColumn)| {
        reader(code, &mut metadata, column)
            .ok_or_else(|| differs(format!("column {} is not logged as the {} that it was", column.name, column.ty)))
    };
    codes.iter().zip(&table.columns).map(read).collect()
}

fn reader(code: u8, metadata: &mut Cursor<'_>, column: &TableColumn) -> Option<Reader> {
    let mut next_is = |expected: u8| metadata.byte().filter(|&byte| byte == expected);
    Some(match (code, &column.ty) {
        (1, &Type::Int { bytes: bytes @ 1, unsigned })
        | (2, &Type::Int { bytes: bytes @ 2, unsigned })
        | (9, &Type::Int { bytes: bytes @ 3, unsigned })
        | (3, &Type::Int { bytes: bytes @ 4, unsigned })
        | (8, &Type::Int { bytes: bytes @ 8, unsigned }) => Reader::Int { bytes: bytes.into(), unsigned },
        (4, Type::Float) => next_is(4).map(|_| Reader::Float)?,
        (5, Type::Double) => next_is(8).map(|_| Reader::Double)?,
        (246, &Type::Decimal { precision, scale }) => {
            Reader::Decimal { precision: next_is(precision)?, scale: next_is(scale)? }
        }
        (16, &Type::Bit { width: width @ 1..=64 }) => {
            next_is(width % 8).and(next_is(width / 8)).map(|_| Reader::Bit { bytes: width.div_ceil(8).into() })?
        }
        (13, Type::Year) => Reader::Year,
        (10, Type::Date) => Reader::Date,
        (19, &Type::Time { precision: precision @ ..=6 }) => Reader::Time { precision: next_is(precision)? },
        (18, &Type::DateTime { precision: precision @ ..=6 }) => Reader::DateTime { precision: next_is(precision)? },
        (17, &Type::Timestamp { precision: precision @ ..=6 }) => Reader::Timestamp { precision: next_is(precision)? },
        (245, Type::Json) => Reader::Json { prefix: length_prefix(metadata)? },
        (252, _) => string(column, length_prefix(metadata)?, None)?,
        (15, _) => {
            // The logged length has 16 bits, and OceanBase allows longer columns.
            let length = metadata.little_endian(2).filter(|&logged| Some(logged) == column.length)?;
            string(column, if length > 255 { 2 } else { 1 }, None)?
        }
        (254, _) => match (metadata.byte()?, metadata.byte()?, &column.ty) {
            (247, bytes @ 1..=2, Type::Enum { .. }) => Reader::Enum { bytes: bytes.into() },
            (248, bytes @ 1..=8, Type::Set { .. }) => Reader::Set { bytes: bytes.into() },
            // CHAR and BINARY hide the length's high bits, inverted, in the type's byte.
            (packed, low, _) if packed | 0x30 == 254 => {
                let length = usize::from(!packed & 0x30) << 4 | usize::from(low);
                string(column, if length > 255 { 2 } else { 1 }, Some(length))?
            }
            _ => return None,
        },
        _ => return None,
    })
}

fn length_prefix(metadata: &mut Cursor<'_>) -> Option<usize> {
    metadata.byte().filter(|bytes| (1..=4).contains(bytes)).map(usize::from)
}

fn string(column: &TableColumn, prefix: usize, fixed_length: Option<usize>) -> Option<Reader> {
    match column.ty {
        Type::Text => {
            let charset = Charset::named(column.charset.as_deref()?)?;
            Some(Reader::Text { prefix, charset, padded: fixed_length.is_some() })
        }
        Type::Bytes => Some(Reader::Bytes { prefix, pad_to: fixed_length.unwrap_or(0) }),
        _ => None,
    }
}
