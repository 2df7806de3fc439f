//! Hides the value of a field, variable, header or flag whose name says that it is a credential.

use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{REDACTED, pattern};

/// Matches the end of a credential's name, and the separator between the name and its value.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i-u)(?<flag>--[a-z-]*?)?(?:",
        // Names that always mean a credential.
        r"(?<certain>(?:password|passwd|passphrase|_pass|_pwd|[a-z0-9]_(?:token|secret|credentials?)|client-?secret|",
        r"(?:api|access|account|secret|encryption|shared|ssh[_-]private)[_-]?key)(?:[_-]?(?:b64|base64|data))?|",
        r"_b64|_base64|key-data)|",
        // Names that can also end a clause of an error message, as in "failed to fetch token: unexpected status".
        r#"(?<ambiguous>token|secret|credentials?|signature|cookie|session[_-]?(?:id|key)|"auth|(?:certificate|private)[_-]?key)|"#,
        // Names that mean a credential only in a URL's query.
        r"(?<parameter>[?&](?:sig|key)))",
        // The group `pair` matches a container's `env` entry, which has the name and the value in two fields.
        r#"(?<separator>\\*["']?(?:(?<pair>(?:[,\s]|\\+n)+\\*["']?value\\*["']?: *)|: *|=| = )| )"#,
    ))
});
/// Matches the name of a Kubernetes object. Cluster API logs `Secret="namespace/name"`, and a diagnosis needs that name.
static OBJECT_NAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[a-z0-9./-]*(?:[/-][a-z]*[g-z][a-z]{2,}|^[a-z]*[g-z][a-z]{2,}[/-])[a-z0-9./-]*$"));

/// Matches the start of a YAML block scalar, up to its first word. A log may have escaped the line break.
static BLOCK_HEADER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[|>][+-]?(?:\r?\n|\\+n)? +"));

/// A bare value is one with no quotes or brackets around it. A bare value shorter than this may be a word of an error message.
const SHORTEST_BARE_TOKEN: usize = 16;
/// After a name that always means a credential, only a word as short as "is" or "not" is taken for part of a sentence.
const SHORTEST_BARE_PASSWORD: usize = 4;
/// The length of the longest `namespace/name`.
const LONGEST_OBJECT_NAME: usize = 63 + 1 + 253;

pub(super) fn hide_named_values(text: &str) -> String {
    let mut redacted = String::with_capacity(text.len());
    let mut copied = 0;
    let mut searched = 0;
    while let Some(name) = NAME.captures_at(text, searched) {
        searched = name.get_match().end();
        if let Some(value) = credential_after(text, &name) {
            redacted.push_str(&text[copied..value.start]);
            redacted.push_str(REDACTED);
            copied = value.end;
            searched = value.end;
        }
    }
    redacted + &text[copied..]
}

/// The range of the value that follows a match of `NAME`, unless the value is clearly not a credential.
fn credential_after(text: &str, name: &Captures<'_>) -> Option<Range<usize>> {
    let has = |group: &str| name.name(group).is_some();
    let start = name.get_match().end();
    let separator = &name["separator"];
    let rest = &text[start..];
    let is_hidden =
        rest.starts_with(REDACTED) || rest.strip_prefix('[').is_some_and(|inside| inside.starts_with(REDACTED));
    let is_argument = if has("flag") { !rest.starts_with('-') } else { has("certain") && starts_with_a_token(rest) };
    if is_hidden || (separator == " " && !is_argument) {
        return None;
    }

    let enclosed = enclosed_value(rest).or_else(|| block_scalar(rest));
    let is_bare = enclosed.is_none();
    let before = &text[..name.get_match().start()];
    let range = enclosed.unwrap_or_else(|| 0..bare_length(rest, has("parameter") || is_in_query(before)));
    let value = &rest[range.clone()];

    let is_empty = matches!(value, "" | REDACTED | "true" | "false" | "nil" | "null" | "<nil>");
    let may_be_prose = is_bare && separator.contains(':') && !has("pair");
    let shortest_credential = if has("certain") { SHORTEST_BARE_PASSWORD } else { SHORTEST_BARE_TOKEN };
    let is_prose = may_be_prose && value.len() < shortest_credential;
    let is_secret_object_name = !has("flag")
        && name.name("ambiguous").is_some_and(|word| word.as_str().eq_ignore_ascii_case("secret"))
        && value.len() <= LONGEST_OBJECT_NAME
        && OBJECT_NAME.is_match(value);
    if is_empty || is_prose || is_secret_object_name {
        return None;
    }
    Some(start + range.start..start + range.end)
}

/// Whether the text's first word is long and has a digit, and so is not part of a sentence.
fn starts_with_a_token(text: &str) -> bool {
    let word = &text[..bare_length(text, false)];
    word.len() >= SHORTEST_BARE_TOKEN && word.contains(|c: char| c.is_ascii_digit())
}

/// The lines of the YAML block scalar that the text starts with.
fn block_scalar(text: &str) -> Option<Range<usize>> {
    let header = BLOCK_HEADER.find(text)?;
    let continuation = header.as_str().trim_start_matches(['|', '>', '+', '-']);
    let mut end = header.end();
    loop {
        end += text[end..].find(['\r', '\n', '\\', '"']).unwrap_or(text.len() - end);
        if !text[end..].starts_with(continuation) {
            return Some(header.end()..end);
        }
        end += continuation.len();
    }
}

/// Whether the name that begins at the end of this text is a URL's query parameter.
fn is_in_query(before: &str) -> bool {
    before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "-_".contains(c)).ends_with(['?', '&'])
}

/// The inside of the quotes or brackets that the text starts with. A value that was cut off runs to the end.
fn enclosed_value(text: &str) -> Option<Range<usize>> {
    // A message gains backslashes before each quote whenever it is quoted inside another: none at first, then one, three, seven.
    let escapes = text.len() - text.trim_start_matches('\\').len();
    let closer = match text[escapes..].chars().next()? {
        '[' => ']',
        quote @ ('"' | '\'') => quote,
        _ => return None,
    };
    let start = escapes + 1;
    let is_closing = |at: &usize| {
        let inside = &text[start..start + at];
        let backslashes = inside.len() - inside.trim_end_matches('\\').len();
        // The same quoting has turned each backslash of the value itself into this many: two, four, eight.
        let per_backslash = 2 * (escapes + 1);
        backslashes % per_backslash == escapes
    };
    let end = text[start..].match_indices(closer).map(|(at, _)| at).find(is_closing);
    Some(start..end.map_or(text.len(), |at| start + at - escapes))
}

/// The length of the unquoted value that the text starts with.
fn bare_length(text: &str, in_query: bool) -> usize {
    let ends = |c: char| c.is_whitespace() || c == '"' || (in_query && c == '&');
    let word = text.split(ends).next().unwrap_or_default();
    // A cookie's value is a name and a quoted value.
    if word.trim_end_matches('\\').ends_with('=') && text[word.len()..].starts_with('"') {
        let quoted = text[word.len() + 1..].split_once('"').map(|(inside, _)| inside);
        if let Some(inside) = quoted.filter(|inside| inside.starts_with(char::is_alphanumeric) && !inside.contains(' '))
        {
            return word.len() + inside.len() + 2;
        }
    }
    // Go prints an EnvVar's fields with no space between them.
    let word = word.split(",ValueFrom:").next().unwrap_or_default();
    word.trim_end_matches(['\\', ',', ';', ':', ')', ']', '}']).len()
}
