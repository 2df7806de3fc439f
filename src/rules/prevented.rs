//! Reports the flakes that deflake prevented: the kubelet's image garbage collection ran, and only a pin kept an image on the node.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::facts::{ClusterFacts, ClusterId, ImageName, Pin};
use crate::util::text::{count, list_all};

/// The kubelet's default `imageMinimumGCAge`. The kubelet never deletes a newer image, so a pin on such an image prevented nothing.
const MINIMUM_AGE: SignedDuration = SignedDuration::from_mins(2);

/// By node, a sentence that says which images the pins protected from garbage collection.
pub(crate) fn prevented_collections(id: &ClusterId, facts: &ClusterFacts) -> BTreeMap<String, String> {
    let mut prevented = BTreeMap::new();
    for event in facts.events.values().filter(|event| event.is_about_freeing_disk_space()) {
        let node = &event.object.name;
        let kept = kept_images(facts, node, event.last);
        if !kept.is_empty() && !facts.kubelet_ignores_pins(node) {
            let message = format!(
                "At {:.0} the kubelet on Node {node} in {id} ran image garbage collection, and kept {} that no Pod had used yet: {}.",
                event.last,
                count(kept.len(), "pinned image"),
                list_all(kept.iter().map(|image| image.short()))
            );
            prevented.insert(node.clone(), message);
        }
    }
    prevented
}

/// The images that only deflake's pin protected from a garbage collection at this time.
fn kept_images<'a>(facts: &'a ClusterFacts, node: &str, collection: Timestamp) -> Vec<&'a ImageName> {
    let (Some(view), Some(runtime)) = (facts.node(node), facts.runtimes.get(node)) else { return Vec::new() };
    let was_used = |image: &ImageName| {
        let first_run = facts.node_history.get(node).and_then(|history| history.images.get(image)?.first_run);
        first_run.is_some_and(|started| started <= collection)
    };
    let kept = runtime.present().filter(|(image, state)| {
        // The kubelet counts an image's age from when it first saw it, which is never before the Node existed.
        let age = collection.duration_since(state.since.max(view.created));
        state.pin == Pin::Pinned && !state.pinned_by_other && age >= MINIMUM_AGE && !was_used(image)
    });
    kept.map(|(image, _)| image).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Scene, node, node_event, pod_running};

    fn prevented(images: &[(&str, Pin, Option<i64>)], collection: Option<i64>) -> Vec<String> {
        let mut scene = Scene::new();
        scene.node(&node("n1", &[])).runtime("n1", images).pod(&pod_running("web", "n1", "used:dev", 5));
        if let Some(time) = collection {
            scene.event(&node_event("n1", "FreeDiskSpaceFailed", "only found 0 bytes eligible to free", time));
        }
        prevented_collections(&ClusterId::root_named("k"), scene.facts()).into_values().collect()
    }

    #[test]
    fn a_garbage_collection_is_reported_with_the_images_that_the_pins_protected() {
        let images = ["a:dev", "b:dev", "used:dev"].map(|image| (image, Pin::Pinned, None));
        let [message] = &prevented(&images, Some(300))[..] else { panic!() };
        let expected = "Node n1 in cluster k ran image garbage collection, and kept 2 pinned images that no Pod had used yet: a:dev and b:dev.";
        assert!(message.ends_with(expected), "{message}");
    }

    #[test]
    fn nothing_is_claimed_where_the_pin_made_no_difference() {
        let none = [""; 0];
        assert_eq!(prevented(&[("a:dev", Pin::Pinned, None)], None), none, "no collection");
        assert_eq!(prevented(&[("a:dev", Pin::Pinned, None)], Some(10)), none, "too young to be collected");
        assert_eq!(prevented(&[("used:dev", Pin::Pinned, None)], Some(300)), none, "in use");
        assert_eq!(prevented(&[("a:dev", Pin::Withheld, None)], Some(300)), none, "not pinned");
        assert_eq!(prevented(&[("a:dev", Pin::Pinned, Some(300))], Some(300)), none, "removed despite the pin");
    }
}
