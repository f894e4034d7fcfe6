//! Transforms that choose the topic. An event about no table keeps its own.

use std::sync::Arc;

use tidewire_sdk::{
    Batch, ChangeView, Column, Config, Fault, Opt, Pattern, Result, Schema, SchemaCache, SchemaPool, Spec, TaskInfo,
    Transform, Type,
};

use crate::bundled::{Bundled, Each, conflict, connect_spec, pass};
use crate::date_pattern::DatePattern;
use crate::fields::time_of;
use crate::layout::{Image, Layout, Plan, Source};
use crate::rewrite::Rewrite;
use crate::scope::{Keys, all_key};

fn is_about_no_table(change: &ChangeView<'_>) -> bool {
    change.event.is_some() && change.schema.table().is_empty()
}

const REGEX: Opt<Pattern> = Opt::new("regex", "For the whole name of a topic. Others are left.").required();
const REPLACEMENT: Opt<String> = Opt::new("replacement", "The new name, in which `$1` is the first group.").required();

pub const REGEX_ROUTER: Bundled = Bundled {
    spec: || connect_spec!("RegexRouter", "Renames topics.").option(&REGEX).option(&REPLACEMENT),
    build: |config, task| Renaming::build(Rewrite::new(config.get(&REGEX)?, &config.get(&REPLACEMENT)?)?, None, task),
};

const TOPIC_REGEX: Opt<Pattern> = REGEX.renamed("topic.regex", "For the whole name of each shard's topic.");
const TOPIC_REPLACEMENT: Opt<String> =
    REPLACEMENT.renamed("topic.replacement", "The topic that they share, after which schemas are named too.");
const UNIQUENESS: Opt<bool> =
    Opt::new("key.enforce.uniqueness", "Adds the old topic to each key, so that shards' keys differ.").default("true");
const KEY_FIELD: Opt<String> = Opt::new("key.field.name", "Its name there.").default("__dbz__physicalTableIdentifier");
const KEY_REGEX: Opt<Pattern> = Opt::new("key.field.regex", "With the next, rewrites it first.");
const KEY_REPLACEMENT: Opt<String> = Opt::new("key.field.replacement", "As `topic.replacement`.");
const ADJUSTMENT: Opt<String> = Opt::new("schema.name.adjustment.mode", "Has no effect: `avro` adjusts names itself.");
const CACHE_SIZE: Opt<u64> = Opt::new("logical.table.cache.size", "Has no effect.");

pub const BY_LOGICAL_TABLE: Bundled = Bundled {
    spec: || {
        Spec::new("ByLogicalTableRouter", "Sends the shards of a table to one topic.")
            .alias("io.debezium.transforms.ByLogicalTableRouter")
            .alias("io.debezium.transforms.ToLogicalTopicRouter")
            .option(&TOPIC_REGEX)
            .option(&TOPIC_REPLACEMENT)
            .option(&UNIQUENESS)
            .option(&KEY_FIELD)
            .option(&KEY_REGEX)
            .option(&KEY_REPLACEMENT)
            .option(&ADJUSTMENT)
            .option(&CACHE_SIZE)
    },
    build: by_logical_table,
};

fn by_logical_table(config: &Config, task: &TaskInfo) -> Result<Box<dyn Transform>> {
    let identity = match (config.optional(&KEY_REGEX)?, config.optional(&KEY_REPLACEMENT)?) {
        (Some(pattern), Some(replacement)) => Some(Rewrite::new(pattern, &replacement)?),
        (None, None) => None,
        _ => return conflict("key.field.regex and key.field.replacement go together"),
    };
    let shards = Shards { key_field: config.get(&UNIQUENESS)?.then(|| config.get(&KEY_FIELD)).transpose()?, identity };
    Renaming::build(Rewrite::new(config.get(&TOPIC_REGEX)?, &config.get(&TOPIC_REPLACEMENT)?)?, Some(shards), task)
}

struct Shards {
    key_field: Option<String>,
    identity: Option<Rewrite>,
}

