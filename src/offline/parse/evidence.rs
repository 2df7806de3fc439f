//! What is kept of a run's files.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::clock::settle;
use super::{ArtifactPath, LogEventKind};
use crate::api::{Coverage, FlakeDiagnosis, Link, LogRef, ObjectRef, TestResult};
use crate::facts::{ApiserverLog, ClusterUpdate};
use crate::rules::{Diagnosis, PatternMatch};

/// A file, or a part of one that has a place of its own.
#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    /// As reports give it.
    pub path: String,
    pub parsed_path: ArtifactPath,
    /// Someone chose this very text because something was wrong. It did not just lie in a folder.
    pub explicit_input: bool,
}

impl Source {
    pub fn at(&self, line: usize) -> LogRef {
        LogRef { path: self.path.clone(), line: line.try_into().unwrap_or(i64::MAX) }
    }
}

/// The names that a line or an object gives for what it is about.
#[derive(Clone, Debug, Default, Eq, Hash, PartialEq)]
pub(crate) struct Mentions {
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    pub object: Option<ObjectRef>,
}

/// Something that was said, once or over and over.
#[derive(Debug)]
pub(crate) struct MatchSpan {
    pub kind: MatchKind,
    pub source: Arc<Source>,
    pub mentions: Mentions,
    /// Where and when it was first said.
    pub line: usize,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    pub count: usize,
    /// Nothing shows that it ever stopped.
    pub ongoing: bool,
    /// It is in a quotation, where times say nothing of how long it lasted.
    pub quoted: bool,
    /// Its program logged it as mere information.
    pub is_info_level: bool,
}

#[derive(Debug)]
pub(crate) enum MatchKind {
    /// A sign, and the words that hold it.
    LogPattern(PatternMatch, String),
    /// An API server's readiness checks fail.
    Unready(Box<ApiserverLog>),
}

impl MatchSpan {
    pub fn lasted(&self) -> SignedDuration {
        self.first.zip(self.last).map_or(SignedDuration::ZERO, |(first, last)| last.duration_since(first))
    }

    pub fn pattern_match(&self) -> Option<&PatternMatch> {
        if let MatchKind::LogPattern(pattern_match, _) = &self.kind { Some(pattern_match) } else { None }
    }
}

/// A deed, and where it is logged.
#[derive(Debug)]
pub(crate) struct LogEvent {
    pub kind: LogEventKind,
    pub source: Arc<Source>,
    pub mentions: Mentions,
    pub node: Option<String>,
    pub line: usize,
    pub time: Option<Timestamp>,
}

/// An object in a dump.
#[derive(Debug)]
pub(crate) struct DumpedObject {
    pub object: ObjectRef,
    pub source: Arc<Source>,
    pub line: usize,
    /// The latest time in it, before which it cannot have been dumped.
    pub latest: Option<Timestamp>,
    /// When it was created, if it is a Cluster.
    pub cluster_created: Option<Timestamp>,
    pub update: Option<ClusterUpdate>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TestStatus {
    Passed,
    Failed,
    /// It failed, was run again and passed.
    Flaky,
    /// Another test's failure stopped it.
    Interrupted,
}

#[derive(Debug)]
pub(crate) struct Test {
    pub name: String,
    pub status: TestStatus,
    /// Each word in its output that could be the name of an object, sorted.
    pub words: Vec<Box<str>>,
    pub start: Option<Timestamp>,
    /// The last time that it printed.
    pub end: Option<Timestamp>,
    pub failure: Option<Failure>,
}

impl Test {
    /// Its words and their starts up to each hyphen, because objects are named after their cluster.
    pub fn possible_names(&self) -> impl Iterator<Item = &str> {
        self.words.iter().flat_map(|word| word.match_indices('-').map(|(dash, _)| &word[..dash]).chain([&**word]))
    }

