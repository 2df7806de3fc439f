//! Finds Pods that cannot use an image that was preloaded on their node, because of their pull policy or the name that they use.
//!
//! A side-loaded image is one that was imported into containerd, as `kind load` does, and not pulled from a registry.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use crate::api::{Confidence, Link, ObjectRef, Origin};
use crate::facts::{ImageName, PodView, PullFailure};
use crate::rules::{Cause, Effect, EffectKind, Finding, Rule, Scope};

pub(super) static RULE: Rule = Rule { causes: &[&IMAGE_PRELOAD_INEFFECTIVE], check: Some(check), ..Rule::EMPTY };

pub(super) static IMAGE_PRELOAD_INEFFECTIVE: Cause = Cause {
    name: "ImagePreloadIneffective",
    origin: Some(Origin::Test),
    meaning: "An image was preloaded, but not in a way that its Pod can use.",
    evidence: "Confirmed when a Pod with imagePullPolicy: Always fails to pull an image that was side-loaded on its node. Likely when a \
               pull has failed as not found for 60 s, and the node has a side-loaded image of the same base name under another registry or tag. \
               In a log, kind, CAPD or ctr says why a load failed.",
    action: "None.",
    advice: "A Pod uses a preloaded image only under exactly the name that it was loaded with, and only if its imagePullPolicy is not \
             Always. Always is the default for the tag latest, and for no tag.",
    references: &[
        ("https://github.com/kubernetes-sigs/kind/issues/328", &[]),
        ("https://github.com/kubernetes-sigs/cluster-api/pull/12907", &[]),
    ],
    effects: &[EffectKind::ImageMissing, EffectKind::LoadFailed],
};

/// Images are loaded one by one, so the image with the right name may not have been loaded yet.
const LOAD_GRACE: SignedDuration = SignedDuration::from_secs(60);

fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let mut by_workload: BTreeMap<&ObjectRef, Finding> = BTreeMap::new();
    let mut loaded_by_node = BTreeMap::new();
    for (_, pod, failure) in scope.pull_failures() {
        let effect = Effect::ImageUnusable { workload: pod.workload.clone(), image: failure.image.clone() };
        if by_workload.get(&pod.workload).is_some_and(|known| known.effects.contains(&effect)) {
            continue;
        }
        let loaded = loaded_by_node.entry(&pod.node).or_insert_with(|| side_loaded(scope, &pod.node));
        let finding = ignored_by_pull_policy(loaded, pod, failure)
            .or_else(|| loaded_under_another_name(scope, loaded, pod, failure));
        if let Some(finding) = finding {
            by_workload.entry(&pod.workload).or_insert(finding).effects.push(effect);
        }
    }
    by_workload.into_values().collect()
}

/// The images that were side-loaded on a node, and whether each is still there. containerd's report overrides the Node's status.
fn side_loaded<'a>(scope: &Scope<'a>, node: &str) -> BTreeMap<&'a ImageName, bool> {
    let history = scope.facts.node_history.get(node).into_iter().flat_map(|history| &history.images);
    let mut images: BTreeMap<_, _> =
        history.filter(|(_, seen)| !seen.pulled).map(|(name, seen)| (name, seen.is_listed())).collect();
    for (name, state) in scope.facts.runtimes.get(node).into_iter().flat_map(|runtime| &runtime.images) {
        if state.side_loaded {
            images.insert(name, state.removed.is_none());
        } else {
            images.remove(name);
        }
    }
    for name in scope.facts.preloads_by_node.get(node).into_iter().flatten() {
        images.entry(name).or_insert(true);
    }
    images
}

