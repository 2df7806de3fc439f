#!/usr/bin/env bash
# A test of a Machine's deletion: creates a Cluster in a new namespace, adds a Machine, deletes it, and checks that nothing of it is left.
#
# Usage: short-lived-machine.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace and the Cluster, and a DockerMachine @NAME@-spare that no Machine uses yet.
set -euo pipefail
name=scale-$RANDOM$RANDOM
machine=$name-spare node=$name-host
hook=pre-terminate.delete.hook.machine.cluster.x-k8s.io/host
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

# The stand-in provider deletes its own Nodes, which most providers leave to Cluster API. So the script plays this host and its kubelet.
start_host() {
  in_cluster patch dockermachine "$machine" --subresource status --type merge --patch '{"status": {"ready": true}}'
  in_cluster create --validate=false --filename - <<END &
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "$node"}, "spec": {"providerID": "docker:////$machine"}}
END
  booting=$!
}

# A host cannot be shut down while it boots, and its hook keeps the Machine until then.
stop_host() {
  wait "$booting"
  in_cluster annotate machine "$machine" "$hook-"
}

create_machine() {
  in_cluster create --validate=false --filename - <<END
apiVersion: cluster.x-k8s.io/v1beta1
kind: Machine
metadata:
  name: $machine
  labels: {cluster.x-k8s.io/cluster-name: $name}
  annotations: {$hook: e2e}
spec:
  clusterName: $name
  bootstrap: {dataSecretName: none}
  infrastructureRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: DockerMachine, namespace: $name, name: $machine}
END
}

has_one_node() {
  local nodes
  nodes=$(in_cluster get nodes "$name-worker" "$node" --ignore-not-found --output name | wc -l)
  problem="unexpected number of Nodes for Cluster $name/$name: wanted 1, actual $nodes"
  ((nodes == 1))
}

create_from_template
in_cluster wait clusters --all --for condition=ControlPlaneInitialized --timeout 60s
start_host
create_machine
in_cluster wait machine "$machine" --for 'jsonpath={.spec.providerID}' --timeout 60s
# The Machine has a short life, as under an autoscaler that changes its mind.
sleep 1.5
in_cluster delete machine "$machine" --wait=false
stop_host
in_cluster wait machine "$machine" --for delete --timeout 60s
within 12 has_one_node
