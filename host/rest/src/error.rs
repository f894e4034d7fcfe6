//! Every failure, as `{"error_code": ..., "message": ...}`.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use tidewire_runtime::Refusal;
use tidewire_sdk::Finding;

use crate::request::MAX_BODY_BYTES;
use crate::shapes::Failure;

pub struct ApiError(pub StatusCode, pub String);

impl ApiError {
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    pub fn invalid_config(findings: &[Finding]) -> Self {
        let lines: String = findings.iter().map(|finding| format!("\n{finding}")).collect();
        let count = findings.len();
        Self::bad_request(format!(
            "Connector configuration is invalid and contains the following {count} error(s):{lines}"
        ))
    }

    pub fn about(connector: &str, refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotFound => Self(StatusCode::NOT_FOUND, format!("Connector {connector} not found")),
            Refusal::Exists => Self(StatusCode::CONFLICT, format!("Connector {connector} already exists")),
            Refusal::Changed => {
                Self(StatusCode::CONFLICT, format!("Connector {connector} has just been changed. Try again"))
            }
            Refusal::Disabled(why) => Self(StatusCode::FORBIDDEN, why.into()),
            Refusal::Unfit(why) => Self::bad_request(why),
            Refusal::Failed(error) => Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, axum::Json(Failure { error_code: self.0.as_u16(), message: self.1 })).into_response()
    }
}

/// The router's own refusals are plain text, or empty.
pub async fn in_connect_shape(response: Response) -> Response {
    let status = response.status();
    if !status.is_client_error()
        || response.headers().get(header::CONTENT_TYPE).is_some_and(|ty| ty == "application/json")
    {
        return response;
    }
    let text = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let message = match status {
        StatusCode::PAYLOAD_TOO_LARGE => format!("A request's body may have at most {MAX_BODY_BYTES} bytes"),
        _ if text.is_empty() => format!("HTTP {status}"),
        _ => String::from_utf8_lossy(&text).into_owned(),
    };
    ApiError(status, message).into_response()
}
