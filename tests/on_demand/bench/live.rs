//! The controller and the agent.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::json;

use harness::moves::{healthy_cluster, healthy_move, start_deflake};
use harness::*;

const IDLE: Duration = Duration::from_secs(30);

/// Marks 200 Pods as OOMKilled, in each of the clusters in turn, and times each until `store` has its diagnosis.
fn times_to_diagnosis(store: &Cluster, clusters: &[Cluster], name_prefix: &str) -> Vec<Duration> {
    let diagnoses = store.watch(DIAGNOSES);
    let sample = |(number, cluster): (usize, &Cluster)| {
        let name = format!("{name_prefix}-{number}");
        cluster.create_provider_pod(&name);
        timed(|| {
            cluster.kill_for_memory(&name);
            diagnoses.iter().find(|diagnosis| diagnosis["spec"]["subject"]["name"] == name).unwrap();
        })
    };
    clusters.iter().cycle().take(200).enumerate().map(sample).collect()
}

#[test]
fn from_a_fault_to_its_diagnosis() {
    in_lab(|| {
        let cluster = Cluster::api_only("main", 6443);
        cluster.install_crd();
        cluster.allow_pods();
        let measure = |what: &str| {
            let times = times_to_diagnosis(&cluster, std::slice::from_ref(&cluster), what);
            figure(
                &format!("fault to diagnosis, {what}"),
                format!("p50 {:.1?}, p99 {:.1?}", percentile(&times, 50), percentile(&times, 99)),
            );
        };
        let (api, pods) = (cluster.api.clone(), cluster.watch(PODS));
        let floor = std::thread::spawn(move || {
            for pod in pods.iter().filter(|pod| pod["status"]["containerStatuses"].is_array()).take(200) {
                let spec = json!({"cause": "Floor", "subject": {"kind": "Pod", "name": pod["metadata"]["name"]}});
                let metadata = json!({"name": pod["metadata"]["name"]});
                let object = json!({"apiVersion": "deflake.dev/v1alpha1", "kind": "FlakeDiagnosis", "metadata": metadata, "spec": spec});
                api.call("POST", DIAGNOSES, &object).unwrap();
            }
        });
        measure("bare");
        floor.join().unwrap();
        for collection in [DIAGNOSES, &format!("{PODS}?gracePeriodSeconds=0")] {
            cluster.delete(collection).unwrap();
        }
        cluster.start_controller("");
        measure("deflake");
    });
}

/// When containerd announced this event for the image.
fn event_time(events: &str, topic: &str, words: &[&str]) -> Option<jiff::Timestamp> {
    let line = events.lines().find(|line| line.contains(topic) && words.iter().all(|word| line.contains(word)))?;
    Some(format!("{}Z", line.split(" +0000").next()?).parse().unwrap())
}

#[test]
fn from_an_import_to_its_pin_and_at_rest() {
    in_lab_with(&["capi_crds"], || {
        let cluster = Cluster::start("main");
        let node = Node::start(&cluster, "node-1");
        CURRENT.install_crds(&cluster);
        cluster.install_crd();
        let controller = cluster.start_controller(GUARDS);
        let agent = Command::new(&*DEFLAKE).arg("agent").start("agent");
        let events = node.ctr("events").start("events");
        wait_until("the agent", || http_get(9811, "/readyz").is_some());

        let (mut by_agent, mut by_ctr) = (Vec::new(), Vec::new());
        for image in (0..30).map(|number| format!("registry.test/app-{number}:dev")) {
            node.load(&sleeper_image(&image, image.as_bytes()));
            let pinned = wait_for("the pin", || event_time(&events.log(), "/images/update", &[&image, "pinned"]));
            by_agent.push(
                pinned.duration_since(event_time(&events.log(), "/images/create", &[&image]).unwrap()).unsigned_abs(),
            );
            by_ctr.push(timed(|| drop(node.ctr(&format!("images label {image} lab=yes")).succeed())));
        }
        let [by_agent, by_ctr] = [by_agent, by_ctr].map(|times| percentile(&times, 50));
        figure("import to pin, median", format!("{by_agent:.1?}; ctr images label {by_ctr:.1?}"));

        let programs = [("controller", &controller), ("agent", &agent)];
        let before = programs.map(|(_, process)| process.processor_time());
        std::thread::sleep(IDLE);
        for ((name, process), before) in programs.into_iter().zip(before) {
            let share = process.processor_time().saturating_sub(before).div_duration_f64(IDLE) * 100.0;
            figure(&format!("{name} at rest"), format!("{:.1} MiB, {share:.2}% of a core", process.mebibytes("VmRSS")));
        }
    });
}

