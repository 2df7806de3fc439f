# clusterctl creates a ClusterResourceSetBinding before its Cluster, and then patches it. In between, the controller deletes it as an
# orphan. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/8318.
deflakePlan: 1
perturbations:
  - when: {verb: create, kind: ClusterResourceSetBinding, cluster: workload}
    do: freeze
    for: 1s
    # clusterctl tries ten times.
    times: 10
