//! Changes to messages.

use serde_json::json;
use tidewire_sdk::{
    Batch, ChangeView, Encoder, Event, Fault, Messages, Op, Reject, Result, Row, Time, Timestamp, Type, Value, Zone,
    async_trait, json,
};

pub struct Writer {
    pub zone: Zone,
}

#[async_trait]
impl Encoder for Writer {
    async fn encode(&mut self, input: &Batch, out: &mut Messages) -> Result<Vec<Reject>> {
        let mut rejects = Vec::new();
        for (index, change) in input.changes().enumerate() {
            // The format has no form for heartbeats and transactions.
            if change.event.is_some_and(|event| !matches!(event, Event::Ddl(_))) {
                continue;
            }
            match self.write(&change, out) {
                Ok(()) => out.finish_encoded(index),
                Err(fault) => {
                    out.discard();
                    rejects.push(Reject { input: index, fault });
                }
            }
        }
        Ok(rejects)
    }
}

impl Writer {
    fn write(&self, change: &ChangeView<'_>, out: &mut Messages) -> Result<(), Fault> {
        let (origin, row_id) = (change.source(), row_id(change)?);
        let op = match change.op {
            Op::Read | Op::Insert => "ins",
            Op::Update => "upd",
            Op::Event => "ddl",
            _ => "del",
        };
        let meta = json!({
            "op": op,
            "table": change.schema.to_string(),
            "rowid": row_id,
            "time": self.clock(origin.time),
            "posttime": self.clock(Timestamp::now()),
            "trans": origin.gtid,
            "scn": change.order.sequence.to_string(),
            "seq": change.order.offset,
            "idx": "1/1",
            "size": 1,
        });
        if change.event.is_some() {
            out.broadcast();
        } else if !change.schema.key().is_empty() {
            out.write_key(|out| out.extend(row_id.bytes()));
        }
        out.write_value(|out| {
            let old = change.before.filter(|_| change.op == Op::Update);
            out.extend(br#"{"data":"#);
            object(change, change.keyed_row(), old, out)?;
            if change.op == Op::Update {
                out.extend(br#","key":"#);
                object(change, old, None, out)?;
            }
            if let Some(Event::Ddl(ddl)) = change.event {
                out.extend(format!(r#","sql":{}"#, json!({"ddl": ddl.statement})).bytes());
            }
            out.extend(format!(r#","meta":{meta}}}"#).bytes());
            Ok(())
        })
    }

    fn clock(&self, instant: Timestamp) -> String {
        let mut text = Vec::new();
        self.zone.reading(instant).unwrap_or_default().write(b'T', 0, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }
}

/// The table, and the key's values with U+0001 between.
fn row_id(change: &ChangeView<'_>) -> Result<String, Fault> {
    let mut parts = Vec::new();
    for (row, &column) in
        change.keyed_row().iter().flat_map(|row| change.schema.key().iter().map(move |column| (row, column)))
    {
        let mut spelled = Vec::new();
        value(row.get(column), &change.schema.columns()[column].ty, &mut spelled)?;
        parts.push(serde_json::from_slice(&spelled).unwrap_or_else(|_| String::from_utf8_lossy(&spelled).into_owned()));
    }
    Ok(format!("{}-{}", change.schema, parts.join("\u{1}")))
}

/// The values of `row` that are known, and differ from those of `old`.
fn object(change: &ChangeView<'_>, row: Option<Row<'_>>, old: Option<Row<'_>>, out: &mut Vec<u8>) -> Result<(), Fault> {
    out.push(b'{');
    for (index, (own, column)) in row.iter().flat_map(Row::values).zip(change.schema.columns()).enumerate() {
        if own != Value::Absent && old.is_none_or(|old| old.get(index) != own) {
            value(Value::Text(&column.name), &Type::Text, out)?;
            out.push(b':');
            value(own, &column.ty, out).map_err(|fault| fault.at(format_args!("column {}", column.name)))?;
            out.push(b',');
        }
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
    Ok(())
}

/// OMS spells a few types its own way.
fn value(own: Value<'_>, ty: &Type, out: &mut Vec<u8>) -> Result<(), Fault> {
    match (own, ty) {
        (Value::Bool(flag), _) => out.push(b'0' + u8::from(flag)),
        (Value::UInt(bits), Type::Bit { width }) => {
            json::write(Value::Bytes(&bits.to_be_bytes()[8 - usize::from(width.div_ceil(8))..]), ty, b' ', out)?;
        }
        (Value::Timestamp(instant), _) => {
            out.push(b'"');
            instant.write_seconds(Time(instant.0).precision(), out);
            out.push(b'"');
        }
        // With no precision to fill, a fraction has no zeros at its end.
        (Value::Time(_) | Value::DateTime(_), _) => json::write(own, &Type::Text, b' ', out)?,
        _ => json::write(own, ty, b' ', out)?,
    }
    Ok(())
}
