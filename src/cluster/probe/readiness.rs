//! Asks an API server whether it is ready, and if not, why.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use kube::Client;

use crate::cluster::{ApiError, get_raw};
use crate::facts::failing_checks;
use crate::util::text::sanitize;

/// The server gives its own etcd checks 2 s each.
const DEADLINE: Duration = Duration::from_secs(6);

pub(crate) enum Ready {
    Yes,
    /// The names of the failing checks, with their reasons where those are known.
    No(BTreeMap<String, String>),
}

pub(crate) async fn ask_readiness(client: &Client) -> Result<Ready, ApiError> {
    read_readiness(&get_readyz(client).await?)
}

pub(crate) async fn get_readyz(client: &Client) -> Result<http::Response<String>, ApiError> {
    get_raw(client, "/readyz", DEADLINE).await
}

pub(crate) fn read_readiness(answer: &http::Response<String>) -> Result<Ready, ApiError> {
    let (status, body) = (answer.status().as_u16(), answer.body());
    match failing_checks(body) {
        _ if status == 200 => Ok(Ready::Yes),
        failing if !failing.is_empty() => Ok(Ready::No(failing)),
        _ => Err(ApiError::new(status, format!("/readyz answers {status}: {}", sanitize(body.trim(), 200)))),
    }
}

impl Ready {
    /// `/readyz` withholds reasons. Each check's own endpoint gives them, to a caller who is allowed there.
    pub async fn explained(self, client: &Client) -> BTreeMap<String, String> {
        let Self::No(failing) = self else { return BTreeMap::new() };
        let explain = async |(name, withheld): (String, String)| {
            let answer = get_raw(client, &format!("/readyz/{name}"), DEADLINE).await.ok();
            let reason =
                answer.as_ref().and_then(|answer| answer.body().trim().strip_prefix("internal server error: "));
            (name, reason.map_or(withheld, |reason| sanitize(reason, 300)))
        };
        join_all(failing.into_iter().map(explain)).await.into_iter().collect()
    }
}
