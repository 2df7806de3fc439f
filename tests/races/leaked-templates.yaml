# The topology controller clones a MachineDeployment's two templates, and then fails to create the MachineDeployment. Its next try clones
# them again under new names, and the first two stay. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/10277.
deflakePlan: 1
perturbations:
  - when: {user: capi-system/*, verb: create, kind: MachineDeployment}
    do: refuse
    code: 500
