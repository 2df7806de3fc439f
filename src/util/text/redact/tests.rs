//! Every credential here is made up.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use proptest::prelude::*;

use super::*;
use crate::testing::seeded;
use crate::util::text::pattern;
use crate::util::text::prefix::SAMPLE_PREFIXES;

#[test]
fn hides_a_credential_and_keeps_the_text_around_it() {
    // The text between « and » must be hidden, and nothing else.
    for marked in [
        "GET https://user:«hunter2»@host/v2",
        "GET https://bob:«p@ss»@host/v2 as bob@example.com",
        "GET https://bob:«1a/b+c»@host/v2",
        "GCP_CREDENTIALS_FILE_CONTENT=«hunter2» DB_PASSWORD_FILE_CONTENTS=«hunter2» TLS_KEY_FILE_CONTENT=«hunter2» make",
        r#"~ password = "«hunter2»" -> "«hunter3»" # forces replacement"#,
        r#"api_key: «hunter2» => «hunter3», client_secret="«hunter2»" to "«hunter3»" now"#,
        r"DB_PASSWORD=«correct\ horse\ battery» make",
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
        "stringData:\n  password: |\n    «one line»\n    «another»\n  username: «ci»",
        r#"body="password: |-\n  «hunter2»\nusername: ci""#,
        "a -----BEGIN RSA PRIVATE KEY-----\n«MIIE»",
        "…«AQEAxq1p0aZk3Jd8LmN0»\n«c2Vj»\n-----END RSA PRIVATE KEY----- b",
        "token: «hunter»\nsecret: «abc»",
        "logging in with token: «abc123» failed",
        "{User:bob Token:«hunter»}",
        "failed with token: «hunter»\nlogin with password: «abc»",
        r#"secret=«my-dark-horse» {"secret":"«my-dark-horse»"}"#,
        "using password «hunter2» and token «Zk3jd8s7Hq2Lm9Xw4Tb6» now",
        "  password: «correct horse» # for CI\n  user: ci",
        "PASSWORD=«ab\"cd123» make",
        "password: «{hunter22»}",
        "PASSWORD_ADMIN=«hunter2» SECRET_KEY_BASE=«0a1b2c» adminPassword1: «hunter2»",
        "secretValue: «hunter2»\ndbPass: «hunter2»\nCLIENT_SECRET (string): «hunter2»",
        r#"{"value":"«hunter2»","name":"DB_PASSWORD"} root:«hunter2»@tcp(db:3306)/shop"#,
        r#"tokenString=«hunter2» dbPwd=«hunter2» LICENSE_KEY=«hunter2» GOVC_URL=admin:«hunter2»@vc, the password is "«hunter2»""#,
        "pass: «Hunter2»\ntokens: [«Hunter2»]",
        "mysql -uroot -p«hunter2» shop",
        "Cookie: «a=hunter2; b=hunter3»",
        "Server=db;Pwd=«hunter2» pass=«hunter2»",
        "password=\"«cut off»\nE0304 05:06:07.000000 1 a.go:1] \"command failed\" err=\"no swap\"",
        "password: \"«folded over»\n  «two lines»\"\nuser: \"a\"",
        "password: '«it''s»' next",
        r#"args: ["--password", "«hunter2»", "--v", "2"]"#,
        "args:\n- --token\n- «hunter2»\n- --v=2",
        "login --password \\\n  «hunter2» \\\n  --user a",
        "os.environ['DB_PASSWORD'] = '«hunter2»'",
        r#"<Password xsi:type="string"><![CDATA[«hunter2»]]></Password>"#,
        "apiVersion: v1\ndata:\n  a: «YQ==»\n  empty:\n  b: «Yg==»\nkind: Secret\nmetadata:\n  name: s\n---\ndata:\n  c: d\nkind: ConfigMap",
        r#"body="{\"kind\":\"Secret\",\"data\":{\"a\":\"«YQ»\",\"b\":\"«Yg»\"},\"type\":\"Opaque\"}" next"#,
        r#"{"kind": <string>"Secret", "stringData": <map[string]interface {} | len:1>{"a": <string>"«b c»"}, "x": "y"}"#,
        "<*v1.Secret | 0xc000>: {\n  Data: {\n    \"a\": \"«b»\",\n  },\n  Type: \"Opaque\",\n}",
        "&Secret{ObjectMeta:{s},Data:map[string][]byte{a: [«104 105»],},Type:Opaque,}",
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
        "GET https://registry.test:5000/v2/app@sha256:3f5a or https://[::1]:6443/users/bob@example.com",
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
        "failed to get token: EOF, failed to verify signature: x509: unknown authority, cannot refresh token: 401 Unauthorized",
        "+ echo 'Enter password: '\nkubelet: \"command failed\" err=\"unknown flag: '--bogus'\"",
        "+ read -p 'Password: ' -s && echo 'done'",
        "Enter password:\nE0304 05:06:07.000000 1 a.go:1] \"command failed\" err=\"no swap\"",
        "+ grep -q -- \"-----BEGIN RSA PRIVATE KEY-----\" /etc/kubernetes/pki/sa.key\nkubelet failed to start\n",
        "password:\n  secretKeyRef:\n    name: db\nDB_PASSWORD=\nDB_USER=ci",
        "secret:\n  secretName: ca\nkind: Secret\nmetadata:\n  name: ca",
        "failed to get token: AADSTS7000215: Invalid client secret; cannot fetch token: invalid_grant",
        "cannot read password: context deadline exceeded, flag --password is required, passwordFile=/etc/pw",
        "--- PASS: TestA (0.00s) PWD=/src pass=3 failed to list *core.Secret: unable to transform key",
        r#"Secret={"name":"ca","namespace":"e2e"}"#,
        "3f5a0c1e9b7d4f2a8c6e0b1d3f5a7c9e2b4d6f8a0c1e3b5d7f9a2c4e6b8d0f1a\nDone",
    ] {
        assert_eq!(redact(text), text);
    }
}

