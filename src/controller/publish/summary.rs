//! The diagnosis that stands for those of one cause that a full store has no room for.

use jiff::Timestamp;

use super::entry::Entry;
use super::retention::Group;
use crate::api::{ACTIVE, CLUSTER_LABEL, FOLDED_LABEL, FlakeDiagnosis, Link, MAX_LINKS, ObjectRef, Spec, Status};
use crate::rules::diagnosis::kebab_case;
use crate::util::digest::sha256_hex;

pub(super) fn name(group: &Group) -> String {
    format!("{}-folded-{}", kebab_case(&group.cause), &sha256_hex(group.store.as_str())[..6])
}

/// A summary that counts nothing yet, with the advice of this member of the group.
pub(super) fn empty(group: &Group, member: &FlakeDiagnosis) -> Entry {
    let spec = Spec { cause: group.cause.clone(), cluster: None, subject: ObjectRef::new("", "List", "", "folded") };
    let mut object = FlakeDiagnosis::new(&name(group), spec);
    let mut labels = member.metadata.labels.clone().unwrap_or_default();
    labels.remove(CLUSTER_LABEL);
    labels.insert(FOLDED_LABEL.into(), "true".into());
    object.metadata.labels = Some(labels);
    let Status { confidence, origin, advice, .. } = member.status().clone();
    object.status = Some(Status { confidence, origin, advice, ..Status::default() });
    Entry::new(object, group.store.clone())
}

/// Adds a diagnosis to the summary: its occurrences, its actions and, while the chain has room, its subject.
pub(super) fn fold(summary: &mut Entry, member: &FlakeDiagnosis, now: Timestamp) {
    let (folded, status) = (member.status(), summary.object.status_mut());
    let first_seen = folded.first_seen.unwrap_or(now);
    status.count = status.count.saturating_add(folded.count.max(1));
    status.first_seen = Some(status.first_seen.map_or(first_seen, |known| known.min(first_seen)));
    status.last_seen = status.last_seen.max(folded.last_seen.or(Some(now)));
    status.confidence = status.confidence.min(folded.confidence);
    status.summary = "More diagnoses of this cause than --max-diagnoses has room for are folded into this one. Its count is theirs, and its \
                      chain lists the first."
        .into();
    if status.chain.len() < MAX_LINKS {
        status.chain.push(Link::new(first_seen, member.spec.subject.clone(), folded.summary.clone()));
    }
    if status.condition(ACTIVE).is_none() {
        set_active(summary, false, now);
    }
    for record in &folded.remediations {
        summary.add_record(record.clone(), now);
    }
}

/// A summary is active while any fault that was folded into it is still there.
pub(super) fn set_active(summary: &mut Entry, is_active: bool, now: Timestamp) {
    if is_active {
        summary.object.status_mut().set_condition(ACTIVE, true, "FaultPresent", "The fault is still there", now);
        summary.touch(now);
    } else {
        summary.close("Resolved", "The fault is gone", now);
    }
}
