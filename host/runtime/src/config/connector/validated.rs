//! A connector's settings, checked and split between the runtime, the plugin, the formats and the Kafka clients.

use tidewire_sdk::connector_keys::{NAME, TASKS_MAX, TOPIC_PREFIX};
use tidewire_sdk::{Class, Command, Config, ConfigIssue, Direction, Error, Fault, Result, Settings, Spec, TaskInfo};

use super::keys::{CLASS, EXACTLY_ONCE, MEMORY_BUDGET, OFFSETS_TOPIC, TOPIC};
use super::rules::{check_together, option_groups};
use super::topic_creation::TopicCreation;
use super::{converters, restrictions};
use crate::config::client_overrides::ClientOverrides;
use crate::config::context::ConfigContext;
use crate::kafka::client::Brokers;
use crate::kafka::group_consumer::GroupConsumer;
use crate::pipeline::formats::pair::Formats;
use crate::pipeline::transforms::config::read_transforms;
use crate::pipeline::transforms::step::TransformStep;
use crate::settings::option_group::{OptionGroup, unknown_plugin};
use crate::settings::prefixes::with_prefix;
use crate::settings::providers::{Author, ResolvedSecrets};

/// The result of reading a connector's settings.
pub struct ParsedConfig {
    /// The options that apply to this config. The list is incomplete if the config's class or format is unknown.
    pub groups: Vec<OptionGroup>,
    pub outcome: Result<Connector, Vec<ConfigIssue>>,
}

/// A connector whose config is valid.
pub struct Connector {
    pub name: String,
    pub direction: Direction,
    pub tasks: usize,
    pub class: Class,
    /// The options of the runtime and of the plugin.
    pub config: Config,
    pub formats: Formats,
    pub steps: Vec<TransformStep>,
    pub(crate) clients: ClientOverrides,
    pub(crate) offsets_topic: Option<String>,
    pub(crate) topic_creation: TopicCreation,
    /// The secrets that config providers supplied, which no log line or error may show.
    pub(crate) resolved: ResolvedSecrets,
    topic_prefix: String,
    memory_budget: u64,
}

impl Connector {
    /// Returns `text` with each secret that a config provider has supplied replaced by its reference.
    pub fn hide_secrets(&self, text: &str) -> String {
        self.resolved.hide(text)
    }

    /// Whether `settings` describe a source or a sink, or `None` if this worker does not have the plugin.
    pub fn direction(context: &ConfigContext, settings: &Settings) -> Option<Direction> {
        context
            .plugins
            .class(settings.get(CLASS.name())?)
            .map(|class| match class {
                Class::Source(_) => Direction::Source,
                Class::Sink(_) => Direction::Sink,
            })
    }

    /// The number of tasks that `settings` ask for. A source, or a config that cannot be read, has one.
    pub(crate) fn count_tasks(context: &ConfigContext, settings: &Settings) -> usize {
        if Self::direction(context, settings) != Some(Direction::Sink) {
            return 1;
        }
        let Some(value) = settings.get(TASKS_MAX.name()) else {
            return 1;
        };
        let mut only_tasks = Settings::from([(TASKS_MAX.name().to_owned(), value.clone())]);
        if context.providers.resolve(&mut only_tasks, Author::Client).is_err() {
            return 1;
        }
        Config::new(only_tasks).get(&TASKS_MAX).unwrap_or(1) as usize
    }

    /// Returns the connector with its number of tasks set to `tasks`. The caller takes that number from the config log,
    /// so that all workers divide the partitions in the same way.
    pub(crate) fn with_tasks(self, tasks: usize) -> Self {
        Self { tasks, ..self }
    }

    /// Parses and checks `settings` without using the network. The result has either the connector or its issues.
    pub fn read(context: &ConfigContext, settings: &Settings) -> ParsedConfig {
        let class_name = settings.get(CLASS.name()).map_or("", |name| name.trim());
        let Some(class) = context.plugins.class(class_name) else {
            let issue = match settings
                .keys()
                .find(|key| *key != CLASS.name() && key.trim().eq_ignore_ascii_case(CLASS.name()))
            {
                Some(misspelled) => ConfigIssue::new(misspelled, "unknown key. Did you mean 'connector.class'?"),
                None => unknown_plugin(
                    CLASS.name(),
                    class_name,
                    context.plugins.connectors().map(|(_, spec)| spec),
                ),
            };
            return ParsedConfig {
                groups: Vec::new(),
                outcome: Err(vec![issue]),
            };
        };
        let (direction, spec) = class.describe();
        let mut groups = Vec::from(option_groups(direction));
        groups.push(OptionGroup::unprefixed(spec));
        let mut own = settings.clone();
        let outcome =
            context
                .providers
                .resolve(&mut own, Author::Client)
                .and_then(
                    |resolved| match Self::read_resolved(context, class, direction, own, &mut groups) {
                        Ok(connector) => Ok(Self { resolved, ..connector }),
                        Err(issues) => Err(resolved.hide_in_issues(issues)),
                    },
                );
        ParsedConfig { groups, outcome }
    }

