#!/usr/bin/env bash
# A test of a MachineDeployment's timeouts: creates a Cluster with one in a new namespace, limits the wait for volumes, and deletes a
# Machine whose volume never detaches.
#
# Usage: volume-timeout.sh KUBECONFIG TEMPLATE [SECONDS]
# The template has @NAME@ for the name of the namespace and the Cluster. SECONDS is how long the deletion may take.
set -euo pipefail
patience=${3:-18}
name=pool-$RANDOM$RANDOM
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

worker_has_a_node() {
  local found
  found=$(in_cluster get machines --selector pool=a --output 'jsonpath={.items[*].metadata.name} {.items[*].status.nodeRef.name}') ||
    return 1
  read -r machine node <<<"$found"
  [[ -n $node ]]
}

create_from_template
in_cluster wait clusters --all --for condition=ControlPlaneInitialized --timeout 60s
problem="timed out waiting for the MachineDeployment's Machine to have a Node"
within 60 worker_has_a_node

in_cluster patch node "$node" --subresource status --type merge \
  --patch '{"status": {"volumesAttached": [{"name": "kubernetes.io/csi/disk.test^data", "devicePath": "/dev/sdb"}]}}'
# v1.4 sets no timer for this timeout, so it must have passed by the controller's next look at the Machine.
in_cluster patch machinedeployment "$name" --type merge \
  --patch '{"spec": {"template": {"spec": {"nodeVolumeDetachTimeout": "1ms"}}}}'
# The change starts no rollout to wait for, and the controllers need only a fraction of this.
sleep 3
in_cluster delete machine "$machine" --wait=false
within "$patience" is_deleted "$machine"
