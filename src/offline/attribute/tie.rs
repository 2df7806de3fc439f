//! Gives each test that failed its diagnosis.

use std::collections::BTreeMap;

use super::case::Case;
use super::claim::Claims;
use super::lead::{Basis, Context, Lead};
use super::symptom;
use crate::api::{FLAKY_LABEL, FlakeDiagnosis, LogRef, ObjectRef, TestOutcome, TestResult};
use crate::offline::parse::TestStatus;
use crate::util::text::sanitize;

/// The diagnoses, and the tests that did not simply pass.
pub(super) fn explain_tests(context: &Context<'_>, leads: &[Lead]) -> (Vec<FlakeDiagnosis>, Vec<TestResult>) {
    let claims = Claims::new(context, leads);
    // What deflake found during the run is always reported: it may have denied or repaired something.
    let saved = leads.iter().filter(|lead| lead.basis == Basis::Saved).map(|lead| lead.object.clone());
    let mut items: BTreeMap<String, FlakeDiagnosis> = saved.map(|object| (object.name().into(), object)).collect();
    let mut results = Vec::new();
    let of_leads = claims.sort(leads, |lead| &lead.names);
    let of_episodes =
        claims.sort(&context.evidence.match_spans, |span| context.names(&span.about, &span.source.parsed_path));
    let numbered = context.evidence.tests.iter().enumerate();
    let mut tests: Vec<_> =
        numbered.filter_map(|(number, test)| Some((number, test, test.failure.as_ref()?))).collect();
    tests.sort_by_key(|(_, test, failure)| (test.status == TestStatus::Flaky, failure.time));

    for (number, test, failure) in tests {
        let (leads, match_spans, symptoms) =
            (of_leads.for_test(number), of_episodes.for_test(number), symptom::innermost(&failure.match_spans));
        let case = Case {
            context,
            claims: &claims,
            number,
            test,
            failure,
            leads,
            match_spans,
            kinds: symptom::kinds(&symptoms),
            symptoms,
        };
        let mut object = case.explain();
        let is_flaky = test.status == TestStatus::Flaky;
        if is_flaky {
            object.metadata.labels.get_or_insert_default().insert(FLAKY_LABEL.into(), "true".into());
        }
        let item = items.entry(object.name().into()).or_insert(object);
        let status = item.status_mut();
        if !is_flaky && !status.tests.contains(&test.name) {
            status.tests.push(test.name.clone());
        }
        // The failure's own words may be the very evidence.
        status
            .chain
            .retain(|link| link.log.as_ref() != Some(&failure.log) || link.object_ref.as_ref().is_some_and(is_test));
        status.chain.push(case.failure_link());
        results.push(TestResult {
            name: test.name.clone(),
            outcome: if is_flaky { TestOutcome::Flaky } else { TestOutcome::Failed },
            failure: failure.message.clone(),
            time: failure.time,
            log: LogRef { path: sanitize(&failure.log.path, 1024), ..failure.log },
            diagnosis: item.name().into(),
            fallout: case.fallout(),
        });
    }
    let order: BTreeMap<_, _> =
        results.iter().enumerate().rev().map(|(place, result)| (&*result.diagnosis, place)).collect();
    let mut items: Vec<_> = items.into_values().collect();
    items.sort_by_cached_key(|item| order.get(item.name()));
    (items, results)
}

fn is_test(object: &ObjectRef) -> bool {
    object.kind == "Test"
}
