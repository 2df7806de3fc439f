//! Nothing is lost, duplicated or wrongly repaired, whatever happens to deflake or around it.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use harness::*;

const APP: &str = "registry.test/app:dev";

fn subjects(cluster: &Cluster) -> Vec<String> {
    let mut subjects: Vec<_> =
        cluster.diagnoses().iter().map(|it| text(&it["spec"]["subject"]["name"]).to_owned()).collect();
    subjects.sort();
    subjects
}

fn management_cluster() -> Cluster {
    let cluster = Cluster::api_only("main", 6443);
    CURRENT.install_crds(&cluster);
    cluster.install_crd();
    cluster.allow_pods();
    cluster
}

#[test]
fn the_controller_is_killed_at_random_and_in_the_middle_of_repairs() {
    in_lab_with(&["capi_crds"], || {
        let (cluster, mut dice) = (management_cluster(), Dice::seeded());
        cluster.apply(&[CURRENT.object("Cluster", "c1", "c1", json!({"paused": false}))]);
        let machines: Vec<_> = (10..30).map(|number| format!("m{number}")).collect();
        let held = cluster.delete_ownerless_machine("held", &[CAPD_FINALIZER]);
        cluster.patch(&held, &json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}})).unwrap();
        // Over the length of the grace period, so that they fall due one after another.
        for name in &machines {
            dice.pause(3000);
            cluster.delete_ownerless_machine(name, &["lab.test/theirs", CAPD_FINALIZER]);
        }
        let (changes, mut kills) = (cluster.watch(&CURRENT.path("DevMachine", "")), 0);
        let finalizers =
            |name: &str| cluster.get(&CURRENT.path("DevMachine", name)).unwrap()["metadata"]["finalizers"].clone();
        wait_for_within(Duration::from_mins(10), "every repair", || {
            let mut controller = cluster.deflake("controller").start("controller");
            // Every other kill comes just as a repair has taken effect.
            changes.try_iter().count();
            let _ = changes.recv_timeout(if kills % 2 == 0 { dice.up_to(1500) } else { Duration::from_secs(30) });
            controller.stop(Signal::SIGKILL);
            kills += 1;
            machines.iter().all(|name| finalizers(name) == json!(["lab.test/theirs"])).then_some(())
        });
        cluster.start_controller("");
        wait_until("the diagnoses to close", || cluster.diagnoses().iter().all(is_over));
        assert_eq!((subjects(&cluster), finalizers("held")), (machines, json!([CAPD_FINALIZER])));
        let with =
            |reason| cluster.diagnoses().iter().filter(|it| condition(it, "Remediated")["reason"] == reason).count();
        let (repaired, interrupted) = (with("Repaired"), with("Interrupted"));
        figure(
            "controller killed",
            format!("{kills} kills; of 20 repairs {repaired} are recorded as done and {interrupted} as interrupted"),
        );
        assert!(repaired + interrupted == 20 && cluster.diagnoses().iter().all(|it| it["status"]["count"] == 1));
    });
}

#[test]
fn the_agent_is_killed_at_random_and_containerd_restarts() {
    in_lab(|| {
        let (mut node, mut dice) = (Node::containerd_only("node-1"), Dice::seeded());
        let start = || Command::new(&*DEFLAKE).arg("agent").start("agent");
        node.pull(BALLAST_IMAGE);
        let images: Vec<_> = (0..30).map(|number| format!("registry.test/app-{number}:dev")).collect();
        for (number, image) in images.iter().enumerate() {
            let (archive, mut agent, delay) = (sleeper_image(image, image.as_bytes()), start(), dice.up_to(150));
            std::thread::scope(|scope| {
                scope.spawn(|| node.load(&archive));
                std::thread::sleep(delay);
                agent.stop(Signal::SIGKILL);
            });
            if number % 10 == 0 {
                node.restart_containerd();
            }
        }
        start();
        wait_until("every pin", || images.iter().all(|image| node.is_labelled_pinned(image)));
        assert!(!node.is_labelled_pinned(BALLAST_IMAGE));
        figure("agent killed", "30 kills and 3 restarts of containerd; 30 of 30 images pinned");
    });
}

