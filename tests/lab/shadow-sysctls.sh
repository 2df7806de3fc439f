#!/usr/bin/env bash
# Makes the kernel-wide sysctls read-only in the current mount namespace. Those under net belong to the network namespace.
# The kubelet and dockerd insist on a few values. Files in DIRECTORY show them, so neither tries to change the real ones.
#
# Usage: shadow-sysctls.sh DIRECTORY
set -euo pipefail

mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys

mkdir -p "$1"
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1 vm/panic_on_oom=0 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  name=${setting%=*}
  echo "${setting#*=}" >"$1/${name//\//.}"
  mount --bind "$1/${name//\//.}" "/proc/sys/$name"
done
