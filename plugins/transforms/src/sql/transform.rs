//! The `Sql` plugin, which applies the compiled `select` and `where` to each change.

use tidewire_sdk::{
    Batch, ChangeView, Column, Config, Ddl, Fault, Op, Opt, Result, Schema, SchemaCache, Spec, TaskInfo, Transform,
    Value, Zone, is_same_name,
};

use super::compile::{Compiler, Input, column_name};
use super::datum::{Datum, Kind};
use super::expression::Typed;
use super::parse::{Condition, Item, Projection};
use crate::common::{
    ChangeTransform, ColumnSource, INSERTS, Image, KeyPolicy, Layout, RowFilter, RowPlan, SimplePlugin,
    changes_values_of, find_column, invalid_config, outdate_column, outdate_rows, planned_ddl, push, push_table,
};

const SELECT: Opt<Projection> = Opt::new(
    "select",
    "The select list, as in `id, CAST(amount * 1.1 AS DECIMAL(10,2)) AS amount`. An item after `*` replaces the column \
     that has its name.",
)
.default("*");
const WHERE: Opt<Condition> = Opt::new("where", "The condition for the rows to keep, as in `amount > 100`.");
const MISSING: Opt<&str> = Opt::choice(
    "missing.columns",
    &["fail", "null"],
    "What happens if a message lacks a column that an expression names. `fail` is an error, and `null` reads it \
     as NULL.",
);
const TIME_ZONE: Opt<Zone> = Opt::new(
    "time.zone",
    "The time zone in which expressions read a TIMESTAMP, like a database session's `time_zone`.",
)
.default("UTC");

pub const SQL: SimplePlugin = SimplePlugin {
    spec: || {
        let spec = Spec::new("Sql", "Computes columns and filters rows by SQL expressions.");
        spec.option(&SELECT)
            .option(&WHERE)
            .option(&MISSING)
            .option(&INSERTS)
            .option(&TIME_ZONE)
    },
    build,
};

fn build(config: &Config, _: &TaskInfo) -> Result<Box<dyn Transform>> {
    if [config.raw_value(&SELECT), config.raw_value(&WHERE)]
        .iter()
        .flatten()
        .all(|text| text.trim().is_empty())
    {
        return invalid_config("it needs select or where");
    }
    let zone = config.get(&TIME_ZONE)?;
    let missing_is_null = config.get(&MISSING)? == "null";
    let query = Query {
        items: config.get(&SELECT)?.0,
        condition: config.get_optional(&WHERE)?,
        zone,
        missing_is_null,
    };
    Sql {
        query,
        row_filter: RowFilter::read(config)?,
        plans: SchemaCache::default(),
    }
    .boxed()
}

struct Query {
    items: Vec<Item>,
    condition: Option<Condition>,
    zone: Zone,
    missing_is_null: bool,
}

struct Sql {
    query: Query,
    row_filter: RowFilter,
    plans: SchemaCache<CompiledQuery>,
}

struct CompiledQuery {
    plan: RowPlan,
    filter: Option<RowExpression>,
    /// The error for a column that the schema lacks. Only a delete may lack one.
    missing: Option<Fault>,
    /// The columns outside the incoming key from which a column of the outgoing key is computed.
    key_inputs: Vec<usize>,
    /// The name of each computed column, with the columns that its expression reads.
    computed_from: Vec<(String, Vec<Input>)>,
}

impl ChangeTransform for Sql {
    fn apply(&mut self, change: &ChangeView<'_>, out: &mut Batch) -> Result<(), Fault> {
        let CompiledQuery {
            plan,
            filter,
            missing,
            key_inputs,
            ..
        } = self
            .plans
            .get_or_make(change.schema, || self.query.compile(change.schema))?;
        if let Some(fault) = missing
            && change.after.is_some()
        {
            return Err(fault.clone());
        }
        let may_replace_row =
            || change.op == Op::Update || change.op == Op::Insert && self.row_filter.are_upserts(change);
        if !key_inputs.is_empty() && may_replace_row() {
            ensure_old_key_is_known(change, key_inputs)?;
        }
        let mut old_matches = None;
        let mut new_matches = true;
        if let Some(filter) = filter {
            let matches = |image: Image<'_>| Ok::<_, Fault>(filter.evaluate(&image)?.map(|truth| truth.is_true()));
            if let Some(row) = change.before {
                // If the condition fails on the old row, it is not known whether that row matched.
                old_matches = matches(Image::old(change, row)).unwrap_or(None);
            }
            if let Some(row) = change.after {
                let outcome = matches(Image::new(change, row)).and_then(|known| known.ok_or_else(unknown_value));
                new_matches = outcome.map_err(|fault| fault.at("where"))?;
            }
        }
        if let Some(filtered) = self.row_filter.apply(change, old_matches, new_matches)? {
            let mut output = plan.change_of(change, filtered.images, out)?;
            output.op = filtered.op;
            out.push(output);
        }
        Ok(())
    }

