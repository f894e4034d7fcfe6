//! A value as HBase's `Bytes` class has it, for the type that Flink gives its column.

use tidewire_sdk::{Column, Conventions, Decimal, Fault, Scratch, Type, Value};

#[derive(Default)]
pub struct Speller {
    /// Whether a time may lose what is finer than a millisecond.
    pub cuts_times: bool,
    pub scratch: Scratch,
}

impl Speller {
    /// `value` is neither NULL nor absent.
    #[inline]
    pub fn write(
        &mut self,
        value: Value<'_>,
        column: &Column,
        conventions: Conventions,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let value = match (value, &column.ty) {
            // These are as their column has them, or have no type to be read by.
            (Value::Text(_), Type::Text) | (Value::Enum(..), _) | (_, Type::Unknown) => Ok(value),
            (_, ty) => conventions.read(value, ty, &mut self.scratch),
        };
        value
            .and_then(|value| write(value, column, self.cuts_times, out))
            .map_err(|fault| fault.at(format_args!("column {}", column.name)))
    }

    /// A cell's version, in milliseconds. A number counts in units of `scale` of those.
    pub fn version(
        &mut self,
        value: Value<'_>,
        column: &Column,
        conventions: Conventions,
        scale: i64,
    ) -> Result<i64, Fault> {
        let ty = match (&column.ty, value) {
            (Type::DateTime { .. } | Type::Timestamp { .. }, _) => &column.ty,
            (Type::Unknown | Type::Text, Value::Text(text)) if text.contains(':') => &Type::Timestamp { precision: 6 },
            _ => &Type::Int { bytes: 8, unsigned: false },
        };
        let version = conventions.read(value, ty, &mut self.scratch).map(|read| match read {
            Value::Int(count) => count.checked_mul(scale),
            // It only orders the cells, so finer digits may go.
            time => micros(time).map(|micros| micros.div_euclid(1000)),
        });
        let unfit = || {
            Fault::new(
                format!("{:.80} is no version", value.to_string()),
                "It must be a time from 1970 on, or a count from 0",
            )
        };
        let version =
            version.and_then(|version| version.filter(|version| (0..i64::MAX).contains(version)).ok_or_else(unfit));
        version.map_err(|fault| fault.at(format_args!("column {}", column.name)))
    }
}

/// A wall clock counts as if it were UTC.
fn micros(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Time(time) => Some(time.0),
        Value::DateTime(clock) => clock.as_utc().map(|instant| instant.0),
        Value::Timestamp(instant) => Some(instant.0),
        _ => None,
    }
}

#[inline]
fn write(value: Value<'_>, column: &Column, cuts_times: bool, out: &mut Vec<u8>) -> Result<(), Fault> {
    let unfit =
        || Fault::new(format!("{:.80} has no form as a cell", value.to_string()), "Make it text with a transform");
    let mut low_bytes =
        |number: i64, count: u8| out.extend_from_slice(&number.to_be_bytes()[8 - usize::from(count.min(8))..]);
    let millis = || match micros(value).ok_or_else(unfit)? {
        micros if micros % 1000 == 0 || cuts_times => Ok(micros.div_euclid(1000)),
        _ => Err(Fault::new(
            format!("{value} is finer than a cell's milliseconds"),
            "To cut it as Flink does, set lossy.values=allow",
        )),
    };
    match (value, &column.ty) {
        (Value::Bool(flag), _) => low_bytes(-i64::from(flag), 1),
        (Value::UInt(bit), Type::Bit { width: 1 }) => low_bytes(-(bit as i64), 1),
        (Value::Int(number @ (0 | 1)), _) if column.declared == "boolean" => low_bytes(-number, 1),
        (Value::UInt(bits), Type::Bit { width }) => low_bytes(bits as i64, width.div_ceil(8)),
        (Value::Int(year), Type::Year) => low_bytes(year, 4),
        (Value::Int(number), Type::Int { bytes, .. }) => low_bytes(number, bytes.next_power_of_two()),
        // An unsigned type takes the next that holds it.
        (Value::UInt(number), Type::Int { bytes: 8, .. }) => {
            write_decimal(&number.to_string(), out).ok_or_else(unfit)?
        }
        (Value::UInt(number), Type::Int { bytes, .. }) => low_bytes(number as i64, (bytes + 1).next_power_of_two()),
        (Value::F32(single), _) => out.extend_from_slice(&single.to_be_bytes()),
        (Value::F64(double), _) => out.extend_from_slice(&double.to_be_bytes()),
        (Value::Decimal(digits), _) => write_decimal(digits, out).ok_or_else(unfit)?,
        (Value::Text(text) | Value::Json(text) | Value::Enum(_, text), _) => out.extend_from_slice(text.as_bytes()),
        (Value::Bytes(bytes), _) => out.extend_from_slice(bytes),
        (Value::Date(date), _) => low_bytes(date.to_days().ok_or_else(unfit)?, 4),
        (Value::Time(_), _) => low_bytes(i32::try_from(millis()?).map_err(|_| unfit())?.into(), 4),
        (Value::DateTime(_) | Value::Timestamp(_), _) => low_bytes(millis()?, 8),
        _ => {
            return Err(Fault::new(
                format!("{:.80} has no type, which decides its bytes", value.to_string()),
                "Give it one in value.converter.columns, or in families if it is in an object. Or produce with schemas",
            ));
        }
    }
    Ok(())
}

fn write_decimal(plain: &str, out: &mut Vec<u8>) -> Option<()> {
    out.extend_from_slice(&(plain.split_once('.').map_or(0, |(_, fraction)| fraction.len()) as u32).to_be_bytes());
    Decimal::write_unscaled(plain, out)
}
