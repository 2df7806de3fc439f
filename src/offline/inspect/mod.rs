//! `deflake inspect`: one object's story from a finished run, in time order. docs/red-job.md describes its JSON.

mod dumped;
mod logged;
mod recorded;
mod selector;
mod text;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::selector::{Moment, ObjectName};
use crate::api::{EvidenceItem, LogRef, ObjectRef};
use crate::facts::{ObjectView, View};
use crate::offline::attribute::investigate_at;
use crate::offline::parse::{Input, ParsedArtifacts, Sighting, find_sightings};
use crate::rules::RuleSet;
use crate::util::text::{KnownSecrets, sanitize};

const MAX_MESSAGE: usize = 1024;

#[derive(Debug, Serialize)]
pub(crate) struct Story {
    object: ObjectRef,
    #[serde(skip_serializing_if = "Option::is_none")]
    at: Option<Snapshot>,
    entries: Vec<Entry>,
    /// What could not be read or told.
    gaps: Vec<String>,
}

#[derive(Debug, Serialize)]
struct Entry {
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
    kind: EntryKind,
    message: String,
    /// How many times its source says this, and when it last does.
    count: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    last: Option<Timestamp>,
    source: LogRef,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
enum EntryKind {
    State,
    Write,
    Event,
    Log,
}

/// The object at one moment.
#[derive(Debug, Serialize)]
struct Snapshot {
    time: Timestamp,
    state: String,
    /// From the object to the deepest one that held it up.
    path: Vec<ObjectRef>,
    evidence: Vec<EvidenceItem>,
}

impl Entry {
    fn new(kind: EntryKind, time: Option<Timestamp>, message: String, source: &LogRef) -> Self {
        Self { time, kind, message, count: 1, last: None, source: source.clone() }
    }
}

/// `parsed` is what a first reading of the inputs gave.
pub(crate) fn inspect(
    inputs: &[Input],
    parsed: ParsedArtifacts,
    wanted: &ObjectName,
    at: Option<Moment>,
    rules: &Arc<RuleSet>,
) -> Result<Story, String> {
    let (mut objects, mut observations, mut lines, mut gaps) =
        (Vec::new(), Vec::new(), Vec::new(), parsed.gaps.clone());
    for (source, sighting) in find_sightings(inputs, &wanted.name).map_err(|error| error.to_string())? {
        match sighting {
            Sighting::Dumped(object) => objects.push((source, object)),
            Sighting::Recorded(observation) => observations.push((source, *observation)),
            Sighting::Logged(line) => lines.push((source, line)),
            Sighting::Cut => gaps.push(format!(
                "{}: too many lines name it, so those from line {} on are left out",
                source.path, source.line
            )),
        }
    }
    let (states, events) = recorded::read(observations, &wanted.name);
    let known = objects
        .iter()
        .map(|(_, object)| dumped::subject_of(object))
        .chain(states.iter().chain(&events).map(|(object, _)| object.clone()));
    let object =
        wanted.choose_among(&known.filter(|object| object.name == wanted.name).collect(), !lines.is_empty())?;
    let is_it = |other: &ObjectRef| {
        (&other.kind, &other.namespace, &other.name) == (&object.kind, &object.namespace, &object.name)
    };

    let mut entries: Vec<_> =
        states.into_iter().chain(events).filter(|(about, _)| is_it(about)).map(|(_, entry)| entry).collect();
    // A recording has every state, and a dump only the last.
    let has_states = entries.iter().any(|entry| entry.kind == EntryKind::State);
    let dumps = objects.iter().filter(|(_, dump)| is_it(&dumped::subject_of(dump)));
    let mut dumped_state = dumps
        .clone()
        .find(|(_, dump)| dump["kind"] != "Event")
        .filter(|_| !has_states)
        .and_then(|(_, dump)| ObjectView::decode(dump))
        .map(|view| recorded::state_of(&view));
    entries.extend(
        dumps
            .flat_map(|(source, dump)| dumped::entries(dump, source))
            .filter(|it| !has_states || it.kind != EntryKind::State),
    );
    let anchor = entries
        .iter()
        .find_map(|entry| entry.time)
        .or(parsed.tests.iter().find_map(|test| test.start))
        .or(parsed.job.started);
    entries.extend(logged::entries(&lines, &object, anchor));

    let secrets = KnownSecrets::new(&parsed.secrets);
    let make_safe = |text: &mut String| {
        secrets.hide_in(text);
        *text = sanitize(text, MAX_MESSAGE);
    };
    entries.iter_mut().map(|entry| &mut entry.message).chain(&mut gaps).chain(&mut dumped_state).for_each(make_safe);
    entries.sort_by_key(|entry| (entry.time.is_none(), entry.time, entry.kind));
    // The suite dumps an object several times, and a node's journal repeats its services' logs.
    let mut told = BTreeSet::new();
    entries.retain(|entry| told.insert((entry.kind, entry.time.map(Timestamp::as_second), entry.message.clone())));

    let mut story = Story { object, at: None, entries, gaps };
    if let Some(moment) = at {
        story.narrow_to(
            moment.near(story.entries.iter().find_map(|entry| entry.time).or(anchor))?,
            dumped_state,
            parsed,
            rules,
        );
        story.at.iter_mut().flat_map(|at| &mut at.evidence).for_each(|item| make_safe(&mut item.message));
    }
    Ok(story)
}

impl Story {
    /// `dumped_state` is set if only dumps show the object.
    fn narrow_to(
        &mut self,
        time: Timestamp,
        dumped_state: Option<String>,
        parsed: ParsedArtifacts,
        rules: &Arc<RuleSet>,
    ) {
        let has_come = |entry: &Entry| entry.time.is_some_and(|its| its <= time);
        let states = || self.entries.iter().filter(|entry| entry.kind == EntryKind::State);
        let is_as_dumped = states().all(has_come);
        let state = match states().rfind(|entry| has_come(entry)) {
            Some(entry) => match dumped_state {
                Some(state) if is_as_dumped => state,
                Some(_) => format!("Its last known change was: {}", entry.message),
                None => entry.message.clone(),
            },
            None if is_as_dumped => "No state of it was saved".into(),
            None => "It is not known to exist yet".into(),
        };
        self.entries.retain(has_come);
        let found = investigate_at(parsed, &self.object, time, is_as_dumped, rules);
        if found.is_none() {
            self.gaps.push("No recording of `deflake run` covers this moment, and the dumps are from a later one, so the path is unknown".into());
        }
        let found = found.unwrap_or_default();
        self.at = Some(Snapshot { time, state, path: found.path().to_vec(), evidence: found.items() });
    }
}
