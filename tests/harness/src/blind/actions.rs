//! Finds what a kind of mutation can do to a running cluster in each phase of a suite.

use super::{Change, Kind, Object, Part, Phase, Site, TestSuite};

/// A kind, with its resource as kubectl names it.
type Resource = (&'static str, &'static str);

const CLUSTER: Resource = ("Cluster", "clusters.cluster.x-k8s.io");
const CONTROL_PLANE: Resource = ("KubeadmControlPlane", "kubeadmcontrolplanes.controlplane.cluster.x-k8s.io");
const DOCKER_CLUSTER: Resource = ("DockerCluster", "dockerclusters.infrastructure.cluster.x-k8s.io");
const DOCKER_MACHINE: Resource = ("DockerMachine", "dockermachines.infrastructure.cluster.x-k8s.io");
const KUBEADM_CONFIG: Resource = ("KubeadmConfig", "kubeadmconfigs.bootstrap.cluster.x-k8s.io");
const MACHINE: Resource = ("Machine", "machines.cluster.x-k8s.io");
const MACHINE_DEPLOYMENT: Resource = ("MachineDeployment", "machinedeployments.cluster.x-k8s.io");
const MACHINE_SET: Resource = ("MachineSet", "machinesets.cluster.x-k8s.io");
const SECRET: Resource = ("Secret", "secrets");
const MEMCACHED: Resource = ("Memcached", "memcacheds.cache.example.com");
const DEPLOYMENT: Resource = ("Deployment", "deployments.apps");
const REPLICA_SET: Resource = ("ReplicaSet", "replicasets.apps");
const POD: Resource = ("Pod", "pods");

const OF_A_MACHINE: &[Resource] = &[MACHINE, KUBEADM_CONFIG, DOCKER_MACHINE, SECRET];
const OF_A_CLUSTER: &[Resource] = &[CONTROL_PLANE, DOCKER_CLUSTER, MACHINE, DOCKER_MACHINE, MACHINE_DEPLOYMENT];
const CONTAINERS: &[&str] = &["control-plane", "external-load-balancer"];
/// systemd leaves these stopped. The kubelet would start a static Pod's process again at once.
const SERVICES: &[&str] = &["kubelet", "containerd"];
const STATIC_PODS: &[&str] = &["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// What one phase of a suite depends on.
#[derive(Default)]
struct Stage {
    created: &'static [Resource],
    deleted: &'static [Resource],
    /// The objects whose controllers have work to do.
    reconciled: &'static [Resource],
    /// By their roles. The node's processes can be struck wherever there are any.
    containers: &'static [&'static str],
}

fn stages(suite: TestSuite) -> Vec<(Phase, Stage)> {
    let none = Stage::default;
    let adding_a_machine = |reconciled| Stage { created: OF_A_MACHINE, reconciled, containers: CONTAINERS, ..none() };
    match suite {
        TestSuite::ClusterApi => vec![
            (Phase::Provisioning, adding_a_machine(&[CONTROL_PLANE, MACHINE, DOCKER_MACHINE])),
            (Phase::AddOns, Stage { containers: CONTAINERS, ..none() }),
            (Phase::Scaling, adding_a_machine(&[MACHINE_DEPLOYMENT, MACHINE_SET])),
            (Phase::Upgrade, adding_a_machine(&[CONTROL_PLANE, MACHINE])),
            (Phase::Move, Stage { created: &[CLUSTER, CONTROL_PLANE, MACHINE, DOCKER_MACHINE, SECRET], ..none() }),
            (Phase::Deletion, Stage { deleted: OF_A_CLUSTER, reconciled: OF_A_CLUSTER, ..none() }),
        ],
        TestSuite::Kubebuilder => {
            vec![(
                Phase::Provisioning,
                Stage { created: &[REPLICA_SET, POD], containers: &["control-plane"], ..none() },
            )]
        }
        // These tests share their node, so none may strike it.
        TestSuite::Chainsaw => vec![
            (Phase::Provisioning, Stage { created: &[DEPLOYMENT, REPLICA_SET, POD], ..none() }),
            (Phase::Scaling, Stage { created: &[POD], ..none() }),
            (Phase::Upgrade, Stage { created: &[REPLICA_SET, POD], reconciled: &[DEPLOYMENT], ..none() }),
            (Phase::Deletion, Stage { deleted: &[MEMCACHED, DEPLOYMENT, POD], ..none() }),
        ],
    }
}

/// The mutated object, its marker, and the scripts that inject and undo the mutation.
type Action = (Object, Option<String>, String, String);

fn actions(kind: Kind, stage: &Stage, marker: &str) -> Vec<Action> {
    let writes = || {
        let created = stage.created.iter().map(|(_, resource)| format!("CREATE {resource}"));
        created.chain(stage.deleted.iter().map(|(_, resource)| format!("DELETE {resource}")))
    };
    let admission = |kind: &str, inject: String| {
        (Object::new(kind, marker), Some(marker.to_owned()), inject, format!("admit_again {marker}"))
    };
    let unmarked =
        |kind: &str, name: &str, inject: String, undo: &str| (Object::new(kind, name), None, inject, undo.into());
    let containers = |verb: &'static str, undo: &'static str| {
        stage
            .containers
            .iter()
            .map(move |role| unmarked("container", "", format!("strike_container {verb} {role}"), undo))
    };
    let on_the_node = |names: &'static [&'static str]| if stage.containers.is_empty() { &[] } else { names };
    match kind {
        Kind::DenyingPolicy => writes()
            .map(|write| admission("ValidatingAdmissionPolicy", format!("deny_by_policy {marker} {write}")))
            .collect(),
        Kind::DeadWebhook => writes()
            .map(|write| admission("ValidatingWebhookConfiguration", format!("register_dead_webhook {marker} {write}")))
            .collect(),
        Kind::ExhaustedQuota => (stage.created.iter())
            .map(|(_, resource)| admission("ResourceQuota", format!("exhaust_quota {marker} {resource}")))
            .collect(),
        Kind::StuckFinalizer => (stage.deleted.iter())
            .map(|(kind, resource)| {
                let [inject, undo] =
                    ["add_finalizer", "remove_finalizer"].map(|name| format!("{name} {marker} {resource}"));
                (Object::new(kind, ""), Some(marker.into()), inject, undo)
            })
            .collect(),
        Kind::Pause => (stage.reconciled.iter())
            .map(|(kind, resource)| unmarked(kind, "", format!("pause {resource}"), &format!("resume {resource}")))
            .collect(),
        Kind::Kill => (on_the_node(SERVICES).iter())
            .map(|name| unmarked("process", name, format!("stop_service {name}"), &format!("start_service {name}")))
            .chain(containers("kill", ""))
            .collect(),
        Kind::Freeze => (on_the_node(SERVICES).iter().chain(on_the_node(STATIC_PODS)))
            .map(|name| unmarked("process", name, format!("freeze_process {name}"), &format!("thaw_process {name}")))
            .chain(containers("pause", "thaw_container"))
            .collect(),
        _ => Vec::new(),
    }
}

pub(super) fn sites(kind: Kind, suite: TestSuite, marker: &str) -> Vec<Site> {
    let mut sites = Vec::new();
    for (phase, stage) in stages(suite) {
        for (object, marker, inject, undo) in actions(kind, &stage, marker) {
            sites.push(Site { phase, part: Part::Live, object, marker, change: Change::Run { inject, undo } });
        }
    }
    sites
}
