//! Finds preloaded images that were deleted from a node, and that a Pod now fails to pull. The cause is `ImageGarbageCollected` if the
//! kubelet deleted them, and `ImageRemoved` if something else did.
//!
//! A side-loaded image is one that was imported into containerd, as `kind load` does, and not pulled from a registry.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::api::{Confidence, Link, ObjectRef, Origin, Outcome};
use crate::facts::{ImageName, ImageState, Pin, PullFailure};
use crate::rules::{Action, Attempt, Cause, Effect, EffectKind, Finding, Remedy, Rule, Scope};
use crate::util::text::list_all;

pub(super) static RULE: Rule =
    Rule { causes: &[&IMAGE_GARBAGE_COLLECTED, &IMAGE_REMOVED], check: Some(check), ..Rule::EMPTY };

pub(crate) static IMAGE_GARBAGE_COLLECTED: Cause = Cause {
    name: "ImageGarbageCollected",
    origin: Some(Origin::Environment),
    meaning: "The kubelet's image garbage collection deleted a preloaded image that cannot be pulled again.",
    evidence: "A Pod whose imagePullPolicy is not Always fails to pull an image that its node had, and that did not come from a \
               registry. Confirmed when containerd reported the deletion while the kubelet was freeing disk space. Likely otherwise, \
               because periodic image garbage collection leaves no Event. Without access to containerd, only preLoadImages or the \
               status of the Node and its Pods show that the image was there. \
               In artifacts, the kubelet's and containerd's logs show the deletion.",
    action: "Pins side-loaded images, so that image garbage collection skips them. With Docker, \
             loads a lost image again from the host.",
    advice: "Load the image again, and keep deflake in remediate mode so that the image is pinned. On throwaway nodes, \
             the kubelet setting imageGCHighThresholdPercent: 100 with no disk eviction thresholds \
             turns image garbage collection off.",
    // The versions after a URL are the first Cluster API releases that contain its fix.
    references: &[("https://github.com/kubernetes-sigs/cluster-api/pull/11904", &["v1.8.11", "v1.9.6", "v1.10.0"])],
    effects: &[EffectKind::ImageMissing],
};

pub(super) static IMAGE_REMOVED: Cause = Cause {
    name: "ImageRemoved",
    origin: Some(Origin::Environment),
    meaning: "Something other than the kubelet deleted a preloaded image that cannot be pulled again.",
    evidence: "As for ImageGarbageCollected, but the kubelet cannot have done it: the image was pinned, or the node has image \
               garbage collection turned off.",
    action: "With Docker, loads the image again from the host. A pin protects an image only from the kubelet.",
    advice: "Look for a script or clean-up job that runs crictl rmi or ctr images rm on the node, then load the image again.",
    references: &[],
    effects: &[EffectKind::ImageMissing],
};

/// How far a deletion may be from a report of low disk space and still belong to it. One garbage collection pass over many images
/// takes a while.
const GC_PASS_TOLERANCE: SignedDuration = SignedDuration::from_secs(30);

/// How long after the end of a pass one of its deletions may be seen. Events are timed in whole seconds, and deflake learns of a
/// deletion by listing the images again.
const OBSERVATION_LAG: SignedDuration = SignedDuration::from_secs(3);

/// The kubelet chooses the images to delete before it deletes them, so a pin that is newer than this may have come too late.
const PIN_RACE_WINDOW: SignedDuration = SignedDuration::from_secs(10);

/// The evidence that an image was deleted from a node.
struct LostImage<'a> {
    image: &'a ImageName,
    /// The deletion lies between these two times.
    after: Timestamp,
    before: Timestamp,
    /// containerd's record of the image, if deflake watches that containerd or has its log.
    state: Option<&'a ImageState>,
    /// Whether a Pod is waiting for the image now.
    is_awaited: bool,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum DeletedBy {
    SomethingElse,
    Kubelet,
}

/// Returns one finding for each node and cause.
fn check(scope: &Scope<'_>) -> Vec<Finding> {
    let mut groups: BTreeMap<(&str, DeletedBy), Vec<LostImage<'_>>> = BTreeMap::new();
    for ((node, _), loss) in awaited_images(scope) {
        groups.entry((node, who_deleted(scope, node, &loss))).or_default().push(loss);
    }
    let mut findings = Vec::new();
    for ((node, deleted_by), mut losses) in groups {
        add_other_lost_images(scope, node, deleted_by, &mut losses);
        losses.sort_by_key(|loss| loss.before);
        findings.push(finding(scope, node, deleted_by, &losses));
    }
    findings
}

