//! `POST /connectors/{name}/snapshots`, which Kafka Connect does not have.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use tidewire_runtime::Connector;
use tidewire_sdk::Command;

use crate::connectors::{change, find};
use crate::error::ApiError;
use crate::request::Body;
use crate::shapes::{SnapshotReceipt, SnapshotRequest};
use crate::{Answer, Shared};

pub async fn request(
    State(worker): State<Shared>,
    Path(name): Path<String>,
    Body(body): Body,
) -> Answer<(StatusCode, Json<SnapshotReceipt>)> {
    let settings = find(&worker, &name)?.settings;
    let request = serde_json::from_value::<SnapshotRequest>(body).ok().filter(|request| !request.tables.is_empty());
    let request = request.ok_or_else(|| {
        ApiError::bad_request(r#"Expected {"tables": ["database.table", ...]}, or {"tables": ["*"]} for all"#)
    })?;
    let tables: Vec<_> = request.tables.iter().map(|table| table.trim().to_owned()).collect();
    let connector = Connector::read(worker.site(), &settings).outcome;
    let connector = connector.map_err(|findings| ApiError::invalid_config(&findings))?;
    let checked = connector.check_command(&Command::Snapshot { tables: tables.clone() }).await;
    checked.map_err(|fault| ApiError::bad_request(fault.to_string()))?;

    let receipt = SnapshotReceipt { name: name.clone(), tables: tables.clone() };
    change(&worker, &name, move |worker, name| worker.request_snapshot(name, &tables)).await?;
    Ok((StatusCode::ACCEPTED, Json(receipt)))
}
