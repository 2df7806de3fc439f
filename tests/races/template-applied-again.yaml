# One object of a cluster template is refused, so the framework applies the whole template again. That strips the references which the
# topology controller has added to the Cluster. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/13265.
deflakePlan: 1
perturbations:
  - when: {verb: create, kind: ClusterResourceSet}
    do: refuse
    code: 500
    for: 10s
