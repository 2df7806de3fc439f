#!/bin/bash
# On cgroup v2, gives the kubelet's cgroup root every controller. systemd enables only those that its units ask for.
set -euo pipefail

[[ -f /sys/fs/cgroup/cgroup.controllers ]] || exit 0
mkdir -p /sys/fs/cgroup/{kubelet,kubelet.slice}
for group in /sys/fs/cgroup{,/kubelet,/kubelet.slice}; do
  sed -E 's/[a-z_]+/+&/g' "$group/cgroup.controllers" >"$group/cgroup.subtree_control"
done
