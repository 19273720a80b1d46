{{- if .Values.dashboard.enabled }}
{{- $own := list . "dashboard" }}
{{- $annotations := include "distq.redisChecksum" . | fromYaml }}
{{- $partition := "default" }}
{{- range reverse .Values.partitions }}
{{- if not (regexMatch "[*?]" .) }}{{ $partition = . }}{{ end }}
{{- end }}
{{- if and .Values.kubernetes.shadow (eq $partition "default") }}{{ $partition = "shadow" }}{{ end }}
{{- if not .Values.dashboard.existingSecret }}
{{- $token := include "distq.secret" (append $own "token") }}
{{- $_ := set $annotations "checksum/token" (sha256sum $token) }}
apiVersion: v1
kind: Secret
metadata: {{- include "distq.metadata" $own | nindent 2 }}
data:
  token: {{ b64enc $token | quote }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "distq.metadata" $own | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "distq.selector" $own | nindent 6 }}
  template:
    {{- include "distq.pod" (append $own $annotations) | trim | nindent 4 }}
      automountServiceAccountToken: false
      containers:
        - name: dashboard
          {{- include "distq.container" . | nindent 10 }}
          args:
            - serve
            - "--address=::"
            - --port=8765
            - {{ printf "--partition=%s" $partition | quote }}
            {{- if .Values.dashboard.allowChanges }}
            - --allow-changes
            {{- end }}
          env:
            - name: DISTQ_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.dashboard.existingSecret | default (printf "%s-dashboard" (include "distq.name" .)) | quote }}
                  key: token
            {{- include "distq.env" . | nindent 12 }}
          ports: [{name: http, containerPort: 8765}]
          startupProbe: {httpGet: {path: /, port: http}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /, port: http}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /, port: http}, timeoutSeconds: 10}
          resources: {{- toYaml .Values.dashboard.resources | nindent 12 }}
          volumeMounts: {{- toYaml .Values.volumeMounts | nindent 12 }}
      volumes: {{- toYaml .Values.volumes | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "distq.metadata" $own | nindent 2 }}
spec:
  selector: {{- include "distq.selector" $own | nindent 4 }}
  ports: [{name: http, port: 8765, targetPort: http}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "distq.metadata" $own | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "distq.selector" $own | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .Values.dashboard.allowFrom }}
  ingress:
    - ports: [{port: http}]
      from: {{- toYaml . | nindent 8 }}
  {{- end }}
{{- end }}
