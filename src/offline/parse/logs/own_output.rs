//! Takes the report and the warnings of `deflake run` out of a job's log. They quote errors that the command did not print, and would
//! pass for the last words of the job.

use std::borrow::Cow;

use crate::offline::parse::results::console::job_failed;
use crate::report::marks::{MESSAGE, ONLY_A_WARNING, VERDICT};
use crate::util::text::prefix::unprefixed;

#[derive(Default)]
pub(super) struct OwnOutput {
    is_in_a_report: bool,
}

impl OwnOutput {
    /// Leaves an empty line for each, so that the other lines keep their numbers.
    pub fn blank<'a>(&mut self, block: &'a [u8]) -> Cow<'a, [u8]> {
        if !self.is_in_a_report && memchr::memmem::find(block, MESSAGE.as_bytes()).is_none() {
            return block.into();
        }
        let lines = block.split_inclusive(|byte| *byte == b'\n');
        let kept = lines.map(|raw| if self.is_own(&String::from_utf8_lossy(raw)) { b"\n" } else { raw });
        kept.collect::<Vec<_>>().concat().into()
    }

    fn is_own(&mut self, raw: &str) -> bool {
        let line = unprefixed(raw).trim_end();
        let message = line.strip_prefix(MESSAGE);
        // If deflake was killed within its report, the CI system's own line ends that.
        if message.is_some() || job_failed(line).is_some() {
            self.is_in_a_report = message.is_some_and(|text| text.starts_with(VERDICT));
        }
        self.is_in_a_report || message.is_some_and(|text| text.ends_with(ONLY_A_WARNING))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_report_and_the_warnings_go_however_the_log_is_cut_into_blocks() {
        let own = |line: &'static str| (line, "\n");
        let kept = |line: &'static str| (line, line);
        let lines = [
            own("deflake: cannot reach Docker. The command runs anyway.\n"),
            kept("timed out waiting for the condition\n"),
            own("2026-03-04T10:00:00Z deflake: Verdict: Failed. 1 diagnosis\r\n"),
            own("  Cannot reach the nodes through Docker\n"),
            kept("deflake: results are in _artifacts/deflake\n"),
            kept("make: *** [test] Error 1\n"),
            own("deflake: Verdict: Failed. 1 diagnosis\n"),
            kept("+ EXIT_VALUE=1\n"),
        ];
        for size in 1..=lines.len() {
            let mut output = OwnOutput::default();
            for block in lines.chunks(size) {
                let (given, expected): (String, String) = block.iter().copied().unzip();
                assert_eq!(String::from_utf8_lossy(&output.blank(given.as_bytes())), expected);
            }
        }
    }
}
