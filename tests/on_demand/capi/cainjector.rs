//! A late injection, with cert-manager's own cainjector. `make test-capi` runs this.

use std::time::Instant;

use serde_json::json;

use harness::untrusted_webhook::{cluster_with_webhook, replace_pod, wait_until_untrusted};
use harness::*;

#[test]
fn an_injection_that_cainjector_missed_is_made_once_deflake_prods_it() {
    in_lab_with(&["cert_manager"], || {
        let (cluster, _node) = cluster_with_webhook();
        cluster.kubectl("create -f").arg(cache("cert-manager/deploy/crds/cert-manager.io_certificates.yaml")).succeed();
        cluster.kubectl("wait --for condition=Established crd/certificates.cert-manager.io").succeed();
        cluster.apply(&[json!({
            "apiVersion": "cert-manager.io/v1", "kind": "Certificate", "metadata": {"namespace": "default", "name": "serving-cert"},
            "spec": {"secretName": "webhook", "issuerRef": {"name": "selfsigned"}},
        })]);
        for words in [
            "create serviceaccount cainjector",
            "create clusterrole cainjector --verb list,watch,patch --resource secrets,certificates,validatingwebhookconfigurations,mutatingwebhookconfigurations,customresourcedefinitions",
            "create clusterrolebinding cainjector --clusterrole cainjector --serviceaccount default:cainjector",
        ] {
            cluster.kubectl(words).succeed();
        }

        say("cainjector does not try again after a read of the Secret is refused");
        cluster.issue_webhook_certificate();
        let cainjector = cluster
            .command("cert-manager", "cainjector")
            .env("KUBECONFIG", cluster.kubeconfig_of("default", "cainjector"))
            .start("cainjector");
        wait_until("the miss", || cainjector.log().contains("forbidden"));
        replace_pod(&cluster);
        cluster.kubectl("create clusterrolebinding cainjector-reads --clusterrole cluster-admin --serviceaccount default:cainjector").succeed();
        wait_until_untrusted(&cluster);

        cluster.install_crd();
        let start = Instant::now();
        cluster.start_controller("");
        wait_for("writes to work again", || cluster.call_webhook().ok());
        say(&format!("Writes worked {:.1?} after deflake started", start.elapsed()));
        let diagnosis = cluster.wait_for_diagnosis("WebhookCertMismatch", is_repaired);
        assert_eq!(
            condition(&diagnosis, "Remediated")["message"],
            "Acted to have the CA injected into ValidatingWebhookConfiguration webhook"
        );
    });
}
