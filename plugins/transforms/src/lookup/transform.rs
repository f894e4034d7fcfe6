//! The `Lookup` plugin, and the join of one batch.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tidewire_oceanbase_sql::URL;
use tidewire_sdk::{
    Backoff, Batch, ChangeView, Config, ConfigIssue, Error, Fault, Plugin, Reject, Result, Schema, SchemaCache,
    Scratch, Spec, TaskInfo, Transform, Value, async_trait,
};

use super::cache::Cache;
use super::options::{self, LookupOptions, TABLE_NAME};
use super::table::{self, Key, LookupTable, Matches};
use crate::common::{
    Image, changes_values_of, copy_unchanged, find_column, for_each_change, outdate_column, outdate_rows, push_table,
    table_ddl,
};

const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);

pub struct Lookup;

#[async_trait]
impl Plugin<dyn Transform> for Lookup {
    fn spec(&self) -> Spec {
        options::spec()
    }

    async fn check(&self, config: &Config) -> Vec<ConfigIssue> {
        let tried = async {
            let options = LookupOptions::read(config).map_err(|error| ConfigIssue::new(URL.name(), error))?;
            let session = options.login.connect_to_check(table::SQL_MODE, URL.name()).await?;
            LookupTable::open(session, &options)
                .await
                .map_err(|error| ConfigIssue::new(TABLE_NAME.name(), error))
        };
        tried.await.err().into_iter().collect()
    }

    fn build(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Transform>> {
        let options = LookupOptions::read(config)?;
        let cache = Cache::new(
            options.max_cached_rows,
            options.cache_ttl,
            task.memory_budget as usize / 4,
        );
        Ok(Box::new(LookupJoin {
            options,
            cache,
            lookup_table: None,
            plans: SchemaCache::default(),
            counts: Counts::default(),
        }))
    }
}

#[derive(Default)]
struct Counts {
    /// The number of new rows that had a match.
    hits: u64,
    /// The number of new rows that had no match.
    misses: u64,
    /// The number of keys that the cache answered.
    cached: u64,
    queries: u64,
}

struct LookupJoin {
    options: LookupOptions,
    cache: Cache,
    /// The lookup table is opened for the first batch, and again after a transient error.
    lookup_table: Option<LookupTable>,
    plans: SchemaCache<JoinPlan>,
    counts: Counts,
}

struct JoinPlan {
    schema: Arc<Schema>,
    /// The positions of the join columns, or the error if one is missing. A delete may lack them, so the error is
    /// raised only for a new row.
    on: Result<Vec<usize>, Fault>,
}

impl JoinPlan {
    fn new(input: &Schema, options: &LookupOptions, lookup_table: &LookupTable) -> Result<Self, Fault> {
        if let Some(duplicate) = lookup_table
            .columns
            .iter()
            .find(|column| input.position(&column.name).is_some())
        {
            let cause = format!("it has a column {} already", duplicate.name);
            return Err(Fault::new(
                cause,
                format!(
                    "List columns, and leave that out or write `{} AS other`",
                    duplicate.name
                ),
            ));
        }
        let schema =
            Arc::new(input.with_columns([input.columns(), &lookup_table.columns].concat(), input.key().to_vec()));
        Ok(Self {
            schema,
            on: options.on.iter().map(|(own, _)| find_column(input, own)).collect(),
        })
    }
}

#[async_trait]
impl Transform for LookupJoin {
    async fn apply(&mut self, input: &Batch, out: &mut Batch) -> Result<Vec<Reject>> {
        let mut backoff = Backoff::up_to(MAX_RETRY_PAUSE);
        loop {
            match self.join(input, out).await {
                Err(Error::Retry(fault)) if backoff.failures() < self.options.max_retries => {
                    // The table is described again, in case it was altered.
                    self.lookup_table = None;
                    self.plans = SchemaCache::default();
                    self.cache.clear();
                    tracing::debug!("trying again: {fault}");
                    backoff.wait().await;
                }
                outcome => return outcome,
            }
        }
    }

