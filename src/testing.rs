//! Builders for unit tests. Times are seconds from an arbitrary start.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, Mutex};

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::facts::{
    Backend, ClusterFacts, ClusterId, ClusterUpdate, ImageName, ImageState, Json, NamespacedName, Pin, ProbeResult,
    RuntimeReport, View, WatchEvent, World,
};
use crate::rules::{CAPD_FINALIZER, KCP_HOOK, RuleSet, Scope};

/// Building the rules' scanner takes far longer than most tests or property test cases do, so they share one.
pub static BUILT_IN_RULES: LazyLock<RuleSet> = LazyLock::new(RuleSet::default);

/// A proptest configuration with a fixed seed, so that every run tries the same cases.
pub fn seeded() -> Config {
    Config { cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The updates of a cluster that is reachable and whose watches of built-in kinds have synced.
pub fn synced() -> Vec<ClusterUpdate> {
    vec![
        ClusterUpdate::Reachable { uid: None },
        ClusterUpdate::Nodes(WatchEvent::Synced),
        ClusterUpdate::Pods(WatchEvent::Synced),
        ClusterUpdate::Events(WatchEvent::Synced),
        ClusterUpdate::EndpointSlices(WatchEvent::Synced),
        ClusterUpdate::MutatingWebhooks(WatchEvent::Synced),
        ClusterUpdate::ValidatingWebhooks(WatchEvent::Synced),
    ]
}

/// The object with some of its values, at any depth, replaced by junk.
pub fn mutated(object: Value) -> impl Strategy<Value = Value> {
    fn collect_json_pointers(value: &Value, here: &str, all: &mut Vec<String>) {
        all.push(here.into());
        match value {
            Value::Object(fields) => {
                for (name, field) in fields {
                    collect_json_pointers(field, &format!("{here}/{name}"), all);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    collect_json_pointers(item, &format!("{here}/{index}"), all);
                }
            }
            _ => {}
        }
    }
    let mut all = Vec::new();
    collect_json_pointers(&object, "", &mut all);
    let junk = prop_oneof![
        prop::sample::select(vec![json!(null), json!([[]]), json!({}), json!("9999-12-30T00:00:00Z")]),
        any::<i64>().prop_map(Value::from),
        "(?s).{0,30}".prop_map(Value::from),
    ];
    prop::collection::vec((prop::sample::select(all), junk), 1..4).prop_map(move |edits| {
        let mut object = object.clone();
        for (pointer, junk) in edits {
            if let Some(place) = object.pointer_mut(&pointer) {
                *place = junk;
            }
        }
        object
    })
}

pub fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

pub fn image(name: &str) -> ImageName {
    ImageName::parse(name).unwrap()
}

pub fn node(name: &str, images: &[&str]) -> Value {
    let images: Vec<_> = images.iter().map(|name| json!({"names": [name]})).collect();
    json!({"metadata": {"name": name, "uid": name}, "spec": {}, "status": {"images": images}})
}

fn pod(name: &str, node: &str, image: &str, policy: &str, since: i64, state: &Value) -> Value {
    let running = state.get("running").is_some();
    json!({
        "metadata": {
            "namespace": "ns", "name": name, "uid": name, "labels": {"pod-template-hash": "5f"},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{name}-5f"), "controller": true}],
        },
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": image, "imagePullPolicy": policy}]},
        "status": {
            "startTime": time(since),
            "conditions": [{"type": "Ready", "status": if running { "True" } else { "False" }, "lastTransitionTime": time(since)}],
            "containerStatuses": [{"name": "main", "image": image, "imageID": format!("sha256:{}", "a".repeat(64)), "state": state}],
        },
    })
}

/// A Pod that cannot pull its image.
pub fn pod_failing(name: &str, node: &str, image: &str, policy: &str, since: i64) -> Value {
    pod(name, node, image, policy, since, &json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}}))
}

pub fn pod_running(name: &str, node: &str, image: &str, since: i64) -> Value {
    pod(name, node, image, "IfNotPresent", since, &json!({"running": {"startedAt": time(since)}}))
}

/// A Pod on node n1 that is running and not ready.
pub fn pod_starting(name: &str, since: i64) -> Value {
    let unready = json!([{"type": "Ready", "status": "False", "lastTransitionTime": time(since)}]);
    with(pod_running(name, "n1", "app", since), "status.conditions", unready)
}

pub fn pod_crashed(name: &str, reason: &str, log: &str, at: i64) -> Value {
    let terminated = json!({"terminated": {"exitCode": 1, "reason": reason, "message": log, "finishedAt": time(at)}});
    pod(name, "n1", "app", "IfNotPresent", at, &terminated)
}

