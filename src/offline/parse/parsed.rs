//! The evidence that is kept from a run's files: test results, log pattern matches, log events and dumped objects.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::results::merge;
use super::{ArtifactPath, FileKind, LogEventKind, Recording, Test, TestStatus, Version, may_hold_results};
use crate::api::{Coverage, FlakeDiagnosis, Link, LogRef, ObjectRef, PerturbationResult, TestResult};
pub(crate) use crate::facts::logs::Mentions;
use crate::facts::logs::{ErrorLog, time_between};
use crate::facts::{ApiserverLog, ClusterUpdate, NamespacedName, ObjectView};
use crate::report::chart::Lane;
use crate::rules::{Diagnosis, PatternMatch};

/// A file, or one Pod's log within a `kubectl cluster-info dump`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    /// The path that reports show.
    pub path: String,
    pub parsed_path: ArtifactPath,
    /// The user named or piped in this text, so it probably shows the problem. False for a file found in a folder.
    pub named_by_user: bool,
}

impl Source {
    pub(super) fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// This file as the output of a whole suite, in which a line can be from any of its tests.
    pub(super) fn as_suite_output(&self) -> Arc<Self> {
        let parsed_path = ArtifactPath { file_kind: FileKind::SuiteOutput, ..ArtifactPath::default() };
        Arc::new(Self { parsed_path, ..self.clone() })
    }

    /// Returns a reference to this line of the file.
    pub fn at(&self, line: usize) -> LogRef {
        LogRef { path: self.path.clone(), line: line.try_into().unwrap_or(i64::MAX) }
    }
}

/// An error that matched once, or repeatedly with no long pause.
#[derive(Debug)]
pub(crate) struct MatchSpan {
    pub kind: MatchKind,
    pub source: Arc<Source>,
    pub mentions: Mentions,
    /// The line of the first match.
    pub line: usize,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    pub count: usize,
    /// Nothing shows that the error stopped.
    pub ongoing: bool,
    /// The match is in pasted text or a failure message, whose times do not show how long the error lasted.
    pub quoted: bool,
    /// The line was logged at info level.
    pub is_info_level: bool,
    /// The place in the source at which a panic or a data race happened.
    pub frame: Option<String>,
}

#[derive(Debug)]
pub(crate) enum MatchKind {
    /// A log pattern matched. The string is an excerpt of the matching text.
    LogPattern(PatternMatch, String),
    /// An API server's readiness checks fail.
    Unready(Box<ApiserverLog>),
}

impl MatchSpan {
    pub fn lasted(&self) -> SignedDuration {
        time_between(self.first, self.last)
    }

    pub fn pattern_match(&self) -> Option<&PatternMatch> {
        if let MatchKind::LogPattern(pattern_match, _) = &self.kind { Some(pattern_match) } else { None }
    }
}

/// An action that a program logged, with its place and time.
#[derive(Debug)]
pub(crate) struct LogEvent {
    pub kind: LogEventKind,
    pub source: Arc<Source>,
    pub mentions: Mentions,
    pub node: Option<String>,
    pub line: usize,
    pub time: Option<Timestamp>,
}

/// The errors in one log.
#[derive(Debug)]
pub(crate) struct FileErrors {
    pub source: Arc<Source>,
    pub log: ErrorLog,
}

/// The end of a job's output, or of text that someone pasted.
#[derive(Debug)]
pub(crate) struct CommandOutput {
    pub is_pasted: bool,
    /// The lines that most surely report a failure, the surest first.
    pub decisive_lines: Vec<Link>,
    /// The last command that a shell traced, or the last step that a test printed.
    pub last_step: Option<Link>,
}

/// An object in a dump.
#[derive(Debug)]
pub(crate) struct DumpedObject {
    pub object: ObjectRef,
    pub source: Arc<Source>,
    pub line: usize,
    /// The latest timestamp in the object. The dump was taken at or after this time.
    pub latest: Option<Timestamp>,
    /// The creation time, if the object is a Cluster.
    pub cluster_created: Option<Timestamp>,
    /// For a Cluster API object, the time of its latest write, and a phrase that names that write's field manager and its fields.
    pub latest_write: Option<(Timestamp, String)>,
    pub versions: Box<[Version]>,
    /// The object's view, as a watch would deliver it to the engine. It is `None` if no view is kept of such an object.
    pub update: Option<Box<ClusterUpdate>>,
}

