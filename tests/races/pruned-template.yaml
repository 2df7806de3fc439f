# A rollout scales the old MachineSet down only once its template has been pruned. The MachineSet controller gives up at the missing
# template, so the old Machine stays for ever. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/10913.
deflakePlan: 1
perturbations:
  - when: {user: capi-system/*, verb: update, kind: MachineSet, changes: spec.replicas}
    do: delay
    for: 8s
