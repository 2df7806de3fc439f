# A Node registers after its Machine's deletion has begun. The Machine controller no longer looks for it, so the Machine goes and the Node
# stays. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/11032.
deflakePlan: 1
perturbations:
  - when: {user: admin, verb: create, kind: Node, name: "*-host"}
    do: delay
    for: 7s
