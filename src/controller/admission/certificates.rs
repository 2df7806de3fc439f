//! Issues and rotates the admission server's certificates. cert-manager is not used, because it is itself under test.
//!
//! The keys never leave memory. Each CA is in the `caBundle` for one period before it signs and for one period after, so an API
//! server whose bundle is slightly stale still trusts the serving certificate.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::{SignedDuration, Timestamp};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::util::digest::sha256_hex;
use crate::util::tls::provider;

const ROTATION_PERIOD: SignedDuration = SignedDuration::from_hours(24);
const VALIDITY: SignedDuration = SignedDuration::from_hours(7 * 24);
/// How much of the key's hash goes into a CA's name, to make the name unique.
const KEY_HASH_DIGITS: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("cannot issue the admission server's certificate: {0}")]
pub(crate) enum CertificateError {
    Generate(#[from] rcgen::Error),
    Load(#[from] rustls::Error),
}

type Authority = CertifiedIssuer<'static, KeyPair>;

pub(super) struct Certificates {
    previous_ca: Authority,
    current_ca: Authority,
    next_ca: Authority,
    rotated_at: Timestamp,
    /// The hosts that the serving certificate covers.
    hosts: BTreeSet<String>,
}

impl Certificates {
    pub fn new(now: Timestamp) -> Result<Self, CertificateError> {
        Ok(Self {
            previous_ca: new_ca(now)?,
            current_ca: new_ca(now)?,
            next_ca: new_ca(now)?,
            rotated_at: now,
            hosts: BTreeSet::new(),
        })
    }

    /// The `caBundle`, in PEM.
    pub fn bundle(&self) -> String {
        [&self.previous_ca, &self.current_ca, &self.next_ca].map(Authority::pem).concat()
    }

    /// Issues a new serving certificate if a rotation is due or a host is not covered, and returns the TLS settings for it.
    pub fn renew(
        &mut self,
        hosts: BTreeSet<String>,
        now: Timestamp,
    ) -> Result<Option<Arc<ServerConfig>>, CertificateError> {
        let rotation_is_due = now.duration_since(self.rotated_at) >= ROTATION_PERIOD;
        if !rotation_is_due && hosts.is_subset(&self.hosts) {
            return Ok(None);
        }
        if rotation_is_due {
            let promoted = std::mem::replace(&mut self.next_ca, new_ca(now)?);
            self.previous_ca = std::mem::replace(&mut self.current_ca, promoted);
            self.rotated_at = now;
        }
        self.hosts = hosts;
        let key = KeyPair::generate()?;
        let params = with_validity(CertificateParams::new(Vec::from_iter(self.hosts.clone()))?, now);
        let certificate = params.signed_by(&key, &self.current_ca)?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        Ok(Some(config.into()))
    }
}

fn new_ca(now: Timestamp) -> Result<Authority, rcgen::Error> {
    let key = KeyPair::generate()?;
    let key_hash = sha256_hex(key.public_key_pem());
    let mut params = with_validity(CertificateParams::default(), now);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.distinguished_name.push(DnType::CommonName, format!("deflake {}", &key_hash[..KEY_HASH_DIGITS]));
    CertifiedIssuer::self_signed(params, key)
}

/// The certificate is backdated, because the clock of Docker's virtual machine can be behind.
fn with_validity(mut params: CertificateParams, now: Timestamp) -> CertificateParams {
    params.not_before = (SystemTime::from(now) - ROTATION_PERIOD.unsigned_abs()).into();
    params.not_after = (SystemTime::from(now) + VALIDITY.unsigned_abs()).into();
    params
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    async fn trusts(bundle: &str, server: &Arc<ServerConfig>, host: &'static str) -> bool {
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).map(Result::unwrap));
        let client =
            rustls::ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
        let connector = TlsConnector::from(Arc::new(client.with_root_certificates(roots).with_no_client_auth()));
        let (client_end, server_end) = tokio::io::duplex(1 << 16);
        let (connected, _) = tokio::join!(
            connector.connect(host.try_into().unwrap(), client_end),
            TlsAcceptor::from(server.clone()).accept(server_end),
        );
        connected.is_ok()
    }

    #[tokio::test]
    async fn a_certificate_is_trusted_by_the_bundles_from_before_and_after_its_rotation() {
        let hosts = || BTreeSet::from(["deflake.test".to_owned(), "10.0.0.1".to_owned()]);
        let start = Timestamp::now() - ROTATION_PERIOD * 3;
        let mut certificates = Certificates::new(start).unwrap();
        let mut server = certificates.renew(hosts(), start).unwrap().unwrap();
        let first_bundle = certificates.bundle();
        assert!(certificates.renew(hosts(), start + ROTATION_PERIOD / 2).unwrap().is_none());

        for day in 1..=2 {
            let old_bundle = certificates.bundle();
            let old_server = server;
            server = certificates.renew(hosts(), start + ROTATION_PERIOD * day).unwrap().unwrap();
            assert!(trusts(&old_bundle, &server, "10.0.0.1").await);
            assert!(trusts(&certificates.bundle(), &old_server, "deflake.test").await);
        }
        assert!(!trusts(&first_bundle, &server, "deflake.test").await);
        assert!(!trusts(&certificates.bundle(), &server, "other.test").await);
    }
}
