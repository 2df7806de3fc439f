#!/usr/bin/env bash
# A test of a MachinePool: creates a Cluster with one in a new namespace, replaces its instance as a provider would, and checks its Nodes.
#
# Usage: machine-pool.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace, the Cluster and the pool, and has the Nodes @NAME@-old and @NAME@-new.
set -euo pipefail
name=pool-$RANDOM$RANDOM
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

# set_status KIND STATUS
set_status() {
  in_cluster patch "$1" "$name" --subresource status --type merge --patch "{\"status\": $2}"
}

has_a_ready_replica() {
  # From v1beta2 on, the count of ready Nodes is among the deprecated fields.
  local counts='{.status.readyReplicas} {.status.deprecated.v1beta1.readyReplicas}'
  [[ $(in_cluster get machinepool "$name" --output "jsonpath=$counts") == *1* ]]
}

has_the_new_node() {
  local nodes
  nodes=$(in_cluster get machinepool "$name" --output 'jsonpath={.status.nodeRefs[*].name}') || return 1
  problem="unexpected Nodes for MachinePool $name/$name: wanted [$name-new], actual [$nodes]"
  [[ $nodes == "$name-new" ]]
}

create_from_template
in_cluster wait clusters --all --for condition=ControlPlaneInitialized --timeout 90s

# The pool starts out with its first Node on record. A plan then need not count writes, which an API server may admit twice.
uid=$(in_cluster get node "$name-old" --output 'jsonpath={.metadata.uid}')
set_status machinepool "{\"nodeRefs\": [{\"apiVersion\": \"v1\", \"kind\": \"Node\", \"name\": \"$name-old\", \"uid\": \"$uid\"}]}"
set_status dockermachinepool '{"ready": true, "initialization": {"provisioned": true}, "replicas": 1}'
problem="timed out waiting for MachinePool $name/$name to have 1 ready replica"
within 90 has_a_ready_replica

in_cluster patch dockermachinepool "$name" --type merge --patch "{\"spec\": {\"providerIDList\": [\"docker:////$name-new\"]}}"
in_cluster wait machinepool "$name" --for "jsonpath={.spec.providerIDList[0]}=docker:////$name-new" --timeout 90s
within 15 has_the_new_node
