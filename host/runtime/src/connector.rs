//! A connector's settings, checked and split between the host, its plugin, its format and its Kafka client.

use std::time::Duration;

use tidewire_sdk::{
    ByteSize, Class, Command, Config, Direction, Fault, Finding, Opt, Pattern, Plugins, SINK_COLUMNS, SINK_KEY,
    Settings, Spec, TaskInfo, did_you_mean, legal_topic,
};

use crate::errors;
use crate::formats::{Chosen, Formats};
use crate::kafka::topics::Count;
use crate::kafka::{self, Overrides};
use crate::transforms::{self, PREDICATES, Step, TRANSFORMS};

const NAME: Opt<String> = Opt::new("name", "The connector's name. Its offsets are kept under it.").required();
const CLASS: Opt<String> = Opt::new("connector.class", "The plugin, such as `oceanbase-cdc`.").required();
const TASKS_MAX: Opt<u64> =
    Opt::new("tasks.max", "The tasks that share a sink's partitions. A source has one.").default("1").range(1, 256);
const FORMAT: Opt<String> =
    Opt::new("value.converter", "The format of keys and values. Its own options go under `value.converter.`.")
        .default("debezium-json");
const KEY_FORMAT: Opt<String> =
    Opt::new("key.converter", "Another format for keys. Its options go under `key.converter.`.");
const MEMORY_BUDGET: Opt<ByteSize> =
    Opt::new("memory.budget", "For each task's buffers. One larger record still goes through, alone.")
        .default("32mb")
        .range(4 << 20, 4 << 30);

const TOPIC_PREFIX: Opt<String> =
    Opt::new("topic.prefix", "Topics are `<prefix>.<database>.<table>`. By default, the connector's name.");
const TOPIC: Opt<String> = Opt::new("topic", "One topic for all tables instead.");
pub(crate) const PARTITIONS: Opt<Count> =
    Opt::new("topic.creation.default.partitions", "For the topics that it creates. -1 is the broker's default.")
        .default("-1");
pub(crate) const REPLICATION: Opt<Count> =
    Opt::new("topic.creation.default.replication.factor", "Likewise.").default("-1");
pub(crate) const PARTITION_BY: Opt<&str> = Opt::choice(
    "partition.by",
    &["key", "columns", "table", "single"],
    "What picks a row's partition: the message's key, some of the key's columns, the table, or nothing.",
);
pub(crate) const PARTITION_COLUMNS: Opt<Vec<String>> = Opt::new(
    "partition.columns",
    "For `columns`: names of key columns, with commas between. Each table uses those that it has, and must have one.",
);
pub(crate) const PARTITION: Opt<u64> =
    Opt::new("partition.number", "For `single`: the partition. By default 0.").range(0, i32::MAX as u64);
pub(crate) const COMMIT_INTERVAL: Opt<Duration> =
    Opt::new("transaction.boundary.interval.ms", "How often a busy source commits. An idle one commits at once.")
        .default("500ms")
        .range(1, 30_000);

pub(crate) const TOPICS: Opt<Vec<String>> = Opt::new("topics", "The topics to read, with commas between.");
pub(crate) const TOPICS_REGEX: Opt<Pattern> =
    Opt::new("topics.regex", "A regular expression for the whole name of each topic to read instead.");
pub(crate) const SKIPPED: Opt<&str> = Opt::choice(
    "skipped.operations",
    &["none", "t"],
    "A sink stops at DDL that truncates or drops, unless it applies that. With `t` it passes over it.",
);

const KEY_FORMAT_PREFIX: &str = "key.converter.";
const FORMAT_PREFIX: &str = "value.converter.";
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
    let common = Spec::new("connector", "Every connector takes these.")
        .option(&NAME)
        .option(&CLASS)
        .option(&TASKS_MAX)
        .option(&FORMAT)
        .option(&KEY_FORMAT)
        .option(&TRANSFORMS)
        .option(&PREDICATES)
        .option(&MEMORY_BUDGET);
    let directed = match direction {
        Direction::Source => {
            Spec::new("source", "Every source takes these, and librdkafka's under `producer.override.`.")
                .option(&TOPIC_PREFIX)
                .option(&TOPIC)
                .option(&PARTITIONS)
                .option(&REPLICATION)
                .option(&PARTITION_BY)
                .option(&PARTITION_COLUMNS)
                .option(&PARTITION)
                .option(&COMMIT_INTERVAL)
        }
        Direction::Sink => errors::declare(
            Spec::new("sink", "Every sink takes these, and librdkafka's under `consumer.override.`.")
                .option(&TOPICS)
                .option(&TOPICS_REGEX)
                .option(&SINK_COLUMNS)
                .option(&SINK_KEY)
                .option(&SKIPPED),
        ),
    };
    [common, directed].map(OptionGroup::unprefixed)
}

