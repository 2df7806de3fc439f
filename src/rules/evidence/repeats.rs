//! Writes and reads the end of a message that says how often an error was logged, such as "(17 times in 60 s)".

use std::sync::LazyLock;

use jiff::SignedDuration;
use regex::Regex;

use crate::util::text::pattern;

static REPEATS: LazyLock<Regex> = LazyLock::new(|| pattern(r" \((?:\d+ times|(?:\d+ times in|for) (\d{1,9}) s)\)$"));

static FRAME: LazyLock<Regex> = LazyLock::new(|| pattern(r" \(at (\S+\.go):\d+\)$"));

/// Adds the place in the source at which a panic or a data race happened.
pub(crate) fn with_frame(message: String, frame: Option<&str>) -> String {
    frame.map(|frame| format!("{message} (at {frame})")).unwrap_or(message)
}

/// The message without what `with_frame` added, and the frame's file.
pub(crate) fn split_frame(message: &str) -> (&str, Option<&str>) {
    let Some(frame) = FRAME.captures(message) else { return (message, None) };
    (&message[..message.len() - frame[0].len()], frame.get(1).map(|file| file.as_str()))
}

pub(crate) fn with_repeats(message: &str, times: usize, lasted: SignedDuration) -> String {
    match (times, lasted.as_secs()) {
        (1, 0) => message.into(),
        (1, seconds) => format!("{message} (for {seconds} s)"),
        (_, 0) => format!("{message} ({times} times)"),
        (_, seconds) => format!("{message} ({times} times in {seconds} s)"),
    }
}

/// The message without what `with_repeats` added, and how long the error lasted. A stored diagnosis has no other record of that.
pub(crate) fn split_repeats(message: &str) -> (&str, SignedDuration) {
    let Some(repeats) = REPEATS.captures(message) else { return (message, SignedDuration::ZERO) };
    let seconds = repeats.get(1).and_then(|seconds| seconds.as_str().parse().ok()).unwrap_or_default();
    (&message[..message.len() - repeats[0].len()], SignedDuration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_added_is_read_back() {
        for (times, seconds) in [(1, 0), (1, 40), (3, 0), (17, 60)] {
            let lasted = SignedDuration::from_secs(seconds);
            assert_eq!(split_repeats(&with_repeats("no (such) file", times, lasted)), ("no (such) file", lasted));
        }
    }
}
