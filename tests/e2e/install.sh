#!/usr/bin/env bash
# Builds what Cluster API's e2e suite needs into the lab's cache, from packages and Go modules, and prints the cache's path.
#
# Usage: [DEFLAKE_E2E_CAPI=v1.9|v1.12] [DEFLAKE_E2E_CONTAINERD=1|2] install.sh GROUP...
#   suite     the suite, Ginkgo, kind, and the providers' manifests and templates. It needs no root
#   docker    Docker, kind and a node image
#   providers the images of the providers, cert-manager and the load balancer
#   upgrade   the node image that an upgrade starts from
#   operator  a project that kubebuilder scaffolds, with its tools and images
#   chainsaw  Chainsaw
#   moves     clusterctl and the core controller as programs, for the lab's test of the guards and for clusterctl's upgrade
set -euo pipefail
# shellcheck source=tests/lab/packages.sh
source "$(dirname "$0")/../lab/packages.sh"
# shellcheck source=tests/e2e/images.sh
source "$tests/e2e/images.sh"
# shellcheck source=tests/e2e/node-image.sh
source "$tests/e2e/node-image.sh"
# shellcheck source=tests/e2e/provider-images.sh
source "$tests/e2e/provider-images.sh"
# shellcheck source=tests/e2e/operator/project.sh
source "$tests/e2e/operator/project.sh"

capi=${DEFLAKE_E2E_CAPI:-v1.9}
containerd=${DEFLAKE_E2E_CONTAINERD:-1}
suite=$tests/e2e/suite
release=$cache/e2e/$capi
images=$cache/e2e/images
# The newest minor that Cluster API v1.9 supports, and the one before it. config.yaml names the same two.
kubernetes=1.32.3
kubernetes_before=1.31.4

case $capi in
  v1.9) module=(-modfile=go.mod) tags='' ;;
  v1.12) module=(-modfile=v1.12.mod) tags=v1beta2 ;;
  *) give_up "CAPI is $capi, but the suite is built for v1.9 or v1.12." ;;
esac
case $containerd in
  1) containerd_suite=trixie ;;
  2) containerd_suite=forky ;;
  *) give_up "CONTAINERD is $containerd, but the node image is built with 1 or 2." ;;
esac
# These programs run for minutes beside each other, so unlike the lab's others they are optimised.
go_flags=("${module[@]}" "-tags=$tags" -buildvcs=false -gcflags=all=-dwarf=false '-ldflags=-s -w')

# Runs the command unless OUTPUT was made from the same inputs, which are files or directories.
# unless_current OUTPUT INPUT... -- COMMAND...
unless_current() {
  local output=$1 inputs=() sum
  shift
  while [[ $1 != -- ]]; do inputs+=("$1") && shift; done
  sum=$(find "${inputs[@]}" -type f -print0 | LC_ALL=C sort -z | xargs -0 cat | cksum)
  [[ -e $output && $(cat "$output.inputs" 2>/dev/null) == "$sum" ]] && return
  echo "lab: building ${output#"$cache"/}" >&2
  mkdir -p "$(dirname "$output")"
  "${@:2}"
  echo "$sum" >"$output.inputs"
}

build_suite() {
  run_go "$suite" test -c -vet=off "${go_flags[@]}" -o "$release/e2e.test" .
  run_go "$suite" build "${go_flags[@]}" -o "$release/ginkgo" github.com/onsi/ginkgo/v2/ginkgo
}

kustomize() {
  "$bin/kubectl" kustomize --load-restrictor LoadRestrictionsNone "$1" 2>"$log" || give_up "kustomize failed on $1 (see $log)."
}

render_manifests() {
  local flavor
  mkdir -p "$release/manifests"
  kustomize "$release/source/config/default" >"$release/manifests/core.yaml"
  kustomize "$release/source/bootstrap/kubeadm/config/default" >"$release/manifests/bootstrap.yaml"
  kustomize "$release/source/controlplane/kubeadm/config/default" >"$release/manifests/control-plane.yaml"
  kustomize "$release/test/infrastructure/docker/config/default" >"$release/manifests/docker.yaml"
  for flavor in cluster-template{,-topology,-topology-no-workers,-md-remediation,-kcp-remediation}; do
    kustomize "$release/test/e2e/data/infrastructure-docker/main/$flavor" >"$release/manifests/$flavor.yaml"
  done
}

install_suite() {
  "$tests/lab/install.sh" tools kubectl >/dev/null
  GOFLAGS=${module[*]} module_source "$suite" sigs.k8s.io/cluster-api "$release/source"
  GOFLAGS=${module[*]} module_source "$suite" sigs.k8s.io/cluster-api/test "$release/test"
  unless_current "$release/manifests" "$tests/e2e/install.sh" "$suite"/*.mod -- render_manifests
  unless_current "$release/e2e.test" "$suite" -- build_suite
  install_kind
}

install_kind() {
  unless_current "$bin/kind" "$suite/go.mod" -- \
    run_go "$suite" build -buildvcs=false -gcflags=all=-dwarf=false '-ldflags=-s -w' -o "$bin/kind" sigs.k8s.io/kind
}

install_docker() {
  local name
  require_root
  "$tests/lab/install.sh" lab >/dev/null
  install_kind
  # Not a Docker from PATH: versions before 26 cannot start a privileged container without CAP_SYS_RESOURCE.
  for name in docker.io docker-cli tini; do debian_unpack trixie "$name"; done
  link dockerd "$cache/debian/trixie/docker.io/usr/sbin/dockerd"
  link docker-proxy "$cache/debian/trixie/docker.io/usr/sbin/docker-proxy"
  link docker "$cache/debian/trixie/docker-cli/usr/bin/docker"
  link docker-init "$cache/debian/trixie/tini/usr/bin/tini-static"
  install_node_root
  install_node_image "$kubernetes"
}

install_upgrade() {
  install_node_image "$kubernetes_before"
}

install_providers() {
  "$tests/lab/install.sh" cert_manager >/dev/null
  unless_current "$images/$capi" "$tests"/e2e/{images,provider-images}.sh "$suite"/*.mod -- pack_providers
  unless_current "$images/common" "$tests"/{e2e/{images,provider-images}.sh,tools/{go.mod,cert-manager}} -- pack_common_images
}

# Nearly all of their packages are compiled already, for the suite and the providers' images.
build_move_programs() {
  # The clusterctl upgrade spec asks the program for its version.
  local version
  version=$(run_go "$suite" list "${module[@]}" -m -f '{{.Version}}' sigs.k8s.io/cluster-api)
  run_go "$suite" build "${go_flags[@]}" "-ldflags=-s -w -X sigs.k8s.io/cluster-api/version.gitVersion=$version" \
    -o "$cache/capi/$capi/clusterctl" sigs.k8s.io/cluster-api/cmd/clusterctl
  run_go "$suite" build "${go_flags[@]}" -o "$cache/capi/$capi/core" sigs.k8s.io/cluster-api
}

install_moves() {
  GOFLAGS=${module[*]} module_source "$suite" sigs.k8s.io/cluster-api "$cache/capi/$capi/source"
  unless_current "$cache/capi/$capi/core" "$tests/e2e/install.sh" "$suite"/*.mod -- build_move_programs
}

install_groups "$@"
