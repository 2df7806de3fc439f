//! Chooses the cryptography provider for every TLS client and server in deflake.

use std::sync::Arc;

use rustls::NamedGroup;
use rustls::crypto::CryptoProvider;

#[expect(deprecated, reason = "kube uses ring, and a second provider would keep rustls from choosing one")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // Each watch has a connection of its own, and a key share for P-384 costs many times as much.
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider.into()
}
