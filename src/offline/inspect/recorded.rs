//! What a recording says of the objects of one name: each change of state, and their Warning Events.

use std::collections::{BTreeMap, BTreeSet};

use super::{Entry, EntryKind};
use crate::api::{LogRef, ObjectRef};
use crate::facts::{ClusterId, ClusterUpdate, ObjectView, Observation, Update, WatchEvent, World};
use crate::util::text::list;

type About = Vec<(ObjectRef, Entry)>;

/// Returns the states and the Events.
pub(super) fn read(observations: Vec<(LogRef, Observation)>, name: &str) -> (About, About) {
    let (mut world, mut states, mut events) = (World::default(), About::new(), BTreeMap::new());
    let mut crds = BTreeSet::new();
    let mut latest: BTreeMap<(ClusterId, ObjectRef), String> = BTreeMap::new();
    for (source, observation) in observations {
        let time = observation.time;
        let Update::Cluster(id, update) = &observation.update else { continue };
        if let ClusterUpdate::Events(WatchEvent::Apply(key, event)) = update {
            let entry = Entry::new(EntryKind::Event, Some(event.first), format!("Warning: {}", event.message), &source);
            let last = Some(event.last).filter(|last| *last != event.first);
            events.insert(
                (id.clone(), key.clone()),
                (event.object.clone(), Entry { count: event.count.max(1), last, ..entry }),
            );
            continue;
        }
        let id = id.clone();
        // Only the lines that name the object were read, so its cluster and its CRD have not been announced.
        if let ClusterUpdate::Capi(crd, _) = update {
            crds.insert(crd.clone());
        }
        world.clusters.entry(id.clone()).or_default();
        world.observe(Observation::of_cluster(time, &id, ClusterUpdate::CapiCrds(crds.clone())));
        world.observe(observation);
        let facts = &world.clusters[&id];
        let views = facts.namespaces().chain([""]).flat_map(|namespace| facts.objects_in(namespace));
        let mut now: BTreeMap<_, _> =
            views.filter(|view| view.object.name == name).map(|view| (view.object.clone(), state_of(&view))).collect();
        for (_, object) in latest.keys().filter(|(cluster, _)| *cluster == id) {
            now.entry(object.clone()).or_insert_with(|| "Gone".into());
        }
        for (object, state) in now {
            if latest.insert((id.clone(), object.clone()), state.clone()).as_ref() != Some(&state) {
                // After a move, two clusters have had the object.
                let has_moved = latest.keys().any(|(cluster, other)| *cluster != id && *other == object);
                let message = if has_moved { format!("In {id}: {state}") } else { state };
                states.push((object, Entry::new(EntryKind::State, Some(time), message, &source)));
            }
        }
    }
    (states, events.into_values().collect())
}

pub(super) fn deleting<S: AsRef<str>>(finalizers: impl IntoIterator<Item = S>) -> String {
    match list(finalizers) {
        none if none.is_empty() => "Deleting".into(),
        finalizers => format!("Deleting, and held by finalizer {finalizers}"),
    }
}

pub(super) fn state_of(view: &ObjectView) -> String {
    let mut parts = Vec::from_iter(view.deleted.map(|_| deleting(&view.finalizers)));
    parts.extend(view.paused_by.iter().map(|by| format!("Paused by {by}")));
    parts.extend(view.extras.pull_failure.iter().map(|failure| format!("Cannot pull {}", failure.image.short())));
    parts.extend(
        view.extras
            .crash
            .iter()
            .map(|crash| format!("Container {} has exited, after {} restarts", crash.container, crash.restart_count)),
    );
    parts.extend(view.unready.iter().map(|unready| format!("Not ready: {}", unready.condition)));
    parts.extend(view.has_no_status.then(|| "It has no status".into()));
    if parts.is_empty() { "No condition reports a problem".into() } else { parts.join(". ") }
}
