//! Makes text from clusters and logs safe to store and show.

mod known_secrets;
pub(crate) mod prefix;
mod prose;
mod redact;

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

pub(crate) use self::known_secrets::{KnownSecrets, SHORTEST_SECRET};
pub(crate) use self::prose::{count, list, list_all};
pub(crate) use self::redact::{REDACTED, credentials, redact};

/// The most characters that deflake keeps of an error message from another program.
pub(crate) const MAX_ERROR_LENGTH: usize = 300;

/// Compiles a pattern that is written in the source, and so is known to be valid.
pub(crate) fn pattern(source: &str) -> Regex {
    #[expect(clippy::expect_used, reason = "only ever given literals, which the tests compile")]
    Regex::new(source).expect("a built-in pattern is valid")
}

/// A GitHub Actions runner takes this text for the start of a command, anywhere on a line.
const RUNNER_COMMAND: &str = "##[";
/// It also takes `::NAME` for one at the start of a line, where wrapping or indenting can put any word. IPv6 addresses do not match.
static WORKFLOW_COMMAND: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^|\s)::([A-Za-z][\w-]*(?: |::))"));

/// Turns text into one line that cannot move a terminal's cursor, reorder what the terminal shows, or be read by a CI runner as a
/// command.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let has_command = text.contains(RUNNER_COMMAND) || (text.contains("::") && WORKFLOW_COMMAND.is_match(text));
    if !has_command && !text.contains(needs_escaping) {
        return Cow::Borrowed(text);
    }
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => line.push(' '),
            c if needs_escaping(c) => line.extend(c.escape_unicode()),
            c => line.push(c),
        }
    }
    Cow::Owned(WORKFLOW_COMMAND.replace_all(&line, "$1: :$2").replace(RUNNER_COMMAND, "## ["))
}

/// Control characters, Unicode's line separators and bidirectional controls, and the two noncharacters that XML forbids.
fn needs_escaping(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Cuts text to `limit` characters. It removes the middle, because a Go error ends with its cause.
pub(crate) fn shorten(text: &str, limit: usize) -> String {
    let length = text.chars().count();
    if length <= limit {
        return text.to_owned();
    }
    if limit == 0 {
        return String::new();
    }
    let head_length = limit / 2;
    let tail_length = limit - head_length - 1;
    let head: String = text.chars().take(head_length).collect();
    let tail: String = text.chars().skip(length - tail_length).collect();
    // Half of a secret would not be recognised later, so a word that the cut splits is dropped, unless the word is long.
    let is_short = |partial_word: &str| partial_word.len() < limit.div_ceil(4);
    let head = match head.rsplit_once(' ') {
        Some((whole_words, partial_word)) if is_short(partial_word) => whole_words,
        _ => &head,
    };
    let tail = match tail.split_once(' ') {
        Some((partial_word, whole_words)) if is_short(partial_word) => whole_words,
        _ => &tail,
    };
    format!("{head}…{tail}")
}

/// Redacts, escapes and shortens untrusted text. Redaction comes first, because a secret that was cut would not be recognised.
pub(crate) fn sanitize(text: &str, limit: usize) -> String {
    shorten(&printable(&redact(text)), limit)
}

/// The keys that controller-runtime adds to every entry, which say who logged it and repeat its object's name.
static LOGGER_KEYS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#" (?:reconcileID|logger|controller|controllerGroup|controllerKind|namespace|name)="[^" ]*""#)
});

pub(crate) fn without_logger_keys(line: &str) -> Cow<'_, str> {
    LOGGER_KEYS.replace_all(line, "")
}

/// Sanitizes a log line. Of a long line it keeps the part around the byte offset `at`, and the end, where a Go error has its cause.
pub(crate) fn excerpt(line: &str, at: usize) -> String {
    const LENGTH: usize = 480;
    const CONTEXT_BEFORE: usize = LENGTH / 4;
    const ANCHOR_LENGTH: usize = 12;

    let safe_line = printable(&without_logger_keys(&redact(line))).into_owned();
    if safe_line.len() <= LENGTH {
        return safe_line;
    }
    // Redaction and escaping shift the offsets, so search for the text that was at the offset.
    let at = line.floor_char_boundary(at);
    let anchor = &line[at..line.floor_char_boundary(at + ANCHOR_LENGTH)];
    let context_start = safe_line.find(anchor).unwrap_or(0).saturating_sub(CONTEXT_BEFORE);
    match safe_line[..safe_line.floor_char_boundary(context_start)].rfind(' ') {
        Some(space) => format!("…{}", shorten(&safe_line[space + 1..], LENGTH)),
        None => shorten(&safe_line, LENGTH),
    }
}

/// Whether the text is an HTTP or HTTPS URL that is safe to use as a link.
pub(crate) fn is_web_address(text: &str) -> bool {
    (text.starts_with("https://") || text.starts_with("http://"))
        && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"<>\"`\\".contains(&byte))
}

/// The innermost error of a chain, which for network errors is the one that says what happened.
pub(crate) fn root_error(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    sanitize(&innermost.to_string(), MAX_ERROR_LENGTH)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn escapes_terminal_controls() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}"), r"a\u{1b}[2J b\u{202e}");
        assert_eq!(printable("log: ##[stop-commands]x"), "log: ## [stop-commands]x");
        assert_eq!(printable("::error::x.yaml\n::stop-commands a:: ::1"), ": :error::x.yaml : :stop-commands a:: ::1");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn sanitized_text_is_one_bounded_line(text in "(?s).{0,200}", limit in 0usize..80) {
            let sanitized = sanitize(&text, limit);
            prop_assert!(sanitized.chars().count() <= limit);
            prop_assert!(!sanitized.contains(char::is_control));
        }
    }
}