struct Renaming {
    rewrite: Rewrite,
    shards: Option<Shards>,
    task: TaskInfo,
    keys: Keys,
    /// With the plan for the key, if that changes.
    routes: SchemaCache<(Arc<Schema>, Option<Plan>)>,
}

impl Renaming {
    fn build(rewrite: Rewrite, shards: Option<Shards>, task: &TaskInfo) -> Result<Box<dyn Transform>> {
        Self { rewrite, shards, task: task.clone(), keys: Keys::default(), routes: SchemaCache::default() }.boxed()
    }
}

impl Each for Renaming {
    const TAKES_EVENTS: bool = true;

    fn apply(&mut self, change: &ChangeView<'_>, out: &mut Batch) -> Result<(), Fault> {
        if is_about_no_table(change) {
            return pass(change, out);
        }
        let Self { rewrite, shards, task, keys, routes } = self;
        let key = shards.as_ref().and_then(|_| keys.of(change));
        let (schema, plan) = routes.get_or_make(change.schema, || {
            let old = task.topic_of(change.schema);
            let Some(topic) = rewrite.apply(&old) else { return Ok::<_, Fault>((change.schema.clone(), None)) };
            let plan = shards.as_ref().zip(key).map(|(shards, (key, _))| shards.widen(key, old)).transpose()?.flatten();
            let routed = change.schema.presented(|shown| {
                shown.stem = shards.as_ref().map(|_| topic.clone()).or(shown.stem.take());
                shown.key = plan.as_ref().map(|plan| all_key(&plan.schema)).or(shown.key.take());
                shown.topic = Some(topic);
            });
            Ok((Arc::new(routed), plan))
        })?;
        let mut made = out.copy_change(change, schema);
        if let Some((plan, (_, row))) = plan.as_mut().zip(key).filter(|_| change.event.is_none()) {
            made.key = Some(plan.row(&Image::new(change, row), out)?);
        }
        out.push(made);
        Ok(())
    }
}

impl Shards {
    fn widen(&self, key: &Schema, topic: String) -> Result<Option<Plan>, Fault> {
        let Some(name) = &self.key_field else { return Ok(None) };
        let identity = self.identity.as_ref().and_then(|rewrite| rewrite.apply(&topic)).unwrap_or(topic);
        let mut layout = Layout::of(key);
        layout.columns.push((Column::new(name, Type::Text, false), Source::text(identity)));
        layout.plan(key, false).map(Some)
    }
}

const TOPIC_FORMAT: Opt<String> = Opt::new("topic.format", "The new name.").default("${topic}-${timestamp}");
const TIMESTAMP_FORMAT: Opt<DatePattern> =
    Opt::new("timestamp.format", "A Java pattern for the message's time, or in a source the commit's, in UTC.")
        .default("yyyyMMdd");

pub const TIMESTAMP_ROUTER: Bundled = Bundled {
    spec: || {
        connect_spec!("TimestampRouter", "Puts the time into topics' names.")
            .option(&TOPIC_FORMAT)
            .option(&TIMESTAMP_FORMAT)
    },
    build: |config, task| {
        let (template, pattern) = (config.get(&TOPIC_FORMAT)?, config.get(&TIMESTAMP_FORMAT)?);
        ByTime { template, pattern, task: task.clone(), schemas: SchemaPool::default() }.boxed()
    },
};

struct ByTime {
    template: String,
    pattern: DatePattern,
    task: TaskInfo,
    schemas: SchemaPool,
}

impl Each for ByTime {
    const TAKES_EVENTS: bool = true;

    fn apply(&mut self, change: &ChangeView<'_>, out: &mut Batch) -> Result<(), Fault> {
        if is_about_no_table(change) {
            return pass(change, out);
        }
        let time = time_of(change).and_then(|time| self.pattern.write(time));
        let time = time.ok_or_else(|| Fault::new("it has no time to route it by", "Have its producer set one"))?;
        let topic =
            self.template.replace("${timestamp}", &time).replace("${topic}", &self.task.topic_of(change.schema));
        let made = out.copy_change(change, &self.schemas.routed(change.schema, &topic));
        out.push(made);
        Ok(())
    }
}
