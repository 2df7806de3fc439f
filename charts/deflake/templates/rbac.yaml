apiVersion: v1
kind: ServiceAccount
metadata:
  name: deflake-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "deflake.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: deflake-controller
  labels: {{- include "deflake.labels" . | nindent 4 }}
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
  {{- if eq (dig "WebhookCertMismatch" .Values.mode (.Values.causes | default dict) | toString) "remediate" }}
  # To have a Pod's Secret volume refreshed, and a CA injected.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch]
  - apiGroups: [admissionregistration.k8s.io, apiextensions.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations, customresourcedefinitions]
    verbs: [get, patch]
  {{- end }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups:
      - cluster.x-k8s.io
      {{- range list "addons" "bootstrap" "controlplane" "infrastructure" "ipam" "runtime" }}
      - {{ . }}.cluster.x-k8s.io
      {{- end }}
      {{- range .Values.providerGroups }}
      - {{ . }}
      {{- end }}
    resources: ["*"]
    verbs: [get, list, watch]
  {{- range .Values.follow }}
  - apiGroups: [{{ splitList "." . | rest | join "." | quote }}]
    resources: [{{ splitList "." . | first | quote }}]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  {{- $modes := .Values.causes | default dict }}
  {{- if has "remediate" (list (dig "PreTerminateHookOrphaned" .Values.mode $modes) (dig "OwnerlessInfraMachine" .Values.mode $modes)) }}
  # To remove an orphaned hook or finalizer.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [dockermachines, devmachines]
    verbs: [patch]
  {{- end }}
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
kind: Role
metadata:
  name: deflake-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "deflake.labels" . | nindent 4 }}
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
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: deflake-controller
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "deflake.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: deflake-controller}
subjects:
  - {kind: ServiceAccount, name: deflake-controller, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: deflake-viewer
  labels:
    {{- include "deflake.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [deflake.dev]
    resources: [flakediagnoses]
    verbs: [get, list, watch]