    fn apply_to_table(&mut self, change: &ChangeView<'_>, ddl: &Ddl, out: &mut Batch) -> Result<(), Fault> {
        let mut query = self.query.compile(change.schema)?;
        if let Some(fault) = query.missing {
            return Err(fault);
        }
        let is_outdated = |inputs: &[Input]| {
            let names = inputs.iter().map(|input| match input {
                Input::Column(column) => change.schema.columns()[*column].name.as_str(),
                Input::Missing(name) => name.as_str(),
            });
            changes_values_of(ddl, &Vec::from_iter(names))
        };
        let mut planned = planned_ddl(change.schema, ddl, &mut query.plan);
        for (name, _) in query.computed_from.iter().filter(|(_, inputs)| is_outdated(inputs)) {
            outdate_column(&mut planned, name);
        }
        if query.filter.is_some_and(|filter| is_outdated(&filter.inputs)) {
            outdate_rows(&mut planned);
        }
        push_table(change, planned, &query.plan.schema, out);
        Ok(())
    }
}

/// Fails if the change lacks the old value of a column in `key_inputs`. If a computed key changes, the row with the old
/// key must be deleted, and the old key is computed from those values.
fn ensure_old_key_is_known(change: &ChangeView<'_>, key_inputs: &[usize]) -> Result<(), Fault> {
    for &column in key_inputs {
        if change.before.is_none_or(|old| old.get(column) == Value::Absent) {
            let name = &change.schema.columns()[column].name;
            return Err(Fault::new(
                format!(
                    "its key is computed from column {name}, whose old value it lacks, so an earlier row could stay"
                ),
                "Compute the key from key columns alone, or have the source send old images. If these messages \
                 only ever add rows, set inserts=append",
            ));
        }
    }
    Ok(())
}

fn unknown_value() -> Fault {
    Fault::new(
        "it needs a value that is not in the change",
        "Have the source send whole rows, or do without that column",
    )
}

/// A compiled expression, and the columns that it reads.
struct RowExpression {
    typed: Typed,
    inputs: Vec<Input>,
}

impl RowExpression {
    fn inputs_outside_key(&self, schema: &Schema) -> impl Iterator<Item = usize> {
        self.inputs.iter().filter_map(|input| match *input {
            Input::Column(column) if !schema.key().contains(&column) => Some(column),
            _ => None,
        })
    }

    /// Returns the expression's value for one image, or `None` if the value is not known. It is not known if the image
    /// lacks all the expression's columns, or if an old image lacks any of them. A new image that lacks only some of
    /// them is an error.
    fn evaluate<'a>(&'a self, image: &Image<'a>) -> Result<Option<Datum<'a>>, Fault> {
        let image = image.with_unchanged_values();
        let is_absent = |input: &&Input| match input {
            Input::Column(column) => image.get(*column) == Value::Absent,
            Input::Missing(_) => !image.is_new,
        };
        match self.inputs.iter().filter(is_absent).count() {
            0 => self.typed.evaluate(&image).map(Some),
            count if count == self.inputs.len() || !image.is_new => Ok(None),
            _ => Err(unknown_value()),
        }
    }
}

