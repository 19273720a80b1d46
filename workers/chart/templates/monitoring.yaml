{{- $metadata := include "distq.metadata" (list . "worker") | fromYaml }}
{{- $_ := merge $metadata.labels .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "distq.selector" (list . "worker") | nindent 6 }}
  podMetricsEndpoints: [{port: metrics}]
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $metadata | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | required "the chart lacks files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.grafanaDashboard }}
{{- $_ := set $metadata "name" (printf "%s-grafana" (include "distq.name" .)) }}
{{- $_ := merge $metadata.labels (dict "grafana_dashboard" "1") }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- toYaml $metadata | nindent 2 }}
data:
  distq.json: {{ .Files.Get "files/grafana.json" | required "the chart lacks files/grafana.json" | toJson }}
{{- end }}
