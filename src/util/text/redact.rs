//! Redacts credentials in any text. It recognises them by their format, by the name of their field, and inside base64.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use regex::{Captures, Regex};

use super::credential_names::hide_named_values;
use super::pattern;

pub(crate) const REDACTED: &str = "[redacted]";

/// The formats of credentials. Each match is redacted, except for its first group and its group `tail`.
static CREDENTIAL_FORMATS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        // A private key in PEM, and the body of one whose first line was cut away.
        r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.*?(?:-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|\z)",
        r"()(?:[A-Za-z0-9+/=]{16,}(?:\s|\\+[rn])+)+(?:[A-Za-z0-9+/=]+(?:\s|\\+[rn])+)?-----END [A-Z ]*PRIVATE KEY-----",
        // A JWT.
        r"()eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
        // HTTP headers.
        r#"((?i-u:authorization)\\*["']?(?::|=) *\[?\\*["']?(?i-u:bearer|basic|token|apikey|negotiate|digest) )[^\s"'\\\[\]]+"#,
        r"((?i-u:\b(?:bearer|basic)) )[A-Za-z0-9._~+/=-]{16,}",
        // A URL's password, which may itself have an @, and a token in the place of its user.
        r#"(://[^/\s:@"]*:)[^/\s"]+(?<tail>@)"#,
        r"(://)[A-Za-z0-9_.~-]{16,}(?<tail>@)",
        // Short options, such as `login -p` and `curl -u`, that take a password only in certain commands.
        r#"((?-u:\b)(?:login|sshpass)(?: [^\s|;&]+){0,12}? -p[ =]?)(?:'[^']*'|"[^"]*"|[^\s"'\\-][^\s"'\\]*)"#,
        r#"( (?:-u ?|--(?:user|creds|src-creds|dest-creds|proxy-user)[ =])["']?[A-Za-z][^\s:"']*:)[^\s"'\\]{4,}"#,
        // An XML element, as in the responses of AWS and vSphere.
        r"(<[A-Za-z0-9:_-]*(?i-u:password|secret|token|(?:access|api|private)key)>)[^<]+(?<tail></|\z)",
        // kubeadm prints the key that decrypts the cluster's CA keys on a line of its own.
        r"((?i-u:certificate key):(?:\s|\\+n)*)[0-9a-f]{32,}",
        // Tokens that their issuers mark with a prefix.
        concat!(
            r"()(?-u:\b)(?:gh[pousr]_|github_pat_|glpat-|xox[abprs]-|dckr_(?:pat|oat)_|do[opr]_v1_|npm_|pypi-AgE|hv[sb]\.|",
            r"AIza|ya29\.|GOCSPX-|gAAAAA|tskey-|sha256~)[A-Za-z0-9_.=-]{16,}",
        ),
        r"()(?-u:\b)(?:AKIA|ASIA)[A-Z0-9]{16}(?-u:\b)",
        r"()[A-Za-z0-9_~.]{3}[0-9]Q~[A-Za-z0-9_~.-]{31,}",
        r"(hooks\.slack\.com/(?:services|workflows)/)[A-Za-z0-9/_-]+",
        r#"((?-u:\b)K10[0-9a-f]{16,}::)[^\s"'\\]+"#,
        // PEM and kubeconfigs in base64, even if they were truncated, and keys in DER.
        r"()(?-u:\b)(?:LS0tLS1CRUdJT|YXBpVmVyc2lvbj|MII[A-Za-z0-9+/]{40})[A-Za-z0-9+/=]*",
        // A Secret's data is bytes, which Go prints as numbers and Gomega as a string.
        r"(\[)(?:[0-9]{2,3},? ){15,}[0-9, ]*",
        r"(\[\](?:byte|uint8)\{)(?:0x[0-9a-f]{1,2},? ?){8,}",
        r#"(<\[\]uint8 \| len:[0-9]+, cap:[0-9]+>: "?)[^\s"]{8,}(?<tail>"|,?\s*$|,\s)"#,
        // A kubeadm bootstrap token. Its first half is a public ID.
        r#"((?-u:\b)[a-z0-9]{6}\.)[a-z0-9]{16}(?<tail>[\s"',:;)\]\\]|\.?\z)"#,
    ]
    .into_iter()
    .map(pattern)
    .collect()
});

static BASE64: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z0-9+/]{20,}={0,2}"));
/// The length of one line of wrapped base64. Encoded text this long is taken for part of a file, which may be secret.
const ENCODED_FILE_LENGTH: usize = 60;
/// No name or path goes on for this long without a dot, a hyphen or a space.
const LONGER_THAN_ANY_NAME: usize = 200;
/// How gzip data starts in base64.
const GZIP_PREFIX: &str = "H4sI";
/// Base64 encodes three bytes as a group of this many characters.
const BASE64_GROUP: usize = 4;

