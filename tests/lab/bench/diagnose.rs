//! `diagnose` and `triage` on generated runs. They need no lab.

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;

use crate::harness::*;
use crate::runs::{EXAMPLE, Spec, files, junit, put};

const FILE_SIZE: usize = 8 << 20;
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

/// Controllers' and a kubelet's lines. One in a hundred is an error that deflake has to look at.
fn log() -> String {
    let (mut dice, mut log) = (fastrand::Rng::with_seed(1), String::new());
    let ordinary = [
        "Reconciling Machine",
        "Waiting for infrastructure provider to create machine infrastructure and report status.ready",
        "Patching MachineSet",
        "Scale up on hold because the control plane is not stable",
        "Bootstrap provider has completed data secret creation",
        "Successfully connected to the workload cluster",
        "operationExecutor.VerifyControllerAttachedVolume started for volume",
        "Failed to update the status, will try again",
    ];
    let errors = [
        "failed to create cluster accessor: Get https://172.18.0.4:6443/api: connection refused",
        "Operation cannot be fulfilled on machines: the object has been modified; please apply your changes",
        "cni plugin not initialized",
    ];
    for line in 0.. {
        let words = if line % 100 == 0 { errors[line / 100 % 3] } else { ordinary[dice.usize(..ordinary.len())] };
        let (second, cluster, id) = (line / 20, line / 2000, dice.u128(..));
        let _ = writeln!(
            log,
            "I0304 05:{:02}:{:02}.{:06}       1 machine_controller.go:{}] \"{words}\" controller=\"machine\" \
             controllerGroup=\"cluster.x-k8s.io\" controllerKind=\"Machine\" Machine=\"e2e-{cluster}/c{cluster}-md-0-{:05x}\" \
             namespace=\"e2e-{cluster}\" reconcileID=\"{id:x}\" Cluster=\"e2e-{cluster}/c{cluster}\"",
            second / 60 % 60,
            second % 60,
            dice.u32(..1_000_000),
            dice.u16(..900),
            dice.u32(..1 << 20),
        );
        if log.len() >= FILE_SIZE {
            break;
        }
    }
    log
}

/// The best of nine, with the files in the page cache. The commands take turns, so that a busy spell meets them all.
fn best_times<const N: usize>(mut commands: [Command; N]) -> [Duration; N] {
    let mut best = [Duration::MAX; N];
    for _ in 0..9 {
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

fn logs(folder: &Path, number: usize) {
    let log = log();
    for file in 0..number {
        put(folder, &format!("clusters/c{file}/logs/capi-system/manager/manager-1/manager.log"), &log);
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

fn findings(folder: &Path, number: usize) {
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

#[test]
fn a_gibibyte_of_logs_beside_ripgrep() {
    let folder = tempfile::tempdir().unwrap();
    logs(folder.path(), (1 << 30) / FILE_SIZE);
    let ripgrep = |case: &str, literals: &[&str]| {
        let mut command = Command::new("rg");
        command.args(["--fixed-strings", case, "--line-number"]).arg(folder.path());
        command.args(literals.iter().map(|literal| format!("--regexp={literal}")));
        command
    };
    // ripgrep fails if it finds nothing.
    put(folder.path(), "build-log.txt", DOZEN[0]);
    let literals = Command::new(&*DEFLAKE).args(["generate", "literals"]).succeed();
    let [time, all, dozen] = best_times([
        deflake("diagnose", folder.path()),
        ripgrep("--ignore-case", &literals.lines().collect::<Vec<_>>()),
        ripgrep("--case-sensitive", &DOZEN),
    ]);
    let memory = peak_memory(&deflake("diagnose", folder.path()));
    figure(
        "1 GiB of logs",
        format!("{time:.2?} and {memory:.0} MiB; ripgrep {all:.2?} with all literals, {dozen:.2?} with a dozen"),
    );
}

#[test]
fn ten_times_the_input() {
    type Generator = fn(&Path, usize);
    let inputs: [(&str, Generator, usize, &str); 5] = [
        ("logs", logs, 12, "diagnose"),
        ("objects", objects, 2000, "diagnose"),
        ("ownerless machines", ownerless_machines, 500, "diagnose"),
        ("findings", findings, 50, "diagnose"),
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
        let ratio = large.div_duration_f64(small);
        figure(
            &format!("ten times {usual} {what}"),
            format!("{small:.2?} to {large:.2?}, {ratio:.1}x; {small_memory:.0} to {large_memory:.0} MiB"),
        );
    }
}
