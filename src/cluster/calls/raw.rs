//! GET requests for the paths that kube's `Api` does not cover: `/readyz`, `/version`, and the Pod and Node proxies.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use kube::Client;

use super::request::call_once;
use crate::cluster::ApiError;

const MAX_BODY_BYTES: usize = 1 << 20;

/// Returns the body of a successful response. It has no deadline, so pass it to `call` or `call_once`.
pub(crate) async fn get_text(client: &Client, path: &str) -> kube::Result<String> {
    let request = http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?;
    client.request_text(request).await
}

/// Returns the response whatever its status, for callers that need the headers or the plain-text body of a failure.
pub(crate) async fn get_response(
    client: &Client,
    path: &str,
    deadline: Duration,
) -> Result<http::Response<String>, ApiError> {
    call_once(deadline, async {
        let request = http::Request::get(path).body(kube::client::Body::empty()).map_err(kube::Error::HttpError)?;
        let (head, body) = client.send(request).await?.into_parts();
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(kube::Error::Service)?;
        let text = String::from_utf8_lossy(&body.to_bytes()).into_owned();
        Ok::<_, kube::Error>(http::Response::from_parts(head, text))
    })
    .await
}
