//! Finds the test results in a job's log or in pasted output, which is often all that a person has of a run.

use std::sync::LazyLock;

use regex::Regex;

use super::failure_message::indentation;
use super::ginkgo_console::GinkgoConsole;
use super::go_test_console::GoTestConsole;
use super::gotestsum::Summary;
use super::job_log::JobLog;
pub(in crate::offline::parse) use super::job_log::job_failed;
use crate::facts::logs::Line;
use crate::offline::parse::bytes::decode::count_newlines;
use crate::offline::parse::parsed::{ParsedArtifacts, Source};
use crate::rules::RuleSet;
use crate::util::text::pattern;
use crate::util::text::prefix::unprefixed;

/// Each line that starts a runner's output, gives a result or records the job's end has one of these.
static MARKS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"-----|=== |--- |FAIL|ok  |DONE |Suite| specs | Passed | seconds\]|EXIT_VALUE=|##\[error|: \*\*\* |entrypoint|Finished: |Job (?:failed|succ)|orphan proc|unexpected running",
    )
});

pub(in crate::offline::parse) struct Console<'a> {
    source: &'a Source,
    number: usize,
    /// The least indentation so far. People indent all that they paste.
    margin: usize,
    ginkgo: GinkgoConsole<'a>,
    go_test: GoTestConsole<'a>,
    gotestsum: Summary<'a>,
    job: JobLog,
}

impl<'a> Console<'a> {
    pub fn new(source: &'a Source, rules: &'a RuleSet) -> Self {
        Self {
            source,
            number: 0,
            margin: usize::MAX,
            ginkgo: GinkgoConsole::new(source, rules),
            go_test: GoTestConsole::new(source, rules),
            gotestsum: Summary::new(source, rules),
            job: JobLog::default(),
        }
    }

    /// `block` has whole lines.
    pub fn read_block(&mut self, block: &[u8]) {
        let text = String::from_utf8_lossy(block);
        // Most logs have no results, and reading them line by line would take most of the time.
        if self.number > 0 && self.last_result().is_none() && !MARKS.is_match(&text) {
            self.number += count_newlines(block);
            self.job.skip_to(self.number);
            return;
        }
        for raw in text.lines() {
            self.number += 1;
            let line = unprefixed(raw).trim_end();
            if line.is_empty() {
                continue;
            }
            self.margin = self.margin.min(indentation(line));
            self.read_line(line.get(self.margin..).unwrap_or(line), raw);
        }
    }

    fn read_line(&mut self, line: &str, raw: &str) {
        self.job.read_line(self.source, line, self.number, self.last_result().is_some());
        self.ginkgo.read_line(line, self.number);
        if self.gotestsum.read_line(line, self.number) {
            self.go_test.end_of_run();
        } else {
            // Go prints no times, so a CI system's are the only ones.
            let time = (raw.len() > line.len()).then(|| Line::parse(raw).received).flatten();
            self.go_test.read_line(line, self.number, time);
        }
    }

    fn last_result(&self) -> Option<usize> {
        self.ginkgo.last_result.max(self.go_test.last_result).max(self.gotestsum.last_result)
    }

    /// The results, and how the job ended.
    pub fn finish(self) -> ParsedArtifacts {
        let mut parsed = ParsedArtifacts::default();
        let (last_result, specs_failed) = (self.last_result(), self.ginkgo.has_failed_spec());
        self.ginkgo.finish(&mut parsed);
        self.go_test.finish(specs_failed, &self.gotestsum.passed_on_retry(), &mut parsed);
        self.gotestsum.finish(specs_failed, &mut parsed);
        self.job.finish(last_result, &mut parsed);
        let has_a_record = !parsed.run_failures.is_empty() || !parsed.leftover_containers.is_empty();
        parsed.recognised_files = usize::from(last_result.is_some() || has_a_record || parsed.job_log_ends_in_a_pass);
        parsed
    }
}
