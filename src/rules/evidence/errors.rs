//! Ranks the errors and exits in the logs and Events by how likely each is to be the reason for a failure.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use super::{Blocker, EvidenceScope, with_repeats};
use crate::api::{EvidenceItem, EvidenceKind, Link, LogRef, ObjectRef};
use crate::facts::logs::{ErrorLog, Exit, LoggedError, template};
use crate::facts::{ClusterFacts, EventView, NamespacedName};
use crate::util::text::pattern;

/// An error that was last logged this shortly before the failure was still going on, however short its series.
const STILL_RECURRING_WITHIN: SignedDuration = SignedDuration::from_secs(15);
/// An error that stopped after less than this, well before the failure, is one that its program recovered from.
const PASSES_WITHIN: SignedDuration = SignedDuration::from_secs(30);
/// A controller's retries back off to many minutes apart. An error about one object that came back this often has not passed.
const MIN_RETURNS: usize = 3;
/// Kubernetes timestamps have a resolution of one second.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(1);

/// More errors are ranked than a diagnosis can show, because a baseline may set the first ones aside.
const MAX_RANKED: usize = 24;

// What counts for an error and against it. One that ends up below `MIN_SCORE` is not shown.
const OWN: i32 = 40;
/// It is about a namespace that the failure names, such as that of a webhook that does not answer.
const NAMED: i32 = 70;
const RECURRING: i32 = 30;
const EXIT: i32 = 35;
/// An exit can be the reason long after it happened, unless it is in something that all tests share.
const OWN_EXIT: i32 = 50;
const ABOUT_THE_BLOCKER: i32 = 25;
const REPEATED: i32 = 10;
const CONNECTION: i32 = -20;
const IN_PASSING_TESTS: i32 = -25;
const MIN_SCORE: i32 = 50;

/// What healthy clusters log as they start and stop, and what every component logs when something else is down. None says why.
static ROUTINE: LazyLock<Regex> = LazyLock::new(|| {
    let errors = [
        // Cluster API's controllers, while a cluster starts or is deleted.
        "connection to the workload cluster is down|error getting kubeconfig secret|sourceObjs can't be empty",
        r#"Secret \\*"[\w-]+-(ca|kubeconfig)\\*" not found"#,
        r"failed to patch \w+ \S+ .* not found|the object has been modified|context canceled",
        "client rate limiter Wait returned an error|failed waiting for .* Informer to sync",
        // The kubelet, before kubeadm has configured it and until its Node exists.
        r#"kubelet/config\.yaml|nodes? "[^"]*" not found|(?i:eviction manager): failed to|mirror pod|Skipping pod synchronization"#,
        "(?i:oom ?score)|set rlimit|RuntimeConfig from|kubelet_internal_checkpoint|checkpoint is not found|statusUpdateNeeded",
        "Stats initialization|failed to load cni during init|system:anonymous|no relationship found between node",
        r#"invalid capacity 0 on image filesystem|cgroup v1 support is in maintenance|namespaces "(default|kube-[a-z-]+)" not found"#,
        // Any client of an API server that is not up.
        "Failed to watch|Unable to write event|Failed to ensure lease|error retrieving resource lock|Failed to update lock",
        "Unable to register node|cannot create certificate signing request: Post|Failed to get status for pod",
        // Others.
        "nftables rules|nodePortAddresses|error forwarding port|Error proxying data|copy shim log|inactive stream|Handler timeout|Post-timeout|Timeout or abort while handling",
        "update node status exceeds retry count|Error updating node status|still unable to rotate certs",
        r"sendmsg\(\)|Failed to (find module|start|mount|create /init|attach \d)|^Failed running command$",
        // HAProxy, until the first API server listens.
        r"has no server available|is DOWN, reason: (Layer4 connection problem|Layer6|Layer7)",
    ];
    pattern(&errors.join("|"))
});
/// A connection that fails shows that something is down, but not why.
static CONNECTION_ERROR: LazyLock<Regex> =
    LazyLock::new(|| pattern("connection refused|connection reset|i/o timeout|: EOF|deadline exceeded|Client.Timeout"));

/// Whether the error is one that says nothing of a failure's reason.
pub(crate) fn is_routine(error: &str) -> bool {
    ROUTINE.is_match(error)
}

/// Whether the error says only that a connection failed or timed out.
pub(crate) fn is_connection_error(error: &str) -> bool {
    CONNECTION_ERROR.is_match(error)
}

/// An error, with its log.
#[derive(Clone, Copy)]
pub(crate) struct ScopedError<'a> {
    pub log: &'a ErrorLog,
    pub error: &'a LoggedError,
    /// It is from the failure's own cluster or names that cluster. If not, it is about the management cluster or the host.
    pub is_own: bool,
}

