//! The error of a call to an API server. Its message is sanitized, so it is safe to log and to store.

use std::time::Duration;

use http::StatusCode;

use crate::util::text::{root_error, sanitize};

/// The API server asks for up to 32 s. The cap keeps a proxy that asks for hours from stopping the watches.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(2);
const MAX_MESSAGE_LENGTH: usize = 600;
const NO_STATUS: u16 = 0;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ApiError {
    /// The HTTP status, or 0 if there was no usable response.
    pub code: u16,
    pub message: String,
    /// How long a throttling server has asked its client to wait.
    pub retry_after: Duration,
}

impl ApiError {
    pub fn new(code: u16, message: String) -> Self {
        Self { code, message, retry_after: Duration::ZERO }
    }

    /// An error that has no HTTP status, such as a timeout or a refused connection.
    pub fn without_status(message: impl Into<String>) -> Self {
        Self::new(NO_STATUS, message.into())
    }

    pub fn status(&self) -> Option<StatusCode> {
        StatusCode::from_u16(self.code).ok()
    }

    pub fn is_not_found(&self) -> bool {
        self.code == StatusCode::NOT_FOUND
    }

    pub fn is_unauthorized(&self) -> bool {
        self.code == StatusCode::UNAUTHORIZED
    }

    pub fn is_forbidden(&self) -> bool {
        self.code == StatusCode::FORBIDDEN
    }

    pub fn is_conflict(&self) -> bool {
        self.code == StatusCode::CONFLICT
    }

    pub fn is_throttled(&self) -> bool {
        self.code == StatusCode::TOO_MANY_REQUESTS
    }

    /// Whether the same call may succeed if it is retried soon.
    pub fn is_transient(&self) -> bool {
        self.is_throttled() || self.status().is_none_or(|status| status.is_server_error())
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
                Self {
                    code: status.code,
                    message: sanitize(&status.message, MAX_MESSAGE_LENGTH),
                    retry_after: Duration::from_secs(seconds.into()).min(MAX_RETRY_AFTER),
                }
            }
            kube::Error::SerdeError(error) => error.into(),
            other => Self::without_status(root_error(&other)),
        }
    }
}

impl From<serde_json::Error> for ApiError {
    /// Gives only the position, because serde's own message quotes the response, which may hold a Secret.
    fn from(error: serde_json::Error) -> Self {
        Self::without_status(format!(
            "the response is not the expected JSON (line {}, column {})",
            error.line(),
            error.column()
        ))
    }
}
