//! Configures the HTTP clients: TLS with the system's root certificates, timeouts, no redirects, and the proxy that
//! `HTTPS_PROXY` and `NO_PROXY` select.

use std::time::Duration;

use hyper_rustls::ConfigBuilderExt;
use reqwest::redirect::Policy;
use reqwest::{ClientBuilder, RequestBuilder, Url};
use rustls::{ClientConfig, RootCertStore};

use super::{Error, Result};
use crate::util::net::is_loopback;
use crate::util::text::root_error;
use crate::util::tls::provider;

const USER_AGENT: &str = concat!("deflake/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Transport {
    /// Ignores the proxy variables.
    direct: reqwest::Client,
    /// Follows the proxy variables. reqwest has no exception for loopback, which is why there are two clients.
    proxied: reqwest::Client,
    /// Why the root certificates could not be loaded. Only HTTPS requests fail then, so a Cloud Storage emulator still works.
    https_error: Option<Error>,
}

impl Transport {
    pub fn new(read_timeout: Duration) -> Result<Self> {
        let tls = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| tls_error(&error))?;
        let (tls, https_error) = match tls.clone().with_native_roots() {
            Ok(tls) => (tls, None),
            Err(error) => (tls.with_root_certificates(RootCertStore::empty()), Some(tls_error(&error))),
        };
        let tls = tls.with_no_client_auth();
        let direct = client_builder(&tls, read_timeout).no_proxy().build().map_err(|error| tls_error(&error))?;
        let proxied = client_builder(&tls, read_timeout).build().map_err(|error| tls_error(&error))?;
        Ok(Self { direct, proxied, https_error })
    }

    pub fn get(&self, url: Url) -> Result<RequestBuilder> {
        if url.scheme() == "https"
            && let Some(error) = &self.https_error
        {
            return Err(error.clone());
        }
        let client = if may_use_proxy(&url) { &self.proxied } else { &self.direct };
        Ok(client.get(url))
    }
}

fn client_builder(tls: &ClientConfig, read_timeout: Duration) -> ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls.clone())
        .user_agent(USER_AGENT)
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(read_timeout)
        // A redirect can come from a proxy or a captive portal, and could lead anywhere.
        .redirect(Policy::none())
}

fn tls_error(error: &(dyn std::error::Error + 'static)) -> Error {
    Error::Tls(root_error(error))
}

/// Plain HTTP is only used for an emulator on the local network, so it needs no proxy either.
fn may_use_proxy(url: &Url) -> bool {
    url.scheme() == "https" && !url.host_str().is_some_and(is_loopback)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_https_to_other_hosts_may_use_the_proxy() {
        assert!(may_use_proxy(&"https://remote.test".parse().unwrap()));
        for url in ["http://remote.test", "https://[::1]:9", "https://127.0.0.1:9", "https://localhost"] {
            assert!(!may_use_proxy(&url.parse().unwrap()), "{url}");
        }
    }
}
