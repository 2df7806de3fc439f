apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata:
  creationTimestamp: "2026-12-26T09:23:54Z"
  finalizers:
  - cluster.cluster.x-k8s.io
  generation: 2
  labels:
    cni: self-hosted-y2muu3-crs-0
  managedFields:
  - apiVersion: cluster.x-k8s.io/v1beta1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:labels:
          .: {}
          f:cni: {}
      f:spec:
        .: {}
        f:clusterNetwork:
          .: {}
          f:pods:
            .: {}
            f:cidrBlocks: {}
          f:serviceDomain: {}
          f:services:
            .: {}
            f:cidrBlocks: {}
        f:controlPlaneRef: {}
        f:infrastructureRef: {}
    manager: cluster-api-e2e
    operation: Update
    time: "2026-12-26T09:23:54Z"
  - apiVersion: cluster.x-k8s.io/v1beta1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:finalizers:
          .: {}
          v:"cluster.cluster.x-k8s.io": {}
      f:spec:
        f:controlPlaneEndpoint:
          f:host: {}
          f:port: {}
    manager: manager
    operation: Update
    time: "2026-12-26T09:24:02Z"
  - apiVersion: cluster.x-k8s.io/v1beta1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        .: {}
        f:conditions: {}
        f:controlPlaneReady: {}
        f:failureDomains:
          .: {}
          f:fd1:
            .: {}
            f:controlPlane: {}
          f:fd2:
            .: {}
            f:controlPlane: {}
          f:fd3:
            .: {}
            f:controlPlane: {}
          f:fd4: {}
          f:fd5: {}
          f:fd6: {}
          f:fd7: {}
          f:fd8: {}
        f:infrastructureReady: {}
        f:observedGeneration: {}
        f:phase: {}
        f:v1beta2:
          .: {}
          f:conditions:
            .: {}
            k:{"type":"Available"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"ControlPlaneAvailable"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"ControlPlaneInitialized"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"ControlPlaneMachinesReady"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"ControlPlaneMachinesUpToDate"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"Deleting"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"InfrastructureReady"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"Paused"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"Remediating"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"RemoteConnectionProbe"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"RollingOut"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"ScalingDown"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"ScalingUp"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"WorkerMachinesReady"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"WorkerMachinesUpToDate"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"WorkersAvailable"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
          f:controlPlane:
            .: {}
            f:availableReplicas: {}
            f:desiredReplicas: {}
            f:readyReplicas: {}
            f:replicas: {}
            f:upToDateReplicas: {}
          f:workers:
            .: {}
            f:availableReplicas: {}
            f:desiredReplicas: {}
            f:readyReplicas: {}
            f:replicas: {}
            f:upToDateReplicas: {}
    manager: manager
    operation: Update
    subresource: status
    time: "2026-12-26T09:26:30Z"
  name: self-hosted-y2muu3
  namespace: self-hosted-670kgo
  resourceVersion: "1673"
  uid: cef18506-38d5-4d4f-9c86-b2ecd348b949
spec:
  clusterNetwork:
    pods:
      cidrBlocks:
      - 192.168.0.0/16
    serviceDomain: cluster.local
    services:
      cidrBlocks:
      - 10.128.0.0/12
  controlPlaneEndpoint:
    host: 172.18.0.3
    port: 6443
  controlPlaneRef:
    apiVersion: controlplane.cluster.x-k8s.io/v1beta1
    kind: KubeadmControlPlane
    name: self-hosted-y2muu3-control-plane
    namespace: self-hosted-670kgo
  infrastructureRef:
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
    kind: DockerCluster
    name: self-hosted-y2muu3
    namespace: self-hosted-670kgo
status:
  conditions:
  - lastTransitionTime: "2026-12-26T09:25:45Z"
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-26T09:25:45Z"
    status: "True"
    type: ControlPlaneInitialized
  - lastTransitionTime: "2026-12-26T09:25:45Z"
    status: "True"
    type: ControlPlaneReady
  - lastTransitionTime: "2026-12-26T09:24:00Z"
    status: "True"
    type: InfrastructureReady
  controlPlaneReady: true
  failureDomains:
    fd1:
      controlPlane: true
    fd2:
      controlPlane: true
    fd3:
      controlPlane: true
    fd4: {}
    fd5: {}
    fd6: {}
    fd7: {}
    fd8: {}
  infrastructureReady: true
  observedGeneration: 2
  phase: Provisioned
  v1beta2:
    conditions:
    - lastTransitionTime: "2026-12-26T09:26:29Z"
      message: ""
      observedGeneration: 2
      reason: Available
      status: "True"
      type: Available
    - lastTransitionTime: "2026-12-26T09:25:44Z"
      message: ""
      observedGeneration: 2
      reason: ProbeSucceeded
      status: "True"
      type: RemoteConnectionProbe
    - lastTransitionTime: "2026-12-26T09:24:01Z"
      message: ""
      observedGeneration: 2
      reason: Ready
      status: "True"
      type: InfrastructureReady
    - lastTransitionTime: "2026-12-26T09:25:45Z"
      message: ""
      observedGeneration: 2
      reason: Initialized
      status: "True"
      type: ControlPlaneInitialized
    - lastTransitionTime: "2026-12-26T09:26:29Z"
      message: ""
      observedGeneration: 2
      reason: Available
      status: "True"
      type: ControlPlaneAvailable
    - lastTransitionTime: "2026-12-26T09:24:04Z"
      message: ""
      observedGeneration: 2
      reason: Available
      status: "True"
      type: WorkersAvailable
    - lastTransitionTime: "2026-12-26T09:23:57Z"
      message: ""
      observedGeneration: 2
      reason: NotRollingOut
      status: "False"
      type: RollingOut
    - lastTransitionTime: "2026-12-26T09:23:55Z"
      message: ""
      observedGeneration: 2
      reason: NotRemediating
      status: "False"
      type: Remediating
    - lastTransitionTime: "2026-12-26T09:23:57Z"
      message: ""
      observedGeneration: 2
      reason: NotScalingDown
      status: "False"
      type: ScalingDown
    - lastTransitionTime: "2026-12-26T09:24:10Z"
      message: ""
      observedGeneration: 2
      reason: NotScalingUp
      status: "False"
      type: ScalingUp
    - lastTransitionTime: "2026-12-26T09:26:29Z"
      message: ""
      observedGeneration: 2
      reason: Ready
      status: "True"
      type: ControlPlaneMachinesReady
    - lastTransitionTime: "2026-12-26T09:23:55Z"
      message: ""
      observedGeneration: 2
      reason: NoReplicas
      status: "True"
      type: WorkerMachinesReady
    - lastTransitionTime: "2026-12-26T09:23:55Z"
      message: ""
      observedGeneration: 2
      reason: UpToDate
      status: "True"
      type: ControlPlaneMachinesUpToDate
    - lastTransitionTime: "2026-12-26T09:23:55Z"
      message: ""
      observedGeneration: 2
      reason: NoReplicas
      status: "True"
      type: WorkerMachinesUpToDate
    - lastTransitionTime: "2026-12-26T09:23:54Z"
      message: ""
      observedGeneration: 2
      reason: NotPaused
      status: "False"
      type: Paused
    - lastTransitionTime: "2026-12-26T09:23:55Z"
      message: ""
      observedGeneration: 2
      reason: NotDeleting
      status: "False"
      type: Deleting
    controlPlane:
      availableReplicas: 1
      desiredReplicas: 1
      readyReplicas: 1
      replicas: 1
      upToDateReplicas: 1
    workers:
      availableReplicas: 0
      desiredReplicas: 0
      readyReplicas: 0
      replicas: 0
      upToDateReplicas: 0
