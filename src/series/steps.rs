//! Turns the writes of a run into steps: each has the party that made it, and a trigger that selects it in the next run.

use std::collections::{BTreeMap, BTreeSet};

use crate::plan::{Trigger, Verb, Write};

/// The count of a later match differs too much from run to run.
const MAX_NTH: usize = 6;
/// The effect of a field that sums up others, and that a controller works out anew each time.
pub(super) const SUMMARY: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Party {
    Command,
    Controller,
    Kubernetes,
}

#[derive(Debug)]
pub(super) struct Step<'a> {
    pub write: &'a Write,
    pub party: Party,
    /// `None` if no trigger can be trusted to select this write.
    pub when: Option<Trigger>,
    /// How many writes the command has made by now.
    pub stage: usize,
    /// How many writes this object has had before.
    pub revision: usize,
}

impl Step<'_> {
    /// The greatest effect among the fields that it changes.
    pub fn effect(&self) -> u64 {
        self.write.changes.iter().map(|field| effect_of(Some(field))).max().unwrap_or(effect_of(None))
    }

    pub fn has_the_writer_of(&self, other: &Self) -> bool {
        (&self.write.user, self.party) == (&other.write.user, other.party)
    }
}

/// It leaves out the updates that change nothing.
pub(super) fn steps(writes: &[Write]) -> Vec<Step<'_>> {
    let of_controllers: BTreeSet<_> =
        writes.iter().filter(|it| !it.is_by_an_administrator()).filter_map(|it| it.manager.as_ref()).collect();
    let (mut matches, mut revisions, mut parties) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    let (mut steps, mut stage) = (Vec::new(), 0);
    for write in writes.iter().filter(|write| write.verb != Verb::Update || !write.changes.is_empty()) {
        // Controllers reach a workload cluster as its administrator, under the field manager that they use everywhere. A deletion names
        // no manager, so it is put down to whoever last wrote the object as that user.
        let earlier = parties.entry((&write.user, write.object())).or_insert(Party::Command);
        *earlier = match &write.manager {
            _ if is_by_kubernetes(write) => Party::Kubernetes,
            _ if !write.is_by_an_administrator() => Party::Controller,
            Some(manager) if of_controllers.contains(manager) => Party::Controller,
            Some(_) => Party::Command,
            None => *earlier,
        };
        stage += usize::from(*earlier == Party::Command);
        let revision = revisions.entry(write.object()).and_modify(|count| *count += 1).or_insert(0);
        steps.push(Step { write, party: *earlier, when: aim(write, &mut matches), stage, revision: *revision });
    }
    steps
}

/// kube-controller-manager can have an administrator's credentials, and only its field manager then tells it from the command.
fn is_by_kubernetes(write: &Write) -> bool {
    write.user.starts_with("system:")
        || write.manager.as_ref().is_some_and(|manager| manager.starts_with("kube-"))
        || write.service_account().is_some_and(|(namespace, _)| namespace == "kube-system")
}

/// Counts the write for each trigger that matches it, and returns the one that has matched least. It leaves out the names, which differ
/// from run to run.
fn aim(write: &Write, matches: &mut BTreeMap<Trigger, usize>) -> Option<Trigger> {
    let user = if write.user.starts_with("system:node:") { "system:node:*" } else { &write.user };
    let mut fields: Vec<_> = write.changes.iter().map(|field| Some(field.clone())).collect();
    fields.sort_by_key(|field| std::cmp::Reverse(effect_of(field.as_deref())));
    fields.extend(write.changes.is_empty().then_some(None));
    let mut aimed = Vec::new();
    for changes in fields {
        for deleting in write.deleting.then_some(Some(true)).into_iter().chain([None]) {
            let trigger = Trigger {
                user: Some(user.into()),
                verb: Some(write.verb),
                kind: Some(write.kind.clone()),
                changes: changes.clone(),
                deleting,
                cluster: Some(write.cluster),
                ..Trigger::default()
            };
            let nth = *matches.entry(trigger.clone()).and_modify(|count| *count += 1).or_insert(1);
            aimed.push((nth, trigger));
        }
    }
    let (nth, trigger) = aimed.into_iter().min_by_key(|(nth, _)| *nth)?;
    (nth <= MAX_NTH).then_some(Trigger { nth: (nth > 1).then_some(nth), ..trigger })
}

/// How surely another party acts on a change to this field, or on a creation or a deletion, from 1 to 10.
pub(super) fn effect_of(field: Option<&str>) -> u64 {
    match field {
        None | Some("metadata.finalizers" | "metadata.ownerReferences") => 10,
        Some(field) if field.starts_with("spec") => 8,
        Some("status.conditions" | "status.observedGeneration" | "status.v1beta2" | "status.deprecated") => SUMMARY,
        Some(_) => 6,
    }
}
