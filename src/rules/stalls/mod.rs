//! Reports a watched Cluster or a followed object that makes no progress, with its reason. If a finding with a known cause already
//! explains it, that finding gets the reason instead.

mod cluster_api;
mod giving_up;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

pub(super) use self::giving_up::GivingUp;
use super::evaluator::{ActiveDiagnosis, Evaluation};
use super::investigation::{Investigation, Logged, Question, Sources, investigate, stopped_containers};
use super::{Diagnosis, Effect, EffectKind, Finding, RuleSet, Scope, UNDETERMINED, causal_steps};
use crate::api::{Confidence, Link, ObjectRef, WORKLOAD_LABEL};
use crate::facts::{ClusterId, ConnectionState, Container, NamespacedName, ObjectView, Store, cluster_ref};

/// Suites give up on a workload, and delete it, sooner than on a Cluster. So its logs are read from this time on, even if it is not
/// reported yet.
const READ_LOGS_AFTER: SignedDuration = SignedDuration::from_secs(30);
/// A fault that stalls more objects than this at once is not one of theirs.
const MAX_STALLED_OBJECTS: usize = 32;

/// A cluster is evaluated at every change, and an investigation reads far more than a rule does.
const INVESTIGATE_EVERY: SignedDuration = SignedDuration::from_secs(5);

/// By its root, each investigation that is still current, with its time.
pub(super) type RecentInvestigations = BTreeMap<ObjectRef, (Timestamp, Arc<Investigation>)>;

pub(super) struct Stalls<'a> {
    pub recent: &'a mut RecentInvestigations,
    pub evaluation: &'a mut Evaluation,
    pub rules: &'a RuleSet,
    pub scope: &'a Scope<'a>,
    pub active: &'a [ActiveDiagnosis<'a>],
}

