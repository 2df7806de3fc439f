//! Compares a red run's report with a baseline of green runs. It changes the reason and the evidence, and never a cause.

use std::collections::HashMap;

use jiff::SignedDuration;

use super::profile::{Baseline, FailureDetails};
use crate::api::{BaselineSummary, EvidenceItem, EvidenceKind, Link, MAX_EVIDENCE};
use crate::report::Report;
use crate::rules::investigation::UsualErrors;
use crate::rules::{Diagnosis, Finding, RuleSet};
use crate::util::text::list;

const MAX_CHANGED_VERSIONS: usize = 2;

impl Baseline {
    /// `details` has an entry for each diagnosis that was investigated, by its name.
    pub fn compare(&self, report: &mut Report, details: &HashMap<String, FailureDetails>, rules: &RuleSet) {
        let mut errors_set_aside = 0;
        for object in &mut report.items {
            let Some(details) = details.get(object.name()) else { continue };
            let (mut found, mut explained) = (details.investigation.clone(), details.unexplained.clone());
            errors_set_aside += found.compare_with(&self.errors);
            explained.explain_by(&found, rules);
            let Finding { summary, signature, candidates, advice, mut evidence, .. } = explained;

            let mut diagnosis = Diagnosis::from_object(object.clone());
            let last_step = diagnosis.finding.evidence.pop_if(|item| item.kind == EvidenceKind::Step);
            let mut steps = Vec::from_iter(last_step);
            self.add_slow_steps(details, &mut steps);
            let versions = self.changed_versions(details);
            evidence.retain(|item| item.kind != EvidenceKind::Step);
            evidence.truncate(MAX_EVIDENCE - steps.len() - versions.len());
            let evidence = [evidence, versions, steps].concat();
            diagnosis.finding = Finding { summary, signature, evidence, candidates, advice, ..diagnosis.finding };
            *object = diagnosis.to_object();
        }
        let summary = BaselineSummary { green_runs: self.runs, errors_set_aside };
        report.coverage.get_or_insert_default().baseline = Some(summary);
    }

    /// Says of the last step if it was slow, and adds the slowest of the earlier steps.
    fn add_slow_steps(&self, details: &FailureDetails, steps: &mut Vec<EvidenceItem>) {
        let if_slow = |(step, took): &(Link, SignedDuration)| {
            let usual = self
                .longest_step(&details.test, &step.message)
                .filter(|usual| UsualErrors::is_far_longer(*took, *usual))?;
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
