//! Transforms into and out of nested objects, which are the JSON values of columns with no type.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use tidewire_sdk::json::{self, RawValue};
use tidewire_sdk::{Column, Config, Fault, Form, Opt, Result, Row, Schema, TaskInfo, Transform, Type, Value};

use crate::bundled::{Bundled, DEFAULTS, Each, conflict, connect_spec, find};
use crate::layout::{Layout, Source, push};
use crate::scope::{Leaves, Reshape, Scope, Scoped};

const MAX_COLUMNS: usize = 4096;

type Members<'a> = Vec<(String, &'a RawValue)>;

/// In their order. `None` if it is no object.
fn members(document: &str) -> Option<Members<'_>> {
    struct InOrder;
    impl<'a> Visitor<'a> for InOrder {
        type Value = Members<'a>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Members<'a>, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    document.starts_with('{').then(|| serde_json::Deserializer::from_str(document).deserialize_map(InOrder).ok())?
}

fn nested(value: Value<'_>) -> Option<&str> {
    if let Value::Json(document) = value { Some(document) } else { None }
}

/// How one column's value becomes several.
trait Spread: Clone + Send + 'static {
    /// `None` if it stays one.
    fn spread<'a>(&self, column: &str, value: Value<'a>) -> Result<Option<Members<'a>>, Fault>;

    /// Those of all images, as they share a schema.
    fn add_leaves(
        &self,
        schema: &Schema,
        column: usize,
        rows: &[Option<Row<'_>>],
        leaves: &mut Leaves,
    ) -> Result<(), Fault> {
        let (name, mut known) = (&schema.columns()[column].name, HashSet::new());
        for row in rows.iter().flatten().filter(|_| schema.columns()[column].ty == Type::Unknown) {
            let mut own = HashSet::new();
            for (leaf, _) in self.spread(name, row.get(column))?.into_iter().flatten() {
                if !own.insert(leaf.clone()) || leaves.len() == MAX_COLUMNS {
                    let cause = format!("it would have {leaf:.100} twice, or more than {MAX_COLUMNS} columns");
                    return Err(Fault::new(cause, "Correct the message, or choose another delimiter"));
                }
                leaves.extend(known.insert(leaf.clone()).then_some((column, leaf)));
            }
        }
        Ok(())
    }

    /// A member that an image lacks is NULL there, since its object is replaced as a whole.
    fn columns(&self, schema: &Schema, column: usize, leaves: &[(usize, String)]) -> Vec<(Column, Source)> {
        let names: Vec<_> = leaves.iter().map(|leaf| leaf.1.clone()).collect();
        let columns: Vec<_> = names.iter().map(|name| schema.columns()[column].renamed(name)).collect();
        let (spread, name, mut room) = (self.clone(), schema.columns()[column].name.clone(), String::new());
        let first = Source::make(move |image, out| {
            let value = image.get(column);
            let found: HashMap<_, _> = match (spread.spread(&name, value)?, value) {
                (Some(members), _) => members.into_iter().collect(),
                (None, Value::Null | Value::Absent) => return names.iter().try_for_each(|_| push(value, out)),
                (None, _) => return Err(Fault::new("it is an object in only one image", "Correct the message")),
            };
            names.iter().try_for_each(|name| {
                push(found.get(name).map_or(Ok(Value::Null), |raw| json::read(raw, &mut room))?, out)
            })
        });
        columns.into_iter().zip([first].into_iter().chain(std::iter::repeat_with(|| Source::Follows))).collect()
    }
}

const DELIMITER: Opt<String> = Opt::new("delimiter", "What goes between the parts of a name.").default(".");

pub const FLATTEN: Bundled = Bundled {
    spec: || connect_spec!(scoped "Flatten", "Makes a column of each member of a nested object.").option(&DELIMITER),
    build: |config, task| Scoped::new(Scope::of(task), Flatten { delimiter: config.get(&DELIMITER)? }).boxed(),
};

#[derive(Clone)]
struct Flatten {
    delimiter: String,
}

