//! `deflake run --perturb` on real kind: each perturbation takes effect, and none outlives a deflake that is killed.

use std::fs;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::run::{saved_report, start_run};
use harness::*;

const NODE: &str = "other-control-plane";
const UNUSED_IMAGE: &str = "registry.test/unused:dev";
/// Shorter than any of the plans below lasts.
const RELEASE_WITHIN: Duration = Duration::from_secs(20);

fn write_plan(entry: &str) -> String {
    write("plan.yaml", format!("deflakePlan: 1\nperturbations: [{{{entry}}}]"))
}

/// Runs the script under a plan of one perturbation, and kills deflake once that has fired and `is_in_force`.
fn kill_during(entry: &str, flags: &str, script: &str, mut is_in_force: impl FnMut() -> bool) {
    say(entry);
    let _ = fs::remove_dir_all(scratch("artifacts"));
    let mut deflake = Command::new(&*DEFLAKE);
    deflake
        .args(["run", "--artifacts", "/run/lab/artifacts", "--perturb", &write_plan(entry)])
        .args(flags.split_whitespace());
    let mut run = deflake.args(["--", "sh", "-c", &format!("{script}; exec sleep 600")]).start("perturbed");
    let log = || fs::read_to_string(scratch("artifacts/deflake/deflake.log")).unwrap_or_default();
    wait_until("the perturbation", || log().contains("perturbation 1 fires") && is_in_force());
    run.stop(Signal::SIGKILL);
}

fn wait_for_release(mut is_released: impl FnMut() -> bool) {
    wait_for_within(RELEASE_WITHIN, "the release", || is_released().then_some(()));
}

/// Whether a process whose command line has these words is stopped.
fn is_frozen(words: &str) -> bool {
    fs::read_dir("/proc").unwrap().flatten().any(|process| {
        let read = |name: &str| fs::read_to_string(process.path().join(name)).unwrap_or_default();
        read("cmdline").contains(words) && read("status").contains("T (stopped)")
    })
}

#[test]
fn it_perturbs_only_its_own_clusters_and_lets_go_when_it_is_killed() {
    in_lab_with(&["e2e/docker"], || {
        let engine = Docker::start();
        say("Another job creates a cluster during the run");
        let plan = write_plan("when: {kind: ConfigMap}, do: refuse, for: 2m");
        let mut run = start_run(Command::new(&*DEFLAKE), &format!("--perturb {plan}"));
        let cluster = engine.kind_cluster("other");
        wait_until("it to be watched", || saved_report()["coverage"]["clustersWatched"] == 1);
        cluster.kubectl("create configmap foreign").succeed();
        write("done", "");
        run.wait();
        assert!(
            run.log().contains("It never fired") && run.log().contains("Did not perturb cluster other"),
            "{}",
            run.log()
        );

        let own = format!("--kubeconfig {}", cluster.kubeconfig);
        let create = |name: &str| format!("until kubectl {own} create configmap {name}; do sleep 0.2; done");
        let exists = |name: &str| !cluster.lacks(&format!("/api/v1/namespaces/default/configmaps/{name}"));
        for (name, action) in [("delayed", "delay, for: 25s"), ("refused", "refuse, code: 429, for: 2m")] {
            kill_during(&format!("when: {{kind: ConfigMap, name: {name}}}, do: {action}"), &own, &create(name), || {
                !exists(name)
            });
            wait_for_release(|| exists(name));
        }
        for (name, victim, words) in
            [("client", "", "configmap client"), ("pod", "pod: kube-system/kube-scheduler-*", "kube-scheduler\0")]
        {
            let entry = format!("when: {{kind: ConfigMap, name: {name}}}, do: freeze, for: 2m, {victim}");
            kill_during(&entry, &own, &create(name), || is_frozen(words) && exists(name));
            wait_for_release(|| !is_frozen(words));
        }

        engine.load(&sleeper_image(UNUSED_IMAGE, b""));
        Command::new("kind").args(["load", "docker-image", UNUSED_IMAGE, "--name", "other"]).succeed();
        let has_image = || docker(&format!("exec {NODE} crictl images")).succeed().contains("registry.test/unused");
        wait_until("the image", has_image);
        kill_during("when: {kind: ConfigMap, name: images}, do: collectImages", &own, &create("images"), || {
            !has_image()
        });
        wait_for_release(|| exists("images"));

        let apiserver = || docker(&format!("exec {NODE} crictl ps --quiet --name kube-apiserver")).succeed();
        let before = apiserver();
        kill_during(
            "when: {kind: ConfigMap, name: restart}, do: restart, pod: kube-system/kube-apiserver-*",
            &own,
            &create("restart"),
            || true,
        );
        wait_for_release(|| !is_frozen("kube-apiserver\0"));
        wait_until("another API server", || {
            ![before.as_str(), ""].contains(&apiserver().as_str()) && exists("restart")
        });

        let quota = || docker("inspect --format {{.HostConfig.CpuQuota}} own-control-plane").attempt();
        let create_cluster = format!("kind create cluster --name own --image kindest/node:v{NODE_VERSION}");
        kill_during("when: {node: '*'}, do: slowBoot, for: 2m", "", &create_cluster, || quota() == Ok("2000".into()));
        wait_for_release(|| quota() == Ok("-1".into()));
    });
}
