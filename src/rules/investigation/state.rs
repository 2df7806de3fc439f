//! The evidence in an object's own state.

use jiff::{SignedDuration, Timestamp};

use super::edges::Edges;
use super::graph::Object;
use super::{Evidence, Fact, Role, roles};
use crate::facts::logs::Exit;
use crate::facts::{ConnectionState, Crash, NamespacedName, Unready, UnreadyKind};

/// A deletion that began this recently is simply under way.
const USUAL_DELETION: SignedDuration = SignedDuration::from_secs(20);
/// A Pod that restarts again and again is ready for moments in between.
const RECENT_CRASH: SignedDuration = SignedDuration::from_secs(60);

pub(super) struct State<'a> {
    pub object: &'a Object,
    pub edges: &'a Edges<'a>,
    pub end: Option<Timestamp>,
    /// An object that is not ready refers to it, or the test waited for it.
    pub is_awaited: bool,
}

impl State<'_> {
    fn evidence(&self, fact: Fact, role: Role, since: Option<Timestamp>) -> Evidence {
        let first = since.filter(|since| *since != Timestamp::UNIX_EPOCH);
        Evidence {
            first,
            source: self.object.source.clone(),
            ..Evidence::new(fact, role, Some(self.object.view.object.clone()))
        }
    }

    fn is_older_than(&self, time: Timestamp, age: SignedDuration) -> bool {
        self.end.is_none_or(|end| end.duration_since(time) >= age)
    }

    /// What says most comes first. `logged` is the evidence in the logs, from which a crash takes its error.
    pub fn collect(&self, logged: &mut Vec<Evidence>) -> Vec<Evidence> {
        let view = &self.object.view;
        let mut found = Vec::new();
        if let Some(by) = &view.paused_by {
            let role = if view.extras.is_moving { Role::Waiting } else { Role::Stop };
            found.push(self.evidence(Fact::Paused { by: by.clone() }, role, None));
        }
        if let Some(failure) = &view.extras.pull_failure {
            let fact = Fact::CannotPull { image: failure.image.clone(), error: failure.message.clone() };
            found.push(self.evidence(fact, Role::Explanation, Some(failure.since)));
        }
        let crash = view.extras.crash.as_ref().and_then(|crash| self.crash(crash, logged));
        let is_explained =
            view.extras.pull_failure.is_some() || crash.as_ref().is_some_and(|crash| crash.role.explains());
        found.extend(crash);
        found.extend(self.expired_lease());
        found.extend(self.empty_selection());
        if view.deleted.is_none() && !is_explained {
            found.extend(view.unready.as_ref().map(|unready| self.unready(unready)));
        }
        if view.is_behind {
            found.push(self.evidence(Fact::Behind, Role::Waiting, None));
        } else if view.has_no_status && self.is_awaited {
            found.push(self.evidence(Fact::NoStatus, Role::Waiting, view.last_progress));
        }
        found.extend(self.unreachable());
        found
    }

    /// A deletion explains something only if it waits for no other, and after any error about the object.
    pub fn deletion(&self, waits_for_another: bool) -> Option<Evidence> {
        let view = &self.object.view;
        let since = view.deleted?;
        let is_stuck = !waits_for_another && !view.extras.is_moving && self.is_older_than(since, USUAL_DELETION);
        let role = if is_stuck && !view.finalizers.is_empty() { Role::Explanation } else { Role::Waiting };
        let fact = Fact::Deleting { finalizers: view.finalizers.clone(), detail: view.extras.deletion_detail.clone() };
        Some(self.evidence(fact, role, Some(since)))
    }

    fn unready(&self, unready: &Unready) -> Evidence {
        let message = &unready.condition.message;
        let says_why =
            unready.kind == UnreadyKind::Error && !message.is_empty() && roles::of_error(message) == Role::Explanation;
        let role = if says_why { Role::Explanation } else { Role::Waiting };
        let mut evidence = self.evidence(Fact::Unready(unready.condition.clone()), role, Some(unready.condition_since));
        evidence.only_follows = unready.kind == UnreadyKind::Waiting;
        evidence
    }

    fn crash(&self, crash: &Crash, logged: &mut Vec<Evidence>) -> Option<Evidence> {
        let keeps_crashing = crash.restart_count > 1 && !self.is_older_than(crash.time, RECENT_CRASH);
        if self.object.view.unready.is_none() && !keeps_crashing {
            return None;
        }
        let is_its_exit = |item: &mut Evidence| matches!(item.fact, Fact::Exit { exit: Exit::Process, .. });
        let last_exit = logged.extract_if(.., is_its_exit).max_by_key(|exit| exit.last);
        let logged_error = last_exit.as_ref().and_then(|exit| exit.fact.error()).map(String::from);
        let last_error = logged_error.or_else(|| crash.last_error.clone());
        let role = match &last_error {
            _ if crash.out_of_memory => Role::Explanation,
            error => roles::of_exit(&Exit::Process, error.as_deref().unwrap_or_default()),
        };
        let mut evidence = self.evidence(Fact::Crash(Crash { last_error, ..crash.clone() }), role, Some(crash.time));
        evidence.source = last_exit.and_then(|exit| exit.source).or(evidence.source);
        evidence.count = crash.restart_count as usize;
        Some(evidence)
    }

    pub fn lease(&self) -> Option<Evidence> {
        let lease = self.edges.lease_of(self.object)?;
        let expires = lease.view.lease.as_ref()?.expires;
        let has_expired = self.end? > expires;
        let fact = Fact::HoldsLease { lease: lease.view.object.clone(), has_expired };
        let role = if has_expired { Role::Explanation } else { Role::Context };
        Some(self.evidence(fact, role, has_expired.then_some(expires)))
    }

    fn expired_lease(&self) -> Option<Evidence> {
        self.lease().filter(|lease| lease.role.explains())
    }

    fn empty_selection(&self) -> Option<Evidence> {
        let Object { place, view, .. } = self.object;
        let is_empty = if let Some(selector) = &view.selector {
            let namespace = self.edges.graph.namespace(place, &view.object.namespace);
            let labels: Vec<_> = namespace.of_kind(&selector.kind).map(|object| &object.view.labels).collect();
            // A dump may lack the kind, and a recording in format 1 its labels.
            let are_known = labels.iter().any(|labels| !labels.is_empty())
                || (labels.is_empty() && self.edges.graph.is_watched(place));
            are_known && !labels.iter().any(|labels| labels.include(&selector.labels))
        } else {
            let service = NamespacedName::new(&view.object.namespace, &view.object.name);
            let is_unserved =
                |facts: &crate::facts::ClusterFacts| facts.artifacts.is_none() && !facts.has_ready_endpoint(&service);
            view.object.kind == "Service"
                && !self.object.is_known
                && self.edges.graph.facts_of(place).any(is_unserved)
                && self.edges.pods_behind(self.object).is_empty()
        };
        is_empty.then(|| self.evidence(Fact::SelectsNothing(view.selector.clone()), Role::Explanation, None))
    }

    fn unreachable(&self) -> Option<Evidence> {
        let place = Some(self.object.workload_cluster());
        let facts = self
            .edges
            .graph
            .facts_of(&place)
            .find(|facts| self.object.is_cluster() && facts.has_answered && !facts.deleting)?;
        let ConnectionState::Unreachable { since, reason } = &facts.connection else { return None };
        Some(self.evidence(Fact::Unreachable(reason.clone()), Role::FailedCall, Some(*since)))
    }
}
