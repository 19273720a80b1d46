{{/* The start of every name. It is short enough for a StatefulSet's revision label. */}}
{{- define "distq.name" -}}
{{- $name := ternary .Release.Name (printf "%s-distq" .Release.Name) (contains "distq" .Release.Name) }}
{{- if gt (len $name) 40 }}{{ $name = printf "%s-%s" (trunc 31 $name) (sha256sum $name | trunc 8) }}{{ end }}
{{- $name }}
{{- end }}

{{/* Objects with no namespace are named for the release's too, so that two releases do not collide. */}}
{{- define "distq.clusterName" -}}
{{- $name := include "distq.name" . }}
{{- ternary $name (printf "%s.%s" .Release.Namespace $name) (eq $name .Release.Namespace) }}
{{- end }}

{{/* This and the next three take (list $ COMPONENT). */}}
{{- define "distq.selector" -}}
app.kubernetes.io/name: distq
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "distq.labels" -}}
{{ include "distq.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "distq.metadata" -}}
name: {{ include "distq.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "distq.labels" . | nindent 2 }}
{{- end }}

{{- define "distq.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "distq.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # Or an outage of Redis would hold up every node's drain.
  selector:
    matchLabels: {{- include "distq.selector" . | nindent 6 }}
{{- end }}

{{/* A Pod's template, up to its containers. It takes (list $ COMPONENT ANNOTATIONS). */}}
{{- define "distq.pod" -}}
{{- $ := first . }}
{{- $own := initial . }}
metadata:
  labels: {{- merge (include "distq.labels" $own | fromYaml) $.Values.podLabels | toYaml | nindent 4 }}
  annotations: {{- merge (last .) $.Values.podAnnotations | toYaml | nindent 4 }}
spec:
  priorityClassName: {{ $.Values.priorityClassName | default (include "distq.clusterName" $) | quote }}
  securityContext: {{- toYaml $.Values.podSecurityContext | nindent 4 }}
  enableServiceLinks: false
  {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $.Values $field }}
  {{ $field }}: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "distq.selector" $own | nindent 10 }}
{{- end }}

{{- define "distq.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "distq.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "distq.confined" . }}
{{- end }}

{{/*
A random secret, for (list $ COMPONENT KEY). The one that the cluster already has is kept. A new one
is noted in $, so that all the templates of one rendering agree.
*/}}
{{- define "distq.secret" -}}
{{- $ := first . }}
{{- if not (hasKey $ (last .)) }}
{{- $found := lookup "v1" "Secret" $.Release.Namespace (printf "%s-%s" (include "distq.name" $) (index . 1)) }}
{{- $_ := set $ (last .) (dig "data" (last .) "" $found | b64dec | default (randAlphaNum 40)) }}
{{- end }}
{{- get $ (last .) }}
{{- end }}

{{- define "distq.redisSecret" -}}
{{- if not (or .Values.redis.enabled .Values.redis.existingSecret) }}
{{- fail "with redis.enabled=false, set redis.existingSecret to a Secret that has the key redis-url" }}
{{- end }}
{{- .Values.redis.existingSecret | default (printf "%s-redis" (include "distq.name" .)) | quote }}
{{- end }}

{{/* Pods read a password only at their start, so this annotation restarts them all for a new one. */}}
{{- define "distq.redisChecksum" -}}
{{- if not .Values.redis.existingSecret }}
checksum/redis: {{ include "distq.secret" (list . "redis" "redis-password") | sha256sum | quote }}
{{- end }}
{{- end }}

{{- define "distq.env" -}}
- name: DISTQ_REDIS_URL
  valueFrom: {secretKeyRef: {name: {{ include "distq.redisSecret" . }}, key: redis-url}}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Whether the workers follow the cluster that they run in. */}}
{{- define "distq.inCluster" -}}
{{- if and .Values.kubernetes.enabled (not .Values.kubernetes.kubeconfigSecret) }}true{{ end }}
{{- end }}

{{/* What adds the gate: v1, v1beta1, webhook or none. A gate that no worker lifts would stop Pods for good. */}}
{{- define "distq.gate" -}}
{{- if or (not (include "distq.inCluster" .)) .Values.kubernetes.shadow (not .Values.kubernetes.pods) }}none
{{- else if ne .Values.gate.method "auto" }}{{ .Values.gate.method }}
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}v1
{{- else if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" }}v1beta1
{{- else }}webhook
{{- end }}
{{- end }}

{{- define "distq.gatedNamespaces" -}}
matchLabels: {distq/admission: enabled}
matchExpressions:
  # A gate on the Pods that lift gates, or on those that they need, would never be lifted.
  - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}, kube-system]}
{{- end }}

{{/* What is changed, for the policies and the webhook alike. distq/web/webhook.py makes the same changes. */}}
{{- define "distq.mutations" -}}
gate:
  rule: {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  conditions:
    - name: has-no-node # The API server refuses a Pod that has both a node and a gate.
      expression: object.spec.?nodeName.orValue("") == ""
  change: >-
    Object{spec: Object.spec{schedulingGates: [Object.spec.schedulingGates{name: "distq/admission"}]}}
{{- if .Values.kubernetes.kueue }}
suspend: # distq itself suspends the other kinds, whose Pods are gated until then.
  rule: {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE]}
  conditions:
    - name: names-a-queue
      expression: object.metadata.?labels[?"kueue.x-k8s.io/queue-name"].orValue("") != ""
    - name: is-not-part-of-another-job # Such as a JobSet, which is admitted in its place.
      expression: object.metadata.?ownerReferences.orValue([]).all(o, o.kind == "CronJob")
  change: "Object{spec: Object.spec{suspend: true}}"
{{- end }}
{{- end }}
