//! Builds a client for the cluster that the user names, reading the kubeconfig as kubectl would.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use kube::client::ClientBuilder;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::core::Status;
use kube::{Client, Config};
use tower::BoxError;
use tower::util::{MapRequestLayer, MapResultLayer};

use super::ApiError;
use super::calls::raw::get_text;
use super::calls::request::call_once;
use super::watch::lengthen_watch;
use crate::util::net::is_loopback;
use crate::util::text::{root_error, sanitize};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_DEADLINE: Duration = Duration::from_secs(5);
const MAX_URL_LENGTH: usize = 200;
const MAX_ERROR_LENGTH: usize = 300;

/// The cluster to connect to. Without a kubeconfig, the Pod's service account is used.
#[derive(Clone, Debug, Default)]
pub(crate) struct Target {
    /// The kubeconfig file.
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context.
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error("no usable kubeconfig: {0}. Name one with --kubeconfig or KUBECONFIG, and a context with --context.")]
    Kubeconfig(String),
    #[error(
        "cannot reach the cluster at {server}: {source}. Start it, or choose another with --kubeconfig or --context."
    )]
    Unreachable { server: String, source: ApiError },
    #[error(
        "the cluster at {server} does not accept the kubeconfig's credentials. Renew them, or choose others with --kubeconfig or --context."
    )]
    Unauthorized { server: String },
}

impl Target {
    /// Returns a client, after checking that the API server responds and accepts the credentials.
    pub async fn connect(&self) -> Result<Client, ConnectError> {
        let (client, server) = self.client().await?;
        match ping(&client).await {
            Ok(()) => Ok(client),
            Err(error) if error.is_unauthorized() => Err(ConnectError::Unauthorized { server }),
            Err(source) => Err(ConnectError::Unreachable { server, source }),
        }
    }

    /// Returns a client and the API server's URL, without contacting the server.
    pub async fn client(&self) -> Result<(Client, String), ConnectError> {
        let config = self.config().await?;
        let server = sanitize(config.cluster_url.to_string().trim_end_matches('/'), MAX_URL_LENGTH);
        let client = client(config).map_err(|error| ConnectError::Kubeconfig(error.message))?;
        Ok((client, server))
    }

    async fn config(&self) -> Result<Config, ConnectError> {
        let file = match self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
            Ok(file) => file,
            Err(error) if self.kubeconfig.is_some() || self.context.is_some() => return Err(error.into()),
            Err(error) => return Config::incluster().map_err(|_| error.into()),
        };
        let sets_proxy_url =
            file.clusters.iter().filter_map(|named| named.cluster.as_ref()).any(|cluster| cluster.proxy_url.is_some());
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(file, &options).await?;
        // kubectl never sends loopback through HTTPS_PROXY, and kind's clusters are on loopback.
        if !sets_proxy_url && config.cluster_url.host().is_some_and(is_loopback) {
            config.proxy_url = None;
        }
        Ok(config)
    }
}

impl From<KubeconfigError> for ConnectError {
    fn from(error: KubeconfigError) -> Self {
        Self::Kubeconfig(match error {
            // The parser's message quotes the file, which holds keys.
            KubeconfigError::Parse(_) => "the file is not a valid kubeconfig".into(),
            KubeconfigError::LoadContext(name) => format!("the file has no context {name:?}"),
            other => sanitize(&other.to_string(), MAX_ERROR_LENGTH),
        })
    }
}

/// Builds a client. kube's own retries are off: they can hold one call for minutes, and hide the outage that deflake should report.
pub(crate) fn client(mut config: Config) -> Result<Client, ApiError> {
    // kube takes the process's provider, which only the first call sets.
    let _ = Arc::unwrap_or_clone(crate::util::tls::provider()).install_default();
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    let user_agent = http::HeaderValue::from_static(concat!("deflake/", env!("CARGO_PKG_VERSION")));
    config.headers.push((http::header::USER_AGENT, user_agent));
    let builder = ClientBuilder::try_from(config).map_err(|error| ApiError::without_status(root_error(&error)))?;
    Ok(builder
        .with_layer(&MapResultLayer::new(keep_retry_after))
        .with_layer(&MapRequestLayer::new(lengthen_watch))
        .build())
}

/// Turns a 429 response into an error that holds its Retry-After header. kube's own errors drop the headers, and a server
/// that sheds load gives the delay nowhere else.
fn keep_retry_after<B>(result: Result<http::Response<B>, BoxError>) -> Result<http::Response<B>, BoxError> {
    let response = result?;
    let header = response.headers().get(http::header::RETRY_AFTER);
    match header.and_then(|seconds| seconds.to_str().ok()?.parse::<u32>().ok()) {
        Some(seconds) if response.status() == StatusCode::TOO_MANY_REQUESTS => {
            let status = Status::failure("the API server is throttling requests", "TooManyRequests")
                .with_code(StatusCode::TOO_MANY_REQUESTS.as_u16())
                .with_details(serde_json::from_value(serde_json::json!({"retryAfterSeconds": seconds}))?);
            Err(kube::Error::Api(status.boxed()).into())
        }
        _ => Ok(response),
    }
}

/// Succeeds if the API server responds and accepts the credentials. A 403 or a 429 response shows both.
pub(super) async fn ping(client: &Client) -> Result<(), ApiError> {
    match call_once(PING_DEADLINE, get_text(client, "/version")).await {
        Err(error) if !error.is_forbidden() && !error.is_throttled() => Err(error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::calls::request::call;

    /// This test uses the real clock, because a paused clock would skip to the call's deadline while the socket is idle.
    #[tokio::test]
    async fn a_throttled_call_is_not_repeated_before_its_retry_after() {
        let (sender, mut calls) = tokio::sync::mpsc::unbounded_channel();
        let throttle = async move || {
            sender.send(std::time::Instant::now()).unwrap();
            (StatusCode::TOO_MANY_REQUESTS, [("Retry-After", "1")], "Too many requests, please try again later.")
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client =
            client(Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap())).unwrap();
        let _server = crate::util::admin::serve(listener, axum::Router::new().fallback(throttle));
        let _caller = crate::util::tasks::spawn(async move { drop(call(|| client.apiserver_version()).await) });

        let first = calls.recv().await.unwrap();
        let second = calls.recv().await.unwrap();
        assert!(second - first >= Duration::from_secs(1));
    }
}
