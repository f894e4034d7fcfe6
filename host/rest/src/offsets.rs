//! `/connectors/{name}/offsets`.

use axum::Json;
use axum::extract::{Path, State};
use tidewire_runtime::{Alteration, Worker};

use crate::connectors::change;
use crate::error::ApiError;
use crate::request::Body;
use crate::shapes::{Message, Offset, Offsets};
use crate::{Answer, Shared};

pub async fn read(State(worker): State<Shared>, Path(name): Path<String>) -> Answer<Json<Offsets>> {
    let offsets = change(&worker, &name, Worker::offsets).await?;
    Ok(Json(Offsets { offsets: offsets.into_iter().map(|(partition, offset)| Offset { partition, offset }).collect() }))
}

pub async fn alter(State(worker): State<Shared>, Path(name): Path<String>, Body(body): Body) -> Answer<Json<Message>> {
    apply(&worker, &name, Alteration::from_request(&body).map_err(ApiError::bad_request)?).await
}

pub async fn reset(State(worker): State<Shared>, Path(name): Path<String>) -> Answer<Json<Message>> {
    apply(&worker, &name, Alteration::Reset).await
}

async fn apply(worker: &Shared, name: &str, alteration: Alteration) -> Answer<Json<Message>> {
    let message = change(worker, name, move |worker, name| worker.alter_offsets(name, &alteration)).await?;
    Ok(Json(Message { message }))
}
