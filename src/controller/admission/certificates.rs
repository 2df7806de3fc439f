//! The admission server's own certificates. cert-manager is not used, because it is itself under test.
//!
//! The keys never leave memory. The next CA is in the published bundle for a whole period before it signs anything, and the last
//! stays in it for a period after, so no API server ever meets a certificate that it has not heard of.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::{SignedDuration, Timestamp};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::util::tls::provider;

const PERIOD: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, thiserror::Error)]
#[error("cannot make the admission server's certificate: {0}")]
pub(crate) enum CertificateError {
    Generate(#[from] rcgen::Error),
    Load(#[from] rustls::Error),
}

type Authority = CertifiedIssuer<'static, KeyPair>;

pub(super) struct Certificates {
    /// The last, the current and the next.
    authorities: [Authority; 3],
    rotated: Timestamp,
    hosts: BTreeSet<String>,
}

impl Certificates {
    pub fn new(now: Timestamp) -> Result<Self, CertificateError> {
        Ok(Self {
            authorities: [authority(now)?, authority(now)?, authority(now)?],
            rotated: now,
            hosts: BTreeSet::new(),
        })
    }

    pub fn bundle(&self) -> String {
        self.authorities.iter().map(Authority::pem).collect()
    }

    /// Rotates if it is time, and covers these hosts. Returns the new server settings if either changed anything.
    pub fn renew(
        &mut self,
        hosts: BTreeSet<String>,
        now: Timestamp,
    ) -> Result<Option<Arc<ServerConfig>>, CertificateError> {
        let rotates = now.duration_since(self.rotated) >= PERIOD;
        if !rotates && hosts.is_subset(&self.hosts) {
            return Ok(None);
        }
        if rotates {
            self.authorities[0] = authority(now)?;
            self.authorities.rotate_left(1);
            self.rotated = now;
        }
        self.hosts = hosts;
        let key = KeyPair::generate()?;
        let leaf = valid_around(CertificateParams::new(Vec::from_iter(self.hosts.clone()))?, now)
            .signed_by(&key, &self.authorities[1])?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        Ok(Some(
            config
                .with_single_cert(vec![leaf.der().clone()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?
                .into(),
        ))
    }
}

fn authority(now: Timestamp) -> Result<Authority, rcgen::Error> {
    let mut params = valid_around(CertificateParams::default(), now);
    let key = KeyPair::generate()?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
        .distinguished_name
        .push(DnType::CommonName, format!("deflake {}", &crate::util::digest::sha256_hex(key.public_key_pem())[..8]));
    CertifiedIssuer::self_signed(params, key)
}

/// Backdated, because Docker's virtual machine can have another time.
fn valid_around(mut params: CertificateParams, now: Timestamp) -> CertificateParams {
    params.not_before = (SystemTime::from(now) - PERIOD.unsigned_abs()).into();
    params.not_after = (SystemTime::from(now) + PERIOD.unsigned_abs() * 7).into();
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
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::join!(connector.connect(host.try_into().unwrap(), near), TlsAcceptor::from(server.clone()).accept(far))
            .0
            .is_ok()
    }

    #[tokio::test]
    async fn each_rotation_is_trusted_by_the_bundles_on_both_sides_of_it() {
        let hosts = || BTreeSet::from(["deflake.test".to_owned(), "10.0.0.1".to_owned()]);
        let start = Timestamp::now() - PERIOD * 3;
        let mut certificates = Certificates::new(start).unwrap();
        let mut server = certificates.renew(hosts(), start).unwrap().unwrap();
        let first_bundle = certificates.bundle();
        assert!(certificates.renew(hosts(), start + PERIOD / 2).unwrap().is_none());

        for day in 1..=2 {
            let (old_bundle, old_server) = (certificates.bundle(), server);
            server = certificates.renew(hosts(), start + PERIOD * day).unwrap().unwrap();
            assert!(trusts(&old_bundle, &server, "10.0.0.1").await);
            assert!(trusts(&certificates.bundle(), &old_server, "deflake.test").await);
        }
        assert!(!trusts(&first_bundle, &server, "deflake.test").await);
        assert!(!trusts(&certificates.bundle(), &server, "other.test").await);
    }
}
