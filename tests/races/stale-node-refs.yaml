# The MachinePool controller saves a new providerIDList, and then fails to save the nodeRefs for it. The counts still agree, so its next try
# sees nothing to do, and the pool names a deleted Node for good. Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/12392.
deflakePlan: 1
perturbations:
  - when: {user: capi-system/*, verb: update, kind: MachinePool, changes: status.nodeRefs}
    do: refuse
    code: 500
    for: 2s
