//! Reading bodies and query strings.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{FromRequest, Query, Request};
use axum::http::{StatusCode, header};
use serde_json::Value;

use crate::error::ApiError;

/// Well under what one Kafka record holds, as each config must be.
pub const MAX_BODY_BYTES: usize = 512 * 1024;

/// How long a request's body may take to arrive.
#[derive(Clone, Copy)]
pub struct Patience(pub Duration);

pub struct Body(pub Value);

impl<S: Send + Sync> FromRequest<S> for Body {
    type Rejection = axum::response::Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Self::Rejection> {
        use axum::response::IntoResponse;
        let content_type = request.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        if !content_type.is_some_and(|value| value.to_lowercase().starts_with("application/json")) {
            let message = "Send the header Content-Type: application/json".to_owned();
            return Err(ApiError(StatusCode::UNSUPPORTED_MEDIA_TYPE, message).into_response());
        }
        let patience = request.extensions().get().map_or(Duration::ZERO, |&Patience(patience)| patience);
        let late = |_| {
            ApiError(StatusCode::REQUEST_TIMEOUT, format!("The body did not arrive within {patience:?}"))
                .into_response()
        };
        let bytes = tokio::time::timeout(patience, Bytes::from_request(request, state)).await.map_err(late)?;
        let bytes = bytes.map_err(IntoResponse::into_response)?;
        let json = tidewire_runtime::parse_json(&bytes);
        json.map(Self).map_err(|why| ApiError::bad_request(format!("Cannot read the body: {why}")).into_response())
    }
}

pub type Parameters = Query<Vec<(String, String)>>;

/// In any letter case: Python's clients send `True`.
pub fn flag(parameters: &Parameters, name: &str) -> Option<bool> {
    parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.eq_ignore_ascii_case("true"))
}

/// Runs a call that waits on Kafka.
pub async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let outcome = tokio::task::spawn_blocking(call).await;
    outcome.unwrap_or_else(|error| Err(ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())))
}
