//! A control plane: etcd, the API server and, on request, the controller manager and the scheduler.

use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::pki::{Authority, base64};
use super::{Api, LAB_IP, Process, Run, scratch, wait_until, write};

pub struct Cluster {
    pub name: String,
    pub api: Api,
    apiserver_flags: Vec<String>,
    pub apiserver: Process,
    pub etcd: Process,
    etcd_command: Command,
    pub etcd_port: u16,
}

impl Cluster {
    /// A whole control plane on the port that Pods expect. A lab has room for one.
    pub fn start(name: &str) -> Self {
        Self::api_only(name, 443).with_controllers()
    }

    /// An API server and its etcd.
    pub fn api_only(name: &str, port: u16) -> Self {
        static ETCD_PORT: AtomicU16 = AtomicU16::new(2379);
        let etcd_port = ETCD_PORT.fetch_add(2, Ordering::Relaxed);
        let etcd = format!("http://127.0.0.1:{etcd_port}");
        let mut etcd_command = Command::new("etcd");
        let etcd_process = etcd_command
            .args([
                "--listen-client-urls",
                &etcd,
                "--advertise-client-urls",
                &etcd,
                "--log-level=warn",
                "--election-timeout=500",
            ])
            .arg(format!("--listen-peer-urls=http://127.0.0.1:{}", etcd_port + 1))
            .arg("--data-dir")
            .arg(scratch(&format!("{name}/etcd")))
            .start(&format!("{name}.etcd"));

        let authority = Authority::new(name);
        let identity = authority.issue(&[LAB_IP, "10.96.0.1", "127.0.0.1"]);
        let file = |file: &str, content: &str| write(&format!("{name}/{file}"), content);
        let (ca, certificate, key) =
            (file("ca.crt", &authority.pem()), file("tls.crt", &identity.certificate), file("tls.key", &identity.key));
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": {
                "server": format!("https://{LAB_IP}:{port}"), "certificate-authority-data": base64(&authority.pem()),
            }}],
            "users": [{"name": name, "user": {
                "client-certificate-data": base64(&identity.certificate), "client-key-data": base64(&identity.key),
            }}],
        });
        let kubeconfig = file("admin.conf", &kubeconfig.to_string());
        let apiserver_flags = vec![
            format!("--etcd-servers={etcd}"),
            format!("--advertise-address={LAB_IP}"),
            format!("--secure-port={port}"),
            format!("--client-ca-file={ca}"),
            format!("--tls-cert-file={certificate}"),
            format!("--tls-private-key-file={key}"),
            format!("--service-account-key-file={certificate}"),
            format!("--service-account-signing-key-file={key}"),
            "--service-account-issuer=https://kubernetes.default.svc".into(),
            "--service-cluster-ip-range=10.96.0.0/24".into(),
            "--authorization-mode=RBAC".into(),
            "--kubelet-preferred-address-types=InternalIP".into(),
            // As in the kind cluster of Cluster API's suite.
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement".into(),
            // There is no kube-proxy, so the API server must call a webhook's endpoints itself.
            "--enable-aggregator-routing".into(),
        ];
        let apiserver = Command::new("kube-apiserver").args(&apiserver_flags).start(&format!("{name}.apiserver"));
        let cluster = Self {
            name: name.into(),
            api: Api::new(&kubeconfig),
            apiserver_flags,
            apiserver,
            etcd: etcd_process,
            etcd_command,
            etcd_port,
        };
        cluster.wait_until_ready();
        cluster
    }

    pub fn with_controllers(self) -> Self {
        let common = [&format!("--kubeconfig={}", self.kubeconfig), "--leader-elect=false", "--secure-port=0"];
        Command::new("kube-scheduler").args(common).start(&format!("{}.scheduler", self.name));
        Command::new("kube-controller-manager")
            .args(common)
            .arg(format!("--root-ca-file={}", scratch(&format!("{}/ca.crt", self.name)).display()))
            .arg(format!("--flex-volume-plugin-dir={}", scratch("volume-plugins").display()))
            .start(&format!("{}.controller-manager", self.name));
        wait_until("the controller manager", || {
            self.get("/api/v1/namespaces/default/serviceaccounts/default").is_some()
        });
        self
    }

    fn wait_until_ready(&self) {
        wait_until("the API server", || self.call("GET", "/readyz", &Value::Null).is_ok());
    }

    pub fn restart_etcd(&mut self) {
        self.etcd.stop(Signal::SIGKILL);
        self.etcd = self.etcd_command.start(&format!("{}.etcd", self.name));
        self.wait_until_ready();
        wait_until("etcd", || self.get("/api/v1/namespaces/default").is_some());
    }

    pub fn kill_apiserver(&mut self) {
        self.apiserver.stop(Signal::SIGKILL);
    }

    pub fn restart_apiserver(&mut self) {
        self.start_apiserver();
        self.wait_until_ready();
    }

    pub fn start_apiserver(&mut self) {
        self.apiserver =
            Command::new("kube-apiserver").args(&self.apiserver_flags).start(&format!("{}.apiserver", self.name));
    }

    /// Makes the writes that match a CEL expression fail, until `release_hold`. This turns a race into a fixed order.
    pub fn hold(&self, group: &str, resource: &str, operation: &str, expression: &str) {
        let webhook = |name: &str, group: &str, resource: &str, operation: &str, expression: &str| {
            json!({
                "name": format!("{name}.lab.test"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": "https://127.0.0.1:1"}, "matchConditions": [{"name": "held", "expression": expression}],
                "rules": [{"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": [operation]}],
            })
        };
        self.apply(&[json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "hold"},
            "webhooks": [webhook("hold", group, resource, operation, expression), webhook("canary", "", "podtemplates", "CREATE", "true")],
        })]);
        let canary = json!({"metadata": {"name": "canary"}, "template": {"spec": {"containers": [{"name": "a", "image": "a"}]}}});
        wait_until("the hold", || {
            self.call("POST", "/api/v1/namespaces/default/podtemplates?dryRun=All", &canary).is_err()
        });
    }

    pub fn release_hold(&self) {
        self.kubectl("delete validatingwebhookconfiguration hold").succeed();
    }

    /// Writes a changed copy of the administrator's kubeconfig, and returns its path.
    pub fn edited_kubeconfig(&self, name: &str, edit: impl FnOnce(&mut Value)) -> String {
        let mut kubeconfig = serde_json::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap();
        edit(&mut kubeconfig);
        write(&format!("{}/{name}.conf", self.name), kubeconfig.to_string())
    }

    /// A kubeconfig that acts as a service account, which must exist.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> String {
        let token = self.kubectl(&format!("create token {account} -n {namespace}")).succeed();
        self.edited_kubeconfig(account, |kubeconfig| kubeconfig["users"][0]["user"] = json!({"token": token}))
    }
}

impl std::ops::Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