    fn read_resolved(
        context: &ConfigContext,
        class: Class,
        direction: Direction,
        mut own: Settings,
        groups: &mut Vec<OptionGroup>,
    ) -> Result<Self, Vec<ConfigIssue>> {
        let forbidden = restrictions::check(context, &own);
        if !forbidden.is_empty() {
            return Err(forbidden);
        }
        own.retain(|key, _| !key.ends_with(".plugin.version"));
        let config = Config::new(own.clone());
        let defaults = match &class {
            Class::Source(plugin) => plugin.format_defaults(&config),
            Class::Sink(plugin) => plugin.format_defaults(&config),
        };
        let formats = converters::read(context, &mut own, &defaults, groups);
        let steps = read_transforms(&context.plugins, &mut own, groups);
        let clients = context.clients.with_connector(&mut own, context.overridable.as_deref());

        let mut all = Spec::new("", "");
        let unprefixed = || groups.iter().filter(|group| group.prefix.is_empty());
        all.options.extend(unprefixed().flat_map(|group| &group.spec.options));
        all.refused.extend(unprefixed().flat_map(|group| &group.spec.refused));
        let mut issues = all.check(&own);
        issues.extend(check_together(&config, direction));
        if config.get(&EXACTLY_ONCE) == Ok("required") && context.has_transactions_disabled {
            issues.push(ConfigIssue::new(
                EXACTLY_ONCE.name(),
                "the worker has exactly.once.source.support=disabled",
            ));
        }
        let topic_creation = TopicCreation::read(&own).map_err(|issue| issues.push(issue));
        let clients = clients.map_err(|of_clients| issues.extend(of_clients));
        let formats = formats.map_err(|of_formats| issues.extend(of_formats));
        let steps = steps.map_err(|of_steps| issues.extend(of_steps));
        issues.dedup();

        if !issues.is_empty() {
            return Err(issues);
        }
        let build = || {
            let name = config.get(&NAME).ok()?;
            Some(Self {
                direction,
                tasks: Self::count_tasks(context, &own),
                class,
                config: Config::new(own),
                formats: formats.ok()?,
                steps: steps.ok()?,
                clients: clients.ok()?,
                offsets_topic: config.get_optional(&OFFSETS_TOPIC).ok()?,
                topic_creation: topic_creation.ok()?,
                resolved: ResolvedSecrets::default(),
                topic_prefix: config.get_optional(&TOPIC_PREFIX).ok()?.unwrap_or_else(|| name.clone()),
                memory_budget: config.get(&MEMORY_BUDGET).ok()?.0,
                name,
            })
        };
        build().ok_or(issues)
    }

    /// Works like `read`, and then also has the plugin, the formats and the transforms try their options against their
    /// servers.
    pub async fn check(context: &ConfigContext, settings: &Settings) -> ParsedConfig {
        let mut report = Self::read(context, settings);
        if let Ok(connector) = &report.outcome {
            let issues = match &connector.class {
                Class::Source(plugin) => plugin.check(&connector.config).await,
                Class::Sink(plugin) => plugin.check(&connector.config).await,
            };
            let mut issues: Vec<_> = with_prefix("", CLASS.name(), issues).collect();
            for format in connector.formats.each() {
                issues.extend(format.probe().await);
            }
            for step in &connector.steps {
                issues.extend(step.check().await);
            }
            if !issues.is_empty() {
                report.outcome = Err(connector.resolved.hide_in_issues(issues));
            }
        }
        report
    }

    /// What the plugin wants a user to know about this config.
    pub async fn warnings(&self) -> Vec<ConfigIssue> {
        self.resolved.hide_in_issues(match &self.class {
            Class::Source(plugin) => plugin.warnings(&self.config).await,
            Class::Sink(plugin) => plugin.warnings(&self.config).await,
        })
    }

    /// Asks the plugin whether it can carry out `command`, and fails if it cannot. Call this before the command is
    /// written to the config log.
    pub async fn check_command(&self, command: &Command) -> Result<(), Fault> {
        match &self.class {
            Class::Source(plugin) => plugin
                .check_command(&self.config, command)
                .await
                .map_err(|fault| self.resolved.hide_in_fault(&fault)),
            Class::Sink(_) => Err(Fault::new(
                format!("{} is a sink", self.name),
                "Send the request to a source",
            )),
        }
    }

    /// Creates the consumer of a sink, in the group `connect-<name>` unless the config names another.
    pub(crate) fn group_consumer(&self, brokers: &Brokers) -> Result<GroupConsumer, Error> {
        let group = self
            .clients
            .group
            .clone()
            .unwrap_or_else(|| format!("connect-{}", self.name));
        GroupConsumer::new(brokers, group, self.memory_budget, &self.clients.consumer)
    }

    /// What a plugin is told about the task with this index.
    pub fn task(&self, index: usize) -> TaskInfo {
        let mut task = TaskInfo::new(&self.name, index, &self.topic_prefix, self.memory_budget);
        task.topic = self.config.get(&TOPIC).ok();
        task
    }
}
