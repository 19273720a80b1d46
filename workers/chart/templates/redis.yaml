{{- if .Values.redis.enabled }}
{{- $own := list . "redis" }}
{{- $name := printf "%s-redis" (include "distq.name" .) }}
{{- if not .Values.redis.existingSecret }}
{{- $password := include "distq.secret" (append $own "redis-password") }}
apiVersion: v1
kind: Secret
metadata: {{- include "distq.metadata" $own | nindent 2 }}
data:
  redis-password: {{ b64enc $password | quote }}
  redis-url: {{ printf "redis://:%s@%s.%s.svc:6379/0" $password $name .Release.Namespace | b64enc | quote }}
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "distq.metadata" $own | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  selector:
    matchLabels: {{- include "distq.selector" $own | nindent 6 }}
  template:
    {{- include "distq.pod" (append $own (include "distq.redisChecksum" . | fromYaml)) | trim | nindent 4 }}
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          {{- include "distq.confined" . | nindent 10 }}
          command: [redis-server]
          args: [
            --requirepass, "$(REDISCLI_AUTH)",
            --protected-mode, "yes", # Should the password be empty, no other host gets in.
            --dir, /data, --appendonly, "yes", --save, "",
            --maxmemory, {{ quote .Values.redis.maxmemory }}, --maxmemory-policy, noeviction
          ]
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: {{ include "distq.redisSecret" . }}, key: redis-password}}
          ports: [{name: redis, containerPort: 6379}]
          # Redis listens while it loads its data, so a long load is not cut short.
          livenessProbe: {tcpSocket: {port: redis}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {exec: {command: [redis-cli, -e, ping]}, periodSeconds: 5, timeoutSeconds: 5}
          resources: {{- toYaml .Values.redis.resources | nindent 12 }}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote .Values.redis.storage }}}}
---
apiVersion: v1
kind: Service
metadata: {{- include "distq.metadata" $own | nindent 2 }}
spec:
  selector: {{- include "distq.selector" $own | nindent 4 }}
  ports: [{name: redis, port: 6379, targetPort: redis}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "distq.metadata" $own | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "distq.selector" $own | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: redis}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: distq, app.kubernetes.io/instance: {{ quote .Release.Name }}}
        {{- with .Values.redis.allowFrom }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
