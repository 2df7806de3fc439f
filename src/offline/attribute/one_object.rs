//! Investigates one object at a moment that a user chose, for `deflake inspect --at`.

use std::sync::Arc;

use jiff::Timestamp;

use super::investigations::add_recorded;
use super::moments;
use super::run::{NamedError, Run};
use crate::api::ObjectRef;
use crate::facts::World;
use crate::offline::parse::{DumpPhase, ParsedArtifacts};
use crate::offline::replay::replay;
use crate::rules::RuleSet;
use crate::rules::investigation::{Investigation, Question, Sources, investigate};

/// `None` if no recording covers the moment, unless the object was by then as it was dumped.
pub(crate) fn investigate_at(
    mut parsed: ParsedArtifacts,
    object: &ObjectRef,
    time: Timestamp,
    is_as_dumped: bool,
    rules: &Arc<RuleSet>,
) -> Option<Investigation> {
    let objects = std::mem::take(&mut parsed.objects);
    let mut run = Run::new(&parsed, &objects);
    run.facts = replay(&parsed, objects, &run.clusters, run.end, rules).1;
    let errors = run.named_errors();

    let investigate_in = |world: Option<&World>| {
        let mut sources = Sources { errors: errors.iter().map(NamedError::logged).collect(), ..Sources::default() };
        if let Some(world) = world {
            add_recorded(&mut sources, world, &|_| true);
        } else {
            sources.described = &parsed.described;
            sources.clusters.extend(run.dumps(&[
                DumpPhase::AfterSpec,
                DumpPhase::DeletionTimedOut,
                DumpPhase::NotBySuite,
            ]));
        }
        let is_it = |other: &ObjectRef| (&other.kind, &other.name) == (&object.kind, &object.name);
        let holder = sources
            .clusters
            .iter()
            .find(|(_, facts)| facts.objects_in(&object.namespace).iter().any(|view| is_it(&view.object)));
        let root = Some((holder.and_then(|(place, _)| place.clone()), object.clone()));
        run.without_secrets(investigate(
            Question { root, end: Some(time), ..Question::default() },
            &sources,
            Vec::new(),
            rules,
        ))
    };
    let mut found = None;
    if let Some(recording) = parsed.recordings.iter().find(|it| (it.start..=it.end).contains(&time)) {
        moments::at_each(recording, vec![(time, ())], |(), world, _| found = Some(investigate_in(Some(world))));
    }
    found.or_else(|| is_as_dumped.then(|| investigate_in(None)))
}
