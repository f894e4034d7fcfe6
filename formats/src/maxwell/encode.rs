//! Changes to Maxwell's messages.

use serde_json::json;
use tidewire_sdk::{ChangeView, Column, DdlKind, Event, Fault, Messages, Op, Origin, Schema, SchemaCache, Value};

use crate::framing::Writer;
use crate::json::write::{Members, close, integer, key_names, quoted, string};
use crate::spelling::Maxwell;
use crate::sql_type;

pub struct Rows {
    spelling: Maxwell,
    snapshot_type: &'static str,
    plans: SchemaCache<Plan>,
}

struct Plan {
    /// How both the key and the value begin.
    opening: String,
    columns: Members,
    key: Members,
    key_names: String,
}

impl Plan {
    fn new(schema: &Schema) -> Self {
        Self {
            opening: format!(r#"{{"database":{},"table":{},"#, json!(schema.database()), json!(schema.table())),
            columns: Members::all(schema),
            key: Members::key_as(schema, |name, out| string(&format!("pk.{}", name.to_lowercase()), out)),
            key_names: format!(r#","primary_key_columns":{},"data":"#, key_names(schema)),
        }
    }
}

impl Rows {
    pub fn new(spelling: Maxwell, snapshot_type: &'static str) -> Self {
        Self { spelling, snapshot_type, plans: SchemaCache::default() }
    }

    fn plan(&mut self, schema: &Schema) -> Result<&Plan, Fault> {
        self.plans.get_or_make(schema, || Ok(Plan::new(schema))).map(|plan| &*plan)
    }
}

impl Writer for Rows {
    fn key(&mut self, change: &ChangeView<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let spelling = self.spelling;
        let (plan, row) = (self.plan(change.schema)?, change.keyed_row());
        out.extend_from_slice(plan.opening.as_bytes());
        let spell = |value: Value<'_>, column: &Column, out: &mut Vec<u8>| spelling.spell(value, column, out);
        let value_of = |column| row.map_or(Value::Absent, |row| row.get(column));
        plan.key.write_open(change.schema, value_of, out, spell).map(|()| close(out))
    }

    fn value(&mut self, change: &ChangeView<'_>, origin: &Origin<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let Self { spelling, snapshot_type, .. } = *self;
        let spell = |value: Value<'_>, column: &Column, out: &mut Vec<u8>| spelling.spell(value, column, out);
        let plan = self.plan(change.schema)?;
        let kind = match change.op {
            Op::Read => snapshot_type,
            Op::Insert => "insert",
            Op::Update => "update",
            _ => "delete",
        };
        out.extend_from_slice(plan.opening.as_bytes());
        out.extend_from_slice(br#""type":"#);
        quoted(out, |out| out.extend_from_slice(kind.as_bytes()));
        out.extend_from_slice(br#","ts":"#);
        integer(origin.time.0 / 1_000_000, out);
        if let Some(number) = origin.gtid.rsplit(':').next().and_then(|number| number.parse::<u64>().ok()) {
            out.extend_from_slice(br#","xid":"#);
            integer(number, out);
        }
        if change.order.is_last {
            out.extend_from_slice(br#","commit":true"#);
        } else if let Some(earlier) = change.order.in_transaction.checked_sub(1) {
            out.extend_from_slice(br#","xoffset":"#);
            integer(earlier, out);
        }
        out.extend_from_slice(plan.key_names.as_bytes());
        plan.columns.write(change.schema, change.keyed_row(), out, spell)?;
        if change.op == Op::Update {
            out.extend_from_slice(br#","old":"#);
            plan.columns.write_changed(change, out, spell)?;
        }
        out.push(b'}');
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
        let (schema, mut message) =
            (change.schema, json!({"database": change.schema.database(), "table": change.schema.table()}));
        out.write_key(|out| out.extend(message.to_string().bytes()));
        if !schema.columns().is_empty() {
            let column = |column: &Column| json!({"type": sql_type::name(column), "name": column.name});
            let mut definition = message.clone();
            definition["columns"] = schema.columns().iter().map(column).collect();
            definition["primary-key"] = key_names(schema);
            message["def"] = definition;
        }
        message["type"] = match ddl.kind {
            DdlKind::Create => "table-create",
            DdlKind::Drop => "table-drop",
            _ => "table-alter",
        }
        .into();
        (message["ts"], message["sql"]) = (json!(origin.time.0 / 1000), json!(ddl.statement));
        out.write_value(|out| out.extend(message.to_string().bytes()));
        Ok(true)
    }
}
