//! Stalls, and the causes that take a stall's evidence, through the whole engine.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::EvidenceKind;
use crate::facts::logs::{ErrorLog, LoggedError};
use crate::facts::*;
use crate::rules::{Diagnosis, DiagnosisTracker, Engine, EngineOptions};
use crate::testing::{capi, deleting, owned_by, synced, time, with};

const CRDS: [&str; 2] = ["clusters.cluster.x-k8s.io", "dockermachines.infrastructure.cluster.x-k8s.io"];

/// A management cluster whose watches are synced.
struct Manager {
    engine: Engine,
    fields: FieldComparer,
    now: Timestamp,
}

impl Manager {
    fn new() -> Self {
        let engine = Engine::new(Arc::default(), EngineOptions::default(), DiagnosisTracker::default());
        let mut manager = Self { engine, fields: FieldComparer::default(), now: time(0) };
        manager.observe(Update::ClusterAdded(ClusterId::home()));
        let capi_updates = [
            ClusterUpdate::CapiCrds(CRDS.map(String::from).into()),
            ClusterUpdate::Capi(CRDS[0].into(), WatchEvent::Synced.into()),
            ClusterUpdate::Capi(CRDS[1].into(), WatchEvent::Synced.into()),
        ];
        for update in synced().into_iter().chain(capi_updates) {
            manager.update(update);
        }
        manager.apply(&capi("Cluster", "c1", json!({})));
        manager
    }

    fn observe(&mut self, update: Update) {
        self.engine.observe(Observation::new(self.now, update));
    }

    fn update(&mut self, update: ClusterUpdate) {
        self.observe(Update::Cluster(ClusterId::home(), update));
    }

    fn apply(&mut self, object: &Value) {
        let event = self.fields.compare(WatchEvent::Apply(object.key(), HashedObject::decode(object).unwrap()));
        self.update(ClusterUpdate::Capi(CRDS[usize::from(object["kind"] != "Cluster")].into(), event.into()));
    }

    /// Evaluates once a second until then, and returns the diagnoses.
    fn until(&mut self, second: i64) -> Vec<Diagnosis> {
        while self.now < time(second) {
            self.now += jiff::SignedDuration::from_secs(1);
            self.engine.evaluate(&ClusterId::home(), self.now);
        }
        self.engine.tracker.published().cloned().collect()
    }

    fn causes_at(&mut self, second: i64) -> Vec<String> {
        self.until(second).iter().map(|diagnosis| diagnosis.finding.cause.to_string()).collect()
    }

    fn log_error(&mut self, message: &str) {
        let seen = Some(self.now);
        let error =
            LoggedError { message: message.into(), count: 2, first: seen, last: seen, ..LoggedError::default() };
        let log = ErrorLog { cluster: Some("c1".into()), read_at: seen, errors: vec![error], ..ErrorLog::default() };
        self.update(ClusterUpdate::ErrorLogs(Some("c1-m".into()), vec![log]));
    }
}

fn machine(status: &str, reason: &str, since: i64) -> Value {
    let condition =
        |type_| json!({"type": type_, "status": status, "reason": reason, "lastTransitionTime": time(since)});
    let machine = owned_by(capi("DockerMachine", "m", json!({})), "Cluster", "c1");
    with(machine, "status", json!({"conditions": [condition("Ready"), condition("BootstrapExecSucceeded")]}))
}

#[test]
fn a_stalled_cluster_gets_one_diagnosis_that_is_updated_in_place_and_closed_when_it_recovers() {
    let mut manager = Manager::new();
    manager.apply(&machine("False", "Bootstrapping", 0));
    assert!(manager.until(179).is_empty());
    let [first] = manager.until(180).try_into().unwrap();
    assert_eq!((&*first.finding.cause, first.finding.evidence[0].kind), ("Undetermined", EvidenceKind::Blocker));

    manager.log_error("the disk is read-only");
    let [updated] = manager.until(185).try_into().unwrap();
    assert_eq!((updated.name, &*updated.finding.summary), (first.name, "the disk is read-only."));

    manager.apply(&machine("True", "", 185));
    assert!(manager.until(194)[0].history.has_ended());
}

#[test]
fn a_hook_that_holds_the_cluster_is_no_stall_in_either_wording() {
    for (reason, message, stalls) in [
        ("LifecycleHookBlocking", "hook \"BeforeClusterCreate\" is blocking", 0),
        ("ClusterCreating", "Following hooks are blocking Cluster topology creation: BeforeClusterCreate", 0),
        ("ReconcileFailed", "no such class", 1),
    ] {
        let condition = json!({"type": "TopologyReconciled", "status": "False", "reason": reason, "message": message, "lastTransitionTime": time(0)});
        let mut manager = Manager::new();
        manager.apply(&with(capi("Cluster", "c1", json!({})), "status", json!({"conditions": [condition]})));
        assert_eq!(manager.until(200).len(), stalls, "{reason}");
    }
}