#[test]
fn a_fault_is_found_once_after_each_outage_of_its_cluster() {
    in_lab_with(&["capi_crds"], || {
        let management = management_cluster();
        let mut workload = Cluster::api_only("c1", 7443);
        workload.allow_pods();
        workload
            .kubectl("create clusterrolebinding lab --clusterrole cluster-admin --serviceaccount default:default")
            .succeed();
        let relay = Relay::start(7444, format!("{LAB_IP}:7443"));
        let kubeconfig = std::fs::read_to_string(workload.kubeconfig_of("default", "default")).unwrap();
        management.apply(&CURRENT.cluster_objects("c1", &write("relayed.conf", kubeconfig.replace(":7443", ":7444"))));
        let controller = management.start_controller("");
        let mut expected = Vec::new();
        let mut expect_fault = |workload: &Cluster, name: &str, meanwhile: &dyn Fn()| {
            workload.create_provider_pod(name);
            workload.kill_for_memory(name);
            // It stays down, so the fault is still there after the longest outage.
            let down = json!([{"type": "Ready", "status": "False", "lastTransitionTime": jiff::Timestamp::now()}]);
            workload.patch(&format!("{PODS}/{name}/status"), &json!({"status": {"conditions": down}})).unwrap();
            meanwhile();
            expected.push(name.to_owned());
            wait_until(name, || subjects(&management).contains(&name.to_owned()));
            assert_eq!(subjects(&management), expected);
        };
        expect_fault(&workload, "a-at-first", &|| ());

        workload.kill_apiserver();
        workload.restart_apiserver();
        expect_fault(&workload, "b-after-the-api-server-restarts", &|| ());

        workload.restart_etcd();
        expect_fault(&workload, "c-after-etcd-restarts", &|| ());

        // A server that has restarted has no history for the version that a watch resumes from.
        controller.signal(Signal::SIGSTOP);
        workload.create_pod("missed", APP, &json!({}));
        workload.kill_apiserver();
        workload.restart_apiserver();
        expect_fault(&workload, "d-after-its-watch-expires", &|| controller.signal(Signal::SIGCONT));

        workload.apiserver.signal(Signal::SIGSTOP);
        wait_until("the silence to be noticed", || {
            controller.log().lines().last().is_some_and(|line| line.contains("does not answer"))
        });
        workload.apiserver.signal(Signal::SIGCONT);
        expect_fault(&workload, "e-after-it-accepts-and-never-answers", &|| ());

        relay.cut();
        let blind = timed(|| expect_fault(&workload, "f-after-its-connections-are-cut-in-silence", &|| ()));
        figure("from a silent cut to the diagnosis", format!("{blind:.0?}"));

        let rules = json!([{
            "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": "default", "name": "default"}}],
            "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true, "namespaces": ["*"]}],
        }]);
        let limited =
            json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
        let flow = |kind: &str, spec: Value| json!({"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": kind, "metadata": {"name": "none"}, "spec": spec});
        workload.apply(&[
            flow("PriorityLevelConfiguration", json!({"type": "Limited", "limited": limited})),
            flow(
                "FlowSchema",
                json!({"matchingPrecedence": 3, "priorityLevelConfiguration": {"name": "none"}, "rules": rules}),
            ),
        ]);
        // Only calls that overlap are refused, and those after a restart need not.
        let rejections = (0..10).find_map(|round| {
            workload.kill_apiserver();
            workload.restart_apiserver();
            expect_fault(&workload, &format!("g-among-429s-{round}"), &|| ());
            let metrics = workload.call("GET", "/metrics", &Value::Null).unwrap();
            Some(metric(&metrics, &["flowcontrol_rejected_requests_total", "\"none\""])).filter(|count| *count > 0.0)
        });
        figure("429 replies that deflake got", rejections.unwrap());
        assert!(management.diagnoses().iter().all(|it| it["status"]["count"] == 1));
    });
}

#[test]
fn docker_restarts() {
    in_lab_with(&["e2e/docker", "capi_crds"], || {
        let (mut engine, management) = (Docker::start(), management_cluster());
        let workload = Cluster::api_only("c1", 7443);
        management.apply(&CURRENT.cluster_objects("c1", &workload.kubeconfig));
        management.apply(&[CURRENT.machine("c1", "m1"), CURRENT.machine("c1", "m2")]);
        management.start_controller("--docker");
        for name in ["c1-m1", "c1-m2"] {
            engine.start_node(name, "c1");
            let mut import = docker(&format!("exec --interactive {name} ctr --namespace k8s.io images import -"));
            import.attempt_with(&std::fs::read(webhook_image()).unwrap()).unwrap();
            wait_until("the pin", || is_pinned_in(name, WEBHOOK_IMAGE));
            engine.restart();
        }
        assert_eq!(management.causes(), [""; 0]);
    });
}

