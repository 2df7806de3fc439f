//! Works out from an artifact's path which cluster, node, namespace and Pod the file is about. It knows the folder layouts of
//! Cluster API's e2e suite, `kind export logs` and `kubectl cluster-info dump`.
//!
//! "The suite" is Cluster API's e2e suite, and a spec is one of its Ginkgo tests.

use crate::facts::{NamespacedName, is_shared_namespace};

/// The management cluster that all specs share.
pub(crate) const SHARED_CLUSTER: &str = "bootstrap";
/// The folder, within `deflake/`, of the logs that `deflake run` saves at a stall or a crash.
pub(crate) const SAVED_LOGS: &str = "saved-logs";

/// The point in a test at which Kubernetes objects were dumped to files.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum DumpPhase {
    /// The dump was not made by the suite, so it may lack some kinds of object.
    #[default]
    NotBySuite,
    /// The suite made the dump after a spec and before its clean-up.
    AfterSpec,
    /// The suite made the dump just before it deleted the Cluster.
    BeforeDeletion,
    /// The suite made the dump after the Cluster's deletion had timed out.
    DeletionTimedOut,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum FileKind {
    #[default]
    Other,
    /// Configuration, metrics and deflake's own reports, none of which is evidence of a failure.
    Skipped,
    /// Manifests that the suite applies. Only their Secrets are read, so that the values can be hidden.
    Template,
    /// The final report of `deflake run`. Only its count of failed tests is read, since their results may lie in another folder.
    FinalReport,
    /// The suite's console output, which covers all its specs.
    SuiteOutput,
    Kubelet,
    /// The Events of a spec's namespace, as the suite logs them.
    Events,
    /// The log of `clusterctl move`.
    Move,
    /// The log of another clusterctl command.
    Clusterctl,
}

impl FileKind {
    pub fn is_not_evidence(self) -> bool {
        matches!(self, Self::Skipped | Self::Template | Self::FinalReport)
    }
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
    pub possible_object_names: Vec<String>,
}

impl ArtifactPath {
    pub fn of(path: &str) -> Self {
        let parts: Vec<_> = path.trim_end_matches(".gz").split('/').collect();
        let mut parsed_path = Self { file_kind: file_kind(&parts), ..Self::default() };
        for start in 0..parts.len() {
            if let [folder, cluster, rest @ ..] = &parts[start..]
                && let Some(phase) = dump_phase(folder)
                && is_cluster_folder_content(rest)
            {
                parsed_path.cluster = Some((*cluster).into());
                parsed_path.dump = phase;
                parsed_path.read_suite_layout(rest);
                break;
            }
        }
        parsed_path.read_node_layout(&parts);
        if let Some(pod) = &parsed_path.pod {
            parsed_path.namespace = Some(pod.namespace.clone());
        }
        parsed_path
    }

    /// Fills `possible_object_names` from the file's path below the input folder, for providers whose layout deflake does not know.
    pub fn set_possible_object_names(&mut self, path: &str) {
        if self.cluster.is_some() || self.file_kind == FileKind::SuiteOutput {
            return;
        }
        let parts = path.split(['/', '_', '.']).filter(|part| !part.is_empty());
        // In a path, a namespace that all specs share is followed by the name of a Pod that they share too. That name does not identify
        // a spec, even if only one test prints it.
        let before_shared_namespace = parts.take_while(|part| !is_shared_namespace(part));
        self.possible_object_names =
            before_shared_namespace.filter(|part| part.contains('-')).map(String::from).collect();
    }

    /// Whether the path names no cluster, node or Pod, as for a command's output that someone saved.
    pub fn names_no_cluster_node_or_pod(&self) -> bool {
        self.cluster.is_none() && self.node.is_none() && self.pod.is_none()
    }

    /// Returns the file's cluster, unless that is the management cluster which all specs share.
    pub fn cluster_unless_shared(&self) -> Option<&str> {
        self.cluster.as_deref().filter(|cluster| *cluster != SHARED_CLUSTER)
    }

    /// `parts` is the path below `clusters/NAME/`.
    fn read_suite_layout(&mut self, parts: &[&str]) {
        match *parts {
            ["machines", node, _, ..] | ["machine-pools", _, node, _, ..] => self.node = Some(node.into()),
            ["logs", namespace, _, pod, _] | ["logs", namespace, pod, _] => {
                self.pod = Some(NamespacedName::new(namespace, pod));
            }
            ["resources", namespace, kind, _] => {
                self.namespace = Some(namespace.into());
                self.kind = Some(kind.into());
            }
            ["resources", kind, _] if kind.starts_with(char::is_uppercase) => self.kind = Some(kind.into()),
            ["logs" | "resources", namespace, _] => self.namespace = Some(namespace.into()),
            ["metrics", .., file] if has_extension(file, "txt") => self.file_kind = FileKind::Skipped,
            _ => {}
        }
    }

