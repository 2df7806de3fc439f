# The faults that `make e2e-faults` injects into Cluster API's specs. Write a fault's truth before its first run.
#
#   name, area        what it is, and which part of the system it breaks
#   spec              quick-start or self-hosted, on upstream's default cluster template
#   serial            it breaks the host or the management cluster, so no other spec may run beside it
#   workers           how many; the default is none
#   checkResourceVersions
#                     the spec goes on to check that no object keeps changing, as upstream's does
#   timeouts          shorter values for config.yaml's intervals. With wait-delete-cluster, the spec deletes its cluster
#   then              scaling or upgrade, which quick start then goes on to
#   template          the objects of a cluster template to use instead
#   patches           JSON merge patches for the template's first object of each kind
#
# Bash scripts, with the functions of helpers.sh:
#
#   beforeCluster     before the template is applied
#   inBackground      from then on, beside the spec
#   beforeAddOns      once the control plane is initialised. The timeout wait-add-ons covers the time from there until it is ready
#   whenProvisioned   once quick start's machines are up
#   beforeTargetInit  before the self-hosted spec installs the providers in its cluster, with that cluster's KUBECONFIG
#   failedForAnotherReason
#                     after a failure. It succeeds if the fault was not the reason
#   undo              after the spec has collected its artifacts
#
# The truth:
#
#   object            what an expert would point to
#   words             what they would quote. Any one of these is enough
#   causes            the right names for it, whether or not deflake has them yet
#   consequences      other causes that are true of the run, but follow from the fault

# The host and Docker

- name: host-disk-full
  area: host
  spec: quick-start
  serial: true
  beforeCluster: mount -t tmpfs -o size=20m tmpfs "$DEFLAKE_LAB_DISK/docker/volumes"
  undo: |
    umount "$DEFLAKE_LAB_DISK/docker/volumes"
  timeouts: {wait-control-plane: 60s}
  truth:
    object: Docker's volumes
    words: [no space left on device]
    causes: [HostDiskFull]

- name: host-stale-container
  area: host
  spec: quick-start
  beforeCluster: docker create --name "$QUICK_START_CLUSTER-lb" registry.test/preloaded:dev
  undo: docker rm "$QUICK_START_CLUSTER-lb"
  timeouts: {wait-cluster: 70s}
  truth:
    object: DockerCluster
    words: [is already in use by container]
    causes: [StaleHostState]

- name: docker-node-image-missing
  area: Docker
  spec: quick-start
  patches:
    DockerMachineTemplate: {spec: {template: {spec: {customImage: "kindest/node:v1.32.99"}}}}
  timeouts: {wait-control-plane: 70s}
  truth:
    object: DockerMachine
    words: ["kindest/node:v1.32.99"]
    causes: [ImageTagMissing]
    # The lab has no network, so the host's pull ends at its DNS lookup.
    consequences: [DnsFailure, RegistryUnreachable]

- name: docker-network-disconnected
  area: Docker
  spec: quick-start
  inBackground: |
    wait_for_control_plane
    docker network disconnect kind "$(container control-plane)"
  timeouts: {wait-control-plane: 150s}
  truth:
    object: The control plane's container
    words: [does not have an associated IP address, No route to host, no route to host, Layer4 timeout]
    consequences: [LoadBalancerBroken, NodeLost]

- name: docker-mount-invalid
  area: Docker
  spec: quick-start
  patches:
    DockerMachineTemplate: {spec: {template: {spec: {extraMounts: [{hostPath: /tmp, containerPath: site/config}]}}}}
  timeouts: {wait-control-plane: 60s}
  truth:
    object: DockerMachine
    words: [mount path must be absolute, invalid volume specification]

# Node containers and the load balancer

- name: control-plane-frozen
  area: node container
  spec: quick-start
  inBackground: |
    wait_for_control_plane
    docker pause "$(container control-plane)"
  undo: docker unpause "$(container control-plane)"
  timeouts: {wait-control-plane: 150s}
  truth:
    object: The control plane's container
    words: [is paused]
    causes: [NodeLost]

