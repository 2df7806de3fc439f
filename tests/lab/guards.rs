//! The guards on a real API server with Cluster API's real CRDs. The test replays what controllers would send.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;

use nix::sys::signal::Signal;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::run::start_run;
use harness::*;

pub fn set_paused(cluster: &Api, paused: bool) {
    cluster.patch(&CURRENT.path("Cluster", "c1"), &json!({"spec": {"paused": paused}})).unwrap();
}

/// Does what clusterctl does to a machine of paused Cluster c1, and returns the answer to a provider that then sets about deleting it.
pub fn provider_reacts_to_move(cluster: &Api, machine: &str) -> Result<String, String> {
    let path = CURRENT.path("DevMachine", machine);
    let mut object = CURRENT.machine("c1", machine);
    object["metadata"]["finalizers"] = json!([CAPD_FINALIZER]);
    object["metadata"]["annotations"] = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
    cluster.apply(&[object]);
    cluster.delete(&path).unwrap();
    cluster
        .as_account(CAPD)
        .patch(&format!("{path}/status"), &json!({"status": {"conditions": [{"type": "Ready", "reason": "Deleting"}]}}))
}

/// A new registration takes a moment to reach the API server's cache, so this tries fresh machines until one write is denied.
pub fn expect_guarded(cluster: &Api) {
    cluster.wait_for_guards();
    let mut names = (0..).map(|number| format!("moved-{number}"));
    let denial = wait_for("a denial", || provider_reacts_to_move(cluster, &names.next().unwrap()).err());
    assert!(denial.starts_with("403") && denial.contains("because Cluster e2e/c1 is paused"), "{denial}");
}

pub fn management_cluster() -> Cluster {
    let cluster = Cluster::api_only("main", 6443);
    CURRENT.install_crds(&cluster);
    cluster.install_crd();
    cluster.apply(&CURRENT.cluster_objects("c1", &cluster.kubeconfig)[..2]);
    cluster
}

fn calls() -> usize {
    let metrics = http_get(9810, "/metrics").unwrap();
    metrics
        .lines()
        .filter(|line| line.starts_with("deflake_admission"))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap())
        .sum()
}

#[test]
fn the_pause_guard_stops_providers_alone_and_only_while_paused() {
    in_lab_with(&["capi_crds"], || {
        let cluster = management_cluster();
        set_paused(&cluster, true);
        provider_reacts_to_move(&cluster, "unguarded").unwrap();
        set_paused(&cluster, false);
        let mut deflake = cluster.start_controller(GUARDS);
        cluster.wait_for_guards();

        say("Ordinary writes never call deflake");
        let (provider, machine) = (cluster.as_account(CAPD), CURRENT.path("DevMachine", "m1"));
        let create =
            |api: &Api, name: &str| api.call("POST", &CURRENT.path("DevMachine", ""), &CURRENT.machine("c1", name));
        create(&provider, "m1").unwrap();
        provider.patch(&machine, &json!({"spec": {"providerID": "a"}})).unwrap();
        assert_eq!(calls(), 0);

        say("Paused");
        set_paused(&cluster, true);
        expect_guarded(&cluster);
        let mut ids = 0..;
        let mut change_spec = |api: &Api| api.patch(&machine, &json!({"spec": {"providerID": ids.next()}}));
        wait_for("reconciles in flight to have had their time", || change_spec(&provider).err());
        assert!(create(&provider, "m2").is_err() && provider.delete(&machine).is_err());
        provider.patch(&machine, &json!({"metadata": {"finalizers": [CAPD_FINALIZER]}})).unwrap();
        provider.patch(&format!("{machine}/status"), &json!({"status": {"ready": true}})).unwrap();
        provider.delete(&format!("{machine}?dryRun=All")).unwrap();
        change_spec(&cluster).unwrap();
        change_spec(&cluster.as_account("kube-system:generic-garbage-collector")).unwrap();
        let diagnosis = cluster.wait_for_diagnosis("PauseViolated", |diagnosis| {
            chain(diagnosis).iter().any(|link| link.contains("tried to delete"))
        });
        assert_eq!(condition(&diagnosis, "Remediated")["reason"], "Prevented");

        say("The first write after the pause passes, however late the watch is");
        set_paused(&cluster, false);
        change_spec(&provider).unwrap();

        say("Killed, it leaves a registration that fails open, and that the next one takes over");
        set_paused(&cluster, true);
        deflake.stop(Signal::SIGKILL);
        provider_reacts_to_move(&cluster, "while-down").unwrap();
        deflake = cluster.start_controller(&format!("{GUARDS} --mode observe"));
        let mut names = (0..).map(|number| format!("observed-{number}"));
        wait_until("a write to be observed", || {
            provider_reacts_to_move(&cluster, &names.next().unwrap()).map(|_| calls() > 0).unwrap()
        });
        cluster.wait_for_diagnosis("PauseViolated", |diagnosis| {
            condition(diagnosis, "Remediated")["reason"] == "ObserveOnly"
        });
        // One for each pause.
        assert_eq!(cluster.causes(), ["PauseViolated"; 2]);
        deflake.stop(Signal::SIGKILL);

        say("One that cannot be reached says so, and sweeps what was left");
        deflake = cluster.start_controller("--webhook-url https://127.0.0.1:1 --webhook-addr 127.0.0.1:0");
        cluster.wait_for_coverage(|coverage| {
            coverage["gaps"].to_string().contains("cannot reach deflake at https://127.0.0.1:1")
        });
        assert!(!cluster.has_guards());
        deflake.stop(Signal::SIGTERM);
        assert!(cluster.lacks(REGISTRATION));
    });
}

