//! What clusterctl's log and a controller's show together. Each line alone is part of any healthy run.

use std::collections::BTreeMap;

use super::lead::{Basis, Context, Lead, Weight};
use crate::api::{Confidence, Link, ObjectRef};
use crate::artifacts::Mark;
use crate::facts::Deed;
use crate::rules::{EffectKind, Finding, MOVE_ORDER_VIOLATED, PAUSE_VIOLATED, capd_pause_bug};

const BINDING: &str = "ClusterResourceSetBinding";

pub(super) fn leads(context: &Context<'_>) -> Vec<Lead> {
    let mut steps: BTreeMap<&Deed, Vec<&Mark>> = BTreeMap::new();
    for mark in &context.evidence.marks {
        steps.entry(&mark.deed).or_default().push(mark);
    }
    let logged = |deed: Deed| steps.get(&deed).cloned().unwrap_or_default();
    let ends = logged(Deed::EndsMove);
    let lead = |mark: &Mark| match &mark.deed {
        Deed::Destroys(machine) | Deed::DestroysPoolMachine(machine) => {
            Some(destruction(context, mark, machine, &logged(Deed::Moves(machine.clone())), &ends))
        }
        Deed::DropsBinding(name) => {
            let created = logged(Deed::Creates(BINDING.into(), name.clone()));
            let arrivals = logged(Deed::Creates("Cluster".into(), name.clone()));
            let is_in_log_of = |first: &Mark, other: &&Mark| other.source.path == first.source.path;
            let early = created.into_iter().find(|first| {
                // The binding's controller runs in the target, and the move's log lies under the source.
                first.source.place.cluster != mark.source.place.cluster
                    && !arrivals.iter().any(|arrival| is_in_log_of(first, arrival) && arrival.line < first.line)
            })?;
            Some(lost_binding(context, mark, name, early, ends.iter().any(|end| is_in_log_of(early, end))))
        }
        _ => None,
    };
    context.evidence.marks.iter().filter_map(lead).collect()
}

fn link(mark: &Mark, message: String) -> Link {
    Link { time: mark.time, message, object_ref: None, log: Some(mark.source.at(mark.line)) }
}

fn lead(context: &Context<'_>, mark: &Mark, finding: Finding) -> Lead {
    let finding = Finding { confidence: Confidence::Likely, ..finding };
    let id = context.id(mark.about.cluster.as_deref().or(mark.source.place.cluster.as_deref()));
    let mut lead = Lead::new(&id, finding, Basis::State, context.names(&mark.about, &mark.source.place));
    (lead.first, lead.weight) = (mark.time, Weight::During(EffectKind::MoveBroken));
    lead
}

/// A machine that has left a management cluster, and has not come back, is not that cluster's to destroy.
fn destruction(context: &Context<'_>, mark: &Mark, machine: &str, moves: &[&Mark], ends: &[&Mark]) -> Lead {
    let is_from_here =
        |step: &&&Mark| step.source.place.cluster.is_some() && step.source.place.cluster == mark.source.place.cluster;
    let departure = moves.iter().find(is_from_here);
    let chain =
        departure.map(|step| link(step, format!("clusterctl deletes machine {machine} from the paused source")));
    let chain = chain.into_iter().chain([link(mark, format!("CAPD deletes the container of machine {machine}"))]);
    let summary =
        format!("The infrastructure provider destroyed machine {machine} while its Cluster was paused for a move.");
    let finding = Finding {
        chain: chain.collect(),
        references: Some(capd_pause_bug(matches!(mark.deed, Deed::DestroysPoolMachine(_)))),
        is_fixed_upstream: true,
        ..Finding::new(&PAUSE_VIOLATED, ObjectRef::node(machine), summary)
    };
    let mut lead = lead(context, mark, finding);
    let has_left = departure.is_some_and(|step| ends.iter().any(|end| end.source.path == step.source.path));
    if has_left && moves.iter().all(|step| is_from_here(&step)) {
        lead.weight = Weight::Fault;
    }
    lead
}

/// The controller logs the same words after an ordinary deletion, so the move must have failed too.
fn lost_binding(context: &Context<'_>, mark: &Mark, name: &str, created: &Mark, move_ended: bool) -> Lead {
    let namespace = mark.about.namespace.as_deref().unwrap_or_default();
    let binding = ObjectRef::new("addons.cluster.x-k8s.io", BINDING, namespace, name);
    let summary =
        format!("A move created {binding} ahead of its Cluster, so the core controller took it for an orphan.");
    let chain = vec![
        link(created, "clusterctl creates the binding, and has not created its Cluster yet".into()),
        link(mark, "The core controller deletes the binding, because it cannot find the Cluster".into()),
    ];
    let mut lead = lead(
        context,
        mark,
        Finding { chain, is_fixed_upstream: true, ..Finding::new(&MOVE_ORDER_VIOLATED, binding, summary) },
    );
    if !move_ended {
        lead.weight = Weight::Fault;
    }
    lead
}
