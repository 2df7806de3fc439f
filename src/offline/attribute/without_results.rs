//! Diagnoses a log, a dump or pasted text, where no test results say what failed. It reports every fault, and the errors that no
//! fault explains.
//!
//! Undetermined is the cause that deflake reports when the evidence shows no known one. A hint is a match span whose log pattern
//! points to a cause, however weakly.

use std::collections::{BTreeSet, HashSet};

use jiff::SignedDuration;

use super::candidate::{Candidate, FaultStatus};
use super::log_matches::{self, lasted_longer_than};
use super::profile::FailureDetails;
use super::run::Run;
use super::symptoms;
use super::whole_run::{WholeRun, investigate_all};
use super::with_results::Explained;
use crate::api::{EvidenceItem, EvidenceKind};
use crate::offline::parse::{FileKind, MatchSpan};

use crate::rules::precedence::without_repeats;
use crate::rules::{
    Diagnosis, EffectKind, EvidenceSource, Finding, RuleSet, candidates_for, causal_steps, causes_faults_on_purpose,
    is_deliberate,
};

/// Every log has transient errors, so an error in a file that the user did not name counts only if it lasted this long.
const PERSISTENT: SignedDuration = SignedDuration::from_secs(60);
/// How many error lines an Undetermined diagnosis quotes, and how many of those may be hints.
const MAX_QUOTED: usize = 6;
const MAX_QUOTED_HINTS: usize = 3;

pub(super) fn explain(
    run: &Run<'_>,
    mut candidates: Vec<Candidate>,
    rules: &RuleSet,
    gaps: &mut Vec<String>,
) -> Explained {
    gaps.extend(states_within_grace(&candidates));
    candidates.retain(|candidate| {
        let is_intended = candidate.source() == EvidenceSource::LogPattern
            && is_on_purpose(&candidate.clusters_and_namespaces, &candidate.effects);
        candidate.fault_status == FaultStatus::Fault && !is_intended
    });
    // The diagnoses from while deflake was watching the run come first, and keep their order.
    candidates
        .sort_by_cached_key(|candidate| (candidate.source() != EvidenceSource::Watched).then(|| candidate.rank()));
    let all: Vec<_> = candidates.iter().map(|candidate| &candidate.diagnosis).collect();
    let faults: Vec<_> = without_repeats(&all).into_iter().map(|index| &candidates[index]).collect();

    let mut diagnoses: Vec<_> =
        faults.iter().map(|fault| fault.diagnosis_with_supporting_logs(candidates.iter())).collect();
    let is_harmless = |fault: &Candidate| fault.has_known_cause() && fault.effects.is_empty();
    let nothing_can_have_failed_it = faults.iter().all(|fault| is_harmless(fault) || is_unrelated_stall(run, fault));
    if let Some(unexplained) = unexplained_errors(run, &candidates, &faults) {
        diagnoses.push(unexplained);
    } else if run.parsed.failed_outside_tests() && nothing_can_have_failed_it {
        diagnoses.push(unexplained_job_failure(run));
    }
    let details = add_evidence(run, rules, &mut diagnoses).into_iter().collect();
    Explained { diagnoses, tests: Vec::new(), details }
}

/// Whether it is a stall that deflake saw during the run, and the command's own errors do not name it.
fn is_unrelated_stall(run: &Run<'_>, fault: &Candidate) -> bool {
    let subject = &fault.finding().subject;
    let mut errors = run.parsed.command_outputs.iter().flat_map(|output| &output.decisive_lines).peekable();
    !fault.has_known_cause()
        && fault.source() == EvidenceSource::Watched
        && errors.peek().is_some()
        && !errors.any(|line| line.message.contains(&subject.name))
}

/// Gives the evidence to the diagnosis with no known cause, or else to the first. If there is none, the evidence may call for one.
fn add_evidence(run: &Run<'_>, rules: &RuleSet, diagnoses: &mut Vec<Diagnosis>) -> Option<(String, FailureDetails)> {
    let WholeRun { found, step, shows_a_failure } = investigate_all(run, rules);
    if let Some(first) = found.evidence().first().filter(|_| shows_a_failure && diagnoses.is_empty()) {
        let file = first.source.as_ref().and_then(|log| log.path.rsplit('/').next()).unwrap_or_default();
        let subject = first.object.clone().unwrap_or_else(|| log_matches::file_subject(file));
        let mut finding = symptoms::undetermined(subject, &[], &[]);
        finding.chain.push(first.item().to_link());
        diagnoses.push(Diagnosis::new(&run.clusters.id(None), finding));
    }
    let not_saved = diagnoses.iter_mut().filter(|diagnosis| diagnosis.finding.source != EvidenceSource::Watched);
    let Diagnosis { name, finding, .. } = not_saved.min_by_key(|diagnosis| diagnosis.finding.has_known_cause())?;
    let details = FailureDetails::new(finding.clone(), found);
    finding.explain_by(&details.investigation, rules);
    finding.evidence.extend(step.map(|step| EvidenceItem::new(EvidenceKind::Step, step)));
    Some((name.clone(), details))
}

/// Returns a gap for each state that was still within its grace period when the evidence ended, and so may have been about to
/// clear.
fn states_within_grace(candidates: &[Candidate]) -> Vec<String> {
    let faults: BTreeSet<_> =
        candidates.iter().filter(|it| it.fault_status == FaultStatus::Fault).map(Candidate::cause).collect();
    let states = candidates
        .iter()
        .filter(|it| it.fault_status == FaultStatus::WithinGrace && it.source() == EvidenceSource::ObjectState);
    let unresolved = states.filter(|it| it.ended.is_none() && !faults.contains(it.cause()));
    unresolved
        .map(|it| format!("Still within its grace period when the evidence ends: {}", it.finding().summary))
        .collect()
}

