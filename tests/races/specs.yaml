# The specs that the plans beside this file are for, in the format of tests/e2e/faults.yaml. They have short timeouts, and no fault.

- name: template-applied-again
  spec: quick-start
  flavor: topology-no-workers
  appliesWholeTemplates: true
  timeouts: {wait-cluster: 60s, wait-control-plane: 100s}

# The suite's own proxy tries only the failed object again, as the fix does.
- name: template-applied-again-fixed
  spec: quick-start
  flavor: topology-no-workers
  timeouts: {wait-cluster: 60s, wait-control-plane: 100s}

- name: late-status
  spec: quick-start
  workers: 1
  # Upstream's spec checks owners and finalizers first, so its workers are ready by the time of this check.
  whenProvisioned: kubectl wait machinesets --all --namespace "$NAMESPACE" --for 'jsonpath={.status.readyReplicas}=1' --timeout 120s
  checkResourceVersions: true

- name: images-collected
  spec: self-hosted
  patches:
    # The one node must take cert-manager's Pods.
    KubeadmControlPlane: {spec: {kubeadmConfigSpec: {initConfiguration: {nodeRegistration: {taints: []}}}}}
  timeouts: {wait-controllers: 80s}
