//! Errors and files that have nothing to do with a failure change nothing of its diagnosis.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use serde_json::{Value, json};

use crate::real_runs::{Run, names, report_of};
use harness::runs::*;

/// Most of these would name a cause if they were the reason.
const ERRORS: [&str; 7] = [
    r#""PullImage failed" err="failed to pull and unpack image docker.io/library/plum:1: 429 Too Many Requests""#,
    r#""Cannot watch" err="inotify_init: too many open files""#,
    r#""Cannot rotate" err="write /var/log/pods/a: no space left on device""#,
    r#""Cannot renew" err="etcdserver: request timed out""#,
    r#""Cannot list" err="plums is forbidden: User pear cannot list resource plums""#,
    r#""Cannot resolve" err="lookup plum.example.com on 10.96.0.10:53: no such host""#,
    r#""The sample is too old""#,
];

/// Captures what journald puts before a klog entry, and the entry's time.
static KLOG_TIME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(|[^\]]*\]: )[IWE]([0-9]{4} [0-9:.]{15}) ").unwrap());

/// Each failed test's cause, summary and signature.
fn answers(report: &Value) -> BTreeMap<&str, Value> {
    let answer = |test: &Value| {
        let item = list(&report["items"]).iter().find(|item| item["metadata"]["name"] == test["diagnosis"]).unwrap();
        json!([
            item["spec"]["cause"],
            item["status"]["summary"],
            item["metadata"]["annotations"]["deflake.dev/signature"]
        ])
    };
    list(&report["tests"]).iter().map(|test| (harness::text(&test["name"]), answer(test))).collect()
}

/// Puts the errors into a log, each before the first entry that is later. Those from before its start or after its end are left out.
fn insert(log: &[u8], errors: &[(Timestamp, &str)]) -> String {
    let mut errors = errors.iter().map(|(time, error)| (time.strftime("%m%d %T.000000").to_string(), error)).peekable();
    let (mut lines, mut has_started) = (Vec::new(), false);
    for line in String::from_utf8_lossy(log).lines() {
        if let Some(entry) = KLOG_TIME.captures(line) {
            while let Some((time, error)) = errors.next_if(|(time, _)| **time < entry[2]) {
                lines.extend(has_started.then(|| format!("{}E{time} 1 a.go:1] {error}\n", &entry[1])));
            }
            has_started = true;
        }
        lines.push(format!("{line}\n"));
    }
    lines.concat()
}

fn add_strays(rng: &mut Rng, artifacts: &Path, report: &Value, other_run: &Run) {
    let failures: Vec<Timestamp> =
        list(&report["tests"]).iter().map(|test| harness::text(&test["time"]).parse().unwrap()).collect();
    let first = *failures.iter().min().unwrap();
    for (path, log) in
        files(artifacts).into_iter().filter(|(path, _)| path.ends_with("kubelet.log") || path.ends_with("manager.log"))
    {
        let error = ERRORS[rng.usize(..ERRORS.len())];
        let before = |failure: Timestamp, seconds| (failure - SignedDuration::from_secs(seconds), error);
        let errors = if path.starts_with("clusters/bootstrap/") {
            vec![before(failures[rng.usize(..failures.len())], rng.i64(0..120))]
        } else {
            // It is on a failed test's own node, and has stopped before any test fails.
            [70, 65, 60].map(|seconds| before(first, seconds)).into()
        };
        put(artifacts, &path, insert(&log, &errors));
    }
    let is_of_one_spec =
        |path: &str| !path.starts_with("clusters/bootstrap/") || path.starts_with("clusters/bootstrap/resources/");
    for (path, content) in files(other_run.artifacts()) {
        if path.starts_with("clusters") && is_of_one_spec(&path) && !artifacts.join(&path).exists() {
            put(artifacts, &path, content);
        }
    }
}

#[test]
fn stray_errors_errors_that_have_passed_and_other_specs_files_change_no_cause_summary_or_signature() {
    // More cases can be asked for when looking for faults.
    let cases = std::env::var("STRAY_CASES").map_or(1, |cases| cases.parse().unwrap());
    let other_run = Run::unpack("earlier-faults-again");
    for (name, number) in names("faults-").into_iter().chain(names("red-")).zip(0..) {
        let clean = report_of(&name);
        for seed in (0..cases).map(|case: u64| number << 32 | case) {
            let run = Run::unpack(&name);
            add_strays(&mut Rng::with_seed(seed), &run.artifacts(), clean, &other_run);
            let with_strays = run.offline();
            let (before, after) = (answers(clean), answers(&with_strays));
            let changed: Vec<_> = before
                .iter()
                .filter(|(test, answer)| after[*test] != **answer)
                .map(|(test, answer)| format!("{test}\n{answer}\n{}", after[test]))
                .collect();
            assert!(changed.is_empty(), "{name}, seed {seed}:\n{}", changed.join("\n"));
        }
    }
}
