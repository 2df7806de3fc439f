//! The flakes that need a kubelet.

use std::process::Command;
use std::time::{Duration, Instant};

use super::{compare, trials};
use harness::*;

/// An older clusterctl gives up on a write after this long.
const CLUSTERCTL_GIVES_UP: Duration = Duration::from_secs(37);

#[test]
fn a_collected_image() {
    in_lab(|| {
        let cluster = Cluster::start("main");
        let node = Node::start(&cluster, "node-1");
        compare("image collected", |protected| {
            let mut dice = Dice::seeded();
            if protected {
                Command::new(&*DEFLAKE).arg("agent").start("agent");
                wait_until("the agent", || http_get(9811, "/readyz").is_some());
            }
            let trial = |number| {
                let (app, image) = (format!("app-{number}"), format!("registry.test/app-{protected}-{number}:dev"));
                node.load(&sleeper_image(&image, image.as_bytes()));
                dice.pause(2000);
                node.collect_images(&cluster);
                cluster.apply(&[deployment(&app, &image, "IfNotPresent")]);
                let failed = cluster.fails_to_pull(&app);
                cluster.remove_deployment(&app);
                let _ = node.ctr(&format!("images remove {image}")).attempt();
                failed
            };
            (0..trials()).map(trial).collect()
        });
    });
}

/// Twenty webhooks, each rotated at a moment of its own in the kubelet's cycle.
#[test]
fn a_stale_certificate() {
    in_lab(|| {
        let cluster = Cluster::start("main");
        let node = Node::start(&cluster, "node-1");
        node.load(&webhook_image());
        cluster.install_crd();
        let webhooks: Vec<_> = (0..trials()).map(|number| format!("webhook-{number}")).collect();
        for name in &webhooks {
            cluster.webhook(name).deploy();
        }
        compare("stale certificate", |protected| {
            for name in &webhooks {
                wait_for("the webhook", || cluster.webhook(name).call().ok());
            }
            if protected {
                cluster.start_controller("");
            }
            let trial = |name: &str, delay| {
                std::thread::sleep(delay);
                let (webhook, start) = (cluster.webhook(name), Instant::now());
                webhook.inject_ca(&webhook.issue_certificate());
                // The API server takes a moment to use the new CA.
                std::thread::sleep(Duration::from_secs(2));
                wait_for("writes to work again", || webhook.call().ok());
                start.elapsed() > CLUSTERCTL_GIVES_UP
            };
            let mut dice = Dice::seeded();
            std::thread::scope(|scope| {
                let start = |name, delay| scope.spawn(move || trial(name, delay));
                let trials: Vec<_> = webhooks.iter().map(|name| start(name, dice.up_to(75_000))).collect();
                trials.into_iter().map(|trial| trial.join().unwrap()).collect()
            })
        });
    });
}