#[test]
fn twenty_clusters_and_five_thousand_pods() {
    in_lab_with(&["capi_crds"], || {
        let management = Cluster::api_only("main", 6443);
        CURRENT.install_crds(&management);
        management.install_crd();
        let start = |number: u16| {
            let name = format!("c{number}");
            let workload = Cluster::api_only(&name, 7000 + number);
            workload.allow_pods();
            for pod in 0..250 {
                workload.create_pod(&format!("pod-{pod}"), "registry.test/app:dev", &json!({"app": "load"}));
            }
            management.apply(&CURRENT.cluster_objects(&name, &workload.kubeconfig));
            workload
        };
        let workloads: Vec<_> = std::thread::scope(|scope| {
            let halves = [0..10, 10..20].map(|numbers| scope.spawn(|| numbers.map(start).collect::<Vec<_>>()));
            halves.into_iter().flat_map(|half| half.join().unwrap()).collect()
        });
        let controller = management.start_controller(GUARDS);
        // A diagnosis from each shows that its first list is over.
        for workload in &workloads {
            workload.create_provider_pod("provider");
            workload.kill_for_memory("provider");
        }
        wait_until("every cluster to be read", || management.diagnoses().len() == workloads.len());
        let (start, before) = (Instant::now(), controller.processor_time());
        std::thread::sleep(IDLE / 3);
        let share = controller.processor_time().saturating_sub(before).div_duration_f64(start.elapsed()) * 100.0;
        figure("controller with 20 clusters, at rest", format!("{share:.2}% of a core"));
        target("controller with 20 clusters, peak memory", controller.mebibytes("VmHWM"), " MiB", 48.0);
        let latency = percentile(&times_to_diagnosis(&management, &workloads, "fault"), 99);
        target("controller with 20 clusters, fault to diagnosis p99", latency.as_secs_f64() * 1000.0, " ms", 100.0);
        figure("controller with 20 clusters and 220 diagnoses", format!("{:.1} MiB", controller.mebibytes("VmHWM")));
    });
}

#[test]
fn a_healthy_move_and_an_ordinary_write() {
    in_lab_with(&["capi_programs"], || {
        let (source, target) = healthy_cluster();
        let round_trips = |times: &mut Vec<_>, rounds| {
            for _ in 0..rounds {
                times.extend([healthy_move(&source, &target, || ()), healthy_move(&target, &source, || ())]);
            }
        };
        round_trips(&mut Vec::new(), 1);
        let (mut alone, mut guarded) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            round_trips(&mut alone, 2);
            let mut deflake = start_deflake(&source, &target, "");
            let provider = source.cluster.as_account(CAPD);
            for number in 0..100 {
                provider.patch(&CURRENT.path("DevMachine", "c1-worker"), &json!({"spec": {"number": number}})).unwrap();
            }
            let calls = metric(&http_get(9810, "/metrics").unwrap(), &["deflake_admission_requests_total"]);
            figure("calls to deflake for 100 writes on an unpaused Cluster", calls);
            round_trips(&mut guarded, 2);
            deflake.stop(Signal::SIGTERM);
        }
        let [alone, guarded] = [alone, guarded].map(|times| percentile(&times, 50));
        figure(
            "a move, median of 12",
            format!("{guarded:.2?} with guards, {alone:.2?} without, {:.2}x", guarded.div_duration_f64(alone)),
        );
    });
}
