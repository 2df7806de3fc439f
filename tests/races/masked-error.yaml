# The MachinePool controller fails to adopt a KubeadmConfig while the Cluster has no API server yet. It takes the two errors together for a
# missing connection, drops them, and sleeps for a minute. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/11736.
deflakePlan: 1
perturbations:
  - when: {user: capi-system/*, verb: update, kind: KubeadmConfig}
    do: refuse
    code: 500
    # The controller's own writes wake it a few more times, and those tries must fail too.
    for: 5s
