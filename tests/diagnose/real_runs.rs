//! Artifacts of Cluster API's suite on real kind and CAPD, packed by tests/e2e/trim-run.sh.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;
use tempfile::TempDir;

use crate::faults::{Fault, Injection, read_table, score_table};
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

    pub fn artifacts(&self) -> PathBuf {
        self.folder.path().join("artifacts")
    }

    pub fn offline(&self) -> Value {
        diagnose(self.artifacts())
    }

    fn faults_that_took_effect(&self) -> BTreeMap<String, Injection> {
        let files = files(self.artifacts());
        let injection = |fault: Fault| {
            let injection = fault.injection_if_any(self.folder.path()).filter(|it| fault.took_effect(&files, it))?;
            Some((fault.name, injection))
        };
        read_table("faults.yaml").into_iter().filter_map(injection).collect()
    }
}

pub fn names(prefix: &str) -> Vec<String> {
    let archives = files(checkout("tests/runs")).into_iter().map(|(path, _)| path.replace(".tar.xz", ""));
    archives.filter(|name| name.starts_with(prefix)).collect()
}

/// Checks the part of docs/e2e.md between two comments that have this name.
fn expect_in_the_docs(name: &str, table: &str) {
    let page = std::fs::read_to_string(checkout("docs/e2e.md")).unwrap();
    let after_start = page.split(&format!("<!-- {name} -->\n")).nth(1).unwrap();
    let documented = after_start.split(&format!("<!-- end of {name} -->")).next().unwrap();
    assert!(documented == table, "The {name} changed. If that is meant, put this in docs/e2e.md:\n\n{table}");
}

#[test]
fn the_docs_have_the_score_of_the_recorded_faults() {
    // The faults that were run again have archives of their own, whose names sort before `faults-management`.
    let runs: Vec<_> = names("faults-").iter().map(|name| Run::unpack(name)).collect();
    let reports: Vec<_> = runs.iter().map(|run| (run.faults_that_took_effect(), run.live(), run.offline())).collect();
    let faults = read_table("faults.yaml");
    let mut scores = Vec::new();
    for fault in &faults {
        let run = reports.iter().find(|(injections, ..)| injections.contains_key(&fault.name));
        let (injections, live, offline) =
            run.unwrap_or_else(|| panic!("{} took effect in no recorded run", fault.name));
        scores.push((fault, fault.score_live(live, &injections[&fault.name]), fault.score_offline(offline)));
    }
    expect_in_the_docs("score", &score_table(&scores));
}

#[test]
fn the_docs_say_how_triage_groups_the_recorded_faults() {
    let names = names("").into_iter().filter(|name| !name.starts_with("red-"));
    let runs: Vec<_> = names.map(|name| Run::unpack(&name)).collect();
    let triage = json(deflake(&["triage", "-o", "json"]).args(runs.iter().map(Run::artifacts)).output().unwrap());
    let groups = triage["groups"].as_array().unwrap();

    let mut groups_of_faults: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for run in &runs {
        for fault in run.faults_that_took_effect().into_keys() {
            let is_it = |failure: &Value| {
                failure["run"].as_str() == run.artifacts().to_str()
                    && failure["test"].as_str().unwrap().contains(&format!("With fault {fault} in "))
            };
            let group =
                groups.iter().position(|group| group["failures"].as_array().unwrap().iter().any(is_it)).unwrap();
            groups_of_faults.entry(fault).or_default().push(group);
        }
    }

    let mut table =
        String::from("| Fault | Its failures | Groups | Other faults in those |\n| --- | --- | --- | --- |\n");
    let mut exact = 0;
    for (fault, own) in &groups_of_faults {
        let distinct: BTreeSet<_> = own.iter().collect();
        let others = groups_of_faults
            .iter()
            .filter(|(other, its)| *other != fault && its.iter().any(|group| own.contains(group)));
        let others: Vec<_> = others.map(|(other, _)| other.as_str()).collect();
        if own.len() > 1 && distinct.len() == 1 && others.is_empty() {
            exact += 1;
        } else {
            writeln!(table, "| {fault} | {} | {} | {} |", own.len(), distinct.len(), others.join(", ")).unwrap();
        }
    }
    writeln!(table, "| Each of the other {exact} | 2 or more | 1 | |").unwrap();
    expect_in_the_docs("grouping", &table);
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
