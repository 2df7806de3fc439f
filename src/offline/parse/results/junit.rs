//! Reads test results from JUnit XML.

use std::collections::{BTreeMap, BTreeSet};

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::case::{Case, ElementText, tests_of};
use super::merge::{Format, Report};
use super::step_reports::kuttl_step;
use super::test::{TestStatus, is_suite_node};
use crate::facts::logs::template;
use crate::offline::parse::bytes::decode::count_newlines;
use crate::offline::parse::parsed::{ParsedArtifacts, Source};
use crate::report::junit::DEFLAKE_REPORT_SUITE;
use crate::rules::RuleSet;

pub(in crate::offline::parse) fn looks_like_junit(head: &str) -> bool {
    head.trim_start().starts_with('<') && (head.contains("<testsuite") || head.contains("<testcase"))
}

/// Whether the text is XML with a root element of its own, such as a coverage report, as opposed to a damaged JUnit report.
pub(in crate::offline::parse) fn is_other_xml(head: &str) -> bool {
    let mut reader = Reader::from_str(head.trim_start());
    loop {
        match reader.read_event() {
            Ok(Event::Start(_) | Event::Empty(_)) => {
                return !head.contains("<testcase") && !head.contains("<testsuite");
            }
            Ok(Event::Text(text)) if text.trim().is_empty() => {}
            Ok(Event::Decl(_) | Event::Comment(_) | Event::DocType(_) | Event::PI(_)) => {}
            _ => return false,
        }
    }
}

/// The cluster in `junit.kubetest.CLUSTER.01.xml`, which is how Cluster API's framework names the results of conformance tests.
fn conformance_cluster(source: &Source) -> Option<&str> {
    let rest =
        ["junit.kubetest.", "junit_kubetest."].iter().find_map(|start| source.file_name().strip_prefix(start))?;
    rest.split_once('.').map(|(cluster, _)| cluster)
}

fn attribute(element: &BytesStart<'_>, name: &str) -> String {
    let found = element.attributes().with_checks(false).flatten().find(|attribute| attribute.key.as_ref() == name);
    found
        .map(|attribute| unescape(&attribute.value).unwrap_or(attribute.value.as_ref().into()).into_owned())
        .unwrap_or_default()
}

/// The child element of a `testcase` whose text is being read.
#[derive(Clone, Copy, Default)]
enum Inside {
    Failure,
    Output,
    #[default]
    Other,
}

/// What a `testsuite` element says of the suite as a whole.
#[derive(Default)]
pub(super) struct Suite {
    pub name: String,
    pub line: usize,
    /// How many cases the file has before this suite's.
    pub earlier_cases: usize,
    /// How many failures and errors its attributes count.
    pub counted_failures: usize,
    /// Each attribute or property that says that the suite failed.
    pub failure_indicators: Vec<String>,
    /// Ginkgo's `SpecialSuiteFailureReason`. It does not imply failure, because a skipped suite has a reason too.
    pub special_reason: String,
}

impl Suite {
    fn start(element: &BytesStart<'_>, line: usize, earlier_cases: usize) -> Self {
        let counts = ["failures", "errors"].map(|name| (name, attribute(element, name).parse().unwrap_or(0_usize)));
        let indicators = counts.iter().filter(|(_, count)| *count > 0).map(|(name, count)| format!("{name}={count}"));
        Self {
            name: attribute(element, "name"),
            line,
            earlier_cases,
            counted_failures: counts.iter().fold(0, |sum, (_, count)| count.saturating_add(sum)),
            failure_indicators: indicators.collect(),
            ..Self::default()
        }
    }

    /// Ginkgo fails a suite with no failed spec if it times out or is interrupted between specs, or under `--fail-on-empty`.
    fn read_property(&mut self, element: &BytesStart<'_>) {
        let value = attribute(element, "value");
        match attribute(element, "name").as_str() {
            "SuiteSucceeded" if value == "false" => self.failure_indicators.push("SuiteSucceeded=false".into()),
            "SpecialSuiteFailureReason" => self.special_reason = value,
            _ => {}
        }
    }