/// Hides keys, tokens and passwords.
pub(crate) fn redact(text: &str) -> String {
    static REPLACEMENT: LazyLock<String> = LazyLock::new(|| format!("${{1}}{REDACTED}${{tail}}"));
    let mut text = hide_named_values(text);
    // Few texts hold a credential, and `is_match` costs far less than a replacement that finds nothing.
    for format in CREDENTIAL_FORMATS.iter() {
        if format.is_match(&text) {
            text = format.replace_all(&text, REPLACEMENT.as_str()).into_owned();
        }
    }
    if !BASE64.is_match(&text) {
        return text;
    }
    let hide_if_secret = |run: &Captures<'_>| if may_encode_a_secret(&run[0]) { REDACTED } else { &run[0] }.to_owned();
    BASE64.replace_all(&text, hide_if_secret).into_owned()
}

/// Whether a run of base64 characters may encode a secret.
fn may_encode_a_secret(run: &str) -> bool {
    let run = run.trim_end_matches('=');
    // Base64 mixes upper and lower case. Hexadecimal digests and IDs do not.
    if !(run.contains(|c: char| c.is_ascii_uppercase()) && run.contains(|c: char| c.is_ascii_lowercase())) {
        return false;
    }
    if run.len() >= LONGER_THAN_ANY_NAME || run.starts_with(GZIP_PREFIX) {
        return true;
    }
    // The run may have lost its start, or gained the letter of an escape such as \n, so try every alignment.
    let mut decodings = (0..BASE64_GROUP).filter_map(|skipped| decoded_text(&run[skipped..]));
    decodings.any(|text| run.len() >= ENCODED_FILE_LENGTH || text.contains("PRIVATE KEY") || redact(&text) != text)
}