impl Flatten {
    fn walk<'a>(&self, prefix: &str, object: Members<'a>, depth: usize, out: &mut Members<'a>) -> Result<(), Fault> {
        const MAX_NAME_BYTES: usize = 1024;
        for (name, raw) in object {
            let name = format!("{prefix}{}{name}", self.delimiter);
            if depth > json::MAX_DEPTH || name.len() > MAX_NAME_BYTES {
                let cause =
                    format!("it is nested over {} deep, or a name has over {MAX_NAME_BYTES} bytes", json::MAX_DEPTH);
                return Err(Fault::new(cause, "Correct the message"));
            }
            match members(raw.get()) {
                Some(inner) => self.walk(&name, inner, depth + 1, out)?,
                None => out.push((name, raw)),
            }
        }
        Ok(())
    }
}

impl Spread for Flatten {
    fn spread<'a>(&self, column: &str, value: Value<'a>) -> Result<Option<Members<'a>>, Fault> {
        let mut leaves = Members::new();
        nested(value)
            .and_then(members)
            .map(|object| self.walk(column, object, 1, &mut leaves).map(|()| leaves))
            .transpose()
    }
}

impl Reshape for Flatten {
    fn leaves(&self, schema: &Schema, rows: &[Option<Row<'_>>]) -> Result<Leaves, Fault> {
        let mut leaves = Leaves::new();
        (0..schema.columns().len())
            .try_for_each(|column| self.add_leaves(schema, column, rows, &mut leaves))
            .map(|()| leaves)
    }

    fn layout(&self, schema: &Schema, leaves: &Leaves, _: bool) -> Result<Layout, Fault> {
        let mut layout = Layout::of(schema);
        let mut spread: BTreeMap<_, _> =
            leaves.chunk_by(|a, b| a.0 == b.0).map(|own| (own[0].0, self.columns(schema, own[0].0, own))).collect();
        let columns = layout.columns.into_iter().enumerate();
        layout.columns = columns.flat_map(|(index, own)| spread.remove(&index).unwrap_or_else(|| vec![own])).collect();
        Ok(layout)
    }
}

const FIELD: Opt<String> = Opt::new("field", "The column. `after` takes a row out of its envelope.").required();
const SYNTAX: Opt<&str> = Opt::choice(
    "field.syntax.version",
    &["V1", "V2"],
    "With `V2`, dots in `field` lead into nested objects, and backticks keep a name with a dot whole.",
);

pub const EXTRACT_FIELD: Bundled = Bundled {
    spec: || {
        let spec = connect_spec!(scoped "ExtractField", "Keeps one column's value alone. An object's members become the columns.");
        spec.option(&FIELD).option(&SYNTAX).option(&DEFAULTS)
    },
    build: extract_field,
};

fn extract_field(config: &Config, task: &TaskInfo) -> Result<Box<dyn Transform>> {
    let (field, mut path, mut is_quoted) = (config.get(&FIELD)?, vec![String::new()], false);
    let has_paths = config.get(&SYNTAX)? == "V2";
    for character in field.chars() {
        match character {
            '`' if has_paths => is_quoted = !is_quoted,
            '.' if has_paths && !is_quoted => path.push(String::new()),
            _ => path.last_mut().into_iter().for_each(|last| last.push(character)),
        }
    }
    if is_quoted || path.iter().any(String::is_empty) {
        return conflict("field has an empty part, or an open backtick");
    }
    Scoped::new(Scope::of(task), Extract { column: path.remove(0), path, scope: Scope::of(task) }).boxed()
}

#[derive(Clone)]
struct Extract {
    column: String,
    path: Vec<String>,
    scope: Scope,
}

impl Extract {
    /// `None` if it is not there.
    fn descend<'a>(&self, value: Value<'a>) -> Option<&'a str> {
        let member =
            |document, name: &String| Some(members(document)?.into_iter().find(|member| member.0 == *name)?.1.get());
        self.path.iter().try_fold(nested(value)?, member)
    }
}

