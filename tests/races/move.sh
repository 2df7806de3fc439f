#!/usr/bin/env bash
# A test of `clusterctl move`: creates a Cluster in a new namespace, moves it, and with `back` moves it back.
#
# Usage: move.sh CLUSTERCTL SOURCE_KUBECONFIG TARGET_KUBECONFIG TEMPLATE_FOLDER [back]
# The folder has first.json, which is applied before cluster.json. Both have @NAME@ for the name of the namespace and the Cluster.
set -euo pipefail
clusterctl=$1 source=$2 target=$3 templates=$4
name=move-$RANDOM$RANDOM
export CLUSTERCTL_DISABLE_VERSIONCHECK=true

# in_cluster KUBECONFIG ARGUMENT...
in_cluster() {
  kubectl --kubeconfig "$1" --namespace "$name" "${@:2}"
}

wait_until_provisioned() {
  in_cluster "$1" wait clusters --all --for condition=ControlPlaneInitialized --timeout 25s
  in_cluster "$1" wait machines --all --for 'jsonpath={.status.nodeRef.name}' --timeout 25s
}

move() {
  "$clusterctl" move --config "$templates/clusterctl.yaml" --namespace "$name" --kubeconfig "$1" --to-kubeconfig "$2"
  wait_until_provisioned "$2"
}

# Keeps the controllers from spending the next runs' time on this one's Cluster.
set_aside() {
  for kubeconfig in "$source" "$target"; do
    in_cluster "$kubeconfig" patch cluster "$name" --type merge --patch '{"spec": {"paused": true}}' >/dev/null 2>&1 || true
  done
}
trap set_aside EXIT

sed "s/@NAME@/$name/g" "$templates/first.json" | in_cluster "$source" create --validate=false --filename -
owner=$(in_cluster "$source" get configmap addon --output 'jsonpath={.metadata.uid}')
sed "s/@NAME@/$name/g; s/@OWNER@/$owner/" "$templates/cluster.json" | in_cluster "$source" create --validate=false --filename -
wait_until_provisioned "$source"
in_cluster "$source" wait clusterresourcesetbinding "$name" --for create --timeout 25s
move "$source" "$target"
[[ ${5:-} != back ]] || move "$target" "$source"
