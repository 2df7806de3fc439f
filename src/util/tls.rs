//! Chooses the cryptography provider for every TLS client and server in deflake.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[expect(deprecated, reason = "kube uses ring, and a second provider would keep rustls from choosing one")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