/// A container that was still running when the job's tests had ended.
#[derive(Debug)]
pub(crate) struct LeftoverContainer {
    pub name: String,
    pub log: LogRef,
}

/// Something that could not be read, and why.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    pub path: String,
    pub message: String,
    pub may_hold_results: bool,
}

impl Gap {
    pub fn new(path: String, reason: impl std::fmt::Display, may_hold_results: bool) -> Self {
        Self { message: format!("{path}: {reason}"), path, may_hold_results }
    }
}

/// What Prow records of a run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Job {
    pub name: Option<String>,
    pub started: Option<Timestamp>,
    pub passed: Option<bool>,
    /// The repository, as `ORG/NAME`, and the commit that the job tested. A run of a pull request has no commit.
    pub repository: Option<String>,
    pub commit: Option<String>,
}

/// The times of a log's first and last entries.
#[derive(Debug)]
pub(crate) struct LogTimeRange {
    /// The log's cluster, unless all specs share that cluster.
    pub cluster: Option<String>,
    /// The suite's own process wrote the log, in local time.
    pub is_from_the_suite: bool,
    pub first: Timestamp,
    pub last: Timestamp,
    pub pod: Option<NamespacedName>,
    /// The last line, if the log is a controller's and ends with its orderly shutdown.
    pub shutdown: Option<LogRef>,
}

impl LogTimeRange {
    /// A program that has nothing to do logs nothing, so it ran until it said that it was shutting down.
    pub fn ran_at(&self, time: Timestamp) -> bool {
        self.first <= time && (self.shutdown.is_none() || self.last > time)
    }
}

#[derive(Debug, Default)]
pub(crate) struct ParsedArtifacts {
    pub tests: Vec<Test>,
    /// The results in formats other than JUnit, until `merge::add_missing` moves them to `tests`.
    pub other_reports: Vec<merge::Report>,
    /// Why results, or files that may hold some, could not be read whole.
    pub unread_results: Vec<String>,
    /// The files are those of a test run, so it is a gap if nothing says how the run went.
    pub expects_results: bool,
    /// The CI system's own lines show that the job ended, and passed.
    pub job_log_ends_in_a_pass: bool,
    pub leftover_containers: Vec<LeftoverContainer>,
    /// Each record that the run did not succeed, other than a test's result.
    pub run_failures: Vec<Link>,
    /// The tests' times are in a zone that the run does not show, so they cannot be compared with the logs'.
    pub clocks_differ: bool,
    pub match_spans: Vec<MatchSpan>,
    pub log_events: Vec<LogEvent>,
    pub error_logs: Vec<FileErrors>,
    pub command_outputs: Vec<CommandOutput>,
    /// The objects that `kubectl describe` or `clusterctl describe cluster` printed.
    pub described: Vec<(ObjectView, LogRef)>,
    pub objects: Vec<DumpedObject>,
    /// The diagnoses that deflake saved or logged during the run.
    pub saved: Vec<FlakeDiagnosis>,
    /// The diagnoses that replaying a recording gave.
    pub replayed: Vec<Diagnosis>,
    pub recordings: Vec<Recording>,
    /// What a recording shows of each Cluster, Machine, Node and controller, for the interval chart.
    pub recorded_lanes: Vec<Lane>,
    /// The perturbations in a recording.
    pub perturbations: Vec<PerturbationResult>,
    /// The coverage and the test results in a report that deflake saved.
    pub saved_coverage: Option<Box<Coverage>>,
    pub saved_tests: Vec<TestResult>,
    /// The cluster and the node of each kubelet log that was read.
    pub kubelet_logs: Vec<ArtifactPath>,
    pub job: Job,
    /// The values in dumped Secrets, which are redacted wherever they appear.
    pub secrets: Vec<String>,
    /// What else could not be read, and why.
    pub gaps: Vec<String>,
    /// How many files there were, how many were not empty, and how many were in a known format.
    pub files: usize,
    pub files_with_text: usize,
    pub recognised_files: usize,
    /// How many more were binary, and skipped.
    pub files_binary: usize,
    /// How many files were not needed, and so not read.
    pub not_fetched: usize,
    pub log_time_ranges: Vec<LogTimeRange>,
}