impl ScopedError<'_> {
    pub(super) fn line(&self) -> Option<LogRef> {
        Some(LogRef { path: self.log.path.clone()?, line: self.error.line.try_into().unwrap_or(i64::MAX) })
    }

    /// The object that the error names, or else the Pod or the Node that logged it.
    fn subject(&self) -> Option<ObjectRef> {
        let logger =
            || self.log.pod.as_ref().map(NamespacedName::pod_ref).or(self.log.node.as_deref().map(ObjectRef::node));
        if self.error.exit.is_some() { logger() } else { self.error.object.clone().or_else(logger) }
    }

    /// A machine's container, and so its Node, has the machine's name, which CAPD may put after the cluster's.
    fn concerns(&self, object: &ObjectRef) -> bool {
        self.error.object.as_ref().is_some_and(|named| named.name == object.name)
            || self.log.node.as_ref().is_some_and(|node| node.ends_with(&object.name))
    }

    pub fn item(&self) -> EvidenceItem {
        let LoggedError { message, first, count, exit, .. } = self.error;
        let subject = self.subject();
        let who = subject.as_ref().map(ToString::to_string);
        let lead = match (exit, who) {
            (Some(Exit::Container { name, code }), _) => format!("Container {name} exited with {code}"),
            (Some(Exit::Service { unit, status }), Some(node)) => {
                format!("{unit} on {node} exits with status {status}")
            }
            (Some(Exit::Service { unit, status }), None) => format!("{unit} exits with status {status}"),
            (Some(Exit::Process), Some(pod)) => format!("A container of {pod} exits"),
            (_, who) => who.unwrap_or_default(),
        };
        let text = [lead, message.clone()].into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ");
        let text = with_repeats(&text, *count, self.error.lasted());
        let kind = if exit.is_some() { EvidenceKind::Exit } else { EvidenceKind::Error };
        EvidenceItem::new(kind, Link { time: *first, message: text, object_ref: subject, log: self.line() })
            .seen(*count)
    }
}

impl<'a> EvidenceScope<'a> {
    /// The latest exit in the logs of the Pod's containers.
    pub(super) fn exit_of(&self, pod: &NamespacedName) -> Option<&ScopedError<'a>> {
        let exits = self.errors.iter().filter(|it| it.error.exit.is_some() && it.log.pod.as_ref() == Some(pod));
        exits.filter(|it| self.is_before_the_end(it.error)).max_by_key(|it| it.error.last)
    }

    fn is_before_the_end(&self, error: &LoggedError) -> bool {
        self.end.zip(error.first).is_none_or(|(end, first)| first.duration_since(end) <= CLOCK_TOLERANCE)
    }

    /// A shared log with no times may be from any test's time.
    fn is_in_time(&self, it: &ScopedError<'_>) -> bool {
        let is_after_the_start = match (self.start, it.error.last) {
            (Some(start), Some(last)) => last >= start,
            (Some(_), None) => it.is_own,
            (None, _) => true,
        };
        is_after_the_start && self.is_before_the_end(it.error)
    }

    /// Retries back off, so an error still recurs if the pause since its last occurrence is no longer than its series.
    fn still_recurs(&self, it: &ScopedError<'_>) -> bool {
        let end: Option<Timestamp> = it.log.read_at.or(self.end);
        match end.zip(it.error.last) {
            Some((end, last)) => end.duration_since(last) <= it.error.lasted().max(STILL_RECURRING_WITHIN),
            None => it.error.ends_the_log,
        }
    }

    fn score(
        &self,
        it: &ScopedError<'_>,
        recurs: bool,
        blocker: Option<&Blocker<'_>>,
        is_named: &dyn Fn(&str) -> bool,
    ) -> i32 {
        let error = it.error;
        let pod_namespaces = [it.log.pod.as_ref().map(|pod| &pod.namespace), error.namespace.as_ref()];
        let is_usual = |usual: &HashSet<u64>| usual.contains(&template(&error.message));
        let weights = [
            (OWN, it.is_own),
            (NAMED, !it.is_own && pod_namespaces.into_iter().flatten().any(|namespace| is_named(namespace))),
            (RECURRING, recurs),
            (EXIT, error.exit.is_some()),
            (OWN_EXIT, error.exit.is_some() && it.is_own && !error.message.contains("leader election lost")),
            (ABOUT_THE_BLOCKER, blocker.is_some_and(|blocker| it.concerns(&blocker.view.object))),
            (REPEATED, error.count > 2),
            (CONNECTION, is_connection_error(&error.message)),
            (IN_PASSING_TESTS, self.templates_of_passing_tests.is_some_and(is_usual)),
        ];
        weights.into_iter().filter(|(_, applies)| *applies).map(|(weight, _)| weight).sum()
    }

    /// The kubelet logs only that a container keeps exiting. The end of that container's own log says why.
    fn item_for(&self, it: &ScopedError<'_>) -> EvidenceItem {
        let crashing = it.error.object.as_ref().filter(|_| it.error.message.contains("CrashLoopBackOff"));
        match crashing.and_then(|pod| self.exit_of(&NamespacedName::new(&pod.namespace, &pod.name))) {
            Some(exit) => EvidenceItem { time: exit.error.first.or(it.error.first), ..exit.item() },
            None => it.item(),
        }
    }
}

