//! Serves the guards over HTTPS.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::handler::{AdmissionHandler, AdmissionOutcome};
use crate::guards::{GuardKind, Request};
use crate::util::tasks::Backoff;

/// The API server takes objects of up to 3 MiB, and a review holds two.
const MAX_BODY: usize = 7 << 20;
const MAX_CONNECTIONS: usize = 256;
const READ_DEADLINE: Duration = Duration::from_secs(3);
/// Longer than the API server keeps an idle connection, so that it is never we who close one under a request.
const IDLE: Duration = Duration::from_mins(2);

pub(super) async fn serve(
    listener: TcpListener,
    tls: watch::Receiver<Option<Arc<ServerConfig>>>,
    handler: AdmissionHandler,
) {
    let (mut connections, mut backoff) = (JoinSet::new(), Backoff::default());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            backoff.wait().await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        // Closing at once costs the caller nothing, where making it wait would cost its timeout.
        let Some(config) = tls.borrow().clone().filter(|_| connections.len() < MAX_CONNECTIONS) else { continue };
        let handler = handler.clone();
        connections.spawn(async move {
            let _ = stream.set_nodelay(true);
            let Ok(Ok(stream)) = timeout(READ_DEADLINE, TlsAcceptor::from(config).accept(stream)).await else { return };
            let service = hyper::service::service_fn(|request| respond(request, handler.clone()));
            let _ = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(IDLE)
                .serve_connection(TokioIo::new(stream), service)
                .await;
        });
    }
}

async fn respond(
    request: http::Request<Incoming>,
    handler: AdmissionHandler,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, content_type, body) = match review(request, &handler).await {
        Ok(review) => (StatusCode::OK, "application/json", review.to_string()),
        Err((status, why)) => (status, "text/plain", why.to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    Ok(response)
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

async fn review(
    request: http::Request<Incoming>,
    handler: &AdmissionHandler,
) -> Result<Value, (StatusCode, &'static str)> {
    const TOO_LARGE: (StatusCode, &str) = (StatusCode::PAYLOAD_TOO_LARGE, "the review is over 7 MiB, or broke off");
    let mut path = request.uri().path().rsplit('/');
    let (webhook, cluster_handle) =
        (path.next().and_then(GuardKind::named), path.next().and_then(|token| handler.cluster_handle(token)));
    let (webhook, cluster_handle) = webhook
        .zip(cluster_handle)
        .filter(|_| request.method() == Method::POST)
        .ok_or((StatusCode::NOT_FOUND, "no such webhook"))?;
    if request.body().size_hint().lower() > MAX_BODY as u64 {
        return Err(TOO_LARGE);
    }
    let body = timeout(READ_DEADLINE, Limited::new(request.into_body(), MAX_BODY).collect()).await;
    let body = body
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the review came too slowly"))?
        .map_err(|_| TOO_LARGE)?
        .to_bytes();
    let Review { request } =
        serde_json::from_slice(&body).map_err(|_| (StatusCode::BAD_REQUEST, "this is no AdmissionReview"))?;

    let mut response = json!({"uid": request.uid, "allowed": true});
    match handler.judge(&cluster_handle, webhook, request).await {
        AdmissionOutcome::Allow | AdmissionOutcome::WouldDeny => {}
        AdmissionOutcome::Deny(message) => {
            response["allowed"] = false.into();
            response["status"] = json!({"code": 403, "reason": "Forbidden", "message": message});
        }
        AdmissionOutcome::DropFinalizers => {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(r#"[{"op":"remove","path":"/metadata/finalizers"}]"#).into();
        }
    }
    Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}