#[test]
fn a_machine_that_waits_for_the_infrastructure_of_a_ready_cluster_is_no_stall() {
    let mut manager = Manager::new();
    manager.apply(&machine("False", "WaitingForClusterInfrastructure", 0));
    assert!(manager.until(200).is_empty());
}

#[test]
fn progress_a_pause_a_deletion_a_move_a_rollout_and_a_spec_that_breaks_machines_keep_it_quiet() {
    let stuck = || machine("False", "Bootstrapping", 0);
    let unreported_after_a_move = json!([{"type": "Ready", "status": "Unknown", "message": "* CertificatesAvailable: Condition not yet reported"}]);
    let out_of_date = json!({"type": "UpToDate", "status": "False", "message": "Version v1, v2 required", "lastTransitionTime": time(100)});
    let rollout_since_second_100 = json!({"conditions": [out_of_date]});
    let in_remediation_spec = |object| with(object, "metadata.namespace", json!("kcp-remediation-x"));
    for objects in [
        vec![stuck(), with(machine("True", "", 100), "metadata.name", json!("other"))],
        vec![stuck(), capi("Cluster", "c1", json!({"paused": true}))],
        vec![deleting(stuck(), 0)],
        vec![with(stuck(), "status.v1beta2", rollout_since_second_100)],
        vec![with(stuck(), "status.conditions", unreported_after_a_move)],
        vec![in_remediation_spec(stuck()), in_remediation_spec(capi("Cluster", "c1", json!({})))],
    ] {
        let mut manager = Manager::new();
        for object in &objects {
            manager.apply(object);
        }
        assert_eq!(manager.causes_at(200), [""; 0], "{objects:?}");
    }
}

#[test]
fn a_bootstrap_that_keeps_failing_is_reported_sooner_and_an_error_that_proves_a_cause_names_it() {
    let mut manager = Manager::new();
    manager.apply(&machine("False", "BootstrapFailed", 0));
    assert_eq!(manager.causes_at(60), ["Undetermined"]);
    manager.log_error("write /var/lib/containerd/x: no space left on device");
    assert_eq!(manager.causes_at(65), ["HostDiskFull"]);
}

#[test]
fn a_container_that_dies_is_named_at_once_unless_its_machine_is_deleting() {
    let running = machine("True", "", 0);
    for (object, container, expected) in [
        (running.clone(), "c1-m", &["NodeLost"][..]),
        (running.clone(), "c1-lb", &["LoadBalancerBroken"]),
        (deleting(running, 0), "c1-m", &[]),
    ] {
        let mut manager = Manager::new();
        manager.apply(&object);
        let (name, cluster) = (container.to_owned(), "c1".to_owned());
        manager.observe(Update::Containers(vec![Container {
            name: name.clone(),
            cluster: cluster.clone(),
            ..Container::default()
        }]));
        manager.observe(Update::ContainerExited(ContainerExit { name, cluster, time: time(0), code: Some(137) }));
        assert_eq!(manager.causes_at(10), expected);
        for diagnosis in manager.until(10) {
            assert_eq!(diagnosis.finding.evidence[0].message, format!("Container {container} exited with 137"));
        }
    }
}

#[test]
fn a_paused_container_is_a_lost_node() {
    let mut manager = Manager::new();
    manager.apply(&machine("True", "", 0));
    let container = Container { name: "c1-m".into(), cluster: "c1".into(), paused: true, ..Container::default() };
    manager.observe(Update::Containers(vec![container]));
    let [diagnosis] = manager.until(10).try_into().unwrap();
    assert_eq!(
        (&*diagnosis.finding.cause, &*diagnosis.finding.chain[0].message),
        ("NodeLost", "Container c1-m is paused")
    );
}

#[test]
fn a_controller_with_no_pod_takes_the_evidence_of_the_cluster_that_waits_for_it() {
    let mut manager = Manager::new();
    let client = json!({"service": {"namespace": "capd-system", "name": "hooks"}});
    let webhook = json!({"name": "default.dockercluster.infrastructure.cluster.x-k8s.io", "clientConfig": client});
    let view = WebhookConfigView::decode(&json!({"webhooks": [webhook]})).unwrap();
    manager.update(ClusterUpdate::MutatingWebhooks(WatchEvent::Apply(NamespacedName::new("", "capd"), view)));
    manager.apply(&machine("False", "Bootstrapping", 0));
    assert!(manager.until(170).is_empty());

    let [diagnosis] = manager.until(190).try_into().unwrap();
    assert_eq!(diagnosis.finding.cause, "ControllerUnavailable");
    assert!(diagnosis.finding.evidence.iter().any(|item| item.message.starts_with("DockerMachine ns/m is not ready")));
}

