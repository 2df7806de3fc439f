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

- name: stale-certificate
  area: certificates
  spec: self-hosted
  patches:
    KubeadmControlPlane: {spec: {kubeadmConfigSpec: {initConfiguration: {nodeRegistration: {taints: []}}}}}
  # cert-manager issues a new certificate, from a new CA, as the move starts. cainjector updates the caBundle at once, but the Pod gets
  # the new Secret only at the kubelet's next sync, 60 to 90 s after its last. The annotation makes it sync first, which is the worst case.
  inBackground: |
    until [[ -e $RUN/artifacts/clusters/bootstrap/logs/$NAMESPACE/clusterctl-move.log ]]; do sleep 0.1; done
    workload_kubeconfig >"$SAVED"
    export KUBECONFIG=$SAVED
    kubectl annotate pods --all --namespace capi-system synced=now
    kubectl delete secret capi-webhook-service-cert --namespace capi-system
  truth:
    object: Pod capi-controller-manager
    words: [certificate signed by unknown authority]
    causes: [WebhookCertMismatch]
