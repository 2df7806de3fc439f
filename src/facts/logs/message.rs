//! Picks the line of an error that says what went wrong.

use std::sync::LazyLock;

use regex::RegexSet;

use super::Line;
use crate::util::text::sanitize;

/// The most characters that are kept of one error.
pub(super) const MAX_ERROR_LENGTH: usize = 480;

/// The signs that a line reports a failure, the surest first. The last matches lines that only look as if they did.
static FAILURE_SIGNS: LazyLock<Option<RegexSet>> = LazyLock::new(|| {
    RegexSet::new([
        r"^(panic|fatal error): |^\[ERROR |^\S+\.go:\d+:\d+: |^F\d{4} ",
        r"(?i-u)^(error|fatal)\b|\berror:|^E\d{4} |^unknown (flag|command)|\[FAILED\]|^--- FAIL|level=(error|fatal)",
        r"(?i-u)\b(failed|failure|cannot|can't|couldn't|could not|unable to|timed out|denied|forbidden|refused|invalid|no such|not found|exit (status|code) [1-9]|killed)\b",
        r"^\[WARNING|^[IW]\d{4} |level=(info|debug|warn)|^(INFO|DEBUG|WARN)\s|^To see the stack trace|^(\+|INFO:|STEP:) |^--[a-z]|\b0 (\S+ )?[Ff]ailed|^unable to retrieve container logs",
    ])
    .ok()
});
const FALSE_SIGN: usize = 3;

/// How surely the line reports a failure: 0 is the surest, and `None` means that it does not.
pub(crate) fn failure_rank(line: &str) -> Option<usize> {
    let signs = FAILURE_SIGNS.as_ref()?.matches(line.trim());
    if signs.matched(FALSE_SIGN) { None } else { signs.iter().next() }
}

/// The line of an error of several lines that says most. kubeadm prints its progress and its warnings first, and advice last.
pub(crate) fn decisive_line(text: &str) -> &str {
    let text = text.trim();
    if !text.contains('\n') {
        return text;
    }
    let lines = text.lines().map(str::trim);
    // Of two lines that are equally sure, the later is nearer to the cause. Only `[ERROR ...]` lines are a list of equals.
    let ranked = lines.enumerate().filter_map(|(number, line)| Some((failure_rank(line)?, number, line)));
    let best = ranked.min_by_key(|(rank, number, _)| (*rank, if *rank == 0 { *number } else { usize::MAX - number }));
    best.map_or_else(|| text.lines().next_back().unwrap_or_default().trim(), |(.., line)| line)
}

/// Whether Go's runtime or its flag parser exits after this line. A stack trace or the usage follows it, so it is not the log's last.
pub(super) fn ends_a_go_program(line: &[u8]) -> bool {
    let starts = ["panic: ", "fatal error: ", "flag provided but not defined: ", "unknown flag: "];
    starts.iter().any(|start| line.starts_with(start.as_bytes()))
}

/// The line that says why a container exited, given the end of its log.
pub(crate) fn last_error_line(log: &str) -> Option<String> {
    let panic = log.lines().rfind(|line| ends_a_go_program(line.as_bytes()));
    let last = || log.lines().rfind(|line| !line.trim().is_empty()).filter(|line| failure_rank(line).is_some());
    Some(sanitize(Line::parse(panic.or_else(last)?).message, MAX_ERROR_LENGTH))
}

/// The HTTP status of an error, if that is what the word is, as in `503`, `(403)`, `status=403` or `"code":503`.
pub(crate) fn status_code(word: &str) -> Option<u16> {
    let word = word.trim_matches(|c: char| !c.is_ascii_alphanumeric());
    let (label, digits) = word.split_at_checked(word.len().checked_sub(3)?)?;
    let code = digits.parse().ok().filter(|code| matches!(code, 400..=417 | 422 | 429 | 500..=505))?;
    let label = label.trim_end_matches(['=', ':', '"', '\\']).to_ascii_lowercase();
    (label.is_empty() || label.ends_with("status") || label.ends_with("code")).then_some(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_decisive_line_is_neither_progress_nor_a_warning_nor_advice() {
        let output = "[preflight] Running checks\n\t[WARNING Swap]: cannot read swaps\nerror execution phase join: no CA\n\
                      To see the stack trace of this error execute with --v=5 or higher";
        assert_eq!(decisive_line(output), "error execution phase join: no CA");
        assert_eq!(decisive_line("error execution phase preflight:\n[ERROR A]: a\n[ERROR B]: b"), "[ERROR A]: a");
    }

    #[test]
    fn a_containers_last_error_is_not_the_usage_or_the_trace_that_follows_it() {
        for error in ["flag provided but not defined: -plum", "panic: no plum"] {
            let log = format!("{error}\nUsage of /manager:\n  -pear\n\tif set, a failure is fatal\n");
            assert_eq!(last_error_line(&log).as_deref(), Some(error));
        }
    }
}
