//! `POST /connectors/{name}/snapshots`, which Kafka Connect does not have.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde_json::{Value, json};
use tidewire_runtime::Connector;
use tidewire_sdk::Command;

use crate::connectors::{change, find};
use crate::error::ApiError;
use crate::request::Body;
use crate::{Json, Shared};

pub async fn request(
    State(worker): State<Shared>,
    Path(name): Path<String>,
    Body(body): Body,
) -> Result<(StatusCode, Json), ApiError> {
    let settings = find(&worker, &name)?.settings;
    let tables = tables(&body).ok_or_else(|| {
        ApiError::bad_request(r#"Expected {"tables": ["database.table", ...]}, or {"tables": ["*"]} for all"#)
    })?;
    let connector = Connector::read(&worker.plugins, &settings).outcome;
    let connector = connector.map_err(|findings| ApiError::invalid_config(&findings))?;
    let checked = connector.check_command(&Command::Snapshot { tables: tables.clone() }).await;
    checked.map_err(|fault| ApiError::bad_request(fault.to_string()))?;

    let answer = json!({"name": name, "tables": tables});
    change(&worker, &name, move |worker, name| worker.request_snapshot(name, &tables)).await?;
    Ok((StatusCode::ACCEPTED, axum::Json(answer)))
}

fn tables(body: &Value) -> Option<Vec<String>> {
    let listed = body.as_object().filter(|members| members.len() == 1)?.get("tables")?.as_array()?;
    let names = listed.iter().map(|name| Some(name.as_str()?.trim().to_owned()));
    names.collect::<Option<Vec<_>>>().filter(|names| !names.is_empty())
}
