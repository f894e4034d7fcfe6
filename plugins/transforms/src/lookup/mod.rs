//! `Lookup`: each new row, joined to the row that a table has for it now.
//!
//! Old images are not looked up. What they were joined to then cannot be known, so those columns are absent there, and
//! a delete never depends on a row that may have gone.

mod cache;
mod options;
mod table;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tidewire_oceanbase_sql::{URL, back_off};
use tidewire_sdk::{
    Batch, ChangeView, Config, Error, Fault, Finding, Plugin, Reject, Result, Schema, SchemaCache, Scratch, Spec,
    TaskInfo, Transform, Value, async_trait,
};

use self::cache::Cache;
use self::options::{Options, TABLE_NAME};
use self::table::{Dimension, Found, Key};
use crate::bundled::{find, for_each, pass};
use crate::layout::Image;

pub struct Lookup;

#[async_trait]
impl Plugin<dyn Transform> for Lookup {
    fn spec(&self) -> Spec {
        options::spec()
    }

    async fn check(&self, config: &Config) -> Vec<Finding> {
        let tried = async {
            let options = Options::read(config).map_err(|error| Finding::new(URL.name(), error))?;
            let session = options.login.connect_to_check(table::SQL_MODE, URL.name()).await?;
            Dimension::open(session, &options).await.map_err(|error| Finding::new(TABLE_NAME.name(), error))
        };
        tried.await.err().into_iter().collect()
    }

    fn build(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Transform>> {
        let options = Options::read(config)?;
        let cache = Cache::new(options.cached_rows, options.cached_for, task.memory_budget as usize / 4);
        Ok(Box::new(Joiner {
            options,
            cache,
            dimension: None,
            plans: SchemaCache::default(),
            counts: Counts::default(),
        }))
    }
}

#[derive(Default)]
struct Counts {
    hits: u64,
    misses: u64,
    cached: u64,
    queries: u64,
}

struct Joiner {
    options: Options,
    cache: Cache,
    dimension: Option<Dimension>,
    plans: SchemaCache<Plan>,
    counts: Counts,
}

struct Plan {
    schema: Arc<Schema>,
    /// The columns to join on, which a delete may lack.
    on: Result<Vec<usize>, Fault>,
}

impl Plan {
    fn new(of: &Schema, options: &Options, dimension: &Dimension) -> Result<Self, Fault> {
        if let Some(twin) = dimension.columns.iter().find(|column| of.position(&column.name).is_some()) {
            let cause = format!("it has a column {} already", twin.name);
            return Err(Fault::new(
                cause,
                format!("List columns, and leave that out or write `{} AS other`", twin.name),
            ));
        }
        let schema = Arc::new(of.reshaped([of.columns(), &dimension.columns].concat(), of.key().to_vec()));
        Ok(Self { schema, on: options.on.iter().map(|(own, _)| find(of, own)).collect() })
    }
}

#[async_trait]
impl Transform for Joiner {
    async fn apply(&mut self, input: &Batch, out: &mut Batch) -> Result<Vec<Reject>> {
        let mut failures = 0;
        loop {
            match self.join(input, out).await {
                Err(Error::Retry(fault)) if failures < self.options.max_retries => {
                    // The table is described again, in case it was altered.
                    (self.dimension, self.plans) = Default::default();
                    self.cache.clear();
                    back_off(&mut failures, &fault).await;
                }
                outcome => return outcome,
            }
        }
    }

    fn counters(&self) -> BTreeMap<String, u64> {
        let Counts { hits, misses, cached, queries } = self.counts;
        [("hits", hits), ("misses", misses), ("cached", cached), ("queries", queries)]
            .map(|(name, count)| (name.into(), count))
            .into()
    }
}

impl Joiner {
    /// Adds nothing to `out` until every query has been answered.
    async fn join(&mut self, input: &Batch, out: &mut Batch) -> Result<Vec<Reject>> {
        let Self { options, cache, dimension, plans, counts } = self;
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let dimension = match dimension {
            Some(dimension) => dimension,
            None => dimension.insert(Dimension::open(options.login.connect(table::SQL_MODE).await?, options).await?),
        };
        let mut scratch = Scratch::default();
        let key_of = |change: ChangeView<'_>| {
            let Some(row) = change.after else { return Ok(None) };
            let plan = plans.get_or_make(change.schema, || Plan::new(change.schema, options, dimension))?;
            let image = Image { unchanged: change.before, ..Image::new(&change, row) };
            dimension.key_of(&image, plan.on.as_ref().map_err(Fault::clone)?, &mut scratch)
        };
        let keys: Vec<Result<Option<Key>, Fault>> = input.changes().map(key_of).collect();

        let (mut found, mut wanted, mut cached) = (HashMap::new(), Vec::new(), 0);
        for key in keys.iter().flatten().flatten() {
            found.entry(key).or_insert_with(|| {
                let row = cache.get(key);
                cached += u64::from(row.is_some());
                wanted.extend(row.is_none().then_some(key));
                row.map_or(Found::None, Found::One)
            });
        }
        for (key, row) in wanted.iter().zip(dimension.fetch(&wanted, &mut counts.queries).await?) {
            if let Found::One(row) = &row {
                cache.put(key, row);
            }
            found.insert(key, row);
        }
        counts.cached += cached;

        Ok(for_each(input, out, |index, change, out| {
            if change.event.is_some() {
                return pass(change, out);
            }
            let joined = match keys[index].as_ref().map_err(Fault::clone)?.as_ref().map(|key| &found[key]) {
                Some(Found::One(row)) => Some(row),
                Some(Found::Many) => return Err(dimension.ambiguity()),
                Some(Found::None) | None => None,
            };
            if change.after.is_some() {
                *if joined.is_some() { &mut counts.hits } else { &mut counts.misses } += 1;
            }
            let Some(passage) = options.membership.pass(change, None, joined.is_some() || !options.is_inner)? else {
                return Ok(());
            };
            let plan = plans.get_or_make(change.schema, || Plan::new(change.schema, options, dimension))?;
            let mut made = out.carry(change, &plan.schema);
            let [before, after] = passage.images;
            [made.before, made.after, made.counterpart] =
                [before, after, change.counterpart.map(|row| Image::old(change, row))].map(|image| {
                    let image = image?;
                    image.row.values().for_each(|value| out.push_value(value));
                    for place in 0..dimension.columns.len() {
                        out.push_value(if image.is_new {
                            joined.map_or(Value::Null, |row| dimension.value(row, place, &mut scratch))
                        } else {
                            Value::Absent
                        });
                    }
                    Some(out.finish_row())
                });
            made.op = passage.op;
            out.push(made);
            Ok(())
        }))
    }
}
