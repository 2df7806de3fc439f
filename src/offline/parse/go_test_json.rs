//! Reads test results from the output of `go test -json`, as a stream.
//!
//! Each line is an event: a test starts, prints something or ends. The events of tests and packages that run in parallel are mixed,
//! so output is collected for each test, and only a test's own output is used to explain its failure.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;

use super::decode::in_blocks;
use super::ginkgo::{Case, ElementText};
use super::go_test_output::{Output, OutputLine, SplitOutput, join, package_that_did_not_build};
use super::json_tests::{JsonTest, JsonTestKind, note_cut_off};
use super::parsed::{MatchSpan, ParsedArtifacts, Source};
use super::test_case::{Test, TestStatus};
use crate::facts::logs::Line;
use crate::rules::{RuleSet, is_ginkgo_failure};

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Start,
    Run,
    Pause,
    Cont,
    Output,
    Pass,
    Fail,
    Skip,
    BuildOutput,
    BuildFail,
    /// An action that says nothing of results, or a line of JSON that is not an event.
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    time: String,
    action: Action,
    package: String,
    /// Empty if the event is about the whole package.
    test: String,
    output: String,
    output_type: String,
    /// What is being built, in the events that Go 1.24 and later write for a build.
    import_path: String,
    /// The `import_path` of the build that made this package fail.
    failed_build: String,
}

/// The first event may follow other text, such as the go command's messages about downloads.
pub(super) fn looks_like_events(head: &str) -> bool {
    let lines = head.lines().filter(|line| line.contains("\"Action\""));
    lines.filter_map(|line| serde_json::from_str::<Event>(line).ok()).any(|event| {
        let has_subject = !(event.package.is_empty() && event.test.is_empty() && event.import_path.is_empty());
        has_subject && event.action != Action::Other
    })
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    NotRunning,
    Running,
    /// The test called `t.Parallel`, and waits for its turn.
    Paused,
}

#[derive(Default)]
struct GoTest {
    name: String,
    state: State,
    start: Option<Timestamp>,
    /// The time and the line of the test's latest event.
    end: Option<Timestamp>,
    line: usize,
    output: Output,
    /// The index in `Package::failed` of the subtest that failed last.
    failed_subtest: Option<usize>,
}

/// The names of the tests that a subtest such as `TestA/b/c` is part of.
fn parents(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(move |(slash, _)| &name[..slash])
}

impl GoTest {
    fn into_test(self, status: TestStatus, source: &Source, rules: &RuleSet) -> Option<Test> {
        let mut case = Case { name: self.name, status: Some(status), ..Case::default() };
        case.output.line = self.line;
        let mut failure_time = self.end;
        let mut matches_before = None;
        if status == TestStatus::Failed {
            let SplitOutput { before, failure, is_message } = self.output.split_at_failure();
            let text = join(&failure);
            let what = if self.state == State::Running { "never ended" } else { "failed" };
            let text = if failure.is_empty() {
                format!("{} {what}, and printed nothing", case.name)
            } else if is_message && self.state != State::Running {
                text
            } else {
                format!("{} {what}:\n{text}", case.name)
            };
            case.failure = ElementText { text, line: failure.first().map_or(self.line, |line| line.number) };
            case.output.text = join(&before);
            failure_time = failure.first().and_then(|line| line.time).or(self.end);
            matches_before = Some(match_spans(&before, source, rules));
        } else {
            case.output.text = self.output.into_text();
        }
        // The events' times have a zone, so they replace the local times that Ginkgo may have printed in the output.
        let mut test = Test { start: self.start, end: self.end, steps: Vec::new(), ..case.into_test(source, rules)? };
        if let Some(failure) = &mut test.failure {
            failure.time = failure_time;
            failure.step_started = None;
            if let Some(spans) = matches_before {
                failure.matches_before = spans;
            }
        }
        Some(test)
    }
}

