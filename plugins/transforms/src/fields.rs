//! Transforms that add, drop and rename columns, and choose the key.

use std::sync::Arc;

use tidewire_sdk::{
    Batch, ChangeView, Column, Config, Fault, Opt, Result, Schema, SchemaCache, TaskInfo, Timestamp, Transform, Type,
    Value, is_same_name,
};

use crate::bundled::{Bundled, DEFAULTS, Each, conflict, connect_spec, ensure_not_envelope, find, pairs, pass};
use crate::layout::{Layout, Source, key_schema, push_key};
use crate::scope::Scope;

const INCLUDE: Opt<Vec<String>> = Opt::new("include", "Keeps only these columns.");
const EXCLUDE: Opt<Vec<String>> = Opt::new("exclude", "Drops these.");
const WHITELIST: Opt<Vec<String>> = Opt::new("whitelist", "The old name of `include`.");
const BLACKLIST: Opt<Vec<String>> = Opt::new("blacklist", "The old name of `exclude`.");
const RENAMES: Opt<Vec<String>> = Opt::new("renames", "As in `old:new,other:newer`.");

pub const REPLACE_FIELD: Bundled = Bundled {
    spec: || {
        let spec = connect_spec!(scoped "ReplaceField", "Drops and renames columns.");
        spec.option(&INCLUDE).option(&EXCLUDE).option(&RENAMES).option(&WHITELIST).option(&BLACKLIST).option(&DEFAULTS)
    },
    build: |config, task| {
        let either = |new, old| -> Result<Vec<String>> {
            Ok(config.optional(new)?.or(config.optional(old)?).unwrap_or_default())
        };
        let (include, exclude, renames) =
            (either(&INCLUDE, &WHITELIST)?, either(&EXCLUDE, &BLACKLIST)?, pairs(&RENAMES, config)?);
        Scope::of(task).apply(move |schema, is_key_alone| {
            let mut names = include.iter().chain(&exclude).chain(renames.iter().map(|(old, _)| old));
            names.try_for_each(|name| if is_key_alone { Ok(()) } else { ensure_not_envelope(schema, name) })?;
            let mut layout = Layout::of(schema);
            let has = |names: &[String], column: &Column| names.iter().any(|name| is_same_name(name, &column.name));
            layout
                .columns
                .retain(|(column, _)| !has(&exclude, column) && (include.is_empty() || has(&include, column)));
            if layout.columns.is_empty() && !schema.columns().is_empty() && !is_key_alone {
                return Err(Fault::new("it would be left with no column", "Correct include and exclude"));
            }
            for (column, _) in &mut layout.columns {
                if let Some((_, new)) = renames.iter().find(|(old, _)| is_same_name(old, &column.name)) {
                    *column = column.renamed(new);
                }
            }
            Ok(layout)
        })
    },
};

const TOPIC_FIELD: Opt<String> =
    Opt::new("topic.field", "A column for the topic. Here and below, a name that ends in `!` is NOT NULL.");
const PARTITION_FIELD: Opt<String> = Opt::new("partition.field", "For the partition. It is NULL in a source.");
const OFFSET_FIELD: Opt<String> = Opt::new("offset.field", "For the offset. Likewise.");
const TIMESTAMP_FIELD: Opt<String> =
    Opt::new("timestamp.field", "For the message's time, or in a source the commit's, as a DATETIME(3) in UTC.");
const STATIC_FIELD: Opt<String> = Opt::new("static.field", "For `static.value`.");
const STATIC_VALUE: Opt<String> = Opt::new("static.value", "Any text.");

pub const INSERT_FIELD: Bundled = Bundled {
    spec: || {
        let spec = connect_spec!(scoped "InsertField", "Adds columns about the message, or a constant.");
        let names = [TOPIC_FIELD, PARTITION_FIELD, OFFSET_FIELD, TIMESTAMP_FIELD, STATIC_FIELD, STATIC_VALUE];
        names.iter().fold(spec, |spec, option| spec.option(option)).option(&DEFAULTS)
    },
    build: insert_field,
};

/// The message's in a sink, and otherwise the commit's, which is the same when a change is read again.
pub fn time_of(change: &ChangeView<'_>) -> Option<Timestamp> {
    change.consumed.map_or(change.origin.map(|_| change.source().time), |message| message.timestamp)
}

