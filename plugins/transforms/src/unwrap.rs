//! Debezium's `ExtractNewRecordState`.

use std::sync::Arc;

use tidewire_sdk::{
    Batch, ChangeView, Column, Config, Fault, Form, Op, Opt, Result, Schema, SchemaCache, SchemaPool, Spec, TaskInfo,
    Timestamp, Transform, Type, Value,
};

use crate::bundled::{Bundled, DEFAULTS, Each, conflict, find};
use crate::headers::push_with_headers;
use crate::layout::{Layout, Plan, Source, push};
use crate::text::text_of;

const MODE: Opt<&str> = Opt::choice(
    "delete.tombstone.handling.mode",
    &["tombstone", "drop", "rewrite", "rewrite-with-tombstone", "delete-to-tombstone"],
    "What a delete becomes. `rewrite` is the old row with `__deleted`, which a sink with this transform writes as any other.",
);
const OLD_MODE: Opt<&str> = Opt::choice("delete.handling.mode", &["drop", "rewrite", "none"], "")
    .renamed("delete.handling.mode", "The old form of that, with the next.");
const DROP_TOMBSTONES: Opt<bool> = Opt::new("drop.tombstones", "Likewise.");
const ADD_FIELDS: Opt<Vec<String>> = Opt::new(
    "add.fields",
    "Some of `op`, `ts_ms`, `ts_us` and `ts_ns`, and of the source's `db`, `table`, `name`, `connector`, `snapshot`, \
     `server_id`, `gtid`, `file`, `pos` and `row`, with or without `source.`, and `source.ts_ms`. `op:kind` renames one.",
);
const ADD_HEADERS: Opt<Vec<String>> = Opt::new("add.headers", "The same, as headers.");
const FIELDS_PREFIX: Opt<String> =
    Opt::new("add.fields.prefix", "What their names begin with. By default `__`; blank is nothing.");
const HEADERS_PREFIX: Opt<String> = Opt::new("add.headers.prefix", "Likewise.");
const ROUTE_BY: Opt<String> = Opt::new("route.by.field", "A column whose value is the topic.");

pub const EXTRACT_NEW_RECORD_STATE: Bundled = Bundled {
    spec: || {
        let mut spec = Spec::new(
            "ExtractNewRecordState",
            "Leaves the new row with no envelope, in `debezium-json`, `avro` and `json`.",
        )
        .alias("io.debezium.transforms.ExtractNewRecordState")
        .option(&MODE)
        .option(&OLD_MODE)
        .option(&DROP_TOMBSTONES)
        .option(&ADD_FIELDS)
        .option(&ADD_HEADERS)
        .option(&FIELDS_PREFIX)
        .option(&HEADERS_PREFIX)
        .option(&ROUTE_BY)
        .option(&DEFAULTS);
        spec.refused.push(("drop.fields.*", "Drop columns with ReplaceField"));
        spec
    },
    build,
};

const FIELDS: &str = "op, ts_ms, ts_us, ts_ns, db, table, name, connector, snapshot, server_id, gtid, file, pos, row";

type Fact = for<'a> fn(&'a ChangeView<'a>, &'a str) -> Value<'a>;

/// What is said of a change besides its row.
#[derive(Clone)]
struct Remark {
    name: String,
    ty: Type,
    /// It is given the source's name too.
    fact: Fact,
}

impl Remark {
    fn list(config: &Config, option: &Opt<Vec<String>>, prefix: &Opt<String>) -> Result<Vec<Self>> {
        let prefix = config.as_typed(prefix).map_or("__", str::trim);
        config.optional(option)?.into_iter().flatten().map(|item| Self::read(&item, prefix)).collect()
    }

    fn read(item: &str, prefix: &str) -> Result<Self> {
        let (field, name) = item.split_once(':').map_or((item, item), |(field, name)| (field.trim(), name.trim()));
        let (long, text) = (Type::Int { bytes: 8, unsigned: false }, Type::Text);
        let (ty, fact): (_, Fact) = match (field.strip_prefix("source."), field) {
            (None, "op") => (text, |change, _| Value::Text(letter(change.op))),
            (None, "ts_ms") => (long, |_, _| Value::Int(Timestamp::now().0 / 1000)),
            (None, "ts_us") => (long, |_, _| Value::Int(Timestamp::now().0)),
            (None, "ts_ns") => (long, |_, _| Value::Int(Timestamp::now().0 * 1000)),
            (own, _) => match own.unwrap_or(field) {
                "ts_ms" => (long, |change, _| Value::Int(change.source().time.0 / 1000)),
                "ts_us" => (long, |change, _| Value::Int(change.source().time.0)),
                "ts_ns" => (long, |change, _| Value::Int(change.source().time.0.saturating_mul(1000))),
                "db" => (text, |change, _| Value::Text(change.schema.database())),
                "table" => (text, |change, _| Value::Text(change.schema.table())),
                "name" => (text, |_, name| Value::Text(name)),
                "connector" => (text, |_, _| Value::Text("mysql")),
                "snapshot" => (text, |change, _| Value::Text(if change.op == Op::Read { "true" } else { "false" })),
                "server_id" => (long, |change, _| Value::Int(change.source().server_id.into())),
                "gtid" => (text, |change, _| {
                    Some(change.source().gtid).filter(|gtid| !gtid.is_empty()).map_or(Value::Null, Value::Text)
                }),
                "file" => (text, |change, _| Value::Text(change.source().file)),
                "pos" => (long, |change, _| Value::Int(change.position.event as i64)),
                "row" => (Type::Int { bytes: 4, unsigned: false }, |change, _| Value::Int(change.position.row.into())),
                _ => return conflict(format!("'{field:.100}' is none of the fields that can be added: {FIELDS}")),
            },
        };
        Ok(Self {
            name: format!("{prefix}{}", if field == name { name.replace('.', "_") } else { name.to_owned() }),
            ty,
            fact,
        })
    }
}

