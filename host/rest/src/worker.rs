//! The routes about the worker itself.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use tokio::time::timeout;

use crate::error::ApiError;
use crate::request::blocking;
use crate::shapes::{Health, Root, Workers};
use crate::users::Role;
use crate::{Answer, CONNECT_VERSION, Shared, VERSION};

/// While Kafka is away, what the worker last knew is still worth showing.
const MOST_REFRESH: Duration = Duration::from_secs(1);
const STARTING: &str = "The worker is still starting";

pub async fn root(State(worker): State<Shared>) -> Json<Root> {
    let (commit, kafka_cluster_id) = (format!("tidewire-{VERSION}"), worker.kafka_cluster_id.clone());
    Json(Root { version: CONNECT_VERSION, commit, kafka_cluster_id, tidewire_version: VERSION })
}

pub async fn cluster(State(worker): State<Shared>, Extension(role): Extension<Role>) -> Json<Workers> {
    let role = if role == Role::Admin { "admin" } else { "reader" };
    Json(Workers { workers: worker.members(), this_worker: worker.id().into(), role })
}

pub async fn health(State(worker): State<Shared>) -> Answer<(StatusCode, Json<Health>)> {
    let (code, status, message) = match blocking(move || Ok(worker.check_health())).await? {
        Ok(()) => (StatusCode::OK, "healthy", "The worker has started and is ready for requests".to_owned()),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, "unhealthy", error.to_string()),
    };
    Ok((code, Json(Health { status, message })))
}

pub async fn health_while_starting() -> (StatusCode, Json<Health>) {
    (StatusCode::SERVICE_UNAVAILABLE, Json(Health { status: "starting", message: STARTING.into() }))
}

pub async fn not_ready() -> ApiError {
    ApiError(StatusCode::SERVICE_UNAVAILABLE, STARTING.into())
}

/// So that a client sees what it has just done through another worker.
pub async fn refresh(State(worker): State<Shared>, request: Request) -> Request {
    if request.uri().path().starts_with("/connectors") && worker.has_peers() {
        let _ = timeout(MOST_REFRESH, blocking(move || Ok(worker.check_health()))).await;
    }
    request
}