    /// Whether what the suite printed is this test's alone: it is the only one, or it sets up or cleans up the suite.
    pub fn has_all_output(&self, evidence: &Evidence) -> bool {
        evidence.tests.len() == 1 || is_suite_node(&self.name)
    }
}

/// Ginkgo lists nodes such as `[SynchronizedBeforeSuite]` among the tests.
pub(super) fn is_suite_node(name: &str) -> bool {
    name.starts_with('[') && name.split(']').next().is_some_and(|node| node.contains("Suite"))
}

/// A test's first failure.
#[derive(Debug)]
pub(crate) struct Failure {
    pub message: String,
    pub log: LogRef,
    pub time: Option<Timestamp>,
    /// When the step that failed began.
    pub step: Option<Timestamp>,
    /// What the failure itself says, and what the test printed before it.
    pub match_spans: Vec<MatchSpan>,
    pub earlier: Vec<MatchSpan>,
    /// The failures that followed, most often in the clean-up.
    pub later: Vec<String>,
}

/// What Prow records of a run.
#[derive(Debug, Default)]
pub(crate) struct Job {
    pub name: Option<String>,
    pub started: Option<Timestamp>,
    pub passed: Option<bool>,
}

/// The times of a log's first and last entries.
#[derive(Debug)]
pub(crate) struct LogTimeRange {
    /// Its cluster, unless all specs share that.
    pub cluster: Option<String>,
    /// The suite's own process wrote it, in local time.
    pub is_from_the_suite: bool,
    pub first: Timestamp,
    pub last: Timestamp,
}

#[derive(Debug, Default)]
pub(crate) struct Evidence {
    pub tests: Vec<Test>,
    /// Each record that the run did not succeed, other than a test's result.
    pub run_failures: Vec<Link>,
    /// The tests' times are in a zone that the run does not show, so they cannot be compared with the logs'.
    pub clocks_differ: bool,
    pub match_spans: Vec<MatchSpan>,
    pub log_events: Vec<LogEvent>,
    pub objects: Vec<DumpedObject>,
    pub saved: Vec<FlakeDiagnosis>,
    /// The diagnoses that replaying a recording gave.
    pub replayed: Vec<Diagnosis>,
    pub saved_coverage: Option<Coverage>,
    pub saved_tests: Vec<TestResult>,
    pub kubelet_logs: Vec<ArtifactPath>,
    pub job: Job,
    /// The values in dumped Secrets, to be hidden wherever they turn up.
    pub secrets: Vec<String>,
    /// What could not be read, and why.
    pub gaps: Vec<String>,
    /// How many files there were, how many were not empty, and how many were in a known format.
    pub files: usize,
    pub files_with_text: usize,
    pub recognised: usize,
    /// How many more were binary, and skipped.
    pub files_binary: usize,
    /// How many files of a remote run were not needed.
    pub not_fetched: usize,
    pub log_time_ranges: Vec<LogTimeRange>,
}

impl Evidence {
    pub fn merge(&mut self, other: Self) {
        self.tests.extend(other.tests);
        self.run_failures.extend(other.run_failures);
        self.clocks_differ |= other.clocks_differ;
        self.match_spans.extend(other.match_spans);
        self.log_events.extend(other.log_events);
        self.objects.extend(other.objects);
        self.saved.extend(other.saved);
        self.replayed.extend(other.replayed);
        self.saved_coverage = self.saved_coverage.take().or(other.saved_coverage);
        self.saved_tests.extend(other.saved_tests);
        self.kubelet_logs.extend(other.kubelet_logs);
        self.job.name = self.job.name.take().or(other.job.name);
        self.job.started = self.job.started.or(other.job.started);
        self.job.passed = self.job.passed.or(other.job.passed);
        self.secrets.extend(other.secrets);
        self.gaps.extend(other.gaps);
        self.files += other.files;
        self.files_with_text += other.files_with_text;
        self.files_binary += other.files_binary;
        self.recognised += other.recognised;
        self.log_time_ranges.extend(other.log_time_ranges);
    }

    /// Whether the test results say how the run went. If not, the logs must speak for themselves.
    pub fn tests_account_for_the_run(&self) -> bool {
        let has_passed = self.job.passed == Some(true) || (!self.tests.is_empty() && self.run_failures.is_empty());
        self.has_failed_test() || has_passed
    }

    fn has_failed_test(&self) -> bool {
        self.tests.iter().any(|test| test.status == TestStatus::Failed)
    }

    /// Whether the run failed although no test did. Prow's verdict has the last word, since a job may run its suite again.
    pub fn failed_outside_tests(&self) -> bool {
        !self.run_failures.is_empty() && self.job.passed != Some(true) && !self.has_failed_test()
    }

    pub(super) fn note_run_failure(&mut self, log: LogRef, message: impl Into<String>) {
        self.run_failures.push(Link { message: message.into(), log: Some(log), ..Link::default() });
    }

    /// Keeps one span where several files hold the same log. A node's journal repeats its kubelet's and containerd's logs, and a
    /// Pod's log is exported under more than one path.
    pub(super) fn merge_copies_of_logs(&mut self) {
        let mut kept: Vec<MatchSpan> = Vec::new();
        let mut indexes = HashMap::new();
        for span in std::mem::take(&mut self.match_spans) {
            let (MatchKind::LogPattern(found, text), Some(time), None) =
                (&span.kind, span.first, &span.mentions.object)
            else {
                kept.push(span);
                continue;
            };
            let path = &span.source.parsed_path;
            let Some(writer) = path.pod.as_ref().map(ToString::to_string).or_else(|| path.node.clone()) else {
                kept.push(span);
                continue;
            };
            // One export of a journal has whole seconds, and another has microseconds.
            match indexes.entry((path.cluster.clone(), writer, found.pattern_id, time.as_second(), text.clone())) {
                Entry::Vacant(entry) => {
                    entry.insert(kept.len());
                    kept.push(span);
                }
                Entry::Occupied(entry) => {
                    let first_copy = &mut kept[*entry.get()];
                    first_copy.last = first_copy.last.max(span.last);
                    first_copy.count = first_copy.count.max(span.count);
                    first_copy.ongoing |= span.ongoing;
                }
            }
        }
        self.match_spans = kept;
    }

    /// Gives each time that has no year the one that puts it nearest to a time that has, or else just before `today`.
    pub(super) fn settle_years(&mut self, today: Timestamp) {
        let of_tests = self.tests.iter().filter_map(|test| test.start.or(test.failure.as_ref()?.time));
        let of_objects = self.objects.iter().filter_map(|dumped| dumped.latest).max();
        let of_logs = self
            .log_time_ranges
            .iter()
            .map(|span| span.last)
            .chain(self.match_spans.iter().filter_map(|span| span.first));
        let anchor = of_tests.chain(self.job.started).chain(of_objects).chain(of_logs).find(super::clock::has_year);

        let failures = self.tests.iter_mut().filter_map(|test| test.failure.as_mut());
        let match_spans = failures.flat_map(|failure| failure.match_spans.iter_mut().chain(&mut failure.earlier));
        let times = match_spans.chain(&mut self.match_spans).flat_map(|span| [&mut span.first, &mut span.last]);
        let of_spans = self.log_time_ranges.iter_mut().flat_map(|span| [&mut span.first, &mut span.last]);
        for time in times.chain(self.log_events.iter_mut().map(|event| &mut event.time)).flatten().chain(of_spans) {
            *time = settle(*time, anchor, today);
        }
    }
}
