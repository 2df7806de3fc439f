//! Reads an API server's `/readyz`, and the reason for each failing check.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use http::StatusCode;
use kube::Client;

use crate::cluster::ApiError;
use crate::cluster::calls::raw::get_response;
use crate::facts::failing_checks;
use crate::util::text::sanitize;

/// The API server allows each of its own etcd checks 2 s.
const DEADLINE: Duration = Duration::from_secs(6);
const MAX_BODY_LENGTH: usize = 200;
const MAX_REASON_LENGTH: usize = 300;

pub(crate) enum Ready {
    Yes,
    /// The names of the failing checks, with their reasons where those are known.
    No(BTreeMap<String, String>),
}

pub(crate) async fn check_readyz(client: &Client) -> Result<Ready, ApiError> {
    parse_readyz(&get_readyz(client).await?)
}

pub(crate) async fn get_readyz(client: &Client) -> Result<http::Response<String>, ApiError> {
    get_response(client, "/readyz", DEADLINE).await
}

/// A failure that names no check, such as a 403 or a proxy's error page, is an error.
pub(crate) fn parse_readyz(response: &http::Response<String>) -> Result<Ready, ApiError> {
    if response.status() == StatusCode::OK {
        return Ok(Ready::Yes);
    }
    let failing = failing_checks(response.body());
    if !failing.is_empty() {
        return Ok(Ready::No(failing));
    }
    let code = response.status().as_u16();
    let body = sanitize(response.body().trim(), MAX_BODY_LENGTH);
    Err(ApiError::new(code, format!("/readyz answers {code}: {body}")))
}

impl Ready {
    /// Returns the failing checks with their reasons. `/readyz` withholds the reasons, but each check's own endpoint gives its
    /// reason to a caller who has permission.
    pub async fn explained(self, client: &Client) -> BTreeMap<String, String> {
        let Self::No(failing) = self else { return BTreeMap::new() };
        let with_reason = async |(check, fallback): (String, String)| {
            let reason = read_reason(client, &check).await.unwrap_or(fallback);
            (check, reason)
        };
        join_all(failing.into_iter().map(with_reason)).await.into_iter().collect()
    }
}

async fn read_reason(client: &Client, check: &str) -> Option<String> {
    let response = get_response(client, &format!("/readyz/{check}"), DEADLINE).await.ok()?;
    let reason = response.body().trim().strip_prefix("internal server error: ")?;
    Some(sanitize(reason, MAX_REASON_LENGTH))
}
