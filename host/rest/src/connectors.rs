//! The routes under `/connectors`.

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};
use tidewire_runtime::{Connector, Info, Refusal, Restart, Status, Submission, Target, Worker, Write};

use crate::error::ApiError;
use crate::request::{Body, Parameters, blocking, flag};
use crate::{Json, Shared, VERSION};

type Answer<T> = Result<T, ApiError>;

const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub fn find(worker: &Worker, name: &str) -> Answer<Info> {
    worker.info(name).ok_or_else(|| ApiError::about(name, Refusal::NotFound))
}

pub async fn change<T: Send + 'static>(
    worker: &Shared,
    name: &str,
    call: impl FnOnce(&Worker, &str) -> Result<T, Refusal> + Send + 'static,
) -> Answer<T> {
    let (worker, name) = (worker.clone(), name.to_owned());
    blocking(move || call(&worker, &name).map_err(|refusal| ApiError::about(&name, refusal))).await
}

fn type_of(info: &Info) -> Value {
    info.status.direction.map_or(json!("unknown"), |direction| json!(direction))
}

fn task_ids(name: &str, info: &Info) -> impl Iterator<Item = Value> {
    (0..info.status.tasks.len()).map(move |task| json!({"connector": name, "task": task}))
}

fn info_json(name: &str, info: &Info) -> Value {
    json!({"name": name, "config": info.settings, "tasks": Value::from_iter(task_ids(name, info)), "type": type_of(info)})
}

fn state_json(worker: &Worker, task: Option<usize>, status: &Status) -> Value {
    let mut state = json!(status);
    state["worker_id"] = json!(worker.id);
    state["version"] = json!(VERSION);
    task.into_iter().for_each(|task| state["id"] = json!(task));
    state
}

fn status_json(worker: &Worker, name: &str, info: &Info) -> Value {
    let tasks = info.status.tasks.iter().enumerate().map(|(task, status)| state_json(worker, Some(task), status));
    let connector = state_json(worker, None, &info.status.connector);
    json!({"name": name, "connector": connector, "tasks": Value::from_iter(tasks), "type": type_of(info)})
}

pub async fn list(State(worker): State<Shared>, parameters: Parameters) -> Json {
    let expansions: Vec<_> = parameters.iter().filter(|(key, _)| key == "expand").map(|(_, value)| value).collect();
    if expansions.is_empty() {
        return axum::Json(json!(worker.names()));
    }
    let expand = |name: String| {
        let info = worker.info(&name)?;
        let parts = expansions.iter().filter_map(|&expansion| match expansion.as_str() {
            "status" => Some((expansion.clone(), status_json(&worker, &name, &info))),
            "info" => Some((expansion.clone(), info_json(&name, &info))),
            _ => None,
        });
        let parts = Map::from_iter(parts);
        Some((name, parts))
    };
    axum::Json(worker.names().into_iter().filter_map(expand).collect())
}

pub async fn create(State(worker): State<Shared>, Body(body): Body) -> Answer<Response> {
    let submission = Submission::from_request(&body).map_err(ApiError::bad_request)?;
    if worker.info(&submission.name).is_some() {
        return Err(ApiError::about(&submission.name, Refusal::Exists));
    }
    let write = Write::Create(submission.target);
    store(&worker, submission, write).await
}

pub async fn put_config(State(worker): State<Shared>, Path(name): Path<String>, Body(body): Body) -> Answer<Response> {
    store(&worker, Submission::named(&name, &body).map_err(ApiError::bad_request)?, Write::CreateOrReplace).await
}

async fn store(worker: &Shared, Submission { name, settings, .. }: Submission, write: Write) -> Answer<Response> {
    let report = Connector::check(&worker.plugins, &settings).await;
    report.outcome.map_err(|findings| ApiError::invalid_config(&findings))?;
    let is_new = change(worker, &name, move |worker, name| worker.put(name, &settings, write)).await?;
    let info = axum::Json(info_json(&name, &find(worker, &name)?));
    let location = format!("/connectors/{}", utf8_percent_encode(&name, PATH_SEGMENT));
    Ok(if is_new {
        (StatusCode::CREATED, [(header::LOCATION, location)], info).into_response()
    } else {
        info.into_response()
    })
}

pub async fn info(State(worker): State<Shared>, Path(name): Path<String>) -> Answer<Json> {
    Ok(axum::Json(info_json(&name, &find(&worker, &name)?)))
}

pub async fn config(State(worker): State<Shared>, Path(name): Path<String>) -> Answer<Json> {
    Ok(axum::Json(json!(find(&worker, &name)?.settings)))
}

pub async fn status(State(worker): State<Shared>, Path(name): Path<String>) -> Answer<Json> {
    Ok(axum::Json(status_json(&worker, &name, &find(&worker, &name)?)))
}

pub async fn delete(State(worker): State<Shared>, Path(name): Path<String>) -> Answer<StatusCode> {
    change(&worker, &name, Worker::delete).await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn set_target(State(worker): State<Shared>, Path(name): Path<String>, target: Target) -> Answer<StatusCode> {
    change(&worker, &name, move |worker, name| worker.set_target(name, target)).await?;
    Ok(if target == Target::Stopped { StatusCode::NO_CONTENT } else { StatusCode::ACCEPTED })
}

pub async fn restart(
    State(worker): State<Shared>,
    Path(name): Path<String>,
    parameters: Parameters,
) -> Answer<Response> {
    let [include_tasks, only_failed] = ["includeTasks", "onlyFailed"].map(|key| flag(&parameters, key) == Some(true));
    let restart = Restart { include_tasks, only_failed, task: None };
    change(&worker, &name, move |worker, name| worker.restart(name, restart)).await?;
    if restart == Restart::default() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok((StatusCode::ACCEPTED, status(State(worker), Path(name)).await?).into_response())
}

pub async fn tasks(State(worker): State<Shared>, Path(name): Path<String>) -> Answer<Json> {
    let info = find(&worker, &name)?;
    Ok(axum::Json(task_ids(&name, &info).map(|id| json!({"id": id, "config": info.settings})).collect()))
}

fn find_task(worker: &Worker, name: &str, task: &str) -> Answer<(usize, Status)> {
    let tasks = find(worker, name)?.status.tasks;
    let found = task.parse().ok().and_then(|index: usize| Some((index, tasks.get(index)?.clone())));
    found.ok_or_else(|| ApiError(StatusCode::NOT_FOUND, format!("Task {name}-{task} not found")))
}

pub async fn task_status(State(worker): State<Shared>, Path((name, task)): Path<(String, String)>) -> Answer<Json> {
    let (task, status) = find_task(&worker, &name, &task)?;
    Ok(axum::Json(state_json(&worker, Some(task), &status)))
}

pub async fn restart_task(
    State(worker): State<Shared>,
    Path((name, task)): Path<(String, String)>,
) -> Answer<StatusCode> {
    let restart = Restart { include_tasks: true, only_failed: false, task: Some(find_task(&worker, &name, &task)?.0) };
    change(&worker, &name, move |worker, name| worker.restart(name, restart)).await.map(|()| StatusCode::NO_CONTENT)
}
