//! Finds the place in a program's own code at which it panicked or raced, in the Go stack trace that follows the message.

use std::sync::LazyLock;

use regex::Regex;

use crate::util::text::pattern;

const SEARCHED_BYTES: usize = 8 << 10;
/// The frames of these packages only catch a panic or report it.
const HANDLERS: [&str; 4] = ["runtime/", "controller-runtime", "testing/", "onsi/ginkgo"];

/// Captures a frame's path, and its last folder, file and line. In a JSON log, the trace's tabs and line breaks are escaped.
static FRAME: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:\s|\\t)((?:[^\s\\"]*/)?([^\s\\"/]+/[^\s\\"/]+\.go:\d+))(?: \+0x|\r?\n|\\n)"#));

/// `text` starts with the message. The result is `FOLDER/FILE:LINE`.
pub(crate) fn first_own_frame(text: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(&text[..text.len().min(SEARCHED_BYTES)]);
    let mut frames = FRAME.captures_iter(&text);
    frames.find(|frame| !HANDLERS.iter().any(|handler| frame[1].contains(handler))).map(|frame| frame[2].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_handlers_frames_are_passed_over_in_text_and_in_json() {
        let trace = "E0304 05:00:00.000000 1 signal_unix.go:917] Observed a panic\npanic({0x1})\n\t/usr/local/go/src/runtime/panic.go:787 +0x132\n\
                     shop.(*R).Reconcile()\n\t/workspace/internal/controller/cart.go:88 +0x1d\n";
        for text in [trace.to_owned(), serde_json::to_string(trace).unwrap()] {
            assert_eq!(first_own_frame(text.as_bytes()).as_deref(), Some("controller/cart.go:88"));
        }
    }
}
