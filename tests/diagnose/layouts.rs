//! Dumps and logs with no test results.

use serde_json::{Value, json};

use crate::specs::{REFUSED, klog, run, spec};
use harness::runs::*;

const NODE: &str = "clusters/self-hosted-y2muu3/machines/self-hosted-y2muu3-control-plane-fbzv7";

fn example(ending: &str) -> String {
    String::from_utf8(files(EXAMPLE).into_iter().find(|(path, _)| path.ends_with(ending)).unwrap().1).unwrap()
}

fn first(report: &Value) -> String {
    let item = &report["items"][0];
    format!(
        "{} {}",
        item["spec"]["cause"].as_str().unwrap_or("None"),
        item["status"]["confidence"].as_str().unwrap_or_default()
    )
}

#[test]
fn a_lost_image_is_named_as_surely_as_the_logs_allow() {
    let without = |log: &str, words: &[&str]| {
        log.lines()
            .filter(|line| !words.iter().any(|word| line.contains(word)))
            .map(|line| line.to_owned() + "\n")
            .collect::<String>()
    };
    // One Pod is enough, and the cases below change only that one.
    let kubelet = without(&example("kubelet.log"), &["cainjector"]);
    let (containerd, pod) = (example("containerd.log"), example("96d9t.yaml"));
    let idle_kubelet = without(&kubelet, &["image_gc_manager", "garbage collection"]);
    let only_ids = without(&containerd, &["RemoveImage", "ImageDelete"]);
    let pulled = containerd.replace(
        "ImageCreate event name:\\\"sha",
        "PullImage \\\"quay.io/jetstack/cert-manager-controller:v1.21.3\\\" returns image reference \\\"sha",
    );
    for (kubelet, containerd, pod, expected) in [
        (&*kubelet, &*containerd, &*pod, "ImageGarbageCollected Confirmed"),
        (&kubelet, &containerd, "", "ImageGarbageCollected Confirmed"),
        (&kubelet, &only_ids, &pod, "ImageGarbageCollected Confirmed"),
        ("", &containerd, &pod, "ImageGarbageCollected Likely"),
        (&idle_kubelet, &containerd, &pod, "ImageRemoved Confirmed"),
        (&kubelet, &containerd, &pod.replace("IfNotPresent", "Always"), "ImagePreloadIneffective Confirmed"),
        (&kubelet, &pulled, &pod, "Undetermined Likely"),
        (&kubelet, "", &pod, "Undetermined Likely"),
        (&without(&kubelet, &["BackOff", "ErrImagePull"]), &containerd, "", "None "),
    ] {
        let dumped = "clusters/self-hosted-y2muu3/resources/cert-manager/Pod/p.yaml";
        // The suite's layout, and that of `kind export logs` with a Pod saved beside it.
        for (node, pod_file) in [(NODE, dumped), ("kind-worker", "pod.yaml")] {
            let (kubelet_file, containerd_file) = (format!("{node}/kubelet.log"), format!("{node}/containerd.log"));
            let files =
                [(&*kubelet_file, kubelet.into()), (&containerd_file, containerd.into()), (pod_file, pod.into())];
            let report = diagnose(run(&[], &files));
            assert_eq!(first(&report), expected, "{report:#}");
            assert!(causes(&report).len() <= 1, "{report:#}");
        }
    }
}

fn stuck_machine(kinds: &[&str]) -> String {
    let object = |group: &str, kind: &str, name: &str| {
        let labels = json!({"cluster.x-k8s.io/cluster-name": "a-c1", "cluster.x-k8s.io/control-plane": ""});
        let metadata =
            json!({"namespace": "a-ns", "name": name, "labels": labels, "deletionTimestamp": "2026-03-04T05:17:00Z"});
        json!({"apiVersion": format!("{group}cluster.x-k8s.io/v1beta1"), "kind": kind, "metadata": metadata})
    };
    let mut machine = object("", "Machine", "m");
    machine["metadata"]["annotations"] = json!({"pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup": ""});
    machine["metadata"]["ownerReferences"] =
        json!([{"kind": "KubeadmControlPlane", "name": "kcp", "controller": true}]);
    machine["status"] = json!({"conditions": [{"type": "PreTerminateDeleteHookSucceeded", "status": "False"}]});
    let mut items = vec![object("", "Cluster", "a-c1"), object("controlplane.", "KubeadmControlPlane", "kcp"), machine];
    items.retain(|item| kinds.iter().any(|kind| item["kind"] == *kind));
    serde_saphyr::to_string(&json!({"apiVersion": "v1", "kind": "List", "items": items})).unwrap()
}

