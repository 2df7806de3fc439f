# The MachineSet controller creates a KubeadmConfig, and then fails to create the infrastructure's machine. Its next try makes another
# KubeadmConfig, and the first one stays. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/11211.
deflakePlan: 1
perturbations:
  - when: {user: capi-system/*, verb: create, kind: DockerMachine}
    do: refuse
    code: 500
