//! Changes to Debezium's messages.

use tidewire_sdk::{
    Batch, ChangeView, Encoder, Fault, Messages, Op, Origin, OriginRef, Reject, Result, Schema, SchemaCache, Timestamp,
    async_trait,
};

use super::{DATABASE_HEADER, Modes, TABLE_HEADER, schema, values};
use crate::json::write::{Members, integer, optional_string, string};

pub struct Writer {
    modes: Modes,
    tombstones: bool,
    prefix: String,
    plans: SchemaCache<Plan>,
    /// The `source` block up to its position, and what it was made for. Neighbouring changes share it.
    source: Vec<u8>,
    source_of: Option<(u64, Option<OriginRef>, bool)>,
    /// The end of every value in this batch.
    clocks: Vec<u8>,
}

struct Plan {
    columns: Members,
    key: Members,
    /// `{"schema":...,"payload":`, or nothing.
    key_opening: String,
    value_opening: String,
}

impl Plan {
    fn new(of: &Schema, prefix: &str, modes: Modes) -> Self {
        let opening = |describe: fn(&Schema, &str, Modes) -> serde_json::Value| match modes.schemas {
            true => format!(r#"{{"schema":{},"payload":"#, describe(of, prefix, modes)),
            false => String::new(),
        };
        let (key_opening, value_opening) = (opening(schema::key), opening(schema::envelope));
        Self { columns: Members::all(of), key: Members::key(of), key_opening, value_opening }
    }
}

#[async_trait]
impl Encoder for Writer {
    async fn encode(&mut self, input: &Batch, out: &mut Messages) -> Result<Vec<Reject>> {
        let now = Timestamp::now().0;
        self.clocks = format!(r#"","ts_ms":{},"ts_us":{now},"ts_ns":{now}000}}"#, now / 1000).into_bytes();
        self.source_of = None;
        Ok(crate::each(input.changes(), |index, change| {
            self.write(input, index, change, out).inspect_err(|_| out.discard())
        }))
    }
}

impl Writer {
    pub fn new(modes: Modes, tombstones: bool, prefix: &str) -> Self {
        let (prefix, plans) = (prefix.to_owned(), SchemaCache::default());
        Self { modes, tombstones, prefix, plans, source: Vec::new(), source_of: None, clocks: Vec::new() }
    }

    fn write(&mut self, batch: &Batch, index: usize, change: ChangeView<'_>, out: &mut Messages) -> Result<(), Fault> {
        let (schema, modes) = (&**change.schema, self.modes);
        let source_of = Some((schema.id(), change.origin, change.op == Op::Read));
        if self.source_of != source_of {
            self.source_of = source_of;
            self.prepare_source(&change, &change.origin.map(|origin| batch.origin(origin)).unwrap_or_default());
        }
        let plan = &*self.plans.get_or_make(schema, || Ok::<_, Fault>(Plan::new(schema, &self.prefix, modes)))?;
        let spell = |value: tidewire_sdk::Value<'_>, column: &_, out: &mut _| values::spell(modes, value, column, out);
        let closing: &[u8] = if modes.schemas { b"}" } else { b"" };
        let has_key = !schema.key().is_empty();
        let write_key = |out: &mut Vec<u8>| {
            out.extend_from_slice(plan.key_opening.as_bytes());
            plan.key
                .write(schema, change.keyed_row(), out, |value, column, out| {
                    values::spell_key(modes, value, column, out)
                })
                .map(|()| out.extend_from_slice(closing))
        };

        if has_key {
            out.write_key(write_key)?;
        }
        out.write_value(|out| {
            out.extend_from_slice(plan.value_opening.as_bytes());
            out.extend_from_slice(br#"{"before":"#);
            plan.columns.write(schema, change.before, out, spell)?;
            out.extend_from_slice(br#","after":"#);
            plan.columns.write(schema, change.after, out, spell)?;
            out.extend_from_slice(&self.source);
            integer(change.position.event, out);
            out.extend_from_slice(br#","row":"#);
            integer(change.position.row, out);
            out.extend_from_slice(br#","thread":null,"query":null},"transaction":null,"op":""#);
            out.push(match change.op {
                Op::Read => b'r',
                Op::Insert => b'c',
                Op::Update => b'u',
                Op::Delete | Op::Tombstone => b'd',
                op => return Err(Fault::new(format!("debezium-json has no form for {op:?}"), "Use another format")),
            });
            out.extend_from_slice(&self.clocks);
            out.extend_from_slice(closing);
            Ok(())
        })?;
        out.finish_encoded(index);

        if change.after.is_none() && has_key && self.tombstones {
            out.write_key(write_key)?;
            out.add_header(DATABASE_HEADER, schema.database().as_bytes());
            out.add_header(TABLE_HEADER, schema.table().as_bytes());
            out.finish_encoded(index);
        }
        Ok(())
    }

    fn prepare_source(&mut self, change: &ChangeView<'_>, origin: &Origin<'_>) {
        let out = &mut self.source;
        out.clear();
        out.extend(
            concat!(r#","source":{"version":""#, env!("CARGO_PKG_VERSION"), r#"","connector":"mysql","name":"#).bytes(),
        );
        string(&self.prefix, out);
        out.extend_from_slice(br#","ts_ms":"#);
        integer(origin.time.0 / 1000, out);
        out.extend_from_slice(br#","snapshot":"#);
        string(if change.op == Op::Read { "true" } else { "false" }, out);
        out.extend_from_slice(br#","db":"#);
        string(change.schema.database(), out);
        out.extend_from_slice(br#","sequence":null,"ts_us":"#);
        integer(origin.time.0, out);
        out.extend_from_slice(br#","ts_ns":"#);
        integer(origin.time.0.saturating_mul(1000), out);
        out.extend_from_slice(br#","table":"#);
        string(change.schema.table(), out);
        out.extend_from_slice(br#","server_id":"#);
        integer(origin.server_id, out);
        out.extend_from_slice(br#","gtid":"#);
        optional_string(origin.gtid, out);
        out.extend_from_slice(br#","file":"#);
        string(origin.file, out);
        out.extend_from_slice(br#","pos":"#);
    }
}
