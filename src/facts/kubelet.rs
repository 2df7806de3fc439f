//! A kubelet's settings, from its `/configz`.

use serde_json::Value;

use super::Json;

/// Whether the kubelet ever deletes unused images. `None` if this is not its configuration.
pub(crate) fn kubelet_collects_images(configz: &Value) -> Option<bool> {
    let config = &configz["kubeletconfig"];
    let by_usage = config["imageGCHighThresholdPercent"].as_u64()? < 100;
    let by_age = !matches!(config.text("imageMaximumGCAge"), "" | "0s");
    // Before it evicts Pods for disk space, it deletes every unused image. 0% and 100% both turn a signal off.
    let mut thresholds =
        ["evictionHard", "evictionSoft"].into_iter().filter_map(|field| config[field].as_object()).flatten();
    let by_eviction = thresholds
        .any(|(category, limit)| category.contains("fs.") && !matches!(limit.as_str(), Some("0" | "0%" | "100%")));
    Some(by_usage || by_age || by_eviction)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn collection_is_off_only_when_every_trigger_is() {
        for (threshold, age, disk, expected) in
            [(100, "0s", "0%", false), (85, "0s", "0%", true), (100, "1h", "0%", true), (100, "0s", "15%", true)]
        {
            let eviction = json!({"imagefs.available": disk, "memory.available": "100Mi"});
            let configz = json!({"kubeletconfig": {"imageGCHighThresholdPercent": threshold, "imageMaximumGCAge": age, "evictionHard": eviction}});
            assert_eq!(kubelet_collects_images(&configz), Some(expected));
        }
        assert_eq!(kubelet_collects_images(&json!({})), None);
    }
}
