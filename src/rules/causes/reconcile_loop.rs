//! Finds objects that never settle, because one of their fields keeps being set back to its previous value.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use crate::api::{EvidenceItem, EvidenceKind, Link, ObjectRef, Origin};
use crate::facts::{FieldLoop, SETTLED_AFTER};
use crate::rules::{Cause, EffectKind, Finding, LogPattern, Rule, Scope};
use crate::util::text::{list, list_all};

pub(super) static RULE: Rule =
    Rule { causes: &[&RECONCILE_LOOP], check: Some(check), patterns: PATTERNS, ..Rule::EMPTY };

static RECONCILE_LOOP: Cause = Cause {
    name: "ReconcileLoop",
    origin: Some(Origin::Product),
    meaning: "Controllers keep rewriting an object, so its resourceVersion never settles.",
    evidence: "A field of a Cluster API object has been set back to its previous value 6 times over 20 s or, in the status, 20 times \
               over 60 s, with no pause of 20 s. In artifacts, a failed check of resourceVersions makes it a candidate.",
    action: "None. The diagnosis names the fields, and the field managers that write them.",
    advice: "If there are two field managers, make them agree on the value, or let only one of them set it. If there is one, it does not \
             compute the same value each time: look for a map's order, a timestamp, or a default that a webhook puts back.",
    references: &[
        ("https://github.com/kubernetes-sigs/cluster-api/issues/12334", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api/issues/13253", &[]),
    ],
    effects: &[EffectKind::Unsettled],
};

/// How often, and for how long, a field must have been set back.
const THRESHOLD: (usize, SignedDuration) = (6, SignedDuration::from_secs(20));
/// A condition can flap for a while in a healthy rollout.
const STATUS_THRESHOLD: (usize, SignedDuration) = (20, SignedDuration::from_secs(60));
const MAX_FIELDS: usize = 3;

const UNSTABLE_VERSIONS: &[&str] = &["versions didn't stay stable", "versions never became stable"];

// From Cluster API's test/framework. The check also fails if it starts before the Cluster has settled, so it does not name the cause.
static PATTERNS: &[LogPattern] = &[
    LogPattern::hints(&RECONCILE_LOOP, UNSTABLE_VERSIONS, "An object's resourceVersion kept changing"),
    LogPattern::symptom(
        &[EffectKind::Unsettled],
        UNSTABLE_VERSIONS,
        "An object's resourceVersion kept changing",
        "See who last wrote the object. If it changed only once or twice, the check began before the Cluster had settled. Under \
         `deflake run`, fields that keep changing back are named.",
    ),
];

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let mut by_object: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (object, field, writes) in scope.facts.capi.field_loops.iter() {
        let (count, duration) = if field.starts_with("status.") { STATUS_THRESHOLD } else { THRESHOLD };
        let goes_on = scope.now.duration_since(writes.last) < SETTLED_AFTER;
        if goes_on && writes.count >= count && writes.last.duration_since(writes.first) >= duration {
            by_object.entry(object).or_default().push((field, writes));
        }
    }
    by_object.into_iter().filter_map(|(object, fields)| finding(scope, object, &fields)).collect()
}

fn finding(scope: &Scope<'_>, object: &ObjectRef, fields: &[(&str, &FieldLoop)]) -> Option<Finding> {
    let view = scope.facts.capi.get(object)?;
    let summary =
        format!("{object} never settles: {} keeps changing back.", list(fields.iter().map(|(field, _)| field)));
    let mut finding = Finding::new(&RECONCILE_LOOP, object.clone(), summary);
    finding.cluster = (!view.cluster.is_empty()).then(|| scope.cluster_id(&view.cluster_key()));
    for (field, writes) in fields.iter().take(MAX_FIELDS) {
        let by = match writes.managers.len() {
            0 => String::new(),
            1 => format!(", by field manager {}", list_all(&writes.managers)),
            _ => format!(", by field managers {}", list_all(&writes.managers)),
        };
        let link = Link::new(writes.first, object.clone(), format!("{field} of {object} is set back and forth{by}"));
        finding.evidence.push(EvidenceItem::new(EvidenceKind::Change, link.clone()).seen(writes.count));
        finding.chain.push(link);
    }
    Some(finding)
}