/// Sends a request straight to the admission server, and returns its answer.
fn post(registration: &Value, path: &str, length: usize, body: &str) -> String {
    let bundle =
        base64::Engine::decode(&base64::prelude::BASE64_STANDARD, text(&registration["clientConfig"]["caBundle"]))
            .unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&bundle).flatten());
    #[expect(deprecated, reason = "ring is the only provider in the build")]
    let config = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let connection = rustls::ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(connection, TcpStream::connect("127.0.0.1:9812").unwrap());
    stream
        .write_all(
            format!("POST {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
                .as_bytes(),
        )
        .unwrap();
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer);
    String::from_utf8(answer).unwrap()
}

#[test]
fn bindings_are_kept_and_bad_requests_are_refused() {
    in_lab_with(&["capi_crds"], || {
        let cluster = management_cluster();
        let mut deflake = cluster.start_controller(GUARDS);
        cluster.wait_for_guards();
        let core = cluster.as_account("capi-system:capi-manager");
        let binding = |name: &str| CURRENT.path("ClusterResourceSetBinding", name);
        let create = |api: &Api, name: &str| {
            api.call(
                "POST",
                &binding(""),
                &CURRENT.object("ClusterResourceSetBinding", name, name, json!({"clusterName": name})),
            )
            .unwrap()
        };
        let arrive = |name: &str| cluster.apply(&[CURRENT.object("Cluster", name, name, json!({"paused": true}))]);
        // Until its list of Clusters is complete the guard allows everything, so this tries fresh bindings.
        let mut names = (0..).map(|number| format!("early-{number}"));
        let (early, denial) = wait_for("a denial", || {
            let name = names.next().unwrap();
            create(&cluster, &name);
            core.delete(&binding(&name)).err().map(|denial| (name, denial))
        });
        assert!(denial.contains(&format!("ahead of Cluster e2e/{early}")), "{denial}");
        create(&core, "own");
        core.delete(&binding("own")).unwrap();
        arrive(&early);
        cluster.wait_for_diagnosis("MoveOrderViolated", |diagnosis| diagnosis["status"]["confidence"] == "Confirmed");
        cluster.delete(&binding(&early)).unwrap();

        say("Malformed, oversized, unfinished and forged requests");
        let webhook = cluster.get(REGISTRATION).unwrap()["webhooks"][0].clone();
        let path = text(&webhook["clientConfig"]["url"]).strip_prefix("https://127.0.0.1:9812").unwrap();
        let nested = "[".repeat(10_000);
        for (path, length, body, status) in [
            (path, 1, "{", "400"),
            (path, 10_000, &nested, "400"),
            (path, 1 << 30, "", "413"),
            (path, 9, "{", "408"),
            ("/guess/pause", 2, "{}", "404"),
        ] {
            assert!(post(&webhook, path, length, body).starts_with(&format!("HTTP/1.1 {status}")), "{status}");
        }
        let mut healthy = CURRENT.machine("c1", "healthy");
        healthy["metadata"]["finalizers"] = json!([CAPD_FINALIZER]);
        cluster.apply(&[healthy.clone()]);
        let stored = cluster.get(&CURRENT.path("DevMachine", "healthy")).unwrap();
        healthy["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z".into();
        healthy["metadata"]["annotations"] = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
        let group = "infrastructure.cluster.x-k8s.io";
        let forged = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "kind": {"group": group, "version": "v1beta2", "kind": "DevMachine"},
            "resource": {"group": group, "version": "v1beta2", "resource": "devmachines"},
            "uid": "1", "operation": "UPDATE", "subResource": "status", "namespace": "e2e",
            "userInfo": {"username": format!("system:serviceaccount:{CAPD}")}, "oldObject": healthy, "object": {"status": {"ready": false}},
        }})
        .to_string();
        assert!(post(&webhook, path, forged.len(), &forged).contains(r#""allowed":true"#));
        assert!(deflake.stop(Signal::SIGTERM).success());
        assert_eq!(cluster.get(&CURRENT.path("DevMachine", "healthy")).unwrap(), stored);
        assert_eq!(cluster.causes(), ["MoveOrderViolated"]);

        say("Without admission, a binding that vanishes is still found");
        cluster.start_controller("");
        let mut names = (0..).map(|number| format!("lost-{number}"));
        wait_until("the diagnosis", || {
            let name = names.next().unwrap();
            create(&cluster, &name);
            core.delete(&binding(&name)).unwrap();
            arrive(&name);
            cluster.diagnoses().iter().any(|diagnosis| diagnosis["status"]["confidence"] == "Likely")
        });
    });
}