/// Decodes base64, and returns the result if it is printable text.
fn decoded_text(base64: &str) -> Option<String> {
    let whole_groups = &base64[..base64.len() / BASE64_GROUP * BASE64_GROUP];
    let text = String::from_utf8(BASE64_STANDARD_NO_PAD.decode(whole_groups).ok()?).ok()?;
    text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace()).then_some(text)
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn hides_a_credential_and_keeps_the_text_around_it() {
        // The text between « and » must be hidden, and nothing else.
        for marked in [
            "GET https://user:«hunter2»@host/v2",
            "GET https://bob:«p@ss»@host/v2 as bob@example.com",
            "https://«0123456789abcdef»@example.com --password «hunter22»",
            "/blob?X-Amz-Signature=«abc123»&x=1",
            "/v1/images?key=«AIzaSy0123456789abcdefghij»&alt=json",
            "Authorization: Bearer «abcdefghijklmnop123»",
            "map[Authorization:[token «t0ps3cret»]]",
            "map[X-Auth-Token:[«abc123def»] Accept:[*/*]]",
            "Cookie: «session=abc123def456»",
            "jwt «eyJhbGciOiJSUzI1.eyJpc3MiOiJrdWJl.c2ln» end",
            "join --token «abcdef.0123456789abcdef» --discovery-token-ca-cert-hash sha256:0a1b",
            "token abcdef.«0123456789abcdef» expired",
            "token: «kubeconfig-user-ab12c:0123456789abcdef» refused",
            r#"{"password":"«hunter2»","user":"a"}"#,
            r#"{"password": "«two \"quoted\" words»", "user": "a"}"#,
            r#"err="body: {\\\"password\\\":\\\"«hunter2»\\\"}" next"#,
            "{'client_secret': '«a b»', 'id': 1}",
            "{Username:admin Password:«hunter2»}",
            "VSPHERE_PASSWORD='«pass phrase»' VSPHERE_USER=ci",
            "GOVC_PASSWORD=«a&b;c» make",
            "AWS_SECRET_ACCESS_KEY=«a/b» AZURE_CLIENT_SECRET: «c~de»",
            "AZURE_CLIENT_SECRET_B64=«c2VjcmV0» CLOUD_YAML_B64=«e30K»",
            "AccountName=a;AccountKey=«0123abcd==»",
            "secret: «0123456789abcdefXYZ»",
            r#"{"name":"DB_PASSWORD","value":"«hunter2»"}"#,
            "EnvVar{Name:API_TOKEN,Value:«hunter2»,ValueFrom:nil}",
            "- name: HCLOUD_TOKEN\n  value: «hunter2»\n- name: REGION\n  value: fsn1",
            r#"{"auth":"«Ym9iOmh1bnRlcjIwMDA=»"}"#,
            "helm registry login -u bob -p «hunter2» reg.test",
            "az login --client-secret «a~bcdefgh» --tenant t",
            "curl -sS -u bob:«hunter2» https://reg.test",
            "as «ghp_0123456789abcdefghij» or «dckr_pat_0123456789abcdefghij» or «ya29.0123456789abcdefghij»",
            "POST https://hooks.slack.com/services/«T0/B0/0123456789»",
            "tls.key: «LS0tLS1CRUdJTiBSU0EgUFJJVkFURQ==»",
            "value: [«97 112 105 86 101 114 115 105 111 110 58 32 118 49 10 99»]",
            r#"<[]uint8 | len:9, cap:9>: "«hunter222»" to equal"#,
            "<AccessKeyId>a</AccessKeyId><SecretAccessKey>«u8j/zP+d»</SecretAccessKey><ns:password>«a b»</ns:password>",
            "aws configure set aws_secret_access_key «Ac9QeWJKY40uvSwMFLZD» --profile ci",
            "[upload-certs] Using certificate key:\n«7d26934b484e73cf575dcad6ba2b0aee»\n[mark-control-plane]",
            r#"Set-Cookie: «soap_session="f09e2e8c662248b4"»; Path=/"#,
            "vmware-api-session-id: «c36098b2cc2bd818319478da6bd0c621»",
            "stringData:\n  password: |\n    «one line\n    another»\n  username: ci",
            r#"body="password: |-\n  «hunter2»\nusername: ci""#,
            "a «-----BEGIN RSA PRIVATE KEY-----\nMIIE»",
            "…«AQEAxq1p0aZk3Jd8LmN0\nc2Vj\n-----END RSA PRIVATE KEY-----» b",
        ] {
            let expected = pattern("(?s)«.*?»").replace_all(marked, REDACTED);
            assert_eq!(redact(&marked.replace(['«', '»'], "")), expected);
            assert_eq!(redact(&expected), expected, "a second pass changes nothing");
        }
    }

    #[test]
    fn keeps_ordinary_errors_whole() {
        for text in [
            "failed to fetch anonymous token: unexpected status: 403 Forbidden",
            r#"Post "https://capi-webhook-service.capi-system.svc:443/mutate?timeout=10s": connection refused"#,
            "registry.test:5000/app@sha256:3f5a0c1e9b7d4f2a8c6e0b1d3f5a7c9e2b4d6f8a0c1e3b5d7f9a2c4e6b8d0f1a",
            r#""Reconciler error" Secret="quick-start-a1b2c3/quick-start-x9y8z7-kubeconfig" reconcileID="9f6c1f0e-3b1a-4c8e-9d55-0a7e2f4b6c11""#,
            r#"failed to get secret: secrets "capd-webhook-service-cert" not found"#,
            "secret: capi-kubeadm-control-plane-webhook-service-cert, secretName: ca",
            "Pod capi-kubeadm-control-plane-controller-manager-5d9c7b6f48-x2x9k has automountServiceAccountToken=true",
            "tolerations: key=node-role.kubernetes.io/control-plane, authorization: denied by RBAC",
            "TestReconcileMachinePoolInfrastructureV1Beta2ConditionsWhenTheClusterIsPausedAgain",
            "/var/lib/kubelet/pods/9f6c1f0e/volumes/kubernetes/Network/virtualNetworks/subnets/controlPlaneSubnet1",
            "the password authentication failed, and HCLOUD_TOKEN environment-variable is unset",
            "docker run -u 1000:1000 -p 127.0.0.1:6443:6443 --password-stdin && mkdir -p /etc/kubernetes",
            r#"<[]uint8 | len:18, cap:24>: "connection refused""#,
        ] {
            assert_eq!(redact(text), text);
        }
    }

    /// CAPD logs a failed machine's cloud-config in base64, and a key may start at any offset in it.
    #[test]
    fn hides_a_file_in_base64_wherever_it_was_cut() {
        let file = "## template: jinja\n#cloud-config\nwrite_files:\n- content: |\n    -----BEGIN RSA PRIVATE KEY-----\n    MIIE";
        let encoded = BASE64_STANDARD.encode(file);
        for cut in 0..8 {
            assert_eq!(redact(&format!("data=\"{}\" x", &encoded[cut..])), "data=\"[redacted]\" x");
        }
        assert_eq!(redact(&BASE64_STANDARD.encode("password: hunter22")), REDACTED);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_quoted_password_never_shows(before in "[ -~é]{0,20}", password in "[ -~é]{0,20}", layers in 0..3) {
            let mut text = serde_json::json!({"password": format!("{password}Zq9")}).to_string();
            for _ in 0..layers {
                text = serde_json::json!(text).to_string();
            }
            let redacted = redact(&format!("{before} {text}"));
            prop_assert!(!redacted.contains("Zq9"), "{}", redacted);
        }
    }
}
