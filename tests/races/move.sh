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

# Each step fails in its own words, as a spec's would. A search would take a failure of one for that of another.
# wait_until_provisioned KUBECONFIG TIMEOUT STEP
wait_until_provisioned() {
  in_cluster "$1" wait clusters --all --for condition=ControlPlaneInitialized --timeout "$2" 2>/dev/null &&
    in_cluster "$1" wait machines --all --for 'jsonpath={.status.nodeRef.name}' --timeout "$2" 2>/dev/null && return
  echo "Error: timed out waiting for the Machines of Cluster $name/$name after $3" >&2
  exit 1
}

# move FROM TO STEP
move() {
  "$clusterctl" move --config "$templates/clusterctl.yaml" --namespace "$name" --kubeconfig "$1" --to-kubeconfig "$2"
  wait_until_provisioned "$2" 25s "$3"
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
# A Cluster that is created before its infrastructure is looked at again only after 30 s.
wait_until_provisioned "$source" 120s "its creation"
in_cluster "$source" wait clusterresourcesetbinding "$name" --for create --timeout 25s
move "$source" "$target" "the move"
[[ ${5:-} != back ]] || move "$target" "$source" "the move back"