impl Stalls<'_> {
    pub fn report(mut self) {
        if self.scope.facts.artifacts.is_some() {
            return;
        }
        self.recent.retain(|_, (time, _)| self.scope.now.duration_since(*time) < INVESTIGATE_EVERY);
        self.explain_symptoms();
        if self.scope.facts.capi.is_synced() {
            self.report_clusters();
        }
        // A workload cluster's Pods are not ready while it is set up, which its Cluster's stall covers.
        if self.scope.id.is_root() {
            self.report_objects();
        }
    }

    fn is_active(&self, name: &str) -> bool {
        self.active.iter().any(|old| old.name == name)
    }

    fn is_published(&self, found: &Diagnosis) -> bool {
        found.finding.grace_ends_at <= self.scope.now || self.is_active(&found.name)
    }

    /// Gives a reason to each lasting symptom that has no cause.
    fn explain_symptoms(&mut self) {
        for index in 0..self.evaluation.found.len() {
            let symptom = &self.evaluation.found[index];
            if !symptom.finding.has_known_cause() && self.is_published(symptom) {
                let found = self.investigate(&symptom.finding.subject.clone(), None);
                if found.reason().is_some() {
                    self.evaluation.found[index].finding.explain_by(&found, self.rules);
                }
            }
        }
    }

    fn report_clusters(&mut self) {
        let scope = self.scope;
        for cluster in scope.facts.capi.clusters() {
            let (key, id) = (cluster.key(), scope.cluster_id(&cluster.key()));
            let explains_the_cluster = |found: &Diagnosis| {
                let blocks_progress =
                    causal_steps(found.finding.possible_effects, &[EffectKind::RolloutStuck]).is_some();
                found.finding.cluster.as_ref() == Some(&id) && blocks_progress && self.is_published(found)
            };
            let explained_by = self.evaluation.found.iter().position(explains_the_cluster);
            let since = cluster_api::stalled_since(scope, cluster);
            if since.is_some() || explained_by.is_some() {
                let found = self.investigate(&cluster.object, Some(&key));
                self.report_stall(stall(scope.id, &cluster_ref(&key), since, Some(id)), &found, explained_by);
                self.evaluation.clusters_with_evidence.insert(key);
            }
        }
    }

    fn report_objects(&mut self) {
        let Scope { facts, now, stall_after, .. } = *self.scope;
        let is_top = |view: &&ObjectView| view.owners.is_empty() && !view.object.namespace.starts_with("kube-");
        let tops = facts.followed.values().filter(|store| store.is_synced()).flat_map(Store::values).filter(is_top);
        let unsettled = tops.filter_map(|view| {
            let progress = view.last_progress.map(|time| facts.to_deflake_time(time));
            Some((view, progress.max(Some(*facts.unsettled_since.get(&view.object)?))?))
        });
        let suspects = unsettled.filter(|(_, since)| now.duration_since(*since) >= stall_after.min(READ_LOGS_AFTER));
        let found_by_rules = self.evaluation.found.len();
        for (view, since) in suspects.take(MAX_STALLED_OBJECTS) {
            self.evaluation.needs_node_logs = true;
            if now.duration_since(since) >= stall_after {
                let found = self.investigate(&view.object, None);
                let mut stall = stall(self.scope.id, &view.object, Some(since), None);
                stall.mark(WORKLOAD_LABEL);
                let is_about_it =
                    |other: &Diagnosis| found.on_the_path.contains(&other.finding.subject) && self.is_published(other);
                let explained_by = self.evaluation.found[..found_by_rules].iter().position(is_about_it);
                let signature = found.reason().map(|_| found.signature());
                let has_that_reason = |other: &Diagnosis| {
                    signature.as_ref() == Some(&other.finding.signature)
                        && other.finding.subject.namespace == view.object.namespace
                };
                match self.evaluation.found.iter().position(has_that_reason).filter(|_| explained_by.is_none()) {
                    Some(index) => self.add_to_chain(index, &stall),
                    None => self.report_stall(stall, &found, explained_by),
                }
            }
        }
    }

    /// `explained_by` is the index of a finding that is about the stalled object already.
    fn report_stall(&mut self, mut stall: Diagnosis, found: &Investigation, explained_by: Option<usize>) {
        let is_on_the_path =
            |other: &Diagnosis| self.is_published(other) && takes_down_part_of(found, &other.finding, self.scope);
        if let Some(index) = explained_by.or_else(|| self.evaluation.found.iter().position(is_on_the_path)) {
            if explained_by.is_none() {
                self.add_to_chain(index, &stall);
            }
            let other = &mut self.evaluation.found[index];
            other.finding.explain_by(found, self.rules);
            if other.name == stall.name {
                return;
            }
        } else if let Some(mut finding) = proved_by(found, self.rules, &stall.finding) {
            finding.explain_by(found, self.rules);
            self.evaluation
                .found
                .push(Diagnosis { metadata: stall.metadata, ..Diagnosis::new(self.scope.id, finding) });
        } else {
            stall.finding.explain_by(found, self.rules);
            return self.evaluation.found.push(stall);
        }
        if self.is_active(&stall.name) {
            self.evaluation.superseded.push(stall.name);
        }
    }

    /// One fault that stalls many objects is one diagnosis. Those in another namespace may be another test's.
    fn add_to_chain(&mut self, index: usize, stall: &Diagnosis) {
        let (subject, since) = (&stall.finding.subject, stall.finding.chain[0].time);
        self.evaluation.found[index].finding.chain.push(Link::new(
            since,
            subject.clone(),
            format!("{subject} makes no progress"),
        ));
    }

    /// `cluster` is the key of the root, if that is a Cluster.
    fn investigate(&mut self, root: &ObjectRef, cluster: Option<&NamespacedName>) -> Arc<Investigation> {
        if let Some((_, recent)) = self.recent.get(root) {
            return recent.clone();
        }
        let Scope { id, facts, world, .. } = *self.scope;
        // `Some(None)` is this cluster, and `None` is one that has no bearing on the root.
        let place_of = |name: &str| match cluster {
            Some(key) if key.name == name => Some(Some(name.to_owned())),
            _ => (name == id.name()).then_some(None),
        };
        let mut sources = Sources { clusters: vec![(None, facts)], ..Sources::default() };
        let workload =
            cluster.and_then(|key| Some((Some(key.name.clone()), world.clusters.get(&facts.id_of(id, key))?)));
        sources.clusters.extend(workload);
        for log in facts.error_logs.values().flatten() {
            let Some(place) = log.cluster.as_deref().map_or(Some(None), place_of) else { continue };
            sources.errors.extend(log.errors.iter().map(|error| Logged {
                place: place.clone(),
                log,
                error: Cow::Borrowed(error),
            }));
        }
        // This cluster was just seen to answer, so the exit of its own control plane is the suite's teardown.
        let is_torn_down = |container: &Container| container.cluster == id.name() && container.is_kind_control_plane();
        sources
            .errors
            .extend(stopped_containers(&world.docker, |it| place_of(&it.cluster).filter(|_| !is_torn_down(it))));
        let question = Question {
            root: Some((None, root.clone())),
            start: cluster.and_then(|key| facts.capi.history(key)?.created_at),
            end: Some(self.scope.server_now()),
            ..Question::default()
        };
        let found = Arc::new(investigate(question, &sources, world.host_pressure.into(), self.rules));
        self.recent.insert(root.clone(), (self.scope.now, found.clone()));
        found
    }
}

