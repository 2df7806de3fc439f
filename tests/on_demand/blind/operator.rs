//! Runs the two suites of the operator that kubebuilder scaffolds: its own, and one for Chainsaw.

use std::fs;
use std::process::Command;

use super::DEFLAKE_FLAGS;
use harness::blind::*;
use harness::runs::put;
use harness::*;
use jiff::Timestamp;
use regex::Regex;
use serde_json::{Value, json};

const OPERATOR_NAMESPACE: &str = "cache-operator-system";

fn as_documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect::<Vec<_>>().concat()
}

/// Leaves the mutation's scripts for tests/e2e/operator/hook. An edit has an empty one, which shows that its phase began.
fn save_scripts(namespace: &str, site: &Site) {
    let (inject, undo) = match &site.change {
        Change::Run { inject, undo } => (inject.as_str(), undo.as_str()),
        Change::Edit(_) => ("", ""),
    };
    put(&logs(), &format!("scripts/{namespace}/{}", name_of(site.phase)), inject);
    put(&logs(), &format!("scripts/{namespace}/undo"), undo);
}

pub fn copy_project() {
    Command::new("cp").arg("-r").args([cache("e2e/operator/project"), scratch("project")]).succeed();
}

/// Runs a function of tests/e2e/operator/jobs.sh under `deflake run`. Returns an attempt that spans the job, and the job's log.
pub fn run_job(lab: &LabFolder, job: &str, flags: &str) -> (Attempt, String) {
    let engine = Docker::start();
    for image in ["cache", "curl"] {
        engine.load(&cache(&format!("e2e/images/operator/{image}.tar")));
    }
    // kubebuilder's suite writes a file there, and the lab otherwise shares it with the host.
    Command::new("mount").args(["-t", "tmpfs", "tmpfs", "/tmp"]).succeed();
    let start = Timestamp::now();
    let mut deflake = Command::new(&*DEFLAKE);
    deflake.arg("run").args(flags.split_whitespace()).arg("--");
    deflake.arg(repository("tests/e2e/operator/jobs.sh")).arg(job).current_dir(scratch("project"));
    deflake
        .env("ARTIFACTS", lab.artifacts())
        .env("RUN", logs())
        .env("NODE_IMAGE", format!("kindest/node:v{NODE_VERSION}"));
    let status = deflake.start("suite").wait_without_limit();
    say(&format!("{} ended with {status}", logs().display()));
    let log = fs::read(lab.artifacts().join("build-log.txt")).unwrap();
    (Attempt { start, end: Timestamp::now(), ..Attempt::default() }, String::from_utf8_lossy(&log).into_owned())
}

fn save_attempt(lab: &LabFolder, mutation: &Mutation, attempt: Attempt) {
    let scripts = logs().join("scripts").join(&attempt.namespace);
    let injected = scripts.join(format!("{}.done", name_of(mutation.site.phase))).exists();
    let object = fs::read_to_string(scripts.join("saved.object")).unwrap_or_default().trim().into();
    lab.save_attempt(&mutation.id, &Attempt { injected, object, ..attempt });
}

pub fn run_kubebuilder(lab: &LabFolder, mutation: &Mutation, manifests: &Manifests) {
    copy_project();
    if mutation.site.part == Part::Operator {
        write("project/config/default/operator.yaml", as_documents(&manifests.edited(Part::Operator, &mutation.site)));
        write("project/config/default/kustomization.yaml", "resources: [operator.yaml]");
    }
    save_scripts(OPERATOR_NAMESPACE, &mutation.site);
    let (attempt, log) = run_job(lab, "kubebuilder", DEFLAKE_FLAGS);

    // Ginkgo prints a failure in full below the spec's title, where it ends with its location.
    let log = anstream::adapter::strip_str(&log).to_string();
    let message = Regex::new(r"(?s)\n\n  \[(?:FAILED|PANICKED)\] (.*?)\n  In \[").unwrap();
    let failure = (!log.contains("\n--- PASS: TestE2E")).then(|| message.captures(&log).map(|found| found[1].into()));
    // With no such message, the job failed before its suite began, or never finished it.
    let attempt = Attempt { failed_for_another_reason: failure == Some(None), ..attempt };
    let failure = failure.map(Option::unwrap_or_default);
    save_attempt(lab, mutation, Attempt { namespace: OPERATOR_NAMESPACE.into(), failure, ..attempt });
}

fn namespace_of(mutation: &Mutation) -> String {
    format!("cache-{}", mutation.id)
}

/// Writes a copy of the Chainsaw test, with the objects that it applies first and those that it upgrades to.
pub fn write_chainsaw_test(name: &str, first: &[Value], later: &[Value]) {
    let test = fs::read_to_string(repository("tests/e2e/operator/chainsaw-test.yaml")).unwrap();
    write(&format!("project/test/chainsaw/{name}/chainsaw-test.yaml"), test.replace("TEST-NAME", name));
    write(&format!("project/test/chainsaw/{name}/first.yaml"), as_documents(first));
    let mut client = later.iter().find(|object| object["kind"] == "Deployment").unwrap().clone();
    client["spec"]["template"]["metadata"]["annotations"] = json!({"example.com/release": "2"});
    write(&format!("project/test/chainsaw/{name}/upgraded.yaml"), as_documents(&[client]));
}

pub fn run_chainsaw(lab: &LabFolder, mutations: &[Mutation], manifests: &Manifests) {
    copy_project();
    for mutation in mutations {
        let (name, site) = (namespace_of(mutation), &mutation.site);
        let edited = manifests.edited(Part::Sample, site);
        let first = if site.phase == Phase::Upgrade { &manifests.0[&Part::Sample] } else { &edited };
        write_chainsaw_test(&name, first, &edited);
        save_scripts(&name, site);
    }
    let (attempt, _) = run_job(lab, "chainsaw", DEFLAKE_FLAGS);

    let junit = fs::read_to_string(lab.artifacts().join("chainsaw-report.xml")).unwrap();
    for mutation in mutations {
        let namespace = namespace_of(mutation);
        let case = junit.split("<testcase ").find(|case| case.starts_with(&format!("name=\"{namespace}\""))).unwrap();
        let failure = case.split_once("<failure message=\"").map(|(_, rest)| rest.split('"').next().unwrap());
        let failure = failure.map(|message| quick_xml::escape::unescape(message).unwrap().into_owned());
        save_attempt(lab, mutation, Attempt { namespace, failure, ..attempt.clone() });
    }
}
