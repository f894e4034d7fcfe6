//! The routes `POST` and `DELETE /connectors/{name}/snapshots`, which Kafka Connect does not have.

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use tidewire_runtime::Connector;
use tidewire_sdk::Command;

use crate::api::schemas::{SnapshotRequest, SnapshotResponse};
use crate::api::{ApiError, ApiResult, JsonBody, QueryParameters, SharedWorker, call_worker, find_connector};

const EXPECTED_BODY: &str = r#"Expected {"tables": ["database.table", ...]}, or {"tables": ["*"]} for all. Beside one table, there may be either "where": "condition" or "keys": [{"column": value, ...}, ...]"#;
const EXPECTED_QUERY: &str = "Expected no body, and either no query or ?table=database.table&table=...";

type Receipt = (StatusCode, Json<SnapshotResponse>);

pub async fn request(
    State(worker): State<SharedWorker>,
    Path(name): Path<String>,
    JsonBody(body): JsonBody,
) -> ApiResult<Receipt> {
    find_connector(&worker, &name)?;
    let Ok(request) = serde_json::from_value::<SnapshotRequest>(body) else {
        return Err(ApiError::bad_request(EXPECTED_BODY));
    };
    let tables: Vec<_> = request.tables.iter().map(|table| table.trim().to_owned()).collect();
    let command = match (&tables[..], request.r#where, request.keys) {
        ([_, ..], None, None) => Command::Snapshot { tables: tables.clone() },
        ([table], Some(condition), None) => Command::SnapshotWhere {
            table: table.clone(),
            condition,
        },
        ([table], None, Some(keys)) => Command::SnapshotKeys {
            table: table.clone(),
            keys,
        },
        _ => return Err(ApiError::bad_request(EXPECTED_BODY)),
    };
    send(&worker, name, command, tables).await
}

pub async fn cancel(
    State(worker): State<SharedWorker>,
    Path(name): Path<String>,
    parameters: QueryParameters,
    body: Body,
) -> ApiResult<Receipt> {
    // A request that names its tables in another way is refused, because it would cancel the snapshots of all tables.
    if !body.is_end_stream() || parameters.iter().any(|(key, _)| key != "table") {
        return Err(ApiError::bad_request(EXPECTED_QUERY));
    }
    let mut tables: Vec<_> = parameters.iter().map(|(_, table)| table.trim().to_owned()).collect();
    if tables.is_empty() {
        tables.push("*".to_owned());
    }
    let command = Command::CancelSnapshot { tables: tables.clone() };
    send(&worker, name, command, tables).await
}

/// Stores the command, if the connector's plugin accepts it.
async fn send(worker: &SharedWorker, name: String, command: Command, tables: Vec<String>) -> ApiResult<Receipt> {
    let settings = find_connector(worker, &name)?.settings;
    let connector = Connector::read(worker.config_context(), &settings).outcome;
    let connector = connector.map_err(|errors| ApiError::invalid_config(&errors))?;
    let accepted = connector.check_command(&command).await;
    accepted.map_err(|fault| ApiError::bad_request(fault.to_string()))?;
    call_worker(worker, &name, move |worker, name| worker.send_command(name, &command)).await?;
    Ok((StatusCode::ACCEPTED, Json(SnapshotResponse { name, tables })))
}
