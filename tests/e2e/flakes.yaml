# Flakes that deflake prevents, in the format of faults.yaml. Each is run once to fail, and once with deflake in remediate mode.

- name: image-gc
  area: images
  spec: self-hosted
  patches:
    KubeadmControlPlane:
      spec:
        kubeadmConfigSpec:
          initConfiguration:
            nodeRegistration:
              # The one node must take cert-manager's Pods.
              taints: []
              # Any disk is fuller than this, as a CI host's is when other jobs have filled it.
              kubeletExtraArgs: {image-gc-high-threshold: "2", image-gc-low-threshold: "1"}
  # A slow job: the collection comes five minutes after the kubelet starts, and before any Pod uses the providers' images.
  beforeTargetInit: wait_until has_collected_images "$(kubectl get nodes --output 'jsonpath={.items[0].metadata.name}')"
  timeouts: {wait-controllers: 2m}
  truth:
    object: Node
    words: [Disk usage on image filesystem is over the high threshold, Removing image to free bytes]
    causes: [ImageGarbageCollected]

- name: late-ca-injection
  area: certificates
  spec: self-hosted
  patches:
    KubeadmControlPlane: {spec: {kubeadmConfigSpec: {initConfiguration: {nodeRegistration: {taints: []}}}}}
  # cainjector stops before it has filled the caBundles of the target's new providers. Their Pods are ready all the same, so the move starts.
  inBackground: |
    wait_until workload_answers
    export KUBECONFIG=$RUN/$NAMESPACE.conf
    wait_until kubectl wait deployment/cert-manager-cainjector --namespace cert-manager --for create --timeout 1m
    kubectl scale deployment/cert-manager-cainjector --namespace cert-manager --replicas 0
  truth:
    object: The webhook configurations in the target of the move
    words: [certificate signed by unknown authority]
    causes: [WebhookCertMismatch]
