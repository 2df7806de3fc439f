#!/usr/bin/env bash
# A test of a MachineDeployment: creates a Cluster with one in a new namespace, and checks the owners as Cluster API's quick start does.
#
# Usage: workers.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace and the Cluster.
set -euo pipefail
name=workers-$RANDOM$RANDOM
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"
trap pause_cluster EXIT

has_a_worker() {
  [[ -n $(in_cluster get machines --selector cluster.x-k8s.io/deployment-name --output name) ]]
}

owners_are_machines() {
  # shellcheck disable=SC2016 # These are the template's variables.
  local each='{{range .items}}{{$it := .metadata.name}}{{range .metadata.ownerReferences}}{{$it}} {{.kind}}{{"\n"}}{{end}}{{end}}'
  read -r config owner < <(in_cluster get kubeadmconfigs --output "go-template=$each" | grep -v ' Machine$') || return 0
  problem="unexpected ownerReferences for KubeadmConfig $name/$config: wanted Machine, actual $owner"
  return 1
}

create_from_template
in_cluster wait clusters --all --for condition=ControlPlaneInitialized --timeout 60s
problem="timed out waiting for the MachineDeployment's Machine"
within 60 has_a_worker
within 15 owners_are_machines