- name: control-plane-killed
  area: node container
  spec: quick-start
  inBackground: |
    wait_for_control_plane
    docker kill "$(container control-plane)"
  timeouts: {wait-control-plane: 150s}
  truth:
    object: The control plane's container
    words: [is not running, exit code 137, exited with 137, does not exist anymore]
    causes: [NodeLost]

- name: bootstrap-command-fails
  area: node container
  spec: quick-start
  patches:
    KubeadmControlPlane: {spec: {kubeadmConfigSpec: {preKubeadmCommands: [cp /opt/site/audit.yaml /etc/kubernetes/]}}}
  timeouts: {wait-control-plane: 80s}
  truth:
    object: DockerMachine
    words: ["cannot stat '/opt/site/audit.yaml'"]

- name: load-balancer-killed
  area: load balancer
  spec: quick-start
  inBackground: |
    wait_for_control_plane
    docker kill "$(container external-load-balancer)"
  timeouts: {wait-control-plane: 150s}
  truth:
    object: The load balancer's container
    words: [is not running, exit code 137, exited with 137, '"ExitCode":137', does not have an associated IP address]
    causes: [LoadBalancerBroken]

# What runs on a node

- name: kubelet-unknown-flag
  area: kubelet
  spec: quick-start
  workers: 1
  patches:
    KubeadmConfigTemplate:
      spec: {template: {spec: {joinConfiguration: {nodeRegistration: {kubeletExtraArgs: {network-plugin: cni}}}}}}
  timeouts: {wait-worker-nodes: 90s}
  truth:
    object: The worker's kubelet
    words: ["unknown flag: --network-plugin"]
    causes: [VersionSkew]

- name: containerd-config-invalid
  area: containerd
  spec: quick-start
  workers: 1
  patches:
    KubeadmConfigTemplate:
      spec:
        template:
          spec:
            preKubeadmCommands: ["echo '[plugins' >>/etc/containerd/config.toml", systemctl restart --no-block containerd]
  timeouts: {wait-worker-nodes: 90s}
  truth:
    object: The worker's containerd
    words: [failed to load TOML, failed to unmarshal TOML]

- name: etcd-quota-exceeded
  area: etcd
  spec: quick-start
  patches:
    KubeadmControlPlane:
      spec: {kubeadmConfigSpec: {clusterConfiguration: {etcd: {local: {extraArgs: {quota-backend-bytes: "100000"}}}}}}
  timeouts: {wait-control-plane: 150s}
  truth:
    object: etcd
    words: [database space exceeded, NOSPACE]
    consequences: [ApiserverStartupStall]

- name: apiserver-unknown-admission-plugin
  area: templates
  spec: quick-start
  patches:
    KubeadmControlPlane:
      spec: {kubeadmConfigSpec: {clusterConfiguration: {apiServer: {extraArgs: {enable-admission-plugins: PodSecurityPolicy}}}}}
  timeouts: {wait-control-plane: 150s}
  truth:
    object: The API server's container
    words: ['plugin "PodSecurityPolicy" is unknown']
    causes: [VersionSkew]

- name: scheduler-config-missing
  area: templates
  spec: quick-start
  patches:
    KubeadmControlPlane:
      spec: {kubeadmConfigSpec: {clusterConfiguration: {scheduler: {extraArgs: {config: /etc/kubernetes/scheduler-config.yaml}}}}}
  timeouts: {wait-control-plane: 2m}
  truth:
    object: The scheduler's container
    words: ["scheduler-config.yaml: no such file"]
    consequences: [CniNotReady]

- name: cni-not-applied
  area: CNI
  spec: quick-start
  patches:
    Cluster: {metadata: {labels: {cni: none}}}
  timeouts: {wait-control-plane: 2m}
  truth:
    object: Node
    words: [cni plugin not initialized]
    causes: [CniNotReady]

- name: cni-image-removed
  area: images
  spec: quick-start
  patches:
    KubeadmControlPlane:
      spec: {kubeadmConfigSpec: {preKubeadmCommands: ["crictl rmi docker.io/kindest/kindnetd:v20230511-dc714da8 || true"]}}
  timeouts: {wait-control-plane: 150s}
  truth:
    object: Pod kindnet
    words: ["kindnetd:v20230511-dc714da8"]
    causes: [ImageRemoved]
    consequences: [CniNotReady]

