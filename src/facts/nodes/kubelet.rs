//! Reads from a kubelet's `/configz` whether image garbage collection is enabled.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::facts::raw::{self, or_none};

/// An `imageGCHighThresholdPercent` of this value disables garbage collection by disk usage.
const FULL_DISK_PERCENT: u64 = 100;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct KubeletConfiguration<'a> {
    #[serde(rename = "imageGCHighThresholdPercent", deserialize_with = "or_none")]
    image_gc_high_threshold_percent: Option<u64>,
    #[serde(rename = "imageMaximumGCAge")]
    image_maximum_gc_age: &'a str,
    eviction_hard: BTreeMap<&'a str, &'a str>,
    eviction_soft: BTreeMap<&'a str, &'a str>,
}

/// Whether the kubelet ever deletes unused images. Returns `None` if `configz` is not a kubelet's configuration.
pub(crate) fn is_image_gc_enabled(configz: &Value) -> Option<bool> {
    let config: KubeletConfiguration = raw::decode(&configz["kubeletconfig"]);
    let by_usage = config.image_gc_high_threshold_percent? < FULL_DISK_PERCENT;
    let by_age = !matches!(config.image_maximum_gc_age, "" | "0s");
    // The kubelet deletes every unused image before it evicts Pods for disk space. 0% and 100% both disable an eviction signal.
    let mut thresholds = config.eviction_hard.iter().chain(&config.eviction_soft);
    let by_eviction =
        thresholds.any(|(signal, limit)| signal.contains("fs.") && !matches!(*limit, "0" | "0%" | "100%"));
    Some(by_usage || by_age || by_eviction)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn image_garbage_collection_is_off_only_when_every_trigger_is() {
        for (threshold, age, disk, expected) in
            [(100, "0s", "0%", false), (85, "0s", "0%", true), (100, "1h", "0%", true), (100, "0s", "15%", true)]
        {
            let eviction = json!({"imagefs.available": disk, "memory.available": "100Mi"});
            let configz = json!({"kubeletconfig": {"imageGCHighThresholdPercent": threshold, "imageMaximumGCAge": age, "evictionHard": eviction}});
            assert_eq!(is_image_gc_enabled(&configz), Some(expected));
        }
        assert_eq!(is_image_gc_enabled(&json!({})), None);
    }
}
