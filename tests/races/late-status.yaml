# The check takes resourceVersions for stable after one quiet interval, and a controller's last write comes later than that.
# Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/12848.
deflakePlan: 1
perturbations:
  - when: {verb: update, kind: MachineDeployment, changes: status.readyReplicas}
    do: delay
    for: 25s
    # From v1.11 on, the first such write sets the field to 0.
    times: 2