/// The lost images that a Pod is waiting for, by node and image.
fn awaited_images<'a>(scope: &Scope<'a>) -> BTreeMap<(&'a str, &'a ImageName), LostImage<'a>> {
    let mut losses = BTreeMap::new();
    for (_, pod, failure) in scope.pull_failures() {
        if !failure.always_pulls
            && let Some(loss) = loss_behind_pull_failure(scope, &pod.node, failure)
        {
            losses.entry((pod.node.as_str(), &failure.image)).or_insert(loss);
        }
    }
    losses
}

/// Adds the lost images that no Pod is waiting for yet. The first Pods to fail often hold up the Pods that would need them.
fn add_other_lost_images<'a>(scope: &Scope<'a>, node: &str, deleted_by: DeletedBy, losses: &mut Vec<LostImage<'a>>) {
    let Some(runtime) = scope.facts.runtimes.get(node) else { return };
    // An image that was loaded again is part of the same fault, and often the one that failed a test.
    for (image, state) in runtime.images.iter().chain(&runtime.loaded_again) {
        let Some(loss) = loss_reported_by_containerd(scope, node, image, state) else { continue };
        let is_listed = losses.iter().any(|listed| listed.image == image);
        if !is_listed && !image.is_digest() && who_deleted(scope, node, &loss) == deleted_by {
            losses.push(loss);
        }
    }
}

fn who_deleted(scope: &Scope<'_>, node: &str, loss: &LostImage<'_>) -> DeletedBy {
    let is_by_kubelet = match loss.state {
        Some(state) if state.pin == Pin::Pinned && !scope.facts.kubelet_ignores_pins(node) => {
            let pin_may_have_been_late = loss.after.duration_since(state.since) < PIN_RACE_WINDOW;
            pin_may_have_been_late && low_disk_link(scope, node, loss).is_some()
        }
        _ => scope.facts.has_image_gc(node) || low_disk_link(scope, node, loss).is_some(),
    };
    if is_by_kubelet { DeletedBy::Kubelet } else { DeletedBy::SomethingElse }
}

/// The removal of an image that cannot be pulled again, as containerd reported it.
fn loss_reported_by_containerd<'a>(
    scope: &Scope<'_>,
    node: &str,
    image: &'a ImageName,
    state: &'a ImageState,
) -> Option<LostImage<'a>> {
    let removed = state.removed?;
    let needed_pin = state.side_loaded || state.pin != Pin::Unwanted || scope.facts.preloads(node, image);
    if !needed_pin {
        return None;
    }
    let after = state.last_listed.unwrap_or(removed);
    Some(LostImage { image, after, before: removed, state: Some(state), is_awaited: false })
}

/// The best evidence that the node used to have the image that a Pod fails to pull.
fn loss_behind_pull_failure<'a>(scope: &Scope<'a>, node: &str, failure: &'a PullFailure) -> Option<LostImage<'a>> {
    let image = &failure.image;
    if let Some(runtime) = scope.facts.runtimes.get(node)
        && let Some(state) = runtime.images.get(image)
    {
        if state.removed.is_some() {
            let loss = loss_reported_by_containerd(scope, node, image, state)?;
            return Some(LostImage { is_awaited: true, ..loss });
        }
        let is_present_now = runtime.error.is_none() && !runtime.is_from_logs;
        let was_loaded_again = runtime.is_from_logs && state.since > failure.since;
        if is_present_now || was_loaded_again {
            return None;
        }
    }
    loss_shown_by_preload_list(scope, node, failure).or_else(|| loss_shown_by_status(scope, node, failure))
}

/// CAPD lets a node join only once it has every image in `preLoadImages`, so such an image was there.
fn loss_shown_by_preload_list<'a>(scope: &Scope<'_>, node: &str, failure: &'a PullFailure) -> Option<LostImage<'a>> {
    let image = &failure.image;
    // If the kubelet's log shows no garbage collection, `preLoadImages` alone does not prove that something else deleted the image.
    if !scope.facts.preloads(node, image) || scope.facts.kubelet_log_shows_no_image_gc(node) {
        return None;
    }
    let joined = node_joined(scope, node)?;
    Some(LostImage { image, after: joined.min(failure.since), before: failure.since, state: None, is_awaited: true })
}

