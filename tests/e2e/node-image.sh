# shellcheck shell=bash disable=SC2154 # install.sh and images.sh set the variables.
# Packs a node image to kind's contract from Debian's and conda-forge's packages, with the control plane's images in it.

bootstrap_node_root() {
  local debootstrap=$cache/debian/bookworm/debootstrap packages=systemd,systemd-sysv,dbus,procps,kmod,ca-certificates
  packages+=,iptables,conntrack,iproute2,ethtool
  # The KCP remediation spec's template calls curl and jq, and haproxy links to the rest.
  packages+=,curl,jq,liblua5.3-0,libopentracing-c-wrapper0
  debian_unpack bookworm debootstrap
  echo "lab: installing the node's Debian" >&2
  rm -rf "$node_root.partial"
  mkdir -p "$node_root.partial"
  # The mount namespace takes debootstrap's mounts along if it is interrupted.
  DEBOOTSTRAP_DIR=$debootstrap/usr/share/debootstrap unshare --mount "$debootstrap/usr/sbin/debootstrap" \
    --variant=minbase "--include=$packages" bookworm "$node_root.partial" "$(debian_mirror)" >"$log" 2>&1 ||
    give_up "debootstrap failed (see $log)."
  rm -rf "$node_root.partial"/{dev/*,etc/{machine-id,apt/sources.list},var/{cache,log,lib/{apt,dpkg,dbus}}/*,usr/share/{doc,man,locale}}
  mv "$node_root.partial" "$node_root"
}

# dockerd needs iptables and the tests need iproute2. The host may have neither, so they run from the node's Debian.
install_node_root() {
  local libraries=$node_root/$library_directory name
  [[ $(uname -m) == x86_64 ]] || give_up "its node image is packed for x86_64 only. IMAGES=published uses kind's own."
  [[ -d $node_root ]] || bootstrap_node_root
  local loader="XTABLES_LIBDIR='$libraries/xtables' exec '$libraries/ld-linux-x86-64.so.2' --library-path '$libraries'"
  root=$cache
  for name in ip{,6}tables{,-save,-restore}; do
    [[ -x $bin/$name ]] || add_script "bin/$name" "$loader '$node_root/usr/sbin/xtables-legacy-multi' $name \"\$@\""
  done
  [[ -x $bin/ip ]] || add_script bin/ip "$loader '$node_root/usr/bin/ip' \"\$@\""
}

# kubeadm_image VERSION NAME prints the image that this version of kubeadm uses for a component.
kubeadm_image() {
  "$cache/conda/kubernetes-$1/bin/kubeadm" config images list --kubernetes-version "v$1" | grep "/$2:"
}

# pack_kube_proxy VERSION DIRECTORY
pack_kube_proxy() {
  local name
  new_root
  add_stripped "$cache/conda/kubernetes-$1/bin/kube-proxy" usr/local/bin/kube-proxy
  for name in xtables-legacy-multi conntrack; do add "$node_root/usr/sbin/$name" "usr/sbin/$name"; done
  for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-legacy-multi "$root/usr/sbin/$name"; done
  add_libraries "$root"/usr/sbin/{xtables-legacy-multi,conntrack} "$node_root/$library_directory/xtables/libxt_statistic.so"
  cp -a "$node_root/$library_directory/xtables" "$root/$library_directory/"
  pack "$2/kube-proxy-$1.tar" "$(kubeadm_image "$1" kube-proxy)"
}

# pack_kindnetd ARCHIVE TAG
pack_kindnetd() {
  new_root
  add_shell
  add "$bin/standin" bin/standin
  # shellcheck disable=SC2016 # The Pod sets the variable.
  add_script bin/kindnetd 'exec standin cni "$HOST_IP" /etc/cni/net.d'
  pack "$1" "docker.io/kindest/kindnetd:$2" '"Entrypoint":["/bin/kindnetd"]'
}

# The images that come inside a node image.
# pack_system_images VERSION DIRECTORY
pack_system_images() {
  local version=$1 directory=$2 name tag
  for name in kube-{apiserver,controller-manager,scheduler}; do
    new_root
    add_stripped "$cache/conda/kubernetes-$version/bin/$name" "usr/local/bin/$name"
    pack "$directory/$name.tar" "$(kubeadm_image "$version" "$name")"
  done
  # During an upgrade each version's kube-proxy runs on the other's nodes, and there is no registry to pull it from.
  pack_kube_proxy "$kubernetes" "$directory"
  pack_kube_proxy "$kubernetes_before" "$directory"

  new_root
  add "$cache/debian/trixie/etcd-server/usr/bin/etcd" usr/local/bin/etcd
  add_libraries "$root/usr/local/bin/etcd"
  # Every etcd in the lab shares one disk with the unpacking of images, and none needs to survive a crash of the machine.
  pack "$directory/etcd.tar" "$(kubeadm_image "$version" etcd)" '' '"ETCD_UNSAFE_NO_FSYNC=true"'

  new_root
  add_shell
  # The node drain spec expects an evicted pause container to exit with 0. In Cluster API v1.12 it runs the second image.
  add_script pause "trap 'exit 0' TERM INT" 'sleep 2147483647 &' wait
  for name in "$(kubeadm_image "$version" pause)" registry.k8s.io/pause:3.10.1; do
    pack "$directory/pause-${name##*:}.tar" "$name" '"Entrypoint":["/pause"],"User":"65535:65535"'
  done

  new_root
  add_shell
  add_stripped "$cache/conda/coredns/bin/coredns" coredns
  # shellcheck disable=SC2016 # The packaged CoreDNS is older than the `disable` lines of kubeadm's Corefile, which is "$2".
  add_script start 'grep -v disable "$2" >/dev/shm/Corefile' 'exec /coredns -conf /dev/shm/Corefile'
  pack "$directory/coredns.tar" "$(kubeadm_image "$version" coredns)" '"Entrypoint":["/start"]'

  # The tags in the CNI manifests of Cluster API v1.9 and v1.12.
  for tag in v20230511-dc714da8 v20250214-acbabc1a; do pack_kindnetd "$directory/kindnetd-$tag.tar" "$tag"; done
}

# Imports and pins images in the node in $root, as kind's own builder does. The node unpacks an image when it first runs it.
# import_into_node ARCHIVE...
import_into_node() {
  cat >"$cache/e2e/work/containerd.toml" <<END
version = 2
root = "$root/var/lib/containerd"
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
END
  # shellcheck disable=SC2016 # The inner shell expands them.
  PATH=$root/usr/local/bin:$PATH unshare --mount --net --pid --fork --mount-proc --kill-child bash -ec '
    mount -t tmpfs tmpfs /run
    containerd --config "$0" &
    until [[ -S /run/containerd/containerd.sock ]]; do kill -0 $! && sleep 0.1 || exit; done
    local_flag=$(ctr images import --help | grep -o -m 1 -e --local)
    for archive in "$@"; do ctr --namespace k8s.io images import $local_flag --no-unpack "$archive"; done
    for image in $(ctr --namespace k8s.io images list --quiet); do
      ctr --namespace k8s.io images label "$image" io.cri-containerd.pinned=pinned
    done
    kill $! && wait' "$cache/e2e/work/containerd.toml" "$@" >"$log" 2>&1 || give_up "containerd could not import the node's images (see $log)."
}

# Docker copies /var into a volume for each node. With the blobs outside it, that is a few links instead of half a gigabyte.
link_blobs() {
  local blobs=$root/var/lib/containerd/io.containerd.content.v1.content/blobs/sha256 blob
  mv "$blobs" "$root/kind/blobs"
  mkdir "$blobs"
  for blob in "$root"/kind/blobs/*; do ln -s "${blob#"$root"}" "$blobs/"; done
}

# pack_node VERSION ARCHIVE
pack_node() {
  local version=$1 system=$cache/e2e/work/system name seccomp
  rm -rf "$system"
  pack_system_images "$version" "$system"
  new_root
  # Hard links save a copy. Each file that differs is replaced, never written to.
  cp -al "$node_root/." "$root"
  cp -r --remove-destination "$tests/e2e/node/." "$root"
  add "$tests/lab/shadow-sysctls.sh" kind/bin/shadow-sysctls.sh
  printf 'v%s' "$version" >"$root/kind/version"
  mkdir -p "$root"/etc/{kubernetes/manifests,cni/net.d}
  for name in kubeadm kubelet kubectl; do add_stripped "$cache/conda/kubernetes-$version/bin/$name" "usr/bin/$name"; done
  for name in containerd ctr containerd-shim-runc-v2; do
    add "$cache/debian/$containerd_suite/containerd/usr/bin/$name" "usr/local/bin/$name"
  done
  for name in ptp host-local loopback portmap; do add_stripped "$cache/conda/cni-plugins/lib/cni/$name" "opt/cni/bin/$name"; done
  go_build "$tests/tools" "$root/usr/local/bin/crictl" sigs.k8s.io/cri-tools/cmd/crictl
  # conda-forge's runc needs its own libseccomp, at the absolute path where it was installed.
  add "$bin/runc" usr/local/sbin/runc
  for seccomp in $(ldd "$(readlink -f "$bin/runc")" | awk -v cache="$cache" '/libseccomp/ && index($3, cache) == 1 { print $3 }'); do
    add "$seccomp" "$(realpath --no-symlinks "$seccomp")"
  done

  for name in kubelet containerd; do ln -s "../$name.service" "$root/etc/systemd/system/multi-user.target.wants/"; done
  # These units would touch the host's kernel or its devices.
  for name in systemd-{sysctl,binfmt,modules-load,random-seed,pstore,remount-fs,udevd,logind}.service systemd-journald-audit.socket \
    {getty,serial-getty,modprobe}@.service getty.target console-getty.service proc-sys-fs-binfmt_misc.{automount,mount} \
    {sys-kernel-{debug,tracing,config},sys-fs-fuse-connections,dev-hugepages}.mount \
    {fstrim,e2scrub_all,apt-daily,apt-daily-upgrade,dpkg-db-backup}.timer e2scrub_reap.service; do
    ln -sf /dev/null "$root/etc/systemd/system/$name"
  done
  for name in ip{,6}tables; do
    for suffix in '' -save -restore; do ln -sf "/usr/sbin/$name-legacy$suffix" "$root/etc/alternatives/$name$suffix"; done
  done
  import_into_node "$system"/*.tar
  link_blobs
  pack "$2" "docker.io/kindest/node:v$version" \
    '"Entrypoint":["/usr/local/bin/entrypoint","/sbin/init"],"StopSignal":"SIGRTMIN+3"' '"container=docker"'
  rm -rf "$cache/e2e/work"
}

# install_node_image VERSION
install_node_image() {
  local version archive=$images/node-$1-containerd$containerd.tar
  for version in "$kubernetes" "$kubernetes_before"; do
    [[ -x $cache/conda/kubernetes-$version/bin/kubeadm ]] ||
      conda_install "$cache/conda/kubernetes-$version" kubernetes-{server,node,client}="$version"
  done
  [[ -x $cache/conda/coredns/bin/coredns ]] || conda_install "$cache/conda/coredns" coredns
  debian_unpack "$containerd_suite" containerd
  unless_current "$archive" "$tests"/{e2e/{images.sh,node-image.sh,node},lab/shadow-sysctls.sh,tools/{go.mod,standin}} -- pack_node "$1" "$archive"
}
