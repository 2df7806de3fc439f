//! Finds nodes that have image garbage collection turned on, and on which deflake cannot pin the preloaded images.
//!
//! A side-loaded image is one that was imported into containerd, as `kind load` does, and not pulled from a registry. The agent is
//! deflake's process on a node, which pins images there.

use jiff::SignedDuration;

use crate::api::{Link, ObjectRef, Origin, Outcome};
use crate::facts::{DockerAccess, ImageName, ImageState, Pin, RuntimeReport};
use crate::rules::{Action, Attempt, Cause, Finding, Rule, Scope};
use crate::util::text::{count, list};

pub(super) static RULE: Rule = Rule { causes: &[&PIN_INEFFECTIVE], check: Some(check), ..Rule::EMPTY };

pub(super) static PIN_INEFFECTIVE: Cause = Cause {
    name: "PinIneffective",
    origin: Some(Origin::Environment),
    meaning: "An image that needs a pin cannot be pinned, on a node that has image garbage collection turned on.",
    evidence: "containerd has refused the pin label for 10 s. Or CRI does not report the image as pinned 5 s after it was labelled \
               (60 s if this containerd version supports pins). Or the kubelet's version ignores pins. Or a CAPD node has \
               preLoadImages, its kubelet has image garbage collection turned on, and deflake cannot reach its containerd.",
    action: "None. The diagnosis warns that the kubelet may delete the images later.",
    advice: "Use a node image with containerd 1.6.30, 1.7.14 or later, or turn image garbage collection off with the kubelet setting \
             imageGCHighThresholdPercent: 100 and no disk eviction thresholds.",
    references: &[],
    effects: &[],
};

/// Setting the pin label also fails briefly when the image has just been deleted, or containerd is restarting.
const LABEL_RETRY_GRACE: SignedDuration = SignedDuration::from_secs(10);

/// How long it may take to reach a node's containerd after the node, deflake or Docker has started.
const CONNECT_GRACE: SignedDuration = SignedDuration::from_secs(60);

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let facts = scope.facts;
    let mut findings = Vec::new();
    for (node, runtime) in &facts.runtimes {
        if facts.node(node).is_some() && facts.has_image_gc(node) {
            findings.extend(
                label_has_no_effect(scope, node, runtime).or_else(|| kubelet_ignores_pins(scope, node, runtime)),
            );
        }
    }
    for node in facts.preloads_by_node.keys() {
        findings.extend(containerd_unreachable(scope, node));
    }
    findings
}

/// A CAPD node has preloaded images, and deflake cannot reach its containerd to pin them.
fn containerd_unreachable(scope: &Scope<'_>, node: &str) -> Option<Finding> {
    let facts = scope.facts;
    let preloads = facts.preloads_by_node.get(node)?;
    let reports_image_gc = facts.image_gc_enabled.get(node) == Some(&Some(true));
    if preloads.is_empty() || facts.node(node).is_none() || !reports_image_gc {
        return None;
    }
    // If deflake reached this containerd earlier, the images are pinned already, and the node is only shutting down.
    if facts.runtimes.get(node).is_some_and(|runtime| !runtime.version.is_empty()) {
        return None;
    }
    let (reason, grace) = match &scope.world.docker.access {
        DockerAccess::Unknown => return None,
        DockerAccess::Off => {
            ("deflake runs without Docker access, and no agent runs on the node".into(), SignedDuration::ZERO)
        }
        DockerAccess::Failed(error) => (error.clone(), CONNECT_GRACE),
        DockerAccess::Connected => match facts.runtimes.get(node).and_then(|runtime| runtime.error.as_ref()) {
            Some(error) => (format!("ctr fails in the node's container: {error}"), CONNECT_GRACE),
            None => ("The Docker engine that deflake uses has no booted container for the node".into(), CONNECT_GRACE),
        },
    };
    let summary = format!(
        "The kubelet has image garbage collection turned on, and deflake cannot reach containerd to pin the {} that CAPD preloaded.",
        count(preloads.len(), "image")
    );
    let mut finding = Finding::new(&PIN_INEFFECTIVE, ObjectRef::node(node), summary);
    finding.grace_period = grace;
    finding.chain = vec![Link::new(None, ObjectRef::node(node), reason), at_risk_link(node, preloads)];
    finding.advice =
        "Give deflake the Docker engine that CAPD uses: set the chart value docker.socket, or use `deflake run`. \
        CAPD v1.8.11, v1.9.6, v1.10.0 and later turn image garbage collection off."
            .into();
    Some(finding)
}

fn at_risk_link<'a>(node: &str, images: impl IntoIterator<Item = &'a ImageName>) -> Link {
    let images = list(images.into_iter().map(ImageName::as_str));
    Link::new(None, ObjectRef::node(node), format!("The kubelet may delete {images} when the disk fills"))
}