pub fn node_event(node: &str, reason: &str, message: &str, at: i64) -> Value {
    json!({
        "metadata": {"name": format!("{node}.{reason}.{at}")}, "involvedObject": {"kind": "Node", "name": node},
        "reason": reason, "message": message, "firstTimestamp": time(at), "lastTimestamp": time(at),
    })
}

/// An object of Cluster c1 in namespace ns.
pub fn capi(kind: &str, name: &str, spec: Value) -> Value {
    let group = match kind {
        "Cluster" | "Machine" | "MachinePool" | "MachineSet" | "MachineDeployment" => "",
        "KubeadmControlPlane" => "controlplane.",
        "ClusterResourceSetBinding" => "addons.",
        _ => "infrastructure.",
    };
    let metadata = json!({"namespace": "ns", "name": name, "uid": format!("{kind}/{name}"), "labels": {"cluster.x-k8s.io/cluster-name": "c1"}});
    let mut object =
        json!({"apiVersion": format!("{group}cluster.x-k8s.io/v1beta2"), "kind": kind, "metadata": metadata});
    object["spec"] = spec;
    object
}

pub fn deleting(mut object: Value, since: i64) -> Value {
    object["metadata"]["deletionTimestamp"] = json!(time(since));
    object
}

/// The object with one field set. The path is field names joined by dots.
pub fn with(mut object: Value, path: &str, value: Value) -> Value {
    let mut field = &mut object;
    for name in path.split('.') {
        field = &mut field[name];
    }
    *field = value;
    object
}

pub fn owned_by(object: Value, kind: &str, name: &str) -> Value {
    with(
        object,
        "metadata.ownerReferences",
        json!([{"kind": kind, "name": name, "uid": format!("{kind}/{name}"), "controller": true}]),
    )
}

/// The object with a Deleting condition, whose reason names the stage that the deletion waits in.
pub fn waiting_in(object: Value, reason: &str) -> Value {
    with(object, "status.conditions", json!([{"type": "Deleting", "status": "True", "reason": reason}]))
}

/// A Cluster, its Machine m and its KCP, all deleting, with KCP's hook still on the Machine.
pub fn orphaned_hook() -> Vec<Value> {
    let mut machine = owned_by(
        waiting_in(capi("Machine", "m", json!({})), "WaitingForPreTerminateHook"),
        "KubeadmControlPlane",
        "kcp",
    );
    machine["metadata"]["annotations"] = json!({KCP_HOOK: ""});
    machine["metadata"]["labels"]["cluster.x-k8s.io/control-plane"] = json!("");
    [capi("Cluster", "c1", json!({})), machine, capi("KubeadmControlPlane", "kcp", json!({}))]
        .map(|object| deleting(object, 0))
        .into()
}

/// A Cluster and its DockerMachine m, both deleting.
pub fn ownerless_machine() -> Vec<Value> {
    let machine = with(capi("DockerMachine", "m", json!({})), "metadata.finalizers", json!([CAPD_FINALIZER]));
    [capi("Cluster", "c1", json!({})), machine].map(|object| deleting(object, 0)).into()
}

/// An answer that makes `mock_api` hang.
pub const NO_ANSWER: &str = "no answer";

/// A stand-in API server that answers from the method, the path and the body, or with 404. It records the URI of each call.
pub fn mock_api(
    answer: impl Fn(&str, &str, Value) -> Option<Value> + Send + Sync + 'static,
) -> (kube::Client, Arc<Mutex<Vec<String>>>) {
    let answer = Arc::new(answer);
    let calls = Arc::new(Mutex::new(Vec::new()));
    let recorded = calls.clone();
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        recorded.lock().unwrap().push(request.uri().to_string());
        let answer = answer.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
            let body = answer(head.method.as_str(), head.uri.path(), body).unwrap_or(json!({"code": 404}));
            if body == NO_ANSWER {
                std::future::pending::<()>().await;
            }
            let status = u16::try_from(body["code"].as_u64().unwrap_or(200)).unwrap();
            http::Response::builder().status(status).body(kube::client::Body::from(body.to_string().into_bytes()))
        }
    });
    (kube::Client::new(service, "default"), calls)
}

fn crd_of(object: &Value) -> String {
    format!("{}s.{}", object.text("kind").to_lowercase(), object.group())
}

/// A cluster's facts, built step by step.
pub struct Scene {
    pub world: World,
    pub id: ClusterId,
    pub now: Timestamp,
}

impl Scene {
    pub fn new() -> Self {
        let mut scene = Self { world: World::default(), id: ClusterId::home(), now: time(0) };
        scene.inside(ClusterId::home());
        scene
    }

