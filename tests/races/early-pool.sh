#!/usr/bin/env bash
# A test of a MachinePool that comes before its control plane: creates a Cluster with one in a new namespace, and checks the owners of the
# objects that the pool refers to. Their providers do nothing until the pool owns them.
#
# Usage: early-pool.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace and of every object in it.
set -euo pipefail
name=early-$RANDOM$RANDOM
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

pool_has_a_phase() {
  [[ -n $(in_cluster get machinepool "$name" --output 'jsonpath={.status.phase}') ]]
}

owners_are_the_pool() {
  local kind owners
  for kind in DockerMachinePool KubeadmConfig; do
    owners=$(in_cluster get "${kind,,}" "$name" --output 'jsonpath={.metadata.ownerReferences[*].kind}') || return 1
    problem="unexpected ownerReferences for $kind $name/$name: wanted [MachinePool], actual [$owners]"
    [[ $owners == MachinePool ]] || return 1
  done
}

create_from_template
wait_for_infrastructure
problem="timed out waiting for MachinePool $name/$name to report a phase"
within 90 pool_has_a_phase
problem="could not read the objects that MachinePool $name/$name refers to"
within 15 owners_are_the_pool
