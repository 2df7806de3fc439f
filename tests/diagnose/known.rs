//! `--known`, with the failures that are already filed.

use std::process::Output;

use crate::specs::{CAPD_LOG, NO_INOTIFY, NO_NODES, klog, run, spec};
use harness::runs::*;

const URL: &str = "https://example.test/issues/1";

fn with_known(known: impl AsRef<[u8]>, args: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    put(folder.path(), "known.yaml", known);
    std::os::unix::fs::symlink(harness::repository("examples"), folder.path().join("examples")).unwrap();
    deflake(args).args(["--fail-on", "any", "--known", "known.yaml"]).current_dir(&folder).output().unwrap()
}

#[test]
fn a_match_shows_its_url_in_every_format_and_does_not_trip_fail_on() {
    let known =
        format!("known:\n- {{cause: ImageGarbageCollected, pattern: cert-manager, url: '{URL}', until: 2999-01-01}}\n");
    for command in ["diagnose", "triage"] {
        for format in ["text", "json", "yaml", "junit", "markdown", "html"] {
            assert!(stdout(with_known(&known, &[command, EXAMPLE, "-o", format])).contains(URL), "{command} {format}");
        }
        let other = with_known(known.replace("cert-manager", "another-image"), &[command, EXAMPLE]);
        assert_eq!(other.status.code(), Some(1));
    }
}

#[test]
fn an_expired_entry_says_so_with_its_line_and_hides_nothing() {
    let known = format!("known:\n\n# Filed.\n- cause: ImageGarbageCollected\n  url: {URL}\n  until: 2020-01-01\n");
    for saved in [known.clone(), format!("\u{feff}{}", known.replace('\n', "\r\n"))] {
        let output = with_known(saved, &["diagnose", EXAMPLE]);
        let expected =
            format!("deflake: known.yaml, line 4: the entry for {URL} expired on 2020-01-01. The entry is skipped.\n");
        assert_eq!((output.status.code(), String::from_utf8(output.stderr).unwrap()), (Some(1), expected));
    }
}

#[test]
fn a_saved_report_is_known_only_while_the_file_says_so() {
    let known = format!("known: [{{cause: ImageGarbageCollected, url: '{URL}'}}]");
    let saved = stdout(with_known(known, &["diagnose", EXAMPLE, "-o", "json"]));
    assert_eq!(piped(&["diagnose", "--fail-on", "any", "-"], saved.as_bytes()).status.code(), Some(1));
}

#[test]
fn the_entry_that_triage_prints_matches_its_group_and_no_other() {
    let runs = ["Widget w-1 has no sprocket", "Widget w-2 has no sprocket", "The moon is in the wrong phase"];
    let runs = runs.map(|failure| run(&[spec("a", failure)], &[]));
    let [first, same, other] = runs.each_ref().map(|run| run.path().to_str().unwrap());
    let text = stdout(deflake(&["triage", first]).output().unwrap());
    let entry = text.split("Once filed: ").nth(1).unwrap().replace("ISSUE_URL", URL);
    let known = format!("known:\n{entry}");

    assert!(stdout(with_known(&known, &["diagnose", same])).contains(URL));
    let drafts = with_known(&known, &["triage", "-o", "issue", first, same, other]);
    let text = String::from_utf8(drafts.stdout).unwrap();
    assert_eq!((drafts.status.code(), text.matches("### Which jobs are").count()), (Some(1), 1), "{text}");
    assert!(text.contains("moon"), "{text}");
}

#[test]
fn failures_that_differ_in_spec_file_provider_or_status_have_different_ids() {
    let id = |name: &str, file: &str, failure: &str| {
        let xml = junit(&[spec(name, failure)]).replace("spec.go", file);
        let folder = run(&[], &[("junit.xml", xml)]);
        json(deflake(&["triage", "-o", "json"]).arg(folder.path()).output().unwrap())["groups"][0]["id"].to_string()
    };
    let panic = |provider: &str| {
        format!("admission webhook \"machine.{provider}.x-k8s.io\" denied the request: panic: nil map [recovered]")
    };
    let ids = [
        id("a", "spec.go", "Expected 2 to equal 3"),
        id("b", "spec.go", "Expected 2 to equal 3"),
        id("a", "other.go", "Expected 2 to equal 3"),
        id("a", "spec.go", &panic("aws")),
        id("a", "spec.go", &panic("azure")),
        id("a", "spec.go", "The shop answers 403"),
        id("a", "spec.go", "The shop answers 503"),
    ];
    assert_eq!(std::collections::BTreeSet::from(ids.clone()).len(), ids.len(), "{ids:?}");
    assert_eq!(ids[0], id("a", "spec.go", "Expected 4 to equal 5"));
}

#[test]
fn an_entry_for_one_test_does_not_hide_another_with_the_same_diagnosis() {
    let log = klog(&[("05:19:30", NO_INOTIFY)]);
    let failed = ["plum", "pear"].map(|name| spec(name, NO_NODES));
    for (specs, status) in [(&failed[..1], 0), (&failed, 1)] {
        let folder = run(specs, &[(CAPD_LOG, log.clone())]);
        let output = with_known(
            format!("known: [{{pattern: '^plum$', url: '{URL}'}}]"),
            &["diagnose", folder.path().to_str().unwrap()],
        );
        assert_eq!(output.status.code(), Some(status));
    }
}
