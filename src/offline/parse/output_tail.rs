//! Keeps the end of a job's output or of pasted text, and picks from it the lines that report a failure.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::decode::count_newlines;
use super::parsed::{CommandOutput, Source};
use super::results::console::job_failed;
use crate::api::Link;
use crate::facts::logs::{Line, failure_rank};
use crate::rules::evidence::is_routine;
use crate::util::text::excerpt;
use crate::util::text::prefix::unprefixed;

const TAIL_LINES: usize = 300;
const MAX_DECISIVE_LINES: usize = 3;
/// How a line starts if a shell traces a command on it, a CI system starts a step, or a test reports one.
const STEP_STARTS: [&str; 3] = ["+ ", "##[group]Run ", "STEP: "];

#[derive(Default)]
pub(super) struct OutputTail {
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

        // make's own line says only that the command before it failed.
        let rank = |text: &str| {
            if text.starts_with("make") && text.contains(": *** ") { Some(usize::MAX) } else { failure_rank(text) }
        };
        // `kubectl describe` lists Events in time order, so a Normal one shows that the Warnings before it have passed.
        let recovered = lines.iter().rposition(|(_, text)| text.starts_with("Normal ")).unwrap_or_default();
        let mut failures: Vec<_> = lines[recovered..]
            .iter()
            .filter(|(_, text)| !is_routine(text))
            .filter_map(|line| Some((rank(line.1)?, line)))
            .collect();
        failures.sort_by_key(|(rank, (number, _))| (*rank, Reverse(*number)));
        failures.dedup_by_key(|(_, (_, text))| *text);
        CommandOutput {
            is_pasted,
            decisive_lines: failures.into_iter().take(MAX_DECISIVE_LINES).map(|(_, line)| link(line)).collect(),
            last_step: lines
                .iter()
                .rfind(|(_, text)| {
                    STEP_STARTS.iter().any(|start| text.starts_with(start)) && job_failed(text).is_none()
                })
                .map(link),
        }
    }
}
