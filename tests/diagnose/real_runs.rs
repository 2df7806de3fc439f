//! Artifacts of Cluster API's suite on real kind and CAPD, packed by tests/e2e/trim-run.sh.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;
use tempfile::TempDir;

use crate::faults::{read_table, score_table};
use crate::runs::*;

/// "PRIVATE KEY" as it is and at each alignment of base64, a service account's token, and a home directory.
pub static FORBIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"PRIVATE KEY|UFJJVkFURSBLRV|BSSVZBVEUgS0V|QUklWQVRFIEtFW|eyJhbGciOi|/root/|/home/\w").unwrap()
});

fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub struct Run {
    folder: TempDir,
}

impl Run {
    /// deflake's own results are moved out of the artifacts, to `deflake` beside them.
    pub fn unpack(name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let archive = checkout(&format!("tests/runs/{name}.tar.xz"));
        assert!(Command::new("tar").arg("-xJf").arg(archive).current_dir(&folder).status().unwrap().success());
        let own = folder.path().join("artifacts/deflake");
        if own.exists() {
            std::fs::rename(own, folder.path().join("deflake")).unwrap();
        }
        Self { folder }
    }

    fn live(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.folder.path().join("deflake/diagnoses.json")).unwrap()).unwrap()
    }

    pub fn offline(&self) -> Value {
        diagnose(self.folder.path().join("artifacts"))
    }
}

pub fn names(prefix: &str) -> Vec<String> {
    let archives = files(checkout("tests/runs")).into_iter().map(|(path, _)| path.replace(".tar.xz", ""));
    archives.filter(|name| name.starts_with(prefix)).collect()
}

#[test]
fn the_docs_have_the_score_of_the_recorded_faults() {
    // The faults that were run again have an archive of their own, whose name sorts before `faults-management`.
    let runs = names("faults-").into_iter().map(|name| Run::unpack(&name));
    let runs: Vec<_> = runs.map(|run| (run.live(), run.offline(), run)).collect();
    let faults = read_table("faults.yaml");
    let mut scores = Vec::new();
    for fault in &faults {
        let has_fault = |run: &Run| {
            let folder = run.folder.path();
            folder.join(format!("injections/{}.json", fault.name)).exists() && fault.injection(folder).injected
        };
        // A fault that no recorded run managed to inject has no row.
        let Some((live, offline, run)) = runs.iter().find(|(.., run)| has_fault(run)) else { continue };
        scores.push((fault, fault.score_live(live, &fault.injection(run.folder.path())), fault.score_offline(offline)));
    }

    let page = std::fs::read_to_string(checkout("docs/e2e.md")).unwrap();
    let documented = page.split("<!-- score -->\n").nth(1).unwrap().split("<!-- end of score -->").next().unwrap();
    let table = score_table(&scores);
    assert!(documented == table, "The score has changed. If that is meant, put this in docs/e2e.md:\n\n{table}");
}

#[test]
fn green_runs_give_no_diagnosis_and_no_gap() {
    let green = names("green-");
    assert!(!green.is_empty());
    for name in green {
        let report = Run::unpack(&name).offline();
        assert_eq!((causes(&report), texts(&report["coverage"]["gaps"])), (vec![], vec![]), "{name}");
        assert_ne!(report["coverage"]["artifacts"]["testsPassed"], 0, "{name}");
    }
}

#[test]
fn a_late_ca_injection_in_a_move_is_named() {
    assert_eq!(causes(&Run::unpack("red-late-ca-injection").offline()), ["WebhookCertMismatch"]);
}

#[test]
fn no_fixture_holds_a_key_a_token_or_a_local_path() {
    let runs: Vec<_> = names("").iter().map(|name| Run::unpack(name)).collect();
    for folder in runs.iter().map(|run| run.folder.path()).chain([Path::new(EXAMPLE)]) {
        for (path, content) in files(folder) {
            assert!(!FORBIDDEN.is_match(&content), "{path}");
        }
    }
}

#[test]
fn every_image_that_periodic_collection_deleted_is_listed() {
    let report = Run::unpack("red-image-gc").offline();
    assert_eq!(causes(&report), ["ImageGarbageCollected"]);
    let summary = report["items"][0]["status"]["summary"].as_str().unwrap();
    assert_eq!((summary.matches("-amd64:dev").count(), summary.matches("cert-manager-").count()), (4, 2), "{summary}");
}
