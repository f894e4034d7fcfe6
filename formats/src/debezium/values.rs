//! How Debezium spells each type.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use tidewire_sdk::{BinaryText, Column, Date, DateTime, Decimal, Fault, Geometry, Timestamp, Type, Value};

use super::Modes;
use crate::json::write::{base64, integer, plain, quoted};

#[inline]
pub fn spell(modes: Modes, value: Value<'_>, column: &Column, out: &mut Vec<u8>) -> Result<(), Fault> {
    let precision = match column.ty {
        Type::DateTime { precision } | Type::Timestamp { precision } => precision,
        _ => 6,
    };
    match (value, &column.ty) {
        (Value::UInt(bit), Type::Bit { width: 1 }) => plain(Value::Bool(bit != 0), out)?,
        (Value::UInt(bits), Type::Bit { width }) => base64(&bits.to_le_bytes()[..width.div_ceil(8).min(8).into()], out),
        (Value::UInt(number), Type::Int { bytes: 8, .. }) if modes.precise_unsigned => {
            unscaled(itoa::Buffer::new().format(number), out)?;
        }
        (Value::UInt(number), _) if modes.schemas && i64::try_from(number).is_err() => {
            return Err(Fault::new(
                format!("{number} does not fit the schema's int64"),
                "Set value.converter.bigint.unsigned.handling.mode=precise",
            ));
        }
        (Value::Decimal(digits), _) if modes.precise_decimals => unscaled(digits, out)?,
        (Value::Decimal(digits), _) => quoted(out, |out| out.extend_from_slice(digits.as_bytes())),
        (Value::Bytes(bytes), &Type::Geometry { point }) => geometry(bytes, point, out)?,
        (Value::Bytes(bytes), _) => match modes.binary {
            BinaryText::Base64 => base64(bytes, out),
            BinaryText::Base64Url => quoted(out, |out| out.extend(URL_SAFE.encode(bytes).bytes())),
            BinaryText::Hex => quoted(out, |out| out.extend(hex::encode(bytes).bytes())),
        },
        (Value::Time(time), _) => integer(time.0, out),
        (Value::Date(date), _) => match date.to_days() {
            Some(days) => integer(days, out),
            None if date == Date::default() => zero_date(modes, column, out)?,
            None => return Err(no_real_day(value)),
        },
        (Value::DateTime(clock), _) => match clock.as_utc() {
            Some(instant) => integer(instant.0.div_euclid(if precision <= 3 { 1000 } else { 1 }), out),
            None if clock == DateTime::default() => zero_date(modes, column, out)?,
            None => return Err(no_real_day(value)),
        },
        (Value::Timestamp(instant), _) => {
            let clock = instant.to_utc().ok_or_else(|| Fault::new("its year is not 0 to 9999", "Correct the value"))?;
            quoted(out, |out| {
                clock.write(b'T', precision, out);
                out.push(b'Z');
            });
        }
        _ => plain(value, out)?,
    }
    Ok(())
}

/// A zero date's stand-in could be another row's key.
#[inline]
pub fn spell_key(modes: Modes, value: Value<'_>, column: &Column, out: &mut Vec<u8>) -> Result<(), Fault> {
    match value {
        Value::Date(date) | Value::DateTime(DateTime { date, .. }) if date.to_days().is_none() => {
            Err(no_real_day(value))
        }
        _ => spell(modes, value, column, out),
    }
}

fn geometry(bytes: &[u8], is_point: bool, out: &mut Vec<u8>) -> Result<(), Fault> {
    let damaged = || Fault::new("it is not a geometry", "Correct the value");
    let geometry = Geometry::from_bytes(bytes).ok_or_else(damaged)?;
    out.push(b'{');
    if is_point {
        let (x, y) = geometry.point().ok_or_else(damaged)?;
        for (name, coordinate) in [(br#""x":"#, x), (br#""y":"#, y)] {
            out.extend_from_slice(name);
            plain(Value::F64(coordinate), out)?;
            out.push(b',');
        }
    }
    out.extend_from_slice(br#""wkb":"#);
    base64(geometry.wkb, out);
    out.extend_from_slice(br#","srid":"#);
    plain(if geometry.srid == 0 { Value::Null } else { Value::UInt(geometry.srid.into()) }, out)?;
    out.extend_from_slice(if is_point { b"}" } else { br#","extensions":null}"# });
    Ok(())
}

fn no_real_day(value: Value<'_>) -> Fault {
    Fault::new(format!("debezium-json cannot hold {value}, which is no real day"), "Set value.converter=oms-json")
}

fn unscaled(digits: &str, out: &mut Vec<u8>) -> Result<(), Fault> {
    let bytes = Decimal::to_unscaled(digits).ok_or_else(|| Fault::new("it is not a decimal", "Correct the value"))?;
    base64(&bytes, out);
    Ok(())
}

/// The format has no spelling for a zero date. Debezium writes null, or the epoch where null is not allowed.
fn zero_date(modes: Modes, column: &Column, out: &mut Vec<u8>) -> Result<(), Fault> {
    let stand_in = match column.ty {
        _ if column.nullable => Value::Null,
        Type::Timestamp { .. } => Value::Timestamp(Timestamp(0)),
        _ => Value::Int(0),
    };
    spell(modes, stand_in, column, out)
}