    /// A failed case for the suite as a whole, if it has a failure that none of its cases accounts for.
    pub fn unlisted_failure(self, cases: &[Case]) -> Option<Case> {
        let own = &cases[self.earlier_cases..];
        let (interrupted, failures): (Vec<_>, Vec<_>) =
            own.iter().filter(|case| case.has_failure()).partition(|case| case.is_interrupted());
        let lists_them_all = !failures.is_empty() && failures.len() + interrupted.len() >= self.counted_failures;
        if self.name == DEFLAKE_REPORT_SUITE
            || lists_them_all
            || (self.failure_indicators.is_empty() && interrupted.is_empty())
        {
            return None;
        }
        let mut reasons = self.failure_indicators;
        if let Some(case) = interrupted.first() {
            reasons.push(format!("{} was interrupted", case.name));
        }
        if !self.special_reason.is_empty() {
            reasons.push(self.special_reason);
        }
        let reasons = reasons.join(", ");
        let listed = if failures.is_empty() { "no failed test" } else { "fewer failed tests than it counts" };
        Some(Case {
            name: format!("[Suite] {}", self.name),
            // A unique class keeps `merge_attempts` from merging this case with another.
            class: self.line.to_string(),
            status: Some(TestStatus::Failed),
            failure: ElementText {
                text: format!("The suite failed, with {listed} in its report: {reasons}"),
                line: self.line,
            },
            ..Case::default()
        })
    }
}

/// Collects test cases from the XML reader's events.
#[derive(Default)]
struct CaseCollector {
    cases: Vec<Case>,
    /// The suites that are open, the outermost first. kuttl puts each test's steps in a suite within a suite.
    suites: Vec<Suite>,
    has_a_suite: bool,
    open_case: Option<Case>,
    inside: Inside,
    depth: usize,
}

impl CaseCollector {
    fn start_element(&mut self, element: &BytesStart<'_>, line: usize) {
        self.depth += 1;
        let suite_name = self.suites.last().map_or("", |suite| &suite.name);
        match (element.local_name().as_ref(), &mut self.open_case) {
            ("testsuites", _) => self.has_a_suite = true,
            ("testsuite", _) => {
                self.has_a_suite = true;
                self.suites.push(Suite::start(element, line, self.cases.len()));
            }
            ("testcase", _) if suite_name != DEFLAKE_REPORT_SUITE => {
                self.open_case = Some(start_case(element, suite_name));
            }
            ("property", None) => self.suites.last_mut().into_iter().for_each(|suite| suite.read_property(element)),
            // kuttl reports a failure of its harness outside any suite.
            ("failure", None) if suite_name != DEFLAKE_REPORT_SUITE => {
                let mut case = Case { name: "[Suite]".into(), ..Case::default() };
                start_child(&mut case, "failure", element, line);
                self.cases.push(case);
            }
            (name, Some(case)) => self.inside = start_child(case, name, element, line),
            _ => {}
        }
    }

    fn end_element(&mut self, name: &str) {
        self.depth = self.depth.saturating_sub(1);
        self.inside = Inside::Other;
        let finished = match name {
            "testcase" => self.open_case.take(),
            "testsuite" => self.suites.pop().and_then(|suite| suite.unlisted_failure(&self.cases)),
            _ => None,
        };
        self.cases.extend(finished);
    }

    fn add_text(&mut self, text: &str) {
        match (self.inside, &mut self.open_case) {
            (Inside::Failure, Some(case)) => case.failure.text.push_str(text),
            (Inside::Output, Some(case)) => case.output.text.push_str(text),
            _ => {}
        }
    }
}

pub(in crate::offline::parse) fn read(source: &Source, text: &str, rules: &RuleSet, parsed: &mut ParsedArtifacts) {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    reader.config_mut().allow_dangling_amp = true;
    let mut collector = CaseCollector::default();
    let mut line = 1;
    let mut counted = 0;
    let is_whole = loop {
        let position = usize::try_from(reader.buffer_position()).unwrap_or(usize::MAX).clamp(counted, text.len());
        line += count_newlines(&text.as_bytes()[counted..position]);
        counted = position;
        match reader.read_event() {
            Ok(Event::Start(element)) => collector.start_element(&element, line),
            Ok(Event::End(element)) => collector.end_element(element.local_name().as_ref()),
            Ok(Event::Text(text)) => collector.add_text(&text.into_inner()),
            Ok(Event::CData(text)) => collector.add_text(&text.into_inner()),
            Ok(Event::GeneralRef(name)) => {
                let entity = format!("&{};", &*name);
                collector.add_text(unescape(&entity).as_deref().unwrap_or(&entity));
            }
            Ok(Event::Eof) => break collector.depth == 0,
            Err(_) => break false,
            Ok(_) => {}
        }
    };
    let is_whole = is_whole && (collector.has_a_suite || !collector.cases.is_empty());
    if !is_whole {
        parsed.note_cut_off(source, line, "JUnit XML");
    }
    let mut cases = collector.cases;
    // An unfinished case that has not failed yet is dropped, because its failure may be in the missing part.
    if let Some(case) = collector.open_case
        && case.status == Some(TestStatus::Failed)
    {
        cases.push(case);
    }
    parsed.recognised_files += usize::from(is_whole || !cases.is_empty());
    merge_attempts(&mut cases);
    let tests = tests_of(cases, source, rules, parsed);
    if let Some(cluster) = conformance_cluster(source) {
        let mut report = Report::new(Format::Conformance(cluster.into()));
        report.tests = tests;
        report.add_to(parsed);
        parsed.expects_results = true;
    } else {
        parsed.tests.extend(tests);
    }
}

