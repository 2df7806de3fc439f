# The kubelet collects the providers' preloaded images before clusterctl init creates their Pods.
# Fixed by https://github.com/kubernetes-sigs/cluster-api/pull/11904.
deflakePlan: 1
perturbations:
  - when: {verb: create, kind: Namespace, name: cert-manager, cluster: workload}
    do: collectImages
