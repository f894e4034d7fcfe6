//! The routes under `/connector-plugins`.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde_json::{Value, json};
use tidewire_runtime::{Connector, OptionGroup, filter_spec, option_groups, predicates, settings_from_json};
use tidewire_sdk::{Definition, Finding, Kind, PluginKind, Plugins, Settings, Spec};

use crate::error::ApiError;
use crate::request::{Body, Parameters, flag};
use crate::{Json, Shared, VERSION};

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

pub async fn list(State(worker): State<Shared>, parameters: Parameters) -> Json {
    let is_listed =
        |&(ty, _): &(&str, Spec)| matches!(ty, "source" | "sink") || flag(&parameters, "connectorsOnly") == Some(false);
    let entry =
        |(ty, spec): (&str, Spec)| json!({"class": spec.name, "type": ty, "version": spec.version.unwrap_or(VERSION)});
    axum::Json(catalogue(&worker.plugins).filter(is_listed).map(entry).collect())
}

pub async fn definitions(State(worker): State<Shared>, Path(plugin): Path<String>) -> Result<Json, ApiError> {
    let (_, spec) = catalogue(&worker.plugins)
        .find(|(_, spec)| spec.is_named(&plugin))
        .ok_or_else(|| ApiError(StatusCode::NOT_FOUND, format!("Unknown plugin {plugin}")))?;
    let direction =
        worker.plugins.connectors().find(|(_, spec)| spec.is_named(&plugin)).map(|(direction, _)| direction);
    let groups: Vec<_> = direction.into_iter().flat_map(option_groups).chain([OptionGroup::unprefixed(spec)]).collect();
    Ok(axum::Json(described(&groups).map(|(_, _, key_info)| key_info).collect()))
}

/// Answers 200 even when the config has errors.
pub async fn validate(
    State(worker): State<Shared>,
    Path(plugin): Path<String>,
    Body(body): Body,
) -> Result<Json, ApiError> {
    let settings = settings_from_json(&body).map_err(ApiError::bad_request)?;
    let class = settings.get("connector.class").map(String::as_str).unwrap_or_default();
    let report = match worker.plugins.connectors().find(|(_, spec)| spec.is_named(class)) {
        Some((_, spec)) if !spec.is_named(&plugin) => {
            return Err(ApiError::bad_request(format!("connector.class is {class}, but the URL names {plugin}")));
        }
        _ => Connector::check(&worker.plugins, &settings).await,
    };
    let (findings, warnings) = match report.outcome {
        Ok(connector) => (Vec::new(), connector.warnings().await),
        Err(findings) => (findings, Vec::new()),
    };
    if report.groups.is_empty() {
        return Err(ApiError::invalid_config(&findings));
    }

    let mut configs: Vec<_> = described(&report.groups)
        .map(|(name, option, key_info)| json!({"definition": key_info, "value": value_info(&name, Some(option), &settings, &findings)}))
        .collect();
    let is_declared = |finding: &&Finding| configs.iter().any(|config| config["value"]["name"] == finding.key);
    let undeclared: Vec<_> = findings.iter().filter(|finding| !is_declared(finding)).collect();
    for finding in undeclared {
        let value = value_info(&finding.key, None, &settings, std::slice::from_ref(finding));
        configs.push(json!({"definition": null, "value": value}));
    }
    let groups: Vec<_> = report.groups.iter().map(|group| group.spec.name).collect();
    let mut answer = json!({"name": class, "error_count": findings.len(), "groups": groups, "configs": configs});
    if !warnings.is_empty() {
        answer["warnings"] = json!(warnings);
    }
    Ok(axum::Json(answer))
}

/// Each option with its full name and Connect's `KeyInfo`.
fn described(groups: &[OptionGroup]) -> impl Iterator<Item = (String, &Definition, Value)> {
    groups.iter().flat_map(|group| {
        group.spec.options.iter().zip(1..).map(|(option, order): (_, u32)| {
            let name = format!("{}{}", group.prefix, option.name);
            let key_info = json!({
                "name": name,
                "type": match option.kind {
                    Kind::Secret => "PASSWORD",
                    Kind::Number => "LONG",
                    Kind::Bool => "BOOLEAN",
                    Kind::List => "LIST",
                    _ => "STRING",
                },
                "required": option.required,
                "default_value": option.default,
                "importance": if option.required { "HIGH" } else { "MEDIUM" },
                "documentation": option.documentation,
                "group": group.spec.name,
                // Kafka Connect has used both names.
                "order": order,
                "order_in_group": order,
                "width": "MEDIUM",
                "display_name": name,
                "dependents": [],
            });
            (name, option, key_info)
        })
    })
}

/// An undeclared key's value is left out, as it may be a misspelt password's.
fn value_info(name: &str, option: Option<&Definition>, settings: &Settings, findings: &[Finding]) -> Value {
    let value = option.and_then(|option| match settings.get(name) {
        Some(_) if option.kind == Kind::Secret => Some("[hidden]"),
        given => given.map(String::as_str).or(option.default),
    });
    let errors: Vec<_> =
        findings.iter().filter(|finding| finding.key == name).map(|finding| &finding.message).collect();
    let choices = option.map_or(&[][..], |option| option.choices);
    json!({"name": name, "value": value, "recommended_values": choices, "errors": errors, "visible": true})
}