/// CAPD logs a failed machine's cloud-config in base64, and a key may start at any offset in it.
#[test]
fn hides_a_file_in_base64_wherever_it_was_cut() {
    let file =
        "## template: jinja\n#cloud-config\nwrite_files:\n- content: |\n    -----BEGIN RSA PRIVATE KEY-----\n    MIIE";
    let encoded = BASE64_STANDARD.encode(file);
    for cut in 0..8 {
        assert_eq!(redact(&format!("data=\"{}\" x", &encoded[cut..])), "data=\"[redacted]\" x");
    }
    assert_eq!(redact(&BASE64_STANDARD.encode("password: hunter22")), REDACTED);
}

const NAMES: [&str; 9] = [
    "password",
    "DB_PASSWORD",
    "aws_secret_access_key",
    "clientSecret",
    "api-key",
    "token",
    "HCLOUD_TOKEN",
    "Passphrase",
    "privateKey",
];
/// How a value is written, with `V` in its place.
const VALUES: [&str; 19] = [
    "V",
    r#""V""#,
    "'V'",
    "`V`",
    "[V]",
    "b'V'",
    r#"&"V""#,
    r#"<string>"V""#,
    "<string>: V",
    r#"<[]uint8 | len:9, cap:9>: "V""#,
    r#"[]uint8("V")"#,
    r#"string("V")"#,
    r#"ptr.To("V")"#,
    r#"(string) (len=9) "V""#,
    r#"(*string)(0xc000123456)((len=9) "V")"#,
    "!!binary V",
    "|\n    V",
    ">-\n    V",
    "<\n\tV\n >",
];
const NEXT_LINE: &str = r#"E0304 05:06:07.000000 1 a.go:1] "command failed" err="unknown flag: '--bogus'""#;

