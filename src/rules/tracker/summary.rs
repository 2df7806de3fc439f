//! When there are more diagnoses than `--max-diagnoses` allows, those of one cause are folded into one summary diagnosis.

use jiff::Timestamp;

use super::entry::Entry;
use super::retention::Group;
use crate::api::{ACTIVE, FOLDED_LABEL, Link, MAX_LINKS, ObjectRef};
use crate::rules::diagnosis::kebab_case;
use crate::rules::{Diagnosis, Finding, History, UNDETERMINED};
use crate::util::digest::sha256_hex;

const SUMMARY: &str = "More diagnoses of this cause than --max-diagnoses has room for are folded into this one. Its count is theirs, and its \
                       chain lists the first.";

pub(super) fn name(group: &Group) -> String {
    format!("{}-folded-{}", kebab_case(&group.cause), &sha256_hex(group.store.as_str())[..6])
}

/// A summary that counts nothing yet, with the advice of this member of the group.
pub(super) fn empty(group: &Group, member: &Finding) -> Entry {
    let finding = Finding {
        cause: member.cause.clone(),
        origin: member.origin,
        confidence: member.confidence,
        advice: member.advice.clone(),
        ..Finding::new(&UNDETERMINED, ObjectRef::new("", "List", "", "folded"), SUMMARY.into())
    };
    let mut diagnosis = Diagnosis {
        name: name(group),
        cluster: None,
        finding,
        history: History::default(),
        tests: Vec::new(),
        metadata: Box::default(),
    };
    diagnosis.mark(FOLDED_LABEL);
    Entry::new(diagnosis, group.store.clone())
}

/// Adds a diagnosis to the summary: its occurrences, its actions and, while the chain has room, its subject.
pub(super) fn fold(summary: &mut Entry, member: &Diagnosis, now: Timestamp) {
    let Diagnosis { finding, history, .. } = &mut summary.diagnosis;
    let first_seen = member.history.first_seen.unwrap_or(now);
    history.count = history.count.saturating_add(member.history.count.max(1));
    history.first_seen = Some(history.first_seen.map_or(first_seen, |known| known.min(first_seen)));
    history.last_seen = history.last_seen.max(member.history.last_seen.or(Some(now)));
    finding.confidence = finding.confidence.min(member.finding.confidence);
    if finding.chain.len() < MAX_LINKS {
        finding.chain.push(Link::new(first_seen, member.finding.subject.clone(), member.finding.summary.clone()));
    }
    if history.condition(ACTIVE).is_none() {
        summary.resolve(now);
    }
    for record in &member.history.remediations {
        summary.add_record(record.clone(), now);
    }
}

/// A summary is active while any fault that was folded into it is still there.
pub(super) fn set_active(summary: &mut Entry, is_active: bool, now: Timestamp) {
    if is_active {
        summary.open(now);
        summary.mark_seen(now);
    } else {
        summary.resolve(now);
    }
}