/// The images on the node that no registry has.
fn preloaded<'a>(
    scope: &Scope<'_>,
    node: &str,
    runtime: &'a RuntimeReport,
) -> impl Iterator<Item = (&'a ImageName, &'a ImageState)> {
    // The images built into a CAPD node look side-loaded too, but need no pin because a registry has them.
    let preloads = scope.facts.preloads_by_node.get(node);
    let is_built_in =
        move |image, state: &ImageState| state.side_loaded && preloads.is_some_and(|it| !it.contains(image));
    runtime.present().filter(move |(image, state)| !is_built_in(*image, state))
}

/// containerd reports the pins, but the kubelet has the bug that makes it delete pinned images.
fn kubelet_ignores_pins(scope: &Scope<'_>, node: &str, runtime: &RuntimeReport) -> Option<Finding> {
    let version = &scope.facts.node(node).filter(|_| scope.facts.kubelet_ignores_pins(node))?.kubelet_version;
    let pinned =
        preloaded(scope, node, runtime).filter(|(_, state)| state.pin == Pin::Pinned && !state.pinned_by_other);
    let images: Vec<_> = pinned.map(|(image, _)| image).collect();
    if images.is_empty() {
        return None;
    }
    let summary = format!(
        "Kubelet {version} ignores pins, so image garbage collection may delete {}.",
        count(images.len(), "image")
    );
    let mut finding = Finding::new(&PIN_INEFFECTIVE, ObjectRef::node(node), summary);
    finding.chain = vec![at_risk_link(node, images)];
    finding.advice = "Use Kubernetes v1.25.14, v1.26.9, v1.27.6, v1.28.2 or later, or turn image garbage collection off with the kubelet \
                      setting imageGCHighThresholdPercent: 100 and no disk eviction thresholds."
        .into();
    Some(finding)
}

/// containerd refuses the pin label, or accepts it and does not report the pin to the kubelet.
fn label_has_no_effect(scope: &Scope<'_>, node: &str, runtime: &RuntimeReport) -> Option<Finding> {
    let needed = preloaded(scope, node, runtime);
    let unprotected: Vec<_> =
        needed.filter(|(_, state)| matches!(state.pin, Pin::Ineffective | Pin::Failed(_))).collect();
    let (_, first) = unprotected.iter().min_by_key(|(_, state)| state.since)?;
    let reason = match &first.pin {
        Pin::Failed(error) => format!("containerd refuses the pin label: {error}"),
        _ => format!("containerd {} keeps the pin label, but does not report it to the kubelet", runtime.version),
    };
    let summary = format!(
        "containerd {} cannot pin images, so image garbage collection may delete {}.",
        runtime.version,
        count(unprotected.len(), "image")
    );
    let mut finding = Finding::new(&PIN_INEFFECTIVE, ObjectRef::node(node), summary);
    finding.chain = vec![
        Link::new(first.since, ObjectRef::node(node), &reason),
        at_risk_link(node, unprotected.iter().map(|(name, _)| *name)),
    ];
    if first.pin != Pin::Ineffective {
        // The time is on the node's clock if an agent reported it, and on deflake's if it was read through Docker. Use the later.
        let failing_since = first.since.max(scope.facts.to_deflake_time(first.since));
        finding.grace_ends_at = failing_since.saturating_add(LABEL_RETRY_GRACE).ok()?;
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
    fn a_kubelet_from_before_the_fix_is_reported() {
        for (version, expected) in [
            ("v1.24.17", 1),
            ("v1.25.13", 1),
            ("v1.25.14", 0),
            ("v1.28.1+k3s1", 1),
            ("v1.28.2", 0),
            ("v1.29.0", 0),
            ("", 0),
        ] {
            let mut node = node("n1", &[]);
            node["status"]["nodeInfo"]["kubeletVersion"] = json!(version);
            let mut scene = Scene::new();
            scene.node(&node).runtime("n1", &[("app:dev", Pin::Pinned, None)]);
            assert_eq!(check(&scene.scope()).len(), expected, "{version}");
        }
    }

    #[test]
    fn an_unreachable_containerd_is_reported_only_if_image_gc_is_known_to_be_on() {
        for (has_image_gc, access, expected) in [
            (Some(true), DockerAccess::Off, Some(0)),
            (Some(true), DockerAccess::Connected, Some(60)),
            (Some(true), DockerAccess::Unknown, None),
            (Some(false), DockerAccess::Off, None),
            (None, DockerAccess::Off, None),
        ] {
            let mut scene = Scene::preloaded("app:dev");
            scene.observe(crate::facts::ClusterUpdate::Kubelet("c1-m1".into(), has_image_gc)).world.docker.access =
                access;
            assert_eq!(check(&scene.scope()).first().map(|finding| finding.grace_period.as_secs()), expected);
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