/// Scans output for log patterns. Each match points to the event that has its text.
fn match_spans(lines: &[OutputLine], source: &Source, rules: &RuleSet) -> Vec<MatchSpan> {
    let mut found = ParsedArtifacts::default();
    let source = Arc::new(Source { path: source.path.clone(), ..Source::default() });
    let _ = super::log::read(&source, 1, join(lines).as_bytes(), rules, &mut found);
    let spans = found.match_spans.into_iter();
    spans.filter_map(|span| Some(MatchSpan { line: lines.get(span.line.checked_sub(1)?)?.number, ..span })).collect()
}

/// A package whose tests are running.
#[derive(Default)]
struct Package {
    /// The tests that have not ended, by name.
    open: BTreeMap<String, GoTest>,
    /// These wait for the end of the package, because a subtest's panic is printed after the subtest has ended.
    failed: Vec<GoTest>,
    /// What was printed outside any test.
    output: Output,
}

impl Package {
    /// Go fails a test whenever one of its subtests fails. Such a test is kept only if it also has a failure of its own.
    fn add_failed(&mut self, test: GoTest) {
        if let Some(subtest) = test.failed_subtest.and_then(|index| self.failed.get_mut(index)) {
            if let Some(crash) = test.output.crash() {
                subtest.output.add_crash(crash);
                return;
            }
            if !test.output.has_marked_failure() {
                return;
            }
        }
        for name in parents(&test.name) {
            if let Some(parent) = self.open.get_mut(name) {
                parent.failed_subtest = Some(self.failed.len());
            }
        }
        self.failed.push(test);
    }

    /// Removes the tests that started and never ended, and returns each with its status.
    fn take_unfinished(&mut self) -> Vec<(GoTest, TestStatus)> {
        let mut open = std::mem::take(&mut self.open);
        for test in open.values_mut() {
            test.output.end_line();
        }
        // Go lists a timeout under whichever test printed last, but it stops all that are running.
        let crash = open.values().find_map(|test| test.output.crash()).or(self.output.crash()).cloned();
        if let Some(crash) = &crash {
            self.output.add_crash(crash);
        }
        // A test that only waits for a running subtest is not a second failure.
        let running = open.values().filter(|test| test.state == State::Running);
        let waiting: Vec<String> = running.flat_map(|test| parents(&test.name)).map(String::from).collect();
        for name in waiting {
            open.remove(&name);
        }
        // Go writes no event for the end of a benchmark that passes.
        open.retain(|name, test| test.state != State::NotRunning && !name.starts_with("Benchmark"));

        let another_test_crashed = self.failed.iter().any(|test| test.output.has_crashed);
        let with_status = |mut test: GoTest| {
            if another_test_crashed || test.state == State::Paused {
                return (test, TestStatus::Interrupted);
            }
            if let Some(crash) = &crash {
                test.output.add_crash(crash);
            }
            (test, TestStatus::Failed)
        };
        open.into_values().map(with_status).collect()
    }
}

#[derive(Default)]
struct Build {
    output: Output,
    has_failed: bool,
    /// A package's failure already quotes this build's output.
    is_reported: bool,
}

/// Everything that has been read of one file.
#[derive(Default)]
struct Stream {
    /// The number of the last line that was not empty, and of the last that was an event but not valid JSON.
    line: usize,
    damaged_line: Option<usize>,
    packages: BTreeMap<String, Package>,
    builds: BTreeMap<String, Build>,
    /// The lines that are not events. Before Go 1.24, the compiler's errors are among them.
    other_text: Output,
    /// A line on which Ginkgo, outside any Go test, says that a suite failed.
    ginkgo_failure_line: Option<usize>,
    tests: Vec<JsonTest>,
    /// The index in `tests` for each package and test name.
    indexes: HashMap<(String, String), usize>,
}

struct Reader<'a> {
    source: &'a Source,
    rules: &'a RuleSet,
    stream: Stream,
}