/// Whether a kind cluster no longer answers although its nodes run, so that only they can say why.
pub(super) fn has_stopped_answering(Scope { id, facts, world, now, .. }: &Scope<'_>) -> bool {
    /// When a cluster is deleted, Docker reports the exit of its nodes within this time.
    const EXIT_DELAY: SignedDuration = SignedDuration::from_secs(2);
    let has_lasted = matches!(facts.connection, ConnectionState::Unreachable { since, .. } if now.duration_since(since) >= EXIT_DELAY);
    let is_running = || world.docker.stopped_containers().all(|(container, _)| container.cluster != id.name());
    id.is_root() && facts.has_answered && has_lasted && is_running()
}

fn stall(seen_in: &ClusterId, subject: &ObjectRef, since: Option<Timestamp>, cluster: Option<ClusterId>) -> Diagnosis {
    let summary = format!("{subject} is not ready, and makes no progress.");
    let mut finding = Finding::undetermined(subject.clone(), summary, UNDETERMINED.advice);
    finding.cluster = cluster;
    finding.chain.push(Link::new(since, subject.clone(), format!("{subject} last makes progress")));
    Diagnosis::new(seen_in, finding)
}

/// Whether the finding's cause takes down a Pod or a webhook on the path, or the controller of the blocker.
fn takes_down_part_of(found: &Investigation, finding: &Finding, scope: &Scope<'_>) -> bool {
    let namespaces = finding.effects.iter().filter_map(|effect| match effect {
        Effect::WebhookRefused { service: down } | Effect::PodDown { pod: down } => Some(&down.namespace),
        Effect::ImageUnusable { workload, .. } => Some(&workload.namespace),
        Effect::ImageMissing { .. } | Effect::NodeGone { .. } => None,
    });
    let deepest = found.evidence().first().map_or(&[][..], |item| &item.path);
    let controller = deepest.last().and_then(|blocker| scope.facts.webhook_service_of(blocker));
    let is_needed = |namespace: &String| {
        deepest.iter().any(|object| object.namespace == *namespace)
            || controller.is_some_and(|it| it.namespace == *namespace)
    };
    finding.has_known_cause() && namespaces.into_iter().any(is_needed)
}

/// A finding for the cause that an explanation proves, if one does. A pattern that only implies a cause gives a candidate.
fn proved_by(found: &Investigation, rules: &RuleSet, stall: &Finding) -> Option<Finding> {
    found.explanations().filter(|item| !item.is_off_the_path).find_map(|item| {
        let matched = rules.scanner().scan_message(item.fact.error()?).into_iter().next()?;
        let finding = matched.finding(stall.subject.clone(), &item.words(), None)?;
        let chain = [item.item().to_link()].into_iter().chain(stall.chain.clone()).collect();
        Some(Finding { chain, cluster: stall.cluster.clone(), ..finding })
            .filter(|it| it.confidence == Confidence::Confirmed)
    })
}
