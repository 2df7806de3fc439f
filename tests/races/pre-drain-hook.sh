#!/usr/bin/env bash
# A test of a pre-drain hook: creates a Cluster in a new namespace, adds a Machine, and checks that a hook holds up its deletion.
#
# Usage: pre-drain-hook.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace and the Cluster, and a Machine @NAME@-extra with the label stage=scale-up.
set -euo pipefail
name=hook-$RANDOM$RANDOM
machine=$name-extra
hook=pre-drain.delete.hook.machine.cluster.x-k8s.io/backup
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

host_exists() {
  provider_id=$(in_cluster get dockermachine "$machine" --output 'jsonpath={.spec.providerID}') || return 1
  [[ -n $provider_id ]]
}

node_has_joined() {
  [[ $(in_cluster get node "$machine" --ignore-not-found --output 'jsonpath={.spec.providerID}') == "$provider_id" ]]
}

deletion_waits_for_the_hook() {
  # Before v1beta2, this condition is in a list of its own.
  local reason='conditions[?(@.type=="Deleting")].reason' actual
  actual=$(in_cluster get machine "$machine" --ignore-not-found --output "jsonpath={.status.$reason}{.status.v1beta2.$reason}") || return 1
  problem="unexpected stage of deletion for Machine $name/$machine: wanted WaitingForPreDrainHook, actual ${actual:-NotFound}"
  [[ $actual == WaitingForPreDrainHook ]]
}

machine_is_gone() {
  local found
  found=$(in_cluster get machine "$machine" --ignore-not-found --output name) || return 1
  [[ -z $found ]]
}

create_from_template --selector 'stage!=scale-up'
in_cluster wait clusters --all --for condition=ControlPlaneInitialized --timeout 90s

create_from_template --selector stage=scale-up
problem="timed out waiting for DockerMachine $name/$machine to have a providerID"
within 90 host_exists
problem="timed out waiting for Node $machine to join Cluster $name/$name"
within 90 node_has_joined

# Pods can run on the Node from now on, so the script, as the owner of their data, asks for time to save it before a drain.
in_cluster annotate machine "$machine" "$hook=e2e"
in_cluster delete machine "$machine" --wait=false
within 15 deletion_waits_for_the_hook

# Finishing the deletion leaves the provider with nothing to do in the next run's time.
in_cluster annotate machine "$machine" "$hook-"
problem="timed out waiting for Machine $name/$machine to be deleted once its hook was removed"
within 90 machine_is_gone