- name: join-ca-hash-wrong
  area: certificates
  spec: quick-start
  workers: 1
  patches:
    KubeadmConfigTemplate:
      spec:
        template:
          spec:
            joinConfiguration:
              discovery:
                timeout: 10s
                bootstrapToken: {token: "", caCertHashes: ["sha256:0000000000000000000000000000000000000000000000000000000000000000"]}
  timeouts: {wait-worker-nodes: 90s}
  truth:
    object: The worker's DockerMachine
    words: [none of the public keys, cluster CA found in cluster-info ConfigMap is invalid]

# Templates

- name: bootstrap-secret-missing
  area: templates
  spec: quick-start
  patches:
    KubeadmControlPlane:
      spec: {kubeadmConfigSpec: {files: [{path: /etc/kubernetes/cloud.json, contentFrom: {secret: {name: cloud-config, key: cloud.json}}}]}}
  timeouts: {wait-control-plane: 70s}
  truth:
    object: KubeadmConfig
    words: [cloud-config]

- name: machine-template-missing
  area: templates
  spec: quick-start
  patches:
    KubeadmControlPlane: {spec: {machineTemplate: {infrastructureRef: {name: control-plane-v2}}}}
  timeouts: {wait-control-plane: 70s}
  truth:
    object: KubeadmControlPlane
    words: [control-plane-v2]

# Admission in the spec's namespace

- name: secrets-quota-exceeded
  area: admission
  spec: quick-start
  beforeCluster: kubectl create quota secrets --namespace "$NAMESPACE" --hard count/secrets=2
  timeouts: {wait-control-plane: 60s}
  truth:
    object: KubeadmControlPlane
    words: [exceeded quota]

