//! The routes under `/admin/loggers`.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tidewire_runtime::{Level, Loggers};

use crate::connectors::change;
use crate::error::ApiError;
use crate::request::{Body, Parameters};
use crate::shapes::{LevelChange, LoggerLevel};
use crate::{Answer, Shared};

const LONGEST_NAME: usize = 200;

fn shape(Level { filter, modified }: Level) -> LoggerLevel {
    LoggerLevel { level: filter.to_string().to_uppercase(), last_modified: modified.map(|time| time.0 / 1000) }
}

pub async fn list(State(worker): State<Shared>) -> Json<BTreeMap<String, LoggerLevel>> {
    Json(worker.loggers().all().into_iter().map(|(name, level)| (name, shape(level))).collect())
}

pub async fn level(State(worker): State<Shared>, Path(logger): Path<String>) -> Answer<Json<LoggerLevel>> {
    let level = worker.loggers().all().remove(&logger).map(shape).map(Json);
    level.ok_or_else(|| ApiError(StatusCode::NOT_FOUND, format!("Logger {logger} not found")))
}

pub async fn set(
    State(worker): State<Shared>,
    Path(logger): Path<String>,
    parameters: Parameters,
    Body(body): Body,
) -> Answer<Response> {
    let LevelChange { level } =
        serde_json::from_value(body).map_err(|_| ApiError::bad_request(r#"Expected {"level": "..."}"#))?;
    if Loggers::parse(&level).is_none() {
        return Err(ApiError(
            StatusCode::NOT_FOUND,
            "No such level. Give OFF, ERROR, WARN, INFO, DEBUG or TRACE".into(),
        ));
    }
    if logger.len() > LONGEST_NAME {
        return Err(ApiError::bad_request(format!("A logger's name has at most {LONGEST_NAME} bytes")));
    }
    if parameters.iter().any(|(key, value)| key == "scope" && value.eq_ignore_ascii_case("cluster")) {
        change(&worker, &logger, move |worker, logger| worker.set_level_everywhere(logger, &level)).await?;
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(Json(worker.loggers().set(&logger, &level)).into_response())
}
