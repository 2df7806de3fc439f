//! Makes text from clusters and logs safe to store and show.

mod credential_names;
mod known_secrets;
mod prose;
mod redact;

use std::borrow::Cow;
use std::fmt::Write;

use regex::Regex;

pub(crate) use self::known_secrets::{KnownSecrets, SHORTEST_SECRET};
pub(crate) use self::prose::{count, list, list_all};
pub(crate) use self::redact::{REDACTED, redact};

/// Compiles a pattern that is written in the source, and so is known to be valid.
pub(crate) fn pattern(source: &str) -> Regex {
    #[expect(clippy::expect_used, reason = "only ever given literals, which the tests compile")]
    Regex::new(source).expect("a built-in pattern is valid")
}

/// Starts a command to a GitHub Actions runner, anywhere on a line.
const RUNNER_COMMAND: &str = "##[";

/// Gives one line that cannot move a terminal's cursor, reorder what it shows, or command a CI runner.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let unsafe_char = |c: char| {
        c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(unsafe_char) && !text.contains(RUNNER_COMMAND) {
        return Cow::Borrowed(text);
    }
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => line.push(' '),
            c if unsafe_char(c) => drop(write!(line, "{}", c.escape_unicode())),
            c => line.push(c),
        }
    }
    Cow::Owned(line.replace(RUNNER_COMMAND, "## ["))
}

/// Cuts text to `limit` characters. The middle goes, because a Go error ends with its cause.
pub(crate) fn shorten(text: &str, limit: usize) -> String {
    let length = text.chars().count();
    if length <= limit {
        return text.to_owned();
    }
    let head = limit / 2;
    let tail = limit.saturating_sub(head + 1);
    let (head, tail): (String, String) =
        (text.chars().take(head).collect(), text.chars().skip(length - tail).collect());
    // Half of a secret would not be recognised later, so words stay whole where there is room to choose.
    let is_small = |part: &str| part.len() * 4 < limit;
    let head = head.rsplit_once(' ').filter(|(_, part)| is_small(part)).map_or(&*head, |(whole, _)| whole);
    let tail = tail.split_once(' ').filter(|(part, _)| is_small(part)).map_or(&*tail, |(_, whole)| whole);
    format!("{head}{}{tail}", if limit > 0 { "…" } else { "" })
}

/// Redacts, escapes and bounds foreign text. Redaction is first, so that a cut cannot disguise a secret.
pub(crate) fn sanitize(text: &str, limit: usize) -> String {
    shorten(&printable(&redact(text)), limit)
}

/// Quotes the part of a long line around the byte at `at`, and its end, where a Go error has its cause.
pub(crate) fn excerpt(line: &str, at: usize) -> String {
    const LENGTH: usize = 480;
    let whole = printable(&redact(line)).into_owned();
    let at = line.floor_char_boundary(at);
    let words = &line[at..line.floor_char_boundary(at + 12)];
    let start = whole.find(words).filter(|_| whole.len() > LENGTH).map_or(0, |at| at.saturating_sub(LENGTH / 4));
    let start = whole[..whole.floor_char_boundary(start)].rfind(' ').map_or(0, |space| space + 1);
    format!("{}{}", if start > 0 { "…" } else { "" }, shorten(&whole[start..], LENGTH))
}

/// Whether it is safe to link to.
pub(crate) fn is_web_address(text: &str) -> bool {
    (text.starts_with("https://") || text.starts_with("http://"))
        && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"<>\"`\\".contains(&byte))
}

/// The innermost error of a chain, which for network errors is the one that says what happened.
pub(crate) fn root_error(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    sanitize(&innermost.to_string(), 300)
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
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn quoted_text_is_one_bounded_line(text in "(?s).{0,200}", limit in 0usize..80) {
            let quoted = sanitize(&text, limit);
            prop_assert!(quoted.chars().count() <= limit);
            prop_assert!(!quoted.contains(char::is_control));
        }
    }
}
