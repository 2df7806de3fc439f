# A MachineDeployment's new timeout reaches the MachineSet only once its Machine is being deleted. The MachineSet skips such a Machine,
# which then waits for its volume for ever. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/10589.
deflakePlan: 1
perturbations:
  - when: {user: capi-system/*, verb: update, kind: MachineSet, changes: spec.template}
    do: delay
    for: 7s
