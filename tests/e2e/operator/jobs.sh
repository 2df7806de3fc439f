#!/usr/bin/env bash
# The CI jobs of the scaffolded operator, which run in a copy of its project. Their output is saved as Prow saves it.
#
# Usage: ARTIFACTS=DIR RUN=DIR NODE_IMAGE=IMAGE jobs.sh kubebuilder|chainsaw
set -euo pipefail

here=$(dirname "$0")
# shellcheck source=tests/e2e/helpers.sh
source "$here/../helpers.sh"
# shellcheck source=/dev/null
source "$DEFLAKE_LAB_CACHE/e2e/operator/environment"
# The project has no webhook, and cert-manager's manifest would be downloaded.
export CGO_ENABLED=0 GOPROXY=off GOFLAGS=-mod=mod CERT_MANAGER_INSTALL_SKIP=true PATH=$here:$PATH
export KIND_CLUSTER=cache-operator-test-e2e
export NODE=$KIND_CLUSTER-control-plane
log=$ARTIFACTS/build-log.txt

# The project's Makefile uses this cluster if it exists, and would otherwise pull kind's own node image.
create_cluster() {
  kind create cluster --name "$KIND_CLUSTER" --image "$NODE_IMAGE" --wait 3m
  kind load docker-image --name "$KIND_CLUSTER" "$1"
}

# The suite has no hooks, so the fault goes in once its namespace exists, and comes out when it starts to clean up.
inject_beside_the_suite() {
  export NAMESPACE=cache-operator-system
  wait_until grep --quiet 'installing CRDs' "$log"
  hook provisioning
  wait_until grep --quiet 'cleaning up the curl pod' "$log"
  hook undo
}

kubebuilder_job() {
  create_cluster curlimages/curl:latest
  inject_beside_the_suite >/dev/null 2>&1 &
  # shellcheck disable=SC2064 # It is this process that must end.
  trap "kill $! 2>/dev/null || true" EXIT
  make test-e2e
}

chainsaw_job() {
  create_cluster registry.test/cache:dev
  make docker-build IMG="$OPERATOR_IMAGE"
  kind load docker-image --name "$KIND_CLUSTER" "$OPERATOR_IMAGE"
  make deploy IMG="$OPERATOR_IMAGE"
  kubectl wait deployments --all --namespace cache-operator-system --for condition=Available --timeout 3m
  "$LOCALBIN/chainsaw" test test/chainsaw --parallel 8 --no-color --report-format JUNIT-TEST --report-path "$ARTIFACTS"
}

mkdir -p "$ARTIFACTS"
"$1_job" 2>&1 | tee "$log"
