//! Many runs, from folders and from a stand-in for the storage server.

use std::path::Path;

use serde_json::Value;

use crate::specs::{klog, spec};
use harness::runs::*;
use harness::storage::{Faults, StandIn};

const JOB: &str = "bucket/logs/periodic-cluster-api-e2e-release-1-7";

/// Runs 101 to 104 lose an image and have a flaky test, 105 and 106 fail in the same unknown way, 107 in another, and 108 passes.
fn job(root: &Path) {
    let now = jiff::Timestamp::now().as_second();
    for build in 101..=108 {
        let folder = root.join(format!("{JOB}/{build}"));
        let started = now - (109 - build) * 86_400 + 3600;
        put(&folder, "started.json", format!(r#"{{"timestamp": {started}}}"#));
        put(&folder, "finished.json", format!(r#"{{"passed": {}}}"#, build == 108));
        let failure = match build {
            ..=104 => {
                for (path, content) in files(EXAMPLE) {
                    put(&folder.join("artifacts"), &path, content);
                }
                let untrusted = "failed calling webhook \"a\": x509: certificate signed by unknown authority";
                put(
                    &folder,
                    "artifacts/junit.e2e_suite.2.xml",
                    junit(&[spec("b", untrusted), spec("c", ""), spec("b", "")]),
                );
                continue;
            }
            105 | 106 => format!("Widget w-{build}x has {build} sprockets at 10.0.0.{build}:80"),
            107 => "The moon is in the wrong phase".into(),
            _ => String::new(),
        };
        put(&folder, "artifacts/junit.e2e_suite.1.xml", junit(&[spec("a", &failure)]));
    }
}

fn triage(args: &[&str]) -> Value {
    let cache = tempfile::tempdir().unwrap();
    json(deflake(&["triage", "-o", "json"]).args(args).env("DEFLAKE_CACHE", cache.path()).output().unwrap())
}

fn groups(triage: &Value) -> Vec<String> {
    let describe = |group: &Value| {
        let mut builds: Vec<_> = texts(&group["runs"]).iter().map(|run| run.rsplit('/').next().unwrap()).collect();
        builds.sort_unstable();
        format!("{} {} {}", group["cause"].as_str().unwrap(), group["status"].as_str().unwrap(), builds.join(" "))
    };
    triage["groups"].as_array().unwrap().iter().map(describe).collect()
}

const GROUPS: [&str; 3] =
    ["ImageGarbageCollected FixedInNewerRelease 101 102 103 104", "Undetermined New 105 106", "Undetermined New 107"];

#[test]
fn runs_fall_into_groups_from_folders_and_through_a_faulty_server() {
    let root = tempfile::tempdir().unwrap();
    job(root.path());
    let local = triage(&[root.path().join(JOB).to_str().unwrap()]);
    assert_eq!(groups(&local), GROUPS);
    assert_eq!(
        (&local["flaky"][0]["cause"], &local["runs"][7]["outcome"]),
        (&"WebhookCertMismatch".into(), &"Passed".into())
    );
    assert_eq!(
        local["groups"][1]["signature"],
        "Widget _ has _ sprockets at _, at the step: The last step, in a (spec.go)"
    );

    let server = StandIn::serve(root.path(), Faults { percent: 20, ..Faults::default() });
    let address = format!("{}/job-history/gs/{JOB}", server.url());
    assert_eq!(groups(&triage(&[&address, "--since", "30d"])), GROUPS);
    assert!(server.faults_served() > 0);
    assert_eq!(groups(&triage(&[&address, "--since", "2d"])), GROUPS[2..]);
    let newer = triage(&[&format!("{}/view/gs/{JOB}/101", server.url()), "--tested", "v1.10.2"]);
    assert_eq!(groups(&newer), ["ImageGarbageCollected Known 101"]);
}

#[test]
fn a_run_that_cannot_be_fetched_is_named_and_the_rest_are_reported() {
    let root = tempfile::tempdir().unwrap();
    job(root.path());
    let server = StandIn::serve(root.path(), Faults { forbidden: vec![format!("{JOB}/102")], ..Faults::default() });
    let addresses = [101, 102, 999].map(|build| format!("gs://{JOB}/{build}"));
    for command in ["triage", "diagnose"] {
        let mut command = deflake(&[command]);
        command
            .args(&addresses)
            .env("DEFLAKE_CACHE", root.path().join("cache"))
            .env("STORAGE_EMULATOR_HOST", server.url());
        let text = stdout(command.output().unwrap());
        for part in ["\nImageGarbageCollected (", &format!("access to {} is denied", addresses[1]), "nothing at"] {
            assert!(text.contains(part), "{text}");
        }
    }
}

#[test]
fn only_the_files_of_failed_tests_are_fetched_and_only_once() {
    let root = tempfile::tempdir().unwrap();
    let run = root.path().join(format!("{JOB}/1"));
    let specs: Vec<_> =
        ["a", "b", "c", "d", "e", "f", "g", "h"].map(|name| spec(name, if name == "a" { "Boom" } else { "" })).into();
    put(&run, "artifacts/junit.e2e_suite.1.xml", junit(&specs));
    let log = klog(&vec![("05:10:00", "Nothing of note, at some length, over and over"); 2000]);
    for Spec { cluster, .. } in &specs {
        put(&run, &format!("artifacts/clusters/{cluster}/machines/m/kubelet.log"), &log);
        put(&run, &format!("artifacts/clusters/{cluster}/machines/m/journal.log"), &log);
    }
    put(&run, "artifacts/clusters/bootstrap/logs/capi-system/capi/capi-1/manager.log", &log);
    put(&run, "build-log.txt", &log);
    let total: u64 = files(&run).iter().map(|(_, content)| content.len() as u64).sum();

    let server = StandIn::serve(root.path(), Faults::default());
    let mut command = deflake(&["triage", &format!("{}/view/gs/{JOB}/1", server.url())]);
    let first = stdout(command.env("DEFLAKE_CACHE", root.path().join("cache")).output().unwrap());
    let (fetched, downloads) =
        (server.bytes_served(), || server.requests().iter().filter(|it| it.starts_with("get ")).count());
    assert!(fetched * 4 < total, "{fetched} of {total} bytes");
    assert_eq!(downloads(), 5);
    assert_eq!((stdout(command.output().unwrap()), downloads()), (first, 5));
}

#[test]
fn a_draft_has_the_headings_of_the_flaking_test_form_and_the_evidence() {
    let draft = stdout(deflake(&["triage", "-o", "issue", EXAMPLE]).output().unwrap());
    let headings: Vec<_> = draft.lines().filter_map(|line| line.strip_prefix("### ")).collect();
    assert_eq!(
        headings[..3],
        ["Which jobs are flaking?", "Which tests are flaking?", "Since when has it been flaking?"]
    );
    assert!(draft.contains("kubelet.log:1 |") && draft.ends_with("/kind flake\n"), "{draft}");
}
