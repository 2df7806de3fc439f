//! Faults that came and went during a run, and logs that a run holds twice.

use serde_json::{Value, json};

use harness::runs::*;

const IMAGE: &str = "registry.test/controller:dev";

fn containerd(time: &str, event: &str, name: &str) -> String {
    format!("Mar 04 {time}.000000 n1 containerd[7]: level=info msg=\"{event} event name:\\\"{name}\\\"\"\n")
}

fn kubelet(time: &str, message: &str) -> String {
    format!("Mar 04 {time}.000000 n1 kubelet[9]: E0304 {time}.000000 9 a.go:1] {message}\n")
}

/// The kubelet deletes an image at 10:05, and a Pod fails to pull it at `failure`.
fn collected_image(failure: &str, imported_again: Option<&str>) -> Value {
    let id = format!("sha256:{}", "b".repeat(64));
    let mut runtime = containerd("10:00:00", "ImageCreate", IMAGE) + &containerd("10:00:00", "ImageCreate", &id);
    runtime += &containerd("10:05:01", "ImageDelete", IMAGE);
    runtime.extend(imported_again.map(|time| containerd(time, "ImageCreate", IMAGE)));
    let pull = format!(
        r#"err="failed with ErrImagePull: \"failed to pull image \\\"{IMAGE}\\\": not found\"" pod="ns/controller-0""#
    );
    let mut lines =
        [kubelet("10:05:00", &format!("\"Removing image to free bytes\" imageID=\"{id}\"")), kubelet(failure, &pull)];
    lines.sort();

    let folder = tempfile::tempdir().unwrap();
    put(folder.path(), "clusters/c1/machines/n1/containerd.log", runtime);
    put(folder.path(), "clusters/c1/machines/n1/kubelet.log", lines.concat());
    diagnose(folder.path())
}

#[test]
fn an_image_that_was_imported_again_is_still_reported_as_a_fault_that_ended() {
    let lasting = collected_image("10:06:00", None);
    let ended = collected_image("10:06:00", Some("10:12:00"));
    assert_eq!((causes(&lasting), causes(&ended)), (vec!["ImageGarbageCollected"], vec!["ImageGarbageCollected"]));

    let (lasting, ended) = (&lasting["items"][0]["status"], &ended["items"][0]["status"]);
    assert_eq!(lasting["chain"], ended["chain"]);
    assert_eq!((&lasting["conditions"], &ended["conditions"][0]["status"]), (&Value::Null, &json!("False")));
    let times = ["firstSeen", "lastSeen"].map(|field| &ended[field].as_str().unwrap()[11..16]);
    assert_eq!(times, ["10:06", "10:12"]);
}

#[test]
fn a_pull_that_failed_while_the_image_was_not_deleted_is_not_blamed_on_garbage_collection() {
    for (failure, imported_again) in [("10:04:00", None), ("10:13:00", Some("10:12:00"))] {
        assert!(!causes(&collected_image(failure, imported_again)).contains(&"ImageGarbageCollected"), "{failure}");
    }
}

#[test]
fn a_controller_that_recovered_from_an_oom_kill_is_reported_as_a_fault_that_ended() {
    let killed = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137, "finishedAt": "2026-03-04T05:00:00Z"}});
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "capi-system", "name": "capi-controller-manager-0"},
        "status": {
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2026-03-04T05:10:00Z"}],
            "containerStatuses": [{"name": "manager", "lastState": killed}],
        },
    });
    let report = json(piped(&["diagnose", "-o", "json", "-"], pod.to_string().as_bytes()));
    assert_eq!(causes(&report), ["ControllerOOM"]);
    assert_eq!(report["items"][0]["status"]["conditions"][0]["status"], "False");
}

#[test]
fn a_line_that_a_nodes_journal_repeats_is_one_step_and_the_same_line_on_another_node_is_a_second() {
    let log = kubelet("10:00:00", "inotify_init: too many open files");
    let folder = tempfile::tempdir().unwrap();
    let cited = || {
        let chain = diagnose(folder.path())["items"][0]["status"]["chain"].as_array().unwrap().clone();
        chain.iter().map(|link| link["log"]["path"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    put(folder.path(), "n1/journal.log", log.replacen(".000000", "", 1));
    put(folder.path(), "n1/kubelet.log", &log);
    assert_eq!(cited(), ["n1/kubelet.log"]);

    put(folder.path(), "n2/kubelet.log", &log);
    assert_eq!(cited(), ["n1/kubelet.log", "n2/kubelet.log"]);
}
