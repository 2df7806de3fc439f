# The Machine controller fails to adopt a DockerMachine, and the Machine is deleted before a later try succeeds. A deleting Machine adopts
# nothing, so the provider never gets an owner to act for and keeps its finalizer, and the Machine stays for ever.
# Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/10041.
deflakePlan: 1
perturbations:
  - when: {user: capi-system/*, verb: update, kind: DockerMachine, name: "*-extra", changes: metadata.ownerReferences}
    do: refuse
    code: 500
    # The controller tries again within milliseconds, and those tries must fail too until the deletion has begun.
    for: 6s
