//! A provider's webhook.

use serde_json::json;

use super::pki::{Authority, base64};
use super::{Cluster, Run, WEBHOOK_IMAGE, deployment};

/// Its Deployment, Service, Secret and configuration all have this name.
pub struct Webhook<'a> {
    cluster: &'a Cluster,
    name: &'a str,
}

/// Most tests have one webhook, which is called that.
impl Cluster {
    pub fn webhook<'a>(&'a self, name: &'a str) -> Webhook<'a> {
        Webhook { cluster: self, name }
    }

    pub fn deploy_webhook(&self) {
        self.webhook("webhook").deploy();
    }

    pub fn issue_webhook_certificate(&self) -> String {
        self.webhook("webhook").issue_certificate()
    }

    pub fn inject_ca(&self, bundle: &str) {
        self.webhook("webhook").inject_ca(bundle);
    }

    pub fn call_webhook(&self) -> Result<String, String> {
        self.webhook("webhook").call()
    }
}

impl Webhook<'_> {
    fn certificate(&self) -> String {
        self.name.replace("webhook", "serving-cert")
    }

    /// Deploys it, from a preloaded image, that `call` depends on.
    pub fn deploy(&self) {
        let bundle = self.issue_certificate();
        let metadata = json!({"namespace": "default", "name": self.name});
        let mut server = deployment(self.name, WEBHOOK_IMAGE, "IfNotPresent");
        let pod = &mut server["spec"]["template"]["spec"];
        pod["volumes"] = json!([{"name": "certs", "secret": {"secretName": self.name}}]);
        pod["containers"][0]["volumeMounts"] = json!([{"name": "certs", "mountPath": "/certs"}]);
        self.cluster.apply(&[
            server,
            json!({
                "apiVersion": "v1", "kind": "Service", "metadata": metadata,
                "spec": {"selector": {"app": self.name}, "ports": [{"port": 443, "targetPort": 9443}]},
            }),
            json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", 
                "metadata": {"name": self.name, "annotations": {"cert-manager.io/inject-ca-from": format!("default/{}", self.certificate())}},
                "webhooks": [{
                    "name": "validation.provider.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
                    "clientConfig": {"service": metadata, "caBundle": bundle},
                    "objectSelector": {"matchLabels": {"guarded": self.name}},
                    "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
                }],
            }),
        ]);
    }

    /// Stands in for cert-manager's self-signed issuer: a new CA each time. Returns it as a `caBundle`.
    pub fn issue_certificate(&self) -> String {
        let authority = Authority::new(self.name);
        let identity = authority.issue(&[&format!("{}.default.svc", self.name)]);
        self.cluster.apply(&[json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {"namespace": "default", "name": self.name, "annotations": {"cert-manager.io/certificate-name": self.certificate()}},
            "stringData": {"ca.crt": authority.pem(), "tls.crt": identity.certificate, "tls.key": identity.key},
        })]);
        base64(&authority.pem())
    }

    /// Stands in for cainjector.
    pub fn inject_ca(&self, bundle: &str) {
        let change = json!({"webhooks": [{"name": "validation.provider.test", "clientConfig": {"caBundle": bundle}}]});
        self.cluster
            .kubectl(&format!("patch validatingwebhookconfiguration {} --patch", self.name))
            .arg(change.to_string())
            .succeed();
    }

    /// Makes a write that the webhook must allow.
    pub fn call(&self) -> Result<String, String> {
        let guarded = json!({"metadata": {"generateName": "guarded-", "labels": {"guarded": self.name}}});
        self.cluster.call("POST", "/api/v1/namespaces/default/configmaps", &guarded)
    }
}
