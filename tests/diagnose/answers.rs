//! Every format opens with the answers, and `--test` and `--group` select one.

use serde_json::Value;

use crate::real_runs::{Run, report_of};
use crate::specs::{run, spec};
use harness::runs::*;

fn printed(args: &[&str], input: impl AsRef<std::path::Path>) -> String {
    stdout(deflake(args).arg(input.as_ref()).output().unwrap())
}

#[test]
fn the_first_lines_have_every_failed_spec_with_its_reason_and_the_markdown_fits_a_comment() {
    let (report, folder) = (report_of("faults-workload"), tempfile::tempdir().unwrap());
    put(folder.path(), "saved.json", report.to_string());
    let saved = folder.path().join("saved.json");
    let tests = list(&report["tests"]);
    assert!(tests.len() >= 13);
    let (text, markdown) = (printed(&["diagnose"], &saved), printed(&["diagnose", "-o", "markdown"], &saved));
    assert!(text.starts_with("Verdict: Failed. ") && markdown.len() <= 65_536 && markdown.contains("<details>"));
    for test in tests {
        let diagnosis =
            list(&report["items"]).iter().find(|item| item["metadata"]["name"] == test["diagnosis"]).unwrap();
        let reason: String = harness::text(&diagnosis["status"]["summary"]).chars().take(60).collect();
        let line = format!("  {}: {reason}", harness::text(&test["name"]).trim_start_matches("[It] "));
        assert!(text.lines().take(40).any(|it| it.starts_with(&line)), "{line}");
    }
}

#[test]
fn triage_opens_with_its_groups_and_shows_one_when_asked() {
    let run = Run::unpack("faults-containers");
    let triage: Value = serde_json::from_str(&printed(&["triage", "-o", "json"], run.artifacts())).unwrap();
    let ids: Vec<_> = list(&triage["groups"]).iter().map(|group| harness::text(&group["id"])).collect();
    let text = printed(&["triage"], run.artifacts());
    assert!(ids.len() > 1 && ids.iter().zip(text.lines().skip(1)).all(|(id, line)| line.contains(id)), "{text}");

    let one = printed(&["triage", "--group", ids[1]], run.artifacts());
    assert!(one.contains(ids[1]) && !one.contains(ids[0]));
    assert_eq!(deflake(&["triage", "--group", "s2-0", EXAMPLE]).output().unwrap().status.code(), Some(2));
}

#[test]
fn selecting_a_test_changes_neither_the_verdict_nor_the_gate() {
    let folder = run(&[spec("a", "write /x: no space left on device"), spec("b", "The plum is sour")], &[]);
    let output = deflake(&["diagnose", "--test", "^a$", "--fail-on", "product"]).arg(folder.path()).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.code() == Some(1) && text.starts_with("Verdict: Failed. ") && !text.contains("plum"),
        "{text}"
    );
    assert_eq!(deflake(&["diagnose", "--test", "c"]).arg(folder.path()).output().unwrap().status.code(), Some(2));
}

#[test]
fn a_draft_has_its_reason_as_its_title_and_the_label_that_its_history_supports() {
    let sour = || run(&[spec("a", "The plum is sour")], &[]);
    let (runs, green) = ([sour(), sour()], run(&[spec("a", "")], &[]));
    for (order, label) in [([&green, &runs[0], &runs[1]], "failing-test"), ([&runs[0], &green, &runs[1]], "flake")] {
        let draft =
            stdout(deflake(&["triage", "-o", "issue"]).args(order.map(tempfile::TempDir::path)).output().unwrap());
        assert!(draft.starts_with("# The plum is sour\n") && draft.ends_with(&format!("/kind {label}\n")), "{draft}");
    }
}

#[test]
fn a_draft_has_the_plan_whose_runs_count_for_no_rate() {
    let sour = || run(&[spec("a", "The plum is sour")], &[]);
    let (natural, forced) = (sour(), sour());
    let coverage = serde_json::json!({"commandStatus": 1, "plan": "deflakePlan: 1\nperturbations: ```"});
    put(
        forced.path(),
        "deflake/diagnoses.json",
        serde_json::json!({"kind": "List", "items": [], "coverage": coverage}).to_string(),
    );
    let draft = stdout(deflake(&["triage", "-o", "issue"]).args([natural.path(), forced.path()]).output().unwrap());
    assert!(
        draft.contains("\n    deflakePlan: 1\n    perturbations: ```\n") && draft.contains("**Rate:** 1 of 1 run\n"),
        "{draft}"
    );
}

#[test]
fn a_stall_that_the_commands_error_does_not_name_is_not_its_reason() {
    let stall = serde_json::json!({
        "kind": "FlakeDiagnosis", "metadata": {"name": "stall"},
        "spec": {"cause": "Undetermined", "subject": {"kind": "Cluster", "name": "bystander"}},
        "status": {"summary": "It is slow.", "confidence": "Likely", "firstSeen": "2026-01-01T00:00:00Z"},
    });
    for (error, reason) in
        [("error: no plum in orchard-1", "no plum"), ("error: bystander is not ready", "It is slow.")]
    {
        let saved = serde_json::json!({"kind": "List", "items": [stall], "coverage": {"commandStatus": 1}});
        let folder = tempfile::tempdir().unwrap();
        put(folder.path(), "artifacts/deflake/diagnoses.json", saved.to_string());
        put(folder.path(), "build-log.txt", error);
        assert!(diagnose(&folder)["items"][0]["status"]["summary"].to_string().contains(reason), "{error}");
    }
}

#[test]
fn a_drafts_title_leaves_out_the_names_that_differ_from_run_to_run() {
    let run = crate::real_runs::Run::unpack("faults-management");
    let drafts = stdout(deflake(&["triage", "-o", "issue"]).arg(run.artifacts()).output().unwrap());
    let title = "# A DockerMachine is held by finalizer dockermachine.infrastructure.cluster.x-k8s.io. The controller in a Pod in capd-system shut down";
    assert!(drafts.contains(title) && !drafts.contains("github.com"), "{drafts}");
}
