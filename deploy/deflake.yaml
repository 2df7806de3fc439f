# Written by `make generate`. Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: deflake-controller
  namespace: deflake-system
  labels:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/instance: deflake
    app.kubernetes.io/version: "0.1.0"
---
# The kubeconfigs of the clusters being followed, which a move takes away from their own Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: deflake-clusters
  namespace: deflake-system
  labels:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/instance: deflake
    app.kubernetes.io/version: "0.1.0"
---
# The controller fills these in. The chart creates them so that uninstalling removes them.
apiVersion: v1
kind: ConfigMap
metadata:
  name: deflake-coverage
  namespace: deflake-system
  labels:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/instance: deflake
    app.kubernetes.io/version: "0.1.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: deflake-controller
  labels:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/instance: deflake
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups: [""]
    resources: [nodes, pods, events]
    verbs: [list, watch]
  # For an Event on the subject of each diagnosis, which needs the subject's UID.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: ["", apps, admissionregistration.k8s.io]
    resources: [pods, deployments, daemonsets, statefulsets, mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get]
  # Its UID tells two addresses of one cluster from two clusters.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # For each Cluster's kubeconfig and each webhook's certificate, whose names RBAC cannot match by pattern.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # For a webhook's port, and for the logs of crashed controllers and of a stalled Cluster's providers.
  - apiGroups: [""]
    resources: [services, pods/log]
    verbs: [get]
  # To have a Pod's Secret volume refreshed, and a CA injected.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch]
  - apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, customresourcedefinitions]
    verbs: [get, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups:
      - cluster.x-k8s.io
      - addons.cluster.x-k8s.io
      - bootstrap.cluster.x-k8s.io
      - controlplane.cluster.x-k8s.io
      - infrastructure.cluster.x-k8s.io
      - ipam.cluster.x-k8s.io
      - runtime.cluster.x-k8s.io
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  # To remove an orphaned hook or finalizer.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [dockermachines, devmachines]
    verbs: [patch]
  # The guards' registrations. This role is their owner, so that uninstalling removes them.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [deflake-guards, deflake-shield]
    verbs: [create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [deflake-controller]
    verbs: [get]
  - apiGroups: [deflake.dev]
    resources: [flakediagnoses]
    verbs: [list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: deflake-viewer
  labels:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/instance: deflake
    app.kubernetes.io/version: "0.1.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [deflake.dev]
    resources: [flakediagnoses]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: deflake-controller
  labels:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/instance: deflake
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: deflake-controller}
subjects:
  - {kind: ServiceAccount, name: deflake-controller, namespace: "deflake-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: deflake-controller
  namespace: deflake-system
  labels:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/instance: deflake
    app.kubernetes.io/version: "0.1.0"
rules:
  # To read the agents' state.
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [deflake-coverage]
    verbs: [patch]
  # Only ever written as a dry run, to prove that the guards can be reached.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [deflake-probe]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [deflake-clusters]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: deflake-controller
  namespace: deflake-system
  labels:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/instance: deflake
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: deflake-controller}
subjects:
  - {kind: ServiceAccount, name: deflake-controller, namespace: "deflake-system"}
---
apiVersion: v1
kind: Service
metadata:
  name: deflake-webhook
  namespace: deflake-system
  labels:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/instance: deflake
    app.kubernetes.io/version: "0.1.0"
spec:
  type: NodePort
  # The controller proves that it can be reached before it registers any guard.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/component: controller
  ports:
    - {name: https, port: 443, targetPort: webhook}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: deflake-agent
  namespace: deflake-system
  labels:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/instance: deflake
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: deflake
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: deflake
        app.kubernetes.io/component: agent
    spec:
      automountServiceAccountToken: false
      # The socket belongs to root. No capability is needed.
      securityContext:
        runAsUser: 0
      nodeSelector:
        kubernetes.io/os: linux
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      tolerations:
        - operator: Exists
      priorityClassName: "system-node-critical"
      containers:
        - name: agent
          image: "localhost/deflake:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 64Mi
            requests:
              cpu: 5m
              memory: 16Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          # Patient, because CI hosts stall.
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          args:
            - agent
            - "--containerd-socket=/run/containerd/containerd.sock"
            - --admin-addr=:9811
            - --mode=remediate
          ports:
            - {name: admin, containerPort: 9811}
          volumeMounts:
            - name: containerd
              mountPath: "/run/containerd"
              readOnly: true
              # Otherwise this Pod would hold on to the root filesystems of containers that have ended.
              mountPropagation: HostToContainer
      volumes:
        # The directory, because containerd makes a new socket each time it starts.
        - name: containerd
          hostPath:
            path: "/run/containerd"
            type: Directory
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: deflake-controller
  namespace: deflake-system
  labels:
    app.kubernetes.io/name: deflake
    app.kubernetes.io/instance: deflake
    app.kubernetes.io/version: "0.1.0"
spec:
  # There is no leader election, so two must never run at once.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: deflake
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: deflake
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: deflake-controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
      nodeSelector:
        kubernetes.io/os: linux
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      tolerations:
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoSchedule
          key: node.kubernetes.io/disk-pressure
          operator: Exists
      containers:
        - name: controller
          image: "localhost/deflake:0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          # Patient, because CI hosts stall.
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          args:
            - controller
            - --namespace=deflake-system
            - --admin-addr=:9810
            - --webhook-addr=:9812
            - --webhook-service=deflake-webhook
            - --stall-after=3m
            - --retention=168h
            - --max-diagnoses=500
            - --mode=remediate
          ports:
            - {name: admin, containerPort: 9810}
            - {name: webhook, containerPort: 9812}
