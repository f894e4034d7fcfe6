//! A connector's settings, checked and split between the host, its plugin, its format and its Kafka client.

pub mod clients;
mod converters;
pub mod errors;
pub mod keys;
mod reach;
pub mod subscription;
pub mod topic_creation;

use tidewire_sdk::{Class, Command, Config, Direction, Fault, Finding, Settings, Spec, TaskInfo, did_you_mean};

use self::clients::Clients;
use self::keys::*;
use self::topic_creation::TopicCreation;
use crate::formats::Formats;
use crate::prefixes::prefixed;
use crate::providers::{Author, Resolved};
use crate::site::Site;
use crate::transforms::{self, Step};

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
    pub(crate) clients: Clients,
    pub(crate) offsets_topic: Option<String>,
    pub(crate) topic_creation: TopicCreation,
    /// What the config providers gave, which no message may show.
    pub(crate) resolved: Resolved,
    topic_prefix: String,
    memory_budget: u64,
}

impl Connector {
    /// `None` if this worker lacks its plugin.
    pub fn direction(site: &Site, settings: &Settings) -> Option<Direction> {
        site.plugins.class(settings.get(CLASS.name())?).map(|class| match class {
            Class::Source(_) => Direction::Source,
            Class::Sink(_) => Direction::Sink,
        })
    }

    pub(crate) fn count_tasks(site: &Site, settings: &Settings) -> usize {
        let mut own =
            Settings::from_iter(settings.get(TASKS_MAX.name()).map(|most| (TASKS_MAX.name().to_owned(), most.clone())));
        let is_resolved = site.providers.resolve(&mut own, Author::Client).is_ok();
        let most = Config::new(own).get(&TASKS_MAX).ok().filter(|_| is_resolved);
        most.filter(|_| Self::direction(site, settings) == Some(Direction::Sink)).unwrap_or(1) as usize
    }

    /// The config log has the last word, so that all workers share out the partitions alike.
    pub(crate) fn with_tasks(self, tasks: usize) -> Self {
        Self { tasks, ..self }
    }

    /// Reads `settings` without touching the network.
    pub fn read(site: &Site, settings: &Settings) -> Report {
        let class_name = settings.get(CLASS.name()).map_or("", |name| name.trim());
        let Some(class) = site.plugins.class(class_name) else {
            let finding =
                match settings.keys().find(|key| *key != CLASS.name() && key.trim().eq_ignore_ascii_case(CLASS.name()))
                {
                    Some(misspelt) => Finding::new(misspelt, "unknown key. Did you mean 'connector.class'?"),
                    None => unknown(CLASS.name(), class_name, site.plugins.connectors().map(|(_, spec)| spec)),
                };
            return Report { groups: Vec::new(), outcome: Err(vec![finding]) };
        };
        let (direction, spec) = class.describe();
        let mut groups = Vec::from(option_groups(direction));
        groups.push(OptionGroup::unprefixed(spec));
        let mut own = settings.clone();
        let outcome = site.providers.resolve(&mut own, Author::Client).and_then(|resolved| {
            match Self::read_resolved(site, class, direction, own, &mut groups) {
                Ok(connector) => Ok(Self { resolved, ..connector }),
                Err(findings) => Err(resolved.hide_in_findings(findings)),
            }
        });
        Report { groups, outcome }
    }

    fn read_resolved(
        site: &Site,
        class: Class,
        direction: Direction,
        mut own: Settings,
        groups: &mut Vec<OptionGroup>,
    ) -> Result<Self, Vec<Finding>> {
        if let beyond_reach @ [_, ..] = &reach::check(site, &own)[..] {
            return Err(beyond_reach.to_vec());
        }
        own.retain(|key, _| !key.ends_with(".plugin.version"));
        let config = Config::new(own.clone());
        let defaults = match &class {
            Class::Source(plugin) => plugin.format_defaults(&config),
            Class::Sink(plugin) => plugin.format_defaults(&config),
        };
        let formats = converters::read(site, &mut own, &defaults, groups);
        let steps = transforms::read(&site.plugins, &mut own, groups);
        let clients = Clients::of_connector(&mut own, site);

        let mut all = Spec::new("", "");
        let unprefixed = || groups.iter().filter(|group| group.prefix.is_empty());
        all.options.extend(unprefixed().flat_map(|group| &group.spec.options));
        all.refused.extend(unprefixed().flat_map(|group| &group.spec.refused));
        let mut findings = all.check(&own);
        findings.extend(check_together(&config, direction));
        if config.get(&EXACTLY_ONCE) == Ok("required") && site.lacks_transactions {
            findings.push(Finding::new(EXACTLY_ONCE.name(), "the worker has exactly.once.source.support=disabled"));
        }
        let topic_creation = TopicCreation::read(&own).map_err(|finding| findings.push(finding));
        let clients = clients.map_err(|of_clients| findings.extend(of_clients));
        let formats = formats.map_err(|of_formats| findings.extend(of_formats));
        let steps = steps.map_err(|of_steps| findings.extend(of_steps));
        findings.dedup();

        let is_valid = findings.is_empty();
        let build = || {
            let name = config.get(&NAME).ok().filter(|_| is_valid)?;
            Some(Self {
                direction,
                tasks: Self::count_tasks(site, &own),
                class,
                config: Config::new(own),
                formats: formats.ok()?,
                steps: steps.ok()?,
                clients: clients.ok()?,
                offsets_topic: config.optional(&OFFSETS_TOPIC).ok()?,
                topic_creation: topic_creation.ok()?,
                resolved: Resolved::default(),
                topic_prefix: config.optional(&TOPIC_PREFIX).ok()?.unwrap_or_else(|| name.clone()),
                memory_budget: config.get(&MEMORY_BUDGET).ok()?.0,
                name,
            })
        };
        build().ok_or(findings)
    }

    /// Reads `settings`, and then has each plugin try its own against its server.
    pub async fn check(site: &Site, settings: &Settings) -> Report {
        let mut report = Self::read(site, settings);
        if let Ok(connector) = &report.outcome {
            let findings = match &connector.class {
                Class::Source(plugin) => plugin.check(&connector.config).await,
                Class::Sink(plugin) => plugin.check(&connector.config).await,
            };
            let mut findings: Vec<_> = prefixed("", CLASS.name(), findings).collect();
            for format in connector.formats.each() {
                findings.extend(format.probe().await);
            }
            for step in &connector.steps {
                findings.extend(step.check().await);
            }
            if !findings.is_empty() {
                report.outcome = Err(connector.resolved.hide_in_findings(findings));
            }
        }
        report
    }

    pub async fn warnings(&self) -> Vec<Finding> {
        self.resolved.hide_in_findings(match &self.class {
            Class::Source(plugin) => plugin.warnings(&self.config).await,
            Class::Sink(plugin) => plugin.warnings(&self.config).await,
        })
    }

    pub async fn check_command(&self, command: &Command) -> Result<(), Fault> {
        match &self.class {
            Class::Source(plugin) => {
                plugin.check_command(&self.config, command).await.map_err(|fault| self.resolved.hide_in_fault(&fault))
            }
            Class::Sink(_) => Err(Fault::new(format!("{} is a sink", self.name), "Send the request to a source")),
        }
    }

    pub(crate) fn task(&self, index: usize) -> TaskInfo {
        let mut task = TaskInfo::new(&self.name, index, &self.topic_prefix, self.memory_budget);
        task.topic = self.config.get(&TOPIC).ok();
        task
    }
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
