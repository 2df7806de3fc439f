//! A kubelet collects a preloaded image, a Pod cannot start, and a webhook fails.

use crate::{Cluster, DEFLAKE, Node, Run, WEBHOOK_IMAGE, chain, condition, is_over, say, wait_for, webhook_image};

/// Preloads the webhook's image, fills the disk, and only then starts the webhook, as a rolling upgrade does.
pub fn run_the_test(cluster: &Cluster, node: &Node, once_loaded: impl FnOnce()) {
    say("Preloading the webhook's image, and filling the node's disk");
    node.load(&webhook_image());
    once_loaded();
    node.collect_images(cluster);
    say(if node.has(WEBHOOK_IMAGE) {
        "The kubelet collected images, and left this one"
    } else {
        "The kubelet collected the image"
    });
    cluster.deploy_webhook();
}

pub fn expect_the_flake(cluster: &Cluster, node: &Node) {
    assert!(!node.has(WEBHOOK_IMAGE));
    assert!(cluster.fails_to_pull("webhook"));
    let error = wait_for("the call to fail", || cluster.call_webhook().err());
    assert!(error.contains(r#"failed calling webhook "validation.provider.test""#), "{error}");
    say(&format!("A write fails: {error}"));
}

fn show(cluster: &Cluster, program: &str, words: &str) {
    let output = cluster.command(program, words).succeed();
    println!("\n$ {} {words}\n{output}\n", program.rsplit('/').next().unwrap());
}

pub fn observe_mode_explains_the_loss(cluster: &Cluster, node: &Node) {
    say("helm install deflake charts/deflake --set mode=observe");
    cluster.helm_install(node, "--set mode=observe");
    run_the_test(cluster, node, || drop(cluster.wait_for_coverage(|coverage| coverage["imagesWouldPin"] == 2)));
    expect_the_flake(cluster, node);

    let diagnosis = cluster.wait_for_diagnosis("ImageGarbageCollected", |diagnosis| chain(diagnosis).len() == 5);
    show(cluster, "kubectl", "get flakediagnoses");
    show(cluster, &DEFLAKE, "report");
    assert_eq!(cluster.causes(), ["ImageGarbageCollected"]);
    assert_eq!(diagnosis["status"]["confidence"], "Confirmed");
    assert_eq!(diagnosis["spec"]["subject"]["name"], node.name.as_str());
    assert_eq!(condition(&diagnosis, "Remediated")["reason"], "ObserveOnly");
    let expected = [
        "disk",
        "containerd removed image registry.test/webhook:dev",
        "cannot pull",
        "no ready endpoint",
        "validation.provider.test",
    ];
    for (link, expected) in chain(&diagnosis).iter().zip(expected) {
        assert!(link.contains(expected), "{link}");
    }
}

pub fn remediate_mode_prevents_it(cluster: &Cluster, node: &Node) {
    say("helm upgrade deflake charts/deflake --set mode=remediate");
    cluster.remove_deployment("webhook");
    cluster.helm_install(node, "--set mode=remediate");
    run_the_test(cluster, node, || drop(cluster.wait_for_coverage(|coverage| coverage["imagesPinned"] == 2)));

    assert!(node.has(WEBHOOK_IMAGE));
    cluster.wait_until_running("webhook");
    wait_for("the call to succeed", || cluster.call_webhook().ok());
    say("The Pod runs, and the same write succeeds. The first diagnosis stays, no longer active");
    let diagnosis = cluster.wait_for_diagnosis("ImageGarbageCollected", is_over);
    show(cluster, "kubectl", "get flakediagnoses");
    assert_eq!(cluster.causes(), ["ImageGarbageCollected"]);
    assert_eq!(diagnosis["status"]["count"], 1);
}
