//! Puts a failure's message on one line, and finds the place in the source that it comes from.

use std::sync::LazyLock;

use regex::Regex;

use crate::util::text::{pattern, printable, redact, shorten};

/// Limits in characters. An error says why, whereas most of a dumped object is beside the point.
const MAX_MESSAGE: usize = 900;
const MAX_DUMP: usize = 300;
const MAX_LOCATION: usize = 500;

/// Matches the Go type that Gomega prints before a value.
static VALUE_START: LazyLock<Regex> = LazyLock::new(|| pattern(r"^<[^>]+>:"));
/// Matches such a type if it has a memory address or a length, which differ from run to run.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| pattern(r"<[^<>|]+ \| (?:0x[0-9a-f]+|len:\d+(?:, cap:\d+)?)>: ?"));
/// Captures a file and line where Ginkgo, testify or Go's `testing` package prints one.
static LOCATION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)^\s*In \[[^\]\n]+\] at: (\S+:\d+)|^\s*::error file=([^,\s]+),line=(\d+)|Error Trace:\s+(\S+:\d+)|\A\s*(\S+\.go:\d+):",
    )
});

pub(crate) fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// Whether Ginkgo ends a failure's message with this line. With `--github-output` it is a command, which the runner rewrites.
pub(super) fn gives_location(line: &str) -> bool {
    let line = line.trim_start();
    (line.starts_with("In [") && line.contains("] at: "))
        || line.starts_with("::error file=")
        || line.starts_with("##[error]")
}

/// The assertion's file and line, as `PATH:LINE`.
pub(super) fn location(text: &str) -> Option<String> {
    let found = LOCATION.captures(text)?;
    let parts: Vec<_> = found.iter().skip(1).flatten().map(|part| part.as_str()).collect();
    Some(shorten(&printable(&parts.join(":")), MAX_LOCATION))
}

/// Each value that Gomega dumps is shortened by itself, so that the matcher between or after them is kept.
pub(super) fn one_line(text: &str) -> String {
    let text = redact(text.trim_start().trim_start_matches("[FAILED] "));
    // Chainsaw draws a line above and below the object that differs.
    let lines = text.lines().filter(|line| !(line.len() > 3 && line.bytes().all(|byte| byte == b'-')));
    let mut lines = lines.enumerate().take_while(|(index, line)| *index == 0 || !gives_location(line)).peekable();
    let mut parts = Vec::new();
    while let Some((index, line)) = lines.next() {
        let mut own = vec![line];
        let is_value = index > 0 && indentation(line) > 0 && VALUE_START.is_match(line.trim_start());
        while let Some((_, next)) =
            lines.next_if(|(_, next)| is_value && (next.is_empty() || indentation(next) >= indentation(line)))
        {
            own.push(next);
        }
        // After an error's text, Gomega prints its fields, which only repeat it.
        let fields = own.iter().position(|it| matches!(it.trim(), "{" | "[") && indentation(it) == indentation(line));
        own.truncate(fields.filter(|_| is_value).unwrap_or(own.len()));
        let is_dump = is_value
            && line.trim_end().ends_with(['{', '['])
            && own.last().is_some_and(|last| last.trim_end().ends_with(['}', ']']));
        parts.push(shorten(&collapsed(&own.join(" ")), if is_dump { MAX_DUMP } else { MAX_MESSAGE }));
    }
    // This is how Gomega ends "Unexpected error: ...".
    parts.pop_if(|last| last == "occurred");
    shorten(&printable(&collapsed(&parts.join(" "))), MAX_MESSAGE)
}

fn collapsed(text: &str) -> String {
    ADDRESS.replace_all(text, "").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dumped_value_is_shortened_and_the_matcher_is_kept() {
        let dump = format!(
            "    <[]v1.Condition | len:99, cap:99>: [\n{}    ]",
            "        {\n            Type: \"Started\",\n        },\n".repeat(99)
        );
        let message =
            one_line(&format!("[FAILED] Expected\n{dump}\nto have the same conditions as\n{dump}\nIn [It] at: a.go:1"));
        assert!(
            message.starts_with("Expected [ { Type:") && message.contains("}, ] to have the same conditions as [ {"),
            "{message}"
        );
    }

    #[test]
    fn an_errors_fields_are_left_out() {
        let text =
            "Unexpected error:\n    <*url.Error | 0xc0>: \n    no route\n    {\n        Op: \"Get\",\n    }\noccurred";
        assert_eq!(one_line(text), "Unexpected error: no route");
    }

    #[test]
    fn each_runner_gives_its_location() {
        for text in [
            "[FAILED] Boom\nIn [It] at: e2e/a_test.go:7 @ 03/04/26 05:00:00.000",
            "[FAILED] Boom\n  ::error file=e2e/a_test.go,line=7::It 03/04/26 05:00:00.000",
            "    e2e/a_test.go:7: Boom",
            "\tError Trace:\te2e/a_test.go:7\n\tError: Boom",
        ] {
            assert_eq!(location(text).as_deref(), Some("e2e/a_test.go:7"), "{text}");
        }
    }
}
