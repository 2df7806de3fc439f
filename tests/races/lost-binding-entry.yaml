# Two ClusterResourceSets each patch the whole list in a Cluster's binding, with no lock. The first one's patch lands late and erases the
# second one's entry, which nothing puts back. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/10656.
deflakePlan: 1
perturbations:
  - when: {user: capi-system/*, verb: update, kind: ClusterResourceSetBinding, changes: spec.bindings}
    do: delay
    for: 6s
