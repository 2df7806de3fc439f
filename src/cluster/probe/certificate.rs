//! Parses the certificates in `caBundle`s and Secrets, and checks whether a bundle trusts a certificate.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, RootCertStore};

use crate::facts::{Injection, NamespacedName};
use crate::util::digest::sha256_hex;
use crate::util::text::list;
use crate::util::tls::provider;

const FINGERPRINT_DIGITS: usize = 8;

/// One or more certificates: a server's chain, leaf first, or a bundle of CAs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CertificateChain(pub(super) Vec<CertificateDer<'static>>);

impl CertificateChain {
    /// Parses PEM in base64, which is the form of a `caBundle`. Returns `None` if it holds no certificate.
    pub fn from_base64(base64: &str) -> Option<Self> {
        Self::from_pem(&BASE64_STANDARD.decode(base64).ok()?)
    }

    fn from_pem(pem: &[u8]) -> Option<Self> {
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem).map_while(Result::ok).collect();
        (!certificates.is_empty()).then_some(Self(certificates))
    }

    /// The start of the SHA-256 fingerprint of each certificate, as `openssl x509 -fingerprint -sha256` gives it.
    pub fn fingerprints(&self) -> String {
        list(self.0.iter().map(fingerprint))
    }

    pub fn leaf_fingerprint(&self) -> String {
        self.0.first().map(fingerprint).unwrap_or_default()
    }

    /// Whether the bundle holds this chain's issuer. The API server's Go TLS library accepts some certificates that rustls rejects,
    /// so every other verification error is ignored here. `deflake wait` finds those by making the API server call the webhook.
    pub fn is_issued_by(&self, bundle: Option<&Self>, host: &str) -> bool {
        let Some(bundle) = bundle else { return false };
        let Some((leaf, intermediates)) = self.0.split_first() else { return false };
        if bundle.0.contains(leaf) {
            return true;
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(bundle.0.iter().cloned());
        let Ok(verifier) = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build() else {
            return true;
        };
        let Ok(name) = ServerName::try_from(host) else { return true };
        !matches!(
            verifier.verify_server_cert(leaf, intermediates, &name, &[], UnixTime::now()),
            Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature))
        )
    }

    /// Whether the leaf certificate has this host among its subject alternative names.
    fn covers_host(&self, host: &str) -> bool {
        let Some(Ok(leaf)) = self.0.first().map(ParsedCertificate::try_from) else { return false };
        ServerName::try_from(host).is_ok_and(|name| verify_server_name(&leaf, &name).is_ok())
    }
}

fn fingerprint(certificate: &CertificateDer<'_>) -> String {
    sha256_hex(certificate)[..FINGERPRINT_DIGITS].to_owned()
}

/// The public parts of the Secret that holds a webhook's serving certificate.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServingSecret {
    pub key: NamespacedName,
    pub certificate: CertificateChain,
    /// `ca.crt`, in base64 like a `caBundle`.
    pub ca_bundle: String,
    /// The name of the cert-manager Certificate that the Secret belongs to.
    certificate_name: String,
}

impl ServingSecret {
    /// Returns `None` unless the Secret holds a certificate for this host.
    pub fn decode(secret: &Secret, host: &str) -> Option<Self> {
        let data = secret.data.as_ref()?;
        let certificate =
            CertificateChain::from_pem(&data.get("tls.crt")?.0).filter(|chain| chain.covers_host(host))?;
        Some(Self {
            key: NamespacedName::new(&secret.namespace().unwrap_or_default(), &secret.name_any()),
            certificate,
            ca_bundle: data.get("ca.crt").map(|pem| BASE64_STANDARD.encode(&pem.0)).unwrap_or_default(),
            certificate_name: secret.annotations().get("cert-manager.io/certificate-name").cloned().unwrap_or_default(),
        })
    }

    /// Whether this cainjector annotation takes its CA from this Secret.
    pub fn is_source_of(&self, injection: Option<&Injection>) -> bool {
        match injection {
            Some(Injection::Secret(secret)) => *secret == self.key,
            Some(Injection::Certificate(certificate)) => {
                *certificate == NamespacedName::new(&self.key.namespace, &self.certificate_name)
            }
            None => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, KeyPair};

    use super::*;

    /// A certificate like those that cert-manager's self-signed issuer makes for the providers: it has no subject, and is its own CA.
    fn self_signed() -> CertificateChain {
        let mut params = CertificateParams::new(["web.ns.svc".into()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        CertificateChain::from_base64(
            &BASE64_STANDARD.encode(params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem()),
        )
        .unwrap()
    }

    #[test]
    fn a_self_signed_certificate_is_trusted_by_itself_and_not_by_its_successor() {
        let old = self_signed();
        let new = self_signed();
        assert!(old.is_issued_by(Some(&old), "web.ns.svc"));
        assert!(old.covers_host("web.ns.svc") && !old.covers_host("other.ns.svc"));
        assert!(!old.is_issued_by(Some(&new), "web.ns.svc"));
    }

    #[test]
    fn a_placeholder_bundle_trusts_nothing() {
        assert!(!self_signed().is_issued_by(CertificateChain::from_base64("Cg==").as_ref(), "web.ns.svc"));
    }
}
