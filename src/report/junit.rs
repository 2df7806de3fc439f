//! Renders the report as JUnit XML, which Prow and other CI systems show beside a job's own tests.

use std::fmt::Write;

use super::Report;
use super::answers::Detail;
use super::text::Terminal;
use super::wording::{RESULTS_INCOMPLETE, heading};
use crate::api::FlakeDiagnosis;
use crate::util::text::printable;

/// The name of the suite in deflake's own report. Its failures are diagnoses, so they must not be read back as failed tests.
pub(crate) const DEFLAKE_REPORT_SUITE: &str = "deflake";

/// A `<testcase>` element. It passes if `failure` is `None`.
pub(crate) struct TestCase {
    pub class: String,
    pub name: String,
    pub failure: Option<String>,
    /// The caller must already have escaped the control characters in these lines.
    pub details: String,
}

impl TestCase {
    /// Builds the case that says what deflake could and could not see.
    pub fn coverage(details: String) -> Self {
        Self { class: "Coverage".into(), name: "Coverage".into(), failure: None, details }
    }
}

pub(crate) fn suite(cases: &[TestCase]) -> String {
    let attribute = |text: &str| quick_xml::escape::escape(printable(text)).into_owned();
    let failures = cases.iter().filter(|case| case.failure.is_some()).count();
    let totals = format!(r#"tests="{}" failures="{failures}" errors="0""#, cases.len());
    let mut xml = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n");
    let _ = writeln!(xml, r#"  <testsuite name="{DEFLAKE_REPORT_SUITE}" {totals}>"#);
    for TestCase { class, name, failure, details } in cases {
        let class = attribute(class);
        let details = quick_xml::escape::escape(details);
        let _ =
            writeln!(xml, r#"    <testcase classname="{DEFLAKE_REPORT_SUITE}.{class}" name="{}">"#, attribute(name));
        let _ = match failure {
            Some(message) => {
                writeln!(xml, r#"      <failure type="{class}" message="{}">{details}</failure>"#, attribute(message))
            }
            None => writeln!(xml, "      <system-out>{details}</system-out>"),
        };
        xml.push_str("    </testcase>\n");
    }
    xml + "  </testsuite>\n</testsuites>\n"
}

pub(super) fn render(report: &Report) -> String {
    let mut cases: Vec<_> = report.items.iter().map(|item| diagnosis_case(report, item)).collect();
    cases.push(coverage_case(report));
    suite(&cases)
}

/// Builds the test case for one diagnosis. The case fails, unless the diagnosis explains only tests that passed on retry.
fn diagnosis_case(report: &Report, item: &FlakeDiagnosis) -> TestCase {
    let mut terminal = Terminal::new(false);
    terminal.diagnosis(report, &Detail { diagnosis: item, alike: Vec::new() }, true);
    let name = match &item.status().tests[..] {
        [test] if item.spec.subject.kind == "Test" => format!("{}: {test}", item.spec.cause),
        _ => format!("{}{}", item.spec.cause, heading(item)),
    };
    let failure = if item.is_only_flaky() && !report.judgement.is_failure(item) {
        None
    } else {
        Some(item.status().summary.clone())
    };
    TestCase { class: item.spec.cause.clone(), name, failure, details: terminal.text }
}

fn coverage_case(report: &Report) -> TestCase {
    let mut lines = vec![report.headline()];
    lines.extend(report.notes().iter().map(|note| format!("{}: {}", note.label, note.text)));
    lines.push(report.coverage_line());
    lines.extend(report.gaps());
    let case = TestCase::coverage(lines.iter().map(|line| printable(line).into_owned() + "\n").collect());
    TestCase { failure: report.judgement.has_unread_results().then(|| RESULTS_INCOMPLETE.into()), ..case }
}
