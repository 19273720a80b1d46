{{- $scaling := .Values.autoscaling }}
{{- $name := printf "%s-worker" (include "distq.name" .) }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is more than autoscaling.maxReplicas" }}
{{- end }}
{{- if eq $scaling.method "hpa" }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "distq.metadata" (list . "worker") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ $scaling.minReplicas }}
  maxReplicas: {{ $scaling.maxReplicas }}
  metrics:
    - type: External
      external:
        metric: {name: "distq:ready_keys"} # A recording rule of files/alerts.yaml.
        target: {type: AverageValue, averageValue: {{ int $scaling.readyKeysPerWorker | quote }}}
{{- else if eq $scaling.method "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "distq.metadata" (list . "worker") | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  minReplicaCount: {{ $scaling.minReplicas }}
  maxReplicaCount: {{ $scaling.maxReplicas }}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: {{ required "keda needs autoscaling.prometheusUrl" $scaling.prometheusUrl | quote }}
        threshold: {{ int $scaling.readyKeysPerWorker | quote }}
        # Every replica reports each partition's whole figure.
        query: >-
          sum(max by (partition) (distq_queue_depth{queue="scheduler", state="ready",
          namespace="{{ .Release.Namespace }}", pod=~"{{ $name }}-.*"}))
{{- end }}
