//! The failures that no test's result shows: panics, data races, and what fails the job itself. They are reported whatever the tests did.

use std::collections::BTreeMap;

use super::candidate::{Candidate, FaultStatus};
use super::log_matches;
use super::run::Run;
use crate::api::{Link, ObjectRef};
use crate::facts::find_lost_lease_line;
use crate::facts::logs::{Exit, error_signature};
use crate::offline::parse::{FileKind, LeftoverContainer, MatchSpan};

use crate::rules::investigation::sentence;
use crate::rules::{CONTAINERS_LEFT_RUNNING, CONTROLLER_PANIC, Diagnosis, EvidenceSource, Finding, is_about_the_job};
use crate::util::text::{count, list};

pub(super) fn add_missing(run: &Run<'_>, diagnoses: &mut Vec<Diagnosis>) {
    for mut defect in logged_defects(run, diagnoses).into_iter().chain(crashes(run, diagnoses)).collect::<Vec<_>>() {
        if !diagnoses.iter().any(|known| is_same_defect(&known.finding, &defect.finding)) {
            if diagnoses.iter().any(|known| known.name == defect.name) {
                defect.distinguish_by(&defect.finding.signature.clone());
            }
            diagnoses.push(defect);
        }
    }
    if run.parsed.has_failed_test() {
        let about_the_job =
            |span: &&MatchSpan| span.pattern_match().and_then(|found| found.cause()).is_some_and(is_about_the_job);
        let candidates =
            run.parsed.match_spans.iter().filter(about_the_job).filter_map(|span| log_matches::candidate(run, span));
        for candidate in
            candidates.filter(|candidate| candidate.fault_status == FaultStatus::Fault).chain(leftover_containers(run))
        {
            if diagnoses.iter().all(|known| known.finding.cause != candidate.cause()) {
                diagnoses.push(candidate.diagnosis);
            }
        }
    }
}

fn is_same_defect(a: &Finding, b: &Finding) -> bool {
    (&a.cause, &a.subject, &a.signature) == (&b.cause, &b.subject, &b.signature)
}

fn logged_defects(run: &Run<'_>, known: &[Diagnosis]) -> Vec<Diagnosis> {
    let defects = run
        .parsed
        .match_spans
        .iter()
        .filter_map(|span| Some((span, span.pattern_match().filter(|found| found.shows_a_defect())?)));
    // One panic is logged in several wordings, of which the first pattern has the stack trace.
    let mut best_patterns = BTreeMap::new();
    for (span, found) in defects.clone() {
        let best = best_patterns.entry((&span.source.path, found.cause())).or_insert(found.pattern_id);
        *best = found.pattern_id.min(*best);
    }
    // A test that fails on a race prints it, and its callers repeat the error of a webhook that panics.
    let only_repeats = |span: &MatchSpan, cause: Option<&str>| {
        let may_repeat = span.frame.is_none() || span.source.parsed_path.file_kind == FileKind::SuiteOutput;
        may_repeat && known.iter().any(|known| Some(&*known.finding.cause) == cause && !known.tests.is_empty())
    };
    defects
        .filter(|(span, found)| {
            best_patterns[&(&span.source.path, found.cause())] == found.pattern_id && !only_repeats(span, found.cause())
        })
        .filter_map(|(span, _)| Some(log_matches::candidate(run, span)?.diagnosis))
        .collect()
}

/// The panics that ended a container outside `kube-system`, and that no diagnosis shows yet.
fn crashes(run: &Run<'_>, known: &[Diagnosis]) -> Vec<Diagnosis> {
    let mut crashes = Vec::new();
    for file in &run.parsed.error_logs {
        let Some(pod) = file.log.pod.as_ref().filter(|pod| pod.namespace != "kube-system") else { continue };
        for error in &file.log.errors {
            // Some programs panic on purpose, to stop when they lose their lease.
            let is_panic = error.exit == Some(Exit::Process)
                && error.message.starts_with("panic: ")
                && find_lost_lease_line(&error.message).is_none();
            let is_shown =
                |known: &Diagnosis| known.finding.evidence.iter().any(|item| item.message.contains(&error.message));
            if is_panic && !known.iter().any(is_shown) {
                let link = Link {
                    time: error.first,
                    message: error.message.clone(),
                    object_ref: Some(pod.pod_ref()),
                    log: Some(file.source.at(error.line)),
                };
                let summary = sentence(&format!("A container of Pod {pod} exits: {}", error.message));
                let finding = Finding::new(&CONTROLLER_PANIC, pod.pod_ref(), summary);
                let finding = Finding {
                    chain: vec![link],
                    signature: error_signature(&error.message),
                    source: EvidenceSource::LogPattern,
                    ..finding
                };
                crashes.push(Diagnosis::new(&run.clusters.id(file.source.parsed_path.cluster.as_deref()), finding));
            }
        }
    }
    crashes
}

pub(super) fn leftover_containers(run: &Run<'_>) -> Option<Candidate> {
    let containers = &run.parsed.leftover_containers;
    let first = containers.first()?;
    let link = |LeftoverContainer { name, log }: &LeftoverContainer| {
        let of_spec = spec_of(run, name).map(|spec| format!(". It is from the test {spec}")).unwrap_or_default();
        Link {
            message: format!("Container {name} is still running{of_spec}"),
            log: Some(log.clone()),
            ..Link::default()
        }
    };
    let names = list(containers.iter().map(|container| &container.name));
    let summary = format!("The suite left {} running: {names}.", count(containers.len(), "container"));
    let finding = Finding::new(&CONTAINERS_LEFT_RUNNING, ObjectRef::new("", "Container", "", &first.name), summary);
    let finding =
        Finding { chain: containers.iter().map(link).collect(), source: EvidenceSource::LogPattern, ..finding };
    Some(Candidate::new(Diagnosis::new(&run.clusters.id(None), finding), Vec::new()))
}

/// A container's name starts with its cluster's, so the spec is the one that prints the longest start of it.
fn spec_of<'a>(run: &Run<'a>, container: &str) -> Option<&'a str> {
    let starts = std::iter::once(container).chain(container.rmatch_indices('-').map(|(dash, _)| &container[..dash]));
    let mut printers = starts.filter(|start| start.contains('-')).map(|start| {
        run.parsed
            .tests
            .iter()
            .filter(|test| test.possible_object_names().any(|name| name == start))
            .collect::<Vec<_>>()
    });
    match printers.find(|tests| !tests.is_empty())?[..] {
        [only] => Some(&only.name),
        _ => None,
    }
}
