apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: "2026-12-26T09:30:31Z"
  generateName: cert-manager-f56696b9d-
  labels:
    app: cert-manager
    pod-template-hash: f56696b9d
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:generateName: {}
        f:labels:
          .: {}
          f:app: {}
          f:pod-template-hash: {}
        f:ownerReferences:
          .: {}
          k:{"uid":"b6ffdea7-3b4c-4afd-9c1f-6deb217b74a7"}: {}
      f:spec:
        f:containers:
          k:{"name":"cert-manager-controller"}:
            .: {}
            f:image: {}
            f:imagePullPolicy: {}
            f:name: {}
            f:resources:
              .: {}
              f:requests:
                .: {}
                f:cpu: {}
            f:terminationMessagePath: {}
            f:terminationMessagePolicy: {}
        f:dnsPolicy: {}
        f:enableServiceLinks: {}
        f:restartPolicy: {}
        f:schedulerName: {}
        f:securityContext: {}
        f:serviceAccount: {}
        f:serviceAccountName: {}
        f:terminationGracePeriodSeconds: {}
    manager: kube-controller-manager
    operation: Update
    time: "2026-12-26T09:30:31Z"
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        f:conditions:
          k:{"type":"ContainersReady"}:
            .: {}
            f:lastProbeTime: {}
            f:lastTransitionTime: {}
            f:message: {}
            f:reason: {}
            f:status: {}
            f:type: {}
          k:{"type":"Initialized"}:
            .: {}
            f:lastProbeTime: {}
            f:lastTransitionTime: {}
            f:status: {}
            f:type: {}
          k:{"type":"PodReadyToStartContainers"}:
            .: {}
            f:lastProbeTime: {}
            f:lastTransitionTime: {}
            f:status: {}
            f:type: {}
          k:{"type":"Ready"}:
            .: {}
            f:lastProbeTime: {}
            f:lastTransitionTime: {}
            f:message: {}
            f:reason: {}
            f:status: {}
            f:type: {}
        f:containerStatuses: {}
        f:hostIP: {}
        f:hostIPs: {}
        f:podIP: {}
        f:podIPs:
          .: {}
          k:{"ip":"192.168.0.4"}:
            .: {}
            f:ip: {}
        f:startTime: {}
    manager: kubelet
    operation: Update
    subresource: status
    time: "2026-12-26T09:33:48Z"
  name: cert-manager-f56696b9d-96d9t
  namespace: cert-manager
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: cert-manager-f56696b9d
    uid: b6ffdea7-3b4c-4afd-9c1f-6deb217b74a7
  resourceVersion: "1499"
  uid: af67c4ae-15f0-461a-b270-1fc8d86bedf7
spec:
  containers:
  - image: quay.io/jetstack/cert-manager-controller:v1.21.3
    imagePullPolicy: IfNotPresent
    name: cert-manager-controller
    resources:
      requests:
        cpu: 50m
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      name: kube-api-access-5csj2
      readOnly: true
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  nodeName: self-hosted-y2muu3-control-plane-fbzv7
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Always
  schedulerName: default-scheduler
  securityContext: {}
  serviceAccount: cert-manager
  serviceAccountName: cert-manager
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - name: kube-api-access-5csj2
    projected:
      defaultMode: 420
      sources:
      - serviceAccountToken:
          expirationSeconds: 3607
          path: token
      - configMap:
          items:
          - key: ca.crt
            path: ca.crt
          name: kube-root-ca.crt
      - downwardAPI:
          items:
          - fieldRef:
              apiVersion: v1
              fieldPath: metadata.namespace
            path: namespace
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T09:30:33Z"
    status: "True"
    type: PodReadyToStartContainers
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T09:30:32Z"
    status: "True"
    type: Initialized
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T09:30:32Z"
    message: 'containers with unready status: [cert-manager-controller]'
    reason: ContainersNotReady
    status: "False"
    type: Ready
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T09:30:32Z"
    message: 'containers with unready status: [cert-manager-controller]'
    reason: ContainersNotReady
    status: "False"
    type: ContainersReady
  - lastProbeTime: null
    lastTransitionTime: "2026-12-26T09:30:31Z"
    status: "True"
    type: PodScheduled
  containerStatuses:
  - image: quay.io/jetstack/cert-manager-controller:v1.21.3
    imageID: ""
    lastState: {}
    name: cert-manager-controller
    ready: false
    restartCount: 0
    started: false
    state:
      waiting:
        message: 'Back-off pulling image "quay.io/jetstack/cert-manager-controller:v1.21.3":
          ErrImagePull: rpc error: code = NotFound desc = failed to pull and unpack
          image "quay.io/jetstack/cert-manager-controller:v1.21.3": failed to resolve
          reference "quay.io/jetstack/cert-manager-controller:v1.21.3": quay.io/jetstack/cert-manager-controller:v1.21.3:
          not found'
        reason: ImagePullBackOff
    volumeMounts:
    - mountPath: /var/run/secrets/kubernetes.io/serviceaccount
      name: kube-api-access-5csj2
      readOnly: true
      recursiveReadOnly: Disabled
  hostIP: 172.18.0.4
  hostIPs:
  - ip: 172.18.0.4
  phase: Pending
  podIP: 192.168.0.4
  podIPs:
  - ip: 192.168.0.4
  qosClass: Burstable
  startTime: "2026-12-26T09:30:32Z"