#[test]
fn a_field_that_is_set_back_and_forth_is_named_with_its_managers_but_one_that_counts_up_is_not() {
    for (distinct_values, expected) in [(2, 1), (100, 0)] {
        let mut manager = Manager::new();
        for write in 0..15 {
            let owner = json!({"manager": format!("m{}", write % 2), "fieldsV1": {"f:spec": {"f:size": {}}}});
            let object = capi("DockerMachine", "m", json!({"size": write % distinct_values}));
            manager.apply(&with(object, "metadata.managedFields", json!([owner])));
            manager.until(write * 2 + 2);
        }
        let found = manager.until(30);
        assert_eq!(found.len(), expected);
        for diagnosis in found {
            let expected = "spec.size of DockerMachine ns/m is set back and forth, by field managers m0 and m1";
            assert_eq!(
                (&*diagnosis.finding.cause, &*diagnosis.finding.evidence[0].message),
                ("ReconcileLoop", expected)
            );
        }
    }
}

#[test]
fn a_followed_object_that_stalls_gets_its_reason_and_is_closed_when_it_recovers() {
    let plum = |status: &str| {
        let ready = json!({"type": "Ready", "status": status, "reason": "Failed", "message": "no crate is left", "lastTransitionTime": time(0)});
        let object = json!({"apiVersion": "orchard.test/v1", "kind": "Plum", "metadata": {"namespace": "ns", "name": "a"}, "status": {"conditions": [ready]}});
        WatchEvent::Apply(object.key(), ObjectView::decode(&object).unwrap())
    };
    let mut manager = Manager::new();
    for event in [plum("False"), WatchEvent::Synced] {
        manager.update(ClusterUpdate::Objects("plums.orchard.test".into(), event.into()));
    }
    assert!(manager.until(179).is_empty());
    let [stall] = manager.until(180).try_into().unwrap();
    assert_eq!(stall.finding.summary, "Plum ns/a is not ready: Ready is False: Failed: no crate is left.");

    manager.update(ClusterUpdate::Objects("plums.orchard.test".into(), plum("True").into()));
    assert!(manager.until(190)[0].history.has_ended());
}

#[test]
fn objects_that_stall_for_one_reason_are_one_diagnosis_in_each_namespace() {
    let mut manager = Manager::new();
    let plums = [("a", "one"), ("a", "two"), ("b", "one")].map(|(namespace, name)| {
let ready = json!({"type": "Ready", "status": "False", "message": "no crate is left"});
let object = json!({"apiVersion": "orchard.test/v1", "kind": "Plum", "metadata": {"namespace": namespace, "name": name}, "status": {"conditions": [ready]}});
WatchEvent::Apply(object.key(), ObjectView::decode(&object).unwrap())
});
    for event in plums.into_iter().chain([WatchEvent::Synced]) {
        manager.update(ClusterUpdate::Objects("plums.orchard.test".into(), event.into()));
    }
    let mut links: Vec<_> = manager.until(180).iter().map(|stall| stall.finding.chain.len()).collect();
    links.sort_unstable();
    assert_eq!(links, [1, 2]);
}

/// The second at which `--stop-early` gives up on a Machine whose control plane reports no problem.
fn gives_up_at(message: impl Fn(i64) -> &'static str) -> Option<i64> {
    let mut manager = Manager::new();
    manager.apply(&owned_by(capi("KubeadmControlPlane", "cp", json!({})), "Cluster", "c1"));
    (1..600).find(|second| {
        let condition = json!({"type": "Ready", "status": "False", "severity": "Error", "reason": "CreationFailed",
            "message": message(*second), "lastTransitionTime": time(0)});
        let machine = owned_by(capi("Machine", "m", json!({})), "KubeadmControlPlane", "cp");
        manager.apply(&with(machine, "status", json!({"conditions": [condition]})));
        manager.until(*second);
        manager.engine.reason_to_give_up(manager.now).is_some()
    })
}

#[test]
fn it_gives_up_only_on_a_cluster_whose_reason_stays_the_same() {
    assert_eq!(gives_up_at(|_| "failed to create: quota exceeded"), Some(120));
    let changing =
        |second| if second % 40 < 20 { "failed to create: quota exceeded" } else { "failed to boot: no disk" };
    assert_eq!(gives_up_at(changing), None);
}

#[test]
fn it_never_gives_up_on_a_cluster_that_only_waits() {
    let mut manager = Manager::new();
    manager.apply(&machine("False", "Bootstrapping", 0));
    assert_eq!(manager.until(600).len(), 1);
    assert_eq!([600, 700].map(|second| manager.engine.reason_to_give_up(time(second))), [None, None]);
}
