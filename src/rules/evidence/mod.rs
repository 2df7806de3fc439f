//! Collects the evidence on a failed test or a stalled Cluster, the way that an engineer would: find what is stuck, see what has exited,
//! and read which errors keep repeating. It needs no rule, and knows no provider.

mod blocker;
mod errors;
mod pods;
mod repeats;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::LazyLock;

use jiff::Timestamp;
use regex::Regex;

pub(crate) use self::blocker::Blocker;
pub(crate) use self::errors::{ScopedError, is_connection_error, is_routine};
pub(crate) use self::repeats::{split_frame, split_repeats, with_frame, with_repeats};
use super::{RuleSet, UNDETERMINED};
use crate::api::{EvidenceItem, EvidenceKind, MAX_CANDIDATES, MAX_EVIDENCE};
use crate::facts::{ClusterFacts, NamespacedName, find_lost_lease_line};
use crate::util::text::pattern;

/// Room is left for a change and for the test's step, which the caller adds.
const MAX_COLLECTED: usize = MAX_EVIDENCE - 2;

/// Where and when to look.
#[derive(Default)]
pub(crate) struct EvidenceScope<'a> {
    /// The management cluster, and the Cluster object in it that the failure is about.
    pub manager: Option<&'a ClusterFacts>,
    pub cluster: Option<NamespacedName>,
    /// The cluster that the Cluster object describes.
    pub workload: Option<&'a ClusterFacts>,
    /// The errors in the logs, without those that belong to other tests.
    pub errors: Vec<ScopedError<'a>>,
    /// The exits that the caller knows of from elsewhere, such as Docker's events.
    pub exits: Vec<EvidenceItem>,
    /// The test's failure message, if there is one. It can name a Deployment or a webhook outside the test's own cluster.
    pub failure: &'a str,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    /// The templates of the errors that passing tests have too.
    pub templates_of_passing_tests: Option<&'a HashSet<u64>>,
}

impl EvidenceScope<'_> {
    /// The most useful item comes first.
    pub fn collect(&self) -> Vec<EvidenceItem> {
        self.collect_with_spares().0
    }

    /// Returns the evidence, and the lower-ranked items that there is no room for.
    pub fn collect_with_spares(&self) -> (Vec<EvidenceItem>, Vec<EvidenceItem>) {
        let blocker = self.manager.zip(self.cluster.as_ref()).and_then(|(facts, key)| Blocker::find(facts, key));
        let blocker_item = blocker.as_ref().map(Blocker::item);
        let texts = [self.failure, blocker_item.as_ref().map_or("", |item| &item.message)];
        // A webhook's URL is SERVICE.NAMESPACE.svc, and a Deployment or a Pod is printed as NAMESPACE/NAME.
        let is_named = |namespace: &str| {
            let forms = [format!(".{namespace}.svc"), format!(" {namespace}/")];
            texts.iter().any(|text| forms.iter().any(|form| text.contains(form)))
        };

        let mut items = pods::failing_pods(self, &is_named);
        // A Pod that is down is deeper than the Machine that waits for it, but does not outrank a controller's own error.
        let position = if blocker.as_ref().is_some_and(Blocker::is_machine) { items.len() } else { 0 };
        if let Some(item) = blocker_item.clone() {
            items.insert(position, item);
        }
        items.extend(self.exits.iter().cloned());
        for item in errors::ranked(self, blocker.as_ref(), &is_named) {
            let is_known_exit = |known: &EvidenceItem| {
                known.kind == EvidenceKind::Exit && known.object_ref.is_some() && known.object_ref == item.object_ref
            };
            if !(item.kind == EvidenceKind::Exit && items.iter().any(is_known_exit)) {
                items.push(item);
            }
        }
        put_exits_with_a_reason_first(&mut items);
        let spares = items.split_off(items.len().min(MAX_COLLECTED));
        (items, spares)
    }
}

/// Whether the item is an exit with no error, or with only a lost lease. On an overloaded host, healthy controllers exit like that too.
pub(crate) fn is_exit_without_a_reason(item: &EvidenceItem) -> bool {
    static NO_ERROR: LazyLock<Regex> = LazyLock::new(|| pattern(r" exits( with code \d+)?( \(\d+ restarts\))?$"));
    item.kind == EvidenceKind::Exit
        && (NO_ERROR.is_match(&item.message) || find_lost_lease_line(&item.message).is_some())
}

fn put_exits_with_a_reason_first(items: &mut [EvidenceItem]) {
    let has_a_reason = |item: &EvidenceItem| item.kind == EvidenceKind::Exit && !is_exit_without_a_reason(item);
    if let Some(last) = items.iter().rposition(has_a_reason) {
        items[..=last].sort_by_key(is_exit_without_a_reason);
    }
}

/// The causes whose log patterns match this evidence, however weakly.
pub(crate) fn candidates_in(evidence: &[EvidenceItem], rules: &RuleSet) -> Vec<String> {
    let mut causes: Vec<String> = Vec::new();
    // An error that was logged only once may have passed.
    for item in evidence.iter().filter(|item| item.kind != EvidenceKind::Error || item.count.is_some()) {
        let matches = rules.scanner().scan_message(&item.message);
        for cause in matches.iter().filter_map(|found| found.cause()).filter(|cause| *cause != UNDETERMINED.name) {
            if !causes.iter().any(|known| known == cause) {
                causes.push(cause.into());
            }
        }
    }
    causes.truncate(MAX_CANDIDATES);
    causes
}
