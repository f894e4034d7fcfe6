//! Kafka Connect's `Cast`. Unlike Java's casts, it refuses a number that does not fit.

use bigdecimal::{RoundingMode, ToPrimitive};
use tidewire_sdk::{Batch, Config, Conventions, Fault, Opt, Result, TaskInfo, Transform, Type, Value};

use crate::bundled::{Bundled, DEFAULTS, conflict, connect_spec, find_if_there, pairs};
use crate::layout::{Layout, Source, push};
use crate::scope::Scope;
use crate::sql::exact_of;
use crate::text::text_of;

const SPEC: Opt<Vec<String>> = Opt::new(
    "spec",
    "As in `id:string,price:float64`, or one type for a row of one column. The types are `int8`, `int16`, `int32`, \
     `int64`, `float32`, `float64`, `boolean` and `string`.",
)
.required();

pub const CAST: Bundled = Bundled {
    spec: || connect_spec!(scoped "Cast", "Changes the types of columns.").option(&SPEC).option(&DEFAULTS),
    build,
};

fn type_named(name: &str) -> Result<Type> {
    let int = |bytes| Type::Int { bytes, unsigned: false };
    Ok(match &*name.to_ascii_lowercase() {
        "int8" => int(1),
        "int16" => int(2),
        "int32" => int(4),
        "int64" => int(8),
        "float32" => Type::Float,
        "float64" => Type::Double,
        "boolean" => Type::Bool,
        "string" => Type::Text,
        _ => return conflict(format!("'{name:.100}' is none of the types that spec can have")),
    })
}

fn build(config: &Config, task: &TaskInfo) -> Result<Box<dyn Transform>> {
    let casts: Vec<_> = match &*config.get(&SPEC)? {
        [whole] if !whole.contains(':') => vec![(None, type_named(whole)?)],
        _ => pairs(&SPEC, config)?
            .into_iter()
            .map(|(name, ty)| Ok((Some(name), type_named(&ty)?)))
            .collect::<Result<_>>()?,
    };
    Scope::of(task).apply(move |schema, is_key_alone| {
        let mut layout = Layout::of(schema);
        for (name, to) in casts.iter().cloned() {
            let index = match name {
                Some(name) => find_if_there(schema, &name, is_key_alone)?,
                None if is_key_alone => None,
                None if schema.columns().len() == 1 => Some(0),
                None => {
                    return Err(Fault::new("spec names no column, and it has several", "Write spec as column:type"));
                }
            };
            if let Some(index) = index {
                let (column, conventions) = (&schema.columns()[index], schema.conventions_of(index));
                let (retyped, from) = (column.retyped(to.clone()), column.ty.clone());
                layout.columns[index] =
                    (retyped, Source::convert(index, move |value, out| cast(value, &from, &to, conventions, out)));
            }
        }
        Ok(layout)
    })
}

fn cast(value: Value<'_>, from: &Type, to: &Type, conventions: Conventions, out: &mut Batch) -> Result<(), Fault> {
    if *to == Type::Text {
        return push(Value::Text(&text_of(value, from)?), out);
    }
    let unfit =
        || Fault::new(format!("{:.80} cannot be cast to {to}", value.to_string()), "Choose a type that holds it");
    // The counts that Debezium writes, on which Kafka Connect's casts act.
    let number = match value {
        Value::Text(word) if *to == Type::Bool && word.eq_ignore_ascii_case("true") => 1.into(),
        Value::Text(word) if *to == Type::Bool && word.eq_ignore_ascii_case("false") => 0.into(),
        Value::Date(date) => date.to_days().ok_or_else(unfit)?.into(),
        Value::Time(time) => time.0.into(),
        Value::DateTime(clock) => {
            let micros = clock.as_utc().ok_or_else(unfit)?.0;
            if from.fraction_digits(micros) <= 3 { micros / 1000 } else { micros }.into()
        }
        _ => exact_of(value, conventions)?,
    };
    let cast = match (to, value) {
        (Type::Bool, _) => Some(Value::Bool(number != 0)),
        (Type::Double, Value::F32(single)) => Some(Value::F64(single.into())),
        (Type::Double, _) => number.to_string().parse().ok().filter(|double: &f64| double.is_finite()).map(Value::F64),
        (Type::Float, _) => number.to_string().parse().ok().filter(|single: &f32| single.is_finite()).map(Value::F32),
        _ => {
            let whole = number.with_scale_round(0, RoundingMode::Down).to_i64().map(Value::Int);
            whole.filter(|&whole| Conventions::default().read(whole, to, &mut Default::default()).is_ok())
        }
    };
    push(cast.ok_or_else(unfit)?, out)
}