- name: policy-denies-machines
  area: admission
  spec: quick-start
  beforeCluster: |
    kubectl apply --filename - <<END
    apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata: {name: $NAMESPACE}
    spec:
      matchConstraints:
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NAMESPACE}}
        resourceRules: [{apiGroups: [cluster.x-k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [machines]}]
      validations: [{expression: "false", message: a cost-center label is required}]
    ---
    apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata: {name: $NAMESPACE}
    spec: {policyName: $NAMESPACE, validationActions: [Deny]}
    END
  undo: kubectl delete validatingadmissionpolicybinding,validatingadmissionpolicy "$NAMESPACE"
  timeouts: {wait-control-plane: 60s}
  truth:
    object: KubeadmControlPlane
    words: [a cost-center label is required]
    # Added after the first run. KCP deletes the DockerMachine of each denied Machine, and CAPD v1.9 really keeps its finalizer.
    consequences: [OwnerlessInfraMachine]

# Reconciling and deletion

- name: two-controllers-fight
  area: reconcile
  spec: quick-start
  checkResourceVersions: true
  whenProvisioned: |
    flip() {
      kubectl annotate dockerclusters --all --namespace "$NAMESPACE" --overwrite --field-manager "$1" "example.com/owner=$1" >/dev/null
    }
    flip first
    (while flip second && sleep 3 && flip first && sleep 3; do :; done) >/dev/null 2>&1 &
    echo $! >"$SAVED"
  undo: kill "$(<"$SAVED")"
  truth:
    object: DockerCluster
    words: [example.com/owner]
    causes: [ReconcileLoop]

- name: deletion-finalizer-left
  area: deletion
  spec: quick-start
  whenProvisioned: |
    kubectl patch "$(kubectl get dockermachines --namespace "$NAMESPACE" --output name)" --namespace "$NAMESPACE" \
      --type json --patch '[{"op": "add", "path": "/metadata/finalizers/-", "value": "backup.example.com/snapshot"}]'
  undo: |
    kubectl patch "$(kubectl get dockermachines --namespace "$NAMESPACE" --output name)" --namespace "$NAMESPACE" \
      --type merge --patch '{"metadata": {"finalizers": null}}'
  timeouts: {wait-delete-cluster: 160s}
  truth:
    object: DockerMachine
    words: [backup.example.com/snapshot]
    causes: [DeletionStuck]

# The management cluster

- name: core-controller-crashes
  area: core controller
  spec: quick-start
  serial: true
  beforeCluster: |
    break_controller capi '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--metrics-bind-addr=:8080"}]'
  undo: mend_controller capi
  truth:
    object: Pod capi-controller-manager
    words: ["unknown flag: --metrics-bind-addr", CrashLoopBackOff]
    causes: [ControllerUnavailable]
    consequences: [WebhookNotServing]

- name: bootstrap-controller-stopped
  area: bootstrap controller
  spec: quick-start
  serial: true
  inBackground: |
    wait_until container control-plane
    stop_controller capi-kubeadm-bootstrap
  workers: 1
  undo: start_controller capi-kubeadm-bootstrap
  timeouts: {wait-worker-nodes: 70s}
  truth:
    object: Deployment capi-kubeadm-bootstrap-controller-manager
    words: [capi-kubeadm-bootstrap-webhook-service, capi-kubeadm-bootstrap-controller-manager]
    causes: [ControllerUnavailable]
    consequences: [WebhookNotServing]

- name: control-plane-controller-oom
  area: control plane controller
  spec: quick-start
  serial: true
  beforeCluster: |
    break_controller capi-kubeadm-control-plane \
      '[{"op": "add", "path": "/spec/template/spec/containers/0/resources", "value": {"limits": {"memory": "10Mi"}}}]'
  undo: mend_controller capi-kubeadm-control-plane
  truth:
    object: Pod capi-kubeadm-control-plane-controller-manager
    words: [OOMKilled, OOM-killed, memory limit]
    causes: [ControllerOOM]
    consequences: [WebhookNotServing, ControllerUnavailable]

- name: infrastructure-controller-wrong-tag
  area: images
  spec: quick-start
  serial: true
  beforeCluster: |
    break_controller capd \
      '[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "gcr.io/k8s-staging-cluster-api/capd-manager-amd64:main"}]'
  undo: mend_controller capd
  truth:
    object: Pod capd-controller-manager
    words: ["capd-manager-amd64:main"]
    causes: [ImagePreloadIneffective, ImageTagMissing]
    consequences: [WebhookNotServing, ControllerUnavailable]

- name: infrastructure-controller-forbidden
  area: RBAC
  spec: quick-start
  serial: true
  beforeCluster: |
    kubectl get clusterrole capd-manager-role --output 'jsonpath={.rules}' >"$SAVED"
    kubectl patch clusterrole capd-manager-role --type merge --patch "{\"rules\": $(sed 's/"patch",//g' "$SAVED")}"
  undo: |
    kubectl patch clusterrole capd-manager-role --type merge --patch "{\"rules\": $(<"$SAVED")}"
  timeouts: {wait-cluster: 60s}
  truth:
    object: ClusterRole capd-manager-role
    words: [cannot patch resource "dockerclusters"]

- name: webhook-ca-not-injected
  area: certificates
  spec: quick-start
  serial: true
  beforeCluster: |
    kubectl scale deployment cert-manager-cainjector --namespace cert-manager --replicas 0
    wait_until has_no_pods cert-manager --selector app=cert-manager-cainjector
    kubectl delete secret capi-webhook-service-cert --namespace capi-system
    stop_controller capi
    start_controller capi
  undo: kubectl scale deployment cert-manager-cainjector --namespace cert-manager --replicas 1
  truth:
    object: The core provider's webhook configurations
    words: [certificate signed by unknown authority]
    causes: [WebhookCertMismatch]

- name: infrastructure-controller-stopped-in-deletion
  area: infrastructure controller
  spec: quick-start
  serial: true
  whenProvisioned: stop_controller capd
  undo: start_controller capd
  timeouts: {wait-delete-cluster: 130s}
  truth:
    object: Deployment capd-controller-manager
    words: [capd-controller-manager, capd-webhook-service]
    causes: [ControllerUnavailable]
    consequences: [DeletionStuck, WebhookNotServing]
