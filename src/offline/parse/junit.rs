//! Reads test results from JUnit XML.

use std::collections::BTreeSet;
use std::sync::Arc;

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::decode::count_newlines;
use super::ginkgo::{Case, ElementText};
use super::parsed::{ParsedArtifacts, Source};
use super::test_case::{TestStatus, is_suite_node};
use crate::report::junit::DEFLAKE_REPORT_SUITE;
use crate::rules::RuleSet;

pub(super) fn looks_like_junit(head: &str) -> bool {
    head.trim_start().starts_with('<') && head.contains("<testsuite")
}

pub(super) fn is_named_like_junit(source: &Source) -> bool {
    let name = source.file_name();
    name.starts_with("junit") && name.rsplit('.').next() == Some("xml")
}

/// A suite that is killed, or whose disk is full, leaves its results unfinished or empty.
pub(super) fn note_cut_off(source: &Source, line: usize, parsed: &mut ParsedArtifacts) {
    parsed.note_run_failure(source.at(line), "The test results are cut off, so later tests may have failed");
    parsed.gaps.push(format!("{}:{line}: cut off, or not valid XML, so later tests are missing", source.path));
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
    /// Each attribute or property that says that the suite failed.
    pub failure_indicators: Vec<String>,
    /// Ginkgo's `SpecialSuiteFailureReason`. It does not imply failure, because a skipped suite has a reason too.
    pub special_reason: String,
}

impl Suite {
    fn start(element: &BytesStart<'_>, line: usize, earlier_cases: usize) -> Self {
        let counts = ["failures", "errors"].map(|name| (name, attribute(element, name).parse().unwrap_or(0_u64)));
        let indicators = counts.iter().filter(|(_, count)| *count > 0).map(|(name, count)| format!("{name}={count}"));
        Self {
            name: attribute(element, "name"),
            line,
            earlier_cases,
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

    /// A failed case for the suite as a whole, if the suite failed and none of its cases says why.
    pub fn unlisted_failure(self, cases: &[Case]) -> Option<Case> {
        let own = &cases[self.earlier_cases..];
        let (interrupted, failures): (Vec<_>, Vec<_>) =
            own.iter().filter(|case| case.has_failure()).partition(|case| case.is_interrupted());
        if self.name == DEFLAKE_REPORT_SUITE
            || !failures.is_empty()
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
        Some(Case {
            name: format!("[Suite] {}", self.name),
            // A unique class keeps `merge_attempts` from merging this case with another.
            class: self.line.to_string(),
            status: Some(TestStatus::Failed),
            failure: ElementText {
                text: format!("The suite failed, with no failed test in its report: {reasons}"),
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
    suite: Suite,
    open_case: Option<Case>,
    inside: Inside,
    depth: usize,
}

impl CaseCollector {
    fn start_element(&mut self, element: &BytesStart<'_>, line: usize) {
        self.depth += 1;
        match (element.local_name().as_ref(), &mut self.open_case) {
            ("testsuite", _) => self.suite = Suite::start(element, line, self.cases.len()),
            ("testcase", _) if self.suite.name != DEFLAKE_REPORT_SUITE => {
                self.open_case = Some(start_case(element, &self.suite.name));
            }
            ("property", None) => self.suite.read_property(element),
            (name, Some(case)) => self.inside = start_child(case, name, element, line),
            _ => {}
        }
    }

    fn end_element(&mut self, name: &str) {
        self.depth = self.depth.saturating_sub(1);
        self.inside = Inside::Other;
        let finished = match name {
            "testcase" => self.open_case.take(),
            "testsuite" => std::mem::take(&mut self.suite).unlisted_failure(&self.cases),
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

pub(super) fn read(source: &Arc<Source>, text: &str, rules: &RuleSet, parsed: &mut ParsedArtifacts) {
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
    if !is_whole {
        note_cut_off(source, line, parsed);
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
    parsed.tests.extend(cases.into_iter().filter_map(|case| case.into_test(source, rules)));
}

fn start_case(element: &BytesStart<'_>, suite: &str) -> Case {
    let status = match attribute(element, "status").as_str() {
        "skipped" | "pending" => None,
        _ => Some(TestStatus::Passed),
    };
    Case {
        from_ginkgo: matches!(attribute(element, "status").as_str(), "passed" | "failed"),
        name: attribute(element, "name"),
        class: format!("{suite}/{}", attribute(element, "classname")),
        status,
        ..Case::default()
    }
}

fn start_child(case: &mut Case, name: &str, element: &BytesStart<'_>, line: usize) -> Inside {
    let is_first_failure = !case.has_failure();
    match name {
        "skipped" => case.status = None,
        "system-out" | "system-err" => {
            case.output.text.push('\n');
            if case.output.line == 0 {
                case.output.line = line;
            }
            return Inside::Output;
        }
        // Surefire's elements for a test that passed on retry start with `flaky`.
        "failure" | "error" | "flakyFailure" | "flakyError" if is_first_failure => {
            case.status = Some(if name.starts_with("flaky") { TestStatus::Flaky } else { TestStatus::Failed });
            case.message = attribute(element, "message");
            case.failure = ElementText { text: String::new(), line };
            return Inside::Failure;
        }
        _ => {}
    }
    Inside::Other
}

/// Keeps one case for a test that failed and is listed several times, and marks it flaky if it also passed. Runners other than
/// Ginkgo list each attempt as a case. Ginkgo lists a suite's set-up once for each process, which is not a retry.
pub(super) fn merge_attempts(cases: &mut Vec<Case>) {
    let key = |case: &Case| (case.class.clone(), case.name.clone());
    let keys_with = |status| cases.iter().filter(|case| case.status == Some(status)).map(key).collect::<BTreeSet<_>>();
    let passed = keys_with(TestStatus::Passed);
    let failed = keys_with(TestStatus::Failed);
    cases.sort_by_key(Case::is_interrupted);
    let mut seen = BTreeSet::new();
    cases.retain_mut(|case| match case.status {
        _ if case.from_ginkgo && !is_suite_node(&case.name) => true,
        Some(TestStatus::Passed) => !failed.contains(&key(case)),
        Some(TestStatus::Failed) => {
            if passed.contains(&key(case)) && !is_suite_node(&case.name) {
                case.status = Some(TestStatus::Flaky);
            }
            seen.insert(key(case))
        }
        _ => true,
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use quick_xml::escape::escape;

    use super::*;
    use crate::testing::seeded;

    fn results(cases: &str) -> ParsedArtifacts {
        let mut parsed = ParsedArtifacts::default();
        read(&Arc::default(), &format!("<testsuite>\n{cases}</testsuite>"), &RuleSet::default(), &mut parsed);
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
            (r#"<testcase name="a"><failure/></testcase><testcase name="a"/>"#, &[Flaky]),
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
        read(
            &Arc::default(),
            "<testsuite>\n<testcase name=\"a\">\n<failure>Boom &am",
            &RuleSet::default(),
            &mut parsed,
        );
        let failure = parsed.tests[0].failure.as_ref().unwrap();
        assert!(failure.message.starts_with("Boom") && failure.log.line == 3 && parsed.gaps[0].contains("cut off"));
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
        fn arbitrary_tags_give_no_more_tests_than_test_cases(text in r"(<testcase>|</testcase>|<failure>|</failure>|<system-err>|<!\[CDATA\[|&#|[<>&;/a\n]){0,30}") {
            prop_assert!(results(&text).tests.len() <= text.matches("<testcase").count());
        }
    }
}
