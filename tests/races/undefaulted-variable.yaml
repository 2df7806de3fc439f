# A Cluster is created right after its ClusterClass. The defaulting webhook gives up waiting for the class's status and sets no variables.
# The validating webhook then sees the status, and rejects the Cluster for lack of a variable that has a default.
# Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/8332.
deflakePlan: 1
perturbations:
  - when: {user: capi-system/*, verb: update, kind: ClusterClass, changes: status.observedGeneration}
    do: delay
    # Each webhook waits 2 s, and the status must come during the second wait. Any later, and both let the Cluster through.
    for: 2600ms