/// What was made of some settings.
pub struct Report {
    /// The options that apply, as far as the class and the format are known.
    pub groups: Vec<OptionGroup>,
    pub outcome: Result<Connector, Vec<Finding>>,
}

pub struct Connector {
    pub name: String,
    pub direction: Direction,
    pub tasks: usize,
    pub(crate) class: Class,
    /// The host's options and the plugin's.
    pub(crate) config: Config,
    pub(crate) formats: Formats,
    pub(crate) steps: Vec<Step>,
    pub(crate) overrides: Overrides,
    topic_prefix: String,
    memory_budget: u64,
}

impl Connector {
    /// Reads `settings` without touching the network.
    pub fn read(plugins: &Plugins, settings: &Settings) -> Report {
        let config = Config::new(settings.clone());
        let class_name = config.get(&CLASS).unwrap_or_default();
        let Some(class) = plugins.class(&class_name) else {
            let finding = unknown(CLASS.name(), &class_name, plugins.connectors().map(|(_, spec)| spec));
            return Report { groups: Vec::new(), outcome: Err(vec![finding]) };
        };
        let (direction, spec) = class.describe();
        let mut groups = Vec::from(option_groups(direction));
        groups.push(OptionGroup::unprefixed(spec));

        let mut own = settings.clone();
        let formats = read_formats(plugins, &config, &mut own, &mut groups);
        let steps = transforms::read(plugins, &mut own, &mut groups);
        let client_prefix = if direction == Direction::Source { "producer.override." } else { "consumer.override." };
        let (overrides, refused) = kafka::check_overrides(&take_prefixed(&mut own, client_prefix));

        let mut all = Spec::new("", "");
        let unprefixed = || groups.iter().filter(|group| group.prefix.is_empty());
        all.options.extend(unprefixed().flat_map(|group| &group.spec.options));
        all.refused.extend(unprefixed().flat_map(|group| &group.spec.refused));
        let mut findings = all.check(&own);
        findings.extend(prefixed(client_prefix, CLASS.name(), refused));
        findings.extend(check_together(&config, direction));
        let formats = formats.map_err(|of_formats| findings.extend(of_formats)).ok();
        let steps = steps.map_err(|of_steps| findings.extend(of_steps)).unwrap_or_default();

        let build = |formats| {
            let name = config.get(&NAME).ok()?;
            Some(Self {
                direction,
                tasks: if direction == Direction::Sink { config.get(&TASKS_MAX).ok()? as usize } else { 1 },
                class,
                config: Config::new(own),
                formats,
                steps,
                overrides,
                topic_prefix: config.optional(&TOPIC_PREFIX).ok()?.unwrap_or_else(|| name.clone()),
                memory_budget: config.get(&MEMORY_BUDGET).ok()?.0,
                name,
            })
        };
        Report { groups, outcome: formats.filter(|_| findings.is_empty()).and_then(build).ok_or(findings) }
    }

    /// Reads `settings`, and then has each plugin try its own against its server.
    pub async fn check(plugins: &Plugins, settings: &Settings) -> Report {
        let mut report = Self::read(plugins, settings);
        if let Ok(connector) = &report.outcome {
            let findings = match &connector.class {
                Class::Source(plugin) => plugin.check(&connector.config).await,
                Class::Sink(plugin) => plugin.check(&connector.config).await,
            };
            let mut findings: Vec<_> = prefixed("", CLASS.name(), findings).collect();
            let Formats { value, key } = &connector.formats;
            findings.extend(prefixed(FORMAT_PREFIX, FORMAT.name(), value.probe().await));
            if let Some(key) = key {
                findings.extend(prefixed(KEY_FORMAT_PREFIX, KEY_FORMAT.name(), key.probe().await));
            }
            for step in &connector.steps {
                findings.extend(step.check().await);
            }
            if !findings.is_empty() {
                report.outcome = Err(findings);
            }
        }
        report
    }

