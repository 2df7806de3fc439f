#!/usr/bin/env bash
# Puts the lab's programs into a cache outside the checkout and prints the cache's path.
# A suitable program that is already on PATH is linked, not downloaded.
#
# Usage: install.sh GROUP...
# The groups are the functions below. tools, linters and kubectl need no root, and the others do.
set -euo pipefail

# shellcheck source=tests/lab/packages.sh
source "$(dirname "$0")/packages.sh"

kubernetes=1.34.3

install_tools() {
  from_conda kubernetes-helm helm
  from_conda go go
}

install_linters() {
  from_conda shellcheck shellcheck
  from_conda actionlint actionlint
  from_conda cargo-deny cargo-deny
}

install_bench() {
  from_conda ripgrep rg
  from_debian bookworm time usr/bin/time
  have logreduce && return
  python3 -m venv "$cache/logreduce" || give_up "logreduce needs Python 3 with its venv module."
  "$cache/logreduce/bin/pip" install --quiet logreduce==0.6.1 setuptools==65.5.0 >"$log" 2>&1 || give_up "logreduce could not be installed (see $log)."
  link logreduce "$cache/logreduce/bin/logreduce"
}

install_kubectl() {
  from_conda "kubernetes-client=$kubernetes" kubectl
}

install_lab() {
  from_conda "kubernetes-server=$kubernetes" kube-apiserver kube-controller-manager kube-scheduler kubelet
  install_kubectl
  from_conda kubernetes-helm helm
  from_conda runc runc
  from_conda go go
  [[ -x $cache/conda/cni-plugins/lib/cni/ptp ]] || conda_install "$cache/conda/cni-plugins" cni-plugins
  from_debian trixie etcd-server usr/bin/etcd
  from_debian trixie containerd usr/bin/containerd usr/bin/ctr usr/bin/containerd-shim-runc-v2
  from_debian bookworm busybox-static bin/busybox
  # containerd 1.6.20 cannot pin, which one test needs.
  debian_unpack bookworm containerd
  go_build "$tests/tools" "$bin/standin" ./standin
}

install_oldest() {
  [[ -x $cache/conda/oldest/bin/helm ]] || conda_install "$cache/conda/oldest" kubernetes-server=1.25.3 'kubernetes-helm=3'
}

install_capi_crds() {
  local module
  for module in "$tests"/capi/*; do
    module_source "$module" sigs.k8s.io/cluster-api "$cache/capi/${module##*/}/source"
  done
}

install_cert_manager() {
  module_source "$tests/tools" github.com/cert-manager/cert-manager "$cache/cert-manager"
  go_build "$tests/tools" "$bin/cert-manager" ./cert-manager
}

# build_capi RELEASE:PROGRAM=FOLDER...
build_capi() {
  local entry release program
  install_capi_crds
  for entry in "$@"; do
    release=${entry%:*} program=${entry#*:}
    go_build "$tests/capi/$release" "$cache/capi/$release/${program%=*}" "sigs.k8s.io/cluster-api${program#*=}"
  done
}

install_move_programs() {
  build_capi v1.{14,4}:clusterctl=/cmd/clusterctl v1.14:core=/core v1.4:core=
}

install_capi_programs() {
  install_move_programs
  build_capi v1.8:core= v1.{14,8}:{control-plane=/controlplane/kubeadm,bootstrap=/bootstrap/kubeadm}
}

for group in "$@"; do
  [[ $group == tools || $group == linters || $group == kubectl ]] || require_root
done
install_groups "$@"
