{{- $name := include "distq.name" . }}
{{- $own := list . "worker" }}
{{- $hub := .Values.kubernetes }}
{{- if and (not $hub.enabled) (or $hub.shadow $hub.kueue $hub.volcano $hub.podGroupPhase $hub.ocm $hub.karmada $hub.kubefleet $hub.kubeconfigSecret) }}
{{- fail "the other values under kubernetes need kubernetes.enabled=true" }}
{{- end }}
{{- if and $hub.kueue (not $hub.pods) }}
{{- fail "kubernetes.kueue needs kubernetes.pods" }}
{{- end }}
{{- if and $hub.enabled (or (gt (len .Values.partitions) 1) (regexMatch "[*?]" (first .Values.partitions))) }}
{{- fail "with kubernetes.enabled, partitions takes one name" }}
{{- end }}
{{- $annotations := include "distq.redisChecksum" . | fromYaml }}
{{- if not .Values.monitoring.podMonitor }}
{{- $_ := merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9090") }}
{{- end }}
{{- with .Values.limits }}
{{- $_ := set $annotations "checksum/limits" (toYaml . | sha256sum) }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "distq.metadata" (list $ "limits") | nindent 2 }}
data:
  limits.yaml: |
    {{- range . }}
    ---
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "distq.metadata" $own | nindent 2 }}
spec:
  {{- if eq .Values.autoscaling.method "none" }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "distq.selector" $own | nindent 6 }}
  template:
    {{- include "distq.pod" (append $own $annotations) | trim | nindent 4 }}
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ include "distq.inCluster" . | default "false" }}
      containers:
        - name: worker
          {{- include "distq.container" . | nindent 10 }}
          args:
            - worker
            - --metrics-port=9090
            - "--metrics-address=::"
            - --log-format=json
            {{- range .Values.partitions }}
            - {{ printf "--partition=%s" . | quote }}
            {{- end }}
            {{- if .Values.limits }}
            - --apply=/etc/distq/limits/limits.yaml
            {{- end }}
            {{- if $hub.enabled }}
            - {{ ternary "--shadow" "--kubernetes" $hub.shadow }}
            {{- if $hub.kubeconfigSecret }}
            - --kubeconfig=/etc/distq/hub/kubeconfig
            {{- end }}
            - --kube-namespace={{ .Release.Namespace }}
            {{- range $flag, $isOn := dict "kueue" $hub.kueue "volcano" $hub.volcano "kubefleet" $hub.kubefleet "pod-group-phase" $hub.podGroupPhase }}
            {{- if $isOn }}
            - --{{ $flag }}
            {{- end }}
            {{- end }}
            {{- /* A kind that the role leaves out would count as stale. */}}
            {{- if not $hub.pods }}
            - --ignore=Pod
            {{- end }}
            {{- if not $hub.ocm }}
            - --ignore=cluster.open-cluster-management.io
            {{- end }}
            {{- if not $hub.karmada }}
            - --ignore=cluster.karmada.io,work.karmada.io
            {{- end }}
            {{- if not $hub.kubefleet }}
            - --ignore=cluster.kubernetes-fleet.io,placement.kubernetes-fleet.io
            {{- end }}
            {{- end }}
            {{- range .Values.worker.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "distq.env" . | nindent 12 }}
          ports: [{name: metrics, containerPort: 9090}]
          startupProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 90}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, periodSeconds: 5, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
          resources: {{- toYaml .Values.worker.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.limits }}
            - {name: limits, mountPath: /etc/distq/limits, readOnly: true}
            {{- end }}
            {{- if $hub.kubeconfigSecret }}
            - {name: hub, mountPath: /etc/distq/hub, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        # The certificates that a kubeconfig embeds are written to files here.
        - {name: tmp, emptyDir: {medium: Memory, sizeLimit: 16Mi}}
        {{- if .Values.limits }}
        - {name: limits, configMap: {name: {{ $name }}-limits}}
        {{- end }}
        {{- with $hub.kubeconfigSecret }}
        - {name: hub, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
{{ include "distq.disruptionBudget" $own }}
