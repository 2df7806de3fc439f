//! Compares a red run's report with a baseline of green runs. It changes the evidence, and never a cause.

use std::collections::HashMap;

use jiff::SignedDuration;

use super::profile::{Baseline, FailureDetails};
use crate::api::{
    BaselineSummary, EvidenceItem, EvidenceKind, FlakeDiagnosis, Link, MAX_EVIDENCE, SIGNATURE_ANNOTATION, Status,
    TEST_KIND,
};
use crate::report::Report;
use crate::report::signature::{decisive_item, signature};
use crate::rules::RuleSet;
use crate::rules::evidence::split_repeats;
use crate::util::text::list;

/// Something took far longer than in green runs if it took this many times as long, and this much more.
const SLOW_FACTOR: i32 = 2;
const SLOW_MARGIN: SignedDuration = SignedDuration::from_secs(30);
const MAX_CHANGED_VERSIONS: usize = 2;
/// Room is left for changed versions and for steps.
const MAX_OF_THE_RUN_ITSELF: usize = MAX_EVIDENCE - MAX_CHANGED_VERSIONS - 2;

fn is_far_longer(took: SignedDuration, usual: SignedDuration) -> bool {
    took > usual.saturating_mul(SLOW_FACTOR).max(usual.saturating_add(SLOW_MARGIN))
}

impl Baseline {
    /// `details` has an entry for each diagnosis of a failed test, by the diagnosis's name.
    pub fn compare(&self, report: &mut Report, details: &HashMap<String, FailureDetails>, rules: &RuleSet) {
        let mut errors_set_aside = 0;
        for diagnosis in &mut report.items {
            let details = details.get(diagnosis.name());
            errors_set_aside += self.compare_diagnosis(diagnosis, details, rules);
            *diagnosis = diagnosis.clone().sanitized();
        }
        let summary = BaselineSummary { green_runs: self.runs, errors_set_aside };
        report.coverage.get_or_insert_default().baseline = Some(summary);
    }

    /// Returns how many errors it set aside.
    fn compare_diagnosis(
        &self,
        diagnosis: &mut FlakeDiagnosis,
        details: Option<&FailureDetails>,
        rules: &RuleSet,
    ) -> usize {
        let signature_before = signature(diagnosis);
        let status = diagnosis.status_mut();
        let mut evidence = std::mem::take(&mut status.evidence);
        let last_step = evidence.pop_if(|item| item.kind == EvidenceKind::Step);

        let mut set_aside: Vec<_> =
            evidence.extract_if(.., |item| self.has_too(item)).map(|item| item.message).collect();
        let room = MAX_OF_THE_RUN_ITSELF.saturating_sub(evidence.len());
        let spares = details.iter().flat_map(|details| &details.spare_evidence);
        evidence.extend(spares.filter(|item| !self.has_too(item)).take(room).cloned());
        self.put_what_is_new_first(&mut evidence);

        let mut steps = Vec::from_iter(last_step);
        if let Some(details) = details {
            self.add_slow_steps(details, &mut steps);
            let versions = self.changed_versions(details);
            evidence.truncate(MAX_EVIDENCE - steps.len() - versions.len());
            evidence.extend(versions);
        }
        status.evidence = [evidence, steps].concat();
        if status.origin.is_none() {
            set_aside.extend(self.take_usual_links(&mut status.chain));
            forget_what_pointed_to(&set_aside, status, rules);
        }
        if signature(diagnosis) != signature_before {
            diagnosis.annotate(SIGNATURE_ANNOTATION, Some(signature_before));
        }
        set_aside.len()
    }

    /// An error that green runs recover from at once is still evidence if it went on for minutes here.
    fn is_usual(&self, message: &str) -> bool {
        let (message, lasted) = split_repeats(message);
        self.longest_error(message).is_some_and(|usual| !is_far_longer(lasted, usual))
    }

    fn has_too(&self, item: &EvidenceItem) -> bool {
        matches!(item.kind, EvidenceKind::Error | EvidenceKind::Exit) && self.is_usual(&item.message)
    }

