//! The options that the host reads from a connector's config.

use std::time::Duration;

use tidewire_sdk::{ByteSize, Config, Direction, Finding, Opt, Pattern, SINK_COLUMNS, SINK_KEY, Spec, legal_topic};

use super::{errors, topic_creation};
use crate::transforms::{PREDICATES, TRANSFORMS};

pub const NAME: Opt<String> = Opt::new("name", "The connector's name. Its offsets are kept under it.").required();
pub const CLASS: Opt<String> = Opt::new("connector.class", "The plugin, such as `oceanbase-cdc`.").required();
pub const TASKS_MAX: Opt<u64> =
    Opt::new("tasks.max", "The tasks that share a sink's partitions. A source has one.").default("1").range(1, 256);
pub const FORMAT: Opt<String> = Opt::new(
    "value.converter",
    "The format of keys and values, unless the worker names one. Its own options are `value.converter.*`.",
)
.default("debezium-json");
pub const KEY_FORMAT: Opt<String> =
    Opt::new("key.converter", "Another format for keys. Its options go under `key.converter.`.");
pub const MEMORY_BUDGET: Opt<ByteSize> =
    Opt::new("memory.budget", "For each task's buffers. One larger record still goes through, alone.")
        .default("32mb")
        .range(4 << 20, 4 << 30);

const HEADER_FORMAT: Opt<String> = Opt::new(
    "header.converter*",
    "Has no effect: a header's bytes pass as they are, and those that are added are text.",
);
const ENFORCES_TASKS: Opt<bool> = Opt::new("tasks.max.enforce", "Has no effect: there are never more tasks.");
const RELOAD: Opt<String> = Opt::new(
    "config.action.reload",
    "Has no effect: a provider's values are read whenever a task is started or restarted.",
);
const PLUGIN_VERSION: Opt<String> = Opt::new(
    "connector.plugin.version",
    "Has no effect, nor has `plugin.version` under a converter or a transform: a worker has one version of each.",
);

pub const TOPIC_PREFIX: Opt<String> =
    Opt::new("topic.prefix", "Topics are `<prefix>.<database>.<table>`. By default, the connector's name.");
pub const TOPIC: Opt<String> = Opt::new("topic", "One topic for all tables instead.");
pub const PARTITION_BY: Opt<&str> = Opt::choice(
    "partition.by",
    &["key", "columns", "table", "single"],
    "What picks a row's partition: the message's key, some of the key's columns, the table, or nothing.",
);
pub const PARTITION_COLUMNS: Opt<Vec<String>> = Opt::new(
    "partition.columns",
    "For `columns`: names of key columns, with commas between. Each table uses those that it has, and must have one.",
);
pub const PARTITION: Opt<u64> =
    Opt::new("partition.number", "For `single`: the partition. By default 0.").range(0, i32::MAX as u64);
pub const COMMIT_INTERVAL: Opt<Duration> =
    Opt::new("transaction.boundary.interval.ms", "How often a busy source commits. An idle one commits at once.")
        .default("500ms")
        .range(1, 30_000);

const BOUNDARY: Opt<&str> = Opt::choice(
    "transaction.boundary",
    &["interval", "poll"],
    "Both are the same here: a transaction ends after a batch, when the source is idle or the interval has passed.",
);
pub const EXACTLY_ONCE: Opt<&str> = Opt::choice(
    "exactly.once.support",
    &["requested", "required"],
    "`required` refuses a worker that has transactions off.",
);
pub const OFFSETS_TOPIC: Opt<String> =
    Opt::new("offsets.storage.topic", "A topic for this source's offsets alone. It is read over the worker's.");

pub const TOPICS: Opt<Vec<String>> = Opt::new("topics", "The topics to read, with commas between.");
pub const TOPICS_REGEX: Opt<Pattern> =
    Opt::new("topics.regex", "A regular expression for the whole name of each topic to read instead.");
pub const SKIPPED: Opt<&str> = Opt::choice(
    "skipped.operations",
    &["none", "t"],
    "A sink stops at DDL that truncates or drops, unless it applies that. With `t` it passes over it.",
);