impl Query {
    fn compile(&self, schema: &Schema) -> Result<CompiledQuery, Fault> {
        let mut layout = Layout::of(schema);
        let mut missing = None;
        let mut compile = |expression, as_kind: Option<Kind>| {
            let mut compiler = Compiler::new(Some(schema), self.zone);
            let typed = compiler.compile(expression).and_then(|typed| match as_kind {
                Some(kind) => compiler.context.to(typed, kind),
                None => Ok(typed),
            });
            let missing_column = compiler.inputs.iter().find_map(|input| {
                if let Input::Missing(name) = input {
                    find_column(schema, name).err()
                } else {
                    None
                }
            });
            missing = missing.take().or(missing_column);
            Ok::<_, Fault>(RowExpression {
                typed: typed.map_err(|why| Fault::new(why, "Correct the expression"))?,
                inputs: compiler.inputs,
            })
        };
        let filter = self
            .condition
            .as_ref()
            .map(|condition| compile(&condition.0, Some(Kind::Bool)))
            .transpose()
            .map_err(|fault| fault.at("where"))?;
        // `starred` holds the columns that `*` selects. Once the loop has reached `*`, `replaceable` is their range of
        // positions in the output.
        let mut starred = Some(std::mem::take(&mut layout.columns));
        let mut replaceable = 0..0;
        let mut key_inputs = Vec::new();
        let mut computed_from = Vec::new();
        for item in &self.items {
            let Item::Named(name, expression) = item else {
                replaceable = layout.columns.len()..layout.columns.len() + schema.columns().len();
                layout.columns.extend(starred.take().into_iter().flatten());
                continue;
            };
            let own = match column_name(expression).and_then(|column| schema.position(&column)) {
                Some(column) => (schema.columns()[column].renamed(name), ColumnSource::Copy(column)),
                None => {
                    let expression =
                        compile(expression, None).map_err(|fault| fault.at(format_args!("column {name}")))?;
                    if schema
                        .position(name)
                        .is_some_and(|column| schema.key().contains(&column))
                    {
                        key_inputs.extend(expression.inputs_outside_key(schema));
                    }
                    computed_from.push((name.clone(), expression.inputs.clone()));
                    computed(schema, name, expression)
                }
            };
            match replaceable
                .clone()
                .find(|&index| is_same_name(&layout.columns[index].0.name, name))
            {
                Some(index) => layout.columns[index] = own,
                None => layout.columns.push(own),
            }
        }
        key_inputs.extend(adopt_copies_into_key(schema, &mut layout));
        let hint = |fault: Fault| {
            Fault::new(
                fault.cause,
                format!(
                    "{}. If messages leave out nulls, set missing.columns=null",
                    fault.remedy
                ),
            )
        };
        Ok(CompiledQuery {
            plan: layout.plan(schema, KeyPolicy::Follow)?,
            filter,
            missing: if self.missing_is_null { None } else { missing.map(hint) },
            key_inputs,
            computed_from,
        })
    }
}

/// Puts a plain copy such as `other AS id` into the key, if the select list does not have the key column `id` itself.
/// Returns the columns outside the incoming key that are copied in this way.
fn adopt_copies_into_key(schema: &Schema, layout: &mut Layout) -> Vec<usize> {
    let mut key_inputs = Vec::new();
    let replaced: Vec<usize> = schema
        .key()
        .iter()
        .copied()
        .filter(|&key| layout.position_of(key).is_none())
        .collect();
    for (column, source) in &mut layout.columns {
        let ColumnSource::Copy(input) = *source else { continue };
        let Some(key_column) = schema.position(&column.name).filter(|index| replaced.contains(index)) else {
            continue;
        };
        // The copy falls back on the old image, because a key needs its value even in an update that leaves unchanged
        // columns out.
        let copy = move |image: &Image<'_>, out: &mut Batch| push(image.with_unchanged_values().get(input), out);
        *source = ColumnSource::Make(Some(key_column), Box::new(copy));
        if !schema.key().contains(&input) {
            key_inputs.push(input);
        }
    }
    key_inputs
}

/// Returns the output column for an expression. If it has the name of a key column, it takes that column's place in the
/// key.
fn computed(schema: &Schema, name: &str, expression: RowExpression) -> (Column, ColumnSource) {
    let kind = expression.typed.kind;
    let replaced = schema.position(name);
    let is_key = replaced.is_some_and(|column| schema.key().contains(&column));
    let make = move |image: &Image<'_>, out: &mut Batch| match expression.evaluate(image) {
        Ok(Some(datum)) => datum.push(kind, out),
        // An error in an old image only makes the value absent, because this change may be the one that fixes the row.
        // A key column is the exception, and its error is returned.
        Err(fault) if image.is_new || is_key => Err(fault),
        Ok(None) | Err(_) => push(Value::Absent, out),
    };
    (
        Column::new(name, kind.column_type(), true),
        ColumnSource::Make(replaced, Box::new(make)),
    )
}
