//! A connector's `transforms` and `predicates`, as its config has them.

mod chain;
mod predicate;

use std::collections::BTreeMap;
use std::sync::Arc;

use tidewire_sdk::{Config, Error, Finding, Opt, Plugin, Plugins, Settings, Spec, TaskInfo, Transform, did_you_mean};

pub use self::chain::Chain;
use self::predicate::Predicate;
pub use self::predicate::predicates;
use crate::connector::keys::OptionGroup;
use crate::connector::unknown;
use crate::prefixes::{prefixed, take_prefixed};

pub const TRANSFORMS: Opt<Vec<String>> = Opt::new(
    "transforms",
    "Aliases, in the order in which to apply them. Each has `transforms.<alias>.type`, and its options beside that.",
);
pub const PREDICATES: Opt<Vec<String>> = Opt::new("predicates", "Likewise, under `predicates.<alias>.`.");
const TYPE: Opt<String> = Opt::new("type", "Its short name, or its Java class.").required();
const PREDICATE: Opt<String> = Opt::new("predicate", "The alias of a predicate. Other changes pass untouched.");
const NEGATE: Opt<bool> = Opt::new("negate", "Applies it where the predicate does not hold instead.").default("false");

const MAX_ALIASES: usize = 100;

/// The host's options for every transform.
pub fn step_spec() -> Spec {
    Spec::new("transform", "Every transform takes these.").option(&TYPE).option(&PREDICATE).option(&NEGATE)
}

/// It is the host's own, as it must reach the tombstones that a format adds after all transforms have run.
pub fn filter_spec() -> Spec {
    Spec::new("Filter", "Drops the changes that its predicate picks.")
        .alias("org.apache.kafka.connect.transforms.Filter")
}

pub struct Step {
    alias: String,
    chosen_as: String,
    /// `None` for `Filter`.
    plugin: Option<Arc<dyn Plugin<dyn Transform>>>,
    config: Config,
    /// With what it must say for a change to be taken.
    guard: Option<(Predicate, bool)>,
}

impl Step {
    fn build(&self, task: &TaskInfo) -> Result<Option<Box<dyn Transform>>, Error> {
        let mut task = task.clone();
        task.chosen_as.clone_from(&self.chosen_as);
        self.plugin.as_ref().map(|plugin| plugin.build(&self.config, &task)).transpose()
    }

    /// Has the plugin try its options against what is outside.
    pub async fn check(&self) -> Vec<Finding> {
        let Some(plugin) = &self.plugin else { return Vec::new() };
        let prefix = format!("transforms.{}.", self.alias);
        prefixed(&prefix, &format!("{prefix}type"), plugin.check(&self.config).await).collect()
    }
}

/// Takes their options out of `own`, and adds their groups.
pub fn read(plugins: &Plugins, own: &mut Settings, groups: &mut Vec<OptionGroup>) -> Result<Vec<Step>, Vec<Finding>> {
    let (mut findings, mut guards, mut steps) = (Vec::new(), BTreeMap::new(), Vec::new());
    for (alias, prefix, settings) in take_aliases(&PREDICATES, own, &mut findings) {
        let spec =
            choose(&settings, predicates().into_iter().collect(), &Spec::new("", "").option(&TYPE), &prefix, groups);
        let predicate = spec.and_then(|spec| Predicate::read(&spec, &Config::new(settings)).map_err(of_type));
        guards.insert(
            alias,
            predicate.map_err(|own| findings.extend(prefixed(&prefix, &format!("{prefix}type"), own))).ok(),
        );
    }
    for (alias, prefix, settings) in take_aliases(&TRANSFORMS, own, &mut findings) {
        let spec =
            choose(&settings, plugins.transforms().chain([filter_spec()]).collect(), &step_spec(), &prefix, groups);
        match spec.and_then(|spec| read_step(plugins.transform(spec.name), alias, settings, &guards)) {
            Ok(step) => steps.push(step),
            Err(own) => findings.extend(prefixed(&prefix, &format!("{prefix}type"), own)),
        }
    }
    if findings.is_empty() { Ok(steps) } else { Err(findings) }
}

