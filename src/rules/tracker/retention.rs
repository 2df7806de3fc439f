//! Decides how long diagnoses are kept, and which to evict when the limit is reached. A diagnosis is evicted by deleting it, or by
//! folding it: merging it into one summary diagnosis for its cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::entry::Entry;
use crate::facts::ClusterId;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    /// A diagnosis is deleted this long after its fault was last seen.
    pub age: SignedDuration,
    /// The most diagnoses to keep. Those of the commonest cause are folded first, and records of repairs and denials are evicted last.
    pub limit: usize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: SignedDuration::from_hours(7 * 24), limit: 500 }
    }
}

/// The diagnoses that can be folded together: those of one cause that one cluster stores.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Group {
    /// The cluster that stores the diagnoses' objects.
    pub store: ClusterId,
    pub cause: String,
}

/// One step towards making room for a new diagnosis.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Eviction {
    /// Fold the named diagnosis into its group's summary.
    Fold(String),
    Delete(String),
    /// The new diagnosis joins its group's summary instead.
    FoldTheNewOne,
    /// Nothing can be evicted, so the new diagnosis has to wait.
    Refuse,
}

/// Chooses the next eviction to make room for a new diagnosis in `group`. `has_action` says that the new diagnosis records a denial
/// or proposes a repair, which gives it priority.
pub(super) fn next_eviction(entries: &BTreeMap<String, Entry>, group: &Group, has_action: bool) -> Eviction {
    let has_summary = entries.values().any(|entry| entry.is_summary() && entry.group() == *group);
    let name = |entry: &Entry| entry.diagnosis.name.clone();
    let ordinary = || entries.values().filter(|entry| !entry.has_acted() && !entry.awaits_repair());
    let closed_records = || entries.values().filter(|entry| entry.has_acted() && !entry.is_active());

    // Folding the cause with the most diagnoses loses the least information, so that comes first.
    let new_group = if has_action { None } else { Some(group) };
    if let Some((largest, candidate)) = largest_group(entries, ordinary(), new_group) {
        let Some(entry) = candidate else { return Eviction::FoldTheNewOne };
        // An active diagnosis is not folded to make room for another of its own group, if that one can join the summary instead.
        if new_group == Some(&largest) && has_summary && entry.is_active() {
            return Eviction::FoldTheNewOne;
        }
        return Eviction::Fold(name(entry));
    }
    if let Some(entry) = first_to_evict(ordinary().filter(|entry| has_action || !entry.is_active())) {
        return Eviction::Delete(name(entry));
    }
    // Only records of denials and repairs are left. A summary keeps the latest of them.
    if let Some((_, Some(entry))) = largest_group(entries, closed_records(), None) {
        return Eviction::Fold(name(entry));
    }
    match first_to_evict(closed_records()) {
        Some(entry) if has_action => Eviction::Delete(name(entry)),
        _ if has_summary => Eviction::FoldTheNewOne,
        _ => Eviction::Refuse,
    }
}

/// The group with the most diagnoses that could be folded, and the first of them to fold. Returns `None` if no group has two diagnoses to
/// merge.
fn largest_group<'a>(
    entries: &BTreeMap<String, Entry>,
    candidates: impl Iterator<Item = &'a Entry>,
    new_group: Option<&Group>,
) -> Option<(Group, Option<&'a Entry>)> {
    let mut groups: BTreeMap<Group, Vec<&Entry>> = BTreeMap::new();
    if let Some(group) = new_group {
        groups.insert(group.clone(), Vec::new());
    }
    for entry in candidates.filter(|entry| !entry.is_summary()) {
        groups.entry(entry.group()).or_default().push(entry);
    }
    let summarised: Vec<_> = entries.values().filter(|entry| entry.is_summary()).map(Entry::group).collect();
    let size = |(group, members): &(Group, Vec<&Entry>)| {
        members.len() + usize::from(new_group == Some(group)) + usize::from(summarised.contains(group))
    };
    let (group, members) = groups.into_iter().filter(|group| size(group) >= 2).max_by_key(size)?;
    Some((group, first_to_evict(members.into_iter())))
}

/// The inactive diagnosis whose fault was seen longest ago or, if all are active, the newest.
fn first_to_evict<'a>(entries: impl Iterator<Item = &'a Entry>) -> Option<&'a Entry> {
    entries.max_by_key(|entry| {
        let history = &entry.diagnosis.history;
        if entry.is_active() { (None, history.first_seen) } else { (Some(Reverse(history.last_seen)), None) }
    })
}
