//! Transforms of a message's headers.

use tidewire_sdk::{Batch, Change, ChangeView, Config, Fault, Opt, Result, Schema, TaskInfo, Transform, Value};

use crate::bundled::{Bundled, DEFAULTS, Each, conflict, connect_spec, find, pass};
use crate::layout::Layout;
use crate::scope::{Fixed, Keys, Reshape, Scope, Scoped};
use crate::text::text_of;

/// Pushes `made` with the headers of `change` that pass, and then `more`.
pub fn push_with_headers(
    mut made: Change,
    change: &ChangeView<'_>,
    keep: impl Fn(&str) -> bool,
    more: &[(&str, impl AsRef<str>)],
    out: &mut Batch,
) -> Result<(), Fault> {
    change.headers().filter(|header| keep(header.0)).for_each(|(name, value)| out.add_header(name, value));
    more.iter().for_each(|(name, value)| out.add_header(name, value.as_ref().as_bytes()));
    made.headers = out.finish_headers();
    out.push(made);
    Ok(())
}

struct Edit {
    dropped: Vec<String>,
    added: Option<(String, String)>,
}

impl Each for Edit {
    const TAKES_EVENTS: bool = true;

    fn apply(&mut self, change: &ChangeView<'_>, out: &mut Batch) -> Result<(), Fault> {
        let added = self.added.as_ref().map(|(name, value)| (name.as_str(), value));
        let keep = |name: &str| !self.dropped.iter().any(|dropped| dropped == name);
        push_with_headers(out.copy_change(change, change.schema), change, keep, added.as_slice(), out)
    }
}

const DROPPED: Opt<Vec<String>> = Opt::new("headers", "Their names.").required();

pub const DROP_HEADERS: Bundled = Bundled {
    spec: || connect_spec!("DropHeaders", "Removes headers.").option(&DROPPED),
    build: |config, _| Edit { dropped: config.get(&DROPPED)?, added: None }.boxed(),
};

const HEADER: Opt<String> = Opt::new("header", "Its name.").required();
const LITERAL: Opt<String> = Opt::new("value.literal", "Its value.").required();

pub const INSERT_HEADER: Bundled = Bundled {
    spec: || connect_spec!("InsertHeader", "Adds a header.").option(&HEADER).option(&LITERAL),
    build: |config, _| Edit { dropped: Vec::new(), added: Some((config.get(&HEADER)?, config.get(&LITERAL)?)) }.boxed(),
};

const FIELDS: Opt<Vec<String>> = Opt::new("fields", "The columns. A NULL gives no header.").required();
const HEADERS: Opt<Vec<String>> = Opt::new("headers", "A header's name for each.").required();
const OPERATION: Opt<&str> = Opt::choice("operation", &["copy", "move"], "Whether the columns stay.");

pub const HEADER_FROM: Bundled = Bundled {
    spec: || {
        let spec = connect_spec!(scoped "HeaderFrom", "Makes headers of columns, from the newest image.");
        spec.option(&FIELDS).option(&HEADERS).option(&OPERATION).option(&DEFAULTS)
    },
    build: header_from,
};

fn header_from(config: &Config, task: &TaskInfo) -> Result<Box<dyn Transform>> {
    let (fields, headers, scope) = (config.get(&FIELDS)?, config.get(&HEADERS)?, Scope::of(task));
    if fields.len() != headers.len() {
        return conflict("fields and headers must have as many names");
    }
    let moved = if config.get(&OPERATION)? == "move" { fields.clone() } else { Vec::new() };
    let remove = move |schema: &Schema, _| {
        let (mut layout, places) =
            (Layout::of(schema), Vec::from_iter(moved.iter().filter_map(|name| schema.position(name))));
        let mut indexes = 0..;
        layout.columns.retain(|_| indexes.next().is_some_and(|index| !places.contains(&index)));
        Ok(layout)
    };
    let keys = (scope == Scope::Key).then(Keys::default);
    HeaderFrom { fields, headers, keys, remover: Scoped::new(scope, Fixed(remove)) }.boxed()
}

struct HeaderFrom<R> {
    fields: Vec<String>,
    headers: Vec<String>,
    /// If the columns are the key's.
    keys: Option<Keys>,
    remover: Scoped<R>,
}

impl<R: Reshape> Each for HeaderFrom<R> {
    fn apply(&mut self, change: &ChangeView<'_>, out: &mut Batch) -> Result<(), Fault> {
        let read =
            self.keys.as_mut().map_or(change.keyed_row().map(|row| (change.schema, row)), |keys| keys.of(change));
        let Some((schema, row)) = read.filter(|_| !change.is_key_alone()) else { return pass(change, out) };
        let mut more = Vec::new();
        for (field, header) in self.fields.iter().zip(&self.headers) {
            let column = find(schema, field)?;
            if !matches!(row.get(column), Value::Null | Value::Absent) {
                more.push((header.as_str(), text_of(row.get(column), &schema.columns()[column].ty)?));
            }
        }
        let made = self.remover.reshape(change, out)?.unwrap_or_else(|| out.copy_change(change, change.schema));
        push_with_headers(made, change, |_| true, &more, out)
    }
}
