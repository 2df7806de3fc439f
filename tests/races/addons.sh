#!/usr/bin/env bash
# A test of ClusterResourceSets: creates a Cluster in a new namespace, installs two add-ons in turn, and checks the record of them.
#
# Usage: addons.sh KUBECONFIG TEMPLATE
# The template has @NAME@ for the name of the namespace and the Cluster. The Cluster's API server is the management cluster's own.
set -euo pipefail
name=addons-$RANDOM$RANDOM
# shellcheck source=tests/races/common.sh
source "$(dirname "$0")/common.sh"

# install_addon ADDON
install_addon() {
  in_cluster create --validate=false --filename - <<YAML
apiVersion: v1
kind: ConfigMap
metadata:
  name: $1
data:
  manifest: |
    apiVersion: v1
    kind: ConfigMap
    metadata:
      namespace: $name
      name: $1-settings
---
apiVersion: addons.cluster.x-k8s.io/v1beta1
kind: ClusterResourceSet
metadata:
  name: $1
spec:
  strategy: ApplyOnce
  clusterSelector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: $name
  resources:
    - kind: ConfigMap
      name: $1
YAML
  in_cluster wait configmap "$1-settings" --for create --timeout 60s
}

addons_are_recorded() {
  local each='{range .spec.bindings[*]}{.clusterResourceSetName}{"\n"}{end}' actual
  actual=$(in_cluster get clusterresourcesetbinding "$name" --output "jsonpath=$each" | sort | xargs)
  problem="unexpected ClusterResourceSets in ClusterResourceSetBinding $name/$name: wanted [cni csi], actual [$actual]"
  [[ $actual == "cni csi" ]]
}

# The Cluster is not paused at the end, because that would have its add-ons reconciled, and change what the test saw.
create_from_template
in_cluster wait clusters --all --for condition=ControlPlaneInitialized --timeout 60s
install_addon cni
install_addon csi
in_cluster wait clusterresourcesets --all --for condition=ResourcesApplied --timeout 60s
within 15 addons_are_recorded
