#!/usr/bin/env bash
# A test of a ClusterClass's variables: creates a class and a Cluster that sets none of them, and checks that the default reaches the
# Cluster and its infrastructure.
#
# Usage: class-variable.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace, the ClusterClass and the Cluster. Like those of Cluster API's own suite, it has
# both the class and the Cluster. The class has the variable imageTag, which is `stable` by default and sets the load balancer's image.
set -euo pipefail
name=variable-$RANDOM$RANDOM
default=stable
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

# of_cluster JSONPATH
of_cluster() {
  in_cluster get cluster "$name" --output "jsonpath={$1}"
}

default_is_in_use() {
  local actual infrastructure
  actual=$(of_cluster '.spec.topology.variables[?(@.name=="imageTag")].value') || return 1
  problem="unexpected value of the variable imageTag of Cluster $name/$name: wanted $default, actual ${actual:-none}"
  [[ $actual == "$default" ]] || return 1

  infrastructure=$(of_cluster .spec.infrastructureRef.name) || return 1
  actual=$(in_cluster get dockercluster "$infrastructure" --output 'jsonpath={.spec.loadBalancer.imageTag}') || return 1
  problem="unexpected load balancer image tag of DockerCluster $name/$infrastructure: wanted $default, actual ${actual:-none}"
  [[ $actual == "$default" ]]
}

if ! create_from_template; then
  echo "Error: failed to apply the template of Cluster $name/$name: wanted every object to be created" >&2
  exit 1
fi

# The lab has no control-plane provider, so the Cluster gets no further than its infrastructure.
wait_for_infrastructure
problem="timed out reading the variables of Cluster $name/$name"
within 15 default_is_in_use