fn letter(op: Op) -> &'static str {
    match op {
        Op::Read => "r",
        Op::Insert => "c",
        Op::Update => "u",
        _ => "d",
    }
}

fn build(config: &Config, task: &TaskInfo) -> Result<Box<dyn Transform>> {
    let (rewrites, has_tombstones) =
        match (config.as_typed(&MODE), config.optional(&OLD_MODE)?, config.optional(&DROP_TOMBSTONES)?) {
            (Some(_), ..) | (None, None, None) => {
                (config.get(&MODE)?.starts_with("rewrite"), config.get(&MODE)?.ends_with("tombstone"))
            }
            (None, old, drops) => (old == Some("rewrite"), old == Some("none") || drops == Some(false)),
        };
    Unwrap {
        rewrites,
        has_tombstones,
        fields: Remark::list(config, &ADD_FIELDS, &FIELDS_PREFIX)?,
        headers: Remark::list(config, &ADD_HEADERS, &HEADERS_PREFIX)?,
        route_by: config.optional(&ROUTE_BY)?,
        source_name: task.topic_prefix.clone(),
        plans: SchemaCache::default(),
        routed: SchemaPool::default(),
    }
    .boxed()
}

struct Unwrap {
    rewrites: bool,
    has_tombstones: bool,
    fields: Vec<Remark>,
    headers: Vec<Remark>,
    route_by: Option<String>,
    source_name: String,
    plans: SchemaCache<Plan>,
    routed: SchemaPool,
}

fn plan(schema: &Schema, rewrites: bool, fields: &[Remark], source_name: &str) -> Result<Plan, Fault> {
    let mut layout = Layout::of(schema);
    layout.shown.form = Form::Flat;
    if rewrites {
        let deleted = Source::of(|change| Value::Text(if change.after.is_none() { "true" } else { "false" }));
        layout.columns.push((Column::new("__deleted", Type::Text, true), deleted));
    }
    for Remark { name, ty, fact } in fields.iter().cloned() {
        let source_name = source_name.to_owned();
        let source = Source::make(move |image, out| push(fact(image.change, &source_name), out));
        layout.columns.push((Column::new(name, ty, true), source));
    }
    let mut plan = layout.plan(schema, true)?;
    if rewrites {
        // A delete goes on as an insert, which a later filter must not just drop.
        let mut conventions = schema.conventions();
        conventions.inserts_are_upserts = true;
        plan.schema = Arc::new(plan.schema.presented(|_| ()).with_conventions(conventions));
    }
    Ok(plan)
}

impl Each for Unwrap {
    fn apply(&mut self, change: &ChangeView<'_>, out: &mut Batch) -> Result<(), Fault> {
        let make = || plan(change.schema, self.rewrites, &self.fields, &self.source_name);
        let plan = self.plans.get_or_make(change.schema, make)?;
        let mut made = plan.change(change, out)?;
        if let Some((name, row)) = self.route_by.as_ref().zip(change.keyed_row()).filter(|_| !change.is_key_alone()) {
            let column = find(change.schema, name)?;
            if matches!(row.get(column), Value::Null | Value::Absent) {
                return Err(Fault::new(format!("column {name} has no value to route it by"), "Make it NOT NULL"));
            }
            let topic = text_of(row.get(column), &change.schema.columns()[column].ty)?;
            made.schema = out.add_schema(&self.routed.routed(&plan.schema, &topic));
        }
        let mut headers = Vec::new();
        for Remark { name, ty, fact } in &self.headers {
            let value = Some(fact(change, &self.source_name)).filter(|value| *value != Value::Null);
            headers.extend(value.map(|value| text_of(value, ty)).transpose()?.map(|text| (name.as_str(), text)));
        }
        let mut rewritten = made;
        (rewritten.op, rewritten.before, rewritten.after, rewritten.counterpart) =
            (Op::Insert, None, made.before, None);
        let emitted = match change.op {
            Op::Delete => [self.rewrites.then_some(rewritten), self.has_tombstones.then_some(made)],
            Op::Tombstone => [None, self.has_tombstones.then_some(made)],
            _ => [Some(made), None],
        };
        emitted.into_iter().flatten().try_for_each(|made| push_with_headers(made, change, |_| true, &headers, out))
    }
}
