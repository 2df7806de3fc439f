//! Whole reports, compared with those in `snapshots/`. docs/testing.md says how to accept a change.

use regex::Regex;
use serde_json::Value;

use crate::real_runs::{names, report_of};
use harness::runs::*;

/// The diagnoses and the tests as YAML. klog prints no year, so a pasted line is dated by today's calendar.
fn without_years(report: &Value) -> String {
    let parts =
        serde_json::json!({"diagnoses": report["items"], "gaps": report["coverage"]["gaps"], "tests": report["tests"]});
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    let yaml = serde_saphyr::to_string_with_options(&parts, options).unwrap();
    Regex::new(r"(time: .?)\d{4}-").unwrap().replace_all(&yaml, "${1}YEAR-").into_owned()
}

#[test]
fn the_fixtures_of_each_cause() {
    for (cause, sections) in crate::causes::FIXTURES.iter() {
        let reports =
            sections.iter().map(|section| format!("--- {}\n{}", section.expectation, without_years(section.report())));
        insta::assert_snapshot!(cause.clone(), reports.collect::<String>(), "");
    }
}

#[test]
fn the_recorded_runs() {
    for name in names("").into_iter().filter(|name| !name.starts_with("earlier-")) {
        insta::assert_snapshot!(name.clone(), without_years(report_of(&name)), "");
    }
}

#[test]
fn the_example_run_in_every_format() {
    for format in ["text", "json", "junit", "markdown"] {
        let report = stdout(deflake(&["diagnose", "-o", format, EXAMPLE]).output().unwrap());
        insta::assert_snapshot!(format!("example-{format}"), report, "");
    }
}
