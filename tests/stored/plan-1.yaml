deflakePlan: 1
perturbations:
  - when: {user: capi-system/*, verb: update, kind: Machine, namespace: e2e-*, name: "*-md-*", changes: status, nth: 2}
    do: delay
    for: 1500ms
    times: 3
  - when: {verb: delete, kind: Node, cluster: workload}
    do: refuse
    code: 429
    for: 40s
  - when: {verb: update, kind: Machine, changes: metadata.finalizers, deleting: true}
    do: freeze
    for: 3s
  - when: {verb: create, kind: Cluster}
    do: freeze
    process: clusterctl
    for: 3s
  - when: {kind: Secret}
    do: restart
    pod: kube-system/kube-apiserver-*
  - when: {node: "*-md-*"}
    do: slowBoot
    for: 20s
  - when: {verb: create, kind: Namespace, name: cert-manager}
    do: collectImages
    node: "*-control-plane"
