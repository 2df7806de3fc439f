//! Recordings of `deflake run` around Cluster API's suite, packed by tests/e2e/trim-run.sh.

use serde_json::{Value, json};
use tempfile::TempDir;

use harness::runs::*;

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings");

struct Recording {
    folder: TempDir,
}

impl Recording {
    fn unpack(archive: &str) -> Self {
        Self { folder: unpack(format!("{RECORDINGS}/{archive}")) }
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    fn live(&self) -> Value {
        serde_json::from_str(&self.read("diagnoses.json")).unwrap()
    }
}

fn replay(timeline: &str) -> Value {
    json(piped(&["diagnose", "-o", "json", "-"], timeline.as_bytes()))
}

#[test]
fn each_recording_gives_the_causes_subjects_and_chains_that_were_published_live() {
    let archives = files(RECORDINGS);
    assert!(!archives.is_empty());
    for (archive, _) in archives {
        let recording = Recording::unpack(&archive);
        let timeline = recording.read("timeline.jsonl");
        assert!(!crate::real_runs::FORBIDDEN.is_match(timeline.as_bytes()), "{archive}");
        let replayed = replay(&timeline);
        // The release that made these recordings worded its summaries and its links differently.
        let [today, then] = [&replayed, &recording.live()].map(|report| {
            let mut parts = replayable_parts(report);
            for part in &mut parts {
                part[2].take();
                part[3] = list(&part[3]).iter().map(|link| link["objectRef"].clone()).collect();
                // A stall's chain and count depend on where its investigation leads.
                if part[1]["subject"]["kind"] == "Cluster" {
                    *part = json!([part[0], part[1]]);
                }
            }
            parts
        });
        let changed: Vec<_> = today.iter().filter(|part| !then.contains(part)).collect();
        assert_eq!((changed, today.len()), (vec![], then.len()), "{archive}: {then:?}");
        assert_eq!(replayed["coverage"]["gaps"], json!([]), "{archive}");
    }
}

/// A short run in which a Pod cannot pull its image for 70 s, for a reason that no built-in rule knows.
fn failed_pull() -> String {
    let at = |second: u32| format!("2026-03-04T05:0{}:{:02}Z", second / 60, second % 60);
    let observe = |update: Value| json!({"observe": {"time": at(0), "update": update}});
    let in_cluster = |update: Value| observe(json!({"cluster": ["kind", update]}));
    let failure = json!({"image": "docker.io/library/app:1", "alwaysPulls": true, "since": at(0), "firstObserved": at(0), "message": "the mirror is asleep"});
    let pod = json!({"node": "n1", "workload": {"kind": "Deployment", "namespace": "ns", "name": "app"}, "pullFailures": [failure]});

    let mut lines = vec![
        json!({"deflakeTimeline": 1}),
        observe(json!({"clusterAdded": "kind"})),
        in_cluster(json!({"reachable": {}})),
    ];
    for watch in ["nodes", "pods", "events", "endpointSlices", "mutatingWebhooks", "validatingWebhooks"] {
        lines.push(in_cluster(json!({watch: "synced"})));
    }
    lines.push(in_cluster(json!({"pods": {"apply": [{"namespace": "ns", "name": "app-1"}, pod]}})));
    lines.extend([0, 60, 70].map(|second| json!({"evaluate": [at(second), "kind"]})));
    lines.iter().map(|line| line.to_string() + "\n").collect()
}

#[test]
fn a_new_rule_explains_an_old_run_and_replaces_its_saved_undetermined_diagnosis() {
    let saved = replay(&failed_pull());
    assert_eq!(causes(&saved), ["Undetermined"]);
    let (run, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    put(run.path(), "deflake/timeline.jsonl", failed_pull());
    put(run.path(), "deflake/diagnoses.json", saved.to_string());
    put(elsewhere.path(), "rules.yaml", "rules: [{cause: MirrorAsleep, origin: Environment, pattern: is asleep}]");
    assert_eq!(diagnose(run.path())["items"], saved["items"]);

    let mut with_rules = deflake(&["diagnose", "-o", "json", "--rules"]);
    let report = json(with_rules.arg(elsewhere.path().join("rules.yaml")).arg(run.path()).output().unwrap());
    assert_eq!(causes(&report), ["MirrorAsleep"]);
}

#[test]
fn a_damaged_recording_gives_what_it_still_holds_and_a_gap_that_says_why() {
    let whole = failed_pull();
    for (damaged, gap) in [
        (whole[..whole.len() - 9].to_owned(), "cut off in its last line"),
        (whole.replacen('\n', "\n{\"fromALaterRelease\":1}\n", 1), "skipped 1 line of the recording, from line 2"),
        (format!("{whole}\"truncated\"\n"), "stopped before the run ended"),
    ] {
        let report = replay(&damaged);
        let gaps = texts(&report["coverage"]["gaps"]);
        assert!(causes(&report) == ["Undetermined"] && gaps.len() == 1 && gaps[0].contains(gap), "{gap}: {report}");
    }
    assert_eq!(replay(&format!("\u{feff}{}", whole.replace('\n', "\r\n"))), replay(&whole));
}

#[test]
fn a_recording_in_a_later_format_is_refused_with_the_fix() {
    let output = piped(&["diagnose", "-"], failed_pull().replace("Timeline\":1", "Timeline\":99").as_bytes());
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && message.contains("Upgrade deflake"), "{message}");
}
