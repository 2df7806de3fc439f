//! Collects the lab's real logs and objects as Cluster API's suite would. Only the JUnit file is composed, around a real error.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::Value;

use super::{Cluster, Node, Release, logs, text};
use crate::runs::{self, Spec};

pub struct Artifacts {
    pub path: PathBuf,
    start: Timestamp,
}

/// For a provider that the lab plays: appends a line to a log of this name, in klog's format.
pub fn klog(log: &str, words: &str) {
    let file = std::fs::File::options().create(true).append(true).open(logs().join(format!("{log}.log")));
    let line = format!("I{} 1 provider.rs:1] {words}\n", Timestamp::now().strftime("%m%d %T%.6f"));
    std::io::Write::write_all(&mut file.unwrap(), line.as_bytes()).unwrap();
}

impl Artifacts {
    /// The spec begins now. The folder stays beside the lab's logs.
    pub fn begin(name: &str) -> Self {
        Self { path: logs().join("artifacts").join(name), start: Timestamp::now() }
    }

    /// Copies a program's log, as it is now.
    pub fn log(&self, path: &str, log: &str) -> &Self {
        self.file(path, std::fs::read(logs().join(format!("{log}.log"))).unwrap())
    }

    pub fn file(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        runs::put(&self.path, path, content);
        self
    }

    fn objects(&self, folder: &str, cluster: &Cluster, list: &str) {
        let list = cluster.get(list).unwrap_or_default();
        for mut object in list["items"].as_array().cloned().unwrap_or_default() {
            let kind = text(&list["kind"]).trim_end_matches("List");
            (object["kind"], object["apiVersion"]) = (kind.into(), list["apiVersion"].clone());
            let (namespace, name) = (text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
            let path = Path::new(folder).join("resources").join(namespace).join(kind).join(format!("{name}.yaml"));
            self.file(path.to_str().unwrap(), serde_saphyr::to_string(&object).unwrap());
        }
    }

    /// The Nodes, Pods and Secrets of a workload cluster, and the logs of its node and its control plane.
    pub fn workload(&self, folder: &str, cluster: &Cluster, node: &Node) -> &Self {
        for kind in ["nodes", "pods", "secrets"] {
            self.objects(folder, cluster, &format!("/api/v1/{kind}"));
        }
        for program in ["kubelet", "containerd"] {
            self.log(&format!("{folder}/machines/{}/{program}.log", node.name), &format!("{}.{program}", node.name));
        }
        for program in ["etcd", "apiserver", "scheduler", "controller-manager"] {
            let path = format!("{folder}/machines/{}/pods/kube-system_{program}_0/{program}/0.log", node.name);
            self.log(&path, &format!("{}.{program}", cluster.name));
        }
        self
    }

    /// The Cluster API objects in the release's namespace.
    pub fn capi(&self, folder: &str, cluster: &Cluster, release: Release) -> &Self {
        let of_provider = ["Cluster", "Machine"].map(|kind| format!("{}{kind}", release.provider));
        let kinds = ["Cluster", "Machine", "KubeadmControlPlane", "ClusterResourceSetBinding"];
        for kind in kinds.into_iter().chain(of_provider.iter().map(String::as_str)) {
            self.objects(folder, cluster, &release.path(kind, ""));
        }
        self
    }

    /// The spec ends now, with this error if it is not empty.
    pub fn end(&self, namespace: &str, cluster: &str, error: &str) -> &Self {
        let [start, now] = [self.start, Timestamp::now()].map(|time| time.strftime("%m/%d/%y %T%.3f").to_string());
        let failure = (!error.is_empty()).then(|| (start.clone(), now, error.into()));
        let spec =
            Spec { name: "[It] works".into(), cluster: cluster.into(), namespace: namespace.into(), start, failure };
        self.file("junit.e2e_suite.1.xml", runs::junit(&[spec]))
    }

    /// Checks the causes that `deflake diagnose` finds, and returns the first diagnosis.
    #[track_caller]
    pub fn expect(&self, causes: &[&str]) -> Value {
        let report = runs::diagnose(&self.path);
        assert_eq!(runs::causes(&report), causes, "{report:#}");
        report["items"][0].clone()
    }
}
