//! The HTTPS server for the guards' webhooks. It limits connections, body size and read time, and routes by the URL path.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::core::admission::AdmissionResponse;
use rustls::ServerConfig;
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::handler::{AdmissionHandler, ClusterHandle};
use super::review::{Review, allow_unreadable, decode_request, encode_outcome};
use crate::guards::GuardKind;
use crate::util::tasks::Backoff;

/// The API server accepts objects of up to 3 MiB, and a review holds two objects.
const MAX_BODY_BYTES: usize = 7 << 20;
const MAX_CONNECTIONS: usize = 256;
const READ_DEADLINE: Duration = Duration::from_secs(3);
/// Longer than the API server keeps an idle connection, so that deflake never closes a connection just as a request is sent.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);

/// An HTTP error. The API server then allows the write, because the webhooks' `failurePolicy` is `Ignore`.
type HttpError = (StatusCode, &'static str);

const NOT_FOUND: HttpError = (StatusCode::NOT_FOUND, "no such webhook");
const TOO_LARGE: HttpError = (StatusCode::PAYLOAD_TOO_LARGE, "the request body is over 7 MiB, or is incomplete");
const TOO_SLOW: HttpError = (StatusCode::REQUEST_TIMEOUT, "the request body arrived too slowly");
const NOT_A_REVIEW: HttpError = (StatusCode::BAD_REQUEST, "the request body is not an AdmissionReview");

/// `tls` is `None` until the first certificate has been issued.
pub(super) async fn serve(
    listener: TcpListener,
    tls: watch::Receiver<Option<Arc<ServerConfig>>>,
    handler: AdmissionHandler,
) {
    let mut connections = JoinSet::new();
    let mut backoff = Backoff::default();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            backoff.wait().await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        // A connection that cannot be served is closed at once. Making it wait would delay the write by the webhook's timeout.
        if connections.len() < MAX_CONNECTIONS
            && let Some(config) = tls.borrow().clone()
        {
            connections.spawn(serve_connection(stream, config, handler.clone()));
        }
    }
}

async fn serve_connection(stream: TcpStream, config: Arc<ServerConfig>, handler: AdmissionHandler) {
    let _ = stream.set_nodelay(true);
    let Ok(Ok(stream)) = timeout(READ_DEADLINE, TlsAcceptor::from(config).accept(stream)).await else { return };
    let service = hyper::service::service_fn(|request| respond(request, handler.clone()));
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

async fn respond(
    request: http::Request<Incoming>,
    handler: AdmissionHandler,
) -> Result<Response<Full<Bytes>>, Infallible> {
    Ok(match handle_review(request, &handler).await {
        Ok(review) => http_response(StatusCode::OK, "application/json", json!(review).to_string()),
        Err((status, message)) => http_response(status, "text/plain", message.to_owned()),
    })
}

fn http_response(status: StatusCode, content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

async fn handle_review(request: http::Request<Incoming>, handler: &AdmissionHandler) -> Result<Review, HttpError> {
    let (cluster, guard) = route(&request, handler).ok_or(NOT_FOUND)?;
    let body = read_body(request.into_body()).await?;
    let Some(request) = decode_request(&body) else {
        return allow_unreadable(&body).ok_or(NOT_A_REVIEW);
    };
    let allowed = AdmissionResponse::from(&request);
    let outcome = match guard {
        Some(guard) => handler.handle(&cluster, guard, request).await,
        None => handler.perturb(&cluster, &request).await,
    };
    Ok(encode_outcome(allowed, outcome))
}

/// Finds the cluster and the guard that a request is for. The path ends in `/TOKEN/GUARD`, where the token is a secret string that
/// identifies the cluster. The prefix, if any, comes from `--webhook-url`. A plan's webhook has no guard.
fn route(request: &http::Request<Incoming>, handler: &AdmissionHandler) -> Option<(ClusterHandle, Option<GuardKind>)> {
    if request.method() != Method::POST {
        return None;
    }
    let mut segments = request.uri().path().rsplit('/');
    let guard = match segments.next()? {
        super::plan_registration::PATH => None,
        name => Some(GuardKind::from_name(name)?),
    };
    let cluster = handler.cluster_for_token(segments.next()?)?;
    Some((cluster, guard))
}

async fn read_body(body: Incoming) -> Result<Bytes, HttpError> {
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(TOO_LARGE);
    }
    match timeout(READ_DEADLINE, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(_)) => Err(TOO_LARGE),
        Err(_) => Err(TOO_SLOW),
    }
}
