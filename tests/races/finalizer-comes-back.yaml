# clusterctl removes a Machine's finalizer and then deletes it. In between, the controller puts the finalizer back, so the Machine
# stays in the source. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/11814.
deflakePlan: 1
perturbations:
  - when: {user: "*admin", verb: update, kind: Machine, changes: metadata.finalizers, cluster: management}
    do: freeze
    for: 2s
