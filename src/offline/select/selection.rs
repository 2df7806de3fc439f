//! Decides, from paths alone, which of a run's files are needed to diagnose its failed tests. A file's owners are the cluster and the
//! namespace that its path names.

use std::collections::BTreeSet;

use crate::facts::NamespacedName;
use crate::facts::is_shared_namespace;
use crate::offline::parse::{ArtifactPath, FileKind, MatchSpan, ParsedArtifacts, Test, is_suite_node};
use crate::rules::PatternMatch;

pub(super) struct Selection {
    /// The clusters and namespaces that belong only to other tests.
    unwanted: BTreeSet<String>,
    /// Whether to download the suite's console output, which mixes the output of all specs.
    needs_suite_output: bool,
}

impl Selection {
    /// Selects among `paths` by the run's test results.
    pub fn new<'a>(results: &ParsedArtifacts, paths: impl Iterator<Item = &'a str>) -> Self {
        let (failed_tests, other_tests): (Vec<_>, Vec<_>) =
            results.tests.iter().partition(|test| test.failure.is_some());
        let results_are_conclusive = results.tests_account_for_the_run();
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
            && failed_tests.iter().all(|test| test.possible_object_names().any(|name| all_owners.contains(name)));
        let mut unwanted = if every_failure_has_an_owner { all_owners } else { logged_by_others };
        // A failure of the suite as a whole can have its reason in any cluster.
        let concerns_every_cluster = failed_tests.iter().any(|test| is_suite_node(&test.name));
        unwanted.retain(|name| !concerns_every_cluster && !wanted.contains(name));

        let needs_suite_output =
            !results_are_conclusive || failed_tests.iter().any(|test| test.owns_suite_output(results));
        Self { unwanted, needs_suite_output }
    }

    pub fn needs(&self, path: &str) -> bool {
        let parsed_path = ArtifactPath::of(path);
        match (parsed_path.file_kind, parsed_path.kind.as_deref()) {
            (FileKind::SuiteOutput, _) => self.needs_suite_output,
            (FileKind::Skipped | FileKind::FinalReport, _) => false,
            // A Secret's values have to be known wherever they are quoted. A Cluster says whose its namespace is.
            (FileKind::Template, _) | (_, Some("Secret" | "Cluster")) => true,
            _ => owners(path).first().is_none_or(|owner| !self.unwanted.contains(owner)),
        }
    }
}

/// Whether the results show that nothing failed or panicked.
pub(super) fn is_plainly_green(results: &ParsedArtifacts) -> bool {
    let has_defect = results.match_spans.iter().filter_map(MatchSpan::pattern_match).any(PatternMatch::shows_a_defect);
    results.tests_account_for_the_run() && results.tests.iter().all(|test| test.failure.is_none()) && !has_defect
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
    if let Some(namespace) = parsed_path.namespace.as_deref()
        && !is_shared_namespace(namespace)
    {
        owners.push(namespace.to_owned());
    }
    owners
}

/// The names that appear in the output of at least one of the tests.
fn names_logged_by(tests: &[&Test], names: &BTreeSet<String>) -> BTreeSet<String> {
    tests.iter().flat_map(|test| test.possible_object_names()).filter_map(|name| names.get(name)).cloned().collect()
}
