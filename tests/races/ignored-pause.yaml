# clusterctl deletes a provider's machine and then removes its finalizer. In between, a provider that ignores the pause destroys it.
deflakePlan: 1
perturbations:
  - when: {user: admin, verb: delete, kind: DevMachine, cluster: management}
    do: freeze
    for: 2s
