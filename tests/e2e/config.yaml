# The suite adds the providers and their images. The values are upstream's, unless a comment says why not.
variables:
  # The versions of install.sh's node images.
  KUBERNETES_VERSION_MANAGEMENT: v1.32.3
  KUBERNETES_VERSION: v1.32.3
  KUBERNETES_VERSION_UPGRADE_FROM: v1.31.4
  KUBERNETES_VERSION_UPGRADE_TO: v1.32.3
  # Gives every CAPD node an image for deflake to pin. The self-hosted spec replaces the list with the providers' images.
  DOCKER_PRELOAD_IMAGES: "[registry.test/preloaded:dev]"
  DOCKER_SERVICE_DOMAIN: cluster.local
  DOCKER_SERVICE_CIDRS: 10.128.0.0/12
  DOCKER_POD_CIDRS: 192.168.0.0/16
  DOCKER_POD_IPV6_CIDRS: fd00:100:96::/48
  IP_FAMILY: IPv4
  CLUSTER_TOPOLOGY: "true"
  EXP_CLUSTER_RESOURCE_SET: "true"
  EXP_MACHINE_POOL: "true"
  EXP_MACHINE_SET_PREFLIGHT_CHECKS: "true"
  EXP_RUNTIME_SDK: "true"
  CAPI_DIAGNOSTICS_ADDRESS: ":8080"
  CAPI_INSECURE_DIAGNOSTICS: "true"

# Upstream polls every 10 s. Polling sooner shortens a run.
intervals:
  default/wait-controllers: [4m, 2s]
  default/wait-cluster: [5m, 3s]
  default/wait-control-plane: [10m, 3s]
  default/wait-worker-nodes: [5m, 3s]
  default/wait-machine-pool-nodes: [5m, 3s]
  default/wait-nodes-ready: [10m, 3s]
  default/wait-delete-cluster: [3m, 3s]
  default/wait-machine-upgrade: [20m, 5s]
  default/wait-control-plane-upgrade: [20m, 5s]
  default/wait-machine-deployment-upgrade: [10m, 5s]
  default/wait-machine-pool-upgrade: [5m, 5s]
  default/wait-machine-remediation: [5m, 3s]
  kcp-remediation/wait-machines: [5m, 3s]
  kcp-remediation/check-machines-stable: [30s, 5s]
  kcp-remediation/wait-machine-provisioned: [5m, 3s]
  node-drain/wait-deployment-available: [3m, 3s]
  node-drain/wait-control-plane: [15m, 3s]
  node-drain/wait-machine-deleted: [2m, 3s]