    /// Reads the layouts of `kind export logs` and `kubectl cluster-info dump`. A node or Pod that is already known is kept.
    fn read_node_layout(&mut self, parts: &[&str]) {
        let (node, pod) = match *parts {
            [.., node, "kubelet.log" | "containerd.log" | "journal.log" | "serial.log"] => (Some(node), None),
            [.., node, "pods", folder, _, file] if file.contains(".log") => (Some(node), pod_from_folder_name(folder)),
            [.., node, "containers", file] if has_extension(file, "log") => {
                (Some(node), pod_from_container_log_name(file))
            }
            [.., namespace, pod, "logs.txt"] => (None, Some(NamespacedName::new(namespace, pod))),
            _ => return,
        };
        if self.pod.is_none() {
            self.pod = pod;
        }
        if self.node.is_none() {
            self.node = node.map(String::from);
        }
    }
}

fn dump_phase(folder: &str) -> Option<DumpPhase> {
    match folder {
        "clusters" => Some(DumpPhase::AfterSpec),
        "clusters-beforeClusterDelete" => Some(DumpPhase::BeforeDeletion),
        "clusters-afterDeletionTimedOut" => Some(DumpPhase::DeletionTimedOut),
        _ => None,
    }
}

/// Whether the suite writes such a path below `clusters/NAME/`. An unrelated folder may be called `clusters` too.
fn is_cluster_folder_content(parts: &[&str]) -> bool {
    match *parts {
        ["resources" | "logs" | "machines" | "machine-pools" | "infrastructure" | "metrics", _, ..] => true,
        [file] => file.starts_with("clusterctl-") || file.ends_with("-cluster-template.yaml"),
        _ => false,
    }
}

/// The kubelet names the folders in `/var/log/pods` `NAMESPACE_POD_UID`.
pub(crate) fn pod_from_folder_name(folder: &str) -> Option<NamespacedName> {
    let (namespace, rest) = folder.split_once('_')?;
    let (pod, _) = rest.split_once('_')?;
    Some(NamespacedName::new(namespace, pod))
}

/// The kubelet names the files in `/var/log/containers` `POD_NAMESPACE_CONTAINER-ID.log`.
fn pod_from_container_log_name(file: &str) -> Option<NamespacedName> {
    let (pod, rest) = file.split_once('_')?;
    let (namespace, _) = rest.split_once('_')?;
    Some(NamespacedName::new(namespace, pod))
}

/// Whether `deflake run` gives its results folder this name.
pub(crate) fn is_deflake_folder(folder: &str) -> bool {
    folder == "deflake" || folder.starts_with("deflake.")
}

fn file_kind(parts: &[&str]) -> FileKind {
    // The recording has the errors of the logs that `deflake run` saved.
    if parts.windows(2).any(|pair| is_deflake_folder(pair[0]) && pair[1] == SAVED_LOGS) {
        return FileKind::Skipped;
    }
    match *parts {
        [.., "build-log.txt" | "ginkgo-log.txt"] => FileKind::SuiteOutput,
        [.., "kubelet.log"] => FileKind::Kubelet,
        [.., "resources", _, "events.log"] => FileKind::Events,
        [.., "clusterctl-move.log"] => FileKind::Move,
        [.., "clusterctl-init.log" | "clusterctl-upgrade.log"] => FileKind::Clusterctl,
        [.., folder, "report.json"] if is_deflake_folder(folder) => FileKind::FinalReport,
        [.., folder, file]
            if is_deflake_folder(folder)
                && ["txt", "md", "html"].iter().any(|format| file.strip_prefix("report.") == Some(format)) =>
        {
            FileKind::Skipped
        }
        // A report that is being written.
        [.., folder, file] if is_deflake_folder(folder) && file.starts_with('.') => FileKind::Skipped,
        [.., file] if file.ends_with("-cluster-template.yaml") => FileKind::Template,
        [.., file] if file.ends_with("-log-metadata.json") => FileKind::Skipped,
        // The suite's local clusterctl repository.
        [.., "repository", _, version, file] if is_version(version) && has_extension(file, "yaml") => FileKind::Skipped,
        [.., "repository", file] if file.starts_with("clusterctl-config") => FileKind::Skipped,
        // docker-events.txt has the same exits as the first two, and says which cluster each is in. Prow's own files quote the job's
        // definition and its Pod, which are no part of the run.
        [.., "localhost", "containerd-events.txt" | "docker-ps.txt"]
        | [.., "podinfo.json" | "clone-records.json" | "clone-log.txt" | "sidecar-logs.json"] => FileKind::Skipped,
        _ => FileKind::Other,
    }
}

fn is_version(folder: &str) -> bool {
    folder.strip_prefix('v').is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit()))
}

fn has_extension(file: &str, extension: &str) -> bool {
    file.rsplit_once('.').is_some_and(|(_, own)| own == extension)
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
        fn parent_folders_do_not_change_the_result(top in "([a-z_0-9.é]{0,8}/){1,3}", (path, _) in prop::sample::select(&PATHS[..])) {
            prop_assert_eq!(ArtifactPath::of(&format!("{top}{path}")), ArtifactPath::of(path));
        }
    }
}