fn insert_field(config: &Config, task: &TaskInfo) -> Result<Box<dyn Transform>> {
    let names = [TOPIC_FIELD, PARTITION_FIELD, OFFSET_FIELD, TIMESTAMP_FIELD, STATIC_FIELD]
        .map(|option| config.get(&option).ok());
    let (constant, scope, task) = (config.optional(&STATIC_VALUE)?, Scope::of(task), task.clone());
    if names.iter().all(Option::is_none) || names[4].is_some() != constant.is_some() {
        return conflict("it needs a field to insert, and static.field and static.value go together");
    }
    scope.apply(move |schema, is_key_alone| {
        let mut layout = Layout::of(schema);
        let clock = |Timestamp(micros)| Timestamp(micros - micros.rem_euclid(1000)).to_utc();
        let sources = [
            (Type::Text, Source::topic(&task)),
            (
                Type::Int { bytes: 4, unsigned: false },
                Source::of(|change| change.consumed.map_or(Value::Null, |at| Value::Int(at.partition.into()))),
            ),
            (
                Type::Int { bytes: 8, unsigned: false },
                Source::of(|change| change.consumed.map_or(Value::Null, |at| Value::Int(at.offset))),
            ),
            (
                Type::DateTime { precision: 3 },
                Source::of(move |change| time_of(change).and_then(clock).map_or(Value::Null, Value::DateTime)),
            ),
            (Type::Text, Source::text(constant.clone().unwrap_or_default())),
        ];
        for (name, (ty, source)) in names.iter().zip(sources).filter(|_| !(is_key_alone && scope == Scope::Key)) {
            let column =
                name.as_ref().map(|name| Column::new(name.trim_end_matches(['!', '?']), ty, !name.ends_with('!')));
            layout.columns.extend(column.map(|column| (column, source)));
        }
        Ok(layout)
    })
}

const SCHEMA_NAME: Opt<String> =
    Opt::new("schema.name", "The name of the outermost schema, in a format that has schemas.");
const SCHEMA_VERSION: Opt<u64> = Opt::new("schema.version", "Its version.").range(0, i32::MAX as u64);

pub const SET_SCHEMA_METADATA: Bundled = Bundled {
    spec: || {
        connect_spec!(scoped "SetSchemaMetadata", "Names a schema.")
            .option(&SCHEMA_NAME)
            .option(&SCHEMA_VERSION)
            .option(&DEFAULTS)
    },
    build: |config, task| {
        let (name, version) =
            (config.optional(&SCHEMA_NAME)?, config.optional(&SCHEMA_VERSION)?.map(|version| version as u32));
        if name.is_none() && version.is_none() {
            return conflict("it needs schema.name or schema.version");
        }
        // A key and a value cannot share a name.
        let scope = if Scope::of(task) == Scope::Key { Scope::Key } else { Scope::Value };
        scope.apply(move |schema, _| {
            let mut layout = Layout::of(schema);
            (layout.shown.name, layout.shown.version) =
                (name.clone().or(layout.shown.name), version.or(layout.shown.version));
            Ok(layout)
        })
    },
};

const KEY_FIELDS: Opt<Vec<String>> = Opt::new("fields", "The key's columns.").required();

pub const VALUE_TO_KEY: Bundled = Bundled {
    spec: || {
        connect_spec!("ValueToKey", "Makes the message's key of some columns.").option(&KEY_FIELDS).option(&DEFAULTS)
    },
    build: |config, _| ValueToKey { names: config.get(&KEY_FIELDS)?, plans: SchemaCache::default() }.boxed(),
};

struct ValueToKey {
    names: Vec<String>,
    plans: SchemaCache<(Arc<Schema>, Vec<usize>)>,
}

impl Each for ValueToKey {
    fn apply(&mut self, change: &ChangeView<'_>, out: &mut Batch) -> Result<(), Fault> {
        if change.is_key_alone() {
            return pass(change, out);
        }
        let of = change.schema;
        let (schema, columns) = self.plans.get_or_make(of, || {
            let columns = self.names.iter().map(|name| find(of, name)).collect::<Result<Vec<_>, _>>()?;
            // A row that has a key keeps it, as these columns need not tell rows apart.
            let schema = match of.key() {
                [] => of.reshaped(of.columns().to_vec(), columns.clone()).presented(|shown| shown.key = None),
                _ => of.presented(|shown| shown.key = Some(key_schema(of, &columns))),
            };
            Ok::<_, Fault>((Arc::new(schema), columns))
        })?;
        let mut made = out.copy_change(change, schema);
        made.key = schema.presentation().key.is_some().then(|| push_key(change, columns, out));
        out.push(made);
        Ok(())
    }
}
