//! Serves the health and metrics endpoints of deflake's controller, and of the agent that deflake runs on each node.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::util::tasks::{Task, spawn};

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}. Choose another HOST:PORT with {flag}.")]
pub(crate) struct ListenError {
    address: String,
    flag: &'static str,
    source: io::Error,
}

/// Listens on `HOST:PORT`, or on every interface for `:PORT`. An error names `flag` as the option that sets the address.
pub(crate) async fn listen(address: &str, flag: &'static str) -> Result<TcpListener, ListenError> {
    let listener = if address.starts_with(':') {
        // The IPv6 socket accepts IPv4 connections too, but a host can have IPv6 turned off.
        match TcpListener::bind(format!("[::]{address}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0{address}")).await,
            bound => bound,
        }
    } else {
        TcpListener::bind(address).await
    };
    listener.map_err(|source| ListenError { address: address.into(), flag, source })
}

/// The routes `/healthz`, `/readyz` and `/metrics`.
pub(crate) fn routes(registry: Registry, is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static) -> Router {
    let registry = Arc::new(registry);
    let ready = async move || {
        if is_ready() { (StatusCode::OK, "ok\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    let metrics = async move || {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(CONTENT_TYPE, OPENMETRICS)], text))
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics))
}

pub(crate) fn serve(listener: TcpListener, routes: Router) -> Task {
    if let Ok(address) = listener.local_addr() {
        tracing::info!(%address, "serving health and metrics");
    }
    spawn(async move {
        if let Err(error) = axum::serve(listener, routes).await {
            tracing::error!(%error, "the admin server stopped");
        }
    })
}
