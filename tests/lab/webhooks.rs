//! Webhooks that are untrusted or do not answer, and `deflake wait webhooks`.

use std::process::Command;

use serde_json::{Value, json};

use harness::untrusted_webhook::*;
use harness::*;

const BUSYBOX: &str = "registry.test/busybox:dev";

/// Waits until `deflake wait webhooks` times out with this in its output.
#[track_caller]
fn expect_timeout(cluster: &Cluster, cause: &str, detail: &str) {
    wait_until(&format!("{cause}: {detail}"), || {
        let output = cluster.deflake("wait webhooks --timeout 2s").output().unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        output.status.code() == Some(1)
            && report.contains(". 1 diagnosis")
            && report.contains(&format!("\n{cause} ("))
            && report.contains(detail)
    });
}

/// Replaces the webhook's program with a shell command.
fn run_instead(cluster: &Cluster, script: &str) {
    cluster.remove_deployment("webhook");
    let mut broken = deployment("webhook", BUSYBOX, "IfNotPresent");
    let container = &mut broken["spec"]["template"]["spec"]["containers"][0];
    container["command"] = json!(["/busybox", "sh", "-c", script]);
    container["resources"] = json!({"limits": {"memory": "24Mi"}});
    cluster.apply(&[broken]);
}

#[test]
fn each_state_of_a_webhook_has_its_own_cause_and_an_upgrade_has_none() {
    in_lab(|| {
        let cluster = Cluster::start("main");
        let node = Node::start(&cluster, "node-1");
        node.load(&webhook_image());
        node.load(&sleeper_image(BUSYBOX, b""));
        cluster.install_crd();
        let controller = cluster.start_controller("--mode observe");

        say(
            "A start-up, and an upgrade as clusterctl makes it: scale down, delete, create again with a new certificate",
        );
        for _ in 0..2 {
            cluster.deploy_webhook();
            assert!(cluster.deflake("wait webhooks").succeed().starts_with("1 webhook ready after"));
            cluster.call_webhook().unwrap();
            cluster.kubectl("scale deployment webhook --replicas 0").succeed();
            expect_timeout(&cluster, "WebhookNotServing", "no endpoints available");
            cluster
                .kubectl(
                    "delete deployment/webhook service/webhook secret/webhook validatingwebhookconfiguration/webhook",
                )
                .succeed();
        }
        assert!(cluster.causes().is_empty() && logged_diagnoses(&controller.log()).is_empty());

        cluster.deploy_webhook();
        cluster.deflake("wait webhooks").succeed();
        let authority = cluster.issue_webhook_certificate();
        replace_pod(&cluster);
        expect_timeout(&cluster, "WebhookCertMismatch", "is not injected");
        let observed = cluster.wait_for_diagnosis("WebhookCertMismatch", |diagnosis| {
            condition(diagnosis, "Remediated")["reason"] == "ObserveOnly"
        });
        assert!(chain(&observed).iter().any(|link| link.contains("does not accept certificate")), "{observed}");
        cluster.inject_ca(&authority);
        cluster.deflake("wait webhooks").succeed();
        wait_until("a stale Pod", || {
            cluster.inject_ca(&cluster.issue_webhook_certificate());
            cluster
                .deflake("wait webhooks --timeout 2s")
                .attempt()
                .is_err_and(|report| report.contains("still serves an old certificate"))
        });

        run_instead(&cluster, "exec /busybox sleep 1000");
        expect_timeout(&cluster, "WebhookNotServing", "connection refused");
        for (script, cause, detail) in [
            ("exec /busybox tail /dev/zero", "ControllerOOM", "memory limit of 24Mi"),
            (
                r#"echo 'E0102 main.go:1] "Problem running manager" err="leader election lost"'; exit 1"#,
                "EtcdSlow",
                "leader election lost",
            ),
        ] {
            run_instead(&cluster, script);
            expect_timeout(&cluster, cause, detail);
            cluster.wait_for_diagnosis(cause, |diagnosis| {
                chain(diagnosis).last().unwrap().contains("validation.provider.test")
            });
        }
        assert_eq!(cluster.causes(), ["ControllerOOM", "EtcdSlow", "WebhookCertMismatch"]);
    });
}

pub fn widget_crd(conversion: &Value) -> Value {
    let spec =
        json!({"type": "object", "required": ["size"], "properties": {"size": {"type": "integer", "minimum": 3}}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": {"spec": spec}}});
    let versions = [("v1", true), ("v2", false)]
        .map(|(name, storage)| json!({"name": name, "served": true, "storage": storage, "schema": schema}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.lab.test"},
        "spec": {"group": "lab.test", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": versions, "conversion": conversion},
    })
}

#[test]
fn wait_calls_webhooks_by_url_for_a_kind_that_has_no_objects() {
    in_lab(|| {
        let cluster = Cluster::api_only("main", 6443);
        let authority = Authority::new("by-url");
        let identity = authority.issue(&["127.0.0.1"]);
        write("certs/tls.crt", identity.certificate);
        write("certs/tls.key", identity.key);
        let client = |port: u16, ca: &Authority| json!({"url": format!("https://127.0.0.1:{port}/"), "caBundle": base64(&ca.pem())});
        let serve = |port: u16| {
            Command::new("standin")
                .args(["webhook", &format!("127.0.0.1:{port}")])
                .arg(scratch("certs"))
                .start("webhook")
        };
        let register = |ca: &Authority| {
            cluster.apply(&[json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "widgets"},
                "webhooks": [{
                    "name": "widgets.lab.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client(9001, ca),
                    "rules": [{"apiGroups": ["lab.test"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["CREATE"]}],
                }],
            })]);
        };
        assert!(cluster.deflake("wait webhooks").succeed().starts_with("0 webhooks ready"));
        cluster.apply(&[widget_crd(&json!({"strategy": "None"}))]);
        register(&Authority::new("wrong"));
        expect_timeout(&cluster, "WebhookNotServing", r#"failed calling webhook "widgets.lab.test""#);
        serve(9001);
        expect_timeout(&cluster, "WebhookCertMismatch", "A dry run fails");

        let mut waiting = cluster.deflake("wait webhooks").start("wait");
        wait_until("its progress", || {
            waiting.log().contains("waiting for URL https://127.0.0.1:9001 (certificate not trusted)")
        });
        register(&authority);
        assert!(waiting.wait().success() && !waiting.log().contains("on trust"));

        say("A conversion webhook");
        cluster.apply(&[widget_crd(&json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client(9002, &authority)}}))]);
        expect_timeout(&cluster, "WebhookNotServing", "conversion webhook for");
        serve(9002);
        assert!(cluster.deflake("wait webhooks").succeed().starts_with("2 webhooks ready"));
        assert_eq!(cluster.list("/apis/lab.test/v1/widgets"), [] as [Value; 0]);
    });
}
