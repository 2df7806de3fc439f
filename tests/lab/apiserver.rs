//! An API server that stalls as it starts, and `deflake wait apiserver`.

use std::io::{Read, Write};
use std::process::Command;
use std::time::Instant;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use harness::*;

const HOOK: &str = "poststarthook/crd-informer-synced";
/// The hook waits for the CRD informer, which cannot list while this key holds rubbish.
const KEY: &str = "/registry/apiextensions.k8s.io/customresourcedefinitions/rubbish";

fn etcd(cluster: &Cluster, operation: &str, body: &Value) {
    let (mut stream, body) =
        (std::net::TcpStream::connect(("127.0.0.1", cluster.etcd_port)).unwrap(), body.to_string());
    stream
        .write_all(
            format!("POST /v3/kv/{operation} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )
        .unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.contains(" 200 "), "{answer}");
}

/// The report of a wait that times out.
#[track_caller]
fn timeout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_stalled_start_is_explained_by_wait_and_by_the_controller() {
    in_lab_with(&["capi_crds"], || {
        let management = Cluster::api_only("main", 6443);
        let mut workload = Cluster::api_only("c1", 7443);
        CURRENT.install_crds(&management);
        management.install_crd();
        management.apply(&CURRENT.cluster_objects("c1", &workload.kubeconfig));
        let controller = management.start_controller("");
        let anonymous = || workload_by_url(7443);

        say("A normal start");
        workload.kill_apiserver();
        workload.start_apiserver();
        assert!(anonymous().succeed().starts_with("The API server is ready after"));
        wait_until("the controller", || controller.log().contains("watching cluster e2e/c1"));
        assert_eq!(management.causes(), [""; 0]);

        say("A hook that does not finish");
        let artifacts = Artifacts::begin("stalled");
        workload.kill_apiserver();
        etcd(&workload, "put", &json!({"key": base64(KEY), "value": base64("rubbish")}));
        workload.start_apiserver();
        let mut waiting = workload.deflake("wait apiserver --timeout 10m").start("wait");
        let stalled = management.wait_for_diagnosis("ApiserverStartupStall", |_| true);
        assert!(chain(&stalled).contains(&format!("Check {HOOK} fails: not finished").as_str()), "{stalled}");
        assert!(waiting.log().contains("waiting for the API server's checks"));
        let pod_log = "clusters/c1/machines/m/pods/kube-system_kube-apiserver-m_0/kube-apiserver/0.log";
        artifacts.file(pod_log, workload.apiserver.log()).end(
            "e2e",
            "c1",
            "No Control Plane machines came into existence",
        );
        artifacts.expect(&["ApiserverStartupStall"]);
        let log = write("apiserver.log", workload.apiserver.log());
        let report = timeout(&mut workload.deflake(&format!("wait apiserver --timeout 3s --log {log}")));
        for part in [
            "\nApiserverStartupStall (",
            &format!("{HOOK} fails: not finished"),
            "An informer cannot list",
            "apiserver.log:",
        ] {
            assert!(report.contains(part), "{report}");
        }

        say("Its etcd stops answering");
        workload.etcd.signal(Signal::SIGSTOP);
        wait_until("wait to blame etcd", || {
            let report = timeout(&mut workload.deflake("wait apiserver --timeout 8s"));
            report.contains("\nEtcdSlow (") && report.contains("Check etcd") && report.contains(HOOK)
        });
        management.wait_for_diagnosis("EtcdSlow", |diagnosis| chain(diagnosis)[0].starts_with("Check etcd fails"));
        workload.etcd.signal(Signal::SIGCONT);

        etcd(&workload, "deleterange", &json!({"key": base64(KEY)}));
        // Polled more closely than `wait_until` does, to time the moment.
        let start = Instant::now();
        while workload.call("GET", "/readyz", &Value::Null).is_err() {
            assert!(start.elapsed().as_secs() < 300, "the API server did not recover");
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        let ready = Instant::now();
        assert!(waiting.wait().success());
        say(&format!("wait ended {:.1?} after the server was ready", ready.elapsed()));
        management.wait_for_diagnosis("ApiserverStartupStall", is_over);
        workload.kubectl("create serviceaccount waiter").succeed();
        anonymous().arg("--token").arg(workload.kubectl("create token waiter").succeed()).succeed();
    });
}

/// `wait apiserver` with no kubeconfig.
fn workload_by_url(port: u16) -> Command {
    let mut command = Command::new(&*DEFLAKE);
    command.args(["wait", "apiserver", "--server", &format!("https://127.0.0.1:{port}")]);
    command
}
