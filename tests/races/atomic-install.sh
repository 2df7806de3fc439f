#!/usr/bin/env bash
# A test of an installation that is all or nothing: creates a Cluster with a MachinePool in a new namespace, and checks the pool's owner.
# An attempt that fails is rolled back before the next one.
#
# Usage: atomic-install.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace and of every object in it.
set -euo pipefail
name=install-$RANDOM$RANDOM
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
is_rolling_back=false

clean_up() {
  if $is_rolling_back; then
    # A namespace that cannot go is swept again every few seconds, which would slow the next runs.
    in_cluster patch machinepool "$name" --type merge --patch '{"metadata": {"finalizers": null}}' >/dev/null 2>&1 || true
  fi
  pause_cluster
}
trap clean_up EXIT

# of_pools JSONPATH
# It lists them, because that is no error once the pool or its namespace has gone.
of_pools() {
  in_cluster get machinepools --output "jsonpath={.items[*]$1}"
}

pool_is_going() {
  local since pools
  since=$(of_pools .metadata.deletionTimestamp) && pools=$(of_pools .metadata.name) || return 1
  [[ -n $since || -z $pools ]]
}

pool_is_gone() {
  local pools
  pools=$(of_pools .metadata.name) || return 1
  [[ -n $pools ]] || return 0
  problem="unexpected MachinePool $name/$name: wanted it deleted, actual finalizers $(of_pools .metadata.finalizers)"
  return 1
}

roll_back() {
  is_rolling_back=true
  in_cluster delete namespace "$name" --ignore-not-found --wait=false
  problem="timed out waiting for the deletion of MachinePool $name/$name to begin"
  within 90 pool_is_going
  problem="could not list the MachinePools in namespace $name"
  within 15 pool_is_gone
  is_rolling_back=false
}

install() {
  local attempt output
  for attempt in 1 2 3; do
    echo "Installing Cluster $name/$name, attempt $attempt"
    if output=$(create_from_template 2>&1); then
      echo "$output"
      return
    fi
    roll_back
    # The old namespace may still be terminating, and would refuse new objects.
    name=install-$RANDOM$RANDOM
  done
  echo "Error: could not install the template in three attempts: $output" >&2
  exit 1
}

pool_has_a_phase() {
  [[ -n $(of_pools .status.phase) ]]
}

owner_is_the_cluster() {
  local owners
  owners=$(of_pools '.metadata.ownerReferences[*].kind') || return 1
  problem="unexpected ownerReferences for MachinePool $name/$name: wanted [Cluster], actual [$owners]"
  [[ $owners == Cluster ]]
}

install
wait_for_infrastructure
problem="timed out waiting for MachinePool $name/$name to report a phase"
within 90 pool_has_a_phase
problem="could not read the owners of MachinePool $name/$name"
within 15 owner_is_the_cluster
