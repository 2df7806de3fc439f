#!/usr/bin/env bash
# A test of a MachineDeployment's rollout: creates a Cluster with one in a new namespace, moves it to another machine template, prunes
# the first template as a GitOps tool would, and checks that the old Machine goes.
#
# Usage: template-rotation.sh KUBECONFIG TEMPLATE [SECONDS]
# The template has @NAME@ for the name of the namespace, the Cluster and the MachineDeployment, and has the DockerMachineTemplates
# @NAME@-v1 and @NAME@-v2. SECONDS is how long the old Machine may stay.
set -euo pipefail
patience=${3:-15}
name=rotation-$RANDOM$RANDOM
old_machine=
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

# Sets `machine` to a worker that has a Node and is not the old one.
a_new_worker_has_a_node() {
  local each='{range .items[*]}{.metadata.name} {.status.nodeRef.name}{"\n"}{end}' workers node
  workers=$(in_cluster get machines --selector pool=a --output "jsonpath=$each") || return 1
  while read -r machine node; do
    [[ -z $node || $machine == "$old_machine" ]] || return 0
  done <<<"$workers"
  return 1
}

create_from_template
in_cluster wait clusters --all --for condition=ControlPlaneInitialized --timeout 90s
problem="timed out waiting for the first Machine of MachineDeployment $name/$name to have a Node"
within 90 a_new_worker_has_a_node
old_machine=$machine

in_cluster patch machinedeployment "$name" --type merge \
  --patch "{\"spec\": {\"template\": {\"spec\": {\"infrastructureRef\": {\"name\": \"$name-v2\"}}}}}"
problem="timed out waiting for MachineDeployment $name/$name to roll out a second Machine with a Node"
within 90 a_new_worker_has_a_node

# The second template has proved itself, so there will be no going back to the first.
in_cluster delete dockermachinetemplate "$name-v1"
within "$patience" is_deleted "$old_machine" "the old Machine"