/// The Pod has `imagePullPolicy: Always`, so the kubelet does not use the preloaded image.
fn ignored_by_pull_policy(
    loaded: &BTreeMap<&ImageName, bool>,
    pod: &PodView,
    failure: &PullFailure,
) -> Option<Finding> {
    let image = &failure.image;
    if !failure.always_pulls || !loaded.contains_key(image) {
        return None;
    }
    let summary =
        format!("{} has imagePullPolicy: Always, so it ignores preloaded image {}.", pod.workload, image.short());
    let mut finding = Finding::new(&IMAGE_PRELOAD_INEFFECTIVE, pod.workload.clone(), summary);
    finding.chain = vec![
        Link::new(None, ObjectRef::node(&pod.node), format!("Image {image} was side-loaded on the node")),
        Link::new(
            None,
            pod.workload.clone(),
            "imagePullPolicy: Always makes the kubelet ask the registry even though the node has the image",
        ),
    ];
    Some(finding)
}

/// The node has the image under another registry or tag than the one that the Pod asks for.
fn loaded_under_another_name(
    scope: &Scope<'_>,
    loaded: &BTreeMap<&ImageName, bool>,
    pod: &PodView,
    failure: &PullFailure,
) -> Option<Finding> {
    let wanted = &failure.image;
    let was_there = scope.facts.node_history.get(&pod.node).is_some_and(|history| history.images.contains_key(wanted));
    // A node image has many built-in images, so a similar name alone does not explain a failed pull.
    if !failure.is_unknown_name() || was_there || loaded.contains_key(wanted) {
        return None;
    }
    let (similar, _) = loaded.iter().find(|(name, present)| **present && name.base() == wanted.base())?;
    let summary = format!("{} asks for {wanted}, but the node was given {similar}.", pod.workload);
    let mut finding = Finding::new(&IMAGE_PRELOAD_INEFFECTIVE, pod.workload.clone(), summary);
    finding.confidence = Confidence::Likely;
    finding.grace_ends_at = failure.first_observed.saturating_add(LOAD_GRACE).ok()?;
    finding.chain = vec![Link::new(
        None,
        ObjectRef::node(&pod.node),
        format!("The node has side-loaded image {similar}, but not {wanted}"),
    )];
    Some(finding)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::facts::Pin;
    use crate::testing::{Scene, node, pod_failing, time};

    fn findings(loaded: &str, wanted: &str, policy: &str) -> Vec<Finding> {
        let mut scene = Scene::new();
        scene.node(&node("n1", &[])).runtime("n1", &[(loaded, Pin::Pinned, None)]);
        check(&scene.pod(&pod_failing("web", "n1", wanted, policy, 10)).scope())
    }

    #[test]
    fn always_pulling_a_side_loaded_image_is_confirmed() {
        let found = findings("docker.io/library/app:latest", "app", "Always");
        assert_eq!(found[0].confidence, Confidence::Confirmed);
        assert_eq!(found[0].subject, ObjectRef::new("apps", "Deployment", "ns", "web"));
    }

    #[test]
    fn another_name_is_likely_after_the_grace_period() {
        let found = findings("r.test/app:dev", "other.test/app:main", "IfNotPresent");
        assert_eq!((found[0].confidence, found[0].grace_ends_at), (Confidence::Likely, time(70)));
    }

    #[test]
    fn a_throttled_pull_of_another_tag_is_not_the_tests_fault() {
        let mut pod = pod_failing("web", "n1", "kindest/kindnetd:new", "IfNotPresent", 10);
        pod["status"]["containerStatuses"][0]["state"]["waiting"]["message"] = "429 Too Many Requests".into();
        let mut scene = Scene::new();
        scene.node(&node("n1", &[])).runtime("n1", &[("kindest/kindnetd:old", Pin::Pinned, None)]);
        assert!(check(&scene.pod(&pod).scope()).is_empty());
    }

    #[test]
    fn an_unrelated_image_or_a_late_load_is_no_finding() {
        assert!(findings("r.test/other:dev", "r.test/app:dev", "Always").is_empty());
        assert!(findings("r.test/app:dev", "r.test/app:dev", "IfNotPresent").is_empty());
    }
}
