//! What a file's path says of it, in the layouts of Cluster API's suite, `kind export logs` and `kubectl cluster-info dump`.

use crate::facts::NamespacedName;

/// The management cluster that all specs share.
const SHARED_CLUSTER: &str = "bootstrap";

/// When objects were dumped.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum DumpPhase {
    /// By someone who chose which kinds to keep.
    #[default]
    Partial,
    /// By the suite, after a spec and before its clean-up.
    AfterSpec,
    BeforeDeletion,
    DeletionTimedOut,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum FileKind {
    #[default]
    Other,
    /// It holds what was asked for or measured, or deflake's own words, and nothing of what happened.
    Irrelevant,
    /// What the suite printed, for all its specs at once.
    SuiteOutput,
    Kubelet,
    Move,
    /// The log of another clusterctl command.
    Clusterctl,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ArtifactPath {
    pub cluster: Option<String>,
    pub dump: DumpPhase,
    pub node: Option<String>,
    pub namespace: Option<String>,
    /// The Pod whose log this is.
    pub pod: Option<NamespacedName>,
    /// The kind of the object in the file.
    pub kind: Option<String>,
    pub file_kind: FileKind,
    /// In a layout that deflake does not know, the parts of the path that could be a cluster's or a namespace's name.
    pub path_names: Vec<String>,
}

impl ArtifactPath {
    pub fn of(path: &str) -> Self {
        let parts: Vec<_> = path.trim_end_matches(".gz").split('/').collect();
        let mut parsed_path = Self { file_kind: file_kind(&parts), ..Self::default() };
        let dump = |folder: &str| match folder {
            "clusters" => Some(DumpPhase::AfterSpec),
            "clusters-beforeClusterDelete" => Some(DumpPhase::BeforeDeletion),
            "clusters-afterDeletionTimedOut" => Some(DumpPhase::DeletionTimedOut),
            _ => None,
        };
        let is_cluster_folder = |at: &usize| match parts[at + 1..] {
            [_, "resources" | "logs" | "machines" | "machine-pools" | "infrastructure" | "metrics", _, ..] => true,
            [_, file] => file.starts_with("clusterctl-") || file.ends_with("-cluster-template.yaml"),
            _ => false,
        };
        let found = (0..parts.len()).filter(is_cluster_folder).find_map(|at| Some((at, dump(parts[at])?)));
        if let Some((at, dump)) = found {
            (parsed_path.cluster, parsed_path.dump) = (Some(parts[at + 1].into()), dump);
            parsed_path.read_suite_layout(&parts[at + 2..]);
        }
        parsed_path.read_node_layout(&parts);
        if let Some(pod) = &parsed_path.pod {
            parsed_path.namespace = Some(pod.namespace.clone());
        }
        parsed_path
    }

    /// Notes the names in a file's path below the input's folder. Each provider has a layout of its own.
    pub fn note_names_in(&mut self, path: &str) {
        if self.cluster.is_some() || self.file_kind == FileKind::SuiteOutput {
            return;
        }
        let parts = path.split(['/', '_', '.']).filter(|part| !part.is_empty());
        // What follows a shared namespace is the name of a shared Pod, even if only one test prints it.
        let own = parts.take_while(|part| !is_shared_namespace(part));
        self.path_names = own.filter(|part| part.contains('-')).map(String::from).collect();
    }

    /// Whether nothing says which cluster, node or Pod it is from, as for a command's output that someone saved.
    pub fn is_loose(&self) -> bool {
        self.cluster.is_none() && self.node.is_none() && self.pod.is_none()
    }

    /// Its cluster, unless all specs share that.
    pub fn own_cluster(&self) -> Option<&str> {
        self.cluster.as_deref().filter(|cluster| *cluster != SHARED_CLUSTER)
    }

    fn read_suite_layout(&mut self, parts: &[&str]) {
        match *parts {
            ["machines", node, _, ..] | ["machine-pools", _, node, _, ..] => self.node = Some(node.into()),
            ["logs", namespace, _, pod, _] | ["logs", namespace, pod, _] => {
                self.pod = Some(NamespacedName::new(namespace, pod))
            }
            ["resources", namespace, kind, _] => {
                (self.namespace, self.kind) = (Some(namespace.into()), Some(kind.into()));
            }
            ["resources", kind, _] if kind.starts_with(char::is_uppercase) => self.kind = Some(kind.into()),
            ["logs" | "resources", namespace, _] => self.namespace = Some(namespace.into()),
            ["metrics", ..] => self.file_kind = FileKind::Irrelevant,
            _ => {}
        }
    }

    fn read_node_layout(&mut self, parts: &[&str]) {
        let (node, pod) = match *parts {
            [.., node, "kubelet.log" | "containerd.log" | "journal.log" | "serial.log"] => (Some(node), None),
            [.., node, "pods", pod, _, _] => (
                Some(node),
                pod.split_once('_').and_then(|(namespace, rest)| Some((namespace, rest.split_once('_')?.0))),
            ),
            [.., node, "containers", file] => {
                (Some(node), file.split_once('_').and_then(|(pod, rest)| Some((rest.split_once('_')?.0, pod))))
            }
            [.., namespace, pod, "logs.txt"] => (None, Some((namespace, pod))),
            _ => return,
        };
        self.pod = self.pod.take().or(pod.map(|(namespace, name)| NamespacedName::new(namespace, name)));
        self.node = self.node.take().or(node.map(String::from));
    }
}

fn file_kind(parts: &[&str]) -> FileKind {
    let is_ours = |folder: &str| folder == "deflake" || folder.starts_with("deflake.");
    match *parts {
        [.., "build-log.txt" | "ginkgo-log.txt"] => FileKind::SuiteOutput,
        [.., "kubelet.log"] => FileKind::Kubelet,
        [.., "clusterctl-move.log"] => FileKind::Move,
        [.., "clusterctl-init.log" | "clusterctl-upgrade.log"] => FileKind::Clusterctl,
        [.., folder, file] if is_ours(folder) && file.starts_with("report.") => FileKind::Irrelevant,
        [.., file] if file.ends_with("-cluster-template.yaml") || file.ends_with("-log-metadata.json") => {
            FileKind::Irrelevant
        }
        // Prow's own files quote the job's definition and its Pod, which are no part of the run.
        [.., "repository", _]
        | [.., "repository", _, _, _]
        | [.., "podinfo.json" | "clone-records.json" | "clone-log.txt" | "sidecar-logs.json"] => FileKind::Irrelevant,
        _ => FileKind::Other,
    }
}

/// Whether specs share this namespace, so that it tells none from another.
pub(crate) fn is_shared_namespace(namespace: &str) -> bool {
    namespace.ends_with("-system")
        || namespace.starts_with("kube-")
        || matches!(namespace, "" | "default" | "cert-manager" | "local-path-storage")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const PATHS: [(&str, &str); 11] = [
        ("clusters/c1/machines/m1/kubelet.log", "c1 m1 - -"),
        ("clusters/c1/machine-pools/p/i1/journal.log.gz", "c1 i1 - -"),
        ("clusters/c1/machines/m1/pods/kube-system_etcd-m1_0a/etcd/0.log", "c1 m1 kube-system etcd-m1"),
        ("clusters/bootstrap/logs/capi-system/capi/capi-5f/manager.log", "bootstrap - capi-system capi-5f"),
        ("clusters/bootstrap/logs/e2e/clusterctl-move.log", "bootstrap - e2e -"),
        ("clusters/bootstrap/resources/e2e/events.log", "bootstrap - e2e -"),
        ("clusters/c1/resources/Node/m1.yaml", "c1 - - -"),
        ("clusters-afterDeletionTimedOut/c1/resources/e2e/Machine/m.yaml", "c1 - e2e -"),
        ("kind-worker/containers/dns-5f_kube-system_dns-0a.log", "- kind-worker kube-system dns-5f"),
        ("kube-system/dns-5f/logs.txt", "- - kube-system dns-5f"),
        ("clusters/notes/today.txt", "- - - -"),
    ];

    #[test]
    fn a_path_gives_the_cluster_the_node_the_namespace_and_the_pod() {
        for (path, expected) in PATHS {
            let ArtifactPath { cluster, node, namespace, pod, .. } = ArtifactPath::of(path);
            let found = [cluster, node, namespace, pod.map(|pod| pod.name)].map(|name| name.unwrap_or("-".into()));
            assert_eq!(found.join(" "), expected, "{path}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn folders_on_top_change_nothing(top in "([a-z_0-9.é]{0,8}/){1,3}", (path, _) in prop::sample::select(&PATHS[..])) {
            prop_assert_eq!(ArtifactPath::of(&format!("{top}{path}")), ArtifactPath::of(path));
        }
    }
}
