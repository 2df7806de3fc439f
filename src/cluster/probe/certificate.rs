//! Reads the certificates that are trusted, stored and served, and checks one against another.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::facts::{Injection, Json, NamespacedName};
use crate::util::digest::sha256_hex;
use crate::util::text::root_error;
use crate::util::tls::provider;

const DEADLINE: Duration = Duration::from_secs(3);

/// One or more certificates: a server's, leaf first, or a bundle of CAs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Chain(Vec<CertificateDer<'static>>);

impl Chain {
    /// From PEM in base64, as Secrets and bundles hold it. `None` if there is no certificate in it.
    pub fn decode(base64: &str) -> Option<Self> {
        let certificates: Vec<_> =
            CertificateDer::pem_slice_iter(&BASE64_STANDARD.decode(base64).ok()?).map_while(Result::ok).collect();
        (!certificates.is_empty()).then_some(Self(certificates))
    }

    /// The start of the SHA-256 fingerprint of each certificate, as `openssl x509 -fingerprint -sha256` gives it.
    pub fn fingerprints(&self) -> String {
        crate::util::text::list(self.0.iter().map(|certificate| sha256_hex(certificate)[..8].to_owned()))
    }

    pub fn leaf_fingerprint(&self) -> String {
        Self(self.0.iter().take(1).cloned().collect()).fingerprints()
    }

    /// Whether a bundle holds this chain's issuer. Go accepts some certificates that rustls does not, so any other complaint passes,
    /// and the dry run decides it.
    pub fn is_issued_by(&self, bundle: Option<&Self>, host: &str) -> bool {
        let (Some((leaf, intermediates)), Some(bundle)) = (self.0.split_first(), bundle) else { return false };
        if bundle.0.contains(leaf) {
            return true;
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(bundle.0.iter().cloned());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
        let (Ok(verifier), Ok(name)) = (verifier, ServerName::try_from(host)) else { return true };
        let outcome = verifier.verify_server_cert(leaf, intermediates, &name, &[], UnixTime::now());
        !matches!(
            outcome,
            Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature))
        )
    }

    fn names(&self, host: &str) -> bool {
        let leaf = self.0.first().and_then(|leaf| rustls::server::ParsedCertificate::try_from(leaf).ok());
        leaf.zip(ServerName::try_from(host).ok())
            .is_some_and(|(leaf, name)| rustls::client::verify_server_name(&leaf, &name).is_ok())
    }
}

/// The public parts of a webhook's Secret.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServingSecret {
    pub key: NamespacedName,
    pub certificate: Chain,
    /// `ca.crt`, in base64.
    pub authority: String,
    /// The cert-manager Certificate that it belongs to.
    issued_for: String,
}

impl ServingSecret {
    /// `None` unless it holds a certificate for this host.
    pub fn decode(secret: &Value, host: &str) -> Option<Self> {
        let field = |name: &str| secret["data"][name].as_str().unwrap_or_default();
        let certificate = Chain::decode(field("tls.crt")).filter(|chain| chain.names(host))?;
        let issued_for =
            secret.at("metadata.annotations")["cert-manager.io/certificate-name"].as_str().unwrap_or_default();
        Some(Self { key: secret.key(), certificate, authority: field("ca.crt").into(), issued_for: issued_for.into() })
    }

    pub fn is_source_of(&self, injection: Option<&Injection>) -> bool {
        match injection {
            Some(Injection::Secret(secret)) => *secret == self.key,
            Some(Injection::Certificate(certificate)) => {
                *certificate == NamespacedName::new(&self.key.namespace, &self.issued_for)
            }
            None => false,
        }
    }
}

/// The certificate that is served, or why none is. The outer `None` means that deflake could not get there, which proves nothing.
pub(crate) type Handshake = Option<Result<Chain, String>>;

/// Dials the Pod's address if given one, and otherwise forwards its port through the API server.
pub(super) async fn handshake_with_pod(
    client: &Client,
    pod: &NamespacedName,
    address: Option<std::net::IpAddr>,
    port: u16,
    host: &str,
) -> Handshake {
    if let Some(address) = address {
        return handshake_with(SocketAddr::new(address, port), host).await;
    }
    let attempt = async {
        let mut forwarder =
            Api::<Pod>::namespaced(client.clone(), &pod.namespace).portforward(&pod.name, &[port]).await.ok()?;
        let (stream, error) = (forwarder.take_stream(port)?, forwarder.take_error(port)?);
        let _stop = AbortForwarder(forwarder);
        tokio::select! {
            Ok(chain) = read_certificate(stream, host) => Some(Ok(chain)),
            Some(error) = error => error.contains("connection refused").then(|| Err("connection refused".into())),
            else => None,
        }
    };
    tokio::time::timeout(DEADLINE, attempt).await.ok().flatten()
}

struct AbortForwarder(kube::api::Portforwarder);

impl Drop for AbortForwarder {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) async fn handshake_with(address: impl tokio::net::ToSocketAddrs, host: &str) -> Handshake {
    let attempt = async {
        match TcpStream::connect(address).await {
            Ok(stream) => read_certificate(stream, host).await.ok().map(Ok),
            Err(error) => (error.kind() == std::io::ErrorKind::ConnectionRefused).then(|| Err(root_error(&error))),
        }
    };
    tokio::time::timeout(DEADLINE, attempt).await.ok().flatten()
}

/// Finishes the handshake and closes cleanly, so that the server logs no error.
async fn read_certificate(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    host: &str,
) -> Result<Chain, Box<dyn std::error::Error + Send + Sync>> {
    let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let config = config.dangerous().with_custom_certificate_verifier(Arc::new(AcceptAny)).with_no_client_auth();
    let mut stream =
        TlsConnector::from(Arc::new(config)).connect(ServerName::try_from(host.to_owned())?, stream).await?;
    let chain = Chain(stream.get_ref().1.peer_certificates().ok_or("no certificate")?.to_vec());
    let _ = stream.shutdown().await;
    // A forwarded port passes the last bytes on only while it is being read.
    let _ =
        tokio::time::timeout(Duration::from_millis(500), tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    Ok(chain)
}

/// The point is to see the certificate, trusted or not. Nothing is sent over the connection.
#[derive(Debug)]
struct AcceptAny;

impl ServerCertVerifier for AcceptAny {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, KeyPair};

    use super::*;

    /// As cert-manager's self-signed issuer makes them for the providers: with no subject, and their own CA.
    fn self_signed() -> Chain {
        let mut params = CertificateParams::new(["web.ns.svc".into()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        Chain::decode(&BASE64_STANDARD.encode(params.self_signed(&KeyPair::generate().unwrap()).unwrap().pem()))
            .unwrap()
    }

    #[test]
    fn a_self_signed_certificate_is_trusted_by_itself_and_not_by_its_successor() {
        let (old, new) = (self_signed(), self_signed());
        assert!(old.is_issued_by(Some(&old), "web.ns.svc") && old.names("web.ns.svc") && !old.names("other.ns.svc"));
        assert!(!old.is_issued_by(Some(&new), "web.ns.svc"));
    }

    #[test]
    fn a_placeholder_bundle_trusts_nothing() {
        assert!(!self_signed().is_issued_by(Chain::decode("Cg==").as_ref(), "web.ns.svc"));
    }
}
