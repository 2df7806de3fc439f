//! A management cluster with Cluster API's real controllers and webhooks, and the real clusterctl.

use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::{Value, json};

use super::pki::{Authority, base64};
use super::provider::Provider;
use super::{
    Cluster, Process, Release, Run, V1_4, V1_9, cache, condition, kubeconfig_secret, scratch, wait_for, wait_until,
    write,
};

/// Each controller's program, its folder in the module, and the prefix of its namespace and account.
const CONTROLLERS: [(&str, &str, &str); 3] = [
    ("core", "", "capi"),
    ("bootstrap", "bootstrap/kubeadm/", "capi-kubeadm-bootstrap"),
    ("control-plane", "controlplane/kubeadm/", "capi-kubeadm-control-plane"),
];

pub struct Management {
    pub cluster: Cluster,
    pub provider: Provider,
    /// In the order of `CONTROLLERS`.
    pub controllers: Vec<(Command, Process)>,
}

impl Management {
    /// Its provider puts the Nodes of its machines into `workload`, or else into this cluster itself.
    pub fn start(name: &str, port: u16, release: Release, workload: Option<&Cluster>) -> Self {
        let has_core_alone = [V1_4.name, V1_9.name].contains(&release.name);
        Self::with_controllers(name, port, release, workload, if has_core_alone { 1 } else { 3 })
    }

    /// With only the core controller, a Cluster costs no certificates.
    pub fn with_controllers(
        name: &str,
        port: u16,
        release: Release,
        workload: Option<&Cluster>,
        number: usize,
    ) -> Self {
        let cluster = Cluster::api_only(name, port);
        release.install_crds(&cluster);
        let cluster = cluster.with_controllers();
        let controllers = CONTROLLERS.iter().take(number);
        let controllers = controllers.map(|controller| start_controller(&cluster, release, controller)).collect();
        let provider = Provider::start(&cluster, workload.unwrap_or(&cluster), release);
        Self { cluster, provider, controllers }
    }

    /// Creates a Cluster whose API server is `workload`, with a worker and, if its controllers run, a control plane of one Machine.
    pub fn create_cluster(&self, release: Release, name: &str, workload: &Cluster, edit: impl FnOnce(&mut Value)) {
        self.cluster.apply(&self.cluster_template(release, name, workload, edit));
        self.wait_until_provisioned(release, name);
    }

