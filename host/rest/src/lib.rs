//! The REST API, in the shapes of Kafka Connect's.

mod connectors;
mod error;
mod plugins;
mod request;
mod snapshots;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get, post, put};
use serde_json::{Value, json};
use tidewire_runtime::{Target, Worker};
use tokio::net::TcpListener;

use crate::error::ApiError;
use crate::request::{MAX_BODY_BYTES, blocking};

/// The release of Kafka Connect whose API this follows. Clients choose their requests by it.
const CONNECT_VERSION: &str = "4.4.0";
const VERSION: &str = env!("CARGO_PKG_VERSION");

type Shared = Arc<Worker>;
type Json = axum::Json<Value>;

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, worker: Arc<Worker>) -> std::io::Result<()> {
    let routes: [(&str, MethodRouter<Shared>); _] = [
        ("/health", get(health)),
        ("/connectors", get(connectors::list).post(connectors::create)),
        ("/connectors/{name}", get(connectors::info).delete(connectors::delete)),
        ("/connectors/{name}/config", get(connectors::config).put(connectors::put_config)),
        ("/connectors/{name}/status", get(connectors::status)),
        ("/connectors/{name}/pause", put(|worker, name| connectors::set_target(worker, name, Target::Paused))),
        ("/connectors/{name}/resume", put(|worker, name| connectors::set_target(worker, name, Target::Started))),
        ("/connectors/{name}/stop", put(|worker, name| connectors::set_target(worker, name, Target::Stopped))),
        ("/connectors/{name}/restart", post(connectors::restart)),
        ("/connectors/{name}/snapshots", post(snapshots::request)),
        ("/connectors/{name}/tasks", get(connectors::tasks)),
        ("/connectors/{name}/tasks/{task}/status", get(connectors::task_status)),
        ("/connectors/{name}/tasks/{task}/restart", post(connectors::restart_task)),
        ("/connector-plugins", get(plugins::list)),
        ("/connector-plugins/{plugin}/config", get(plugins::definitions)),
        ("/connector-plugins/{plugin}/config/validate", put(plugins::validate)),
    ];
    let add = |router: Router<Shared>, (path, methods): (&str, MethodRouter<Shared>)| {
        router.route(path, methods.clone()).route(&format!("{path}/"), methods)
    };
    let router = routes
        .into_iter()
        .fold(Router::new().route("/", get(root)), add)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(axum::middleware::map_response(error::in_connect_shape))
        .with_state(worker);
    axum::serve(listener, router).await
}

async fn root(State(worker): State<Shared>) -> Json {
    axum::Json(json!({
        "version": CONNECT_VERSION,
        "commit": format!("tidewire-{VERSION}"),
        "kafka_cluster_id": worker.kafka_cluster_id,
        "tidewire_version": VERSION,
    }))
}

async fn health(State(worker): State<Shared>) -> Result<(StatusCode, Json), ApiError> {
    let (code, status, message) = match blocking(move || Ok(worker.check_health())).await? {
        Ok(()) => (StatusCode::OK, "healthy", "The worker has started and is ready for requests".to_owned()),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, "unhealthy", error.to_string()),
    };
    Ok((code, axum::Json(json!({"status": status, "message": message}))))
}