pub const KEY_FORMAT_PREFIX: &str = "key.converter.";
pub const FORMAT_PREFIX: &str = "value.converter.";
const MAX_NAME_BYTES: usize = 200;

/// Options that belong together. A user types each name after the prefix.
pub struct OptionGroup {
    pub prefix: String,
    pub spec: Spec,
}

impl OptionGroup {
    pub fn of_format(spec: Spec) -> Self {
        Self { prefix: FORMAT_PREFIX.into(), spec }
    }

    pub fn unprefixed(spec: Spec) -> Self {
        Self { prefix: String::new(), spec }
    }
}

/// The host's options for every connector, and then those for one direction.
pub fn option_groups(direction: Direction) -> [OptionGroup; 2] {
    let about = "Every connector takes these, and a Kafka client's under `producer.override.`, `consumer.override.` and `admin.override.`.";
    let common = Spec::new("connector", about)
        .option(&NAME)
        .option(&CLASS)
        .option(&TASKS_MAX)
        .option(&FORMAT)
        .option(&KEY_FORMAT)
        .option(&TRANSFORMS)
        .option(&PREDICATES)
        .option(&MEMORY_BUDGET)
        .option(&HEADER_FORMAT)
        .option(&ENFORCES_TASKS)
        .option(&RELOAD)
        .option(&PLUGIN_VERSION);
    let directed = match direction {
        Direction::Source => {
            let spec = Spec::new("source", "Every source takes these.")
                .option(&TOPIC_PREFIX)
                .option(&TOPIC)
                .option(&PARTITION_BY)
                .option(&PARTITION_COLUMNS)
                .option(&PARTITION)
                .option(&COMMIT_INTERVAL)
                .option(&BOUNDARY)
                .option(&EXACTLY_ONCE)
                .option(&OFFSETS_TOPIC);
            errors::declare_for_sources(topic_creation::declare(spec))
        }
        Direction::Sink => errors::declare(
            Spec::new("sink", "Every sink takes these.")
                .option(&TOPICS)
                .option(&TOPICS_REGEX)
                .option(&SINK_COLUMNS)
                .option(&SINK_KEY)
                .option(&SKIPPED),
        ),
    };
    [common, directed].map(OptionGroup::unprefixed)
}

/// The rules that no one option's type can state.
pub fn check_together(config: &Config, direction: Direction) -> Vec<Finding> {
    let mut findings = Vec::from_iter(errors::check(config));
    let name = config.get(&NAME).unwrap_or_default();
    if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        findings
            .push(Finding::new(NAME.name(), format!("expected up to {MAX_NAME_BYTES} bytes and no control character")));
    }
    let listed = config.get(&TOPICS).unwrap_or_default();
    if direction == Direction::Sink && listed.is_empty() == matches!(config.optional(&TOPICS_REGEX), Ok(None)) {
        findings.push(Finding::new(TOPICS.name(), "a sink needs either topics or topics.regex, and not both"));
    }
    let by = config.get(&PARTITION_BY).unwrap_or_default();
    if (by == "columns") == config.get(&PARTITION_COLUMNS).unwrap_or_default().is_empty() {
        findings
            .push(Finding::new(PARTITION_COLUMNS.name(), "it goes with partition.by=columns. Give both or neither"));
    }
    if by != "single" && config.get(&PARTITION).is_ok() {
        findings.push(Finding::new(PARTITION.name(), "it needs partition.by=single"));
    }
    let single = [&TOPIC, &OFFSETS_TOPIC].map(|option| (option.name(), Vec::from_iter(config.get(option).ok())));
    for (key, topics) in single.into_iter().chain([(TOPICS.name(), listed)]) {
        if let Some(topic) = topics.iter().find(|topic| legal_topic(topic) != **topic) {
            findings
                .push(Finding::new(key, format!("'{topic:.100}' is no topic name: use ASCII letters, digits and ._-")));
        }
    }
    findings
}
