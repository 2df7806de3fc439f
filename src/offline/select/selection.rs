//! Decides, from paths alone, which of a remote run's files are needed to diagnose its failed tests.
//!
//! A remote run is one whose files are in a storage bucket. A file's owners are the cluster and the namespace that its path names.

use std::collections::BTreeSet;
use std::path::Path;

use crate::offline::attribute::prints_name;
use crate::offline::parse::{ArtifactPath, FileKind, ParsedArtifacts, Test, is_shared_namespace};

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
    /// Selects among `paths` by the run's test results. Returns `None` if nothing failed.
    pub fn new<'a>(results: &ParsedArtifacts, paths: impl Iterator<Item = &'a str>) -> Option<Self> {
        let (failed_tests, other_tests): (Vec<_>, Vec<_>) =
            results.tests.iter().partition(|test| test.failure.is_some());
        let results_are_conclusive = results.tests_account_for_the_run();
        if failed_tests.is_empty() && results_are_conclusive {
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
            FileKind::SuiteOutput | FileKind::Skipped => return Need::Never,
            _ => {}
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

/// Whether the file holds results: a JUnit or JSON report, Prow's job status, or the diagnoses that `deflake run` saved.
pub(super) fn is_result_file(path: &str) -> bool {
    let name = file_name(path);
    let is_xml = Path::new(name).extension().is_some_and(|extension| extension == "xml");
    let is_junit = is_xml && ArtifactPath::of(path).cluster.is_none();
    let is_status = matches!(path, "started.json" | "finished.json") || name == "diagnoses.json";
    is_junit || is_status || is_named_like_json_report(path)
}

/// Whether the file may be Ginkgo's JSON report or the output of `go test -json`. Neither has a fixed name, and other JSON files can be
/// large logs, so this goes by the words that such reports usually have in their names.
fn is_named_like_json_report(path: &str) -> bool {
    let name = file_name(path).to_lowercase();
    let Some((stem, "json" | "jsonl")) = name.rsplit_once('.') else { return false };
    let has_usual_word = ["report", "result", "ginkgo", "test", "unit", "e2e"].iter().any(|word| stem.contains(word));
    let parsed_path = ArtifactPath::of(path);
    (has_usual_word || matches!(stem, "out" | "output"))
        && parsed_path.names_no_cluster_node_or_pod()
        && parsed_path.file_kind != FileKind::Skipped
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
