//! The source under the name of Debezium's MySQL connector, for configs that were written for that.

mod keys;
mod offset;

use tidewire_sdk::{
    Batch, Command, Config, Definition, Fault, Finding, Kind, Move, Opt, Plugin, Polled, Result, Settings, Source,
    Spec, Stored, TaskInfo, async_trait,
};

pub use self::keys::CLASS;
use self::keys::{FIELD_NAMES, FOR_FORMATS, INCLUDED_DATABASES, RENAMED, SHARED, SNAPSHOT_MODE};
pub use self::offset::{is_in_first_snapshot, locate, number, partition};
use crate::options::keys::{DATABASE_NAME, EXCLUDED_DATABASES, INCLUDED_TABLES, STARTUP_MODE, TABLE_NAME};
use crate::options::split_patterns;
use crate::{OceanBaseCdc, TOPIC_PREFIX, topic_prefix};

const BUILT_IN: &str = "mysql,sys,information_schema,performance_schema,oceanbase";

pub struct DebeziumMySql;

fn value(config: &Config, option: &Definition) -> Option<String> {
    let mut named = Opt::<String>::new("", "");
    named.definition = *option;
    let is_given = |text: &&str| !text.trim().is_empty() || option.kind == Kind::Secret;
    config.as_typed(&named).filter(is_given).or(option.default).map(str::to_owned)
}

fn under_its_keys(findings: Vec<Finding>) -> Vec<Finding> {
    let made = [(INCLUDED_DATABASES.definition, DATABASE_NAME.name()), (INCLUDED_TABLES.definition, TABLE_NAME.name())];
    let as_typed = |Finding { key, message }| {
        let theirs = RENAMED.iter().chain(&made).find(|(_, own)| *own == key).map(|(theirs, _)| theirs.name);
        Finding::new(theirs.unwrap_or(&key), message)
    };
    findings.into_iter().map(as_typed).collect()
}

impl DebeziumMySql {
    /// As `oceanbase-cdc` takes it.
    pub fn translate(config: &Config) -> Config {
        let pairs = RENAMED.iter().copied().chain(SHARED.iter().map(|option| (*option, option.name)));
        let mut own: Settings =
            pairs.filter_map(|(option, name)| Some((name.to_owned(), value(config, &option)?))).collect();
        let included = value(config, &INCLUDED_DATABASES.definition).unwrap_or(".*".into());
        let included: Vec<_> = split_patterns(&included).collect();
        let excluded = format!("{BUILT_IN},{}", config.as_typed(&EXCLUDED_DATABASES).unwrap_or_default());
        let mode = match config.get(&SNAPSHOT_MODE).unwrap_or_default() {
            "initial" | "when_needed" => "initial",
            "initial_only" => "snapshot",
            "never" => "earliest-offset",
            _ => "latest-offset",
        };
        let made = [
            (DATABASE_NAME.name(), format!("(?i){}", included.join("|"))),
            (EXCLUDED_DATABASES.name(), excluded),
            (TABLE_NAME.name(), "(?s).*".into()),
            (STARTUP_MODE.name(), mode.into()),
            (TOPIC_PREFIX.name(), topic_prefix(config)),
        ];
        own.extend(made.map(|(key, value)| (key.to_owned(), value)));
        Config::new(own)
    }
}

#[async_trait]
impl Plugin<dyn Source> for DebeziumMySql {
    fn spec(&self) -> Spec {
        keys::spec()
    }

    async fn check(&self, config: &Config) -> Vec<Finding> {
        under_its_keys(OceanBaseCdc.check(&Self::translate(config)).await)
    }

    async fn obstacles(&self, config: &Config, sample: &Batch) -> Vec<Finding> {
        under_its_keys(OceanBaseCdc.obstacles(&Self::translate(config), sample).await)
    }

    async fn warnings(&self, config: &Config) -> Vec<Finding> {
        under_its_keys(OceanBaseCdc.warnings(&Self::translate(config)).await)
    }

    async fn check_command(&self, config: &Config, command: &Command) -> Result<(), Fault> {
        OceanBaseCdc.check_command(&Self::translate(config), command).await
    }

    async fn move_offsets(&self, config: &Config, stored: &Stored, request: Move) -> Result<Polled, Fault> {
        OceanBaseCdc.move_offsets(&Self::translate(config), stored, request).await
    }

    fn format_defaults(&self, config: &Config) -> Settings {
        let names = config.get(&FIELD_NAMES).ok().filter(|mode| *mode != "none");
        let defaults = FOR_FORMATS.iter().filter_map(|option| Some((option.name.to_owned(), value(config, option)?)));
        defaults.chain(names.map(|mode| (FIELD_NAMES.name().to_owned(), mode.to_owned()))).collect()
    }

    fn build(&self, config: &Config, task: &TaskInfo) -> Result<Box<dyn Source>> {
        OceanBaseCdc.build(&Self::translate(config), task)
    }
}
