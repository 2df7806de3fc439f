//! Extracts the inline credentials from an untrusted kubeconfig, which came from a Secret or a container, and builds a client
//! from them.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Uri;
use kube::{Client, Config};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::connect::client;

const HTTPS_PORT: u16 = 443;

/// The kubeconfig fields that are refused, and what each one names. With them, anyone who can write a kubeconfig Secret
/// could run a command as deflake, or make deflake send its own files to another server.
const REFUSED_FIELDS: [(&str, &str); 7] = [
    ("exec", "a command"),
    ("auth-provider", "an authentication plugin"),
    ("tokenFile", "a file"),
    ("client-certificate", "a file"),
    ("client-key", "a file"),
    ("certificate-authority", "a file"),
    ("proxy-url", "a proxy"),
];

/// No message quotes the kubeconfig, because it holds keys.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum CredentialsError {
    #[error(
        "its kubeconfig is refused, because it names {what} ({field}); only an inline server, CA, certificate, key and token are used"
    )]
    Refused { field: &'static str, what: &'static str },
    #[error("its kubeconfig is unusable: {0}")]
    Unusable(&'static str),
}

/// The outline of a kubeconfig. Its sections stay untyped, so that a refused field is noticed whatever its value.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct KubeconfigFile {
    current_context: Option<String>,
    contexts: Option<Vec<NamedEntry>>,
    clusters: Option<Vec<NamedEntry>>,
    users: Option<Vec<NamedEntry>>,
}

/// An entry of `contexts`, `clusters` or `users`. Only the field that belongs to its list is set.
#[derive(Default, Deserialize)]
#[serde(default)]
struct NamedEntry {
    name: Option<String>,
    context: Option<Context>,
    cluster: Option<Section>,
    user: Option<Section>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: Option<String>,
    user: Option<String>,
}

/// The settings of a cluster or of a user.
#[derive(Default, Deserialize)]
struct Section(Map<String, Value>);

impl Section {
    fn is_set(&self, field: &str) -> bool {
        self.0.get(field).is_some_and(|value| !value.is_null() && value != "")
    }

    fn string(&self, field: &str) -> Option<String> {
        self.0.get(field)?.as_str().filter(|text| !text.is_empty()).map(String::from)
    }
}

impl KubeconfigFile {
    /// Returns the cluster and the user of the current context, or of the only context.
    fn into_current(self) -> Result<(Section, Section), CredentialsError> {
        let find = |entries: Option<Vec<NamedEntry>>, name| entries?.into_iter().find(|entry| entry.name == name);
        let context = match self.contexts {
            Some(mut contexts) if contexts.len() == 1 => contexts.pop(),
            contexts => find(contexts, self.current_context),
        };
        let context = context.ok_or(CredentialsError::Unusable("it has no current context"))?;
        let context = context.context.unwrap_or_default();
        let cluster =
            find(self.clusters, context.cluster).ok_or(CredentialsError::Unusable("its context names no cluster"))?;
        let user = find(self.users, context.user).unwrap_or_default();
        Ok((cluster.cluster.unwrap_or_default(), user.user.unwrap_or_default()))
    }
}

/// The inline parts of a kubeconfig. Certificates and the key are base64, as in the file.
///
/// The field names are the stored form in the Secret `deflake-clusters`.
#[derive(Clone, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub(crate) struct Credentials {
    server: String,
    server_name: Option<String>,
    authority: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
    token: Option<String>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

impl Credentials {
    pub fn parse(kubeconfig: &[u8]) -> Result<Self, CredentialsError> {
        use CredentialsError::{Refused, Unusable};

        let yaml: Value = serde_saphyr::from_slice(kubeconfig).map_err(|_| Unusable("it is not YAML"))?;
        let file = KubeconfigFile::deserialize(yaml).map_err(|_| Unusable("it lacks the structure of a kubeconfig"))?;
        let (cluster, user) = file.into_current()?;
        for (field, what) in REFUSED_FIELDS {
            if cluster.is_set(field) || user.is_set(field) {
                return Err(Refused { field, what });
            }
        }

        let credentials = Self {
            server: cluster.string("server").unwrap_or_default(),
            server_name: cluster.string("tls-server-name"),
            authority: cluster.string("certificate-authority-data"),
            certificate: user.string("client-certificate-data"),
            key: user.string("client-key-data"),
            token: user.string("token"),
        };
        let (host, port) = credentials.address().ok_or(Unusable("its server is not an https URL"))?;
        credentials
            .client(&format!("{host}:{port}"))
            .ok_or(Unusable("its CA, certificate, key or token cannot be read"))?;
        Ok(credentials)
    }

