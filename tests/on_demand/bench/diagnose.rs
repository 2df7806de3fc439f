//! `diagnose` and `triage` on large runs. They need no lab.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;

use harness::large_runs::{recorded, write_copies, write_three_failures_among_passes};
use harness::runs::{EXAMPLE, Spec, files, junit, put};
use harness::*;

const DOZEN: [&str; 12] = [
    "failed calling webhook",
    "ErrImagePull",
    "ImagePullBackOff",
    "Removing image",
    "too many open files",
    "no space left",
    "OOMKilled",
    "x509: certificate",
    "leader election lost",
    "toomanyrequests",
    "already allocated",
    "[FAILED]",
];

/// The best of five, with the files in the page cache. The commands take turns, so that a busy spell meets them all.
fn best_times<const N: usize>(mut commands: [Command; N]) -> [Duration; N] {
    let mut best = [Duration::MAX; N];
    for _ in 0..5 {
        for (command, best) in commands.iter_mut().zip(&mut best) {
            *best = timed(|| assert!(command.stdout(Stdio::null()).status().unwrap().success())).min(*best);
        }
    }
    best
}

fn peak_memory(command: &Command) -> f64 {
    let status =
        Command::new("time").args(["-f", "%M"]).arg(command.get_program()).args(command.get_args()).output().unwrap();
    String::from_utf8(status.stderr).unwrap().trim().parse::<f64>().unwrap() / 1024.0
}

fn deflake(subcommand: &str, folder: &Path) -> Command {
    let mut command = Command::new(&*DEFLAKE);
    command.arg(subcommand).arg(folder);
    command
}

/// Makes each of the run's logs this many times as long.
fn logs(folder: &Path, times: usize) {
    for (path, content) in recorded("faults-workload") {
        let is_log = Path::new(&path).extension().is_some_and(|extension| extension == "log");
        put(folder, &path, content.repeat(if is_log { times } else { 1 }));
    }
}

fn objects(folder: &Path, number: usize) {
    let pod =
        String::from_utf8(files(EXAMPLE).into_iter().find(|(path, _)| path.contains("/Pod/")).unwrap().1).unwrap();
    for object in 0..number {
        let pod = pod.replace("96d9t", &object.to_string()).replace("ImagePullBackOff", "ContainerCreating");
        put(folder, &format!("clusters/c{}/resources/cert-manager/Pod/{object}.yaml", object / 100), pod);
    }
}

/// A dump in which every machine gets a diagnosis.
fn ownerless_machines(folder: &Path, number: usize) {
    let machine = |number| {
        let mut machine = CURRENT.machine("c1", &format!("m{number}"));
        machine["metadata"]["finalizers"] = json!([CAPD_FINALIZER]);
        machine["metadata"]["deletionTimestamp"] = "2026-03-04T05:00:00Z".into();
        machine
    };
    let items: Vec<_> = (0..number).map(machine).chain([CURRENT.object("Cluster", "c1", "c1", json!({}))]).collect();
    put(folder, "dump.json", json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
}

fn failed_specs(folder: &Path, number: usize) {
    let at = |time: &str| format!("03/04/26 {time}:00.000");
    let spec = |test| {
        let line = "E0304 05:19:00.000000 1 a.go:1] inotify_init: too many open files\n";
        put(folder, &format!("clusters/c-{test}x/machines/m/kubelet.log"), line);
        let failure = Some((at("05:19"), at("05:20"), "No Control Plane machines came into existence".into()));
        Spec {
            name: format!("Test {test}"),
            cluster: format!("c-{test}x"),
            namespace: format!("ns-{test}x"),
            start: at("05:00"),
            failure,
        }
    };
    put(folder, "junit.xml", junit(&(0..number).map(spec).collect::<Vec<_>>()));
}

fn runs(folder: &Path, number: usize) {
    for (path, content) in files(EXAMPLE) {
        (0..number).for_each(|run| put(&folder.join(run.to_string()), &path, &content));
    }
}

fn beside_ripgrep(work: &str, folder: &Path, ratio: f64, mebibytes: f64) {
    let mut ripgrep = Command::new("rg");
    ripgrep.args(["--fixed-strings", "--line-number"]).arg(folder);
    ripgrep.args(DOZEN.map(|literal| format!("--regexp={literal}")));

    let [time, floor] = best_times([deflake("diagnose", folder), ripgrep]);

    figure(work, format!("{time:.2?}; ripgrep with a dozen strings {floor:.2?}"));
    target(&format!("{work}, beside ripgrep"), time.div_duration_f64(floor), "x", ratio);
    target(&format!("{work}, peak memory"), peak_memory(&deflake("diagnose", folder)), " MiB", mebibytes);
}

#[test]
fn a_gibibyte_in_which_three_specs_failed() {
    let folder = tempfile::tempdir().unwrap();
    write_three_failures_among_passes(folder.path(), 1 << 30);
    beside_ripgrep("1 GiB with three failed specs", folder.path(), 3.0, 150.0);
}

#[test]
fn a_gibibyte_in_which_every_spec_failed() {
    let folder = tempfile::tempdir().unwrap();
    write_copies(folder.path(), &recorded("faults-workload"), 1 << 30);
    beside_ripgrep("1 GiB with every spec failed", folder.path(), 12.0, 300.0);
}

#[test]
fn ten_times_the_input() {
    type Generator = fn(&Path, usize);
    let inputs: [(&str, Generator, usize, &str); 5] = [
        ("copies of each log's lines", logs, 10, "diagnose"),
        ("objects", objects, 2000, "diagnose"),
        ("ownerless machines", ownerless_machines, 500, "diagnose"),
        ("failed specs", failed_specs, 50, "diagnose"),
        ("runs", runs, 50, "triage"),
    ];
    for (what, generate, usual, command) in inputs {
        let folders = [usual, usual * 10].map(|number| {
            let folder = tempfile::tempdir().unwrap();
            generate(folder.path(), number);
            folder
        });
        let commands = || folders.each_ref().map(|folder| deflake(command, folder.path()));
        let ([small, large], [small_memory, large_memory]) =
            (best_times(commands()), commands().each_ref().map(peak_memory));
        let work = format!("ten times {usual} {what}");
        figure(&work, format!("{small:.2?} to {large:.2?}; {small_memory:.0} to {large_memory:.0} MiB"));
        target(&work, large.div_duration_f64(small), "x", 11.0);
        if what.contains("log") {
            target(&format!("{work}, memory"), large_memory / small_memory, "x", 1.2);
        }
    }
}