    /// A scene in workload cluster c1, whose node c1-m1 has this image in `preLoadImages`.
    pub fn preloaded(image: &str) -> Self {
        let mut scene = Self::new();
        scene.capi(&capi("DockerMachine", "m1", json!({"preLoadImages": [image]})));
        scene.inside(ClusterId::home().child(&NamespacedName::new("ns", "c1"))).node(&node("c1-m1", &[])).world.join();
        scene
    }

    /// Makes the following steps apply to this cluster, which is added if it is new.
    pub fn inside(&mut self, id: ClusterId) -> &mut Self {
        self.world.clusters.entry(id.clone()).or_default();
        self.id = id;
        self.observe(ClusterUpdate::Reachable { uid: None })
    }

    /// Creates or updates a Cluster API object.
    pub fn capi(&mut self, object: &Value) -> &mut Self {
        let mut crds: BTreeSet<_> = self.facts().capi.crds().map(String::from).collect();
        if crds.insert(crd_of(object)) {
            self.observe(ClusterUpdate::CapiCrds(crds))
                .observe(ClusterUpdate::Capi(crd_of(object), WatchEvent::Synced.into()));
        }
        self.apply(object, |event| ClusterUpdate::Capi(crd_of(object), event.into()))
    }

    pub fn remove_capi(&mut self, object: &Value) -> &mut Self {
        self.observe(ClusterUpdate::Capi(crd_of(object), WatchEvent::Delete(object.key()).into()))
    }

    /// Applies each of these Cluster API objects, and skips nulls.
    pub fn all(&mut self, objects: &[Value]) -> &mut Self {
        for object in objects.iter().filter(|object| !object.is_null()) {
            self.capi(object);
        }
        self
    }

    /// Sets the time of the following steps.
    pub fn at(&mut self, seconds: i64) -> &mut Self {
        self.now = time(seconds);
        self
    }

    pub fn facts(&self) -> &ClusterFacts {
        &self.world.clusters[&self.id]
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope {
            id: &self.id,
            facts: self.facts(),
            world: &self.world,
            now: self.now,
            awaits_webhooks: false,
            stall_after: crate::rules::policy::DEFAULT_STALL_AFTER,
        }
    }

    pub fn observe(&mut self, update: ClusterUpdate) -> &mut Self {
        self.world.observe(crate::facts::Observation::of_cluster(self.now, &self.id, update));
        self
    }

    fn apply<V: View>(&mut self, object: &Value, wrap: impl FnOnce(WatchEvent<V>) -> ClusterUpdate) -> &mut Self {
        let event = match V::decode(object) {
            Some(view) => WatchEvent::Apply(object.key(), view),
            None => WatchEvent::Delete(object.key()),
        };
        self.observe(wrap(event))
    }

    pub fn node(&mut self, node: &Value) -> &mut Self {
        self.apply(node, ClusterUpdate::Nodes)
    }

    pub fn pod(&mut self, pod: &Value) -> &mut Self {
        self.apply(pod, ClusterUpdate::Pods)
    }

    pub fn event(&mut self, event: &Value) -> &mut Self {
        self.apply(event, ClusterUpdate::Events)
    }

    /// A webhook whose Service and only Pod are both called `name`.
    pub fn webhook(&mut self, name: &str, ready: bool) -> &mut Self {
        let target = json!({"kind": "Pod", "namespace": "ns", "name": name});
        let webhook = json!({"name": format!("check.{name}.test"), "clientConfig": {"service": target}});
        let slice = json!({
            "metadata": {"namespace": "ns", "name": name, "labels": {"kubernetes.io/service-name": name}},
            "endpoints": [{"conditions": {"ready": ready}, "targetRef": target}],
        });
        self.apply(&json!({"metadata": {"name": name}, "webhooks": [webhook]}), ClusterUpdate::ValidatingWebhooks);
        self.apply(&slice, ClusterUpdate::EndpointSlices)
    }

    pub fn probed(&mut self, service: &str, probe: ProbeResult) -> &mut Self {
        self.observe(ClusterUpdate::WebhookProbed(
            Backend::Service(NamespacedName::new("ns", service), 443),
            probe.into(),
        ))
    }

    /// Reports the side-loaded images in a node's containerd, each with its pin and the time of its removal.
    pub fn runtime(&mut self, node: &str, images: &[(&str, Pin, Option<i64>)]) -> &mut Self {
        let state = |pin: &Pin, removed: Option<i64>| ImageState {
            side_loaded: true,
            pin: pin.clone(),
            pinned_by_other: false,
            since: time(0),
            removed: removed.map(time),
            last_listed: None,
            removal_log: None,
        };
        let images = images.iter().map(|(name, pin, removed)| (image(name), state(pin, *removed))).collect();
        self.observe(ClusterUpdate::Runtime(
            node.into(),
            RuntimeReport { version: "1.7.24".into(), images, ..RuntimeReport::default() },
        ))
    }
}