#[test]
fn a_thousand_pods_fail_on_one_image() {
    in_lab_with(&["capi_crds"], || {
        let cluster = management_cluster();
        cluster.call("POST", "/api/v1/nodes", &json!({"metadata": {"name": "n1"}})).unwrap();
        let list_images =
            |images: Value| cluster.patch("/api/v1/nodes/n1/status", &json!({"status": {"images": images}})).unwrap();
        list_images(json!([{"names": [APP]}]));
        let controller = cluster.start_controller("");
        list_images(json!([]));
        let writes = || {
            metric(
                &cluster.call("GET", "/metrics", &Value::Null).unwrap(),
                &["apiserver_request_total", "flakediagnoses", "APPLY"],
            )
        };
        let took = timed(|| {
            for name in (0..1000).map(|number| format!("pod-{number}")) {
                cluster.create_pod(&name, APP, &json!({}));
                cluster
                    .set_container_state(&name, &json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}}))
                    .unwrap();
            }
        });
        cluster.wait_for_diagnosis("ImageGarbageCollected", |it| chain(it).concat().contains("999 other Pods"));
        let cost = controller.processor_time();
        figure(
            "storm",
            format!(
                "1,000 Pods in {took:.0?}: {} diagnosis, {} writes, {cost:.1?} of CPU",
                cluster.causes().len(),
                writes()
            ),
        );
        assert!(cluster.causes().len() == 1 && writes() <= 20.0);
    });
}

#[test]
fn a_repair_that_never_takes_is_not_repeated_without_bound() {
    in_lab_with(&["capi_crds"], || {
        let cluster = management_cluster();
        cluster.apply(&[CURRENT.object("Cluster", "c1", "c1", json!({"paused": false}))]);
        cluster.delete_ownerless_machine("m", &[CAPD_FINALIZER]);
        cluster.hold(INFRASTRUCTURE, "devmachines", "UPDATE", "true");
        cluster.start_controller("");
        std::thread::sleep(Duration::from_mins(6));
        let attempts = metric(&http_get(9810, "/metrics").unwrap(), &["deflake_remediations_total"]);
        figure("attempts at a failing repair in 6 min", attempts);
        assert!((1.0..=6.0).contains(&attempts) && subjects(&cluster).iter().filter(|name| *name == "m").count() == 1);
    });
}

/// Each round a Cluster comes with a new name, has a fault, and goes.
#[test]
fn thirty_minutes_of_churn() {
    in_lab_with(&["capi_crds"], || {
        let management = management_cluster();
        let controller = management.start_controller(&format!("{GUARDS} --max-diagnoses 10"));
        let mut workload = Cluster::api_only("workload", 7443);
        workload.allow_pods();
        let (start, mut samples) = (Instant::now(), Vec::new());
        while start.elapsed() < Duration::from_mins(30) {
            let name = format!("c{}", samples.len());
            let mut objects = CURRENT.cluster_objects(&name, &workload.kubeconfig);
            objects[0]["metadata"]["finalizers"] = json!(["lab.test/controller"]);
            management.apply(&objects);
            (0..50).for_each(|pod| workload.create_pod(&format!("{name}-{pod}"), APP, &json!({})));
            workload.create_provider_pod(&name);
            workload.kill_for_memory(&name);
            wait_until("the diagnosis", || subjects(&management).contains(&name));
            workload.delete(&format!("{PODS}?gracePeriodSeconds=0")).unwrap();

            management
                .kubectl(&format!(
                    "delete -n e2e cluster/{name} devcluster/{name} secret/{name}-kubeconfig --wait=false"
                ))
                .succeed();
            workload.kill_apiserver();
            management.patch(&CURRENT.path("Cluster", &name), &json!({"metadata": {"finalizers": null}})).unwrap();
            wait_until("the cluster to be dropped", || {
                controller.log().contains(&format!("cluster e2e/{name} is gone"))
            });
            std::thread::sleep(Duration::from_secs(20));
            let tasks = metric(&http_get(9810, "/metrics").unwrap(), &["deflake_tasks"]);
            samples.push((controller.mebibytes("VmRSS"), tasks, controller.descriptors()));
            workload.restart_apiserver();
        }
        let (early, last) = (samples[samples.len() / 4], samples[samples.len() - 1]);
        figure(
            "churn, as MiB, tasks and descriptors",
            format!("{} clusters; {early:.1?} after a quarter of them, {last:.1?} at the end", samples.len()),
        );
        assert!(last.0 < early.0 + 1.0 && last.1 <= early.1 + 2.0 && last.2 <= early.2 + 2);
    });
}
