//! A running deflake leaves providers and other deflakes as they would be without it, whatever happens to its own output.

use std::io::Write;
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::guards::{expect_guarded, management_cluster, provider_reacts_to_move, set_paused};
use crate::webhooks::widget_crd;
use harness::*;

#[test]
fn only_wait_sends_a_provider_an_object() {
    in_lab(|| {
        let cluster = Cluster::api_only("main", 6443);
        let authority = Authority::new("provider");
        let identity = authority.issue(&["127.0.0.1"]);
        write("certs/tls.crt", identity.certificate);
        write("certs/tls.key", identity.key);
        Command::new("standin").args(["webhook", "127.0.0.1:9001"]).arg(scratch("certs")).start("webhook");
        cluster.install_crd();
        cluster.apply(&[
            widget_crd(&json!({"strategy": "None"})),
            json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "widgets"},
                "webhooks": [{
                    "name": "widgets.lab.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                    "clientConfig": {"url": "https://127.0.0.1:9001/", "caBundle": base64(&authority.pem())},
                    "rules": [{"apiGroups": ["lab.test"], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["CREATE"]}],
                }],
            }),
        ]);
        let calls = || {
            let metrics = cluster.kubectl("get --raw /metrics").succeed();
            metric(&metrics, &["apiserver_admission_webhook_request_total", "widgets.lab.test"])
        };
        cluster.deflake("wait webhooks").succeed();
        let by_wait = calls();
        assert!(by_wait >= 1.0);

        // `diagnose` runs the controller's engine until it has inspected every webhook.
        let mut controller = cluster.start_controller("");
        cluster.deflake("diagnose").succeed();
        controller.stop(Signal::SIGTERM);
        assert!(calls() <= by_wait, "the webhook was called {} times", calls() - by_wait);
    });
}

#[test]
fn a_second_controller_leaves_the_first_ones_guards_and_takes_over_when_that_stops() {
    in_lab_with(&["capi_crds"], || {
        let cluster = management_cluster();
        set_paused(&cluster, true);
        let mut first = cluster.start_controller(GUARDS);
        expect_guarded(&cluster);
        let registration = cluster.get(REGISTRATION).unwrap();
        let start_second = |flags: &str| {
            let second =
                cluster.deflake(&format!("controller -n second --admin-addr 127.0.0.1:9820 {flags}")).start("second");
            wait_until("the second controller", || http_get(9820, "/readyz").is_some());
            second
        };
        let own_guards = "--webhook-url https://127.0.0.1:9822";

        for flags in ["", own_guards] {
            assert!(start_second(flags).stop(Signal::SIGTERM).success());
            assert_eq!(cluster.get(REGISTRATION).as_ref(), Some(&registration), "with {flags:?}");
        }

        let second = start_second(own_guards);
        wait_until("it to stand by", || second.log().contains("another deflake instance serves the guards"));
        first.stop(Signal::SIGKILL);
        wait_until("it to take over", || {
            cluster.get(REGISTRATION).is_some_and(|now| now.to_string().contains(":9822/"))
        });
        expect_guarded(&cluster);
    });
}

#[test]
fn the_guards_answer_while_nobody_reads_the_log() {
    in_lab_with(&["capi_crds"], || {
        let cluster = management_cluster();
        set_paused(&cluster, true);
        // This is as much as a pipe holds, so the controller's first line blocks.
        let (_unread, mut pipe) = std::io::pipe().unwrap();
        pipe.write_all(&vec![b'\n'; 64 << 10]).unwrap();
        let mut command = cluster.deflake(&format!("controller {GUARDS}"));
        let mut controller =
            command.stdin(Stdio::null()).stdout(pipe.try_clone().unwrap()).stderr(pipe).spawn().unwrap();

        expect_guarded(&cluster);
        cluster.wait_for_diagnosis("PauseViolated", |_| true);
        assert!(provider_reacts_to_move(&cluster, "after-the-diagnosis").is_err());
        controller.kill().unwrap();
        controller.wait().unwrap();
    });
}