/// Each alias that `list` has, with its prefix and the settings under that.
fn take_aliases(
    list: &Opt<Vec<String>>,
    own: &mut Settings,
    findings: &mut Vec<Finding>,
) -> Vec<(String, String, Settings)> {
    let (mut aliases, name) = (Config::new(own.clone()).get(list).unwrap_or_default(), list.name());
    if aliases.len() > MAX_ALIASES || (1..aliases.len()).any(|index| aliases[..index].contains(&aliases[index])) {
        findings.push(Finding::new(name, format!("expected up to {MAX_ALIASES} aliases, each once")));
        aliases.truncate(MAX_ALIASES);
    }
    let mut taken: Vec<_> =
        aliases.iter().map(|alias| (alias.clone(), format!("{name}.{alias}."), Settings::new())).collect();
    // An alias may have a dot, and so begin with another.
    let mut longest_first: Vec<_> = taken.iter_mut().collect();
    longest_first.sort_by_key(|(_, prefix, _)| std::cmp::Reverse(prefix.len()));
    longest_first.into_iter().for_each(|(_, prefix, settings)| *settings = take_prefixed(own, prefix));
    // Kafka Connect ignores these, and a mask that is left off the list would then never be noticed.
    for key in take_prefixed(own, &format!("{name}.")).into_keys() {
        let hint = did_you_mean(key.split('.').next().unwrap_or_default(), aliases.iter().map(String::as_str));
        let hint = hint.unwrap_or("Add it there, or remove this key".into());
        findings.push(Finding::new(format!("{name}.{key}"), format!("its alias is not listed in {name}. {hint}")));
    }
    taken
}

/// The spec that `type` names, if the settings fit it and the `common` options.
fn choose(
    settings: &Settings,
    known: Vec<Spec>,
    common: &Spec,
    prefix: &str,
    groups: &mut Vec<OptionGroup>,
) -> Result<Spec, Vec<Finding>> {
    let typed = settings.get(TYPE.name()).map_or("", |typed| typed.trim());
    let chosen = known.iter().find(|spec| spec.is_named(typed)).cloned();
    let mut spec = chosen.clone().unwrap_or_else(|| common.clone());
    if chosen.is_some() {
        spec.options.splice(..0, common.options.iter().copied());
    }
    groups.push(OptionGroup { prefix: prefix.to_owned(), spec: spec.clone() });
    let findings =
        if chosen.is_some() { spec.check(settings) } else { vec![unknown(TYPE.name(), typed, known.into_iter())] };
    if findings.is_empty() { Ok(spec) } else { Err(findings) }
}

fn read_step(
    plugin: Option<Arc<dyn Plugin<dyn Transform>>>,
    alias: String,
    mut settings: Settings,
    guards: &BTreeMap<String, Option<Predicate>>,
) -> Result<Step, Vec<Finding>> {
    let common = Config::new(settings.clone());
    let (chosen_as, negates) = (common.get(&TYPE).map_err(of_type)?, common.get(&NEGATE).map_err(of_type)?);
    let refusal = |message: &str| Err(vec![Finding::new(PREDICATE.name(), message)]);
    let guard = match common.get(&PREDICATE).ok().map(|alias| guards.get(&alias)) {
        Some(Some(predicate)) => predicate.clone().map(|predicate| (predicate, !negates)),
        Some(None) => return refusal("it is not listed in predicates"),
        None if negates => return refusal("missing, though negate is set"),
        None if plugin.is_none() => return refusal("missing. Without one, Filter would drop every change"),
        None => None,
    };
    settings.retain(|key, _| !step_spec().options.iter().any(|option| option.name == key));
    let step = Step { alias, chosen_as, plugin, config: Config::new(settings), guard };
    // What only building it shows, such as options that conflict.
    step.build(&TaskInfo::new("check", 0, "check", 4 << 20)).map_err(of_type)?;
    Ok(step)
}

fn of_type(error: Error) -> Vec<Finding> {
    vec![Finding::new(TYPE.name(), error)]
}
