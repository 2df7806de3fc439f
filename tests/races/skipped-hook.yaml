# A provider reports a machine as ready only after its Node has joined and its Machine has been deleted. The Machine controller has not
# copied the providerID yet, so it sees no Node, and removes the host with no pre-drain hook and no drain.
# Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/11985.
deflakePlan: 1
perturbations:
  - when: {user: capd-system/*, verb: update, kind: DockerMachine, name: "*-extra", changes: status}
    do: delay
    for: 7s