/// The status of the Node, or of one of its Pods, has shown the image on the node.
fn loss_shown_by_status<'a>(scope: &Scope<'_>, node: &str, failure: &'a PullFailure) -> Option<LostImage<'a>> {
    let image = &failure.image;
    let presence = scope.facts.node_history.get(node)?.images.get(image)?;
    if presence.pulled {
        return None;
    }
    let before = if presence.first < failure.since {
        // The Pod pulls only an image that is absent, so the image is gone even if the Node's status still lists it.
        failure.since
    } else {
        // An image that was first seen after the pull failed may have been loaded late. It is lost only if it disappears again.
        presence.unlisted_at?
    };
    Some(LostImage { image, after: presence.first.min(failure.since), before, state: None, is_awaited: true })
}

/// When a node joined its cluster, or `None` if it has left. A dump may leave the Nodes out, and the time is then unknown.
fn node_joined(scope: &Scope<'_>, node: &str) -> Option<Timestamp> {
    match scope.facts.node(node) {
        Some(view) => Some(view.created),
        None => scope.facts.artifacts.is_some().then_some(Timestamp::UNIX_EPOCH),
    }
}

/// Evidence that the kubelet was freeing disk space when the image was deleted.
fn low_disk_link(scope: &Scope<'_>, node: &str, loss: &LostImage<'_>) -> Option<Link> {
    let overlaps = |first: Timestamp, last: Timestamp, margin_after: SignedDuration| {
        first.duration_since(loss.before) <= GC_PASS_TOLERANCE && loss.after.duration_since(last) <= margin_after
    };
    let subject = ObjectRef::node(node);
    let reclaim = scope.facts.disk_reclaims(node).into_iter().find(|reclaim| {
        overlaps(
            reclaim.first,
            reclaim.last,
            if reclaim.was_over_at_last { OBSERVATION_LAG } else { GC_PASS_TOLERANCE },
        )
    });
    if let Some(reclaim) = reclaim {
        let message = format!("The kubelet is short of disk space: {}", reclaim.message);
        return Some(Link { log: reclaim.log, ..Link::new(reclaim.first.min(loss.before), subject, message) });
    }
    let (start, end) = scope.facts.node_history.get(node)?.disk_pressure?;
    if !overlaps(start, end.unwrap_or(scope.now), GC_PASS_TOLERANCE) {
        return None;
    }
    Some(Link::new(start.min(loss.before), subject, "The node is under disk pressure"))
}

fn finding(scope: &Scope<'_>, node: &str, deleted_by: DeletedBy, losses: &[LostImage<'_>]) -> Finding {
    let by_kubelet = deleted_by == DeletedBy::Kubelet;
    let low_disk = if by_kubelet { losses.iter().find_map(|loss| low_disk_link(scope, node, loss)) } else { None };
    let saw_deletion = losses.iter().any(|loss| loss.state.is_some_and(|state| state.last_listed.is_none()));
    let confirmed = saw_deletion && (low_disk.is_some() || !by_kubelet);
    let (cause, culprit) = match deleted_by {
        DeletedBy::Kubelet if confirmed => (&IMAGE_GARBAGE_COLLECTED, "The kubelet"),
        DeletedBy::Kubelet => (&IMAGE_GARBAGE_COLLECTED, "The kubelet most likely"),
        DeletedBy::SomethingElse => (&IMAGE_REMOVED, "Something other than the kubelet"),
    };
    let images = list_all(losses.iter().map(|loss| loss.image.short()));
    let noun = if losses.len() == 1 { "image" } else { "images" };
    let summary = format!("{culprit} deleted preloaded {noun} {images}, which cannot be pulled again.");

    let mut finding = Finding::new(cause, ObjectRef::node(node), summary);
    if !confirmed {
        finding.confidence = Confidence::Likely;
    }
    // The upstream fix turns off periodic image garbage collection on CAPD's nodes. It does not help other nodes, or stop eviction.
    finding.matches_fixed_upstream_bug = is_capd_node(scope, node) && !was_evicting(scope, node);
    if by_kubelet && low_disk.is_none() {
        finding.candidates.push(IMAGE_REMOVED.name.into());
    }
    finding.chain.extend(low_disk);
    for loss in losses {
        finding.chain.push(removal_link(node, loss));
        if loss.is_awaited {
            finding.effects.push(Effect::ImageMissing { node: node.into(), image: loss.image.clone() });
            finding.remedies.push(Remedy::RestoreImage { node: node.into(), image: loss.image.clone() });
        }
        if let Some(state) = loss.state {
            finding.attempts.extend(missed_pin(loss.image, state));
        }
    }
    finding
}