#[test]
fn a_stuck_deletion_is_judged_by_what_the_dump_can_show() {
    let whole = || stuck_machine(&["Cluster", "KubeadmControlPlane", "Machine"]);
    let timed_out = "clusters-afterDeletionTimedOut/a-c1/resources/a-ns/all.yaml";
    let later = ("a.log", klog(&[]));
    let moments_later = ("a.log", "I0304 05:17:05.000000 1 a.go:1] Deleting\n".to_owned());
    for (failure, files, expected) in [
        ("waiting for cluster deletion timed out", vec![(timed_out, whole())], "PreTerminateHookOrphaned Confirmed"),
        // The Cluster was deleting by the time of this failure.
        ("Timed out after 600.000s.", vec![(timed_out, whole())], "PreTerminateHookOrphaned Confirmed"),
        ("Timed out after 600.000s.", vec![(timed_out, whole().replace("05:17", "05:21"))], "Undetermined Likely"),
        (REFUSED, vec![(timed_out, whole())], "Undetermined Likely"),
        ("", vec![("all.yaml", whole())], "PreTerminateHookOrphaned Likely"),
        ("", vec![("all.yaml", whole()), later.clone()], "PreTerminateHookOrphaned Confirmed"),
        ("", vec![("all.yaml", whole()), moments_later], "None "),
        // That nobody asked kubectl for the KCP does not mean that it is gone.
        ("", vec![("all.yaml", stuck_machine(&["Cluster", "Machine"])), later.clone()], "DeletionStuck Likely"),
        ("", vec![("all.yaml", stuck_machine(&["Machine"])), later], "DeletionStuck Likely"),
    ] {
        let specs: Vec<_> = (!failure.is_empty()).then(|| spec("a", failure)).into_iter().collect();
        let report = diagnose(run(&specs, &files));
        assert_eq!(first(&report), expected, "{report:#}");
        assert!(!report.to_string().contains("was removed before its objects"));
    }
}

#[test]
fn an_error_that_passes_in_a_log_is_no_finding_and_one_that_lasts_is() {
    let untrusted = REFUSED.replace("connection refused", "x509: certificate signed by unknown authority");
    let hook = "poststarthook/a check failed: readyz\n[-]poststarthook/a failed: not finished";
    for (words, seconds, expected) in [
        (&*untrusted, 30, &[][..]),
        (&untrusted, 240, &["WebhookCertMismatch"]),
        (REFUSED, 30, &[]),
        (REFUSED, 240, &["Undetermined"]),
        (hook, 10, &[]),
        (hook, 60, &["ApiserverStartupStall"]),
    ] {
        let times: Vec<_> =
            (0..=seconds).step_by(10).map(|second| format!("05:{:02}:{:02}", second / 60, second % 60)).collect();
        let log = klog(&times.iter().map(|time| (&**time, words)).collect::<Vec<_>>());
        assert_eq!(
            causes(&json(piped(&["diagnose", "-o", "json", "-"], log.as_bytes()))),
            expected,
            "{words} for {seconds} s"
        );
    }
}

#[test]
fn preload_images_show_that_the_node_had_the_image() {
    let spec = json!({"preLoadImages": ["quay.io/jetstack/cert-manager-controller:v1.21.3"]});
    let metadata = json!({"namespace": "ns", "name": NODE.rsplit('/').next(), "labels": {"cluster.x-k8s.io/cluster-name": "self-hosted-y2muu3"}});
    let machine = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "DockerMachine", "metadata": metadata, "spec": spec});
    let files = [
        ("clusters/bootstrap/resources/ns/DockerMachine/m.yaml", machine.to_string()),
        ("clusters/self-hosted-y2muu3/resources/cert-manager/Pod/p.yaml", example("96d9t.yaml")),
        (&format!("{NODE}/kubelet.log"), example("kubelet.log")),
    ];
    let report = diagnose(run(&[], &files));
    assert_eq!(first(&report), "ImageGarbageCollected Likely");
    assert_eq!(report["items"][0]["status"]["chain"][0]["log"]["line"], 1);
}
