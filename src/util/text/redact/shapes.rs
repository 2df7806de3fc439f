//! Finds the credentials that can be told by their own form: private keys, tokens with a known prefix, and what base64 hides.

use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use regex::Regex;

use super::REDACTED;
use super::value::LINE_BREAK;
use crate::util::text::pattern;

/// The formats of credentials. Each match is a credential, except for its first group and its group `tail`.
static CREDENTIAL_FORMATS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        // A JWT.
        r"()eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
        // HTTP headers.
        r#"((?i-u:authorization)\\*["']?\s*[:=]\s*(?:<?\[?\]?string[^"'\n]{0,24})?\[?\\*["']?(?i-u:bearer|basic|token|apikey|negotiate|digest) +)[^\s"'\\\[\]]+"#,
        r"((?i-u:\b(?:bearer|basic)) )[A-Za-z0-9._~+/=-]{16,}",
        // A URL's password, which may itself have an @, and a token in the place of its user.
        r#"(://[^/\s:@"]*:)[^/\s"]+(?<tail>@)"#,
        // With a slash in it, a password differs from a port and a path only in not starting with a number.
        r#"(://[^/\s:@"\[]+:)[0-9]*[^/\s"0-9][^/\s"@]*/[^\s"@]*(?<tail>@)"#,
        r"(://)[A-Za-z0-9_.~-]{16,}(?<tail>@)",
        // The same with no scheme, as govc takes it.
        r#"((?i-u:_url)=["']?[A-Za-z][\w.@-]*:)[^/\s"]+(?<tail>@)"#,
        // A sentence that quotes the value.
        r#"((?i-u:password|token) (?:is|was) \\*")[^"\\\n]+"#,
        // The address of a MySQL server, as Go's driver takes it.
        r#"([A-Za-z0-9_]:)[^\s:/"]+(?<tail>@(?:tcp|unix)\()"#,
        // A container's `env` entry with its value before its name.
        r#"(\\*"value\\*": ?\\*")[^"\\]+(?<tail>\\*", ?\\*"name\\*": ?\\*"\w*(?i-u:password|token|secret|_key)\\*")"#,
        // Every cookie of a request.
        r#"((?-u:\b)Cookie: )[^\s;="\\]+=[^\s;"\\]+(?:; [^\s;="\\]+=[^\s;"\\]+)+"#,
        // Short options, such as `login -p` and `curl -u`, that take a password only in certain commands.
        r#"((?-u:\b)(?:login|sshpass|mysql)(?: [^\s|;&]+){0,12}? -p[ =]?)(?:'[^'\n]*'|"[^"\n]*"|[^\s"'\\-][^\s"'\\]*)"#,
        r#"( (?:-u ?|--(?:user|creds|src-creds|dest-creds|proxy-user)[ =])["']?[A-Za-z][^\s:"']*:)[^\s"'\\]{4,}"#,
        // An XML element, as in the responses of AWS and vSphere.
        r"(<[A-Za-z0-9:_-]*(?i-u:password|secret|token|(?:access|api|private)key)(?: [^<>]{0,80})?>\s*(?:<!\[CDATA\[)?)[^<\n]+?(?<tail>(?:\]\]>)?\s*</|\z)",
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
const PEM_LINE: usize = 64;
/// How gzip data starts in base64.
const GZIP_PREFIX: &str = "H4sI";
/// Base64 encodes three bytes as a group of this many characters.
const BASE64_GROUP: usize = 4;

