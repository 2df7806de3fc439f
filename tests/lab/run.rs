//! `deflake run`.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use harness::*;

const APP: &str = "registry.test/app:dev";

/// Starts `deflake run` on a command that lasts until the file `done` exists. The test itself plays the suite.
pub fn start_run(mut deflake: Command, flags: &str) -> Process {
    let suite = "touch /run/lab/started; until [ -e /run/lab/done ]; do sleep 0.1; done; exit 7";
    let run = deflake
        .args(["run", "--artifacts", "/run/lab/artifacts"])
        .args(flags.split_whitespace())
        .args(["--", "sh", "-c", suite])
        .start("run");
    wait_until("the command", || scratch("started").exists());
    run
}

pub fn saved_report() -> Value {
    fs::read(scratch("artifacts/deflake/diagnoses.json"))
        .map_or(Value::Null, |text| serde_json::from_slice(&text).unwrap())
}

/// Removes a pinned image from a node by force, and checks that deflake restores it for a Pod. Returns the diagnosis.
pub fn lose_and_regain_image(management: &Api, cluster: &Api, node: &str, image: &str) -> Value {
    wait_until("the pin", || is_pinned_in(node, image));
    docker(&format!("exec {node} crictl rmi {image}")).succeed();
    let mut app = deployment("app", image, "IfNotPresent");
    app["spec"]["template"]["spec"]["nodeName"] = node.into();
    cluster.apply(&[app]);
    let diagnosis = management.wait_for_diagnosis("ImageRemoved", is_repaired);
    assert_eq!(diagnosis["status"]["remediations"][0]["action"], "RestoreImage");
    cluster.kubectl("rollout status deployment/app --timeout 150s").succeed();
    wait_until("the new pin", || is_pinned_in(node, image));
    diagnosis
}

fn processes_naming(word: &str) -> usize {
    let commands = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|process| fs::read_to_string(process.path().join("cmdline")).ok());
    commands.filter(|command| command.contains(word)).count()
}

#[test]
fn it_protects_the_clusters_of_its_run_and_keeps_its_results() {
    in_lab_with(&["e2e/docker"], || {
        let engine = Docker::start();
        engine.start_node("earlier-control-plane", "earlier");

        say("deflake run, with Docker behind a context");
        let socket = scratch("desktop.sock");
        docker(&format!("context create desktop --docker host=unix://{}", socket.display())).succeed();
        docker("context use desktop").succeed();
        fs::rename("/run/docker.sock", &socket).unwrap();
        let mut run = start_run(Command::new(&*DEFLAKE), "");

        let cluster = engine.kind_cluster("bootstrap");
        engine.load(&sleeper_image(APP, b""));
        Command::new("kind").args(["load", "docker-image", APP, "--name", "bootstrap"]).succeed();
        let stored = lose_and_regain_image(&cluster, &cluster, "bootstrap-control-plane", APP);
        assert!(cluster.kubectl("get flakediagnoses").succeed().contains("Repaired"));
        wait_until("the saved report", || saved_report()["items"][0]["metadata"]["name"] == stored["metadata"]["name"]);
        assert!(processes_naming("^/images/") > 0);

        say("The kind cluster is deleted, and the job is told to stop");
        Command::new("kind").args(["delete", "cluster", "--name", "bootstrap"]).succeed();
        let log = || fs::read_to_string(scratch("artifacts/deflake/deflake.log")).unwrap();
        wait_until("the cluster to be dropped", || log().contains("cluster bootstrap is gone"));
        let containers = docker("ps --all --quiet").succeed();
        assert_eq!(run.stop(Signal::SIGTERM).signal(), Some(Signal::SIGTERM as i32));

        assert!(is_repaired(&saved_report()["items"][0]) && is_repaired(logged_diagnoses(&log()).last().unwrap()));
        // The host's problems, which differ from one machine to the next, stand between these two lines.
        let headline = ". The command failed with status 143: 1 diagnosis, 0 active\n";
        let coverage = "\nCoverage: 1 cluster watched, 0 unreachable, ";
        assert!(run.log().contains(headline) && run.log().contains(coverage), "{}", run.log());
        assert_eq!(saved_report()["coverage"]["gaps"], serde_json::json!([]));
        assert!(!log().contains("forbidden"), "{}", log());
        wait_until("every process to end", || processes_naming("^/images/") + processes_naming("/run/lab/done") == 0);
        assert_eq!(docker("ps --all --quiet").succeed(), containers);
        assert!(!engine.has_entered("earlier-control-plane") && !run.log().contains("cannot reach Docker"));
    });
}

#[test]
fn it_uses_published_ports_where_containers_cannot_be_reached() {
    in_lab_with(&["e2e/docker"], || {
        let engine = Docker::start();
        // As on macOS: this user reaches the ports that Docker publishes on loopback, and no container's own address.
        Command::new("ip").args("rule add uidrange 1000-1000 to 172.16.0.0/12 prohibit".split(' ')).succeed();
        let as_user = |program: &str| {
            let mut command = Command::new("setpriv");
            command.args(["--reuid=1000", "--inh-caps=+dac_override", "--ambient-caps=+dac_override", program]);
            command
        };
        let mut run = start_run(as_user(&DEFLAKE), "");

        let cluster = engine.kind_cluster("bootstrap");

        let address =
            docker("inspect --format {{.NetworkSettings.Networks.kind.IPAddress}} bootstrap-control-plane").succeed();
        let direct = as_user("busybox").args(["nc", "-w", "1", &address, "6443"]).attempt();
        assert!(direct.unwrap_err().contains("Permission denied"));
        cluster.wait_for_coverage(|coverage| coverage["clustersWatched"] == 1);
        write("done", "");
        assert_eq!(run.wait().code(), Some(7));
    });
}