fn start_case(element: &BytesStart<'_>, suite: &str) -> Case {
    let written = attribute(element, "status");
    let has_failed = matches!(written.as_str(), "failed" | "panicked" | "timedout" | "aborted" | "interrupted");
    let status = match written.as_str() {
        "skipped" | "pending" => None,
        _ if has_failed => Some(TestStatus::Failed),
        _ => Some(TestStatus::Passed),
    };
    Case {
        from_ginkgo: has_failed || written == "passed",
        name: attribute(element, "name"),
        class: format!("{suite}/{}", attribute(element, "classname")),
        status,
        ..Case::default()
    }
}

fn start_child(case: &mut Case, name: &str, element: &BytesStart<'_>, line: usize) -> Inside {
    let is_first_failure = !case.has_failure();
    match name {
        "skipped" if is_first_failure => case.status = None,
        "system-out" | "system-err" => {
            case.output.text.push('\n');
            if case.output.line == 0 {
                case.output.line = line;
            }
            return Inside::Output;
        }
        // Surefire's elements for a test that passed on retry start with `flaky`.
        "failure" | "error" | "flakyFailure" | "flakyError"
            if is_first_failure || (case.status == Some(TestStatus::Flaky) && !name.starts_with("flaky")) =>
        {
            case.status = Some(if name.starts_with("flaky") { TestStatus::Flaky } else { TestStatus::Failed });
            case.message = attribute(element, "message");
            case.step = kuttl_step(&case.message).map(String::from);
            case.failure = ElementText { text: String::new(), line };
            return Inside::Failure;
        }
        _ => {}
    }
    Inside::Other
}