    pub fn cluster_template(
        &self,
        release: Release,
        name: &str,
        workload: &Cluster,
        edit: impl FnOnce(&mut Value),
    ) -> Vec<Value> {
        let (machine, template) =
            (format!("{}Machine", release.provider), format!("{}MachineTemplate", release.provider));
        let [mut cluster, infrastructure, _] = release.cluster_objects(name, &workload.kubeconfig);
        let worker = format!("{name}-worker");
        let spec = json!({"clusterName": name, "bootstrap": {"dataSecretName": "none"}, "infrastructureRef": release.reference(&machine, &worker)});
        let mut objects = vec![
            release.namespace_object(),
            kubeconfig_secret(release, name, &workload.kubeconfig),
            infrastructure,
            release.object(&machine, &worker, name, json!({})),
            release.object("Machine", &worker, name, spec),
        ];
        if self.controllers.len() == 1 {
            objects[4]["metadata"]["labels"]["cluster.x-k8s.io/control-plane"] = "".into();
        } else {
            let reference = json!({"infrastructureRef": release.reference(&template, name)});
            let machine_template = if release.version == "v1beta2" { json!({"spec": reference}) } else { reference };
            let kubeadm = json!({"clusterConfiguration": {"imageRepository": "registry.test"}});
            let spec = json!({"replicas": 1, "version": "v1.34.3", "machineTemplate": machine_template, "kubeadmConfigSpec": kubeadm});
            objects.push(release.object(&template, name, name, json!({"template": {"spec": {}}})));
            objects.push(release.object("KubeadmControlPlane", name, name, spec));
            cluster["spec"]["controlPlaneRef"] = release.reference("KubeadmControlPlane", name);
            // KCP takes this for the sign that kubeadm has run.
            workload.apply(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": "kubeadm-config"}})]);
        }
        edit(&mut cluster);
        objects.insert(1, cluster);
        objects
    }

    /// Waits for what clusterctl demands before a move.
    pub fn wait_until_provisioned(&self, release: Release, name: &str) {
        wait_until("the Cluster to be provisioned", || {
            let cluster = self.cluster.get(&release.path("Cluster", name)).unwrap_or_default();
            let status = &cluster["status"];
            let machines = self.cluster.list(&release.path("Machine", ""));
            let has_control_plane = self.controllers.len() == 1
                || status["controlPlaneReady"] == true
                || status["initialization"]["controlPlaneInitialized"] == true;
            (status["infrastructureReady"] == true || status["initialization"]["infrastructureProvisioned"] == true)
                && (release.version == "v1beta1" || has_control_plane)
                && condition(&cluster, "ControlPlaneInitialized")["status"] == "True"
                && machines.len() == self.controllers.len().min(2)
                && machines.iter().all(|machine| machine["status"]["nodeRef"].is_object())
        });
    }

    /// Starts `clusterctl move` for one namespace.
    pub fn start_move(&self, to: &Self, release: Release) -> Process {
        let config = write("clusterctl.yaml", "{}");
        Command::new(cache(&format!("capi/{}/clusterctl", release.name)))
            .args(["move", "-v=5", "--config", &config, "--namespace", release.namespace])
            .args(["--kubeconfig", &self.cluster.kubeconfig, "--to-kubeconfig", &to.cluster.kubeconfig])
            .env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true")
            .start("clusterctl")
    }
}

fn start_controller(
    cluster: &Cluster,
    release: Release,
    (program, folder, prefix): &(&str, &str, &str),
) -> (Command, Process) {
    static PORT: AtomicU16 = AtomicU16::new(19000);
    let port = PORT.fetch_add(1, Ordering::Relaxed);
    let (namespace, account) = (format!("{prefix}-system"), format!("{prefix}-manager"));
    cluster.apply(&[
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": account}}),
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": account},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": account}],
        }),
    ]);
    let authority = Authority::new(program);
    let identity = authority.issue(&["127.0.0.1"]);
    write(&format!("webhook-{port}/tls.crt"), identity.certificate);
    write(&format!("webhook-{port}/tls.key"), identity.key);

    let mut command = Command::new(cache(&format!("capi/{}/{program}", release.name)));
    command.args([
        "--kubeconfig",
        &cluster.kubeconfig_of(&namespace, &account),
        "--health-addr=0",
        &format!("--webhook-port={port}"),
    ]);
    command.arg("--webhook-cert-dir").arg(scratch(&format!("webhook-{port}")));
    command.args(if release.name == V1_4.name {
        &["--metrics-bind-addr=0", "--feature-gates=ClusterResourceSet=true"][..]
    } else {
        &["--diagnostics-address=0"]
    });
    let process = command.start(&format!("{}.{program}", cluster.name));
    wait_for("the controller's webhooks", || std::net::TcpStream::connect(("127.0.0.1", port)).ok());

    // The controllers rely on their own defaulting, so the real webhooks are registered, by URL.
    let manifests = std::fs::read_to_string(release.source(&format!("{folder}config/webhook/manifests.yaml"))).unwrap();
    let mut configurations: Vec<Value> = serde_saphyr::from_multiple(&manifests).unwrap();
    for configuration in &mut configurations {
        configuration["metadata"] = json!({"name": prefix});
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            let url = format!("https://127.0.0.1:{port}{}", super::text(&webhook["clientConfig"]["service"]["path"]));
            webhook["clientConfig"] = json!({"url": url, "caBundle": base64(&authority.pem())});
        }
    }
    cluster.apply(&configurations);
    (command, process)
}
