//! A stand-in for CAPD's controller. A machine's "container" is a Node in the workload cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Api, CAPD, CAPD_FINALIZER, Cluster, INFRASTRUCTURE, LAB_IP, Release, condition, text};

#[derive(Clone)]
pub struct Provider {
    api: Api,
    workload: Api,
    release: Release,
    log: String,
    /// Plays CAPD before v0.4.0.
    pub ignores_pause: Arc<AtomicBool>,
}

impl Provider {
    pub fn start(management: &Cluster, workload: &Cluster, release: Release) -> Self {
        let provider = Self {
            api: management.as_account(CAPD),
            workload: workload.api.clone(),
            release,
            log: format!("{}.provider", management.name),
            ignores_pause: Arc::default(),
        };
        let running = provider.clone();
        std::thread::spawn(move || {
            loop {
                running.reconcile_all("Cluster");
                running.reconcile_all("Machine");
                std::thread::sleep(Duration::from_millis(150));
            }
        });
        provider
    }

    pub fn has_destroyed(&self, machine: &str) -> bool {
        let log = std::fs::read_to_string(super::logs().join(format!("{}.log", self.log))).unwrap_or_default();
        log.contains(&format!("/{machine}\""))
    }

    fn reconcile_all(&self, kind: &str) {
        let (version, plural) = (self.release.version, format!("{}{kind}s", self.release.provider).to_lowercase());
        let list = self.api.get(&format!("/apis/{INFRASTRUCTURE}/{version}/{plural}")).unwrap_or_default();
        for object in list["items"].as_array().into_iter().flatten() {
            let (namespace, name) = (text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
            // Like any controller, it tries again after an error.
            let _ = self.reconcile(
                kind,
                &format!("/apis/{INFRASTRUCTURE}/{version}/namespaces/{namespace}/{plural}/{name}"),
                object,
            );
        }
    }

    fn reconcile(&self, kind: &str, path: &str, object: &Value) -> Result<String, String> {
        let metadata = &object["metadata"];
        let (name, deleting) = (text(&metadata["name"]), metadata["deletionTimestamp"].is_string());
        let owned = metadata["ownerReferences"]
            .as_array()
            .is_some_and(|owners| owners.iter().any(|owner| owner["kind"] == kind));
        if !owned || (!deleting && object["status"]["ready"] == true) {
            return Ok(String::new());
        }
        let cluster = format!(
            "/apis/cluster.x-k8s.io/{}/namespaces/{}/clusters/{}",
            self.release.version,
            text(&metadata["namespace"]),
            text(&metadata["labels"]["cluster.x-k8s.io/cluster-name"])
        );
        if self.api.get(&cluster).ok_or("no Cluster")?["spec"]["paused"] == true
            && !self.ignores_pause.load(Ordering::Relaxed)
        {
            return Ok(String::new());
        }
        let status = format!("{path}/status");
        if deleting {
            // As CAPD did: the status first, and the container only if that write succeeds.
            if condition(object, "ContainerProvisioned").is_null() {
                self.api.patch(&status, &json!({"status": {"conditions": [{"type": "ContainerProvisioned", "status": "False", "reason": "Deleting"}]}}))?;
            }
            let (kind, key) = (text(&object["kind"]), format!("{}/{name}", text(&metadata["namespace"])));
            if kind.ends_with("Machine") {
                super::artifacts::klog(&self.log, &format!(r#""Deleting machine container" {kind}="{key}""#));
            }
            let node = format!("/api/v1/nodes/{name}");
            if !self.workload.lacks(&node) {
                self.workload.delete(&node)?;
            }
            return self.api.patch(path, &json!({"metadata": {"finalizers": null}}));
        }
        let spec = if kind == "Machine" {
            json!({"providerID": format!("docker:////{name}")})
        } else {
            json!({"controlPlaneEndpoint": {"host": LAB_IP, "port": 6443}})
        };
        if kind == "Machine" && self.workload.lacks(&format!("/api/v1/nodes/{name}")) {
            self.workload.call("POST", "/api/v1/nodes", &json!({"metadata": {"name": name}, "spec": spec}))?;
        }
        self.api.patch(path, &json!({"metadata": {"finalizers": [CAPD_FINALIZER]}, "spec": spec}))?;
        self.api.patch(&status, &json!({"status": {"ready": true, "initialization": {"provisioned": true}}}))
    }
}
