//! Things to run in a cluster.

use serde_json::{Value, json};

use super::{Cluster, Run, wait_until};

pub fn deployment(name: &str, image: &str, pull_policy: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "default", "name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": image, "imagePullPolicy": pull_policy}]},
            },
        },
    })
}

impl Cluster {
    fn container_states(&self, app: &str) -> Vec<Value> {
        let pods = self.list(&format!("/api/v1/namespaces/default/pods?labelSelector=app%3D{app}"));
        pods.iter().map(|pod| pod["status"]["containerStatuses"][0]["state"].clone()).collect()
    }

    pub fn wait_until_running(&self, app: &str) {
        wait_until("the Pod to run", || self.container_states(app).iter().any(|state| state["running"].is_object()));
    }

    /// Waits until the Pod runs or cannot.
    pub fn fails_to_pull(&self, app: &str) -> bool {
        let failing =
            |state: &Value| matches!(state["waiting"]["reason"].as_str(), Some("ErrImagePull" | "ImagePullBackOff"));
        let is_decided = |state: &Value| failing(state) || state["running"].is_object();
        failing(&super::wait_for("the Pod to start", || self.container_states(app).into_iter().find(is_decided)))
    }

    pub fn remove_deployment(&self, app: &str) {
        self.kubectl(&format!("delete deployment {app} --wait=false")).succeed();
        wait_until("the Pod to go", || self.container_states(app).is_empty());
    }
}
