//! A query's values, as the log's decoder would give them.

use mysql_async::{Row, Value as Sql};
use tidewire_oceanbase_sql::sql;
use tidewire_sdk::{Batch, Date, DateTime, Fault, RowRef, Time, Type, Value};

use crate::captured::Captured;
use crate::charset::Charset;

/// These columns of the table, for a SELECT. Text comes as it is stored, to be decoded as the log's is.
pub fn selection(captured: &Captured, columns: impl Iterator<Item = usize>) -> String {
    let item = |column: usize| match (sql::name(&captured.table.columns[column].name), &captured.charsets[column]) {
        (name, Charset::Utf8) => name,
        (name, _) => format!("CAST({name} AS BINARY)"),
    };
    columns.map(item).collect::<Vec<_>>().join(", ")
}

pub fn push_row(
    row: &Row,
    captured: &Captured,
    columns: impl Iterator<Item = usize>,
    out: &mut Batch,
) -> Result<RowRef, Fault> {
    let mut room = String::new();
    for (place, index) in columns.enumerate() {
        let column = &captured.table.columns[index];
        let value = match (row.as_ref(place), &column.ty) {
            (Some(Sql::Bytes(bytes)), Type::Text) => captured.charsets[index].decode(bytes, &mut room).map(Value::Text),
            (value, ty) => value.and_then(|value| convert(value, ty)),
        };
        out.push_value(value.ok_or_else(|| {
            Fault::new(
                format!("column {} holds a value that is not a valid {}", column.name, column.declared),
                "Correct the value, or add the column to column.exclude.list",
            )
        })?);
    }
    Ok(out.finish_row())
}

#[inline]
fn convert<'a>(value: &'a Sql, ty: &Type) -> Option<Value<'a>> {
    let text = |bytes| simdutf8::basic::from_utf8(bytes).ok();
    Some(match (value, ty) {
        (Sql::NULL, _) => Value::Null,
        (&Sql::Int(number), Type::Int { unsigned: false, .. } | Type::Year) => Value::Int(number),
        (&Sql::Int(number), Type::Int { .. }) => Value::UInt(number.try_into().ok()?),
        (&Sql::UInt(number), Type::Int { unsigned: true, .. }) => Value::UInt(number),
        (&Sql::Float(number), Type::Float) => Value::F32(number),
        (&Sql::Double(number), Type::Double) => Value::F64(number),
        (Sql::Bytes(bytes), Type::Json) => Value::Json(text(bytes)?),
        (Sql::Bytes(bytes), Type::Bytes | Type::Geometry { .. }) => Value::Bytes(bytes),
        (Sql::Bytes(bytes), Type::Decimal { .. }) => {
            let zerofill = bytes.windows(2).take_while(|pair| pair[0] == b'0' && pair[1] != b'.').count();
            Value::Decimal(text(&bytes[zerofill..])?)
        }
        (Sql::Bytes(bytes), Type::Bit { .. }) if bytes.len() <= 8 => {
            Value::UInt(bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
        }
        (Sql::Bytes(bytes), Type::Enum { labels }) => {
            let label = text(bytes)?;
            let index = labels.iter().position(|known| known == label).map(|index| index as u64 + 1);
            Value::Enum(index.or(label.is_empty().then_some(0))?, label)
        }
        (Sql::Bytes(bytes), Type::Set { labels }) => {
            let members = text(bytes)?;
            let bit = |member| 1_u64.checked_shl(labels.iter().position(|known| known == member)? as u32);
            Value::Enum(members.split_terminator(',').try_fold(0, |mask, member| Some(mask | bit(member)?))?, members)
        }
        (&Sql::Date(year, month, day, hour, minute, second, micros), _) => {
            let date = Date { year, month, day };
            let clock = DateTime { date, time: Time::new(hour.into(), minute, second, micros) };
            match ty {
                Type::Date => Value::Date(date),
                Type::Timestamp { .. } if clock != DateTime::default() => Value::Timestamp(clock.as_utc()?),
                Type::DateTime { .. } | Type::Timestamp { .. } => Value::DateTime(clock),
                _ => return None,
            }
        }
        (&Sql::Time(negative, days, hours, minutes, seconds, micros), Type::Time { .. }) => {
            let length = Time::new(days.checked_mul(24)?.checked_add(hours.into())?, minutes, seconds, micros);
            Value::Time(if negative { Time(-length.0) } else { length })
        }
        _ => return None,
    })
}
