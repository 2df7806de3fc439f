# remediate acts. observe pins, denies and repairs nothing, and reports what remediate would have done.
mode: remediate

# The mode of single causes: "off", observe or remediate. For example {PinIneffective: "off"}.
causes: {}

# Your own causes, as in a --rules file. Such a file is a values file too: pass it with --values.
rules: []

# Images to pin although a registry has them. * matches any text. Side-loaded images are always pinned.
pins: []

docker:
  # The Docker socket on the node, normally /var/run/docker.sock, which Cluster API's kind cluster mounts for CAPD.
  # With it, deflake pins and restores images on CAPD's nodes. It is root on the host, and the controller then runs as root to open it.
  socket: ""

# Drop finalizers as a move marks its objects, so that no provider sees them deleting. This also hides a provider's pause bug.
shield: false

guards:
  # A self-hosted cluster calls the guards through the node port. With ClusterIP only this cluster is guarded.
  serviceType: NodePort
  # An https URL at which other clusters' API servers reach the Service, if they cannot reach the node port.
  url: ""

# API groups to read beyond Cluster API's own, for a provider that has another.
providerGroups: []

# More resources to watch, so that their objects get a diagnosis when they stall. Each is the name of a CRD, or one of deployments.apps,
# replicasets.apps, statefulsets.apps, daemonsets.apps, jobs.batch, leases.coordination.k8s.io, services and persistentvolumeclaims.
follow: []

# A Cluster that is not ready and makes no progress for this long gets a diagnosis. Raise it for a provider that waits on a cloud.
stallAfter: 3m

# How long a diagnosis stays after its fault was last seen, and how many are kept.
retention: 168h
maxDiagnoses: 500

serviceMonitor:
  # Have the Prometheus Operator scrape the controller and the agents. Its CRDs must be installed.
  enabled: false
  # Labels by which your Prometheus selects ServiceMonitors, such as {release: kube-prometheus-stack}.
  labels: {}
  # Defaults to Prometheus's own scrape interval.
  interval: ""

image:
  # The name that `make image` gives it. Load it into the nodes, or push it to your registry and name that.
  repository: localhost/deflake
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

controller:
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  podAnnotations: {}
  nodeSelector: {}
  priorityClassName: ""
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    # A full disk is one of the things that it is there to explain.
    - {key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}

agent:
  # Without the agent or docker.socket, nothing is pinned on this cluster's nodes, and a lost image is only a Likely diagnosis.
  enabled: true
  # The socket on the node. k3s uses /run/k3s/containerd/containerd.sock.
  containerdSocket: /run/containerd/containerd.sock
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 64Mi}
  podAnnotations: {}
  nodeSelector: {}
  # Keeps the kubelet from evicting it under the disk pressure that it guards against.
  priorityClassName: system-node-critical
  tolerations:
    - operator: Exists
