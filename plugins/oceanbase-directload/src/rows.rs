//! A table's rows, as RPC or `LOAD DATA` takes them. Each has every column, in the table's order.

use std::io::Write;

use tidewire_obkv_client::{Object, Rows};
use tidewire_oceanbase_sink::Target;
use tidewire_sdk::{Conventions, Fault, Scratch, Timestamp, Type, Value};

/// A larger piece gains nothing. A larger row goes alone.
const PIECE_BYTES: usize = 1 << 20;
/// A server refuses a frame of 64 MiB by closing the connection.
const LONGEST_ROW: usize = 60 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Objects,
    /// With `LOAD DATA`'s own separators and escapes.
    Lines,
}

/// Whole rows, to be sent at once.
#[derive(Default)]
pub struct Piece {
    pub rows: usize,
    pub bytes: Vec<u8>,
}

impl Piece {
    pub fn is_full(&self, most_rows: usize) -> bool {
        self.rows >= most_rows || self.bytes.len() >= PIECE_BYTES
    }

    /// `write` appends each value by [`Form::write`]. If it fails, nothing is added.
    #[inline]
    pub fn add<E: From<Fault>>(
        &mut self,
        form: Form,
        columns: usize,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = self.bytes.len();
        if form == Form::Objects {
            Rows::begin(columns, &mut self.bytes);
        }
        let written = write(&mut self.bytes).and_then(|()| match self.bytes.len() - start {
            ..=LONGEST_ROW => Ok(()),
            _ => Err(Fault::new(format!("it takes over {} MiB", LONGEST_ROW >> 20), "Use the oceanbase sink").into()),
        });
        written.inspect_err(|_| self.bytes.truncate(start))?;
        if let Some(last) = self.bytes.last_mut().filter(|_| form == Form::Lines) {
            *last = b'\n';
        }
        self.rows += 1;
        Ok(())
    }
}

impl Form {
    /// `value` is as a column of `ty` is to have it.
    #[inline]
    pub fn write(self, value: Value<'_>, ty: &Type, text: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let unfit = || Fault::new(format!("{:.80} cannot be loaded", value.to_string()), "Correct the value");
        text.clear();
        let object = match value {
            Value::Null => Object::Null,
            Value::Bool(flag) => Object::Int(flag.into()),
            Value::Int(number) => Object::Int(number),
            Value::UInt(number) => Object::UInt(number),
            Value::F32(number) if number.is_finite() => Object::F32(number),
            Value::F64(number) if number.is_finite() => Object::F64(number),
            Value::Decimal(own) | Value::Text(own) | Value::Json(own) => Object::Text(own.as_bytes()),
            Value::Bytes(bytes) => Object::Bytes(bytes),
            // As text it would be read in the tenant's zone.
            Value::Timestamp(instant) if self == Self::Objects => Object::Timestamp(instant.0),
            // The session of LOAD DATA is in UTC.
            Value::Timestamp(instant) => {
                return self.write(Value::DateTime(instant.to_utc().ok_or_else(unfit)?), ty, text, out);
            }
            _ => value.write_temporal(ty, b' ', text).map(|()| Object::Text(text)).ok_or_else(unfit)?,
        };
        match self {
            Self::Objects => Rows::push(object, out),
            Self::Lines => write_field(object, ty, out),
        }
        Ok(())
    }
}

#[inline]
fn write_field(object: Object<'_>, ty: &Type, out: &mut Vec<u8>) {
    let written = match (object, ty) {
        (Object::Text(bytes) | Object::Bytes(bytes), _) => write_escaped(bytes, out),
        // Digits would be taken for its bytes, and 0 for the year 2000.
        (Object::UInt(bits), Type::Bit { width }) => {
            write_escaped(&bits.to_be_bytes()[8 - usize::from(width.div_ceil(8).min(8))..], out)
        }
        (Object::Int(year), Type::Year) => write!(out, "{year:04}"),
        (Object::Int(number), _) => write!(out, "{number}"),
        (Object::UInt(number), _) => write!(out, "{number}"),
        // Widened, because the server reads a double and narrows it.
        (Object::F32(single), _) => write!(out, "{:e}", f64::from(single)),
        (Object::F64(double), _) => write!(out, "{double:e}"),
        (Object::Null | Object::Timestamp(_), _) => out.write_all(b"\\N"),
    };
    written.expect("a Vec takes any bytes");
    out.push(b'\t');
}

fn write_escaped(mut rest: &[u8], out: &mut Vec<u8>) -> std::io::Result<()> {
    while let Some(special) = rest.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r' | 0)) {
        out.extend_from_slice(&rest[..special]);
        out.extend_from_slice(match rest[special] {
            b'\\' => b"\\\\",
            b'\t' => b"\\t",
            b'\n' => b"\\n",
            b'\r' => b"\\r",
            _ => b"\\0",
        });
        rest = &rest[special + 1..];
    }
    out.write_all(rest)
}

/// What an INSERT would give a column that it does not name. `None` if only the server can work that out.
pub fn default_of<'a>(target: &'a Target, index: usize, scratch: &'a mut Scratch) -> Option<Value<'a>> {
    let (column, traits) = (&target.table.columns[index], &target.traits[index]);
    let Some(default) = &traits.default else {
        return (column.nullable || traits.extra.contains("auto_increment")).then_some(Value::Null);
    };
    let now = |precision: u8| {
        Timestamp::now().0 / 10_i64.pow(6 - u32::from(precision.min(6))) * 10_i64.pow(6 - u32::from(precision.min(6)))
    };
    match column.ty {
        Type::Timestamp { precision } | Type::DateTime { precision }
            if default.to_uppercase().starts_with("CURRENT_TIMESTAMP") =>
        {
            let now = Timestamp(now(precision));
            if matches!(column.ty, Type::Timestamp { .. }) {
                Some(Value::Timestamp(now))
            } else {
                now.to_utc().map(Value::DateTime)
            }
        }
        // The catalogue does not spell these as a message would.
        Type::Timestamp { .. } | Type::Bytes | Type::Bit { .. } | Type::Json => None,
        _ if default.contains('(') || traits.extra.contains("default_generated") => None,
        _ => Conventions::default().read(Value::Text(default), &column.ty, scratch).ok(),
    }
}
