//! The report as JUnit XML, which Prow and other CI systems show beside a job's own tests.

use std::fmt::Write;

use super::Report;
use super::text::Terminal;
use super::wording::heading;
use crate::util::text::printable;

/// deflake's own JUnit report has a suite of this name, whose failures are diagnoses and no tests.
pub(crate) const OWN_SUITE: &str = "deflake";

/// One entry in the suite. With no failure, it passes.
pub(crate) struct Case {
    pub class: String,
    pub name: String,
    pub failure: Option<String>,
    /// Lines that are printable already.
    pub details: String,
}

pub(crate) fn suite(cases: &[Case]) -> String {
    let attribute = |text: &str| quick_xml::escape::escape(printable(text)).into_owned();
    let failures = cases.iter().filter(|case| case.failure.is_some()).count();
    let totals = format!(r#"tests="{}" failures="{failures}" errors="0""#, cases.len());
    let mut xml = format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n");
    let _ = writeln!(xml, r#"  <testsuite name="{OWN_SUITE}" {totals}>"#);
    for Case { class, name, failure, details } in cases {
        let (class, details) = (attribute(class), quick_xml::escape::escape(details));
        let _ = writeln!(xml, r#"    <testcase classname="{OWN_SUITE}.{class}" name="{}">"#, attribute(name));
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

/// A case for each diagnosis, which fails unless its tests passed when run again, and one that passes for the coverage.
pub(super) fn render(report: &Report) -> String {
    let cases = report.items.iter().map(|item| {
        let mut terminal = Terminal::new(false);
        terminal.diagnosis(report, item);
        let name = match &item.status().tests[..] {
            [test] if item.spec.subject.kind == "Test" => format!("{}: {test}", item.spec.cause),
            _ => format!("{}{}", item.spec.cause, heading(item)),
        };
        let failure = (!item.is_only_flaky()).then(|| item.status().summary.clone());
        Case { class: item.spec.cause.clone(), name, failure, details: terminal.text }
    });
    let prevented = report.prevented().iter().map(|note| format!("Prevented: {note}"));
    let lines = [report.verdict()].into_iter().chain(prevented).chain([report.coverage_line()]).chain(report.gaps());
    let details = lines.map(|line| printable(&line).into_owned() + "\n").collect();
    suite(
        &cases
            .chain([Case { class: "Coverage".into(), name: "Coverage".into(), failure: None, details }])
            .collect::<Vec<_>>(),
    )
}
