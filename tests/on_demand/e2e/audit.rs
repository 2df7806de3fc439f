//! Shows, from the management cluster's audit log and the providers' metrics, that deflake left a healthy run alone.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use harness::runs::files;
use harness::*;

/// All that deflake may write in a healthy run, by resource and by the start of the name.
const OWN_OBJECTS: [(&str, &str); 9] = [
    ("configmaps", "deflake-"),
    ("customresourcedefinitions", "flakediagnoses.deflake.dev"),
    ("events", "deflake-"),
    ("flakediagnoses", ""),
    ("mutatingwebhookconfigurations", "deflake-shield"),
    ("namespaces", "deflake-"),
    ("secrets", "deflake-clusters"),
    ("selfsubjectaccessreviews", ""),
    ("validatingwebhookconfigurations", "deflake-guards"),
];

/// Makes kind's API server log every write and dry run, and keeps that log outside the artifacts.
pub fn with_audit_log(suite: Suite) -> Suite {
    suite.script("after-kind", "start_audit_log").script("before-teardown", "save_audit_log")
}

pub fn expect_writes_to_its_own_objects_alone() {
    let log = fs::read_to_string(logs().join("audit.log")).unwrap();
    // The last line may have been copied while it was being written.
    let requests: Vec<Value> = log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let ours: Vec<_> = requests.iter().filter(|request| text(&request["userAgent"]).starts_with("deflake/")).collect();
    let is_own = |request: &&&Value| {
        let (resource, name) = (text(&request["objectRef"]["resource"]), text(&request["objectRef"]["name"]));
        OWN_OBJECTS.iter().any(|(own, start)| resource == *own && name.starts_with(start))
    };
    let describe = |request: &&Value| format!("{} {}", text(&request["verb"]), text(&request["requestURI"]));
    let foreign: BTreeSet<_> = ours.iter().filter(|request| !is_own(request)).map(describe).collect();

    say(&format!("The audit log has {} writes and dry runs, {} of them deflake's", requests.len(), ours.len()));
    assert!(!ours.is_empty(), "deflake's own writes are missing, so the log proves nothing");
    assert!(foreign.is_empty(), "{foreign:#?}");
}

/// The framework saves each provider's metrics every few seconds, in every management cluster.
pub fn expect_no_panics(run: &SuiteRun) {
    let mut counters = 0;
    for (path, content) in files(&run.artifacts).into_iter().filter(|(path, _)| path.ends_with("/metrics.txt")) {
        let metrics = String::from_utf8(content).unwrap();
        for line in metrics.lines().filter(|line| !line.starts_with('#') && line.contains("_panics_total")) {
            assert!(line.ends_with(" 0"), "{path}: {line}");
            counters += 1;
        }
    }
    say(&format!("All {counters} panic counters are 0"));
    assert!(counters > 0, "no metrics were saved");
}