/// Whether one of these clusters or namespaces belongs to a spec that causes such a fault deliberately.
fn is_on_purpose(clusters_and_namespaces: &[String], effects: &[EffectKind]) -> bool {
    clusters_and_namespaces.iter().any(|name| is_deliberate(name, effects))
}

/// One Undetermined diagnosis for the symptoms that none of the faults explains or, if there is no fault, for the hints.
fn unexplained_errors(run: &Run<'_>, candidates: &[Candidate], faults: &[&Candidate]) -> Option<Diagnosis> {
    let links = candidates.iter().flat_map(|candidate| &candidate.finding().chain);
    let cited: HashSet<_> = links.filter_map(|link| link.log.as_ref()).collect();
    let is_unexplained_symptom = |span: &&MatchSpan| {
        let Some(effects) = symptoms::effects_of(span) else { return false };
        is_lasting_symptom(run, span, effects)
            && faults.iter().all(|fault| causal_steps(&fault.effects, effects).is_none())
            && !cited.contains(&span.source.at(span.line))
    };
    let symptoms = symptoms::root_symptoms(run.parsed.match_spans.iter().filter(is_unexplained_symptom));
    if symptoms.is_empty() && !faults.is_empty() {
        return None;
    }
    let hints = hints(run, &symptoms, faults);
    let first = symptoms.first().or(hints.first())?;

    let subject = symptoms::webhook_service_in(first).unwrap_or_else(|| log_matches::subject(first));
    let mut finding = symptoms::undetermined(subject, &symptoms, &hints);
    let quoted = hints.iter().take(MAX_QUOTED_HINTS).chain(&symptoms);
    finding.chain = quoted.filter_map(|span| log_matches::link(span)).take(MAX_QUOTED).collect();
    finding.chain.dedup_by(|a, b| a.log == b.log);
    let cluster = first.mentions.cluster.as_deref().or(first.source.parsed_path.cluster.as_deref());
    Some(Diagnosis::new(&run.clusters.id(cluster), finding))
}

fn is_lasting_symptom(run: &Run<'_>, span: &MatchSpan, effects: &[EffectKind]) -> bool {
    let Some(found) = span.pattern_match() else { return false };
    if is_on_purpose(&run.clusters_and_namespaces_of(span), effects) {
        return false;
    }
    // A command's output ends when the command fails, so its error need not persist.
    let path = &span.source.parsed_path;
    let is_command_output = path.file_kind == FileKind::SuiteOutput
        || (path.names_no_cluster_node_or_pod() && span.mentions.object.is_none());
    if span.source.named_by_user || is_command_output {
        return lasted_longer_than(span, found.normal_for(), run);
    }
    persists(run, span, found.normal_for())
}

fn persists(run: &Run<'_>, span: &MatchSpan, normal_for: SignedDuration) -> bool {
    span.ongoing && lasted_longer_than(span, normal_for.max(PERSISTENT), run)
}

/// One span for each cause that an error points to, other than the causes of the faults.
fn hints<'a>(run: &Run<'a>, symptoms: &[&MatchSpan], faults: &[&Candidate]) -> Vec<&'a MatchSpan> {
    let possible = candidates_for(&symptoms::combined_effects(symptoms));
    let mut hints: Vec<&MatchSpan> = Vec::new();
    for span in &run.parsed.match_spans {
        let Some(found) = span.pattern_match() else { continue };
        let Some(cause) = found.cause() else { continue };
        let was_singled_out = span.source.named_by_user && (span.quoted || span.ongoing);
        let counts = if symptoms.is_empty() {
            // With no symptom beside it, a hint must itself look like a failure.
            let may_be_on_purpose =
                || run.clusters_and_namespaces_of(span).iter().any(|name| causes_faults_on_purpose(name));
            !span.is_info_level
                && (was_singled_out || (persists(run, span, found.normal_for()) && !may_be_on_purpose()))
        } else {
            was_singled_out
                || (possible.iter().any(|name| name == cause) && lasted_longer_than(span, found.normal_for(), run))
        };
        let is_known = || {
            hints.iter().any(|known| symptoms::hinted_cause(known) == Some(cause))
                || faults.iter().any(|fault| fault.cause() == cause)
        };
        if counts && !is_known() {
            hints.push(span);
        }
    }
    // An error that healthy runs never print says more than one that they print for a while.
    hints.sort_by_key(|hint| hint.pattern_match().map(crate::rules::PatternMatch::normal_for));
    hints
}

/// The run is known to have failed, and nothing that was found can have failed it.
fn unexplained_job_failure(run: &Run<'_>) -> Diagnosis {
    let summary = "The job failed outside any test.".into();
    let advice = "The output before these lines shows what the job was doing.";
    let job_log = run.parsed.command_outputs.iter().find_map(|output| output.decisive_lines.first()?.log.as_ref());
    let file = job_log.and_then(|log| log.path.rsplit('/').next()).unwrap_or("build-log.txt");
    let mut finding = Finding::undetermined(log_matches::file_subject(file), summary, advice);
    finding.chain.clone_from(&run.parsed.run_failures);
    Diagnosis::new(&run.clusters.id(None), finding)
}