fn is_capd_node(scope: &Scope<'_>, node: &str) -> bool {
    // A dump may have the Cluster, and neither its machines nor its Nodes.
    let is_of_a_docker_cluster = scope.world.clusters.iter().any(|(manager, facts)| {
        facts.capi.clusters().any(|cluster| {
            cluster
                .infrastructure
                .as_ref()
                .is_some_and(|infrastructure| matches!(&*infrastructure.kind, "DockerCluster" | "DevCluster"))
                && facts.id_of(manager, &cluster.key()) == *scope.id
        })
    });
    is_of_a_docker_cluster
        || scope.facts.preloads_by_node.contains_key(node)
        || scope.facts.node(node).is_some_and(|node| node.provider_id.starts_with("docker:"))
}

fn was_evicting(scope: &Scope<'_>, node: &str) -> bool {
    scope.facts.disk_reclaims(node).iter().any(|reclaim| reclaim.message.contains("to reclaim"))
        || scope.facts.node_history.get(node).is_some_and(|history| history.disk_pressure.is_some())
}

fn removal_link(node: &str, loss: &LostImage<'_>) -> Link {
    let image = loss.image;
    let Some(state) = loss.state else {
        return Link::new(
            None,
            ObjectRef::node(node),
            format!("Image {image} was preloaded on the node, and has been removed"),
        );
    };
    let pinned = if state.pin == Pin::Pinned { "although it was pinned" } else { "which was not pinned" };
    if state.last_listed.is_some() {
        let message = format!("Image {image}, {pinned}, was removed while deflake could not watch containerd");
        return Link::new(None, ObjectRef::node(node), message);
    }
    let message = format!("containerd removed image {image}, {pinned}");
    Link { log: state.removal_log.clone(), ..Link::new(state.removed, ObjectRef::node(node), message) }
}

