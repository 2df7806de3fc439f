//! How long diagnoses stay, and what makes room for a new one when there are too many.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::entry::Entry;
use crate::facts::ClusterId;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    /// Delete a diagnosis this long after its fault was last seen
    pub age: SignedDuration,
    /// Keep at most this many diagnoses; those of the commonest cause are folded into one, and repairs and denials go last
    pub limit: usize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: SignedDuration::from_hours(168), limit: 500 }
    }
}

/// The diagnoses that can be folded together: those of one cause that one cluster stores.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Group {
    pub store: ClusterId,
    pub cause: String,
}

/// One step towards room for a new diagnosis.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Eviction {
    /// Fold the named diagnosis into its group's summary.
    Fold(String),
    Delete(String),
    /// The new diagnosis joins its group's summary instead.
    FoldTheNewOne,
    Refuse,
}

/// The next step in a full store. `acts` says that the new diagnosis records a denial or calls for a repair.
pub(super) fn next_eviction(entries: &BTreeMap<String, Entry>, group: &Group, acts: bool) -> Eviction {
    let has_summary = entries.values().any(|entry| entry.is_summary() && entry.group() == *group);
    let name = |entry: &Entry| entry.diagnosis.name.clone();
    let ordinary = || entries.values().filter(|entry| !entry.has_acted() && !entry.awaits_repair());
    let closed_records = || entries.values().filter(|entry| entry.has_acted() && !entry.is_active());

    // First a storm, which loses the least by being folded.
    let newcomer = Some(group).filter(|_| !acts);
    if let Some((storm, first_to_go)) = largest_group(entries, ordinary(), newcomer) {
        let joins_it = newcomer == Some(&storm) && has_summary && first_to_go.is_none_or(Entry::is_active);
        return match first_to_go {
            Some(entry) if !joins_it => Eviction::Fold(name(entry)),
            _ => Eviction::FoldTheNewOne,
        };
    }
    if let Some(entry) = first_to_go(ordinary().filter(|entry| acts || !entry.is_active())) {
        return Eviction::Delete(name(entry));
    }
    // Only records of denials and repairs are left. A summary keeps the latest of them.
    if let Some((_, Some(entry))) = largest_group(entries, closed_records(), None) {
        return Eviction::Fold(name(entry));
    }
    match first_to_go(closed_records()) {
        Some(entry) if acts => Eviction::Delete(name(entry)),
        _ if has_summary => Eviction::FoldTheNewOne,
        _ => Eviction::Refuse,
    }
}

/// The group with the most of these diagnoses, if folding any group would save room, and the first of them to fold.
fn largest_group<'a>(
    entries: &BTreeMap<String, Entry>,
    candidates: impl Iterator<Item = &'a Entry>,
    newcomer: Option<&Group>,
) -> Option<(Group, Option<&'a Entry>)> {
    let mut groups: BTreeMap<Group, Vec<&Entry>> =
        newcomer.map(|group| (group.clone(), Vec::new())).into_iter().collect();
    for entry in candidates.filter(|entry| !entry.is_summary()) {
        groups.entry(entry.group()).or_default().push(entry);
    }
    let summarised: Vec<_> = entries.values().filter(|entry| entry.is_summary()).map(Entry::group).collect();
    let size = |(group, members): &(Group, Vec<&Entry>)| {
        members.len() + usize::from(newcomer == Some(group)) + usize::from(summarised.contains(group))
    };
    let (group, members) = groups.into_iter().filter(|group| size(group) >= 2).max_by_key(size)?;
    Some((group, first_to_go(members.into_iter())))
}

/// The one that closed longest ago or, if all are active, the newest.
fn first_to_go<'a>(entries: impl Iterator<Item = &'a Entry>) -> Option<&'a Entry> {
    entries.max_by_key(|entry| {
        let history = &entry.diagnosis.history;
        if entry.is_active() { (None, history.first_seen) } else { (Some(Reverse(history.last_seen)), None) }
    })
}
