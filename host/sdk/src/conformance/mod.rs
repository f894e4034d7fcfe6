//! Tests of a plugin against the contract of its trait. Each returns the first breach that it finds, and must be
//! called outside any async runtime, as from a plain `#[test]`.
//!
//! ```no_run
//! # fn test(my_format: &dyn tidewire_sdk::Format) -> Result<(), tidewire_sdk::conformance::Breach> {
//! use tidewire_sdk::conformance::{self, Keeps};
//! conformance::format(my_format, &[("an.option", "its value")], Keeps::Rows)?;
//! # Ok(()) }
//! ```

mod connectors;
mod formats;
mod sample;
mod transforms;

use std::collections::BTreeSet;
use std::fmt;

pub use self::connectors::{sink, source};
pub use self::formats::{Keeps, format};
pub use self::sample::{TABLE, sample};
pub use self::transforms::transform;
use crate::{Batch, ChangeView, Config, Error, Finding, Reject, Row, Spec, TaskInfo};

/// What the plugin did that it must not.
pub struct Breach(pub String);

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A test that returns one prints this.
impl fmt::Debug for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Breach {}

impl From<Error> for Breach {
    fn from(error: Error) -> Self {
        Self(format!("it failed: {error}"))
    }
}

fn ensure(holds: bool, breach: impl FnOnce() -> String) -> Result<(), Breach> {
    if holds { Ok(()) } else { Err(Breach(breach())) }
}

fn run<T>(test: impl Future<Output = Result<T, Breach>>) -> Result<T, Breach> {
    tokio::runtime::Runtime::new().map_err(|error| Breach(format!("there is no runtime: {error}")))?.block_on(test)
}

fn task() -> TaskInfo {
    TaskInfo::new("conformance", 0, "conformance", 32 << 20)
}

/// Checks the spec itself, and the settings against it.
fn configure(spec: &Spec, settings: &[(&str, &str)]) -> Result<Config, Breach> {
    ensure(!spec.name.is_empty() && !spec.name.contains([' ', ',', '/']), || "its name must be one word".into())?;
    ensure(!spec.summary.is_empty(), || "it has no summary".into())?;
    let mut names = BTreeSet::new();
    for option in &spec.options {
        ensure(names.insert(option.name), || format!("it declares {} twice", option.name))?;
        ensure(!option.documentation.is_empty(), || format!("{} has no documentation", option.name))?;
        let default = option.default.map_or(Ok(()), |default| (option.check)(option, default));
        default.map_err(|expected| Breach(format!("the default of {}: {expected}", option.name)))?;
    }
    let settings = settings.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    no_findings(&spec.check(&settings))?;
    Ok(Config::new(settings))
}

fn no_findings(findings: &[Finding]) -> Result<(), Breach> {
    findings.first().map_or(Ok(()), |finding| Err(Breach(format!("it refuses the settings: {finding}"))))
}

fn no_rejects(rejects: &[Reject]) -> Result<(), Breach> {
    rejects.first().map_or(Ok(()), |reject| Err(Breach(format!("it rejects input {}: {}", reject.input, reject.fault))))
}

/// Each output names one of `count` inputs, in their order, and none that was rejected.
fn ensure_traced(inputs: impl Iterator<Item = usize>, count: usize, rejects: &[Reject]) -> Result<(), Breach> {
    let inputs: Vec<_> = inputs.collect();
    let is_in_range = inputs.iter().chain(rejects.iter().map(|reject| &reject.input)).all(|&input| input < count);
    ensure(is_in_range && inputs.is_sorted(), || format!("its outputs name the inputs {inputs:?} of {count}"))?;
    ensure(rejects.iter().all(|reject| !inputs.contains(&reject.input)), || "a rejected input has an output".into())
}

/// All that it says of a table, for comparing.
fn print(change: ChangeView<'_>) -> String {
    let image = |row: Option<Row<'_>>| {
        let values = row.iter().flat_map(Row::values).zip(change.schema.columns());
        values.map(|(value, column)| format!("{}={value}", column.name)).collect::<Vec<_>>().join(", ")
    };
    format!("{:?} of {} from ({}) to ({})", change.op, change.schema, image(change.before), image(change.after))
}

/// A batch of just that change.
fn alone(change: &ChangeView<'_>) -> Batch {
    let mut batch = Batch::default();
    let copy = batch.copy_change(change, change.schema);
    batch.push(copy.decoded_from(0));
    batch
}

fn ensure_same(what: &str, expected: &[String], found: &[String]) -> Result<(), Breach> {
    let difference = (0..expected.len().max(found.len())).find(|&index| expected.get(index) != found.get(index));
    difference.map_or(Ok(()), |index| {
        let [expected, found] = [expected, found].map(|all| all.get(index).map_or("nothing", String::as_str));
        Err(Breach(format!("{what}\nexpected {expected}\n   found {found}")))
    })
}
