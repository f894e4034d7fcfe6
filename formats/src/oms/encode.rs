//! Changes to OMS's messages.

use tidewire_sdk::{
    Batch, ChangeView, Column, Encoder, Fault, Messages, Op, Origin, Reject, Result, Schema, SchemaCache, Time, Type,
    Value, async_trait,
};

use crate::json::write::{Members, base64, integer, optional_string, plain, quoted, string};

#[derive(Default)]
pub struct Writer {
    plans: SchemaCache<Plan>,
    scratch: Vec<u8>,
    database: String,
}

struct Plan {
    columns: Members,
    key: Members,
    key_names: String,
}

impl Plan {
    fn new(schema: &Schema) -> Self {
        let key_names: Vec<_> = schema.key().iter().map(|&index| &*schema.columns()[index].name).collect();
        Self { columns: Members::all(schema), key: Members::key(schema), key_names: key_names.join("\u{1}") }
    }
}

#[async_trait]
impl Encoder for Writer {
    async fn encode(&mut self, input: &Batch, out: &mut Messages) -> Result<Vec<Reject>> {
        Ok(crate::each(input.changes(), |index, change| {
            let origin = change.origin.map(|origin| input.origin(origin)).unwrap_or_default();
            self.write(&change, &origin, out).inspect_err(|_| out.discard()).map(|()| out.finish_encoded(index))
        }))
    }
}

impl Writer {
    fn write(&mut self, change: &ChangeView<'_>, origin: &Origin<'_>, out: &mut Messages) -> Result<(), Fault> {
        let schema = &**change.schema;
        let plan = self.plans.get_or_make(schema, || Ok::<_, Fault>(Plan::new(schema)))?;
        let record_type = match change.op {
            Op::Read => "ROW",
            Op::Insert => "INSERT",
            Op::Update => "UPDATE",
            Op::Delete | Op::Tombstone => "DELETE",
            op => return Err(Fault::new(format!("oms-json has no form for {op:?}"), "Use another format")),
        };
        let key_values = joined_key_values(change, &mut self.scratch)?;
        self.database.clear();
        self.database.extend([origin.tenant, if origin.tenant.is_empty() { "" } else { "." }, schema.database()]);
        let seconds = |out: &mut Vec<u8>| quoted(out, |out| integer(origin.time.0 / 1_000_000, out));

        if !schema.key().is_empty() {
            out.write_key(|out| plan.key.write(schema, change.keyed_row(), out, spell))?;
        }
        out.write_value(|out| {
            out.extend_from_slice(br#"{"prevStruct":"#);
            plan.columns.write(schema, change.before, out, spell)?;
            out.extend_from_slice(br#","postStruct":"#);
            plan.columns.write(schema, change.after, out, spell)?;
            out.extend_from_slice(br#","allMetaData":{"checkpoint":"#);
            if change.op == Op::Read {
                out.extend_from_slice(key_values);
                out.extend_from_slice(br#","timestamp":null"#);
            } else {
                seconds(out);
                out.extend_from_slice(br#","timestamp":"#);
                seconds(out);
            }
            out.extend_from_slice(br#","record_primary_key":"#);
            optional_string(&plan.key_names, out);
            out.extend_from_slice(br#","record_primary_value":"#);
            out.extend_from_slice(key_values);
            out.extend_from_slice(br#","dbType":"#);
            string(if origin.system == "mysql" { "MYSQL" } else { "OB_MYSQL" }, out);
            out.extend_from_slice(br#","db":"#);
            string(&self.database, out);
            out.extend_from_slice(br#","table_name":"#);
            string(schema.table(), out);
            out.extend_from_slice(br#","transId":"#);
            optional_string(origin.gtid, out);
            out.extend_from_slice(br#","source_identity":null,"storeDataSequence":null,"uniqueId":null,"#);
            out.extend_from_slice(br#""clusterId":null,"ddlType":null},"recordType":"#);
            string(record_type, out);
            out.push(b'}');
            Ok(())
        })
    }
}

/// A JSON string of the key's values, joined by U+0001, or null.
fn joined_key_values<'a>(change: &ChangeView<'_>, out: &'a mut Vec<u8>) -> Result<&'a [u8], Fault> {
    let Some(row) = change.keyed_row().filter(|_| !change.schema.key().is_empty()) else { return Ok(b"null") };
    out.clear();
    for (place, &index) in change.schema.key().iter().enumerate() {
        out.extend_from_slice(if place == 0 { b"\"" } else { b"\\u0001" });
        let start = out.len();
        spell(row.get(index), &change.schema.columns()[index], out)?;
        if out[start] == b'"' {
            out.remove(start);
            out.pop();
        }
    }
    out.push(b'"');
    Ok(out)
}

#[inline]
fn spell(value: Value<'_>, column: &Column, out: &mut Vec<u8>) -> Result<(), Fault> {
    match (value, &column.ty) {
        (Value::UInt(bits), Type::Bit { width }) => {
            base64(&bits.to_be_bytes()[8_u8.saturating_sub(width.div_ceil(8)).into()..], out);
        }
        (Value::Bool(flag), _) => integer(u8::from(flag), out),
        (Value::Decimal(digits), _) => out.extend_from_slice(digits.as_bytes()),
        (Value::Bytes(bytes), _) => base64(bytes, out),
        (Value::Date(date), _) => quoted(out, |out| date.write(out)),
        (Value::Time(time), _) => quoted(out, |out| time.write(time.precision(), out)),
        (Value::DateTime(clock), _) => quoted(out, |out| clock.write(b' ', clock.time.precision(), out)),
        (Value::Timestamp(instant), _) => quoted(out, |out| instant.write_seconds(Time(instant.0).precision(), out)),
        _ => plain(value, out)?,
    }
    Ok(())
}
