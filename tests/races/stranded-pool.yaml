# A template's Cluster is refused and its MachinePool is created, so the installation is rolled back. The controller has given the pool a
# finalizer that it removes only if it finds the Cluster, so the pool stays for ever.
# Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/13747.
deflakePlan: 1
perturbations:
  - when: {user: admin, verb: create, kind: Cluster}
    do: refuse
    code: 500
