//! The chart's repairs of a webhook's certificate.

use std::time::Instant;

use serde_json::Value;

use harness::untrusted_webhook::*;
use harness::*;

/// Rotates the certificate as cert-manager and its cainjector would, and returns how long writes then failed.
fn rotate(cluster: &Cluster) -> std::time::Duration {
    loop {
        let start = Instant::now();
        cluster.inject_ca(&cluster.issue_webhook_certificate());
        // The kubelet's periodic sync may come at once, and then there is no outage.
        if (0..100).any(|_| cluster.call_webhook().is_err_and(|error| error.contains("x509"))) {
            wait_for("writes to work again", || cluster.call_webhook().ok());
            return start.elapsed();
        }
    }
}

fn has_done(diagnosis: &Value, action: &str) -> bool {
    let mut remediations = diagnosis["status"]["remediations"].as_array().into_iter().flatten();
    is_repaired(diagnosis) && remediations.any(|done| done["action"] == action && done["outcome"] == "Succeeded")
}

#[test]
fn the_chart_repairs_whichever_side_of_a_certificate_lags() {
    in_lab(|| {
        let (cluster, node) = cluster_with_webhook();
        say(&format!("Without deflake, a rotation made writes fail for {:.1?}", rotate(&cluster)));

        cluster.helm_install(&node, "");
        node.collect_images(&cluster);
        let stale = wait_for("a repair", || {
            say(&format!("With deflake, a rotation made writes fail for {:.1?}", rotate(&cluster)));
            cluster
                .diagnoses()
                .pop()
                .map(|_| cluster.wait_for_diagnosis("WebhookCertMismatch", is_over))
                .filter(|diagnosis| has_done(diagnosis, "RefreshSecretVolume"))
        });
        assert!(text(&stale["status"]["summary"]).contains("still serves an old certificate"), "{stale}");
        assert!(chain(&stale).iter().any(|link| link.starts_with("Secret default/webhook changes")), "{stale}");

        say("The CA is not injected, and there is no cainjector to prod");
        let start = Instant::now();
        cluster.issue_webhook_certificate();
        replace_pod(&cluster);
        let late = cluster.wait_for_diagnosis("WebhookCertMismatch", |diagnosis| has_done(diagnosis, "InjectCa"));
        wait_for("writes to work again", || cluster.call_webhook().ok());
        say(&format!("Writes worked {:.1?} after the new Secret", start.elapsed()));
        assert!(text(&condition(&late, "Remediated")["message"]).contains("deflake copied the CA"), "{late}");
        assert_eq!(cluster.causes(), ["WebhookCertMismatch"]);
    });
}
