# kind applies this file to the clusters that it creates. CAPD's clusters get theirs from a ClusterResourceSet.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kindnet
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kindnet
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kindnet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kindnet}
subjects:
  - {kind: ServiceAccount, name: kindnet, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kindnet
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: kindnet}
  template:
    metadata:
      labels: {app: kindnet}
    spec:
      serviceAccountName: kindnet
      hostNetwork: true
      tolerations:
        - operator: Exists
      containers:
        - name: kindnet-cni
          image: docker.io/kindest/kindnetd:v20230511-dc714da8
          env:
            - name: HOST_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          securityContext:
            capabilities: {add: [NET_ADMIN]}
          volumeMounts:
            - {name: cni-cfg, mountPath: /etc/cni/net.d}
      volumes:
        - name: cni-cfg
          hostPath: {path: /etc/cni/net.d}
