# A MachineSet is scaled down before its new Machine has a finalizer. The Machine goes at once, with no cleanup, and its DockerMachine
# stays with the MachineSet. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/8463.
deflakePlan: 1
perturbations:
  - when: {user: capi-system/*, verb: update, kind: Machine, name: "pool-*", changes: metadata.finalizers}
    do: delay
    for: 7s
