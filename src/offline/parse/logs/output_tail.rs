//! Keeps the end of a job's output or of pasted text, and picks from it the lines that report a failure.

use std::cmp::Reverse;
use std::collections::VecDeque;

use crate::api::Link;
use crate::facts::logs::{Line, failure_rank};
use crate::offline::parse::bytes::decode::count_newlines;
use crate::offline::parse::parsed::{CommandOutput, Source};
use crate::offline::parse::results::console::job_failed;
use crate::rules::investigation::is_usual;
use crate::util::text::excerpt;
use crate::util::text::prefix::unprefixed;

const TAIL_LINES: usize = 300;
const MAX_DECISIVE_LINES: usize = 3;
const MAX_FURTHER_LINES: usize = 4;
/// How a line starts if a shell traces a command on it, a CI system starts a step, or a test reports one.
const STEP_STARTS: [&str; 3] = ["+ ", "##[group]Run ", "STEP: "];

#[derive(Default)]
pub(crate) struct OutputTail {
    /// Each line with its number.
    lines: VecDeque<(usize, Vec<u8>)>,
    has_job_failed: bool,
}

/// The part of the block up to the end of the line on which the CI system records the job's failure.
fn until_the_job_fails(block: &[u8]) -> Option<&[u8]> {
    let marks = ["EXIT_VALUE=", "##[error]"].into_iter().flat_map(|mark| memchr::memmem::find_iter(block, mark));
    let ends = marks.filter_map(|mark| {
        let start = memchr::memrchr(b'\n', &block[..mark]).map_or(0, |newline| newline + 1);
        let end = memchr::memchr(b'\n', &block[mark..]).map_or(block.len(), |newline| mark + newline);
        job_failed(unprefixed(&String::from_utf8_lossy(&block[start..end])).trim_end())?.then_some(end)
    });
    ends.min().map(|end| &block[..end])
}

/// The first of the lines, with those that go on with it: a Ginkgo failure runs to its location, and a colon or a parenthesis joins two.
fn whole_message(lines: &[(usize, &str)]) -> String {
    let mut message = lines[0].1.trim().to_owned();
    let is_ginkgos = message.starts_with("[FAILED]");
    for text in lines[1..].iter().take(MAX_FURTHER_LINES).map(|(_, text)| text.trim()) {
        let goes_on = is_ginkgos || message.ends_with(':') || text.starts_with('(');
        if !goes_on || text == "{" || text.starts_with("In [") {
            break;
        }
        message.extend([" ", text]);
    }
    message
}

impl OutputTail {
    pub fn read_block(&mut self, block: &[u8], first_line: usize) {
        // What follows the failure is the job's clean-up, whose errors and steps do not explain it.
        if self.has_job_failed {
            return;
        }
        let before_the_clean_up = until_the_job_fails(block);
        self.has_job_failed = before_the_clean_up.is_some();
        let block = before_the_clean_up.unwrap_or(block);
        let numbered = (0..=first_line + count_newlines(block)).rev().zip(block.rsplit(|byte| *byte == b'\n'));
        let last: Vec<_> = numbered.filter(|(_, line)| !line.trim_ascii().is_empty()).take(TAIL_LINES).collect();
        self.lines.extend(last.into_iter().rev().map(|(number, line)| (number, line.to_vec())));
        self.lines.drain(..self.lines.len().saturating_sub(TAIL_LINES));
    }

    pub fn finish(self, source: &Source, is_pasted: bool) -> CommandOutput {
        let texts: Vec<_> = self.lines.iter().map(|(number, raw)| (*number, String::from_utf8_lossy(raw))).collect();
        let lines: Vec<_> = texts.iter().map(|(number, text)| (*number, Line::parse(text).message)).collect();
        let link = |(number, text): &(usize, &str)| Link {
            message: excerpt(text, 0),
            log: Some(source.at(*number)),
            ..Link::default()
        };

        // The lines of make and of the CI system say only that the command before them failed. The first is nearest to that command.
        let rank = |(number, text): &(usize, &str)| {
            let only_passes_it_on = (text.starts_with("make") && text.contains(": *** ")) || job_failed(text).is_some();
            if only_passes_it_on { Some(usize::MAX / 2 + number) } else { failure_rank(text) }
        };
        // `kubectl describe` lists Events in time order, so a Normal one shows that the Warnings before it have passed.
        let recovered = lines.iter().rposition(|(_, text)| text.starts_with("Normal ")).unwrap_or_default();
        let mut failures: Vec<_> =
            (recovered..lines.len()).filter_map(|index| Some((rank(&lines[index])?, index))).collect();
        failures.sort_by_key(|(rank, index)| (is_usual(lines[*index].1), *rank, Reverse(*index)));
        failures.dedup_by_key(|(_, index)| lines[*index].1);
        let whole = |(_, index): (usize, usize)| link(&(lines[index].0, &whole_message(&lines[index..])));
        CommandOutput {
            is_pasted,
            decisive_lines: failures.into_iter().take(MAX_DECISIVE_LINES).map(whole).collect(),
            last_step: lines
                .iter()
                .rfind(|(_, text)| {
                    STEP_STARTS.iter().any(|start| text.starts_with(start)) && job_failed(text).is_none()
                })
                .map(link),
        }
    }
}