impl Spread for Extract {
    fn spread<'a>(&self, _: &str, value: Value<'a>) -> Result<Option<Members<'a>>, Fault> {
        Ok(self.descend(value).and_then(members))
    }
}

impl Reshape for Extract {
    fn leaves(&self, schema: &Schema, rows: &[Option<Row<'_>>]) -> Result<Leaves, Fault> {
        let mut leaves = Leaves::new();
        schema
            .position(&self.column)
            .map_or(Ok(()), |column| self.add_leaves(schema, column, rows, &mut leaves))
            .map(|()| leaves)
    }

    fn layout(&self, schema: &Schema, leaves: &Leaves, is_key_alone: bool) -> Result<Layout, Fault> {
        let mut layout = Layout::of(schema);
        let column = match find(schema, &self.column) {
            Ok(column) => column,
            Err(_) if is_key_alone => return Ok(layout),
            Err(_) if self.column == "after" && self.path.is_empty() && self.scope != Scope::Key => {
                layout.shown.form = Form::Flat;
                return Ok(layout);
            }
            Err(fault) => return Err(fault),
        };
        if !leaves.is_empty() {
            layout.columns = self.columns(schema, column, leaves);
            return Ok(layout);
        }
        let mut only = layout.columns.swap_remove(column);
        if let Some(last) = self.path.last() {
            let (extract, mut room) = (self.clone(), String::new());
            let inner = move |value: Value<'_>, out: &mut _| {
                let raw = extract.descend(value).and_then(|raw| serde_json::from_str(raw).ok());
                let missing = || Fault::new(format!("it has no member {}", extract.path.join(".")), "Correct field");
                push(json::read(raw.ok_or_else(missing)?, &mut room)?, out)
            };
            only = (only.0.renamed(last).retyped(Type::Unknown), Source::convert(column, inner));
        }
        (layout.columns, layout.shown.form) = (vec![only], Form::Bare);
        Ok(layout)
    }
}

const OUTER_FIELD: Opt<String> = Opt::new("field", "The one column's name.").required();

pub const HOIST_FIELD: Bundled = Bundled {
    spec: || {
        connect_spec!(scoped "HoistField", "Puts all columns into one, as an object. A bare value is just named.")
            .option(&OUTER_FIELD)
    },
    build: |config, task| {
        let name = config.get(&OUTER_FIELD)?;
        Scope::of(task)
            .apply(move |schema, is_key_alone| Ok(if is_key_alone { Layout::of(schema) } else { hoist(schema, &name) }))
    },
};

fn hoist(schema: &Schema, name: &str) -> Layout {
    let mut layout = Layout::of(schema);
    let outside_key: Vec<_> = (0..schema.columns().len()).filter(|column| !schema.key().contains(column)).collect();
    let bare = match (layout.shown.form, &*outside_key) {
        (Form::Bare, _) => Some(0),
        // As the formats `string` and `bytes` read a message.
        (_, &[only]) if schema.conventions().text_is_bytes => Some(only),
        _ => None,
    };
    if let Some(column) = bare {
        (layout.columns[column].0, layout.shown.form) = (schema.columns()[column].renamed(name), Form::Flat);
        return layout;
    }
    let (columns, mut object) = (schema.columns().to_vec(), Vec::new());
    let whole = Source::make(move |image, out| {
        object.clear();
        for (index, column) in columns.iter().enumerate().filter(|&(index, _)| image.get(index) != Value::Absent) {
            object.push(if object.is_empty() { b'{' } else { b',' });
            json::write(Value::Text(&column.name), &Type::Text, b'T', &mut object)?;
            object.push(b':');
            json::write(image.get(index), &column.ty, b'T', &mut object)?;
        }
        object.extend_from_slice(if object.is_empty() { b"{}" } else { b"}" });
        push(Value::Json(&String::from_utf8_lossy(&object)), out)
    });
    layout.columns = vec![(Column::new(name, Type::Unknown, true), whole)];
    layout
}
