//! Each cause's fixtures in tests/causes, given as pasted text.

use std::collections::BTreeSet;
use std::sync::{LazyLock, OnceLock};

use serde_json::Value;

use harness::runs::*;

/// Each cause's name, with the sections of its file.
pub static FIXTURES: LazyLock<Vec<(String, Vec<Section>)>> = LazyLock::new(fixtures);

/// One section of a fixture file.
pub struct Section {
    /// "fires", "candidate" or "near miss".
    pub expectation: String,
    text: String,
    report: OnceLock<Value>,
}

impl Section {
    pub fn report(&self) -> &Value {
        self.report.get_or_init(|| {
            let output = piped(&["diagnose", "-o", "json", "-"], self.text.as_bytes());
            // A near miss may hold nothing that deflake knows.
            if output.status.code() == Some(2) { serde_json::json!({"items": []}) } else { json(output) }
        })
    }
}

fn fixtures() -> Vec<(String, Vec<Section>)> {
    let mut fixtures = Vec::new();
    for (file, content) in files("tests/causes") {
        let content = format!("\n{}", String::from_utf8(content).unwrap());
        let sections = content.split("\n--- ").skip(1).map(|section| {
            let (expectation, text) = section.split_once('\n').unwrap();
            Section { expectation: expectation.into(), text: text.into(), report: OnceLock::new() }
        });
        fixtures.push((file.trim_end_matches(".txt").to_owned(), sections.collect()));
    }
    fixtures
}

/// Why the report on one section is wrong, if it is.
fn flaw(cause: &str, section: &Section) -> Option<String> {
    let Section { expectation, text, .. } = section;
    let report = section.report();
    let (named, candidates) = (causes(report), texts(&report["items"][0]["status"]["candidates"]));
    let holds = match expectation.as_str() {
        "fires" => named.first() == Some(&cause),
        "candidate" => named == ["Undetermined"] && candidates.contains(&cause),
        "near miss" => !named.contains(&cause),
        _ => false,
    };
    (!holds).then(|| format!("{cause}, {expectation}: got {named:?} {candidates:?} from\n{text}"))
}

#[test]
fn every_cause_has_a_fixture_that_fires_and_a_near_miss_and_all_hold() {
    let (mut flaws, mut covered) = (Vec::new(), BTreeSet::new());
    for (cause, sections) in FIXTURES.iter() {
        for section in sections {
            flaws.extend(flaw(cause, section));
            covered.insert((cause.clone(), section.expectation.clone()));
        }
    }
    let listing = stdout(deflake(&["explain"]).output().unwrap());
    for cause in listing.lines().take_while(|line| !line.is_empty()).map(|line| line.split(' ').next().unwrap()) {
        // No one text shows these, so their rules have unit tests, and `layouts` has the runs.
        let fires_elsewhere = [
            "PinIneffective",
            "PauseViolated",
            "WebhookNotServing",
            "NodeLost",
            "ImageRemoved",
            "ControllerUnavailable",
            "ReconcileLoop",
        ];
        let missing =
            ["fires", "near miss"].into_iter().filter(|kind| !covered.contains(&(cause.into(), (*kind).into())));
        flaws.extend(
            missing.filter(|_| !fires_elsewhere.contains(&cause)).map(|kind| format!("{cause} has no {kind:?}")),
        );
    }
    assert!(flaws.is_empty(), "{}", flaws.join("\n\n"));
}

#[test]
fn a_teams_rule_names_its_cause_and_a_mistake_in_the_file_its_line() {
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/rules.yaml");
    let folder = tempfile::tempdir().unwrap();
    put(
        folder.path(),
        "build-log.txt",
        "Get https://example.com: proxyconnect tcp: dial tcp 10.0.0.1:3128: connection refused\n",
    );
    let report = json(deflake(&["diagnose", "-o", "json", "--rules", rules]).arg(folder.path()).output().unwrap());
    let status = &report["items"][0]["status"];
    assert_eq!((causes(&report), &status["origin"]), (vec!["ProxyDown"], &"Environment".into()));
    assert_eq!(status["advice"], "Restart the proxy on the runner.");
    assert_eq!(status["references"][0]["url"], "https://example.com/runbooks/proxy");

    put(folder.path(), "bad.yaml", std::fs::read_to_string(rules).unwrap().replace("tcp: .*", "tcp: (.*"));
    for command in [&["diagnose", EXAMPLE][..], &["triage", EXAMPLE], &["controller"]] {
        let output = deflake(command).arg("--rules").arg(folder.path().join("bad.yaml")).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8(output.stderr).unwrap().contains("bad.yaml, line 5: "));
    }
}

#[test]
fn explain_lists_a_teams_causes() {
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/rules.yaml");
    assert!(stdout(deflake(&["explain", "--rules", rules]).output().unwrap()).starts_with("ProxyDown "));
}

#[test]
fn a_rule_file_past_a_limit_is_refused_with_that_limit() {
    let rule = |pattern: &str| format!("- {{cause: Large, origin: Test, pattern: '{pattern}'}}\n");
    for (rules, expected) in [
        (rule("a") + &"# padding\n".repeat(1 << 20), "over 8 MiB"),
        (rule(&"a".repeat(70_000)), "line 2: a pattern may have up to 64 KiB"),
        (rule(r"\w{100}").repeat(20), "over 128 MiB once compiled"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        put(folder.path(), "rules.yaml", format!("rules:\n{rules}"));
        let output = deflake(&["explain", "--rules"]).arg(folder.path().join("rules.yaml")).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && message.contains(expected), "{expected}: {message}");
    }
}