impl Reader<'_> {
    fn read_line(&mut self, raw: &str, number: usize) {
        // Few files have a CI system's time before each line, and looking for it is slow.
        let text = if raw.starts_with('{') { raw.trim_end() } else { Line::parse(raw).text };
        if text.is_empty() {
            return;
        }
        self.stream.line = number;
        if text.trim_start().starts_with("{\"") {
            match serde_json::from_str(text) {
                Ok(event) => self.read_event(event),
                Err(_) => self.stream.damaged_line = Some(number),
            }
            return;
        }
        self.stream.other_text.add(&OutputLine { text: format!("{text}\n"), number, ..OutputLine::default() });
        if let Some(package) = package_that_did_not_build(text) {
            let output = std::mem::take(&mut self.stream.other_text);
            self.add_package_failure(package, output, None);
        } else if is_ginkgo_failure(text) {
            self.stream.ginkgo_failure_line = Some(number);
        }
    }

    fn read_event(&mut self, mut event: Event) {
        // Go writes the year 1 for a time that was never set.
        let time = event.time.parse::<Timestamp>().ok().filter(|time| *time > Timestamp::UNIX_EPOCH);
        let text = std::mem::take(&mut event.output);
        let printed = OutputLine { text, number: self.stream.line, time, is_error: event.output_type == "error" };
        match event.action {
            Action::Other => {}
            Action::BuildOutput => self.stream.builds.entry(event.import_path).or_default().output.add(&printed),
            Action::BuildFail => self.stream.builds.entry(event.import_path).or_default().has_failed = true,
            _ if !event.test.is_empty() => self.read_test_event(&event, &printed),
            Action::Pass | Action::Fail | Action::Skip => self.end_package(&event, time),
            _ => self.stream.packages.entry(event.package).or_default().output.add(&printed),
        }
    }

    fn read_test_event(&mut self, event: &Event, printed: &OutputLine) {
        let package = self.stream.packages.entry(event.package.clone()).or_default();
        let new_test = || GoTest { name: event.test.clone(), start: printed.time, ..GoTest::default() };
        let test = package.open.entry(event.test.clone()).or_insert_with(new_test);
        test.end = printed.time;
        test.line = printed.number;
        match event.action {
            Action::Run | Action::Cont => test.state = State::Running,
            Action::Pause => test.state = State::Paused,
            Action::Pass | Action::Fail | Action::Skip => {
                let Some(mut test) = package.open.remove(&event.test) else { return };
                test.state = State::NotRunning;
                test.output.end_line();
                if event.action == Action::Fail {
                    package.add_failed(test);
                } else if event.action == Action::Pass {
                    self.add_test(&event.package, test, TestStatus::Passed);
                }
            }
            _ => test.output.add(printed),
        }
    }

    fn end_package(&mut self, event: &Event, time: Option<Timestamp>) {
        let mut package = self.stream.packages.remove(&event.package).unwrap_or_default();
        let has_failed = event.action == Action::Fail;
        if !has_failed {
            // Older Go releases miss the end of a test whose output does not end with a newline.
            package.open.clear();
        }
        let has_failed_test = self.add_remaining_tests(&event.package, &mut package);
        if has_failed && !has_failed_test {
            if let Some(build) = self.stream.builds.get_mut(&event.failed_build) {
                build.is_reported = true;
                package.output = build.output.clone();
            }
            self.add_package_failure(&event.package, package.output, time);
        }
    }

    /// Adds the package's failed and unfinished tests, and returns whether any of them counts as failed.
    fn add_remaining_tests(&mut self, name: &str, package: &mut Package) -> bool {
        package.output.end_line();
        let unfinished = package.take_unfinished();
        let failed = std::mem::take(&mut package.failed).into_iter().map(|test| (test, TestStatus::Failed));
        let mut has_failed_test = false;
        for (test, status) in failed.chain(unfinished) {
            has_failed_test |= status == TestStatus::Failed;
            self.add_test(name, test, status);
        }
        has_failed_test
    }

    fn add_package_failure(&mut self, package: &str, output: Output, end: Option<Timestamp>) {
        let name = format!("[Suite] {package}").trim_end().to_owned();
        let test = GoTest { name, end, line: self.stream.line, output, ..GoTest::default() };
        self.add_result(package, test, TestStatus::Failed, JsonTestKind::GoPackage);
    }

    fn add_test(&mut self, package: &str, test: GoTest, status: TestStatus) {
        let kind = if test.output.has_ginkgo_totals { JsonTestKind::GinkgoRunner } else { JsonTestKind::GoTest };
        self.add_result(package, test, status, kind);
    }

    /// Keeps one result for a test that ran several times. A package's failures are added after its passes, so a test is flaky only if
    /// it passes when the package is run again. With `-count`, one failure fails the test, as it does for `go test`.
    fn add_result(&mut self, package: &str, test: GoTest, status: TestStatus, kind: JsonTestKind) {
        let key = (package.to_owned(), test.name.clone());
        let Some(test) = test.into_test(status, self.source, self.rules) else { return };
        let Stream { tests, indexes, .. } = &mut self.stream;
        let index = *indexes.entry(key).or_insert(tests.len());
        let Some(earlier) = tests.get_mut(index) else {
            tests.push(JsonTest { kind, test });
            return;
        };
        match (earlier.test.status, test.status) {
            (TestStatus::Failed, TestStatus::Passed) => earlier.test.status = TestStatus::Flaky,
            (_, TestStatus::Failed) | (TestStatus::Interrupted, _) => *earlier = JsonTest { kind, test },
            _ => {}
        }
    }

    fn finish(mut self, parsed: &mut ParsedArtifacts) {
        let mut is_cut_off = self.stream.damaged_line == Some(self.stream.line);
        for (name, mut package) in std::mem::take(&mut self.stream.packages) {
            // Events with no package come from another tool, which may not write an end for the package.
            is_cut_off |= !name.is_empty() || package.open.values().any(|test| test.state != State::NotRunning);
            self.add_remaining_tests(&name, &mut package);
        }
        for (import_path, build) in std::mem::take(&mut self.stream.builds) {
            if build.has_failed && !build.is_reported {
                self.add_package_failure(&import_path, build.output, None);
            }
        }
        if is_cut_off {
            note_cut_off(self.source, self.stream.line, parsed);
        } else if let Some(line) = self.stream.damaged_line {
            parsed.gaps.push(format!("{}:{line}: not valid JSON, so a test's event is missing", self.source.path));
        }
        if let Some(line) = self.stream.ginkgo_failure_line {
            parsed.note_run_failure(self.source.at(line), "Ginkgo says that a suite failed");
        }
        parsed.recognised_files += 1;
        parsed.json_tests.extend(self.stream.tests);
    }
}

