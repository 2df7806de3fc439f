//! The steps by which a running webhook comes to serve a certificate that the API server does not trust.

use crate::{Cluster, Node, Run, wait_until, webhook_image};

pub fn cluster_with_webhook() -> (Cluster, Node) {
    let cluster = Cluster::start("main");
    let node = Node::start(&cluster, "node-1");
    node.load(&webhook_image());
    cluster.deploy_webhook();
    cluster.wait_until_running("webhook");
    cluster.deflake("wait webhooks").succeed();
    (cluster, node)
}

pub fn wait_until_untrusted(cluster: &Cluster) {
    wait_until("an x509 failure", || {
        cluster.call_webhook().is_err_and(|error| error.contains("x509: certificate signed by unknown authority"))
    });
}

/// A new Pod serves the Secret's certificate from the start.
pub fn replace_pod(cluster: &Cluster) {
    cluster.kubectl("delete pods -l app=webhook").succeed();
    cluster.wait_until_running("webhook");
}
