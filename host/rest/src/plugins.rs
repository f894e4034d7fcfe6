//! The routes under `/connector-plugins`.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use tidewire_runtime::{Examination, OptionGroup, filter_spec, option_groups, predicates, settings_from_json};
use tidewire_sdk::{Definition, Finding, Kind, Opt, PluginKind, Plugins, Settings, Spec};

use crate::error::ApiError;
use crate::masking::Masking;
use crate::request::{Body, Parameters, blocking, flag};
use crate::shapes::{Checked, KeyInfo, PluginInfo, Validation, ValueInfo};
use crate::{Answer, Shared, VERSION};

/// For a fault in a key that has no definition of its own. Its value is left out, as it may be a misspelt password's.
const UNDECLARED: Opt<String> = Opt::new("", "");

/// Each plugin, with Kafka Connect's word for its kind.
fn catalogue(plugins: &Plugins) -> impl Iterator<Item = (&'static str, Spec)> {
    let word = |kind| match kind {
        PluginKind::Source => "source",
        PluginKind::Sink => "sink",
        PluginKind::Format => "converter",
        _ => "transformation",
    };
    let own = [("transformation", filter_spec())].into_iter().chain(predicates().map(|spec| ("predicate", spec)));
    plugins.all().map(move |(kind, spec)| (word(kind), spec)).chain(own)
}

pub async fn list(State(worker): State<Shared>, parameters: Parameters) -> Json<Vec<PluginInfo>> {
    let is_listed =
        |&(ty, _): &(&str, Spec)| matches!(ty, "source" | "sink") || flag(&parameters, "connectorsOnly") == Some(false);
    let entry =
        |(r#type, spec): (_, Spec)| PluginInfo { class: spec.name, r#type, version: spec.version.unwrap_or(VERSION) };
    Json(catalogue(&worker.site().plugins).filter(is_listed).map(entry).collect())
}

pub async fn definitions(State(worker): State<Shared>, Path(plugin): Path<String>) -> Answer<Json<Vec<KeyInfo>>> {
    let plugins = &worker.site().plugins;
    let (_, spec) = catalogue(plugins)
        .find(|(_, spec)| spec.is_named(&plugin))
        .ok_or_else(|| ApiError(StatusCode::NOT_FOUND, format!("Unknown plugin {plugin}")))?;
    let direction = plugins.connectors().find(|(_, spec)| spec.is_named(&plugin)).map(|(direction, _)| direction);
    let groups: Vec<_> = direction.into_iter().flat_map(option_groups).chain([OptionGroup::unprefixed(spec)]).collect();
    Ok(Json(described(&groups).map(|(_, key_info)| key_info).collect()))
}

/// Answers 200 even when the config has errors.
pub async fn validate(
    State(worker): State<Shared>,
    Extension(masking): Extension<Masking>,
    Path(plugin): Path<String>,
    Body(body): Body,
) -> Answer<Json<Validation>> {
    let mut settings = settings_from_json(&body).map_err(ApiError::bad_request)?;
    let stored = settings.get("name").and_then(|name| worker.info(name.trim()));
    stored.into_iter().for_each(|stored| masking.undo(&mut settings, &stored.settings));
    let class = settings.get("connector.class").map(String::as_str).unwrap_or_default();
    let is_in_url = |spec: &Spec| spec.is_named(&plugin) || class.rsplit('.').next() == Some(&plugin);
    if worker.site().plugins.connectors().any(|(_, spec)| spec.is_named(class) && !is_in_url(&spec)) {
        return Err(ApiError::bad_request(format!("connector.class is {class}, but the URL names {plugin}")));
    }
    let (examiner, examined) = (worker.clone(), settings.clone());
    let Examination { groups, errors: findings, obstacles, warnings } =
        blocking(move || Ok(examiner.examine(&examined))).await?;
    if groups.is_empty() {
        return Err(ApiError::invalid_config(&findings));
    }
    let settings = masking.apply(worker.site(), settings.clone());

    let check = |(option, definition): (_, KeyInfo)| Checked {
        value: value_info(&definition.name, option, &settings, &findings),
        definition,
    };
    let mut configs: Vec<_> = described(&groups).map(check).collect();
    let is_declared = |finding: &&Finding| configs.iter().any(|config| config.value.name == finding.key);
    let undeclared: Vec<_> = findings.iter().filter(|finding| !is_declared(finding)).collect();
    for finding in undeclared {
        let option = &UNDECLARED.definition;
        let value = value_info(&finding.key, option, &Settings::new(), std::slice::from_ref(finding));
        configs.push(Checked { definition: key_info(finding.key.clone(), option, groups[0].spec.name, 0), value });
    }
    let groups = groups.iter().map(|group| group.spec.name).collect();
    Ok(Json(Validation { name: class.into(), error_count: findings.len(), groups, configs, warnings, obstacles }))
}

fn described(groups: &[OptionGroup]) -> impl Iterator<Item = (&Definition, KeyInfo)> {
    groups.iter().flat_map(|group| {
        let describe = |(option, order): (&Definition, _)| {
            key_info(format!("{}{}", group.prefix, option.name), option, group.spec.name, order)
        };
        // A family of keys is no field for a form.
        let options = || group.spec.options.iter().filter(|option| !option.name.ends_with('*'));
        options().zip(options().zip(1..).map(describe))
    })
}

fn key_info(name: String, option: &Definition, group: &'static str, order: u32) -> KeyInfo {
    KeyInfo {
        r#type: match option.kind {
            Kind::Secret => "PASSWORD",
            Kind::Number => "LONG",
            Kind::Bool => "BOOLEAN",
            Kind::List => "LIST",
            _ => "STRING",
        },
        required: option.required,
        default_value: option.default,
        importance: if option.required { "HIGH" } else { "MEDIUM" },
        documentation: option.documentation,
        group,
        order,
        order_in_group: order,
        width: "MEDIUM",
        display_name: name.clone(),
        dependents: Vec::new(),
        name,
    }
}

fn value_info(name: &str, option: &Definition, settings: &Settings, findings: &[Finding]) -> ValueInfo {
    let value = match settings.get(name) {
        Some(_) if option.kind == Kind::Secret => Some("[hidden]"),
        given => given.map(String::as_str).or(option.default),
    };
    let errors = findings.iter().filter(|finding| finding.key == name).map(|finding| finding.message.clone()).collect();
    ValueInfo {
        name: name.into(),
        value: value.map(str::to_owned),
        recommended_values: option.choices,
        errors,
        visible: true,
    }
}
