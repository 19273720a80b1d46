{{- $hub := .Values.kubernetes }}
{{- $name := include "distq.name" . }}
{{- $clusterName := include "distq.clusterName" . }}
{{- $labels := include "distq.labels" (list . "worker") }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
{{- if include "distq.inCluster" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}-read
  labels: {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: &read [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: *read}
  - {apiGroups: [schedule.k8s.everpeace.github.com], resources: [throttles, clusterthrottles], verbs: *read}
  - {apiGroups: [scheduling.godel.kubewharf.io, scheduling.x-k8s.io], resources: [podgroups], verbs: *read}
  {{- if $hub.pods }}
  - {apiGroups: [""], resources: [pods], verbs: *read}
  {{- end }}
  {{- if $hub.volcano }}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: *read}
  {{- end }}
  {{- if $hub.ocm }}
  - apiGroups: [cluster.open-cluster-management.io]
    resources:
      - addonplacementscores
      - managedclusters
      - managedclustersetbindings
      - managedclustersets
      - placementdecisions
      - placements
    verbs: *read
  {{- end }}
  {{- if $hub.karmada }}
  - {apiGroups: [cluster.karmada.io], resources: [clusters], verbs: *read}
  - {apiGroups: [""], resources: [services], verbs: [list]} # To notice Karmada's estimators.
  - {apiGroups: [work.karmada.io], resources: [resourcebindings, clusterresourcebindings], verbs: *read}
  {{- end }}
  {{- if $hub.kubefleet }}
  - {apiGroups: [cluster.kubernetes-fleet.io], resources: [memberclusters], verbs: *read}
  - apiGroups: [placement.kubernetes-fleet.io]
    resources:
      - clusterresourcebindings
      - clusterresourceplacements
      - clusterschedulingpolicysnapshots
      - resourcebindings
      - resourceplacements
      - schedulingpolicysnapshots
    verbs: *read
  {{- end }}
  {{- if $hub.kueue }}
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, cohorts, localqueues, resourceflavors, workloadpriorityclasses]
    verbs: *read
  {{- if not $hub.shadow }}
  # The jobs that are admitted whole, and the owners of Pods.
  - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: *read}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: *read}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: *read}
  - {apiGroups: [ray.io], resources: [rayclusters, rayjobs], verbs: *read}
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: *read
  {{- end }}
  {{- end }}
{{- range ternary (list "read") (list "read" "write") $hub.shadow }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}-{{ . }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}-{{ . }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}
{{- if not $hub.shadow }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}-write
  labels: {{- $labels | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - apiGroups: [schedule.k8s.everpeace.github.com]
    resources: [throttles/status, clusterthrottles/status]
    verbs: [update]
  {{- if $hub.pods }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/status], verbs: [update]}
  {{- end }}
  {{- if $hub.podGroupPhase }}
  - {apiGroups: [scheduling.godel.kubewharf.io, scheduling.x-k8s.io], resources: [podgroups/status], verbs: [update]}
  {{- end }}
  {{- if $hub.ocm }}
  - {apiGroups: [cluster.open-cluster-management.io], resources: [placementdecisions], verbs: [create, patch, delete]}
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions/status, placements/status, placements/finalizers]
    verbs: [update]
  {{- end }}
  {{- if $hub.karmada }}
  - {apiGroups: [work.karmada.io], resources: [resourcebindings, clusterresourcebindings], verbs: [patch]}
  - apiGroups: [work.karmada.io]
    resources: [resourcebindings/status, clusterresourcebindings/status]
    verbs: [update]
  {{- end }}
  {{- if $hub.kubefleet }}
  - apiGroups: [placement.kubernetes-fleet.io]
    resources: [clusterresourcebindings, resourcebindings]
    verbs: [create, patch, delete]
  - apiGroups: [placement.kubernetes-fleet.io]
    resources: [clusterresourceplacements, resourceplacements]
    verbs: [patch]
  - apiGroups: [placement.kubernetes-fleet.io]
    resources: [clusterschedulingpolicysnapshots/status, schedulingpolicysnapshots/status]
    verbs: [update]
  {{- end }}
  {{- if $hub.kueue }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [batch], resources: [jobs, jobs/status], verbs: [patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [patch]}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [patch]}
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
    verbs: [patch]
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues/status, localqueues/status], verbs: [patch]}
  {{- end }}
---
{{- /* What must outlast a loss of Redis's data is kept in a ConfigMap, which record.py names. */}}
{{- $partition := first .Values.partitions }}
{{- $isPlain := regexMatch "^[a-z0-9]([-a-z0-9]{0,60}[a-z0-9])?$" $partition }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "distq.metadata" (list . "record") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [partition-{{ ternary $partition (sha256sum $partition | trunc 16) $isPlain }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "distq.metadata" (list . "record") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-record}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
{{- end }}
{{- end }}
