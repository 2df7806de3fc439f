//! Small views of what the clusters hold, and a bounded history of them.
//!
//! Nothing here reads a clock or does I/O: observations come in with their time.

mod apiserver;
mod artifacts;
mod cluster;
mod cluster_api;
mod crash;
mod event;
mod id;
mod json;
pub(crate) mod logs;
mod nodes;
mod object;
mod observation;
mod pod;
mod pressure;
mod raw;
mod status_message;
mod store;
mod webhooks;

mod world;

pub(crate) use self::apiserver::{APISERVER_LITERALS, ApiserverLog, Blocker, LogLine, Readiness, failing_checks};
pub(crate) use self::artifacts::{ArtifactFacts, MoveLogEntry, MoveStep};
pub(crate) use self::cluster::{ClusterFacts, ConnectionState};
pub(crate) use self::cluster_api::capi::{CLUSTERS, CapiFacts, DELETION_CRDS};
pub(crate) use self::cluster_api::capi_view::{
    CLUSTER_NAME_LABEL, CapiView, DELETE_FOR_MOVE, Stage, cluster_name, cluster_ref,
};
pub(crate) use self::cluster_api::cluster_history::{ClusterHistory, DeletedMachine, Guard, GuardViolation};
pub(crate) use self::cluster_api::field_writes::{
    FieldComparer, FieldLoop, FieldWrite, HashedObject, SETTLED_AFTER, latest_write,
};
pub(crate) use self::crash::{Crash, find_lost_lease_line};
pub(crate) use self::event::{EVENT_COMPONENT, EventCategory, EventView};
pub(crate) use self::id::{ClusterId, is_shared_namespace};
pub(crate) use self::json::Json;
pub(crate) use self::nodes::container::{Container, ContainerExit, DockerAccess, DockerFacts};
pub(crate) use self::nodes::image::ImageName;
pub(crate) use self::nodes::kubelet::is_image_gc_enabled;
pub(crate) use self::nodes::node::NodeView;
pub(crate) use self::nodes::node_log::{ImageRef, NodeLogEvent};
pub(crate) use self::nodes::runtime::{AGENT_LONG_POLL, AgentState, ImageState, Pin, RuntimeReport};
pub(crate) use self::object::{Condition, Labels, ObjectView, Selector, Unready, UnreadyKind};
pub(crate) use self::observation::{ClusterUpdate, Observation, Update};
pub(crate) use self::pod::{PodView, PullFailure};
pub(crate) use self::pressure::Pressure;
pub(crate) use self::status_message::{StatusMessage, status_messages};
pub(crate) use self::store::{NamespacedName, Store, View, WatchEvent};
pub(crate) use self::webhooks::cluster_webhooks::CERT_MANAGER_NAMESPACE;

pub(crate) use self::webhooks::webhook::{
    Backend, CRD_KIND, EndpointSliceView, Injection, Trigger, Webhook, WebhookConfigView,
};
pub(crate) use self::webhooks::webhook_probe::{BackendHistory, BundleTrust, DryRunResult, ProbeResult};
pub(crate) use self::world::World;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{mutated, node, pod_failing, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_damaged_object_is_decoded_without_a_panic_and_without_control_characters(
            pod in mutated(pod_failing("web", "n1", "app:dev", "IfNotPresent", 0)),
            node in mutated(node("n1", &["app:dev"])),
        ) {
            prop_assert!(NodeView::decode(&node).is_some());
            prop_assert!(EventView::decode(&pod).is_none());
            for failure in PodView::decode(&pod).unwrap().pull_failures {
                prop_assert!(!failure.message.contains(char::is_control));
            }
        }
    }
}
