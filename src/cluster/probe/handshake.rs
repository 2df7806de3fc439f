//! Makes a TLS handshake with a webhook server, to see which certificate it serves. No request is sent.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use kube::{Api, Client};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::CertificateChain;
use crate::facts::NamespacedName;
use crate::util::text::root_error;
use crate::util::tls::provider;

const DEADLINE: Duration = Duration::from_secs(3);
const CLOSE_DEADLINE: Duration = Duration::from_millis(500);

/// The served certificate chain, or the error if the port refuses connections. `None` means that deflake itself could not
/// reach the server, which says nothing about the webhook.
pub(crate) type Handshake = Option<Result<CertificateChain, String>>;

/// Dials the Pod's IP address if one is given, and otherwise uses a port forward through the API server.
pub(super) async fn handshake_with_pod(
    client: &Client,
    pod: &NamespacedName,
    address: Option<IpAddr>,
    port: u16,
    host: &str,
) -> Handshake {
    if let Some(address) = address {
        return handshake_with((address, port), host).await;
    }
    let attempt = async {
        let pods = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
        let mut forwarder = AbortOnDrop(pods.portforward(&pod.name, &[port]).await.ok()?);
        let stream = forwarder.0.take_stream(port)?;
        let forwarding_error = forwarder.0.take_error(port)?;
        tokio::select! {
            Ok(chain) = read_certificate(stream, host) => Some(Ok(chain)),
            Some(error) = forwarding_error => {
                error.contains("connection refused").then(|| Err("connection refused".into()))
            }
            else => None,
        }
    };
    timeout(DEADLINE, attempt).await.ok()?
}

struct AbortOnDrop(Portforwarder);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) async fn handshake_with(address: impl ToSocketAddrs, host: &str) -> Handshake {
    let attempt = async {
        match TcpStream::connect(address).await {
            Ok(stream) => read_certificate(stream, host).await.ok().map(Ok),
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionRefused => Some(Err(root_error(&error))),
            Err(_) => None,
        }
    };
    timeout(DEADLINE, attempt).await.ok()?
}

/// Finishes the handshake and closes cleanly, so that the server logs no error.
async fn read_certificate(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    host: &str,
) -> Result<CertificateChain, Box<dyn std::error::Error + Send + Sync>> {
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AcceptAny))
        .with_no_client_auth();
    let server_name = ServerName::try_from(host.to_owned())?;
    let mut stream = TlsConnector::from(Arc::new(config)).connect(server_name, stream).await?;
    let (_, connection) = stream.get_ref();
    let chain = CertificateChain(connection.peer_certificates().ok_or("the server sent no certificate")?.to_vec());
    let _ = stream.shutdown().await;
    // A port forward delivers the closing bytes only while the stream is being read.
    let _ = timeout(CLOSE_DEADLINE, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
    Ok(chain)
}

/// Accepts every certificate, because the probe must see untrusted certificates too. No data is sent over the connection.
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
