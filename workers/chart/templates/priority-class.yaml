{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "distq.clusterName" . }}
  labels: {{- include "distq.labels" (list . "worker") | nindent 4 }}
description: For distq's own Pods, on which the work that it admits depends.
value: 1000000
preemptionPolicy: Never
{{- end }}