impl ParsedArtifacts {
    pub fn merge(&mut self, other: Self) {
        self.tests.extend(other.tests);
        self.other_reports.extend(other.other_reports);
        self.unread_results.extend(other.unread_results);
        self.expects_results |= other.expects_results;
        self.job_log_ends_in_a_pass |= other.job_log_ends_in_a_pass;
        self.leftover_containers.extend(other.leftover_containers);
        self.run_failures.extend(other.run_failures);
        self.clocks_differ |= other.clocks_differ;
        self.match_spans.extend(other.match_spans);
        self.log_events.extend(other.log_events);
        self.error_logs.extend(other.error_logs);
        self.command_outputs.extend(other.command_outputs);
        self.described.extend(other.described);
        self.recordings.extend(other.recordings);
        self.objects.extend(other.objects);
        self.saved.extend(other.saved);
        self.replayed.extend(other.replayed);
        self.saved_coverage = self.saved_coverage.take().or(other.saved_coverage);
        self.saved_tests.extend(other.saved_tests);
        self.kubelet_logs.extend(other.kubelet_logs);
        self.job.name = self.job.name.take().or(other.job.name);
        self.job.started = self.job.started.or(other.job.started);
        self.job.passed = self.job.passed.into_iter().chain(other.job.passed).min();
        self.job.repository = self.job.repository.take().or(other.job.repository);
        self.job.commit = self.job.commit.take().or(other.job.commit);
        self.recorded_lanes.extend(other.recorded_lanes);
        self.perturbations.extend(other.perturbations);
        self.secrets.extend(other.secrets);
        self.gaps.extend(other.gaps);
        self.files += other.files;
        self.files_with_text += other.files_with_text;
        self.files_binary += other.files_binary;
        self.recognised_files += other.recognised_files;
        self.log_time_ranges.extend(other.log_time_ranges);
    }

    /// Whether the test results say how the run went. If not, the run is diagnosed from its logs alone.
    pub fn tests_account_for_the_run(&self) -> bool {
        self.has_failed_test() || self.has_passed()
    }

    pub fn has_passed(&self) -> bool {
        let has_whole_results = self.unread_results.is_empty() && self.tests.iter().any(|test| !test.was_run_by_a_spec);
        let nothing_else_failed = self.run_failures.is_empty() && (self.job_log_ends_in_a_pass || has_whole_results);
        !self.has_failed_test() && (self.job.passed == Some(true) || nothing_else_failed)
    }

    pub fn has_failed_test(&self) -> bool {
        self.tests.iter().any(|test| test.status == TestStatus::Failed)
    }

    /// Whether these are the files of a test run, and nothing in them says how it went.
    pub fn lacks_results(&self) -> bool {
        let has_a_status = self.saved_coverage.as_ref().is_some_and(|coverage| coverage.command_status.is_some());
        let has_a_result = self.has_passed() || self.tests.iter().any(|test| !test.was_run_by_a_spec);
        self.expects_results && !has_a_result && !has_a_status && self.run_failures.is_empty()
    }

    /// Whether the run failed although no test did. A pass in Prow overrules other records, because a job may run its suite again.
    pub fn failed_outside_tests(&self) -> bool {
        !self.run_failures.is_empty() && self.job.passed != Some(true) && !self.has_failed_test()
    }

    pub fn add_gap(&mut self, Gap { message, may_hold_results, .. }: Gap) {
        if may_hold_results { &mut self.unread_results } else { &mut self.gaps }.push(message);
    }

    /// For a file that could not be read, or not to its end.
    pub(super) fn note_unreadable(&mut self, source: &Source, reason: &dyn std::fmt::Display) {
        let may_hold_results = source.named_by_user || may_hold_results(&source.path);
        self.add_gap(Gap::new(source.path.clone(), reason, may_hold_results));
    }

    pub(super) fn note_unread_results(&mut self, source: &Source, line: usize, reason: &str) {
        self.unread_results.push(format!("{}:{line}: {reason}", source.path));
    }

    pub(super) fn note_cut_off(&mut self, source: &Source, line: usize, format: &str) {
        self.note_unread_results(
            source,
            line,
            &format!("the {format} is cut off or damaged here, so later tests are missing"),
        );
    }

    pub(super) fn note_run_failure(&mut self, log: LogRef, message: impl Into<String>) {
        self.run_failures.push(Link { message: message.into(), log: Some(log), ..Link::default() });
    }
}
