# The Machine controller drops its taint from a Node by patching the whole list, with no lock. The patch lands late and puts back a taint
# that the cloud provider has since removed. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/12936.
deflakePlan: 1
perturbations:
  - when: {user: admin, verb: update, kind: Node, name: "*-worker", changes: metadata.labels}
    do: delay
    for: 6s