/// The record of a pin that the image needed and did not get.
fn missed_pin(image: &ImageName, state: &ImageState) -> Option<Attempt> {
    let (outcome, message) = match &state.pin {
        Pin::Withheld => (Outcome::Skipped, format!("Remediate mode would have pinned {image}")),
        Pin::Ineffective => (Outcome::Failed, format!("This containerd ignored the pin on {image}")),
        Pin::Failed(error) => (Outcome::Failed, format!("containerd refused to pin {image}: {error}")),
        Pin::Unwanted | Pin::Labelled | Pin::Pinned => return None,
    };
    Some(Attempt { action: Action::PinImage, time: state.since, outcome, message })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{Scene, node, node_event, pod_failing, pod_running};

    const APP: &str = "r.test/team/app:dev";

    fn waiting_pod_at(seconds: i64) -> Scene {
        let mut scene = Scene::new();
        scene.node(&node("n1", &[APP])).at(seconds).pod(&pod_failing("web", "n1", APP, "IfNotPresent", seconds));
        scene
    }

    fn causes(scene: &Scene) -> Vec<(String, Confidence)> {
        check(&scene.scope()).iter().map(|finding| (finding.cause.to_string(), finding.confidence)).collect()
    }

    #[test]
    fn a_deletion_that_containerd_reports_under_disk_pressure_is_confirmed() {
        let mut scene = waiting_pod_at(100);
        scene.event(&node_event("n1", "EvictionThresholdMet", "Attempting to reclaim ephemeral-storage", 50));
        scene.runtime("n1", &[(APP, Pin::Withheld, Some(51))]);

        assert_eq!(causes(&scene), [("ImageGarbageCollected".into(), Confidence::Confirmed)]);
        assert_eq!(check(&scene.scope())[0].attempts[0].outcome, Outcome::Skipped);
    }

    #[test]
    fn every_lost_image_is_listed_in_time_order_and_only_the_awaited_one_is_restored() {
        let mut scene = waiting_pod_at(100);
        let lost = [("d:dev", 50), (APP, 51), ("c:dev", 52), ("b:dev", 53), ("a:dev", 54)];
        let mut images = lost.map(|(image, time)| (image, Pin::Withheld, Some(time))).to_vec();
        images.extend([("present:dev", Pin::Withheld, None), ("by-hand:dev", Pin::Pinned, Some(60))]);
        scene.runtime("n1", &images);

        let [finding] = &check(&scene.scope())[..] else { panic!() };
        assert!(
            finding.summary.contains("images d:dev, app:dev, c:dev, b:dev and a:dev, which"),
            "{}",
            finding.summary
        );
        assert!(finding.chain.len() == 5 && finding.chain.is_sorted_by_key(|link| link.time));
        assert_eq!((finding.remedies.len(), finding.attempts.len()), (1, 5));
    }

    #[test]
    fn an_image_that_was_loaded_again_stays_listed_and_is_not_restored() {
        let mut scene = waiting_pod_at(100);
        scene.runtime("n1", &[("first:dev", Pin::Withheld, Some(50)), (APP, Pin::Withheld, None)]);
        scene.runtime("n1", &[("first:dev", Pin::Withheld, None), (APP, Pin::Withheld, Some(90))]);

        let [finding] = &check(&scene.scope())[..] else { panic!() };
        assert!(finding.summary.contains("images first:dev and app:dev"), "{}", finding.summary);
        assert_eq!(finding.remedies.len(), 1);
    }

    #[test]
    fn pressure_at_another_time_or_on_memory_confirms_nothing() {
        let mut scene = waiting_pod_at(500);
        scene.event(&node_event("n1", "FreeDiskSpaceFailed", "only found 0 bytes eligible to free", 1));
        scene.event(&node_event("n1", "EvictionThresholdMet", "Attempting to reclaim memory", 400));
        scene.runtime("n1", &[(APP, Pin::Withheld, Some(400))]);

        assert_eq!(causes(&scene), [("ImageGarbageCollected".into(), Confidence::Likely)]);
    }

    #[test]
    fn a_stale_node_image_list_is_enough_without_an_agent() {
        assert_eq!(causes(&waiting_pod_at(100)), [("ImageGarbageCollected".into(), Confidence::Likely)]);
    }

    #[test]
    fn an_image_missing_from_a_truncated_node_image_list_is_known_from_a_pod_that_ran_it() {
        let others: Vec<String> = (0..50).map(|i| format!("big{i}")).collect();
        let mut scene = Scene::new();
        scene.node(&node("n1", &others.iter().map(String::as_str).collect::<Vec<_>>()));
        scene.at(100).pod(&pod_failing("web", "n1", APP, "IfNotPresent", 100));
        assert_eq!(causes(&scene), []);

        scene.pod(&pod_running("old", "n1", APP, 5));
        assert_eq!(causes(&scene), [("ImageGarbageCollected".into(), Confidence::Likely)]);
    }

    #[test]
    fn an_image_listed_after_the_failure_began_counts_only_once_it_leaves_again() {
        let mut scene = Scene::new();
        scene.node(&node("n1", &[])).pod(&pod_failing("web", "n1", APP, "IfNotPresent", 0));
        scene.at(20).node(&node("n1", &[APP]));
        assert_eq!(causes(&scene), []);

        scene.at(50).node(&node("n1", &[]));
        assert_eq!(causes(&scene), [("ImageGarbageCollected".into(), Confidence::Likely)]);
    }

    #[test]
    fn preload_images_are_evidence_enough_and_the_kubelets_settings_decide_the_cause() {
        let mut scene = Scene::preloaded(APP);
        scene.pod(&pod_failing("web", "c1-m1", APP, "IfNotPresent", 100));
        assert_eq!(causes(&scene), [("ImageGarbageCollected".into(), Confidence::Likely)]);

        scene.observe(crate::facts::ClusterUpdate::Kubelet("c1-m1".into(), Some(false)));
        assert_eq!(causes(&scene), [("ImageRemoved".into(), Confidence::Likely)]);
    }

    #[test]
    fn a_pod_that_always_pulls_is_not_blamed_on_garbage_collection() {
        let mut scene = Scene::new();
        scene.node(&node("n1", &[APP])).at(100).pod(&pod_failing("web", "n1", APP, "Always", 100));
        scene.runtime("n1", &[(APP, Pin::Withheld, Some(51))]);
        assert_eq!(causes(&scene), []);
    }

    #[test]
    fn an_image_from_a_registry_is_not_a_lost_preload() {
        let mut pulled = node("n1", &[]);
        pulled["status"]["images"] = json!([{"names": ["r.test/team/app@sha256:ab", APP]}, {"sizeBytes": 1}]);
        let mut scene = Scene::new();
        scene.node(&pulled).at(100).pod(&pod_failing("web", "n1", APP, "IfNotPresent", 100));
        assert_eq!(causes(&scene), []);
    }

    #[test]
    fn a_new_node_of_the_same_name_has_no_history() {
        let mut scene = waiting_pod_at(100);
        let mut replacement = node("n1", &[]);
        replacement["metadata"]["uid"] = json!("another");
        assert_eq!(causes(scene.node(&replacement)), []);
    }

    #[test]
    fn a_kubelet_that_ignores_pins_is_blamed_for_a_pinned_image() {
        let mut old_node = node("n1", &[APP]);
        old_node["status"]["nodeInfo"]["kubeletVersion"] = json!("v1.25.3");
        let mut scene = waiting_pod_at(100);
        scene.node(&old_node).runtime("n1", &[(APP, Pin::Pinned, Some(51))]);
        scene.event(&node_event("n1", "EvictionThresholdMet", "Attempting to reclaim ephemeral-storage", 50));
        assert_eq!(causes(&scene), [("ImageGarbageCollected".into(), Confidence::Confirmed)]);
    }

    #[test]
    fn the_kubelet_is_not_blamed_for_a_pinned_image_or_on_a_kind_node() {
        let mut scene = waiting_pod_at(100);
        scene.runtime("n1", &[(APP, Pin::Pinned, Some(51))]);
        scene.event(&node_event("n1", "EvictionThresholdMet", "Attempting to reclaim ephemeral-storage", 50));
        assert_eq!(causes(&scene), [("ImageRemoved".into(), Confidence::Confirmed)]);

        let mut kind_node = node("n1", &[APP]);
        kind_node["spec"]["providerID"] = json!("kind://docker/test/n1");
        assert_eq!(causes(waiting_pod_at(100).node(&kind_node)), [("ImageRemoved".into(), Confidence::Likely)]);
    }

    #[test]
    fn a_pass_that_was_over_before_a_fresh_pin_did_not_delete_the_image() {
        // On a full disk, a kubelet's first pass comes as it starts, and deletes nothing.
        for (pass_ends, cause) in [(30, "ImageRemoved"), (51, "ImageGarbageCollected")] {
            let mut scene = waiting_pod_at(100);
            scene.event(&node_event("n1", "FreeDiskSpaceFailed", "only found 0 bytes eligible to free", pass_ends));
            scene.runtime("n1", &[(APP, Pin::Pinned, Some(51))]);
            let facts = scene.world.clusters.values_mut().next().unwrap();
            for state in facts.runtimes.get_mut("n1").unwrap().images.values_mut() {
                state.since = crate::testing::time(49);
            }
            assert_eq!(causes(&scene), [(cause.into(), Confidence::Confirmed)]);
        }
    }

    #[test]
    fn a_pin_that_cri_has_not_reported_yet_does_not_rule_out_the_kubelet() {
        let mut scene = waiting_pod_at(100);
        scene.runtime("n1", &[(APP, Pin::Labelled, Some(51))]);
        assert_eq!(causes(&scene), [("ImageGarbageCollected".into(), Confidence::Likely)]);
        assert_eq!(check(&scene.scope())[0].candidates, ["ImageRemoved"]);
    }

    #[test]
    fn a_garbage_collected_image_that_nothing_needs_is_no_finding() {
        let mut scene = Scene::new();
        scene.node(&node("n1", &[APP])).runtime("n1", &[(APP, Pin::Withheld, Some(51))]);
        assert_eq!(causes(&scene), []);
    }

    #[test]
    fn capds_fix_is_named_only_for_periodic_collection_on_a_capd_node() {
        for (provider_id, evicts, expected) in
            [("docker:////n1", false, true), ("docker:////n1", true, false), ("aws:///i-1", false, false)]
        {
            let mut scene = waiting_pod_at(100);
            scene.node(&crate::testing::with(node("n1", &[APP]), "spec.providerID", json!(provider_id)));
            if evicts {
                scene.event(&node_event("n1", "EvictionThresholdMet", "Attempting to reclaim ephemeral-storage", 50));
            }
            assert_eq!(check(&scene.scope())[0].matches_fixed_upstream_bug, expected, "{provider_id} {evicts}");
        }
    }

    #[test]
    fn a_removal_during_an_outage_is_not_dated_at_its_end() {
        let mut scene = waiting_pod_at(500);
        scene.event(&node_event("n1", "EvictionThresholdMet", "Attempting to reclaim ephemeral-storage", 50));
        scene.runtime("n1", &[(APP, Pin::Pinned, Some(400))]);
        let facts = scene.world.clusters.values_mut().next().unwrap();
        for state in facts.runtimes.get_mut("n1").unwrap().images.values_mut() {
            state.last_listed = Some(state.since);
        }

        assert_eq!(causes(&scene), [("ImageGarbageCollected".into(), Confidence::Likely)]);
        assert_eq!(check(&scene.scope())[0].chain[1].time, None);
    }
}