    /// The server's host and port.
    pub fn address(&self) -> Option<(String, u16)> {
        let url = self.server.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("https"))?;
        Some((url.host()?.into(), url.port_u16().unwrap_or(HTTPS_PORT)))
    }

    /// Docker reuses addresses, so the CA is part of what tells clusters apart.
    pub fn is_same_cluster(&self, other: &Self) -> bool {
        (&self.server, &self.authority) == (&other.server, &other.authority)
    }

    /// Builds a client that dials `route` (`HOST:PORT`), and still expects the certificate of the kubeconfig's server.
    pub fn client(&self, route: &str) -> Option<Client> {
        let (host, _) = self.address()?;
        let path = self.server.parse::<Uri>().ok()?.path().to_owned();
        let mut config = Config::new(format!("https://{route}{path}").parse().ok()?);
        config.tls_server_name = Some(self.server_name.clone().unwrap_or_else(|| host.trim_matches(['[', ']']).into()));
        if let Some(authority) = &self.authority {
            config.root_cert = Some(decode_certificates(authority)?);
        }
        config.auth_info.client_certificate_data.clone_from(&self.certificate);
        config.auth_info.client_key_data = self.key.clone().map(Into::into);
        config.auth_info.token = self.token.clone().map(Into::into);
        // kube panics on a token that is not a valid header value.
        if self.token.as_ref().is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return None;
        }
        client(config).ok()
    }
}

/// Decodes PEM in base64 to DER. Returns `None` if there is no certificate, or if any certificate is malformed.
fn decode_certificates(base64: &str) -> Option<Vec<Vec<u8>>> {
    let pem = BASE64_STANDARD.decode(base64).ok()?;
    let mut certificates = Vec::new();
    for certificate in CertificateDer::pem_slice_iter(&pem) {
        certificates.push(certificate.ok()?.to_vec());
    }
    if certificates.is_empty() { None } else { Some(certificates) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{mutated, seeded};

    fn kubeconfig() -> Value {
        let authority = rcgen::generate_simple_self_signed(["ca".into()]).unwrap().cert.pem();
        json!({
            "current-context": "b",
            "contexts": [{"name": "a"}, {"name": "b", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://[::1]:6443", "certificate-authority-data": BASE64_STANDARD.encode(authority)}}],
            "users": [{"name": "u", "user": {"token": "s3cret"}}],
        })
    }

    fn parse(kubeconfig: &Value) -> Result<Credentials, CredentialsError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { Credentials::parse(kubeconfig.to_string().as_bytes()) })
    }

    #[test]
    fn inline_credentials_are_used_and_never_shown() {
        let credentials = parse(&kubeconfig()).unwrap();
        assert_eq!(credentials.address(), Some(("[::1]".into(), 6443)));
        assert!(!format!("{credentials:?}").contains("s3cret"));
    }

    #[test]
    fn commands_files_and_proxies_are_refused_by_name() {
        for (field, what) in REFUSED_FIELDS {
            let mut file = kubeconfig();
            let section = if matches!(field, "certificate-authority" | "proxy-url") {
                "/clusters/0/cluster"
            } else {
                "/users/0/user"
            };
            file.pointer_mut(section).unwrap()[field] = json!("/etc/passwd");
            assert_eq!(parse(&file), Err(CredentialsError::Refused { field, what }));
        }
    }

    #[test]
    fn a_token_is_never_sent_in_the_clear() {
        let mut file = kubeconfig();
        file["clusters"][0]["cluster"]["server"] = json!("http://127.0.0.1:6443");
        assert_eq!(parse(&file), Err(CredentialsError::Unusable("its server is not an https URL")));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_damaged_kubeconfig_gives_credentials_or_an_error_without_its_token(file in mutated(kubeconfig())) {
            match parse(&file) {
                Ok(credentials) => prop_assert!(credentials.address().is_some()),
                Err(error) => prop_assert!(!error.to_string().contains("s3cret")),
            }
        }
    }
}
