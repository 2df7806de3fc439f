//! Pods that no kubelet runs, for load. The test writes their status.

use serde_json::{Value, json};

use super::{Api, Cluster};

pub const PODS: &str = "/api/v1/namespaces/default/pods";

impl Cluster {
    /// With no controller manager, nothing else creates the account that a Pod needs.
    pub fn allow_pods(&self) {
        super::wait_for("the default namespace", || {
            self.call("POST", "/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": "default"}}))
                .ok()
        });
    }
}

impl Api {
    /// A Pod on node n1.
    pub fn create_pod(&self, name: &str, image: &str, labels: &Value) {
        let container = json!({"name": "main", "image": image, "imagePullPolicy": "IfNotPresent"});
        let pod = json!({"metadata": {"name": name, "labels": labels}, "spec": {"nodeName": "n1", "containers": [container]}});
        self.call("POST", PODS, &pod).unwrap();
    }

    pub fn set_container_state(&self, pod: &str, state: &Value) -> Result<String, String> {
        let status =
            json!({"name": "main", "image": "any", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        self.patch(&format!("{PODS}/{pod}/status"), &json!({"status": {"containerStatuses": [status]}}))
    }

    pub fn create_provider_pod(&self, name: &str) {
        self.create_pod(name, "registry.test/provider:1", &json!({"cluster.x-k8s.io/provider": "lab"}));
    }

    /// A fault that has no grace period.
    pub fn kill_for_memory(&self, pod: &str) {
        let state =
            json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": jiff::Timestamp::now()}});
        super::wait_for("the Pod's status to be written", || self.set_container_state(pod, &state).ok());
    }
}
