{{/* Names are fixed: diagnoses are cluster-scoped, so a cluster has one deflake. */}}
{{- define "deflake.labels" -}}
app.kubernetes.io/name: deflake
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{- define "deflake.selector" -}}
app.kubernetes.io/name: deflake
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* The controller would exit on an unknown cause, after Helm had reported success. Like the controller, this ignores case. */}}
{{- define "deflake.checkCauses" -}}
{{- $known := regexFindAll "[a-z0-9]+" (.Files.Get "causes.txt" | lower) -1 }}
{{- range .Values.rules }}
{{- $known = append $known (lower .cause) }}
{{- end }}
{{- range $cause, $_ := .Values.causes }}
{{- if not (has (lower $cause) $known) }}
{{- fail (printf "causes: there is no cause %q. `deflake explain` lists the built-in ones, and the value `rules` adds your own." $cause) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "deflake.policy" -}}
{{- include "deflake.checkCauses" . -}}
- --mode={{ .Values.mode }}
{{- range $cause, $mode := .Values.causes }}
- --cause={{ $cause }}={{ $mode | default "off" }}
{{- end }}
{{- range .Values.pins }}
- {{ printf "--pin=%s" . | quote }}
{{- end }}
{{- end }}

{{/* What both Pods share. Takes (list $ component). */}}
{{- define "deflake.podMetadata" -}}
labels:
  {{- include "deflake.selector" (index . 1) | nindent 2 }}
{{- with (index (index . 0).Values (index . 1)).podAnnotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "deflake.scheduling" -}}
{{- $values := index (index . 0).Values (index . 1) -}}
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") ($values.nodeSelector | default dict) | toYaml | nindent 2 }}
terminationGracePeriodSeconds: 10
enableServiceLinks: false
{{- with $values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with (index . 0).Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "deflake.container" -}}
{{- $root := index . 0 -}}
name: {{ index . 1 }}
image: {{ printf "%s:%s" $root.Values.image.repository ($root.Values.image.tag | default $root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{- toYaml (index $root.Values (index . 1)).resources | nindent 2 }}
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
{{- end }}