/// Keeps one case for each different failure of a test that is listed several times, and marks it flaky if a retry passed.
///
/// Ginkgo lists a retry within its case, and a suite's set-up once for each process. Other runners list each attempt as a case. They
/// repeat every test under `-count`, and only failed ones when they retry, so a test that is listed just once shows that there were
/// retries, unless it is one of Go's examples, which always run once.
pub(super) fn merge_attempts(cases: &mut Vec<Case>) {
    let key = |case: &Case| (case.class.clone(), case.name.clone());
    let mut attempts: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for case in cases.iter() {
        attempts.entry(key(case)).or_default().extend(case.status);
    }
    let can_have_retries =
        attempts.iter().any(|((_, name), statuses)| statuses.len() == 1 && !name.starts_with("Example"));
    cases.sort_by_key(Case::is_interrupted);
    let (mut failures, mut failed_tests) = (BTreeSet::new(), BTreeSet::new());
    cases.retain_mut(|case| {
        let statuses = &attempts[&key(case)];
        let is_retried = can_have_retries
            && !case.from_ginkgo
            && !is_suite_node(&case.name)
            && statuses.last() == Some(&TestStatus::Passed);
        match case.status {
            _ if case.from_ginkgo && !is_suite_node(&case.name) => true,
            Some(TestStatus::Passed) => !statuses.contains(&TestStatus::Failed),
            Some(TestStatus::Failed) => {
                let is_first = failed_tests.insert(key(case));
                let is_new = failures.insert((key(case), template(&case.message), template(&case.failure.text)));
                if is_retried {
                    case.status = Some(TestStatus::Flaky);
                }
                is_first || (is_new && !is_retried && !case.is_interrupted())
            }
            _ => true,
        }
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use quick_xml::escape::escape;

    use super::*;
    use crate::testing::{BUILT_IN_RULES, seeded};

    fn results(cases: &str) -> ParsedArtifacts {
        let mut parsed = ParsedArtifacts::default();
        read(&Source::default(), &format!("<testsuite>\n{cases}</testsuite>"), &BUILT_IN_RULES, &mut parsed);
        parsed
    }

    fn statuses(cases: &str) -> Vec<TestStatus> {
        results(cases).tests.iter().map(|test| test.status).collect()
    }

    #[test]
    fn each_way_of_writing_an_outcome_gives_its_status() {
        use TestStatus::*;
        let retried = "<system-err>[FAILED] Boom\nIn [It] at: a.go:1\nAttempt #1 Failed.  Retrying</system-err>";
        for (cases, expected) in [
            (r#"<testcase name="a"/><testcase name="b"><skipped/></testcase>"#, &[Passed][..]),
            (r#"<testcase name="a"><error message="x"/></testcase>"#, &[Failed]),
            (r#"<testcase name="a"><flakyFailure message="x"/></testcase>"#, &[Flaky]),
            (r#"<testcase name="a"><failure/></testcase><testcase name="a"/>"#, &[Failed]),
            (r#"<testcase name="a"/><testcase name="a"><failure/></testcase>"#, &[Failed]),
            (
                r#"<testcase name="a" status="panicked"><error/></testcase><testcase name="a" status="passed"/>"#,
                &[Failed, Passed],
            ),
            (r#"<testcase name="a" status="failed"/>"#, &[Failed]),
            (
                r#"<testcase name="a"><failure>Boom</failure></testcase><testcase name="a"><failure>Bang</failure></testcase>"#,
                &[Failed, Failed],
            ),
            (
                r#"<testcase name="a"><failure/></testcase><testcase name="a"/><testcase name="ExampleB"/>"#,
                &[Failed, Passed],
            ),
            (r#"<testcase name="a"><failure/></testcase><testcase name="b"/><testcase name="a"/>"#, &[Flaky, Passed]),
            (r#"</testsuite><testsuite failures="2"><testcase name="a"><failure/></testcase>"#, &[Failed, Failed]),
            (
                r#"<testsuite failures="1"><testsuite failures="1"><testcase name="a"><failure/></testcase></testsuite></testsuite>"#,
                &[Failed],
            ),
            (&format!(r#"<testcase name="a" status="passed">{retried}</testcase>"#), &[Flaky]),
            (
                r#"<testcase name="a"/></testsuite><testsuite name="b"><testcase name="a"><failure/></testcase>"#,
                &[Passed, Failed],
            ),
            (
                r#"<testcase name="a" status="passed"/><testcase name="a" status="failed"><failure/></testcase>"#,
                &[Passed, Failed],
            ),
            (r#"<testcase name="[AfterSuite]"/><testcase name="[AfterSuite]"><failure/></testcase>"#, &[Failed]),
            (
                r#"<testcase name="a"><error message="Interrupted by Other Ginkgo Process"/></testcase>"#,
                &[Failed, Interrupted],
            ),
        ] {
            assert_eq!(statuses(cases), expected, "{cases}");
        }
    }

    #[test]
    fn a_file_that_is_cut_off_keeps_its_failure_and_says_so() {
        let mut parsed = ParsedArtifacts::default();
        read(&Source::default(), "<testsuite>\n<testcase name=\"a\">\n<failure>Boom &am", &BUILT_IN_RULES, &mut parsed);
        let failure = parsed.tests[0].failure.as_ref().unwrap();
        assert!(
            failure.message.starts_with("Boom")
                && failure.log.line == 3
                && parsed.unread_results[0].contains("cut off")
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn markup_in_names_and_failures_comes_back_as_text(text in r#"[a-z<>&"';é]{1,30}"#) {
            let escaped = escape(&text);
            let found = results(&format!(r#"<testcase name="{escaped}"><failure>{escaped}</failure></testcase>"#));
            prop_assert_eq!((&found.tests[0].name, &found.tests[0].failure.as_ref().unwrap().message), (&text, &text));
        }

        #[test]
        fn arbitrary_tags_give_no_more_tests_than_cases_and_failures(text in r"(<testcase>|</testcase>|<failure>|</failure>|<system-err>|<!\[CDATA\[|&#|[<>&;/a\n]){0,30}") {
            prop_assert!(results(&text).tests.len() <= text.matches("<testcase").count() + text.matches("<failure").count());
        }
    }
}