    fn put_what_is_new_first(&self, evidence: &mut [EvidenceItem]) {
        let is_in_green_runs = |item: &EvidenceItem| self.longest_error(split_repeats(&item.message).0).is_some();
        evidence.sort_by_key(|item| item.kind == EvidenceKind::Error && is_in_green_runs(item));
        let decisive = decisive_item(evidence).and_then(|decisive| evidence.iter().position(|item| item == decisive));
        if let Some(index) = decisive {
            evidence[..=index].rotate_right(1);
        }
    }

    /// The chain of an undetermined failure quotes errors from around its time. The failure itself, which is last, stays.
    fn take_usual_links(&self, chain: &mut Vec<Link>) -> Vec<String> {
        let is_of_a_test = |link: &Link| link.object_ref.as_ref().is_some_and(|object| object.kind == TEST_KIND);
        let before_last = ..chain.len().saturating_sub(1);
        let usual = chain
            .extract_if(before_last, |link| link.log.is_some() && !is_of_a_test(link) && self.is_usual(&link.message));
        usual.map(|link| link.message).collect()
    }

    /// Says of the last step if it was slow, and adds the slowest of the earlier steps.
    fn add_slow_steps(&self, details: &FailureDetails, steps: &mut Vec<EvidenceItem>) {
        let if_slow = |(step, took): &(Link, SignedDuration)| {
            let usual = self.longest_step(&details.test, &step.message).filter(|usual| is_far_longer(*took, *usual))?;
            let message = format!(
                "{} (took {} s; green runs take up to {} s)",
                step.message,
                took.as_secs(),
                usual.as_secs() + 1
            );
            Some((*took - usual, EvidenceItem::new(EvidenceKind::Step, Link { message, ..step.clone() })))
        };
        let Some((last, earlier)) = details.steps.split_last() else { return };
        if let Some((_, slow)) = if_slow(last) {
            *steps = vec![slow];
        }
        if let Some((_, slowest)) = earlier.iter().filter_map(if_slow).max_by_key(|(excess, _)| *excess) {
            steps.insert(0, slowest);
        }
    }

    /// A release changes many images at once, so the last item names those that there is no room for.
    fn changed_versions(&self, details: &FailureDetails) -> Vec<EvidenceItem> {
        let mut changed = Vec::new();
        for (used, log) in &details.versions {
            if let Some(usual) = self.versions_of(&used.component).filter(|usual| !usual.contains(&used.version)) {
                let message =
                    format!("This run has {} at {}, and green runs at {}", used.component, used.version, list(usual));
                changed.push((&used.component, Link { message, log: Some(log.clone()), ..Link::default() }));
            }
        }
        changed.dedup_by_key(|(component, _)| *component);
        let others = changed.split_off(changed.len().min(MAX_CHANGED_VERSIONS));
        if let Some((_, last)) = changed.last_mut().filter(|_| !others.is_empty()) {
            last.message =
                format!("{}. Also changed: {}", last.message, list(others.iter().map(|(component, _)| component)));
        }
        changed.into_iter().map(|(_, link)| EvidenceItem::new(EvidenceKind::Change, link)).collect()
    }
}

/// Removes the candidates that only the errors which were set aside pointed to.
fn forget_what_pointed_to(set_aside: &[String], status: &mut Status, rules: &RuleSet) {
    let causes_in = |messages: &mut dyn Iterator<Item = &String>| -> Vec<String> {
        let matches = messages.flat_map(|message| rules.scanner().scan_message(message));
        matches.filter_map(|found| found.cause().map(String::from)).collect()
    };
    let doubted = causes_in(&mut set_aside.iter());
    let of_chain = status.chain.iter().map(|link| &link.message);
    let still_supported = causes_in(&mut of_chain.chain(status.evidence.iter().map(|item| &item.message)));
    status.candidates.retain(|cause| !doubted.contains(cause) || still_supported.contains(cause));
}
