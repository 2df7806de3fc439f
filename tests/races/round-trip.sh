#!/usr/bin/env bash
# A test of a MachineDeployment's scaling: creates a Cluster with an empty one in a new namespace, scales it up and back to zero, and
# checks that none of its infrastructure is left.
#
# Usage: round-trip.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace and the Cluster. Its MachineDeployment is named pool, and labels its Machines pool=a.
set -euo pipefail
name=scaling-$RANDOM$RANDOM
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

scale_to() {
  in_cluster patch machinedeployment pool --type merge --patch "{\"spec\": {\"replicas\": $1}}"
}

names_in_pool() {
  in_cluster get "$1" --selector pool=a --output 'jsonpath={.items[*].metadata.name}'
}

has_a_worker() {
  [[ -n $(names_in_pool machines) ]]
}

has_no_workers() {
  local left
  left=$(names_in_pool machines) || return 1
  [[ -z $left ]]
}

has_no_infrastructure() {
  local left
  left=$(names_in_pool dockermachines) || return 1
  problem="timed out waiting for DockerMachine $name/${left%% *} to be deleted: wanted NotFound, actual still there"
  [[ -z $left ]]
}

create_from_template
in_cluster wait clusters --all --for condition=ControlPlaneInitialized --timeout 90s

scale_to 1
problem="timed out waiting for MachineDeployment $name/pool to scale up to 1 Machine"
within 90 has_a_worker

scale_to 0
problem="timed out waiting for MachineDeployment $name/pool to scale down to 0 Machines"
within 90 has_no_workers

problem="timed out listing the DockerMachines of MachineDeployment $name/pool"
within 15 has_no_infrastructure
