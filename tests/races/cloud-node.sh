#!/usr/bin/env bash
# A test of a Node's start under an external cloud provider: creates a Cluster in a new namespace, and checks that its Node is initialized.
#
# Usage: cloud-node.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace and the Cluster, and a Node @NAME@-worker with the taints that it registers with.
set -euo pipefail
name=cloud-$RANDOM$RANDOM
node=$name-worker
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

machine_has_found_its_node() {
  [[ -n $(in_cluster get events --field-selector reason=SuccessfulSetNodeRef --output name) ]]
}

# The lab has no cloud-controller-manager, so the script makes its writes.
initialize_node() {
  in_cluster patch node "$node" --subresource status --patch '{"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.10"}]}}'
  in_cluster patch node "$node" --subresource status \
    --patch '{"status": {"conditions": [{"type": "NetworkUnavailable", "status": "False", "reason": "RouteCreated"}]}}'
  in_cluster taint node "$node" node.cloudprovider.kubernetes.io/uninitialized:NoSchedule-
}

node_is_initialized() {
  local keys actual
  keys=$(in_cluster get node "$node" --output 'jsonpath={range .spec.taints[*]}{.key}{"\n"}{end}') || return 1
  # The other taints follow the Node's conditions, which no kubelet reports here.
  actual=$(sed -n '/uninitialized$/p' <<<"$keys" | sort | xargs)
  problem="unexpected taints on Node $node of Cluster $name/$name: wanted [], actual [$actual]"
  [[ -z $actual ]]
}

create_from_template
problem="timed out waiting for the Machine's Node"
within 90 machine_has_found_its_node
initialize_node
in_cluster wait clusters --all --for condition=ControlPlaneInitialized --timeout 90s
within 12 node_is_initialized
