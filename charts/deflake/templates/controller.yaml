apiVersion: apps/v1
kind: Deployment
metadata:
  name: deflake-controller
  namespace: {{ .Release.Namespace }}
  labels: {{- include "deflake.labels" . | nindent 4 }}
spec:
  # There is no leader election, so two must never run at once.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "deflake.selector" "controller" | nindent 6 }}
  template:
    metadata: {{- include "deflake.podMetadata" (list . "controller") | nindent 6 }}
    spec:
      serviceAccountName: deflake-controller
      securityContext:
        {{- if .Values.docker.socket }}
        # The socket's group differs from host to host, and whoever holds it is root anyway.
        runAsUser: 0
        {{- else }}
        runAsNonRoot: true
        runAsUser: 65532
        {{- end }}
        runAsGroup: 65532
      {{- include "deflake.scheduling" (list . "controller") | nindent 6 }}
      containers:
        - {{ include "deflake.container" (list . "controller") | indent 10 | trim }}
          args:
            - controller
            - --namespace={{ .Release.Namespace }}
            - --admin-addr=:9810
            - --webhook-addr=:9812
            - --webhook-service=deflake-webhook
            {{- with .Values.guards.url }}
            - {{ printf "--webhook-url=%s" . | quote }}
            {{- end }}
            {{- if .Values.shield }}
            - --shield
            {{- end }}
            {{- range .Values.follow }}
            - --follow={{ . }}
            {{- end }}
            - --stall-after={{ .Values.stallAfter | default "3m" }}
            - --retention={{ .Values.retention }}
            - --max-diagnoses={{ .Values.maxDiagnoses }}
            {{- include "deflake.policy" . | nindent 12 }}
            {{- if .Values.docker.socket }}
            - --docker
            {{- end }}
            {{- if .Values.rules }}
            - --rules=/etc/deflake/rules.yaml
            {{- end }}
          ports:
            - {name: admin, containerPort: 9810}
            - {name: webhook, containerPort: 9812}
      {{- if or .Values.docker.socket .Values.rules }}
          volumeMounts:
            {{- if .Values.docker.socket }}
            - {name: docker, mountPath: /var/run/docker.sock}
            {{- end }}
            {{- if .Values.rules }}
            - {name: rules, mountPath: /etc/deflake, readOnly: true}
          # The controller reads the rules once, so a change must replace it.
          env:
            - {name: RULES_CHECKSUM, value: {{ toJson .Values.rules | sha256sum | quote }}}
            {{- end }}
      volumes:
        {{- with .Values.docker.socket }}
        - name: docker
          hostPath: {path: {{ quote . }}, type: Socket}
        {{- end }}
        {{- if .Values.rules }}
        - name: rules
          configMap: {name: deflake-rules}
        {{- end }}
      {{- end }}