pub(super) fn read(source: &Source, input: impl Read, rules: &RuleSet, parsed: &mut ParsedArtifacts) -> io::Result<()> {
    let mut reader = Reader { source, rules, stream: Stream::default() };
    let mut number = 0;
    // A line that is too long is cut, and is then reported as not valid JSON.
    let outcome = in_blocks(input, |block| {
        for line in String::from_utf8_lossy(block).lines() {
            number += 1;
            reader.read_line(line, number);
        }
    });
    reader.finish(parsed);
    outcome.map(drop)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    /// Each part between bars is an event of package `p`: its action, its test or `-`, and its output.
    fn events(script: &str) -> Vec<String> {
        let event = |part: &str| {
            let mut words = part.splitn(3, ' ');
            let (action, test) = (words.next().unwrap(), words.next().filter(|test| *test != "-").unwrap_or(""));
            let output = words.next().map(|text| format!("{text}\n")).unwrap_or_default();
            json!({"Action": action, "Package": "p", "Test": test, "Output": output}).to_string()
        };
        script.split('|').map(event).collect()
    }

    fn results(text: &str) -> ParsedArtifacts {
        let mut parsed = ParsedArtifacts::default();
        read(&Source::default(), text.as_bytes(), &RuleSet::default(), &mut parsed).unwrap();
        parsed
    }

    fn summary(text: &str) -> String {
        let describe = |JsonTest { test, .. }: &JsonTest| {
            let failure = test.failure.as_ref().map(|failure| format!(" at {}: {}", failure.log.line, failure.message));
            format!("{} {:?}{}", test.name, test.status, failure.unwrap_or_default())
        };
        results(text).json_tests.iter().map(describe).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn each_way_of_ending_gives_its_result() {
        for (script, expected) in [
            (
                "run A|run B|output B Boom|output A Fine|pass A|fail B|run C|skip C|fail",
                "A Passed; B Failed at 3: B failed: Boom",
            ),
            ("run A|run A/b|output A/b  a.go:1: Boom|fail A/b|fail A|fail", "A/b Failed at 3: a.go:1: Boom"),
            ("run A|run A/b|fail A/b|output A panic: Boom|fail A|fail", "A/b Failed at 4: panic: Boom"),
            ("run A|run B|output B panic: Boom|fail B|fail", "B Failed at 3: panic: Boom; A Interrupted"),
            (
                "run A|pause A|run B|run B/c|output - panic: test timed out after 1s|fail",
                "A Interrupted; B/c Failed at 5: B/c never ended: panic: test timed out after 1s",
            ),
            ("run A|pass A|output - Leak|fail", "A Passed; [Suite] p Failed at 3: [Suite] p failed: Leak"),
            ("run A|fail A|fail|run A|pass A|pass", "A Flaky at 2: A failed, and printed nothing"),
            ("run A|fail A|run A|pass A|fail", "A Failed at 2: A failed, and printed nothing"),
            ("run BenchmarkA|pass", ""),
        ] {
            let text = events(script).join("\n");
            assert_eq!(summary(&text), expected, "{script}");
            assert!(looks_like_events(&text) && results(&text).gaps.is_empty(), "{script}");
        }
    }

    #[test]
    fn a_failed_build_is_one_failure_with_the_compilers_error() {
        let with_events = [
            r#"{"ImportPath":"q [p.test]","Action":"build-output","Output":"a.go:1:2: undefined: x\n"}"#,
            r#"{"ImportPath":"q [p.test]","Action":"build-fail"}"#,
            r#"{"Action":"fail","Package":"p","FailedBuild":"q [p.test]"}"#,
        ];
        let expected = "[Suite] p Failed at 1: [Suite] p failed: a.go:1:2: undefined: x";
        assert_eq!(summary(&with_events.join("\n")), expected);
        let as_text = summary("a.go:1:2: undefined: x\nFAIL\tp [build failed]\n");
        assert_eq!(as_text, format!("{expected} FAIL p [build failed]"));
    }

    #[test]
    fn a_stream_that_is_cut_off_reports_the_test_that_was_running() {
        let text = format!("{}\n{{\"Action\":\"outp", events("run A|output A Waiting").join("\n"));
        assert_eq!(summary(&text), "A Failed at 2: A never ended: Waiting");
        let parsed = results(&text);
        assert!(parsed.gaps[0].contains("cut off") && parsed.run_failures.len() == 1);
    }

    #[test]
    fn a_log_in_json_is_not_taken_for_events() {
        assert!(!looks_like_events(r#"{"Time":"2026-03-04T05:00:00Z","Action":"start","msg":"Hi"}"#));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn other_lines_between_the_events_change_no_result(between in r"(\r?\n(go: [a-z ]{0,9}|\{\}|é)?){0,3}\r?\n") {
            let text = events("run A|run B|output B Boom|output A Fine|pass A|fail B|fail").join(between.as_str());
            let line = 1 + 2 * between.matches('\n').count();
            prop_assert_eq!(summary(&text), format!("A Passed; B Failed at {line}: B failed: Boom"));
        }
    }
}
