#!/usr/bin/env bash
# Runs a command in private mount, network, PID and cgroup namespaces, with no route to the outside.
# When the command ends, or this script is stopped, every process and mount goes with the namespaces.
# The command finds an empty directory on disk in DEFLAKE_LAB_DISK, for Docker's state. That is deleted too.
#
# Usage: enter.sh COMMAND...
set -euo pipefail

# Prints the mount point, type and options of each cgroup hierarchy.
hierarchies() {
  awk '$3 ~ /^cgroup2?$/ && $2 ~ "^/sys/fs/cgroup" { print $2, $3, $4 }' /proc/mounts
}

# Prints where this lab's cgroups go: below our own on cgroup v1, and at the top on v2, where a parent may hold no process.
cgroup_parents() {
  local point type options controllers path
  hierarchies | while read -r point type options; do
    [[ $type == cgroup ]] || { echo "$point" && continue; }
    while IFS=: read -r _ controllers path; do
      if [[ -n $controllers && ,$options, == *,"$controllers",* ]]; then
        [[ -d $point$path ]] && echo "$point$path" || echo "$point"
      fi
    done </proc/self/cgroup
  done
}

# Cgroups are the one thing that outlives a namespace. This also sweeps those of a lab that was killed outright.
remove_cgroups() {
  local parent group
  for parent in $(cgroup_parents); do
    for group in "$parent"/deflake-lab-*; do
      if [[ -d $group && (${group##*-} == "$$" || ! -d /proc/${group##*-}) ]]; then
        for _ in {1..50}; do
          find "$group" -depth -type d -exec rmdir {} + 2>/dev/null && break
          [[ -d $group ]] || break
          sleep 0.1
        done
      fi
    done
  done
}

# The kubelets in Docker see the host's disk, so gigabytes left behind would bring them closer to collecting images.
remove_disks() {
  local disk
  for disk in "$DEFLAKE_LAB_CACHE"/disks/*; do
    [[ ${disk##*/} != "$$" && -d /proc/${disk##*/} ]] || rm -rf --one-file-system "$disk"
  done
}

# A second Ctrl-C, or the end of the parent, must not cut this short.
clean_up() {
  trap '' INT TERM HUP
  { kill -KILL "$lab" && wait "$lab"; } 2>/dev/null || true
  remove_cgroups
  remove_disks
}

outside() {
  export DEFLAKE_LAB_DISK=${DEFLAKE_LAB_CACHE:?}/disks/$$
  mkdir -p "$DEFLAKE_LAB_DISK"
  setpriv --pdeathsig KILL unshare --mount --net --pid --uts --ipc --fork --mount-proc --kill-child "$0" --join "deflake-lab-$$" "$@" &
  lab=$!
  trap clean_up EXIT
  trap 'exit 130' INT TERM HUP
  wait "$lab"
}

# Only the lab's first process joins its cgroups. If `unshare` were there too, cgroup v2 would refuse to delegate their controllers.
# join_cgroups NAME COMMAND...
join_cgroups() {
  local parent group setting
  for parent in $(cgroup_parents); do
    group=$parent/$1
    mkdir "$group"
    for setting in cpuset.cpus cpuset.mems; do
      [[ ! -f $parent/tasks || ! -f $parent/$setting ]] || cat "$parent/$setting" >"$group/$setting"
    done
    # By default a whole lab would get the processor time of one process.
    [[ ! -f $group/cpu.shares ]] || echo 8192 >"$group/cpu.shares"
    [[ ! -f $group/cpu.weight ]] || echo 800 >"$group/cpu.weight"
    echo $$ >"$group/cgroup.procs"
  done
  exec unshare --cgroup "$0" --inside "${@:2}"
}

# A new /sys shows this network namespace's devices, and new cgroup mounts start at the lab's own cgroup.
mount_sys() {
  local known point type options
  known=$(hierarchies)
  umount --lazy /sys
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r point type options; do
    mkdir -p "$point"
    mount -t "$type" -o "$options" "$type" "$point"
  done <<<"$known"
  if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    sed -E 's/[a-z_]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
  fi
}

inside() {
  local directory
  mount_sys
  for directory in /run /var/lib /var/log; do
    mount -t tmpfs -o mode=755 tmpfs "$directory"
  done
  mkdir -p /run/etc/{upper,work} /run/lab/tmp
  mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work overlay /etc
  rm -f /etc/resolv.conf
  echo 'nameserver 127.0.0.1' >/etc/resolv.conf
  "$(dirname "$0")/shadow-sysctls.sh" /run/sysctls
  mkdir -p /var/lib/containerd
  mount -t tmpfs -o size=1g tmpfs /var/lib/containerd
  mount --make-rshared /
  hostname lab

  busybox ip link set lo up
  busybox ip addr add 10.250.0.1/32 dev lo
  # With no kube-proxy, this is the one Service address that Pods can reach.
  busybox ip addr add 10.96.0.1/32 dev lo
  # This shell stays as PID 1, to reap orphans.
  HOME=/run/lab TMPDIR=/run/lab/tmp timeout 7200 "$@" &
  wait $!
}

case $1 in
  --join) join_cgroups "${@:2}" ;;
  --inside) inside "${@:2}" ;;
  *) outside "$@" ;;
esac
