//! Finds the Pods, processes and nodes that a perturbation names, and acts on them.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::hold::{FREEZE_AND_KILL_CONTAINER, FREEZE_CONTAINER, FREEZE_PROCESS, Hold, Method};
use crate::cluster;
use crate::node::docker::{Docker, NodeContainer};
use crate::plan::{Victim, Write, glob_matches};
use crate::util::processes::tree_of;

/// How long a restarted Pod is frozen before it is killed. The API server drops a write whose client has gone.
pub(super) const TIME_TO_COMMIT: SignedDuration = SignedDuration::from_millis(500);

/// All that a perturbation in one cluster may touch.
pub(super) struct Reach {
    pub client: Option<Client>,
    pub docker: Option<Docker>,
    /// The ID of each node's container, by the node's name.
    pub nodes: BTreeMap<String, String>,
    /// The process ID of the wrapped command.
    pub command: Option<i32>,
}

impl Reach {
    pub async fn freeze(&self, victim: &Victim, write: &Write, length: SignedDuration) -> Result<Vec<Hold>, String> {
        match victim {
            Victim::Processes(name) => self.freeze_processes(Some(name), length).await,
            Victim::Writer if write.is_by_an_administrator() => self.freeze_processes(None, length).await,
            _ => self.hold_pods(&FREEZE_CONTAINER, victim, write, length).await,
        }
    }

    pub async fn restart(&self, victim: &Victim, write: &Write) -> Result<Vec<Hold>, String> {
        self.hold_pods(&FREEZE_AND_KILL_CONTAINER, victim, write, TIME_TO_COMMIT).await
    }

    pub async fn collect_images(&self, pattern: Option<&str>) -> Result<Vec<Hold>, String> {
        let names: Vec<_> = self.nodes.keys().filter(|name| glob_matches(pattern, name)).collect();
        if names.is_empty() {
            return Err("the cluster has no such node in Docker".into());
        }
        for name in names {
            // Like the kubelet, crictl leaves out the images that are pinned or in use.
            let output = self.node(name)?.run(&["crictl", "--timeout=20s", "rmi", "--prune"]).await;
            output.and_then(crate::node::docker::Output::text).map_err(|error| format!("on node {name}: {error}"))?;
        }
        Ok(Vec::new())
    }

    fn node(&self, name: &str) -> Result<NodeContainer, String> {
        let (docker, id) =
            self.docker.as_ref().zip(self.nodes.get(name)).ok_or(format!("node {name} is not in Docker"))?;
        Ok(NodeContainer::new(docker.clone(), id.clone()))
    }

    async fn freeze_processes(&self, name: Option<&str>, length: SignedDuration) -> Result<Vec<Hold>, String> {
        let processes = self.command.into_iter().flat_map(tree_of).filter(|it| glob_matches(name, it.program()));
        let ids: Vec<_> = processes.map(|process| process.id.to_string()).collect();
        if ids.is_empty() {
            return Err("the command has no such process".into());
        }
        Ok(vec![FREEZE_PROCESS.on_the_host(&ids, length).await?])
    }

    async fn hold_pods(
        &self,
        method: &Method,
        victim: &Victim,
        write: &Write,
        length: SignedDuration,
    ) -> Result<Vec<Hold>, String> {
        let mut containers: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for pod in self.pods(victim, write).await? {
            let statuses = pod.status.and_then(|status| status.container_statuses).unwrap_or_default();
            let ids = statuses.iter().filter_map(|it| it.container_id.as_ref()?.strip_prefix("containerd://"));
            // The ID becomes an argument of ctr.
            let ids: Vec<_> =
                ids.filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())).map(String::from).collect();
            if let Some(node) = pod.spec.and_then(|spec| spec.node_name).filter(|_| !ids.is_empty()) {
                containers.entry(node).or_default().extend(ids);
            }
        }
        if containers.is_empty() {
            return Err(format!("no running Pod was found for {victim}"));
        }
        let hold = async |(node, ids): (&String, &Vec<String>)| method.in_node(&self.node(node)?, ids, length).await;
        let mut holds = Vec::new();
        for on_node in &containers {
            holds.push(hold(on_node).await?);
        }
        Ok(holds)
    }

    async fn pods(&self, victim: &Victim, write: &Write) -> Result<Vec<Pod>, String> {
        let (namespace, name, params) = if let Victim::Pods { namespace, name } = victim {
            (namespace.as_str(), Some(name.as_str()), ListParams::default())
        } else {
            let (namespace, account) = write.service_account().ok_or(format!("{} is no Pod", write.user))?;
            (namespace, None, ListParams::default().fields(&format!("spec.serviceAccountName={account}")))
        };
        let api = Api::<Pod>::namespaced(self.client.clone().ok_or("the cluster does not answer")?, namespace);
        let mut pods = cluster::list(&api, params).await.map_err(|error| error.message)?;
        pods.retain(|pod| glob_matches(name, &pod.name_any()));
        Ok(pods)
    }
}