/// The Warning Events on the Cluster's objects, and all those in the cluster that it describes, as the errors of one log.
fn events_as_log(scope: &EvidenceScope<'_>) -> ErrorLog {
    fn events_of(facts: Option<&ClusterFacts>) -> impl Iterator<Item = &EventView> {
        facts.into_iter().flat_map(|facts| facts.events.values().chain(facts.warnings.values()))
    }
    let is_on_the_cluster = |event: &&EventView| {
        let view = scope.manager.and_then(|facts| facts.capi.get(&event.object));
        view.is_some_and(|view| Some(view.cluster_key()) == scope.cluster)
    };
    let events = events_of(scope.manager).filter(is_on_the_cluster).chain(events_of(scope.workload));
    let errors = events.map(|event| LoggedError {
        message: event.message.clone(),
        count: 1,
        first: Some(event.first),
        last: Some(event.last),
        object: Some(event.object.clone()),
        ..LoggedError::default()
    });
    ErrorLog { errors: errors.collect(), ..ErrorLog::default() }
}

/// What the separate series of one error in one log have in common.
fn identity(it: &ScopedError<'_>) -> (*const ErrorLog, Option<ObjectRef>, u64) {
    (it.log, it.error.object.clone(), template(&it.error.message))
}

/// The errors and exits that are worth reading, the best first, and each once.
pub(super) fn ranked(
    scope: &EvidenceScope<'_>,
    blocker: Option<&Blocker<'_>>,
    is_named: &dyn Fn(&str) -> bool,
) -> Vec<EvidenceItem> {
    let events = events_as_log(scope);
    let from_events = events.errors.iter().map(|error| ScopedError { log: &events, error, is_own: true });
    let errors = scope.errors.iter().copied().chain(from_events);
    let is_by_its_controller = |it: &ScopedError<'_>| {
        let pair = it.error.object.as_ref().zip(blocker.map(|blocker| &blocker.view.object));
        pair.is_some_and(|(named, blocker)| named.kind == blocker.kind && named.name == blocker.name)
    };
    let mut series = HashMap::new();
    for it in scope.errors.iter().filter(|it| it.error.object.is_some() && scope.is_in_time(it)) {
        *series.entry(identity(it)).or_insert(0) += 1;
    }
    let keeps_returning = |it: &ScopedError<'_>| series.get(&identity(it)).is_some_and(|times| *times >= MIN_RETURNS);
    let recurs = |it: &ScopedError<'_>| scope.still_recurs(it) || keeps_returning(it);
    // Every component logs some errors once or twice as it starts, and recovers from them.
    let has_passed = |it: &ScopedError<'_>| {
        !recurs(it) && it.error.lasted() < PASSES_WITHIN && it.error.exit.is_none() && !is_by_its_controller(it)
    };
    let errors = errors.filter(|it| scope.is_in_time(it) && !has_passed(it) && !is_routine(&it.error.message));
    let mut scored: Vec<_> = errors.map(|it| (scope.score(&it, recurs(&it), blocker, is_named), it)).collect();
    // Of two equal errors, the earlier is nearer to the cause.
    scored.sort_by_key(|(score, it)| (Reverse(*score), it.error.first));

    // A retry often fails differently from the first attempt, so the first error of the blocker's controller is shown however rare.
    let by_its_controller = scored.iter().enumerate().filter(|(_, (_, it))| is_by_its_controller(it));
    if let Some((index @ 2.., _)) = by_its_controller.min_by_key(|(_, (_, it))| it.error.first) {
        let (points, first_error) = scored.remove(index);
        scored.insert(2, (points.max(MIN_SCORE), first_error));
    }

    let mut items: Vec<EvidenceItem> = Vec::new();
    let condition = blocker.and_then(|blocker| blocker.view.unready.as_ref()).map_or("", |unready| &unready.condition);
    let mut shown: Vec<&str> = Vec::new();
    for (_, it) in scored.iter().filter(|(score, _)| *score >= MIN_SCORE) {
        // Each layer that passes an error on wraps it in words of its own, but keeps its end.
        let message = it.error.message.as_str();
        let is_repeat = |known: &&str| known.contains(ending(message)) || template(known) == template(message);
        let is_in_the_condition = it.error.exit.is_none() && condition.contains(ending(message));
        if !message.is_empty() && (is_in_the_condition || shown.iter().any(is_repeat)) {
            continue;
        }
        shown.push(message);
        let item = scope.item_for(it);
        if items.iter().all(|known| known.message != item.message) {
            items.push(item);
        }
        if items.len() == MAX_RANKED {
            break;
        }
    }
    items
}

/// The last clauses of an error, which in Go hold its cause.
fn ending(message: &str) -> &str {
    const MIN_LENGTH: usize = 40;
    let mut clause_starts = message.rmatch_indices(": ").map(|(colon, _)| &message[colon + 2..]);
    clause_starts.find(|rest| rest.len() >= MIN_LENGTH).unwrap_or(message)
}
