//! Tells the parts of a failure's text apart: what happened, what the test only expected, and the error that a call returned.

use std::sync::LazyLock;

use regex::Regex;

use super::failure_message::{gives_location, indentation};
use crate::facts::logs::{decisive_line, failure_rank};
use crate::util::text::{pattern, redact, sanitize};

const MAX_ERROR: usize = 700;

/// Matches Gomega's matcher and its value, testify's `expected:` line, and the end of Go's "got X, want Y". The value of a negated
/// matcher is in what happened too, so leaving it out loses nothing.
static EXPECTED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?m)^[ \t]*(?:not )?to (?:equal|match|contain|be|have|consist)\b[^\n]*\n(?:\s*\n)*[ \t]+<[^\n]*|^[ \t]*expected ?: [^\n]*|[,;] want(?:ed|Err)?:? [^\n]*",
    )
});
/// The words with which Gomega and testify introduce an error.
static BEFORE_AN_ERROR: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:[Uu]nexpected error|but got an error):"));
/// The Go type before an error's text, and the fields that older releases of Gomega print between the two.
static GO_VALUE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\A\s*<[^>\n]+>: ?(?s:[{\[]\n.*?\n {4,6}[}\]]\n|\{[^\n]*\}\n)?"));
/// Matches the lines that say only that a command failed.
static COMMAND_STATUS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^make\S*: |^"?:? ?exit status \d+$|failed with error "make"#));

/// The text without what the test expected. Its lines keep their numbers.
pub(in crate::offline::parse) fn what_happened(text: &str) -> String {
    EXPECTED
        .replace_all(text, |expected: &regex::Captures<'_>| "\n".repeat(expected[0].matches('\n').count()))
        .into_owned()
}

/// The test's output without the lines on which Ginkgo prints its name.
pub(super) fn without_name(output: &str, name: &str) -> String {
    let lines = output.lines().map(|line| if line.contains("[It] ") || name.contains(line.trim()) { "" } else { line });
    lines.collect::<Vec<_>>().join("\n")
}

/// The line that says most in the error that a matcher was given.
pub(super) fn returned_error(text: &str) -> Option<String> {
    let text = redact(&text[BEFORE_AN_ERROR.find(text)?.end()..]);
    let text = GO_VALUE.replace(&text, "");
    let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let margin = lines.first().map(|first| indentation(first))?;
    // After the text come the error's fields, which repeat it, or the rest of the matcher's message.
    let is_its_own = |line: &&&str| {
        let text = line.trim();
        !matches!(text, "{" | "[" | "occurred")
            && !text.starts_with("Test: ")
            && !gives_location(line)
            && indentation(line) >= margin
    };
    let own: Vec<_> = lines.iter().take_while(is_its_own).map(|line| line.trim()).collect();
    // A command's output is quoted, with its line breaks escaped.
    let unescaped = own.join("\n").replace("\\n", "\n").replace("\\\"", "\"");
    let telling: Vec<_> = unescaped.lines().filter(|line| !COMMAND_STATUS.is_match(line.trim())).collect();
    let has_a_failure = telling.iter().any(|line| failure_rank(line).is_some());
    let error = if has_a_failure { decisive_line(&telling.join("\n")).to_owned() } else { own.join(" ") };
    Some(sanitize(&error, MAX_ERROR)).filter(|error| !error.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_test_expected_did_not_happen() {
        for (text, happened) in [
            (
                "Expected\n    <string>: done\nto contain substring\n    <string>: no space\nIn [It]",
                "Expected\n    <string>: done\n\n\nIn [It]",
            ),
            ("\texpected: \"no space\"\n\tactual  : \"done\"", "\n\tactual  : \"done\""),
            ("a_test.go:5: error = <nil>, want no space", "a_test.go:5: error = <nil>"),
        ] {
            assert_eq!(what_happened(text), happened);
        }
    }

    #[test]
    fn an_error_is_the_same_whichever_matcher_prints_it() {
        for text in [
            "Unexpected error:\n    <*errors.errorString | 0xc0>: \n    plum \"a\" is forbidden\n    {\n        s: \"x\",\n    }\noccurred",
            "Unexpected error:\n    <*errors.errorString | 0xc0>: {\n        s: \"x\",\n    }\n    plum \"a\" is forbidden\noccurred",
            "Failed to pick\nExpected success, but got an error:\n    <*x.Y | 0xc0>: \n    plum \"a\" is forbidden\nIn [It] at: a.go:1",
            "\tError:      \tReceived unexpected error:\n\t            \tplum \"a\" is forbidden\n\tTest:       \tTestB",
            "Unexpected error:\n    <*x.Y | 0xc0>: \n    \"make a\" failed with error \"make[1]: Entering\\nplum \\\"a\\\" is forbidden\\nmake[1]: *** Error 1\\n\": exit status 2",
        ] {
            assert_eq!(returned_error(text).as_deref(), Some("plum \"a\" is forbidden"), "{text}");
        }
        assert_eq!(returned_error("Expected\n    <int>: 1\nto equal\n    <int>: 2"), None);
    }
}
