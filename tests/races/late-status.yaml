# The check takes resourceVersions for stable after one quiet interval, and a controller's retry of its last write comes later than that.
# Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/12848.
deflakePlan: 1
perturbations:
  - when: {verb: update, kind: MachineDeployment, changes: status.readyReplicas}
    do: refuse
    code: 500
    for: 35s
