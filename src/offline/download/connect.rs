//! Opens connections, through the proxy that `HTTPS_PROXY` and `NO_PROXY` choose.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::Uri;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt};

use super::{Error, Result};
use crate::util::text::root_error;
use crate::util::tls::provider;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// Also gives the reason why HTTPS cannot work, if there is one: a host with no CA certificates can still use an emulator.
pub(super) fn connector() -> Result<(HttpsConnector<Connector>, Option<Error>)> {
    let tls = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::Tls(root_error(&error)))?;
    let (tls, no_https) = match tls.clone().with_native_roots() {
        Ok(tls) => (tls, None),
        Err(error) => (tls.with_root_certificates(RootCertStore::empty()), Some(Error::Tls(root_error(&error)))),
    };
    let mut direct = HttpConnector::new();
    direct.enforce_http(false);
    direct.set_nodelay(true);
    direct.set_connect_timeout(Some(CONNECT_DEADLINE));
    let connector = Connector { direct, proxies: Arc::new(Matcher::from_env()) };
    Ok(((connector, tls.with_no_client_auth()).into(), no_https))
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[derive(Clone)]
pub(super) struct Connector {
    direct: HttpConnector,
    proxies: Arc<Matcher>,
}

impl Connector {
    /// Plain HTTP is only ever an emulator, which is near.
    fn proxy(&self, target: &Uri) -> Option<Intercept> {
        let far = target.scheme_str() == Some("https") && !target.host().is_some_and(is_loopback);
        self.proxies.intercept(target).filter(|_| far)
    }
}

impl Service<Uri> for Connector {
    type Response = TokioIo<TcpStream>;
    type Error = BoxError;
    type Future = BoxFuture<'static, std::result::Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<std::result::Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        let (direct, proxy) = (self.direct.clone(), self.proxy(&target));
        Box::pin(async move {
            let Some(proxy) = proxy else { return Ok(direct.oneshot(target).await?) };
            if proxy.uri().scheme_str() != Some("http") {
                return Err("deflake can use only an http:// proxy".into());
            }
            let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            Ok(tunnel.oneshot(target).await?)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_https_to_other_hosts_goes_through_the_proxy() {
        let proxies = Arc::new(Matcher::builder().all("http://proxy.test:3128").no("near.test").build());
        let connector = Connector { direct: HttpConnector::new(), proxies };
        let tunnelled = |target| connector.proxy(&Uri::from_static(target)).is_some();
        assert!(tunnelled("https://far.test"));
        assert!(!["https://near.test", "http://far.test", "https://[::1]:9"].into_iter().any(tunnelled));
    }
}
