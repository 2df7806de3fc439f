//! What clusterctl's log and a controller's show together. Each line alone is part of any healthy run.

use std::collections::BTreeMap;

use super::lead::{Basis, Context, Lead, Weight};
use crate::api::{Confidence, Link, ObjectRef};
use crate::offline::parse::LogEvent;
use crate::offline::parse::LogEventKind;
use crate::rules::{EffectKind, Finding, MOVE_ORDER_VIOLATED, PAUSE_VIOLATED, capd_pause_bug};

const BINDING: &str = "ClusterResourceSetBinding";

pub(super) fn leads(context: &Context<'_>) -> Vec<Lead> {
    let mut steps: BTreeMap<&LogEventKind, Vec<&LogEvent>> = BTreeMap::new();
    for event in &context.evidence.log_events {
        steps.entry(&event.kind).or_default().push(event);
    }
    let logged = |kind: LogEventKind| steps.get(&kind).cloned().unwrap_or_default();
    let ends = logged(LogEventKind::EndsMove);
    let lead = |event: &LogEvent| match &event.kind {
        LogEventKind::Destroys(machine) | LogEventKind::DestroysPoolMachine(machine) => {
            Some(destruction(context, event, machine, &logged(LogEventKind::Moves(machine.clone())), &ends))
        }
        LogEventKind::DropsBinding(name) => {
            let created = logged(LogEventKind::Creates(BINDING.into(), name.clone()));
            let arrivals = logged(LogEventKind::Creates("Cluster".into(), name.clone()));
            let is_in_log_of = |first: &LogEvent, other: &&LogEvent| other.source.path == first.source.path;
            let early = created.into_iter().find(|first| {
                // The binding's controller runs in the target, and the move's log lies under the source.
                first.source.parsed_path.cluster != event.source.parsed_path.cluster
                    && !arrivals.iter().any(|arrival| is_in_log_of(first, arrival) && arrival.line < first.line)
            })?;
            Some(lost_binding(context, event, name, early, ends.iter().any(|end| is_in_log_of(early, end))))
        }
        _ => None,
    };
    context.evidence.log_events.iter().filter_map(lead).collect()
}

fn link(event: &LogEvent, message: String) -> Link {
    Link { time: event.time, message, object_ref: None, log: Some(event.source.at(event.line)) }
}

fn lead(context: &Context<'_>, event: &LogEvent, finding: Finding) -> Lead {
    let finding = Finding { confidence: Confidence::Likely, ..finding };
    let id = context.id(event.about.cluster.as_deref().or(event.source.parsed_path.cluster.as_deref()));
    let mut lead = Lead::new(&id, finding, Basis::State, context.names(&event.about, &event.source.parsed_path));
    (lead.first, lead.weight) = (event.time, Weight::During(EffectKind::MoveBroken));
    lead
}

/// A machine that has left a management cluster, and has not come back, is not that cluster's to destroy.
fn destruction(
    context: &Context<'_>,
    event: &LogEvent,
    machine: &str,
    moves: &[&LogEvent],
    ends: &[&LogEvent],
) -> Lead {
    let is_from_here = |step: &&&LogEvent| {
        step.source.parsed_path.cluster.is_some() && step.source.parsed_path.cluster == event.source.parsed_path.cluster
    };
    let departure = moves.iter().find(is_from_here);
    let chain =
        departure.map(|step| link(step, format!("clusterctl deletes machine {machine} from the paused source")));
    let chain = chain.into_iter().chain([link(event, format!("CAPD deletes the container of machine {machine}"))]);
    let summary =
        format!("The infrastructure provider destroyed machine {machine} while its Cluster was paused for a move.");
    let finding = Finding {
        chain: chain.collect(),
        references: Some(capd_pause_bug(matches!(event.kind, LogEventKind::DestroysPoolMachine(_)))),
        is_fixed_upstream: true,
        ..Finding::new(&PAUSE_VIOLATED, ObjectRef::node(machine), summary)
    };
    let mut lead = lead(context, event, finding);
    let has_left = departure.is_some_and(|step| ends.iter().any(|end| end.source.path == step.source.path));
    if has_left && moves.iter().all(|step| is_from_here(&step)) {
        lead.weight = Weight::Fault;
    }
    lead
}

/// The controller logs the same words after an ordinary deletion, so the move must have failed too.
fn lost_binding(context: &Context<'_>, event: &LogEvent, name: &str, created: &LogEvent, move_ended: bool) -> Lead {
    let namespace = event.about.namespace.as_deref().unwrap_or_default();
    let binding = ObjectRef::new("addons.cluster.x-k8s.io", BINDING, namespace, name);
    let summary =
        format!("A move created {binding} ahead of its Cluster, so the core controller took it for an orphan.");
    let chain = vec![
        link(created, "clusterctl creates the binding, and has not created its Cluster yet".into()),
        link(event, "The core controller deletes the binding, because it cannot find the Cluster".into()),
    ];
    let mut lead = lead(
        context,
        event,
        Finding { chain, is_fixed_upstream: true, ..Finding::new(&MOVE_ORDER_VIOLATED, binding, summary) },
    );
    if !move_ended {
        lead.weight = Weight::Fault;
    }
    lead
}