/// The body of a PEM block, in the first group. A script may print a header and no key, so only what can be a key's lines counts.
static PEM_BODIES: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} [A-Z ]*PRIVATE KEY[A-Z ]*-----"));
    // Lines may be indented, joined by spaces, or each a string of its own.
    let gap = format!(r#"(?:{LINE_BREAK}|\\+t|\\*"|[ \t',])"#);
    let (line, whole_line) = ("[A-Za-z0-9+/=]+", "[A-Za-z0-9+/=]{16,}");
    let last_line = format!(r#"(?:{gap}*{LINE_BREAK}{gap}*({line})(?:{LINE_BREAK}|\\*"|$))"#);
    let encryption = format!(r"(?:{gap}+(?:Proc-Type|DEK-Info): [\w,-]+)*");
    [
        format!("{begin}{encryption}{gap}*({line}(?:{gap}+{line})*){gap}*{end}"),
        // The end is cut off.
        format!("{begin}{encryption}(?:{gap}*([A-Za-z0-9+/=]{{40,}}(?:{gap}+{whole_line})*){last_line}?|{last_line})"),
        // The start is cut off.
        format!("({whole_line}(?:{gap}+{whole_line})*(?:{gap}+{line})?){gap}+{end}"),
        // Both are, which leaves only whole lines.
        format!(r"(?mR)^[ \t]*((?:[A-Za-z0-9+/]{{{PEM_LINE}}}\s*\n[ \t]*)*[A-Za-z0-9+/]{{{PEM_LINE}}}(?:\s*\n[ \t]*{line})?)[ \t]*$"),
    ]
    .map(|source| pattern(&source))
});

pub(super) fn find(text: &str, found: &mut Vec<Range<usize>>) {
    // Few texts hold a credential, and `is_match` costs far less than a search for groups that finds nothing.
    for format in CREDENTIAL_FORMATS.iter().filter(|format| format.is_match(text)) {
        for credential in format.captures_iter(text) {
            let whole = credential.get_match();
            let start = credential.get(1).map_or(whole.start(), |kept| kept.end());
            let end = credential.name("tail").map_or(whole.end(), |kept| kept.start());
            found.extend(Some(start..end).filter(|range| !text[range.clone()].contains(REDACTED)));
        }
    }
    let mut runs = BASE64.find_iter(text).peekable();
    if runs.peek().is_some() || text.contains("PRIVATE KEY") {
        find_pem_bodies(text, found);
    }
    found.extend(runs.filter(|run| may_encode_a_secret(run.as_str())).map(|run| run.range()));
}

fn find_pem_bodies(text: &str, found: &mut Vec<Range<usize>>) {
    for block in PEM_BODIES.iter().filter(|body| body.is_match(text)).flat_map(|body| body.captures_iter(text)) {
        // Container IDs and digests are as long as a line of PEM.
        if block[0].contains("-----")
            || block[0].split_whitespace().any(|line| line.len() == PEM_LINE && has_both_cases(line))
        {
            found.extend(block.iter().skip(1).flatten().map(|lines| lines.range()));
        }
    }
}

/// Base64 mixes upper and lower case. Hexadecimal digests and IDs do not.
fn has_both_cases(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_uppercase()) && text.contains(|c: char| c.is_ascii_lowercase())
}

/// Whether a run of base64 characters may encode a secret.
fn may_encode_a_secret(run: &str) -> bool {
    let run = run.trim_end_matches('=');
    if !has_both_cases(run) {
        return false;
    }
    if run.len() >= LONGER_THAN_ANY_NAME || run.starts_with(GZIP_PREFIX) {
        return true;
    }
    // The run may have lost its start, or gained the letter of an escape such as \n, so try every alignment.
    let mut decodings = (0..BASE64_GROUP).filter_map(|skipped| decoded_text(&run[skipped..]));
    decodings
        .any(|text| run.len() >= ENCODED_FILE_LENGTH || text.contains("PRIVATE KEY") || super::redact(&text) != text)
}

/// Decodes base64, and returns the result if it is printable text.
fn decoded_text(base64: &str) -> Option<String> {
    let whole_groups = &base64[..base64.len() / BASE64_GROUP * BASE64_GROUP];
    let text = String::from_utf8(BASE64_STANDARD_NO_PAD.decode(whole_groups).ok()?).ok()?;
    text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace()).then_some(text)
}