    fn counters(&self) -> BTreeMap<String, u64> {
        let Counts {
            hits,
            misses,
            cached,
            queries,
        } = self.counts;
        [
            ("hits", hits),
            ("misses", misses),
            ("cached", cached),
            ("queries", queries),
        ]
        .map(|(name, count)| (name.into(), count))
        .into()
    }
}

impl LookupJoin {
    /// Joins one batch, and returns the rejected changes. It adds nothing to `out` until every query has been answered,
    /// so it can be retried.
    async fn join(&mut self, input: &Batch, out: &mut Batch) -> Result<Vec<Reject>> {
        let Self {
            options,
            cache,
            lookup_table,
            plans,
            counts,
        } = self;
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let lookup_table = match lookup_table {
            Some(lookup_table) => lookup_table,
            None => {
                lookup_table.insert(LookupTable::open(options.login.connect(table::SQL_MODE).await?, options).await?)
            }
        };
        let mut scratch = Scratch::default();
        let key_of = |change: ChangeView<'_>| {
            let Some(row) = change.after else { return Ok(None) };
            let plan = plans.get_or_make(change.schema, || JoinPlan::new(change.schema, options, lookup_table))?;
            let image = Image::new(&change, row).with_unchanged_values();
            lookup_table.key_of(&image, plan.on.as_ref().map_err(Fault::clone)?, &mut scratch)
        };
        let keys: Vec<Result<Option<Key>, Fault>> = input.changes().map(key_of).collect();

        let mut found = HashMap::new();
        let mut wanted = Vec::new();
        let mut cached = 0;
        for key in keys.iter().flatten().flatten() {
            found.entry(key).or_insert_with(|| match cache.get(key) {
                Some(row) => {
                    cached += 1;
                    Matches::One(row)
                }
                None => {
                    wanted.push(key);
                    Matches::None
                }
            });
        }
        for (key, row) in wanted
            .iter()
            .zip(lookup_table.fetch(&wanted, &mut counts.queries).await?)
        {
            if let Matches::One(row) = &row {
                cache.put(key, row);
            }
            found.insert(key, row);
        }
        counts.cached += cached;

        Ok(for_each_change(input, out, |index, change, out| {
            if let Some(ddl) = table_ddl(change)
                && let Ok(plan) = JoinPlan::new(change.schema, options, lookup_table)
            {
                let mut ddl = ddl.clone();
                if changes_values_of(&ddl, &Vec::from_iter(options.on.iter().map(|(own, _)| own.as_str()))) {
                    for column in &lookup_table.columns {
                        outdate_column(&mut ddl, &column.name);
                    }
                    if options.is_inner {
                        outdate_rows(&mut ddl);
                    }
                }
                push_table(change, ddl, &plan.schema, out);
                return Ok(());
            }
            if change.event.is_some() {
                return copy_unchanged(change, out);
            }
            let key = keys[index].as_ref().map_err(Fault::clone)?;
            let joined = match key.as_ref().map(|key| &found[key]) {
                Some(Matches::One(row)) => Some(row),
                Some(Matches::Many) => return Err(lookup_table.ambiguous_match()),
                Some(Matches::None) | None => None,
            };
            if joined.is_some() {
                counts.hits += 1;
            } else if change.after.is_some() {
                counts.misses += 1;
            }
            let is_kept = joined.is_some() || !options.is_inner;
            let Some(filtered) = options.row_filter.apply(change, None, is_kept)? else {
                return Ok(());
            };
            let plan = plans.get_or_make(change.schema, || JoinPlan::new(change.schema, options, lookup_table))?;
            let mut output = out.copy_metadata(change, &plan.schema);
            let [before, after] = filtered.images;
            let mut push_joined = |image: Image<'_>| {
                for value in image.row.values() {
                    out.push_value(value);
                }
                for column in 0..lookup_table.columns.len() {
                    out.push_value(match joined {
                        _ if !image.is_new => Value::Absent,
                        Some(row) => lookup_table.value(row, column, &mut scratch),
                        None => Value::Null,
                    });
                }
                out.finish_row()
            };
            output.before = before.map(&mut push_joined);
            output.after = after.map(&mut push_joined);
            output.counterpart = change.counterpart.map(|row| push_joined(Image::old(change, row)));
            output.op = filtered.op;
            out.push(output);
            Ok(())
        }))
    }
}
