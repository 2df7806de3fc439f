//! Collects the evidence on a log, a dump or a paste, where no test results say what failed or when.

use jiff::{SignedDuration, Timestamp};

use super::run::Run;
use crate::api::{EvidenceItem, EvidenceKind, MAX_EVIDENCE};
use crate::facts::logs::LoggedError;
use crate::offline::parse::DumpPhase;
use crate::rules::causes_faults_on_purpose;
use crate::rules::evidence::{Blocker, EvidenceScope, ScopedError};

/// Healthy clusters log many errors for a while. One in a file that the user did not name must have lasted this long, to the file's end.
const PERSISTENT: SignedDuration = SignedDuration::from_mins(2);
const MIN_REPEATS: usize = 5;

pub(super) struct RunEvidence {
    pub items: Vec<EvidenceItem>,
    /// The items show a failure by themselves, so the input must not be reported as clean.
    pub shows_a_failure: bool,
}

pub(super) fn collect(run: &Run<'_>) -> RunEvidence {
    let parsed = run.parsed;
    let (mut scope, has_failed_object) = objects_in_scope(run);
    scope.end = Some(run.end).filter(|end| *end != Timestamp::UNIX_EPOCH);
    let mut has_lasting_error = false;
    for file in &parsed.error_logs {
        for error in file.log.errors.iter().filter(|error| !is_on_purpose(file.log.cluster.as_deref(), error)) {
            // Kubernetes' own components log an error for every request that times out, so only an exit or an object's error counts.
            let is_about_something = error.exit.is_some() || error.object.is_some();
            let is_persistent = is_about_something && error.lasted() >= PERSISTENT && error.count >= MIN_REPEATS;
            has_lasting_error |= error.ends_the_log && (file.source.named_by_user || is_persistent);
            scope.errors.push(ScopedError { log: &file.log, error, is_own: true });
        }
    }

    let described = parsed.described_blockers.iter().map(|link| EvidenceItem::new(EvidenceKind::Blocker, link.clone()));
    let mut items: Vec<_> = described.collect();
    let is_described = !items.is_empty();
    // A job that passed also prints errors, so its output counts only if it is known to have failed.
    let outputs = parsed.command_outputs.iter().filter(|it| it.is_pasted || parsed.failed_outside_tests());
    // A script that lists leftover containers has said why it fails.
    let outputs: Vec<_> = outputs.filter(|_| parsed.leftover_containers.is_empty()).collect();
    let decisive = outputs.iter().filter(|_| !is_described).flat_map(|output| &output.decisive_lines);
    items.extend(decisive.map(|line| EvidenceItem::new(EvidenceKind::Error, line.clone())));
    let is_reported = !items.is_empty();
    items.extend(scope.collect());
    let shows_a_failure = is_reported || has_failed_object || (has_lasting_error && !items.is_empty());

    items.truncate(MAX_EVIDENCE - 1);
    let step = outputs.iter().find_map(|output| output.last_step.clone());
    items.extend(step.map(|step| EvidenceItem::new(EvidenceKind::Step, step)));
    RunEvidence { items, shows_a_failure }
}

fn is_on_purpose(logged_in: Option<&str>, error: &LoggedError) -> bool {
    logged_in.into_iter().chain(error.namespace.as_deref()).any(causes_faults_on_purpose)
}

/// The first Cluster that has a blocker, or else the first cluster's Pods. Also returns whether someone dumped that Cluster by hand and
/// its blocker reports an error. The suite dumps Clusters whether or not anything is wrong with them.
fn objects_in_scope<'a>(run: &'a Run<'_>) -> (EvidenceScope<'a>, bool) {
    for (phase, world) in &run.facts {
        for (manager, cluster) in
            world.clusters.values().flat_map(|facts| run.clusters.all().map(move |key| (facts, key)))
        {
            if let Some(blocker) = Blocker::find(manager, cluster) {
                let workload = world.clusters.get(&run.clusters.id(Some(&cluster.name)));
                let scope = EvidenceScope {
                    manager: Some(manager),
                    cluster: Some(cluster.clone()),
                    workload,
                    ..EvidenceScope::default()
                };
                return (scope, *phase == DumpPhase::NotBySuite && blocker.reports_an_error());
            }
        }
    }
    let mut clusters = run.facts.values().flat_map(|world| world.clusters.values());
    let manager = clusters.find(|facts| facts.pods.values().any(|pod| pod.unready_since.is_some()));
    (EvidenceScope { manager, ..EvidenceScope::default() }, false)
}
