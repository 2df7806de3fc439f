//! Collects the evidence on one failed test, from its own clusters and from what all tests share.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;

use super::failed_test::FailedTest;
use super::ownership::{ByTest, Owners, Ownership};
use super::run::Run;
use crate::api::{EvidenceItem, EvidenceKind, Link, MAX_EVIDENCE};
use crate::facts::logs::{ErrorLog, LoggedError, template};
use crate::facts::{ClusterFacts, ClusterId, NamespacedName, World};
use crate::offline::parse::{DumpPhase, Mentions, TestStatus};
use crate::report::artifact_path::SHARED_CLUSTER;
use crate::rules::evidence::{Blocker, EvidenceScope, ScopedError};
use crate::util::text::pattern;

/// A line of the diff that the suite prints when resourceVersions change: `"KIND/NAMESPACE/NAME": "VERSION"` after a sign.
static CHANGED_OBJECT: LazyLock<Regex> = LazyLock::new(|| pattern(r#"[-+]\s+"(\w+)/([^/"]*)/([^/"]+)":\s+"\d+""#));
const MAX_CHANGES: usize = 2;
const STOPPED: &str = "shut down, and no Pod logged in its place before the test failed";

/// An error, with the names that show which test it belongs to.
pub(super) struct NamedError<'a> {
    pub log: &'a ErrorLog,
    pub error: &'a LoggedError,
    pub clusters_and_namespaces: Vec<String>,
}

pub(super) fn named_errors<'a>(run: &Run<'a>) -> Vec<NamedError<'a>> {
    let mut errors = Vec::new();
    for file in &run.parsed.error_logs {
        errors.extend(file.log.errors.iter().map(|error| {
            let mentions =
                Mentions { cluster: error.cluster.clone(), namespace: error.namespace.clone(), object: None };
            let clusters_and_namespaces = run.clusters_and_namespaces(&mentions, &file.source.parsed_path);
            NamedError { log: &file.log, error, clusters_and_namespaces }
        }));
    }
    errors
}

/// The errors of a whole run, indexed by test.
pub(super) struct RunErrors<'a> {
    by_test: ByTest<'a, NamedError<'a>>,
    templates_of_passing_tests: HashSet<u64>,
}

impl<'a> RunErrors<'a> {
    pub fn new(run: &Run<'_>, owners: &Owners<'a>, errors: &'a [NamedError<'a>]) -> Self {
        let by_test = owners.index(errors, |named| &named.clusters_and_namespaces);
        let passed = run.parsed.tests.iter().enumerate().filter(|(_, test)| test.status == TestStatus::Passed);
        let of_passed = passed.flat_map(|(index, _)| by_test.only_of(index));
        Self { templates_of_passing_tests: of_passed.map(|named| template(&named.error.message)).collect(), by_test }
    }
}

