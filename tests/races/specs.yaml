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
  # The worker comes last, so that no other late write makes the check start again. Upstream's spec checks owners and finalizers first,
  # so its objects have settled by then too.
  whenProvisioned: |
    in_namespace() { kubectl --namespace "$NAMESPACE" "$@"; }
    versions() { in_namespace get cluster-api --output 'jsonpath={..resourceVersion}'; }
    is_quiet() { [[ $(versions) == "$(versions)" ]]; }
    in_namespace wait kubeadmcontrolplanes --all --for condition=ControlPlaneComponentsHealthy --timeout 120s
    in_namespace scale machinedeployments --all --replicas 1
    in_namespace wait machinesets --all --for 'jsonpath={.status.readyReplicas}=1' --timeout 180s
    wait_until is_quiet
  checkResourceVersions: true

- name: images-collected
  spec: self-hosted
  patches:
    # The one node must take cert-manager's Pods.
    KubeadmControlPlane: {spec: {kubeadmConfigSpec: {initConfiguration: {nodeRegistration: {taints: []}}}}}
  timeouts: {wait-controllers: 80s}
