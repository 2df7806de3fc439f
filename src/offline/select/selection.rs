//! Decides, from paths alone, which of a remote run's files are needed to diagnose its failed tests.
//!
//! A remote run is one whose files are in a storage bucket. A file's owners are the cluster and the namespace that its path names.

use std::collections::BTreeSet;

use crate::facts::NamespacedName;
use crate::facts::is_shared_namespace;
use crate::offline::attribute::prints_name;
use crate::offline::parse::{ArtifactPath, FileKind, MatchSpan, ParsedArtifacts, Test};
use crate::rules::PatternMatch;

/// When a file is downloaded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Need {
    /// Straight after the test results.
    First,
    /// Only if the first files leave a failure unexplained. These are mostly the large logs that all specs share.
    IfUnexplained,
    Never,
}

pub(super) struct Selection {
    /// The clusters and namespaces of the failed tests.
    wanted: BTreeSet<String>,
    /// The clusters and namespaces that belong only to other tests.
    unwanted: BTreeSet<String>,
    /// Whether to download the suite's console output, which mixes the output of all specs.
    needs_suite_output: bool,
}

impl Selection {
    /// Selects among `paths` by the run's test results. Returns `None` if nothing failed or panicked.
    pub fn new<'a>(results: &ParsedArtifacts, paths: impl Iterator<Item = &'a str>) -> Option<Self> {
        let (failed_tests, other_tests): (Vec<_>, Vec<_>) =
            results.tests.iter().partition(|test| test.failure.is_some());
        let results_are_conclusive = results.tests_account_for_the_run();
        let has_defect =
            results.match_spans.iter().filter_map(MatchSpan::pattern_match).any(PatternMatch::shows_a_defect);
        if failed_tests.is_empty() && results_are_conclusive && !has_defect {
            return None;
        }
        let owner_groups: BTreeSet<Vec<String>> = paths.map(owners).collect();
        let all_owners: BTreeSet<String> = owner_groups.iter().flatten().cloned().collect();
        let logged_by_failed = names_logged_by(&failed_tests, &all_owners);
        let logged_by_others = names_logged_by(&other_tests, &all_owners);

        // A test may log only its cluster's name or only its namespace. A path that has both supplies the other name.
        let mut wanted = logged_by_failed.clone();
        for group in &owner_groups {
            if group.iter().any(|name| logged_by_failed.contains(name) && !logged_by_others.contains(name)) {
                wanted.extend(group.iter().filter(|name| !logged_by_others.contains(*name)).cloned());
            }
        }

        // A name that no test logs may belong to a failed test, unless every failed test is known to have other names.
        let every_failure_has_an_owner = results_are_conclusive
            && failed_tests.iter().all(|test| all_owners.iter().any(|name| prints_name(test, name)));
        let mut unwanted = if every_failure_has_an_owner { all_owners } else { logged_by_others };
        unwanted.retain(|name| !wanted.contains(name));

        let needs_suite_output =
            !results_are_conclusive || failed_tests.iter().any(|test| test.owns_suite_output(results));
        Some(Self { wanted, unwanted, needs_suite_output })
    }

    pub fn need(&self, path: &str) -> Need {
        let parsed_path = ArtifactPath::of(path);
        match parsed_path.file_kind {
            FileKind::SuiteOutput if self.needs_suite_output => return Need::First,
            FileKind::SuiteOutput | FileKind::Skipped | FileKind::FinalReport => return Need::Never,
            _ => {}
        }

        // A Secret's values have to be known wherever they are quoted.
        if parsed_path.file_kind == FileKind::Template || parsed_path.kind.as_deref() == Some("Secret") {
            return Need::First;
        }
        let owners = owners(path);
        if let Some(owner) = owners.first() {
            if self.wanted.contains(owner) {
                return Need::First;
            }
            if self.unwanted.contains(owner) {
                return Need::Never;
            }
        }

        let is_object_dump = parsed_path.kind.is_some();
        let is_small_and_shared = owners.is_empty() && (is_object_dump || file_name(path) == "clusterctl-init.log");
        if is_small_and_shared || path == "prowjob.json" || file_name(path) == "timeline.jsonl" {
            Need::First
        } else {
            Need::IfUnexplained
        }
    }
}

/// Whether the file is needed however the run went: it can show a failure or a panic that the test results do not.
pub(super) fn is_always_needed(path: &str) -> bool {
    let parsed_path = ArtifactPath::of(path);
    let is_of_a_provider = |pod: &NamespacedName| pod.namespace.ends_with("-system") && pod.namespace != "kube-system";
    let is_controller_log = parsed_path.node.is_none()
        && parsed_path.file_kind == FileKind::Other
        && parsed_path.pod.as_ref().is_some_and(is_of_a_provider);
    file_name(path) == "build-log.txt" || is_controller_log
}

/// The last part of the path, without a `.gz` suffix.
fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path).trim_end_matches(".gz")
}

/// The names of the cluster and the namespace that a file belongs to, in that order. Those that all specs share are left out.
fn owners(path: &str) -> Vec<String> {
    let parsed_path = ArtifactPath::of(path);
    let mut owners = Vec::new();
    if let Some(cluster) = parsed_path.cluster_unless_shared() {
        owners.push(cluster.to_owned());
    }
    // The dump of a Cluster object is named after the Cluster.
    if parsed_path.kind.as_deref() == Some("Cluster")
        && let Some(cluster) = file_name(path).strip_suffix(".yaml")
    {
        owners.push(cluster.to_owned());
    }
    if let Some(namespace) = parsed_path.namespace.as_deref()
        && !is_shared_namespace(namespace)
    {
        owners.push(namespace.to_owned());
    }
    owners
}

/// The names that appear in the output of at least one of the tests.
fn names_logged_by(tests: &[&Test], names: &BTreeSet<String>) -> BTreeSet<String> {
    names.iter().filter(|name| tests.iter().any(|test| prints_name(test, name))).cloned().collect()
}