/// A second cluster that manages itself, and whose Cluster is paused on both sides, as in the middle of a move.
fn self_hosted(management: &Api) -> Cluster {
    let workload = Cluster::api_only("c1", 7443);
    for cluster in [management, &workload.api] {
        CURRENT.install_crds(cluster);
        cluster.apply(&CURRENT.cluster_objects("c1", &workload.kubeconfig));
        set_paused(cluster, true);
    }
    workload
}

#[test]
fn the_chart_guards_its_cluster_and_a_self_hosted_one_and_takes_its_registrations_along() {
    in_lab_with(&["capi_crds"], || {
        let management = Cluster::start("main");
        let node = Node::start(&management, "node-1");
        let workload = self_hosted(&management);
        // The Cluster API Operator's group, which the chart's roles do not grant.
        let mut unreadable = crate::webhooks::widget_crd(&json!({"strategy": "None"}));
        unreadable["metadata"]["name"] = "widgets.operator.cluster.x-k8s.io".into();
        unreadable["spec"]["group"] = "operator.cluster.x-k8s.io".into();
        management.apply(&[unreadable]);
        management.helm_install(&node, "");
        let field = |words: &str| management.kubectl(&format!("get -n deflake-system {words}")).succeed();
        let pod = field("pods -l app.kubernetes.io/component=controller -o jsonpath={.items[0].status.podIP}");
        Relay::start(
            field("service deflake-webhook -o jsonpath={.spec.ports[0].nodePort}").parse().unwrap(),
            format!("{pod}:9812"),
        );

        expect_guarded(&management);
        expect_guarded(&workload);
        management.wait_for_diagnosis("PauseViolated", |_| true);
        assert_eq!(management.causes(), ["PauseViolated"]);

        say("The chart's roles allow a repair, although they leave one kind unreadable");
        let mut ownerless = CURRENT.machine("c2", "ownerless");
        ownerless["metadata"]["finalizers"] = json!([CAPD_FINALIZER]);
        management.apply(&[CURRENT.object("Cluster", "c2", "c2", json!({"paused": false})), ownerless]);
        management.delete(&CURRENT.path("DevMachine", "ownerless")).unwrap();
        wait_until("the repair", || management.lacks(&CURRENT.path("DevMachine", "ownerless")));

        management.command("helm", "uninstall deflake -n deflake-system --wait").succeed();
        wait_until("the registrations to go", || management.lacks(REGISTRATION) && workload.lacks(REGISTRATION));
    });
}

#[test]
fn run_guards_its_kind_cluster_and_a_self_hosted_one_and_sees_a_machine_destroyed() {
    in_lab_with(&["e2e/docker", "capi_crds"], || {
        let engine = Docker::start();
        let mut run = start_run(Command::new(&*DEFLAKE), "");
        let management = engine.kind_cluster("bootstrap");
        let workload = self_hosted(&management);
        management.apply(&[CURRENT.machine("c1", "m1")]);
        engine.start_node("c1-m1", "c1");
        wait_until("the machine to be known", || engine.has_entered("c1-m1"));
        expect_guarded(&workload);
        expect_guarded(&management);

        say("A provider that destroys a machine with no write first");
        management.delete(&CURRENT.path("DevMachine", "m1")).unwrap();
        docker("rm --force c1-m1").succeed();
        management.wait_for_diagnosis("PauseViolated", |diagnosis| {
            chain(diagnosis).iter().any(|link| link.contains("Docker saw container c1-m1 exit"))
        });
        assert_eq!(management.causes(), ["PauseViolated"]);

        write("done", "");
        assert_eq!(run.wait().code(), Some(7));
        assert!(management.lacks(REGISTRATION) && workload.lacks(REGISTRATION));
    });
}
