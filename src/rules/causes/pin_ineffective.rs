//! A node that collects images holds some that deflake cannot protect.

use jiff::SignedDuration;

use crate::api::{Link, ObjectRef, Origin, Outcome};
use crate::facts::{DockerAccess, ImageName, ImageState, Pin, RuntimeReport};
use crate::rules::{Action, Attempt, Cause, Finding, Rule, Scope};
use crate::util::text::{count, list};

pub(super) static RULE: Rule = Rule { causes: &[&PIN_INEFFECTIVE], check: Some(check), ..Rule::EMPTY };

pub(super) static PIN_INEFFECTIVE: Cause = Cause {
    name: "PinIneffective",
    origin: Some(Origin::Environment),
    meaning: "An image that needs a pin cannot be pinned, on a node whose kubelet collects images.",
    evidence: "containerd has refused the label for 10 s, or CRI does not report the image as pinned: 5 s after it was labelled, or \
               60 s on a version that should be able to. Or a CAPD node has preLoadImages, its kubelet says that it collects images, \
               and deflake has no way into its containerd.",
    action: "None. It warns of a loss that has not happened yet.",
    advice: "Use a node image with containerd 1.6.30, 1.7.14 or later, or turn collection off with the kubelet setting \
             imageGCHighThresholdPercent: 100 and no disk eviction thresholds.",
    references: &[],
    effects: &[],
};

/// A label also fails when its image has just been deleted, or containerd is restarting.
const RETRYING: SignedDuration = SignedDuration::from_secs(10);

/// Covers a new node, a restart of deflake and a restart of Docker.
const ATTACHING: SignedDuration = SignedDuration::from_secs(60);

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let exposed = |node: &str| scope.facts.node(node).is_some() && scope.facts.has_image_gc(node);
    let runtimes = scope.facts.runtimes.iter().filter(|(node, _)| exposed(node));
    runtimes
        .filter_map(|(node, runtime)| label_has_no_effect(scope, node, runtime))
        .chain(scope.facts.machines.keys().filter_map(|node| no_way_in(scope, node)))
        .collect()
}

fn no_way_in(scope: &Scope<'_>, node: &str) -> Option<Finding> {
    let facts = scope.facts;
    let preloads = facts.machines.get(node).filter(|images| !images.is_empty())?;
    facts.node(node)?;
    // A node that was read once has its pins, and is now only going away.
    if facts.kubelets.get(node) != Some(&Some(true))
        || facts.runtimes.get(node).is_some_and(|runtime| !runtime.version.is_empty())
    {
        return None;
    }
    let (reason, grace) = match &scope.world.docker.access {
        DockerAccess::Unknown => return None,
        DockerAccess::Off => {
            ("deflake runs without Docker access, and no agent runs on the node".into(), SignedDuration::ZERO)
        }
        DockerAccess::Failed(error) => (error.clone(), ATTACHING),
        DockerAccess::Connected => match facts.runtimes.get(node).and_then(|runtime| runtime.error.as_ref()) {
            Some(error) => (format!("ctr fails in the node's container: {error}"), ATTACHING),
            None => ("The Docker engine that deflake uses has no booted container for the node".into(), ATTACHING),
        },
    };
    let summary = format!(
        "The kubelet collects images, and deflake has no way to pin the {} that CAPD preloaded.",
        preloads.len()
    );
    let mut finding = Finding::new(&PIN_INEFFECTIVE, ObjectRef::node(node), summary);
    finding.min_duration = grace;
    finding.chain = vec![Link::new(None, ObjectRef::node(node), reason), at_risk(node, preloads)];
    finding.advice =
        "Give deflake the Docker engine that CAPD uses: set the chart value docker.socket, or use `deflake run`. \
        CAPD v1.8.11, v1.9.6, v1.10.0 and later turn collection off."
            .into();
    Some(finding)
}

fn at_risk<'a>(node: &str, images: impl IntoIterator<Item = &'a ImageName>) -> Link {
    let images = list(images.into_iter().map(ImageName::as_str));
    Link::new(None, ObjectRef::node(node), format!("The kubelet may delete {images} when the disk fills"))
}