impl FailedTest<'_> {
    /// Returns the evidence, and the lower-ranked errors that there is no room for.
    pub fn evidence(&self, run_errors: &RunErrors<'_>) -> (Vec<EvidenceItem>, Vec<EvidenceItem>) {
        let mut scope = self.objects_in_scope();
        for NamedError { log, error, clusters_and_namespaces } in run_errors.by_test.for_test(self.index) {
            let ownership = self.ownership(clusters_and_namespaces);
            let is_own = ownership == Ownership::Own || (self.run.parsed.tests.len() == 1 && log.cluster.is_some());
            if ownership != Ownership::OtherTest {
                scope.errors.push(ScopedError { log, error, is_own });
            }
        }
        scope.failure = &self.failure.message;
        // After a deletion has timed out, containers are gone or stopping because of that deletion.
        if !self.is_about_deleting() {
            let stopped = self.failure.stopped_containers.iter().cloned();
            scope.exits = stopped.map(|link| EvidenceItem::new(EvidenceKind::Exit, link)).collect();
        }
        scope.templates_of_passing_tests = Some(&run_errors.templates_of_passing_tests);
        if !self.run.parsed.clocks_differ {
            (scope.start, scope.end) = (self.test.start, self.failure.time);
        }

        let mut items = self.changes();
        let (collected, spares) = scope.collect_with_spares();
        items.extend(collected);
        if let Some(stopped) = self.stopped_controller(&items) {
            items.insert(items.iter().take_while(|item| item.kind == EvidenceKind::Blocker).count(), stopped);
        }
        items.truncate(MAX_EVIDENCE - 1);
        if let Some(step) = self.failure.step.clone() {
            let link = Link { time: self.failure.step_started, message: step, ..Link::default() };
            items.push(EvidenceItem::new(EvidenceKind::Step, link));
        }
        (items, spares)
    }

    /// The dumped objects of the first of the test's Clusters that has a blocker, from the dump that is nearest to the failure.
    fn objects_in_scope(&self) -> EvidenceScope<'_> {
        let phases =
            [DumpPhase::DeletionTimedOut, DumpPhase::AfterSpec, DumpPhase::BeforeDeletion, DumpPhase::NotBySuite];
        let phases = &phases[usize::from(!self.is_about_deleting())..];
        let worlds = || phases.iter().filter_map(|phase| self.run.facts.get(phase));
        let printed = self.owners.names_printed_by(self.index).iter().filter_map(|name| self.run.clusters.get(name));
        let is_only_test = self.run.parsed.tests.len() == 1;
        let clusters: Vec<_> = printed.chain(self.run.clusters.all().filter(|_| is_only_test)).collect();

        let dumps = |cluster: &NamespacedName| {
            let has_it = |facts: &&ClusterFacts| facts.capi.objects_of(cluster).next().is_some();
            let with_it = |world: &'_ World| world.clusters.values().any(|facts| has_it(&facts));
            let world = worlds().find(|world| with_it(world))?;
            let mut managers = world.clusters.values().filter(has_it);
            let manager = managers.clone().find(|facts| Blocker::find(facts, cluster).is_some());
            let workload = world.clusters.get(&self.run.clusters.id(Some(&cluster.name)));
            let has_blocker = manager.is_some();
            let manager = manager.or_else(|| managers.next());
            Some((
                has_blocker,
                EvidenceScope { manager, workload, cluster: Some(cluster.clone()), ..EvidenceScope::default() },
            ))
        };
        let scope = clusters.into_iter().filter_map(dumps).min_by_key(|(has_blocker, _)| !has_blocker);
        scope.map_or_else(
            || {
                let shared = [ClusterId::root_named(SHARED_CLUSTER), ClusterId::home()];
                let manager = worlds().find_map(|world| shared.iter().find_map(|id| world.clusters.get(id)));
                EvidenceScope { manager, ..EvidenceScope::default() }
            },
            |(_, scope)| scope,
        )
    }

    /// The objects whose resourceVersions changed, according to the failure's own diff.
    fn changes(&self) -> Vec<EvidenceItem> {
        let mut changed: Vec<_> =
            CHANGED_OBJECT.captures_iter(&self.failure.message).map(|found| found.extract().1).collect();
        changed.dedup();
        let item = |name @ [kind, namespace, object]: [&str; 3]| {
            let without_dump = || Link { message: format!("{kind} {namespace}/{object} changed"), ..Link::default() };
            let link = self.run.latest_writes.get(&name.map(String::from)).cloned().unwrap_or_else(without_dump);
            EvidenceItem::new(EvidenceKind::Change, link)
        };
        changed.into_iter().take(MAX_CHANGES).map(item).collect()
    }

    /// A shared controller that shut down during the test, if no other Pod in its namespace was logging when the test failed. The suite
    /// dumps no Pod of the management cluster, so only the logs show this.
    fn stopped_controller(&self, known: &[EvidenceItem]) -> Option<EvidenceItem> {
        let (start, failed) = self.test.start.zip(self.failure.time).filter(|_| !self.run.parsed.clocks_differ)?;
        let shared_logs = || self.run.parsed.log_time_ranges.iter().filter(|log| log.cluster.is_none());
        shared_logs().filter(|log| (start..failed).contains(&log.last)).find_map(|stopped| {
            let (pod, line) = stopped.pod.as_ref().zip(stopped.shutdown.clone())?;
            let is_replaced = shared_logs().any(|log| {
                let is_another = log.pod.as_ref().is_some_and(|other| other.namespace == pod.namespace && other != pod);
                let was_running = log.first <= failed && (log.shutdown.is_none() || log.last > failed);
                (is_another || log.pod == stopped.pod) && was_running && log.last > stopped.last
            });
            let is_about_it =
                |item: &EvidenceItem| item.object_ref.as_ref().is_some_and(|it| it.namespace == pod.namespace);
            if is_replaced || known.iter().any(is_about_it) {
                return None;
            }
            let message = format!("The controller in Pod {pod} {STOPPED}");
            Some(EvidenceItem::new(
                EvidenceKind::Exit,
                Link { log: Some(line), ..Link::new(stopped.last, pod.pod_ref(), message) },
            ))
        })
    }
}

pub(super) fn is_stopped_controller(item: &EvidenceItem) -> bool {
    item.message.ends_with(STOPPED)
}

/// Adds what `more` has and `evidence` lacks. If both have items, they are put in the order of their kinds.
pub(super) fn merge_evidence(evidence: &mut Vec<EvidenceItem>, more: Vec<EvidenceItem>) {
    if evidence.is_empty() {
        *evidence = more;
        return;
    }
    for item in more {
        let is_same = |known: &EvidenceItem| {
            let has_same_object = known.object_ref.is_some() && known.object_ref == item.object_ref;
            known.kind == item.kind
                && ((has_same_object && item.kind != EvidenceKind::Error)
                    || template(&known.message) == template(&item.message))
        };
        if !evidence.iter().any(is_same) {
            evidence.push(item);
        }
    }
    let order =
        [EvidenceKind::Change, EvidenceKind::Blocker, EvidenceKind::Exit, EvidenceKind::Error, EvidenceKind::Step];
    evidence.sort_by_key(|item| order.iter().position(|kind| *kind == item.kind));
    let step = evidence.pop_if(|item| item.kind == EvidenceKind::Step);
    evidence.truncate(MAX_EVIDENCE - 1);
    evidence.extend(step);
}
