//! The options `columns` and `primary-key`, which every sink has.

use std::convert::Infallible;
use std::sync::Arc;

use tidewire_sdk::{
    Batch, Config, Fault, Opt, Reject, Result, SINK_COLUMNS, SINK_KEY, Schema, SchemaCache, Spec, is_same_name,
};

pub struct Narrowing {
    columns: Vec<String>,
    key: Vec<String>,
    plans: SchemaCache<Plan>,
    room: Batch,
}

struct Plan {
    schema: Arc<Schema>,
    kept: Vec<usize>,
    /// For a whole row.
    fault: Option<Fault>,
}

impl Narrowing {
    pub fn new(config: &Config, sink: &Spec) -> Result<Self> {
        let read = |option: &Opt<Vec<String>>| {
            let is_its_own = sink.options.iter().any(|own| own.name == option.name());
            config.optional(option).map(|names| names.filter(|_| !is_its_own).unwrap_or_default())
        };
        let (plans, room) = Default::default();
        Ok(Self { columns: read(&SINK_COLUMNS)?, key: read(&SINK_KEY)?, plans, room })
    }

    pub fn apply(&mut self, batch: &mut Batch) -> Vec<Reject> {
        let (Self { columns, key, plans, room }, mut rejects) = (self, Vec::new());
        if columns.is_empty() && key.is_empty() {
            return rejects;
        }
        room.clear();
        for change in batch.changes() {
            let Ok(plan) =
                plans.get_or_make(change.schema, || Ok::<_, Infallible>(Plan::new(change.schema, columns, key)));
            if let Some(fault) = plan.fault.as_ref().filter(|_| change.after.is_some()) {
                rejects.push(Reject { input: change.input, fault: fault.clone() });
                continue;
            }
            let mut made = room.carry(&change, &plan.schema);
            [made.before, made.after, made.counterpart] =
                [change.before, change.after, change.counterpart].map(|row| {
                    let row = row?;
                    plan.kept.iter().for_each(|&column| room.push_value(row.get(column)));
                    Some(room.finish_row())
                });
            room.push(made);
        }
        std::mem::swap(room, batch);
        rejects
    }
}

impl Plan {
    fn new(of: &Schema, columns: &[String], key: &[String]) -> Self {
        let is_kept = |&index: &usize| {
            columns.is_empty() || columns.iter().any(|name| is_same_name(name, &of.columns()[index].name))
        };
        let kept: Vec<_> = (0..of.columns().len()).filter(is_kept).collect();
        let place = |old: usize| kept.binary_search(&old).ok();
        let own_key: Option<Vec<_>> = match key {
            [] => of.key().iter().copied().map(place).collect(),
            _ => key.iter().map(|name| place(of.position(name)?)).collect(),
        };
        let fault = match key.iter().find(|name| of.position(name).and_then(place).is_none()) {
            Some(name) => Some(Fault::new(
                format!("it has no column {name}, which primary-key names"),
                "Correct primary-key or columns",
            )),
            None => kept.is_empty().then(|| Fault::new("it has none of the columns listed", "Correct columns")),
        };
        let picked = kept.iter().map(|&index| of.columns()[index].clone()).collect();
        Self { schema: Arc::new(of.reshaped(picked, own_key.unwrap_or_default())), kept, fault }
    }
}
