//! What the transforms that need nothing outside have in common.

use tidewire_sdk::{
    Batch, ChangeView, Config, Error, Fault, Finding, Opt, Plugin, Reject, Result, Schema, Spec, TaskInfo, Transform,
    async_trait, did_you_mean,
};

pub const DEFAULTS: Opt<bool> = Opt::new("replace.null.with.default", "Has no effect: a NULL stays NULL.");

pub struct Bundled {
    pub spec: fn() -> Spec,
    pub build: fn(&Config, &TaskInfo) -> Result<Box<dyn Transform>>,
}

#[async_trait]
impl Plugin<dyn Transform> for Bundled {
    fn spec(&self) -> Spec {
        (self.spec)()
    }

    async fn check(&self, _: &Config) -> Vec<Finding> {
        Vec::new()
    }

    fn build(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Transform>> {
        (self.build)(config, task)
    }
}

/// The spec of one of Kafka Connect's, under each of its names.
macro_rules! connect_spec {
    ($name:literal, $summary:literal) => {
        tidewire_sdk::Spec::new($name, $summary).alias(concat!("org.apache.kafka.connect.transforms.", $name))
    };
    (scoped $name:literal, $summary:literal) => {
        tidewire_sdk::Spec::new($name, $summary)
            .alias(concat!($name, "$Key"))
            .alias(concat!($name, "$Value"))
            .alias(concat!("org.apache.kafka.connect.transforms.", $name, "$Key"))
            .alias(concat!("org.apache.kafka.connect.transforms.", $name, "$Value"))
    };
}
pub(crate) use connect_spec;

/// A transform of one change at a time.
pub trait Each: Send + 'static {
    /// Whether it is given events too. Otherwise they pass as they are.
    const TAKES_EVENTS: bool = false;
    /// Whether a fault stops the task, whatever becomes of rejects.
    const STOPS: bool = false;

    fn apply(&mut self, change: &ChangeView<'_>, out: &mut Batch) -> Result<(), Fault>;

    fn boxed(self) -> Result<Box<dyn Transform>>
    where
        Self: Sized,
    {
        Ok(Box::new(OneByOne(self)))
    }
}

struct OneByOne<T>(T);

#[async_trait]
impl<T: Each> Transform for OneByOne<T> {
    async fn apply(&mut self, input: &Batch, out: &mut Batch) -> Result<Vec<Reject>> {
        let rejects = for_each(input, out, |_, change, out| match change.event {
            Some(_) if !T::TAKES_EVENTS => pass(change, out),
            _ => self.0.apply(change, out),
        });
        match rejects.first() {
            Some(reject) if T::STOPS => Err(Error::Stop(reject.fault.clone())),
            _ => Ok(rejects),
        }
    }
}

/// A change that fails is a reject, and leaves nothing.
pub fn for_each(
    input: &Batch,
    out: &mut Batch,
    mut apply: impl FnMut(usize, &ChangeView<'_>, &mut Batch) -> Result<(), Fault>,
) -> Vec<Reject> {
    let mut rejects = Vec::new();
    for (index, change) in input.changes().enumerate() {
        let len = out.len();
        if let Err(fault) = apply(index, &change, out) {
            out.truncate(len);
            // Or what is half made would begin the next.
            out.finish_row();
            out.finish_headers();
            rejects.push(Reject { input: index, fault });
        }
    }
    rejects
}

/// It cannot fail, but stands where a transform can.
pub fn pass(change: &ChangeView<'_>, out: &mut Batch) -> Result<(), Fault> {
    let copy = out.copy_change(change, change.schema);
    out.push(copy);
    Ok(())
}

pub fn find(schema: &Schema, name: &str) -> Result<usize, Fault> {
    schema.position(name).ok_or_else(|| {
        let hint = did_you_mean(name, schema.columns().iter().map(|column| &*column.name)).unwrap_or_default();
        Fault::new(
            format!("{} has no column {name}", schema.label()),
            format!("{hint} Correct the name, or give the transform a predicate that picks its tables").trim_start(),
        )
    })
}

/// As in Kafka Connect, a row may lack the column, since one chain can serve several tables.
pub fn find_if_there(schema: &Schema, name: &str, is_key_alone: bool) -> Result<Option<usize>, Fault> {
    let found = find(schema, name);
    if let (Err(fault), false) = (&found, is_key_alone) {
        ensure_not_envelope(schema, name)?;
        tracing::warn!("a transform leaves rows as they are: {}", fault.cause);
    }
    Ok(found.ok())
}

/// A config that was written for Debezium's envelopes would otherwise do nothing, and say nothing.
pub fn ensure_not_envelope(schema: &Schema, name: &str) -> Result<(), Fault> {
    if matches!(name.split('.').next(), Some("before" | "after")) && schema.position(name).is_none() {
        let cause = format!("{name:.100} names a part of an envelope, and transforms act on rows");
        return Err(Fault::new(cause, "Name the column alone, which covers both images"));
    }
    Ok(())
}

/// For options that do not go together.
pub fn conflict<T>(cause: impl Into<String>) -> Result<T> {
    Err(Error::stop(cause, "Correct the transform's options"))
}

/// Reads each item as two parts with a colon between.
pub fn pairs(option: &Opt<Vec<String>>, config: &Config) -> Result<Vec<(String, String)>> {
    let split = |item: String| match item.rsplit_once(':').map(|(first, second)| (first.trim(), second.trim())) {
        Some((first, second)) if !first.is_empty() && !second.is_empty() => Ok((first.to_owned(), second.to_owned())),
        _ => conflict(format!("'{item:.100}' in {} is not two names with a colon between", option.name())),
    };
    config.optional(option)?.into_iter().flatten().map(split).collect()
}
