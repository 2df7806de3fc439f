//! Cluster API's real CRDs, and a stand-in for CAPD.

use serde_json::{Value, json};

use super::{Api, Cluster, Run, WEBHOOK_IMAGE, cache, wait_until};

pub const CAPD: &str = "capd-system:capd-manager";
pub const CAPD_FINALIZER: &str = "dockermachine.infrastructure.cluster.x-k8s.io";
pub const KCP_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
pub const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

/// A release of Cluster API, and the namespace that its objects go in.
#[derive(Clone, Copy, PartialEq)]
pub struct Release {
    /// Its folder under `capi` in the lab's cache.
    pub name: &'static str,
    pub version: &'static str,
    /// The prefix of CAPD's kinds.
    pub provider: &'static str,
    pub namespace: &'static str,
}

pub const CURRENT: Release = Release { name: "v1.14", version: "v1beta2", provider: "Dev", namespace: "e2e" };
/// The release of the e2e suite, whose packages `make test` compiles anyway.
pub const V1_9: Release = Release { name: "v1.9", ..V1_8 };
pub const V1_8: Release = Release { name: "v1.8", version: "v1beta1", provider: "Docker", namespace: "e2e" };
pub const V1_4: Release = Release { name: "v1.4", ..V1_8 };

fn group_of(kind: &str) -> &'static str {
    match kind {
        "KubeadmControlPlane" | "KubeadmControlPlaneTemplate" => "controlplane.cluster.x-k8s.io",
        "ClusterResourceSet" | "ClusterResourceSetBinding" => "addons.cluster.x-k8s.io",
        kind if kind.starts_with("Kubeadm") => "bootstrap.cluster.x-k8s.io",
        kind if kind.starts_with("Docker") || kind.starts_with("Dev") => INFRASTRUCTURE,
        _ => "cluster.x-k8s.io",
    }
}

fn plural(kind: &str) -> String {
    kind.to_lowercase() + if kind.ends_with('s') { "es" } else { "s" }
}

impl Release {
    pub fn source(self, path: &str) -> std::path::PathBuf {
        let core = if self.name == CURRENT.name && path.starts_with("config") { "core/" } else { "" };
        cache(&format!("capi/{}/source/{core}{path}", self.name))
    }

    /// Installs or upgrades the CRDs, with clusterctl's labels and without conversion webhooks.
    pub fn install_crds(self, cluster: &Api) {
        let mut apply = cluster.kubectl("apply --server-side --force-conflicts --validate=false");
        for folder in ["", "controlplane/kubeadm/", "bootstrap/kubeadm/"] {
            apply.arg("-f").arg(self.source(&format!("{folder}config/crd/bases")));
        }
        let applied = apply.succeed();
        let kinds = ["Cluster", "ClusterTemplate", "Machine", "MachineTemplate", "MachinePool"]
            .map(|kind| format!("{}{kind}", self.provider));
        cluster.apply(&kinds.each_ref().map(|kind| self.provider_crd(kind)));

        let labels = json!({"metadata": {"labels": {"clusterctl.cluster.x-k8s.io": "", format!("cluster.x-k8s.io/{}", self.version): self.version}}});
        let real = applied.lines().filter_map(|line| Some(line.split(['/', ' ']).nth(1)?.to_owned()));
        for name in real.chain(kinds.iter().map(|kind| format!("{}.{INFRASTRUCTURE}", plural(kind)))) {
            cluster
                .call("PATCH", &format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}"), &labels)
                .unwrap();
        }
        cluster.apply(&[self.namespace_object()]);
        wait_until("the CRDs", || kinds.iter().all(|kind| cluster.get(&self.path(kind, "")).is_some()));
    }

    pub fn namespace_object(self) -> Value {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
    }

    fn provider_crd(self, kind: &str) -> Value {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{INFRASTRUCTURE}", plural(kind))},
            "spec": {
                "group": INFRASTRUCTURE, "scope": "Namespaced", "names": {"kind": kind, "plural": plural(kind)},
                "versions": [{"name": self.version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
            },
        })
    }

    /// The path of an object or, with no name, of its collection.
    pub fn path(self, kind: &str, name: &str) -> String {
        format!("/apis/{}/{}/namespaces/{}/{}/{name}", group_of(kind), self.version, self.namespace, plural(kind))
            .trim_end_matches('/')
            .into()
    }

    /// An object that belongs to the named Cluster.
    pub fn object(self, kind: &str, name: &str, cluster: &str, spec: Value) -> Value {
        let metadata =
            json!({"namespace": self.namespace, "name": name, "labels": {"cluster.x-k8s.io/cluster-name": cluster}});
        let mut object =
            json!({"apiVersion": format!("{}/{}", group_of(kind), self.version), "kind": kind, "metadata": metadata});
        object["spec"] = spec;
        object
    }

    pub fn reference(self, kind: &str, name: &str) -> Value {
        if self.version == "v1beta2" {
            return json!({"apiGroup": group_of(kind), "kind": kind, "name": name});
        }
        json!({"apiVersion": format!("{}/{}", group_of(kind), self.version), "kind": kind, "namespace": self.namespace, "name": name})
    }

    /// A Cluster, its infrastructure and its kubeconfig Secret.
    pub fn cluster_objects(self, name: &str, kubeconfig: &str) -> [Value; 3] {
        let infrastructure = format!("{}Cluster", self.provider);
        [
            self.object("Cluster", name, name, json!({"infrastructureRef": self.reference(&infrastructure, name)})),
            self.object(&infrastructure, name, name, json!({"backend": {"docker": {}}})),
            kubeconfig_secret(self, name, kubeconfig),
        ]
    }

    /// A provider's machine that preloads the webhook's image.
    pub fn machine(self, cluster: &str, name: &str) -> Value {
        let preloads = json!({"preLoadImages": [WEBHOOK_IMAGE]});
        let spec = if self.provider == "Dev" { json!({"backend": {"docker": preloads}}) } else { preloads };
        self.object(&format!("{}Machine", self.provider), name, cluster, spec)
    }
}

pub fn kubeconfig_secret(release: Release, cluster: &str, path: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "type": "cluster.x-k8s.io/secret",
        "metadata": {"namespace": release.namespace, "name": format!("{cluster}-kubeconfig"), "labels": {"cluster.x-k8s.io/cluster-name": cluster}},
        "stringData": {"value": std::fs::read_to_string(path).unwrap()},
    })
}

/// How the suite fails when a Cluster does not go.
pub const DELETION_TIMED_OUT: &str = "Timed out after 180.001s.\nwaiting for cluster deletion timed out";

impl Cluster {
    /// Deletes a machine of Cluster c1 that never got its owner, and returns its path.
    pub fn delete_ownerless_machine(&self, name: &str, finalizers: &[&str]) -> String {
        let (mut machine, path) =
            (CURRENT.object("DevMachine", name, "c1", json!({})), CURRENT.path("DevMachine", name));
        machine["metadata"]["finalizers"] = json!(finalizers);
        self.call("POST", &CURRENT.path("DevMachine", ""), &machine).unwrap();
        self.delete(&path).unwrap();
        path
    }
}