    pub async fn warnings(&self) -> Vec<Finding> {
        match &self.class {
            Class::Source(plugin) => plugin.warnings(&self.config).await,
            Class::Sink(plugin) => plugin.warnings(&self.config).await,
        }
    }

    pub async fn check_command(&self, command: &Command) -> Result<(), Fault> {
        match &self.class {
            Class::Source(plugin) => plugin.check_command(&self.config, command).await,
            Class::Sink(_) => Err(Fault::new(format!("{} is a sink", self.name), "Send the request to a source")),
        }
    }

    pub(crate) fn task(&self, index: usize) -> TaskInfo {
        let mut task = TaskInfo::new(&self.name, index, &self.topic_prefix, self.memory_budget);
        task.topic = self.config.get(&TOPIC).ok();
        task
    }
}

/// Takes the formats' options out of `own`, and adds their groups.
fn read_formats(
    plugins: &Plugins,
    config: &Config,
    own: &mut Settings,
    groups: &mut Vec<OptionGroup>,
) -> Result<Formats, Vec<Finding>> {
    let mut read = |option: &Opt<String>, prefix: &str| {
        let (name, settings) = (config.get(option).ok(), take_prefixed(own, prefix));
        groups.extend(
            name.iter()
                .filter_map(|name| plugins.format(name))
                .map(|format| OptionGroup { prefix: prefix.into(), spec: format.spec() }),
        );
        match name {
            Some(name) => Chosen::read(plugins, option.name(), &name, prefix, settings).map(Some),
            None if settings.is_empty() => Ok(None),
            None => Err(vec![Finding::new(
                option.name(),
                "missing, though it has options. Without it, keys follow value.converter",
            )]),
        }
    };
    match (read(&FORMAT, FORMAT_PREFIX), read(&KEY_FORMAT, KEY_FORMAT_PREFIX)) {
        (Ok(Some(value)), Ok(key)) => Ok(Formats { value, key }),
        (value, key) => Err(value.err().into_iter().chain(key.err()).flatten().collect()),
    }
}

pub(crate) fn take_prefixed(settings: &mut Settings, prefix: &str) -> Settings {
    let taken = settings.extract_if(.., |key, _| key.starts_with(prefix));
    taken.map(|(key, value)| (key[prefix.len()..].to_owned(), value)).collect()
}

/// A plugin's findings under the keys that the user types. One with no key is about the `choice` of the plugin.
pub(crate) fn prefixed(prefix: &str, choice: &str, findings: Vec<Finding>) -> impl Iterator<Item = Finding> {
    findings.into_iter().map(move |Finding { key, message }| {
        Finding::new(if key.is_empty() { choice.to_owned() } else { format!("{prefix}{key}") }, message)
    })
}

pub(crate) fn unknown(key: &str, typed: &str, known: impl Iterator<Item = Spec>) -> Finding {
    let names: Vec<_> = known.map(|spec| spec.name).collect();
    let what = if typed.is_empty() { "missing.".into() } else { format!("there is no '{typed:.100}'.") };
    let hint = did_you_mean(typed.rsplit('.').next().unwrap_or(typed), names.iter().copied())
        .map(|hint| format!(" {hint}"))
        .unwrap_or_default();
    Finding::new(
        key,
        format!("{what}{hint} This program and the tidewire-plugin-* in its plugin.path have: {}", names.join(", ")),
    )
}

/// The rules that no one option's type can state.
fn check_together(config: &Config, direction: Direction) -> Vec<Finding> {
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
    for (key, topics) in [(TOPICS.name(), listed), (TOPIC.name(), Vec::from_iter(config.get(&TOPIC).ok()))] {
        if let Some(topic) = topics.iter().find(|topic| legal_topic(topic) != **topic) {
            findings
                .push(Finding::new(key, format!("'{topic:.100}' is no topic name: use ASCII letters, digits and ._-")));
        }
    }
    findings
}
