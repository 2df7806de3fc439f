//! `make demo`: the two halves of the image scenario, narrated.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use harness::image_flake::{observe_mode_explains_the_loss, remediate_mode_prevents_it};
use harness::{Cluster, Node, in_lab, say};

#[test]
fn image_flake() {
    in_lab(|| {
        say("Starting etcd, a control plane, containerd and a kubelet in private namespaces");
        let cluster = Cluster::start("demo");
        let node = Node::start(&cluster, "node-1");
        observe_mode_explains_the_loss(&cluster, &node);
        remediate_mode_prevents_it(&cluster, &node);
    });
}