/// What happens to text that is quoted inside other text.
#[derive(Clone, Copy, Debug)]
enum Escape {
    String,
    /// As Go's JSON encoder does, which also escapes `<`, `>` and `&`.
    GoJson,
    Xml,
}

impl Escape {
    fn apply(self, text: &str) -> String {
        let in_a_string = serde_json::json!(text).to_string();
        match self {
            Self::String => format!("body={in_a_string}"),
            Self::GoJson => format!("body={}", in_a_string.replace('<', "\\u003c").replace('>', "\\u003e")),
            Self::Xml => {
                text.replace('"', "&#34;").replace('\'', "&#39;").replace('\n', "&#xA;").replace('\t', "&#x9;")
            }
        }
    }
}

fn escapes() -> impl Strategy<Value = Vec<Escape>> {
    let strings = prop::collection::vec(prop::sample::select(&[Escape::String, Escape::GoJson][..]), 0..3);
    prop_oneof![4 => strings, 1 => Just(vec![Escape::Xml])]
}

/// The text as a log has it, with a prefix before each line and an unrelated error after it.
fn logged(text: &str, escapes: &[Escape], prefix: &str) -> String {
    let whole = escapes.iter().fold(text.to_owned(), |text, escape| escape.apply(&text));
    whole.lines().chain([NEXT_LINE]).flat_map(|line| [prefix, line, "\n"]).collect()
}

fn prefix() -> impl Strategy<Value = &'static str> {
    prop::sample::select([&["", "", "", "I0304 05:06:07.000000       1 a.go:1] "][..], &SAMPLE_PREFIXES].concat())
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 4000, ..seeded() })]

    #[test]
    fn a_named_credential_goes_and_nothing_else_does(
        name in prop::sample::select(&NAMES[..]),
        quote in "[\"']?",
        separator in r"[ \t]{0,3}(:|=|:=|=>)([ \t]{0,3}|\n {0,4})",
        form in prop::sample::select(&VALUES[..]),
        secret in "Zq[0-9][A-Za-z0-9_@!/+.-]{0,16}x",
        escapes in escapes(),
        prefix in prefix(),
    ) {
        prop_assume!(!(separator.ends_with('=') && form.starts_with('>')));
        let with = |value: &str| logged(&format!("{quote}{name}{quote}{separator}{}", form.replace('V', value)), &escapes, prefix);
        prop_assert_eq!(redact(&with(&secret)), with(REDACTED));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_line_of_a_private_key_shows_wherever_it_is_cut(
        key in prop::collection::vec(any::<u8>(), 400..500), cut_before in 0usize..3, cut_after in 0usize..3, prefix in prefix(),
    ) {
        let encoded = BASE64_STANDARD.encode(key);
        let body: Vec<_> = encoded.as_bytes().chunks(64).map(|line| str::from_utf8(line).unwrap()).collect();
        let pem = [&["-----BEGIN RSA PRIVATE KEY-----"][..], &body, &["-----END RSA PRIVATE KEY-----"]].concat();
        let kept = &pem[cut_before..pem.len() - cut_after];
        let hidden: Vec<_> = kept.iter().map(|line| if line.starts_with("-----") { line } else { REDACTED }).collect();
        prop_assert_eq!(redact(&logged(&kept.join("\n"), &[], prefix)), logged(&hidden.join("\n"), &[], prefix));
    }

    #[test]
    fn every_line_stays_whatever_is_left_open(
        text in r#"(password|token|stringData|kind: Secret|-----BEGIN PRIVATE KEY-----|<secret>|[:="'\[{<|\\ \n]|é|Zq9){0,12}"#,
    ) {
        let redacted = redact(&format!("{text}\n{NEXT_LINE}\n{NEXT_LINE}\n"));
        prop_assert_eq!(redacted.matches('\n').count(), text.matches('\n').count() + 3);
        prop_assert!(redacted.ends_with(&format!("\n{NEXT_LINE}\n")), "{}", redacted);
    }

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
