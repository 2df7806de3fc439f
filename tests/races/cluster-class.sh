#!/usr/bin/env bash
# A test of a ClusterClass: creates one in a new namespace, creates a Cluster from it, and checks what was made for the Cluster's workers.
#
# Usage: cluster-class.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace, the ClusterClass and the Cluster. It has all that the Cluster needs, but no Cluster.
set -euo pipefail
name=class-$RANDOM$RANDOM
pool=md-0
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

class_is_reconciled() {
  local found generation observed
  found=$(in_cluster get clusterclass "$name" --output 'jsonpath={.metadata.generation} {.status.observedGeneration}') || return 1
  read -r generation observed <<<"$found"
  [[ $observed == "$generation" ]]
}

create_cluster() {
  in_cluster create --validate=false --filename - <<END
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata:
  name: $name
spec:
  topology:
    class: $name
    version: v1.34.3
    controlPlane: {replicas: 1}
    workers:
      machineDeployments:
        - {class: worker, name: $pool, replicas: 1}
END
}

# count_in_pool KIND
count_in_pool() {
  in_cluster get "$1" --selector "topology.cluster.x-k8s.io/deployment-name=$pool" --output name | wc -l
}

pool_has_a_machine_set() {
  local actual
  actual=$(count_in_pool MachineSet) && ((actual > 0))
}

pool_has_one_of_each() {
  local kind actual
  for kind in MachineDeployment DockerMachineTemplate KubeadmConfigTemplate; do
    actual=$(count_in_pool "$kind") || return 1
    problem="unexpected number of ${kind}s for workers $pool of Cluster $name/$name: wanted 1, actual $actual"
    ((actual == 1)) || return 1
  done
}

create_from_template
problem="timed out waiting for ClusterClass $name/$name to be reconciled"
within 90 class_is_reconciled

# The lab has no control-plane provider, so the Cluster gets no further than its infrastructure and its workers' objects.
create_cluster
wait_for_infrastructure
problem="timed out waiting for workers $pool of Cluster $name/$name to have a MachineSet"
within 90 pool_has_a_machine_set
within 12 pool_has_one_of_each
