{{- /* The parentheses allow `helm upgrade --reuse-values` from a release that has no such value. */}}
{{- if (.Values.serviceMonitor).enabled }}
apiVersion: v1
kind: Service
metadata:
  name: deflake-metrics
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "deflake.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  # The controller and the agents. Each names its own port admin.
  selector:
    app.kubernetes.io/name: deflake
  ports:
    - {name: metrics, port: 9810, targetPort: admin}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: deflake
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (dict) (.Values.serviceMonitor.labels | default dict) (include "deflake.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "deflake.selector" "metrics" | nindent 6 }}
  podTargetLabels: [app.kubernetes.io/component]
  endpoints:
    - port: metrics
      {{- with .Values.serviceMonitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
