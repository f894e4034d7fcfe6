//! Changes to Canal's messages, one row in each, with the members in Canal's order.

use serde_json::{Map, json};
use tidewire_sdk::{
    ChangeView, Column, DdlKind, Event, Fault, Messages, Op, Origin, Schema, SchemaCache, Timestamp, Type, Value, Zone,
};

use super::{Dialect, ZONE_HEADER};
use crate::framing::Writer;
use crate::json::write::{Members, close, integer, key_names, quoted, string};
use crate::{spelling, sql_type};

pub struct Flat {
    dialect: Dialect,
    zone: Zone,
    zone_name: String,
    snapshot_type: &'static str,
    plans: SchemaCache<Plan>,
    batch: u64,
    now_millis: i64,
}

struct Plan {
    columns: Members,
    key: Members,
    /// The members that are the same in every message, in the three runs that they come in.
    database: String,
    types: String,
    key_and_table: [String; 2],
    /// The `sqlType` object, unless it depends on the values.
    jdbc_types: Option<Vec<u8>>,
    has_timestamps: bool,
}

impl Plan {
    fn new(schema: &Schema, dialect: Dialect) -> Result<Self, Fault> {
        let spell = if dialect == Dialect::Oms { sql_type::name } else { sql_type::spell };
        let types: Map<_, _> =
            schema.columns().iter().filter_map(|column| Some((column.name.clone(), spell(column)?.into()))).collect();
        let key = Some(key_names(schema)).filter(|_| !schema.key().is_empty());
        let has = |is_it: fn(&Type) -> bool| {
            dialect == Dialect::Canal && schema.columns().iter().any(|column| is_it(&column.ty))
        };
        let mut plan = Self {
            columns: Members::all(schema),
            key: Members::key(schema),
            database: format!(r#"],"database":{},"es":"#, json!(schema.database())),
            types: format!(r#","isDdl":false,"mysqlType":{},"old":"#, json!(types)),
            key_and_table: [
                format!(r#","pkNames":{},"sql":"","sqlType":"#, json!(key)),
                format!(r#","table":{},"ts":"#, json!(schema.table())),
            ],
            jdbc_types: None,
            has_timestamps: has(|ty| matches!(ty, Type::Timestamp { .. })),
        };
        if !has(|ty| matches!(ty, Type::Int { unsigned: true, .. })) {
            let mut fixed = Vec::new();
            plan.write_jdbc_types(schema, dialect, |_| Value::Null, &mut fixed)?;
            plan.jdbc_types = Some(fixed);
        }
        Ok(plan)
    }

    fn write_jdbc_types<'a>(
        &self,
        schema: &Schema,
        dialect: Dialect,
        value_of: impl Fn(usize) -> Value<'a>,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        out.push(b'{');
        self.columns.write_open(schema, value_of, out, |value: Value<'_>, column: &Column, out: &mut Vec<u8>| {
            // Canal gives an unsigned value the next type up once it needs the sign bit.
            let number = match (value, &column.ty) {
                (_, Type::Float) if dialect == Dialect::Oms => 6,
                (Value::UInt(128..), Type::Int { bytes: 1, .. }) => 5,
                (Value::UInt(32_768..), Type::Int { bytes: 2, .. }) => 4,
                (Value::UInt(0x8000_0000..), Type::Int { bytes: 4, .. }) => -5,
                (Value::UInt(0x8000_0000_0000_0000..), Type::Int { bytes: 8, .. }) => 3,
                _ => sql_type::jdbc_number(column),
            };
            integer(number, out);
            Ok(())
        })?;
        close(out);
        Ok(())
    }
}

impl Flat {
    pub fn new(dialect: Dialect, zone: Zone, snapshot_type: &'static str) -> Self {
        Self {
            dialect,
            zone,
            zone_name: zone.to_string(),
            snapshot_type,
            plans: SchemaCache::default(),
            batch: 0,
            now_millis: 0,
        }
    }

    fn plan(&mut self, schema: &Schema) -> Result<&Plan, Fault> {
        self.plans.get_or_make(schema, || Plan::new(schema, self.dialect)).map(|plan| &*plan)
    }
}

impl Writer for Flat {
    fn begin(&mut self) {
        (self.batch, self.now_millis) = (self.batch + 1, Timestamp::now().0 / 1000);
    }

    fn key(&mut self, change: &ChangeView<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.plan(change.schema)?.key.write(change.schema, change.keyed_row(), out, spelling::oms)
    }

    fn value(&mut self, change: &ChangeView<'_>, origin: &Origin<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let Self { dialect, zone, snapshot_type, batch, now_millis, .. } = *self;
        let (plan, row) = (self.plan(change.schema)?, change.keyed_row());
        let spell = |value: Value<'_>, column: &Column, out: &mut Vec<u8>| match dialect {
            Dialect::Canal => spelling::canal(zone, value, column, out),
            Dialect::Oms => spelling::oms(value, column, out),
        };
        out.extend_from_slice(br#"{"data":["#);
        plan.columns.write(change.schema, row, out, spell)?;
        out.extend_from_slice(plan.database.as_bytes());
        integer(origin.time.0 / 1000, out);
        if dialect == Dialect::Canal {
            out.extend_from_slice(br#","gtid":"#);
            string(origin.gtid, out);
            out.extend_from_slice(br#","id":"#);
            integer(batch, out);
        }
        out.extend_from_slice(plan.types.as_bytes());
        if change.op == Op::Update {
            out.push(b'[');
            plan.columns.write_changed(change, out, spell)?;
            out.push(b']');
        } else {
            out.extend_from_slice(b"null");
        }
        out.extend_from_slice(plan.key_and_table[0].as_bytes());
        match &plan.jdbc_types {
            Some(fixed) => out.extend_from_slice(fixed),
            None => {
                plan.write_jdbc_types(change.schema, dialect, |at| row.map_or(Value::Null, |row| row.get(at)), out)?
            }
        }
        out.extend_from_slice(plan.key_and_table[1].as_bytes());
        integer(now_millis, out);
        let kind = match change.op {
            Op::Read => snapshot_type,
            Op::Insert => "INSERT",
            Op::Update => "UPDATE",
            _ => "DELETE",
        };
        out.extend_from_slice(br#","type":"#);
        quoted(out, |out| out.extend_from_slice(kind.as_bytes()));
        out.push(b'}');
        Ok(())
    }

    fn headers(&mut self, change: &ChangeView<'_>, out: &mut Messages) -> Result<(), Fault> {
        if self.plan(change.schema)?.has_timestamps {
            out.add_header(ZONE_HEADER, self.zone_name.as_bytes());
        }
        Ok(())
    }

    fn event(
        &mut self,
        event: &Event,
        change: &ChangeView<'_>,
        origin: &Origin<'_>,
        out: &mut Messages,
    ) -> Result<bool, Fault> {
        let Event::Ddl(ddl) = event else { return Ok(false) };
        let kind = match ddl.kind {
            DdlKind::Create => "CREATE",
            DdlKind::Alter => "ALTER",
            DdlKind::Rename => "RENAME",
            DdlKind::Truncate => "TRUNCATE",
            DdlKind::Drop => "ERASE",
            _ => "QUERY",
        };
        let mut message = json!({
            "data": null, "database": change.schema.database(), "es": origin.time.0 / 1000, "gtid": origin.gtid,
            "id": self.batch, "isDdl": true, "mysqlType": null, "old": null, "pkNames": null, "sql": ddl.statement,
            "sqlType": null, "table": change.schema.table(), "ts": self.now_millis, "type": kind,
        });
        if let (Dialect::Oms, Some(members)) = (self.dialect, message.as_object_mut()) {
            members.retain(|name, _| !matches!(&**name, "gtid" | "id"));
            out.broadcast();
        }
        out.write_value(|out| out.extend(message.to_string().bytes()));
        Ok(true)
    }
}