fn label_has_no_effect(scope: &Scope<'_>, node: &str, runtime: &RuntimeReport) -> Option<Finding> {
    // The images built into a CAPD node look side-loaded too, and a registry has them.
    let is_built_in = |image, state: &ImageState| {
        state.side_loaded && scope.facts.machines.get(node).is_some_and(|preloads| !preloads.contains(image))
    };
    let needed = runtime.present().filter(|(image, state)| !is_built_in(*image, state));
    let unprotected: Vec<_> =
        needed.filter(|(_, state)| matches!(state.pin, Pin::Ineffective | Pin::Failed(_))).collect();
    let (_, first) = unprotected.iter().min_by_key(|(_, state)| state.since)?;
    let reason = match &first.pin {
        Pin::Failed(error) => format!("containerd refuses the pin label: {error}"),
        _ => format!("containerd {} keeps the pin label, but does not report it to the kubelet", runtime.version),
    };
    let summary = format!(
        "containerd {} cannot pin, which leaves {} to the kubelet.",
        runtime.version,
        count(unprotected.len(), "image")
    );
    let mut finding = Finding::new(&PIN_INEFFECTIVE, ObjectRef::node(node), summary);
    finding.chain = vec![
        Link::new(first.since, ObjectRef::node(node), &reason),
        at_risk(node, unprotected.iter().map(|(name, _)| *name)),
    ];
    if first.pin != Pin::Ineffective {
        // An agent gives the time by its node's clock, and a node that is reached through Docker is timed by ours.
        finding.publish_after = first.since.max(scope.facts.on_our_clock(first.since)).saturating_add(RETRYING).ok()?;
    }
    finding.attempts.push(Attempt {
        action: Action::PinImage,
        time: first.since,
        outcome: Outcome::Failed,
        message: reason,
    });
    Some(finding)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Scene, node};

    #[test]
    fn an_ignored_label_is_reported_but_not_a_fresh_one() {
        for (pin, expected) in
            [(Pin::Ineffective, 1), (Pin::Failed("denied".into()), 1), (Pin::Labelled, 0), (Pin::Withheld, 0)]
        {
            let mut scene = Scene::new();
            scene.node(&node("n1", &[])).runtime("n1", &[("app:dev", pin, None)]);
            assert_eq!(check(&scene.scope()).len(), expected);
        }
    }

    #[test]
    fn preloads_out_of_reach_are_reported_only_where_the_kubelet_is_known_to_collect() {
        for (collects, access, expected) in [
            (Some(true), DockerAccess::Off, Some(0)),
            (Some(true), DockerAccess::Connected, Some(60)),
            (Some(true), DockerAccess::Unknown, None),
            (Some(false), DockerAccess::Off, None),
            (None, DockerAccess::Off, None),
        ] {
            let mut scene = Scene::preloaded("app:dev");
            scene.observe(crate::facts::ClusterUpdate::Kubelet("c1-m1".into(), collects)).world.docker.access = access;
            assert_eq!(check(&scene.scope()).first().map(|finding| finding.min_duration.as_secs()), expected);
            assert!(check(&scene.runtime("c1-m1", &[("app:dev", Pin::Pinned, None)]).scope()).is_empty());
        }
    }

    #[test]
    fn on_a_capd_node_only_the_preloads_count() {
        for (image, expected) in [("app:dev", 1), ("kube-proxy:v1", 0)] {
            assert_eq!(
                check(&Scene::preloaded("app:dev").runtime("c1-m1", &[(image, Pin::Ineffective, None)]).scope()).len(),
                expected
            );
        }
    }

    #[test]
    fn a_kind_node_needs_no_pin() {
        let mut kind_node = node("n1", &[]);
        kind_node["spec"]["providerID"] = json!("kind://docker/test/n1");
        let mut scene = Scene::new();
        scene.node(&kind_node).runtime("n1", &[("app:dev", Pin::Ineffective, None)]);
        assert!(check(&scene.scope()).is_empty());
    }
}
