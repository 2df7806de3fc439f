# shellcheck shell=bash disable=SC2154 # install.sh and images.sh set the variables.
# Packs the images of the providers, cert-manager and the load balancer, under the names that their manifests have.

# pack_provider IMAGE PACKAGE USER
pack_provider() {
  new_root
  install -d -m 1777 "$root/tmp"
  run_go "$suite" build "${go_flags[@]}" -o "$root/manager" "$2"
  pack "$images/$capi/$1.tar" "gcr.io/k8s-staging-cluster-api/$1-amd64:dev" "\"Entrypoint\":[\"/manager\"],\"User\":\"$3\""
}

pack_providers() {
  pack_provider cluster-api-controller sigs.k8s.io/cluster-api 65532
  pack_provider kubeadm-bootstrap-controller sigs.k8s.io/cluster-api/bootstrap/kubeadm 65532
  pack_provider kubeadm-control-plane-controller sigs.k8s.io/cluster-api/controlplane/kubeadm 65532
  # CAPD opens Docker's socket.
  pack_provider capd-manager sigs.k8s.io/cluster-api/test/infrastructure/docker 0
}

pack_common_images() {
  local name file
  new_root
  add "$bin/cert-manager" cert-manager
  for name in controller cainjector; do
    pack "$images/common/cert-manager-$name.tar" "quay.io/jetstack/cert-manager-$name:v1.21.3" \
      "\"Entrypoint\":[\"/cert-manager\",\"$name\"],\"User\":\"1000\""
  done
  for file in "$cache"/cert-manager/deploy/crds/*.yaml "$tests/tools/cert-manager/controllers.yaml"; do
    echo --- && cat "$file"
  done >"$cache/e2e/cert-manager.yaml"

  debian_unpack bookworm haproxy
  new_root
  add_shell
  add "$cache/debian/bookworm/haproxy/usr/sbin/haproxy" usr/sbin/haproxy
  add_libraries "$root/usr/sbin/haproxy"
  # shellcheck disable=SC2016 # CAPD's configuration asks for 100,000 connections, more than a sandbox's file limit allows.
  add_script usr/local/sbin/haproxy 'exec /usr/sbin/haproxy -n 2000 "$@"'
  printf '%s\n' defaults '  timeout client 5s' 'frontend unconfigured' '  bind :6443' |
    install -D -m 644 /dev/stdin "$root/usr/local/etc/haproxy/haproxy.cfg"
  pack "$images/common/haproxy.tar" docker.io/kindest/haproxy:v20230606-42a2262b '"StopSignal":"SIGUSR1"'

  # Something to preload that no Pod runs, so that only a pin can keep it.
  new_root
  add_shell
  echo preloaded >"$root/name"
  pack "$images/common/preloaded.tar" registry.test/preloaded:dev '"Entrypoint":["/bin/sleep","2147483647"]'
}
