//! Files that released versions wrote or accepted. Users keep such files, so these are never edited: a new format gets new ones.

use serde_json::Value;

use harness::runs::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");

#[test]
fn a_saved_v1alpha1_report_opens_whole() {
    let path = format!("{STORED}/v1alpha1-report.json");
    let saved: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    assert_keeps_every_field(&diagnose(&path), &saved);
}

#[test]
fn a_v1alpha1_rule_file_still_names_its_cause() {
    let rules = format!("{STORED}/v1alpha1-rules.yaml");
    let folder = tempfile::tempdir().unwrap();
    put(folder.path(), "build-log.txt", "proxyconnect tcp: dial tcp 10.0.0.1:3128: connection refused\n");
    let report = json(deflake(&["diagnose", "-o", "json", "--rules", &rules]).arg(folder.path()).output().unwrap());
    assert_eq!(causes(&report), ["ProxyDown"]);
}
