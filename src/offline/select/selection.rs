//! Which of a run's files its failed tests need, judged by their paths alone.

use std::collections::BTreeSet;
use std::path::Path;

use crate::offline::attribute::prints_name;
use crate::offline::parse::{ArtifactPath, FileKind, is_shared_namespace};
use crate::offline::parse::{Evidence, Test};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Need {
    First,
    /// The large logs that all specs share.
    IfUnexplained,
    Never,
}

pub(super) struct Selection {
    /// The clusters and namespaces of the tests that failed, and those of other tests alone.
    wanted: BTreeSet<String>,
    unwanted: BTreeSet<String>,
    needs_suite_output: bool,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path).trim_end_matches(".gz")
}

/// The cluster and the namespace that a file belongs to, where all specs do not share them.
fn owners(path: &str) -> Vec<String> {
    let parsed_path = ArtifactPath::of(path);
    let described = file_name(path).strip_suffix(".yaml").filter(|_| parsed_path.kind.as_deref() == Some("Cluster"));
    let namespace = parsed_path.namespace.as_deref().filter(|namespace| !is_shared_namespace(namespace));
    parsed_path.own_cluster().into_iter().chain(described).chain(namespace).map(String::from).collect()
}

impl Selection {
    /// The files that say how the run went.
    pub fn is_result(path: &str) -> bool {
        let name = file_name(path);
        (Path::new(name).extension().is_some_and(|ending| ending == "xml") && ArtifactPath::of(path).cluster.is_none())
            || matches!(path, "started.json" | "finished.json")
            || name == "diagnoses.json"
    }

    /// `None` if nothing failed.
    pub fn new<'a>(results: &Evidence, paths: impl Iterator<Item = &'a str>) -> Option<Self> {
        let (failed, others): (Vec<_>, Vec<_>) = results.tests.iter().partition(|test| test.failure.is_some());
        let is_unaccounted = !results.tests_account_for_the_run();
        if failed.is_empty() && !is_unaccounted {
            return None;
        }
        let pairs: BTreeSet<_> = paths.map(owners).collect();
        let names: BTreeSet<_> = pairs.iter().flatten().collect();
        let named_by = |tests: &[&Test]| -> BTreeSet<String> {
            names
                .iter()
                .filter(|name| tests.iter().any(|test| prints_name(test, name)))
                .map(|name| (*name).clone())
                .collect()
        };
        let (mut wanted, mut unwanted) = (named_by(&failed), named_by(&others));
        // A test may print only its cluster's name, or only its namespace's.
        let partners =
            pairs.iter().filter(|pair| pair.iter().any(|name| wanted.contains(name) && !unwanted.contains(name)));
        wanted.extend(partners.flatten().filter(|name| !unwanted.contains(*name)).cloned().collect::<Vec<_>>());
        if !is_unaccounted && failed.iter().all(|test| !named_by(&[test]).is_empty()) {
            unwanted = names.into_iter().cloned().collect();
        }
        unwanted.retain(|name| !wanted.contains(name));
        let needs_suite_output = is_unaccounted || failed.iter().any(|test| test.has_all_output(results));
        Some(Self { wanted, unwanted, needs_suite_output })
    }

    pub fn need(&self, path: &str) -> Need {
        let (parsed_path, owners) = (ArtifactPath::of(path), owners(path));
        let is_small_and_shared =
            owners.is_empty() && (parsed_path.kind.is_some() || file_name(path) == "clusterctl-init.log");
        match (parsed_path.file_kind, owners.first()) {
            (FileKind::SuiteOutput, _) if self.needs_suite_output => Need::First,
            (FileKind::SuiteOutput | FileKind::Irrelevant, _) => Need::Never,
            (_, Some(owner)) if self.wanted.contains(owner) => Need::First,
            (_, Some(owner)) if self.unwanted.contains(owner) => Need::Never,
            _ if is_small_and_shared || path == "prowjob.json" || file_name(path) == "timeline.jsonl" => Need::First,
            _ => Need::IfUnexplained,
        }
    }
}
